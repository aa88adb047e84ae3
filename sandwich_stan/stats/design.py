"""The design: which rows are independent of which, and how they are weighted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sandwich_stan.errors import OptionError
from sandwich_stan.stats.dependence import Kind, by_cluster, by_period, by_row, coarsest_first, stratified
from sandwich_stan.stats.labels import Codes, Column, read_column, to_amounts, to_counts
from sandwich_stan.stats.likelihood import Array, Mask
from sandwich_stan.stats.units import Layer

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

    @property
    def row_weights(self) -> Array:
        """How much of the population each row (n,) stands for: its survey weight or its count."""
        return self.weighted(np.ones(self.rows) if self.frequency is None else self.frequency)

    @property
    def free_units(self) -> float:
        """The independent units that carry weight, in the clustering that has fewest.

        Each stratum beyond the first costs one, since its units are centred.
        """
        first = self.layers[0]
        if first.copies is not None:
            return first.independent
        if first.strata is None:
            return float(min(self.held(layer).sum() for layer in self.layers))
        # A stratum's empty units stay in the design, so its mean costs nothing unless it has none.
        held = self.held(first)
        full = np.bincount(first.strata, held) == np.bincount(first.strata)
        return float(held.sum() - max(full.sum() - 1, 0))

    def held(self, layer: Layer) -> Mask:
        """Which of a layer's cells carry any weight."""
        return layer.sum_cells(self.row_weights) > 0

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
        sizes = self.row_weights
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
        frequency = to_counts(column("frequency", frequency))
    counts = layout.frequencies(frequency, survey)
    positions = np.asarray(layout.positions, dtype=np.int64)

    if lags is not None:
        units = by_period(positions, None if time is None else column("time", time), lags)
    elif cluster is not None:
        units = by_cluster(coarsest_first([column("cluster", way) for way in _clusterings(cluster)]))
    else:
        units = by_row(positions, counts)
    if strata is not None:
        units = stratified(units, column("strata", strata))
    design = Design(*units, frequency=counts)
    if survey is not None:
        survey = survey / survey.max()
        design = replace(
            design, weights=survey / survey.mean(), description=f"{design.description} Survey weights apply."
        )
        # The first layer must stay the one with the fewest units that carry weight.
        design = replace(design, layers=tuple(sorted(design.layers, key=lambda x: design.held(x).sum())))
    return design if design.row_weights.all() else replace(design, degrees_of_freedom=_freedom_left(design))


def _freedom_left(design: Design) -> float:
    """Units of weight 0 count in their stratum's variance, but tell nothing of how noisy that is."""
    first, fewest = design.layers[0], min(int(design.held(layer).sum()) for layer in design.layers)
    if first.copies is not None:
        return design.degrees_of_freedom
    if first.window > 1:
        return design.degrees_of_freedom * fewest / first.independent
    strata = 1 if first.strata is None else len(np.unique(first.strata[design.held(first)]))
    return max(fewest - strata, 1)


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
