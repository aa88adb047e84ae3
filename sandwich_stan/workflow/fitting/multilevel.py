"""After sampling: adjust a multilevel program's draws, and say which variables stay model-based."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sandwich_stan.stats.likelihood import Array, Mask
from sandwich_stan.stats.multilevel.structure import Structure

if TYPE_CHECKING:
    from sandwich_stan.stats.multilevel.adjustment import MultilevelAdjustment
    from sandwich_stan.workflow.program.model import Model


def adjust_multilevel(
    model: Model, structure: Structure, points: Array, rng: np.random.Generator
) -> MultilevelAdjustment:
    """Adjust unconstrained draws (chain, draw, d)."""
    # This loads scipy.sparse, which single-level programs do without.
    from sandwich_stan.stats.multilevel.adjustment import adjust

    return adjust(model, structure, points, rng)


def model_based_variables(model: Model, points: Array, model_based: Mask) -> tuple[str, ...]:
    """The variables that depend on a model-based coordinate. Of a mixed parameter, its elements that do."""
    draws = points.reshape(-1, model.dimension)
    pair = np.array(
        [draws[0], np.where(model_based, draws[np.abs(draws - draws[0]).sum(axis=1).argmax()], draws[0])]
    )
    before, after = model.constrain(pair)
    owners = np.array([label.partition("[")[0] for label in model.labels])
    moved = before != after
    whole = [name for name in model.parameters if moved[owners == name].all() and name in owners]
    elements = np.array(model.labels)[moved & ~np.isin(owners, whole)]

    # Separate calls with one seed share their random numbers.
    names = [*model.transformed, *model.generated]
    first, second = (model.generate(point[None], names, seed=1) for point in pair)
    derived = [name for name in names if not np.array_equal(first[name], second[name], equal_nan=True)]
    return (*whole, *elements.tolist(), *derived)
