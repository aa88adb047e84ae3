"""Carrying a fit's draws and design over to data that it has not seen."""

from collections.abc import Container, Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from sandwich_stan.engine.data import read_data
from sandwich_stan.errors import DataError, OptionError
from sandwich_stan.results.record import DrawSet
from sandwich_stan.stats.design import Design, build_design
from sandwich_stan.workflow.program.job import Job
from sandwich_stan.workflow.program.model import Model
from sandwich_stan.workflow.running.options import Options

_DESIGN_OPTIONS = ("cluster", "lags", "time", "weights", "strata", "frequency")


def carry_job(job: Job, new_data: Any, outcomes: Iterable[str]) -> Job:
    """The fit's program on the new data. A bundled one keeps the fit's constants, such as sigma and nu."""
    raw = read_data(new_data)
    for name, new in raw.items():
        old = job.data.get(name)
        if isinstance(new, pd.DataFrame) and isinstance(old, pd.DataFrame) and list(new) != list(old):
            raise DataError(
                f"In new_data, {name} has the columns {list(new)}, but the fit's has {list(old)}. "
                "Give the same columns in the same order."
            )
    for name in outcomes:
        if pd.api.types.is_list_like(raw.get(name)) and len(raw[name]) == 1:
            raise DataError(f"In new_data, {name} has one row, but a check needs two or more.")
    if job.bundled_name is not None:
        constants = (name for name, value in job.values.items() if np.ndim(value) == 0)
        raw = {name: job.values[name] for name in constants if name not in ("N", "K", "M")} | raw
    return job.with_data(raw)


def carry_draws(model: Model, draws: DrawSet) -> np.ndarray:
    """The draws as points (k, d) of `model`, which holds the new data. Bounds may depend on those."""
    for name, values in draws.parameters.items():
        if tuple(model.shapes[name]) != values.shape[2:]:
            raise DataError(
                f"Under new_data the parameter {name} has shape {tuple(model.shapes[name])}, but the fit's "
                f"has {values.shape[2:]}. Give new rows with the same covariates and the same groups."
            )
    flat = {name: values.reshape(draws.count, *values.shape[2:]) for name, values in draws.parameters.items()}
    points = model.unconstrain(model.flatten(flat))
    if not np.isfinite(points).all():
        raise DataError(
            "Some of the fit's draws break the bounds that new_data puts on the parameters, so the model "
            "gives those data no chance. Pass bounds as data of their own, the same in both data sets."
        )
    _check_rows_stand_alone(model, points[:1])
    return points


def carry_design(model: Model, options: Options | None) -> tuple[Design, list[str]]:
    """The fit's units and weights on the new rows, where they were given as keys, and any doubt."""
    given: dict[str, Any] = {name: getattr(options, name, None) for name in _DESIGN_OPTIONS}
    used = [name for name, value in given.items() if value is not None]
    if all(_is_portable(given[name], model.job.data) for name in used):
        try:
            return build_design(model.rows, model.job.data, **given), []
        except OptionError as error:
            reason = str(error)
    else:
        reason = "Give them as keys of the data, not as arrays, and put the same keys in new_data."
    frequency = given["frequency"] if _is_portable(given["frequency"], model.job.data) else None
    doubt = (
        f"The new rows are taken as independent and unweighted: the fit's {', '.join(used)} could not be "
        f"applied to them. {reason}"
    )
    return build_design(model.rows, model.job.data, frequency=frequency), [doubt]


def _is_portable(option: Any, keys: Container[str]) -> bool:
    """Whether an option is a key, a list of the new data's `keys` or a number, and not one value a row."""
    if isinstance(option, list | tuple):
        return all(isinstance(item, str) and item in keys for item in option)
    return isinstance(option, str | Integral)


def _check_rows_stand_alone(model: Model, point: np.ndarray) -> None:
    """Refuse a program that centres or scales by the data at hand, since its parameters change meaning."""
    rows = model.rows
    if rows.count < 3:
        return
    before = model.terms(point)[0]
    for name, values in model.job.values.items():
        if np.shape(values)[:1] != (rows.length,) or np.ptp(values, axis=0).max(initial=0) == 0:
            continue
        # No other row reads the last one as a lag. Moving it to another row's value keeps it within bounds.
        last = rows.positions.argmax()
        changed = np.array(values)
        lowest, highest = changed.min(axis=0), changed.max(axis=0)
        changed[rows.positions[last]] = np.where(changed[rows.positions[last]] == highest, lowest, highest)
        try:
            after = model.terms(point, data_overrides={name: changed})[0]
        except DataError:
            continue
        moved = np.delete(np.abs(after - before) > 1e-12 * (1 + np.abs(before)), last)
        if moved.mean() > 0.9 and rows.length not in {
            size for key in model.parameters for size in model.shapes[key]
        }:
            raise DataError(
                f"Every row's term depends on the other rows of {name}: the program centres or scales it by "
                "the data at hand, so the fit's parameters would mean something else for new_data. Do that "
                "step before Stan, with the fitted data's constants, or leave out new_data to use PSIS."
            )
