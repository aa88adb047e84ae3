"""Tells a hand-written prior's hyperparameters from data that a hand-written term models.

Nothing in the text settles it, so data count as hyperparameters only where a prior's kernel has them: as
its location, `mu - m`; its scale, `/ s`; its rate, `-rate * sigma`; or its shape, `(a - 1) * log(p)`.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from sandwich_stan.language import syntax as s
from sandwich_stan.language.flow import Flow
from sandwich_stan.language.inlining import returned_values

_PENALTIES = ("square", "abs", "dot_self", "norm1", "norm2", "quad_form", "quad_form_sym", "trace_quad_form")


def is_penalty(node: s.Node) -> bool:
    match node:
        case s.Binary("^" | ".^", _, s.Literal("2")) | s.Call("pow", (_, s.Literal("2"))):
            return True
    return isinstance(node, s.Call) and node.function in _PENALTIES


def _is_shape(value: s.Expression) -> bool:
    """Such as `a - 1` or `nu / 2 + 1`. A count multiplies its log probability as it is."""
    match value:
        case s.Binary("+" | "-", _, s.Literal()) | s.Binary("+", s.Literal(), _):
            return True
    return False


def _product(value: s.Expression) -> tuple[bool, list[s.Expression], list[s.Expression]]:
    """Whether it has a minus sign, its factors, and its divisors."""
    match value:
        case s.Binary("*" | ".*", left, right) | s.Call("dot_product", (left, right)):
            first, second = _product(left), _product(right)
            return first[0] != second[0], first[1] + second[1], first[2] + second[2]
        case s.Binary("/" | "./", left, right):
            minus, factors, divisors = _product(left)
            return minus, factors, [*divisors, right]
        case s.Unary("-", inner):
            minus, factors, divisors = _product(inner)
            return not minus, factors, divisors
        case s.Unary("'" | "+", inner) | s.Call("to_vector" | "sum", (inner,)):
            return _product(inner)
    return False, [value], []


@dataclass(frozen=True)
class Kernel:
    """Reads one term."""

    flow: Flow
    sizes: Collection[str]  # The data that size parameters.
    parameters: Collection[str]  # All that the term reads.
    stated: Collection[str]  # Parameters whose prior a density gives elsewhere.
    logged: Collection[str]  # Parameters whose bare logarithm, a datum's normalising constant, is added too.
    seen: set[str] = field(default_factory=set)

    def modelled_data(self, value: s.Expression, minus: bool = False) -> Iterator[str]:
        """The data that stand where no prior has a hyperparameter. With `minus`, `value` is subtracted."""
        flow = self.flow
        if not flow.parameters(value):
            return
        match value:
            case s.Binary("+" | "-" as operator, left, right):
                yield from self.modelled_data(left, minus)
                yield from self.modelled_data(right, minus != (operator == "-"))
            case s.Name(name) | s.Index(s.Name(name)):
                for definition in self._definitions(name):
                    yield from self.modelled_data(definition, minus)
            case s.Call() if returned := returned_values(flow, value):
                for result in returned[1]:
                    yield from replace(self, flow=returned[0], seen=set(self.seen)).modelled_data(
                        result, minus
                    )
            case _:
                yield from self._in_product(value, minus)

    def _definitions(self, name: str) -> list[s.Expression]:
        definitions = [] if name in self.seen else self.flow.values[name]
        self.seen.add(name)
        return definitions

    def _data(self, value: s.Expression) -> list[str]:
        names = self.flow.variables(value, summaries=True)
        return [name for name in names if name in self.flow.sources and name not in self.sizes]

    def _in_product(self, value: s.Expression, minus: bool) -> Iterator[str]:
        flow = self.flow
        negated, factors, divisors = _product(value)
        minus, varying = minus != negated, [part for part in factors if flow.parameters(part)]
        nodes = [node for part in varying for node in flow.reach(part, until_fixed=True)]
        has_log = any(isinstance(node, s.Call) and node.function.startswith("log") for node in nodes)
        alone = len(self.parameters) == 1 and not {*self.stated, *self.logged} & {*self.parameters}
        penalised = any(map(is_penalty, varying)) or (not has_log and any(map(is_penalty, nodes)))
        for factor in (part for part in factors if part not in varying):
            is_rate = minus and (penalised or (not has_log and (alone or flow.scope.rank(factor) == 2)))
            if not (is_rate or (has_log and _is_shape(factor))):
                yield from self._data(factor)
        for part in (*varying, *filter(flow.parameters, divisors)):
            is_summed = varying == [part] and part is not value and not self._data_beside(part, factors)
            yield from self.modelled_data(part, minus) if is_summed else self._inside(part)

    def _data_beside(self, part: s.Expression, factors: list[s.Expression]) -> bool:
        return any(self._data(other) for other in factors if other is not part)

    def _inside(self, value: s.Expression, rescaling: bool = False) -> Iterator[str]:
        """The same within a factor. With `rescaling`, data may also stretch and shift a parameter."""
        flow = self.flow
        if not flow.parameters(value):
            yield from self._data(value)
            return
        parts = [part for part in s.children(value) if isinstance(part, s.Expression)]
        match value:
            case s.Name(name) | s.Index(s.Name(name)):
                parts = self._definitions(name)
                rescaling = len(flow.parameters(value)) == 1 or bool(flow.scope.rank(s.Name(name)))
            case s.Binary("/" | "./", left, right) if not flow.parameters(right):
                parts = [left]
            case s.Binary("-", left, right) if not flow.parameters(right) and self._is_variate(left):
                parts = [left]
            case s.Call("log", (s.Binary("+" | "-", left, right),)):  # A Jacobian of bounds: `log(U - x)`.
                parts, rescaling = [*filter(flow.parameters, (left, right))], False
            case s.Binary("+") if flow.scope.rank(value) == 2:  # The scale matrix of a Wishart prior.
                parts = [*filter(flow.parameters, parts)]
            case s.Binary("*" | ".*" | "+") if rescaling:
                parts = [*filter(flow.parameters, parts)]
            case s.Call() | s.Binary("^" | ".^"):
                rescaling = is_penalty(value) and any(map(self._is_whole_parameter, s.find(value, s.Name)))
                rescaling |= is_penalty(value) and len(self.parameters) == 1
                parts = [*filter(flow.parameters, parts)] if is_penalty(value) else parts
        for part in parts:
            yield from self._inside(part, rescaling)

    def _is_whole_parameter(self, value: s.Expression) -> bool:
        """Whether it runs over a container, which one datum cannot be a measurement of."""
        looped = isinstance(value, s.Index) and bool(s.names_in(value.indices))
        return bool(self.flow.parameters(value)) and (looped or bool(self.flow.scope.rank(value)))

    def _is_variate(self, value: s.Expression) -> bool:
        """Whether it is one parameter that has no other prior, as `mu` is in `mu - m`."""
        own = self.flow.parameters(value)
        alone = len(self.parameters) == 1 or self._is_whole_parameter(value)
        return len(own) == 1 and alone and own.isdisjoint(self.stated) and not self._data(value)
