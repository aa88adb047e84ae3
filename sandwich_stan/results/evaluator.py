"""What a result computes only when asked.

A fresh result answers from its Stan program (`workflow.fitting.evaluator`), a loaded one from its file
(`results.archive`). Neither keeps a process or a file open between calls.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
import pandas as pd

from sandwich_stan.results.record import DrawSet

if TYPE_CHECKING:
    from sandwich_stan.results.draws import DrawsResult
    from sandwich_stan.results.estimate import SandwichEstimate

# The methods of a result whose answers need its Stan program, and which a saved file therefore holds.
Question = Literal["diagnose", "check_predictions", "assess"]

# The name under which `Evaluator.values` gives the pointwise log-likelihood. No Stan variable can have it.
LOG_LIKELIHOOD = "log_likelihood__"

# Each run of this many draws has its own random numbers, so a generated quantity has the same values
# whether it is read whole, in part or beside other variables.
BLOCK_DRAWS = 50


def draw_blocks(count: int) -> list[slice]:
    """Split `count` draws, numbered through the chains, into the blocks that `Evaluator.values` takes."""
    return [slice(start, min(start + BLOCK_DRAWS, count)) for start in range(0, count, BLOCK_DRAWS)]


def chain_segments(block: slice, length: int) -> Iterator[tuple[tuple[int, slice], slice]]:
    """A block's part in each chain of `length` draws: its index into (chain, draw), and into the block."""
    for chain in range(block.start // length, (block.stop - 1) // length + 1):
        start, stop = max(block.start, chain * length), min(block.stop, (chain + 1) * length)
        in_chain = slice(start - chain * length, stop - chain * length)
        yield (chain, in_chain), slice(start - block.start, stop - block.start)


def filled(array: np.ndarray, index: slice | np.ndarray, values: np.ndarray) -> np.ndarray:
    """Put a block's values into `array`, or into a copy as floats if it holds integers and they are not."""
    array = array.astype(np.result_type(array, values), copy=False)
    array[index] = values
    return array


class Evaluator(Protocol):
    def offers(self, draws: DrawSet, name: str) -> bool:
        """Whether `values` can give this variable. A file may have been saved without it."""

    def values(
        self, draws: DrawSet, names: Sequence[str], blocks: Iterable[slice]
    ) -> Generator[dict[str, np.ndarray], None, None]:
        """For each of `draw_blocks`' blocks, the variables that are not parameters: name -> (k, *shape).

        An integer variable comes as integers, unless a rejected draw puts NaN in the block.
        """

    def estimate_table(self, estimate: "SandwichEstimate", names: Sequence[str], prob: float) -> pd.DataFrame:
        """An estimate's summary of these variables."""

    def answer(self, result: "DrawsResult", question: Question, options: dict[str, Any]) -> Any:
        """The value of one of a result's `questions`, such as "diagnose"."""
