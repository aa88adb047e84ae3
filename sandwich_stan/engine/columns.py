"""Stan's column names, such as `beta.2.1`, `z.1.real` and `pair.3:2`, and the arrays they fill."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

_COMPLEX_PARTS = {"real": "1", "imag": "2"}


def locate(columns: Iterable[tuple[int, str]]) -> dict[str, np.ndarray]:
    """From (position, name) pairs, give each variable an array of its own shape that holds its positions.

    A tuple's members are the variables "pair.1" and "pair.2". A complex variable gains a last axis of 2.
    An element with no column gets -1.
    """
    found: dict[str, list[list[int]]] = {}
    for position, column in columns:
        parts = [part.split(".") for part in column.split(":")]
        variable = ".".join(part[0] for part in parts)
        index = [int(_COMPLEX_PARTS.get(text, text)) - 1 for part in parts for text in part[1:]]
        found.setdefault(variable, []).append([position, *index])
    located = {}
    for variable, entries in found.items():
        positions, *indices = np.array(entries).T
        located[variable] = np.full([axis.max() + 1 for axis in indices], -1)
        located[variable][tuple(indices)] = positions if indices else positions[0]
    return located


def column_names(variable: str, shape: Sequence[int]) -> Iterator[str]:
    """The names of a variable's columns, first index fastest."""
    for index in np.ndindex(*reversed(shape)):
        yield ".".join([variable.replace(".", ":"), *(str(i + 1) for i in reversed(index))])
