"""Quasi-Newton ascent: the cheap part of finding an optimum, which takes no Hessian."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Objective = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Points (k, d) to values (k,) and gradients (k, d). The value is -inf outside the support."""

# Wolfe's conditions: a step gains this share of what the slope promised, and flattens the slope this much.
_GAIN, _FLATTEN = 1e-4, 0.8
# Values that are sums of many terms differ by this much, relative to their size, from rounding alone.
_ROUNDING = 1e-12
_TRIALS = 40


@dataclass(frozen=True)
class Point:
    """A position with the objective's value and gradient there.

    Where a climb has converged, `last_step` is the step to the maximum, which was too short to take.
    """

    position: np.ndarray
    value: float
    gradient: np.ndarray
    last_step: np.ndarray | None = None

    @property
    def finite(self) -> bool:
        return math.isfinite(self.value) and bool(np.isfinite(self.gradient).all())


def evaluate(objective: Objective, position: np.ndarray) -> Point:
    values, gradients = objective(position[None])
    return Point(position, float(values[0]), gradients[0])


def climb(
    objective: Objective,
    start: np.ndarray | Point,
    basis: np.ndarray,
    *,
    tolerance: float = 1e-6,
    steps: int = 200,
    stop: Callable[[Point], bool] | None = None,
) -> Point:
    """Climb by BFGS, whose first guess at the inverse of minus the Hessian is `basis @ basis.T`.

    The result has converged if the next step would be shorter than `tolerance` standard errors.
    `stop` ends the climb early, at the first point for which it is true.
    """
    here = start if isinstance(start, Point) else evaluate(objective, start)
    inverse = np.eye(len(here.position))
    with np.errstate(all="ignore"):
        for _ in range(steps):
            if not here.finite or (stop is not None and stop(here)):
                break
            slope = here.gradient @ basis
            step = inverse @ slope
            if 0 <= slope @ step < tolerance**2:
                return Point(here.position, here.value, here.gradient, basis @ step)
            length, there = _search_line(objective, here, basis @ step)
            if there is here:
                break
            inverse = _update(inverse, length * step, slope - there.gradient @ basis)
            here = there
    return here


def _update(inverse: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    curvature = step @ change
    if not curvature > 0:
        return inverse
    image = inverse @ change
    half = step[:, None] * (((1 + change @ image / curvature) / 2 * step - image) / curvature)
    return inverse + half + half.T


def _search_line(objective: Objective, here: Point, direction: np.ndarray) -> tuple[float, Point]:
    """A step that meets the weak Wolfe conditions, which exists at a kink too; else the best one seen."""
    slope = here.gradient @ direction
    if not 0 < slope < np.inf:
        return 0.0, here
    noise = _ROUNDING * abs(here.value)
    short, long, length, best = 0.0, np.inf, 1.0, here
    for attempt in range(_TRIALS):
        position = here.position + length * direction
        if (position == best.position).all():
            break
        trial = evaluate(objective, position)
        gain, new_slope = trial.value - here.value, trial.gradient @ direction
        # Once gains are lost in rounding, the slope alone tells whether the step went too far.
        unresolved = abs(gain) <= noise and new_slope > -_FLATTEN * slope
        # A gain far beyond what the slope at either end allows is a density's loss of precision.
        gained = _GAIN * length * slope <= gain <= 100 * length * max(slope, new_slope)
        if trial.finite and (gained or unresolved):
            short, best = length, trial
            if new_slope <= _FLATTEN * slope:
                break
            length = 4 * length if long == np.inf else (short + long) / 2
        else:
            long = length
            if short > 0:
                length = (short + long) / 2
            else:
                peak = slope * length / (2 * (slope * length - gain)) if trial.finite else 0.0
                length *= float(np.clip(peak, 0.1, 0.5 if attempt < 3 else 0.1))
    return short, best
