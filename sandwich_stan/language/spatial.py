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


def _offset(index: s.Expression) -> tuple[str, int]:
    """The base and the step of `t - 1`."""
    match index:
        case s.Binary("+" | "-" as sign, base, s.Literal(step)) if step.isdigit():
            return str(base), int(sign + step)
        case s.Binary("-", base, _):
            return str(base), -1
    return str(index), 0


def _steps_both_ways(values: Iterable[s.Expression]) -> set[str]:
    """The names that have both a step back and a step forward, as `i` has in `i - k` and `i + k`."""
    steps = [step for step in s.find(tuple(values), s.Binary) if isinstance(step.left, s.Name)]
    before, after = ({str(step.left) for step in steps if step.operator == sign} for sign in "-+")
    return before & after


def _conditions(around: s.Body) -> tuple[s.Expression, ...]:
    return tuple(item.condition for item in around if isinstance(item, s.If))


def _total(statement: s.Declare | s.Assign) -> s.Expression | None:
    """What the statement adds to, if it does."""
    if isinstance(statement, s.Declare):
        return None
    carried = str(statement.target) in map(str, s.find(statement.value, s.Expression))
    return statement.target if carried or statement.operator != "=" else None


def _gates(value: s.Expression | None) -> list[s.Expression]:
    """The tests that make a value zero, as in `(j < t) * y[j]` and `j < t ? y[j] : 0`."""
    match value:
        case s.Ternary(test, _, s.Literal("0" | "0.0")) | s.Ternary(test, s.Literal("0" | "0.0"), _):
            return [test]
        case s.Binary("*", left, right):
            return _gates(left) + _gates(right)
        case s.Binary("<" | "<=" | ">" | ">=" | "=="):
            return [value]
    return []


