import asyncio
import subprocess
import sys

import pytest
import rattler

from sandwich_stan.engine import toolchain
from sandwich_stan.engine.health import examine
from sandwich_stan.engine.recipe import optimization_level, read_recipe
from sandwich_stan.errors import ToolchainError

find_afresh = toolchain.find_toolchain.__wrapped__


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A machine with no CmdStan."""
    for name in ("CMDSTAN", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "SANDWICH_STAN_TOOLCHAIN", "SANDWICH_STAN_CACHE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    return tmp_path


def lay_out(folder, version, built=True):
    (folder / "bin").mkdir(parents=True)
    (folder / "makefile").write_text(f"CMDSTAN_VERSION := {version}\n")
    if built:
        (folder / "bin" / "stanc").touch()
    return folder.resolve()


def test_the_users_own_cmdstan_comes_first(home, monkeypatch):
    conda = lay_out(home / "bin" / "cmdstan", "2.39.0")
    assert find_afresh().cmdstan == conda
    lay_out(home / ".cmdstan" / "cmdstan-2.38.0", "2.38.0")
    newest = lay_out(home / ".cmdstan" / "cmdstan-2.100.0", "2.100.0")
    assert find_afresh().cmdstan == newest
    monkeypatch.setenv("CMDSTAN", str(chosen := lay_out(home / "my stan", "2.37.0")))
    assert find_afresh().cmdstan == chosen


@pytest.mark.parametrize(
    ("version", "built", "reason"),
    [
        ("2.36.0", True, "is CmdStan 2.36.0"),
        ("2.39.0", False, "make build"),
        ("", True, "no CmdStan makefile"),
    ],
)
def test_an_unusable_cmdstan_is_passed_over_aloud(home, monkeypatch, capsys, version, built, reason):
    monkeypatch.setenv("CMDSTAN", str(lay_out(home / "old", version, built)))
    assert [(f.state, reason in f.text) for f in examine()] == [
        ("ok", False),
        ("note", True),
        ("PROBLEM", False),
    ]
    usable = lay_out(home / ".cmdstan" / "cmdstan-2.38.0", "2.38.0")
    assert find_afresh().cmdstan == usable
    assert reason in capsys.readouterr().err


def test_installing_works_inside_an_event_loop_and_only_once(home, monkeypatch, capsys):
    async def solve(*arguments, **options):
        return []

    async def install(records, target_prefix, **options):
        lay_out(target_prefix / "bin" / "cmdstan", "2.39.0")

    async def notebook_cell():
        return find_afresh()

    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(rattler, "install", install)
    assert asyncio.run(notebook_cell()) == find_afresh()
    assert capsys.readouterr().err.count("about 1 GB") == 1


def test_a_failed_download_leaves_nothing_and_gives_the_remedy(home, monkeypatch):
    async def solve(*arguments, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr(rattler, "solve", solve)
    with pytest.raises(ToolchainError, match=r"(?s)no route.*sandwich-stan install"):
        find_afresh()
    assert not (home / "toolchain").exists()


def test_importing_installs_nothing(home):
    subprocess.run([sys.executable, "-c", "import sandwich_stan.engine.runs"], check=True)
    assert not (home / "toolchain").exists()


def test_a_missing_make_gives_the_remedy(home, monkeypatch):
    monkeypatch.setenv("PATH", str(home))
    with pytest.raises(ToolchainError, match=r"Cannot run make.*build-essential"):
        read_recipe(toolchain.Toolchain(lay_out(home / "stan", "2.39.0"), "a test"), "3")


def test_the_recipe_follows_its_settings(monkeypatch):
    real = toolchain.find_toolchain()
    plain, quick, threaded = read_recipe(real, "3"), read_recipe(real, "1"), read_recipe(real, "3", True)
    assert len({plain.key, quick.key, threaded.key}) == 3
    assert "-O1" in quick.compile
    assert "-DSTAN_THREADS" in threaded.compile
    monkeypatch.setenv("SANDWICH_STAN_OPTIMIZATION", "fast")
    with pytest.raises(ToolchainError, match="'fast'"):
        optimization_level()
