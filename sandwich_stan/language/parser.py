"""From Stan text to the syntax tree."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from lark import Token, Transformer, UnexpectedInput, v_args

from sandwich_stan.errors import ProgramError
from sandwich_stan.language import syntax as s
from sandwich_stan.language.grammar import stan_parser
from sandwich_stan.language.types import Type

Program = dict[str, s.Body]  # Each block's statements, by the block's name; empty where it is absent.


def _flat(groups: Any) -> s.Body:
    return tuple(statement for group in groups for statement in group)


def _body(group: s.Body | None) -> s.Body:
    """The statements under an `if` or a loop, without their braces."""
    if group and len(group) == 1 and isinstance(group[0], s.Block) and not group[0].profile:
        return group[0].body
    return group or ()


def _statement(method: Any) -> Any:
    """Makes a rule give a tuple of statements, each with the line on which the rule starts."""

    def build(self: Any, meta: Any, parts: list[Any]) -> s.Body:
        made = method(self, *parts)
        return tuple(replace(item, line=meta.line) for item in (made if isinstance(made, list) else [made]))

    return v_args(meta=True, inline=False)(build)


@v_args(inline=True)
class _Builder(Transformer[Token, Any]):
    def program(self, *sections: tuple[str, s.Body]) -> Program:
        return defaultdict(tuple, sections)

    def statements(self, *groups: s.Body) -> s.Body:
        return _flat(groups)

    def functions(self, *groups: s.Body) -> tuple[str, s.Body]:
        return "functions", _flat(groups)

    def section(self, *parts: Any) -> tuple[str, s.Body]:
        words = [part for part in parts if isinstance(part, Token)]
        return " ".join(words), _flat(parts[len(words) :])

    @_statement
    def function(self, returns: Type, name: Token, arguments: Any, body: s.Body) -> s.Function:
        data_only, types, names = zip(*arguments, strict=True) if arguments else ((), (), ())
        return s.Function(returns, str(name), names, types, data_only, _body(body) if body else None)

    def argument(self, data: Token | None, kind: Type, name: Token) -> tuple[bool, Type, str]:
        return data is not None, kind, str(name)

    def unsized(self, commas: tuple[Token, ...] | None, base: Any) -> Type:
        dimensions = 0 if commas is None else len(commas) + 1
        return Type(str(base), dimensions) if isinstance(base, Token) else Type("tuple", dimensions, base)

    def sized(self, array: Any, element: s.Sized) -> s.Sized:
        return replace(element, array=array or ())

    def sized_base(self, base: Token, bounds: Any, sizes: Any) -> s.Sized:
        return s.Sized(str(base), sizes or (), (), bounds or ())

    def sized_tuple(self, *members: s.Sized) -> s.Sized:
        return s.Sized("tuple", members=members)

    def bound(self, keyword: Token, value: s.Expression) -> s.Bound:
        return s.Bound(str(keyword), value)

    def expressions(self, *items: Any) -> tuple[Any, ...]:
        return items

    arguments = unsized_array = unsized_tuple = bounds = declarator = expressions

    @_statement
    def declare(self, sized: s.Sized, *declarators: Any) -> list[s.Declare]:
        return [s.Declare(sized, str(name), value) for name, value in declarators]

    @_statement
    def assign(self, target: s.Expression, value: s.Expression) -> s.Assign:
        return s.Assign(target, "=", value)

    @_statement
    def update(self, target: s.Expression, operator: Token, value: s.Expression) -> s.Statement:
        if str(target) in ("target", "jacobian"):
            return s.Increment(value, jacobian=str(target) == "jacobian")
        return s.Assign(target, str(operator), value)

    @_statement
    def sample(self, variate: s.Expression, name: Token, arguments: Any, truncation: Any) -> s.Sample:
        return s.Sample(variate, str(name), arguments or (), truncation)

    def truncation(self, _: Token, lower: Any, upper: Any) -> s.Span | None:
        return s.Span(lower, upper) if lower or upper else None

    @_statement
    def invoke(self, call: s.Call) -> s.Invoke:
        return s.Invoke(call)

    @_statement
    def branch(self, condition: s.Expression, then: s.Body, otherwise: s.Body | None) -> s.If:
        return s.If(condition, _body(then), _body(otherwise))

    @_statement
    def count(self, name: Token, first: s.Expression, last: s.Expression, body: s.Body) -> s.For:
        return s.For(str(name), s.Span(first, last), _body(body))

    @_statement
    def each(self, name: Token, container: s.Expression, body: s.Body) -> s.For:
        return s.For(str(name), container, _body(body))

    @_statement
    def repeat(self, condition: s.Expression, body: s.Body) -> s.While:
        return s.While(condition, _body(body))

    @_statement
    def profile(self, label: Token, *groups: s.Body) -> s.Block:
        return s.Block(_flat(groups), str(label))

    @_statement
    def block(self, *groups: s.Body) -> s.Block:
        return s.Block(_flat(groups))

    @_statement
    def leave(self, value: s.Expression | None) -> s.Return:
        return s.Return(value)

    @_statement
    def jump(self, word: Token) -> s.Verbatim:
        return s.Verbatim(f"{word};")

    def nothing(self) -> s.Body:
        return ()

    def ternary(self, *parts: s.Expression) -> s.Ternary:
        return s.Ternary(*parts)

    def binary(self, left: s.Expression, operator: Token, right: s.Expression) -> s.Binary:
        return s.Binary(str(operator), left, right)

    def unary(self, operator: Token, operand: s.Expression) -> s.Unary:
        return s.Unary(str(operator), operand)

    def transpose(self, operand: s.Expression) -> s.Unary:
        return s.Unary("'", operand)

    def indexed(self, base: s.Expression, *indices: s.Expression) -> s.Index:
        return s.Index(base, indices)

    def member(self, base: s.Expression, position: Token) -> s.Member:
        return s.Member(base, int(position[1:]))

    def span(self, *ends: s.Expression | None) -> s.Span:
        return s.Span(*ends)

    everything = span

    def name(self, token: Token) -> s.Name:
        return s.Name(str(token))

    def literal(self, token: Token) -> s.Literal:
        return s.Literal(str(token))

    def call(self, name: Token, arguments: Any) -> s.Call:
        return s.Call(str(name), arguments or ())

    def conditional_call(self, name: Token, variate: s.Expression, arguments: Any) -> s.Call:
        return s.Call(str(name), (variate, *(arguments or ())), conditional=True)

    def tuple_of(self, first: s.Expression, rest: Any) -> s.Collection:
        return s.Collection("()", (first, *rest))

    def array_of(self, items: Any) -> s.Collection:
        return s.Collection("{}", items)

    def row_of(self, items: Any) -> s.Collection:
        return s.Collection("[]", items or ())


def parse(text: str) -> Program:
    """The tree of a program that stanc accepts."""
    try:
        program: Program = _Builder().transform(stan_parser().parse(text, start="program"))
    except UnexpectedInput as problem:
        raise ProgramError(
            f"sandwich_stan cannot read the syntax on line {problem.line}, although stanc accepts it:\n"
            f"{problem.get_context(text)}Write that statement in another way."
        ) from problem
    if any(node.name == "jacobian" for body in program.values() for node in s.find(body, s.Declare)):
        # In a program with a variable of that name, `jacobian +=` is an ordinary assignment.
        def restore(node: s.Node) -> s.Node:
            if isinstance(node, s.Increment) and node.jacobian:
                return s.Assign(s.Name("jacobian"), "+=", node.value, line=node.line)
            return node

        program.update({name: s.rewrite(body, restore) for name, body in program.items()})
    return program


def code(text: str, line: int = 0) -> s.Body:
    """Statements for the derived program, written as text and credited to one line of the user's."""
    return on_line(_Builder().transform(stan_parser().parse(text, start="statements")), line)


def on_line(body: s.Body, line: int) -> s.Body:
    return s.rewrite(body, lambda node: replace(node, line=line) if isinstance(node, s.Statement) else node)
