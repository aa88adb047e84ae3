"""Directions of the parameters that rest on one unit, as a cluster's own intercept does, or on none.

A unit's scores add up to zero along its own direction, whatever its errors, so a sandwich would give that
direction no variance. Such directions stay model-based, and the rest are adjusted. They are found from the
scores, so it makes no difference whether a program has an array of intercepts, dummy columns with a
reference level, or effects that sum to zero.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sandwich_stan.stats import thresholds
from sandwich_stan.stats.design import Design
from sandwich_stan.stats.likelihood import Array
from sandwich_stan.stats.units import Layer

_BLOCK = 50_000
# A unit's share of the squared scores in a direction must pass this to be looked at closely.
_CANDIDATE = 0.99


@dataclass(frozen=True)
class Split:
    """Orthonormal whitened directions: `shared` (d, k) are adjusted, and `fixed` (d, d - k) are not.

    `fixed` spans `unseen`, along which no row has a score, and each owner's directions.
    """

    shared: Array
    fixed: Array
    unseen: Array
    owners: tuple[tuple[Layer, int, Array], ...] = ()

    @property
    def is_whole(self) -> bool:
        return self.fixed.shape[1] == 0

    @property
    def effect_layers(self) -> list[Layer]:
        """The layers in which having parameters of one's own is the rule."""
        layers = [layer for layer, _, _ in self.owners]
        return [
            layer
            for layer in dict.fromkeys(layers)
            if layers.count(layer) >= thresholds.FIXED_EFFECTS_SHARE * layer.independent
        ]


def split_directions(design: Design, rows: Array, scores_at: Callable[[Array], Array]) -> Split:
    """Split the space of the whitened row scores (n, d). `scores_at` gives them at a whitened offset."""
    sizes, axes = np.linalg.eigh(rows.T @ rows)
    faint = sizes <= 100 * thresholds.NO_SCORE * _typical(sizes)
    if faint.any():
        # A row with its own parameter is fitted exactly, and shows its score only away from the fit.
        rows = scores_at(axes[:, faint] @ np.random.default_rng(0).uniform(0.2, 0.4, faint.sum()))
        sizes, axes = np.linalg.eigh(rows.T @ rows)
    negligible = thresholds.NO_SCORE * _typical(sizes)
    seen = sizes > negligible
    standardize = axes[:, seen] / np.sqrt(sizes[seen])
    shares = np.concatenate(
        [((rows[i : i + _BLOCK] @ standardize) ** 2).sum(axis=1) for i in range(0, len(rows), _BLOCK)]
    )
    owners = []
    for layer in (layer for layer in design.layers if not layer.crossed):
        candidates = np.flatnonzero(layer.sum_cells(shares) > _CANDIDATE)
        for cell in candidates:
            own = _own_directions(rows[layer.index == cell] @ standardize, standardize, negligible)
            if own.shape[1]:
                owners.append((layer, int(cell), own))
    unseen = axes[:, ~seen]
    spanning = np.hstack([unseen, *(own for _, _, own in owners)])
    if not spanning.shape[1]:
        return Split(np.eye(len(axes)), spanning, unseen)
    # Intercepts by firm and by year both span the constant, so the directions may be dependent.
    directions, lengths, _ = np.linalg.svd(spanning)
    rank = int((lengths > 1e-3).sum())
    return Split(directions[:, rank:], directions[:, :rank], unseen, tuple(owners))


def _typical(sizes: Array) -> float:
    """The median direction's squared scores, which one wild row cannot inflate."""
    return max(float(np.median(sizes)), 1e-3 * min(float(sizes[-1]), 1.0), 1e-12)


def _own_directions(block: Array, standardize: Array, negligible: float) -> Array:
    """Unit vectors along which only one unit has scores. `block` holds its standardized scores."""
    if len(block) > block.shape[1]:
        block = np.asarray(np.linalg.qr(block, mode="r"))
    _, roots, right = np.linalg.svd(block, full_matrices=False)
    directions = standardize @ right.T
    squares = (directions**2).sum(axis=0)
    own = (roots**2 > _CANDIDATE) & ((1 - roots**2) / squares < negligible)
    return directions[:, own] / np.sqrt(squares[own])


def shares_of(basis: Array, directions: Array) -> Array:
    """The share (d,) of each coordinate's model variance that lies along orthonormal whitened directions."""
    return ((basis @ directions) ** 2).sum(axis=1) / (basis**2).sum(axis=1)
