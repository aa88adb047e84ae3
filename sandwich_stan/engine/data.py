"""Data as users give them, and as Stan needs them."""

import json
import math
import numbers
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from sandwich_stan.engine import rdump
from sandwich_stan.errors import DataError

MOST_BYTES = 10**9  # in a data file, which takes about five times its size in memory to read
MOST_VALUES = 200_000_000  # 1.6 GB a copy, and Stan holds several copies

_LARGEST_INT = 2**31 - 1
_SPECIAL_VALUES = {sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "nan")}
_STRING_OR_BARE_INF = re.compile(r'("(?:[^"\\]|\\.)*")|\bInf\b')  # Stan reads it; Python wants Infinity


def read_data(data: Any) -> dict[str, Any]:
    """Every key of a mapping, a DataFrame, a Stan JSON file or an R dump, labels included."""
    if isinstance(data, (str, os.PathLike)):
        return _read_file(Path(data).expanduser())
    if isinstance(data, Mapping):
        return dict(data)
    if hasattr(data, "columns") and hasattr(data, "items"):
        return _without_repeats(list(data.items()), "The DataFrame")
    raise DataError(
        f"data is a {type(data).__name__}. Give a mapping from the program's data names to values, "
        "a DataFrame, or the path of a Stan JSON or R dump file."
    )


def _read_file(path: Path) -> dict[str, Any]:
    try:
        if (size := path.stat().st_size) > MOST_BYTES:
            raise DataError(
                f"{path} has {size:,} bytes, and a data file's limit is {MOST_BYTES:,}. "
                "Pass the data from Python as NumPy arrays."
            )
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".json" or re.match(r"\s*[{\[]", text):
            return _parse_json(text, path)
        return _without_repeats(rdump.parse(text, str(path), MOST_VALUES), str(path))
    except OSError as error:
        raise DataError(f"Cannot read the data file {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise DataError(
            f"{path} is not UTF-8 text (see byte {error.start:,}). Save it as UTF-8 Stan JSON or R dump."
        ) from error
    except RecursionError:
        raise DataError(f"{path} is nested too deeply to be Stan data.") from None


def _parse_json(text: str, path: Path) -> dict[str, Any]:
    if "Inf" in text:
        text = _STRING_OR_BARE_INF.sub(lambda found: found[1] or "Infinity", text)
    try:
        parsed = json.loads(text, object_pairs_hook=lambda pairs: _without_repeats(pairs, str(path)))
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(parsed, dict):
        raise DataError(
            f'{path} holds a {type(parsed).__name__}. Stan JSON is one object, such as {{"y": [1, 0]}}.'
        )
    return {name: _packed(value) for name, value in parsed.items()}


def _packed(value: Any) -> Any:
    """A list of numbers as an array, which is a quarter of its size. Anything else as it is."""
    first = value
    while isinstance(first, list) and first:
        first = first[0]
    if first is value or not isinstance(first, (int, float)):
        return value
    try:
        array = np.array(value)
    except ValueError:  # ragged, which matters only if the program declares it
        return value
    return array if array.dtype.kind in "bif" else value


def _without_repeats(pairs: list[tuple[Any, Any]], source: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found and not _same(found[name], value):
            raise DataError(f"{source} gives {name!r} twice, with different values. Remove one of them.")
        found[name] = value
    return found


def _same(first: Any, second: Any) -> bool:
    return np.array_equal(np.asarray(first, object), np.asarray(second, object))


def stan_values(raw: Mapping[str, Any], declared: Mapping[str, str]) -> dict[str, Any]:
    """Checked copies of the values that a program declares. Stan itself reports any that are missing.

    `declared` maps a name to "int", "real", "complex" or "tuple". Numbers become arrays, 0-d for scalars.
    Tuples take their JSON form: dicts with the keys "1", "2", ..., inside lists where they form an array.
    """
    present = {name: raw[name] for name in declared if name in raw}
    count = sum(math.prod(getattr(value, "shape", ())) for value in present.values())
    if count > MOST_VALUES:
        raise DataError(f"The data hold {count:,} values, and the limit is {MOST_VALUES:,}. Fit fewer rows.")
    readers = {"int": _integers, "real": _reals, "complex": _complex_numbers, "tuple": _tuples}
    return {name: readers[declared[name]](name, value) for name, value in present.items()}


def _element(name: str, index: Any) -> str:
    return f"{name}[{','.join(str(i + 1) for i in index)}]" if len(index) else name


def _first(name: str, array: np.ndarray, bad: np.ndarray) -> str:
    """The first bad element and its value, in Stan's notation."""
    index = np.unravel_index(np.argmax(bad), bad.shape)
    count = int(bad.sum())
    return f"{_element(name, index)} is {array[index]}" + (
        f" (one of {count:,} such values)" if count > 1 else ""
    )


def _numbers(name: str, value: Any) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray):
        value = np.where(np.ma.getmaskarray(value), np.nan, value.data)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise DataError(
            f"{name} is ragged: its rows differ in length. Stan's arrays are rectangular."
        ) from error
    if array.dtype.kind in "mM":
        raise DataError(
            f"{name} holds dates or durations, and Stan takes numbers. Convert it, to days for example."
        )
    if array.dtype.kind not in "biufc":
        items = np.asarray(value, object)
        converted = [_number(name, index, item) for index, item in np.ndenumerate(items)]
        array = np.array(converted).reshape(items.shape)
    if array.dtype.kind in "fc" and (missing := np.isnan(array)).any():
        raise DataError(
            f"{_first(name, array, missing)}: a missing value. Drop or impute the rows that have one, "
            "in every variable."
        )
    return array


