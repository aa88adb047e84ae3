"""The data that choose what the derived program computes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from sandwich_stan.language.derive import Task
from sandwich_stan.language.plan import Plan

if TYPE_CHECKING:
    from sandwich_stan.workflow.program.proof import Layout


def settings(plan: Plan, **changes: Any) -> dict[str, Any]:
    """The user's own model with no output, apart from `changes`, whose names lack the prefix."""
    switches = sum(summand.switch is not None for summand in plan.summands)
    chosen: dict[str, Any] = {
        "original": 1,
        "prior": 1,
        "power": 1.0,
        "is_likelihood": np.ones(switches, np.int32),
        "weight": np.empty(0),
        "row": np.empty(0, np.int32),
        "task": Task.NOTHING,
        "size": 0,
    } | changes
    chosen |= {"weighted": len(chosen["weight"]), "mapped": len(chosen["row"])}
    return {f"sandwich_{name}": np.asarray(value) for name, value in chosen.items()}


def density_settings(
    plan: Plan, layout: "Layout | None", prior: bool, power: float, weights: np.ndarray | None
) -> dict[str, Any]:
    """For the target `prior + power * sum(weights * terms)`. Weights need the layout."""
    if prior and power == 1 and weights is None:
        return settings(plan)
    changes: dict[str, Any] = {"original": 0, "prior": int(prior), "power": float(power)}
    if layout is not None:
        changes["is_likelihood"] = layout.is_likelihood
        if weights is not None:
            changes["weight"] = np.append(0.0, power * layout.scale * weights)[layout.rows.of_slot]
    return settings(plan, **changes)
