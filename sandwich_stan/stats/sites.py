"""The places at which a sandwich is taken: an MLE, a posterior mode, or the middle of a cloud."""

import numpy as np

from sandwich_stan.stats import kinks, thresholds
from sandwich_stan.stats.derivatives import dual_of, whitened_curvature, whitening
from sandwich_stan.stats.likelihood import Array, gradients_of
from sandwich_stan.stats.optimum import Optimum, maximize
from sandwich_stan.stats.sandwich import Site, whiten
from sandwich_stan.stats.scores import RowTerms
from sandwich_stan.stats.transform import floored, matrix_root


def site_of_mle(terms: RowTerms, mle: Optimum) -> Site:
    return Site(terms, mle.point, _canonical(mle.basis) / np.sqrt(terms.power), np.zeros_like(mle.basis))


def site_of_mode(terms: RowTerms, mode: Optimum) -> Site:
    basis = _canonical(mode.basis)
    prior = whitened_curvature(
        gradients_of(terms.model, prior=True, weights=None, power=0.0), mode.point, basis
    )
    return Site(terms, mode.point, basis, floored(prior), has_prior=True)


def site_by_cloud(
    terms: RowTerms, point: Array, basis: Array, *, prior: bool, kinked: bool, passes: int
) -> Site:
    """Improve a guess at the curvature, by averaging over a cloud as wide as the sandwich it gives."""
    likelihood, posterior = terms.gradients(prior=False), terms.gradients(prior=True)
    site = Site(terms, point, basis, np.zeros_like(basis), kinked, prior)
    for _ in range(passes):
        variance: Array = whiten(site, "none").full_variance + site.prior
        # Few units leave some direction's variance near zero by chance, and a flat cloud sees no kinks.
        variance = floored(variance, 0.2 * np.median(np.linalg.eigvalsh(variance)))
        spread = thresholds.CLOUD_WIDTH * site.basis @ matrix_root(variance)
        curvature = kinks.cloud_curvature(likelihood, point, spread)
        extra = (
            floored(kinks.cloud_curvature(posterior, point, spread) - curvature) if prior else 0 * curvature
        )
        try:
            inner = whitening(floored(curvature) + extra)
        except np.linalg.LinAlgError:
            break
        site = Site(terms, point, spread @ inner, inner.T @ extra @ inner, kinked, prior)
    return site


def nearby_mle(terms: RowTerms, start: Array, basis: Array) -> Optimum:
    """The untempered likelihood's maximum, from a point and basis of the tempered posterior."""

    def objective(points: Array) -> tuple[Array, Array]:
        return terms.model.log_density(points, prior=False, weights=terms.design.weights)

    return maximize(objective, start, basis * np.sqrt(terms.power))


def _canonical(basis: Array) -> Array:
    """The triangular basis with the same covariance. It fixes what the screen sees, whatever the units."""
    upper = np.linalg.qr(dual_of(basis), mode="r")
    return np.linalg.solve(upper * np.sign(np.diag(upper))[:, None], np.eye(len(upper)))
