"""What the rest of the library needs to know of a program: plain values, and the derived program's text."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from sandwich_stan.errors import ProgramError
from sandwich_stan.language import syntax as s
from sandwich_stan.language import traits
from sandwich_stan.language.analysis import Analysis
from sandwich_stan.language.classify import Role
from sandwich_stan.language.derive import derive
from sandwich_stan.language.multipliers import multipliers
from sandwich_stan.language.outcomes import Outcome
from sandwich_stan.language.parser import Program, parse
from sandwich_stan.language.pointwise import Pointwise, from_model_block, from_variable
from sandwich_stan.language.printing import headline
from sandwich_stan.language.source import Source
from sandwich_stan.language.spatial import Lag
from sandwich_stan.language.types import Builtins

JOINT_REMEDY = (
    "The sandwich needs many independent terms, and one joint term (a Gaussian process, a whole hidden "
    "Markov chain, a sufficient statistic) has no spread to measure. If it factors, write one term a row, "
    "or add a pointwise log_lik that sums to it."
)


@dataclass(frozen=True)
class Summand:
    """One summand of the target."""

    place: str
    statement: str  # The user's statement that holds it.
    text: str  # The summand alone.
    role: Role
    reason: str
    conditional: bool  # The data may switch it off.
    constant: bool
    multipliers: tuple[str, ...]  # The data containers that multiply it.
    lag: Lag | None  # The spatial lag of the outcome that it reads.
    replicable: bool
    ties_parameters: bool
    switch: int | None  # Its position among the terms that a pointwise variable may stand for.
    optional: bool  # That variable may leave it out.


@dataclass(frozen=True)
class Plan:
    source: Source
    derived: str
    lines: tuple[int, ...]
    summands: tuple[Summand, ...]
    outcomes: tuple[Outcome, ...]  # The variables whose elements have slots.
    observed: tuple[str, ...]  # The outcomes of the model block.
    variable: str | None  # The pointwise variable that gives the rows, where the model block does not.
    blocks: Mapping[str, str]  # The block of each variable that Stan writes.
    array_ranks: Mapping[str, int]  # How many of a parameter's dimensions are an array's.
    integers: frozenset[str]
    hierarchical: frozenset[str]
    scaled: frozenset[str]
    indexed: frozenset[str]
    random_data: bool
    is_loss: bool

    @property
    def parameters(self) -> list[str]:
        return list(self.array_ranks)

    def refuse_spatial_lags(self, summands: Iterable[Summand], is_one_way: Callable[[str], bool]) -> None:
        """Refuses, even with a pointwise variable, a lag unless its weights are data that run one way."""
        for item in summands:
            if item.lag and not is_one_way(item.lag.matrix):
                raise ProgramError(
                    f"The likelihood of {self.source.name} does not split into rows:\n  {item.place}: "
                    f"{item.statement}\n    This reads a spatial lag of the outcome, computed on "
                    f"{self.source.place(item.lag.line)}, so each row enters its neighbours' terms.\n"
                    "If the lag reads only earlier rows, write it with indices, as in y[t - 1]. If it stays "
                    "within independent groups, pass it as data and give the groups as cluster. Otherwise "
                    "there are no independent units: report the ordinary posterior."
                )

    def refuse_unsplit(self, summands: Iterable[Summand]) -> None:
        """Refuses the program if any of these summands has no role or no rows."""
        unsplit = [summand for summand in summands if summand.role not in ("prior", "likelihood")]
        if not unsplit or self.variable:
            return
        listing = "\n".join(
            dict.fromkeys(f"  {item.place}: {item.statement}\n    This {item.reason}." for item in unsplit)
        )
        if any(item.role == "hidden" for item in unsplit):
            raise ProgramError(
                f"The rows of {self.source.name} cannot be followed:\n{listing}\nOr add a pointwise log_lik "
                "to generated quantities."
            )
        if any(item.role == "joint" for item in unsplit):
            raise ProgramError(
                f"The likelihood of {self.source.name} does not split into rows:\n{listing}\n{JOINT_REMEDY}"
            )
        raise ProgramError(
            f"It is not clear whether these statements of {self.source.name} are prior or likelihood:\n"
            f"{listing}\nGive the line numbers of all the likelihood's statements, as in likelihood=[12, "
            "14], or add a pointwise log_lik to generated quantities."
        )


@lru_cache(maxsize=32)
def _parsed(source: Source) -> Program:
    program = parse(source.text)
    for node in s.find(tuple(program.values()), s.Statement):
        if getattr(node, "name", getattr(node, "variable", "")).startswith(s.PREFIX):
            raise ProgramError(
                f"{source.name}, {source.place(node.line)}, has a name that starts with {s.PREFIX}, "
                "which the derived program keeps for its own. Rename it."
            )
    return program


def declared_types(source: Source, block: str) -> dict[str, str]:
    """Each variable of a block, as "int", "real", "complex" or "tuple"."""
    declarations = (item for item in _parsed(source)[block] if isinstance(item, s.Declare))
    bases = {item.name: item.sized.base.partition("_")[0] for item in declarations}
    return {name: base if base in ("int", "complex", "tuple") else "real" for name, base in bases.items()}


def _statements_by_line(program: Program) -> dict[int, str]:
    """The text of the statements on each line that can add to the target."""
    texts: dict[int, list[str]] = {}
    for item in s.find(tuple(program.values()), s.Statement):
        if not hasattr(item, "body") and not (isinstance(item, s.Declare) and item.value is None):
            texts.setdefault(item.line, []).append(headline(item))
    return {line: found[0] for line, found in texts.items() if len(found) == 1}


def _summands(analysis: Analysis, pointwise: Pointwise, tying: list[s.Term]) -> tuple[Summand, ...]:
    source, flow = analysis.source, analysis.flow
    statements = _statements_by_line(analysis.program)
    others = {
        term: around for term, around in analysis.around.items() if analysis.verdicts[term].role != "prior"
    }
    factors = multipliers(flow, analysis.outcomes, others)
    return tuple(
        Summand(
            place=source.place(term.line)
            + "".join(f", by way of {source.place(line)}" for line in term.via[-1:]),
            statement=statements.get(term.line, headline(term)),
            text=headline(term),
            role=verdict.role,
            reason=verdict.reason,
            conditional=any(isinstance(outer, s.If | s.For | s.While) for outer in analysis.around[term]),
            constant=not flow.parameters_named(term),
            multipliers=tuple(dict.fromkeys(factors.get(term, ()))),
            lag=analysis.lags.get(term),
            replicable=term in pointwise.replicable,
            ties_parameters=term in tying,
            switch=pointwise.switches.index(term) if term in pointwise.switches else None,
            optional=term in pointwise.optional,
        )
        for term, verdict in analysis.verdicts.items()
    )


@lru_cache(maxsize=64)
def make_plan(
    source: Source,
    builtins: Builtins,
    shapes: tuple[tuple[str, tuple[int, ...]], ...],
    likelihood: str | tuple[int, ...] | None,
) -> Plan:
    """The plan of a program that stanc accepts. The data's `shapes` only choose among candidate outcomes."""
    program = _parsed(source)
    parameters = [item for item in program["parameters"] if isinstance(item, s.Declare)]
    if not parameters:
        raise ProgramError(f"{source.name} has no parameters, so there is nothing to estimate.")
    variable = likelihood if isinstance(likelihood, str) else None
    analysis = Analysis(
        source, program, builtins, dict(shapes), None if isinstance(likelihood, str) else likelihood
    )
    flow, scope = analysis.flow, analysis.scope
    pointwise = from_variable(analysis, variable) if variable else from_model_block(analysis)
    priors = [term for term, verdict in analysis.verdicts.items() if verdict.role == "prior"]
    tying = [term for term in priors if traits.involves_container(flow, term)]
    summands = _summands(analysis, pointwise, tying)
    derived, lines = derive(analysis, pointwise, tying) if pointwise.outcomes else ("", ())
    body = analysis.kept + analysis.model
    plan = Plan(
        source=source,
        derived=derived,
        lines=lines,
        summands=summands,
        outcomes=tuple(pointwise.outcomes.values()),
        observed=tuple(analysis.outcomes),
        variable=variable,
        blocks={name: block for name, block in scope.block.items() if not flow.is_fixed(name)},
        array_ranks={item.name: len(item.sized.array) for item in parameters},
        integers=frozenset(name for name in scope.block if scope.declared[name].base == "int"),
        hierarchical=frozenset(traits.with_moving_transform(flow, parameters)).union(
            *(traits.tied_by(flow, term) for term in priors)
        ),
        scaled=frozenset(traits.scaled(flow, body)),
        indexed=frozenset(traits.indexed(flow, body)),
        random_data=any(
            call.function.endswith("_rng") for call in s.find(program["transformed data"], s.Call)
        ),
        is_loss=pointwise.is_loss,
    )
    certain = [item for item in summands if not (item.conditional and derived)]
    plan.refuse_spatial_lags(certain, lambda matrix: scope.block.get(matrix) == "data")
    plan.refuse_unsplit(certain)
    if not derived:
        raise ProgramError(
            f"No statement of {source.name} models rows of data, so it has no likelihood to calibrate. "
            "If one does, name its line with likelihood=, or add a pointwise log_lik."
        )
    return plan
