"""A multilevel model's structure: its units, and the role of each parameter."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sandwich_stan.errors import EstimationError, OptionError, ProgramError, SandwichError
from sandwich_stan.stats import thresholds
from sandwich_stan.stats.dependence import by_cluster
from sandwich_stan.stats.design import Design
from sandwich_stan.stats.labels import Codes, Column
from sandwich_stan.stats.multilevel.grouping import GroupFinder, Grouping
from sandwich_stan.stats.multilevel.latent import Hints, estimated_latents, fixed_prior_latents, worth_probing
from sandwich_stan.stats.multilevel.probe import Hierarchy, Probe
from sandwich_stan.stats.multilevel.sparsity import footprint


@dataclass(frozen=True, eq=False)
class Rescaled:
    """A parameter whose offset, multiplier or bounds depend on others, so that its Jacobian does too."""

    coordinates: Codes
    columns: Codes  # the column of `constrain` that each coordinate sets


@dataclass(frozen=True, eq=False)
class Structure:
    """The roles of a model's parameters, and the groupings whose units are independent."""

    roles: dict[str, str]  # parameter -> "global", "group-level" or "spanning"
    groupings: tuple[Grouping, ...]  # the fewest units first; several are crossed
    design: Design
    global_coordinates: Codes
    spanning_values: Codes  # latent values that reach across units
    spanning_scales: Codes  # their prior's parameters, of which single units say nothing
    spanning_is_centred: bool  # those parameters move no unit's terms, so they bend no ridge
    scales: Codes  # the coordinates that act only through latent values, of either kind
    rescaled: dict[str, Rescaled]
    doubts: tuple[str, ...] = ()

    @property
    def units(self) -> int:
        return min(grouping.groups for grouping in self.groupings)

    def names(self, role: str) -> list[str]:
        return [name for name, held in self.roles.items() if held == role]

    def __str__(self) -> str:
        headings = {
            "global": "Global parameters (adjusted)",
            "group-level": "Group-level parameters (model-based)",
            "spanning": "Parameters that span the units (model-based, unless few and near normal)",
        }
        lines = [
            f"{text}: {', '.join(self.names(role))}" for role, text in headings.items() if self.names(role)
        ]
        return "\n".join(lines)


def analyse(model: Hierarchy, design: Design, hints: Hints) -> Structure | None:
    """The structure, or None for a single-level model. Refuses what cannot be calibrated."""
    if not worth_probing(Counter(model.owners), design.rows, hints):
        return None
    probe = Probe(model, design.rows)
    estimated = estimated_latents(probe, hints)
    fixed = fixed_prior_latents(probe, hints, estimated)
    if fixed:
        try:
            return _arrange(probe, design, estimated + fixed)
        except SandwichError:
            # Values with a fixed prior can also be read as coefficients, unless the prior chains them.
            if not all(map(probe.separates, fixed)):
                raise
    return _arrange(probe, design, estimated) if estimated else None


