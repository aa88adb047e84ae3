"""What every result has: its assumptions, its warnings, and how it shows itself."""

import numbers
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from sandwich_stan.errors import OptionError
from sandwich_stan.reporting.labels import variable_of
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
class Result:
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
        raise NotImplementedError

    @property
    def verdict(self) -> str:
        """What the result says of the ordinary intervals, and whether to trust it."""
        raise NotImplementedError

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
        table = self.summary()
        return Overview(
            title=f"{self.title}: {self.record.program}",
            table=table.filter([*self.shown_columns, "model_based"]),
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

    def _table(self, labels: list[str], columns: dict[str, Any]) -> pd.DataFrame:
        """A summary. Results with model-based parameters have one more column, which marks them."""
        table = pd.DataFrame(columns, index=pd.Index(labels, name="parameter"))
        if self.model_based:
            marked = set(self.model_based)
            table["model_based"] = [label in marked or variable_of(label) in marked for label in labels]
        return table
