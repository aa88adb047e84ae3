"""`fit.assess()`: one fit's side of a comparison."""

import numpy as np

from sandwich_stan.results.assessment import Assessment
from sandwich_stan.results.draws import PosteriorResult
from sandwich_stan.stats.leave_out import Scoring
from sandwich_stan.workflow.checks.held_out import leave_out, require_density
from sandwich_stan.workflow.checks.outcome_scale import outcome_scale
from sandwich_stan.workflow.checks.peak import find_peak, ordinary_points
from sandwich_stan.workflow.program.job import Job


def assess(result: PosteriorResult, job: Job, *, refits: int | None = None) -> Assessment:
    with job.open() as model:
        require_density(model, "Comparing models")
        left_out = leave_out(model, result, refits)
        peak = find_peak(model, result)
        scale = outcome_scale(model, ordinary_points(result).mean(axis=0))
        rows = model.rows
    predictions = left_out.predictions
    return Assessment(
        elpd=predictions.scores,
        p_loo=left_out.in_sample - predictions.scores,
        pareto_k=left_out.pareto_k,
        refitted=left_out.refitted,
        row_elpd=Scoring.of(result.design).spread_over_rows(predictions.scores, predictions.mean_terms),
        terms=None if peak is None else peak.terms,
        scores=None if peak is None else peak.scores,
        multipliers=rows.multipliers,
        positions=np.asarray(rows.positions),
        scale=scale,
        warnings=left_out.warnings,
    )
