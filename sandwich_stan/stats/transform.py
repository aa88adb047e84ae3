"""The open-faced sandwich: a linear map of draws on the unconstrained scale."""

from dataclasses import dataclass

import numpy as np

from sandwich_stan.stats.derivatives import dual_of, symmetric
from sandwich_stan.stats.likelihood import Array


@dataclass(frozen=True)
class Transform:
    """Maps a draw to centre + sqrt(nu / X) matrix (draw - centre), with one X ~ chi2(nu) a draw.

    `untailed` (d, d) is the part of `matrix` that acts on model-based directions, which get no t tails.
    `shift` (d,) moves the result, where the draws are not centred on the estimate.
    """

    centre: Array
    matrix: Array
    degrees_of_freedom: float = np.inf
    untailed: Array | None = None
    shift: Array | float = 0.0

    def apply(self, draws: Array, rng: np.random.Generator) -> Array:
        """Adjusted draws, in the shape (..., d) of `draws`."""
        offsets = draws - self.centre
        moved = offsets @ self.matrix.T
        if np.isinf(self.degrees_of_freedom):
            return self.centre + self.shift + moved
        # All parameters share a draw's X: separate ones would distort contrasts.
        nu = self.degrees_of_freedom
        tails = np.sqrt(nu / rng.chisquare(nu, (*draws.shape[:-1], 1)))
        kept = 0.0 if self.untailed is None else offsets @ self.untailed.T
        return self.centre + self.shift + kept + tails * (moved - kept)


def floored(matrix: Array, floor: float = 0.0) -> Array:
    """The symmetric matrix with its eigenvalues raised to at least `floor`."""
    values, vectors = np.linalg.eigh(matrix)
    if (values >= floor).all():
        return matrix
    return symmetric((vectors * np.maximum(values, floor)) @ vectors.T)


def matrix_root(matrix: Array) -> Array:
    """The symmetric square root of a positive semidefinite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(np.maximum(values, 0.0))) @ vectors.T


def symmetric_root(basis: Array, variance: Array) -> Array:
    """C = (I^-1 J I^-1)^(1/2) I^(1/2), where basis basis' = I^-1 and `variance` is the whitened J.

    The symmetric root of F F' is F times a rotation. Applying that rotation, and never the ill-conditioned
    root itself, keeps C I^-1 C' exact on badly scaled problems.
    """
    factor = basis @ matrix_root(variance)
    return factor @ _rotation(factor).T @ _rotation(basis) @ dual_of(basis)


def _rotation(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix)
    return left @ right
