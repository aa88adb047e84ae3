"""Finds a program's rows under its data, and holds the derived terms against the user's own code."""

import itertools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sandwich_stan.errors import DataError, ProgramError
from sandwich_stan.language.derive import Task
from sandwich_stan.workflow.program.rows import Rows, arrange
from sandwich_stan.workflow.program.variables import Variables, read_variables

if TYPE_CHECKING:
    from sandwich_stan.workflow.program.model import Model

# Distances from a valid point. The small ones serve programs whose large covariates overflow at the others.
_RADII = (0.0, 0.3, 0.2, 1e-3, 1e-6)
_ROUNDING = 1e-10  # Relative to the terms' total size.
_AGREEMENT = 1e-6  # Relative to the terms' total change between points.
_SOLVER_AGREEMENT = 1e-3  # An ODE solver takes other steps when it also solves for gradients.
_MOST_OPTIONAL_TERMS = 10


@dataclass(frozen=True, eq=False)
class Layout:
    rows: Rows
    variables: Variables
    executed: np.ndarray  # How many scalar terms each summand adds.
    is_likelihood: np.ndarray  # The switches of the summands that a pointwise variable stands for.
    scale: float = 1.0  # The likelihood is this multiple of the pointwise variable: -1 for a loss.


class NeedsLogLik(Exception):
    """The program's log_lik must give the rows, since its model block cannot or is finer."""


def prove(model: "Model") -> Layout:
    job, plan = model.job, model.job.plan
    variables = read_variables(plan, model.instance(task=Task.GENERATED))
    has_log_lik = (
        job.likelihood is None and not plan.variable and np.prod(variables.shapes.get("log_lik") or 0) > 0
    )
    points = _valid_points(model)
    audit = model.instance(task=Task.AUDIT)
    names = ["sandwich_touched", "sandwich_executed", "sandwich_shapes"]
    found = audit.write(points[:1], names)[0]
    if np.isnan(found).any():
        raise ProgramError(
            f"The rows of {job.name} cannot be followed: {model.last_failure}\nAdd a pointwise log_lik."
        )
    ends = np.cumsum([audit.variables[name].shape[0] for name in names])
    touched, executed, shapes = np.split(found.astype(np.int64), ends[:-1])
    running = [summand for summand, count in zip(plan.summands, executed, strict=False) if count]
    try:
        plan.refuse_unsplit(running)
        rows = arrange(plan, running, touched, shapes.tolist(), job.values)
    except ProgramError:
        if has_log_lik:
            raise NeedsLogLik from None
        raise
    switches = sum(summand.switch is not None for summand in plan.summands)
    layout = Layout(rows, variables, executed, np.ones(switches, np.int32))
    terms = model.raw_terms(points, rows.of_slot, rows.count)
    if plan.variable:
        layout = _match_variable(model, layout, points, terms)
    elif not _agree(terms, _likelihood(model, points)):
        raise _unproved(model)
    elif not _agree(terms, _likelihood(model, points, constants=False), _SOLVER_AGREEMENT):
        raise ProgramError(
            f"The target of {job.name} changes by more than a constant when Stan drops constants, as when a "
            "mixture holds `_lupdf` or `_lupmf` terms. Use `_lpdf` and `_lpmf` there."
        )
    _check_whole(model, layout, points, terms)
    if has_log_lik:
        log_lik = model.read(variables, points, ["log_lik"], 0)["log_lik"].reshape(len(points), -1)
        valid = np.isfinite(log_lik).any(axis=1)  # Elsewhere another generated quantity has failed.
        if not _agree(np.nan_to_num(log_lik[valid]), terms[valid].sum(axis=1)):
            raise _disagreement(model, layout, "log_lik")
        if 1 < log_lik.shape[1] < rows.count:
            raise NeedsLogLik
    return layout


def _likelihood(model: "Model", points: np.ndarray, constants: bool = True, **changes: Any) -> np.ndarray:
    instance = model.instance(original=0, prior=0, **changes)
    return instance.log_density(points, jacobian=False, constants=constants, gradient=False)[0]


