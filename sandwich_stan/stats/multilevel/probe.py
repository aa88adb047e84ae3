"""Questions about a model's structure, answered by moving its parameters at one ordinary point."""

from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from sandwich_stan.errors import EstimationError
from sandwich_stan.stats.derivatives import slopes
from sandwich_stan.stats.labels import Codes
from sandwich_stan.stats.likelihood import Array, Likelihood, Mask
from sandwich_stan.stats.multilevel.sparsity import Footprint, Partition, connect, footprint

# Small values come first, since large ones saturate a link function and hide what moves it.
_SCALES = (0.1, 0.01, 1e-3, 1e-4, 1e-6, *[1.0] * 10, *[2.0] * 30)


class Hierarchy(Likelihood, Protocol):
    """A model that also shows the prior terms that tie its parameters together."""

    @property
    def owners(self) -> Sequence[str]:
        """The parameter that owns each coordinate."""

    @property
    def labels(self) -> Sequence[str]:
        """The columns of `constrain`, such as "b[3]"."""

    def summed_terms(self, points: Array, group_of_row: Codes, groups: int) -> Array:
        """The rows' terms added up within groups (k, groups). A row of group -1 is left out."""

    def group_terms(self, points: Array) -> Array:
        """Prior terms (k, m), element by element, without Jacobians."""

    def constrain(self, points: Array) -> Array:
        """The parameters (k, p) on their own scale."""


class Probe:
    """A model, a point where it is finite, and a step in each coordinate that keeps it so."""

    def __init__(self, model: Hierarchy, rows: int) -> None:
        self.model, self.rows = model, rows
        self._rng = np.random.default_rng(0)
        self._footprints: dict[str, Footprint] = {}
        owners = np.array(model.owners)
        self.coordinates = {name: np.flatnonzero(owners == name) for name in dict.fromkeys(model.owners)}
        for scale in _SCALES:
            signs = self._rng.choice([-1.0, 1.0], model.dimension)
            self.point = scale * signs * self._rng.uniform(0.3, 1.0, model.dimension)
            self.steps = scale * self._rng.uniform(0.02, 0.1, model.dimension)
            both = np.array([self.point, self.point + self.steps])
            values, gradients = model.log_density(both)
            if np.isfinite(values).all() and np.isfinite(gradients).all():
                break
        else:
            raise EstimationError(
                f"The log density is not finite at any of {len(_SCALES)} random points, so the program's "
                "groups cannot be found. Declare the bounds that its distributions need on its parameters."
            )
        self.base = self.terms(self.point[None])[0]

    def terms(self, points: Array) -> Array:
        """The rows' terms, and then the prior's: (k, n + m)."""
        return np.hstack([self.model.terms(points), self.model.group_terms(points)])

    def joined(self, names: Sequence[str]) -> Codes:
        """The coordinates of several parameters, in the order given."""
        return np.concatenate([np.zeros(0, dtype=np.int64), *(self.coordinates[name] for name in names)])

    def stepped(self, coordinates: Codes, start: Array | None = None) -> Array:
        point = (self.point if start is None else start).copy()
        point[coordinates] += self.steps[coordinates]
        return point

    def footprint(self, name: str) -> Footprint:
        """Which rows and prior terms move with each of a parameter's coordinates."""
        if name not in self._footprints:
            self._footprints[name] = footprint(self.terms, self.point, self.steps, self.coordinates[name])
        return self._footprints[name]

    def moved_by(self, name: str) -> Mask:
        """Which rows and prior terms (n + m,) move with a parameter."""
        return self.terms(self.stepped(self.coordinates[name])[None])[0] != self.base

    def partition(self, names: Sequence[str], clusters: Codes | None = None) -> Partition:
        """The finest groups of rows such that each value of these parameters stays within one."""
        shape = (self.model.dimension, self.rows, len(self.base) - self.rows)
        return connect([self.footprint(name) for name in names], self.joined(names), shape, clusters)

    def separates(self, name: str) -> bool:
        """Whether a parameter falls into groups that neither a row nor the prior ties together."""
        own = self.coordinates[name]
        group = self.partition([name]).of_coordinate[own]
        if 2 * np.bincount(group).max() > len(own):
            return False
        # Fixed priors, such as a random walk's, are not among the terms. They show in the gradient.
        halves = self._rng.random((6, group.max() + 1))[:, group] < 0.5
        gradients = self.model.log_density(np.array([self.point, *(self.stepped(own[x]) for x in halves)]))[1]
        return bool((np.isclose(gradients[1:, own], gradients[0, own], rtol=1e-11, atol=0) | halves).all())

    def tied_levels(self, name: str) -> Codes | None:
        """Each row's level (n,), if the rows read one element each of a parameter that does not separate.

        That is so under a sum-to-zero constraint. Rows of one level respond in proportion to any move.
        """
        own = self.coordinates[name]
        moves = np.zeros((self.model.dimension, 3))
        moves[own] = self.steps[own, None] * self._rng.normal(size=(len(own), 3))
        changes = slopes(self.model.terms, self.point, moves, 0.01)
        lengths = np.copysign(np.linalg.norm(changes, axis=1), changes[:, 0])
        if not (np.isfinite(lengths) & (lengths != 0)).all():
            return None
        directions = changes / lengths[:, None]
        order = np.argsort(directions[:, 1])
        levels = np.empty(self.rows, dtype=np.int64)
        levels[order] = np.append(0, np.cumsum(np.abs(np.diff(directions[order], axis=0)).max(axis=1) > 1e-4))
        # Rounding may strand a row whose term hardly moves.
        return levels if levels.max() < 1.1 * len(self.columns_of(name)) else None

    def prior_gradient(self, points: Array) -> Array:
        return self.model.log_density(points, power=0.0)[1]

    @cached_property
    def prior_curvature(self) -> Array:
        """Minus the change (d,) in the prior's gradient for each unit of a step in all coordinates."""
        before, after = self.prior_gradient(np.array([self.point, self.point + self.steps]))
        return (before - after) / self.steps

    def idle(self, candidates: Codes, zeroed: Codes, watched: Mask) -> Codes:
        """The candidates that move no `watched` term (n + m,) while the `zeroed` coordinates are 0.

        These act only through the zeroed values: they are their scales, correlations or prior means.
        """
        start = self.point.copy()
        start[zeroed] = 0.0
        base = self.terms(start[None])[0]
        still = [
            (self.terms(self.stepped(np.array([each]), start)[None])[0] == base)[watched].all()
            for each in candidates
        ]
        return candidates[np.array(still, dtype=bool)]

    def columns_of(self, name: str) -> Codes:
        """A parameter's columns in `constrain`'s result."""
        return np.flatnonzero([label.partition("[")[0] == name for label in self.model.labels])
