"""Rules for the power eta to which the likelihood is raised. Tempering divides a covariance by eta."""

from collections.abc import Callable

import numpy as np

from sandwich_stan.stats.likelihood import Array

# The predictive rule tries powers of two up to this one.
LARGEST_EXPONENT = 4


def trace_rate(covariance: Array, sandwich: Array) -> float:
    """d / tr(I^-1 J), from I and J, or equally from the ordinary covariance and the sandwich."""
    scale = np.outer(*[np.sqrt(np.diag(covariance))] * 2)
    return len(covariance) / float(np.trace(np.linalg.solve(covariance / scale, sandwich / scale)))


def direction_rate(covariance: Array, sandwich: Array, direction: Array) -> float:
    """The eta that gives the contrast `direction` (d,) its sandwich variance."""
    return float(direction @ covariance @ direction / (direction @ sandwich @ direction))


def search_rates(score: Callable[[float], float], smallest: float) -> dict[float, float]:
    """The scores of the powers of two that were tried in search of the highest.

    The search walks outward from 1 by factors of four, each way, until the score is a whole unit below the
    best so far. It then tries both neighbours of the best. Differences within a unit do not stop it, since
    the score is nearly flat for as long as the posterior is narrow beside the noise.
    """
    tried = {0: score(1.0)}
    lowest = int(np.floor(np.log2(smallest)))
    for step in (-2, 2):
        exponent = step
        while lowest <= exponent <= LARGEST_EXPONENT:
            tried[exponent] = score(2.0**exponent)
            if not tried[exponent] > max(tried.values()) - 1:
                break
            exponent += step
    best = max(tried, key=tried.__getitem__)
    for exponent in (best - 1, best + 1):
        if lowest <= exponent <= LARGEST_EXPONENT:
            tried[exponent] = score(2.0**exponent)
    return {2.0**exponent: tried[exponent] for exponent in sorted(tried)}
