"""Finite differences along whitened directions.

A *basis* is a matrix whose columns are directions one standard error long, so that basis @ basis.T is a
covariance. Steps along them suit every parameter alike, whatever its units and correlations.
"""

from collections.abc import Iterator

import numpy as np

from sandwich_stan.stats.likelihood import Array, Batched

# In standard errors. A central difference errs by about step^2 / 6 times a unit's leverage, and
# by rounding over step for a slope, or over step^2 for a bend.
STEP = 0.004

# Numbers that one batched call may return: 32 MB.
BATCH_NUMBERS = 4_000_000


def whitening(negative_hessian: Array) -> Array:
    """The basis L^-T, for negative_hessian = L L'. Raises LinAlgError unless that is positive definite."""
    if not np.isfinite(negative_hessian).all():
        raise np.linalg.LinAlgError("The matrix is not finite.")
    factor = np.linalg.cholesky(negative_hessian)
    # An upper triangular system needs no pivoting, so this is plain back substitution.
    return np.linalg.solve(factor.T, np.eye(len(factor)))


def dual_of(basis: Array) -> Array:
    """The inverse of a square basis: it maps a displacement to whitened coordinates."""
    scale = np.linalg.norm(basis, axis=1)
    return np.linalg.inv(basis / scale[:, None]) / scale


def symmetric(matrix: Array) -> Array:
    return (matrix + matrix.T) / 2


def either_side(
    function: Batched, point: Array, steps: Array, width: int
) -> Iterator[tuple[slice, Array, Array]]:
    """Evaluate at point + steps and point - steps, in batches that bound memory.

    `steps` is (k, d), and `function` returns `width` numbers a point. Yields which steps, and both results.
    """
    size = max(1, BATCH_NUMBERS // (2 * max(width, len(point))))
    for start in range(0, len(steps), size):
        batch = steps[start : start + size]
        values = function(np.concatenate([point + batch, point - batch]))
        yield slice(start, start + len(batch)), values[: len(batch)], values[len(batch) :]


def slopes(function: Batched, point: Array, basis: Array, step: float = STEP) -> Array:
    """The derivatives (m, k) of a function's m outputs along the k columns of `basis`."""
    steps = step * basis.T
    values = function(np.concatenate([point + steps, point - steps]))
    with np.errstate(invalid="ignore", over="ignore"):
        return (values[: len(steps)] - values[len(steps) :]).T / (2 * step)


def jacobian(function: Batched, point: Array, basis: Array) -> Array:
    """The derivatives (m, d) of a cheap function's m outputs with respect to the point's coordinates."""
    # Richardson's extrapolation, since one standard error can be a long way for a constraining transform.
    along = (4 * slopes(function, point, basis, STEP / 2) - slopes(function, point, basis)) / 3
    return along @ dual_of(basis)


def whitened_curvature(gradients: Batched, point: Array, basis: Array, step: float = STEP) -> Array:
    """basis' H basis, for the negative Hessian H, from two gradients a column."""
    with np.errstate(invalid="ignore", over="ignore"):
        return symmetric(-basis.T @ slopes(gradients, point, basis, step))
