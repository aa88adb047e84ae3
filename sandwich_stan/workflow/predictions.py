"""`fit.check_predictions()`: the adjustment does not repair predictions, so this measures them."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from sandwich_stan.errors import OptionError, ProgramError, SandwichWarning
from sandwich_stan.results.draws import PosteriorResult
from sandwich_stan.results.predictions import PredictiveCheck
from sandwich_stan.stats.design import Design
from sandwich_stan.stats.leave_out import Scoring
from sandwich_stan.stats.predictive import LEVELS, STATISTICS, covered, data_statistics, two_sided_p_values
from sandwich_stan.workflow.evaluator import live_job
from sandwich_stan.workflow.held_out import Observations, leave_out, noise_doubts, predict, require_density
from sandwich_stan.workflow.new_data import carry_design, carry_draws, carry_job
from sandwich_stan.workflow.options import random_stream
from sandwich_stan.workflow.peak import ordinary_points
from sandwich_stan.workflow.replicates import Replicator, find_replicator
from sandwich_stan.workflow.spill import blocks

# Replicated data sets behind the statistics' p-values, and how many of them are kept for plots.
CHECKED_DRAWS = 1000
KEPT_DRAWS = 50


def check_predictions(
    result: PosteriorResult,
    *,
    new_data: Any = None,
    replicates: str | None = None,
    adjusted: bool = False,
    refits: int | None = None,
) -> PredictiveCheck:
    """Hold a fit's predictions against outcomes that it has not seen.

    Without `new_data`, each unit is left out in turn, always from the unadjusted draws. `replicates` names
    the generated quantity that replicates the outcome. `adjusted` takes the replicated data sets, and with
    `new_data` everything, from the adjusted draws. `refits` is as in `compare`.
    """
    job = live_job(result, "Checking predictions")
    if adjusted and result.draws.kind != "adjusted":
        raise OptionError("adjusted is True, but a tempered fit has no adjusted draws. Leave it out.")
    draws = result.draws if adjusted else result.ordinary or result.draws
    rng = random_stream(job.seed, "predictions")
    doubts: list[str] = []
    with (job if new_data is None else carry_job(job, new_data, result.record.outcomes)).open() as model:
        require_density(model, "Checking predictions")
        if new_data is None:
            points, design = draws.points.reshape(draws.count, -1), result.design
        else:
            points = carry_draws(model, draws)
            design, doubts = carry_design(model, getattr(result.evaluator, "options", None))
        scoring = Scoring.of(design)
        first = ordinary_points(result)[0] if new_data is None else points[0]
        replicator = _of_counted_rows(find_replicator(model, first, replicates), design)

        order = np.argsort(design.unit_of_row[replicator.rows], kind="stable")
        observations = Observations(
            design.unit_of_row[replicator.rows[order]],
            lambda at: np.sign(_draw(replicator, at, rng) - replicator.observed).astype(np.int8)[:, order],
        )
        if new_data is None:
            left_out = leave_out(model, result, refits, observations)
            predictions = left_out.predictions
            doubts += left_out.warnings
            method = f"leaving out one {design.layers[0].noun} at a time"
        else:
            predictions = predict(model, points, scoring, observations)
            doubts += noise_doubts(predictions, scoring)
            method = "on the new data"
        statistics, kept = _replicated_statistics(replicator, points, design, rng)

    bounds = predictions.pit_bounds[:, np.argsort(order)]
    discrete = bool((kept == kept.round()).all())
    for text in doubts:
        warnings.warn(text, SandwichWarning, stacklevel=4)
    row_scores = scoring.spread_over_rows(predictions.scores, predictions.mean_terms)
    return PredictiveCheck(
        method=method,
        source=replicator.source,
        adjusted=adjusted,
        observed=replicator.observed,
        replicates=kept,
        discrete=discrete,
        pit=bounds[0] + rng.random(len(order)) * (bounds[1] - bounds[0]),
        coverage=_coverage(bounds, replicator.rows, design),
        statistics=statistics,
        log_score=float(predictions.scores.sum()),
        log_score_se=float(np.sqrt(scoring.variance(row_scores))),
        warnings=tuple(doubts),
    )


def _row_weights(design: Design) -> np.ndarray:
    return design.weighted(np.ones(design.rows) if design.frequency is None else design.frequency)


def _of_counted_rows(replicator: Replicator, design: Design) -> Replicator:
    """Drop the values of rows that have no weight."""
    kept = _row_weights(design)[replicator.rows] > 0
    if kept.all():
        return replicator
    return Replicator(
        replicator.source,
        replicator.observed[kept],
        replicator.rows[kept],
        lambda points, seed: replicator.draw(points, seed)[:, kept],
    )


def _draw(replicator: Replicator, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    values = replicator.draw(points, int(rng.integers(2**31 - 1)))
    if np.isnan(values).any():
        raise ProgramError(
            f"The replicates from {replicator.source} are NaN at some draws: Stan rejects the draw, as when "
            "a count's mean is too large, or the program leaves a value unset. Mend the generated "
            "quantities, or tighten the priors."
        )
    return values


def _replicated_statistics(
    replicator: Replicator, points: np.ndarray, design: Design, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """The posterior predictive checks, and a few of the replicated data sets."""
    weights = _row_weights(design)[replicator.rows]
    points = points[rng.permutation(len(points))[:CHECKED_DRAWS]]
    pieces, kept = [], []
    for block in blocks(len(points), len(weights)):
        values = _draw(replicator, points[block], rng)
        pieces.append(data_statistics(values, weights))
        kept.append(values[: max(KEPT_DRAWS - block.start, 0)].copy())
    replicated, observed = np.vstack(pieces), data_statistics(replicator.observed[None], weights)[0]
    lower, upper = np.quantile(replicated, [0.025, 0.975], axis=0)
    table = pd.DataFrame(
        {
            "observed": observed,
            "lower": lower,
            "upper": upper,
            "p_value": two_sided_p_values(observed, replicated),
        },
        index=pd.Index(STATISTICS, name="statistic"),
    )
    if not table.loc["zeros", ["observed", "upper"]].any():
        table = table.drop("zeros")
    if design.frequency is not None:
        # One replicate stands for all of a row's copies, so its extremes are those of a smaller sample.
        table = table.drop(["min", "max"])
    return table, np.vstack(kept)


def _coverage(bounds: np.ndarray, rows: np.ndarray, design: Design) -> pd.DataFrame:
    weights = _row_weights(design)[rows]
    copies = np.ones(design.rows) if design.frequency is None else design.frequency
    found = []
    for level in LEVELS:
        inside = covered(bounds, level)
        share = np.average(inside, weights=weights)
        misses = copies * np.bincount(rows, inside - share, design.rows)
        se = np.sqrt(design.variance_of_total(misses)) / weights.sum()
        # Intervals that all cover show no spread, but that is no proof of precision.
        found.append((level, share, max(se, np.sqrt(level * (1 - level) / copies[rows].sum()))))
    index = pd.Index([f"{level:.0%}" for level in LEVELS], name="interval")
    return pd.DataFrame(found, index=index, columns=["nominal", "observed", "se"])
