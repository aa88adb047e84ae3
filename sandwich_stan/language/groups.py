"""Keeps a group's terms together, where one term reads all its rows, as in a conditional logit."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from sandwich_stan.language import syntax as s
from sandwich_stan.language.elements import Elements
from sandwich_stan.language.flow import loops_in
from sandwich_stan.language.shadows import Tracer


def _reads_a_group(tracer: Tracer, elements: Elements, around: s.Body) -> bool:
    """Whether it is one term for several rows, picked by a loop that does not itself run over the rows."""
    flow, scope = tracer.flow, tracer.scope
    loops = loops_in(around)
    if elements.slots.rank or not loops:
        return False
    if any(flow.runs_over(loop, tracer.row_sizes) for loop in loops):
        return False

    def holds_rows(value: s.Expression) -> bool:
        return str(value) in tracer.traced and flow.length_text(str(value)) in tracer.row_sizes

    # Beside one row of the outcome, a slice holds that row's lags.
    for use in s.find(elements.term, s.Index):
        if holds_rows(use.base) and not scope.is_multiple(use.indices[0]):
            return False

    def ends_search(node: s.Node) -> bool:
        if isinstance(node, s.Name):
            return node.name not in flow.declared_in_loop
        return isinstance(node, s.Index) and not scope.rank(node)

    for node in flow.reach(elements.term, stop=ends_search):
        match node:
            case s.Index(base, (first, *_)) if scope.is_multiple(first) and s.names_in(first):
                if holds_rows(base):
                    return True
            case s.Call("segment" | "block" | "sub_col", (base, *_)) if holds_rows(base):
                return True
    return False


def _are_exclusive(first: s.Term, second: s.Term, around: s.Body) -> bool:
    """Whether they are the two ways of a branch among those `around` the first."""
    ways = ((item.body, item.otherwise) for item in around if isinstance(item, s.If))
    return any(
        first in s.find(one, s.Term) and second in s.find(other, s.Term)
        for pair in ways
        for one, other in (pair, pair[::-1])
    )


def _are_adjacent(first: s.Term, second: s.Term, holder: s.Statement) -> bool:
    """Whether only terms stand between them, so that a slot means the same at both."""
    for body in (getattr(holder, "body", ()), getattr(holder, "otherwise", ())):
        if first in body and second in body:
            start, stop = sorted((body.index(first), body.index(second)))
            return all(isinstance(item, s.Term) for item in body[start:stop])
    return False


def gather_groups(
    tracer: Tracer, elements: dict[s.Term, Elements], around: Mapping[s.Term, s.Body]
) -> Iterator[s.Term]:
    """Gives the terms beside a group's term its slot. Yields the group terms whose rows have others still."""
    flow = tracer.flow
    wholes = [term for term in elements if _reads_a_group(tracer, elements[term], around[term])]
    for whole in wholes:
        for term, own in list(elements.items()):
            if term in wholes or _are_exclusive(whole, term, around[whole]):
                continue
            if _are_adjacent(whole, term, around[whole][-1]):
                depth = 0 if own.shared else own.depth
                elements[term] = replace(own, slots=elements[whole].slots, depth=depth, shared=False)
            elif flow.parameters_named(term):
                yield whole
