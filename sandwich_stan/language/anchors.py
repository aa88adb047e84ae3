"""Finds the row of a term that does not read its outcome, such as `-log(sigma)` or a truncation's constant.

Each answer is a reference to an outcome, `y[n]` or `y`, which stands in for the term's own.
"""

from collections.abc import Iterator, Mapping

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.flow import Flow, counters_in
from sandwich_stan.language.outcomes import Outcome


def _factors(value: s.Expression | None) -> Iterator[s.Expression]:
    match value:
        case s.Binary("*", left, right):
            yield from _factors(left)
            yield from _factors(right)
        case s.Binary("/", inner, _) | s.Unary("-" | "+", inner):
            yield from _factors(inner)
        case s.Expression():
            yield value


class Anchors:
    def __init__(self, flow: Flow, outcomes: Mapping[str, Outcome]) -> None:
        self.flow, self.scope, self.outcomes = flow, flow.scope, outcomes
        self.sizes = {flow.length_text(name): name for name in reversed(list(outcomes))}

    def from_loop(self, term: s.Term, around: s.Body, *, plain: bool = False) -> s.Expression | None:
        """The outcome that the same pass of a loop reads. With `plain`, its indices must be counters."""
        counters = counters_in(around)
        for position in reversed(range(len(around))):
            loop = around[position]
            if not isinstance(loop, s.For):
                continue
            inside = {item.name for item in s.find(loop, s.Declare)} | {
                item.variable for item in s.find(loop, s.For)
            }
            hidden = inside - counters - self._declared_before(term, around[position:])
            options = [self._narrowed(node, loop.variable, hidden) for node in s.find(loop.body, s.Index)]
            ranked = [
                (not all(isinstance(i, s.Span) or str(i) in counters for i in option.indices), k, option)
                for k, option in enumerate(options)
                if option is not None
            ]
            ranked.sort(key=lambda entry: (not self.flow.is_fixed(str(entry[2].base)), *entry[:2]))
            if ranked and not (plain and ranked[0][0]):
                return ranked[0][2]
        return None

    def _declared_before(self, term: s.Term, around: s.Body) -> set[str]:
        names: set[str] = set()
        for outer, inner in zip(around, (*around[1:], term), strict=True):
            body = next(part for part in vars(outer).values() if isinstance(part, tuple) and inner in part)
            before = body[: body.index(inner)]
            names |= {item.name for item in before if isinstance(item, s.Declare) and item.value is not None}
        return names

    def _narrowed(self, node: s.Index, counter: str, hidden: set[str]) -> s.Index | None:
        """A reference to one row of an outcome, with indices that the term cannot see widened to `:`."""
        base, indices = node.base, node.indices
        while isinstance(base, s.Index) and not any(map(self.scope.is_multiple, base.indices)):
            indices = base.indices + indices
            base = base.base
        if not isinstance(base, s.Name) or base.name in hidden or not self.flow.reads(base, self.outcomes):
            return None
        if not self.flow.is_fixed(base.name) and not set(self.flow.containers(base)) & set(self.outcomes):
            return None
        indices = tuple(s.Span() if s.names_in(index) & hidden else index for index in indices)
        single = (index for index in indices if not self.scope.is_multiple(index))
        moves = any(counter in self.flow.variables(index, steering=True) for index in single)
        return s.Index(base, indices) if moves else None

    def from_position(self, term: s.Term, around: s.Body) -> s.Expression | None:
        """The outcome with the declared length of the term's containers, or of its loop."""
        for node in self._walk(term.core):
            base = node.base if isinstance(node, s.Index) else node
            if isinstance(base, s.Name) and (name := self._aligned(base.name)):
                return s.Index(s.Name(name), node.indices[:1]) if isinstance(node, s.Index) else s.Name(name)
        if densities.is_probability(term.core):  # Such as the truncation's constant for `mu[group]`.
            for node in self._walk(term.core):
                if isinstance(node, s.Index) and (name := self._aligned(str(node.indices[0]))):
                    return s.Name(name)
        for loop in reversed(around):
            match loop:
                case s.For(counter, s.Span(_, s.Expression() as last)) if (
                    self.flow.size_text(last) in self.sizes
                ):
                    return s.Index(s.Name(self.sizes[self.flow.size_text(last)]), (s.Name(counter),))
        return None

    def _walk(self, value: s.Node) -> Iterator[s.Node]:
        yield value
        if not isinstance(value, s.Index) and not self.flow.is_summary(value):
            for child in s.children(value):
                yield from self._walk(child)

    def _aligned(self, name: str) -> str | None:
        return self.sizes.get(self.flow.length_text(name))

    def from_count(self, term: s.Term) -> s.Expression | None:
        """The outcome whose number of rows multiplies the term, as in `-N * log(sigma)`."""
        for factor in (*_factors(term.factor), *_factors(term.core)):
            if name := self.sizes.get(self.flow.size_text(factor)):
                return s.Name(name)
        return None
