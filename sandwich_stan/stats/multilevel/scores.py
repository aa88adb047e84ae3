"""Each unit's score and curvature, with its latent values integrated out, from posterior draws.

By Fisher's identity the marginal score is the posterior mean of the joint one. The joint score is noisy, so
it gets Stein control variates, which have mean zero given the global parameters: the gradient in the unit's
own coordinates, along the path on which they follow those parameters, and (b - E b) gradient + 1.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from sandwich_stan.errors import EstimationError
from sandwich_stan.stats.labels import Codes
from sandwich_stan.stats.likelihood import Array
from sandwich_stan.stats.multilevel.chart import Chart, Regression
from sandwich_stan.stats.multilevel.grouping import Grouping
from sandwich_stan.stats.multilevel.probe import Hierarchy, all_terms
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


class UnitScorer:
    """Differentiates the terms of one grouping's units."""

    def __init__(self, model: Hierarchy, grouping: Grouping, rescaled: dict[str, Rescaled]) -> None:
        self.model = model
        partition = grouping.partition
        self.units = partition.count
        self.local = np.flatnonzero(partition.of_coordinate >= 0)
        self._rescaled = [found for name, found in rescaled.items() if name in grouping.members]
        jacobians = [partition.of_coordinate[found.coordinates] for found in self._rescaled]
        self._sum_terms = _summing(np.concatenate([partition.of_output, *jacobians]), self.units)
        unit = partition.of_coordinate[self.local]
        self._sum_local = _summing(unit, self.units)
        slot = _slots(np.array(model.owners)[self.local], unit)
        self.slots = int(slot.max(initial=-1)) + 1
        self._sum_slots = _summing(unit * self.slots + slot, self.units * self.slots)

    def estimate(self, draws: Array, chart: Chart, followers: Regression) -> MarginalScores:
        """Regress each unit's joint scores at `draws` (k, d) on w and on its control variates.

        `followers` must have been fitted on other draws, or its errors would bias the curvatures.
        """
        width, controls = len(chart.adjusted), 2 * self.slots
        design = np.hstack([np.ones((len(draws), 1)), chart.whiten(draws)])
        basis, triangle = np.linalg.qr(design)
        # Each unit's columns are its scores, and then its control variates.
        explained = np.zeros((self.units, width + 1, width + controls))
        products = np.zeros((self.units, controls, width + controls))
        prior = np.empty((len(draws), width))
        largest = max(self._sum_terms.shape[1], self.model.dimension, self.units * (width + controls))
        size = max(1, _NUMBERS_A_BATCH // largest)
        for start in range(0, len(draws), size):
            batch = slice(start, start + size)
            columns, prior[batch] = self._at(draws[batch], chart, followers)
            explained += basis[batch].T @ columns
            products += columns[:, :, width:].mT @ columns
        if not (np.isfinite(explained).all() and np.isfinite(prior).all()):
            raise EstimationError(
                "The log density is not finite right beside some draws, so the groups' scores cannot be "
                "found. Declare the bounds that the program's distributions need on its parameters."
            )

        products -= explained[:, :, width:].mT @ explained
        scale = np.sqrt(np.maximum(np.einsum("gcc->gc", products[:, :, width:]), 1e-300))[:, :, None]
        correlations = products[:, :, width:] / scale / scale.mT + 1e-8 * np.eye(controls)
        weights = np.linalg.solve(correlations, products[:, :, :width] / scale) / scale
        coefficients = np.linalg.inv(triangle) @ (explained[:, :, :width] - explained[:, :, width:] @ weights)
        slopes, prior_slopes = coefficients[:, 1:], np.linalg.solve(triangle, basis.T @ prior)[1:]
        return MarginalScores(
            coefficients[:, 0], -(slopes + slopes.mT) / 2, -(prior_slopes + prior_slopes.T) / 2
        )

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
            columns[:, :, axis] = self._sum_terms @ (self._terms(moved) - base).T / _STEP
            divergence = (factors / followers.factors(moved)[:, position] - 1) / _STEP
            columns[:, :, axis] += self._sum_local @ (own * velocity[:, self.local].T + divergence.T)
            prior[:, axis] = (gradients * velocity).sum(axis=1) - columns[:, :, axis].sum(axis=0)
        residuals = (followers.residuals(points)[:, position] / factors).T
        for offset, control in enumerate((own, residuals * own + 1)):
            totals = (self._sum_slots @ control).reshape(self.units, self.slots, len(points))
            columns[:, :, width + offset :: 2] = totals.mT
        return columns, prior

    def _terms(self, points: Array) -> Array:
        """The rows' terms, the prior's, and the log Jacobians that depend on other parameters."""
        parts = [all_terms(self.model, points)]
        if self._rescaled:
            values = self.model.constrain(points)
        for found in self._rescaled:
            # Such a transform is a + c f(u), so a step of any length in u gives log c, up to a constant.
            stepped = points.copy()
            stepped[:, found.coordinates] -= np.copysign(1.0, points[:, found.coordinates])
            parts.append(np.log(np.abs((self.model.constrain(stepped) - values)[:, found.columns])))
        return np.hstack(parts)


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
