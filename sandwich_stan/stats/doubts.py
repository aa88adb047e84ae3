"""Doubts about a result. Each is one sentence or two that name the parameter or unit, and a next step."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from sandwich_stan.stats import thresholds
from sandwich_stan.stats.design import Design
from sandwich_stan.stats.fixed_effects import Split, shares_of
from sandwich_stan.stats.leverage import UnitScores
from sandwich_stan.stats.likelihood import Array
from sandwich_stan.stats.optimum import Optimum


def listed(names: Sequence[str], most: int = 4) -> str:
    """'a', 'a and b', or 'a, b, c, d and 5 more'."""
    shown = [*names[:most], *([f"{len(names) - most:,} more"] if len(names) > most else [])]
    return shown[0] if len(shown) == 1 else f"{', '.join(shown[:-1])} and {shown[-1]}"


def moved_most(names: Sequence[str], basis: Array, direction: Array) -> str:
    """The coordinates that a move (d,) changes most, measured in their standard errors."""
    sizes = np.abs(direction) / np.maximum(np.linalg.norm(basis, axis=1), 1e-300)
    return listed([names[i] for i in np.argsort(-sizes) if sizes[i] >= 0.5 * sizes.max()] or list(names))


def unit_doubts(
    design: Design, names: Sequence[str], basis: Array, scores: Array, leverage: Array | None
) -> list[str]:
    """Doubts about the first layer's units, from their whitened `scores` (G, k) along `basis` (d, k)."""
    return layer_doubts(UnitScores(design.layers[0], scores, leverage), names, basis)


def layer_doubts(units: UnitScores, names: Sequence[str], basis: Array) -> list[str]:
    """Leverage, parameters that rest on a few units, and units that supply most of J."""
    lengths = np.linalg.norm(basis, axis=1)
    loadings = basis / np.where(lengths > 0, lengths, np.inf)[:, None]
    found = [
        _high_leverage(units, names, loadings),
        _few_units(units, names, loadings),
        _dominant_units(units, names, loadings),
    ]
    return [doubt for doubt in found if doubt]


def _high_leverage(units: UnitScores, names: Sequence[str], loadings: Array) -> str | None:
    if units.leverage is None or units.leverage.max() < thresholds.MOST_LEVERAGE:
        return None
    worst = int(units.leverage.argmax())
    hessian = dict(units.hessians).get(worst)
    direction = units.scores[worst] if hessian is None else np.linalg.eigh(hessian)[1][:, -1]
    return (
        f"The leverage of {units.layer.unit_name(worst)} is {min(units.leverage[worst], 1.0):.2f}: it "
        f"decides {moved_most(names, loadings, loadings @ direction)} almost alone, so its error cannot be "
        "seen and the interval may be too narrow or far too wide. Check its data, and refit without it."
    )


def _few_units(units: UnitScores, names: Sequence[str], loadings: Array) -> str | None:
    if not units.hessians or units.layer.window > 1:
        return None
    indices = np.array([unit for unit, _ in units.hessians])
    hessians = np.array([hessian for _, hessian in units.hessians])
    shares = ((loadings @ hessians) * loadings).sum(axis=2)
    resting: dict[tuple[int, ...], list[str]] = {}
    for name, share in zip(names, shares.T, strict=True):
        top = np.argsort(-share)[: thresholds.FEW_UNITS]
        top = top[share[top] > 0.1 * share[top[0]]]
        if (
            share[top].sum() > thresholds.FEW_UNITS_PARAMETER_SHARE
            and np.linalg.eigvalsh(hessians[top].sum(axis=0))[-1] > thresholds.FEW_UNITS_DIRECTION_SHARE
        ):
            resting.setdefault(tuple(sorted(indices[top])), []).append(name)
    if not resting:
        return None
    (few, _), everything = next(iter(resting.items())), [name for some in resting.values() for name in some]
    return (
        f"The estimate of {listed(everything)} rests on three units or fewer ({everything[0]} on "
        f"{listed([units.layer.unit_name(unit) for unit in few])}). So few cannot show their own variance, "
        "and the interval may cover too little. Merge rare categories, or gather more such units."
    )


def _dominant_units(units: UnitScores, names: Sequence[str], loadings: Array) -> str | None:
    layer = units.layer
    if layer.window > 1 or layer.copies is not None or layer.count <= thresholds.FEW_UNITS:
        return None
    dominated = []
    for name, loading in zip(names, loadings, strict=True):
        squares = (units.scores @ loading) ** 2
        order = np.argpartition(-squares, thresholds.FEW_UNITS)
        top, next_largest = order[: thresholds.FEW_UNITS], squares[order[thresholds.FEW_UNITS]]
        # Only a rare category's own units bear on its coefficient, however many there are in all.
        bearing = int(np.count_nonzero(squares > 0.01 * next_largest))
        if bearing and squares[top].sum() > thresholds.dominant_share(bearing) * squares.sum():
            top = top[np.argsort(-squares[top])]
            top = top[squares[top] > 0.05 * squares.sum()]
            dominated.append((squares[top].sum() / squares.sum(), name, top))
    if not dominated:
        return None
    share, name, top = max(dominated, key=lambda entry: entry[0])
    others = [other for _, other, _ in dominated if other != name]
    return (
        f"A few units supply most of the score variance: {share:.0%} of that of {name} comes from "
        f"{listed([layer.unit_name(unit) for unit in top])}"
        f"{f', and it is so for {listed(others)} too' if others else ''}. The width is then itself "
        "uncertain. Check those data for errors, or use a likelihood with heavier tails."
    )


