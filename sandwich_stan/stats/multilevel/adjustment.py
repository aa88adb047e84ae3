"""The sandwich for a multilevel model: adjust the global parameters, and let the rest follow."""

import contextlib
from dataclasses import dataclass

import numpy as np

from sandwich_stan.errors import DrawsError, EstimationError
from sandwich_stan.stats import thresholds
from sandwich_stan.stats.derivatives import dual_of, symmetric
from sandwich_stan.stats.doubts import listed, unit_doubts
from sandwich_stan.stats.labels import Codes
from sandwich_stan.stats.leverage import inflate
from sandwich_stan.stats.likelihood import Array, Mask
from sandwich_stan.stats.multilevel.chart import Chart, Regression, Roles, spread
from sandwich_stan.stats.multilevel.probe import Hierarchy
from sandwich_stan.stats.multilevel.scores import MarginalScores, UnitScorer
from sandwich_stan.stats.multilevel.structure import Structure
from sandwich_stan.stats.transform import Transform, floored, matrix_root

# Scores are taken at this many draws from each half of the sample, or more where the regression needs them.
_SCORED_DRAWS = 200
_DRAWS_A_COEFFICIENT = 8
# A first pass takes only this many draws more than the regression has coefficients.
_SPARE_DRAWS = 18
# That is enough if Monte Carlo noise is under this share of W, and hides less than this mean leverage.
_NEGLIGIBLE_NOISE, _NEGLIGIBLE_LEVERAGE = 0.01, 0.002
# The halves share their leverage correction, so they cannot show its noise. That matters above this leverage.
_LOW_LEVERAGE = 0.25
_FEWEST_DRAWS = 100
_MOST_HELD_SCALES = 12
_MOST_CURVATURE_ENTRIES = 100_000_000


@dataclass(frozen=True)
class MultilevelAdjustment:
    """Adjusted draws. The matrices are sums, on the unconstrained scale of the a `adjusted` coordinates."""

    points: Array  # in the shape of the draws
    adjusted: Codes  # (a,)
    model_based: Mask  # (d,)
    centre: Array  # (a,): the posterior mean
    transform: Array  # (a, a): C
    curvature: Array  # (a, a): the inverse of the posterior covariance
    score_variance: Array  # (a, a): the prior's curvature included, and before the floor
    scores: Array  # (G, a): marginal, for the units of the structure's design
    degrees_of_freedom: float
    doubts: tuple[str, ...]


@dataclass(frozen=True)
class _Variance:
    """One grouping's whitened results."""

    matrix: Array
    scores: Array
    inflated: Array
    leverage: Array
    is_precise: bool


def adjust(
    model: Hierarchy, structure: Structure, points: Array, rng: np.random.Generator
) -> MultilevelAdjustment:
    """Adjust unconstrained draws (..., d), whose order is chain by chain."""
    draws = points.reshape(-1, model.dimension)
    _check_size(structure, len(draws))
    chart = _choose_chart(model, structure, draws)
    width = len(chart.adjusted)

    whitened = chart.whiten(draws)
    skewness = np.array([(whitened.T * column) @ whitened for column in whitened.T]) / len(draws)
    halves = np.array_split(draws, 2)
    crosswise = list(zip(halves, [chart.followers(half) for half in reversed(halves)], strict=True))
    variances = [
        _variance(UnitScorer(model, grouping, structure.rescaled), chart, crosswise, skewness)
        for grouping in structure.groupings
    ]
    # Crossed groupings each add their excess over the model's own variance. None may take any away.
    identity = np.eye(width)
    root = matrix_root(identity + sum(floored(each.matrix, 1.0) - identity for each in variances))
    nu = structure.units - 1

    followers = chart.followers(draws)
    shifts = Transform(np.zeros(width), root, nu).apply(whitened, rng) - whitened
    centre = draws.mean(axis=0)
    basis = (chart.move(np.tile(centre, (width, 1)), 1e-3 * identity, followers) - centre)[
        :, chart.adjusted
    ].T * 1e3
    dual = dual_of(basis)

    first = variances[0]
    # A unit without rows, such as a level that was never observed, has no place in the design.
    order = np.zeros(structure.design.units, dtype=np.int64)
    order[structure.design.unit_of_row] = structure.groupings[0].partition.of_row
    names = [model.coordinate_names[coordinate] for coordinate in chart.adjusted]
    doubts = unit_doubts(structure.design, names, basis, first.inflated[order], first.leverage[order])
    return MultilevelAdjustment(
        points=chart.move(draws, shifts, followers).reshape(points.shape),
        adjusted=chart.adjusted,
        model_based=~np.isin(np.arange(model.dimension), chart.adjusted),
        centre=centre[chart.adjusted],
        transform=basis @ root @ dual,
        curvature=dual.T @ dual,
        score_variance=dual.T @ (identity + sum(each.matrix - identity for each in variances)) @ dual,
        scores=first.scores[order] @ dual,
        degrees_of_freedom=nu,
        doubts=(*structure.doubts, *_unadjusted_doubts(model, structure, chart), *doubts),
    )


def _unadjusted_doubts(model: Hierarchy, structure: Structure, chart: Chart) -> list[str]:
    """Without groups, the spanning values are likely to be what the analysis is about."""
    left = np.setdiff1d(structure.spanning_values, chart.adjusted)
    if not len(left) or any(x.members or x.name in structure.roles for x in structure.groupings):
        return []
    names = list(dict.fromkeys(model.owners[coordinate] for coordinate in left))
    return [
        f"The intervals of {listed(names)}, and of what depends on them, are not calibrated: those values "
        f"are too many for {structure.units:,} units, or their posterior is too far from normal, as under a "
        "horseshoe prior. To calibrate them, use fewer, with a fixed prior."
    ]


