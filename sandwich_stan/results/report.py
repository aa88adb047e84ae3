"""What goes into a result's HTML report."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from sandwich_stan.errors import SandwichError
from sandwich_stan.reporting.figures import as_image
from sandwich_stan.reporting.files import replacing
from sandwich_stan.reporting.html import Section, report_html
from sandwich_stan.reporting.overview import Overview
from sandwich_stan.results import plots
from sandwich_stan.results.diagnosis import Diagnosis
from sandwich_stan.results.draws import DrawsResult
from sandwich_stan.results.evaluator import Question
from sandwich_stan.results.findings import Findings
from sandwich_stan.results.predictions import PredictiveCheck

_MOST_ROWS, _MOST_MODEL_BASED_ROWS = 400, 30

# For each question: the section's title, and its plots by caption.
_CHECKS: dict[Question, tuple[str, dict[str, Callable[[Any], Figure]]]] = {
    "diagnose": (
        "How wrong is the model?",
        {
            "Above 1, the ordinary posterior is too narrow; below 1, too wide.": plots.plot_spectrum,
            "If a few units supply most of J, the adjustment rests on those few.": plots.plot_influence,
        },
    ),
    "check_predictions": (
        "Does it predict?",
        {"Replicated data, and predictions of outcomes that were left out.": plots.plot_predictions},
    ),
}


def write_report(result: DrawsResult, path: str | os.PathLike[str]) -> Path:
    record = result.record
    # The user's Matplotlib style is for their own figures, and in interactive mode each would open a window.
    with replacing(path) as partial, plt.style.context("default"), plt.ioff():
        overview = result.overview()
        answers = {name: result.answer_or_refusal(name) for name in _CHECKS if name in result.questions}
        page = report_html(
            dataclasses.replace(overview, verdict=" ".join([overview.verdict, *_reservations(answers)])),
            [_intervals(result, overview), *(_check(*item) for item in answers.items())],
            source=record.source,
            provenance={**record.versions, "Seed": str(record.seed)},
            methods=result.methods(),
        )
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")
    return Path(path)


def _reservations(answers: Mapping[Question, Findings | SandwichError]) -> list[str]:
    """What the report's checks add to the verdict of the fit alone."""
    diagnosis, check = answers.get("diagnose"), answers.get("check_predictions")
    reservations = []
    if isinstance(diagnosis, Diagnosis) and not diagnosis.near_normal:
        reservations.append("The posterior is not near the normal that the adjustment assumes: see below.")
    if isinstance(check, PredictiveCheck) and not check.passed:
        reservations.append("The model's predictions fail their check, which no adjustment repairs.")
    return reservations


def _intervals(result: DrawsResult, overview: Overview) -> Section:
    table, notes = overview.shown(_MOST_ROWS, _MOST_MODEL_BASED_ROWS)
    images = {"Intervals, with a circle at the mean.": as_image(plots.plot_intervals(result))}
    if (overview.table["upper"] > overview.table["lower"]).sum() > 1:
        images["Pairs of the parameters whose ratios are furthest from 1."] = as_image(
            plots.plot_pair(result)
        )
    return Section("Intervals", tables={overview.caption: table}, notes=notes, images=images)


def _check(question: Question, findings: Findings | SandwichError) -> Section:
    title, figures = _CHECKS[question]
    if isinstance(findings, SandwichError):
        return Section(title, f"This check could not be made. {findings}")
    return Section(
        title,
        findings.verdict,
        tables={caption: table.head(_MOST_ROWS) for caption, table in findings.tables().items()},
        notes=findings.remarks(),
        images={caption: as_image(plot(findings)) for caption, plot in figures.items()},
    )
