"""What a result assumed, and the pieces that several kinds of result hold."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from sandwich_stan.errors import OptionError

Kind = Literal["posterior", "adjusted", "tempered", "bootstrap"]
# Where the curvature came from: the Hessian, Fisher's identity, or the draws' covariance.
Route = Literal["regular", "multilevel", "kink"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Variables:
    """The user's variables by block, in their order of declaration."""

    shapes: dict[str, tuple[int, ...]]
    parameters: tuple[str, ...]
    transformed: tuple[str, ...] = ()
    generated: tuple[str, ...] = ()
    integers: tuple[str, ...] = ()

    def size(self, name: str) -> int:
        return math.prod(self.shapes[name])

    def dtype(self, name: str) -> np.dtype:
        return np.dtype(np.int64 if name in self.integers else float)

    def select(self, var_names: str | list[str] | tuple[str, ...] | None) -> list[str]:
        """Check the names that the user asked for. None means the parameters."""
        if var_names is None:
            return list(self.parameters)
        names = [var_names] if isinstance(var_names, str) else list(var_names)
        unknown = [name for name in names if name not in self.shapes]
        if unknown or not names:
            raise OptionError(
                f"The program has no variable {unknown[0] if unknown else var_names!r}. "
                f"Give whole variables, without an index, from: {', '.join(self.shapes)}."
            )
        return list(dict.fromkeys(names))


@dataclass(frozen=True, kw_only=True, eq=False)
class Record:
    """Everything that a reader needs to know what the numbers mean."""

    program: str  # Its name, for display.
    source: str
    variables: Variables
    target: str  # What the intervals are for, as a phrase.
    unit: str  # What was taken as independent, as a sentence.
    rows: int
    positions: np.ndarray  # (rows,) Where each row is in the outcome, counted from 0.
    outcome: str  # Such as "y, line 13".
    outcomes: dict[str, np.ndarray]  # The observed outcome variables that are data.
    likelihood_statements: tuple[str, ...]
    score_source: str
    correction: str | None
    root: str | None
    seed: int
    versions: dict[str, str]
    notes: tuple[str, ...] = ()  # Further assumptions, a sentence each.
    route: Route = "regular"
    is_loss: bool = False  # The terms are minus a loss, not log densities.

    def row_variables(self) -> list[str]:
        """The transformed parameters and generated quantities with as many values as rows, or more."""
        variables = self.variables
        derived = (*variables.transformed, *variables.generated)
        return [name for name in derived if variables.size(name) >= self.rows]


@dataclass(frozen=True, kw_only=True, eq=False)
class DrawSet:
    """One set of draws, on both scales."""

    kind: Kind
    points: np.ndarray  # (chain, draw, d), unconstrained.
    parameters: dict[str, np.ndarray] = field(repr=False)  # name -> (chain, draw, *shape), constrained.

    @property
    def shape(self) -> tuple[int, int]:
        """Chains, and draws a chain."""
        return self.points.shape[0], self.points.shape[1]

    @property
    def count(self) -> int:
        return self.points.shape[0] * self.points.shape[1]


@dataclass(frozen=True, kw_only=True, eq=False)
class Information:
    """I and J at the point where the adjustment took them, for the m adjusted unconstrained coordinates."""

    coordinate_names: tuple[str, ...]
    centre: np.ndarray  # (m,)
    curvature: np.ndarray  # (m, m): a sum divided by the number of rows.
    score_variance: np.ndarray  # (m, m): likewise.
    scores: np.ndarray = field(repr=False)  # (rows, m); for a multilevel model, (groups, m).
