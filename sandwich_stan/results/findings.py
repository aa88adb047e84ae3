"""How a check or a study shows itself: a title, some tables, remarks and a verdict."""

import textwrap
from abc import ABC, abstractmethod

import pandas as pd

from sandwich_stan.reporting.overview import LINE_WIDTH, MOST_SHOWN
from sandwich_stan.reporting.tables import as_text, printable


class Findings(ABC):
    @property
    @abstractmethod
    def title(self) -> str: ...

    @abstractmethod
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables to show, by caption."""

    @abstractmethod
    def remarks(self) -> list[str]:
        """The paragraphs that follow them, any warnings included."""

    @property
    def verdict(self) -> str:
        """What was found, and the next step. Empty where the tables speak for themselves."""
        return ""

    def __repr__(self) -> str:
        parts = [printable(self.title)]
        for caption, table in self.tables().items():
            rest = f"and {len(table) - MOST_SHOWN:,} more" if len(table) > MOST_SHOWN else ""
            parts.append(f"{_wrapped(caption)}\n{as_text(table.head(MOST_SHOWN))}{rest}".rstrip())
        verdict = [f"Verdict: {self.verdict}"] if self.verdict else []
        return "\n\n".join([*parts, *map(_wrapped, self.remarks() + verdict)])

    def _repr_html_(self) -> str:
        from sandwich_stan.reporting.html import section_html

        return section_html(self.title, self.tables(), self.verdict, notes=self.remarks())


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text), LINE_WIDTH, break_on_hyphens=False)
