"""Writing a result's trees and arrays to NetCDF, a block of draws at a time."""

import io
import math
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
import xarray as xr

from sandwich_stan.reporting.trees import tree_name
from sandwich_stan.results.archive import MISSING_INTEGER
from sandwich_stan.results.draws import DrawsResult
from sandwich_stan.results.evaluator import BLOCK_DRAWS, chain_segments, draw_blocks
from sandwich_stan.results.record import DrawSet
from sandwich_stan.results.trees import Place, build_tree, computed_places

_UNADJUSTED = "/unadjusted"
_CHUNK_VALUES = 1 << 16


class _Stream(io.FileIO):
    """A file that hides a failed write until `check`. Once HDF5 has seen one, it crashes the process."""

    failure: OSError | None = None
    abandoned = False

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        with self._shield():
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        with self._shield():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _shield(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or error.with_traceback(None)

    def check(self) -> None:
        if self.failure:
            raise self.failure
        if self.abandoned:
            raise CancelledError


def variable_paths(result: DrawsResult, without: Collection[str]) -> dict[tuple[str, str], list[str]]:
    """Where in the file each computed variable is, by kind of draws and name. Later paths are links."""
    return {
        (draws.kind, name): [_root(result, draws) + _path(place) for place in places]
        for draws in result.draw_sets
        for name, places in computed_places(result, draws, without).items()
    }


def write(
    path: Path,
    result: DrawsResult,
    without: Collection[str],
    flat_arrays: Mapping[str, np.ndarray],
    attributes: Mapping[str, Any],
) -> None:
    """Write the result's trees, with more `attributes` at the root, and `flat_arrays` at their paths.

    The computed variables named in `without` are left out.
    """

    def write_all() -> None:
        with h5netcdf.File(stream, "w") as file:
            for draws in result.draw_sets:
                _write_tree(result, draws, without, file, stream)
            for where, values in flat_arrays.items():
                _write_array(file, where, values)
                stream.check()
            file.attrs.update(attributes)
        stream.check()
        with h5py.File(stream, "a") as file:
            for first, *aliases in variable_paths(result, without).values():
                file.update(dict.fromkeys(aliases, file[first]))
        stream.check()

    # Another thread writes, since an interrupt in one of HDF5's calls to the stream would be a failed write.
    with _Stream(path, "w+") as stream, ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(write_all).result()
        finally:
            stream.abandoned = True


def _write_array(file: h5netcdf.File, path: str, values: np.ndarray) -> None:
    group, _, name = path.rpartition("/")
    within = file[group] if group in file else file.create_group(group)
    within.dimensions[f"{name}_length"] = len(values)
    within.create_variable(name, (f"{name}_length",), values.dtype, data=values, fletcher32=True)


def _root(result: DrawsResult, draws: DrawSet) -> str:
    return "" if draws is result.draws else _UNADJUSTED


def _path(place: Place) -> str:
    return f"/{place.group}/{tree_name(place.name)}"


def _write_tree(
    result: DrawsResult, draws: DrawSet, without: Collection[str], file: h5netcdf.File, stream: _Stream
) -> None:
    root, tree = _root(result, draws), build_tree(result, draws, without=without)
    places = computed_places(result, draws, without)
    computed = {_path(place) for found in places.values() for place in found}
    for node in tree.subtree:
        held = node.to_dataset().drop_vars(
            [name for name in node.data_vars if f"{node.path}/{name}" in computed]
        )
        held.dump_to_store(xr.backends.H5NetCDFStore(file, group=root + node.path, mode="w"))
        stream.check()
    if not places:
        return

    targets = {
        name: _create(file, root + _path(first), tree[first.group].dataset[tree_name(first.name)])
        for name, (first, *_) in places.items()
    }
    blocks = draw_blocks(draws.count)
    with closing(result.evaluator.values(draws, list(places), blocks)) as computing:
        for block, found in zip(blocks, computing, strict=True):
            for name, values in found.items():
                _write_block(targets[name], block, values)
                stream.check()


def _write_block(target: h5netcdf.Variable, block: slice, values: np.ndarray) -> None:
    if target.dtype.kind == "i" and values.dtype.kind == "f" and np.isnan(values).any():
        # Only now, since xarray opens as floats any variable with this attribute.
        target.attrs["missing_value"] = np.int32(MISSING_INTEGER)
        values = np.nan_to_num(values, nan=MISSING_INTEGER)
    for key, part in chain_segments(block, target.shape[1]):
        target[key] = values[part].astype(target.dtype, copy=False)


def _create(file: h5netcdf.File, path: str, like: xr.DataArray) -> h5netcdf.Variable:
    shape = like.shape[2:]
    run = int(np.clip(_CHUNK_VALUES // math.prod(shape), 1, min(BLOCK_DRAWS, like.shape[1])))
    # Counts shrink several times over. Real numbers would shrink little, for much time.
    counts = {"dtype": np.int32, "compression": "gzip", "compression_opts": 1, "shuffle": True}
    layout = counts if like.dtype.kind == "i" else {"dtype": float}
    group, _, name = path.rpartition("/")
    variable = file[group].create_variable(
        name, like.dims, chunks=(1, run, *shape), fletcher32=True, **layout
    )
    variable.attrs.update(like.attrs)
    return variable
