"""The single-level method from end to end: the sandwich at an MLE, and the transform for draws."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from sandwich_stan.errors import EstimationError, OptionError
from sandwich_stan.stats import doubts, kinks, thresholds
from sandwich_stan.stats.derivatives import dual_of, whitened_curvature, whitening
from sandwich_stan.stats.design import Design
from sandwich_stan.stats.likelihood import Array, Likelihood, gradients_of, values_of
from sandwich_stan.stats.optimum import Optimum, maximize
from sandwich_stan.stats.sandwich import (
    CORRECTIONS,
    Sandwich,
    Site,
    Whitened,
    check_units,
    count_units,
    summarize,
    whiten,
)
from sandwich_stan.stats.scores import RowTerms
from sandwich_stan.stats.transform import Transform, floored, matrix_root, symmetric_root

ROOTS = ("principal", "symmetric")

# The cloud over which a kinked likelihood's curvature is averaged, in sandwich standard errors.
_CLOUD_WIDTH = 1.5


@dataclass(frozen=True)
class Calibration:
    """On the "kink" route the curvature came from the draws, and not from a mode."""

    sandwich: Sandwich
    transform: Transform
    route: Literal["regular", "kink"] = "regular"


def check_options(correction: str, root: str = "principal") -> None:
    for option, given, known in (("correction", correction, CORRECTIONS), ("root", root, ROOTS)):
        if not isinstance(given, str) or given not in known:
            raise OptionError(f"{option} is {given!r}, but must be one of {', '.join(map(repr, known))}.")
    if root == "symmetric" and correction == "auto":
        raise OptionError(
            "root='symmetric' depends on the parameters' units, so correction='auto' does not offer it. "
            "Keep root='principal', or choose another correction, such as 'none'."
        )


def estimate(
    model: Likelihood,
    design: Design,
    mle: Optimum,
    *,
    correction: str = "auto",
    is_loss: bool = False,
    scores: Array | None = None,
) -> Sandwich:
    """The sandwich at the weighted likelihood's maximum. `scores` (n, d) are analytic and unweighted."""
    require_maximum(model, design, mle)
    site = _site_of_mle(RowTerms(model, design), mle)
    return _finish(whiten(site, correction, scale_free=is_loss, scores=scores), [])


def require_maximum(model: Likelihood, design: Design, mle: Optimum) -> None:
    """Refuse unless the likelihood has a smooth, interior maximum."""
    names = model.coordinate_names
    if _likelihood_is_kinked(model, design, mle):
        raise EstimationError(
            "The likelihood has kinks, as in quantile regression or with Laplace errors, so it has no "
            "Hessian at its maximum. Use sample(), which takes the curvature from the draws."
        )
    if not mle.interior:
        raise EstimationError(
            f"There is no MLE, since {doubts.no_maximum(names, mle)}. Use sample() with correction='auto', "
            "which lets the prior hold such parameters, or simplify the model."
        )


def check_before_sampling(model: Likelihood, design: Design, mode: Optimum | None) -> None:
    """Refuse too few units before the user has waited for the draws."""
    if mode is not None and mode.interior and count_units(design) <= model.dimension:
        site = _site_of_mle(RowTerms(model, design), mode)
        check_units(design, site.split(site.scores(site.basis)))


