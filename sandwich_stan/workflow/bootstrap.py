"""`bootstrap`: the weighted likelihood bootstrap, a second opinion that needs no normal approximation."""

from collections.abc import Sequence
from concurrent.futures import Executor
from os import PathLike
from typing import Any

import numpy as np

from sandwich_stan.errors import EstimationError
from sandwich_stan.results.bootstrap import BootstrapFit
from sandwich_stan.stats import calibration
from sandwich_stan.stats.doubts import bootstrap_doubts
from sandwich_stan.workflow.fitting.analysis import begin, deliver
from sandwich_stan.workflow.fitting.estimation import estimate_at
from sandwich_stan.workflow.fitting.evaluator import draw_set
from sandwich_stan.workflow.fitting.refits import plan_refits, run_refits
from sandwich_stan.workflow.fitting.structure import refuse_optimize
from sandwich_stan.workflow.program.job import Job, prepare
from sandwich_stan.workflow.running import executors
from sandwich_stan.workflow.running.checkpoint import Checkpoint
from sandwich_stan.workflow.running.optima import find_mle
from sandwich_stan.workflow.running.options import Options, choose_seed, random_stream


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
    options = Options(cluster, lags, time, weights, strata, frequency, correction, root)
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
    with job.open() as model:
        analysis = begin(model, options)
        if analysis.structure is not None:
            refuse_optimize(analysis.structure)
        design = analysis.design
        maxima = find_mle(model, design.weights)
        estimate = estimate_at(analysis, maxima)
        refits = plan_refits(model, design, maxima[0], estimate)
        work = (job.source, job.values, model.likelihood_statements, refits.weights(0))
        saved.claim(job.seed, "bootstrap", *work)
        run_refits(refits, model, draws, executor, saved, show)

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