def _number(name: str, index: tuple[int, ...], item: Any) -> float | complex:
    if isinstance(item, complex):
        return item
    if isinstance(item, int) and abs(item) > 1e308:
        raise DataError(f"{_element(name, index)} is too large for Stan's numbers. Rescale it.")
    if isinstance(item, (numbers.Number, np.bool_)) or (
        isinstance(item, str) and item.lower() in _SPECIAL_VALUES
    ):
        return float(item)  # type: ignore[arg-type]
    if item is None or str(item) in ("NA", "<NA>"):
        return math.nan
    raise DataError(
        f"{_element(name, index)} is {item!r:.60}, but the program declares {name} as numbers. "
        "Write numbers without quotes, and code labels as 1, 2, ..."
    )


def _reals(name: str, value: Any) -> np.ndarray:
    array = _numbers(name, value)
    if array.dtype.kind == "c":
        raise DataError(f"{name} holds complex numbers, but the program does not declare it complex.")
    return np.array(array, np.float64, order="F")


def _integers(name: str, value: Any) -> np.ndarray:
    array = _reals(name, value)
    if (fractional := array != np.round(array)).any():
        raise DataError(f"{_first(name, array, fractional)}, but the program declares {name} as int.")
    if (large := (array > _LARGEST_INT) | (array < -_LARGEST_INT - 1)).any():
        raise DataError(
            f"{_first(name, array, large)}, and Stan's largest int is {_LARGEST_INT:,}. "
            "Declare it real or, if it is a label, code it as 1, 2, ..."
        )
    return array.astype(np.int32)


def _complex_numbers(name: str, value: Any) -> np.ndarray:
    array = _numbers(name, value)
    if array.dtype.kind == "c" or array.size == 0:
        return array.astype(complex)
    if array.shape[-1:] != (2,):
        raise DataError(f"{name} is declared complex. Give complex numbers, or [real, imaginary] pairs.")
    return np.array(array, np.float64, order="C").view(complex)[..., 0]


def _tuples(name: str, value: Any) -> Any:
    if isinstance(value, tuple):
        value = dict(enumerate(value, start=1))
    if isinstance(value, Mapping):
        return {str(key): _tuples(f"{name}.{key}", member) for key, member in value.items()}
    if isinstance(value, list):
        return [_tuples(f"{name}[{i}]", item) for i, item in enumerate(value, start=1)]
    array = _numbers(name, value)
    whole = (
        array.dtype.kind != "c" and ((np.abs(array) <= _LARGEST_INT) & (array == np.trunc(array + 0))).all()
    )
    return _jsonable(array.astype(np.int32) if whole else array, lists=True)  # Stan takes an int for a real


def stan_json(values: Mapping[str, Any]) -> bytes:
    """Values from `stan_values`, as CmdStan reads them, to full precision."""
    return orjson.dumps(
        {name: _jsonable(value) for name, value in values.items()}, option=orjson.OPT_SERIALIZE_NUMPY
    )


def _jsonable(value: Any, lists: bool = False) -> Any:
    if isinstance(value, dict) or (array := np.asarray(value)).dtype.kind in "OU":
        return value
    if array.size == 0:
        return []
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    array = np.asarray(array, np.float64 if array.dtype.kind == "f" else np.int32, order="C")
    if not np.isfinite(array).all():  # orjson would write null
        spelled = np.where(np.isnan(array), "NaN", np.where(array > 0, "Inf", "-Inf"))
        return np.where(np.isfinite(array), array.astype(object), spelled.astype(object)).tolist()
    return array.tolist() if lists or array.ndim == 0 else array
