"""Each kind of dependence between rows, as layers of units with their degrees of freedom."""

import math
from dataclasses import replace
from itertools import combinations
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from sandwich_stan.errors import OptionError
from sandwich_stan.stats.labels import Codes, Column, plain_labels, to_codes, to_periods
from sandwich_stan.stats.likelihood import Array
from sandwich_stan.stats.units import Layer

Kind = Literal["rows", "clusters", "multiway", "periods"]


class Dependence(NamedTuple):
    """A design without its weights."""

    kind: Kind
    layers: tuple[Layer, ...]
    degrees_of_freedom: float
    description: str


def by_row(positions: Codes, counts: Array | None) -> Dependence:
    """Independent rows, each of which may stand for `counts` (n,) identical ones."""
    rows = len(positions)
    layer = Layer(np.arange(rows), rows, "row", positions + 1, copies=counts, is_rows=True)
    description = f"The unit is the row: {rows:,} rows, taken as independent."
    if counts is not None:
        description = (
            f"The unit is the counted row: {rows:,} rows stand for {counts.sum():,.0f} independent ones."
        )
    return Dependence("rows", (layer,), layer.independent - 1, description)


def by_cluster(columns: list[Column]) -> Dependence:
    """Clusters one way or several, which stay in the order given."""
    ways = []
    for column in columns:
        codes, labels = to_codes(column)
        if len(labels) < 2:
            raise OptionError(
                f"{column.name} puts every row in one cluster, which leaves nothing to compare. Give labels "
                "of at least two, and better many, independent groups."
            )
        ways.append(Layer(codes, len(labels), column.key or "cluster", labels))
    counted = " and ".join(
        f"{way.cells:,} clusters" + ("" if way.noun == "cluster" else f" by {way.noun}") for way in ways
    )
    nu = min(way.cells for way in ways) - 1
    if len(ways) == 1:
        return Dependence(
            "clusters", tuple(ways), nu, f"The unit is the cluster: {counted}, taken as independent."
        )
    crossings = [_crossed(some) for size in range(2, len(ways) + 1) for some in combinations(ways, size)]
    description = f"The units are {counted}: rows that share no cluster are taken as independent."
    return Dependence("multiway", (*ways, *crossings), nu, description)


def coarsest_first(columns: list[Column]) -> list[Column]:
    """Clusterings by their numbers of clusters. Ties go by key and then by partition, never by order."""

    def rank(column: Column) -> tuple[int, str, bytes]:
        codes, labels = to_codes(column)
        return len(labels), column.key or "", codes.tobytes()

    return sorted(columns, key=rank) if len(columns) > 1 else columns


def _crossed(ways: tuple[Layer, ...]) -> Layer:
    index = ways[0].index
    for way in ways[1:]:
        index = pd.factorize(index * way.cells + way.index)[0]
    cells = int(index.max()) + 1
    return Layer(index, cells, "cell", np.arange(1, cells + 1), factor=-((-1.0) ** len(ways)), crossed=True)


def stratified(units: Dependence, column: Column) -> Dependence:
    """The same rows or clusters, as the sampling units of strata."""
    if units.kind == "multiway":
        raise OptionError(
            "strata cannot be combined with multiway clusters. Give the primary sampling unit alone."
        )
    codes, names = to_codes(column)
    layer = units.layers[0]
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
    return Dependence(units.kind, (layer,), len(strata) - len(names), description)


def by_period(positions: Codes, time: Column | None, lags: Any) -> Dependence:
    """Periods that are dependent up to `lags` apart. Without `time`, each row is a period."""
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
    return Dependence("periods", (layer,), min(1.5 * len(seen) / window, len(seen) - 1), description)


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
