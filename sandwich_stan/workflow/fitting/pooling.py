"""A simulator's pseudo-true parameter: the maximum of the likelihood of many of its data sets, pooled."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from sandwich_stan.errors import EstimationError, OptionError
from sandwich_stan.stats import kinks
from sandwich_stan.stats.derivatives import jacobian, whitened_curvature, whitening
from sandwich_stan.stats.doubts import no_maximum
from sandwich_stan.stats.likelihood import gradients_of
from sandwich_stan.workflow.program.job import Job
from sandwich_stan.workflow.program.model import Model
from sandwich_stan.workflow.running.optima import search
from sandwich_stan.workflow.running.options import Options, resolve

# Sets that are open at once, for a start within about a third of one set's standard error.
PILOT_SETS = 8
# Newton's steps end at this length, in one set's standard errors. The error left is about its square.
_LAST_STEP = 0.15
_ROUNDS = 8
# So long a step also averages over kinks. It affects how fast the search ends, and not where.
_CURVATURE_STEP = 0.5


@dataclass(frozen=True)
class Probe:
    """A point at which every set is measured, the parameters that it stands for, and a basis."""

    point: np.ndarray
    parameters: np.ndarray
    basis: np.ndarray


def measure(make_job: Callable[[], Job], options: Options, probe: Probe) -> tuple[np.ndarray, np.ndarray]:
    """One set's whitened gradient and curvature of the log-likelihood."""
    with make_job().open(alone=True) as model:
        _check_same_scale(model, probe.point, probe.parameters)
        gradients = gradients_of(model, prior=False, weights=_weights(model, options))
        curvature = whitened_curvature(gradients, probe.point, probe.basis, _CURVATURE_STEP)
        return gradients(probe.point[None])[0] @ probe.basis, curvature


def find_truth(
    pilots: Iterable[Job],
    options: Options,
    measure_all: Callable[[Probe], list[tuple[np.ndarray, np.ndarray]]],
) -> tuple[np.ndarray, np.ndarray]:
    """The parameters' pseudo-true values and their Monte Carlo errors. `measure_all` measures every set."""
    with ExitStack() as stack:
        models = [stack.enter_context(job.open(alone=True)) for job in pilots]
        point, basis = _start(models, options)
        for _ in range(_ROUNDS):
            measured = measure_all(Probe(point, models[0].constrain(point[None])[0], basis))
            gradients, curvatures = (np.array(part) for part in zip(*measured, strict=True))
            try:
                inner = whitening(curvatures.mean(axis=0))
            except np.linalg.LinAlgError:
                break
            # Each set's own Newton step: their mean is the pooled one, and their spread gives its error.
            steps, basis = gradients @ inner, basis @ inner
            point = point + basis @ steps.mean(axis=0)
            if np.abs(steps.mean(axis=0) / steps.std(axis=0)).max() < _LAST_STEP:
                moves = steps @ (jacobian(models[0].constrain, point, basis) @ basis).T
                return models[0].constrain(point[None])[0], moves.std(axis=0, ddof=1) / np.sqrt(len(moves))
    raise not_found("the search for the maximum of their likelihood did not settle")


def _start(models: list[Model], options: Options) -> tuple[np.ndarray, np.ndarray]:
    origin = np.full(models[0].dimension, 0.3)
    for model in models:
        _check_same_scale(model, origin, models[0].constrain(origin[None])[0])
    weights = [_weights(model, options) for model in models]

    def objective(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = [m.log_density(points, prior=False, weights=w) for m, w in zip(models, weights, strict=True)]
        return np.mean([value for value, _ in found], axis=0), np.mean([slope for _, slope in found], axis=0)

    maxima = search(models[0], objective)
    if not maxima:
        raise not_found("their likelihood is zero at every start that was tried")
    best = max(maxima, key=lambda optimum: optimum.value)
    if best.status in ("receding", "flat"):
        raise not_found(no_maximum(models[0].coordinate_names, best))
    if best.interior:
        return best.point, best.basis
    return best.point, kinks.axis_basis(lambda points: objective(points)[0], best.point)


def _weights(model: Model, options: Options) -> np.ndarray | None:
    """The units play no part in a maximum, so a set whose units allow no sandwich is pooled with the rest."""
    return resolve(Options(weights=options.weights, frequency=options.frequency), model).weights


def _check_same_scale(model: Model, point: np.ndarray, parameters: np.ndarray) -> None:
    if model.dimension != len(point) or not np.allclose(model.constrain(point[None])[0], parameters, atol=0):
        raise OptionError(
            "The parameters' sizes or bounds change from one simulated data set to the next, so the sets "
            "cannot be pooled. Give truth=."
        )


def not_found(cause: str) -> EstimationError:
    return EstimationError(
        f"The pseudo-true parameter cannot be found from pooled data sets: {cause}. Give truth=."
    )
