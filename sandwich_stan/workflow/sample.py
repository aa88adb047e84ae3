"""`sample`: draw from the posterior, and adjust the draws."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from sandwich_stan.results.fit import SandwichFit
from sandwich_stan.workflow.fitting.adjustment import sample_and_adjust
from sandwich_stan.workflow.fitting.analysis import begin_with_draws, deliver
from sandwich_stan.workflow.program.job import prepare
from sandwich_stan.workflow.running.options import Options, choose_seed
from sandwich_stan.workflow.running.sampling import check_arguments


def sample(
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
    **sampler_arguments: Any,
) -> SandwichFit:
    """Sample a Stan program, and adjust the draws so that their intervals hold even if the model is wrong.

    `program` is a path, a CmdStanModel or a bundled program's name, and `data` a mapping or a data file.
    A label or weight option is a key of `data` or one value a row:

    - `cluster`: labels of independent groups; a list of them for multiway clustering.
    - `lags`, `time`: a Newey-West lag count or "auto", and the periods that rows belong to.
    - `weights`, `strata`: a survey's design, with `cluster` as its primary sampling unit.
    - `frequency`: the counts of rows by which the program multiplies its terms, or False if they are weights.

    `correction` is "auto", "none", "units", "leverage" or "jackknife", and `root` "principal" or "symmetric".
    `likelihood` names a pointwise variable, or gives the line numbers of the likelihood's statements.
    Other arguments, such as `chains`, `iter_sampling` and `inits`, are those of CmdStanPy's `sample`.
    """
    options = Options(cluster, lags, time, weights, strata, frequency, correction, root)
    check_arguments(sampler_arguments)
    seed = choose_seed(seed)
    job = prepare(
        program, data, likelihood=likelihood, include_paths=include_paths, user_header=user_header, seed=seed
    )
    with job.open() as model:
        return deliver(sample_and_adjust(begin_with_draws(model, options), sampler_arguments))
