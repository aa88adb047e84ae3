"""`ss.compare`: which model predicts best, and whether the data can tell."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd

from sandwich_stan.errors import OptionError, SandwichWarning
from sandwich_stan.results.assessment import Assessment
from sandwich_stan.results.draws import PosteriorResult
from sandwich_stan.stats.leave_out import Scoring, arviz_error_factor
from sandwich_stan.stats.vuong import vuong_test
from sandwich_stan.workflow.checks.comparable import check_assessments, check_fits, scale_doubts


def compare(fits: Mapping[str, PosteriorResult], *, refits: int | None = None) -> pd.DataFrame:
    """Rank fits of the same rows by how well they predict a unit that was left out.

    `fits` maps names to results of `sample`, `adjust`, `temper` or `load`. Their unadjusted draws are used.
    `refits` is the most times that each is sampled again, without the units for which PSIS fails.

    Returns an unrounded table, indexed by name and best first:

    - `elpd`, `se`: the sum of the units' log predictive densities, and its standard error.
    - `elpd_diff`, `dse`: `elpd` less the best model's, and its standard error.
    - `p_loo`: the in-sample score less `elpd`.
    - `tic`: -2 (log-likelihood at the MLE - tr(I^-1 J)). Lower is better.
    - `p_distinct`: the p-value that this model and the best come to the same density.
    - `p_vuong`: the p-value that they are equally near the truth. It is never below `p_distinct`.
    - `max_pareto_k`, `refitted`: the worst Pareto k that was relied on, and how many units were refitted.
    - `warnings`: text, empty if there are none.
    """
    _check_kinds(fits)
    check_fits(fits)
    options = {} if refits is None else {"refits": refits}
    assessments = {name: fit.assess(**options) for name, fit in fits.items()}
    check_assessments(fits, assessments)

    ranked = sorted(assessments, key=lambda name: -assessments[name].elpd.sum())
    best, scoring = assessments[ranked[0]], Scoring.of(fits[ranked[0]].design)
    rows, small_sample = [], arviz_error_factor(round(np.sum(scoring.counts)))
    for name in ranked:
        one = assessments[name]
        doubts = [*one.warnings, *scale_doubts(name, fits, assessments)]
        for text in doubts:
            warnings.warn(f"{name}: {text}", SandwichWarning, stacklevel=2)
        if one.scores is None:
            doubts.append("It has no MLE, so no TIC and no Vuong test.")
        if fits[name].warnings:
            doubts.append(f"The fit has warnings of its own: {' '.join(fits[name].warnings)}")
        p_distinct, p_vuong = (np.nan, np.nan) if name == ranked[0] else _vuong(best, one, scoring)
        rows.append(
            {
                "elpd": one.elpd.sum(),
                "se": small_sample * np.sqrt(scoring.variance(one.row_elpd)),
                "elpd_diff": one.elpd.sum() - best.elpd.sum(),
                "dse": np.sqrt(scoring.variance(one.row_elpd - best.row_elpd)),
                "p_loo": one.p_loo.sum(),
                "tic": _tic(one, scoring),
                "p_distinct": p_distinct,
                "p_vuong": p_vuong,
                "max_pareto_k": one.pareto_k.max(),
                "refitted": one.refitted,
                "warnings": " ".join(doubts),
            }
        )
    return pd.DataFrame(rows, index=pd.Index(ranked, name="model"))


def _check_kinds(fits: Mapping[str, PosteriorResult]) -> None:
    if not isinstance(fits, Mapping) or not fits:
        given = "an empty mapping" if isinstance(fits, Mapping) else f"a {type(fits).__name__}"
        raise OptionError(
            f'compare got {given}. Give names and fits: {{"poisson": fit, "other": other_fit}}.'
        )
    for name, fit in fits.items():
        if not isinstance(fit, PosteriorResult):
            raise OptionError(
                f"{name!r} is a {type(fit).__name__}, which holds no posterior to predict from. "
                "Give a result of ss.sample, ss.adjust or ss.temper."
            )


def _tic(one: Assessment, scoring: Scoring) -> float:
    if one.terms is None or one.scores is None:
        return np.nan
    design = scoring.design
    return -2 * float(design.weighted(one.terms).sum() - np.trace(design.variance_of_total(one.scores)))


def _vuong(best: Assessment, one: Assessment, scoring: Scoring) -> tuple[float, float]:
    if best.terms is None or best.scores is None or one.terms is None or one.scores is None:
        return np.nan, np.nan
    return vuong_test(best.terms - one.terms, best.scores, one.scores, scoring)
