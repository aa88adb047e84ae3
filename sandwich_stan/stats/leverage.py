"""Leverage: how far a unit pulls the estimate toward itself, and so hides its own score.

With whitened score s and negative Hessian H, leaving a unit out moves the estimate by about (1 - H)^-1 s.
Everything here is in whitened coordinates, where the Hessians of all units and the prior add up to 1.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from sandwich_stan.stats import thresholds
from sandwich_stan.stats.likelihood import Array, Mask
from sandwich_stan.stats.units import Layer

# Gives minus the second derivatives, in batches of columns, along directions (m, k), of chosen rows.
Bends = Callable[[Array, Mask], Iterable[Array]]

# Numbers in the full Hessians that are held at once: 400 MB.
_HESSIAN_NUMBERS = 50_000_000
# Doubts look for parameters that rest on a few units among this many, of the highest leverage.
_KEPT_HESSIANS = 40


@dataclass(frozen=True)
class UnitScores:
    """One layer's units. The outer products of `scores` (G, k) add up to the layer's score variance.

    `leverage` (G,) is None where it was not measured. `hessians` holds those of the highest leverage.
    """

    layer: Layer
    scores: Array
    leverage: Array | None = None
    hessians: tuple[tuple[int, Array], ...] = ()

    @property
    def variance(self) -> Array:
        return self.scores.T @ self.scores


def inflate(scores: Array, hessians: Array, power: float) -> tuple[Array, Array]:
    """(1 - H)^-power s for scores (G, k) and negative Hessians (G, k, k), and each unit's leverage.

    A unit's Hessian need not be definite: a Gaussian row's is not. Its negative part is dropped.
    """
    values, vectors = np.linalg.eigh(hessians)
    factors = (1 - np.clip(values, 0.0, thresholds.MOST_LEVERAGE)) ** -power
    along = np.einsum("gij,gi->gj", vectors, scores)
    return np.einsum("gij,gj->gi", vectors, factors * along), np.maximum(values[:, -1], 0.0)


def plain_scores(layer: Layer, rows: Array) -> UnitScores:
    """The textbook unit totals of the rows' scores (n, k)."""
    return UnitScores(layer, layer.scaled(layer.centred(layer.sum(rows))))


def inflated_scores(layer: Layer, rows: Array, screen: Array, bends: Bends, power: float) -> UnitScores:
    """Unit totals corrected for leverage. Only units that fail the screen get a full Hessian."""
    totals = layer.centred(layer.sum(rows))
    leverage = np.minimum(screen, thresholds.SCREEN)
    scores = totals * ((1 - leverage) ** -power)[:, None]
    chosen, size = np.flatnonzero(screen > thresholds.SCREEN), rows.shape[1]
    at_once = max(1, _HESSIAN_NUMBERS // size**2)
    kept: list[tuple[int, Array]] = []
    for start in range(0, len(chosen), at_once):
        units = chosen[start : start + at_once]
        hessians = _hessians(layer, units, size, bends)
        for part in np.array_split(np.arange(len(units)), 1 + hessians.size // 2_000_000):
            scores[units[part]], leverage[units[part]] = inflate(totals[units[part]], hessians[part], power)
        highest = np.argsort(-leverage[units])[:_KEPT_HESSIANS]
        kept += [(int(units[i]), hessians[i].copy()) for i in highest]
        kept = sorted(kept, key=lambda pair: -leverage[pair[0]])[:_KEPT_HESSIANS]
    return UnitScores(layer, layer.scaled(scores), leverage, tuple(kept))


def without_overshoot(units: UnitScores, left_out: Callable[[int, Array], Array]) -> UnitScores:
    """Shorten the inflated scores that go past where the estimate would really be without their unit.

    The inflation is one Newton step. At high leverage that can be many times too long, above all for a scale.
    `left_out` gives the objective without a unit, at whitened moves (m, k).
    """
    layer, scores = units.layer, units.scores
    if layer.strata is not None or units.leverage is None:
        return units
    shares = np.linspace(1, 1 - thresholds.MOST_LEVERAGE, 19)
    for unit, _ in units.hessians:
        if units.leverage[unit] > thresholds.CHECKED_LEVERAGE:
            step = scores[unit] / (1.0 if layer.copies is None else np.sqrt(layer.copies[unit]))
            scores[unit] *= shares[
                np.nan_to_num(left_out(unit, -np.outer(shares, step)), nan=-np.inf).argmax()
            ]
    return units


def _hessians(layer: Layer, units: np.ndarray, size: int, bends: Bends) -> Array:
    """The bend along e_i + e_j is H_ii + 2 H_ij + H_jj, so k (k + 1) / 2 bends give every entry."""
    first, second = np.triu_indices(size)
    axes = np.eye(size)
    rows, total = layer.part(units)
    hessians = np.empty((len(units), size, size))
    done = 0
    for batch in bends(axes[first] + axes[second], rows):
        pairs = slice(done, done + batch.shape[1])
        totals = total(batch)
        hessians[:, first[pairs], second[pairs]] = hessians[:, second[pairs], first[pairs]] = totals
        done = pairs.stop
    diagonal = np.einsum("gii->gi", hessians) / 4
    hessians -= diagonal[:, :, None]
    hessians -= diagonal[:, None, :]
    hessians /= 2
    return hessians
