"""The result of `sample` and `adjust`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sandwich_stan.reporting.methods import sandwich_methods
from sandwich_stan.reporting.verdicts import adjustment_verdict
from sandwich_stan.results.base import DEFAULT_PROB, tail_probabilities
from sandwich_stan.results.columns import quotient, spread
from sandwich_stan.results.draws import Coords, Dims, PosteriorResult
from sandwich_stan.results.estimate import SandwichEstimate
from sandwich_stan.results.record import DrawSet, Information
from sandwich_stan.stats.convergence import r_hat_and_ess

if TYPE_CHECKING:
    import xarray as xr

    from sandwich_stan.results.diagnosis import Diagnosis


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SandwichFit(PosteriorResult):
    """Posterior draws (`posterior`), and the same draws after the sandwich adjustment (`draws`).

    In its summary, `mean` is of the adjusted draws, and `ratio` is of the intervals' widths. `ess_bulk` and
    `r_hat` are of the unadjusted draws, since the adjustment's own noise would flatter them.
    """

    posterior: DrawSet
    transform: np.ndarray  # C, for the coordinates of `information`.
    information: Information
    # The MLE costs another optimization, so it may be given as a function that finds it.
    estimate_source: SandwichEstimate | Callable[[], SandwichEstimate | None] | None = None

    questions = ("diagnose", *PosteriorResult.questions)
    title = "Sandwich-adjusted fit"
    caption = "The ratio is the adjusted interval's width over the ordinary one's."
    shown_columns = (
        "mean",
        "lower",
        "upper",
        "lower_posterior",
        "upper_posterior",
        "ratio",
        "ess_bulk",
        "r_hat",
    )

    @cached_property
    def estimate(self) -> SandwichEstimate | None:
        """The sandwich at the MLE, or None where there is no MLE."""
        return self.estimate_source() if callable(self.estimate_source) else self.estimate_source

    @property
    def ordinary(self) -> DrawSet:
        return self.posterior

    @property
    def draw_sets(self) -> tuple[DrawSet, ...]:
        return self.draws, self.posterior

    def _summary_columns(self, names: list[str], prob: float) -> dict[str, np.ndarray]:
        before, after = self.columns(self.posterior, names), self.columns(self.draws, names)
        sd_posterior, lower_posterior, upper_posterior = spread(before, prob)
        sd_adjusted, lower, upper = spread(after, prob)
        r_hat, ess_bulk = r_hat_and_ess(before)
        return {
            "mean": after.mean(axis=(0, 1)),
            "sd_posterior": sd_posterior,
            "sd_adjusted": sd_adjusted,
            "ratio": quotient(upper - lower, upper_posterior - lower_posterior),
            "lower_posterior": lower_posterior,
            "upper_posterior": upper_posterior,
            "lower": lower,
            "upper": upper,
            "ess_bulk": ess_bulk,
            "r_hat": r_hat,
        }

    def stan_variable(self, name: str, adjusted: bool = True) -> np.ndarray:
        """One variable's draws, chain after chain: (draws, *shape), as in CmdStanPy."""
        return self._stan_variable(self.draws if adjusted else self.posterior, name)

    def to_arviz(self, adjusted: bool = True, *, coords: Coords = None, dims: Dims = None) -> "xr.DataTree":
        """A tree for ArviZ. Large variables are computed when their values are asked for.

        Only the unadjusted tree has `log_likelihood` and `sample_stats`: LOO on adjusted draws is invalid.
        """
        from sandwich_stan.results.trees import build_tree

        return build_tree(self, self.draws if adjusted else self.posterior, coords, dims)

    def diagnose(self, prob: float = DEFAULT_PROB) -> "Diagnosis":
        """How wrong the model is, what `prob` intervals really cover, and whether the adjustment applies."""
        tail_probabilities(prob)
        return self._answer("diagnose", {} if prob == DEFAULT_PROB else {"prob": prob})

    @property
    def verdict(self) -> str:
        return adjustment_verdict(self.summary(), len(self.warnings), self.record.correction)

    def methods(self) -> str:
        return sandwich_methods(
            self.assumptions(), self.record.versions, self.draws.shape, self.summary(), self.record.route
        )
