"""Regressions written in NumPy, with the interface that the statistics ask of a Stan model."""

import numpy as np
import pytest
from scipy.special import expit

from sandwich_stan.stats.calibration import calibrate, estimate
from sandwich_stan.stats.derivatives import whitening
from sandwich_stan.stats.design import build_design
from sandwich_stan.stats.optimum import maximize


def _normal(y, eta, log_scale):
    z = (y - eta) * np.exp(-log_scale)
    return -log_scale - z**2 / 2, z * np.exp(-log_scale), z**2 - 1


def _laplace(y, eta, log_scale):
    z = (y - eta) * np.exp(-log_scale)
    return -log_scale - np.abs(z), np.sign(z) * np.exp(-log_scale), np.abs(z) - 1


# Each gives the rows' terms and their derivatives in the linear predictor and, if it has one, the log scale.
FAMILIES = {
    "normal": _normal,
    "laplace": _laplace,
    "squared": lambda y, eta: (-((y - eta) ** 2) / 2, y - eta),
    "absolute": lambda y, eta: (-np.abs(y - eta), np.sign(y - eta)),
    "upper decile": lambda y, eta: (-(y - eta) * (0.9 - (y < eta)), 0.9 - (y < eta)),
    "poisson": lambda y, eta: (y * eta - np.exp(eta), y - np.exp(eta)),
    "logistic": lambda y, eta: (y * eta - np.logaddexp(0, eta), y - expit(eta)),
}
KINKED = ("laplace", "absolute", "upper decile")


class Regression:
    """Coefficients have normal priors, and a log scale has a flat one. Terms are multiplied by `factor`."""

    def __init__(self, family, x, y, *, prior_mean=0.0, prior_sd=np.inf, factor=1.0):
        self.family, self.x, self.y, self.factor = FAMILIES[family], np.asarray(x, float), y, factor
        self.prior_mean, self.prior_sd = prior_mean, prior_sd
        self.size = self.x.shape[1]
        self.has_scale = family in ("normal", "laplace")
        self.dimension = self.size + self.has_scale
        self.coordinate_names = [f"beta[{j + 1}]" for j in range(self.size)] + ["sigma"] * self.has_scale

    def _parts(self, points):
        scale = [points[:, self.size :]] if self.has_scale else []
        with np.errstate(all="ignore"):
            return [self.factor * p for p in self.family(self.y, points[:, : self.size] @ self.x.T, *scale)]

    def terms(self, points, only=None):
        terms = self._parts(points)[0]
        return terms if only is None else terms[:, only]

    def log_density(self, points, *, prior=True, power=1.0, weights=None, gradient=True):
        with np.errstate(all="ignore"):
            terms, slopes, *scale = (
                power * p * (1 if weights is None else weights) for p in self._parts(points)
            )
            values = terms.sum(axis=1)
            gradients = np.column_stack([slopes @ self.x, *(s.sum(axis=1) for s in scale)])
            if prior:
                z = (points[:, : self.size] - self.prior_mean) / self.prior_sd
                values = values - (z**2).sum(axis=1) / 2
                gradients[:, : self.size] -= z / self.prior_sd
        return values, gradients

    def optimum(self, design, *, prior, power=1.0):
        def objective(points):
            return self.log_density(points, prior=prior, power=power, weights=design.weights)

        return maximize(objective, np.zeros(self.dimension))

    def estimate(self, correction="auto", is_loss=False, **options):
        design = build_design(len(self.y), **options)
        return estimate(
            self, design, self.optimum(design, prior=False), correction=correction, is_loss=is_loss
        )

    def draws(self, design, mode, power=1.0):
        """Normal draws around a smooth mode. Otherwise, from an ensemble of random-walk chains."""
        rng = np.random.default_rng(0)
        if mode.interior and self.family not in [FAMILIES[name] for name in KINKED]:
            half = rng.standard_normal((2000, self.dimension))
            half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / 2000)).T
            return mode.point + np.vstack([half, -half]) @ whitening(mode.hessian).T
        points = mode.point + 0.02 * rng.standard_normal((300, self.dimension))
        values = self.log_density(points, power=power, weights=design.weights)[0]
        kept = []
        for _ in range(60):
            proposed = points + 0.8 * (rng.permutation(points) - rng.permutation(points))
            found = self.log_density(proposed, power=power, weights=design.weights)[0]
            accept = np.log(rng.random(len(points))) < found - values
            points, values = np.where(accept[:, None], proposed, points), np.where(accept, found, values)
            kept.append(points)
        return np.concatenate(kept[35::6])

    def fit(self, correction="auto", root="principal", power=1.0, is_loss=False, **options):
        """The calibration, the draws, and the adjusted draws."""
        design = build_design(len(self.y), **options)
        mode = self.optimum(design, prior=True, power=power)
        draws = self.draws(design, mode, power)
        found = calibrate(
            self, design, draws, mode, correction=correction, root=root, power=power, is_loss=is_loss
        )
        return found, draws, found.transform.apply(draws, np.random.default_rng(1))


@pytest.fixture
def regression():
    return Regression
