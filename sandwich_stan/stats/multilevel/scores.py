"""Each unit's score and curvature, with its latent values integrated out, from posterior draws.

By Fisher's identity the marginal score is the posterior mean of the joint one. The joint score is noisy, so
it gets Stein control variates, which have mean zero given the global parameters: the gradient in the unit's
own coordinates, along the path on which they follow those parameters, and (b - E b) gradient + 1.
"""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from sandwich_stan.errors import EstimationError
from sandwich_stan.stats.labels import Codes
from sandwich_stan.stats.likelihood import Array
from sandwich_stan.stats.multilevel.chart import Chart, Regression
from sandwich_stan.stats.multilevel.grouping import Grouping
from sandwich_stan.stats.multilevel.probe import Hierarchy
from sandwich_stan.stats.multilevel.structure import Rescaled

_STEP = 1e-4  # in posterior standard deviations
_NUMBERS_A_BATCH = 2_000_000
_MOST_SLOTS = 4


@dataclass(frozen=True)
class MarginalScores:
    """Sums, at the posterior mean, in a chart's a whitened coordinates."""

    scores: Array  # (G, a)
    curvatures: Array  # (G, a, a)
    prior_curvature: Array  # (a, a): of all that belongs to no unit

    def influence(self, skewness: Array) -> Array:
        """Each unit's pull (G, a) on the posterior mean, given the third moments (a, a, a) of w.

        That is the covariance of w with the unit's log-likelihood, s'w - w'Hw / 2. The score alone overstates
        it where the posterior is skewed, as it is for a group-level scale near zero.
        """
        bends = self.curvatures.reshape(len(self.scores), -1)
        return self.scores - bends @ skewness.reshape(len(skewness), -1).T / 2


@dataclass(frozen=True)
class Moments:
    """Sums over draws, for regressing each unit's a joint scores on (1, w) and on its c control variates.

    A unit's columns are its scores, and then its control variates.
    """

    design: Array  # (1 + a, 1 + a)
    design_by_columns: Array  # (G, 1 + a, a + c)
    controls_by_columns: Array  # (G, c, a + c)
    design_by_prior: Array  # (1 + a, a)

    def __add__(self, other: Self) -> Self:
        return type(self)(*(mine + vars(other)[name] for name, mine in vars(self).items()))

    def regress(self) -> MarginalScores:
        width, controls = len(self.design) - 1, self.controls_by_columns.shape[1]
        whiten = np.linalg.inv(np.linalg.cholesky(self.design))
        explained = whiten @ self.design_by_columns
        products = self.controls_by_columns - explained[:, :, width:].mT @ explained
        scale = np.sqrt(np.maximum(np.einsum("gcc->gc", products[:, :, width:]), 1e-300))[:, :, None]
        correlations = products[:, :, width:] / scale / scale.mT + 1e-8 * np.eye(controls)
        weights = np.linalg.solve(correlations, products[:, :, :width] / scale) / scale
        coefficients = whiten.T @ (explained[:, :, :width] - explained[:, :, width:] @ weights)
        slopes, prior_slopes = coefficients[:, 1:], (whiten.T @ whiten @ self.design_by_prior)[1:]
        return MarginalScores(
            coefficients[:, 0], -(slopes + slopes.mT) / 2, -(prior_slopes + prior_slopes.T) / 2
        )


