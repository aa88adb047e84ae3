"""Recognises a spatial lag: a sum over other rows' outcomes that, unlike a time lag, runs both ways."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.flow import Flow, loops_in


@dataclass(frozen=True)
class Lag:
    line: int  # Where it is computed.
    matrix: str = ""  # The data that hold its weights. If they are triangular, it is a time lag after all.


def _is_step(value: s.Node | None, operator: str) -> bool:
    return isinstance(value, s.Binary) and value.operator == operator


def _conditions(around: s.Body) -> tuple[s.Expression, ...]:
    return tuple(item.condition for item in around if isinstance(item, s.If))


def _total(statement: s.Declare | s.Assign) -> s.Expression | None:
    """What the statement adds to, if it does."""
    if isinstance(statement, s.Declare):
        return None
    carried = str(statement.target) in map(str, s.find(statement.value, s.Expression))
    return statement.target if carried or statement.operator != "=" else None


def _is_ordered(first: str, second: str, around: s.Body) -> bool:
    """Whether a loop's range or a comparison keeps one counter's row before the other's."""
    pair = {first, second}
    if any(loop.variable in pair and pair & s.names_in(loop.over) for loop in loops_in(around)):
        return True
    tests = s.find(_conditions(around), s.Binary)
    sides = ((s.names_in(test.left), s.names_in(test.right)) for test in tests if test.operator[0] in "<>")
    return any(pair & left and pair & right for left, right in sides)


