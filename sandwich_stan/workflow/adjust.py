"""`adjust`: apply the sandwich to draws that exist."""

from collections.abc import Iterator, Sequence
from os import PathLike
from typing import Any

import numpy as np

from sandwich_stan.engine.draws import read_draws
from sandwich_stan.errors import DrawsError
from sandwich_stan.results.base import Result
from sandwich_stan.results.fit import SandwichFit
from sandwich_stan.workflow.fitting.adjustment import check_draw_count, make_fit
from sandwich_stan.workflow.fitting.analysis import Analysis, begin_with_draws, deliver
from sandwich_stan.workflow.fitting.posterior import survey_posterior
from sandwich_stan.workflow.fitting.provenance import check_provenance
from sandwich_stan.workflow.program.job import prepare
from sandwich_stan.workflow.running.optima import posterior_of
from sandwich_stan.workflow.running.options import Options, choose_seed
from sandwich_stan.workflow.running.progress import stage
from sandwich_stan.workflow.running.rounding import unconstrain_draws
from sandwich_stan.workflow.running.sampling import Posterior

# Two log posteriors whose difference has a smaller sd than this put no estimate this many sds apart.
_SAME_POSTERIOR = 0.01
_COMPARED_DRAWS = 40


def adjust(
    fit: Any,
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
    show_progress: bool | None = None,
) -> SandwichFit:
    """Adjust posterior draws: a CmdStanMCMC, Stan CSV paths from any interface, or a DataTree.

    `program` and `data` must be those that made the draws, which is checked. The seed is 0 unless given.
    If the program draws random numbers in transformed data, the seed is the sampler's: it is read from the
    draws where they record it. The other options are those of `sample`.
    """
    options = Options(cluster, lags, time, weights, strata, frequency, correction, root)
    _refuse_adjusted_tree(fit)
    fit = sorted(fit, key=str) if isinstance(fit, Iterator) else fit
    sources: dict[str, Any] = {
        "likelihood": likelihood,
        "include_paths": include_paths,
        "user_header": user_header,
    }
    job = prepare(program, data, **sources, seed=choose_seed(0 if seed is None else seed))
    if job.plan.random_data and seed is None:
        job = prepare(program, data, **sources, seed=_sampler_seed(fit))
    with job.open() as model:
        analysis = begin_with_draws(model, options)
        with stage("Reading and checking the draws", show_progress):
            draws = read_draws(fit, {name: tuple(model.shapes[name]) for name in model.parameters})
            points = unconstrain_draws(model, draws.variables)
            check_draw_count(points)
            notes = _check_origin(analysis, points, draws.sample_stats.get("lp__"))
        with stage("Adjusting the draws", show_progress):
            modes = survey_posterior(analysis, 1.0, [points[0].mean(axis=0), points[0, -1]])
            return deliver(
                make_fit(analysis, Posterior(points, draws.sample_stats, tuple(modes)), notes=notes)
            )


def _refuse_adjusted_tree(fit: Any) -> None:
    """Of this package's own trees, only those of a posterior have the sampler's columns."""
    if isinstance(fit, Result):
        raise DrawsError(
            f"The fit is a {type(fit).__name__}, not a sampler's draws. To adjust a SandwichFit under other "
            "options, give its to_arviz(adjusted=False)."
        )
    ours = getattr(fit, "attrs", {}).get("inference_library") == "sandwich_stan"
    if ours and hasattr(fit, "posterior") and not hasattr(fit, "sample_stats"):
        raise DrawsError(
            "This tree holds draws that were adjusted already, or bootstrap refits, and no posterior. "
            "Give to_arviz(adjusted=False)."
        )


def _sampler_seed(fit: Any) -> int:
    seed = read_draws(fit, []).seed
    if seed is None:
        raise DrawsError(
            "The program draws random numbers in transformed data, and these draws do not record one "
            "seed that would repeat them. Give the sampler's seed as seed=, or use sample()."
        )
    return seed


def _check_origin(analysis: Analysis, points: np.ndarray, lp: np.ndarray | None) -> tuple[str, ...]:
    """Refuse draws (chain, draw, d) of another posterior. Returns a note if their `lp` could not be used."""
    model, weights = analysis.model, analysis.design.weights
    notes = check_provenance(model, posterior_of(model, weights), points, lp, _remedy(analysis))
    if weights is None or not _weights_matter(analysis, points):
        return notes
    # Weights may move a posterior by less than the gradients can show, so passing that check is no proof.
    if notes:
        cause = "they have no lp__ that can be used"
    elif _fit_without_weights(analysis, points, lp):
        cause = "their lp__ has too few figures, and fits the unweighted posterior as well"
    else:
        return ()
    raise DrawsError(
        f"These draws cannot be shown to have been sampled with the weights: {cause}. Give draws with their "
        "full lp__ (a tree's sample_stats, or CSV files with sig_figs=18), or use sample(..., weights=...)."
    )


def _weights_matter(analysis: Analysis, points: np.ndarray) -> bool:
    model, flat = analysis.model, points.reshape(-1, points.shape[2])
    some = flat[:: max(1, len(flat) // _COMPARED_DRAWS)]
    weighted, plain = (
        model.log_density(some, weights=weights, gradient=False)[0]
        for weights in (analysis.design.weights, None)
    )
    return not np.isfinite(plain).all() or bool(np.std(weighted - plain) > _SAME_POSTERIOR)


def _fit_without_weights(analysis: Analysis, points: np.ndarray, lp: np.ndarray | None) -> bool:
    try:
        check_provenance(analysis.model, posterior_of(analysis.model, None), points, lp, "")
    except DrawsError:
        return False
    return True


def _remedy(analysis: Analysis) -> str:
    if analysis.design.weights is not None:
        return (
            "With weights=, the draws must have been sampled with those weights, scaled to mean 1, in the "
            "likelihood. sample(..., weights=...) does that."
        )
    if analysis.model.job.plan.random_data:
        return "Give the program, the data and the seed that made them."
    return "Give the program and data that made them, with the same priors and no tempering or weights."
