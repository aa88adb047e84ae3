"""Find a maximum, and prove that it is one.

Quasi-Newton ascent alternates with measurements of the Hessian, which rescale the problem, so the
parameters' units do not matter. Lengths are in standard errors: units of the inverse Hessian's square root.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from sandwich_stan.stats.ascent import Objective, Point, climb, evaluate
from sandwich_stan.stats.derivatives import dual_of, slopes, symmetric

Status = Literal["interior", "receding", "flat", "kink", "failed"]

# The gradient proves an optimum if Newton's step is shorter than this many standard errors.
TOLERANCE = 1e-6
# Rounding in the gradient can keep Newton's step above TOLERANCE. This much still changes no interval.
_NOISY_TOLERANCE = 1e-3
_STEP = 1e-3
_ROUNDS = 30
# A direction's stretch is its standard error over what the coordinates' own would be, each with the others
# known. Curvature along a direction that is stretched this far is rounding error, so the direction is flat.
_FLAT_STRETCH = 3e7
# Ascent starts with no more stretch than this, or rounding in the gradient would carry it far along a flat.
_CLIMBING_STRETCH = 1e5


@dataclass(frozen=True)
class Optimum:
    """Where the search ended, and what kind of point that is.

    - "interior": the gradient is zero, and the objective is smooth and curves down in every direction.
    - "receding": it rises or levels off along `direction` for as far as the parameters can go,
      as under separation or at a boundary.
    - "flat": it does not change along `direction`.
    - "kink": it peaks in a corner along `direction`, where there is no Hessian.
    - "failed": none of these could be shown.

    `hessian` is minus the objective's Hessian and `basis.T @ hessian @ basis` is the identity, so
    `basis @ basis.T` is its inverse. Both have meaning at an interior optimum only.
    """

    point: np.ndarray
    value: float
    hessian: np.ndarray
    basis: np.ndarray
    status: Status
    direction: np.ndarray | None = None

    @property
    def interior(self) -> bool:
        return self.status == "interior"


@dataclass(frozen=True)
class _Curvature:
    """A Hessian by differences: the basis that whitens it, its eigenvalues' signs, and whether the
    differences were taken along directions that nearly whitened it already, which makes it accurate."""

    basis: np.ndarray
    definite: bool
    settled: bool


def maximize(objective: Objective, start: np.ndarray, basis: np.ndarray | None = None) -> Optimum:
    """Maximize from `start` (d,). `basis` is that of a nearby optimum, if one is known."""
    with np.errstate(all="ignore"):
        here = evaluate(objective, np.asarray(start, dtype=float))
        if not here.finite:
            return _unproved(here, np.eye(len(start)), "failed", None)
        if basis is None:
            axes = np.diag(0.1 + 0.01 * np.abs(start))
            basis = _measure(objective, here, axes, central=False, lengthenings=4).basis
        stalls, trusted = 0, False
        for _ in range(_ROUNDS):
            before = here.value
            guide = basis if trusted else _limited(basis, _CLIMBING_STRETCH)[0]
            here = climb(objective, here, guide, tolerance=TOLERANCE / 10, steps=40 + 2 * len(start))
            moving = here.last_step is None and here.value - before > _NOISY_TOLERANCE
            curvature = _measure(objective, here, basis, central=not moving)
            basis, flat = _limited(curvature.basis, _FLAT_STRETCH)
            trusted = curvature.settled and curvature.definite
            if moving:
                continue
            if flat is not None:
                found = _classify(objective, here, basis, flat)
                return found if found.status == "receding" else _unproved(here, basis, "flat", flat)
            stalls += here.value - before <= _NOISY_TOLERANCE
            distance = np.linalg.norm(here.gradient @ basis)
            close = distance < (TOLERANCE if stalls < 2 else _NOISY_TOLERANCE)
            if trusted and close:
                return _conclude(objective, here, basis)
            if not curvature.definite:
                here = _leave_saddle(objective, here, basis[:, 0])
            if stalls > 3:
                break
        return _classify(objective, here, basis, _worst_direction(objective, here, basis)[0])


def _step_length(here: Point) -> float:
    """The length of differences. Far from the optimum, huge values would drown a short one in rounding."""
    return _STEP * max(1.0, np.sqrt(abs(here.value)) * 1e-4)


def _limited(basis: np.ndarray, most: float) -> tuple[np.ndarray, np.ndarray | None]:
    """The basis with no direction stretched more than `most`, and the longest direction if one was."""
    scale = np.linalg.norm(dual_of(basis), axis=0)[:, None]
    if np.linalg.norm(scale * basis) < most:
        return basis, None
    directions, stretches, _ = np.linalg.svd(scale * basis)
    limited = directions * np.minimum(stretches, most) / scale
    return limited, limited[:, 0] if stretches[0] > most else None


def _measure(
    objective: Objective, here: Point, basis: np.ndarray, *, central: bool, lengthenings: int = 0
) -> _Curvature:
    """Difference the gradient along each column of `basis`, first rescaling those of a useless length."""

    def gradients(points: np.ndarray) -> np.ndarray:
        values, found = objective(points)
        return np.where(np.isfinite(values)[:, None], found, np.nan)

    step, basis = _step_length(here), basis.copy()
    changes = np.zeros_like(basis)
    pending = np.arange(len(basis))
    for attempt in range(12):
        if central:
            changes[:, pending] = -slopes(gradients, here.position, basis[:, pending], step)
        else:
            ahead = gradients(here.position + step * basis[:, pending].T)
            changes[:, pending] = (here.gradient - ahead).T / step
        bend = np.abs(np.einsum("ij,ij->j", basis[:, pending], changes[:, pending]))
        too_long, too_short = ~(bend < 1e4), bend < (1e-4 if attempt < lengthenings else 0)
        rescale = too_long | too_short
        if not rescale.any():
            break
        factors = np.clip(np.nan_to_num(bend, nan=np.inf) ** -0.5, 1e-3, 1e2)
        pending = pending[rescale]
        basis[:, pending] *= factors[rescale]
    whitened = np.nan_to_num(basis.T @ changes, nan=0.0, posinf=0.0, neginf=0.0)
    scale = np.clip(np.abs(np.diag(whitened)), 1e-4, None) ** -0.5
    eigenvalues, vectors = np.linalg.eigh(symmetric(whitened) * np.outer(scale, scale))
    # One-sided differences cannot resolve small eigenvalues, so they must not stretch the basis far.
    lengths = np.maximum(np.abs(eigenvalues), 1e-8 if central else 1e-5) ** -0.5
    settled = central and lengths.max() < 10 and scale.max() < 30 and scale.min() > 1 / 10
    return _Curvature((basis * scale) @ vectors * lengths, bool(eigenvalues[0] > 1e-8), bool(settled))


def _leave_saddle(objective: Objective, here: Point, direction: np.ndarray) -> Point:
    """The highest of a few points along a direction that curves upward."""
    positions = here.position + np.outer([1, -1, 0.1, -0.1], direction)
    values = np.nan_to_num(objective(positions)[0], nan=-np.inf)
    if values.max() <= here.value + _NOISY_TOLERANCE:
        return here
    there = evaluate(objective, positions[values.argmax()])
    return there if there.finite else here


def _conclude(objective: Objective, here: Point, basis: np.ndarray) -> Optimum:
    """Accept a stationary point if its Hessian also predicts the gradient a little farther away."""
    direction, error = _worst_direction(objective, here, basis)
    if error > 0.3:
        found = _classify(objective, here, basis, direction)
        # A Hessian that jumps, as that of Huber's loss does, errs by its own size at the most.
        if found.status != "failed" or error > 3:
            return found
    # On a plateau, rounding can leave the gradient a zero, with a huge standard error and a cliff behind it.
    move = 0.3 * basis @ _widest(basis)
    falls = here.value - objective(here.position + np.array([move, -move]))[0]
    if falls.max() > 2 and (found := _classify(objective, here, basis, move)).status == "receding":
        return found
    root = dual_of(basis)
    newton_step = basis @ (here.gradient @ basis)
    return Optimum(here.position + newton_step, here.value, root.T @ root, basis, "interior")


def _widest(basis: np.ndarray) -> np.ndarray:
    """The whitened unit vector that moves the least certain coordinate most."""
    row = basis[np.linalg.norm(basis, axis=1).argmax()]
    return row / np.linalg.norm(row)


def _worst_direction(objective: Objective, here: Point, basis: np.ndarray) -> tuple[np.ndarray, float]:
    """The direction in which a quadratic predicts the gradient worst, ten steps away, and by what share."""
    step = 10 * _step_length(here)
    mixture = np.vstack([np.random.default_rng(0).standard_normal((2, len(basis))), _widest(basis)])
    moves = np.vstack([mixture, -mixture])
    values, gradients = objective(here.position + step * moves @ basis.T)
    errors = (gradients - here.gradient) @ basis / step + moves
    sizes = np.linalg.norm(errors, axis=1)
    if np.isfinite(values).all() and np.isfinite(sizes).all():
        worst = errors[sizes.argmax()]
        return basis @ worst / max(sizes.max(), 1e-300), float(np.abs(worst).max())
    longest = np.linalg.norm(basis, axis=0).argmax()
    return basis[:, longest], np.inf


def _classify(objective: Objective, here: Point, basis: np.ndarray, direction: np.ndarray) -> Optimum:
    """Tell what is wrong at a point from how the objective falls along a few lines through it."""

    def fall(move: np.ndarray) -> float:
        value = objective((here.position + move)[None])[0][0]
        return here.value - value if np.isfinite(value) else np.inf

    def reach(line: np.ndarray) -> float:
        """The multiple of `line` at which the objective has fallen by 1/2; infinite if it never does."""
        short, long = 1e-12, 1e3 * (1 + np.abs(here.position).max()) / np.abs(line).max()
        if fall(long * line) < 0.5:
            return np.inf
        while long > 1.5 * short:
            middle = np.sqrt(short * long)
            short, long = (middle, long) if fall(middle * line) < 0.5 else (short, middle)
        return long

    # Separation always shows along the position itself, or along the few coordinates that have run off.
    far = np.argsort(-np.abs(here.position))[:5]
    # So far out, a density may have lost its digits, and then how it falls tells nothing.
    if abs(here.position[far[0]]) > 15 and 1e-3 < abs(fall(1e-11 * here.position)) < np.inf:
        return _unproved(here, basis, "receding", np.eye(len(basis))[far[0]] * here.position)
    outward = [here.position, *(np.eye(len(basis))[far] * here.position)]
    longest = basis[:, np.linalg.norm(basis, axis=0).argmax()]
    for line in [*outward[1:], direction, -direction, longest, -longest, outward[0]]:
        if not line.any() or not np.isfinite(line).all():
            continue
        back = reach(-line)
        if back == np.inf:
            continue
        # Far ahead, a density may lose all its digits. Then it is enough that the way here was a plateau's.
        levels_off = (fall(back * line / 2) < 0.002 and fall(2 * back * line) < 0.1) or (
            fall(back * line / 4) < 0.01 and fall(-back * line / 2) < 0.04 * fall(-back * line) < np.inf
        )
        at_edge = fall(1e-4 * back * line) == np.inf and np.isfinite(fall(-back * line))
        if levels_off or at_edge:
            return _unproved(here, basis, "receding", back * line)

    for line in (direction, longest):
        length = min(reach(line), reach(-line)) if line.any() else np.inf
        if length == np.inf:
            return _unproved(here, basis, "flat", line)
        move = length * line
        # A smooth peak falls with the square of the distance, a corner faster, and a ridge more slowly.
        ratio = 1e6 * (fall(1e-3 * move) + fall(-1e-3 * move)) / (fall(move) + fall(-move))
        if ratio > 3 or ratio < 0.05:
            return _unproved(here, basis, "kink" if ratio > 3 else "flat", move)
    return _unproved(here, basis, "failed", direction)


def _unproved(here: Point, basis: np.ndarray, status: Status, direction: np.ndarray | None) -> Optimum:
    return Optimum(here.position, here.value, np.full_like(basis, np.nan), basis, status, direction)
