"""Saving and loading: one NetCDF file, described in `docs/storage.md`."""

import dataclasses
import json
import math
import os
import uuid
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np

from sandwich_stan import __version__
from sandwich_stan.errors import SandwichError, StorageError
from sandwich_stan.reporting.files import replacing
from sandwich_stan.results.archive import IDENTITY, MISSING_INTEGER, Archive
from sandwich_stan.results.base import DEFAULT_PROB
from sandwich_stan.results.draws import DrawsResult
from sandwich_stan.results.encoding import Encoder, decode, stored_form
from sandwich_stan.results.evaluator import BLOCK_DRAWS, chain_segments, draw_blocks
from sandwich_stan.results.fit import SandwichFit
from sandwich_stan.results.record import DrawSet

FORMAT_VERSION = 1
ESTIMATE_LEVELS = (0.5, 0.8, 0.89, 0.9, DEFAULT_PROB, 0.99)

_FORMAT = "sandwich_stan_format"
_WRITER = "sandwich_stan_version"
_GROUP = "sandwich_stan"
_UNADJUSTED = "unadjusted"
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# A variable of up to this many values (32 MiB) is read on loading. A larger one stays in the file.
_MOST_READ = 1 << 22
_CHUNK_VALUES = 1 << 16


def save(result: DrawsResult, path: str | os.PathLike[str]) -> Path:
    """Write `result` beside `path`, then move it there: a failure leaves any old file whole."""
    # A loaded result goes on reading from its file, which it must still know after being saved over it.
    identity = result.evaluator.identity if isinstance(result.evaluator, Archive) else uuid.uuid4().hex
    with replacing(path) as partial:
        places = _write_trees(result, partial)
        contents = {"result": _settled(result), "variables": places, **_answers(result)}
        encoder = Encoder()
        manifest = json.dumps(encoder.encode(contents), allow_nan=False).encode()
        with h5netcdf.File(partial, "a") as file:
            group = file.create_group(_GROUP)
            _write_flat(group, "manifest", np.frombuffer(manifest, dtype=np.uint8))
            for number, array in enumerate(encoder.arrays):
                _write_flat(group, f"array_{number}", stored_form(array))
            file.attrs.update({_FORMAT: FORMAT_VERSION, _WRITER: __version__, IDENTITY: identity})
    return Path(path)


def load(path: str | os.PathLike[str]) -> Any:
    """The result that `save` wrote. It needs no CmdStan, and nothing in the file is compiled or run."""
    path = Path(path).expanduser().absolute()
    try:
        with path.open("rb") as stream:
            signature = stream.read(len(_SIGNATURE))
    except OSError as error:
        raise StorageError(
            f"{path} cannot be read ({error.strerror}). Give a file that save() wrote."
        ) from error
    if signature != _SIGNATURE:
        raise StorageError(
            f"{path} is not a NetCDF-4 file, so not a saved result. Give a file that save() wrote."
        )
    try:
        with h5py.File(path) as file:
            _check_format(path, file)
            return _read(path, file)
    except (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise StorageError(
            f"{path} is truncated or damaged ({error}). Copy it again, or save the result again."
        ) from error


def _check_format(path: Path, file: h5py.File) -> None:
    if _FORMAT not in file.attrs:
        raise StorageError(
            f"{path} was not written by save(). If it holds ArviZ draws, open it with xarray.open_datatree "
            "and pass the tree to ss.adjust."
        )
    version = int(np.asarray(file.attrs[_FORMAT]).item())
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{path} has format version {version}, from sandwich-stan {file.attrs.get(_WRITER)}, but this "
            f"release ({__version__}) reads up to version {FORMAT_VERSION}. Upgrade sandwich-stan."
        )


def _read(path: Path, file: h5py.File) -> DrawsResult:
    group = file[_GROUP]
    archive = Archive(path, str(file.attrs[IDENTITY]))
    contents = decode(
        json.loads(group["manifest"][...].tobytes()), lambda k: group[f"array_{k}"][...], archive
    )
    for key, place in contents["variables"].items():
        archive.variables[key] = file[place][...] if file[place].size <= _MOST_READ else place
    archive.answers.update(contents["answers"])
    archive.refusals.update(contents["refusals"])
    archive.estimate_tables.update(contents["estimate_tables"])
    if not isinstance(contents["result"], DrawsResult):
        raise TypeError("it holds no result")
    return contents["result"]


