"""`temper`: sample with the likelihood, never the prior, raised to a power."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from os import PathLike
from typing import Any

from sandwich_stan.errors import EstimationError, OptionError
from sandwich_stan.results.record import Route
from sandwich_stan.results.tempered import TemperedFit
from sandwich_stan.stats.learning_rate import direction_rate
from sandwich_stan.workflow.fitting.adjustment import chain_doubts
from sandwich_stan.workflow.fitting.analysis import Analysis, begin_with_draws, deliver
from sandwich_stan.workflow.fitting.evaluator import draw_set
from sandwich_stan.workflow.fitting.posterior import sample_posterior
from sandwich_stan.workflow.fitting.rates import (
    contrast_gradient,
    find_reference,
    read_target,
    search_predictive,
)
from sandwich_stan.workflow.program.job import prepare
from sandwich_stan.workflow.running.options import Options, choose_seed
from sandwich_stan.workflow.running.sampling import check_arguments

RULES = ("trace", "direction", "predictive")


def temper(
    program: Any,
    data: Any,
    eta: float | str = "trace",
    *,
    target: Any = None,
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
) -> TemperedFit:
    """Sample with the likelihood raised to `eta`, and show what that one number leaves too wide or narrow.

    `eta` is a positive number, or a rule:

    - "trace": d / tr(I^-1 J), which makes the widths right on average.
    - "direction": the rate that gives `target` its sandwich width. That is a label such as "beta[2]", or a
      contrast: a mapping from labels to coefficients, or one coefficient for each parameter's element.
    - "predictive": the power of two with the best log score for a unit that is left out.

    The other options are those of `sample`.
    """
    _check_rate(eta, target)
    options = Options(cluster, lags, time, weights, strata, frequency, correction, root)
    check_arguments(sampler_arguments)
    seed = choose_seed(seed)
    job = prepare(
        program, data, likelihood=likelihood, include_paths=include_paths, user_header=user_header, seed=seed
    )
    with job.open() as model:
        return deliver(_temper(begin_with_draws(model, options), eta, target, sampler_arguments))


def _check_rate(eta: Any, target: Any) -> None:
    is_number = isinstance(eta, Real) and not isinstance(eta, bool) and 0 < float(eta) < math.inf
    if not is_number and not (isinstance(eta, str) and eta in RULES):
        raise OptionError(f"eta is {eta!r}. Give a positive number, or one of {', '.join(map(repr, RULES))}.")
    if eta == "direction" and target is None:
        raise OptionError('eta="direction" needs the parameter or contrast to match, as in target="beta[2]".')
    if eta != "direction" and target is not None:
        raise OptionError(f'target is given, but eta is {eta!r}. Use eta="direction", or leave target out.')


def _temper(analysis: Analysis, eta: float | str, target: Any, arguments: Mapping[str, Any]) -> TemperedFit:
    model, rule = analysis.model, eta if isinstance(eta, str) else "given"
    by_sandwich = rule in ("trace", "direction")
    if by_sandwich and analysis.structure is not None:
        raise OptionError(
            f"eta={rule!r} does not apply to a multilevel model. Much of its global parameters' spread comes "
            "from the groups' prior, which tempering leaves alone. Use ss.sample, or give eta as a number."
        )
    contrast = read_target(model, target) if rule == "direction" else None
    doubts: list[str] = []
    notes: list[str] = []
    try:
        reference = find_reference(analysis, arguments)
    except EstimationError as error:
        if by_sandwich:
            raise
        reference = None
        notes.append(f"There is no sandwich to compare with. {error}")

    if rule == "predictive":
        search = search_predictive(analysis, arguments)
        rate, posterior = search.eta, search.posterior
        doubts += search.doubts
        notes += search.notes
    else:
        if reference is None or not by_sandwich:
            rate = float(eta)
        elif contrast is None:
            rate = reference.trace_rate
        else:
            gradient = contrast_gradient(model, contrast, reference)
            rate = direction_rate(reference.covariance, reference.sandwich, gradient)
        posterior = sample_posterior(analysis, arguments, rate)

    doubts += [*chain_doubts(analysis, posterior), *(reference.doubts if reference else ())]
    route: Route = "multilevel" if analysis.structure else "regular"
    return TemperedFit(
        **analysis.fields(doubts, notes, reference.route if reference else route, draws=False),
        draws=draw_set(model, posterior.points, "tempered"),
        sample_stats=posterior.sample_stats,
        eta=rate,
        rule=rule,
        sd_sandwich=reference.sd if reference else None,
        model_based=reference.model_based if reference else (),
    )
