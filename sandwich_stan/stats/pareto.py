"""Pareto smoothed importance sampling (PSIS), for many sets of weights at once.

Ties apart, the results equal ArviZ's, which goes set by set and takes several times as long.
"""

import numpy as np

from sandwich_stan.stats.likelihood import Array

# The shape is shrunk toward 1/2, as if so many more draws had shown that value.
_PRIOR_DRAWS = 10
# Weights are even if none is this many times their mean.
_EVEN = 2.0


def log_mean_exp(values: Array) -> Array:
    """log(mean(exp(values))) along the last axis."""
    top = values.max(axis=-1, keepdims=True)
    top[~np.isfinite(top)] = 0
    shifted = values - top
    with np.errstate(divide="ignore"):
        return np.log(np.exp(shifted, out=shifted).mean(axis=-1)) + top[..., 0]


def smoothed_log_weights(removed: Array, efficiency: float) -> tuple[Array, Array]:
    """Normalised log weights (units, k) that take `removed` (units, k) from the log posterior, and Pareto k.

    The largest weights are replaced by the quantiles of a generalised Pareto distribution fitted to them.
    They stay raw where that fails, or the largest are tied. Then k is 0 if they are even, and else infinite.
    """
    draws = removed.shape[1]
    length = min(draws // 5, int(3 * np.sqrt(draws / efficiency)))
    with np.errstate(all="ignore"):
        log_weights = removed.min(axis=1, keepdims=True) - removed
        # The tail's draws, in rising order, after the one that it starts from.
        places = np.argpartition(log_weights, -length - 1, axis=1)[:, -length - 1 :]
        places = np.take_along_axis(places, np.take_along_axis(log_weights, places, 1).argsort(axis=1), 1)
        tail = np.take_along_axis(log_weights, places, 1)
        threshold = np.exp(tail[:, :1])
        shape, scale = _fit_tail(np.exp(tail[:, 1:]) - threshold)
        beyond = 1 - (np.arange(length) + 0.5) / length
        quantiles = threshold + scale[:, None] * np.expm1(-np.outer(shape, np.log(beyond))) / shape[:, None]

        level = tail[:, -(length // 4)] >= -1e-12
        fitted = np.isfinite(quantiles).all(axis=1) & ~level
        smoothed = np.where(fitted[:, None], np.minimum(np.log(quantiles), 0.0), tail[:, 1:])
        np.put_along_axis(log_weights, places[:, 1:], smoothed, 1)
        log_weights -= log_mean_exp(log_weights)[:, None] + np.log(draws)
    even = level & (log_weights.max(axis=1) < np.log(_EVEN / draws))
    return log_weights, np.where(fitted, shape, np.where(even, 0.0, np.inf))


def _fit_tail(excesses: Array) -> tuple[Array, Array]:
    """The shape and scale (units,) of rising `excesses` (units, m), by Zhang and Stephens's estimator.

    Given the ratio of shape to scale, the best shape has a closed form. The estimate of that ratio is its
    mean over a grid, weighted by the profile likelihood.
    """
    length = excesses.shape[1]

    def best_shape(ratio: Array) -> Array:
        return np.log1p(ratio[:, None] * excesses).mean(axis=1)

    points, quartile = 30 + int(np.sqrt(length)), excesses[:, (length + 2) // 4 - 1]
    grid = np.outer(np.sqrt(points / (np.arange(points) + 0.5)) - 1, 1 / (3 * quartile)) - 1 / excesses[:, -1]
    shapes = np.array([best_shape(ratio) for ratio in grid])
    profile = length * (np.log(grid / shapes) - shapes)
    ratio = np.average(grid, axis=0, weights=np.exp(profile - profile.max(axis=0)))
    shape = best_shape(ratio)
    return (length * shape + _PRIOR_DRAWS / 2) / (length + _PRIOR_DRAWS), shape / ratio
