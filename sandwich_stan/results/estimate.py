"""The result of `optimize`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sandwich_stan.reporting.labels import element_labels
from sandwich_stan.reporting.verdicts import adjustment_verdict
from sandwich_stan.results.base import DEFAULT_PROB, Result, VarNames, tail_probabilities


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SandwichEstimate(Result):
    """The maximum likelihood estimate, with ordinary and sandwich standard errors.

    `covariance` is on the parameters' own scale and has no t inflation. The arrays are on the unconstrained
    scale, in the order of `coordinate_names`. `curvature` (I) and `score_variance` (J) are sums divided by
    the number of rows.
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

    def summary(self, prob: float = DEFAULT_PROB, var_names: VarNames = None) -> pd.DataFrame:
        """Estimates, standard errors and intervals, by the delta method where a variable is a transform.

        Interval ends are mapped from the unconstrained scale, so they keep their bounds.
        """
        tail_probabilities(prob)
        names = self.record.variables.select(var_names)
        if prob == DEFAULT_PROB and set(names) <= set(self.record.variables.parameters):
            table = self.table.loc[element_labels(self.record.variables.shapes, names)]
        else:
            table = self.evaluator.estimate_table(self, names, prob)
        return self._table(list(table.index), {name: table[name].to_numpy() for name in table.columns})

    @property
    def verdict(self) -> str:
        return adjustment_verdict(self.summary(), len(self.warnings), self.record.correction)
