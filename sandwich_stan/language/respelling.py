"""Respells data that a model block reads, so that their rows can be followed."""

from sandwich_stan.language import syntax as s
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
