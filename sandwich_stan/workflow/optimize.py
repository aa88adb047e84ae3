"""`optimize`: the maximum likelihood estimate and its sandwich, with no sampling."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from os import PathLike
from typing import Any

import numpy as np

from sandwich_stan.engine import runs
from sandwich_stan.errors import OptionError
from sandwich_stan.results.estimate import SandwichEstimate
from sandwich_stan.workflow.fitting.analysis import Analysis, begin, deliver
from sandwich_stan.workflow.fitting.estimation import estimate_at
from sandwich_stan.workflow.fitting.structure import refuse_optimize
from sandwich_stan.workflow.program.job import Job, prepare
from sandwich_stan.workflow.program.model import Model
from sandwich_stan.workflow.running.optima import find_mle
from sandwich_stan.workflow.running.options import Options, choose_seed
from sandwich_stan.workflow.running.progress import stage

# From Stan's usual starts, in (-2, 2), L-BFGS often overflows a regression with a log link, and gives up.
_RADIUS = 0.1


def optimize(
    program: Any,
    data: Any,
    *,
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
    inits: Mapping[str, Any] | str | PathLike[str] | float | None = None,
    show_progress: bool | None = None,
) -> SandwichEstimate:
    """Maximize the likelihood, with the prior left out, and give its sandwich standard errors.

    `program` is a path, a CmdStanModel or a bundled program's name, and `data` a mapping or a data file.
    `inits` is CmdStanPy's. The seed is 0 unless given, so the same call gives the same result.
    The other options are those of `sample`.
    """
    options = Options(cluster, lags, time, weights, strata, frequency, correction, root)
    seed = choose_seed(0 if seed is None else seed)
    job = prepare(
        program, data, likelihood=likelihood, include_paths=include_paths, user_header=user_header, seed=seed
    )
    with ExitStack() as stack:
        with stage("Maximizing the likelihood", show_progress):
            analysis, start = _open_beside_cmdstan(stack, job, options, inits)
            maxima = find_mle(analysis.model, analysis.design.weights, start)
        with stage("Computing the scores and their variance", show_progress):
            return deliver(estimate_at(analysis, maxima))


def _open_beside_cmdstan(
    stack: ExitStack, job: Job, options: Options, inits: Any
) -> tuple[Analysis, list[np.ndarray]]:
    """Open the model while CmdStan's L-BFGS finds a start, which it may fail to do.

    CmdStan runs in this thread, since an interrupt reaches no other.
    """

    def open_model() -> Analysis:
        analysis = begin(stack.enter_context(job.open()), options)
        if analysis.structure is not None:
            refuse_optimize(analysis.structure)
        return analysis

    build, values = job.build, job.stan_data(prior=False)  # Opening may change the job's build.
    with ThreadPoolExecutor(1) as thread:
        opening = thread.submit(open_model)
        if job.plan.hierarchical or job.plan.scaled:
            opening.result()  # L-BFGS would take all its iterations over a program that is then refused.
        found = runs.optimize(
            build, values, jacobian=False, seed=job.seed, inits=_RADIUS if inits is None else inits
        )
        analysis = opening.result()
    if found is None and inits is not None:
        raise OptionError(
            "CmdStan's optimizer could not start from inits. Give a mapping from parameters to values that "
            "keep their constraints and have a positive likelihood, or leave inits out."
        )
    return analysis, [] if found is None else [_point(analysis.model, found)]


def _point(model: Model, found: Mapping[str, np.ndarray]) -> np.ndarray:
    values = {name: found.get(name, np.empty(model.shapes[name]))[None] for name in model.parameters}
    return model.unconstrain(model.flatten(values))[0]