class SpatialLags:
    """`flow` must follow every variable back to the `outcomes`."""

    def __init__(self, flow: Flow, outcomes: Collection[str]) -> None:
        self.flow, self.scope, self.outcomes = flow, flow.scope, outcomes
        self.row_sizes = set(map(flow.length_text, outcomes))
        self.found: dict[s.Node, Lag] = {}  # By the expression that computes each.
        for statement, around in s.nested(flow.body):
            value = statement.core if isinstance(statement, s.Term) else getattr(statement, "value", None)
            if value is None or not self._holds_outcomes(value):
                continue
            for node in s.find(value, s.Expression):
                if weights := self._weights_in_product(node):
                    self._note(node, statement.line, weights)
            if isinstance(statement, s.Declare | s.Assign):
                for index in self._picks(value):
                    if self._sums_all_rows(statement, index, around):
                        self._note(value, statement.line, self._matrices((value, *_conditions(around))))
                    elif self._sums_neighbours(statement, index, around) or self._reads_both_sides(value):
                        self._note(value, statement.line, [])

    def read_by(self, term: s.Term) -> Lag | None:
        """The lag that a term reads beside its own outcome. Alone, a fixed mixture of rows is the outcome."""
        flow = self.flow
        lags = [node for node in flow.reach(term, summaries=True) if node in self.found] if self.found else []
        if not lags:
            return None
        beside = flow.reach(term, steering=True, stop=self.found.__contains__)
        is_lagged = any(isinstance(node, s.Name) and node.name in self.outcomes for node in beside) or any(
            flow.parameters(part) and not self._holds_outcomes(part)
            for lag in lags
            for part in s.children(lag)
        )
        return self.found[lags[0]] if is_lagged else None

    def _note(self, node: s.Node, line: int, matrices: list[str]) -> None:
        if len(matrices) != 1:
            self.found[node] = Lag(line)
        elif not self._is_filled_one_way(matrices[0]):
            self.found[node] = Lag(line, matrices[0])

    def _holds_outcomes(self, value: s.Node) -> bool:
        """Whether outcomes give its values, and not only its indices."""
        return not set(self.flow.variables(value, summaries=True)).isdisjoint(self.outcomes)

    def _holds_rows(self, value: s.Expression) -> bool:
        """Whether it has the outcomes of several rows, other than a window on the past."""
        match value:
            case s.Index(_, (s.Span(_, s.Binary("-", s.Name(end))), *_)) if end in self.scope.counters:
                return False
            case s.Index(base, (first, *_)):
                return self.scope.is_multiple(first) and self._holds_rows(base)
            case s.Name(name):
                return self.flow.length_text(name) in self.row_sizes and self.flow.reads(value, self.outcomes)
        parts = (part for part in s.children(value) if isinstance(part, s.Expression))
        return bool(self.scope.rank(value)) and any(map(self._holds_rows, parts))

    def _matrices(self, values: Iterable[s.Expression]) -> list[str]:
        """Each use of a data matrix, where all are square."""
        flow, found = self.flow, []
        for node in (node for value in values for node in flow.reach(value, until_fixed=True)):
            if isinstance(node, s.Name) and flow.is_fixed(node.name) and not self._holds_outcomes(node):
                sides = list(map(flow.size_text, self.scope.declared[node.name].shape))
                if len(sides) > 1 and sides[-1] != sides[-2]:
                    return []
                found += [node.name] * (len(sides) > 1)
        return found

    def _is_filled_one_way(self, matrix: str) -> bool:
        """Whether transformed data sets elements on one side of its diagonal alone, as in a shift matrix."""
        one_sided = []
        for statement, around in s.nested(self.flow.body):
            if isinstance(statement, s.Assign | s.Declare) and matrix in s.written(statement):
                match getattr(statement, "target", None), statement.value:
                    case s.Index(_, (row, s.Binary("-", column, _))), _:
                        one_sided.append(str(row) == str(column))
                    case s.Index(_, (s.Name(row), s.Name(column))), _:
                        one_sided.append(_is_ordered(row, column, around))
                    case _, None | s.Call("rep_matrix", (s.Literal("0" | "0.0"), *_)):
                        pass
                    case _:
                        return False
        return one_sided == [True]

    def _weights_in_product(self, node: s.Expression) -> list[str]:
        """The matrices by which `W * y`, `dot_product(W[i], y)` or a function of both weights the rows."""
        flow, rank = self.flow, self.scope.rank
        match node:
            case s.Call("csr_matrix_times_vector", (rows, columns, *_, given)):
                is_square = flow.size_text(rows) == flow.size_text(columns)
                return [""] if is_square and self._holds_rows(given) else []
            case s.Binary("*" | "\\", left, right) if rank(left) < 2 or not self._holds_rows(left):
                parts: tuple[s.Expression, ...] = (left, right)  # But `Y * A` mixes a row's own columns.
            case s.Call("sum", (s.Binary(".*", left, right),)) if rank(left) == 1:
                parts = (left, right)
            case s.Call("dot_product" | "multiply" | "mdivide_left", parts):
                pass
            case s.Call(_, parts) if self.scope.overload(node) and not densities.is_probability(node):
                if self.row_sizes.isdisjoint(map(flow.length_text, self._matrices(parts))):
                    return []
            case _:
                return []
        weights = [part for part in parts if rank(part) and not self._holds_rows(part)]
        calls = (call for part in weights for call in flow.reach(part) if isinstance(call, s.Call))
        is_triangular = any("cholesky" in call.function for call in calls)
        return self._matrices(weights) if any(map(self._holds_rows, parts)) and not is_triangular else []

    def _uses(self, value: s.Expression) -> Iterator[s.Index]:
        uses = s.find(value, s.Index)
        return (use for use in uses if isinstance(use.base, s.Name) and self._holds_rows(use.base))

    def _picks(self, value: s.Expression) -> Iterator[s.Expression]:
        """The indices by which loops pick rows of an outcome."""
        for index in (use.indices[0] for use in self._uses(value)):
            definitions = self.flow.values.get(str(index), [])
            if str(index) in self.flow.declared_in_loop and len(definitions) == 1:
                index = definitions[0]
            if s.names_in(index) & self.scope.counters:
                yield index

    def _row_counters(self, around: s.Body) -> set[str]:
        return {loop.variable for loop in loops_in(around) if self.flow.runs_over(loop, self.row_sizes)}

    def _sums_all_rows(self, statement: s.Declare | s.Assign, index: s.Expression, around: s.Body) -> bool:
        """As `lag[i] += W[i, j] * y[j]` does."""
        rows, total = self._row_counters(around), _total(statement)
        if total is None or str(index) not in rows - s.names_in(total):
            return False
        return any(not _is_ordered(str(index), other, around) for other in rows - {str(index)})

    def _sums_neighbours(self, statement: s.Declare | s.Assign, index: s.Expression, around: s.Body) -> bool:
        """As `mean(y[listed[i]])`, `lag[i] += y[listed[i, k]]` and `lag[from[e]] += y[to[e]]` do."""
        flow, value, total = self.flow, statement.value, _total(statement)
        assert value is not None
        steps_back = isinstance(index, s.Index) and any(_is_step(part, "-") for part in index.indices)
        if not isinstance(index, s.Index | s.Call) or not flow.lists_in(index) or steps_back:
            return False
        if self.scope.rank(index):
            return bool(self._row_counters(around)) and not self.scope.rank(value)
        if total is None:
            return False
        if isinstance(total, s.Index) and flow.lists_in(total.indices) - flow.lists_in(index):
            return flow.length_text(str(total.base)) in self.row_sizes
        # Lags that have a coefficient each, `phi[k] * y[earlier[n, k]]`, are in time.
        coefficients = tuple(use.indices for use in s.find(value, s.Index) if flow.parameters(use.base))
        inner = {loop.variable for loop in loops_in(around)[1:]} - s.names_in((total, coefficients))
        return bool(self._row_counters(around) and inner & s.names_in(index))

    def _reads_both_sides(self, value: s.Expression) -> bool:
        """As `y[i - 1] + y[i + 1]` does. With `y[i]` or a parameter too, it is a difference or a residual."""
        steps = [index for index in self._picks(value) if isinstance(index, s.Binary)]
        before, after = ({str(step.left) for step in steps if step.operator == sign} for sign in "-+")
        own = any(all(isinstance(index, s.Name) for index in use.indices) for use in self._uses(value))
        return bool(before & after) and not own and not self.flow.parameters(value)
