"""Lines the outcomes' elements up as rows, and the user's labels and counts up with those rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sandwich_stan.errors import OptionError, ProgramError
from sandwich_stan.language.outcomes import Outcome
from sandwich_stan.language.plan import JOINT_REMEDY, Plan, Summand

FEWEST_ROWS_OF_AN_AXIS = 10  # A shorter first index of an outcome is taken for its columns.
MOST_STARTING_VALUES = 4  # An outcome this small may be the start of a series that another one continues.


@dataclass(frozen=True, eq=False)
class Rows:
    length: int  # Of the outcome. A row that no term models, such as a series' first, is not counted.
    positions: np.ndarray  # (count,), from 0, along the outcome.
    outcome: str
    of_slot: np.ndarray  # Each slot's row, from 1; 0 for a slot that has no term.
    modelled: tuple[str, ...]  # The outcomes that have terms under these data.
    factors: Mapping[str, np.ndarray]  # The data that multiply terms.
    unlabelled: str = ""  # Why labels cannot be lined up, where they cannot.

    @property
    def count(self) -> int:
        return len(self.positions)

    @property
    def multipliers(self) -> np.ndarray | None:
        """The program's own factor on each row, where it has one."""
        aligned = [
            values[self.positions] for values in self.factors.values() if values.shape == (self.length,)
        ]
        return np.prod(aligned, axis=0, dtype=float) if aligned else None

    def select(self, values: Any, option: str) -> Any:
        """One value for each row, from one for each element of the outcome."""
        if self.unlabelled:
            raise OptionError(
                f"{option} cannot be lined up with the rows, since {self.unlabelled}. Add a log_lik with one "
                "element for each label, in the labels' order, and give likelihood='log_lik'."
            )
        if len(values) == self.length:
            return values.take(self.positions)
        # An index array may model its rows in any order, so only a slice can take labels of its own length.
        if len(values) == self.count == np.ptp(self.positions) + 1:
            return values
        raise OptionError(
            f"{option} has {len(values):,} values, but the likelihood has {self.length:,} rows "
            f"({self.outcome}). Give one value a row."
        )

    def frequencies(self, frequency: Any, weights: np.ndarray | None) -> np.ndarray | None:
        """The rows' counts, if any. Refuses options that do not suit the program's own multipliers."""
        factors = {name: values for name, values in self.factors.items() if not np.isin(values, (0, 1)).all()}
        by_row = {name: v[self.positions] for name, v in factors.items() if v.shape == (self.length,)}
        for name, values in by_row.items():
            if (
                weights is not None
                and np.ptp(values)
                and np.allclose(values / values.sum(), weights / weights.sum(), 1e-4, 0)
            ):
                raise OptionError(
                    f"The program already multiplies its terms by {name}, so weights would apply them "
                    f"twice. Leave weights out, or set {name} to 1 in the data and give the weights under "
                    "another key."
                )
        whole = [name for name, values in factors.items() if (values == np.abs(np.round(values))).all()]
        if frequency is None and whole:
            raise OptionError(
                f"The program multiplies its terms by {whole[0]}, which holds whole numbers. If each counts "
                f"independent rows with the same values, give frequency={whole[0]!r}. If each only weights "
                "one row, give frequency=False. The standard errors differ many times over."
            )
        if frequency is None or frequency is False:
            return None
        if not self.factors and (frequency != 1).any():
            raise OptionError(
                "frequency was given, but the program does not multiply its terms by any data, so it fits "
                "each row once. Multiply each row's term by its count in the model block, or leave "
                "frequency out."
            )
        if by_row and not any(
            np.array_equal(frequency, values)
            for values in (*by_row.values(), np.prod([*by_row.values()], axis=0))
        ):
            raise OptionError(
                f"frequency differs from {' and '.join(by_row)}, by which the program multiplies its terms. "
                "Give those counts."
            )
        counts: np.ndarray = frequency
        return counts


@dataclass(frozen=True, eq=False)
class _Marked:
    """An outcome, with the slot of each of its elements and whether that slot has a term."""

    outcome: Outcome
    slots: np.ndarray
    used: np.ndarray

    def positions(self, axis: int) -> np.ndarray:
        return np.flatnonzero(np.moveaxis(self.used, axis, 0).reshape(self.used.shape[axis], -1).any(axis=1))

    def index(self, axis: int) -> np.ndarray:
        """Each element's position along one axis."""
        shape = [-1 if other == axis else 1 for other in range(self.used.ndim)]
        return np.broadcast_to(np.arange(self.used.shape[axis]).reshape(shape), self.used.shape)

    def row_axis(self, values: Mapping[str, Any]) -> int:
        """The first, unless it is short, or a longer one is the first of the other data."""
        counts = [len(self.positions(axis)) for axis in range(self.used.ndim)]
        longest = int(np.argmax(counts))
        firsts = {
            np.shape(value)[:1]
            for name, value in values.items()
            if name != self.outcome.name and isinstance(value, np.ndarray)
        }
        by_others = self.used.shape[:1] not in firsts and (self.used.shape[longest],) in firsts
        return longest if counts[0] < FEWEST_ROWS_OF_AN_AXIS or by_others else 0


