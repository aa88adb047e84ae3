"""What `optimize`, `sample` and `adjust` all settle first, and how they describe and deliver a result."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from sandwich_stan.errors import SandwichWarning
from sandwich_stan.results.base import Result
from sandwich_stan.results.record import Route
from sandwich_stan.stats.design import Design
from sandwich_stan.stats.multilevel.structure import Structure
from sandwich_stan.workflow.fitting.evaluator import common_fields
from sandwich_stan.workflow.fitting.structure import find_structure, require_default
from sandwich_stan.workflow.running.options import Options, resolve

if TYPE_CHECKING:
    from sandwich_stan.workflow.program.model import Model

AnyResult = TypeVar("AnyResult", bound=Result)


@dataclass(frozen=True)
class Analysis:
    """An open model with its units. `structure` is None unless the model is multilevel."""

    model: "Model"
    options: Options
    design: Design
    structure: Structure | None

    @property
    def target(self) -> str:
        if self.model.job.plan.is_loss:
            return "the parameter that is best on average under the loss, in the population"
        if self.structure is not None:
            return "the pseudo-true global parameters: those at which the model is closest to the population"
        return "the pseudo-true parameter: the one at which the model is closest to the population"

    def fields(
        self,
        doubts: Iterable[str],
        notes: Iterable[str],
        route: Route,
        *,
        draws: bool,
        scores: Iterable[str] = (),
    ) -> dict[str, Any]:
        """The arguments that every result takes. `scores` names emitted scores that were used."""
        common = common_fields(
            self.model,
            self.design,
            target=self.target,
            unit=self.design.description,
            correction=self.options.correction,
            root=self.options.root if draws else None,
            warnings=dict.fromkeys(doubts),
            notes=dict.fromkeys(notes),
            route=route,
            options=self.options,
        )
        if emitted := ", ".join(scores):
            common["record"] = replace(common["record"], score_source=emitted)
        return common


def begin(model: "Model", options: Options) -> Analysis:
    """Settle the units and the structure, with every refusal that needs neither an optimum nor draws."""
    design = resolve(options, model)
    structure = find_structure(model, design)
    return Analysis(model, options, design if structure is None else structure.design, structure)


def begin_with_draws(model: "Model", options: Options) -> Analysis:
    analysis = begin(model, options)
    if analysis.structure is not None:
        require_default(analysis.structure, options.correction, options.root)
    return analysis


def deliver(result: AnyResult) -> AnyResult:
    """Raise the result's warnings, at the line of the user who made the public call."""
    for doubt in result.warnings:
        warnings.warn(doubt, SandwichWarning, stacklevel=3)
    return result