def _valid_points(model: "Model") -> np.ndarray:
    """A few points at which the likelihood is finite."""
    rng, dimension = np.random.default_rng(0), model.instance(original=0, prior=0).dimension
    for radius in (0.0, *[0.5] * 10, *[2.0] * 100, *[6.0] * 100):
        centre = rng.uniform(-radius, radius, (1, dimension))
        if np.isfinite(_likelihood(model, centre)[0]):
            points = centre + np.array(_RADII)[:, None] * rng.uniform(-1, 1, (len(_RADII), dimension))
            valid = np.isfinite(_likelihood(model, points))
            if valid.sum() >= 3:
                return np.asarray(points[valid])
    raise DataError(
        f"The likelihood of {model.job.name} is zero or undefined at every point tried. "
        f"{model.last_failure}\nCheck that the data lie in the distribution's support, and that the "
        "parameters are declared with the bounds that it needs."
    )


def _agree(terms: np.ndarray, totals: np.ndarray, tolerance: float = _AGREEMENT) -> bool:
    """Whether the terms' sums change between the points as `totals` do."""
    if not len(terms):
        return True
    with np.errstate(invalid="ignore", over="ignore"):
        change = terms - terms[0]
        slack = tolerance * np.abs(change).sum(axis=1) + _ROUNDING * (np.abs(terms) + np.abs(terms[0])).sum(
            axis=1
        )
        slack += _ROUNDING * np.abs(totals)
        return bool((np.abs(change.sum(axis=1) - (totals - totals[0])) <= slack).all())


def _check_whole(model: "Model", layout: Layout, points: np.ndarray, terms: np.ndarray) -> None:
    """Prior and likelihood, each computed on its own, must add up to the user's untouched model block."""
    whole, parts = (
        model.instance(original=original, is_likelihood=layout.is_likelihood).log_density(
            points, jacobian=True, constants=True, gradient=False
        )[0]
        for original in (1, 0)
    )
    slack = _ROUNDING * (np.abs(terms).sum(axis=1) + np.abs(whole))
    with np.errstate(invalid="ignore"):
        if not ((whole == parts) | (np.abs(whole - parts) <= slack)).all():
            raise _unproved(model)


def _match_variable(model: "Model", layout: Layout, points: np.ndarray, terms: np.ndarray) -> Layout:
    """Finds the model block's statements that the pointwise variable adds up to, and by what multiple."""
    plan = model.job.plan
    optional = [
        item.switch
        for item, count in zip(plan.summands, layout.executed, strict=False)
        if item.switch is not None and item.optional and count
    ]
    change = (terms - terms[0]).sum(axis=1)
    for size in range(len(optional) + 1 if len(optional) <= _MOST_OPTIONAL_TERMS else 1):
        for left_out in itertools.combinations(optional, size):
            switches = np.isin(np.arange(len(layout.is_likelihood)), left_out, invert=True).astype(np.int32)
            totals = _likelihood(model, points, is_likelihood=switches)
            widest = np.abs(change).argmax()
            if not change[widest]:
                continue
            scale = (
                1.0 if plan.variable == "log_lik" else float((totals - totals[0])[widest] / change[widest])
            )
            scale = float(f"{scale:.12g}")
            if scale and _agree(scale * terms, totals):
                return replace(layout, is_likelihood=switches, scale=scale)
    raise _disagreement(model, layout, str(plan.variable))


def _disagreement(model: "Model", layout: Layout, name: str) -> ProgramError:
    summands = zip(model.job.plan.summands, layout.executed, strict=False)
    lines = dict.fromkeys(
        f"\n  {item.place}: {item.statement}" for item, count in summands if count and item.role != "prior"
    )
    if not lines:
        return ProgramError(
            f"{name} is not in the target of {model.job.name}. Add it in the model block: `target += "
            f"sum({name});`, with a minus sign for a loss."
        )
    return ProgramError(
        f"{name} disagrees with the model block of {model.job.name}: its sum is not the likelihood "
        f"of{''.join(lines)}\nLook for weights, truncation or a statement that only one of them has, and "
        f"correct or rename {name}. To use the model block alone, give its likelihood's line numbers as "
        "likelihood=."
    )


def _unproved(model: "Model") -> ProgramError:
    return ProgramError(
        f"The terms that sandwich_stan derives from {model.job.name} do not add up to its target, so they "
        f"are not used. {model.last_failure}\nWrite the likelihood as a loop over the rows, or add a "
        "pointwise log_lik and give likelihood='log_lik'."
    )
