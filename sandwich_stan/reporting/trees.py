"""Groups of arrays as an ArviZ tree, with the user's dimensions and coordinates."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sandwich_stan.errors import OptionError

SAMPLE_DIMS = ("chain", "draw")

_SAMPLE_STATS = {
    "lp__": ("lp", float),
    "accept_stat__": ("acceptance_rate", float),
    "stepsize__": ("step_size", float),
    "treedepth__": ("tree_depth", int),
    "n_leapfrog__": ("n_steps", int),
    "divergent__": ("diverging", bool),
    "energy__": ("energy", float),
}


class Axes:
    """The dimensions of each variable, and each dimension's labels.

    Unnamed dimensions take ArviZ's default names, but count from 1, so that `beta[1]` is Stan's `beta[1]`.
    """

    def __init__(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        coords: Mapping[str, Any] | None,
        dims: Mapping[str, Sequence[str]] | None,
    ) -> None:
        self.dims = {name: _dimensions(name, shape, (dims or {}).get(name)) for name, shape in shapes.items()}
        if unknown := [name for name in dims or {} if name not in shapes]:
            raise OptionError(f"dims names {unknown[0]!r}, which is not one of: {', '.join(shapes)}.")
        self.labels: dict[str, Any] = {}
        for name, shape in shapes.items():
            for dim, size in zip(self.dims[name], shape, strict=True):
                if dim in shapes or dim in SAMPLE_DIMS:
                    raise OptionError(
                        f"dims calls a dimension of {name} {dim!r}, a name in use. Choose another."
                    )
                if dim not in self.labels:
                    given = (coords or {}).get(dim)
                    self.labels[dim] = np.arange(1, size + 1) if given is None else _coordinate(dim, given)
                if len(self.labels[dim]) != size:
                    raise OptionError(
                        f"The dimension {dim!r} has {len(self.labels[dim]):,} labels, but in {name} its "
                        f"length is {size:,}. Give one label an element, and each length its own dimension."
                    )
        if unused := [dim for dim in coords or {} if dim not in self.labels]:
            raise OptionError(
                f"coords labels {unused[0]!r}, but no variable has that dimension. "
                f"Say which has, as in dims={{'beta': [{unused[0]!r}]}}."
            )

    def dataset(
        self, variables: Mapping[str, Any], attrs: Mapping[str, Any], *, draws: bool = True
    ) -> xr.Dataset:
        """Label the arrays, which may be lazy. With `draws`, their first axes are chain and draw."""
        leading = SAMPLE_DIMS if draws else ()
        labelled = {
            tree_name(name): xr.Variable((*leading, *self.dims.get(name, ())), values)
            for name, values in variables.items()
        }
        sizes = {str(dim): size for variable in labelled.values() for dim, size in variable.sizes.items()}
        coords = {dim: np.arange(size) if dim in leading else self.labels[dim] for dim, size in sizes.items()}
        return xr.Dataset(labelled, coords=coords, attrs=attrs)


def tree_name(name: str) -> str:
    """A Stan variable may be called `draw` or `chain`, which in a tree are dimensions."""
    return f"{name}__" if name in SAMPLE_DIMS else name


def arviz_sample_stats(stan_stats: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {
        name: stan_stats[key].astype(kind) for key, (name, kind) in _SAMPLE_STATS.items() if key in stan_stats
    }


def _dimensions(name: str, shape: tuple[int, ...], given: Sequence[str] | None) -> tuple[str, ...]:
    if given is None:
        return tuple(f"{name}_dim_{axis}" for axis in range(len(shape)))
    dims = (given,) if isinstance(given, str) else tuple(given)
    if len(dims) != len(shape) or len(set(dims)) != len(dims):
        raise OptionError(
            f"dims gives {name} the dimensions {list(dims)}, but its shape is {shape}. "
            "Give a different name to each axis, leaving out chain and draw."
        )
    return dims


def _coordinate(dim: str, given: Any) -> np.ndarray:
    if np.ndim(given) != 1:
        raise OptionError(f"coords[{dim!r}] is {given!r:.60}. Give a list with one label an element.")
    return pd.Index(given).to_numpy()
