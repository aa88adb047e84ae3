"""The result of `fit.diagnose()`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sandwich_stan.reporting.verdicts import AGREEMENT, listing
from sandwich_stan.results.findings import Findings
from sandwich_stan.stats.misspecification import interval_coverage

TEST_LEVEL = 0.05
_UNITS_SHOWN = 5
# A direction is described by the parameters whose loadings are at least this share of the largest.
_NAMED_LOADING = 0.5


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Diagnosis(Findings):
    """How wrong a model is, what that does to its ordinary intervals, and whether the adjustment applies."""

    parameters: tuple[str, ...]  # The unconstrained coordinates that were adjusted.
    eigenvalues: np.ndarray  # (d,), of I^-1 J, largest first.
    directions: np.ndarray  # (d, d): column k holds the parameters' loadings on eigenvalue k.
    prob: float
    coverage: pd.DataFrame  # By parameter: `ratio` of sds, and the real `coverage` of the ordinary interval.
    ellipsoid_coverage: float
    information_p_value: float  # NaN where the test cannot be made; `notes` then says why.
    normality: pd.DataFrame  # By coordinate: `shift`, `sd_ratio`, `skew` and `near_normal`.
    near_normal: bool
    influence: pd.Series  # By unit: its share of tr(I^-1 J), largest first.
    fit_warnings: int
    notes: tuple[str, ...] = ()

    title = "Diagnosis"

    def summary(self) -> pd.DataFrame:
        """Each parameter's ratio of sandwich to posterior sd, and its ordinary interval's real coverage."""
        return self.coverage.copy()

    def made_of(self, direction: int) -> str:
        """The parameters that make up one eigenvalue's direction, such as "beta[2] and sigma"."""
        sizes = np.abs(self.directions[:, direction])
        order = np.argsort(-sizes)
        return listing([self.parameters[j] for j in order if sizes[j] >= _NAMED_LOADING * sizes.max()])

    def tables(self) -> dict[str, pd.DataFrame]:
        ends = {"largest": 0, "smallest": -1} if len(self.eigenvalues) > 1 else {"only": 0}
        extremes = pd.DataFrame(
            {
                "eigenvalue": self.eigenvalues[list(ends.values())],
                "mostly": [self.made_of(end) for end in ends.values()],
            },
            index=list(ends),
        )
        tables = {
            f"Real coverage of ordinary {100 * self.prob:g}% intervals, and ratios of sds.": self.coverage,
            "Eigenvalues of I^-1 J, which are all 1 for a right model.": extremes,
        }
        if not self.near_normal:
            tables["The draws against their normal limit, on the unconstrained scale."] = self.normality
        largest = self.influence.head(_UNITS_SHOWN).to_frame()
        tables[f"The largest shares of J, among {len(self.influence):,} units."] = largest
        return tables

    def remarks(self) -> list[str]:
        facts = [f"The ordinary {100 * self.prob:g}% ellipsoid covers {self.ellipsoid_coverage:.1%}."]
        if np.isfinite(self.information_p_value):
            facts.append(f"The test of I = J gives p = {self.information_p_value:.2g}.")
        facts.append(f"The posterior is {'near' if self.near_normal else 'not near'} its normal limit.")
        return [" ".join(facts), *self.notes]

    @property
    def verdict(self) -> str:
        """What was found, and the next step."""
        finding, step = self._finding()
        if not self.near_normal:
            far = list(self.normality.index[~self.normality["near_normal"]])
            step = (
                f"But the posterior of {listing(far) if far else 'the parameters together'} is not near the "
                "normal that the adjustment assumes: "
                + (
                    "hold the intervals against ss.bootstrap, and check the priors."
                    if self.normality["shift"].notna().any()
                    else "check the intervals by simulation, with ss.coverage."
                )
            )
        elif self.fit_warnings:
            step = "Read the fit's warnings before you report the adjusted intervals."
        return f"{finding} {step}"

    def _finding(self) -> tuple[str, str]:
        coverage = self.coverage["coverage"]
        nominal = f"{100 * self.prob:g}%"
        lowest, highest = interval_coverage(np.array([AGREEMENT, 1 / AGREEMENT]), self.prob)
        if coverage.min() < lowest:
            effect = (
                f"ordinary {nominal} intervals cover as little as {coverage.min():.0%} ({coverage.idxmin()})"
            )
        elif coverage.max() > highest:
            effect = (
                f"ordinary {nominal} intervals cover as much as {coverage.max():.1%} ({coverage.idxmax()})"
            )
        else:
            effect = f"ordinary {nominal} intervals cover {coverage.min():.0%} or more"
        if self.information_p_value < TEST_LEVEL:
            return (
                f"I and J differ (p = {self.information_p_value:.2g}), and {effect}.",
                "Report the adjusted intervals, and run check_predictions() before you predict.",
            )
        if np.isnan(self.information_p_value):
            return f"By the adjustment's estimate, {effect}.", "Report the adjusted intervals."
        return (
            f"The test finds no gap between I and J (p = {self.information_p_value:.2g}); "
            f"by an estimate that may be noise, {effect}.",
            "The adjusted intervals remain the safe ones to report.",
        )