class SpatialLags:
    """`flow` must follow every variable back to the `outcomes`."""

    def __init__(self, flow: Flow, outcomes: Collection[str]) -> None:
        self.flow, self.scope, self.outcomes = flow, flow.scope, outcomes
        self.row_sizes = set(map(flow.length_text, outcomes))
        self.found: dict[s.Node, Lag] = {}  # By the expression that computes each.
        # By loop and variable, the index and conditions of the first sum over rows.
        self.ways: dict[tuple[s.Statement, str], tuple[str, str]] = {}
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
                if groups := self._groups_summed(statement, value, around):
                    self._note_group_totals(value, groups, statement.line, loops_in(around)[0])

    def read_by(self, term: s.Term) -> Lag | None:
        """The lag that a term reads beside its own outcome. Alone, a fixed mixture of rows is the outcome."""
        flow = self.flow
        nodes = flow.reach(term, summaries=True, stop=self._is_one_number) if self.found else ()
        lags = [node for node in nodes if node in self.found]
        if not lags:
            return None
        beside = flow.reach(term, steering=True, stop=self.found.__contains__)
        is_lagged = any(isinstance(node, s.Name) and node.name in self.outcomes for node in beside) or any(
            flow.parameters(part) and not self._holds_outcomes(part)
            for lag in lags
            for part in s.children(lag)
        )
        return self.found[lags[0]] if is_lagged else None

    def _is_one_number(self, node: s.Node) -> bool:
        """Whether all rows share it, as they do the scale `sd(y - H * y)`."""
        flow = self.flow
        if not isinstance(node, s.Name | s.Call) or not all(map(flow.is_fixed, s.names_in(node))):
            return False
        moving = s.names_in(node) & flow.set_in_loop
        return not self.scope.rank(node) and all(map(self.scope.declared_rank, moving))

    def _groups_summed(
        self, statement: s.Declare | s.Assign, value: s.Expression, around: s.Body
    ) -> set[str]:
        """The `g` of `total[g[n]] += y[n]`, or of `if (g[n] == j) total[j] += y[n]`, over all rows."""
        rows = self._row_counters(around).intersection(map(str, self._picks(value)))
        match _total(statement) if rows and not any(s.find(value, s.Call)) else None, _conditions(around):
            case s.Index(_, (group,)), ():
                return self.flow.lists_in(group)
            case s.Index(_, (s.Name(group),)), (s.Binary("==") as test,) if group in s.names_in(test) - rows:
                return self.flow.lists_in(test)
        return set()

    def _note_group_totals(self, added: s.Expression, groups: set[str], line: int, loop: s.For) -> None:
        """Notes each `total[g]` outside the loop that sums it, unless it only centres or scales `y`."""
        flow, exempt = self.flow, set(s.find(loop, s.Node))
        for node in s.find(flow.body, s.Binary):
            if node.operator in ("-", "/", "./") and not flow.parameters(node.right):
                exempt.update(flow.reach(node.right) if self._holds_outcomes(node.left) else ())
        for use in s.find(flow.body, s.Index):
            is_own = str(getattr(use.indices[0], "base", use.indices[0])) in groups and use not in exempt
            if is_own and added in flow.reach(use.base, stop=lambda node: isinstance(node, s.Call)):
                self.found[use] = Lag(line)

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

    def _local(self, value: s.Expression) -> s.Expression:
        """What a loop's own variable is set to. Anything else stands for itself."""
        definitions = self.flow.values.get(str(value), [])
        return definitions[0] if str(value) in self.flow.declared_in_loop and len(definitions) == 1 else value

    def _is_ordered(self, pair: set[str], value: s.Expression | None, around: s.Body) -> bool:
        """Whether a loop's range or a comparison keeps one counter's row before the other's in `value`."""
        loops = loops_in(around)
        ranges = [loop.over for loop in loops if loop.variable in pair]
        branches = (item for loop in loops[-1:] for item in loop.body if isinstance(item, s.If))
        exits = [item.condition for item in branches if any(s.find(item.body, s.Verbatim))]
        tests, steps = (*_conditions(around), *exits, *_gates(value)), 0
        if pair & _steps_both_ways((*ranges, *tests)):
            return False
        if pair & s.names_in(tuple(ranges)):
            return True
        for test in s.find(tests, s.Binary):
            sides = test.left, test.right
            match self._local(test.left), test.right:
                case s.Binary("-", later, earlier), s.Literal("0"):
                    sides = later, earlier
            if sorted(len(pair & s.names_in(side)) for side in sides) == [1, 1]:
                if test.operator[0] in "<>":
                    return True
                steps += test.operator == "==" and _offset(sides[0])[1] != _offset(sides[1])[1]
        return steps == 1

    def _is_filled_one_way(self, matrix: str) -> bool:
        """Whether transformed data sets elements on one side of its diagonal alone, as in a shift matrix."""
        sides: set[object] = set()  # A statement stands for a side that is not known.
        for statement, around in s.nested(self.flow.body):
            if isinstance(statement, s.Assign | s.Declare) and matrix in s.written(statement):
                match getattr(getattr(statement, "target", None), "indices", ()), statement.value:
                    case _, None | s.Literal("0" | "0.0") | s.Call(
                        "rep_matrix", (s.Literal("0" | "0.0"), *_)
                    ):
                        pass
                    case _, s.Call("identity_matrix" | "diag_matrix"):
                        sides.add(statement)
                    case (row, column), _ if _offset(row)[0] == _offset(column)[
                        0
                    ] and not self.scope.is_multiple(row):
                        if step := _offset(row)[1] - _offset(column)[1]:
                            sides.add(step > 0)
                    case (s.Name(row), s.Name(column)), value if self._is_ordered(
                        {row, column}, value, around
                    ):
                        sides.add(statement)
                    case (s.Name(row), s.Index(_, (s.Name(own),))), _ if row == own:  # As `y[previous]` is.
                        sides.add(statement)
                    case _:
                        return False
        return len(sides) == 1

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
        indices = (self._local(use.indices[0]) for use in self._uses(value))
        return (index for index in indices if s.names_in(index) & self.scope.counters)

    def _row_counters(self, around: s.Body) -> set[str]:
        return {loop.variable for loop in loops_in(around) if self.flow.runs_over(loop, self.row_sizes)}

    def _sums_all_rows(self, statement: s.Declare | s.Assign, index: s.Expression, around: s.Body) -> bool:
        """As `lag[i] += W[i, j] * y[j]` does."""
        rows, total = self._row_counters(around), _total(statement)
        if total is None or str(index) not in rows - s.names_in(total):
            return False
        steps = (item for item in s.find(around, s.Assign) if str(item.target) == str(total))
        if isinstance(total, s.Name) and self.flow.is_summary(total) and all(map(_total, steps)):
            return False  # One total of all pairs, which no row starts afresh.
        pairs = [{str(index), other} for other in rows - {str(index)}]
        # Two sums that are each one way, into one variable, may cover both.
        way = str(index), s.listed(_conditions(around))
        is_second = (
            bool(pairs) and self.ways.setdefault((loops_in(around)[0], s.written(statement)[0]), way) != way
        )
        return is_second or not all(self._is_ordered(pair, statement.value, around) for pair in pairs)

    def _sums_neighbours(self, statement: s.Declare | s.Assign, index: s.Expression, around: s.Body) -> bool:
        """As `mean(y[listed[i]])`, `lag[i] += y[listed[i, k]]` and `lag[from[e]] += y[to[e]]` do."""
        flow, value, total = self.flow, statement.value, _total(statement)
        assert value is not None
        steps_back = isinstance(index, s.Index) and any(_offset(part)[1] < 0 for part in index.indices)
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
        own = any(all(isinstance(index, s.Name) for index in use.indices) for use in self._uses(value))
        return (
            bool(_steps_both_ways(self._picks(value)) & self.scope.counters)
            and not own
            and not self.flow.parameters(value)
        )
