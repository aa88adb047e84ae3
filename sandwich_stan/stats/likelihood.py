"""What the statistics need of a model: batched callables on the unconstrained scale."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]
Mask = NDArray[np.bool_]

# Maps points (k, d) to one row of output a point (k, m).
Batched = Callable[[Array], Array]


class Likelihood(Protocol):
    """A model with `dimension` unconstrained coordinates, whose likelihood is a sum over n rows."""

    @property
    def dimension(self) -> int: ...

    @property
    def coordinate_names(self) -> Sequence[str]: ...

    def log_density(
        self,
        points: Array,
        *,
        prior: bool = True,
        power: float = 1.0,
        weights: Array | None = None,
        gradient: bool = True,
    ) -> tuple[Array, Array]:
        """Values (k,) and gradients (k, d). The prior includes the Jacobian."""

    def terms(self, points: Array, only: Mask | None = None) -> Array:
        """Each row's log-likelihood (k, n), unweighted. With a mask, only those rows' columns."""


def gradients_of(model: Likelihood, *, prior: bool, weights: Array | None, power: float = 1.0) -> Batched:
    """The gradient of the log posterior, or of the log-likelihood alone."""
    return lambda points: model.log_density(points, prior=prior, power=power, weights=weights)[1]


def values_of(model: Likelihood, *, prior: bool, weights: Array | None, power: float = 1.0) -> Batched:
    """The log posterior, or the log-likelihood alone, up to a constant."""
    return lambda points: model.log_density(
        points, prior=prior, power=power, weights=weights, gradient=False
    )[0]