def _settled(result: DrawsResult) -> DrawsResult:
    """The result with nothing left to compute in its fields."""
    return (
        dataclasses.replace(result, estimate_source=result.estimate)
        if isinstance(result, SandwichFit)
        else result
    )


def _answers(result: DrawsResult) -> dict[str, Any]:
    """All that needs the Stan program, beside the variables. A refusal is kept, to be repeated on asking."""
    answers, refusals = {}, {}
    for question in result.questions:
        found = result.answer_or_refusal(question)
        if isinstance(found, SandwichError):
            refusals[question] = (type(found).__name__, str(found))
        else:
            answers[question] = found
    tables = {}
    if estimate := getattr(result, "estimate", None):
        parameters = result.record.variables.parameters
        tables = {
            prob: estimate.evaluator.estimate_table(estimate, parameters, prob) for prob in ESTIMATE_LEVELS
        }
    return {"answers": answers, "refusals": refusals, "estimate_tables": tables}


def _write_trees(result: DrawsResult, path: Path) -> dict[tuple[str, str], str]:
    """Write the ArviZ trees. Returns the path of each computed variable, by kind of draws and name."""
    from sandwich_stan.reporting.trees import tree_name
    from sandwich_stan.results.trees import build_tree, computed_places

    paths: dict[tuple[str, str], str] = {}
    for draws in result.draw_sets:
        root = "" if draws is result.draws else f"/{_UNADJUSTED}"
        tree = build_tree(result, draws)
        places = computed_places(result.record, draws)
        computed = {(place.group, tree_name(place.name)) for found in places.values() for place in found}
        tree.to_dataset().to_netcdf(path, mode="a" if root else "w", group=root or None, engine="h5netcdf")
        for group, node in tree.children.items():
            held = node.to_dataset().drop_vars([name for within, name in computed if within == group])
            held.to_netcdf(path, mode="a", group=f"{root}/{group}", engine="h5netcdf")

        first = {name: f"/{found[0].group}/{tree_name(found[0].name)}" for name, found in places.items()}
        with h5netcdf.File(path, "a") as file:
            _write_computed(
                result, draws, {name: (root + place, tree[place]) for name, place in first.items()}, file
            )
        with h5py.File(path, "a") as file:
            for name, found in places.items():
                paths[draws.kind, name] = root + first[name]
                for alias in found[1:]:
                    file[f"{root}/{alias.group}/{tree_name(alias.name)}"] = file[root + first[name]]
    return paths


def _write_computed(
    result: DrawsResult, draws: DrawSet, variables: dict[str, tuple[str, Any]], file: h5netcdf.File
) -> None:
    """Compute and write `variables` (name -> path and lazy DataArray), one block of draws at a time."""
    if not variables:
        return
    targets = {name: _create(file, path, like) for name, (path, like) in variables.items()}
    blocks = draw_blocks(draws.count)
    for block, found in zip(blocks, result.evaluator.values(draws, list(variables), blocks), strict=True):
        for name, values in found.items():
            if targets[name].dtype.kind == "i" and np.isnan(values).any():
                # Only now, since xarray opens as floats any variable with this attribute.
                targets[name].attrs["missing_value"] = np.int32(MISSING_INTEGER)
                values = np.nan_to_num(values, nan=MISSING_INTEGER)
            for key, part in chain_segments(block, draws.shape[1]):
                targets[name][key] = values[part].astype(targets[name].dtype)


def _create(file: h5netcdf.File, path: str, like: Any) -> Any:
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


def _write_flat(group: h5netcdf.Group, name: str, values: np.ndarray) -> None:
    group.dimensions[f"{name}_length"] = len(values)
    group.create_variable(name, (f"{name}_length",), values.dtype, data=values, fletcher32=True)
