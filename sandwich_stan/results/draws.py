"""What the results that hold draws share: variables, summaries, ArviZ trees, saving and the report."""

import os
import warnings
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sandwich_stan.errors import SandwichError, SandwichWarning
from sandwich_stan.reporting.labels import as_columns
from sandwich_stan.results.base import Result
from sandwich_stan.results.columns import ROUNDING
from sandwich_stan.results.evaluator import Question, draw_blocks, filled
from sandwich_stan.results.record import DrawSet

if TYPE_CHECKING:
    import xarray as xr

    from sandwich_stan.results.assessment import Assessment
    from sandwich_stan.results.predictions import PredictiveCheck

Coords = Mapping[str, Sequence[Any]] | None
Dims = Mapping[str, Sequence[str]] | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DrawsResult(Result):
    draws: DrawSet
    sample_stats: dict[str, np.ndarray] = field(default_factory=dict)  # Stan's names -> (chain, draw).

    # The methods whose answers a saved file holds.
    questions: ClassVar[tuple[Question, ...]] = ()

    @property
    def draw_sets(self) -> tuple[DrawSet, ...]:
        return (self.draws,)

    def stan_variable(self, name: str) -> np.ndarray:
        """One variable's draws, chain after chain: (draws, *shape), as in CmdStanPy."""
        return self._stan_variable(self.draws, name)

    def to_arviz(self, *, coords: Coords = None, dims: Dims = None) -> "xr.DataTree":
        """The draws as a tree for ArviZ. Large variables are computed when their values are asked for."""
        from sandwich_stan.results.trees import build_tree

        return build_tree(self, self.draws, coords, dims)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        row_variables: bool = True,
        checks: bool = True,
        refits: int | None = None,
    ) -> Path:
        """Write one NetCDF file, which `ss.load` and ArviZ both open.

        - `row_variables=False` leaves out what has a value for every row, such as the log-likelihood and
          `y_rep`, which is nearly all of the file's size. Parameters are always kept.
        - `checks=False` leaves out the diagnosis, the predictive check and the scores for `ss.compare`, which
          take most of the time.
        - `refits` is for those checks, as in `ss.compare`.
        """
        from sandwich_stan.results.storage import save

        return save(self, path, row_variables=row_variables, checks=checks, refits=refits)

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one HTML file that needs no network."""
        from sandwich_stan.results.report import write_report

        return write_report(self, path)

    @abstractmethod
    def methods(self) -> str:
        """A paragraph for a paper."""

    def variables(self, draws: DrawSet, names: Sequence[str]) -> dict[str, np.ndarray]:
        """name -> (chain, draw, *shape). What is not a parameter is computed from these draws."""
        declared = self.record.variables
        others = [name for name in names if name not in draws.parameters]
        found = {
            name: np.empty((draws.count, *declared.shapes[name]), declared.dtype(name)) for name in others
        }
        if computed := [name for name in others if declared.size(name)]:
            blocks = draw_blocks(draws.count)
            for block, values in zip(blocks, self.evaluator.values(draws, computed, blocks), strict=True):
                found |= {name: filled(found[name], block, values[name]) for name in computed}
        by_chain = {name: array.reshape(*draws.shape, *array.shape[1:]) for name, array in found.items()}
        return {name: (draws.parameters | by_chain)[name] for name in names}

    def columns(self, draws: DrawSet, names: Sequence[str]) -> np.ndarray:
        """These variables' elements side by side: (chain, draw, p)."""
        values = as_columns(self.variables(draws, names).values(), leading=2).astype(float, copy=False)
        first = values[0, 0].copy()
        # Rounding would otherwise give a correlation matrix's diagonal a spread, a ratio and an R-hat.
        with np.errstate(invalid="ignore"):
            constant = np.ptp(values, axis=(0, 1)) <= ROUNDING * np.abs(first)
        values[..., constant] = first[constant]
        return values

    def answer_or_refusal(self, question: Question, **options: Any) -> Any:
        """For a file or a report, which records warnings and refusals instead of raising them."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SandwichWarning)
            try:
                return self._answer(question, options)
            except SandwichError as refusal:
                return refusal

    def _answer(self, question: Question, options: dict[str, Any]) -> Any:
        """Ask the evaluator. The answer under default options (None) is kept for reports and files."""
        if given := {name: value for name, value in options.items() if value is not None}:
            return self.evaluator.answer(self, question, given)
        if question not in self._answers:
            self._answers[question] = self.evaluator.answer(self, question, {})
        return self._answers[question]

    @cached_property
    def _answers(self) -> dict[Question, Any]:
        return {}

    def _stan_variable(self, draws: DrawSet, name: str) -> np.ndarray:
        (values,) = self.variables(draws, self.record.variables.select([name])).values()
        return values.reshape(draws.count, *values.shape[2:]).copy()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PosteriorResult(DrawsResult):
    """A result whose `ordinary` draws are a posterior, and so can predict."""

    questions: ClassVar[tuple[Question, ...]] = ("check_predictions", "assess")

    @property
    def ordinary(self) -> DrawSet:
        """The draws as the sampler gave them, before any adjustment."""
        return self.draws

    def check_predictions(
        self,
        new_data: Any = None,
        *,
        replicates: str | None = None,
        adjusted: bool = False,
        refits: int | None = None,
    ) -> "PredictiveCheck":
        """How well the model predicts `new_data`, or else each unit when it is left out.

        `replicates` names the generated quantity that replicates the outcome. `adjusted` takes the replicated
        data sets, and with `new_data` everything, from the adjusted draws. `refits` is as in `compare`.
        """
        options = {
            "new_data": new_data,
            "replicates": replicates,
            "adjusted": adjusted or None,
            "refits": refits,
        }
        return self._answer("check_predictions", options)

    def assess(self, *, refits: int | None = None) -> "Assessment":
        """Each unit's score when it is left out, which is what `ss.compare` compares."""
        return self._answer("assess", {"refits": refits})
