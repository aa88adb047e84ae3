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
