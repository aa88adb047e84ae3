"""Look for other modes, and tell which mode each draw belongs to."""

from collections.abc import Iterable, Sequence

import numpy as np

from sandwich_stan.stats.ascent import Objective, Point, climb, evaluate
from sandwich_stan.stats.derivatives import dual_of
from sandwich_stan.stats.optimum import Optimum, maximize

# A mode whose log mass is this far below the largest holds too few draws to matter.
NEGLIGIBLE_LOG_MASS = 8.0


def dispersed_starts(
    objective: Objective, mode: Optimum, rows: int, count: int, rng: np.random.Generator
) -> list[Point]:
    """Starts in the support: the mode's mirror image, then Stan's own kind and far-flung ones in turn.

    The far-flung starts are as uncertain as one row would leave the parameters, whatever their units.
    """
    size = len(mode.point)
    starts = []
    for index in range(count):
        if index == 0:
            position = -mode.point
        elif index % 2:
            position = rng.uniform(-2, 2, size)
        else:
            position = mode.point + mode.basis @ rng.standard_normal(size) * np.sqrt(rows / size) * 2
        for _ in range(12):
            start = evaluate(objective, position)
            if start.finite and mode.value - start.value < 100 * rows:
                starts.append(start)
                break
            position = mode.point + (position - mode.point) / 3
    return starts


def find_modes(
    objective: Objective,
    known: Sequence[Optimum],
    starts: Iterable[np.ndarray | Point],
    *,
    minor: bool = False,
) -> list[Optimum]:
    """The known interior modes and those reached from `starts`, heaviest first.

    Modes of negligible mass are left out, unless `minor`.
    A climb ends as soon as it is in a known mode's bowl, or levels off far below the best one, so a start
    that finds nothing new is cheap.
    """
    modes, basis = list(known), known[0].basis
    roots = [dual_of(mode.basis) for mode in modes]

    def in_known_bowl(point: Point) -> bool:
        return any(_in_bowl(point, mode, root) for mode, root in zip(modes, roots, strict=True))

    def far_below(point: Point) -> bool:
        return not minor and point.value < max(m.value for m in modes) - 3 * NEGLIGIBLE_LOG_MASS - len(basis)

    def is_decided(point: Point) -> bool:
        levelled = np.linalg.norm(point.gradient @ basis) < 2
        return in_known_bowl(point) or bool(levelled and far_below(point))

    for start in starts:
        end = climb(objective, start, basis, tolerance=0.05, steps=30 + 2 * len(basis), stop=is_decided)
        if not end.finite or in_known_bowl(end) or far_below(end):
            continue
        found = maximize(objective, end.position)
        if found.interior and all(distances(found.point[None], mode)[0] > 0.1 for mode in modes):
            modes.append(found)
            roots.append(dual_of(found.basis))
    modes.sort(key=log_mass, reverse=True)
    return [mode for mode in modes if minor or log_mass(mode) > log_mass(modes[0]) - NEGLIGIBLE_LOG_MASS]


def log_mass(mode: Optimum) -> float:
    """Laplace's approximation to the log of a mode's mass, up to a constant."""
    return mode.value + float(np.linalg.slogdet(mode.basis)[1])


def distances(points: np.ndarray, mode: Optimum) -> np.ndarray:
    """How many standard errors each of `points` (k, d) is from the mode."""
    return np.linalg.norm((points - mode.point) @ dual_of(mode.basis).T, axis=1)


def nearest_mode(points: np.ndarray, modes: Sequence[Optimum]) -> np.ndarray:
    """For each of `points` (k, d), the index of the mode whose normal approximation is highest there."""
    heights = [mode.value - distances(points, mode) ** 2 / 2 for mode in modes]
    return np.argmax(heights, axis=0)


def _in_bowl(point: Point, mode: Optimum, root: np.ndarray) -> bool:
    """Whether the mode's quadratic predicts both the value and the gradient at `point`."""
    offset = root @ (point.position - mode.point)
    distance = np.linalg.norm(offset)
    value_error = abs(mode.value - point.value - distance**2 / 2)
    gradient_error = np.linalg.norm(point.gradient @ mode.basis + offset)
    return bool(value_error < 0.02 + 0.15 * distance**2 and gradient_error < 0.1 + 0.4 * distance)
