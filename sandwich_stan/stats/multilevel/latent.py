"""Which parameters hold latent values, drawn from a population, and which are ordinary coefficients."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from sandwich_stan.stats import thresholds
from sandwich_stan.stats.derivatives import slopes
from sandwich_stan.stats.likelihood import Array
from sandwich_stan.stats.multilevel.probe import Probe

# A parameter of up to this many coordinates may be the scale of a smaller one.
_FEW = 10
_MOST_SCALES = 200


@dataclass(frozen=True)
class Hints:
    """What the program's text suggests. Each is checked against the model's behaviour."""

    hierarchical: Collection[str] = ()  # the prior depends on other parameters
    scaled: Collection[str] = ()  # multiplied by another parameter
    indexed: Collection[str] = ()  # indexed by data, or by a loop over rows


def worth_probing(sizes: dict[str, int], rows: int, hints: Hints) -> bool:
    """Whether any parameter could be latent. `sizes` counts each parameter's coordinates."""
    named = {*hints.hierarchical, *hints.scaled}
    return any(
        (size > 1 and name in named) or _has_many_levels(name, size, rows, hints)
        for name, size in sizes.items()
    )


def estimated_latents(probe: Probe, hints: Hints) -> list[str]:
    """The parameters whose population is estimated: centred, non-centred, or with offset and multiplier."""
    return [
        name
        for name, own in probe.coordinates.items()
        if len(own) > 1
        and (
            (name in hints.hierarchical and _prior_moves(probe, name))
            or _has_a_term_each(probe, name)
            or (name in hints.scaled and _is_non_centred(probe, name))
        )
    ]


def fixed_prior_latents(probe: Probe, hints: Hints, known: Collection[str]) -> list[str]:
    """Parameters with a value for each of many small groups, held in by a fixed prior, as in a Rasch model.

    Of crossed ones only the finest is latent. The others, such as the items, are coefficients.
    """
    levels = {}
    for name, own in probe.coordinates.items():
        if name in known or not _has_many_levels(name, len(own), probe.rows, hints):
            continue
        if np.median(np.abs(probe.prior_curvature[own])) > 0:
            levels[name] = _levels(probe, name)
    finest = max([0, *levels.values(), *(_levels(probe, name) for name in known)])
    candidates = [name for name, count in levels.items() if count == finest]
    if not candidates or finest < thresholds.FEWEST_LATENT_LEVELS or finest**2 < probe.rows:
        return []
    standard = [name for name in candidates if name in hints.scaled and _is_standard_normal(probe, name)]
    if standard:
        return standard
    shares = _prior_shares(probe, candidates)
    return [name for name in candidates if shares[name] >= thresholds.LATENT_PRIOR_SHARE]


def _has_many_levels(name: str, size: int, rows: int, hints: Hints) -> bool:
    suggested = name in hints.indexed or name in hints.scaled or 2 * size >= rows
    return suggested and size >= thresholds.FEWEST_LATENT_LEVELS


def _levels(probe: Probe, name: str) -> int:
    return len(np.unique(probe.partition([name]).of_coordinate[probe.coordinates[name]]))


def _prior_moves(probe: Probe, name: str) -> bool:
    """Whether the values' prior changes with other parameters. The data may have switched that off."""
    own = probe.coordinates[name]
    pair = np.array([probe.point, probe.stepped(np.setdiff1d(np.arange(len(probe.point)), own))])
    gradients, values = (
        probe.prior_gradient(pair)[:, own],
        probe.model.constrain(pair)[:, probe.columns_of(name)],
    )
    return bool((gradients[0] != gradients[1]).any() or (values[0] != values[1]).any())


def _has_a_term_each(probe: Probe, name: str) -> bool:
    """Whether the values are what some prior terms model, even if through a transformed parameter."""
    terms = np.count_nonzero(probe.moved_by(name)[probe.rows :])
    size = len(probe.coordinates[name])
    return size > _FEW and 2 < int(terms) <= 2 * size and probe.separates(name)


def _is_non_centred(probe: Probe, name: str) -> bool:
    """Whether stretching the values changes the rows just as a change in a few other parameters would.

    Then the likelihood cannot tell their scale, and only their prior does.
    """
    model, own = probe.model, probe.coordinates[name]
    stretch = np.zeros(model.dimension)
    stretch[own] = probe.point[own]
    single, double = model.constrain(np.array([probe.point, probe.point + stretch]))[
        :, probe.columns_of(name)
    ]
    if not np.allclose(double, 2 * single, atol=0) or not probe.prior_curvature[own].any():
        return False
    smaller = [
        x for x, held in probe.coordinates.items() if x != name and len(held) <= max(len(own) - 1, _FEW)
    ]
    others = probe.joined(sorted(smaller, key=lambda x: len(probe.coordinates[x])))[:_MOST_SCALES]
    directions = np.zeros((model.dimension, len(others) + 1))
    directions[:, 0] = stretch
    directions[others, np.arange(1, len(others) + 1)] = np.abs(probe.point[others])
    changes = slopes(model.terms, probe.point, directions, 0.01)
    lengths = np.linalg.norm(changes, axis=0)
    if not (np.isfinite(lengths).all() and lengths[0] > 0):
        return False
    changes /= np.where(lengths > 0, lengths, 1.0)
    matched = changes[:, 1:] @ np.linalg.lstsq(changes[:, 1:], changes[:, 0], rcond=1e-9)[0]
    return bool(np.linalg.norm(changes[:, 0] - matched) < 1e-4)


def _is_standard_normal(probe: Probe, name: str) -> bool:
    own = probe.coordinates[name]
    return np.allclose(probe.prior_gradient(probe.point[None])[0, own], -probe.point[own], atol=0)


def _prior_shares(probe: Probe, names: list[str]) -> dict[str, float]:
    """The prior's typical share of the curvature in each parameter's values, near the joint mode."""
    from scipy.optimize import minimize

    def loss(point: Array) -> tuple[float, Array]:
        values, gradients = probe.model.log_density(point[None])
        return (-values[0], -gradients[0]) if np.isfinite(values[0]) else (1e300, np.zeros_like(point))

    mode = minimize(loss, probe.point, jac=True, method="L-BFGS-B", options={"maxiter": 60}).x
    shares = {}
    for name in names:
        own = probe.coordinates[name]
        pair = np.array([mode, probe.stepped(own, mode)])
        prior = np.abs(np.diff(probe.prior_gradient(pair), axis=0)[0, own])
        rows = np.abs(np.diff(probe.model.log_density(pair, prior=False)[1], axis=0)[0, own])
        shares[name] = float(np.median(prior / np.maximum(prior + rows, np.finfo(float).tiny)))
    return shares
