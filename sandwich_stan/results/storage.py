"""Saving and loading: one NetCDF file, described in `docs/storage.md`."""

import dataclasses
import json
import os
import uuid
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from sandwich_stan import __version__
from sandwich_stan.errors import OptionError, SandwichError, StorageError
from sandwich_stan.reporting.files import replacing
from sandwich_stan.results.archive import IDENTITY, Archive
from sandwich_stan.results.base import DEFAULT_PROB
from sandwich_stan.results.draws import DrawsResult
from sandwich_stan.results.encoding import Encoder, decode, stored_form
from sandwich_stan.results.evaluator import LOG_LIKELIHOOD, Question
from sandwich_stan.results.fit import SandwichFit

FORMAT_VERSION = 1
ESTIMATE_LEVELS = (0.5, 0.8, 0.89, 0.9, DEFAULT_PROB, 0.99)

_FORMAT = "sandwich_stan_format"
_WRITER = "sandwich_stan_version"
_GROUP = "sandwich_stan"
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# A variable of up to this many values (32 MiB) is read on loading. A larger one stays in the file.
_MOST_READ = 1 << 22
_UNCHECKED = (
    "This result was saved without its checks. Fit the model again, and save it without checks=False "
    "(--no-checks)."
)


def save(
    result: DrawsResult,
    path: str | os.PathLike[str],
    *,
    row_variables: bool,
    checks: bool,
    refits: int | None,
) -> Path:
    """Write `result` beside `path`, then move it there: a failure leaves any old file whole."""
    from sandwich_stan.results import netcdf

    if refits is not None and not (checks and result.questions):
        raise OptionError(
            f"refits is {refits!r}, but this file will hold no check to refit for. Leave it out."
        )
    without = () if row_variables else (LOG_LIKELIHOOD, *result.record.row_variables())
    # A loaded result goes on reading from its file, which it must still know after being saved over it.
    identity = uuid.uuid4().hex
    if isinstance(result.evaluator, Archive) and row_variables:
        identity = result.evaluator.identity
    with replacing(path) as partial:
        contents = {
            "result": _settled(result),
            "variables": {key: paths[0] for key, paths in netcdf.variable_paths(result, without).items()},
            **_answers(result, checks, refits),
            "estimate_tables": _estimate_tables(result),
        }
        attributes = {_FORMAT: FORMAT_VERSION, _WRITER: __version__, IDENTITY: identity}
        netcdf.write(partial, result, without, _flat_arrays(contents), attributes)
    return Path(path)


def load(path: str | os.PathLike[str]) -> DrawsResult:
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


def _answers(result: DrawsResult, checks: bool, refits: int | None) -> dict[str, dict[Question, Any]]:
    """The checks' answers. A refusal is kept, to be repeated on asking."""
    answers, refusals = {}, {}
    for question in result.questions:
        options = {} if question == "diagnose" else {"refits": refits}
        found = result.answer_or_refusal(question, **options) if checks else StorageError(_UNCHECKED)
        if not isinstance(found, SandwichError):
            answers[question] = found
        elif question == "assess" and refits is not None:
            raise found  # The user asked for these scores by name.
        else:
            refusals[question] = (type(found).__name__, str(found))
    return {"answers": answers, "refusals": refusals}


def _estimate_tables(result: DrawsResult) -> dict[float, pd.DataFrame]:
    estimate = getattr(result, "estimate", None)
    if estimate is None:
        return {}
    parameters = result.record.variables.parameters
    return {prob: estimate.evaluator.estimate_table(estimate, parameters, prob) for prob in ESTIMATE_LEVELS}


def _flat_arrays(contents: dict[str, Any]) -> dict[str, np.ndarray]:
    """The manifest and the arrays that it cites, by their paths in the file."""
    encoder = Encoder()
    manifest = json.dumps(encoder.encode(contents), allow_nan=False).encode()
    arrays = {f"{_GROUP}/array_{k}": stored_form(array) for k, array in enumerate(encoder.arrays)}
    return arrays | {f"{_GROUP}/manifest": np.frombuffer(manifest, np.uint8)}
