"""`coverage`: how often each kind of interval holds the pseudo-true parameter, by simulation."""

import contextlib
import pickle
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from sandwich_stan.errors import DataError, EstimationError, OptionError, SandwichWarning
from sandwich_stan.reporting.labels import as_columns, element_labels, variable_of
from sandwich_stan.results.base import DEFAULT_PROB, tail_probabilities
from sandwich_stan.results.coverage import METHODS, CoverageStudy
from sandwich_stan.workflow.fitting import pooling
from sandwich_stan.workflow.fitting.adjustment import adjust_posterior, chain_doubts
from sandwich_stan.workflow.fitting.analysis import Analysis, begin
from sandwich_stan.workflow.fitting.posterior import learning_rate, sample_posterior
from sandwich_stan.workflow.program.job import Job, prepare
from sandwich_stan.workflow.program.model import Model
from sandwich_stan.workflow.running import executors
from sandwich_stan.workflow.running.checkpoint import Checkpoint
from sandwich_stan.workflow.running.options import Options, choose_seed, random_stream
from sandwich_stan.workflow.running.sampling import check_arguments

# The replications fill the cores, so each runs one chain.
_SAMPLER_DEFAULTS = {"chains": 1, "parallel_chains": 1}
# With so many sets, the pseudo-true value errs by a tenth of a standard error, which costs 0.1 in coverage.
_FEWEST_POOLED, _MOST_POOLED = 100, 1000
# Data sets that wait for a user's executor, whose size is unknown, may take this much memory.
_WAITING_BYTES = 200_000_000
# What one data set can bring about by chance, as with a stratum of one unit. It ends only that replication.
_REFUSALS = (DataError, OptionError, EstimationError)
# If the first so many data sets are all refused, the call itself is at fault.
_TRIED_SETS = 20


@dataclass(frozen=True)
class _Plan:
    """What is the same in every replication."""

    options: Options
    sampler: dict[str, Any]
    labels: list[str]
    prob: float


@dataclass(frozen=True)
class _Runner:
    """Simulates data sets in this process, so that `simulate` is never pickled, and hands them out."""

    job: Job
    simulate: Callable[[np.random.Generator], Any]
    pool: Executor
    ahead: int
    show_progress: bool | None

    def job_maker(self, purpose: str, index: int) -> Callable[[], Job]:
        """A picklable call that gives one data set's job, built on the machine that makes the call."""
        data = _data_set(self.simulate, self.job.seed, purpose, index)
        seed = int(random_stream(self.job.seed, f"seed of {purpose} {index}").integers(2**31))
        return partial(replace(self.job, data={}, values={}, layout=None, seed=seed).with_data, data)

    def run(
        self, purpose: str, count: int, saved: Checkpoint, task: Callable[..., Any], *shared: Any
    ) -> list[Any]:
        """The task's result for each of `count` data sets, from `saved` where that has it."""
        missing = [index for index in range(count) if str(index) not in saved.results]
        tasks = ((index, (self.job_maker(purpose, index), *shared)) for index in missing)
        title = f"{purpose.capitalize()}s"
        with executors.progress_bar(title, count - len(missing), count, self.show_progress) as advance:

            def receive(index: int, result: Any) -> None:
                saved.add({str(index): result})
                advance(1)

            executors.run_tasks(self.pool, task, tasks, self.ahead, receive)
        return [saved.results[str(index)] for index in range(count)]


