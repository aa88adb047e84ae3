"""Stan's labels for the elements of a variable, and the matching order of columns."""

import itertools
import math
from collections.abc import Iterable, Mapping

import numpy as np


def element_labels(shapes: Mapping[str, tuple[int, ...]], names: Iterable[str]) -> list[str]:
    """`beta[1]`, `Omega[2,1]`: counted from 1, first index fastest, as in Stan's own output."""
    labels = []
    for name in names:
        indices = itertools.product(*(range(1, size + 1) for size in reversed(shapes[name])))
        labels += [f"{name}[{','.join(map(str, index[::-1]))}]" if index else name for index in indices]
    return labels


def as_columns(variables: Iterable[np.ndarray], leading: int) -> np.ndarray:
    """Join arrays of shape (*leading axes, *shape) into (*leading axes, p), in `element_labels`' order."""
    columns = []
    for values in variables:
        axes = [*range(leading), *range(values.ndim - 1, leading - 1, -1)]
        columns.append(
            values.transpose(axes).reshape(*values.shape[:leading], math.prod(values.shape[leading:]))
        )
    return np.concatenate(columns, axis=-1)


def variable_of(label: str) -> str:
    return label.partition("[")[0]