def calibrate(
    model: Likelihood,
    design: Design,
    draws: Array,
    mode: Optimum | None,
    *,
    mle: Optimum | None = None,
    correction: str = "auto",
    root: str = "principal",
    power: float = 1.0,
    is_loss: bool = False,
) -> Calibration:
    """The transform for unconstrained `draws` (..., d) from the posterior with the likelihood to `power`.

    `mode` is the search for that posterior's mode, Jacobian included. `mle` is the search for the untempered
    likelihood's maximum, and is run here if it is needed and not given.
    """
    check_options(correction, root)
    draws = draws.reshape(-1, model.dimension)
    terms, names, mean = RowTerms(model, design, power), model.coordinate_names, draws.mean(axis=0)
    posterior = gradients_of(model, prior=True, weights=design.weights, power=power)
    if mode is None or not mode.interior or kinks.find_kink(posterior, mode.point, mode.basis) is not None:
        return _calibrate_by_draws(terms, draws, mode, mle, correction, root, is_loss)

    found = doubts.shape_doubts(names, mode.basis, draws)
    if correction != "auto":
        mle = mle or _find_mle(terms, mode.point, mode.basis)
        require_maximum(model, design, mle)
        whitened = whiten(_site_of_mle(terms, mle), correction)
        transform = _transform(whitened, mle.point, root)
        return Calibration(_finish(whitened, found), transform)

    likelihood = gradients_of(model, prior=False, weights=design.weights, power=power)
    basis = _canonical(mode.basis)
    prior = floored(np.eye(len(basis)) - whitened_curvature(likelihood, mode.point, basis))
    whitened = whiten(Site(terms, mode.point, basis, prior), correction, scale_free=is_loss)
    found += _prior_doubts(whitened, mle)
    # With an intercept for each cluster, the joint mode understates a scale, and so the draws' spread.
    spread = _spread(whitened, draws) if whitened.split.effect_layers else None
    transform = _transform(whitened, mean, root, spread)
    return Calibration(_finish(whitened, found), transform)


def loss_power(model: Likelihood, design: Design, mle: Optimum) -> float:
    """The learning rate d / tr(I^-1 J), at which a loss's posterior has the right width on average."""
    terms = RowTerms(model, design)
    if _likelihood_is_kinked(model, design, mle):
        basis = kinks.axis_basis(values_of(model, prior=False, weights=design.weights), mle.point)
        # The start is as arbitrary as the loss's scale, so it takes more passes to be forgotten.
        site = _site_by_cloud(terms, mle.point, basis, prior=False, kinked=True, passes=8)
    else:
        require_maximum(model, design, mle)
        site = _site_of_mle(terms, mle)
    variance = whiten(site, "none").variance
    return float(len(variance) / np.trace(variance))


def model_based_directions(model: Likelihood, design: Design, mle: Optimum) -> Array:
    """Directions (d, m), each a standard error long, along which one unit decides the estimate."""
    site = _site_of_mle(RowTerms(model, design), mle)
    return site.basis @ site.split(site.scores(site.basis)).fixed


def _canonical(basis: Array) -> Array:
    """The triangular basis with the same covariance. It fixes what the screen sees, whatever the units."""
    upper = np.linalg.qr(dual_of(basis), mode="r")
    return np.linalg.solve(upper * np.sign(np.diag(upper))[:, None], np.eye(len(upper)))


def _site_of_mle(terms: RowTerms, mle: Optimum) -> Site:
    return Site(terms, mle.point, _canonical(mle.basis) / np.sqrt(terms.power), np.zeros_like(mle.basis))


def _find_mle(terms: RowTerms, start: Array, basis: Array) -> Optimum:
    def objective(points: Array) -> tuple[Array, Array]:
        return terms.model.log_density(points, prior=False, weights=terms.design.weights)

    return maximize(objective, start, basis * np.sqrt(terms.power))


def _likelihood_is_kinked(model: Likelihood, design: Design, mle: Optimum) -> bool:
    if mle.status in ("kink", "receding"):
        return mle.status == "kink"
    basis = mle.basis
    if not mle.interior:
        basis = kinks.axis_basis(values_of(model, prior=False, weights=design.weights), mle.point)
        basis = np.where(basis > 1e12, 0.0, basis)
    gradients = gradients_of(model, prior=False, weights=design.weights)
    return kinks.find_kink(gradients, mle.point, basis) is not None