def _check_size(structure: Structure, draws: int) -> None:
    width = len(structure.global_coordinates)
    needed = _draws_needed(width)
    if draws < needed:
        raise DrawsError(
            f"There are {draws:,} draws, but the groups' scores for {width:,} global parameters are "
            f"estimated from the draws, and need at least {needed:,}. Sample more."
        )
    units = structure.groupings[-1].partition.count
    if units * width**2 > _MOST_CURVATURE_ENTRIES:
        raise EstimationError(
            f"{units:,} units by {width:,} global parameters squared is past the limit of "
            f"{_MOST_CURVATURE_ENTRIES:,}. Give cluster, with labels that merge the units into fewer."
        )


def _draws_needed(width: int) -> int:
    return max(_FEWEST_DRAWS, _DRAWS_A_COEFFICIENT * width)


def _choose_chart(model: Hierarchy, structure: Structure, draws: Array) -> Chart:
    """Adjust the spanning values too, where units are plenty and a linear map suits their posterior."""
    leading, values, held = structure.global_coordinates, structure.spanning_values, structure.spanning_scales
    if len(held) > _MOST_HELD_SCALES:
        owners = np.array(model.owners)[held]
        held = held[[np.count_nonzero(owners == owner) == 1 for owner in owners]][:_MOST_HELD_SCALES]
    width = len(leading) + len(values)
    if (
        len(values)
        and structure.units >= thresholds.UNITS_A_SPANNING_VALUE * width
        and structure.groupings[-1].partition.count * width**2 <= _MOST_CURVATURE_ENTRIES
        and len(draws) >= _draws_needed(width)
    ):
        chart = Chart(draws, Roles(leading, values, held, structure.scales))
        if structure.spanning_is_centred or _roughness(model, chart, draws) <= thresholds.SPANNING_ROUGHNESS:
            return chart
    return Chart(draws, Roles(leading, values[:0], held, structure.scales))


def _roughness(model: Hierarchy, chart: Chart, draws: Array) -> float:
    """The mean square of the log posterior's slope along the worst of the values' whitened coordinates.

    It is 1 for a normal posterior, and far more in a funnel or on a curved ridge.
    """
    followers, points = chart.followers(draws), spread(draws, _SCORED_DRAWS)
    gradients = model.log_density(points)[1]
    shifts = 1e-3 * np.eye(len(chart.adjusted))[len(chart.roles.leading) :]
    slopes = [((chart.move(points, shift, followers) - points) * gradients).sum(axis=1) for shift in shifts]
    return float(np.square(slopes).mean(axis=1).max()) * 1e6


def _variance(
    scorer: UnitScorer, chart: Chart, crosswise: list[tuple[Array, Regression]], skewness: Array
) -> _Variance:
    """W from a few draws where those fix it, as they do for nearly normal units, and otherwise from all."""
    coefficients = len(chart.adjusted) + 2 * scorer.slots
    count = max(_SCORED_DRAWS, _DRAWS_A_COEFFICIENT * coefficients)
    moments, rests = [], []
    for half, followers in crosswise:
        draws = spread(half, count)
        few = spread(np.arange(len(draws)), coefficients + _SPARE_DRAWS)
        moments.append(scorer.moments(draws[few], chart, followers))
        rests.append((np.delete(draws, few, axis=0), followers))
    # A chain that stays put repeats its draws, which may leave too few that differ.
    with contextlib.suppress(np.linalg.LinAlgError):
        if (found := _from_halves([part.regress() for part in moments], skewness)).is_precise:
            return found
    moments = [
        part + scorer.moments(rest, chart, followers) if len(rest) else part
        for part, (rest, followers) in zip(moments, rests, strict=True)
    ]
    return _from_halves([part.regress() for part in moments], skewness)


def _from_halves(parts: list[MarginalScores], skewness: Array) -> _Variance:
    """W, from products of the two halves' scores, whose Monte Carlo errors are independent and cancel."""
    curvatures = _agreed(parts[0].curvatures, parts[1].curvatures)
    (first, leverage), (second, _) = (inflate(part.influence(skewness), curvatures, 0.5) for part in parts)
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    shares, directions = np.linalg.eigh((parts[0].prior_curvature + parts[1].prior_curvature) / 2)
    prior = (directions * np.clip(shares, 0.0, 1.0)) @ directions.T
    matrix = symmetric(first.T @ second) + prior
    noise = np.square(first - second).sum(axis=0) / 2 / np.maximum(np.diag(matrix), 1.0)
    lost = np.einsum("gii->i", (parts[0].curvatures + parts[1].curvatures) / 2 - curvatures) / len(first)
    precise = (
        noise.max() < _NEGLIGIBLE_NOISE
        and np.abs(lost).max() < _NEGLIGIBLE_LEVERAGE
        and leverage.max() < _LOW_LEVERAGE
    )
    scores = (parts[0].scores + parts[1].scores) / 2
    return _Variance(matrix, scores, (first + second) / 2, leverage, bool(precise))


def _agreed(first: Array, second: Array) -> Array:
    """The mean of two estimates (G, a, a), less its share of noise, which would pass for leverage."""
    mean = (first + second) / 2
    signal, total = np.einsum("gij,gij->g", first, second), np.einsum("gij,gij->g", mean, mean)
    return mean * (np.maximum(signal, 0) / np.maximum(total, np.finfo(float).tiny))[:, None, None]
