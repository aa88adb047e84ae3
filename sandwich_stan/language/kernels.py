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


def _is_penalty(node: s.Node) -> bool:
    match node:
        case s.Binary("^" | ".^", _, s.Literal("2")) | s.Call("pow", (_, s.Literal("2"))):
            return True
    return isinstance(node, s.Call) and node.function in _PENALTIES


def _is_call(node: s.Node, start: str) -> bool:
    return isinstance(node, s.Call) and node.function.startswith(start)


def _product(value: s.Expression) -> tuple[bool, list[s.Expression], list[s.Expression]]:
    """Whether it has a minus sign, its factors, and its divisors."""
    match value:
        case s.Binary("*" | ".*", left, right) | s.Call("dot_product", (left, right)):
            first, second = _product(left), _product(right)
            return first[0] != second[0], first[1] + second[1], first[2] + second[2]
        case s.Call("lmultiply", (left, right)):
            return _product(s.Binary("*", left, s.Call("log", (right,))))
        case s.Binary("/" | "./", left, right) | s.Binary("\\", right, left):
            minus, factors, divisors = _product(left)
            return minus, factors, [*divisors, right]
        case s.Unary("-", inner):
            minus, factors, divisors = _product(inner)
            return not minus, factors, divisors
        case s.Unary("'" | "+", inner) | s.Call("to_vector" | "sum" | "trace", (inner,)):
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
    unscaled: Collection[str]  # Parameters that need no constant: only whole densities read them elsewhere.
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
                inner, results = returned
                for result in results:
                    yield from replace(self, flow=inner, seen=set(self.seen)).modelled_data(result, minus)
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
        fixed = [part for part in factors if part not in varying and self._data(part)]
        for factor in fixed:
            if not self._is_hyperparameter(factor, varying, minus):
                yield from self._data(factor)
        for part in varying:
            match part:
                case s.Call("log", (inner,)) if len(varying) == 1:  # Its data factors only add a constant.
                    for scale in self._scales(inner):
                        yield from self._inside(s.Call("log", (scale,)))
                case s.Binary("^" | ".^", base, power) | s.Call("pow", (base, power)) if (
                    minus and self._data(power) and not flow.parameters(power)
                ):
                    yield from self._inside(base)
                case _ if len(varying) == 1 and part is not value and not fixed:
                    yield from self.modelled_data(part, minus)
                case _:
                    yield from self._inside(part)
        for scale in (scale for part in divisors for scale in self._scales(part)):
            yield from self._inside(scale)

    def _is_hyperparameter(self, factor: s.Expression, varying: list[s.Expression], minus: bool) -> bool:
        """Whether data that multiply the `varying` factors are a shape, a rate or a penalty's weight."""
        flow = self.flow
        nodes = [node for part in varying for node in flow.reach(part, until_fixed=True)]
        if minus and any(map(_is_penalty, varying)):
            return True
        if any(_is_call(node, "log") for node in nodes) and not all(_is_call(x, "sqrt") for x in varying):
            match varying:
                case [s.Call("log", (s.Name(name),))] if minus and name in self.unscaled:
                    return self._is_shape(factor) or not flow.containers(factor, summaries=True)
            return self._is_shape(factor)
        alone = len(self.parameters) == 1 and {*self.stated, *self.logged}.isdisjoint(self.parameters)
        return minus and (alone or flow.scope.rank(factor) == 2 or any(map(_is_penalty, nodes)))

    def _is_shape(self, value: s.Expression) -> bool:
        """Such as `a - 1` or `nu / 2 + 1`. A count multiplies its log probability as it is."""
        match self.flow.definition(value):
            case s.Binary("+" | "-", _, s.Literal()) | s.Binary("+", s.Literal(), _):
                return True
        return False

    def _scales(self, value: s.Expression) -> list[s.Expression]:
        """What is left of a scale such as `2 * square(s * sigma)` without the data that stretch it."""
        match value:
            case s.Binary("*" | ".*", left, right) if not self.flow.scope.rank(left):
                return self._scales(left) + self._scales(right)
            case s.Call("square" | "sqrt", (inner,)) | s.Binary("^", inner, s.Literal()):
                return self._scales(inner)
        return [value] if self.flow.parameters(value) else []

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
            case s.Binary("/" | "./", left, right):
                parts = [left, *self._scales(right)]
            case s.Binary("-", left, right) if not flow.parameters(right) and self._is_variate(left):
                parts = [left]
            case s.Call("log", (s.Binary("+" | "-", left, right),)):  # A Jacobian of bounds: `log(U - x)`.
                parts, rescaling = [*filter(flow.parameters, (left, right))], False
            case s.Binary("+") if flow.scope.rank(value) == 2:  # The scale matrix of a Wishart prior.
                parts = [*filter(flow.parameters, parts)]
            case s.Binary("*" | ".*" | "+") if rescaling:
                parts = [*filter(flow.parameters, parts)]
            case s.Call() | s.Binary("^" | ".^") if _is_penalty(value):
                whole = any(map(self._is_whole_parameter, s.find(value, s.Name)))
                parts, rescaling = [*filter(flow.parameters, parts)], whole or len(self.parameters) == 1
            case s.Call() | s.Binary("^" | ".^"):
                rescaling = False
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