def _calibrate_by_draws(
    terms: RowTerms,
    draws: Array,
    mode: Optimum | None,
    mle: Optimum | None,
    correction: str,
    root: str,
    is_loss: bool,
) -> Calibration:
    """Without a smooth mode, centre on the draws' mean, and start from their covariance as H^-1."""
    model, design, mean = terms.model, terms.design, draws.mean(axis=0)
    try:
        basis = np.linalg.cholesky(np.atleast_2d(np.cov(draws.T)))
    except np.linalg.LinAlgError:
        basis = np.zeros(0)
    if not basis.size or len(draws) < 10 * len(mean):
        raise EstimationError(
            f"The posterior has no smooth mode, so its curvature must come from the draws, but these "
            f"{len(draws):,} do not vary enough over {len(mean):,} parameters. Run longer chains."
        )

    def is_kinked(prior: bool) -> bool:
        gradients = gradients_of(model, prior=prior, weights=design.weights, power=terms.power)
        places = [mean] if mode is None else [mean, mode.point]
        return any(kinks.find_kink(gradients, place, basis) is not None for place in places)

    kinked, found = is_kinked(prior=False), []
    if correction != "auto" and not kinked:
        mle = mle or _find_mle(terms, mean, basis)
        require_maximum(model, design, mle)
        whitened = whiten(_site_of_mle(terms, mle), correction)
        transform = _transform(whitened, mle.point, root)
        return Calibration(_finish(whitened, []), transform)
    if not kinked and not is_kinked(prior=True):
        direction = basis[:, 0] if mode is None or mode.direction is None else mode.direction
        found.append(
            "The posterior has no interior mode: it is flat, or peaks on a boundary, along "
            f"{doubts.moved_most(model.coordinate_names, basis, direction)}. The curvature was taken from "
            "the draws, and the intervals may not hold their level. Give that parameter a proper prior."
        )
    site = _site_by_cloud(terms, mean, basis, prior=correction == "auto", kinked=kinked, passes=2)
    whitened = whiten(site, correction, scale_free=is_loss or kinked)
    if correction == "auto":
        found += _prior_doubts(whitened, mle)
    transform = _transform(whitened, mean, root, _spread(whitened, draws))
    cause = "likelihood has kinks" if kinked else "posterior has no smooth mode"
    note = f"The {cause}, so the curvature came from the draws."
    return Calibration(_finish(whitened, found, [note]), transform, "kink")


def _site_by_cloud(
    terms: RowTerms, point: Array, basis: Array, *, prior: bool, kinked: bool, passes: int
) -> Site:
    """Improve a guess at the curvature, by averaging over a cloud as wide as the sandwich it gives."""
    model, weights, identity = terms.model, terms.design.weights, np.eye(len(point))
    likelihood = gradients_of(model, prior=False, weights=weights, power=terms.power)
    posterior = gradients_of(model, prior=True, weights=weights, power=terms.power)
    site = Site(terms, point, basis, np.zeros_like(basis), kinked)
    for _ in range(passes):
        variance = whiten(site, "none").full_variance + site.prior
        # Few units leave some direction's variance near zero by chance, and a flat cloud sees no kinks.
        variance = floored(variance, 0.2 * np.median(np.linalg.eigvalsh(variance)))
        spread = _CLOUD_WIDTH * site.basis @ matrix_root(variance)
        curvature = floored(kinks.cloud_curvature(likelihood, point, spread))
        extra = (
            floored(kinks.cloud_curvature(posterior, point, spread) - curvature) if prior else 0 * identity
        )
        try:
            inner = whitening(curvature + extra)
        except np.linalg.LinAlgError:
            break
        site = Site(terms, point, spread @ inner, inner.T @ extra @ inner, kinked)
    return site


def _spread(whitened: Whitened, draws: Array) -> Array:
    """The draws' whitened covariance (k, k) along the adjusted directions."""
    return np.atleast_2d(np.cov(whitened.split.shared.T @ dual_of(whitened.site.basis) @ draws.T))


