"""Coordinates for unit vectors that have no direction to spare.

Stan gives a unit vector of length k as many unconstrained coordinates. No likelihood depends on their norm,
so it has no single maximum. Here each gets the k - 1 coordinates of a stereographic projection instead.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sandwich_stan.engine.worker import Instance, Worker

if TYPE_CHECKING:
    from sandwich_stan.workflow.program.model import Model


def open_instance(worker: Worker, overrides: Mapping[str, Any], source: str) -> Instance:
    instance = worker.instance(overrides)
    spheres = _find_spheres(instance) if "unit_vector" in source else []
    return OnSpheres(instance, spheres) if spheres else instance


def has_unit_vectors(model: "Model") -> bool:
    return "unit_vector" in model.job.source and isinstance(model.instance(), OnSpheres)


class OnSpheres(Instance):
    """An instance whose points lack the last of Stan's coordinates in each of `spheres`."""

    def __init__(self, stan: Instance, spheres: list[slice]) -> None:
        self._stan, self._spheres = stan, spheres
        self._kept = np.delete(np.arange(stan.dimension), [sphere.stop - 1 for sphere in spheres])
        self.dimension, self.variables, self.last_failure = len(self._kept), stan.variables, ""

    def close(self) -> None:
        self._stan.close()

    def unconstrained_names(self) -> list[str]:
        names = self._stan.unconstrained_names()
        return [names[index] for index in self._kept]

    def log_density(
        self, points: ArrayLike, *, jacobian: bool, constants: bool = False, gradient: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        padded, lifted = self._lift(points)
        values, gradients = self._stan.log_density(
            lifted, jacobian=jacobian, constants=constants, gradient=gradient
        )
        self.last_failure = self._stan.last_failure
        for sphere in self._spheres:
            plane, size = padded[:, sphere], sphere.stop - sphere.start - 1
            scale = 2 / (1 + (plane**2).sum(axis=1, keepdims=True))
            values = values + jacobian * size * np.log(scale[:, 0])
            if gradient:
                turned = _reflect(gradients[:, sphere])
                along = (turned * plane).sum(axis=1, keepdims=True) + turned[:, -1:]
                gradients[:, sphere] = scale * (turned - (scale * along + jacobian * size) * plane)
        return values, gradients[:, self._kept] if gradient else gradients

    def write(self, points: ArrayLike, variables: Sequence[str], seed: int = 0) -> np.ndarray:
        columns = self._stan.write(self._lift(points)[1], variables, seed)
        self.last_failure = self._stan.last_failure
        return columns

    def unconstrain(self, values: ArrayLike) -> np.ndarray:
        points = self._stan.unconstrain(values)
        self.last_failure = self._stan.last_failure
        for sphere in self._spheres:
            turned = _reflect(points[:, sphere])
            points[:, sphere] = turned / (1 + turned[:, -1:])
        return points[:, self._kept]

    def _lift(self, points: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The points with a zero for each missing coordinate, and as Stan's points."""
        given = np.asarray(points)
        padded = np.zeros((len(given), self._stan.dimension))
        padded[:, self._kept] = given
        lifted = padded.copy()
        for sphere in self._spheres:
            scale = 2 / (1 + (padded[:, sphere] ** 2).sum(axis=1, keepdims=True))
            lifted[:, sphere] = _reflect(np.hstack([scale * padded[:, sphere][:, :-1], scale - 1]))
        return padded, lifted


def _reflect(vectors: np.ndarray) -> np.ndarray:
    """Swap the last axis with an odd direction. The projection distorts what lies opposite that direction,
    so it should not be an axis or a diagonal, along which true values often lie."""
    centre = np.sqrt(np.arange(2.0, vectors.shape[1] + 2))[::-1]
    normal = centre / np.linalg.norm(centre) - np.eye(len(centre))[-1]
    return vectors - 2 * np.outer(vectors @ normal, normal) / (normal @ normal)


def _find_spheres(instance: Instance) -> list[slice]:
    """Runs of coordinates that come back from the constrained scale all divided by their norm."""
    point = np.random.default_rng(0).uniform(0.01, 0.02, instance.dimension)
    parameters = [name for name, variable in instance.variables.items() if variable.block == 0]
    ratios = point / instance.unconstrain(instance.write(point[None], parameters))[0]
    starts = [0, *(1 + np.flatnonzero(~np.isclose(ratios[1:], ratios[:-1], rtol=1e-9, atol=0)))]
    runs = [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(point)], strict=True)]
    return [
        run
        for run in runs
        if run.stop - run.start > 1 and np.isclose(ratios[run.start], np.linalg.norm(point[run]), rtol=1e-9)
    ]
