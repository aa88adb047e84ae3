"""Scores that the program writes itself, as `score_<parameter>` in generated quantities."""

from typing import TYPE_CHECKING

import numpy as np

from sandwich_stan.errors import ProgramError
from sandwich_stan.stats.derivatives import BATCH_NUMBERS, jacobian
from sandwich_stan.stats.optimum import Optimum
from sandwich_stan.workflow.running.options import random_stream

if TYPE_CHECKING:
    from sandwich_stan.workflow.program.model import Model

_STEP = 1e-3  # In standard errors.
_TOLERANCE = 1e-5  # Of a row's slope, plus the typical row's.


def score_names(model: "Model") -> list[str]:
    """The emitted scores' variables, in the parameters' order. Empty unless every parameter has one."""
    names = [f"score_{parameter}" for parameter in model.parameters]
    return names if set(names) <= set(model.generated) else []


def emitted_scores(model: "Model", point: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The rows' scores (n, d) at `point`, on the unconstrained scale and unweighted."""
    overrides = {"emit_scores": 1} if "emit_scores" in model.job.values else None
    found = model.generate(point[None], score_names(model), 0, data_overrides=overrides)
    by_parameter = {name: _by_row(model, name, found[f"score_{name}"][0]) for name in model.parameters}
    chain_rule = jacobian(model.constrain, point, basis)
    scores = np.empty((model.rows.count, model.dimension))
    size = max(1, BATCH_NUMBERS // len(chain_rule))
    for start in range(0, len(scores), size):
        block = {name: values[start : start + size] for name, values in by_parameter.items()}
        scores[start : start + size] = model.flatten(block) @ chain_rule
    return scores


def check_scores(model: "Model", optimum: Optimum, weights: np.ndarray | None) -> None:
    """Refuse emitted scores that are not the slopes of the rows' terms.

    The check is made away from the optimum, where a missing factor cannot hide in a sum that is zero.
    """
    rng = random_stream(model.job.seed, "scores")
    signs = rng.choice([-1.0, 1.0], (2, model.dimension)) * rng.uniform(0.5, 1, (2, model.dimension))
    away, direction = signs @ optimum.basis.T / np.sqrt(model.dimension)
    point = optimum.point + away
    scores = emitted_scores(model, point, optimum.basis)
    counted = np.ones(len(scores), dtype=bool) if weights is None else weights > 0
    if _worst_row(model, point, direction, scores, counted) is None:
        return
    # The mixed direction shows that something is wrong. Single coordinates show what.
    lengths = 1 / np.sqrt(np.diag(optimum.hessian))
    for coordinate, move in [*enumerate(np.diag(lengths)), (None, direction)]:
        if (worst := _worst_row(model, point, move, scores, counted)) is None:
            continue
        row, emitted, actual = worst
        name, label, length = "A score_ variable", "a mix of the parameters", 1.0
        if coordinate is not None:
            name, label = f"score_{model.owners[coordinate]}", model.coordinate_names[coordinate]
            length = lengths[coordinate]
        raise ProgramError(
            f"{name} disagrees with the model. In row {row + 1:,} it gives the log-likelihood a slope of "
            f"{emitted / length:.6g} along {label} (unconstrained), but the slope is {actual / length:.6g}. "
            "It must be the gradient of that row's term, with any weight that the model block applies, with "
            "respect to the parameter as declared. Correct it, or delete the score_ variables."
        )


def _by_row(model: "Model", parameter: str, values: np.ndarray) -> np.ndarray:
    rows, shape = model.rows, tuple(model.shapes[parameter])
    if values.shape == (rows.count, *shape):
        return values
    if values.shape == (rows.length, *shape):
        return values[rows.positions]
    raise ProgramError(
        f"score_{parameter} has shape {values.shape}, but emitted scores need {(rows.count, *shape)}: the "
        f"likelihood's rows ({rows.outcome}) first, then the shape of {parameter}. Or rename it."
    )


def _worst_row(
    model: "Model", point: np.ndarray, direction: np.ndarray, scores: np.ndarray, counted: np.ndarray
) -> tuple[int, float, float] | None:
    """The row whose emitted slope along `direction` errs most, with both slopes; None if all agree."""
    behind, centre, ahead = model.terms(point + _STEP * np.outer([-1, 0, 1], direction))
    with np.errstate(invalid="ignore"):
        actual, emitted = (ahead - behind) / (2 * _STEP), scores @ direction
        counted = counted & np.isfinite(actual)
        if not counted.any():
            return None
        # The one-sided slopes differ where a row's kink, or a solver's noise, blurs the difference.
        blur = (np.abs(ahead - 2 * centre + behind) + 1e-14 * np.abs(centre)) / _STEP
        # A parameter that is many standard errors from zero cannot take so short a step exactly.
        blur += 1e-15 * sum(np.abs(column * x) for column, x in zip(scores.T, point, strict=True)) / _STEP
        allowed = _TOLERANCE * (np.abs(actual) + np.abs(actual[counted]).mean()) + blur
        excess = np.where(counted, np.nan_to_num(np.abs(emitted - actual) - allowed, nan=np.inf), 0)
    row = int(excess.argmax())
    return (row, emitted[row], actual[row]) if excess[row] > 0 else None
