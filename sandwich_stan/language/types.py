"""Stan's types without sizes, and the signatures of its built-in functions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

_RANKS = {"vector": 1, "row_vector": 1, "matrix": 2}


@dataclass(frozen=True)
class Type:
    base: str
    dimensions: int = 0  # Of the array around the base type.
    members: tuple[Type, ...] = ()

    @property
    def rank(self) -> int:
        """How many indices reach one element. A tuple counts as an element."""
        return self.dimensions + _RANKS.get(self.base.removeprefix("complex_"), 0)

    def indexed(self, multiple: Sequence[bool]) -> Type:
        """The type after indexing, given which indices keep their dimension."""
        kept = [*multiple, *[True] * (self.rank - len(multiple))]
        outer, inner = kept[: self.dimensions], kept[self.dimensions :]
        base = self.base
        if not all(inner):
            prefix = "complex_" if base.startswith("complex") else ""
            scalar = "complex" if prefix else "real"
            base = prefix + ("vector" if inner[0] else "row_vector") if any(inner) else scalar
        return replace(self, base=base, dimensions=sum(outer))

    def promotions_to(self, wanted: Type) -> float:
        """How many promotions Stan needs to pass this type as `wanted`; infinity if it cannot."""
        if self == wanted:
            return 0
        if self.dimensions != wanted.dimensions or len(self.members) != len(wanted.members):
            return float("inf")
        if self.members:
            return sum(
                mine.promotions_to(its) for mine, its in zip(self.members, wanted.members, strict=True)
            )
        steps = {("int", "real"): 1, ("real", "complex"): 1, ("int", "complex"): 2}
        return (
            1 if wanted.base == f"complex_{self.base}" else steps.get((self.base, wanted.base), float("inf"))
        )

    def __str__(self) -> str:
        base = f"tuple({', '.join(map(str, self.members))})" if self.members else self.base
        return f"array[{',' * (self.dimensions - 1)}] {base}" if self.dimensions else base


INT, REAL, VECTOR = Type("int"), Type("real"), Type("vector")


def best_overload(given: Sequence[Type], overloads: Sequence[Sequence[Type]]) -> int | None:
    """The position of the overload that needs the fewest promotions, as Stan chooses it."""
    costs = {
        position: sum(mine.promotions_to(its) for mine, its in zip(given, wanted, strict=True))
        for position, wanted in enumerate(overloads)
        if len(wanted) == len(given)
    }
    best = min(costs, key=costs.__getitem__, default=None)
    return None if best is None or costs[best] == float("inf") else best


def _read_type(text: str) -> Type:
    text = text.removeprefix("data ")
    if text.startswith("array["):
        commas, _, element = text.removeprefix("array[").partition("] ")
        return replace(_read_type(element), dimensions=len(commas) + 1)
    if text.startswith("tuple("):
        return Type("tuple", 0, tuple(map(_read_type, text[len("tuple(") : -1].split(", "))))
    return Type(text)


class Builtins:
    """Looks functions up in the output of `stanc --dump-stan-math-signatures`, which is sorted by name."""

    def __init__(self, dump: str) -> None:
        self._dump = f"\n{dump}\n"
        self._overloads: dict[str, list[tuple[tuple[Type, ...], Type]]] = {}

    def overloads(self, function: str) -> list[tuple[tuple[Type, ...], Type]]:
        if function not in self._overloads:
            opening = f"\n{function}("
            start = self._dump.find(opening)
            stop = self._dump.find("\n", self._dump.rfind(opening) + 1)
            lines = self._dump[start + 1 : stop].splitlines() if start >= 0 else []
            parts = [line[len(function) + 1 :].rpartition(") => ") for line in lines]
            self._overloads[function] = [
                (tuple(_read_type(text) for text in arguments.split(", ") if text), _read_type(result))
                for arguments, _, result in parts
            ]
        return self._overloads[function]

    def returns(self, function: str, given: Sequence[Type]) -> Type | None:
        overloads = self.overloads(function)
        best = best_overload(given, [arguments for arguments, _ in overloads])
        return None if best is None else overloads[best][1]

    def is_scalar_function(self, function: str) -> bool:
        """Whether it maps scalars to a scalar, so that any container form works element by element."""
        return any(
            not any(kind.rank for kind in (*arguments, result))
            for arguments, result in self.overloads(function)
        )
