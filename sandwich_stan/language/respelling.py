"""Respells data that a model block reads, so that their rows can be followed."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.flow import Flow
from sandwich_stan.language.scope import Scope


def name_tuple_members(scope: Scope, bodies: tuple[s.Body, ...]) -> tuple[s.Body, tuple[s.Body, ...]]:
    """Gives each member of a data tuple a variable, which can be an outcome. Their declarations are first."""
    aliases: dict[str, s.Declare] = {}

    def alias(node: s.Node) -> s.Node:
        if not isinstance(node, s.Member) or scope.block.get(str(node.base)) != "data":
            return node
        name = f"{s.PREFIX}member_{node.base}_{node.position}"
        sized = scope.declared[str(node.base)].members[node.position - 1].local()
        aliases[name] = s.Declare(sized, name, node)
        scope.declared[name], scope.block[name] = sized, "transformed data"
        return s.Name(name)

    bodies = s.rewrite(bodies, alias)
    return tuple(aliases.values()), bodies


def _stacked_parts(flow: Flow, value: s.Expression) -> list[str]:
    """The samples that `append_row(y, y2)` stacks, unless their sizes suggest something else.

    Parts of one length may measure the same units, and one with a parameter's length may be a prior's mean.
    """
    scope = flow.scope
    match value:
        case s.Call("append_row" | "append_array", (s.Name(first), s.Name(second))):
            parameters = (name for name, block in scope.block.items() if block == "parameters")
            lengths = {flow.length_text(first), flow.length_text(second)} - set(
                map(flow.length_text, parameters)
            )
            given = all(
                scope.block.get(name) == "data" and scope.declared_rank(name) == 1 for name in (first, second)
            )
            return [first, second] if given and len(lengths) == 2 else []
    return []


def name_stacks(flow: Flow, terms: Iterable[s.Term]) -> tuple[dict[str, s.Body], dict[s.Statement, s.Body]]:
    """A variable for each variate that stacks two samples, with any new declaration, and the new terms."""
    scope, stacks, changed = flow.scope, dict[str, s.Body](), dict[s.Statement, s.Body]()
    for term in terms:
        if not densities.is_density(term.core):
            continue
        variate, *given = term.core.arguments
        parts = _stacked_parts(flow, flow.definition(variate))
        if not parts or any(flow.reads(argument, parts) for argument in given):
            continue
        name = str(variate) if isinstance(variate, s.Name) else s.PREFIX + "_and_".join(parts)
        if name not in scope.declared:
            first, second = (scope.declared[part].shape[0] for part in parts)
            sized = scope.sized_like(variate, scope.type_of(variate), s.Binary("+", first, second))
            scope.declared[name], scope.block[name] = sized, "transformed data"
            stacks[name] = (s.Declare(sized, name, variate, line=term.line),)
        stacks.setdefault(name, ())
        changed[term] = (replace(term, core=replace(term.core, arguments=(s.Name(name), *given))),)
    return stacks, changed


def open_sums(flow: Flow, terms: Collection[s.Term], outcomes: Collection[str]) -> dict[s.Statement, s.Body]:
    """Jacobians such as `(lambda - 1) * total`, with the `sum(log(y))` that transformed data set it to."""
    variates = (densities.modelled(term.core) for term in terms)
    if not any(flow.parameters(variate) and flow.reads(variate, outcomes) for variate in variates):
        return {}  # Densities of the bare outcome need no Jacobian.

    def opened(value: s.Expression) -> s.Expression:
        match flow.definition(value):
            case s.Call("sum", (values,)) as total if isinstance(value, s.Name):
                settled = all(
                    flow.definition(x) is not x or x.name in flow.sources for x in s.find(values, s.Name)
                )
                if settled and flow.reads(values, outcomes) and {*flow.containers(values)} <= {*outcomes}:
                    return total
        return value

    changed: dict[s.Statement, s.Body] = {}
    for term in terms:
        match term.core:
            case s.Binary("*", left, right) if flow.parameters(term) and not flow.probabilities(term):
                sides = opened(left), opened(right)
                if (sides[0] is left) != (sides[1] is right) and not flow.reads(term, outcomes):
                    changed[term] = (replace(term, core=s.Binary("*", *sides)),)
    return changed
