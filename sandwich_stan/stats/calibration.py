"""The single-level method from end to end: the sandwich at an MLE, and the transform for draws."""

import contextlib
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from sandwich_stan.errors import EstimationError, OptionError
from sandwich_stan.stats import doubts, kinks, thresholds
from sandwich_stan.stats.derivatives import dual_of
from sandwich_stan.stats.design import Design
from sandwich_stan.stats.likelihood import Array, Likelihood, values_of
from sandwich_stan.stats.optimum import Optimum
from sandwich_stan.stats.review import kink_doubts, prior_doubts, review
from sandwich_stan.stats.sandwich import (
    CORRECTIONS,
    Sandwich,
    Whitened,
    check_units,
    whiten,
)
from sandwich_stan.stats.scores import RowTerms
from sandwich_stan.stats.sites import nearby_mle, site_by_cloud, site_of_mle, site_of_mode
from sandwich_stan.stats.transform import Transform, matrix_root, symmetric_root

ROOTS = ("principal", "symmetric")

# Fewer draws cannot give a covariance.
_DRAWS_A_PARAMETER = 10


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
    site = site_of_mle(RowTerms(model, design), mle)
    return review(whiten(site, correction, scale_free=is_loss, scores=scores), [])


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
    if mode is not None and mode.interior and design.free_units <= model.dimension:
        site = site_of_mle(RowTerms(model, design), mode)
        check_units(design, site.split(site.scores(site.basis)))


def calibrate(
    model: Likelihood,
    design: Design,
    draws: Array,
    mode: Optimum | None,
    *,
    correction: str = "auto",
    root: str = "principal",
    power: float = 1.0,
    is_loss: bool = False,
) -> Calibration:
    """The transform for unconstrained `draws` (..., d) from the posterior with the likelihood to `power`.

    `mode` is the search for that posterior's mode, Jacobian included, however that ended.
    """
    check_options(correction, root)
    terms, draws = RowTerms(model, design, power), draws.reshape(-1, model.dimension)
    if mode is None or not mode.interior or _has_kink(terms, [mode.point], mode.basis, prior=True):
        return _without_mode(terms, draws, mode, correction, root, is_loss)
    found = doubts.shape_doubts(model.coordinate_names, mode.basis, draws)
    if correction != "auto":
        return _at_mle(terms, nearby_mle(terms, mode.point, mode.basis), correction, root, found)

    whitened = whiten(site_of_mode(terms, mode), correction, scale_free=is_loss)
    # With an intercept for each cluster, the joint mode understates a scale, and so the draws' spread.
    enough = len(draws) >= _DRAWS_A_PARAMETER * len(whitened.variance)
    spread = _spread(whitened, draws) if whitened.split.effect_layers and enough else None
    transform = _transform(whitened, draws.mean(axis=0), root, spread)
    if is_loss and _is_off_centre(whitened, draws, mode):
        transform = _recentred(transform, whitened)
    return Calibration(review(whitened, found + prior_doubts(whitened)), transform)


def _at_mle(terms: RowTerms, mle: Optimum, correction: str, root: str, found: list[str]) -> Calibration:
    """The textbook recipe and its small-sample corrections."""
    require_maximum(terms.model, terms.design, mle)
    whitened = whiten(site_of_mle(terms, mle), correction)
    transform = _transform(whitened, mle.point, root)
    return Calibration(review(whitened, found), transform)


