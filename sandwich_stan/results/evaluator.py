"""What a result computes only when asked.

A fresh result answers from its Stan program (`workflow.evaluator`), a loaded one from its file
(`results.archive`). Neither keeps a process or a file open between calls.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from sandwich_stan.results.record import DrawSet

if TYPE_CHECKING:
    from sandwich_stan.results.assessment import Assessment
    from sandwich_stan.results.diagnosis import Diagnosis
    from sandwich_stan.results.estimate import SandwichEstimate
    from sandwich_stan.results.predictions import PredictiveCheck

# The name under which `Evaluator.values` gives the pointwise log-likelihood. No Stan variable can have it.
LOG_LIKELIHOOD = "log_likelihood__"

# Each run of this many draws has its own random numbers, so a generated quantity has the same values
# whether it is read whole, in part or beside other variables.
BLOCK_DRAWS = 50


def draw_blocks(count: int) -> list[slice]:
    """Split `count` draws, numbered through the chains, into the blocks that `Evaluator.values` takes."""
    return [slice(start, min(start + BLOCK_DRAWS, count)) for start in range(0, count, BLOCK_DRAWS)]


class Evaluator(Protocol):
    def values(
        self, draws: DrawSet, names: Sequence[str], blocks: Iterable[slice]
    ) -> Iterator[dict[str, np.ndarray]]:
        """For each of `draw_blocks`' blocks, the variables that are not parameters: name -> (k, *shape)."""

    def log_likelihood(self, draws: DrawSet, row_blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """For each array of m row numbers, those rows' unweighted terms at every draw: (chain, draw, m)."""

    def estimate_table(self, estimate: "SandwichEstimate", names: Sequence[str], prob: float) -> pd.DataFrame:
        """An estimate's summary of these variables."""

    def diagnose(self, result: Any, **options: Any) -> "Diagnosis": ...

    def check_predictions(self, result: Any, **options: Any) -> "PredictiveCheck": ...

    def assess(self, result: Any, **options: Any) -> "Assessment": ...
