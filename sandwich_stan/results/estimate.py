"""The result of `optimize`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sandwich_stan.reporting.labels import element_labels
from sandwich_stan.reporting.verdicts import adjustment_verdict
from sandwich_stan.results.base import DEFAULT_PROB, Result


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SandwichEstimate(Result):
    """The maximum likelihood estimate, with ordinary and sandwich standard errors.

    `covariance` is on the parameters' own scale and has no t inflation. The arrays are on the unconstrained
    scale, in the order of `coordinate_names`. `curvature` (I) and `score_variance` (J) are sums divided by
    the number of rows.

    Its summary uses the delta method where a variable is a transform. The intervals' ends are mapped from the
    unconstrained scale, so they keep their bounds.
    """

    covariance: pd.DataFrame  # (p, p)
    table: pd.DataFrame  # The parameters' summary at the default level.
    coordinate_names: tuple[str, ...]
    point: np.ndarray  # (d,)
    scores: np.ndarray  # (rows, d)
    curvature: np.ndarray  # (d, d)
    score_variance: np.ndarray  # (d, d)
    model_covariance: np.ndarray  # (d, d), of `point`, were the model right.
    sandwich_covariance: np.ndarray  # (d, d), of `point`.
    degrees_of_freedom: float  # Of the t intervals; infinite for normal ones.

    title = "Sandwich estimate"
    caption = "The interval is the sandwich's, and the ratio is se_sandwich over se_model."
    shown_columns = ("mle", "se_model", "se_sandwich", "ratio", "lower", "upper")

    def _summary_columns(self, names: list[str], prob: float) -> dict[str, np.ndarray]:
        variables = self.record.variables
        if prob != DEFAULT_PROB or not set(names) <= set(variables.parameters):
            table = self.evaluator.estimate_table(self, names, prob)
        elif tuple(names) != variables.parameters:
            table = self.table.loc[element_labels(variables.shapes, names)]
        else:
            table = self.table
        return dict(zip(table.columns, table.to_numpy().T, strict=True))

    @property
    def verdict(self) -> str:
        return adjustment_verdict(self.summary(), len(self.warnings), self.record.correction)