class UnitScorer:
    """Differentiates the terms of one grouping's units."""

    def __init__(self, model: Hierarchy, grouping: Grouping, rescaled: dict[str, Rescaled]) -> None:
        self.model = model
        partition = grouping.partition
        self.units = partition.count
        self.local = np.flatnonzero(partition.of_coordinate >= 0)
        self._rescaled = [found for name, found in rescaled.items() if name in grouping.members]
        jacobians = [partition.of_coordinate[found.coordinates] for found in self._rescaled]
        self._unit_of_row, of_prior = np.split(partition.of_output, [len(partition.of_row)])
        self._sum_prior = _summing(np.concatenate([of_prior, *jacobians]), self.units)
        unit = partition.of_coordinate[self.local]
        self._sum_local = _summing(unit, self.units)
        slot = _slots(np.array(model.owners)[self.local], unit)
        self.slots = int(slot.max(initial=-1)) + 1
        self._sum_slots = _summing(unit * self.slots + slot, self.units * self.slots)

    def moments(self, draws: Array, chart: Chart, followers: Regression) -> Moments:
        """The sums over `draws` (k, d).

        `followers` must have been fitted on other draws, or its errors would bias the curvatures.
        """
        width = len(chart.adjusted)
        largest = max(self._sum_prior.shape[1], self.model.dimension, self.units * (width + 2 * self.slots))

        def of_batch(batch: Array) -> Moments:
            columns, prior = self._at(batch, chart, followers)
            if not (np.isfinite(columns).all() and np.isfinite(prior).all()):
                raise EstimationError(
                    "The log density is not finite right beside some draws, so the groups' scores cannot be "
                    "found. Declare the bounds that the program's distributions need on its parameters."
                )
            design = np.hstack([np.ones((len(batch), 1)), chart.whiten(batch)]).T
            return Moments(
                design @ design.T, design @ columns, columns[:, :, width:].mT @ columns, design @ prior
            )

        size = max(1, _NUMBERS_A_BATCH // largest)
        return reduce(add, map(of_batch, np.split(draws, range(size, len(draws), size))))

    def _at(self, points: Array, chart: Chart, followers: Regression) -> tuple[Array, Array]:
        """The units' scores and control variates (G, k, a + c), and the prior's score (k, a)."""
        width = len(chart.adjusted)
        gradients = self.model.log_density(points)[1]
        own = gradients[:, self.local].T
        position = np.searchsorted(followers.followers, self.local)
        base, factors = self._terms(points), followers.factors(points)[:, position]
        columns = np.empty((self.units, len(points), width + 2 * self.slots))
        prior = np.empty((len(points), width))
        for axis, shift in enumerate(_STEP * np.eye(width)):
            moved = chart.move(points, shift, followers)
            velocity = (moved - points) / _STEP
            # The terms omit the latent values' fixed priors, so their part comes from the gradient.
            moved[:, self.local] = points[:, self.local]
            columns[:, :, axis] = (self._terms(moved) - base) / _STEP
            divergence = (factors / followers.factors(moved)[:, position] - 1) / _STEP
            columns[:, :, axis] += self._sum_local @ (own * velocity[:, self.local].T + divergence.T)
            prior[:, axis] = (gradients * velocity).sum(axis=1) - columns[:, :, axis].sum(axis=0)
        residuals = (followers.residuals(points)[:, position] / factors).T
        for offset, control in enumerate((own, residuals * own + 1)):
            totals = (self._sum_slots @ control).reshape(self.units, self.slots, len(points))
            columns[:, :, width + offset :: 2] = totals.mT
        return columns, prior

    def _terms(self, points: Array) -> Array:
        """Each unit's total (G, k) of rows, prior terms, and log Jacobians that other parameters move."""
        parts = [self.model.group_terms(points)]
        if self._rescaled:
            values = self.model.constrain(points)
        for found in self._rescaled:
            # Such a transform is a + c f(u), so a step of any length in u gives log c, up to a constant.
            stepped = points.copy()
            stepped[:, found.coordinates] -= np.copysign(1.0, points[:, found.coordinates])
            parts.append(np.log(np.abs((self.model.constrain(stepped) - values)[:, found.columns])))
        rows = self.model.summed_terms(points, self._unit_of_row, self.units)
        return rows.T + self._sum_prior @ np.hstack(parts).T


def _summing(index: Codes, count: int) -> csr_array:
    """The matrix (count, len(index)) that sums entries by `index`, and drops those at -1."""
    kept = np.flatnonzero(index >= 0)
    return csr_array((np.ones(len(kept)), (index[kept], kept)), shape=(count, len(index)))


def _slots(owners: np.ndarray, unit: Codes) -> Codes:
    """Which pair of control variates each coordinate adds to: its own, or its parameter's in a large unit."""
    slot = np.zeros(len(unit), dtype=np.int64)
    used = 0
    for name in np.unique(owners):
        own = np.flatnonzero(owners == name)
        own = own[np.argsort(unit[own], kind="stable")]
        rank = np.arange(len(own)) - np.searchsorted(unit[own], unit[own])
        slot[own] = used + (rank if rank.max() < _MOST_SLOTS else 0)
        used = slot.max() + 1
    return slot
