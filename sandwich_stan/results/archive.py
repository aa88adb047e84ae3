"""The evaluator of a loaded result: it reads what a fresh result would compute."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from sandwich_stan import errors
from sandwich_stan.errors import StorageError
from sandwich_stan.reporting.labels import element_labels
from sandwich_stan.results.draws import DrawsResult
from sandwich_stan.results.estimate import SandwichEstimate
from sandwich_stan.results.evaluator import Question, chain_segments
from sandwich_stan.results.record import DrawSet
from sandwich_stan.stats.leave_out import largest_pareto_k

IDENTITY = "sandwich_stan_id"
MISSING_INTEGER = -(2**31)  # For a draw that the program rejected.
_REFIT = "A loaded result never runs its Stan program, so fit the model again for that."


@dataclass(eq=False)
class Archive:
    path: Path
    identity: str
    # (kind of draws, variable) -> its values (chain, draw, *shape), or for a large one its path in the file.
    variables: dict[tuple[str, str], np.ndarray | str] = field(default_factory=dict, repr=False)
    answers: dict[Question, Any] = field(default_factory=dict, repr=False)
    refusals: dict[Question, tuple[str, str]] = field(default_factory=dict)  # The error's class and text.
    estimate_tables: dict[float, pd.DataFrame] = field(default_factory=dict, repr=False)

    def offers(self, draws: DrawSet, name: str) -> bool:
        return (draws.kind, name) in self.variables

    def values(
        self, draws: DrawSet, names: Sequence[str], blocks: Iterable[slice]
    ) -> Generator[dict[str, np.ndarray], None, None]:
        for name in names:
            if not self.offers(draws, name):
                raise StorageError(
                    f"{self.path} does not hold {name}. No file holds a program's own log_lik or score_ "
                    "variables, and one saved with row_variables=False holds nothing with a value for every "
                    f"row. A fit's pointwise log-likelihood is in to_arviz(adjusted=False). {_REFIT}"
                )
        sources: dict[str, Any] = {name: self.variables[draws.kind, name] for name in names}
        with ExitStack() as stack:
            if any(isinstance(source, str) for source in sources.values()):
                file = stack.enter_context(self._reopened())
                sources = {
                    name: file[found] if isinstance(found, str) else found for name, found in sources.items()
                }
            for block in blocks:
                segments = [key for key, _ in chain_segments(block, draws.shape[1])]
                yield {name: _joined(source, segments) for name, source in sources.items()}

    def estimate_table(self, estimate: SandwichEstimate, names: Sequence[str], prob: float) -> pd.DataFrame:
        if prob not in self.estimate_tables or not set(names) <= set(estimate.record.variables.parameters):
            levels = ", ".join(map(str, sorted(self.estimate_tables)))
            raise StorageError(
                f"{self.path} holds the estimate's parameters at prob = {levels} only. {_REFIT}"
            )
        return self.estimate_tables[prob].loc[element_labels(estimate.record.variables.shapes, names)]

    def answer(self, result: DrawsResult, question: Question, options: dict[str, Any]) -> Any:
        if given := [name for name in options if name != "refits"]:
            raise StorageError(
                f"{self.path} holds the answer of {question}() without {given[0]}= only. {_REFIT}"
            )
        if question in self.refusals:
            kind, text = self.refusals[question]
            kinds = {error.__name__: error for error in errors.SandwichError.__subclasses__()}
            raise kinds.get(kind, errors.SandwichError)(text)
        if "refits" in options and not self._needed_no_refits(result):
            raise StorageError(
                f"refits is {options['refits']!r}, but {self.path} holds only the refits that it was saved "
                f"with. {_REFIT} Then save it with refits= (--refits), or leave refits out here."
            )
        return self.answers[question]

    def _needed_no_refits(self, result: DrawsResult) -> bool:
        """Whether PSIS served for every unit, so that any number of refits gives the saved answers."""
        found = self.answers.get("assess")
        limit = largest_pareto_k(result.draws.count)
        return found is not None and not found.refitted and bool((found.pareto_k <= limit).all())

    @contextmanager
    def _reopened(self) -> Iterator[h5py.File]:
        remedy = (
            "Large variables are read from it when they are needed, so keep it in place, or load it again."
        )
        try:
            with h5py.File(self.path) as file:
                if file.attrs.get(IDENTITY) != self.identity:
                    raise StorageError(
                        f"{self.path} now holds another result than was loaded from it. {remedy}"
                    )
                yield file
        except OSError as error:
            raise StorageError(f"{self.path} can no longer be read ({error}). {remedy}") from error


def _joined(source: Any, segments: list[tuple[int, slice]]) -> np.ndarray:
    values = np.concatenate([source[key] for key in segments])
    if values.dtype.kind != "i":
        return values
    missing = values == MISSING_INTEGER
    return np.where(missing, np.nan, values) if missing.any() else values.astype(np.int64)
