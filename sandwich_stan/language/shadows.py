"""Makes the derived program track which outcome each value belongs to.

Every element of every outcome has a *slot*, a number that grows with its row. Each variable that reads an
outcome gets a *shadow*: an integer array of the same shape that holds slots. Indexing, slicing and
assignment are repeated on the shadows, so the mapping is exact whatever the data. Where values meet, the
later slot wins: a term belongs to the row that it models, not to the lags that it reads.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.flow import SIZE_FUNCTIONS, Flow, guard_of

NO_ROW = s.Literal("1")  # The first slot is for values that read no outcome.


@dataclass(frozen=True)
class Shadow:
    slots: s.Expression
    rank: int  # That of the value, or 0 where all its elements have one slot.
    whole: bool = False  # It runs over a whole container, not over one row's or one group's part.
    pooled: bool = False  # Many rows were reduced to make it.


def shadow_name(name: str) -> str:
    return f"{s.PREFIX}slot_{name}"


def helper(name: str, *arguments: s.Expression) -> s.Call:
    return s.Call(s.PREFIX + name, arguments)


def _repeated(slot: s.Expression, sizes: Sequence[s.Expression]) -> s.Expression:
    return reduce(lambda inner, size: s.Call("rep_array", (inner, size)), reversed(sizes), slot)


def latest(shadow: Shadow) -> Shadow:
    if not shadow.rank:
        return shadow
    return Shadow(helper("latest", shadow.slots), 0, pooled=shadow.pooled or shadow.whole)


def combine(shadows: Iterable[Shadow | None], rank: int = 0) -> Shadow | None:
    """The later slot, element by element, for a value of this rank."""
    fitted = (shadow if shadow.rank == rank else latest(shadow) for shadow in shadows if shadow)
    ordered = sorted(
        {str(shadow.slots): shadow for shadow in fitted}.values(), key=lambda shadow: -shadow.rank
    )

    def later(a: Shadow, b: Shadow) -> Shadow:
        slots = helper("later", a.slots, b.slots) if a.rank else s.Call("max", (a.slots, b.slots))
        return Shadow(slots, a.rank, a.whole or b.whole, a.pooled or b.pooled)

    return reduce(later, ordered) if ordered else None


class Tracer:
    def __init__(self, flow: Flow, outcomes: Iterable[str]) -> None:
        self.flow, self.scope, self.outcomes = flow, flow.scope, list(outcomes)
        self.row_sizes = set(map(flow.length_text, self.outcomes))
        self.traced = set(self.outcomes) | {
            name
            for name in list(flow.values)
            if not flow.is_summary(s.Name(name)) and flow.reads(s.Name(name), self.outcomes)
        }
        self.pooled: set[str] = set()  # Variables that hold a reduction of many rows; `annotate` finds them.

    def trace(self, value: s.Expression | None) -> Shadow | None:
        if value is None or not s.names_in(value) & self.traced or self.flow.is_summary(value):
            return None
        rank = self.scope.rank(value)
        match value:
            case s.Name(name):
                return Shadow(s.Name(shadow_name(name)), rank, self._is_whole(name), name in self.pooled)
            case s.Index(base, indices):
                return self._index(self.trace(base), indices, rank)
            case s.Unary("'", operand) if rank == 2:
                return self._map(operand, 2, lambda slots: helper("transposed", slots))
            case s.Binary("&&" | "||" as operator, left, right):
                # The right side's indices may be valid only when Stan evaluates it.
                first, both = self.trace(left), combine([self.trace(left), self.trace(right)])
                return self._choose(left, *((both, first) if operator == "&&" else (first, both)), 0)
            case s.Ternary(condition, then, otherwise):
                chosen = self._choose(condition, self.trace(then), self.trace(otherwise), rank)
                return combine([chosen, self.trace(condition)], rank)
            case s.Binary("*", left, right) if self.scope.rank(left) and self.scope.rank(right):
                rows = self._map(left, rank, lambda slots: helper("by_row", slots)) if rank == 1 else None
                by_row = rows if rows and self.scope.rank(left) == 2 else combine([self.trace(left)])
                return combine([by_row, combine([self.trace(right)])], rank)
            case s.Binary("\\" | "/", left, right) if self.scope.rank(right) == 2 or value.operator == "\\":
                return combine([self.trace(left), self.trace(right)])
            case s.Unary() | s.Binary():
                return combine(self._parts(value), rank)
            case s.Call():
                return self._call(value, rank)
        return combine(self._parts(value))

    def _is_whole(self, name: str) -> bool:
        """Whether a variable spans the rows, unlike the scratch space that a loop fills anew for each."""
        flow = self.flow
        sides = set(map(flow.size_text, self.scope.declared[name].shape))
        scratch = name in flow.declared_in_loop or (name in flow.set_in_loop and not sides & self.row_sizes)
        return bool(sides) and not scratch

    def _parts(self, value: s.Expression) -> list[Shadow | None]:
        return [self.trace(part) for part in s.children(value) if isinstance(part, s.Expression)]

    def _map(
        self, value: s.Expression, rank: int, change: Callable[[s.Expression], s.Expression]
    ) -> Shadow | None:
        shadow = self.trace(value)
        return replace(shadow, slots=change(shadow.slots), rank=rank) if shadow and shadow.rank else shadow

    def _choose(self, test: s.Expression, a: Shadow | None, b: Shadow | None, rank: int) -> Shadow | None:
        if a is None and b is None:
            return None
        a, b = a or Shadow(NO_ROW, 0), b or Shadow(NO_ROW, 0)
        if not a.rank == b.rank == rank:
            a, b = latest(a), latest(b)
        return Shadow(s.Ternary(test, a.slots, b.slots), a.rank, a.whole or b.whole, a.pooled or b.pooled)

    def _index(self, base: Shadow | None, indices: tuple[s.Expression, ...], rank: int) -> Shadow | None:
        if base is None:
            # The outcome picks a value, as in `log_theta[y]`. Only a first index keeps its elements apart.
            first, *others = map(self.trace, indices)
            return combine([first, combine(others)], rank)
        if not base.rank:
            return base
        rows = indices[0]
        few = isinstance(rows, s.Span) and isinstance(rows.last, s.Literal)  # Such as a series' start.
        whole = self.scope.is_multiple(rows) and not few and all(map(self.flow.is_fixed, s.names_in(rows)))
        return Shadow(s.Index(base.slots, indices), rank, base.whole and whole, base.pooled)

    def _call(self, call: s.Call, rank: int) -> Shadow | None:
        function, (first, *rest) = call.function, call.arguments
        if function in SIZE_FUNCTIONS:
            return None
        if densities.is_probability(call) and (variate := self.trace(first)):
            return latest(variate)
        if self.scope.overload(call):
            return combine(self._parts(call))

        def run(start: s.Expression, count: s.Expression) -> s.Span:
            return s.Span(start, s.Binary("-", s.Binary("+", start, count), s.Literal("1")))

        match function, rest:
            case "segment", [start, count]:
                return self._index(self.trace(first), (run(start, count),), rank)
            case "col", [column]:
                return self._index(self.trace(first), (s.Span(), column), rank)
            case "row", [row]:
                return self._index(self.trace(first), (row,), rank)
            case "sub_col", [row, column, count]:
                return self._index(self.trace(first), (run(row, count), column), rank)
            case "sub_row", [row, column, count]:
                return self._index(self.trace(first), (row, run(column, count)), rank)
            case "block", [row, column, rows, columns]:
                return self._index(self.trace(first), (run(row, rows), run(column, columns)), rank)
            case "head" | "tail" | "reverse", _:
                return self._map(first, rank, lambda slots: s.Call(function, (slots, *rest)))
            case "transpose", []:
                return self.trace(s.Unary("'", first))
            case "to_vector" | "to_row_vector" | "to_array_1d" | "to_matrix" | "to_array_2d", []:
                if self.scope.rank(first) == rank:
                    return self.trace(first)
                if rank == 1:  # A matrix is read by columns, and an array by rows.
                    turned = s.Unary("'", first) if self.scope.type_of(first).base == "matrix" else first
                    return self._map(turned, 1, lambda slots: s.Call("to_array_1d", (slots,)))
            case "rows_dot_product" | "rows_dot_self", _ if self.scope.rank(first) == 2:
                each = (self._map(part, 1, lambda slots: helper("by_row", slots)) for part in call.arguments)
                return combine(each, 1)
            case "append_row" | "append_col" | "append_array", _ if rank == 1:
                parts = [(part, self.trace(part) or Shadow(NO_ROW, 0)) for part in call.arguments]
                arrays = (
                    x.slots if x.rank else _repeated(x.slots, [s.Call("size", (part,))]) for part, x in parts
                )
                return Shadow(s.Call("append_array", tuple(arrays)), 1, True, any(x.pooled for _, x in parts))
        return combine(self._parts(call), rank if self.scope.builtins.is_scalar_function(function) else 0)

    def annotate(
        self,
        body: s.Body,
        on_term: Callable[[s.Term, Shadow | None], s.Body] = lambda term, steering: (),
        steering: Shadow | None = None,
    ) -> s.Body:
        """The body with its shadows. `on_term` replaces each term, given the slot of the branch it is in."""
        result: list[s.Statement] = []
        for statement in body:
            if isinstance(statement, s.Term):
                result += on_term(statement, steering)
                continue
            result += self._shadow_statements(statement, steering)
            guard = None if isinstance(statement, s.While) else combine([self.trace(guard_of(statement))])
            inner, opening = steering, []
            if guard and (slot := combine([guard, steering])):
                name = self.scope.fresh(f"{s.PREFIX}branch", s.Sized("int"))
                opening = [s.Declare(s.Sized("int"), name, slot.slots, line=statement.line)]
                inner = replace(slot, slots=s.Name(name))
            changed = s.with_bodies(statement, lambda part, inner=inner: self.annotate(part, on_term, inner))  # type: ignore[misc]
            result.append(s.Block((*opening, changed), line=statement.line) if opening else changed)
        return tuple(result)

    def _shadow_statements(self, statement: s.Statement, steering: Shadow | None) -> list[s.Statement]:
        names = [name for name in s.written(statement) if name in self.traced and name not in self.outcomes]
        result: list[s.Statement] = []
        for name in names:
            assert isinstance(statement, s.Declare | s.Assign)
            target: s.Expression = s.Name(name)
            if isinstance(statement, s.Declare):
                shape = statement.sized.shape
                result.append(
                    s.Declare(s.Sized("int", array=shape), shadow_name(name), _repeated(NO_ROW, shape))
                )
            elif not isinstance(statement.target, s.Collection):
                target = statement.target
                for member in s.find(target, s.Member):  # A tuple has one slot for all its members.
                    target = member.base
            if statement.value is None:
                continue
            rank, slots = self.scope.rank(target), _shadow_of_target(target)
            adds = isinstance(statement, s.Assign) and (
                statement.operator != "=" or target is not statement.target
            )
            value = self.trace(statement.value)
            if self.scope.rank(statement.value) != rank:
                value = combine([value])
            new = combine([value, steering, Shadow(slots, rank) if adds else None], rank) or Shadow(NO_ROW, 0)
            if new.pooled:
                self.pooled.add(name)
            result.append(
                s.Assign(slots, "=", new.slots if new.rank == rank else helper("fill", slots, new.slots))
            )
        return [replace(item, line=statement.line) for item in result]


def _shadow_of_target(target: s.Expression) -> s.Expression:
    if isinstance(target, s.Index):
        return s.Index(_shadow_of_target(target.base), target.indices)
    return s.Name(shadow_name(str(target)))
