"""Facts about a program's terms that the statistics need: which parameters are tied to others."""

from collections.abc import Iterable, Sequence

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.flow import Flow
from sandwich_stan.language.outcomes import is_prior_density


def _containers(flow: Flow, parameters: Iterable[str]) -> set[str]:
    return {
        name for name in parameters if flow.scope.declared_rank(name) or flow.scope.declared[name].members
    }


def tied_by(flow: Flow, term: s.Term) -> set[str]:
    """The container parameters whose prior, in this term, depends on parameters."""
    calls = [call for call in flow.probabilities(term.core) if flow.parameters(call.arguments[0])]
    if calls and all(is_prior_density(flow, call) or call is term.core for call in calls):
        tied: set[str] = set()
        for call in calls:
            own, given = flow.parameters(call.arguments[0]), flow.parameters_named(call.arguments[1:])
            differences = any(s.find(call.arguments[0], s.Binary))
            if given or len(own) > 1 or differences or len(flow.parameters_named(term)) > len(own):
                tied |= _containers(flow, own)
        return tied
    return _containers(flow, flow.parameters_named(term))


def involves_container(flow: Flow, term: s.Term) -> bool:
    """Whether a container parameter meets another parameter, or itself, in this prior term."""
    involved = flow.parameters_named(term)
    return bool(tied_by(flow, term)) or (len(involved) > 1 and bool(_containers(flow, involved)))


def with_moving_transform(flow: Flow, parameters: Sequence[s.Declare]) -> set[str]:
    """The container parameters whose bounds, offset or multiplier read parameters, or that another's read."""
    tied: set[str] = set()
    for declaration in parameters:
        if given := flow.parameters(declaration.sized):
            tied |= _containers(flow, [declaration.name]) or _containers(flow, given)
    return tied


def scaled(flow: Flow, body: tuple[s.Node, ...]) -> set[str]:
    """The container parameters that another parameter may multiply, as in a non-centred form."""
    found: set[str] = set()
    for node in s.find(body, s.Node):
        sides: Sequence[s.Expression] = ()
        if isinstance(node, s.Binary) and node.operator in ("*", ".*", "/", "./", "\\"):
            sides = (node.left, node.right)
        elif isinstance(node, s.Assign) and node.operator[:-1] in ("*", ".*", "/", "./"):
            sides = (node.target, node.value)
        elif isinstance(node, s.Call) and not densities.is_probability(node):
            products = ("multiply", "product", "fma", "quad_form", "divide", "csr_matrix")
            if node.function in flow.scope.functions or any(word in node.function for word in products):
                sides = node.arguments
        elif isinstance(node, s.Call) and node.function in flow.scope.functions:
            sides = node.arguments
        elif isinstance(node, s.Call) and (plain := densities.without_glm(node)) is not node:
            found |= scaled(flow, plain.arguments)
        varying = [flow.parameters(side) for side in sides if flow.parameters(side)]
        if len(varying) > 1:
            found |= _containers(flow, frozenset().union(*varying))
    return found


def indexed(flow: Flow, body: s.Body) -> set[str]:
    """The container parameters whose elements are picked by data or by a loop, or that are row-sized."""
    found: set[str] = set()
    for node in s.find(body, s.Index):
        if s.names_in(node.indices) and not flow.containers(node.base):
            found |= _containers(flow, flow.parameters(node.base))
    return found
