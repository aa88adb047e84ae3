"""Finds the data that a program models."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.flow import Flow, counters_in


@dataclass(frozen=True)
class Outcome:
    name: str
    line: int
    rank: int
    family: str = ""  # The distribution that has it as its variate, where one has.
    noise: str = ""  # That distribution's last argument.
    censored: bool = False  # Only tail probabilities read it.
    size: str = ""  # Its first size, as declared.
    rearranged: bool = False  # Transformed data made it in a way that hides which row is which.


def is_prior_density(flow: Flow, node: s.Node) -> bool:
    """Whether it is a density of parameters alone."""
    if not densities.is_probability(node):
        return False
    return bool(flow.parameters(node.arguments[0])) and not flow.containers(node.arguments[0])


def _residual_data(flow: Flow, value: s.Expression) -> list[str]:
    """The data containers that meet parameters in a difference, as `y` does in `y - X * beta`."""
    found = []
    for node in flow.reach(value):
        if isinstance(node, s.Binary) and node.operator == "-":
            fixed = [side for side in (node.left, node.right) if not flow.parameters(side)]
            if len(fixed) == 1:
                found += flow.containers(fixed[0])
    return found


def _covariates(flow: Flow, term: s.Term) -> Iterator[str]:
    """The data containers that multiply a parameter directly, or that pick its elements."""

    def is_parameter(value: s.Expression) -> bool:
        return flow.scope.block.get(str(value.base if isinstance(value, s.Index) else value)) == "parameters"

    for node in flow.reach(term):
        product = isinstance(node, s.Binary) and node.operator in ("*", ".*")
        if product or (isinstance(node, s.Call) and node.function == "dot_product"):
            sides = [side for side in s.children(node) if isinstance(side, s.Expression)]
            if any(map(is_parameter, sides)):
                yield from (
                    name for side in sides if not flow.parameters(side) for name in flow.containers(side)
                )
        elif isinstance(node, s.Index) and is_parameter(node):
            yield from (name for index in node.indices for name in flow.containers(index))


def is_spatial_prior(flow: Flow, term: s.Term) -> bool:
    """Whether it squares differences such as `phi[from] - phi[to]`, where the data only name neighbours."""
    match term.core:
        case s.Call("square", (s.Binary("-", s.Index(left), s.Index(right)),)):
            return str(left) == str(right) and bool(flow.parameters(left)) and not flow.containers(term)
    return False


def censored_rows(
    flow: Flow, terms: Mapping[s.Term, s.Body], outcomes: Mapping[str, Outcome]
) -> Iterator[tuple[Outcome, s.Expression]]:
    """Rows that have no outcome since all are censored at one value, with their number.

    `target += N_censored * normal_lccdf(U | mu, sigma)` stands for such rows, and so does a loop over it.
    """
    families, declared = {outcome.family for outcome in outcomes.values()}, flow.scope.declared
    known, names = {flow.length_text(name) for name in outcomes}, list(outcomes)
    for term, around in terms.items():
        call = term.core
        if not isinstance(call, s.Call) or not call.function.endswith(("_lcdf", "_lccdf")):
            continue
        if densities.family(call) not in families or flow.parameters(call.arguments[0]):
            continue
        context = [
            item.condition if isinstance(item, s.If) else item
            for item in around
            if not isinstance(item, s.Block)
        ]
        if not flow.parameters(call) or any(flow.reads(item, names) for item in (term, *context)):
            continue
        loops = [
            loop.over.last for loop in around if isinstance(loop, s.For) and isinstance(loop.over, s.Span)
        ]
        sides = [declared[name].shape[0] for name in flow.containers(call)]
        match [term.factor] if term.factor else loops or sides[:1]:
            case [s.Name(name) as size] if flow.is_fixed(name) and declared[name].base == "int":
                if flow.size_text(size) not in known:
                    known.add(flow.size_text(size))
                    yield (
                        Outcome(f"{s.PREFIX}censored", term.line, 1, densities.family(call), censored=True),
                        size,
                    )


def _open_part(flow: Flow, term: s.Term, chosen: bool) -> s.Node:
    """The part of a term in which an outcome would be, where no density has it as its whole variate."""
    mixed = densities.is_probability(term.core) and flow.parameters(term.core.arguments[0])
    return densities.modelled(term.core) if mixed and not chosen else term


def _likeliest(
    flow: Flow, terms: Mapping[s.Term, s.Body], length: Callable[[str], float], chosen: bool
) -> tuple[str, s.Term] | None:
    """The outcome of a likelihood that is written by hand or on residuals, and a term that reads it."""
    scope = flow.scope

    def data_in(term: s.Term, steering: bool) -> list[str]:
        part = _open_part(flow, term, chosen)
        nodes = flow.reach(part, steering=steering, stop=lambda n: not chosen and is_prior_density(flow, n))
        names = (node.name for node in nodes if isinstance(node, s.Name))
        return [name for name in names if name in flow.sources and scope.declared_rank(name)]

    open_terms = [term for term in terms if chosen or not is_spatial_prior(flow, term)]
    residuals = {name for term in open_terms for name in _residual_data(flow, term.core)}
    valued = {name for term in open_terms for name in data_in(term, steering=False)}
    covariates = {name for term in open_terms for name in _covariates(flow, term)}

    def promise(pair: tuple[str, s.Term]) -> tuple[float, ...]:
        name, term = pair
        uses = (node for node in flow.reach(term, steering=True) if isinstance(node, s.Index))
        counters = counters_in(terms[term])
        followed = max((len(counters & s.names_in(use)) for use in uses if str(use.base) == name), default=0)
        given, plain, rank = scope.block[name] == "data", name not in covariates, scope.declared_rank(name)
        return given, length(name), plain, followed, name in residuals, name in valued, -rank

    pairs = [(name, term) for term in open_terms for name in data_in(term, steering=True)]
    return max(pairs, key=promise, default=None)


def find_outcomes(
    flow: Flow, terms: Mapping[s.Term, s.Body], length: Callable[[str], float], *, chosen: bool
) -> dict[str, Outcome]:
    """The outcomes of `terms`, each given with the statements around it.

    With `chosen`, the user has said that all of them are likelihood.
    """
    found: dict[str, Outcome] = {}
    rank = flow.scope.declared_rank

    def add(names: list[str], term: s.Term, *distribution: Any) -> None:
        if names and not found.keys() & names:
            name = max(names, key=lambda name: (length(name), -rank(name)))
            found[name] = Outcome(name, term.line, rank(name), *distribution)

    calls = [
        (term, call) for term in terms for call in flow.probabilities(term.core) if flow.parameters(call)
    ]
    for term, call in sorted(calls, key=lambda pair: not densities.is_density(pair[1])):
        variate = call.arguments[0]
        if not flow.parameters(variate):
            names = flow.containers(variate) or flow.containers(variate, steering=True)
            add(names, term, densities.family(call), str(call.arguments[-1]), not densities.is_density(call))
    varying = {term: around for term, around in terms.items() if flow.parameters_named(term)}
    if not found and (likeliest := _likeliest(flow, varying, length, chosen)):
        add([likeliest[0]], likeliest[1])
    lengths = {length(name) for name in found}
    for term in varying:
        part = _open_part(flow, term, chosen)
        if not flow.reads(part, found):
            residual = _residual_data(flow, part if isinstance(part, s.Expression) else term.core)
            add([name for name in residual if chosen or length(name) in lengths], term)
    return found
