"""A result at a glance, and its printout."""

import textwrap
from dataclasses import dataclass

import pandas as pd

from sandwich_stan.reporting.tables import as_text, printable, rounded

LINE_WIDTH = 100
# A printout lists this many parameters. Those left out are model-based ones first.
MOST_SHOWN = 60
MOST_MODEL_BASED_SHOWN = 8
MODEL_BASED_NOTE = "* Model-based: its interval rests on the model, and is not calibrated."


@dataclass(frozen=True, kw_only=True, eq=False)
class Overview:
    title: str
    table: pd.DataFrame  # A summary with 95% intervals, perhaps with a `model_based` column.
    caption: str
    assumptions: dict[str, str]
    warnings: tuple[str, ...]
    verdict: str

    def shown(
        self, most: int = MOST_SHOWN, most_model_based: int = MOST_MODEL_BASED_SHOWN
    ) -> tuple[pd.DataFrame, list[str]]:
        """The rows to show, as text, with model-based labels starred, and the notes that go under them."""
        marked = self.table.get("model_based", pd.Series(False, self.table.index))
        kept = (~marked & ((~marked).cumsum() <= most)) | (marked & (marked.cumsum() <= most_model_based))
        cells = rounded(self.table[kept].drop(columns="model_based", errors="ignore"))
        cells.index = pd.Index([f"{label} *" if star else label for label, star in marked[kept].items()])
        headings = {"": "95% interval"}
        if "lower_posterior" in cells:
            headings = {"": "adjusted 95%", "_posterior": "ordinary 95%"}
        for suffix, heading in headings.items():
            lower, upper = f"lower{suffix}", cells.pop(f"upper{suffix}")
            cells[lower] += " to " + upper.str.rjust(max(map(len, upper)))
            cells = cells.rename(columns={lower: heading})
        notes = [MODEL_BASED_NOTE] if marked.any() else []
        if not kept.all():
            notes.append(f"{(~kept).sum():,} more parameters are in summary().")
        return cells, notes

    def as_text(self) -> str:
        table, notes = self.shown()
        lines = [
            printable(self.title),
            "",
            as_text(table, text_left=False).rstrip("\n"),
            self.caption,
            *notes,
            "",
        ]
        indent = max(map(len, [*self.assumptions, "Verdict"])) + 2
        for heading, text in self.assumptions.items():
            lines += _hanging(heading, text, indent)
        for text in self.warnings:
            lines += _hanging("Warning", text, indent)
        return "\n".join([*lines, "", *_hanging("Verdict", self.verdict, indent)])


def _hanging(heading: str, text: str, indent: int) -> list[str]:
    lines = [
        line
        for paragraph in text.splitlines()
        for line in textwrap.wrap(
            printable(paragraph.expandtabs(2)), LINE_WIDTH - indent, break_on_hyphens=False
        )
    ]
    return [(f"{heading}:" if number == 0 else "").ljust(indent) + line for number, line in enumerate(lines)]
