"""Predictive checks: statistics of replicated data, PIT values, and the coverage of predictive intervals."""

import numpy as np

from sandwich_stan.stats.likelihood import Array

LEVELS = (0.5, 0.8, 0.95)
STATISTICS = ("mean", "sd", "skewness", "min", "max", "zeros")

# A check fails below this two-sided p-value. It is strict because there are several.
SMALLEST_P_VALUE = 0.005
# Intervals fail if their coverage is off by this many standard errors, and by enough to matter.
MOST_STANDARD_ERRORS = 3.0
# That is this many sds of one outcome's hit or miss: 2 points at 50%, 1.6 at 80% and 0.9 at 95%. For a normal
# outcome, each is an error of 4 to 5% in the interval's width.
LARGEST_MISS = 0.04


def data_statistics(values: Array, weights: Array) -> Array:
    """The `STATISTICS` (k, 6) of k data sets (k, m), whose values have positive weights (m,)."""
    shares = weights / weights.sum()
    with np.errstate(all="ignore"):
        mean = values @ shares
        centred = values - mean[:, None]
        squares = centred * centred
        sd = np.sqrt(squares @ shares)
        skewness = np.where(sd > 0, (squares * centred) @ shares / sd**3, 0.0)
    return np.column_stack(
        [mean, sd, skewness, values.min(axis=1), values.max(axis=1), (values == 0) @ shares]
    )


def two_sided_p_values(observed: Array, replicated: Array) -> Array:
    """Twice the smaller share of replicated statistics (k, s) at or beyond the observed ones (s,)."""
    tied = np.isclose(replicated, observed, rtol=1e-10, atol=0)
    beyond = np.minimum(((replicated > observed) | tied).sum(0), ((replicated < observed) | tied).sum(0))
    return np.minimum(2 * beyond / len(replicated), 1.0)


def pit_bounds(signs: Array, weights: Array) -> Array:
    """P(replicate < observed) and P(replicate <= observed), as (2, m).

    `signs` (m, k) are those of replicate less observed, and `weights` (m, k) sum to 1 over the k draws.
    """
    return np.array([(weights * (signs < 0)).sum(axis=1), (weights * (signs <= 0)).sum(axis=1)]).clip(0, 1)


def covered(bounds: Array, level: float) -> Array:
    """The chance (m,) that each value's randomised PIT lies in the central interval.

    An interval of whole numbers holds more than its level. Counting the values at its ends in part, as this
    does, makes a right model's coverage equal the level for discrete outcomes too.
    """
    below, through = bounds
    low, high = (1 - level) / 2, (1 + level) / 2
    overlap = (np.minimum(through, high) - np.maximum(below, low)).clip(0)
    width = through - below
    return np.where(width > 0, overlap / np.where(width > 0, width, 1), (low <= below) & (below <= high))


def misses_level(coverage: Array, level: Array, standard_error: Array) -> Array:
    matters = LARGEST_MISS * np.sqrt(level * (1 - level))
    return np.abs(coverage - level) > np.maximum(MOST_STANDARD_ERRORS * standard_error, matters)