def autocorrelation_doubts(
    design: Design, units: UnitScores, names: Sequence[str], basis: Array
) -> list[str]:
    """Test whether neighbouring rows that were taken as independent push a parameter the same way."""
    if design.kind != "rows" or design.frequency is not None:
        return []
    critical = NormalDist().inv_cdf(1 - thresholds.AUTOCORRELATION_LEVEL / len(names))
    found = {}
    for name, loading in zip(names, basis, strict=True):
        pushes = units.scores @ (loading / (np.abs(loading).max() or 1.0))
        pushes -= pushes.mean()
        products = pushes[1:] * pushes[:-1]
        # Normalised by the products' own spread, so that unequal variances do not set it off.
        total, variance = products.sum(), pushes @ pushes
        if total > max(critical * np.linalg.norm(products), thresholds.AUTOCORRELATION * variance):
            found[name] = total / variance
    if not found:
        return []
    order = sorted(found, key=lambda name: -found[name])
    return [
        f"The scores of {listed(order)} are autocorrelated from row to row ({found[order[0]]:.2f} at lag 1), "
        'but rows were taken as independent. Give lags="auto" for a time series, or cluster= for grouped '
        "rows. If the rows are only sorted, by the outcome or a covariate, this does no harm."
    ]


def one_unit_doubts(split: Split, names: Sequence[str], basis: Array) -> list[str]:
    """Model-based directions that are not a set of fixed effects, and so may surprise the user."""
    doubts, expected = [], split.effect_layers
    # A unit with more directions than its fellows has another parameter too, as a lone treated unit does.
    usual = {x: np.median([own.shape[1] for layer, _, own in split.owners if layer is x]) for x in expected}
    lone = [(layer, cell, own) for layer, cell, own in split.owners if own.shape[1] > usual.get(layer, 0)]
    if lone:
        moved = [_mostly_along(names, basis, own) for _, _, own in lone]
        units = [layer.cell_name(cell) for layer, cell, _ in lone]
        doubts.append(
            f"The estimate of {listed(list(dict.fromkeys(moved)))} rests on one unit ({listed(units)}), "
            "whose leverage is 1. One unit cannot show its own variance, so that part of the interval stays "
            "model-based, and is right only if the model is. Merge rare categories, or gather more such "
            "units."
        )
    if split.unseen.shape[1]:
        unseen = _mostly_along(names, basis, split.unseen)
        doubts.append(
            f"The data do not identify {unseen}: only the prior does, so that part of the interval "
            "is left as the prior made it. If that is not intended, look for collinear or constant "
            "covariates."
        )
    return doubts


def _mostly_along(names: Sequence[str], basis: Array, directions: Array) -> str:
    shares = shares_of(basis, directions)
    return listed([names[i] for i in np.argsort(-shares) if shares[i] >= 0.25 * shares.max()])


def conflict_doubts(
    names: Sequence[str], basis: Array, prior: Array, pull: Array, variance: Array
) -> list[str]:
    """Prior and data that disagree, from a quadratic approximation of each at the mode. All is whitened.

    `pull` (k,) is the likelihood's gradient, which the prior's cancels. `variance` is that of the scores.
    Along a direction where the prior holds share p of the curvature, the likelihood peaks at pull / (1 - p),
    and the prior at -pull / p.
    """
    shares, axes = np.linalg.eigh(prior)
    shares = np.clip(shares, 1e-6, 1 - 1e-6)
    along, spread = axes.T @ pull, np.maximum(((axes.T @ variance) * axes.T).sum(axis=1), 1 - shares)
    distances = np.abs(along) / np.sqrt(shares**2 * spread + shares * (1 - shares) ** 2)
    # Where the prior has no curvature, as in a heavy tail, only the size of its pull says anything.
    distances = np.minimum(distances, np.where(shares < thresholds.PRIOR_SHARE, 4 * np.abs(along), np.inf))
    clash = (distances > thresholds.CONFLICT_DISTANCE) & (
        np.abs(along) > thresholds.CONFLICT_SHIFT * spread**0.5
    )
    if not clash.any():
        return []
    shift = axes[:, clash] @ along[clash]
    return [
        f"The prior and the data conflict over {moved_most(names, basis, basis @ shift)}: the prior pulls "
        f"the estimate {(np.abs(along) / spread**0.5)[clash].max():.1f} standard errors from where the data "
        "put it. The adjustment changes widths, and does not undo that shift. Check the prior's location and "
        "scale."
    ]


