"""What `compare` needs of one fit. It holds no draws, so it is saved with the fit."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class OutcomeScale:
    """What a model's terms are densities of."""

    modelled: np.ndarray | None  # The values on the left of the likelihood's statements, where known.
    # The integral of a typical row's density over its outcome, if that was found not to be 1.
    wrong_mass: float | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Assessment:
    """Each unit's log predictive density when it is left out, and the rows' terms at the MLE."""

    elpd: np.ndarray = field(repr=False)  # (units,), times each unit's weight or count.
    p_loo: np.ndarray = field(repr=False)  # (units,): the score with the unit left in, less `elpd`.
    pareto_k: np.ndarray = field(repr=False)  # (units,); 0 for a unit that was refitted.
    refitted: int
    row_elpd: np.ndarray = field(repr=False)  # (rows,), unweighted: `elpd` shared among each unit's rows.
    # These two are None without an MLE. They are unweighted, and the scores are whitened.
    terms: np.ndarray | None = field(repr=False)  # (rows,)
    scores: np.ndarray | None = field(repr=False)  # (rows, d)
    multipliers: np.ndarray | None = field(repr=False)  # (rows,): the program's own factors on its terms.
    positions: np.ndarray = field(repr=False)  # (rows,): which of the outcome's values each row models.
    scale: OutcomeScale = field(repr=False)
    warnings: tuple[str, ...]
