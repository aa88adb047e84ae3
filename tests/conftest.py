"""Settings and fixtures for every test."""

import os
from pathlib import Path

import pytest

# The tests already fill every core, and there may be no screen. These must be set before NumPy loads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(scope="session")
def programs() -> Path:
    """The folder of the Stan programs that tests share."""
    return Path(__file__).parent / "programs"


@pytest.fixture
def empty_cache(tmp_path, monkeypatch) -> Path:
    """A cache with no programs, and a space in its path. It borrows what all programs share."""
    from sandwich_stan.cache import cache_folder
    from sandwich_stan.engine.build import prepare_toolchain

    prepare_toolchain()
    cache = tmp_path / "empty cache"
    for marker in cache_folder().glob("builds/*/*/complete"):
        link = cache / marker.parent.relative_to(cache_folder())
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(marker.parent)
    monkeypatch.setenv("SANDWICH_STAN_CACHE", str(cache))
    return cache
