"""What a gap between I and J does to the ordinary posterior, and whether that posterior is normal."""

import numpy as np
from scipy.special import chdtri, ndtr, ndtri

from sandwich_stan.stats.derivatives import dual_of
from sandwich_stan.stats.likelihood import Array
from sandwich_stan.stats.quadratic_forms import chi_square_sum_tail

# How far the draws may be from the normal limit, beyond Monte Carlo error. Each of these, alone, takes a 95%
# interval's coverage down to between 90% and 92%, or puts twice the due share in one tail.
LARGEST_SHIFT = 0.5
LARGEST_SD_FACTOR = 1.2
LARGEST_SKEW = 0.5
_STANDARD_ERRORS = 3


def interval_coverage(ratio: Array, prob: float) -> Array:
    """The real coverage of a nominal `prob` interval, if the true sd is `ratio` times what it assumes."""
    with np.errstate(divide="ignore"):
        return 2 * ndtr(ndtri((1 + prob) / 2) / ratio) - 1


def ellipsoid_coverage(eigenvalues: Array, prob: float) -> float:
    """The real coverage of a nominal `prob` ellipsoid, given the eigenvalues of I^-1 J."""
    return 1 - chi_square_sum_tail(eigenvalues, float(chdtri(len(eigenvalues), 1 - prob)))


def spectrum(basis: Array, variance: Array) -> tuple[Array, Array]:
    """The eigenvalues (d,) of I^-1 J, largest first, and the parameters' loadings (d, d) on each.

    basis basis' is I^-1, and `variance` is the whitened J. Column k of the loadings holds the correlations of
    the parameters with direction k, scaled to length 1, so that it does not depend on their units.
    """
    values, vectors = np.linalg.eigh(variance)
    loadings = basis @ vectors[:, ::-1] / np.linalg.norm(basis, axis=1, keepdims=True)
    loadings /= np.linalg.norm(loadings, axis=0)
    largest = loadings[np.abs(loadings).argmax(axis=0), np.arange(len(values))]
    return values[::-1].clip(0), loadings * np.sign(largest)


def departures(draws: Array, centre: Array, basis: Array) -> tuple[Array, Array, Array, float]:
    """How unconstrained draws (k, d) differ from N(centre, basis basis').

    Returns each coordinate's shift in sds, ratio of sds, and skewness. Last comes the ratio of sds over
    all whitened directions, which shows a curved ridge that no single coordinate does.
    """
    mean, sd, limit_sd = draws.mean(axis=0), draws.std(axis=0), np.linalg.norm(basis, axis=1)
    skew = (((draws - mean) / sd) ** 3).mean(axis=0)
    joint = np.sqrt(np.mean(((draws - mean) @ dual_of(basis).T) ** 2))
    return (mean - centre) / limit_sd, sd / limit_sd, skew, float(joint)


def is_near_normal(shift: Array, sd_ratio: Array, skew: Array, effective_draws: Array) -> Array:
    """Whether `departures` are small, coordinate by coordinate, allowing for their Monte Carlo errors."""
    noise = _STANDARD_ERRORS / np.sqrt(effective_draws)
    return (
        ~(np.abs(shift) > LARGEST_SHIFT + noise)
        & ~(np.abs(np.log(sd_ratio)) > np.log(LARGEST_SD_FACTOR) + noise / np.sqrt(2))
        & ~(np.abs(skew) > LARGEST_SKEW + noise * np.sqrt(6))
    )
