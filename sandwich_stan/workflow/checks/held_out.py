"""Predicting each unit from draws that have not seen it: by PSIS, by refits, or as new data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from tqdm import tqdm

from sandwich_stan.errors import OptionError, ProgramError
from sandwich_stan.reporting.verdicts import listing
from sandwich_stan.results.draws import PosteriorResult
from sandwich_stan.stats.leave_out import FEWEST_DRAWS, Scoring, largest_pareto_k, relative_efficiency
from sandwich_stan.stats.pareto import smoothed_log_weights
from sandwich_stan.stats.predictive import pit_bounds
from sandwich_stan.stats.thresholds import FIXED_EFFECTS_SHARE
from sandwich_stan.workflow.checks.peak import power_of
from sandwich_stan.workflow.checks.spill import blocks, spill
from sandwich_stan.workflow.program.model import Model
from sandwich_stan.workflow.running.executors import check_count
from sandwich_stan.workflow.running.sampling import draw_posterior

# The most refits by default. A multilevel model's are slow, and PSIS fails for nearly all of its groups.
DEFAULT_REFITS = 20
DEFAULT_MULTILEVEL_REFITS = 5
# A predictive density that is the mean over fewer effective draws than this is mostly noise.
FEWEST_EFFECTIVE_DRAWS = 5

# Warnings are saved with a fit, so their advice must hold for a loaded one.
_UNLESS_LOADED = "(a loaded fit must be fitted again first)"

# A fit's refits, by the units left out, so that comparing it and checking its predictions share them.
_REFITS: WeakKeyDictionary[PosteriorResult, dict[bytes, np.ndarray]] = WeakKeyDictionary()
# A fit's scores, by `refits`. A predictive check finds them too, so a comparison after it need not.
_LEFT_OUT: WeakKeyDictionary[PosteriorResult, dict[int, "LeftOut"]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Observations:
    """m observed values, in the order of their units, whose PIT values are wanted."""

    units: np.ndarray  # (m,), sorted.
    # Draws (k, d) -> the signs of replicate less observed, as (m, some) for a few draws after another.
    signs: Callable[[np.ndarray], Iterable[np.ndarray]]


NO_OBSERVATIONS = Observations(np.empty(0, dtype=int), lambda points: ())


@dataclass
class Predictions:
    scores: np.ndarray  # (units,): log predictive densities, times the units' counts.
    mean_terms: np.ndarray  # (n,): the rows' unweighted terms, averaged over the draws.
    pit_bounds: np.ndarray  # (2, m)
    effective_draws: np.ndarray  # (units,): how many draws carry each score.


@dataclass(frozen=True)
class LeftOut:
    predictions: Predictions
    in_sample: np.ndarray  # (units,): the scores under the fit's own draws.
    pareto_k: np.ndarray  # (units,); 0 where refitted.
    refitted: int
    warnings: tuple[str, ...]


def require_density(model: Model, purpose: str) -> None:
    if model.job.plan.is_loss:
        raise ProgramError(
            f"{purpose} needs a predictive density, but {model.score_source} is a loss, whose scale is "
            "arbitrary. Use a program with a likelihood."
        )


def predict(model: Model, points: np.ndarray, scoring: Scoring, observations: Observations) -> Predictions:
    """Predict every unit from draws (k, d), all with the same weight."""
    design, count = scoring.design, len(points)
    sums, squares = np.full((2, design.units), -np.inf)
    mean_terms, bounds = np.zeros(design.rows), np.zeros((2, len(observations.units)))
    counts = np.where(scoring.counts > 0, scoring.counts, 1)
    for block in blocks(count, design.rows):
        terms = model.terms(points[block])
        mean_terms += terms.sum(axis=0) / count
        totals, size = scoring.totals(terms), np.log(len(terms))
        sums = np.logaddexp(sums, scoring.scores(totals, slice(None)) / counts + size)
        squares = np.logaddexp(squares, scoring.scores(2 * totals, slice(None)) / counts + size)
    for signs in observations.signs(points):
        bounds += pit_bounds(signs, np.array(1 / count))
    with np.errstate(invalid="ignore"):
        effective = np.where(scoring.counts > 0, np.exp(2 * sums - squares), count)
    return Predictions(scoring.counts * (sums - np.log(count)), mean_terms, bounds.clip(0, 1), effective)


def importance_sample(
    model: Model,
    points: np.ndarray,
    scoring: Scoring,
    power: float,
    observations: Observations = NO_OBSERVATIONS,
) -> LeftOut:
    """Leave out each unit by PSIS, from draws (chain, draw, d) of the posterior with this power."""
    design, flat = scoring.design, points.reshape(-1, points.shape[2])
    count, values = len(flat), len(observations.units)
    if count < FEWEST_DRAWS:
        raise OptionError(
            f"The fit has {count} draws, but leaving units out needs {FEWEST_DRAWS} or more, and better "
            "1,000. Sample again with a larger iter_sampling."
        )
    efficiency = relative_efficiency(model.constrain(flat).reshape(*points.shape[:2], -1))
    scores, in_sample, pareto_k = np.empty((3, design.units))
    mean_terms, bounds = np.zeros(design.rows), np.empty((2, values))
    with spill(design.units, np.float64) as totals, spill(values, np.int8) as signs:
        for block in blocks(count, design.rows):
            terms = model.terms(flat[block])
            mean_terms += terms.sum(axis=0) / count
            totals.append(scoring.totals(terms))
        for some in observations.signs(flat):
            signs.append(some)
        for units in blocks(design.units, count):
            held = totals.read(units)
            log_weights, pareto_k[units] = smoothed_log_weights(
                scoring.removed(held, units, power), efficiency
            )
            scores[units] = scoring.scores(held, units, log_weights)
            in_sample[units] = scoring.scores(held, units)
            first, last = np.searchsorted(observations.units, [units.start, units.stop])
            for part in blocks(last - first, count):
                chosen = slice(first + part.start, first + part.stop)
                weights = np.exp(log_weights[observations.units[chosen] - units.start])
                bounds[:, chosen] = pit_bounds(signs.read(chosen), weights)
    predictions = Predictions(scores, mean_terms, bounds, np.full(design.units, float(count)))
    return LeftOut(predictions, in_sample, pareto_k, 0, ())


def leave_out(
    model: Model, result: PosteriorResult, refits: int | None, observations: Observations = NO_OBSERVATIONS
) -> LeftOut:
    """Leave out each of a fit's units, refitting without those for which PSIS fails.

    If more units fail than `refits`, several are left out of each refit, as in K-fold cross-validation.
    """
    default = DEFAULT_MULTILEVEL_REFITS if result.record.route == "multilevel" else DEFAULT_REFITS
    refits = default if refits is None else check_count("refits", refits, 0)
    made = _LEFT_OUT.setdefault(result, {})
    if refits not in made or observations is not NO_OBSERVATIONS:
        made[refits] = _leave_out(model, result, refits, observations)
    return made[refits]


def _leave_out(model: Model, result: PosteriorResult, refits: int, observations: Observations) -> LeftOut:
    design, scoring = result.design, Scoring.of(result.design)
    first = importance_sample(model, result.ordinary.points, scoring, power_of(result), observations)
    predictions, pareto_k = first.predictions, first.pareto_k
    limit = largest_pareto_k(result.draws.count)
    warnings = []
    if result.record.route != "multilevel" and len(result.model_based) >= FIXED_EFFECTS_SHARE * design.units:
        # Such weights have no variance, though the estimate of k often fails to show it.
        pareto_k[scoring.counts > 0] = np.inf
        warnings.append(
            "Each unit has a parameter of its own, so one that is left out is predicted from the prior, and "
            "the figures depend on that prior's width. A multilevel model would learn it."
        )
    failed = np.flatnonzero(pareto_k > limit)
    if design.layers[0].window > 1:
        warnings.append("Each period is predicted from its neighbours too, which flatters a forecast.")
    folds = min(refits, len(failed))
    # No refit may lose more than half of the units.
    if len(failed) > folds * design.layers[0].independent / 2:
        worst_first = failed[np.argsort(-pareto_k[failed])]
        warnings.append(
            f"Pareto k is above {limit:.2f} for {_named(scoring, worst_first)}, so the "
            "out-of-sample figures are too kind to the model. Raise refits= to sample again without them "
            f"{_UNLESS_LOADED}."
        )
        return LeftOut(predictions, first.in_sample, pareto_k, 0, tuple(warnings))

    for fold in tqdm(range(folds), desc="Refitting", delay=2, leave=False, disable=None):
        units = failed[fold::folds]
        again = predict(model, _refit(model, result, scoring, units), scoring, observations)
        chosen = np.isin(observations.units, units)
        predictions.scores[units] = again.scores[units]
        predictions.effective_draws[units] = again.effective_draws[units]
        predictions.pit_bounds[:, chosen] = again.pit_bounds[:, chosen]
    pareto_k[failed] = 0
    if len(failed) > folds:
        warnings.append(
            f"PSIS failed for {len(failed):,} units, so they were left out of {folds} refits, up to "
            f"{-(-len(failed) // folds):,} at a time, which is a little hard on the model. A larger refits= "
            f"leaves out fewer at a time {_UNLESS_LOADED}."
        )
    warnings += noise_doubts(predictions, scoring)
    return LeftOut(predictions, first.in_sample, pareto_k, len(failed), tuple(warnings))


def noise_doubts(predictions: Predictions, scoring: Scoring) -> list[str]:
    noisy = np.flatnonzero(~(predictions.effective_draws >= FEWEST_EFFECTIVE_DRAWS))
    if not len(noisy):
        return []
    names = _named(scoring, noisy)
    return [
        f"The score of {names} rests on fewer than {FEWEST_EFFECTIVE_DRAWS} draws, so it is noisy and "
        "probably too low. The model finds such a unit surprising; more draws would sharpen the figure."
    ]


def _named(scoring: Scoring, units: np.ndarray) -> str:
    return listing([scoring.design.unit_name(unit) for unit in units])


def _refit(model: Model, result: PosteriorResult, scoring: Scoring, units: np.ndarray) -> np.ndarray:
    """Draws (k, d) of the posterior without these units. A group without rows follows its prior."""
    made = _REFITS.setdefault(result, {})
    if units.tobytes() not in made:
        design, kept = scoring.design, np.ones(scoring.design.units)
        kept[units] = 1 - 1 / scoring.copies[units]
        chains, draws = result.draws.shape
        posterior = draw_posterior(
            model,
            power=power_of(result),
            weights=design.weighted(kept[design.unit_of_row]),
            arguments={"chains": chains, "iter_sampling": draws, "show_progress": False},
            modes=[] if result.record.route == "multilevel" else None,
        )
        made[units.tobytes()] = posterior.points.reshape(-1, model.dimension)
    return made[units.tobytes()]
