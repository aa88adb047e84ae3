"""Finds the data that multiply likelihood terms. Whole numbers there may count rows, or weight them."""

from collections.abc import Collection, Iterator, Mapping

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.flow import Flow
from sandwich_stan.language.inlining import returned_values

_REPEATERS = ("rep_array", "rep_vector", "rep_row_vector")

# A factor and what it multiplies, with the flow that knows their variables.
_Product = tuple[Flow, s.Expression, s.Expression]


def multipliers(
    flow: Flow, outcomes: Collection[str], terms: Mapping[s.Term, s.Body]
) -> dict[s.Term, list[str]]:
    """For each term of the likelihood, the data containers that multiply it or that count its repeats."""
    found = {term: [*_factors_of(flow, outcomes, term), *_repeats(flow, term, terms[term])] for term in terms}
    # With no density to name the outcome, the counts may have been taken for it. Then they multiply all.
    varying = [term for term in terms if flow.parameters_named(term)]
    for name in (name for name in outcomes if flow.scope.declared_rank(name) == 1):
        if all(_is_multiple_of(flow, term, name) for term in varying):
            for term in varying:
                found[term].append(name)
    return found


def _factors(value: s.Expression) -> list[s.Expression]:
    match value:
        case s.Binary("*" | ".*", left, right):
            return _factors(left) + _factors(right)
        case s.Unary(_, inner) | s.Call("to_vector" | "to_row_vector", (inner,)):
            return _factors(inner)
    return [value]


def _is_multiple_of(flow: Flow, term: s.Term, name: str) -> bool:
    parts = (part for value in (term.factor, term.core) if value for part in _factors(value))
    plain = (part for part in parts if isinstance(part, s.Name | s.Index) and not flow.parameters(part))
    return any(flow.containers(part) == [name] for part in plain)


def _factors_of(flow: Flow, outcomes: Collection[str], term: s.Term) -> Iterator[str]:
    outermost = [(flow, term.factor, term.core)] if term.factor else []
    for inner, factor, other in (*outermost, *_products(flow, term.core)):
        has_density = bool(inner.probabilities(other))
        if inner.parameters(other) and (has_density or inner.reads(other, outcomes)):
            fixed = (part for part in _factors(factor) if not inner.parameters(part))
            for name in (name for part in fixed for name in inner.containers(part)):
                # Without a density, data that multiply a difference may be a covariate or the outcome itself.
                if has_density or (name not in outcomes and flow.scope.declared_rank(name) == 1):
                    yield name


def _products(flow: Flow, start: s.Expression) -> Iterator[_Product]:
    """The products that are reached through operations which keep a value a sum of log-likelihoods."""
    stack, seen = [start], set[str]()
    while stack:
        match stack.pop():
            case s.Binary("*" | ".*", left, right) | s.Call("dot_product", (left, right)):
                yield from ((flow, left, right), (flow, right, left))
                stack += [left, right]
            case s.Call("log", (s.Binary("^" | ".^", base, power) | s.Call("pow", (base, power)),)) | s.Call(
                "lmultiply", (power, base)
            ):
                yield flow, power, base
            case s.Binary("+" | "-", left, right) | s.Ternary(_, left, right):
                stack += [left, right]
            case s.Binary("/" | "./", inner, _) | s.Unary(_, inner) | s.Index(inner, _):
                stack.append(inner)
            case s.Call("to_vector" | "to_row_vector" | "to_array_1d" | "sum", (inner,)):
                stack.append(inner)
            case s.Name(name) as variable if name not in seen:
                seen.add(name)
                yield from ((flow, factor, variable) for factor in flow.scalings[name])
                stack += flow.values[name]
            case s.Call() as call if returned := returned_values(flow, call):
                for value in returned[1]:
                    yield from _products(returned[0], value)


def _repeats(flow: Flow, term: s.Term, around: s.Body) -> Iterator[str]:
    """The data that say how often the very same term is added."""
    match term.core:
        case s.Call(_, (s.Call(function, (_, count)), *_)) if densities.is_probability(term.core):
            yield from flow.containers(count) if function in _REPEATERS else ()
    indices = tuple(node.indices for node in flow.reach(term, until_fixed=True) if isinstance(node, s.Index))
    positions = {name for index in s.find(indices, s.Name) for name in flow.variables(index)}
    for loop in (item for item in around if isinstance(item, s.For | s.While)):
        assignments = s.find(loop.body, s.Assign)
        if positions.intersection(name for item in assignments for name in s.written(item)):
            continue  # It walks along ragged rows.
        if isinstance(loop, s.While):
            yield from () if flow.parameters(loop.condition) else flow.containers(loop.condition)
        elif loop.variable not in s.names_in(loop.body):
            yield from flow.containers(loop.over)
