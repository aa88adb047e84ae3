"""From posterior draws to a `SandwichFit`: the steps that `sample` and `adjust` share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sandwich_stan.errors import DrawsError
from sandwich_stan.results.fit import SandwichFit
from sandwich_stan.results.record import Information, Route
from sandwich_stan.stats import calibration
from sandwich_stan.stats.convergence import r_hat_and_ess
from sandwich_stan.stats.doubts import convergence_doubts
from sandwich_stan.stats.modes import NEGLIGIBLE_LOG_MASS, log_mass, nearest_mode
from sandwich_stan.stats.optimum import Optimum
from sandwich_stan.workflow.fitting.analysis import Analysis
from sandwich_stan.workflow.fitting.estimation import LaterEstimate, model_based_labels, several_modes
from sandwich_stan.workflow.fitting.evaluator import draw_set
from sandwich_stan.workflow.fitting.multilevel import adjust_multilevel, model_based_variables
from sandwich_stan.workflow.fitting.posterior import learning_rate, sample_posterior
from sandwich_stan.workflow.running.optima import modes_of_draws, posterior_of
from sandwich_stan.workflow.running.options import random_stream
from sandwich_stan.workflow.running.progress import stage
from sandwich_stan.workflow.running.sampling import Posterior

FEWEST_DRAWS = 10


@dataclass(frozen=True)
class Adjustment:
    """Adjusted draws (chain, draw, d), and what the result tells of how they were made."""

    points: np.ndarray
    transform: np.ndarray
    information: Information
    route: Route
    model_based: tuple[str, ...]
    doubts: tuple[str, ...]
    notes: tuple[str, ...]


def sample_and_adjust(analysis: Analysis, arguments: Mapping[str, Any]) -> SandwichFit:
    """The fit, with its warnings stored but not raised."""
    power = learning_rate(analysis)
    posterior = sample_posterior(analysis, arguments, power)
    notes = [] if power == 1 else [f"The loss was multiplied by {power:.4g}, the trace rule's learning rate."]
    with stage("Adjusting the draws", arguments.get("show_progress")):
        return make_fit(analysis, posterior, power, notes)


def check_draw_count(points: np.ndarray) -> None:
    count = points.shape[0] * points.shape[1]
    if count < FEWEST_DRAWS:
        raise DrawsError(f"There are {count} draws, too few for an interval. Give some hundreds or more.")


def adjust_posterior(analysis: Analysis, posterior: Posterior, power: float = 1.0) -> Adjustment:
    """Adjust draws from the posterior whose likelihood was raised to `power`."""
    check_draw_count(posterior.points)
    rng = random_stream(analysis.model.job.seed, "tails")
    if analysis.structure is None:
        return _adjust_by_mode(analysis, posterior, power, rng)
    model = analysis.model
    found = adjust_multilevel(model, analysis.structure, posterior.points, rng)
    information = Information(
        coordinate_names=tuple(model.coordinate_names[index] for index in found.adjusted),
        centre=found.centre,
        curvature=found.curvature / model.rows.count,
        score_variance=found.score_variance / model.rows.count,
        scores=found.scores,
    )
    return Adjustment(
        points=found.points,
        transform=found.transform,
        information=information,
        route="multilevel",
        model_based=model_based_variables(model, posterior.points, found.model_based),
        doubts=found.doubts,
        notes=tuple(str(analysis.structure).splitlines()),
    )


def make_fit(
    analysis: Analysis, posterior: Posterior, power: float = 1.0, notes: Iterable[str] = ()
) -> SandwichFit:
    model = analysis.model
    adjusted = adjust_posterior(analysis, posterior, power)
    doubts = [*chain_doubts(analysis, posterior), *adjusted.doubts]
    later = LaterEstimate(model.job, analysis.options, analysis.design, adjusted.information.centre)
    return SandwichFit(
        **analysis.fields(doubts, [*notes, *adjusted.notes], adjusted.route, draws=True),
        draws=draw_set(model, adjusted.points, "adjusted"),
        posterior=draw_set(model, posterior.points, "posterior"),
        sample_stats=posterior.sample_stats,
        transform=adjusted.transform,
        information=adjusted.information,
        estimate_source=later if analysis.structure is None else None,
        model_based=adjusted.model_based,
    )


def chain_doubts(analysis: Analysis, posterior: Posterior) -> list[str]:
    points = posterior.points
    count = points.shape[0] * points.shape[1]
    names = analysis.model.coordinate_names
    return convergence_doubts(names, *r_hat_and_ess(points), posterior.divergences, count)


def _adjust_by_mode(
    analysis: Analysis, posterior: Posterior, power: float, rng: np.random.Generator
) -> Adjustment:
    """Adjust each draw around its own mode, since a map around one mode throws another's draws far away."""
    model, options, design = analysis.model, analysis.options, analysis.design
    draws = posterior.points.reshape(-1, model.dimension)
    modes = modes_of_draws(posterior_of(model, design.weights, power), posterior.points, posterior.modes)
    homes = _homes(draws, modes)
    counts = np.bincount(homes, minlength=len(modes))
    adjusted, calibrations = np.empty_like(draws), []
    for index in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        found = calibration.calibrate(
            model,
            design,
            draws[homes == index],
            modes[index],
            correction=options.correction,
            root=options.root,
            power=power,
            is_loss=model.job.plan.is_loss,
        )
        adjusted[homes == index] = found.transform.apply(draws[homes == index], rng)
        calibrations.append(found)

    main, sandwich = calibrations[0], calibrations[0].sandwich
    doubts = _mode_doubts(analysis, modes, counts) + [d for c in calibrations for d in c.sandwich.doubts]
    information = Information(
        coordinate_names=tuple(model.coordinate_names),
        centre=sandwich.point,
        curvature=sandwich.curvature,
        score_variance=sandwich.score_variance,
        scores=sandwich.scores,
    )
    return Adjustment(
        points=adjusted.reshape(posterior.points.shape),
        transform=main.transform.matrix,
        information=information,
        route=main.route,
        model_based=tuple(model_based_labels(model, sandwich.model_based)),
        doubts=tuple(doubts),
        notes=sandwich.notes,
    )


def _homes(draws: np.ndarray, modes: list[Optimum]) -> np.ndarray:
    return nearest_mode(draws, modes) if len(modes) > 1 else np.zeros(len(draws), dtype=int)


def _mode_doubts(analysis: Analysis, modes: list[Optimum], counts: np.ndarray) -> list[str]:
    if len(modes) < 2:
        return []
    matter = [
        mode
        for mode, count in zip(modes, counts, strict=True)
        if count or log_mass(mode) > log_mass(modes[0]) - NEGLIGIBLE_LOG_MASS
    ]
    if np.count_nonzero(counts) > 1:
        shares = ", ".join(f"{count / counts.sum():.0%}" for count in counts if count)
        where = (
            f"The draws lie in several of them ({shares}), and each draw was adjusted around its own mode. "
            "Those shares depend on where the chains started, so an interval that spans modes has no level."
        )
    elif counts[0] or log_mass(modes[counts.argmax()]) > log_mass(modes[0]) - 0.1:
        where = "The draws lie in one of them, and the intervals describe that one alone."
    else:
        where = "The draws lie in a lesser one, and the intervals describe that one alone."
    return several_modes(analysis.model, matter, where)
