"""Draw from the posterior through CmdStanPy, with the curvature in place of the warmup where that is safe."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from sandwich_stan.engine import runs
from sandwich_stan.engine.failure import StanFailure
from sandwich_stan.errors import EstimationError, OptionError
from sandwich_stan.stats import warmup
from sandwich_stan.stats.ascent import Objective
from sandwich_stan.stats.optimum import Optimum
from sandwich_stan.workflow.program.spheres import has_unit_vectors
from sandwich_stan.workflow.running.optima import posterior_of, search
from sandwich_stan.workflow.running.options import random_stream
from sandwich_stan.workflow.running.progress import is_watched, stage
from sandwich_stan.workflow.running.rounding import unconstrain_draws

if TYPE_CHECKING:
    from sandwich_stan.workflow.program.model import Model

_DEFAULT_CHAINS = 4
_LEAST_COUNTS = {"chains": 1, "iter_sampling": 1, "iter_warmup": 0, "thin": 1, "threads_per_chain": 1}
# With any of these the user has taken charge of where chains start, or of the metric.
_OWN_WARMUP = (
    "inits",
    "metric",
    "inv_metric",
    "step_size",
    "adapt_init_phase",
    "adapt_metric_window",
    "adapt_step_size",
)
# Chains start almost from the posterior, so they need only a few iterations to forget their starts.
_SETTLING_ITERATIONS = 15
_TUNING_ITERATIONS = 100
_SHORTEST_TUNING = 20  # Stan's warmup does not keep to its phases in fewer iterations.


@dataclass(frozen=True)
class Posterior:
    """Draws (chain, draw, d) on the unconstrained scale, and the sampler's columns under Stan's names.

    `modes` are as `optima.search` gives them. `warmup` is None for draws that the user brought.
    """

    points: np.ndarray
    sample_stats: dict[str, np.ndarray]
    modes: tuple[Optimum, ...] = ()
    warmup: Literal["curvature", "stan"] | None = None

    @property
    def divergences(self) -> int:
        return int(np.sum(self.sample_stats.get("divergent__", 0)))


def check_arguments(arguments: Mapping[str, Any]) -> None:
    """Refuse what CmdStanPy would refuse only later, and what would leave no posterior to adjust."""
    runs.check_arguments(arguments)
    for name, least in _LEAST_COUNTS.items():
        value = arguments.get(name)
        whole = isinstance(value, (int, np.integer)) and not isinstance(value, bool)
        if value is not None and not (whole and value >= least):  # type: ignore[operator]
            raise OptionError(f"{name} is {value!r}. Give a whole number of at least {least}.")
    if arguments.get("fixed_param"):
        raise OptionError("fixed_param=True leaves no posterior to adjust. Leave it out.")


def draw_posterior(
    model: "Model",
    *,
    power: float = 1.0,
    weights: np.ndarray | None = None,
    arguments: Mapping[str, Any],
    modes: list[Optimum] | None = None,
) -> Posterior:
    """Sample with the likelihood weighted and raised to `power`. `arguments` are CmdStanPy's, without seed.

    The modes are looked for unless they are given. Give an empty list for a multilevel model, whose joint
    mode says nothing of its posterior.
    """
    objective = posterior_of(model, weights, power)
    modes = search(model, objective) if modes is None else modes
    given = {name: value for name, value in arguments.items() if value is not None}
    bars = given.pop("show_progress", None)
    values = model.stan_data(power=power, weights=weights)

    def run(settings: Mapping[str, Any]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        try:
            with stage("Sampling", False if is_watched() else bars):
                own = {"seed": model.job.seed, "show_progress": is_watched() if bars is None else bars}
                draws = runs.sample(model.job.build, values, **{**settings, **given, **own})
        except StanFailure as failure:
            raise EstimationError(
                f"{model.job.cite(str(failure))}\nIf the chains could not start, declare each parameter's "
                "bounds, or give inits=."
            ) from None
        return unconstrain_draws(model, draws.variables), draws.sample_stats

    if settings := _curvature_settings(model, objective, modes, given):
        posterior = Posterior(*run(settings), tuple(modes), "curvature")
        if warmup.mixed_well(posterior.points, posterior.divergences):
            return posterior
    return Posterior(*run({}), tuple(modes), "stan")


def _curvature_settings(
    model: "Model", objective: Objective, modes: list[Optimum], given: Mapping[str, Any]
) -> dict[str, Any] | None:
    """CmdStanPy's arguments for a run that the mode's curvature drives, or None where that is not safe."""
    if (
        len(modes) != 1
        or not modes[0].interior
        or model.dimension > warmup.LARGEST_DENSE_METRIC
        or has_unit_vectors(model)  # The sampler's coordinates are then not the mode's.
        or any("." in name for name in model.parameters)  # A tuple's members make no initial value.
        or any(name in given for name in _OWN_WARMUP)
        or np.iterable(given.get("chain_ids"))  # CmdStanPy finds a chain's inits only if the ids count up.
        or not given.get("adapt_engaged", True)
        or given.get("iter_warmup", _SHORTEST_TUNING) < _SHORTEST_TUNING
    ):
        return None
    mode, rng = modes[0], random_stream(model.job.seed, "warmup")
    departure = warmup.departure_from_normal(objective, mode, rng)
    offsets = rng.standard_normal((given.get("chains", _DEFAULT_CHAINS), model.dimension))
    starts = mode.point + warmup.START_WIDTH * offsets @ mode.basis.T
    if departure > warmup.FAR_FROM_NORMAL or not np.isfinite(objective(starts)[0]).all():
        return None
    settings = {
        "inits": _stan_inits(model, starts),
        "metric": "dense_e",
        "inv_metric": mode.basis @ mode.basis.T,
        "step_size": warmup.normal_step_size(model.dimension),
    }
    if departure < warmup.NEARLY_NORMAL and "adapt_delta" not in given and "adapt_engaged" not in given:
        return settings | {"adapt_engaged": False, "iter_warmup": _SETTLING_ITERATIONS}
    # With all of the warmup in its last phase, Stan tunes the step size and keeps the metric.
    length = given.get("iter_warmup", _TUNING_ITERATIONS)
    phases = {"adapt_init_phase": 0, "adapt_metric_window": 0, "adapt_step_size": length}
    return settings | phases | {"iter_warmup": length}


def _stan_inits(model: "Model", points: np.ndarray) -> list[dict[str, Any]]:
    """Each of `points` (k, d) as CmdStanPy's initial values."""
    values = model.generate(points, model.parameters, 0)
    return [
        {name: array[index] for name, array in values.items() if array.size} for index in range(len(points))
    ]
