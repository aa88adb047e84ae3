"""Whether a model's terms are densities of the outcome as it stands in the data."""

from collections.abc import Callable
from functools import cache

import numpy as np

from sandwich_stan.errors import DataError, ProgramError
from sandwich_stan.results.assessment import OutcomeScale
from sandwich_stan.stats.normalisation import TOLERANCE, total_mass
from sandwich_stan.workflow.program.model import Model

# The rows to try, as quantiles of the distinct outcomes. A censored row's term is no density, so two that
# integrate to 1 are enough.
_PROBES = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
_ENOUGH = 2
# A bound declared on the data, or a hurdle's point mass, can take this much of a sound density's integral.
_LEAST_CUT_MASS = 0.4


def outcome_scale(model: Model, point: np.ndarray) -> OutcomeScale:
    """Where a statement is not of the bare outcome, integrate some rows' densities at `point` (d,)."""
    try:
        modelled, _, modelled_rows = model.replicate(point[None], 0)
    except ProgramError:
        return OutcomeScale(None, _wrong_mass(model, point, by_hand=True))
    bare = any(
        y.shape == (model.rows.length,) and np.array_equal(modelled, y[model.rows.positions[modelled_rows]])
        for y in model.outcomes().values()
    )
    return OutcomeScale(modelled, None if bare else _wrong_mass(model, point, by_hand=False))


def _wrong_mass(model: Model, point: np.ndarray, *, by_hand: bool) -> float | None:
    """A typical row's integral over its outcome. None if that is 1, or cannot be judged."""
    outcomes = model.outcomes()
    if len(outcomes) != 1 or model.rows.multipliers is not None:
        return None
    ((name, y),) = outcomes.items()
    whole = np.issubdtype(y.dtype, np.integer)
    distinct = np.unique(y[model.rows.positions]) if y.shape == (model.rows.length,) else ()
    if len(distinct) <= 2 or (whole and by_hand):
        return None
    lowest = _LEAST_CUT_MASS if by_hand or whole else 1 - TOLERANCE
    masses, sound = [], 0
    for value in np.unique(np.quantile(distinct, _PROBES, method="nearest")):
        mass_between = _row_integral(model, point, name, value)
        mass = mass_between(-np.inf, np.inf)
        if by_hand and mass > 1 + TOLERANCE:
            # A density written by hand need not state its support, which holds at least the observed range.
            mass = max(mass_between(y.min(), y.max()), 1.0)
        masses.append(mass)
        sound += lowest <= mass <= 1 + TOLERANCE * (1 + 4 * whole)
        if sound == _ENOUGH:
            return None
    return float(np.median(masses))


def _row_integral(
    model: Model, point: np.ndarray, name: str, value: float
) -> Callable[[float, float], float]:
    """The integral, between two ends, of the density of the first row whose outcome `name` has this value."""
    y = model.outcomes()[name]
    row, whole = int(np.argmax(y[model.rows.positions] == value)), np.issubdtype(y.dtype, np.integer)

    @cache
    def log_density(at: float) -> float:
        changed = y.copy()
        changed[model.rows.positions[row]] = at
        try:
            term = model.terms(point[None], data_overrides={name: changed})[0, row]
        except DataError:
            return -np.inf
        return -np.inf if np.isnan(term) else term

    def mass_between(least: float, most: float) -> float:
        def restricted(at: float) -> float:
            at = round(at) if whole else at
            return log_density(at) if least <= at <= most else -np.inf

        return total_mass(restricted, value, y.std())

    return mass_between
