"""Per-row options, as users give them, turned into codes, periods and weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sandwich_stan.errors import OptionError
from sandwich_stan.stats.likelihood import Array

Codes = NDArray[np.integer]

# Times whose typical spacing is more steps than this are time stamps, and not periods.
_SPARSEST_GRID = 100
# Where three gaps in four are this many steps or more, the step comes from a few stray times, such as a
# holiday in weekly data. Lags counted in such steps would join hardly any periods.
_STRAY_STEPS = 3
# Decimal years such as 2001.083 are rounded, so a spacing may miss a whole number of steps by this much.
_GRID_TOLERANCE = 0.05


@dataclass(frozen=True)
class Column:
    """One value a row, with the name that messages use for it."""

    name: str
    key: str | None
    values: pd.Series


def read_column(
    option: str, given: Any, data: Mapping[str, Any], select: Callable[[Any, str], Any]
) -> Column:
    """Look up a key or take an array, line it up with the rows, and refuse missing values."""
    key = given if isinstance(given, str) else None
    name = option if key is None else f"{option}={key!r}"
    if key is not None:
        if key not in data:
            known = ", ".join(map(str, list(data)[:30]))
            raise OptionError(f"{name} is not a key of the data ({known}). Give a key, or one value a row.")
        given = data[key]
    if isinstance(given, Mapping | set) or not pd.api.types.is_list_like(given):
        raise OptionError(f"{name} is a {type(given).__name__}. Give a key of the data, or one value a row.")
    if isinstance(given, np.ndarray) and not given.dtype.isnative:
        given = given.astype(given.dtype.newbyteorder("="))
    series = pd.Series(given) if getattr(given, "ndim", 1) == 1 else None
    if series is None or (series.dtype == object and any(map(pd.api.types.is_list_like, series))):
        raise OptionError(
            f"{name} is not one-dimensional. Give one value a row; for multiway clusters, a list of such "
            "arrays."
        )
    # Selecting positions, and not values, keeps categories and time zones.
    positions = np.asarray(select(np.arange(len(series)), option), dtype=np.int64)
    values = series.iloc[positions].reset_index(drop=True)
    missing = values.isna().to_numpy()
    if missing.any():
        raise OptionError(
            f"{name} is missing for {missing.sum():,} of {len(values):,} rows, first at position "
            f"{positions[missing.argmax()] + 1:,}. Fill those in, or drop the rows from the data."
        )
    return Column(name, key, values)


def to_codes(column: Column) -> tuple[Codes, NDArray[Any]]:
    """Each row's group, counted from 0, and the groups' labels. Unused categories are dropped."""
    codes, labels = pd.factorize(column.values)
    return codes.astype(np.int64), plain_labels(pd.Series(np.asarray(labels)))


def plain_labels(labels: pd.Series) -> NDArray[Any]:
    """Numbers or text, which can be saved with a result."""
    return labels.to_numpy() if labels.dtype.kind in "iuf" else labels.astype(str).to_numpy(dtype=str)


def to_amounts(column: Column) -> Array:
    """Weights or counts: finite, not negative, and not all zero."""
    values = column.values.astype(object) if column.values.dtype == "category" else column.values
    if values.dtype.kind not in "biuf" and not all(isinstance(value, Real) for value in values):
        raise OptionError(f"{column.name} holds {values.iloc[0]!r} and the like. Give one number a row.")
    amounts = values.to_numpy(dtype=float)
    bad = ~np.isfinite(amounts) | (amounts < 0)
    if bad.any():
        raise OptionError(
            f"{column.name} is {amounts[bad.argmax()]:g} in row {bad.argmax() + 1:,}, but must be finite and "
            "not negative. Correct it, or use 0 to leave the row out."
        )
    if not amounts.any():
        raise OptionError(f"{column.name} is zero in every row. Give some rows a positive value.")
    return amounts


def to_counts(column: Column) -> Array:
    counts = to_amounts(column)
    broken = counts != np.round(counts)
    if broken.any():
        raise OptionError(
            f"{column.name} is {counts[broken.argmax()]:g} in row {broken.argmax() + 1:,}, but counts rows, "
            "so must be whole. If the program's multipliers weight one row each, give frequency=False."
        )
    return counts


def to_periods(column: Column) -> tuple[Codes, str]:
    """Each row's period on an evenly spaced grid that starts at 0, and the grid's step in words."""
    values = column.values
    if isinstance(values.dtype, pd.CategoricalDtype):
        if values.cat.ordered:
            codes = values.cat.codes.to_numpy(dtype=np.int64)
            return codes - codes.min(), "one category"
        values = pd.Series(values.to_numpy())
    if values.dtype.kind in "OUT":
        values = _parsed(values.infer_objects(), column.name)
    if isinstance(values.dtype, pd.PeriodDtype):
        periods, step = _whole_grid(values.astype("int64").to_numpy(), column.name)
        return periods, f"{step} x {values.dt.freq.freqstr}"
    if values.dtype.kind == "M":
        return _date_grid(pd.DatetimeIndex(values), column.name)
    if values.dtype.kind == "m":
        return _duration_grid(pd.TimedeltaIndex(values), column.name)
    numbers = values.to_numpy(dtype=np.int64 if values.dtype.kind in "biu" else float)
    if not np.isfinite(numbers).all():
        raise OptionError(f"{column.name} holds an infinite value. Give each row a finite time.")
    if (numbers == np.round(numbers)).all() and np.abs(numbers).max() < 2.0**62:
        periods, step = _whole_grid(numbers.astype(np.int64), column.name)
        return periods, f"{step:,}"
    return _decimal_grid(numbers.astype(float), column.name)


def _parsed(values: pd.Series, name: str) -> pd.Series:
    """Numbers and ISO dates from text or Python objects, which is how JSON files hold dates."""
    if values.dtype.kind not in "OUT" or isinstance(values.dtype, pd.PeriodDtype):
        return values
    numbers = pd.to_numeric(values, errors="coerce")
    if numbers.notna().all():
        return numbers
    try:
        return pd.to_datetime(values, format="ISO8601")
    except (ValueError, TypeError) as problem:
        raise OptionError(
            f"{name} holds text such as {values[numbers.isna()].iloc[0]!r}, which has no order in time. Give "
            "numbers, dates (2024-03-31), or an ordered pandas Categorical."
        ) from problem


def _whole_grid(ticks: Codes, name: str) -> tuple[Codes, int]:
    times, inverse = np.unique(ticks, return_inverse=True)
    gaps = np.diff(times)
    if not len(gaps):
        return inverse, 1
    step = int(np.gcd.reduce(gaps))
    if np.median(gaps) > _SPARSEST_GRID * step:
        raise _uneven(name)
    if np.quantile(gaps, 0.25) < _STRAY_STEPS * step:
        return (ticks - times[0]) // step, step
    step = int(np.quantile(gaps, 0.5, method="lower"))
    return np.append(0, np.cumsum((gaps + step // 2) // step))[inverse], step


def _date_grid(dates: pd.DatetimeIndex, name: str) -> tuple[Codes, str]:
    local = dates.tz_localize(None)
    if len(set(local.unique().time)) > 1:
        return _duration_grid(dates - dates.min(), name)
    # Months differ in length, and their rows may be dated by the first or last trading day.
    months = (12 * local.year + local.month).to_numpy(dtype=np.int64)
    days = local.unique().sort_values()
    if len(days) > 1 and len(np.unique(months)) == len(days):
        gaps = np.diff(days.to_numpy()) / np.timedelta64(1, "D")
        if gaps.min() >= 25 and (len(set(gaps)) > 1 or gaps[0] >= 365):
            periods, step = _whole_grid(months, name)
            return periods, f"{step} month{'s' * (step > 1)}"
    # Clock time, so that a change to summer time does not shorten a day.
    return _duration_grid(local - local.min(), name)


def _duration_grid(durations: pd.TimedeltaIndex, name: str) -> tuple[Codes, str]:
    ticks = durations.to_numpy()
    periods, step = _whole_grid(ticks.astype(np.int64), name)
    length = pd.to_timedelta(np.array([step]).astype(ticks.dtype))[0]
    return periods, str(length).removesuffix(" 00:00:00").removeprefix("0 days ").replace("1 days", "1 day")


def _decimal_grid(numbers: Array, name: str) -> tuple[Codes, str]:
    # Rounding first merges times that differ only by floating-point error.
    span = np.ptp(numbers) or 1.0
    times, inverse = np.unique(np.round((numbers - numbers.min()) / span, 11), return_inverse=True)
    gaps = np.diff(times)
    if not len(gaps):
        return np.zeros(len(numbers), dtype=np.int64), "1"
    step = gaps[gaps < 1.5 * gaps.min()].mean()
    counts = np.round(gaps / step)
    if np.abs(gaps / step - counts).max() > _GRID_TOLERANCE or np.median(counts) > _SPARSEST_GRID:
        raise _uneven(name)
    periods, steps = _whole_grid(np.append(0, np.cumsum(counts)).astype(np.int64)[inverse], name)
    return periods, f"{steps * step * span:.4g}"


def _uneven(name: str) -> OptionError:
    return OptionError(
        f"{name} is not on an evenly spaced grid, so a lag has no length. Round the times to periods, such "
        "as days or months."
    )
