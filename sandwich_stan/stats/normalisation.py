"""Whether a row's term is a density of its outcome: a missing Jacobian or constant shows in its integral."""

from collections.abc import Callable

import numpy as np

# A density's integral is 1 to within this. The quadrature errs by less.
TOLERANCE = 0.02

_REACH = 12.0
_FIRST_NODES = 49
_MOST_NODES = 160


def total_mass(log_density: Callable[[float], float], at: float, scale: float) -> float:
    """The integral over the real line of exp(log_density), which is -inf outside its support.

    `at` is a value of fair density, and `scale` the spread of all outcomes, which may far exceed this
    density's. Nodes are spaced in proportion to their distance from `at`, out to 80 times `scale`. Intervals
    are then halved where the integrand changes most, which finds the edge of a bounded support.
    """
    finest = scale / 1000

    def integrand(u: float) -> float:
        return float(np.exp(min(log_density(at + finest * np.sinh(u)), 500.0)) * finest * np.cosh(u))

    nodes = np.linspace(-_REACH, _REACH, _FIRST_NODES)
    heights = np.array([integrand(u) for u in nodes])
    while len(nodes) < _MOST_NODES:
        doubt = np.abs(np.diff(heights)) * np.diff(nodes)
        worst = int(doubt.argmax())
        if doubt[worst] < TOLERANCE / 4 * np.trapezoid(heights, nodes):
            break
        middle = nodes[worst : worst + 2].mean()
        nodes, heights = np.insert(nodes, worst + 1, middle), np.insert(heights, worst + 1, integrand(middle))
    return float(np.trapezoid(heights, nodes))
