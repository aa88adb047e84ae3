"""HTML for notebooks and for the report. The templates escape every value, so users' text stays text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2
import pandas as pd

from sandwich_stan.reporting.overview import Overview
from sandwich_stan.reporting.tables import rounded

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("sandwich_stan.reporting"), autoescape=True, undefined=jinja2.StrictUndefined
)


@dataclass(frozen=True)
class Image:
    address: str  # A `data:` address, so that the page needs no other file.
    width: int  # In CSS pixels.


@dataclass(frozen=True, eq=False)
class Section:
    """One part of a report. Tables and images are keyed by their captions."""

    title: str
    text: str = ""
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: Sequence[str] = ()
    images: Mapping[str, Image] = field(default_factory=dict)


def section_html(
    title: str,
    tables: Mapping[str, pd.DataFrame],
    verdict: str = "",
    warnings: Sequence[str] = (),
    *,
    notes: Sequence[str] = (),
    assumptions: Mapping[str, str] | None = None,
) -> str:
    """A fragment for a notebook, which styles it. Tables are keyed by their captions."""
    return _TEMPLATES.get_template("notebook.html").render(
        title=title,
        tables=[_cells(table, caption) for caption, table in tables.items()],
        verdict=verdict,
        warnings=warnings,
        notes=notes,
        assumptions=assumptions,
    )


def notebook_html(overview: Overview) -> str:
    table, notes = overview.shown()
    return section_html(
        overview.title,
        {overview.caption: table},
        overview.verdict,
        overview.warnings,
        notes=notes,
        assumptions=overview.assumptions,
    )


def report_html(
    overview: Overview,
    sections: Sequence[Section],
    *,
    source: str,
    provenance: Mapping[str, str],
    methods: str,
) -> str:
    """A whole page, with no script and no outside address."""
    return _TEMPLATES.get_template("report.html").render(
        overview=overview,
        sections=sections,
        source=source,
        provenance=provenance,
        methods=methods,
        cells=_cells,
    )


def _cells(table: pd.DataFrame, caption: str = "") -> dict[str, Any]:
    labels = [", ".join(map(str, label)) if isinstance(label, tuple) else label for label in table.index]
    rows = zip(labels, rounded(table).to_numpy().tolist(), strict=True)
    corner = ", ".join(str(name) for name in table.index.names if name is not None)
    return {"caption": caption, "corner": corner, "headings": list(table.columns), "rows": list(rows)}
