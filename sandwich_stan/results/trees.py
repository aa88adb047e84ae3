"""Which of a result's variables go in which group of an ArviZ tree."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from sandwich_stan.reporting.labels import variable_of
from sandwich_stan.reporting.trees import Axes, arviz_sample_stats, tree_name
from sandwich_stan.results.draws import Coords, Dims, DrawsResult
from sandwich_stan.results.evaluator import LOG_LIKELIHOOD
from sandwich_stan.results.lazy import lazy_arrays
from sandwich_stan.results.record import DrawSet, Record

_METHODS = {
    "posterior": "posterior",
    "adjusted": "open-faced sandwich",
    "tempered": "tempered posterior",
    "bootstrap": "weighted likelihood bootstrap",
}


@dataclass(frozen=True)
class Place:
    """Where in a tree a computed variable is."""

    group: str
    name: str


def computed_places(
    result: DrawsResult, draws: DrawSet, without: Collection[str] = ()
) -> dict[str, list[Place]]:
    """The places of all that the evaluator computes for a tree, by the evaluator's name for it."""
    record, variables = result.record, result.record.variables
    # These only serve the fit. LOO is valid on the plain posterior alone, where the derived terms serve it.
    working = {"log_lik", record.score_source, *(f"score_{name}" for name in variables.parameters)}
    places = {}
    for name in (*variables.transformed, *variables.generated):
        if name in working or not variables.size(name):
            continue
        outcome = _replicated_outcome(record, name)
        group = "posterior" if outcome is None and name != "y_rep" else "posterior_predictive"
        places[name] = [Place(group, name)]
        if outcome is not None:
            # ArviZ pairs replicates with observations by name.
            places[name].append(Place(group, outcome))
    if draws.kind == "posterior" and not record.is_loss:
        places[LOG_LIKELIHOOD] = [Place("log_likelihood", _row_outcome(record) or "log_lik")]
    return {
        name: found
        for name, found in places.items()
        if name not in without and result.evaluator.offers(draws, name)
    }


def build_tree(
    result: DrawsResult,
    draws: DrawSet,
    coords: Coords = None,
    dims: Dims = None,
    without: Collection[str] = (),
) -> xr.DataTree:
    """The tree of one of the result's sets of draws, less any computed variables named in `without`."""
    record = result.record
    places = computed_places(result, draws, without)
    axes = _axes(record, coords, dims)
    attrs = _attributes(result, draws)
    shapes = {
        name: (record.rows,) if name == LOG_LIKELIHOOD else record.variables.shapes[name] for name in places
    }
    lazy = lazy_arrays(result.evaluator, draws, shapes, record.variables.integers)

    # Copies, so that a change to the tree does not change the result.
    groups: dict[str, dict[str, Any]] = {
        "posterior": {name: values.copy() for name, values in draws.parameters.items() if values.size}
    }
    for name, found in places.items():
        for place in found:
            groups.setdefault(place.group, {})[place.name] = lazy[name]
    terms = groups.pop("log_likelihood", {})
    if draws.kind != "adjusted" and (stats := arviz_sample_stats(result.sample_stats)):
        groups["sample_stats"] = stats

    datasets = {
        group: (Axes({}, None, None) if group == "sample_stats" else axes).dataset(variables, attrs)
        for group, variables in groups.items()
    }
    for name, values in terms.items():
        datasets["log_likelihood"] = _row_axes(record, axes, name).dataset({name: values}, attrs)
    if record.outcomes:
        observed = {name: values.copy() for name, values in record.outcomes.items()}
        datasets["observed_data"] = axes.dataset(observed, attrs, draws=False)
    if draws.kind != "posterior":
        _mark_model_based(datasets["posterior"], result.model_based)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **datasets})


def _replicated_outcome(record: Record, name: str) -> str | None:
    """The outcome that a generated quantity replicates, as `<outcome>_rep`, or as `y_rep` the only one."""
    for outcome, observed in record.outcomes.items():
        named = name == f"{outcome}_rep" or (
            name == "y_rep"
            and len(record.outcomes) == 1
            and f"{outcome}_rep" not in record.variables.generated
        )
        if named and name in record.variables.generated and observed.shape == record.variables.shapes[name]:
            return outcome
    return None


def _row_outcome(record: Record) -> str | None:
    """The one observed variable, if its first axis is the likelihood's rows."""
    if len(record.outcomes) == 1:
        ((name, observed),) = record.outcomes.items()
        if observed.shape[:1] == (record.rows,) and np.array_equal(record.positions, np.arange(record.rows)):
            return name
    return None


def _axes(record: Record, coords: Coords, dims: Dims) -> Axes:
    """Replicates share their outcome's dimensions, whichever of the two the user named them for."""
    shapes = {**record.variables.shapes, **{name: values.shape for name, values in record.outcomes.items()}}
    named = dict(dims or {})
    for name in record.variables.generated:
        if outcome := _replicated_outcome(record, name):
            default = [f"{outcome}_dim_{axis}" for axis in range(len(shapes[name]))]
            named[outcome] = named[name] = named.get(outcome, named.get(name, default))
    return Axes(shapes, coords, named)


def _row_axes(record: Record, axes: Axes, name: str) -> Axes:
    """Terms are labelled as their outcome's rows are, or else by their positions in it."""
    if _row_outcome(record):
        dim = axes.dims[name][0]
        return Axes({name: (record.rows,)}, {dim: axes.labels[dim]}, {name: [dim]})
    return Axes({name: (record.rows,)}, {"row": record.positions + 1}, {name: ["row"]})


def _attributes(result: DrawsResult, draws: DrawSet) -> dict[str, Any]:
    """Text and numbers only: NetCDF has no booleans, None or mappings."""
    record = result.record
    assumed = {heading.lower().replace(" ", "_"): text for heading, text in result.assumptions().items()}
    if draws.kind == "posterior":
        assumed = {key: assumed[key] for key in ("rows", "likelihood") if key in assumed}
    elif result.model_based:
        assumed["model_based"] = ", ".join(result.model_based)
    return {
        "inference_library": "sandwich_stan",
        "inference_library_version": record.versions.get("sandwich-stan", ""),
        "method": _METHODS[draws.kind],
        "program": record.program,
        "seed": record.seed,
        **assumed,
        **({"warnings": "\n".join(result.warnings)} if result.warnings else {}),
    }


def _mark_model_based(posterior: xr.Dataset, model_based: Collection[str]) -> None:
    elements: dict[str, list[str]] = {}
    for label in model_based:
        elements.setdefault(variable_of(label), []).append(label)
    for name, labels in elements.items():
        if tree_name(name) in posterior:
            posterior.variables[tree_name(name)].attrs["model_based"] = (
                "all" if name in labels else ", ".join(labels)
            )
