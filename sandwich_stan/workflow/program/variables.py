"""The user's variables, as the derived program writes them."""

import itertools
from collections import Counter
from dataclasses import dataclass

import numpy as np

from sandwich_stan.engine.worker import Instance
from sandwich_stan.language.derive import output_name
from sandwich_stan.language.plan import Plan


@dataclass(frozen=True)
class Variables:
    """A tuple's members are the variables "pair.1" and "pair.2"."""

    shapes: dict[str, tuple[int, ...]]
    blocks: dict[str, str]
    owners: list[str]  # The parameter of each unconstrained coordinate.
    coordinate_names: list[str]

    def of(self, block: str) -> list[str]:
        return [name for name in self.shapes if self.blocks[name] == block]


def written_as(instance: Instance, name: str) -> tuple[str, tuple[int, ...]]:
    """The derived program's name for a user's variable, and the variable's shape."""
    if output_name(name) in instance.variables:
        return output_name(name), instance.variables[output_name(name)].shape[1:]
    return name, instance.variables[name].shape


def read_variables(plan: Plan, instance: Instance) -> Variables:
    """`instance` must be one that writes the user's generated quantities."""
    order = list(plan.blocks)
    written = (name.removeprefix(output_name("")) for name in instance.variables)
    names = sorted(
        (name for name in written if name.partition(".")[0] in order),
        key=lambda name: order.index(name.partition(".")[0]),
    )
    shapes = {name: written_as(instance, name)[1] for name in names}
    owners = [
        ".".join(part.partition(".")[0] for part in column.split(":"))
        for column in instance.unconstrained_names()
    ]
    indices = {
        name: iter(_coordinate_indices(shapes[name], plan.array_ranks[name.partition(".")[0]], count))
        for name, count in Counter(owners).items()
    }
    labels = [name + next(indices[name]) for name in owners]
    return Variables(shapes, {name: plan.blocks[name.partition(".")[0]] for name in names}, owners, labels)


def _coordinate_indices(shape: tuple[int, ...], array_rank: int, count: int) -> list[str]:
    """Stan stores arrays with the last index fastest, and the matrices in them with the first."""
    if count != np.prod(shape):  # A simplex, say, has fewer coordinates than elements.
        return [f"[{k}]" for k in range(1, count + 1)]
    pairs = itertools.product(np.ndindex(*shape[:array_rank]), np.ndindex(*shape[array_rank:][::-1]))
    return [
        f"[{','.join(str(i + 1) for i in (*outer, *inner[::-1]))}]" if shape else "" for outer, inner in pairs
    ]
