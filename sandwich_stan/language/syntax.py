"""The syntax tree of a Stan program, and generic ways to walk and rewrite it.

Nodes are frozen and compare by identity. `str(expression)` is valid Stan.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from sandwich_stan.language.types import Type

PREFIX = "sandwich_"  # Of every name that the derived program adds.

_LEVELS = ["?", "||", "&&", "== !=", "< <= > >=", "+ -", "* / % .* ./", "\\ %/%", "sign", "^ .^", "atom"]
_PRECEDENCE = {operator: level for level, group in enumerate(_LEVELS) for operator in group.split()}


@dataclass(frozen=True, eq=False)
class Node:
    pass


@dataclass(frozen=True, eq=False)
class Expression(Node):
    @property
    def precedence(self) -> int:
        return _PRECEDENCE["atom"]

    def above(self, operator: str) -> str:
        """This expression's text, in brackets unless it binds more tightly than `operator`."""
        return str(self) if self.precedence > _PRECEDENCE[operator] else f"({self})"


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


@dataclass(frozen=True, eq=False)
class Name(Expression):
    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Literal(Expression):
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class Call(Expression):
    function: str
    arguments: tuple[Expression, ...]
    conditional: bool = False  # Written with a bar after the first argument.

    def __str__(self) -> str:
        if self.conditional:
            return f"{self.function}({self.arguments[0]} | {listed(self.arguments[1:])})"
        return f"{self.function}({listed(self.arguments)})"


@dataclass(frozen=True, eq=False)
class Span(Expression):
    """An index such as `2:T` or `:`."""

    first: Expression | None = None
    last: Expression | None = None

    def __str__(self) -> str:
        return ":".join("" if end is None else end.above("?") for end in (self.first, self.last))


@dataclass(frozen=True, eq=False)
class Index(Expression):
    base: Expression
    indices: tuple[Expression, ...]

    def __str__(self) -> str:
        base = (
            f"({self.base})" if isinstance(self.base, Unary) else self.base.above("^")
        )  # Stan has no `a'[i]`.
        return f"{base}[{listed(self.indices)}]"


@dataclass(frozen=True, eq=False)
class Member(Expression):
    base: Expression
    position: int

    def __str__(self) -> str:
        return f"{self.base.above('^')}.{self.position}"


@dataclass(frozen=True, eq=False)
class Unary(Expression):
    operator: str  # The transposition mark, or a sign.
    operand: Expression

    @property
    def precedence(self) -> int:
        return _PRECEDENCE["atom" if self.operator == "'" else "sign"]

    def __str__(self) -> str:
        if self.operator == "'":
            return f"{self.operand.above('^')}'"
        return f"{self.operator}{self.operand.above('sign')}"


@dataclass(frozen=True, eq=False)
class Binary(Expression):
    operator: str
    left: Expression
    right: Expression

    @property
    def precedence(self) -> int:
        return _PRECEDENCE[self.operator]

    def __str__(self) -> str:
        chains = self.left.precedence == self.precedence != _PRECEDENCE["^"]
        left = str(self.left) if chains else self.left.above(self.operator)
        return f"{left} {self.operator} {self.right.above(self.operator)}"


@dataclass(frozen=True, eq=False)
class Ternary(Expression):
    condition: Expression
    then: Expression
    otherwise: Expression

    @property
    def precedence(self) -> int:
        return _PRECEDENCE["?"]

    def __str__(self) -> str:
        return f"{self.condition.above('?')} ? {self.then.above('?')} : {self.otherwise.above('?')}"


@dataclass(frozen=True, eq=False)
class Collection(Expression):
    brackets: str  # "{}" for an array, "[]" for a row vector or matrix, "()" for a tuple.
    items: tuple[Expression, ...]

    def __str__(self) -> str:
        return f"{self.brackets[0]}{listed(self.items)}{self.brackets[1]}"


@dataclass(frozen=True, eq=False)
class Bound(Node):
    keyword: str  # lower, upper, offset or multiplier
    value: Expression


@dataclass(frozen=True, eq=False)
class Sized(Node):
    """A type as a declaration writes it."""

    base: str
    sizes: tuple[Expression, ...] = ()
    array: tuple[Expression, ...] = ()
    bounds: tuple[Bound, ...] = ()
    members: tuple[Sized, ...] = ()

    def local(self) -> Sized:
        """The same shape without constraints, as a local variable needs it."""
        base, sizes = self.base, self.sizes
        if base in ("simplex", "unit_vector", "ordered", "positive_ordered", "sum_to_zero_vector"):
            base = "vector"
        elif base.startswith("cholesky") or (base.endswith("_matrix") and base != "complex_matrix"):
            base, sizes = "matrix", (sizes[0], sizes[-1])
        return Sized(base, sizes, self.array, (), tuple(member.local() for member in self.members))

    @property
    def type(self) -> Type:
        return Type(self.local().base, len(self.array), tuple(member.type for member in self.members))

    @property
    def shape(self) -> tuple[Expression, ...]:
        return self.array + self.local().sizes

    def __str__(self) -> str:
        text = f"tuple({listed(self.members)})" if self.members else self.base
        if self.bounds:
            text += f"<{listed(f'{bound.keyword}=' + bound.value.above('<') for bound in self.bounds)}>"
        if self.sizes:
            text += f"[{listed(self.sizes)}]"
        return f"array[{listed(self.array)}] {text}" if self.array else text


