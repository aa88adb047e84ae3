"""The result of `temper`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sandwich_stan.reporting.labels import element_labels
from sandwich_stan.reporting.methods import tempering_methods
from sandwich_stan.reporting.verdicts import calibration, tempering_verdict
from sandwich_stan.results.columns import quotient, spread
from sandwich_stan.results.draws import PosteriorResult
from sandwich_stan.results.record import Information
from sandwich_stan.stats.convergence import r_hat_and_ess


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TemperedFit(PosteriorResult):
    """Draws from the posterior whose likelihood is raised to the power `eta`.

    In its summary, `ratio` is `sd / sd_sandwich`, and `width` says what that ratio means.
    """

    eta: float
    rule: str  # How `eta` was chosen: "given", "trace", "direction" or "predictive".
    sd_sandwich: np.ndarray | None  # (p,), on the parameters' own scale: what calibrated draws would have.
    information: Information | None = None

    title = "Tempered fit"
    caption = "The ratio is the tempered sd over the sandwich's."
    shown_columns = ("mean", "lower", "upper", "sd", "sd_sandwich", "ratio", "width", "ess_bulk", "r_hat")

    def _summary_columns(self, names: list[str], prob: float) -> dict[str, np.ndarray]:
        variables = self.record.variables
        values = self.columns(self.draws, names)
        sd, lower, upper = spread(values, prob)
        known = pd.Series(
            self.sd_sandwich, element_labels(variables.shapes, variables.parameters), dtype=float
        )
        sd_sandwich = known.reindex(element_labels(variables.shapes, names)).to_numpy()
        ratio = quotient(sd, sd_sandwich)
        r_hat, ess_bulk = r_hat_and_ess(values)
        return {
            "mean": values.mean(axis=(0, 1)),
            "sd": sd,
            "sd_sandwich": sd_sandwich,
            "ratio": ratio,
            "width": calibration(ratio),
            "lower": lower,
            "upper": upper,
            "ess_bulk": ess_bulk,
            "r_hat": r_hat,
        }

    def assumptions(self) -> dict[str, str]:
        how = "as given" if self.rule == "given" else f"by the {self.rule} rule"
        return {"Learning rate": f"eta = {self.eta:.4g}, {how}", **super().assumptions()}

    @property
    def verdict(self) -> str:
        return tempering_verdict(self.summary(), len(self.warnings), self.eta)

    def methods(self) -> str:
        return tempering_methods(self.assumptions(), self.record.versions, self.draws.shape)
