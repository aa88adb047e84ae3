"""Before sampling: whether a program is multilevel, and which calls and options then apply."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sandwich_stan.errors import OptionError, ProgramError
from sandwich_stan.stats.design import Design
from sandwich_stan.stats.multilevel.latent import Hints
from sandwich_stan.stats.multilevel.structure import Structure, analyse

if TYPE_CHECKING:
    from sandwich_stan.workflow.program.model import Model


def find_structure(model: Model, design: Design) -> Structure | None:
    """The program's groups and its parameters' roles, or None if it is single-level."""
    plan = model.job.plan
    structure = analyse(model, design, Hints(plan.hierarchical, plan.scaled, plan.indexed))
    if structure is not None and plan.is_loss:
        raise ProgramError(
            f"likelihood= names a loss, but {_latents(structure)} can be integrated out only of a density. "
            "Leave likelihood= out, or use the loss in a single-level program, with cluster."
        )
    return structure


def refuse_optimize(structure: Structure) -> None:
    """For the calls that need the MLE."""
    raise ProgramError(
        f"The program is multilevel: {_latents(structure)} holds latent values, so its joint mode is not the "
        "maximum likelihood estimate, and often has a scale of zero. Use ss.sample."
    )


def require_default(structure: Structure, correction: str, root: str) -> None:
    """The other corrections and roots are defined at the MLE, which is not found for such a program."""
    if (correction, root) != ("auto", "principal"):
        raise OptionError(
            f"correction={correction!r} with root={root!r} works at the maximum likelihood estimate, but the "
            f"program is multilevel ({_latents(structure)} holds latent values), so its joint mode is not "
            "that estimate. Leave both options at their defaults."
        )


def _latents(structure: Structure) -> str:
    return (structure.names("group-level") or structure.names("spanning"))[0]
