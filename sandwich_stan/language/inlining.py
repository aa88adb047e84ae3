"""Pastes a user's function into its caller, where the rows inside it can be seen."""

from collections.abc import Callable
from dataclasses import replace

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.flow import Flow
from sandwich_stan.language.scope import PASTED, Scope
from sandwich_stan.language.types import Type

MAX_CALL_DEPTH = 12


def _returns(tree: s.Node | s.Body) -> bool:
    return any(s.find(tree, s.Return))


def _returning_last(body: s.Body) -> s.Body | None:
    """The body with every `return` last on its path, or None where one leaves a loop."""
    position = next((k for k, statement in enumerate(body) if _returns(statement)), None)
    if position is None:
        return body
    before, statement, after = body[:position], body[position], body[position + 1 :]
    if isinstance(statement, s.Return):
        return (*before, statement)

    def followed(inner: s.Body) -> s.Body | None:
        # Braces keep the branch's variables apart from those of the statements that now follow it.
        return _returning_last(inner + after if _returns(inner) else (s.Block(inner), *after))

    if isinstance(statement, s.Block):
        inner = followed(statement.body)
        return None if inner is None else (*before, replace(statement, body=inner))
    if isinstance(statement, s.If):
        then, otherwise = followed(statement.body), followed(statement.otherwise)
        if then is not None and otherwise is not None:
            return (*before, replace(statement, body=then, otherwise=otherwise))
    return None


def without_reduce_sum(value: s.Expression) -> s.Expression:
    """A `reduce_sum` as one call of its function on the whole sequence."""
    match value:
        case s.Call("reduce_sum" | "reduce_sum_static", (s.Name(function), sequence, _, *shared)):
            call = s.Call(function, (sequence, s.Literal("1"), s.Call("size", (sequence,)), *shared))
            return replace(call, conditional=densities.is_density(call))
    return value


def obstacle(scope: Scope, call: s.Call) -> str:
    """Why the rows inside a call cannot be seen, and what to do about it. Empty where they can."""
    if call.function == "map_rect":
        return "map_rect, whose shards pack the rows out of sight. Use reduce_sum in its place"
    function = scope.overload(call)
    if function is None:
        return ""
    if function.body is None:
        return f"{function.name}, which is written in C++. Call it once for each row"
    if _returning_last(function.body) is None:
        return f"{function.name}, which returns from inside a loop. Move its `return` after the loop"
    if any(inner.function == function.name for inner in s.find(function.body, s.Call)):
        return f"{function.name}, which calls itself. Write it as a loop"
    pairs = zip(function.types, call.arguments, strict=True)
    if any(kind.members and not _passes_as_it_is(scope, given, kind) for kind, given in pairs):
        return f"{function.name}, which is given a tuple that is no variable. Pass its members apart"
    return ""


def _passes_as_it_is(scope: Scope, given: s.Expression, kind: Type) -> bool:
    return isinstance(given, s.Name | s.Literal) and scope.type_of(given) == kind


def inline(
    scope: Scope, call: s.Call, line: int, use: Callable[[s.Expression, int], s.Body]
) -> s.Block | None:
    """The call as a block, in which `use(value, line)` stands for each `return`. None where it cannot be."""
    function = scope.overload(call)
    if function is None or obstacle(scope, call):
        return None
    body = _returning_last(function.body or ()) or ()
    names: dict[str, s.Expression] = {PASTED: call}
    copies: list[s.Statement] = []
    for name, kind, given in zip(function.names, function.types, call.arguments, strict=True):
        if _passes_as_it_is(scope, given, kind):
            names[name] = given
        else:
            sized = scope.sized_like(given, kind)
            names[name] = s.Name(scope.fresh(name, sized))
            copies.append(s.Declare(sized, str(names[name]), given, line=line))
    if densities.normalised_name(call.function) == call.function and densities.is_density(call):
        body = densities.with_constants(body)

    def finish(statement: s.Statement) -> s.Body | None:
        if not isinstance(statement, s.Return):
            return None
        if statement.value is None:
            return ()
        value = statement.value
        if (
            function.returns.base == "real"
            and scope.type_of(value).base == "int"
            and not function.returns.rank
        ):
            value = s.Binary("*", s.Literal("1.0"), value)
        return use(value, statement.line)

    return s.Block((*copies, *s.expand(scope.localise(body, names), finish)), line=line)


def returned_values(flow: Flow, call: s.Call) -> tuple[Flow, list[s.Expression]] | None:
    """What a call of the user's function may return, with a flow that knows the function's variables."""
    if flow.depth == MAX_CALL_DEPTH or not flow.scope.overload(call):
        return None
    scope, results = flow.scope.copy(), list[s.Expression]()

    def note(value: s.Expression, line: int) -> s.Body:
        results.append(value)
        return ()

    block = inline(scope, call, 0, note)
    return (
        None if block is None else (Flow(scope, (*flow.body, block), flow.sources, flow.depth + 1), results)
    )
