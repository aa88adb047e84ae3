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

_SCALING_ROUNDS = 12
_WHITENING_ROUNDS = 2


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


def negative_hessian(gradients: Batched, point: Array, basis: Array | None = None) -> Array:
    """Minus the Hessian (d, d) of the function whose gradients are given.

    With a `basis` this costs 2d gradients. Without, it first finds one. The result may be indefinite, and is
    NaN where the function cannot be evaluated around the point.
    """
    if basis is not None:
        curvature = whitened_curvature(gradients, point, basis)
    else:
        basis, curvature = _along_axes(gradients, point)
        for _ in range(_WHITENING_ROUNDS):
            if not np.isfinite(curvature).all():
                break
            sizes, directions = np.linalg.eigh(curvature)
            if np.abs(sizes).min() > 0.01:
                break
            # A flat direction has no standard error, so the stretch is bounded.
            stretched = basis @ directions / np.sqrt(np.maximum(np.abs(sizes), 1e-6))
            sharper = whitened_curvature(gradients, point, stretched)
            if not np.isfinite(sharper).all():
                break
            basis, curvature = stretched, sharper
    dual = dual_of(basis)
    return symmetric(dual.T @ curvature @ dual)


def _along_axes(gradients: Batched, point: Array) -> tuple[Array, Array]:
    """A diagonal basis of conditional standard errors, and the curvature in it."""
    scales = np.full(len(point), 0.05)
    columns = np.empty((len(point), len(point)))
    pending = np.arange(len(point))
    for remaining in reversed(range(_SCALING_ROUNDS)):
        columns[:, pending] = -slopes(gradients, point, np.diag(scales)[:, pending])
        bend = np.abs(columns[pending, pending]) * scales[pending]
        bend[~np.isfinite(columns[:, pending]).all(axis=0)] = np.inf
        # An axis with no bend at all is flat, or so wide that the step was lost in rounding.
        flat = (bend == 0) & (scales[pending] > 1e4 * (1 + np.abs(point[pending])))
        unsettled = ((bend < 1e-3) | (bend > 10)) & ~flat
        pending, bend = pending[unsettled], bend[unsettled]
        if not remaining or not len(pending):
            break
        scales[pending] /= np.sqrt(np.clip(bend, 1e-6, 1e6))
    with np.errstate(invalid="ignore", over="ignore"):
        curvature = symmetric(scales[:, None] * columns)
        diagonal = np.abs(np.diag(curvature))
        rescale = 1 / np.sqrt(np.where((diagonal > 1e-3) & np.isfinite(diagonal), diagonal, 1.0))
        return np.diag(scales * rescale), curvature * np.outer(rescale, rescale)
