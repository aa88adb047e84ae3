"""The likelihood's peak under a fit, where TIC, Vuong's test and the diagnosis take their scores."""

from dataclasses import dataclass

import numpy as np

from sandwich_stan.results.draws import PosteriorResult
from sandwich_stan.stats.derivatives import STEP, either_side
from sandwich_stan.stats.optimum import maximize
from sandwich_stan.workflow.program.model import Model
from sandwich_stan.workflow.running.optima import likelihood_of


@dataclass(frozen=True)
class Peak:
    point: np.ndarray  # (d,), unconstrained.
    basis: np.ndarray  # (d, d): basis basis' is the inverse of the weighted sum's curvature.
    terms: np.ndarray  # (n,), unweighted.
    scores: np.ndarray  # (n, d): the terms' slopes along the basis.


def power_of(result: PosteriorResult) -> float:
    """The power to which the likelihood was raised in the result's ordinary draws."""
    return getattr(result, "eta", 1.0)


def ordinary_points(result: PosteriorResult) -> np.ndarray:
    """The unadjusted or tempered draws, chain after chain: (draws, d)."""
    return result.ordinary.points.reshape(result.ordinary.count, -1)


def covariance_root(points: np.ndarray) -> np.ndarray:
    """R (d, d) with R R' the covariance of draws (k, d). It exists however few the draws are."""
    sd = points.std(axis=0, ddof=1)
    correlation = np.atleast_2d(np.corrcoef(points.T))
    return sd[:, None] * np.linalg.cholesky(correlation + 1e-12 * np.eye(len(sd)))


def find_peak(model: Model, result: PosteriorResult) -> Peak | None:
    """None for a multilevel model, and where the likelihood has no interior maximum.

    At a kink, the draws' mean and covariance stand in for the MLE and the inverse curvature.
    """
    if result.record.route == "multilevel":
        return None
    design, points = result.design, ordinary_points(result)
    point, basis = points.mean(axis=0), np.sqrt(power_of(result)) * covariance_root(points)
    if result.record.route == "regular":
        optimum = maximize(likelihood_of(model, design.weights), point, basis)
        if not optimum.interior:
            return None
        point, basis = optimum.point, optimum.basis
    scores = np.empty((design.rows, len(point)))
    with np.errstate(invalid="ignore"):
        for columns, up, down in either_side(model.terms, point, STEP * basis.T, design.rows):
            scores[:, columns] = (up - down).T / (2 * STEP)
    return Peak(point, basis, model.terms(point[None])[0], scores)
