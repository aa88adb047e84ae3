"""From an opened model to the parts of a result, and back to the model for what a result computes later."""

import platform
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sandwich_stan import __version__
from sandwich_stan.errors import EstimationError, SandwichWarning
from sandwich_stan.reporting.verdicts import listing
from sandwich_stan.results.base import DEFAULT_PROB
from sandwich_stan.results.draws import DrawsResult
from sandwich_stan.results.estimate import SandwichEstimate
from sandwich_stan.results.evaluator import LOG_LIKELIHOOD, Question
from sandwich_stan.results.record import DrawSet, Kind, Record, Route, Variables
from sandwich_stan.workflow.fitting.delta_method import delta_method

if TYPE_CHECKING:
    from sandwich_stan.stats.design import Design
    from sandwich_stan.workflow.program.job import Job
    from sandwich_stan.workflow.program.model import Model
    from sandwich_stan.workflow.running.options import Options


@dataclass(frozen=True)
class ModelEvaluator:
    """Answers `results.evaluator.Evaluator` by opening the model again for each call."""

    job: "Job"
    options: "Options | None" = None  # As the user gave them, for new data and refits.

    def offers(self, draws: DrawSet, name: str) -> bool:
        return True

    def values(
        self, draws: DrawSet, names: Sequence[str], blocks: Iterable[slice]
    ) -> Generator[dict[str, np.ndarray], None, None]:
        points = draws.points.reshape(draws.count, -1)
        rejected: Counter[str] = Counter()
        with self.job.open() as model:
            # Asked for apart, since a draw that generated quantities reject still has transformed parameters.
            groups = [
                [name for name in names if name in block] for block in (model.transformed, model.generated)
            ]
            for block in blocks:
                seed = int(np.random.SeedSequence([self.job.seed, block.start]).generate_state(1)[0] >> 1)
                found = {LOG_LIKELIHOOD: model.terms(points[block])} if LOG_LIKELIHOOD in names else {}
                for group in filter(None, groups):
                    values = model.generate(points[block], group, seed)
                    rejected[listing(group)] += _undefined_draws(values.values())
                    found |= values
                yield found
        for variables, count in (+rejected).items():
            warnings.warn(
                f"{variables}: NaN at {count:,} of the {draws.kind} draws, where the program rejects the "
                "draw or leaves the value undefined. Check the constraints and the arguments in its "
                "transformed parameters and generated quantities.",
                SandwichWarning,
                stacklevel=2,
            )

    def estimate_table(self, estimate: SandwichEstimate, names: Sequence[str], prob: float) -> pd.DataFrame:
        covariances = estimate.model_covariance, estimate.sandwich_covariance
        with self.job.open() as model:
            return delta_method(
                model, names, estimate.point, *covariances, estimate.degrees_of_freedom, prob
            )[0]

    def answer(self, result: DrawsResult, question: Question, options: dict[str, Any]) -> Any:
        # Most fits are asked none of these, and so do not pay for the imports.
        from sandwich_stan.workflow.checks.assess import assess
        from sandwich_stan.workflow.checks.diagnose import diagnose
        from sandwich_stan.workflow.checks.predictions import check_predictions

        verbs: dict[Question, Callable[..., Any]] = {
            "diagnose": diagnose,
            "check_predictions": partial(check_predictions, options=self.options),
            "assess": assess,
        }
        return verbs[question](result, self.job, **options)


def common_fields(
    model: "Model",
    design: "Design",
    *,
    target: str,
    unit: str,
    correction: str | None,
    root: str | None,
    warnings: Iterable[str],
    notes: Iterable[str] = (),
    route: Route = "regular",
    options: "Options | None" = None,
) -> dict[str, Any]:
    """The keyword arguments that every result class takes.

    `target` is a phrase that follows "The target is". `unit` is a sentence, as `design.description` is.
    """
    variables = Variables(
        shapes={name: tuple(shape) for name, shape in model.shapes.items()},
        parameters=tuple(model.parameters),
        transformed=tuple(model.transformed),
        generated=tuple(model.generated),
        integers=tuple(name for name in model.generated if name in model.job.plan.integers),
    )
    record = Record(
        program=model.job.name,
        source=model.job.source,
        variables=variables,
        target=target,
        unit=unit,
        rows=model.rows.count,
        positions=np.asarray(model.rows.positions),
        outcome=model.rows.outcome,
        outcomes={name: np.array(values) for name, values in model.outcomes().items()},
        likelihood_statements=tuple(model.likelihood_statements),
        score_source=model.score_source,
        correction=correction,
        root=root,
        seed=model.job.seed,
        versions=dict(_versions()),
        notes=tuple(notes),
        route=route,
        is_loss=model.job.plan.is_loss,
    )
    return {
        "record": record,
        "design": design,
        "warnings": tuple(warnings),
        "evaluator": ModelEvaluator(model.job, options),
    }


def draw_set(model: "Model", points: np.ndarray, kind: Kind) -> DrawSet:
    """Unconstrained draws of shape (chain, draw, d), with the parameters that they stand for."""
    flat = model.generate(points.reshape(-1, points.shape[2]), model.parameters, 0)
    parameters = {name: values.reshape(*points.shape[:2], *values.shape[1:]) for name, values in flat.items()}
    for name, values in parameters.items():
        if np.isnan(values).any():
            raise EstimationError(
                f"Some {kind} draws of {name} cannot be mapped back to its constraints. The data say too "
                "little about it: give it a more informative prior, or leave it out of the model."
            )
    return DrawSet(kind=kind, points=points, parameters=parameters)


def make_estimate(
    model: "Model",
    common: dict[str, Any],
    *,
    point: np.ndarray,
    model_covariance: np.ndarray,
    sandwich_covariance: np.ndarray,
    degrees_of_freedom: float,
    scores: np.ndarray,
    curvature: np.ndarray,
    score_variance: np.ndarray,
    model_based: Iterable[str] = (),
) -> SandwichEstimate:
    """An estimate from its unconstrained parts. `common` is from `common_fields`."""
    table, root = delta_method(
        model,
        model.parameters,
        point,
        model_covariance,
        sandwich_covariance,
        degrees_of_freedom,
        DEFAULT_PROB,
    )
    return SandwichEstimate(
        **common,
        model_based=tuple(model_based),
        covariance=pd.DataFrame(root @ root.T, index=table.index, columns=table.index),
        table=table,
        coordinate_names=tuple(model.coordinate_names),
        point=point,
        scores=scores,
        curvature=curvature,
        score_variance=score_variance,
        model_covariance=model_covariance,
        sandwich_covariance=sandwich_covariance,
        degrees_of_freedom=float(degrees_of_freedom),
    )


def _undefined_draws(variables: Iterable[np.ndarray]) -> int:
    """How many draws (the first axis) are NaN throughout."""
    filled = [values for values in variables if values.size]
    if not filled or any(values.dtype.kind != "f" for values in filled):
        return 0
    return int(np.all([np.isnan(values).reshape(len(values), -1).all(axis=1) for values in filled], 0).sum())


@cache
def _versions() -> dict[str, str]:
    from importlib.metadata import version

    from sandwich_stan.engine.toolchain import dotted, find_toolchain

    return {
        "sandwich-stan": __version__,
        "CmdStan": dotted(find_toolchain().version),
        "CmdStanPy": version("cmdstanpy"),
        "NumPy": np.__version__,
        "Python": platform.python_version(),
    }
