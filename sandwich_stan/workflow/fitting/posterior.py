"""From an analysis to posterior draws: the learning rate, the modes, the early refusals, the sampler."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sandwich_stan.stats import calibration
from sandwich_stan.stats.optimum import Optimum, maximize
from sandwich_stan.workflow.fitting.analysis import Analysis
from sandwich_stan.workflow.fitting.emitted import check_scores, score_names
from sandwich_stan.workflow.running.optima import find_mle, likelihood_of, posterior_of, search
from sandwich_stan.workflow.running.progress import stage
from sandwich_stan.workflow.running.sampling import Posterior, draw_posterior


def learning_rate(analysis: Analysis) -> float:
    """1 for a likelihood. A loss has no scale of its own, so it gets the one that suits it on average."""
    model, design = analysis.model, analysis.design
    if not model.job.plan.is_loss or analysis.structure is not None:
        return 1.0
    return calibration.loss_power(model, design, find_mle(model, design.weights)[0])


def sample_posterior(analysis: Analysis, arguments: Mapping[str, Any], power: float = 1.0) -> Posterior:
    """Draw with the likelihood raised to `power`, after every refusal that can be made without draws."""
    model, design = analysis.model, analysis.design
    with stage("Looking for the posterior's modes", arguments.get("show_progress")):
        modes = survey_posterior(analysis, power)
        if analysis.options.correction != "auto" and modes and modes[0].interior:
            mle = maximize(likelihood_of(model, design.weights), modes[0].point, modes[0].basis)
            if mle.status == "receding":
                calibration.require_maximum(model, design, mle)
    return draw_posterior(model, power=power, weights=design.weights, arguments=arguments, modes=modes)


def survey_posterior(analysis: Analysis, power: float, starts: Iterable[np.ndarray] = ()) -> list[Optimum]:
    """The posterior's modes, with the refusals that need one. A multilevel model's are not looked for."""
    if analysis.structure is not None:
        return []
    model, design = analysis.model, analysis.design
    modes = search(model, posterior_of(model, design.weights, power), starts)
    if modes and modes[0].interior:
        if score_names(model):
            check_scores(model, modes[0], design.weights)
        calibration.check_before_sampling(model, design, modes[0])
    return modes
