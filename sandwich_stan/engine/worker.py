"""A process that holds a program's data, and evaluates the program at batches of points.

The other end of the pipes is worker.cpp.
"""

import contextlib
import enum
import functools
import itertools
import math
import signal
import struct
import subprocess
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from sandwich_stan.engine.build import Build
from sandwich_stan.engine.columns import locate
from sandwich_stan.engine.data import stan_json
from sandwich_stan.engine.failure import StanFailure
from sandwich_stan.errors import SandwichError, ToolchainError


class _Request(enum.IntEnum):
    OPEN = 0
    CLOSE = 1
    COLUMN_NAMES = 2
    LOG_DENSITY = 3
    WRITE = 4
    UNCONSTRAIN = 5


@dataclass(frozen=True)
class Variable:
    """Columns `start:stop` of the output, which reshape to `shape` in Fortran order.

    `block` is 0 for a parameter, 1 for a transformed parameter and 2 for a generated quantity.
    """

    name: str
    start: int
    stop: int
    shape: tuple[int, ...]
    block: int


class _Pipes:
    """The process, and the encoding of what passes to and from it."""

    def __init__(self, build: Build) -> None:
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        try:
            self.process = subprocess.Popen(
                [build.worker], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors
            )
        except OSError as error:
            self.errors.close()
            raise ToolchainError(
                f"Cannot start {build.worker}: {error.strerror}. If the cache was deleted, fit again."
            ) from error
        self.requests = cast(IO[bytes], self.process.stdin)
        self.replies = cast(Any, self.process.stdout)
        self.closed = False

    def close(self) -> None:
        self.closed = True
        self.process.kill()
        self.process.wait()
        for stream in (self.requests, self.replies, self.errors):
            with contextlib.suppress(BrokenPipeError):
                stream.close()

    @contextlib.contextmanager
    def exchange(self) -> Iterator[None]:
        """One request and its reply. A break midway leaves the pipes out of step, so it ends the process."""
        if self.closed:
            raise SandwichError("This Stan process has ended. Open the model again.")
        try:
            yield
        except (BrokenPipeError, EOFError):
            status = self.process.wait()
            self.errors.seek(0)
            said = self.errors.read()[-2000:].decode(errors="replace").strip()
            self.close()
            cause = signal.strsignal(-status) if status < 0 else f"status {status}"
            raise StanFailure(
                f"The Stan process crashed ({cause}). {said}\nThe usual causes are too little memory, "
                "endless recursion in the program, and a fault in a user_header."
            ) from None
        except BaseException:
            self.close()
            raise

    def send_integers(self, *values: int) -> None:
        self.requests.write(struct.pack(f"{len(values)}q", *values))

    def send_data(self, values: Mapping[str, Any]) -> None:
        arrays, others = {}, {}
        for name, value in values.items():
            array = None if isinstance(value, dict) else np.asarray(value)
            if array is not None and array.dtype.kind in "biuf":
                arrays[name] = array
            else:
                others[name] = value
        self.send_integers(len(arrays))
        for name, array in arrays.items():
            is_integer = array.dtype.kind != "f"
            self.requests.write(_array_heading(name, is_integer, array.shape))
            self.requests.write(np.asarray(array, np.int32 if is_integer else np.float64).ravel("F").data)
        text = stan_json(others)
        self.send_integers(len(text))
        self.requests.write(text)

    def receive(self, size: int) -> bytes:
        self.requests.flush()
        content: bytes = self.replies.read(size)
        if len(content) != size:
            raise EOFError
        return content

    def receive_integer(self) -> int:
        return int(*struct.unpack("q", self.receive(8)))

    def receive_text(self) -> str:
        size = self.receive_integer()
        return self.receive(size).decode(errors="replace") if size else ""

    def receive_rows(self, count: int, width: int) -> np.ndarray:
        self.requests.flush()
        rows = np.empty((count, width))
        if rows.size and self.replies.readinto(rows) != rows.nbytes:
            raise EOFError
        return rows


class Worker:
    """One process. `values` are as `data.stan_values` gives them; `seed` drives transformed data."""

    def __init__(self, build: Build, values: Mapping[str, Any], seed: int) -> None:
        source = build.source
        self._may_interleave = "tuple" in source or "complex" in source
        self._identifiers = itertools.count()
        self._pipes = _Pipes(build)
        self.close = weakref.finalize(self, self._pipes.close)
        with self._pipes.exchange():
            self._pipes.send_integers(seed)
            self._pipes.send_data(values)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        return self._pipes.process.pid

    def instance(self, overrides: Mapping[str, Any]) -> "Instance":
        """The program with these data in place of the worker's own. StanFailure if Stan rejects them."""
        return Instance(self, overrides)


