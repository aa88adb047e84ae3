import signal
import subprocess
import sys

import pytest

from sandwich_stan.cache import make_once
from sandwich_stan.errors import ToolchainError


def test_an_entry_is_filled_once(tmp_path):
    calls = []
    for _ in range(2):
        assert make_once(tmp_path / "a" / "entry", calls.append) == tmp_path / "a" / "entry"
    assert len(calls) == 1


def test_a_failure_leaves_no_entry(tmp_path):
    def fill(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        make_once(tmp_path / "entry", fill)
    assert not (tmp_path / "entry").exists()


def test_what_a_killed_process_left_is_cleared(tmp_path):
    script = (
        "import os, pathlib; from sandwich_stan.cache import make_once\n"
        "def kill(): os.kill(os.getpid(), 9)\n"
        "make_once(pathlib.Path('entry'), lambda folder: [(folder / 'half').touch(), kill()])"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGKILL
    assert (tmp_path / "entry" / "half").exists()
    make_once(tmp_path / "entry", lambda folder: (folder / "whole").touch())
    assert {path.name for path in (tmp_path / "entry").iterdir()} == {"whole", "complete"}


def test_a_folder_that_cannot_be_made_names_the_setting(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ToolchainError, match="SANDWICH_STAN_CACHE"):
        make_once(tmp_path / "file" / "entry", print)