def _transform(whitened: Whitened, centre: Array, root: str, spread: Array | None = None) -> Transform:
    """The map that takes the whitened covariance `spread`, by default the identity, to the sandwich."""
    basis, split = whitened.site.basis, whitened.split
    shared, variance = split.shared, whitened.variance
    if spread is not None:
        # Whiten by the draws in place of the curvature.
        stretch = matrix_root(spread)
        shrink = np.linalg.inv(stretch)
        basis = basis @ (shared @ stretch @ shared.T + split.fixed @ split.fixed.T)
        variance = shrink @ variance @ shrink
    dual, kept = dual_of(basis), split.fixed @ split.fixed.T
    if root == "symmetric":
        return Transform(centre, symmetric_root(basis, shared @ variance @ shared.T + kept))
    matrix = basis @ (shared @ matrix_root(variance) @ shared.T + kept) @ dual
    return Transform(
        centre, matrix, whitened.degrees_of_freedom, None if split.is_whole else basis @ kept @ dual
    )


def _prior_doubts(whitened: Whitened, mle: Optimum | None) -> list[str]:
    """Conflict between prior and data, and a likelihood that only the prior keeps from running off."""
    site, shared = whitened.site, whitened.split.shared
    names, pull = site.terms.model.coordinate_names, whitened.rows.sum(axis=0)
    if site.kinked:
        # A kinked likelihood's gradient is noisy, but the prior's must balance it on average.
        model, weights, at = site.terms.model, site.terms.design.weights, site.point[None]
        with_prior, without = (model.log_density(at, prior=x, weights=weights)[1][0] for x in (True, False))
        pull = (without - with_prior) @ site.basis
    prior = shared.T @ site.prior @ shared
    found = doubts.conflict_doubts(
        names, whitened.shared_basis, prior, pull @ shared, whitened.variance - prior
    )
    leans_on_prior = np.linalg.eigvalsh(site.prior)[-1] > thresholds.PRIOR_SHARE
    if not site.kinked and (leans_on_prior or np.linalg.norm(pull) > thresholds.PRIOR_PULL):
        mle = mle or _find_mle(site.terms, site.point, site.basis)
        if mle.status == "receding":
            found.append(doubts.separation_doubt(names, mle, site.basis))
    return found


def _finish(whitened: Whitened, found: list[str], notes: list[str] | None = None) -> Sandwich:
    site, split, notes = whitened.site, whitened.split, list(notes or [])
    design, names = site.terms.design, site.terms.model.coordinate_names
    # Rounding leaves a trace of the adjusted directions in coordinates that lie wholly outside them.
    basis = whitened.shared_basis
    basis = basis * (np.linalg.norm(basis, axis=1) > 0.3 * np.linalg.norm(site.basis, axis=1))[:, None]
    found = doubts.one_unit_doubts(split, names, site.basis) + found
    for units in whitened.units:
        if not units.layer.crossed:
            found += doubts.layer_doubts(units, names, basis)
    found += doubts.autocorrelation_doubts(design, whitened.units[0], names, basis)
    sandwich = summarize(whitened)
    if split.effect_layers:
        own = [name for name, fixed in zip(names, sandwich.model_based, strict=True) if fixed]
        notes.append(
            f"Fixed effects: {doubts.listed(own, 2)} each rest on one {split.effect_layers[0].noun}, so "
            "their intervals stay model-based. Outside linear and Poisson models, few rows for each effect "
            "also bias the other estimates, which no sandwich repairs."
        )
    if 1 < basis.shape[1] > count_units(design) / thresholds.UNITS_FOR_JOINT_COVERAGE:
        notes.append(
            f"With fewer than {thresholds.UNITS_FOR_JOINT_COVERAGE} units a parameter, trust each interval "
            "by itself, and not joint regions."
        )
    return replace(sandwich, doubts=tuple(found), notes=tuple(notes))
