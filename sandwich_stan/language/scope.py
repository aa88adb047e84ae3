"""Names and types. Every variable gets a name of its own, so that one table serves the whole program."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from itertools import count

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.parser import Program
from sandwich_stan.language.types import INT, REAL, VECTOR, Builtins, Type, best_overload

_TOP_LEVEL = ("data", "transformed data", "parameters", "transformed parameters", "generated quantities")
PASTED = "(pasted)"  # A key among the names of a function body that is being pasted into its caller.
_OPERATORS = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    ".*": "elt_multiply",
    "./": "elt_divide",
    "^": "pow",
    ".^": "pow",
    "\\": "mdivide_left",
}
# Functions that take a function are variadic, so stanc lists no signature for most. The first match counts.
_HIGHER_ORDER = {
    "ode_": Type("vector", 1),
    "dae": Type("vector", 1),
    "integrate_ode": Type("real", 2),
    "map_rect": VECTOR,
    "algebra_solver": VECTOR,
    "solve_": VECTOR,
}


class Scope:
    def __init__(self, program: Program, builtins: Builtins) -> None:
        self.builtins = builtins
        self.functions: dict[str, list[s.Function]] = {}
        self.declared: dict[str, s.Sized] = {}
        self.block: dict[str, str] = {}  # Of each variable that is visible outside its block.
        self.counters: set[str] = set()  # Loop variables.
        self._types: dict[s.Expression, Type] = {}
        for function in s.find(program["functions"], s.Function):
            overloads = self.functions.setdefault(function.name, [])
            overloads[:] = [other for other in overloads if other.types != function.types] + [function]
        for block in _TOP_LEVEL:
            for statement in program[block]:
                if isinstance(statement, s.Declare):
                    self.declared[statement.name], self.block[statement.name] = statement.sized, block

    def copy(self) -> "Scope":
        """A scope in which to try code out, without using up this one's names."""
        other = copy.copy(self)
        other.declared, other.counters = dict(self.declared), set(self.counters)
        return other

    def fresh(self, stem: str, sized: s.Sized | None = None) -> str:
        """Registers a variable, or a loop counter, under `stem` or the nearest name that is free."""
        names = (stem if number == 1 else f"{stem}_v{number}" for number in count(1))
        name = next(name for name in names if name not in self.declared and name not in self.functions)
        self.declared[name] = sized or s.Sized("int")
        if sized is None:
            self.counters.add(name)
        return name

    def localise(self, body: s.Body, names: Mapping[str, s.Expression] = {}, *, top: bool = False) -> s.Body:
        """Registers a body's variables, renaming those that clash, and makes every loop count.

        `names` replaces free variables. With `top`, the body's own declarations are registered already.
        """
        names, result = dict(names), list[s.Statement]()
        for statement in body:
            if isinstance(statement, s.For):
                result.append(self._localise_loop(statement, names))
            elif isinstance(statement, s.If | s.While):
                statement = replace(statement, condition=s.substitute(statement.condition, names))
                result.append(s.with_bodies(statement, lambda inner: self.localise(inner, names)))
            elif isinstance(statement, s.Block):
                result.append(s.Block(self.localise(statement.body, names), line=statement.line))
            else:
                statement = s.substitute(statement, names)
                if isinstance(statement, s.Declare) and not top:
                    name = self.fresh(statement.name, statement.sized)
                    names[statement.name] = s.Name(name)
                    statement = replace(statement, name=name)
                result.append(statement)
        return tuple(result)

    def _localise_loop(self, loop: s.For, names: Mapping[str, s.Expression]) -> s.For:
        over = s.substitute(loop.over, names)
        if isinstance(over, s.Span):
            # Loops may share a counter's name, but one pasted from a function must not hide its caller's.
            shared = loop.variable in self.counters and PASTED not in names
            counter = loop.variable if shared else self.fresh(loop.variable)
            body = self.localise(loop.body, {**names, loop.variable: s.Name(counter)})
            return s.For(counter, over, body, line=loop.line)
        if self.type_of(over) == Type("matrix"):
            over = s.Call("to_vector", (over,))
        counter = self.fresh(f"{s.PREFIX}each")
        body = self.localise(loop.body, {**names, loop.variable: s.Index(over, (s.Name(counter),))})
        return s.For(counter, s.Span(s.Literal("1"), s.Call("size", (over,))), body, line=loop.line)

    def overload(self, call: s.Call) -> s.Function | None:
        """The user's function that this call reaches, if any."""
        overloads = self.functions.get(densities.normalised_name(call.function))
        if not overloads:
            return None
        best = best_overload([*map(self.type_of, call.arguments)], [function.types for function in overloads])
        return None if best is None else overloads[best]

    def exists(self, function: str) -> bool:
        return function in self.functions or bool(self.builtins.overloads(function))

    def sized_like(self, value: s.Expression, kind: Type, first: s.Expression | None = None) -> s.Sized:
        """A declaration of type `kind` with the sizes of `value`, whose first size may be known already."""
        sizes: list[s.Expression] = [
            s.Index(s.Call("dims", (value,)), (s.Literal(str(axis + 1)),)) for axis in range(kind.rank)
        ]
        if first is not None or kind.rank == 1:
            sizes[0] = first or s.Call("size", (value,))
        return s.Sized(kind.base, tuple(sizes[kind.dimensions :]), tuple(sizes[: kind.dimensions]))

    def rank(self, value: s.Expression) -> int:
        return self.type_of(value).rank

    def declared_rank(self, name: str) -> int:
        return self.declared[name].type.rank

    def is_multiple(self, index: s.Expression) -> bool:
        return isinstance(index, s.Span) or self.rank(index) > 0

    def type_of(self, value: s.Expression) -> Type:
        if value not in self._types:
            self._types[value] = self._infer(value)
        return self._types[value]

    def _infer(self, value: s.Expression) -> Type:
        match value:
            case s.Name(name):
                return self.declared[name].type if name in self.declared else Type("function")
            case s.Literal(text):
                return (
                    INT if text.replace("_", "").isdigit() else Type("complex") if text[-1] == "i" else REAL
                )
            case s.Index(base, indices):
                return self.type_of(base).indexed([self.is_multiple(index) for index in indices])
            case s.Member(base, position):
                return self.type_of(base).members[position - 1]
            case s.Unary("'", operand):
                return self._builtin("transpose", operand)
            case s.Unary(operator, operand):
                return INT if operator == "!" else self.type_of(operand)
            case s.Binary("/", left, right) if self.type_of(right).base == "matrix":
                return self.type_of(left)
            case s.Binary(operator, left, right):
                return self._builtin(_OPERATORS[operator], left, right) if operator in _OPERATORS else INT
            case s.Ternary(_, then, otherwise):
                return self._common(then, otherwise)
            case s.Collection("()", items):
                return Type("tuple", 0, tuple(map(self.type_of, items)))
            case s.Collection("[]", items):
                return Type("matrix" if items and self.rank(items[0]) else "row_vector")
            case s.Collection(_, items):
                return replace(self._common(*items), dimensions=self.type_of(items[0]).dimensions + 1)
            case s.Call(function, arguments):
                if densities.is_probability(value):
                    return REAL
                if own := self.overload(value):
                    return own.returns
                if any(self.type_of(argument).base == "function" for argument in arguments):
                    return next(
                        (kind for key, kind in _HIGHER_ORDER.items() if function.startswith(key)), REAL
                    )
                return self._builtin(function, *arguments)
        return Type("int", 1)  # A span.

    def _builtin(self, function: str, *arguments: s.Expression) -> Type:
        # A wrong guess here cannot pass unnoticed: stanc checks the derived program's types.
        return self.builtins.returns(function, [*map(self.type_of, arguments)]) or REAL

    def _common(self, *values: s.Expression) -> Type:
        kinds = [*map(self.type_of, values)]
        return min(kinds, key=lambda wanted: sum(kind.promotions_to(wanted) for kind in kinds))
