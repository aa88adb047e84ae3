"""Likelihoods with kinks, such as quantile regression's, whose Hessian is zero or infinite at every point.

Their curvature is that of the expected log-likelihood, so it is measured over a cloud of points as wide as
the estimate's own uncertainty.
"""

from collections.abc import Iterator

import numpy as np

from sandwich_stan.stats import thresholds
from sandwich_stan.stats.derivatives import STEP, symmetric
from sandwich_stan.stats.likelihood import Array, Batched, Mask

# So short that hardly a row has its kink within a step, which would blur its score.
SCORE_STEP = 1e-6

# An irrational split, so that equal jumps on its two sides cannot cancel.
_SPLIT = (3 - 5**0.5) / 2
_SHORTEST_SEGMENT = 1e-6


def find_kink(gradients: Batched, point: Array, basis: Array) -> Array | None:
    """A whitened jump (d,) in the gradient near `point`, or None if it is continuous there.

    It looks along one line: as far as differences reach, and then as far as the posterior does.
    """
    line = np.random.default_rng(0).choice([-1.0, 1.0], len(point)) * np.linspace(0.6, 1.4, len(point))
    for reach in (2 * STEP, 2.5 / np.linalg.norm(line)):
        move = reach * basis @ line
        jump = _jump(lambda t, move=move: gradients(point + np.outer(t, move)) @ basis)  # type: ignore[misc]
        if jump is not None:
            return jump
    return None


def _jump(along: Batched) -> Array | None:
    """Zoom in on the part of [-1, 1] where the gradient is farthest from linear.

    A smooth gradient's departure falls with the square of the part's length. A jump's does not fall.
    """
    places = np.array([-1.0, 2 * _SPLIT - 1, 1.0])
    with np.errstate(invalid="ignore", over="ignore"):
        values = along(places)
        while True:
            inner = places[:2] + _SPLIT * np.diff(places)
            found = along(inner)
            departures = found - (values[:2] + _SPLIT * np.diff(values, axis=0))
            # Where Stan rejects a point, the other side is followed.
            sizes = np.nan_to_num(np.linalg.norm(departures, axis=1), nan=0.0, posinf=0.0)
            side = int(sizes.argmax())
            if sizes[side] < thresholds.KINK_JUMP:
                return None
            if places[2] - places[0] < _SHORTEST_SEGMENT:
                return departures[side]
            places = np.array([places[side], inner[side], places[side + 1]])
            values = np.array([values[side], found[side], values[side + 1]])


def beside(point: Array, basis: Array) -> Array:
    """A point many SCORE_STEPs away, though of no statistical distance. A mode lies on some rows' kinks."""
    return point + 1e-3 * basis @ np.random.default_rng(0).standard_normal(len(point))


def cloud_curvature(gradients: Batched, point: Array, spread: Array) -> Array:
    """spread' H spread, where H is the mean negative Hessian over N(point, spread spread').

    By Stein's identity that is the slope of the gradient on the position, and jumps count in full.
    """
    size = len(point)
    offsets = np.random.default_rng(0).standard_normal((max(100, 12 * size), size))
    moves = offsets @ spread.T
    found = gradients(np.concatenate([point + moves, point - moves]))
    with np.errstate(invalid="ignore", over="ignore"):
        changes = (found[len(moves) :] - found[: len(moves)]) @ spread / 2
    usable = np.isfinite(changes).all(axis=1)
    return symmetric(np.linalg.lstsq(offsets[usable], changes[usable])[0])


def axis_basis(values: Batched, point: Array) -> Array:
    """A diagonal basis over which the function falls by about 1/2, found without derivatives."""
    short, long = np.full(len(point), 1e-14), np.full(len(point), 1e14)
    top = values(point[None])[0]
    for _ in range(8):
        middle = np.sqrt(short * long)
        with np.errstate(invalid="ignore", over="ignore"):
            near = top - (values(point + np.diag(middle)) + values(point - np.diag(middle))) / 2 < 0.5
        short, long = np.where(near, middle, short), np.where(near, long, middle)
    return np.diag(short)


class ScoreBends:
    """A stand-in for rows' second derivatives: the curvature, shared out by the rows' squared scores."""

    def __init__(self, rows: Array, root_of_curvature: Array) -> None:
        sizes, axes = np.linalg.eigh(rows.T @ rows)
        self._rows = rows @ (
            (axes / np.sqrt(np.maximum(sizes, 1e-12 * sizes[-1]))) @ axes.T @ root_of_curvature
        )
        # Far from the median, one side's scores dwarf the other's, which overstates a single row's share.
        self._rows /= np.sqrt(np.maximum(self.traces / thresholds.MOST_STAND_IN_LEVERAGE, 1.0))[:, None]

    @property
    def traces(self) -> Array:
        return np.einsum("ij,ij->i", self._rows, self._rows)

    def __call__(self, directions: Array, only: Mask) -> Iterator[Array]:
        rows, size = self._rows[only], self._rows.shape[1]
        for start in range(0, len(directions), size):
            yield (rows @ directions[start : start + size].T) ** 2