def _arrange(probe: Probe, design: Design, latents: list[str]) -> Structure | None:
    finder = GroupFinder(probe, latents)
    groupings = _choose_groupings(finder, design)
    local = list(dict.fromkeys(name for grouping in groupings for name in grouping.members))
    spanning = [name for name in latents if name not in local]

    everything = np.arange(probe.model.dimension)
    shared = np.setdiff1d(everything, probe.joined(local))
    within_units = np.any([grouping.partition.of_output >= 0 for grouping in groupings], axis=0)
    hyper = probe.idle(shared, probe.joined(spanning), within_units) if spanning else everything[:0]
    values = np.setdiff1d(probe.joined(spanning), hyper)
    _check_spanning(probe, spanning, values)
    if not local and not len(hyper) and not finder.separable:
        # Coefficients whose prior merely reads the likelihood's own scale: the joint mode exists.
        return None
    global_coordinates = np.setdiff1d(shared, np.append(values, hyper))
    _check_units(groupings, len(global_coordinates), latents)
    _check_options(design, groupings, latents)
    for grouping in groupings:
        _check_terms(probe, grouping, global_coordinates)

    adjusted = {probe.model.owners[coordinate] for coordinate in global_coordinates}
    roles = {
        name: "group-level" if name in local else "global" if name in adjusted else "spanning"
        for name in probe.coordinates
    }
    rows = np.arange(len(probe.base)) < probe.rows
    return Structure(
        roles=roles,
        groupings=tuple(groupings),
        design=_describe(design, groupings),
        global_coordinates=global_coordinates,
        spanning_values=values,
        spanning_scales=hyper,
        spanning_is_centred=len(probe.idle(hyper, hyper[:0], within_units)) == len(hyper),
        scales=np.append(probe.idle(global_coordinates, probe.joined(latents), rows), hyper),
        rescaled={name: found for name in local if (found := _rescaled(probe, name))},
        doubts=tuple(_left_to_the_model(finder, name) for name in spanning if name in finder.separable),
    )


def _choose_groupings(finder: GroupFinder, design: Design) -> list[Grouping]:
    """The user's clusterings, and each of the program's own groupings that they do not contain."""
    natural = finder.natural()
    grouped = [name for name in finder.seeds() if finder.alone(name).partition.sizes.max() > 1]
    if grouped and all(grouping.partition.sizes.max() == 1 for grouping in natural):
        raise _too_few(finder.alone(grouped[0]), finder.count_global(finder.alone(grouped[0])))
    given = [layer.index for layer in design.layers if not layer.crossed and not layer.is_rows]
    if not given or design.kind == "periods":
        groupings = _outermost(natural + finder.tied()) or [finder.within(np.arange(design.rows), "row")]
    else:
        uncovered = [x for x in natural if not any(x.lies_within(clusters) for clusters in given)]
        if natural and len(uncovered) == len(natural):
            raise OptionError(
                f"cluster splits the groups of {natural[0].name}: rows that share one of its values "
                "are in different clusters, so those are not independent. Leave cluster out, to take "
                f"the {natural[0].groups:,} groups as units, or give labels that keep each group whole."
            )
        groupings = [*map(finder.within, given), *uncovered]
    return sorted(groupings, key=lambda grouping: grouping.partition.filled)


def _outermost(groupings: list[Grouping]) -> list[Grouping]:
    """Drop those that lie within another."""
    kept: list[Grouping] = []
    for grouping in sorted(groupings, key=lambda x: (x.partition.filled, -len(x.members))):
        if not any(grouping.lies_within(outer.partition.of_row) for outer in kept):
            kept.append(grouping)
    return kept


def _too_few(grouping: Grouping, parameters: int) -> EstimationError:
    source = "There are" if grouping.name == "row" else f"{grouping.name} has"
    return EstimationError(
        f"{source} only {grouping.groups:,} independent groups, but the sandwich needs more groups than the "
        f"{parameters:,} global parameters. Report the ordinary posterior, or give the levels ordinary "
        "coefficients with a fixed prior, so that the unit is the row."
    )


def _check_units(groupings: list[Grouping], parameters: int, latents: list[str]) -> None:
    if not parameters:
        raise EstimationError(
            f"Every parameter is a latent value ({', '.join(latents)}) or a part of their prior that no one "
            "unit informs, so there is nothing for the sandwich to adjust. Report the ordinary posterior."
        )
    for grouping in groupings:
        if grouping.groups <= parameters:
            raise _too_few(grouping, parameters)


def _check_spanning(probe: Probe, names: list[str], values: Codes) -> None:
    if len(values) * thresholds.ROWS_A_SPANNING_VALUE > probe.rows:
        raise EstimationError(
            f"The {len(values):,} latent values of {', '.join(names)} do not fall into independent groups, "
            f"as in a state-space, spatial or Gaussian process model, and {probe.rows:,} rows are too few "
            f"to stand apart from them: the sandwich needs {thresholds.ROWS_A_SPANNING_VALUE} rows for each. "
            "Use fewer values, such as a spline basis, or report the ordinary posterior."
        )


