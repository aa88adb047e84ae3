"""`sample`: draw from the posterior, and adjust the draws."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from sandwich_stan.results.fit import SandwichFit
from sandwich_stan.stats.calibration import loss_power, require_maximum
from sandwich_stan.stats.optimum import maximize
from sandwich_stan.workflow.adjustment import make_fit, survey_posterior
from sandwich_stan.workflow.analysis import Analysis, begin_with_draws, deliver
from sandwich_stan.workflow.job import prepare
from sandwich_stan.workflow.optima import find_mle, likelihood_of
from sandwich_stan.workflow.options import Options, choose_seed
from sandwich_stan.workflow.progress import stage
from sandwich_stan.workflow.sampling import Posterior, check_arguments, draw_posterior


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
    check_arguments(sampler_arguments)
    seed = choose_seed(seed)
    job = prepare(
        program, data, likelihood=likelihood, include_paths=include_paths, user_header=user_header, seed=seed
    )
    with job.open() as model:
        return deliver(sample_and_adjust(begin_with_draws(model, options), sampler_arguments))


def sample_and_adjust(analysis: Analysis, arguments: Mapping[str, Any]) -> SandwichFit:
    """The body of `sample`, on an open model. It stores warnings but does not raise them."""
    power = learning_rate(analysis)
    posterior = sample_posterior(analysis, arguments, power)
    notes = [] if power == 1 else [f"The loss was multiplied by {power:.4g}, the trace rule's learning rate."]
    with stage("Adjusting the draws", arguments.get("show_progress")):
        return make_fit(analysis, posterior, power, notes)


def learning_rate(analysis: Analysis) -> float:
    """1 for a likelihood. A loss has no scale of its own, so it gets the one that suits it on average."""
    model, design = analysis.model, analysis.design
    if not model.job.plan.is_loss or analysis.structure is not None:
        return 1.0
    return loss_power(model, design, find_mle(model, design.weights)[0])


def sample_posterior(analysis: Analysis, arguments: Mapping[str, Any], power: float = 1.0) -> Posterior:
    """Draw with the likelihood raised to `power`, after every refusal that can be made without draws."""
    model, design = analysis.model, analysis.design
    with stage("Looking for the posterior's modes", arguments.get("show_progress")):
        modes = survey_posterior(analysis, power)
        if analysis.options.correction != "auto" and modes and modes[0].interior:
            mle = maximize(likelihood_of(model, design.weights), modes[0].point, modes[0].basis)
            if mle.status == "receding":
                require_maximum(model, design, mle)
    return draw_posterior(model, power=power, weights=design.weights, arguments=arguments, modes=modes)
