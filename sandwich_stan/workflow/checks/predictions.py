"""`fit.check_predictions()`: the adjustment does not repair predictions, so this measures them."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from sandwich_stan.errors import OptionError, ProgramError, SandwichWarning
from sandwich_stan.results.draws import PosteriorResult
from sandwich_stan.results.predictions import PredictiveCheck
from sandwich_stan.stats.design import Design
from sandwich_stan.stats.leave_out import Scoring
from sandwich_stan.stats.predictive import LEVELS, STATISTICS, covered, data_statistics, two_sided_p_values
from sandwich_stan.workflow.checks.held_out import (
    Observations,
    leave_out,
    noise_doubts,
    predict,
    require_density,
)
from sandwich_stan.workflow.checks.new_data import carry_design, carry_draws, carry_job
from sandwich_stan.workflow.checks.peak import ordinary_points
from sandwich_stan.workflow.checks.replicates import Replicator, find_replicator
from sandwich_stan.workflow.program.job import Job
from sandwich_stan.workflow.running.options import Options, random_stream

# Replicated data sets behind the statistics' p-values, and how many of them are kept for plots.
CHECKED_DRAWS = 1000
KEPT_DRAWS = 50
# Each run of this many draws has its own seed, so replicates do not depend on the size of any block.
_RUN_DRAWS = 10


def check_predictions(
    result: PosteriorResult,
    job: Job,
    *,
    options: Options | None,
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
    if adjusted and result.draws.kind != "adjusted":
        raise OptionError("adjusted is True, but a tempered fit has no adjusted draws. Leave it out.")
    draws = result.draws if adjusted else result.ordinary
    rng = random_stream(job.seed, "predictions")
    doubts: list[str] = []
    with (job if new_data is None else carry_job(job, new_data, result.record.outcomes)).open() as model:
        require_density(model, "Checking predictions")
        if new_data is None:
            points, design = draws.points.reshape(draws.count, -1), result.design
        else:
            points = carry_draws(model, draws)
            design, doubts = carry_design(model, options)
        scoring = Scoring.of(design)
        first = ordinary_points(result)[0] if new_data is None else points[0]
        replicator = _of_counted_rows(find_replicator(model, first, replicates), design)

        order = np.argsort(design.unit_of_row[replicator.rows], kind="stable")
        observations = _observations(replicator, order, design, rng)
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


def _of_counted_rows(replicator: Replicator, design: Design) -> Replicator:
    """Drop the values of rows that have no weight."""
    kept = design.row_weights[replicator.rows] > 0
    if kept.all():
        return replicator
    return Replicator(
        replicator.source,
        replicator.observed[kept],
        replicator.rows[kept],
        lambda points, seed: replicator.draw(points, seed)[:, kept],
    )


def _replicates(replicator: Replicator, points: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """A replicated data set for each of the draws (k, d), a few at a time."""
    for start in range(0, len(points), _RUN_DRAWS):
        values = replicator.draw(points[start : start + _RUN_DRAWS], int(rng.integers(2**31 - 1)))
        if np.isnan(values).any():
            raise ProgramError(
                f"The replicates from {replicator.source} are NaN at some draws: Stan rejects the draw, as "
                "when a count's mean is too large, or the program leaves a value unset. Mend the generated "
                "quantities, or tighten the priors."
            )
        yield values


def _observations(
    replicator: Replicator, order: np.ndarray, design: Design, rng: np.random.Generator
) -> Observations:
    """The observed values in this `order`, which sorts them by unit."""

    def signs(points: np.ndarray) -> Iterator[np.ndarray]:
        for values in _replicates(replicator, points, rng):
            yield np.sign(values - replicator.observed).astype(np.int8).T[order]

    return Observations(design.unit_of_row[replicator.rows[order]], signs)


def _replicated_statistics(
    replicator: Replicator, points: np.ndarray, design: Design, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """The posterior predictive checks, and a few of the replicated data sets."""
    weights = design.row_weights[replicator.rows]
    points = points[rng.permutation(len(points))[:CHECKED_DRAWS]]
    pieces, kept = [], list[np.ndarray]()
    for values in _replicates(replicator, points, rng):
        pieces.append(data_statistics(values, weights))
        kept.extend(values[: KEPT_DRAWS - len(kept)].copy())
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
    weights = design.row_weights[rows]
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
