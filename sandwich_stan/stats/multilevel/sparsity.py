"""Which outputs of a function move with which coordinates, from a few dozen evaluations."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sandwich_stan.stats.labels import Codes
from sandwich_stan.stats.likelihood import Array, Batched, Mask

# Past these the pattern counts as dense, and the search stops.
MOST_COORDINATES_AN_OUTPUT = 32
MOST_BATCHES = 96


@dataclass(frozen=True)
class Footprint:
    """Output `outputs[i]` moves with coordinate `coordinates[i]`. No pair is listed twice."""

    outputs: Codes
    coordinates: Codes


def footprint(function: Batched, point: Array, steps: Array, coordinates: Codes) -> Footprint:
    """The outputs that move when each of `coordinates` takes its step, of `steps` (d,), from `point` (d,).

    This bisects every range of coordinates at once. Ranges that share no output are probed in the same
    evaluation, so p coordinates, m of them to an output, cost about 2 m log2(p) evaluations. Of a dense
    pattern only its connectedness is kept: the first coordinate gets every output, and the first output
    every coordinate.
    """
    base = function(point[None])[0]

    def moved(chosen: Mask) -> Mask:
        shifted = point.copy()
        shifted[coordinates[chosen]] += steps[coordinates[chosen]]
        return function(shifted[None])[0] != base

    positions = np.arange(len(coordinates))
    outputs = touched = np.flatnonzero(moved(positions >= 0))
    ranges = np.zeros(len(outputs), dtype=np.int64)
    for bit in reversed(range((len(coordinates) - 1).bit_length())):
        found = [(outputs[:0], ranges[:0])]
        for count, batch in enumerate(_batches(outputs, ranges, len(coordinates), len(base))):
            if count == MOST_BATCHES:
                return _dense(touched, coordinates)
            for half in (0, 1):
                chosen = batch[positions >> (bit + 1)] & ((positions >> bit) % 2 == half)
                if chosen.any():
                    hit = batch[ranges] & moved(chosen)[outputs]
                    found.append((outputs[hit], 2 * ranges[hit] + half))
        outputs, ranges = (np.concatenate(part) for part in zip(*found, strict=True))
        if np.bincount(outputs).max(initial=0) > MOST_COORDINATES_AN_OUTPUT:
            return _dense(touched, coordinates)
    return Footprint(outputs, coordinates[ranges])


def _batches(outputs: Codes, ranges: Codes, range_count: int, output_count: int) -> Iterator[Mask]:
    """Split the ranges into sets that share no output, each a mask (range_count,)."""
    priority = np.random.default_rng(0).permutation(range_count)
    while len(ranges):
        first = np.full(output_count, range_count)
        np.minimum.at(first, outputs, priority[ranges])
        batch = np.zeros(range_count, dtype=bool)
        batch[ranges] = True
        batch[ranges[priority[ranges] > first[outputs]]] = False
        yield batch
        outputs, ranges = outputs[~batch[ranges]], ranges[~batch[ranges]]


def _dense(outputs: Codes, coordinates: Codes) -> Footprint:
    return Footprint(
        np.append(outputs, np.full(len(coordinates) - 1, outputs[0])),
        np.append(np.full(len(outputs), coordinates[0]), coordinates[1:]),
    )


@dataclass(frozen=True)
class Partition:
    """Connected sets of coordinates and outputs, numbered in the order of their first coordinates.

    A row that no coordinate moves is a set of its own. Other untouched entries are -1.
    """

    of_coordinate: Codes  # (d,)
    of_output: Codes  # (n + m,): rows, then prior terms
    rows: int

    @property
    def count(self) -> int:
        return int(max(self.of_coordinate.max(), self.of_output.max())) + 1

    @property
    def of_row(self) -> Codes:
        return self.of_output[: self.rows]

    @property
    def sizes(self) -> Codes:
        """How many rows each set holds."""
        return np.bincount(self.of_row, minlength=self.count)

    @property
    def filled(self) -> int:
        """How many sets hold rows."""
        return int(np.count_nonzero(self.sizes))


def connect(
    footprints: list[Footprint],
    coordinates: Codes,
    shape: tuple[int, int, int],
    clusters: Codes | None = None,
) -> Partition:
    """Join what the footprints link, and rows that share one of `clusters` (n,).

    `shape` counts all coordinates, rows and prior terms. Sets are numbered in the order of `coordinates`.
    """
    # Single-level programs never come here, and so do not pay for this import.
    from scipy.sparse import coo_array, csgraph

    dimension, rows, terms = shape
    links = [(found.coordinates, dimension + found.outputs) for found in footprints]
    tied = np.arange(rows) if clusters is None else np.unique(clusters, return_index=True)[1]
    if clusters is not None:
        tied = tied[np.unique(clusters, return_inverse=True)[1]]
    links.append((dimension + np.arange(rows), dimension + tied))
    left, right = (np.concatenate(side) for side in zip(*links, strict=True))
    nodes = dimension + rows + terms
    graph = coo_array((np.ones(len(left), dtype=bool), (left, right)), shape=(nodes, nodes))
    count, component = csgraph.connected_components(graph, directed=False)

    kept = component[np.append(coordinates, dimension + np.arange(rows))]
    in_order = kept[np.sort(np.unique(kept, return_index=True)[1])]
    number = np.full(count, -1, dtype=np.int64)
    number[in_order] = np.arange(len(in_order))
    return Partition(number[component[:dimension]], number[component[dimension:]], rows)