class Instance:
    """A program with all its data. `points` are unconstrained, of shape (k, dimension).

    `last_failure` is Stan's message for the last point that it rejected in the latest call, or "".
    """

    def __init__(self, worker: Worker, overrides: Mapping[str, Any]) -> None:
        self._worker = worker  # keeps the process alive
        self._pipes = pipes = worker._pipes
        self._identifier = next(worker._identifiers)
        self.last_failure = ""
        with pipes.exchange():
            pipes.send_integers(_Request.OPEN, self._identifier)
            pipes.send_data(overrides)
            failure = pipes.receive_text()
            if not failure:
                self.dimension = pipes.receive_integer()
                self.variables = _read_variables(pipes.receive_text())
        if failure:
            raise StanFailure(failure.strip())
        self._positions = self._stan_positions() if worker._may_interleave else None

    def _stan_positions(self) -> np.ndarray:
        """Where Stan puts each of our columns. It interleaves tuples' members and complex numbers' parts."""
        located = locate(enumerate(self._column_names(constrained=True)))
        positions = [located[name].ravel(order="F") for name in self.variables if name in located]
        return np.concatenate([np.empty(0, np.int64), *positions])

    def _column_names(self, constrained: bool) -> list[str]:
        with self._pipes.exchange():
            self._pipes.send_integers(_Request.COLUMN_NAMES, self._identifier, constrained)
            return self._pipes.receive_text().split()

    def unconstrained_names(self) -> list[str]:
        """Stan's names for the coordinates, such as "beta.1". Within a variable, trust only their number."""
        return self._column_names(constrained=False)

    def close(self) -> None:
        """Free this instance's copy of the data."""
        if not self._pipes.closed:
            with self._pipes.exchange():
                self._pipes.send_integers(_Request.CLOSE, self._identifier)

    def log_density(
        self, points: ArrayLike, *, jacobian: bool, constants: bool = False, gradient: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Values (k,), -inf where Stan rejects, and gradients (k, dimension), or (k, 0) if not wanted."""
        settings = [jacobian, constants, gradient]
        width = 1 + gradient * self.dimension
        rows = self._evaluate(_Request.LOG_DENSITY, settings, _batch(points, self.dimension), width)
        return np.fmax(rows[:, 0], -np.inf), rows[:, 1:]

    def write(self, points: ArrayLike, variables: Sequence[str], seed: int = 0) -> np.ndarray:
        """These variables' columns side by side, (k, columns), with a row of NaN where Stan rejects.

        One random stream, started from `seed`, runs through the batch.
        """
        chosen = [self.variables[name] for name in variables]
        blocks = {variable.block for variable in chosen}
        transformed = 1 in blocks
        unwritten = 0 if transformed else self._width(block=1)
        starts, lengths = [], []
        for variable in chosen:
            shift = unwritten if variable.block == 2 else 0
            if self._positions is None:
                starts.append(variable.start - shift)
                lengths.append(variable.stop - variable.start)
            else:
                starts.extend(self._positions[variable.start : variable.stop] - shift)
                lengths.extend([1] * (variable.stop - variable.start))
        width = sum(lengths)
        settings = [
            transformed,
            2 in blocks,
            seed % 2**32,
            len(starts),
            *starts,
            len(lengths),
            *lengths,
            width,
        ]
        return self._evaluate(_Request.WRITE, settings, _batch(points, self.dimension), width)

    def unconstrain(self, values: ArrayLike) -> np.ndarray:
        """From the parameters' columns (k, p) to points, with a row of NaN where a constraint is broken."""
        batch = _batch(values, self._width(block=0))
        if self._positions is not None:
            batch = np.ascontiguousarray(batch[:, np.argsort(self._positions[: batch.shape[1]])])
        return self._evaluate(_Request.UNCONSTRAIN, [], batch, self.dimension)

    def _width(self, block: int) -> int:
        return sum(
            variable.stop - variable.start for variable in self.variables.values() if variable.block == block
        )

    def _evaluate(
        self, request: _Request, settings: Sequence[int], batch: np.ndarray, width: int
    ) -> np.ndarray:
        pipes = self._pipes
        with pipes.exchange():
            pipes.send_integers(request, self._identifier, *settings, *batch.shape)
            pipes.requests.write(batch.ravel().data)
            rows = pipes.receive_rows(len(batch), width)
            self.last_failure = pipes.receive_text()
        return rows


# A bootstrap opens an instance for each refit, and these two would be much of its time.
@functools.lru_cache(maxsize=256)
def _array_heading(name: str, is_integer: bool, shape: tuple[int, ...]) -> bytes:
    text, layout = name.encode(), (is_integer, len(shape), *shape, math.prod(shape))
    return struct.pack(f"=q{len(text)}s{len(layout)}q", len(text), text, *layout)


@functools.lru_cache(maxsize=64)
def _read_variables(lines: str) -> Mapping[str, Variable]:
    variables, start = {}, 0
    for name, block, *sides in map(str.split, lines.splitlines()):
        shape = tuple(map(int, sides))
        variables[name] = Variable(name, start, start + math.prod(shape), shape, int(block))
        start = variables[name].stop
    return variables


def _batch(points: ArrayLike, width: int) -> np.ndarray:
    batch = np.ascontiguousarray(points, np.float64)
    if batch.ndim != 2 or batch.shape[1] != width:
        raise ValueError(f"Expected an array of shape (k, {width}), not {batch.shape}.")
    return batch
