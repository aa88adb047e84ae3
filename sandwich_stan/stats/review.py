"""Gather a sandwich's doubts and notes."""

from dataclasses import replace

import numpy as np

from sandwich_stan.stats import doubts, kinks, thresholds
from sandwich_stan.stats.sandwich import Sandwich, Whitened, summarize
from sandwich_stan.stats.sites import nearby_mle
from sandwich_stan.stats.transform import floored, matrix_root


def review(whitened: Whitened, found: list[str], notes: list[str] | None = None) -> Sandwich:
    """The sandwich on the unconstrained scale, with the doubts already `found` and those about its units."""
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
    if 1 < basis.shape[1] > design.free_units / thresholds.UNITS_FOR_JOINT_COVERAGE:
        notes.append(
            f"With fewer than {thresholds.UNITS_FOR_JOINT_COVERAGE} units a parameter, trust each interval "
            "by itself, and not joint regions."
        )
    return replace(sandwich, doubts=tuple(found), notes=tuple(notes))


def prior_doubts(whitened: Whitened) -> list[str]:
    """Conflict between prior and data, and a likelihood that only the prior keeps from running off."""
    site, shared = whitened.site, whitened.split.shared
    names, pull = site.terms.model.coordinate_names, whitened.rows.sum(axis=0)
    if site.kinked:
        # A kinked likelihood's gradient is noisy, but the prior's must balance it on average.
        with_prior, without = (site.terms.gradients(prior=x)(site.point[None])[0] for x in (True, False))
        pull = (without - with_prior) @ site.basis
    prior = shared.T @ site.prior @ shared
    found = doubts.conflict_doubts(
        names, whitened.shared_basis, prior, pull @ shared, whitened.variance - prior
    )
    leans_on_prior = np.linalg.eigvalsh(site.prior)[-1] > thresholds.PRIOR_SHARE
    if not site.kinked and (leans_on_prior or np.linalg.norm(pull) > thresholds.PRIOR_PULL):
        mle = nearby_mle(site.terms, site.point, site.basis)
        if mle.status == "receding":
            found.append(doubts.separation_doubt(names, mle, site.basis))
    return found


def kink_doubts(whitened: Whitened) -> list[str]:
    """Whether the curvature depends on the width of the cloud that it was averaged over."""
    site = whitened.site
    spread = thresholds.CLOUD_WIDTH * site.basis @ matrix_root(floored(whitened.full_variance, 1e-6))
    near, far = (
        kinks.cloud_curvature(site.terms.gradients(prior=True), site.point, width * spread) / width**2
        for width in (1.0, thresholds.TIE_CLOUD)
    )
    inner = np.linalg.inv(matrix_root(floored(near, 1e-6)))
    return doubts.tie_doubts(site.terms.model.coordinate_names, spread @ inner, inner @ far @ inner)
