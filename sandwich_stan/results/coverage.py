"""The result of `coverage`."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sandwich_stan.results.findings import Findings

METHODS = ("unadjusted", "textbook", "default")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CoverageStudy(Findings):
    """Intervals from many simulated data sets, beside the value that they should hold.

    `intervals` is (replications, methods, 3, parameters): the lower end, the mean of the draws and the upper
    end, for each of `METHODS`. It is NaN where a method gave no interval.
    """

    program: str
    truth: pd.DataFrame  # By parameter: `value`, and its Monte Carlo `se`, which is 0 if it was given.
    intervals: np.ndarray
    prob: float
    seed: int
    failures: Mapping[int, str]  # The refusal that ended a replication, by its number.
    warned: float  # The share of the other replications whose fit had a warning.
    warnings: tuple[str, ...] = ()

    def summary(self) -> pd.DataFrame:
        """One row a parameter and method.

        `width_over_spread` is the mean width over that of the central `prob` of the estimates themselves,
        so 1 is ideal. `replications` counts those in which the method gave an interval.
        """
        rows = {}
        for column, (label, truth) in enumerate(self.truth["value"].items()):
            for position, method in enumerate(METHODS):
                found = self.intervals[:, position, :, column]
                rows[label, method] = self._row(found[~np.isnan(found).any(axis=1)], truth)
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["parameter", "method"])

    def _row(self, found: np.ndarray, truth: float) -> dict[str, float]:
        count = len(found)
        names = ("coverage", "coverage_se", "width", "width_se", "width_over_spread")
        if count < 2:
            return {**dict.fromkeys(names, np.nan), "replications": count}
        lower, estimate, upper = found.T
        coverage, widths = np.mean((lower <= truth) & (truth <= upper)), upper - lower
        spread = np.ptp(
            np.quantile(estimate, [(1 - self.prob) / 2, (1 + self.prob) / 2], method="median_unbiased")
        )
        values = (
            coverage,
            np.sqrt(coverage * (1 - coverage) / count),
            widths.mean(),
            widths.std(ddof=1) / np.sqrt(count),
            widths.mean() / spread if spread > 0 else np.nan,
        )
        return {**dict(zip(names, values, strict=True)), "replications": count}

    @property
    def title(self) -> str:
        count = len(self.intervals)
        return f"Coverage of {100 * self.prob:g}% intervals in {count:,} replications: {self.program}"

    def tables(self) -> dict[str, pd.DataFrame]:
        found = bool(self.truth["se"].any())
        return {"Intervals": self.summary()} | ({"Pseudo-true parameter": self.truth} if found else {})

    def remarks(self) -> list[str]:
        return [
            f"{self.warned:.0%} of the fits had a warning of their own.",
            *(f"Warning: {text}" for text in self.warnings),
        ]
