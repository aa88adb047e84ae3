"""Leaving out one unit at a time, by Pareto smoothed importance sampling (PSIS).

A unit's *total* is the weighted sum of its rows' terms. Its score is the log of the predictive density of all
its rows together, given the other units.
"""

import re
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np

from sandwich_stan.stats.design import Design
from sandwich_stan.stats.likelihood import Array
from sandwich_stan.stats.pareto import log_mean_exp

# PSIS fits its tail to a fifth of the draws at most, and needs five there.
FEWEST_DRAWS = 100


def largest_pareto_k(draws: int) -> float:
    """Above this, importance sampling from so many draws cannot be trusted. It is ArviZ's limit too."""
    return min(1 - 1 / np.log10(draws), 0.7)


def relative_efficiency(columns: Array) -> float:
    """The parameters' mean effective sample size a draw, from (chain, draw, p), as ArviZ's `loo` takes it."""
    from arviz_stats.base import array_stats

    if len(columns) == 1:
        return 1.0
    varying = columns[:, :, np.ptp(columns, axis=(0, 1)) > 0]
    sizes = array_stats.ess(varying, chain_axis=0, draw_axis=1, method="mean")
    return float(np.mean(sizes) / (columns.shape[0] * columns.shape[1]))


@dataclass(frozen=True)
class Scoring:
    """How a design's units are left out and counted. Both arrays are (units,)."""

    design: Design
    # How many units of the population each one counts for: its rows' mean survey weight, or its copies.
    # Zero for a period without rows, and for a unit without weight.
    counts: Array
    copies: Array  # Of a counted row only one copy is left out.

    @classmethod
    def of(cls, design: Design) -> "Scoring":
        copies = design.layers[0].copies
        if copies is not None:
            return cls(design, copies, np.maximum(copies, 1))
        weights = design.weighted(np.ones(design.rows))
        rows = design.sum_by_unit((weights > 0).astype(float))
        return cls(design, design.sum_by_unit(weights) / np.maximum(rows, 1), np.ones(design.units))

    def totals(self, terms: Array) -> Array:
        """Unit totals (units, k) of the rows' unweighted terms (k, n)."""
        return self.design.sum_by_unit(self.design.weighted(terms.T))

    def removed(self, totals: Array, units: slice, power: float) -> Array:
        """What leaving out each of these units takes from the log posterior, given their totals."""
        return totals * (power / self.copies[units, None])

    def scores(self, totals: Array, units: slice, log_weights: Array | None = None) -> Array:
        """These units' log predictive densities, times their counts, under weighted or plain draws."""
        counts = self.counts[units]
        terms = totals / np.where(counts > 0, counts, 1)[:, None]
        if log_weights is not None:
            terms += log_weights + np.log(totals.shape[1])
        return counts * log_mean_exp(terms)

    def spread_over_rows(self, scores: Array, terms: Array) -> Array:
        """Per-row values (n,) that follow `terms` (n,), and whose weighted unit totals are `scores`."""
        design = self.design
        sizes = design.sum_by_unit(design.weighted(np.ones(design.rows)))
        rest = scores - design.sum_by_unit(design.weighted(terms))
        return terms + (rest / np.where(sizes > 0, sizes, 1))[design.unit_of_row]

    def variance(self, values: Array) -> float:
        """The sampling variance of the weighted total of per-row values (n,).

        Units are centred on their mean, so for G unweighted clusters this is G times their totals' variance.
        """
        mean = self.design.weighted(values).sum() / self.counts.sum()
        return self.design.variance_of_total(
            values - self.spread_over_rows(mean * self.counts, np.zeros(len(values)))
        )


def arviz_error_factor(units: int) -> float:
    """ArviZ's standard error of a sum of this many scores, over the one whose variance has divisor n.

    Its divisor became n - 1 in arviz-stats 1.3.2, and users set our table beside theirs. The release is read,
    since importing ArviZ takes longer than comparing saved fits does.
    """
    release = tuple(map(int, re.findall(r"\d+", version("arviz-stats"))[:3]))
    return (units / (units - 1)) ** 0.5 if release >= (1, 3, 2) and units > 1 else 1.0
