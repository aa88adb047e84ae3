"""`bootstrap`: the weighted likelihood bootstrap, a second opinion that needs no normal approximation."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from sandwich_stan.errors import EstimationError
from sandwich_stan.results.bootstrap import BootstrapFit
from sandwich_stan.stats import calibration
from sandwich_stan.stats.ascent import Objective, Point, climb
from sandwich_stan.stats.design import Design
from sandwich_stan.stats.doubts import bootstrap_doubts
from sandwich_stan.stats.optimum import Optimum, maximize
from sandwich_stan.workflow import executors
from sandwich_stan.workflow.analysis import begin, deliver
from sandwich_stan.workflow.checkpoint import Checkpoint
from sandwich_stan.workflow.estimation import estimate_at
from sandwich_stan.workflow.evaluator import draw_set
from sandwich_stan.workflow.job import Job, prepare
from sandwich_stan.workflow.model import Model
from sandwich_stan.workflow.optima import find_mle, likelihood_of
from sandwich_stan.workflow.options import Options, choose_seed, random_stream
from sandwich_stan.workflow.structure import refuse_optimize

# In sandwich standard errors. Far below the Monte Carlo error of any number of refits.
_TOLERANCE = 2e-3
# A coordinate that moved so many standard errors must lose this much likelihood in one more, where 1/2 is
# usual.
_FAR, _LEAST_FALL = 2.0, 0.01
# Every task opens the model, so it should run several times as long as that takes, and for this long.
_TASK_SECONDS, _TASK_OPENINGS = 2.0, 10


@dataclass(frozen=True)
class _Refits:
    """What every refit needs. Refit number i depends on nothing else, so any executor gives the same."""

    job: Job
    design: Design
    mle: Optimum
    tolerance: float

    def run(self, model: Model, index: int) -> list[float] | None:
        """The maximum under this refit's weights, or None if there is none."""
        weights = self.design.draw_weights(random_stream(self.job.seed, f"refit {index}"))
        objective = likelihood_of(model, weights)
        end = climb(objective, self.mle.point, self.mle.basis, tolerance=self.tolerance)
        if end.converged and not self._levels_off(objective, end):
            return end.position.tolist()
        found = maximize(objective, end.position if end.finite else self.mle.point, self.mle.basis)
        return found.point.tolist() if found.interior else None

    def _levels_off(self, objective: Objective, end: Point) -> bool:
        """The gradient also vanishes toward a boundary, so look beyond each coordinate that went far."""
        errors = np.linalg.norm(self.mle.basis, axis=1)
        moves = (end.position - self.mle.point) / errors
        steps = np.diag(np.sign(moves) * errors)[np.abs(moves) > _FAR]
        return bool(len(steps)) and bool((objective(end.position + steps)[0] > end.value - _LEAST_FALL).any())


def bootstrap(
    program: Any,
    data: Any,
    *,
    draws: int = 1000,
    cluster: Any = None,
    lags: int | str | None = None,
    time: Any = None,
    weights: Any = None,
    strata: Any = None,
    frequency: Any = None,
    correction: str = "auto",
    root: str = "principal",
    likelihood: str | int | Sequence[int] | None = None,
    include_paths: Any = None,
    user_header: str | PathLike[str] | None = None,
    seed: int | None = None,
    executor: Executor | None = None,
    checkpoint: str | PathLike[str] | None = None,
    show_progress: bool | None = None,
) -> BootstrapFit:
    """Maximize the likelihood `draws` times, with random weights on the units and without the prior.

    The refits run on `executor`, or on all local cores. With `checkpoint`, a path, they are saved as they
    finish, and the same call resumes. `correction` applies to the sandwich that the result is set beside.
    The other options are those of `sample`.
    """
    options = Options(
        cluster=cluster,
        lags=lags,
        time=time,
        weights=weights,
        strata=strata,
        frequency=frequency,
        correction=correction,
        root=root,
    )
    draws = executors.check_count("draws", draws, 2)
    executors.check_executor(executor)
    saved = Checkpoint(checkpoint)
    seed = choose_seed(saved.seed if seed is None else seed)
    job = prepare(
        program, data, likelihood=likelihood, include_paths=include_paths, user_header=user_header, seed=seed
    )
    return deliver(_bootstrap(job, options, draws, executor, saved, show_progress))


