"""The code that gives the likelihood row by row: from the model block's terms, or from a named variable."""

from dataclasses import dataclass

from sandwich_stan.errors import OptionError, ProgramError
from sandwich_stan.language import blocks, densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.analysis import Analysis
from sandwich_stan.language.elements import Elements
from sandwich_stan.language.flow import Flow, guard_of
from sandwich_stan.language.outcomes import Outcome
from sandwich_stan.language.pruning import prune
from sandwich_stan.language.shadows import Shadow, shadow_name


@dataclass(frozen=True)
class Pointwise:
    outcomes: dict[str, Outcome]  # The variables whose elements have slots.
    data: s.Body  # The transformed data block, with its shadows.
    body: s.Body
    elements: dict[s.Term, Elements]  # The terms of `body` that are likelihood.
    replicable: tuple[s.Term, ...] = ()
    # With a named variable: the model block's terms that may be likelihood. Data switch each on or off.
    switches: tuple[s.Term, ...] = ()
    optional: tuple[s.Term, ...] = ()  # Those of them that the variable may leave to the prior.
    is_loss: bool = False


def _can_replicate(analysis: Analysis, term: s.Term, elements: Elements) -> bool:
    """Whether the term is the whole, plain distribution of a scalar outcome, and Stan can draw from it."""
    core, flow, scope = elements.term.core, analysis.flow, analysis.scope
    if not densities.is_density(core) or term.truncation:
        return False
    variate, guards = core.arguments[0], filter(None, map(guard_of, analysis.around[term]))
    if flow.parameters(variate) or not flow.reads(variate, analysis.outcomes):
        return False
    events = densities.EVENT_RANKS.get(densities.family(core), (0,) * len(core.arguments))
    repeats = [scope.rank(given) - rank for given, rank in zip(core.arguments, events, strict=False)]
    if (
        events[0]
        or repeats[0] != elements.depth
        or (max(repeats) > elements.depth and not scope.overload(core))
    ):
        return False
    if any(flow.reads(guard, analysis.outcomes) or flow.parameters(guard) for guard in guards):
        return False
    draw = densities.replicate(core)
    if scope.overload(core):
        function = scope.overload(draw)
        return function is not None and not function.returns.rank
    return scope.exists(draw.function) and not densities.family(core).endswith("_glm")


def from_model_block(analysis: Analysis) -> Pointwise:
    elements = {
        term: parts
        for term, parts in analysis.elements.items()
        if analysis.verdicts[term].role == "likelihood"
    }
    return Pointwise(
        analysis.outcomes,
        analysis.traced_data,
        analysis.traced_model,
        elements,
        tuple(term for term, parts in elements.items() if _can_replicate(analysis, term, parts)),
    )


def from_variable(analysis: Analysis, name: str) -> Pointwise:
    scope, source = analysis.scope, analysis.source
    generated = scope.localise(blocks.without_constraints(analysis.program["generated quantities"]), top=True)
    body = blocks.without_constraints(blocks.without_effects(analysis.variables)) + generated
    declared = {item.name: item for item in body if isinstance(item, s.Declare)}
    choices = [
        key for key, item in declared.items() if item.sized.type.rank and item.sized.type.base != "int"
    ]
    if name not in choices:
        raise OptionError(
            f"likelihood={name!r}, but {source.name} has no container of reals of that name at the top "
            "level of its transformed parameters, model or generated quantities. It has: "
            f"{s.listed(choices) or 'none'}."
        )
    term = s.Term(s.Name(name), line=declared[name].line)
    body = prune((*body, term))
    for statement, _ in s.nested(body):
        value = getattr(statement, "value", None)
        if value and any(call.function.endswith("_rng") for call in s.find(value, s.Call)):
            raise ProgramError(
                f"{name} depends on random numbers ({source.place(statement.line)}), so it is no function "
                "of the parameters and has no gradient. Compute it without `_rng` calls."
            )
    flow = Flow(scope, analysis.data + body, analysis.sources)
    switches = [
        other
        for other, verdict in analysis.verdicts.items()
        if verdict.role != "prior" or name in analysis.flow.variables(other)
    ]
    read = set(flow.containers(term, steering=True, summaries=True))

    def is_optional(other: s.Term) -> bool:
        own = set(analysis.flow.containers(other, steering=True)) & set(analysis.outcomes)
        return analysis.verdicts[other].role == "doubt" or (
            name != "log_lik" and bool(own) and not own & read
        )

    rank = declared[name].sized.type.rank
    return Pointwise(
        {name: Outcome(name, term.line, rank)},
        analysis.data,
        body,
        {term: Elements(scope, term, Shadow(s.Name(shadow_name(name)), rank), rank)},
        switches=tuple(switches),
        optional=tuple(filter(is_optional, switches)),
        is_loss=name != "log_lik" and not flow.probabilities(term),
    )