def _without_mode(
    terms: RowTerms, draws: Array, mode: Optimum | None, correction: str, root: str, is_loss: bool
) -> Calibration:
    """Take the curvature from the draws, since the posterior has kinks or no interior mode."""
    mean, basis, auto = draws.mean(axis=0), _basis_of(draws), correction == "auto"
    places = [mean] if mode is None else [mean, mode.point]
    kinked = _has_kink(terms, places, basis, prior=False)
    if not auto and not kinked:
        return _at_mle(terms, nearby_mle(terms, mean, basis), correction, root, [])

    def around(point: Array, passes: int) -> Whitened:
        site = site_by_cloud(terms, point, basis, prior=auto, kinked=kinked, passes=passes)
        return whiten(site, correction, scale_free=is_loss or kinked)

    whitened = around(mean, passes=2)
    if mode is not None and _is_off_centre(whitened, draws, mode):
        whitened = around(mode.point, passes=6)
    transform = _recentred(_transform(whitened, mean, root, _spread(whitened, draws)), whitened)
    found = kink_doubts(whitened) if kinked else []
    if not kinked and not _has_kink(terms, places, basis, prior=True):
        direction = None if mode is None else mode.direction
        found.append(doubts.no_mode_doubt(terms.model.coordinate_names, basis, direction))
    if auto:
        found += prior_doubts(whitened)
    cause = "likelihood has kinks" if kinked else "posterior has no smooth mode"
    note = f"The {cause}, so the curvature came from the draws."
    return Calibration(review(whitened, found, [note]), transform, "kink")


def loss_power(model: Likelihood, design: Design, mle: Optimum) -> float:
    """The learning rate d / tr(I^-1 J), at which a loss's posterior has the right width on average."""
    terms = RowTerms(model, design)
    if _likelihood_is_kinked(model, design, mle):
        basis = kinks.axis_basis(values_of(model, prior=False, weights=design.weights), mle.point)
        # The start is as arbitrary as the loss's scale, so it takes more passes to be forgotten.
        site = site_by_cloud(terms, mle.point, basis, prior=False, kinked=True, passes=8)
    else:
        require_maximum(model, design, mle)
        site = site_of_mle(terms, mle)
    variance = whiten(site, "none").variance
    return float(len(variance) / np.trace(variance))


def model_based_directions(model: Likelihood, design: Design, mle: Optimum) -> Array:
    """Directions (d, m), each a standard error long, along which one unit decides the estimate."""
    site = site_of_mle(RowTerms(model, design), mle)
    return site.basis @ site.split(site.scores(site.basis)).fixed


def _likelihood_is_kinked(model: Likelihood, design: Design, mle: Optimum) -> bool:
    if mle.status in ("kink", "receding"):
        return mle.status == "kink"
    basis = mle.basis
    if not mle.interior:
        basis = kinks.axis_basis(values_of(model, prior=False, weights=design.weights), mle.point)
        basis = np.where(basis > 1e12, 0.0, basis)
    return _has_kink(RowTerms(model, design), [mle.point], basis, prior=False)


def _has_kink(terms: RowTerms, places: list[Array], basis: Array, *, prior: bool) -> bool:
    return any(kinks.find_kink(terms.gradients(prior=prior), place, basis) is not None for place in places)


def _basis_of(draws: Array) -> Array:
    """Without a smooth mode, the draws' covariance is the first guess at the inverse curvature."""
    if len(draws) >= _DRAWS_A_PARAMETER * draws.shape[1]:
        with contextlib.suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(np.atleast_2d(np.cov(draws.T)))
    raise EstimationError(
        "The posterior has no smooth mode, so its curvature must come from the draws, but these "
        f"{len(draws):,} do not vary enough over {draws.shape[1]:,} parameters. Run longer chains."
    )


def _is_off_centre(whitened: Whitened, draws: Array, mode: Optimum) -> bool:
    """Whether a posterior is so much too wide that its skew takes its mean away from the estimate.

    That happens when the scale of a loss, or of a quantile regression, does not suit the outcome's units.
    """
    basis = whitened.site.basis
    errors = np.sqrt(((basis @ whitened.full_variance) * basis).sum(axis=1))
    too_wide = draws.std(axis=0) > thresholds.TOO_WIDE * errors
    far = np.abs(draws.mean(axis=0) - mode.point) > thresholds.OFF_CENTRE * errors
    return mode.status != "receding" and bool((too_wide & far).any())


def _recentred(transform: Transform, whitened: Whitened) -> Transform:
    """Move the adjusted directions to the point at which the sandwich was taken."""
    gap = dual_of(whitened.site.basis) @ (whitened.site.point - transform.centre)
    return replace(transform, shift=whitened.shared_basis @ whitened.split.shared.T @ gap)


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
