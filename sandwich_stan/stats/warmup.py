"""When the curvature at the mode can stand in for NUTS's warmup, and whether it did."""

import numpy as np

from sandwich_stan.stats.ascent import Objective
from sandwich_stan.stats.convergence import ess_tail, r_hat_and_ess
from sandwich_stan.stats.optimum import Optimum

# Below this departure from normality, the step size that suits a normal posterior needs no tuning.
NEARLY_NORMAL = 0.2
# Above this one, a single metric cannot suit the whole posterior.
FAR_FROM_NORMAL = 0.6
# Stan factorises a dense metric in every iteration, which past this size costs more than it saves.
LARGEST_DENSE_METRIC = 250
# Chains start this many times as widely spread as the posterior, so that R-hat can show a failure to mix.
START_WIDTH = 1.5


def departure_from_normal(objective: Objective, mode: Optimum, rng: np.random.Generator) -> float:
    """The gradient's error under the normal approximation, relative to its size, where chains would go.

    It is the root mean square over the worst whitened direction. A wall within reach makes it infinite.
    """
    size = len(mode.point)
    offsets = rng.standard_normal((16, size))
    offsets *= (np.sqrt(size) + 1) / np.linalg.norm(offsets, axis=1, keepdims=True)
    offsets = np.vstack([offsets, -offsets])
    values, gradients = objective(mode.point + offsets @ mode.basis.T)
    if not (np.isfinite(values).all() and np.isfinite(gradients).all()):
        return np.inf
    errors = gradients @ mode.basis + offsets
    return float(np.linalg.norm(errors, ord=2) / np.linalg.norm(offsets, ord=2))


def normal_step_size(dimension: int) -> float:
    """The leapfrog step at which NUTS accepts about 86% on a standard normal, as Stan's warmup would find."""
    return min(0.9, 1.4 * dimension**-0.25)


def mixed_well(points: np.ndarray, divergences: int) -> bool:
    """Whether draws (chain, draw, d) are as good as a near-normal posterior gives under the right metric.

    Chance alone moves R-hat and the effective sizes more in short chains, so the limits allow for length.
    """
    chains, length, _ = points.shape
    if divergences or ((np.ptp(points, axis=1) == 0).any() and length > 3):
        return False
    slack = min(1.0, np.sqrt(chains * length / 4000))
    r_hat, ess_bulk = r_hat_and_ess(points)
    poor = (
        (r_hat > 1 + max(0.01, 20 / length - 0.01) / min(1.0, chains / 4))
        | (ess_bulk < 0.3 * slack * chains * length)
        | (ess_tail(points) < 0.25 * slack * chains * length)
    )
    return not poor.any()
