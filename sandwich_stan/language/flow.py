"""Which data and parameters reach an expression. The order of assignments is ignored."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from sandwich_stan.language import densities
from sandwich_stan.language import syntax as s
from sandwich_stan.language.scope import Scope

SIZE_FUNCTIONS = ("size", "rows", "cols", "dims", "num_elements")
_SLICING_FUNCTIONS = ("segment", "head", "tail", "col", "row", "block", "sub_col", "sub_row")


def guard_of(statement: s.Statement) -> s.Expression | None:
    """What decides whether, or how often, the statement's body runs."""
    return statement.over if isinstance(statement, s.For) else getattr(statement, "condition", None)


def in_loop(around: s.Body) -> bool:
    return any(isinstance(statement, s.For | s.While) for statement in around)


def loops_in(around: s.Body) -> list[s.For]:
    return [statement for statement in around if isinstance(statement, s.For)]


def counters_in(around: s.Body) -> set[str]:
    return {loop.variable for loop in loops_in(around)}


class Flow:
    """`sources` are variables that count as given, like data, whatever assigns them.

    `depth` counts the calls that were opened to look at `body`.
    """

    def __init__(self, scope: Scope, body: s.Body, sources: Collection[str] = (), depth: int = 0) -> None:
        self.scope, self.body, self.depth = scope, body, depth
        self.sources = {name for name, block in scope.block.items() if block == "data"} | set(sources)
        self.values: dict[str, list[s.Expression]] = defaultdict(list)
        self.guards: dict[str, list[s.Expression]] = defaultdict(list)
        self.scalings: dict[str, list[s.Expression]] = defaultdict(list)  # The right sides of `*=`.
        self.set_in_loop: set[str] = set()
        self.declared_in_loop: set[str] = set()
        self._parameters: dict[s.Node, frozenset[str]] = {}
        for statement, around in s.nested(body):
            for name in set(s.written(statement)) - self.sources:
                if in_loop(around):
                    looped = self.declared_in_loop if isinstance(statement, s.Declare) else self.set_in_loop
                    looped.add(name)
                if (value := getattr(statement, "value", None)) is not None:
                    self.values[name].append(value)
                    self.guards[name].extend(filter(None, map(guard_of, around)))
                    if getattr(statement, "operator", "") in ("*=", ".*="):
                        self.scalings[name].append(value)

    def is_fixed(self, name: str) -> bool:
        """Whether it is declared in the data or transformed data block."""
        return self.scope.block.get(name) in ("data", "transformed data")

    def definition(self, value: s.Expression) -> s.Expression:
        """What transformed data sets a variable to, once and for all. Anything else stands for itself."""
        name = str(value)
        if self.is_fixed(name) and len(self.values[name]) == 1:
            declarations = (item for item in self.body if isinstance(item, s.Declare) and item.name == name)
            return next((item.value for item in declarations if item.value is not None), value)
        return value

    def is_summary(self, node: s.Node) -> bool:
        """Whether it is one number made from whole data, such as `sd(y)`, and so belongs to no row."""
        if isinstance(node, s.Name):
            return self.scope.block.get(node.name) == "transformed data" and not self.scope.rank(node)
        return (
            isinstance(node, s.Call)
            and not densities.is_probability(node)
            and all(map(self.is_fixed, s.names_in(node)))
            and not self.scope.rank(node)
            and any(map(self.scope.rank, node.arguments))
        )

    def reach(
        self,
        start: s.Node,
        *,
        steering: bool = False,
        summaries: bool = False,
        until_fixed: bool = False,
        stop: Callable[[s.Node], bool] | None = None,
    ) -> Iterator[s.Node]:
        """Every node whose value flows into `start`, in reading order, through the variables' assignments.

        With `steering`, also indices and conditions. With `summaries`, also the insides of summaries.
        With `until_fixed`, not the code that makes transformed data.
        """
        seen: set[str] = set()
        stack = [start]
        while stack:
            node = stack.pop()
            if stop is not None and stop(node):
                continue
            yield node
            if isinstance(node, s.Call) and node.function in SIZE_FUNCTIONS:
                continue
            if not summaries and self.is_summary(node):
                continue
            following: Iterable[s.Node] = ()
            if isinstance(node, s.Name):
                if node.name not in seen and not (until_fixed and self.is_fixed(node.name)):
                    following = [*self.values[node.name], *(self.guards[node.name] if steering else ())]
                seen.add(node.name)
            elif isinstance(node, s.Index) and not steering:
                following = [node.base]
            elif isinstance(node, s.Call) and node.function in _SLICING_FUNCTIONS and not steering:
                following = [node.arguments[0]]
            else:
                following = s.children(node)
            stack.extend(reversed(list(following)))

    def variables(self, start: s.Node, *, steering: bool = False, summaries: bool = False) -> list[str]:
        nodes = self.reach(start, steering=steering, summaries=summaries)
        return list(dict.fromkeys(node.name for node in nodes if isinstance(node, s.Name)))

    def parameters(self, value: s.Node) -> frozenset[str]:
        if value not in self._parameters:
            names = self.variables(value, steering=True)
            self._parameters[value] = frozenset(n for n in names if self.scope.block.get(n) == "parameters")
        return self._parameters[value]

    def parameters_named(self, tree: s.Node | tuple[s.Node, ...]) -> frozenset[str]:
        """Like `parameters`, but also those of which only the size is read."""
        return frozenset().union(*map(self.parameters, s.find(tree, s.Name)))

    def containers(self, start: s.Node, *, steering: bool = False, summaries: bool = False) -> list[str]:
        """The data containers that `start` reads."""
        names = self.variables(start, steering=steering, summaries=summaries)
        return [name for name in names if name in self.sources and self.scope.declared_rank(name)]

    def lists_in(self, index: s.Node | tuple[s.Node, ...]) -> set[str]:
        """The data containers that an index names."""
        return {name for name in s.names_in(index) if self.is_fixed(name) and self.scope.declared[name].shape}

    def reads(self, start: s.Node, outcomes: Collection[str]) -> bool:
        """Whether single outcomes reach `start` in any way but through a summary."""
        return any(name in outcomes for name in self.variables(start, steering=True))

    def probabilities(self, start: s.Node) -> list[s.Call]:
        """The densities and tail probabilities that flow into `start`."""
        return list(filter(densities.is_probability, self.reach(start)))

    def size_text(self, size: s.Expression) -> str:
        """One spelling for sizes that are equal by declaration, such as `rows(y)` and `N`."""
        if isinstance(size, s.Name) and len(self.values[size.name]) == 1:
            return self.size_text(self.values[size.name][0])
        match size:
            case s.Call("size" | "rows" | "num_elements" as function, (s.Name(name) as container,)):
                shape, kind = self.scope.declared[name].shape, self.scope.type_of(container)
                whole = kind.rank > 1 and (
                    function == "num_elements" or (function == "size" and not kind.dimensions)
                )
                if shape and not whole:
                    return self.size_text(shape[0])
        return str(size)

    def length_text(self, name: str) -> str:
        """The `size_text` of a variable's first size; empty for a scalar."""
        shape = self.scope.declared[name].shape if name in self.scope.declared else ()
        return self.size_text(shape[0]) if shape else ""

    def runs_over(self, loop: s.For, sizes: Collection[str]) -> bool:
        """Whether the loop's range has one of these sizes in it."""
        return any(self.size_text(part) in sizes for part in s.find(loop.over, s.Expression))
