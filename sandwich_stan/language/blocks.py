"""Moves a program's transformed parameters into local variables, so that sampling does not write them."""

from dataclasses import replace

from sandwich_stan.language import syntax as s
from sandwich_stan.language.parser import code
from sandwich_stan.language.scope import Scope


def _has_effects(call: s.Call) -> bool:
    return call.function.endswith(("_lp", "_jacobian"))


def _checkable(scope: Scope, sized: s.Sized) -> bool:
    """Whether `as_locals` can check all its constraints."""
    if sized.local().base != sized.base or any(
        part.bounds or not _checkable(scope, part) for part in sized.members
    ):
        return False
    simple = sized.type.rank < 2 or not sized.array
    return not sized.bounds or (simple and not any(scope.rank(bound.value) for bound in sized.bounds))


def can_move(scope: Scope, transformed: s.Body) -> bool:
    """Whether the block means the same inside the model block."""
    checked = all(_checkable(scope, item.sized) for item in transformed if isinstance(item, s.Declare))
    return checked and not any(map(_has_effects, s.find(transformed, s.Call)))


def without_constraints(body: s.Body) -> s.Body:
    return tuple(
        replace(item, sized=item.sized.local()) if isinstance(item, s.Declare) else item for item in body
    )


def as_locals(scope: Scope, body: s.Body) -> s.Body:
    """The block without constraints, followed by the checks that Stan would make of its bounds."""
    checks: list[s.Statement] = []
    for item in (item for item in body if isinstance(item, s.Declare) and _checkable(scope, item.sized)):
        for bound in item.sized.bounds:
            if bound.keyword in ("lower", "upper"):
                function, holds = ("min", ">=") if bound.keyword == "lower" else ("max", "<=")
                extreme = f"{function}({item.name})" if item.sized.shape else item.name
                test = f"{extreme} {holds} {bound.value.above('<')}"
                test = f"num_elements({item.name}) == 0 || {test}" if item.sized.shape else test
                checks += code(
                    f'if (!({test})) reject("{item.name} breaks its {bound.keyword} bound");', item.line
                )
    return (*without_constraints(body), *checks)


def without_effects(body: s.Body) -> s.Body:
    """The statements that compute variables, without those that add to the target."""

    def drop(statement: s.Statement) -> s.Body | None:
        adds = isinstance(statement, s.Sample | s.Increment)
        return () if adds or (isinstance(statement, s.Invoke) and _has_effects(statement.call)) else None

    return s.expand(body, drop)


def jacobian_to_target(body: s.Body) -> s.Body:
    return s.expand(
        body, lambda item: (replace(item, jacobian=False),) if isinstance(item, s.Increment) else None
    )
