"""Arrays of draws that are computed when xarray asks for their values."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from sandwich_stan.results.evaluator import BLOCK_DRAWS, Evaluator, draw_blocks, filled
from sandwich_stan.results.record import DrawSet

# Variables of up to this many values a draw are computed together, since one pass gives them all.
_SMALL = 256
# A variable of up to this many values in all (512 MiB) is kept once computed. Of a larger one, only the part
# that was asked for is ever in memory.
_MOST_KEPT = 1 << 26


def lazy_arrays(
    evaluator: Evaluator, draws: DrawSet, shapes: Mapping[str, tuple[int, ...]], integers: Collection[str]
) -> dict[str, Any]:
    """For each variable, data of shape (chain, draw, *shape) for an `xarray.Variable`."""
    small = _Batch(
        evaluator, draws, {name: shape for name, shape in shapes.items() if math.prod(shape) <= _SMALL}
    )
    batches = {
        name: small if name in small.shapes else _Batch(evaluator, draws, {name: shape})
        for name, shape in shapes.items()
    }
    return {
        name: _wrapped(_Lazy(batch, name, np.int64 if name in integers else float))
        for name, batch in batches.items()
    }


def _wrapped(array: BackendArray) -> Any:
    """In the wrappers that `xarray.open_dataset` puts around a variable in a file."""
    indexed: Any = indexing.LazilyIndexedArray(array)
    return indexing.MemoryCachedArray(indexing.CopyOnWriteArray(indexed))


class _Batch:
    """Variables that are computed together, a block of draws at a time."""

    def __init__(self, evaluator: Evaluator, draws: DrawSet, shapes: dict[str, tuple[int, ...]]) -> None:
        self.evaluator, self.draws, self.shapes = evaluator, draws, shapes
        self.keeps = all(draws.count * math.prod(shape) <= _MOST_KEPT for shape in shapes.values())
        self.kept: dict[int, dict[str, np.ndarray]] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Batch":
        """Copies of a tree share the work done so far, and the evaluator with its data."""
        return self

    def read(self, name: str, dtype: np.dtype, numbers: np.ndarray, elements: list[np.ndarray]) -> np.ndarray:
        """The draws with these `numbers`, counted through the chains, and of each the given `elements`."""
        blocks = draw_blocks(self.draws.count)
        wanted = np.unique(numbers // BLOCK_DRAWS).tolist()
        whole = all(
            np.array_equal(chosen, np.arange(size))
            for chosen, size in zip(elements, self.shapes[name], strict=True)
        )
        everything = whole and np.array_equal(numbers, np.arange(self.draws.count))
        result = np.empty((len(numbers), *map(len, elements)), dtype)

        def copy(block: int, values: np.ndarray) -> np.ndarray:
            here = np.flatnonzero(numbers // BLOCK_DRAWS == block)
            within = numbers[here] % BLOCK_DRAWS
            return filled(result, here, values[within] if whole else values[np.ix_(within, *elements)])

        for block in self.kept.keys() & wanted:
            result = copy(block, self.kept[block][name])
        if missing := [block for block in wanted if block not in self.kept]:
            computed = self.evaluator.values(
                self.draws, list(self.shapes), [blocks[block] for block in missing]
            )
            for block, values in zip(missing, computed, strict=True):
                result = copy(block, values[name])
                if self.keeps:
                    # A view, where it can be, so that reading a whole variable does not hold it twice.
                    self.kept[block] = values | ({name: result[blocks[block]]} if everything else {})
        return result


class _Lazy(BackendArray):
    def __init__(self, batch: _Batch, name: str, dtype: type) -> None:
        self.batch, self.name = batch, name
        self.shape = (*batch.draws.shape, *batch.shapes[name])
        self.dtype = np.dtype(dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        """Each item of `key` is an integer, a slice or an array of integers, and indexes its own axis."""
        chosen = [np.arange(size)[item] for size, item in zip(self.shape, key, strict=True)]
        chains, draws, *elements = map(np.atleast_1d, chosen)
        values = self.batch.read(
            self.name, self.dtype, (chains[:, None] * self.shape[1] + draws).ravel(), elements
        )
        return values.reshape([len(indices) for indices in chosen if indices.ndim])
