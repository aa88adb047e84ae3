"""A result's table, put into a sentence or two."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sandwich_stan.stats.doubts import listed

# Widths within this factor of each other count as agreeing. An interval that is too narrow by this much
# still covers 91% for its nominal 95%, and estimated widths differ by nearly as much under a right model.
AGREEMENT = 1.15
# With few units a right model's ratios can reach this by chance, so below it the wording is more guarded.
CLEAR = 1.5


def calibration(ratio: np.ndarray) -> np.ndarray:
    """Name each ratio of a width to the calibrated width."""
    conditions = [ratio < 1 / AGREEMENT, ratio > AGREEMENT, np.isfinite(ratio)]
    return np.select(conditions, ["too narrow", "too wide", "about right"], "unknown")


def listing(labels: Sequence[str], most: int = 3) -> str:
    """`a, b and c`, or `a, b, c and 4 more`."""
    return listed(labels, most)


def factor_range(ratios: pd.Series) -> str:
    low, high = (f"{value:.{1 if ratios.min() >= 1.5 else 2}f}" for value in (ratios.min(), ratios.max()))
    return low if low == high else f"{low} to {high}"


def calibrated_ratios(table: pd.DataFrame) -> pd.Series:
    """The ratios of the parameters that are neither constant nor model-based."""
    ratios = table["ratio"][~table["model_based"]] if "model_based" in table else table["ratio"]
    return ratios.dropna()


def adjustment_verdict(table: pd.DataFrame, warnings: int, correction: str | None = "auto") -> str:
    """`table["ratio"]` is adjusted over ordinary."""
    ratios = calibrated_ratios(table)
    findings = [
        f"The ordinary intervals {'look' if found.between(1 / CLEAR, CLEAR).all() else 'are'} "
        f"too {fault} for {_which(found, ratios)}: the adjusted ones are {factor_range(found)} times as wide."
        for fault, found in _apart(ratios, "wide", "narrow").items()
    ]
    if ratios.empty:
        return f"No interval here is calibrated. {_caution(warnings)}".strip()
    if not findings:
        findings = [f"The ordinary and adjusted intervals agree to within {AGREEMENT - 1:.0%}."]
    advice = "There were no warnings: use the adjusted intervals, provided that the unit is the right one."
    if correction != "auto":
        advice = (
            f'There were no warnings, but with few or uneven units correction="{correction}" can leave the '
            'adjusted intervals too narrow. The default, "auto", allows for that.'
        )
    return " ".join([*findings, _caution(warnings) or advice])


def tempering_verdict(table: pd.DataFrame, warnings: int, eta: float) -> str:
    """`table["ratio"]` is tempered over sandwich."""
    ratios = calibrated_ratios(table)
    if ratios.empty:
        finding = f"With eta = {eta:.3g} there is no sandwich to hold these intervals against."
    elif faults := _faults(ratios):
        advice = "One learning rate cannot suit every parameter; the sandwich adjustment can."
        if ratios.max() <= AGREEMENT**2 * ratios.min():
            change = "larger" if ratios.max() > AGREEMENT else "smaller"
            advice = f"A {change} eta would mend that, unless the prior sets the width."
        finding = f"With eta = {eta:.3g} the intervals are {faults}. {advice}"
    else:
        finding = (
            f"With eta = {eta:.3g} every interval is within {AGREEMENT - 1:.0%} of the sandwich's width."
        )
    return f"{finding} {_caution(warnings)}".strip()


def bootstrap_verdict(table: pd.DataFrame, warnings: int, failed: int) -> str:
    """`table["ratio"]` is bootstrap over sandwich."""
    ratios = calibrated_ratios(table)
    apart = ratios[(ratios > AGREEMENT) | (ratios < 1 / AGREEMENT)]
    findings = [f"{failed:,} of the refits failed, so the tails may be too short."] if failed else []
    if len(apart):
        findings.append(
            f"For {_which(apart, ratios)} the bootstrap's spread is {factor_range(apart)} times the "
            "sandwich's. They part where units are few or the estimate is far from normal: prefer the wider."
        )
    elif len(ratios):
        findings.append(f"The bootstrap and the sandwich agree to within {AGREEMENT - 1:.0%}.")
    else:
        findings.append("There is no sandwich estimate to hold these intervals against.")
    return " ".join([*findings, _caution(warnings)]).strip()


def _apart(ratios: pd.Series, below: str, above: str) -> dict[str, pd.Series]:
    """The ratios that are above agreement and below it, if any, each with the furthest first."""
    groups = {
        above: ratios[ratios > AGREEMENT].sort_values(ascending=False),
        below: ratios[ratios < 1 / AGREEMENT].sort_values(),
    }
    return {fault: found for fault, found in groups.items() if len(found)}


def _faults(ratios: pd.Series) -> str:
    return ", and ".join(
        f"too {fault} for {_which(found, ratios)} ({factor_range(found)} times the sandwich's width)"
        for fault, found in _apart(ratios, "narrow", "wide").items()
    )


def _which(found: pd.Series, among: pd.Series) -> str:
    return f"all {len(among):,} parameters" if len(found) == len(among) > 2 else listing(list(found.index))


def _caution(warnings: int) -> str:
    if not warnings:
        return ""
    which = "the warning" if warnings == 1 else f"the {warnings} warnings"
    return f"Do not rely on this result before reading {which}."
