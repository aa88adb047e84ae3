"""Choosing the learning rate eta, and the sandwich that a tempered fit is held against."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from sandwich_stan.errors import EstimationError, OptionError
from sandwich_stan.reporting.labels import as_columns, element_labels, variable_of
from sandwich_stan.reporting.verdicts import listing
from sandwich_stan.results.record import Route
from sandwich_stan.stats.derivatives import jacobian
from sandwich_stan.stats.learning_rate import search_rates, trace_rate
from sandwich_stan.stats.leave_out import Scoring, largest_pareto_k
from sandwich_stan.workflow.checks.held_out import importance_sample, require_density
from sandwich_stan.workflow.checks.peak import ordinary_points
from sandwich_stan.workflow.fitting.adjustment import sample_and_adjust
from sandwich_stan.workflow.fitting.analysis import Analysis
from sandwich_stan.workflow.fitting.estimation import estimate_at
from sandwich_stan.workflow.fitting.posterior import learning_rate, sample_posterior
from sandwich_stan.workflow.program.model import Model
from sandwich_stan.workflow.running.optima import find_mle
from sandwich_stan.workflow.running.sampling import Posterior

# The predictive rule looks down to where the whole likelihood counts for this share of one row.
_LEAST_SHARE_OF_A_ROW = 1 / 16


@dataclass(frozen=True)
class Reference:
    """The untempered covariance (d, d) and the sandwich, on the unconstrained scale, around `point`."""

    point: np.ndarray
    covariance: np.ndarray
    sandwich: np.ndarray
    trace_rate: float
    sd: np.ndarray  # (p,): the sandwich's, on the parameters' own scale. NaN where it is model-based.
    route: Route
    model_based: tuple[str, ...]
    doubts: tuple[str, ...]


def find_reference(analysis: Analysis, arguments: Mapping[str, Any]) -> Reference:
    """The sandwich at the MLE. Without a smooth MLE, that of a pilot run of `sample`."""
    if analysis.structure is None:
        with contextlib.suppress(EstimationError):
            return _at_mle(analysis)
    return _by_sampling(analysis, arguments)


def _at_mle(analysis: Analysis) -> Reference:
    estimate = estimate_at(analysis, find_mle(analysis.model, analysis.design.weights))
    return Reference(
        point=estimate.point,
        covariance=estimate.model_covariance,
        sandwich=estimate.sandwich_covariance,
        trace_rate=trace_rate(estimate.curvature, estimate.score_variance),
        sd=_calibrated(estimate.summary(), "se_sandwich"),
        route="regular",
        model_based=estimate.model_based,
        doubts=estimate.warnings,
    )


def _by_sampling(analysis: Analysis, arguments: Mapping[str, Any]) -> Reference:
    fit = sample_and_adjust(analysis, arguments)
    before, after = ordinary_points(fit), fit.draws.points.reshape(fit.draws.count, -1)
    covariance = learning_rate(analysis) * np.atleast_2d(np.cov(before.T))
    sandwich = np.atleast_2d(np.cov(after.T))
    return Reference(
        point=before.mean(axis=0),
        covariance=covariance,
        sandwich=sandwich,
        trace_rate=trace_rate(covariance, sandwich),
        sd=_calibrated(fit.summary(), "sd_adjusted"),
        route=fit.record.route,
        model_based=fit.model_based,
        doubts=fit.warnings,
    )


def _calibrated(summary: pd.DataFrame, column: str) -> np.ndarray:
    return np.where(summary.get("model_based", False), np.nan, summary[column])


def read_target(model: Model, target: Any) -> dict[str, float]:
    """A contrast as coefficients by label, from a label, a mapping, or one number for each parameter."""
    if isinstance(target, str):
        target = {target: 1.0}
    elif not hasattr(target, "items"):
        coefficients = list(target) if pd.api.types.is_list_like(target, allow_sets=False) else []
        if len(coefficients) != len(model.labels):
            raise OptionError(
                f'target is {target!r}. Give a label such as "{model.labels[0]}", a mapping from labels to '
                f"coefficients, or one coefficient for each of {listing(model.labels, most=6)}."
            )
        target = dict(zip(model.labels, coefficients, strict=True))
    contrast = {str(label).replace(" ", ""): value for label, value in target.items()}
    for label, value in contrast.items():
        name = variable_of(label)
        known = (
            element_labels(model.shapes, [name]) if name in [*model.parameters, *model.transformed] else []
        )
        if label not in known:
            raise OptionError(
                f"target names {label!r}, which is not one element of a parameter or transformed parameter. "
                f"The parameters are {listing(model.labels, most=8)}."
            )
        if not isinstance(value, Real) or not np.isfinite(float(value)):
            raise OptionError(f"target gives {label} the coefficient {value!r}, but that must be a number.")
    if not any(contrast.values()):
        raise OptionError("target has no coefficient but 0, so it has no width. Name a parameter in it.")
    return contrast


def contrast_gradient(model: Model, contrast: Mapping[str, float], reference: Reference) -> np.ndarray:
    """The contrast's gradient (d,) on the unconstrained scale."""
    names = list(dict.fromkeys(map(variable_of, contrast)))
    coefficients = np.array([contrast.get(label, 0.0) for label in element_labels(model.shapes, names)])

    def value(points: np.ndarray) -> np.ndarray:
        found = model.generate(points, names, 0)
        return as_columns([found[name] for name in names], leading=1) @ coefficients[:, None]

    sds = np.sqrt(np.diag(reference.covariance))
    gradient = jacobian(value, reference.point, np.diag(sds))[0]
    if not np.abs(gradient * sds).max() > 1e-11 * np.abs(value(reference.point[None])[0, 0]):
        raise OptionError("target does not vary with the parameters, so it has no width. Choose another.")
    return gradient


@dataclass(frozen=True)
class Search:
    eta: float
    posterior: Posterior
    notes: tuple[str, ...]
    doubts: tuple[str, ...]


def search_predictive(analysis: Analysis, arguments: Mapping[str, Any]) -> Search:
    """Sample at several rates, and keep the one whose draws best predict a unit that was left out."""
    model, design = analysis.model, analysis.design
    require_density(model, 'eta="predictive"')
    scoring, runs = Scoring.of(design), {}

    def score(eta: float) -> float:
        posterior = sample_posterior(analysis, arguments, eta)
        left_out = importance_sample(model, posterior.points, scoring, eta)
        runs[eta] = posterior, left_out.pareto_k
        return float(np.nan_to_num(left_out.predictions.scores.sum(), nan=-np.inf, neginf=-np.inf))

    rows = design.rows if design.frequency is None else design.frequency.sum()
    scores = search_rates(score, _LEAST_SHARE_OF_A_ROW / rows)
    eta = max(scores, key=scores.__getitem__)
    posterior, pareto_k = runs[eta]
    notes = [
        f"Out-of-sample log scores by eta: {', '.join(f'{x:.3g}: {y:,.1f}' for x, y in scores.items())}."
    ]
    if scores[eta] < scores[1.0] + 1:
        notes.append("The best is within 1 of that at eta = 1, so prediction gives little reason to temper.")
    doubts = []
    limit = largest_pareto_k(posterior.points.shape[0] * posterior.points.shape[1])
    if pareto_k.max() > limit:
        doubts.append(
            f"At this eta, Pareto k is above {limit:.2f} for {(pareto_k > limit).sum():,} units, which makes "
            "large rates look too good. Temper with a few given rates, and rank them by ss.compare."
        )
    return Search(eta, posterior, tuple(notes), tuple(doubts))
