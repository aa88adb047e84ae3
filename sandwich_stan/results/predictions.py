"""The result of `fit.check_predictions()`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sandwich_stan.reporting.verdicts import listing
from sandwich_stan.results.findings import Findings
from sandwich_stan.stats.predictive import SMALLEST_P_VALUE, misses_level


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PredictiveCheck(Findings):
    """How well a model's predictions match m observed values."""

    method: str  # How the values were kept out of their own predictions, as a phrase.
    source: str  # Where the replicates came from, as a phrase.
    adjusted: bool  # Whether the replicated data sets come from the adjusted draws.
    observed: np.ndarray  # (m,)
    replicates: np.ndarray  # (at most 50, m): a few replicated data sets, for plots.
    discrete: bool
    pit: np.ndarray  # (m,), out of sample, and randomised for a discrete outcome.
    coverage: pd.DataFrame  # By interval: `nominal`, `observed` and its `se`.
    statistics: pd.DataFrame  # By statistic: `observed`, the replicates' `lower` and `upper`, and `p_value`.
    log_score: float  # Out of sample, summed over units.
    log_score_se: float
    warnings: tuple[str, ...] = ()

    title = "Predictive check"

    def summary(self) -> pd.DataFrame:
        """The out-of-sample coverage of central predictive intervals."""
        return self.coverage.copy()

    @property
    def passed(self) -> bool:
        return self._missed_intervals().empty and not self._missed_statistics()

    def tables(self) -> dict[str, pd.DataFrame]:
        draws = "adjusted" if self.adjusted else "unadjusted"
        return {
            f"Coverage of predictive intervals, {self.method}.": self.coverage,
            f"The data beside 95% of replicates from {self.source} ({draws} draws).": self.statistics,
        }

    def remarks(self) -> list[str]:
        return [
            f"The log score is {self.log_score:,.1f}, with standard error {self.log_score_se:,.1f}.",
            *(f"Warning: {text}" for text in self.warnings),
        ]

    @property
    def verdict(self) -> str:
        """What failed, and the next step."""
        caution = " Read the warnings before you rely on this." if self.warnings else ""
        if self.passed:
            return (
                f"The predictions pass: intervals hold their level, and replicates match the data.{caution}"
            )
        faults = []
        if len(missed := self._missed_intervals()):
            widest = missed.iloc[-1]
            faults.append(f"{widest['nominal']:.0%} intervals hold {widest['observed']:.0%} of the outcomes")
        if statistics := self._missed_statistics():
            faults.append(f"replicates miss the data's {listing(statistics, most=6)}")
        return (
            f"The predictions fail: {', and '.join(faults)}. The sandwich adjustment does not repair "
            f"predictions, so change the likelihood and judge the change with ss.compare.{caution}"
        )

    def _missed_intervals(self) -> pd.DataFrame:
        columns = self.coverage[["observed", "nominal", "se"]].to_numpy().T
        return self.coverage[misses_level(*columns)]

    def _missed_statistics(self) -> list[str]:
        return list(self.statistics.index[self.statistics["p_value"] < SMALLEST_P_VALUE])
