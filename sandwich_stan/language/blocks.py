"""Moves a program's transformed parameters into local variables, so that sampling does not write them."""

from dataclasses import replace

from sandwich_stan.language import syntax as s
from sandwich_stan.language.parser import code
from sandwich_stan.language.scope import Scope


def has_effects(call: s.Call) -> bool:
    return call.function.endswith(("_lp", "_jacobian"))


def can_move(scope: Scope, transformed: s.Body) -> bool:
    """Whether the block means the same inside the model block, given the checks of `as_locals`."""

    def checkable(sized: s.Sized) -> bool:
        if sized.local().base != sized.base or any(
            member.bounds or not checkable(member) for member in sized.members
        ):
            return False
        simple = sized.type.rank < 2 or not sized.array
        return not sized.bounds or (simple and not any(scope.rank(bound.value) for bound in sized.bounds))

    declarations = (statement.sized for statement in transformed if isinstance(statement, s.Declare))
    return all(map(checkable, declarations)) and not any(map(has_effects, s.find(transformed, s.Call)))


def without_constraints(body: s.Body) -> s.Body:
    return tuple(
        replace(item, sized=item.sized.local()) if isinstance(item, s.Declare) else item for item in body
    )


def as_locals(transformed: s.Body) -> s.Body:
    """The block without constraints, followed by the checks that Stan would make of its bounds."""
    checks: list[s.Statement] = []
    for item in transformed:
        for bound in item.sized.bounds if isinstance(item, s.Declare) else ():
            assert isinstance(item, s.Declare)
            if bound.keyword in ("lower", "upper"):
                function, holds = ("min", ">=") if bound.keyword == "lower" else ("max", "<=")
                value = f"{function}({item.name})" if item.sized.type.rank else item.name
                test = f"{value} {holds} {bound.value.above('<')}"
                checks += code(
                    f'if (!({test})) reject("{item.name} breaks its {bound.keyword} bound");', item.line
                )
    return (*without_constraints(transformed), *checks)


def without_effects(body: s.Body) -> s.Body:
    """The statements that compute variables, without those that add to the target."""

    def drop(statement: s.Statement) -> s.Body | None:
        adds = isinstance(statement, s.Sample | s.Increment)
        return () if adds or (isinstance(statement, s.Invoke) and has_effects(statement.call)) else None

    return s.expand(body, drop)


def jacobian_to_target(body: s.Body) -> s.Body:
    return s.expand(
        body, lambda item: (replace(item, jacobian=False),) if isinstance(item, s.Increment) else None
    )
