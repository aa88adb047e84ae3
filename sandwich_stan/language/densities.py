"""What the library knows of Stan's distributions: their suffixes, their events and their `_glm` forms."""

from dataclasses import replace
from typing import TypeGuard

from sandwich_stan.language import syntax as s

_DENSITY_SUFFIXES = ("_lpdf", "_lpmf", "_lupdf", "_lupmf")
_TAIL_SUFFIXES = ("_lcdf", "_lccdf", "_cdf")

# The rank that each argument has in one event. An argument of higher rank holds one value a row.
# Distributions that are not listed here, and that take scalars, have rank 0 throughout.
EVENT_RANKS = {
    "categorical": (0, 1),
    "categorical_logit": (0, 1),
    "categorical_logit_glm": (0, 1, 1, 2),
    "dirichlet": (1, 1),
    "multi_normal": (1, 1, 2),
    "multi_normal_cholesky": (1, 1, 2),
    "multi_normal_prec": (1, 1, 2),
    "multi_student_t": (1, 0, 1, 2),
    "multi_student_t_cholesky": (1, 0, 1, 2),
    "ordered_logistic": (0, 0, 1),
    "ordered_probit": (0, 0, 1),
}

# Distributions on the whole line, so that any bound on their variate cuts them.
UNBOUNDED = ("normal", "student_t", "cauchy", "logistic", "double_exponential", "skew_normal", "gumbel")

# For each `_glm`: the plain distribution, and how many arguments come before the predictor matrix.
_GLMS = {
    "bernoulli_logit_glm": ("bernoulli_logit", 1),
    "binomial_logit_glm": ("binomial_logit", 2),
    "neg_binomial_2_log_glm": ("neg_binomial_2_log", 1),
    "normal_id_glm": ("normal", 1),
    "poisson_log_glm": ("poisson_log", 1),
}


def is_density(node: s.Node) -> TypeGuard[s.Call]:
    return isinstance(node, s.Call) and node.function.endswith(_DENSITY_SUFFIXES)


def is_probability(node: s.Node) -> TypeGuard[s.Call]:
    """Whether it is a density or a tail probability."""
    return isinstance(node, s.Call) and node.function.endswith(_DENSITY_SUFFIXES + _TAIL_SUFFIXES)


def modelled(core: s.Expression) -> s.Expression:
    """The variate of a probability, or the whole of anything else."""
    return core.arguments[0] if is_probability(core) else core


def family(call: s.Call) -> str:
    return call.function.rpartition("_")[0]


def normalised_name(function: str) -> str:
    return function.replace("_lupdf", "_lpdf").replace("_lupmf", "_lpmf")


def with_constants(tree: s.Tree) -> s.Tree:
    """The same code, with every `_lupdf` and `_lupmf` in its full form."""

    def change(node: s.Node) -> s.Node:
        if isinstance(node, s.Call):
            return replace(node, function=normalised_name(node.function))
        return s.Name(normalised_name(node.name)) if isinstance(node, s.Name) else node

    return s.rewrite(tree, change)


def without_glm(call: s.Call) -> s.Call:
    """A `_glm` as the plain distribution of its linear predictor, which is far quicker row by row."""
    name, suffix, arguments = family(call), call.function.rpartition("_")[2], call.arguments
    if name == "ordered_logistic_glm":
        y, x, beta, cuts = arguments
        return s.Call(f"ordered_logistic_{suffix}", (y, s.Binary("*", x, beta), cuts), conditional=True)
    if name not in _GLMS:
        return call
    plain, leading = _GLMS[name]
    x, alpha, beta, *rest = arguments[leading:]
    predictor = s.Binary("+", alpha, s.Binary("*", x, beta))
    return s.Call(f"{plain}_{suffix}", (*arguments[:leading], predictor, *rest), conditional=True)


def truncated(call: s.Call, bounds: s.Span) -> s.Expression:
    """One scalar's log density under `T[lower, upper]`, normalising constant included."""
    variate, *arguments = call.arguments
    lower, upper = bounds.first, bounds.last

    def tail(suffix: str, at: s.Expression) -> s.Call:
        return s.Call(f"{family(call)}_{suffix}", (at, *arguments), conditional=True)

    outside = [s.Binary(side, variate, end) for side, end in (("<", lower), (">", upper)) if end is not None]
    if lower is not None and call.function.endswith("mf"):
        lower = s.Binary("-", lower, s.Literal("1"))  # A count may equal its lower bound.
    if lower is None:
        assert upper is not None
        mass = tail("lcdf", upper)
    elif upper is None:
        mass = tail("lccdf", lower)
    else:
        mass = s.Call("log_diff_exp", (tail("lcdf", upper), tail("lcdf", lower)))
    condition = outside[0] if len(outside) == 1 else s.Binary("||", *outside)
    return s.Ternary(condition, s.Call("negative_infinity", ()), s.Binary("-", call, mass))


def replicate(call: s.Call) -> s.Call:
    """The call that draws a new variate from this density."""
    arguments = call.arguments[1:]
    if family(call) == "binomial_logit":
        return s.Call("binomial_rng", (arguments[0], s.Call("inv_logit", arguments[1:])))
    return s.Call(f"{family(call)}_rng", arguments)
