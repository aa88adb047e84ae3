"""Refusing to compare fits whose scores are not of the same thing."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sandwich_stan.errors import OptionError
from sandwich_stan.results.assessment import Assessment
from sandwich_stan.results.draws import PosteriorResult
from sandwich_stan.stats.design import Design

_JACOBIAN = "To model log y, pass y itself, and use lognormal or add the Jacobian, target += -log(y[n])."


def check_fits(fits: Mapping[str, PosteriorResult]) -> None:
    """The checks that need no computing: rows, outcomes, units and weights."""
    (first_name, first), *others = fits.items()
    for name, fit in others:
        pair = f"{first_name!r} and {name!r}"
        if first.record.rows != fit.record.rows:
            raise OptionError(
                f"{pair} have different rows: {first.record.rows:,} ({first.record.outcome}) and "
                f"{fit.record.rows:,} ({fit.record.outcome}). Fit every model to the same rows."
            )
        ours, theirs = first.record.outcomes, fit.record.outcomes
        if not (_among(ours, theirs) and _among(theirs, ours)):
            raise OptionError(
                f"{pair} have different outcomes: the values of {', '.join(ours)} in one are not those of "
                f"{', '.join(theirs)} in the other, so their densities cannot be compared. Give both the "
                f"same values, in the same order. {_JACOBIAN}"
            )
        if not _same_units(first.design, fit.design):
            raise OptionError(
                f"{pair} have different units. {first_name!r}: {first.design.description} {name!r}: "
                f"{fit.design.description} Give every fit the same cluster, lags, time and strata. Beside a "
                "multilevel model, give the others its groups as cluster."
            )
        if not (
            _same(first.design.weights, fit.design.weights)
            and _same(first.design.frequency, fit.design.frequency)
        ):
            raise OptionError(
                f"{pair} weight their rows differently. Give both the same weights or frequency."
            )


def check_assessments(fits: Mapping[str, PosteriorResult], assessments: Mapping[str, Assessment]) -> None:
    """The checks of what the programs do with the outcome."""
    (first_name, first), *others = assessments.items()
    for name, other in others:
        pair = f"{first_name!r} and {name!r}"
        if not np.array_equal(first.positions, other.positions):
            raise OptionError(
                f"{pair} model different rows of the outcome. Fit every model to the same rows."
            )
        if not _same(first.multipliers, other.multipliers):
            raise OptionError(f"{pair} multiply their rows' terms by different weights. Give both the same.")
        if not fits[name].record.outcomes and not _same(first.scale.modelled, other.scale.modelled):
            raise OptionError(
                f"{pair} compute different outcomes from their data, so their densities cannot be compared. "
                "Give both the same outcome, as a variable of the data block."
            )
        wrong = [(key, one.scale.wrong_mass) for key, one in ((first_name, first), (name, other))]
        wrong = [(key, mass) for key, mass in wrong if mass is not None]
        if len(wrong) == 1 or (wrong and not _same(first.scale.modelled, other.scale.modelled)):
            key, mass = wrong[0]
            raise OptionError(
                f"{pair} model different outcomes. In {key!r} a row's density integrates to {mass:.3g} "
                "over the outcome, not to 1: the program transforms the outcome without its Jacobian, or "
                f"drops a constant. {_JACOBIAN}"
            )


def scale_doubts(
    name: str, fits: Mapping[str, PosteriorResult], assessments: Mapping[str, Assessment]
) -> list[str]:
    """What is doubtful, but not surely wrong, about the scale of one model's scores beside the others'."""

    def is_whole(fit: PosteriorResult) -> bool:
        return all(np.issubdtype(values.dtype, np.integer) for values in fit.record.outcomes.values())

    doubts = []
    scale = assessments[name].scale
    if scale.wrong_mass is not None and scale.modelled is None:
        doubts.append(
            f"A row's density integrates to {scale.wrong_mass:.3g}, not to 1. The comparison holds only "
            "if every model drops the same Jacobian and constants."
        )
    if not is_whole(fits[name]) and any(map(is_whole, fits.values())):
        doubts.append(
            "Its outcome is real, and another model's is whole. A density stands in for a probability only "
            "where it changes little between whole numbers."
        )
    return doubts


def _same(ours: np.ndarray | None, theirs: np.ndarray | None) -> bool:
    if ours is None or theirs is None:
        given = theirs if ours is None else ours
        return given is None or bool((given == 1).all())
    return ours.size == theirs.size and np.allclose(ours.ravel(), theirs.ravel(), rtol=1e-12, atol=0)


def _among(ours: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray]) -> bool:
    return all(any(_same(values, other) for other in theirs.values()) for values in ours.values())


def _same_units(ours: Design, theirs: Design) -> bool:
    """Whether two designs group the rows alike, whatever they call the groups."""

    def groupings(design: Design) -> set[tuple[int, bytes, bytes]]:
        return {
            (
                layer.window,
                (layer.index if layer.window > 1 else pd.factorize(layer.index)[0]).astype(int).tobytes(),
                b"" if layer.strata is None else pd.factorize(layer.strata[layer.index])[0].tobytes(),
            )
            for layer in design.layers
        }

    # Of two clusterings that are equally coarse, the one that is left out depends on their keys.
    first, other = (pd.factorize(design.unit_of_row)[0] for design in (ours, theirs))
    return groupings(ours) == groupings(theirs) and np.array_equal(first, other)
