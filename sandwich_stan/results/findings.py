"""How a diagnosis and a predictive check show themselves: a title, some tables, and a verdict."""

import textwrap
from typing import ClassVar

import pandas as pd

from sandwich_stan.reporting.overview import LINE_WIDTH, MOST_SHOWN
from sandwich_stan.reporting.tables import as_text, printable


class Findings:
    title: ClassVar[str]

    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables to show, by caption."""
        raise NotImplementedError

    def remarks(self) -> list[str]:
        """The paragraphs that follow them, the verdict last."""
        raise NotImplementedError

    def __repr__(self) -> str:
        parts = [self.title]
        for caption, table in self.tables().items():
            rest = f"and {len(table) - MOST_SHOWN:,} more" if len(table) > MOST_SHOWN else ""
            parts.append(f"{_wrapped(caption)}\n{as_text(table.head(MOST_SHOWN))}{rest}".rstrip())
        return "\n\n".join([*parts, *map(_wrapped, self.remarks())])

    def _repr_html_(self) -> str:
        from sandwich_stan.reporting.html import section_html

        return section_html(self.title, self.tables(), " ".join(self.remarks()))


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text), LINE_WIDTH, break_on_hyphens=False)
