"""Rows' scores and bends along whitened directions, by differences of their log-likelihood terms."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sandwich_stan.errors import EstimationError
from sandwich_stan.stats.derivatives import STEP, either_side
from sandwich_stan.stats.design import Design
from sandwich_stan.stats.likelihood import Array, Batched, Likelihood, Mask, gradients_of

# Leverage needs few digits, and a longer step keeps rounding out of second differences.
_BEND_STEP = 0.03


@dataclass(frozen=True)
class RowTerms:
    """The rows' terms as the posterior holds them: times their survey weights and the likelihood's power."""

    model: Likelihood
    design: Design
    power: float = 1.0

    def gradients(self, *, prior: bool) -> Batched:
        """The gradient of the terms' sum, with or without the prior."""
        return gradients_of(self.model, prior=prior, weights=self.design.weights, power=self.power)

    def __call__(self, points: Array, only: Mask | None = None) -> Array:
        terms, rows = self.model.terms(points, only), slice(None) if only is None else only
        if (weights := self.design.weights) is not None:
            terms = np.where(weights[rows] > 0, terms, 0.0) * weights[rows]
        if not np.isfinite(terms).all():
            row = np.arange(self.design.rows)[rows][np.isfinite(terms).all(axis=0).argmin()]
            raise EstimationError(
                f"The log-likelihood of row {row + 1:,} is not finite "
                "within a small step of the estimate, so it has no score. The estimate may lie on a bound "
                "that the data set, where no sandwich applies. Declare bounds on the parameters that keep "
                "every term finite, or use a likelihood whose support does not depend on them."
            )
        return terms if self.power == 1 else self.power * terms


@dataclass(frozen=True)
class Scores:
    """`rows` (n, k) holds the derivative of each row's term along each column of a basis.

    `screens` holds, for each layer of the design, the sum of the positive diagonal entries of each unit's
    negative Hessian in that basis. It comes from the same evaluations, and stands in for the leverage.
    """

    rows: Array
    screens: tuple[Array, ...] = ()


def differentiate(terms: RowTerms, point: Array, basis: Array, step: float = STEP) -> Scores:
    """Scores and screens from 2k + 1 evaluations, in memory of the order of the scores."""
    layers, count = terms.design.layers, terms.design.rows
    middle = terms(point[None])[0]
    rows = np.empty((count, basis.shape[1]), order="F")
    screens = tuple(np.zeros(layer.count) for layer in layers)
    for columns, ahead, behind in either_side(terms, point, step * basis.T, count):
        rows[:, columns] = (ahead - behind).T / (2 * step)
        bends = (2 * middle - ahead - behind).T / step**2
        for layer, screen in zip(layers, screens, strict=True):
            screen += np.maximum(layer.sum(bends), 0.0).sum(axis=1)
    return Scores(rows, screens)


def bends(terms: RowTerms, point: Array, basis: Array, directions: Array, only: Mask) -> Iterator[Array]:
    """Minus the chosen rows' second derivatives along whitened `directions` (m, k), in batches of columns."""
    middle = terms(point[None], only)[0]
    steps = _BEND_STEP * directions @ basis.T
    for _, ahead, behind in either_side(lambda points: terms(points, only), point, steps, len(middle)):
        yield (2 * middle - ahead - behind).T / _BEND_STEP**2


def multiply_in_place(rows: Array, matrix: Array) -> Array:
    """rows @ matrix for a square matrix, overwriting `rows`, which can be a large part of memory."""
    for start in range(0, len(rows), 50_000):
        rows[start : start + 50_000] = rows[start : start + 50_000] @ matrix
    return rows
