"""Recognises likelihood terms that tie many rows together, so that no one row can own them."""

from itertools import combinations

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.classify import Verdict
from sandwich_stan.language.flow import counters_in, in_loop, loops_in
from sandwich_stan.language.inlining import obstacle
from sandwich_stan.language.shadows import Shadow, Tracer


def refusal(tracer: Tracer, term: s.Term, slots: Shadow, around: s.Body, body: s.Body) -> Verdict | None:
    """The verdict on a term of the likelihood that no one row can own. `body` is the code that holds it."""
    flow, spans = tracer.flow, _spans_rows(tracer, term, slots, body)
    for call in (node for node in flow.reach(term, until_fixed=True) if isinstance(node, s.Call)):
        takes_rows = any(flow.scope.rank(given) and tracer.trace(given) for given in call.arguments)
        lumped = spans or (call.function == "map_rect" and not in_loop(around))
        if takes_rows and lumped and (reason := obstacle(flow.scope, call)):
            return Verdict("hidden", f"passes the outcome to {reason}")
    if spans:
        return Verdict("joint", "is one term for many rows")
    if _pairs_rows(tracer, term, around):
        return Verdict("joint", "pairs each row with many others")
    if _sums_a_risk_set(tracer, term, around):
        return Verdict("joint", "sums over a risk set, which ties rows together")
    return None


def _spans_rows(tracer: Tracer, term: s.Term, slots: Shadow, body: s.Body) -> bool:
    """Whether one term stands for many rows."""
    # A spatial lag, `y ~ normal(rho * W * y, sigma)`, has one variate a row but mixes the rows in its mean.
    given = term.core.arguments if densities.is_density(term.core) else ()
    if slots.pooled or any(shadow.pooled for shadow in map(tracer.trace, given) if shadow):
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


def _pairs_rows(tracer: Tracer, term: s.Term, around: s.Body) -> bool:
    """Whether it models `y[i]` with `y[j]` for two loops, or `y[first]` with `y[second]` for two lists.

    Each row then enters many terms, which are not independent however they are summed.
    """
    flow, counters = tracer.flow, counters_in(around)
    uses = [
        node
        for node in flow.reach(densities.modelled(term.core), until_fixed=True)
        if isinstance(node, s.Index) and str(node.base) in tracer.traced and flow.is_fixed(str(node.base))
    ]

    def differ(first: s.Expression, second: s.Expression) -> bool:
        lists = flow.lists_in(first), flow.lists_in(second)
        loops = s.names_in(first) & counters, s.names_in(second) & counters
        return any(one and other and one.isdisjoint(other) for one, other in (lists, loops))

    return _loops_meet(tracer, term.core, counters) or any(
        str(a.base) == str(b.base) and all(map(differ, a.indices, b.indices))
        for a, b in combinations(uses, 2)
    )


def _loops_meet(tracer: Tracer, core: s.Expression, counters: set[str]) -> bool:
    """Whether `y[i]` meets `y[j]` anywhere in the term, or meets all of `y` element by element."""
    scope, picked = tracer.scope, dict[str, list[set[str]]]()
    for node in s.find(core, s.Index):
        name = str(node.base)
        if name in tracer.outcomes and scope.rank(node.base) == 1 and not scope.rank(node):
            picked.setdefault(name, []).append(s.names_in(node.indices) & counters)
    if any(a and b and a.isdisjoint(b) for uses in picked.values() for a, b in combinations(uses, 2)):
        return True
    variate = densities.modelled(core)
    sums = (node for node in s.find(variate, s.Binary) if node.operator in ("+", "-"))
    sides = (side for node in sums for side in (node.left, node.right))
    return bool(scope.rank(variate)) and any(any(picked.get(str(side), ())) for side in sides)


def _sums_a_risk_set(tracer: Tracer, term: s.Term, around: s.Body) -> bool:
    """Whether it holds a total of relative risks that grows along the rows, as in Cox's model."""
    flow = tracer.flow
    if flow.probabilities(term.core):
        return False
    loops = loops_in(around)
    counters = {loop.variable for loop in loops if flow.runs_over(loop, tracer.row_sizes)}
    # Totals that one pass of the loop hands to the next.
    steps = [item for loop in loops if loop.variable in counters for item in s.find(loop, s.Assign)]
    resets = {str(x.target) for x in steps if x.operator == "=" and str(x.target) not in s.names_in(x.value)}
    carried = {str(item.target) for item in steps} - resets - flow.declared_in_loop

    def is_risk(value: s.Expression, function: str) -> bool:
        """A function of covariates. Times since past events, as in a self-exciting process, are lags."""
        nodes = list(flow.reach(value, until_fixed=True))
        operators = {node.operator for node in nodes if isinstance(node, s.Binary)}
        functions = {function, *(node.function for node in nodes if isinstance(node, s.Call))}
        varies = flow.parameters(value) and flow.containers(value)
        return bool(varies and functions & {"exp", "log_sum_exp"}) and "-" not in operators

    def is_open_ended(node: s.Node) -> bool:
        match node:
            case s.Index(s.Name(name), (s.Span(first, last), *_)):
                moving = sum(bool(end and s.names_in(end) & counters) for end in (first, last))
                return moving == 1 and flow.length_text(name) in tracer.row_sizes
        return False

    for node in flow.reach(term):
        match node:
            case s.Call("log_sum_exp" | "sum" as function, (values,)) if is_risk(values, function):
                if any(map(is_open_ended, flow.reach(values))):
                    return True
            case s.Call("log", (s.Call("cumulative_sum", (values,)),)) if not counters:
                if is_risk(values, "sum") and not loops:
                    return True
            case s.Call("log" | "log_sum_exp" as function, arguments):
                if any(str(given) in carried and is_risk(given, function) for given in arguments):
                    return True
    return False
