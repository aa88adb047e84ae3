"""Results as JSON and a list of numeric arrays, and back.

Decoding builds only the dataclasses of the modules listed here, by calling them with decoded fields, so a
file can name no code to run. `docs/storage.md` describes the tags.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from sandwich_stan.errors import StorageError
from sandwich_stan.results.evaluator import Evaluator

_MODULES = (
    "results.assessment",
    "results.bootstrap",
    "results.diagnosis",
    "results.estimate",
    "results.fit",
    "results.predictions",
    "results.record",
    "results.tempered",
    "stats.design",
    "stats.units",
)


@cache
def _classes() -> dict[str, Any]:
    modules = [import_module(f"sandwich_stan.{name}") for name in _MODULES]
    return {
        name: member
        for module in modules
        for name, member in vars(module).items()
        if isinstance(member, type)
        and dataclasses.is_dataclass(member)
        and member.__module__ == module.__name__
    }


class Encoder:
    """`encode` returns what JSON can hold. Numeric arrays go to `arrays` and are cited by number."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._numbers: dict[int, int] = {}

    def encode(self, value: Any) -> Any:
        match value:
            case np.bool_() | np.integer() | np.floating() | np.str_():
                return self.encode(value.item())
            case float() if not math.isfinite(value):
                return {"float": repr(value)}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self.encode(item) for item in value]
            case tuple():
                return {"tuple": [self.encode(item) for item in value]}
            case dict():
                return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
            case np.ndarray():
                return self._array(value)
            case pd.Index():
                levels = [self.encode(value.get_level_values(k).to_numpy()) for k in range(value.nlevels)]
                return {"index": levels, "names": self.encode(list(value.names))}
            case pd.Series():
                parts = value.to_numpy(), value.index, value.name
                return {"series": [self.encode(part) for part in parts]}
            case pd.DataFrame():
                return self._frame(value)
        kind: Any = type(value)
        if kind not in _classes().values():
            raise StorageError(f"A result that holds a {type(value).__name__} cannot be saved.")
        names = [field.name for field in dataclasses.fields(kind) if field.init and field.name != "evaluator"]
        return {
            "class": type(value).__name__,
            "fields": {name: self.encode(getattr(value, name)) for name in names},
        }

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        layout = {"dtype": array.dtype.str, "shape": list(array.shape)}
        if array.dtype.kind in "OUT":
            return {"items": [self._label(item) for item in array.ravel().tolist()], **layout}
        if id(array) not in self._numbers:
            self._numbers[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return {"array": self._numbers[id(array)], **layout}

    def _label(self, item: Any) -> Any:
        """Labels may be of any type. Beyond the plain ones and timestamps, their text is what is kept."""
        if isinstance(item, pd.Timestamp):
            return {"timestamp": item.isoformat()}
        return self.encode(
            item if item is None or isinstance(item, int | float | str | np.number) else str(item)
        )

    def _frame(self, frame: pd.DataFrame) -> dict[str, Any]:
        # A covariance matrix may have thousands of columns, so a table of floats is one array.
        floats = bool((frame.dtypes == np.dtype(float)).all())
        data = frame.to_numpy(float) if floats else [column.to_numpy() for _, column in frame.items()]
        return {"frame": [self.encode(part) for part in (data, frame.index, frame.columns)]}


def stored_form(array: np.ndarray) -> np.ndarray:
    """The flat, numeric array that stands for `array` in the file. NetCDF has no booleans or dates."""
    flat = array.ravel()
    return flat.view({"b": np.int8, "M": np.int64, "m": np.int64}.get(flat.dtype.kind, flat.dtype))


def decode(node: Any, read_array: Callable[[int], np.ndarray], evaluator: Evaluator) -> Any:
    """Undo `Encoder.encode`. Each result that is decoded gets `evaluator`."""

    def build(node: Any) -> Any:
        match node:
            case list():
                return [build(item) for item in node]
            case {"float": text}:
                return float(text)
            case {"timestamp": text}:
                return pd.Timestamp(text)
            case {"tuple": items}:
                return tuple(build(items))
            case {"dict": pairs}:
                return dict(build(pairs))
            case {"array": number, "dtype": dtype, "shape": shape}:
                return read_array(number).view(dtype).reshape(shape)
            case {"items": items, "dtype": dtype, "shape": shape}:
                array = np.array(build(items), dtype=object).reshape(shape)
                return array.astype(str) if dtype.startswith("<U") else array
            case {"index": [level], "names": [name]}:
                return pd.Index(build(level), name=build(name))
            case {"index": levels, "names": names}:
                return pd.MultiIndex.from_arrays(build(levels), names=build(names))
            case {"series": parts}:
                values, index, name = build(parts)
                return pd.Series(values, index=index, name=name)
            case {"frame": parts}:
                data, index, columns = build(parts)
                frame = pd.DataFrame(dict(enumerate(data)) if isinstance(data, list) else data, index=index)
                return frame.set_axis(columns, axis="columns")
            case {"class": name, "fields": fields}:
                kind = _classes()[name]
                values = {key: build(item) for key, item in fields.items()}
                if any(field.name == "evaluator" for field in dataclasses.fields(kind)):
                    values["evaluator"] = evaluator
                return kind(**values)
            case dict():
                raise ValueError(f"unknown entry with keys {sorted(node)}")
        return node

    return build(node)
