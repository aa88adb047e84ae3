"""The result of `bootstrap`."""

from dataclasses import dataclass

import numpy as np

from sandwich_stan.reporting.labels import element_labels
from sandwich_stan.reporting.methods import bootstrap_methods
from sandwich_stan.reporting.verdicts import bootstrap_verdict
from sandwich_stan.results.columns import quotient, spread
from sandwich_stan.results.draws import DrawsResult
from sandwich_stan.results.estimate import SandwichEstimate


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BootstrapFit(DrawsResult):
    """The weighted likelihood bootstrap: one chain of the refits that converged.

    Its summary has percentile intervals. `ratio` is `sd / se_sandwich`, near 1 where the two methods agree.
    Refits are not a posterior, so they can be neither compared nor checked for their predictions.
    """

    failed: int  # Refits that did not converge, and are not among the draws.
    estimate: SandwichEstimate | None = None

    title = "Weighted likelihood bootstrap"
    caption = "The ratio is the refits' sd over the sandwich's standard error."
    shown_columns = ("mean", "lower", "upper", "sd", "se_sandwich", "ratio")

    def _summary_columns(self, names: list[str], prob: float) -> dict[str, np.ndarray]:
        labels = element_labels(self.record.variables.shapes, names)
        values = self.columns(self.draws, names)
        sd, lower, upper = spread(values, prob)
        se_sandwich = np.full(len(labels), np.nan)
        if self.estimate is not None:
            se_sandwich = self.estimate.table["se_sandwich"].reindex(labels).to_numpy()
        return {
            "mean": values.mean(axis=(0, 1)),
            "sd": sd,
            "se_sandwich": se_sandwich,
            "ratio": quotient(sd, se_sandwich),
            "lower": lower,
            "upper": upper,
        }

    def assumptions(self) -> dict[str, str]:
        return {"Refits": f"{self.draws.count:,} converged, {self.failed:,} failed", **super().assumptions()}

    @property
    def verdict(self) -> str:
        return bootstrap_verdict(self.summary(), len(self.warnings), self.failed)

    def methods(self) -> str:
        return bootstrap_methods(self.assumptions(), self.record.versions)