def coverage(
    program: Any,
    simulate: Callable[[np.random.Generator], Any],
    truth: Mapping[str, Any] | pd.Series | None = None,
    replications: int = 200,
    *,
    prob: float = DEFAULT_PROB,
    cluster: Any = None,
    lags: int | str | None = None,
    time: Any = None,
    weights: Any = None,
    strata: Any = None,
    frequency: Any = None,
    likelihood: str | int | Sequence[int] | None = None,
    include_paths: Any = None,
    user_header: str | PathLike[str] | None = None,
    seed: int | None = None,
    executor: Executor | None = None,
    checkpoint: str | PathLike[str] | None = None,
    show_progress: bool | None = None,
    **sampler_arguments: Any,
) -> CoverageStudy:
    """Sample many simulated data sets, and tabulate the unadjusted, textbook and default intervals.

    `simulate` makes one data set from a NumPy generator. `truth` maps variables ("beta") or their elements
    ("beta[2]") to the values that the intervals should hold, and only those are tabulated. Without it, the
    pseudo-true value of every parameter is found from further data sets, pooled.

    The replications run on `executor`, or on all local cores. With `checkpoint`, a path, they are saved as
    they finish, and the same call resumes or extends the study. The other options are those of `sample`;
    give labels as keys of the data if they change between data sets. Each replication runs one chain by
    default.
    """
    options = Options(cluster, lags, time, weights, strata, frequency)
    replications = executors.check_count("replications", replications, 2)
    executors.check_executor(executor)
    tail_probabilities(prob)
    if fixed := {"correction", "root"} & set(sampler_arguments):
        raise OptionError(
            f"coverage sets the textbook and the default side by side, so it takes no {min(fixed)}."
        )
    check_arguments(sampler_arguments)
    if not callable(simulate):
        raise OptionError(
            f"simulate is a {type(simulate).__name__}. Give a function from a NumPy generator to one data "
            "set."
        )
    saved = Checkpoint(checkpoint)
    seed = choose_seed(saved.seed if seed is None else seed)
    make_job = partial(
        prepare,
        program,
        likelihood=likelihood,
        include_paths=include_paths,
        user_header=user_header,
        seed=seed,
    )
    with _first_analysis(make_job, simulate, seed, options) as analysis:
        model, job = analysis.model, analysis.model.job
        if truth is None and analysis.structure is not None:
            raise pooling.not_found("a multilevel model's joint maximum is not its pseudo-true parameter")
        given = None if truth is None else _read_truth(truth, model)
        labels = list(model.labels if given is None else given.index)
        plan = _Plan(options, _SAMPLER_DEFAULTS | sampler_arguments | {"show_progress": False}, labels, prob)
        units = analysis.design.draw_weights(np.random.default_rng(0))
        inputs = job.source, job.values, model.likelihood_statements, units, plan.sampler, labels, prob
        saved.claim(seed, "coverage", *inputs)

    ahead = 2 * executors.local_cores()
    if executor is not None:
        ahead = max(ahead, _WAITING_BYTES // len(pickle.dumps(job)))
    with executors.or_local_processes(executor) as pool:
        runner = _Runner(job, simulate, pool, ahead, show_progress)
        if given is None:
            table = _pooled_truth(
                runner, plan, int(np.clip(replications, _FEWEST_POOLED, _MOST_POOLED)), saved
            )
        else:
            table = pd.DataFrame({"value": given, "se": 0.0})
        results = runner.run("replication", replications, saved, _replicate, plan)
    study = _tabulate(job, plan, table.rename_axis("parameter"), results)
    for doubt in study.warnings:
        warnings.warn(doubt, SandwichWarning, stacklevel=2)
    return study


def _data_set(simulate: Callable[[np.random.Generator], Any], seed: int, purpose: str, index: int) -> Any:
    data = simulate(random_stream(seed, f"{purpose} {index}"))
    if not isinstance(data, Mapping | pd.DataFrame):
        raise OptionError(
            f"simulate returned a {type(data).__name__}, but must return the program's data as a mapping."
        )
    # A simulator may refill its arrays in place, while earlier data sets still wait for a worker.
    return deepcopy(data)


@contextlib.contextmanager
def _first_analysis(
    make_job: Callable[[Any], Job],
    simulate: Callable[[np.random.Generator], Any],
    seed: int,
    options: Options,
) -> Iterator[Analysis]:
    """That of the first data set which is not refused, with its model open."""
    refusals = []
    for index in range(_TRIED_SETS):
        data = _data_set(simulate, seed, "replication", index)
        with contextlib.ExitStack() as stack:
            try:
                analysis = begin(stack.enter_context(make_job(data).open()), options)
            except _REFUSALS as refusal:
                refusals.append(refusal)
                continue
            yield analysis
            return
    raise refusals[0]


def _read_truth(truth: Any, model: Model) -> pd.Series:
    """The true values by label, in the program's order."""
    if not isinstance(truth, Mapping | pd.Series) or not len(truth):
        raise OptionError(
            f"truth is {truth!r}. Give a mapping such as {{{model.labels[0]!r}: 0.5}}, by variable or by "
            "element."
        )
    values: dict[str, float] = {}
    for name, value in truth.items():
        variable = variable_of(str(name))
        known = element_labels(model.shapes, [variable]) if variable in model.shapes else []
        if name not in known and name not in model.shapes:
            raise OptionError(
                f"truth names {name!r}, which the program lacks. Its parameters are "
                f"{', '.join(model.parameters)}, and elements are counted from 1."
            )
        numbers = _true_numbers(name, value, tuple(model.shapes.get(name, ())))
        values |= dict(
            zip(known if name == variable else [name], as_columns([numbers], leading=0), strict=True)
        )
    order = element_labels(
        model.shapes, [name for name in model.shapes if name in set(map(variable_of, values))]
    )
    return pd.Series({label: values[label] for label in order if label in values}, dtype=float)


def _true_numbers(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    with contextlib.suppress(ValueError):  # A ragged list makes no array.
        numbers = np.asarray(value)
        if numbers.shape == shape and numbers.dtype.kind in "iuf" and np.isfinite(numbers).all():
            return numbers
    raise OptionError(f"truth[{name!r}] is {value!r}. Give finite numbers of shape {shape}.")


def _pooled_truth(runner: _Runner, plan: _Plan, sets: int, saved: Checkpoint) -> pd.DataFrame:
    def measure_all(probe: pooling.Probe) -> list[Any]:
        return runner.run("pooled set", sets, Checkpoint(None), pooling.measure, plan.options, probe)

    key = f"truth from {sets} sets"
    if key not in saved.results:
        pilots = (runner.job_maker("pooled set", index)() for index in range(pooling.PILOT_SETS))
        saved.add({key: np.transpose(pooling.find_truth(pilots, plan.options, measure_all)).tolist()})
    return pd.DataFrame(saved.results[key], index=plan.labels, columns=["value", "se"])


def _replicate(make_job: Callable[[], Job], plan: _Plan) -> dict[str, Any]:
    """One data set's intervals or its refusal, as JSON holds them."""
    try:
        with make_job().open(alone=True) as model:
            return _intervals(begin(model, plan.options), plan)
    except _REFUSALS as refusal:
        return {"failure": str(refusal)}


def _intervals(analysis: Analysis, plan: _Plan) -> dict[str, Any]:
    """Each method's intervals, all from the same draws, and whether the fit had a warning."""
    power = learning_rate(analysis)
    posterior = sample_posterior(analysis, plan.sampler, power)
    default = adjust_posterior(analysis, posterior, power)
    points = {"unadjusted": posterior.points, "default": default.points}
    if analysis.structure is None:
        textbook = replace(analysis, options=replace(plan.options, correction="none"))
        # Under separation there is no textbook interval. The table then counts fewer replications for it.
        with contextlib.suppress(EstimationError):
            points["textbook"] = adjust_posterior(textbook, posterior, power).points
    return {
        "warned": bool(default.doubts or chain_doubts(analysis, posterior)),
        **{method: _interval(analysis.model, found, plan) for method, found in points.items()},
    }


def _interval(model: Model, points: np.ndarray, plan: _Plan) -> list[list[float]]:
    names = list(dict.fromkeys(map(variable_of, plan.labels)))
    found = model.generate(points.reshape(-1, model.dimension), names, model.job.seed)
    columns = pd.Index(element_labels(model.shapes, names)).get_indexer(pd.Index(plan.labels))
    if (columns < 0).any():
        raise OptionError(
            f"{plan.labels[columns.argmin()]} is absent for some simulated data. Leave it out of truth."
        )
    values = as_columns([found[name] for name in names], leading=1)[:, columns]
    lower, upper = np.quantile(values, tail_probabilities(plan.prob), axis=0)
    return [lower.tolist(), values.mean(axis=0).tolist(), upper.tolist()]


def _tabulate(job: Job, plan: _Plan, truth: pd.DataFrame, results: list[dict[str, Any]]) -> CoverageStudy:
    failures = {index: result["failure"] for index, result in enumerate(results) if "failure" in result}
    doubts = []
    if failures:
        commonest = Counter(failures.values()).most_common(1)[0][0]
        if len(failures) == len(results):
            raise EstimationError(f"Every replication was refused. {commonest}")
        doubts.append(
            f"{len(failures):,} of {len(results):,} replications were refused, and the table describes only "
            f"the others. The commonest refusal: {commonest}"
        )
    absent = np.full((3, len(plan.labels)), np.nan)
    return CoverageStudy(
        program=job.name,
        truth=truth,
        intervals=np.array([[result.get(method, absent) for method in METHODS] for result in results]),
        prob=plan.prob,
        seed=job.seed,
        failures=failures,
        warned=float(np.mean([result["warned"] for result in results if "warned" in result])),
        warnings=tuple(doubts),
    )
