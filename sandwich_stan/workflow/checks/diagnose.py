"""`fit.diagnose()`: how wrong the model is, and whether the adjustment's assumptions hold."""

import numpy as np
import pandas as pd

from sandwich_stan.reporting.labels import variable_of
from sandwich_stan.results.base import DEFAULT_PROB, tail_probabilities
from sandwich_stan.results.diagnosis import Diagnosis
from sandwich_stan.results.fit import SandwichFit
from sandwich_stan.stats.convergence import ess_bulk
from sandwich_stan.stats.derivatives import dual_of, slopes
from sandwich_stan.stats.design import Design
from sandwich_stan.stats.information_test import has_enough_units, information_test
from sandwich_stan.stats.misspecification import (
    departures,
    ellipsoid_coverage,
    interval_coverage,
    is_near_normal,
    spectrum,
)
from sandwich_stan.workflow.checks.peak import Peak, covariance_root, find_peak, ordinary_points
from sandwich_stan.workflow.program.job import Job
from sandwich_stan.workflow.program.model import Model
from sandwich_stan.workflow.running.options import random_stream

_NO_TEST = "I = J is not tested, and only the posterior's skew is held against the normal."
_NOTES = {
    "multilevel": "This is about the global parameters, with groups as units. Their I is the inverse of the "
    f"draws' covariance, since a multilevel model has no MLE here. {_NO_TEST}",
    "kink": f"The likelihood has kinks, so I is the inverse of the draws' covariance. {_NO_TEST}",
    "loss": "A loss has no scale of its own, so the ordinary intervals are those of the loss tempered by the "
    f"trace rule, and the eigenvalues are scaled to a mean of 1. {_NO_TEST}",
    "regular": f"There is no interior MLE, so I is the inverse of the draws' covariance. {_NO_TEST}",
}


def diagnose(fit: SandwichFit, job: Job, *, prob: float = DEFAULT_PROB) -> Diagnosis:
    """`prob` is the nominal level of the ordinary intervals whose real coverage is wanted."""
    tail_probabilities(prob)
    design, names = fit.design, fit.information.coordinate_names
    with job.open() as model:
        positions = {name: position for position, name in enumerate(model.coordinate_names)}
        adjusted = [positions[name] for name in names]
        root = covariance_root(ordinary_points(fit)[:, adjusted])
        coverage = _coverage(model, fit, adjusted, root, prob)
        kind = "loss" if model.job.plan.is_loss else fit.record.route
        peak = find_peak(model, fit) if kind == "regular" else None
        p_value, notes = (np.nan, [_NOTES[kind]]) if peak is None else _test(model, peak, design)

    if peak is not None:
        basis, scores = peak.basis, design.weighted(peak.scores)
        variance = design.outer_sum(scores)
    else:
        # Unlike the likelihood's curvature, the draws have a spread where only the prior holds a parameter.
        information, basis = fit.information, root
        scores = information.scores @ basis
        variance = basis.T @ information.score_variance @ basis * design.rows
    eigenvalues, directions = spectrum(basis, variance)
    if kind == "loss":
        eigenvalues = eigenvalues / eigenvalues.mean()

    normality, near_normal = _normality(fit.posterior.points[:, :, adjusted], peak, basis, names)
    if design.weights is not None:
        notes.append("Survey weights alone make J differ from I, even where the model is right.")

    stretches = np.linalg.svd(dual_of(root) @ fit.transform @ root, compute_uv=False)
    return Diagnosis(
        parameters=names,
        eigenvalues=eigenvalues,
        directions=directions,
        prob=prob,
        coverage=coverage,
        ellipsoid_coverage=ellipsoid_coverage(stretches**2, prob),
        information_p_value=p_value,
        normality=normality,
        near_normal=near_normal,
        influence=_influence(scores, design),
        fit_warnings=len(fit.warnings),
        notes=tuple(notes),
    )


def _test(model: Model, peak: Peak, design: Design) -> tuple[float, list[str]]:
    if not has_enough_units(design, model.dimension):
        return np.nan, [f"There are too few independent units to test I = J in {model.dimension} dimensions."]
    rng = random_stream(model.job.seed, "information test")
    p_value = information_test(model.terms, peak.point, peak.basis, peak.scores, design, rng)
    if np.isnan(p_value):
        return p_value, ["I = J is not tested: the MLE is too near the edge of the model."]
    return p_value, []


def _normality(
    chains: np.ndarray, peak: Peak | None, basis: np.ndarray, names: tuple[str, ...]
) -> tuple[pd.DataFrame, bool]:
    """Draws (chain, draw, k) against their normal limit: by coordinate, and whether all is near it."""
    draws = chains.reshape(-1, len(names))
    centre = draws.mean(axis=0) if peak is None else peak.point
    shift, sd_ratio, skew, joint = departures(draws, centre, basis)
    if peak is None:
        shift[:], sd_ratio[:], joint = np.nan, np.nan, np.nan
    effective = np.nan_to_num(ess_bulk(chains), nan=1.0)
    near = is_near_normal(shift, sd_ratio, skew, effective)
    jointly = is_near_normal(np.zeros(1), np.array([joint]), np.zeros(1), effective.min(keepdims=True))
    columns = {"shift": shift, "sd_ratio": sd_ratio, "skew": skew, "near_normal": near}
    return pd.DataFrame(columns, index=pd.Index(names, name="parameter")), bool(near.all() and jointly.all())


def _coverage(
    model: Model, fit: SandwichFit, adjusted: list[int], root: np.ndarray, prob: float
) -> pd.DataFrame:
    """Each calibrated parameter's ratio of sds under the fit's own transform, by the delta method."""
    steps = np.zeros((model.dimension, 2 * len(adjusted)))
    steps[adjusted] = np.hstack([root, fit.transform @ root])
    centre = ordinary_points(fit).mean(axis=0)
    before, after = np.hsplit(slopes(model.constrain, centre, steps), 2)
    sd, marked = np.linalg.norm(before, axis=1), set(fit.model_based)
    # The diagonal of a correlation matrix moves by rounding alone.
    moves = sd > 1e-12 * np.abs(model.constrain(centre[None])[0])
    kept = moves & [label not in marked and variable_of(label) not in marked for label in model.labels]
    ratio = np.linalg.norm(after[kept], axis=1) / sd[kept]
    return pd.DataFrame(
        {"ratio": ratio, "coverage": interval_coverage(ratio, prob)},
        index=pd.Index(model.labels, name="parameter")[kept],
    )


def _influence(scores: np.ndarray, design: Design) -> pd.Series:
    """Each unit's share of the trace of J, from whitened, weighted scores by row or by unit."""
    layer = design.layers[0]
    totals = layer.centred(layer.sum_cells(scores)) if len(scores) == design.rows else scores
    squares = (totals**2).sum(axis=1) / (1 if layer.copies is None else np.maximum(layer.copies, 1))
    held = np.bincount(layer.index, minlength=layer.cells) > 0
    shares = pd.Series(
        squares[held] / squares.sum(), pd.Index(layer.labels[held], name=layer.noun), name="share"
    )
    return shares.sort_values(ascending=False, kind="stable")
