"""The sandwich at one point: unit scores, their variance under each correction, and the refusals.

The work is done in whitened coordinates, where the curvature is the identity. So the score variance W there
is the sandwich itself, and its eigenvalues are those of I^-1 J.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sandwich_stan.errors import EstimationError
from sandwich_stan.stats import kinks, thresholds
from sandwich_stan.stats.derivatives import dual_of
from sandwich_stan.stats.design import Design
from sandwich_stan.stats.fixed_effects import Split, shares_of, split_directions
from sandwich_stan.stats.leverage import Bends, UnitScores, inflated_scores, plain_scores, without_overshoot
from sandwich_stan.stats.likelihood import Array, Mask, values_of
from sandwich_stan.stats.scores import RowTerms, Scores, bends, differentiate, multiply_in_place
from sandwich_stan.stats.transform import floored, matrix_root
from sandwich_stan.stats.units import Layer

CORRECTIONS = ("auto", "none", "units", "leverage", "jackknife")

# The power of 1 / (1 - leverage) that inflates a unit's score.
_LEVERAGE_POWERS = {"auto": 1.0, "leverage": 0.5, "jackknife": 1.0}


@dataclass(frozen=True)
class Sandwich:
    """The sandwich at `point`, on the unconstrained scale.

    `model_covariance` is the inverse of the curvature, and `covariance` the sandwich under `correction`, with
    no t inflation. `curvature` (I) and `score_variance` (the design's textbook J, under every correction) are
    the likelihood's, as sums divided by the number of rows. `scores` (n, d) include survey weights.
    """

    point: Array
    correction: str
    model_covariance: Array
    covariance: Array
    curvature: Array
    score_variance: Array
    scores: Array
    degrees_of_freedom: float
    model_based: Mask  # (d,) coordinates that rest in part on one unit, or on the prior alone
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Site:
    """Where a sandwich is taken. `basis` (d, d) whitens the negative Hessian of the objective at `point`.

    `prior` (d, d) is the prior's whitened share of that Hessian, which is zero at an MLE.
    """

    terms: RowTerms
    point: Array
    basis: Array
    prior: Array
    kinked: bool = False
    has_prior: bool = False

    def scores(self, basis: Array, offset: Array | None = None) -> Scores:
        point = self.point if offset is None else self.point + self.basis @ offset
        if self.kinked:
            return differentiate(self.terms, kinks.beside(point, self.basis), basis, kinks.SCORE_STEP)
        return differentiate(self.terms, point, basis)

    def left_out(self, basis: Array, layer: Layer, unit: int, moves: Array) -> Array:
        """The objective without one unit, at moves (m, k) along `basis`."""
        terms, points = self.terms, self.point + moves @ basis.T
        weights = np.ones(terms.design.rows)
        weights[layer.part(np.array([unit]))[0]] -= 1 if layer.copies is None else 1 / layer.copies[unit]
        return values_of(
            terms.model, prior=self.has_prior, weights=terms.design.weighted(weights), power=terms.power
        )(points)

    def split(self, scores: Scores) -> Split:
        return split_directions(
            self.terms.design, scores.rows, lambda offset: self.scores(self.basis, offset).rows
        )


@dataclass(frozen=True)
class Whitened:
    """A sandwich in whitened coordinates. `variance` (k, k) and `units` are along `split.shared`."""

    site: Site
    correction: str
    rows: Array  # (n, d) the rows' scores
    split: Split
    units: tuple[UnitScores, ...]
    variance: Array

    @property
    def shared_basis(self) -> Array:
        """The adjusted directions (d, k), on the unconstrained scale."""
        return self.site.basis @ self.split.shared

    @property
    def full_variance(self) -> Array:
        """W (d, d), which is the identity along model-based directions."""
        return self.split.shared @ self.variance @ self.split.shared.T + self.split.fixed @ self.split.fixed.T

    @property
    def degrees_of_freedom(self) -> float:
        return self.site.terms.design.degrees_of_freedom if self.correction == "auto" else np.inf


def whiten(site: Site, correction: str, *, scale_free: bool = False, scores: Array | None = None) -> Whitened:
    """Measure the score variance at a site. `scores` (n, d), unweighted, replace those from differences.

    With `scale_free`, the curvature is no guide to the variance's size, so the floor follows the latter.
    """
    design, power = site.terms.design, _LEVERAGE_POWERS.get(correction)
    if scores is None:
        found = site.scores(site.basis)
    else:
        screens = () if power is None else site.scores(site.basis).screens
        found = Scores(site.terms.power * design.weighted(scores) @ site.basis, screens)
    split = site.split(found)
    check_units(design, split)
    basis, prior = site.basis @ split.shared, split.shared.T @ site.prior @ split.shared
    shared = found if split.is_whole else Scores(found.rows @ split.shared)
    _check_variation(design, shared.rows, basis, site.terms.model.coordinate_names)

    if power is None:
        units = tuple(plain_scores(layer, shared.rows) for layer in design.layers)
    else:
        screens, second = _leverage_sources(site, basis, prior, shared)
        units = tuple(
            inflated_scores(layer, shared.rows, screen, second, power)
            for layer, screen in zip(design.layers, screens, strict=True)
        )
        if correction == "auto" and not site.kinked:
            units = tuple(
                without_overshoot(unit, partial(site.left_out, basis, unit.layer)) for unit in units
            )
    variance = np.sum([_factor(unit, correction) * unit.variance for unit in units], axis=0)
    floor = 0.0
    if correction == "auto":
        prior_share = np.linalg.eigvalsh(prior)[-1]
        leverage = max(unit.leverage.max() for unit in units if unit.leverage is not None)
        floor = min(
            1.0, max(thresholds.FLOOR_PER_LEVERAGE * leverage, thresholds.FLOOR_PER_PRIOR_SHARE * prior_share)
        )
        variance = floored(variance) if design.kind == "multiway" and prior_share > 0 else variance
        variance = variance + prior
        if scale_free:
            floor *= np.trace(floored(design.outer_sum(shared.rows))) / max(len(prior) - np.trace(prior), 1.0)
    return Whitened(site, correction, found.rows, split, units, floored(variance, floor))


def _leverage_sources(
    site: Site, basis: Array, prior: Array, shared: Scores
) -> tuple[tuple[Array, ...], Bends]:
    if site.kinked:
        stand_in = kinks.ScoreBends(shared.rows, matrix_root(np.eye(len(prior)) - prior))
        return tuple(layer.sum(stand_in.traces) for layer in site.terms.design.layers), stand_in
    return shared.screens or site.scores(basis).screens, partial(bends, site.terms, site.point, basis)


def _factor(unit: UnitScores, correction: str) -> float:
    """A layer's weight in J. Strata already carry their own n / (n - 1)."""
    layer = unit.layer
    if correction == "units" and layer.strata is None:
        return layer.factor * layer.independent / (layer.independent - 1)
    return layer.factor


def summarize(whitened: Whitened) -> Sandwich:
    """Leave whitened coordinates. This reuses the memory of `whitened.rows`, so it comes last."""
    site, design = whitened.site, whitened.site.terms.design
    dual, power = dual_of(site.basis), site.terms.power
    textbook = floored(design.outer_sum(whitened.rows))
    return Sandwich(
        point=site.point,
        correction=whitened.correction,
        model_covariance=site.basis @ site.basis.T,
        covariance=site.basis @ whitened.full_variance @ site.basis.T,
        curvature=dual.T @ (np.eye(len(dual)) - site.prior) @ dual / (power * design.rows),
        score_variance=dual.T @ textbook @ dual / (power**2 * design.rows),
        scores=multiply_in_place(whitened.rows, dual / power),
        degrees_of_freedom=whitened.degrees_of_freedom,
        model_based=shares_of(site.basis, whitened.split.fixed) > thresholds.MODEL_BASED_SHARE,
    )


def check_units(design: Design, split: Split) -> None:
    """Refuse a design whose units cannot give every contrast of the parameters a variance."""
    units, adjusted, size = design.free_units, split.shared.shape[1], len(split.shared)
    if not adjusted and not split.owners:
        raise _no_variation("Every row's score is zero")
    if units > adjusted > 0:
        return
    if design.rows == 1:
        raise EstimationError(
            "The likelihood is one joint term, so there are no independent units whose scores could be "
            "compared. Write it as a sum over independent rows or series."
        )
    layer = design.layers[0]
    counted = (
        f"{units:,.0f} independent units (by {layer.noun}{', net of strata' * (layer.strata is not None)})"
    )
    remedy = (
        "A dummy for each firm or person counts as a parameter here, since its score varies over time. Give "
        "those groups as cluster in place of time and lags. In a linear model you may instead drop the "
        "dummies, and subtract each group's means from the outcome and the covariates."
        if design.kind == "periods" and design.rows > layer.independent
        else "Use fewer parameters, more data, or a finer unit if those are independent."
    )
    raise EstimationError(
        f"There are {counted} for {adjusted or size:,} parameters, and the sandwich needs more units than "
        f"parameters: some contrasts would get zero width. {remedy}"
    )


def _check_variation(design: Design, rows: Array, basis: Array, names: Sequence[str]) -> None:
    """Refuse scores that are the same in every unit, for all parameters or for one."""
    layer = design.layers[0]
    totals = replace(layer, window=1).sum(rows)
    held = layer.sum_cells(np.ones(design.rows) if design.frequency is None else design.frequency) > 0
    totals = layer.centred(totals) if held.all() else totals[held]
    mean = totals.mean(axis=0)
    between = np.zeros((len(mean), len(mean)))
    for start in range(0, len(totals), 50_000):
        block = totals[start : start + 50_000] - mean
        between += block.T @ block
    within = rows.T @ rows if layer.copies is None else totals.T @ totals
    # The identity stands in where the rows' own scores are nothing but rounding.
    negligible = thresholds.NO_SCORE * (within + thresholds.NO_SCORE * np.eye(len(within)))
    flat = ((basis @ (between - negligible)) * basis).sum(axis=1) < 0
    if flat.any():
        raise _no_variation(f"The score of {names[int(flat.argmax())]} is the same in every {layer.noun}")


def _no_variation(finding: str) -> EstimationError:
    return EstimationError(
        f"{finding}, so the scores have no variation and an interval would have zero width. Check that the "
        "units are not copies of each other, and that the outcome varies and was not centred within units."
    )
