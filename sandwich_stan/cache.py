"""Folders that are made once, by one process at a time, and are whole or absent."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from sandwich_stan.errors import ToolchainError


def cache_folder() -> Path:
    """Where builds are kept. Anything in it can be deleted while no fit is running."""
    return Path(
        os.environ.get("SANDWICH_STAN_CACHE") or platformdirs.user_cache_dir("sandwich_stan")
    ).absolute()


def digest(*parts: object) -> str:
    """A short name for content."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def is_complete(folder: Path) -> bool:
    return os.path.exists(folder / "complete")  # noqa: PTH110 (False, not an error, where it cannot be read)


def make_once(folder: Path, fill: Callable[[Path], object]) -> Path:
    """Return `folder`, first calling `fill` on it, empty and locked, unless that was done before.

    The marker is written last, so whatever a killed process leaves is cleared by the next one.
    """
    if is_complete(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f"{folder.name}.lock")):
            if not is_complete(folder):
                _fill_whole(folder, fill)
    except OSError as error:
        raise ToolchainError(
            f"Cannot make {folder}: {error}. Free some space, or choose writable folders with the "
            "environment variables SANDWICH_STAN_CACHE (builds) and SANDWICH_STAN_TOOLCHAIN (CmdStan)."
        ) from error
    return folder


def _fill_whole(folder: Path, fill: Callable[[Path], object]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        fill(folder)
        (folder / "complete").touch()
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
