"""Turns a vectorised term into a loop over its scalar terms, each with its slot."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.classify import Verdict
from sandwich_stan.language.printing import value_of
from sandwich_stan.language.scope import Scope
from sandwich_stan.language.shadows import NO_ROW, Shadow, Tracer, combine, helper, latest
from sandwich_stan.language.types import Type

# Given a slot and a scalar term, the statements that record it.
Emit = Callable[[s.Expression, s.Term], s.Body]


def scalar_value(term: s.Term) -> s.Expression:
    if term.truncation and isinstance(term.core, s.Call):
        return densities.truncated(term.core, term.truncation)
    return value_of(term)


def _event_ranks(scope: Scope, core: s.Expression) -> tuple[int, ...] | None:
    """For one of Stan's own vectorised log probabilities, its arguments' ranks in one event."""
    if not densities.is_probability(core) or core.function.endswith("_cdf"):
        return None
    if scope.overload(core):
        return None
    scalar = scope.builtins.is_scalar_function(densities.normalised_name(core.function))
    return densities.EVENT_RANKS.get(densities.family(core), (0,) * len(core.arguments) if scalar else None)


@dataclass(frozen=True)
class Elements:
    """A term, the slots of its elements, and how many loops reach one element."""

    scope: Scope
    term: s.Term
    slots: Shadow
    depth: int
    shared: bool = False

    def statements(self, emit: Emit) -> s.Body:
        scope, term = self.scope, self.term
        if not self.depth:
            core = s.Call("sum", (term.core,)) if scope.rank(term.core) else term.core
            return emit(self.slots.slots, replace(term, core=core))
        opening: list[s.Statement] = []

        def stored(value: s.Expression, sized: s.Sized, stem: str) -> s.Expression:
            """The value, computed once before the loop."""
            if isinstance(value, s.Name | s.Literal):
                return value
            opening.append(s.Declare(sized, s.PREFIX + stem, value, line=term.line))
            return s.Name(s.PREFIX + stem)

        counters = tuple(s.Name(s.PREFIX + letter) for letter in "ijklmnop"[: self.depth])
        slot = stored(
            self.slots.slots, scope.sized_like(self.slots.slots, Type("int", self.slots.rank)), "slots"
        )
        # A container with one element for each pass of the loop. Slots are the cheapest to measure.
        ruler = slot if self.slots.rank else None
        if ruler:
            slot = latest(Shadow(s.Index(ruler, counters), self.slots.rank - self.depth)).slots
        if self.shared and ruler:
            total = s.Binary("*", s.Literal("1.0"), value_of(term))
            share = s.Binary("/", total, s.Call("num_elements", (ruler,)))
            term = replace(term, core=stored(share, s.Sized("real"), "share"), factor=None)
        elif (ranks := _event_ranks(scope, term.core)) and isinstance(term.core, s.Call):
            arguments = []
            for number, (given, rank) in enumerate(zip(term.core.arguments, ranks, strict=True), start=1):
                kind = scope.type_of(given)
                first = s.Call("size", (ruler,)) if ruler and kind.rank > rank else None
                value = stored(given, scope.sized_like(given, kind, first), f"argument{number}")
                arguments.append(s.Index(value, counters) if kind.rank > rank else value)
                ruler = ruler or (value if kind.rank > rank else None)
            term = replace(term, core=replace(term.core, arguments=tuple(arguments)))
        else:
            values = stored(
                term.core, scope.sized_like(ruler or term.core, scope.type_of(term.core)), "summands"
            )
            ruler, term = ruler or values, replace(term, core=s.Index(values, counters))
        if term.factor is not None and s.names_in(term.factor):
            term = replace(term, factor=stored(term.factor, s.Sized("real"), "factor"))
        assert ruler is not None
        body, sizes = emit(slot, term), scope.sized_like(ruler, Type("int", self.depth)).shape
        for counter, size in reversed(list(zip(counters, sizes, strict=True))):
            body = (s.For(counter.name, s.Span(s.Literal("1"), size), body, line=term.line),)
        return (s.Block((*opening, *body), line=term.line),) if opening else body


def _prepared(scope: Scope, term: s.Term) -> tuple[s.Term, tuple[int, ...] | None, int]:
    """The term without `_glm`, its event ranks, and the number of loops that its elements need."""
    if densities.is_density(term.core) and not scope.overload(term.core):
        term = replace(term, core=densities.without_glm(term.core))
    ranks = _event_ranks(scope, term.core)
    if ranks is None or not isinstance(term.core, s.Call):
        return term, None, scope.rank(term.core)
    many = any(scope.rank(given) > rank for given, rank in zip(term.core.arguments, ranks, strict=True))
    return term, ranks, int(many)


def without_rows(scope: Scope, term: s.Term) -> Elements:
    term, _, depth = _prepared(scope, term)
    return Elements(scope, term, Shadow(NO_ROW, 0), depth)


def with_rows(tracer: Tracer, term: s.Term, verdict: Verdict, steering: Shadow | None) -> Elements:
    scope = tracer.scope
    anchor = tracer.trace(verdict.anchor)
    if verdict.shared and anchor:
        return Elements(scope, term, anchor, anchor.rank, shared=True)
    term, ranks, depth = _prepared(scope, term)
    core = term.core
    if ranks is not None and isinstance(core, s.Call) and (variate := tracer.trace(core.arguments[0])):
        slots = variate if variate.rank > ranks[0] else latest(variate)
    else:
        if anchor and not (verdict.aligned and depth):
            anchor = latest(anchor)
        elif anchor and anchor.rank == 2 and depth == 1:
            anchor = replace(anchor, slots=helper("by_row", anchor.slots), rank=1)
        parts = (
            core.arguments if isinstance(core, s.Call) and ranks is not None and not any(ranks) else (core,)
        )
        shadows = [*map(tracer.trace, parts), combine([tracer.trace(term.factor)]), anchor, steering]
        slots = combine(shadows, depth) or Shadow(NO_ROW, 0)
    # Elements that share one slot need no loop, unless each has its own constant or Stan cannot sum them.
    loops = slots.rank or term.truncation or (scope.type_of(core).dimensions and scope.rank(core) > 1)
    return Elements(scope, term, slots, depth if loops else 0)
