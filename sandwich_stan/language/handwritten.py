"""Finds reasons to doubt that a hand-written term, which reads no outcome, is a prior or a Jacobian."""

from collections.abc import Collection, Iterator, Mapping

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.flow import Flow, loops_in
from sandwich_stan.language.kernels import Kernel
from sandwich_stan.language.outcomes import is_prior_density
from sandwich_stan.language.printing import value_of
from sandwich_stan.language.types import INT


class HandWritten:
    """`around` has every term of the target, with the statements that enclose it."""

    def __init__(self, flow: Flow, row_sizes: Collection[str], around: Mapping[s.Term, s.Body]) -> None:
        self.flow, self.scope, self.row_sizes, self.around = flow, flow.scope, row_sizes, around
        parameters = (name for name, block in self.scope.block.items() if block == "parameters")
        sides = (side for name in parameters for side in self.scope.declared[name].shape)
        self.parameter_sizes = {name for side in sides for name in flow.variables(side, summaries=True)}

    def doubt(self, term: s.Term) -> str:
        """Completes "this statement ...". Empty where the term reads no data that a prior would not."""
        sizes = (node for node in self._numbers_in(term) if isinstance(node, s.Name | s.Call))
        if any(self.flow.size_text(node) in self.row_sizes for node in sizes):
            return "reads the number of rows, but no outcome"
        penalty = any(call.function in ("square", "abs", "quad_form") for call in s.find(term.core, s.Call))
        if name := self.foreign_data(term, contrasts=penalty, steering=True):
            return f"reads the data {name}, but is not a density of them"
        if name := self._count_in(term):
            return f"reads the integer {name}, which may count rows"
        if name := self._datum_in(term) or self._binary_datum(term):
            return (
                f"is written by hand and reads {name}, which may be a datum that it models or a count of "
                "rows. If it is a prior, write it with `~`"
            )
        return ""

    def foreign_data(self, value: s.Node, *, contrasts: bool, steering: bool = False) -> str | None:
        """A data container in `value` that may be an outcome, since it is not sized like the parameters.

        With `contrasts`, a matrix with a column for each parameter may state a prior on their combinations.
        """
        flow, declared = self.flow, self.scope.declared
        own = {flow.size_text(side) for name in flow.parameters_named(value) for side in declared[name].shape}
        for node in flow.reach(value, steering=steering, until_fixed=True):
            if isinstance(node, s.Name) and flow.is_fixed(node.name) and declared[node.name].shape:
                first, *others = map(flow.size_text, declared[node.name].shape)
                if first not in own and (first in self.row_sizes or not contrasts or own.isdisjoint(others)):
                    return node.name
        return None

    def _numbers_in(self, start: s.Node) -> Iterator[s.Node]:
        """What flows into it, through constants such as `N / 2.0` but not through summaries of data."""
        for node in self.flow.reach(start):
            yield node
            if self.flow.is_summary(node) and not self.flow.containers(node, summaries=True):
                yield from self.flow.reach(node, summaries=True)

    def _count_in(self, term: s.Term) -> str | None:
        """An integer of the data that the term reads or is repeated by, and that sizes no parameter."""
        flow = self.flow
        used = flow.variables(term, steering=True)
        repeats = (loop.over for loop in loops_in(self.around[term]) if loop.variable not in used)
        for node in (node for part in (term, *repeats) for node in self._numbers_in(part)):
            if isinstance(node, s.Name) and flow.is_fixed(node.name) and self.scope.type_of(node) == INT:
                roots = flow.sources.intersection(flow.variables(node, steering=True, summaries=True))
                if not roots <= self.parameter_sizes:
                    return node.name
        return None

    def _datum_in(self, term: s.Term) -> str | None:
        """Data that the term reads other than as a prior's hyperparameter."""
        flow, own = self.flow, self.flow.parameters(term)
        stated, logged, shaped, unscaled = set[str](), set[str](), set[str](), set(own)
        for other, around in self.around.items():
            if other is not term:
                is_whole = densities.is_density(other.core) and not self.scope.overload(other.core)
                unscaled -= flow.parameters(densities.modelled(other.core) if is_whole else other)
            match other.core:
                case s.Call(_, (variate, *_)) if is_prior_density(flow, other.core):
                    stated |= flow.parameters(variate)
                case s.Call("log", (inner,)) if around == self.around[term] and not self._is_given(
                    other.factor
                ):
                    logged |= flow.parameters(inner)
                case s.Binary("*", shape, s.Call("log", (inner,))) if self._is_given(shape):
                    shaped |= flow.parameters(
                        inner
                    )  # Beside a prior's shape, a bare logarithm is a Jacobian.
        kernel = Kernel(flow, self.parameter_sizes, own, stated, logged - shaped, unscaled)
        return next(kernel.modelled_data(value_of(term)), None)

    def _is_given(self, value: s.Expression | None) -> bool:
        """Whether it is made of data, and no parameters."""
        if value is None or self.flow.parameters(value):
            return False
        return any(map(self.flow.is_fixed, self.flow.variables(value)))

    def _binary_datum(self, term: s.Term) -> str | None:
        """The data that choose between `log(p)` and `log1m(p)`, where the term is the second."""
        match term.core:
            case s.Call("log1m" | "log1m_inv_logit") | s.Call("log", (s.Binary("-", s.Literal()),)):
                for branch in self.around[term][-1:]:
                    if isinstance(branch, s.If) and len(branch.body) == len(branch.otherwise) == 1:
                        return next(filter(self.flow.is_fixed, self.flow.variables(branch.condition)), None)
        return None
