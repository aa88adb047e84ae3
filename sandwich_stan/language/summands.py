"""Rewrites a model block so that each summand of its target is a `Term` of its own.

Sums are split, running totals such as `lprior` are dissolved, and functions that hide rows are pasted in.
"""

from collections.abc import Callable
from dataclasses import replace

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.flow import Flow, guard_of, in_loop
from sandwich_stan.language.inlining import inline, without_reduce_sum
from sandwich_stan.language.scope import Scope
from sandwich_stan.language.types import INT, REAL

_REDUCTIONS = ("sum", "dot_self", "dot_product", "squared_distance", "reduce_sum", "reduce_sum_static")


def _times(factor: s.Expression | None, other: s.Expression | None) -> s.Expression | None:
    if factor is None or other is None:
        return factor or other
    return s.Unary("-", other) if str(factor) == "-1" else s.Binary("*", factor, other)


def _column(value: s.Expression) -> s.Call:
    return s.Call("to_vector", (value,))


class _Splitter:
    def __init__(self, scope: Scope, flow: Flow) -> None:
        self.scope, self.flow = scope, flow

    def _is_mean_or_inner_product(self, value: s.Expression) -> bool:
        match value:
            case s.Call("mean", (values,)):
                return bool(self.flow.parameters(values) and self.flow.containers(values))
            case s.Binary("*", left, right) if self.scope.rank(left) and not self.scope.rank(value):
                return all(self.flow.parameters(x) and self.flow.containers(x) for x in (left, right))
        return False

    def _holds_sum(self, value: s.Expression) -> bool:
        return any(
            densities.is_probability(node)
            or (
                isinstance(node, s.Call)
                and (node.function in _REDUCTIONS or node.function in self.scope.functions)
            )
            or self._is_mean_or_inner_product(node)
            or (isinstance(node, s.Name) and node.name in self.flow.set_in_loop and not self.scope.rank(node))
            for node in s.find(value, s.Expression)
        ) or (
            isinstance(value, s.Name) and bool(self.flow.probabilities(value)) and not self.scope.rank(value)
        )

    def _sum_side(self, left: s.Expression, right: s.Expression) -> s.Expression | None:
        """The operand of a product that is worth splitting, where exactly one is."""
        for test in (lambda side: bool(self.flow.probabilities(side)), self._holds_sum):
            if test(left) != test(right):
                return left if test(left) else right
        return None

    def split(self, term: s.Term) -> s.Body:
        def part(core: s.Expression, factor: s.Expression | None = None) -> s.Body:
            return self.split(replace(term, core=core, factor=_times(term.factor, factor)))

        minus = s.Unary("-", s.Literal("1"))
        if self.scope.rank(term.core):
            return (term,)
        match term.core:
            case s.Binary("+" | "-" as operator, left, right):
                return part(left) + part(right, minus if operator == "-" else None)
            case s.Unary("-" | "+" as operator, operand):
                return part(operand, minus if operator == "-" else None)
            case s.Ternary(condition, then, otherwise):
                return (s.If(condition, part(then), part(otherwise), line=term.line),)
            case s.Call("sum", (values,)):
                return part(values)
            case s.Call("mean", (values,)) if self._is_mean_or_inner_product(term.core):
                return part(values, s.Binary("/", s.Literal("1.0"), s.Call("num_elements", (values,))))
            case s.Call("log_mix", (weights, s.Name() as rows)) if self.scope.rank(rows) == 2:
                counter = s.Name(self.scope.fresh(f"{s.PREFIX}each"))
                each = part(s.Call("log_mix", (weights, s.Index(rows, (counter,)))))
                return (
                    s.For(
                        counter.name, s.Span(s.Literal("1"), s.Call("size", (rows,))), each, line=term.line
                    ),
                )
            case s.Call("dot_self", (values,)):
                return part(s.Call("square", (values,)))
            case s.Call("squared_distance", (left, right)) if self.scope.rank(left):
                return part(s.Call("square", (s.Binary("-", _column(left), _column(right)),)))
            case s.Call("dot_product", (left, right)) | s.Binary("*", left, right) if self.scope.rank(left):
                return part(s.Binary(".*", _column(left), _column(right)))
            case s.Binary("*", left, right) if side := self._sum_side(left, right):
                return part(side, right if side is left else left)
            case s.Binary("/", left, right) if self._sum_side(left, right) is left:
                if self.scope.type_of(term.core) != INT:
                    return part(left, s.Binary("/", s.Literal("1.0"), right))
        return (term,)

    def lower_all(self, body: s.Body, via: tuple[int, ...] = ()) -> s.Body:
        return s.expand(body, lambda statement: self._lower(statement, via))

    def _lower(self, statement: s.Statement, via: tuple[int, ...]) -> s.Body | None:
        match statement:
            case s.Sample(variate, name, arguments, truncation):
                discrete = self.scope.exists(f"{name}_lpmf") and (
                    self.scope.type_of(variate).base == "int" or not self.scope.exists(f"{name}_lpdf")
                )
                call = s.Call(f"{name}_{'lupmf' if discrete else 'lupdf'}", (variate, *arguments), True)
                return (s.Term(call, truncation=truncation, via=via, line=statement.line),)
            case s.Increment(value, jacobian):
                return self.split(s.Term(value, jacobian=jacobian, via=via, line=statement.line))
            case s.Term():
                return self.split(statement)
            case s.Invoke(s.Call("print")):
                return ()
        return None

    def dissolve_totals(self, body: s.Body) -> s.Body:
        """Sends what is added to a running total straight to the target, where nothing else reads it."""
        body = tuple(s.with_bodies(statement, self.dissolve_totals) for statement in body)
        for name in [item.name for item in body if isinstance(item, s.Declare) and item.sized.type == REAL]:
            body = self._dissolve(body, name) or body
        return body

    def _dissolve(self, body: s.Body, name: str) -> s.Body | None:
        def is_total(item: s.Statement) -> bool:
            return isinstance(item, s.Term) and str(item.core) == name

        steps = [
            (item, around) for item, around in s.nested(body) if name in s.written(item) or is_total(item)
        ]
        (*updates, (use, around)), changing = (
            steps,
            {n for item, _ in s.nested(body) for n in s.written(item)},
        )
        if not isinstance(use, s.Term) or in_loop(around) or any(is_total(item) for item, _ in updates):
            return None
        needs = [*filter(None, map(guard_of, around)), *filter(None, [use.factor])]
        if s.names_in(tuple(needs)) & changing or any(s.find(body, s.Verbatim)):
            return None
        replacements: dict[s.Statement, s.Body] = {use: ()}
        mentions, started = 1, False
        for update, where in updates:
            assert isinstance(update, s.Declare | s.Assign)
            operator = getattr(update, "operator", "=")
            value = update.value if update.value is None or operator != "-=" else s.Unary("-", update.value)
            terms = () if value is None else self.split(s.Term(value, line=update.line))
            carried = [term for term in terms if is_total(term) and getattr(term, "factor", None) is None]
            resets = operator == "=" and not carried
            if operator not in ("=", "+=", "-=") or len(carried) > (operator == "="):
                return None
            if resets and (started or where):
                return None
            mentions += isinstance(update, s.Assign) + len(carried)
            terms = tuple(term for term in terms if term not in carried and not _is_zero(term))
            started = started or bool(terms)
            replacements[update] = _as_used(terms, use, around)
        if sum(node.name == name for node in s.find(body, s.Name)) != mentions:
            return None
        return s.expand(body, replacements.get)


