"""`explain`: how a program is read, with no sampling."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any

from sandwich_stan.errors import OptionError, SandwichError
from sandwich_stan.reporting.tables import printable
from sandwich_stan.workflow.fitting.analysis import begin
from sandwich_stan.workflow.program.job import prepare
from sandwich_stan.workflow.running.options import Options, choose_seed


@dataclass(frozen=True, repr=False)
class Explanation:
    program: str
    prior: tuple[str, ...]
    likelihood: tuple[str, ...]
    outcome: str
    rows: int
    score_source: str  # "model block", or the pointwise variable that gives the rows.
    roles: dict[str, str]  # Each parameter: "global", "group-level" or "spanning".
    unit: str  # What a fit would take as independent.
    refusal: str | None  # Why a fit with these options would be refused, if it would.
    derived_program: str = field(repr=False)

    def __str__(self) -> str:
        source = "the model block" if self.score_source == "model block" else self.score_source
        lines = [f"{self.program}: {self.rows:,} rows ({self.outcome}), with terms from {source}."]
        for title, statements in (("Likelihood", self.likelihood), ("Prior", self.prior or ("none: flat",))):
            lines += ["", f"{title}:", *(f"  {statement}" for statement in statements)]
        lines.append("")
        for role in dict.fromkeys(self.roles.values()):
            names = ", ".join(name for name, own in self.roles.items() if own == role)
            lines.append(f"{role.capitalize()} parameters: {names}")
        lines.append(self.unit if self.refusal is None else f"A fit would be refused. {self.refusal}")
        return "\n".join(map(printable, lines))

    __repr__ = __str__


def explain(
    program: Any,
    data: Any,
    *,
    likelihood: str | int | Sequence[int] | None = None,
    include_paths: Any = None,
    user_header: str | PathLike[str] | None = None,
    seed: int | None = None,
    **options: Any,
) -> Explanation:
    """Show which statements are prior and which likelihood, the rows, the unit and each parameter's role.

    The options are those of `sample`, without the sampler's. The result's `derived_program` is the Stan
    program that is run.
    """
    known = [option.name for option in fields(Options)]
    if unknown := [name for name in options if name not in known]:
        raise OptionError(
            f"explain has no option {unknown[0]}. It does not sample, so beside the program's options and "
            f"seed it takes only {', '.join(known)}."
        )
    chosen, seed = Options(**options), 0 if seed is None else choose_seed(seed)
    job = prepare(
        program, data, likelihood=likelihood, include_paths=include_paths, user_header=user_header, seed=seed
    )
    with job.open() as model:
        refusal: str | None
        try:
            analysis = begin(model, chosen)
        except SandwichError as problem:
            roles, unit, refusal = {}, "", str(problem)
        else:
            structure, unit, refusal = analysis.structure, analysis.design.description, None
            roles = {name: "global" if structure is None else structure.roles[name] for name in model.owners}
        return Explanation(
            job.name,
            tuple(model.statements(likelihood=False)),
            tuple(model.statements(likelihood=True)),
            model.rows.outcome,
            model.rows.count,
            model.score_source,
            roles,
            unit,
            refusal,
            job.plan.derived,
        )
