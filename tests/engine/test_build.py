import pickle

import numpy as np
import psutil
import pytest

from sandwich_stan.engine import build, runs
from sandwich_stan.engine.failure import StanFailure
from sandwich_stan.engine.worker import Worker
from sandwich_stan.errors import ProgramError, ToolchainError

EXTERNAL = """
functions { real centre(data real unused); }
transformed data { real c = centre(0.0); }
parameters { real x; }
model { x ~ normal(c, 1); }
"""
HEADER = """
#include <cstdio>
#include "value.hpp"
inline double centre(double, std::ostream*) { std::puts("noise"); std::fflush(stdout); return VALUE; }
"""


def entries(cache):
    return [path for path in cache.glob("builds/*/programs/*") if path.is_dir()]


def test_a_build_is_found_again_by_content(built, capsys):
    assert build.build(built.source) == built == pickle.loads(pickle.dumps(built))
    assert capsys.readouterr().err == ""


def test_a_user_header_in_folders_with_spaces(empty_cache, tmp_path):
    folder = tmp_path / "my models"
    folder.mkdir()
    (folder / "centre.hpp").write_text(HEADER)
    (folder / "value.hpp").write_text("#define VALUE 42.0\n")
    built = build.build(EXTERNAL, folder / "centre.hpp")
    assert built.worker.is_relative_to(empty_cache)
    with Worker(built, {}, seed=1) as worker:
        assert worker.instance({}).log_density(np.zeros((1, 1)), jacobian=True)[1].item() == 42
    assert runs.optimize(built, {}, jacobian=False, seed=1)["x"] == pytest.approx(42)
    assert {path.name for path in folder.iterdir()} == {"centre.hpp", "value.hpp"}

    (folder / "value.hpp").write_text('#include "this file is absent"\n')  # so the old build must not serve
    with pytest.raises(ToolchainError, match="this file is absent"):
        build.build(EXTERNAL, folder / "centre.hpp")
    assert entries(empty_cache) == [built.executable.parent]


def test_bad_input_leaves_no_entry(empty_cache, tmp_path):
    with pytest.raises(StanFailure, match=r"'program\.stan', line 1"):
        build.build("parameters { real x }")
    with pytest.raises(ProgramError, match=r"absent\.hpp"):
        build.build(EXTERNAL, tmp_path / "absent.hpp")
    assert entries(empty_cache) == []


def test_an_interrupt_leaves_no_compiler_and_no_entry(empty_cache, interrupt):
    compilers = []

    def compiling():
        children = psutil.Process().children(recursive=True)
        compilers[:] = [child for child in children if "c++" in child.cmdline() or child.name() == "cc1plus"]
        return bool(compilers)

    with interrupt(when=compiling):
        build.build("parameters { real x; }")
    assert not any(map(is_alive, compilers))
    assert entries(empty_cache) == []


def is_alive(process):
    try:
        process.wait(1)
    except psutil.TimeoutExpired:
        return process.status() != psutil.STATUS_ZOMBIE
    return False
