"""A file of finished tasks, from which an interrupted bootstrap or coverage study resumes.

It holds JSON lines: a header with the seed and a fingerprint of the work, and then one line a task.
"""

import hashlib
import json
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from sandwich_stan.errors import OptionError, StorageError

_FORMAT = "sandwich-stan checkpoint 1"


class Checkpoint:
    """Results by key, in memory and, given a path, on disk as soon as they arrive."""

    def __init__(self, path: str | PathLike[str] | None) -> None:
        if path is not None and (not isinstance(path, str | PathLike) or "\0" in str(path)):
            raise OptionError(f'checkpoint is {path!r}. Give the path of a file, such as "study.jsonl".')
        self.results: dict[str, Any] = {}
        self._path = None if path is None else Path(path).expanduser()
        self._header: dict[str, Any] = {}
        if self._path is not None:
            self._read(self._path)

    @property
    def seed(self) -> int | None:
        """The seed of the work that the file holds."""
        return self._header.get("seed")

    def claim(self, seed: int, *inputs: Any) -> None:
        """Start the file, or refuse it if it holds the results of other inputs."""
        if self._path is None:
            return
        digest = hashlib.sha256()
        _absorb(digest, inputs)
        header = {"format": _FORMAT, "seed": seed, "fingerprint": digest.hexdigest()}
        if not self._header:
            self._append(header)
        elif header != self._header:
            raise StorageError(
                f"The checkpoint {self._path} holds the results of another program, data, seed or options. "
                "Repeat the call that started it, or give a new path."
            )
        self._header = header

    def add(self, results: dict[str, Any]) -> None:
        self.results |= results
        self._append(results)

    def _append(self, entry: dict[str, Any]) -> None:
        if self._path is None:
            return
        try:
            with self._path.open("a", encoding="ascii") as file:
                # The newline comes first, so that a line that was cut off cannot spoil this one.
                file.write("\n" + json.dumps(entry))
        except OSError as problem:
            raise StorageError(f"The checkpoint cannot be written: {problem}. Give another path.") from None

    def _read(self, path: Path) -> None:
        try:
            lines = path.read_bytes().strip().splitlines()
        except FileNotFoundError:
            return
        except OSError as problem:
            raise StorageError(f"The checkpoint cannot be read: {problem}. Give another path.") from None
        if not lines:
            return
        self._header = _parsed(lines[0])
        if self._header.get("format") != _FORMAT:
            raise StorageError(f"{path} exists, and is not a checkpoint of this version. Give a new path.")
        for line in lines[1:]:
            self.results |= _parsed(line)


def _parsed(line: bytes) -> dict[str, Any]:
    """A line's entries. One that was cut off has none, so its task is run again."""
    try:
        entry = json.loads(line)
    except ValueError:
        return {}
    return entry if isinstance(entry, dict) else {}


def _absorb(digest: Any, value: Any) -> None:
    if isinstance(value, np.ndarray) and value.dtype != object:
        digest.update(f"{value.dtype}{value.shape}".encode())
        digest.update(value.tobytes())
    elif isinstance(value, dict):
        _absorb(digest, sorted(value.items(), key=lambda item: item[0]))
    elif isinstance(value, list | tuple | np.ndarray):
        for item in (len(value), *value):
            _absorb(digest, item)
    else:
        digest.update(f"{value!r};".encode())
