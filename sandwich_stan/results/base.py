"""What every result has: its summary, assumptions and warnings, and how it shows itself."""

import numbers
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from sandwich_stan.errors import OptionError
from sandwich_stan.reporting.labels import element_labels, variable_of
from sandwich_stan.reporting.overview import Overview
from sandwich_stan.results.evaluator import Evaluator
from sandwich_stan.results.record import Record

if TYPE_CHECKING:
    from sandwich_stan.stats.design import Design

VarNames = str | list[str] | tuple[str, ...] | None
DEFAULT_PROB = 0.95


def tail_probabilities(prob: float) -> tuple[float, float]:
    """The quantiles at the two ends of a central interval."""
    if not isinstance(prob, numbers.Real) or not 0 < prob < 1:
        raise OptionError(f"prob is {prob!r}, but it must lie between 0 and 1. For 90% intervals give 0.9.")
    return (1 - prob) / 2, (1 + prob) / 2


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(ABC):
    record: Record
    design: "Design"
    warnings: tuple[str, ...]
    evaluator: Evaluator
    # Labels ("b[3]") or whole variables ("b") whose intervals the adjustment does not calibrate.
    model_based: tuple[str, ...] = ()

    title: ClassVar[str]
    caption: ClassVar[str]
    shown_columns: ClassVar[tuple[str, ...]]

    def summary(self, prob: float = DEFAULT_PROB, var_names: VarNames = None) -> pd.DataFrame:
        """One unrounded row for each element of the parameters, or of the variables `var_names`.

        `lower` and `upper` are the ends of the central `prob` interval. The class describes the other
        columns. Where some intervals are not calibrated, a last column, `model_based`, marks them.
        """
        tail_probabilities(prob)
        if prob == DEFAULT_PROB and var_names is None:
            return self._default_summary.copy()
        return self._summarise(self.record.variables.select(var_names), prob)

    @property
    @abstractmethod
    def verdict(self) -> str:
        """What the result says of the ordinary intervals, and whether to trust it."""

    def assumptions(self) -> dict[str, str]:
        """What was assumed, by heading."""
        record = self.record
        facts = {
            "Target": record.target,
            "Unit": record.unit.removeprefix("The unit is ").removeprefix("The units are "),
            "Rows": f"{record.rows:,} ({record.outcome})",
            "Likelihood": "\n".join(record.likelihood_statements),
            "Scores from": record.score_source,
            "Correction": record.correction,
            "Root": record.root if record.root != "principal" else None,
            "Notes": "\n".join(record.notes),
        }
        return {heading: text for heading, text in facts.items() if text}

    def overview(self) -> Overview:
        """The content of the printout, of the notebook's table and of the report's first screen."""
        return Overview(
            title=f"{self.title}: {self.record.program}",
            table=self._default_summary.filter([*self.shown_columns, "model_based"]),
            caption=self.caption,
            assumptions=self.assumptions(),
            warnings=self.warnings,
            verdict=self.verdict,
        )

    def __repr__(self) -> str:
        return self.overview().as_text()

    def _repr_html_(self) -> str:
        from sandwich_stan.reporting.html import notebook_html

        return notebook_html(self.overview())

    @cached_property
    def _default_summary(self) -> pd.DataFrame:
        """Kept, since the printout, the verdict, the plots and the methods paragraph all start from it."""
        return self._summarise(list(self.record.variables.parameters), DEFAULT_PROB)

    def _summarise(self, names: list[str], prob: float) -> pd.DataFrame:
        labels = element_labels(self.record.variables.shapes, names)
        columns = self._summary_columns(names, prob)
        if marked := set(self.model_based):
            columns["model_based"] = np.array(
                [label in marked or variable_of(label) in marked for label in labels], dtype=bool
            )
        return pd.DataFrame(columns, index=pd.Index(labels, name="parameter"))

    @abstractmethod
    def _summary_columns(self, names: list[str], prob: float) -> dict[str, np.ndarray]:
        """Each column has a value for every element of these variables, in `element_labels`' order."""