def _is_triangular(matrix: np.ndarray) -> bool:
    return not (np.triu(matrix, 1).any() and np.tril(matrix, -1).any())


def arrange(
    plan: Plan,
    running: Sequence[Summand],
    touched: np.ndarray,
    shapes: Sequence[int],
    values: Mapping[str, Any],
) -> Rows:
    """`touched` has the number of a summand for each slot with a term, and `shapes` the outcomes' sizes."""
    plan.refuse_spatial_lags(running, lambda matrix: matrix in values and _is_triangular(values[matrix]))
    if touched[0]:
        summand = plan.summands[touched[0] - 1]
        raise ProgramError(
            f"Some terms of {summand.place} ({summand.statement}) read no outcome, so they belong to no "
            "row. If they are missing outcomes held as parameters, model the observed rows in a statement "
            "of their own. Otherwise add a pointwise log_lik."
        )
    marked, sides = [], list(shapes)
    for number, outcome in enumerate(plan.outcomes):
        shape, sides = sides[: outcome.rank], sides[outcome.rank :]
        slots = 1 + number + len(plan.outcomes) * np.arange(np.prod(shape)).reshape(shape)
        if touched[slots].any():
            marked.append(_Marked(outcome, slots, touched[slots] > 0))
    if not marked:
        raise ProgramError(
            f"Under these data no statement of {plan.source.name} adds to the likelihood. Check that there "
            "are rows, and that no flag such as prior_only switches them off."
        )
    main = max(marked, key=lambda each: len(each.positions(each.row_axis(values))))
    axis = main.row_axis(values)
    place, length, unlabelled = _line_up(plan, main, axis, marked, len(touched))
    positions = np.unique(place[(place >= 0) & (touched > 0)])
    label = f"{main.outcome.name}, {plan.source.place(main.outcome.line)}"
    if len(positions) == 1:
        raise ProgramError(
            f"The likelihood of {plan.source.name} is one joint term ({label}). {JOINT_REMEDY}"
        )
    row_of_position = np.zeros(length + 1, np.int32)
    row_of_position[positions] = np.arange(1, len(positions) + 1)
    return Rows(
        length,
        positions,
        label + (f", by its index {axis + 1}" if main.outcome.rank > 1 else ""),
        row_of_position[place],
        tuple(each.outcome.name for each in marked),
        {
            name: values[name]
            for item in running
            if item.role != "prior"
            for name in item.multipliers
            if name in values
        },
        unlabelled,
    )


def _line_up(
    plan: Plan, main: _Marked, axis: int, marked: list[_Marked], slots: int
) -> tuple[np.ndarray, int, str]:
    """Each slot's position among the rows (or -1), their number, and why labels cannot be used, if so."""
    place, first = np.full(slots, -1), main.outcome
    length = own_length = main.used.shape[axis]
    unlabelled = f"transformed data rearranges the outcome into {first.name}" if first.rearranged else ""
    for each in marked:
        other, shape = each.outcome, each.used.shape
        related = bool(first.family) and other.family == first.family
        if each is main:
            place[each.slots] = each.index(axis)
        elif related and other.censored != first.censored and other.size != first.size:
            # No row is both censored and observed, even if there happen to be as many of each.
            place[each.slots] = length + each.index(0)
            length += shape[0]
            unlabelled = "the program holds censored and observed rows apart"
        elif own_length in shape and not (first.rearranged or other.rearranged):
            place[each.slots] = each.index(axis if shape == main.used.shape else shape.index(own_length))
        elif related and other.noise == first.noise and each.used.size <= MOST_STARTING_VALUES:
            place[each.slots] = main.positions(axis)[0]
        else:
            raise ProgramError(
                f"{plan.source.name} models {first.name} ({own_length:,} rows, "
                f"{plan.source.place(first.line)}) and {other.name} ({shape[0]:,} rows, "
                f"{plan.source.place(other.line)}), and does not say which of their rows belong together. "
                "Add a log_lik with one element for each independent unit. If one of them is part of the "
                "prior, give the other's lines as likelihood=."
            )
    return place, length, unlabelled
