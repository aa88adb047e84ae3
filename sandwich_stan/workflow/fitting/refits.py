"""The bootstrap's refits: maxima of the likelihood under random weights, on any executor."""

import math
import time
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from sandwich_stan.results.estimate import SandwichEstimate
from sandwich_stan.stats.ascent import Objective, Point, climb
from sandwich_stan.stats.derivatives import dual_of
from sandwich_stan.stats.design import Design
from sandwich_stan.stats.optimum import Optimum, maximize
from sandwich_stan.workflow.program.job import Job
from sandwich_stan.workflow.program.model import Model
from sandwich_stan.workflow.running import executors
from sandwich_stan.workflow.running.checkpoint import Checkpoint
from sandwich_stan.workflow.running.optima import likelihood_of
from sandwich_stan.workflow.running.options import random_stream

# A refit's last step is shorter than this many sandwich standard errors, and errs by a small share of that.
_LAST_STEP = 0.02
# A coordinate that moved this many standard errors must lose this much likelihood in one more. 1/2 is usual.
_FAR, _LEAST_FALL = 2.0, 0.1
# The likelihood is nearly quadratic if, this many sandwich standard errors out, it errs by under this factor.
_REACH, _MISFIT = 2.5, 1.6
# Every task opens the model, so it should run for this many seconds, and for this many refits.
_TASK_SECONDS, _TASK_REFITS = 2.0, 30


@dataclass(frozen=True)
class Refits:
    """What every refit needs. Refit number i depends on nothing else, so any executor gives the same."""

    job: Job
    design: Design
    mle: Optimum
    pulls: np.ndarray  # (n, d): how far a unit of weight on each row moves the maximum, to first order.
    tolerance: float  # In the model's standard errors.
    nearly_quadratic: bool  # Otherwise a short step proves nothing: it may be on a plateau, beside a bound.

    def weights(self, index: int) -> np.ndarray:
        return self.design.draw_weights(random_stream(self.job.seed, f"refit {index}"))

    def run(self, model: Model, index: int) -> list[float] | None:
        """The maximum under this refit's weights, or None if there is none."""
        weights = self.weights(index)
        objective = likelihood_of(model, weights)
        if self.nearly_quadratic:
            # Unlike a matrix product's, this sum does not depend on how many threads the process has.
            start = self.mle.point + np.einsum("i,ij->j", weights, self.pulls)
            end = climb(objective, start, self.mle.basis, tolerance=self.tolerance)
            if end.last_step is not None and not self._levels_off(objective, end):
                return (end.position + end.last_step).tolist()
        found = maximize(objective, self.mle.point, self.mle.basis)
        return found.point.tolist() if found.interior else None

    def _levels_off(self, objective: Objective, end: Point) -> bool:
        """The gradient also vanishes toward a boundary, so look beyond each coordinate that went far."""
        errors = np.linalg.norm(self.mle.basis, axis=1)
        moves = (end.position - self.mle.point) / errors
        steps = np.diag(np.sign(moves) * errors)[np.abs(moves) > _FAR]
        return bool(len(steps)) and bool((objective(end.position + steps)[0] > end.value - _LEAST_FALL).any())


def plan_refits(model: Model, design: Design, mle: Optimum, estimate: SandwichEstimate) -> Refits:
    weights, covariance = design.weighted(np.ones(design.rows)), estimate.sandwich_covariance
    scores = np.asarray(estimate.scores) / np.where(weights > 0, weights, 1.0)[:, None]
    narrowest = np.sqrt(np.min(np.diag(covariance) / np.diag(estimate.model_covariance)))
    return Refits(
        model.job,
        design,
        mle,
        pulls=scores @ (mle.basis @ mle.basis.T),
        tolerance=_LAST_STEP * min(narrowest, 1.0),
        nearly_quadratic=_is_nearly_quadratic(likelihood_of(model, design.weights), mle, covariance),
    )


def _is_nearly_quadratic(objective: Objective, mle: Optimum, covariance: np.ndarray) -> bool:
    """Whether the Hessian predicts the fall as far as refits will take each coordinate, either way."""
    moves = _REACH * covariance / np.sqrt(np.diag(covariance))[:, None]
    moves = np.vstack([moves, -moves])
    predicted = np.square(moves @ dual_of(mle.basis).T).sum(axis=1) / 2
    falls = mle.value - objective(mle.point + moves)[0]
    return bool(((falls > predicted / _MISFIT) & (falls < predicted * _MISFIT)).all())


def run_refits(
    refits: Refits, model: Model, draws: int, executor: Executor | None, saved: Checkpoint, show: bool | None
) -> None:
    """Add the refits that `saved` lacks. The first runs here, to tell how many make a task."""
    missing = [index for index in range(draws) if str(index) not in saved.results]
    if not missing:
        return
    began = time.perf_counter()
    saved.add({str(missing[0]): refits.run(model, missing[0])})
    size, missing = max(_TASK_REFITS, _TASK_SECONDS / (time.perf_counter() - began)), missing[1:]
    count = max(executors.local_cores(), math.ceil(len(missing) / size))
    tasks = [(part, (refits, part)) for part in (missing[start::count] for start in range(count)) if part]
    with (
        executors.or_local_threads(executor) as pool,
        executors.progress_bar("Refits", draws - len(missing), draws, show) as advance,
    ):

        def receive(part: list[int], points: list[Any]) -> None:
            saved.add(dict(zip(map(str, part), points, strict=True)))
            advance(len(part))

        executors.run_tasks(pool, _run_task, tasks, len(tasks), receive)


def _run_task(refits: Refits, indices: list[int]) -> list[list[float] | None]:
    with refits.job.rebuilt().open(alone=True) as model:
        return [refits.run(model, index) for index in indices]
