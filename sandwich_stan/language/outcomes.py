"""Finds the data that a program models."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.flow import Flow


@dataclass(frozen=True)
class Outcome:
    name: str
    line: int
    rank: int
    family: str = ""  # The distribution that has it as its variate, where one has.
    noise: str = ""  # That distribution's last argument.
    censored: bool = False  # Only tail probabilities read it.
    rearranged: bool = False  # Transformed data made it in a way that hides which row is which.


def is_prior_density(flow: Flow, node: s.Node) -> bool:
    """Whether it is a density of parameters alone."""
    if not isinstance(node, s.Call) or not densities.is_probability(node):
        return False
    return bool(flow.parameters(node.arguments[0])) and not flow.containers(node.arguments[0])


def residual_data(flow: Flow, value: s.Expression) -> list[str]:
    """The data containers that meet parameters in a difference, as `y` does in `y - X * beta`."""
    found = []
    for node in flow.reach(value):
        if isinstance(node, s.Binary) and node.operator == "-":
            fixed = [side for side in (node.left, node.right) if not flow.parameters(side)]
            if len(fixed) == 1:
                found += flow.containers(fixed[0])
    return found


def find_outcomes(
    flow: Flow, terms: Sequence[s.Term], length: Callable[[str], float], *, chosen: bool
) -> dict[str, Outcome]:
    """The outcomes of these terms. With `chosen`, the user has said that all of them are likelihood."""
    found: dict[str, Outcome] = {}

    def rank(name: str) -> int:
        return flow.scope.declared[name].type.rank

    def add(candidates: Iterable[str], term: s.Term, call: s.Call | None = None) -> None:
        names = list(candidates)
        if names and not found.keys() & names:
            name = max(names, key=lambda name: (length(name), -rank(name)))
            kind = (
                (densities.family(call), str(call.arguments[-1]), not densities.is_density(call))
                if call
                else ()
            )
            found[name] = Outcome(name, term.line, rank(name), *kind)

    calls = [
        (term, call) for term in terms for call in flow.probabilities(term.core) if flow.parameters(call)
    ]
    for term, call in sorted(calls, key=lambda pair: not densities.is_density(pair[1])):
        variate = call.arguments[0]
        if not flow.parameters(variate):
            add(flow.containers(variate) or flow.containers(variate, steering=True), term, call)

    def modelled(term: s.Term) -> s.Node:
        """The part of a term in which an outcome would be."""
        core = term.core
        mixed = (
            isinstance(core, s.Call) and densities.is_probability(core) and flow.parameters(core.arguments[0])
        )
        return core.arguments[0] if isinstance(core, s.Call) and mixed and not chosen else term

    def data_in(term: s.Term, steering: bool) -> list[str]:
        nodes = flow.reach(
            modelled(term), steering=steering, stop=lambda n: not chosen and is_prior_density(flow, n)
        )
        return [n.name for n in nodes if isinstance(n, s.Name) and n.name in flow.sources and rank(n.name)]

    varying = [term for term in terms if any(flow.parameters(part) for part in s.find(term, s.Name))]
    if not found:
        # No density has data as its variate, so the likelihood is written by hand or on residuals.
        pairs = [
            (name, term) for steering in (False, True) for term in varying for name in data_in(term, steering)
        ]
        residuals = {name for term in varying for name in residual_data(flow, term.core)}
        valued = {name for term in varying for name in data_in(term, False)}
        if pairs:
            name, term = max(
                pairs, key=lambda p: (length(p[0]), p[0] in residuals, p[0] in valued, -rank(p[0]))
            )
            add([name], term)
    lengths = {length(name) for name in found}
    for term in varying:
        part = modelled(term)
        if not flow.reads(part, found):
            residual = residual_data(flow, part if isinstance(part, s.Expression) else term.core)
            add([name for name in residual if chosen or length(name) in lengths], term)
    return found