def no_maximum(names: Sequence[str], mle: Optimum, basis: Array | None = None) -> str:
    """Why the likelihood has no interior maximum, in a clause that names the parameters."""
    direction = np.ones(len(names)) if mle.direction is None else mle.direction
    moved = moved_most(names, np.eye(len(names)) if basis is None else basis, direction)
    if mle.status == "receding":
        return (
            f"the likelihood has no interior maximum: it keeps rising as {moved} goes to infinity or to a "
            "boundary, as under separation or with a scale of zero"
        )
    if mle.status == "flat":
        return (
            f"the likelihood has no single maximum: it is flat along {moved}, which the data do not identify"
        )
    return f"no interior maximum of the likelihood was found: the search stalled along {moved}"


def separation_doubt(names: Sequence[str], mle: Optimum, basis: Array) -> str:
    cause = no_maximum(names, mle, basis)
    return (
        f"{cause[0].upper()}{cause[1:]}. The prior decides that end of the interval, and coverage may fall "
        "short. Check that the prior is one that you believe, or simplify the model."
    )


def no_mode_doubt(names: Sequence[str], basis: Array, direction: Array | None) -> str:
    moved = listed(list(names)) if direction is None else moved_most(names, basis, direction)
    return (
        f"The posterior has no interior mode: it is flat, or peaks on a boundary, along {moved}. The "
        "curvature was taken from the draws, and the intervals may not hold their level. Declare its bounds, "
        "and give it a proper prior."
    )


def shape_doubts(names: Sequence[str], basis: Array, draws: Array) -> list[str]:
    """Draws (m, d) whose spread is not what the curvature at the mode, which `basis` whitens, implies."""
    ratios = draws.std(axis=0) / np.linalg.norm(basis, axis=1)
    with np.errstate(divide="ignore"):
        order = np.argsort(-np.abs(np.log(ratios)))
    off = [i for i in order if not 1 / thresholds.NOT_NORMAL_RATIO < ratios[i] < thresholds.NOT_NORMAL_RATIO]
    if not off:
        return []
    return [
        f"The posterior of {listed([names[i] for i in off])} is far from normal: its sd is "
        f"{ratios[off[0]]:.2g} times what the curvature at the mode implies, as with several modes or a mode "
        "near a boundary. The adjustment assumes one roughly normal peak. Plot the draws, and compare with "
        "bootstrap()."
    ]


def tie_doubts(names: Sequence[str], basis: Array, wider: Array) -> list[str]:
    """`wider` is a kinked likelihood's curvature over a wider cloud, whitened by that over the usual one."""
    sizes, axes = np.linalg.eigh(wider)
    if sizes[0] > thresholds.TIED_CURVATURE:
        return []
    return [
        f"Many rows have their kink at the estimate of {moved_most(names, basis, basis @ axes[:, 0])}, as "
        "when a quantile is fitted to rounded or tied outcomes. The estimate then jumps between values, and "
        "no interval of this kind holds its level. Jitter the outcomes, or model them as discrete."
    ]


def convergence_doubts(
    labels: Sequence[str], r_hat: Array, ess_bulk: Array, divergences: int, draws: int
) -> list[str]:
    """Doubts about the chains. NaN, as for a constant, counts as no evidence."""
    doubts = []
    unmixed = [i for i in np.argsort(-np.nan_to_num(r_hat)) if r_hat[i] > thresholds.R_HAT]
    scarce = [i for i in np.argsort(ess_bulk) if ess_bulk[i] < thresholds.SMALLEST_ESS]
    if unmixed:
        doubts.append(
            f"The chains did not converge for {listed([labels[i] for i in unmixed])} (r_hat up to "
            f"{r_hat[unmixed[0]]:.2f}), and adjusting cannot repair that. Run longer chains, or look for "
            "several modes."
        )
    elif scarce:
        doubts.append(
            f"The chains are too short to show that they converged for {listed([labels[i] for i in scarce])} "
            f"(bulk ESS down to {ess_bulk[scarce[0]]:.0f}), so the interval ends are noisy. Raise "
            "iter_sampling."
        )
    if divergences > thresholds.DIVERGENT_SHARE * draws:
        doubts.append(
            f"{divergences:,} of {draws:,} transitions diverged, so the chains may have missed part of the "
            "posterior. Raise adapt_delta, or reparameterize."
        )
    return doubts


def bootstrap_doubts(design: Design, failed: int, draws: int) -> list[str]:
    doubts = []
    if failed:
        doubts.append(
            f"{failed:,} of {draws:,} refits found no interior maximum, and are not among the draws. They "
            "are the extreme ones, so the intervals are too narrow. Look for separation, or a scale near "
            "zero."
        )
    if design.degrees_of_freedom < thresholds.BOOTSTRAP_DEGREES_OF_FREEDOM:
        doubts.append(
            f"The units (by {design.layers[0].noun}) give only {design.degrees_of_freedom:.0f} degrees of "
            "freedom, and the bootstrap has no small-sample correction, so its intervals are too narrow. "
            "Trust those of sample() more."
        )
    return doubts
