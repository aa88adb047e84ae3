"""Replicated outcomes, from the program's generated quantities or from its likelihood's statements."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sandwich_stan.errors import OptionError
from sandwich_stan.workflow.program.model import Model


@dataclass(frozen=True)
class Replicator:
    source: str  # As a phrase.
    observed: np.ndarray  # (m,)
    rows: np.ndarray  # (m,): the row of each value.
    draw: Callable[[np.ndarray, int], np.ndarray]  # Draws (k, d) and a seed -> replicates (k, m).


def find_replicator(model: Model, point: np.ndarray, name: str | None) -> Replicator:
    """The variable `name`, else `y_rep` or `<outcome>_rep`, else the likelihood's statements."""
    if name is not None:
        if name not in model.generated:
            raise OptionError(
                f"replicates is {name!r}, which is not a generated quantity. "
                f"The program has {', '.join(model.generated) or 'none'}."
            )
        if found := _from_variable(model, name):
            return found
        shapes = ", ".join(f"{key} has {values.shape}" for key, values in model.outcomes().items())
        raise OptionError(
            f"replicates is {name!r}, of shape {model.shapes[name]}, but must match one outcome, rows first "
            f"({shapes}). Where several outcomes have that shape, name it after its own: <outcome>_rep."
        )
    for usual in ("y_rep", *(f"{outcome}_rep" for outcome in model.outcomes())):
        if usual in model.generated and (found := _from_variable(model, usual)):
            return found
    observed, _, rows = model.replicate(point[None], 0)
    return Replicator(
        "the likelihood's statements", observed, rows, lambda points, seed: model.replicate(points, seed)[1]
    )


def _from_variable(model: Model, name: str) -> Replicator | None:
    shape, layout = tuple(model.shapes[name]), model.rows
    matching = {
        key: values
        for key, values in model.outcomes().items()
        if values.shape[:1] == (layout.length,) and shape in (values.shape, (layout.count, *values.shape[1:]))
    }
    if len(matching) > 1:
        matching = {key: values for key, values in matching.items() if name.startswith(f"{key}_")}
    if len(matching) != 1:
        return None
    (outcome,) = matching.values()
    chosen = layout.positions if shape == outcome.shape else slice(None)

    def draw(points: np.ndarray, seed: int) -> np.ndarray:
        return model.generate(points, [name], seed)[name][:, chosen].reshape(len(points), -1)

    observed = outcome[layout.positions].astype(float).ravel()
    return Replicator(name, observed, np.repeat(np.arange(layout.count), len(observed) // layout.count), draw)
