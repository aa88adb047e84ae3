"""A test of I = J, calibrated by a multiplier bootstrap.

In whitened coordinates I is the identity, and J - I is the sum over units of s s' - H. White's test divides
that sum by its estimated covariance, whose entries are eighth moments, and so rejects right models far too
often. This one takes the plain size of the sum, and leaves the covariance to the bootstrap.
"""

import numpy as np

from sandwich_stan.stats.derivatives import either_side
from sandwich_stan.stats.design import Design
from sandwich_stan.stats.likelihood import Array, Batched
from sandwich_stan.stats.units import Layer, sum_by

REPLICATIONS = 1999
# The bootstrap needs the spread of the units' contributions, after a regression on d scores.
FEWEST_UNITS = 20
FEWEST_UNITS_A_PARAMETER = 3
# Each pair of directions costs two evaluations. A larger model is tested in this many, evenly spaced.
MOST_DIRECTIONS = 40
# Units are added up, with random signs, into this many pools, so that memory does not grow with them.
_POOLS = 500
# In standard errors. Second differences lose more to rounding than slopes do.
_STEP = 0.02


def has_enough_units(design: Design, dimension: int) -> bool:
    return _independent_units(design).independent >= max(FEWEST_UNITS, FEWEST_UNITS_A_PARAMETER * dimension)


def information_test(
    terms: Batched, point: Array, basis: Array, scores: Array, design: Design, rng: np.random.Generator
) -> float:
    """The p-value of I = J at the MLE `point`.

    `terms` gives the rows' unweighted log-likelihoods, and `scores` (n, d) their slopes along `basis`, which
    whitens the curvature of the weighted sum.
    """
    units = _independent_units(design)
    copies = np.ones(units.cells) if units.copies is None else units.copies

    def by_unit(values: Array) -> Array:
        return units.sum(design.weighted(values))

    totals = by_unit(scores)
    # Estimating the parameters removes the part of each contribution that is linear in the scores.
    explained = np.linalg.qr(np.sqrt(copies)[:, None] * np.column_stack([np.ones(units.cells), totals]))[0]
    signs = rng.choice([-1.0, 1.0], size=(units.cells, 1))
    pools = min(_POOLS, units.cells)
    pool_of_unit = np.arange(units.cells) % pools

    size = min(len(point), MOST_DIRECTIONS)
    tested = np.linspace(0, len(point) - 1, size).round().astype(int)
    at_point = terms(point[None])

    def bends(directions: Array) -> Array:
        """The units' curvatures (units, k) along each of k directions."""
        batches = either_side(terms, point, _STEP * directions, design.rows)
        return np.hstack([by_unit((2 * at_point - up - down).T) / _STEP**2 for _, up, down in batches])

    axes, totals = basis.T[tested], totals[:, tested]
    diagonal = bends(axes)
    gap, pooled = np.empty((size, size)), np.empty((pools, size, size))
    for j in range(size):
        hessians = (bends(axes[j] + axes[: j + 1]) - diagonal[:, [j]] - diagonal[:, : j + 1]) / 2
        contributions = totals[:, [j]] * totals[:, : j + 1] - hessians
        gap[j, : j + 1] = gap[: j + 1, j] = copies @ contributions
        residuals = np.sqrt(copies)[:, None] * contributions
        residuals -= explained @ (explained.T @ residuals)
        pooled[:, j, : j + 1] = pooled[:, : j + 1, j] = sum_by(pool_of_unit, pools, signs * residuals)
    if not np.isfinite(gap).all():
        return np.nan

    pooled *= np.sqrt(units.independent / (units.independent - len(point) - 1))
    null_gaps = np.tensordot(rng.standard_normal((REPLICATIONS, pools)), pooled, axes=1)
    return float((1 + (_distance(null_gaps) >= _distance(gap)).sum()) / (1 + REPLICATIONS))


def _distance(gaps: Array) -> Array:
    """The squared size of (J^2 - I) / 2, for whitened gaps J - I of shape (..., d, d).

    A sample that happens to lack large scores shows both a small J and a small spread, so the bootstrap
    overrates gaps below zero and underrates those above. Squaring J evens out the two sides.
    """
    return ((gaps + gaps @ gaps / 2) ** 2).sum(axis=(-2, -1))


def _independent_units(design: Design) -> Layer:
    """The design's units, or for a series, blocks of periods as long as its window."""
    layer = design.layers[0]
    if layer.window == 1:
        return layer
    labels, index = np.unique(layer.index // layer.window, return_inverse=True)
    return Layer(index, len(labels), "block", labels)
