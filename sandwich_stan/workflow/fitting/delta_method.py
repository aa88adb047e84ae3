"""An estimate's summary on the variables' own scale, from its covariances on the unconstrained one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from sandwich_stan.errors import OptionError
from sandwich_stan.reporting.labels import as_columns, element_labels
from sandwich_stan.results.base import tail_probabilities
from sandwich_stan.results.columns import ROUNDING, quotient
from sandwich_stan.results.evaluator import BLOCK_DRAWS, draw_blocks

if TYPE_CHECKING:
    from sandwich_stan.workflow.program.model import Model

# The step of the differences, in standard errors: their error is about the square of this.
_DELTA_STEP = 1e-3


def delta_method(
    model: "Model",
    names: Sequence[str],
    point: np.ndarray,
    model_covariance: np.ndarray,
    sandwich_covariance: np.ndarray,
    degrees_of_freedom: float,
    prob: float,
) -> tuple[pd.DataFrame, np.ndarray]:
    """These variables' summary, and a square root (p, d) of their sandwich covariance."""

    def evaluate(points: np.ndarray) -> np.ndarray:
        found = model.generate(points, names, 0)
        return as_columns([found[name] for name in names], leading=1).astype(float)

    def either_side(steps: np.ndarray) -> np.ndarray:
        """The values (2, k, p) at the point plus and minus each of the steps (k, d)."""
        return evaluate(point + np.concatenate([steps, -steps])).reshape(2, len(steps), -1)

    def slopes(root: np.ndarray) -> np.ndarray:
        above, below = either_side(_DELTA_STEP * root.T)
        constant = (np.abs(above - below) <= ROUNDING * np.abs(above)).all(axis=0)
        return np.where(constant, 0, above - below).T / (2 * _DELTA_STEP)

    labels = element_labels(model.shapes, names)
    repeats = evaluate(np.tile(point, (BLOCK_DRAWS if set(names) & set(model.generated) else 1, 1)))
    random = np.flatnonzero(np.ptp(repeats, axis=0) > 0)
    if len(random):
        raise OptionError(
            f"{labels[random[0]]} is drawn at random in generated quantities, so it has no estimate or "
            "standard error. Summarise it from the draws of ss.sample."
        )

    root = _square_root(sandwich_covariance)
    spreads = slopes(root)
    se_sandwich = np.linalg.norm(spreads, axis=1)
    se_model = np.linalg.norm(slopes(_square_root(model_covariance)), axis=1)

    # Each element's ends lie along the unconstrained direction that moves it most for a given distance.
    quantile = stdtrit(degrees_of_freedom, tail_probabilities(prob)[1])
    steps = quantile * np.nan_to_num(spreads / np.where(se_sandwich > 0, se_sandwich, 1)[:, None]) @ root.T
    ends = np.empty((2, len(labels)))
    for block in draw_blocks(len(labels)):
        ends[:, block] = np.diagonal(either_side(steps[block])[..., block], axis1=1, axis2=2)
    columns = {
        "mle": repeats[0],
        "se_model": se_model,
        "se_sandwich": se_sandwich,
        "ratio": quotient(se_sandwich, se_model),
        "lower": np.minimum(ends.min(axis=0), repeats[0]),
        "upper": np.maximum(ends.max(axis=0), repeats[0]),
    }
    index = pd.Index(labels, name="parameter")
    return pd.DataFrame(np.column_stack(list(columns.values())), index, list(columns)), spreads


def _square_root(covariance: np.ndarray) -> np.ndarray:
    """R with R R' = covariance, which may be singular. Taken on correlations, to keep its digits."""
    scale = np.sqrt(np.diag(covariance))
    scale = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    return scale[:, None] * vectors * np.sqrt(values.clip(0))