def _check_options(design: Design, groupings: list[Grouping], latents: list[str]) -> None:
    named = ", ".join(latents)
    if design.kind == "periods":
        raise OptionError(
            f"lags does not apply to a program with latent values ({named}). Leave it out: any dependence "
            "within a unit is allowed for. For dependence over time, give cluster with long blocks of time."
        )
    if design.weights is not None or design.layers[0].strata is not None:
        raise OptionError(
            f"weights and strata do not apply to a program with latent values ({named}): weighting the rows "
            "but not the groups biases the estimates themselves. Fit a single-level model with cluster, or "
            "put the design's variables into this one."
        )
    if design.frequency is not None and design.kind == "rows" and groupings[0].partition.sizes.max() == 1:
        raise OptionError(
            f"frequency does not apply where the unit is a row with latent values ({named}). Repeat the rows "
            "in the data, or give frequency=False if each is one unit."
        )


def _check_terms(probe: Probe, grouping: Grouping, shared: Codes) -> None:
    """Refuse if the log density ties group-level values to `shared` ones in a way that no term shows."""
    own = probe.stepped(probe.joined(grouping.members))
    corners = np.array([probe.point, own, probe.stepped(shared), probe.stepped(shared, own)])
    prior = probe.model.log_density(corners, power=0.0, gradient=False)[0]
    shown = probe.model.group_terms(corners).sum(axis=1)
    if abs((prior - shown) @ [1, -1, -1, 1]) > 1e-11 * (np.abs(prior).sum() + np.abs(shown).sum()) + 1e-12:
        raise ProgramError(
            f"The prior of {', '.join(grouping.members)} cannot be split by group. Write it as a "
            "distribution statement, such as b ~ normal(mu, tau), or make it non-centred."
        )


def _rescaled(probe: Probe, name: str) -> Rescaled | None:
    own, columns = probe.coordinates[name], probe.columns_of(name)
    others = probe.stepped(np.setdiff1d(np.arange(probe.model.dimension), own))
    before, after = probe.model.constrain(np.array([probe.point, others]))[:, columns]
    if (before == after).all():
        return None
    pairs = footprint(lambda x: probe.model.constrain(x)[:, columns], probe.point, probe.steps, own)
    return Rescaled(pairs.coordinates, columns[pairs.outputs])


def _left_to_the_model(finder: GroupFinder, name: str) -> str:
    return (
        f"{name} has only {finder.levels(name):,} groups, too few to be units. Dependence within them "
        "is taken as the model has it, so intervals for what varies mostly between them rest on the model."
    )


def _describe(design: Design, groupings: list[Grouping]) -> Design:
    """The design whose layers are the groupings, in their order."""
    given = sum(not layer.crossed and not layer.is_rows for layer in design.layers)
    if len(groupings) == given or (not given and groupings[0].partition.sizes.max() == 1):
        return design
    names = [x.name for x in groupings]
    keys = [
        f"{name} group" if names.count(name) == 1 else f"{name} {i + 1} group" for i, name in enumerate(names)
    ]
    columns = [
        Column(key, key, pd.Series(x.partition.of_row + 1)) for key, x in zip(keys, groupings, strict=True)
    ]
    counted = " and ".join(f"{x.groups:,} groups of {x.name}" for x in groupings)
    description = (
        f"The unit is the outermost group: {counted}, taken as independent."
        if len(groupings) == 1
        else f"The units are {counted}: rows that share no group are taken as independent."
    )
    return replace(
        Design(*by_cluster(columns)),
        description=description,
        degrees_of_freedom=min(x.groups for x in groupings) - 1,
        frequency=design.frequency,
    )
