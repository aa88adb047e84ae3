"""The optima of an open model: the MLE, and the posterior's modes."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sandwich_stan.errors import EstimationError
from sandwich_stan.stats.ascent import Objective, evaluate
from sandwich_stan.stats.modes import dispersed_starts, distances, find_modes
from sandwich_stan.stats.optimum import Optimum, maximize
from sandwich_stan.workflow.running.options import random_stream

if TYPE_CHECKING:
    from sandwich_stan.workflow.program.model import Model

# A start lands in a relabelled mixture's other mode half of the time, so six miss it once in 64 searches.
_DISPERSED_STARTS = 6
_RETRIES = 4


def likelihood_of(model: "Model", weights: np.ndarray | None) -> Objective:
    return model.objective(prior=False, weights=weights)


def posterior_of(model: "Model", weights: np.ndarray | None, power: float = 1.0) -> Objective:
    return model.objective(prior=True, power=power, weights=weights)


def search(model: "Model", objective: Objective, starts: Iterable[np.ndarray] = ()) -> list[Optimum]:
    """Every interior mode that matters, heaviest first; failing those, the highest point that was reached.

    The list is empty if Stan rejects every start.
    """
    rng = random_stream(model.job.seed, "optimum")
    found = _first_optimum(objective, [*starts, *_default_starts(model.dimension, rng)])
    if found is None or not found.interior:
        return [] if found is None else [found]
    others = dispersed_starts(objective, found, model.rows.count, _DISPERSED_STARTS, rng)
    return find_modes(objective, [found], others)


def find_mle(model: "Model", weights: np.ndarray | None, starts: Iterable[np.ndarray] = ()) -> list[Optimum]:
    """The likelihood's maxima, as `search` gives them but highest first."""
    found = search(model, likelihood_of(model, weights), starts)
    if not found:
        said = f" Stan said: {model.last_failure}" if model.last_failure else ""
        raise EstimationError(
            "The likelihood is zero or undefined at every starting point that was tried. Declare each "
            f"parameter's bounds, or give inits=.{said}"
        )
    return sorted(found, key=lambda optimum: -optimum.value)


def modes_of_draws(objective: Objective, points: np.ndarray, known: Sequence[Optimum]) -> list[Optimum]:
    """`known`, and any mode that the draws (chain, draw, d) visited. Only interior ones, if there are any."""
    flat = points.reshape(-1, points.shape[2])
    modes = [mode for mode in known if mode.interior]
    if not modes:
        if known and known[0].status == "kink":
            return list(known)
        found = maximize(objective, flat[-1])
        if not found.interior:
            return [found]
        modes = [found]
    # Each chain's last draw, and the draws that the known modes explain worst.
    remoteness = np.min([distances(flat, mode) for mode in modes], axis=0)
    starts = [*points[:, -1], *flat[np.argsort(-remoteness)[:3]]]
    return find_modes(objective, modes, starts, minor=True)


def _default_starts(dimension: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Zero, which is safe whatever the units, and then Stan's own kind of start at several widths."""
    widths = np.tile([2.0, 0.1, 2.0, 1e-3, 10.0], 10)
    return [np.zeros(dimension), *(rng.uniform(-width, width, dimension) for width in widths)]


def _first_optimum(objective: Objective, starts: Iterable[np.ndarray]) -> Optimum | None:
    """Try starts until one ends at an interior optimum, or two end alike, or several have ended badly.

    A mixture's likelihood is unbounded where a component collapses, so an interior peak beats a higher end.
    """
    ends: list[Optimum] = []
    for start in starts:
        if not np.isfinite(start).all() or not evaluate(objective, start).finite:
            continue
        end = maximize(objective, start)
        if end.interior or any(_alike(end, earlier) for earlier in ends):
            return end
        ends.append(end)
        if len(ends) == _RETRIES:
            break
    # Far out on a plateau, values are rounding error. The end that strayed least tells most.
    return min(ends, key=lambda end: (end.status == "failed", np.abs(end.point).max()), default=None)


def _alike(one: Optimum, other: Optimum) -> bool:
    return one.status == other.status != "failed" and abs(one.value - other.value) < 0.01
