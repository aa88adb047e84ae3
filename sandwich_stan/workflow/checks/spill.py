"""A matrix that Stan produces draw by draw, and that importance sampling needs unit by unit."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from sandwich_stan.errors import StorageError

# The most numbers in one block: 8 MB, of which a few copies exist at a time.
BLOCK_NUMBERS = 1_000_000


def blocks(count: int, width: int) -> list[slice]:
    """Split `count` items of `width` numbers each into blocks."""
    size = max(1, BLOCK_NUMBERS // max(width, 1))
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


class Spill:
    """A (height, draws) matrix in a file, written by blocks of draws and read by blocks of rows."""

    def __init__(self, file: IO[bytes], height: int, dtype: DTypeLike) -> None:
        self._file, self._height, self._dtype = file, height, np.dtype(dtype)
        self._widths: list[int] = []

    def append(self, columns: np.ndarray) -> None:
        try:
            self._file.write(np.ascontiguousarray(columns, self._dtype).data)
        except OSError as error:
            raise StorageError(
                f"Leaving units out needs temporary space in {tempfile.gettempdir()}, 8 bytes a unit and "
                f"draw ({error}). Set TMPDIR to a larger disk, or sample fewer draws."
            ) from None
        self._widths.append(columns.shape[1])

    def read(self, rows: slice) -> np.ndarray:
        count, size = rows.stop - rows.start, self._dtype.itemsize
        values = np.empty((count, sum(self._widths)), self._dtype)
        done = 0
        for width in self._widths:
            self._file.seek((done * self._height + rows.start * width) * size)
            piece = np.frombuffer(self._file.read(count * width * size), self._dtype)
            values[:, done : done + width] = piece.reshape(count, width)
            done += width
        return values


@contextmanager
def spill(height: int, dtype: DTypeLike) -> Iterator[Spill]:
    with tempfile.TemporaryFile() as file:
        yield Spill(file, height, dtype)
