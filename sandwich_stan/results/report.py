"""What goes into a result's HTML report."""

import dataclasses
import os
from pathlib import Path

import matplotlib.pyplot as plt

from sandwich_stan.errors import SandwichError
from sandwich_stan.reporting.figures import as_image
from sandwich_stan.reporting.files import replacing
from sandwich_stan.reporting.html import Section, report_html
from sandwich_stan.reporting.overview import Overview
from sandwich_stan.results import plots
from sandwich_stan.results.diagnosis import Diagnosis
from sandwich_stan.results.draws import DrawsResult
from sandwich_stan.results.predictions import PredictiveCheck

_MOST_ROWS, _MOST_MODEL_BASED_ROWS = 400, 30

# For each question: the section's title, and its plots by caption.
_CHECKS = {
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
        checks = [_check(result, question) for question in _CHECKS if question in result.questions]
        page = report_html(
            dataclasses.replace(overview, verdict=" ".join([overview.verdict, *_reservations(result)])),
            [_intervals(result, overview), *checks],
            source=record.source,
            provenance={**record.versions, "Seed": str(record.seed)},
            methods=result.methods(),
        )
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")
    return Path(path)


def _reservations(result: DrawsResult) -> list[str]:
    """What the report's checks add to the verdict of the fit alone."""
    answers = {
        question: result.answer_or_refusal(question) for question in _CHECKS if question in result.questions
    }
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


def _check(result: DrawsResult, question: str) -> Section:
    title, figures = _CHECKS[question]
    findings = result.answer_or_refusal(question)
    if isinstance(findings, SandwichError):
        return Section(title, f"This check could not be made. {findings}")
    return Section(
        title,
        findings.verdict,
        tables={caption: table.head(_MOST_ROWS) for caption, table in findings.tables().items()},
        notes=[remark for remark in findings.remarks() if findings.verdict not in remark],
        images={caption: as_image(plot(findings)) for caption, plot in figures.items()},  # type: ignore[attr-defined]
    )
