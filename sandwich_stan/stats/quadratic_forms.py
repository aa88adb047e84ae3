"""The distribution of a weighted sum of chi-squares, which is what misspecification makes of a chi-square."""

import math

import numpy as np

from sandwich_stan.stats.likelihood import Array

# The inversion errs by exp(-_DAMPING) times the tail at three times the value, and by 1e-12 from rounding.
_DAMPING = 18.4
_AVERAGED = 15


def chi_square_sum_tail(weights: Array, value: float) -> float:
    """P(sum of weights[j] X_j > value), for independent chi2(1) variables X_j and weights of 0 or more.

    The tail's Laplace transform is inverted by the trapezoid rule. That gives an alternating series, whose
    last partial sums are averaged with binomial weights (Euler summation).
    """
    weights = weights[weights > 0]
    if value <= 0 or not len(weights):
        return float(value <= 0)
    count = 40 + 10 * math.isqrt(len(weights)) + _AVERAGED
    s = (_DAMPING + 2j * np.pi * np.arange(count)) / (2 * value)
    transform = -np.expm1(-np.log(1 + 2 * np.outer(s, weights)).sum(axis=1) / 2) / s
    series = (-1.0) ** np.arange(count) * transform.real
    partial_sums = (np.cumsum(series) - series[0] / 2)[-_AVERAGED - 1 :]
    binomial = np.array([math.comb(_AVERAGED, k) for k in range(_AVERAGED + 1)]) / 2**_AVERAGED
    return float(np.clip(math.exp(_DAMPING / 2) / value * binomial @ partial_sums, 0, 1))