def _is_zero(term: s.Statement) -> bool:
    return isinstance(term, s.Term) and isinstance(term.core, s.Literal) and not term.core.text.strip("0.")


def _as_used(terms: s.Body, use: s.Term, around: s.Body) -> s.Body:
    """Terms of a running total, under the factor and the conditions with which the total is used."""

    def adopt(term: s.Statement) -> s.Body | None:
        if not isinstance(term, s.Term):
            return None
        via = (use.line, *use.via)
        return (replace(term, factor=_times(use.factor, term.factor), jacobian=use.jacobian, via=via),)

    terms = s.expand(terms, adopt)
    for branch in reversed(around):
        if isinstance(branch, s.If) and terms:
            taken = use in s.find(branch.body, s.Term)
            terms = (replace(branch, body=terms if taken else (), otherwise=() if taken else terms),)
    return terms


def _hides_rows(flow: Flow, call: s.Call, looped: bool) -> bool:
    """Whether a call adds terms of its own to the target, sums over rows, or may weight them."""
    scope, arguments = flow.scope, call.arguments
    products = (node for node in s.find(scope.overload(call) or (), s.Binary) if node.operator == "*")
    weights_a_density = any(densities.is_probability(side) for node in products for side in s.children(node))
    if call.function.endswith("_lp") or (weights_a_density and flow.containers(call)):
        return True
    if densities.is_probability(call) and (flow.parameters(arguments[0]) or flow.containers(arguments[0])):
        arguments = arguments[:1]  # The variate says whether this is one row, many rows or a prior.

    def is_one_row(argument: s.Expression) -> bool:
        return looped and isinstance(argument, s.Index) and not any(map(scope.is_multiple, argument.indices))

    return any(scope.rank(given) and flow.containers(given) and not is_one_row(given) for given in arguments)


def paste_calls(flow: Flow, body: s.Body, carries_outcome: Callable[[s.Expression], bool]) -> s.Body | None:
    """One round of pasting functions in, or None where there is none to paste."""
    scope, pasted = flow.scope, dict[s.Statement, s.Body]()
    for statement, around in s.nested(body):
        block = None
        match statement:
            case s.Term(core, truncation=None) if isinstance(call := without_reduce_sum(core), s.Call):
                if scope.overload(call) and (call is not core or _hides_rows(flow, call, in_loop(around))):

                    def add(value: s.Expression, line: int, term: s.Term = statement) -> s.Body:
                        return (replace(term, core=value, line=line, via=(term.line, *term.via)),)

                    block = inline(scope, call, statement.line, add)
            case s.Invoke(call) if call.function.endswith("_lp"):
                block = inline(scope, call, statement.line, lambda value, line: ())
            case s.Declare(value=s.Call() as call) | s.Assign(value=s.Call() as call) if scope.overload(call):
                whole = (given for given in call.arguments if scope.rank(given) and not in_loop(around))
                if call.function.endswith("_lp") or (scope.rank(call) and any(map(carries_outcome, whole))):
                    target = statement.target if isinstance(statement, s.Assign) else s.Name(statement.name)
                    store = s.Assign(target, getattr(statement, "operator", "="), call)

                    def keep(value: s.Expression, line: int, store: s.Assign = store) -> s.Body:
                        return (replace(store, value=value, line=line),)

                    block = inline(scope, call, statement.line, keep)
        if block is not None:
            declaration = (replace(statement, value=None),) if isinstance(statement, s.Declare) else ()
            via = (statement.line, *getattr(statement, "via", ()))
            pasted[statement] = (*declaration, *_Splitter(scope, flow).lower_all((block,), via))
    return s.expand(body, pasted.get) if pasted else None


def as_terms(flow: Flow, body: s.Body) -> s.Body:
    splitter = _Splitter(flow.scope, flow)
    return splitter.dissolve_totals(splitter.lower_all(body))
