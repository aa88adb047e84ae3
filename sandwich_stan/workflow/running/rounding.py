"""From draws as Stan wrote them to the unconstrained scale, although rounding may break their constraints."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sandwich_stan.errors import DrawsError

if TYPE_CHECKING:
    from sandwich_stan.workflow.program.model import Model

# Rounding to six figures breaks no constraint by more than this. A larger repair would hide foreign draws.
_LARGEST_REPAIR = 1e-4
# Shares of the way to the draws' mean, for a value that was rounded onto a bound or into a tie.
_NUDGES = (0.0, 1e-15, 1e-12, 1e-9, 1e-7, 1e-5)


def unconstrain_draws(model: "Model", variables: Mapping[str, np.ndarray]) -> np.ndarray:
    """Points (chain, draw, d) from the parameters' draws, each of shape (chain, draw, *shape)."""
    shape = next(iter(variables.values())).shape[:2]
    count = shape[0] * shape[1]
    flat = {
        name: variables[name].reshape(count, *model.shapes[name])
        if name in variables
        else np.empty((count, *model.shapes[name]))  # A parameter of size zero has no columns.
        for name in model.parameters
    }
    for name, values in flat.items():
        if not np.isfinite(values).all():
            raise DrawsError(f"The draws of {name} hold NaN or infinite values. Give complete draws.")
    return unconstrain_rounded(model, flat).reshape(*shape, model.dimension)


def unconstrain_rounded(model: "Model", values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Points (k, d) from parameters (k, *shape) that keep their constraints to within rounding."""
    points = model.unconstrain(model.flatten(dict(values)))
    broken = ~np.isfinite(points).all(axis=1)
    if not broken.any():
        return points
    repairs = _repairs(model)
    for nudge in _NUDGES:
        mended = {}
        for name, array in values.items():
            nudged = mended[name] = array[broken] + nudge * (array.mean(axis=0) - array[broken])
            for repair in repairs[name]:
                mended[name] = repair(mended[name])
            if np.abs(mended[name] - nudged).max(initial=0) > _LARGEST_REPAIR * np.abs(array).max(initial=1):
                mended[name] = nudged
        points[broken] = model.unconstrain(model.flatten(mended))
        broken = ~np.isfinite(points).all(axis=1)
        if not broken.any():
            return points
    said = f" Stan said: {model.last_failure}" if model.last_failure else ""
    raise DrawsError(
        f"{broken.sum():,} of {len(broken):,} draws break the constraints of the program's parameters, so "
        f"they did not come from it. Give the program and data that made these draws.{said}"
    )


def _repairs(model: "Model") -> dict[str, list[Callable[[np.ndarray], np.ndarray]]]:
    """For each parameter, maps that restore its exact sums, which are found by seeing what Stan keeps fixed.

    They serve simplexes, stochastic matrices, unit vectors, correlations' Cholesky factors and zero sums.
    """
    points = np.random.default_rng(0).uniform(-1, 1, (3, model.dimension))
    repairs: dict[str, list[Callable[[np.ndarray], np.ndarray]]] = {}
    for name, probes in model.generate(points, model.parameters, 0).items():
        candidates = [
            partial(repair, axis=axis)
            for axis in range(max(1, probes.ndim - 2), probes.ndim)
            for repair in (_sum_to_one, _sum_to_zero, _unit_length)
            if probes.size
        ]
        repairs[name] = [repair for repair in candidates if np.allclose(repair(probes), probes, 1e-12, 1e-12)]
    return repairs


def _sum_to_one(values: np.ndarray, axis: int) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return values / values.sum(axis=axis, keepdims=True)


def _sum_to_zero(values: np.ndarray, axis: int) -> np.ndarray:
    return values - values.mean(axis=axis, keepdims=True)


def _unit_length(values: np.ndarray, axis: int) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return values / np.linalg.norm(values, axis=axis, keepdims=True)
