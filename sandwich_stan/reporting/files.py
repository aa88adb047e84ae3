"""Writing a file whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandwich_stan.errors import StorageError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block succeeds."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise StorageError(f"{path} is a folder or a device. Give the name of a file.")
    try:
        # A folder, not a file: a temporary file would keep its owner-only permissions once moved.
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as folder:
            partial = Path(folder, target.name)
            yield partial
            with partial.open("rb+") as stream:
                os.fsync(stream)
            if target.exists():  # a file that was kept private stays so
                shutil.copymode(target, partial)
            partial.replace(target)
    except OSError as error:
        raise StorageError(
            f"{path} could not be written ({error.strerror or error}), and is as it was. "
            "Check that its folder exists, can be written to and has room."
        ) from error
