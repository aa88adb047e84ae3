"""Recognises likelihood terms that tie many rows together, so that no one row can own them."""

from itertools import combinations

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.flow import in_loop
from sandwich_stan.language.shadows import Shadow, Tracer


def spans_rows(tracer: Tracer, term: s.Term, slots: Shadow, body: s.Body) -> bool:
    """Whether one term stands for many rows. `body` is the code that holds it."""
    if slots.pooled:
        return True
    carried: set[str] = set()
    for statement, around in s.nested(body):
        if statement is term and (slots.rank or in_loop(around)):
            return False
        if statement is term:
            break
        carried |= tracer.traced.intersection(s.written(statement) if in_loop(around) else ())
    # One term, outside any loop, that reads the end of a loop over the rows: a forward algorithm, say.
    starts = {node.base for node in s.find(term, s.Index) if not s.names_in(node.indices)}
    return any(node.name in carried and node not in starts for node in s.find(term, s.Name))


def pairs_rows(tracer: Tracer, term: s.Term, around: s.Body) -> bool:
    """Whether it models `y[i]` with `y[j]` for two loops, or `y[first]` with `y[second]` for two lists.

    Each row then enters many terms, which are not independent however they are summed.
    """
    flow, core = tracer.flow, term.core
    modelled = core.arguments[0] if isinstance(core, s.Call) and densities.is_probability(core) else core
    counters = {loop.variable for loop in around if isinstance(loop, s.For)}
    uses = [
        node
        for node in flow.reach(modelled, until_fixed=True)
        if isinstance(node, s.Index) and str(node.base) in tracer.traced and flow.is_fixed(str(node.base))
    ]

    def lists(index: s.Expression) -> set[str]:
        return {name for name in s.names_in(index) if flow.is_fixed(name) and flow.scope.rank(s.Name(name))}

    def differ(first: s.Expression, second: s.Expression) -> bool:
        drivers = (lists(first), lists(second)), (s.names_in(first) & counters, s.names_in(second) & counters)
        return any(one and other and one.isdisjoint(other) for one, other in drivers)

    return any(
        str(a.base) == str(b.base) and all(map(differ, a.indices, b.indices))
        for a, b in combinations(uses, 2)
    )
