"""From the likelihood's maxima to a `SandwichEstimate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sandwich_stan.errors import EstimationError
from sandwich_stan.results.estimate import SandwichEstimate
from sandwich_stan.stats import calibration
from sandwich_stan.stats.design import Design
from sandwich_stan.stats.doubts import moved_most
from sandwich_stan.stats.modes import distances
from sandwich_stan.stats.optimum import Optimum, maximize
from sandwich_stan.workflow.fitting.analysis import Analysis
from sandwich_stan.workflow.fitting.emitted import check_scores, emitted_scores, score_names
from sandwich_stan.workflow.fitting.evaluator import make_estimate
from sandwich_stan.workflow.running.optima import likelihood_of
from sandwich_stan.workflow.running.options import Options

if TYPE_CHECKING:
    from sandwich_stan.workflow.program.job import Job
    from sandwich_stan.workflow.program.model import Model


def estimate_at(analysis: Analysis, maxima: Sequence[Optimum]) -> SandwichEstimate:
    """The sandwich at the first of the likelihood's `maxima`. Refuses unless that is smooth and interior."""
    model, design, mle = analysis.model, analysis.design, maxima[0]
    emitted = score_names(model) if mle.interior else []
    if emitted:
        check_scores(model, mle, design.weights)
    sandwich = calibration.estimate(
        model,
        design,
        mle,
        correction=analysis.options.correction,
        is_loss=model.job.plan.is_loss,
        scores=emitted_scores(model, mle.point, mle.basis) if emitted else None,
    )
    doubts = [*several_modes(model, maxima, "The estimate is at the highest."), *sandwich.doubts]
    return make_estimate(
        model,
        analysis.fields(doubts, sandwich.notes, "regular", draws=False, scores=emitted),
        point=sandwich.point,
        model_covariance=sandwich.model_covariance,
        sandwich_covariance=sandwich.covariance,
        degrees_of_freedom=sandwich.degrees_of_freedom,
        scores=sandwich.scores,
        curvature=sandwich.curvature,
        score_variance=sandwich.score_variance,
        model_based=model_based_labels(model, sandwich.model_based),
    )


@dataclass(frozen=True, eq=False)
class LaterEstimate:
    """A fit's `estimate`, found when it is first asked for. The search starts at the posterior's mode."""

    job: "Job"
    options: Options
    design: Design
    start: np.ndarray

    def __call__(self) -> SandwichEstimate | None:
        with self.job.open() as model:
            mle = maximize(likelihood_of(model, self.design.weights), self.start)
            try:
                return estimate_at(Analysis(model, self.options, self.design, None), [mle])
            except EstimationError:
                return None


def several_modes(model: "Model", modes: Sequence[Optimum], consequence: str) -> list[str]:
    if len(modes) < 2:
        return []
    points = np.array([mode.point for mode in modes])
    gap = points[distances(points, modes[0]).argmax()] - points[0]
    return [
        f"There are several modes ({len(modes)} were found), which differ most in "
        f"{moved_most(model.coordinate_names, modes[0].basis, gap)}. {consequence} If the modes are "
        "relabellings, as in a mixture, order the components; otherwise report each mode by itself."
    ]


def model_based_labels(model: "Model", model_based: np.ndarray) -> list[str]:
    """The parameters' elements that move with a coordinate whose interval is left as the model gave it."""
    if not model_based.any():
        return []
    point = np.random.default_rng(0).uniform(-0.5, 0.5, model.dimension)
    before, after = model.constrain(np.array([point, point + model_based * (1 + point)]))
    return [label for label, moved in zip(model.labels, before != after, strict=True) if moved]