def _bootstrap(
    job: Job, options: Options, draws: int, executor: Executor | None, saved: Checkpoint, show: bool | None
) -> BootstrapFit:
    began = time.perf_counter()
    with job.open() as model:
        opening = time.perf_counter() - began
        analysis = begin(model, options)
        if analysis.structure is not None:
            refuse_optimize(analysis.structure)
        design = analysis.design
        maxima = find_mle(model, design.weights)
        estimate = estimate_at(analysis, maxima)
        narrowest = np.sqrt(
            np.min(np.diag(estimate.sandwich_covariance) / np.diag(estimate.model_covariance))
        )
        refits = _Refits(job, design, maxima[0], _TOLERANCE * narrowest)
        first_weights = design.draw_weights(random_stream(job.seed, "refit 0"))
        saved.claim(job.seed, "bootstrap", job.source, job.values, model.likelihood_statements, first_weights)
        _run(refits, model, draws, executor, saved, show, max(_TASK_SECONDS, _TASK_OPENINGS * opening))

        found = [saved.results[str(index)] for index in range(draws)]
        points = np.array([point for point in found if point is not None])
        if len(points) < 2:
            raise EstimationError(
                f"{draws - len(points):,} of {draws:,} refits found no maximum, so the likelihood's own is "
                "fragile. Use sample(), where the prior holds the parameters."
            )
        notes = []
        if estimate.model_based:
            # Reweighting a unit cannot move a parameter that it alone decides, which would get no spread.
            directions = calibration.model_based_directions(model, design, maxima[0])
            noise = random_stream(job.seed, "model-based").standard_normal((len(points), directions.shape[1]))
            points = points + noise @ directions.T
            notes.append("Parameters that rest on one unit have the model's own spread added.")
        if design.kind == "multiway":
            notes.append(
                "With multiway clusters the bootstrap is conservative, by up to a factor of 1.4 for two."
            )
        doubts = [*bootstrap_doubts(design, draws - len(points), draws), *estimate.warnings]
        return BootstrapFit(
            **analysis.fields(doubts, notes, "regular", draws=False),
            draws=draw_set(model, points[None], "bootstrap"),
            failed=draws - len(points),
            estimate=estimate,
            model_based=estimate.model_based,
        )


def _run(
    refits: _Refits,
    model: Model,
    draws: int,
    executor: Executor | None,
    saved: Checkpoint,
    show: bool | None,
    task_seconds: float,
) -> None:
    """Add the refits that `saved` lacks. The first runs here, to tell how many make a task."""
    missing = [index for index in range(draws) if str(index) not in saved.results]
    if not missing:
        return
    began = time.perf_counter()
    saved.add({str(missing[0]): refits.run(model, missing[0])})
    fitting, missing = time.perf_counter() - began, missing[1:]
    count = max(executors.local_cores(), math.ceil(len(missing) * fitting / task_seconds))
    tasks = [(part, (refits, part)) for part in (missing[start::count] for start in range(count)) if part]
    with (
        executors.or_local_threads(executor) as pool,
        executors.progress_bar("Refits", draws - len(missing), draws, show) as advance,
    ):

        def receive(part: list[int], points: list[Any]) -> None:
            saved.add(dict(zip(map(str, part), points, strict=True)))
            advance(len(part))

        executors.run_tasks(pool, _refit, tasks, len(tasks), receive)


def _refit(refits: _Refits, indices: list[int]) -> list[list[float] | None]:
    with refits.job.rebuilt().open() as model:
        return [refits.run(model, index) for index in indices]