@dataclass(frozen=True, eq=False)
class Statement(Node):
    line: int = field(default=0, kw_only=True)  # In the source with its includes; 0 for added code.


Body = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Declare(Statement):
    sized: Sized
    name: str
    value: Expression | None = None


@dataclass(frozen=True, eq=False)
class Assign(Statement):
    target: Expression
    operator: str
    value: Expression


@dataclass(frozen=True, eq=False)
class Sample(Statement):
    variate: Expression
    distribution: str
    arguments: tuple[Expression, ...]
    truncation: Span | None = None


@dataclass(frozen=True, eq=False)
class Increment(Statement):
    """`target += value`, or `jacobian += value`."""

    value: Expression
    jacobian: bool = False


@dataclass(frozen=True, eq=False)
class Term(Statement):
    """One summand of the target, `factor * core`. A core that is a container stands for its sum."""

    core: Expression
    factor: Expression | None = None
    truncation: Span | None = None
    jacobian: bool = False
    via: tuple[int, ...] = ()  # The lines that carry it to the target: calls, and `target += total`.


@dataclass(frozen=True, eq=False)
class Invoke(Statement):
    call: Call


@dataclass(frozen=True, eq=False)
class If(Statement):
    condition: Expression
    body: Body
    otherwise: Body = ()


@dataclass(frozen=True, eq=False)
class For(Statement):
    variable: str
    over: Expression  # A Span, or a container.
    body: Body


@dataclass(frozen=True, eq=False)
class While(Statement):
    condition: Expression
    body: Body


@dataclass(frozen=True, eq=False)
class Block(Statement):
    body: Body
    profile: str = ""


@dataclass(frozen=True, eq=False)
class Return(Statement):
    value: Expression | None


@dataclass(frozen=True, eq=False)
class Verbatim(Statement):
    """`break;`, `continue;` or a comment."""

    text: str


@dataclass(frozen=True, eq=False)
class Function(Statement):
    returns: Type
    name: str
    names: tuple[str, ...]
    types: tuple[Type, ...]
    data_only: tuple[bool, ...]
    body: Body | None  # None where only the signature is declared.


Tree = TypeVar("Tree", bound=Node | tuple[Any, ...])
Kind = TypeVar("Kind", bound=Node)


def children(tree: Node | tuple[Any, ...]) -> Iterator[Node]:
    for part in tree if isinstance(tree, tuple) else vars(tree).values():
        if isinstance(part, Node):
            yield part
        elif isinstance(part, tuple):
            yield from children(part)


def find(tree: Node | tuple[Any, ...], kind: type[Kind]) -> Iterator[Kind]:
    """Every node of one kind, in source order, parents first."""
    stack = list(children(tree))[::-1] if isinstance(tree, tuple) else [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, kind):
            yield node
        stack.extend(list(children(node))[::-1])


def names_in(tree: Node | tuple[Any, ...]) -> set[str]:
    return {node.name for node in find(tree, Name)}


def rewrite(tree: Tree, change: Callable[[Any], Node]) -> Tree:
    """A copy with `change` applied to every node, children first."""

    def visit(part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple(map(visit, part))
        if not isinstance(part, Node):
            return part
        return change(replace(part, **{item.name: visit(getattr(part, item.name)) for item in fields(part)}))

    return visit(tree)


def substitute(tree: Tree, values: Mapping[str, Expression]) -> Tree:
    return rewrite(tree, lambda node: values.get(node.name, node) if isinstance(node, Name) else node)


def with_bodies(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    """The statement with `change` applied to each body that it directly holds."""
    if isinstance(statement, If):
        return replace(statement, body=change(statement.body), otherwise=change(statement.otherwise))
    if isinstance(statement, For | While | Block):
        return replace(statement, body=change(statement.body))
    return statement


def expand(body: Body, change: Callable[[Statement], Iterable[Statement] | None]) -> Body:
    """Replace statements at any depth. Where `change` gives None, keep the statement and look inside."""
    result: list[Statement] = []
    for statement in body:
        changed = change(statement)
        if changed is None:
            changed = [with_bodies(statement, lambda inner: expand(inner, change))]
        result.extend(changed)
    return tuple(result)


def nested(body: Body, around: Body = ()) -> Iterator[tuple[Statement, Body]]:
    """Every statement, with the statements that enclose it, outermost first."""
    for statement in body:
        yield statement, around
        inner = getattr(statement, "body", ()) + getattr(statement, "otherwise", ())
        yield from nested(inner, (*around, statement))


def written(statement: Statement) -> list[str]:
    """The variables that a declaration or an assignment sets."""

    def roots(target: Expression) -> list[str]:
        if isinstance(target, Index | Member):
            return roots(target.base)
        if isinstance(target, Collection):
            return [name for item in target.items for name in roots(item)]
        return [str(target)]

    if isinstance(statement, Declare):
        return [statement.name]
    return roots(statement.target) if isinstance(statement, Assign) else []
