"""The design: which rows are independent of which, and how they are weighted."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from numbers import Integral
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sandwich_stan.errors import OptionError
from sandwich_stan.stats.labels import (
    Codes,
    Column,
    plain_labels,
    read_column,
    to_amounts,
    to_codes,
    to_periods,
)
from sandwich_stan.stats.likelihood import Array
from sandwich_stan.stats.units import Layer

Kind = Literal["rows", "clusters", "multiway", "periods"]

# Inclusion-exclusion takes 2^k - 1 layers.
MOST_CLUSTERINGS = 5


class RowLayout(Protocol):
    """How the likelihood's rows line up with the data."""

    @property
    def count(self) -> int: ...

    @property
    def positions(self) -> Any: ...

    def select(self, values: Any, option: str, /) -> Any: ...

    def frequencies(self, frequency: Any, weights: Any, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class Design:
    """The units of one analysis. The first layer names them: of several clusterings, it is the coarsest."""

    kind: Kind
    layers: tuple[Layer, ...]
    degrees_of_freedom: float
    description: str
    weights: Array | None = None  # (n,) survey weights, with mean 1
    frequency: Array | None = None  # (n,) counts, which the rows' terms already include

    @property
    def rows(self) -> int:
        return len(self.layers[0].index)

    @property
    def units(self) -> int:
        """The length of `sum_by_unit`'s result. A gap in time holds empty units."""
        return self.layers[0].cells

    @property
    def unit_of_row(self) -> Codes:
        return self.layers[0].index

    @property
    def unit_labels(self) -> NDArray[Any]:
        return self.layers[0].labels

    def unit_name(self, unit: int) -> str:
        return self.layers[0].cell_name(unit)

    def sum_by_unit(self, values: Array) -> Array:
        """Totals (units, ...) of per-row values (n, ...). No weights are applied."""
        return self.layers[0].sum_cells(values)

    def weighted(self, values: Array) -> Array:
        """Per-row values (n, ...) times their survey weights. A row of weight 0 is 0, whatever its value."""
        if self.weights is None:
            return values
        return (np.where(self.weights > 0, values.T, 0.0) * self.weights).T

    def outer_sum(self, scores: Array) -> Array:
        """The textbook sum J (k, k) of per-row scores (n, k) that are already weighted. Not repaired."""
        variance = np.zeros((scores.shape[1], scores.shape[1]))
        for layer in self.layers:
            totals = layer.scaled(layer.centred(layer.sum(scores)))
            variance += layer.factor * totals.T @ totals
        return variance

    def variance_of_total(self, values: Array) -> Any:
        """The sampling variance of the weighted total of per-row values: a float for (n,), (k, k) for (n, k).

        For independent rows this is n times the values' variance, with divisor n.
        """
        weighted = self.weighted(values.reshape(self.rows, -1))
        sizes = self.weighted(np.ones(self.rows) if self.frequency is None else self.frequency)
        centred = weighted - np.outer(sizes, weighted.sum(axis=0) / sizes.sum())
        variance = self.outer_sum(centred)
        if self.kind == "multiway" and np.diag(variance).min() <= 0:
            # Inclusion-exclusion can go negative. Without its subtractions it is conservative.
            variance = replace(self, layers=tuple(x for x in self.layers if x.factor > 0)).outer_sum(centred)
        return float(variance[0, 0]) if values.ndim == 1 else variance

    def draw_weights(self, rng: np.random.Generator) -> Array:
        """One set of bootstrap weights (n,), survey weights included.

        They have mean 1, are never negative, and covary as the textbook J assumes that scores do.
        """
        first = self.layers[0]
        if self.kind == "multiway":
            # Each clustering adds weights of variance 1. No weights can take away the overlap, as
            # inclusion-exclusion does, so pairs of rows that share two clusters count twice.
            ways = [layer for layer in self.layers if not layer.crossed]
            drawn = np.sum(
                [rng.gamma(len(ways) ** -2, len(ways), way.cells)[way.index] for way in ways], axis=0
            )
        elif first.window > 1:
            # Moving sums of gamma(1 / b) draws have variance 1 and Bartlett's autocorrelations.
            running = np.cumsum(np.append(0.0, rng.gamma(1 / first.window, size=first.count)))
            drawn = (running[first.window :] - running[: -first.window])[first.index]
        elif first.strata is not None:
            # Dirichlet weights within a stratum, with the concentration that gives n_h / (n_h - 1).
            sizes = np.bincount(first.strata)[first.strata]
            gammas = rng.gamma(np.maximum(sizes - 2, 0.05) / sizes)
            drawn = (gammas * sizes / np.bincount(first.strata, gammas)[first.strata])[first.index]
        elif first.copies is not None:
            drawn = rng.gamma(first.copies) / np.where(first.copies > 0, first.copies, 1.0)
        else:
            drawn = rng.exponential(size=first.cells)[first.index]
        weights = self.weighted(drawn)
        return weights / weights.mean()


@dataclass(frozen=True)
class _PlainRows:
    count: int

    @property
    def positions(self) -> Codes:
        return np.arange(self.count)

    def select(self, values: Any, option: str) -> Any:
        if len(values) != self.count:
            raise OptionError(
                f"{option} has {len(values):,} values, but there are {self.count:,} rows. Give one value a "
                "row."
            )
        return values

    def frequencies(self, frequency: Any, weights: Any) -> Any:
        return None if frequency is False else frequency


def build_design(
    rows: RowLayout | int,
    data: Mapping[str, Any] | None = None,
    *,
    cluster: Any = None,
    lags: int | str | None = None,
    time: Any = None,
    weights: Any = None,
    strata: Any = None,
    frequency: Any = None,
) -> Design:
    """Check the user's options, each a key of `data` or one value a row, and build their design."""
    layout: RowLayout = _PlainRows(rows) if isinstance(rows, int) else rows
    _check_together(cluster, lags, time, weights, strata, frequency)

    def column(option: str, given: Any) -> Column:
        return read_column(option, given, {} if data is None else data, layout.select)

    survey = None if weights is None else to_amounts(column("weights", weights))
    if frequency is not None and frequency is not False:
        frequency = _counts(column("frequency", frequency))
    counts = layout.frequencies(frequency, survey)
    positions = np.asarray(layout.positions, dtype=np.int64)

    if lags is not None:
        design = _over_time(positions, None if time is None else column("time", time), lags)
    elif cluster is not None:
        design = _clustered([column("cluster", way) for way in _clusterings(cluster)])
    else:
        design = _independent(positions, counts)
    if strata is not None:
        design = _stratified(design, column("strata", strata))
    if survey is not None:
        survey = survey / survey.max()
        design = replace(
            design, weights=survey / survey.mean(), description=f"{design.description} Survey weights apply."
        )
        if not survey.all():
            # The first layer must stay the one with the fewest units that carry weight.
            layers = sorted(design.layers, key=lambda layer: np.count_nonzero(layer.sum_cells(survey)))
            design = replace(design, layers=tuple(layers))
            design = replace(design, degrees_of_freedom=_freedom_left(design, survey))
    return replace(design, frequency=counts)


def _freedom_left(design: Design, weights: Array) -> float:
    """Units of weight 0 count in their stratum's variance, but tell nothing of how noisy that is."""
    layer = design.layers[0]
    held = layer.sum_cells(weights) > 0
    strata = 1 if layer.strata is None else len(np.unique(layer.strata[held]))
    if layer.window > 1:
        return design.degrees_of_freedom * held.sum() / layer.independent
    return max(int(held.sum()) - strata, 1)


def _check_together(cluster: Any, lags: Any, time: Any, weights: Any, strata: Any, frequency: Any) -> None:
    counted = frequency is not None and frequency is not False
    conflicts = [
        (
            time is not None and lags is None,
            'time needs lags. Add lags="auto" or a count; lags=0 takes each period as one cluster.',
        ),
        (
            lags is not None and cluster is not None,
            "lags and cluster cannot be combined. For a panel, cluster alone allows any dependence within a "
            "cluster, and time with lags allows any dependence within a period and across nearby periods.",
        ),
        (
            lags is not None and strata is not None,
            "lags and strata cannot be combined, since strata need independent sampling units. Drop one.",
        ),
        (
            counted and (weights is not None or strata is not None),
            "frequency cannot be combined with weights or strata. Give a survey one row a respondent.",
        ),
        (
            counted and lags is not None and time is None,
            "frequency with lags needs time, since a row that stands for many has no one place in the order.",
        ),
    ]
    for conflict, message in conflicts:
        if conflict:
            raise OptionError(message)


def _counts(column: Column) -> Array:
    counts = to_amounts(column)
    broken = counts != np.round(counts)
    if broken.any():
        raise OptionError(
            f"{column.name} is {counts[broken.argmax()]:g} in row {broken.argmax() + 1:,}, but counts rows, "
            "so must be whole. If the program's multipliers weight one row each, give frequency=False."
        )
    return counts


def _clusterings(cluster: Any) -> list[Any]:
    """One clustering, or several. A list of many texts is one set of labels, and a short one is of keys."""
    if not isinstance(cluster, list | tuple) or not cluster:
        return [cluster]
    if len(cluster) > MOST_CLUSTERINGS:
        if all(pd.api.types.is_list_like(item) for item in cluster):
            raise OptionError(
                f"cluster is a list of {len(cluster):,} arrays, but at most {MOST_CLUSTERINGS} clusterings "
                "are supported. Give one array for each clustering, with one label a row."
            )
        return [cluster]
    texts = [item for item in cluster if isinstance(item, str)]
    several = all(isinstance(item, str) or pd.api.types.is_list_like(item) for item in cluster)
    return list(cluster) if several and len(set(texts)) == len(texts) else [cluster]


def _independent(positions: Codes, counts: Array | None) -> Design:
    rows = len(positions)
    layer = Layer(np.arange(rows), rows, "row", positions + 1, copies=counts, is_rows=True)
    description = f"The unit is the row: {rows:,} rows, taken as independent."
    if counts is not None:
        description = (
            f"The unit is the counted row: {rows:,} rows stand for {counts.sum():,.0f} independent ones."
        )
    return Design("rows", (layer,), layer.independent - 1, description)


def _clustered(columns: list[Column]) -> Design:
    ways = []
    for column in columns:
        codes, labels = to_codes(column)
        if len(labels) < 2:
            raise OptionError(
                f"{column.name} puts every row in one cluster, which leaves nothing to compare. Give labels "
                "of at least two, and better many, independent groups."
            )
        ways.append(Layer(codes, len(labels), column.key or "cluster", labels))
    ways.sort(key=lambda way: way.cells)
    counted = " and ".join(
        f"{way.cells:,} clusters" + ("" if way.noun == "cluster" else f" by {way.noun}") for way in ways
    )
    nu = ways[0].cells - 1
    if len(ways) == 1:
        return Design(
            "clusters", tuple(ways), nu, f"The unit is the cluster: {counted}, taken as independent."
        )
    crossings = [_crossed(some) for size in range(2, len(ways) + 1) for some in combinations(ways, size)]
    description = f"The units are {counted}: rows that share no cluster are taken as independent."
    return Design("multiway", (*ways, *crossings), nu, description)


def _crossed(ways: tuple[Layer, ...]) -> Layer:
    index = ways[0].index
    for way in ways[1:]:
        index = pd.factorize(index * way.cells + way.index)[0]
    cells = int(index.max()) + 1
    return Layer(index, cells, "cell", np.arange(1, cells + 1), factor=-((-1.0) ** len(ways)), crossed=True)


def _stratified(design: Design, column: Column) -> Design:
    if design.kind == "multiway":
        raise OptionError(
            "strata cannot be combined with multiway clusters. Give the primary sampling unit alone."
        )
    codes, names = to_codes(column)
    layer = design.layers[0]
    # Surveys number their sampling units afresh in each stratum, so a unit is a pair of labels.
    index = layer.index if layer.is_rows else pd.factorize(codes * layer.cells + layer.index)[0]
    first_rows = np.unique(index, return_index=True)[1]
    strata, labels = codes[first_rows], layer.labels[layer.index[first_rows]]
    if len(first_rows) > layer.cells:
        labels = np.array([f"{x} in stratum {names[h]}" for x, h in zip(labels, strata, strict=True)])
    lonely = np.flatnonzero(np.bincount(strata) == 1)
    if len(lonely):
        raise OptionError(
            f"Stratum {names[lonely[0]].item()!r} of {column.name} has one sampling unit, so its variance "
            f"cannot be estimated ({len(lonely):,} of {len(names):,} strata are so). Merge each with a "
            "similar stratum."
        )
    description = (
        f"The unit is the {'row' if layer.is_rows else 'sampling unit'}: {len(strata):,} of them, "
        f"taken as independent within {len(names):,} strata."
    )
    layer = replace(layer, index=index, cells=len(strata), labels=labels, strata=strata)
    return Design(design.kind, (layer,), len(strata) - len(names), description)


def _over_time(positions: Codes, time: Column | None, lags: Any) -> Design:
    periods: Codes
    if time is None:
        periods, labels = positions, pd.Series(positions + 1)
    else:
        (periods, step), labels = to_periods(time), time.values
    seen, first_rows, inverse = np.unique(periods, return_index=True, return_inverse=True)
    window = _window(lags, len(seen))
    # Periods a window or more apart share no window, so a longer gap changes nothing.
    cells = np.append(0, np.cumsum(np.minimum(np.diff(seen), window)))
    names = np.repeat(plain_labels(labels.iloc[first_rows]), np.append(np.diff(cells), 1))
    noun = "row" if time is None else time.key or "period"
    layer = Layer(cells[inverse], len(names), noun, names, factor=1 / window, window=window)
    reach = f"dependent up to {window - 1:,} lag{'s' * (window != 2)}"
    if time is None:
        description = f"The unit is the row: {len(seen):,} rows in time order, {reach} (Newey-West)."
    else:
        description = (
            f"The unit is the period: {len(seen):,} periods in steps of {step}, {reach} (Driscoll-Kraay)."
        )
    # Bartlett's estimate varies as a chi-square with 1.5 T / b degrees of freedom does.
    return Design("periods", (layer,), min(1.5 * len(seen) / window, len(seen) - 1), description)


def _window(lags: Any, periods: int) -> int:
    if periods < 2:
        raise OptionError("lags needs several periods, but every row is in the same one. Check time.")
    if isinstance(lags, str) and lags == "auto":
        return min(math.ceil(1.3 * math.sqrt(periods)), periods)
    if isinstance(lags, bool) or not isinstance(lags, Integral) or int(lags) < 0:
        raise OptionError(f'lags is {lags!r}, but must be a whole number, 0 or more, or "auto".')
    if int(lags) >= periods:
        raise OptionError(f'lags is {lags}, but there are only {periods:,} periods. Give fewer, or "auto".')
    return int(lags) + 1
