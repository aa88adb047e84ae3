"""Whitened coordinates for the adjusted parameters, and how everything else moves with them."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from sandwich_stan.errors import EstimationError
from sandwich_stan.stats.labels import Codes
from sandwich_stan.stats.likelihood import Array

_DRAWS_A_PRODUCT = 10
# A follower may be multiplied by one scale to one of these powers: 1 centres it, and -1 does the reverse.
_POWERS = (1.0, 0.5, -0.5, -1.0)
_DRAWS_FOR_POWERS = 400
_LEAST_GAIN = 0.02  # in the log of the residuals' spread
_WIDEST_LOG_SCALE = 3.0


class Regression:
    """How some coordinates depend on the `drivers` under the posterior.

    A non-centred value that the data pin down lies on the curved ridge z = (b - mu) / tau, which a straight
    move would leave. So each follower is first multiplied by the power of a scale that straightens it best.
    Its mean is then linear in the drivers and in their products with the `scales`.
    """

    def __init__(self, draws: Array, drivers: Codes, scales: Codes, followers: Codes) -> None:
        self.drivers, self.followers = drivers, followers
        self._mean, self._spread = draws[:, drivers].mean(axis=0), draws[:, drivers].std(axis=0)
        scaling = np.isin(drivers, scales)
        pairs = [
            (scale, other)
            for scale in np.flatnonzero(scaling)
            for other in range(len(drivers))
            if other >= scale or not scaling[other]
        ]
        self._pairs = np.array(pairs[: len(draws) // _DRAWS_A_PRODUCT], dtype=np.int64).reshape(-1, 2).T
        candidates = np.flatnonzero(scaling & (self._spread < _WIDEST_LOG_SCALE))
        self._exponents = np.zeros((len(drivers), 1 + len(candidates) * len(_POWERS)))
        for column, (scale, power) in enumerate(product(candidates, _POWERS), start=1):
            self._exponents[scale, column] = power
        self._choice = self._straightest(spread(draws, max(_DRAWS_FOR_POWERS, 4 * len(drivers))))

        basis, triangle = np.linalg.qr(self._features(draws))
        values = draws[:, followers] * self.factors(draws)
        fitted = basis.T @ values
        # James and Stein's shrinkage, so that products which explain nothing add no noise.
        products = fitted[len(drivers) + 1 :]
        noise = np.square(values - basis @ fitted).sum(axis=0) / (len(draws) - len(fitted))
        explained = np.maximum(np.square(products).sum(axis=0), np.finfo(float).tiny)
        products *= np.maximum(explained - 2 * len(products) * noise, 0) / explained
        self._coefficients = np.linalg.solve(triangle, fitted)

    def _straightest(self, draws: Array) -> Codes:
        """Each follower's column of exponents, by the normal likelihood, as for a Box-Cox transform."""
        basis = np.linalg.qr(self._features(draws)[:, : len(self.drivers) + 1])[0]
        logs = (draws[:, self.drivers] - draws[:, self.drivers].mean(axis=0)) @ self._exponents
        spreads = []
        for factor in np.exp(logs.T):
            values = draws[:, self.followers] * factor[:, None]
            spreads.append(np.linalg.norm(values - basis @ (basis.T @ values), axis=0))
        spreads[0] *= 1 - _LEAST_GAIN
        return np.argmin(spreads, axis=0)

    def _features(self, points: Array) -> Array:
        standard = (points[:, self.drivers] - self._mean) / self._spread
        products = standard[:, self._pairs[0]] * standard[:, self._pairs[1]]
        return np.hstack([np.ones((len(points), 1)), standard, products])

    def factors(self, points: Array) -> Array:
        """What each follower is multiplied by, (k, f)."""
        return np.exp((points[:, self.drivers] - self._mean) @ self._exponents)[:, self._choice]

    def residuals(self, points: Array) -> Array:
        """The multiplied followers less their means, (k, f)."""
        return points[:, self.followers] * self.factors(points) - self._features(points) @ self._coefficients

    def follow(self, before: Array, after: Array, shifts: Array | float = 0.0) -> Array:
        """The followers (k, f) at the drivers of `after`, with the residuals of `before` plus `shifts`."""
        change = (self._features(after) - self._features(before)) @ self._coefficients
        return (before[:, self.followers] * self.factors(before) + change + shifts) / self.factors(after)


@dataclass(frozen=True)
class Roles:
    """The coordinates that a chart adjusts, and those that shape how the others follow."""

    leading: Codes  # adjusted
    values: Codes  # adjusted, apart from their regression on `leading` and `held`
    held: Codes  # scales that are not adjusted
    scales: Codes  # those of `leading` and `held` that multiply latent values


class Chart:
    """Coordinates w, with mean 0 and covariance I under the posterior, one for each adjusted coordinate."""

    def __init__(self, draws: Array, roles: Roles) -> None:
        self.roles = roles
        self.adjusted = np.append(roles.leading, roles.values)
        self._drivers = np.append(roles.leading, roles.held)
        self._centre = draws[:, roles.leading].mean(axis=0)
        self._root = _covariance_root(draws[:, self._drivers])[:, : len(roles.leading)]
        self._values = Regression(draws, self._drivers, roles.scales, roles.values)
        self._value_root = _covariance_root(self._values.residuals(draws))

    def whiten(self, points: Array) -> Array:
        """The coordinates w (k, a) of points (k, d)."""
        leading = points[:, self.roles.leading] - self._centre
        return np.hstack(
            [
                np.linalg.solve(self._root[: leading.shape[1]], leading.T).T,
                np.linalg.solve(self._value_root, self._values.residuals(points).T).T,
            ]
        )

    def followers(self, draws: Array) -> Regression:
        """How the remaining coordinates follow, fitted on `draws`."""
        drivers = np.append(self._drivers, self.roles.values)
        return Regression(draws, drivers, self.roles.scales, np.setdiff1d(np.arange(draws.shape[1]), drivers))

    def move(self, points: Array, shifts: Array, followers: Regression) -> Array:
        """The points (k, d) after `shifts` in w, (k, a) or (a,). Each follower keeps its residual."""
        leading = len(self.roles.leading)
        moved = points.copy()
        moved[:, self._drivers] += shifts[..., :leading] @ self._root.T
        moved[:, self.roles.values] = self._values.follow(
            points, moved, shifts[..., leading:] @ self._value_root.T
        )
        moved[:, followers.followers] = followers.follow(points, moved)
        return moved


def spread(draws: np.ndarray, count: int) -> np.ndarray:
    """At most `count` draws, evenly spaced."""
    return draws[np.linspace(0, len(draws) - 1, min(count, len(draws))).astype(np.int64)]


def _covariance_root(draws: Array) -> Array:
    """The lower triangular R with R R' the draws' covariance, without forming that covariance."""
    centred = draws - draws.mean(axis=0)
    triangle = np.linalg.qr(centred)[1]
    if (np.abs(np.diag(triangle)) <= 1e-10 * np.linalg.norm(centred, axis=0)).any():
        raise EstimationError(
            "The draws of the global parameters do not vary in every direction, so the chains are stuck. "
            "Sample again, with a non-centred form or a higher adapt_delta."
        )
    return (triangle.T * np.sign(np.diag(triangle))) / np.sqrt(len(draws) - 1)
