"""Layers: the ways in which rows are summed into units.

Every kind of dependence here has a score variance of one form: the sum, over layers, of a factor times the
outer products of the layer's unit totals. Clusters are one layer, two-way clusters three, and Newey-West's
Bartlett weights come from one layer whose units are overlapping windows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sandwich_stan.stats.labels import Codes
from sandwich_stan.stats.likelihood import Array, Mask


def sum_by(index: Codes, count: int, values: Array) -> Array:
    """Sum the first axis of `values` into `count` groups."""
    columns = values.reshape(len(values), -1).T
    totals = np.empty((count, len(columns)))
    for position, column in enumerate(columns):
        totals[:, position] = np.bincount(index, column, count)
    return totals.reshape(count, *values.shape[1:])


@dataclass(frozen=True, eq=False)
class Layer:
    """A partition of the rows into cells. A unit is a cell, or a window of consecutive cells."""

    index: Codes  # (n,) each row's cell
    cells: int
    noun: str  # what a cell is called: "row", "clinic", "period"
    labels: NDArray[Any]  # (cells,) numbers or text; a gap in time repeats the label before it
    factor: float = 1.0
    window: int = 1
    strata: Codes | None = None  # (cells,)
    copies: Array | None = None  # (cells,) how many independent, identical units a cell stands for
    is_rows: bool = False  # each row is its own cell, in order
    crossed: bool = False  # the cells are intersections of other layers' cells

    @property
    def count(self) -> int:
        """How many totals `sum` returns. Windows that overhang either end count."""
        return self.cells + self.window - 1

    @property
    def independent(self) -> float:
        """How many cells hold rows, copies included."""
        if self.copies is not None:
            return float(self.copies.sum())
        return float(np.count_nonzero(np.bincount(self.index)))

    def sum_cells(self, values: Array) -> Array:
        """Totals (cells, ...) of per-row values (n, ...). May return `values` itself."""
        return values if self.is_rows else sum_by(self.index, self.cells, values)

    def sum(self, values: Array) -> Array:
        """Totals (count, ...) of per-row values (n, ...), for one copy of each unit."""
        totals = self.sum_cells(values)
        if self.copies is not None:
            return (totals.T / np.where(self.copies > 0, self.copies, np.inf)).T
        return totals if self.window == 1 else _moving_sums(totals, self.window)

    def centred(self, totals: Array) -> Array:
        """Unit totals (count, k) less the mean of their stratum."""
        if self.strata is None:
            return totals
        sizes = np.bincount(self.strata)
        return totals - (sum_by(self.strata, len(sizes), totals) / sizes[:, None])[self.strata]

    def scaled(self, totals: Array) -> Array:
        """Unit totals (count, k), scaled so that their outer products add up to a variance."""
        if self.strata is not None:
            sizes = np.bincount(self.strata)[self.strata]
            return totals * np.sqrt(sizes / (sizes - 1))[:, None]
        return totals if self.copies is None else totals * np.sqrt(self.copies)[:, None]

    def part(self, units: Codes) -> tuple[Mask, Callable[[Array], Array]]:
        """Which rows (n,) make up some units, given in order, and a `sum` from those rows to those units."""
        held = np.zeros(self.count)
        held[units] = 1
        if self.window > 1:
            rows = _moving_sums(held, self.window)[self.window - 1 : self.count][self.index] > 0
            windows = replace(self, index=self.index[rows])
            return rows, lambda values: windows.sum(values)[units]
        rows, copies = held[self.index] > 0, None if self.copies is None else self.copies[units]
        return rows, replace(
            self, index=np.searchsorted(units, self.index[rows]), cells=len(units), copies=copies
        ).sum

    def cell_name(self, cell: int) -> str:
        label = self.labels[cell].item()
        return f"{self.noun} {label!r}" if isinstance(label, str) else f"{self.noun} {label}"

    def unit_name(self, unit: int) -> str:
        if self.window == 1:
            return self.cell_name(unit)
        held = self.index[(self.index <= unit) & (self.index > unit - self.window)]
        return f"the window that ends at {self.cell_name(int(held.max()))}"


def _moving_sums(totals: Array, window: int) -> Array:
    padding = np.zeros((window, *totals.shape[1:]))
    running = np.cumsum(np.concatenate([padding, totals, padding[1:]]), axis=0)
    return running[window:] - running[:-window]
