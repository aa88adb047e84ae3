"""Tables as text, CSV and JSON. Only text is rounded."""

import json
import math
import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from sandwich_stan.errors import OptionError

FORMATS = ("text", "csv", "json")

# Columns on the variable's own scale, and those of them that measure its spread.
_SPREADS = ("sd", "sd_posterior", "sd_adjusted", "sd_sandwich", "se_model", "se_sandwich")
_ON_SCALE = ("mean", "mle", "observed", "lower", "upper", "lower_posterior", "upper_posterior", *_SPREADS)
_FIXED = {"ratio": ".2f", "ess_bulk": ".0f", "r_hat": ".3f"}

# A spreadsheet runs a cell that starts with one of these as a formula, quoted or not.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def format_table(table: pd.DataFrame, form: str = "text") -> str:
    """A table, index included, in one of `FORMATS`. The text ends with a newline."""
    if form not in FORMATS:
        raise OptionError(f"format is {form!r}. Give one of {', '.join(FORMATS)}.")
    return {"text": as_text, "csv": as_csv, "json": as_json}[form](table)


def as_text(table: pd.DataFrame, *, text_left: bool = True) -> str:
    """Aligned columns: numbers to the right, and with `text_left`, text to the left."""
    cells = rounded(table)
    index = table.index
    columns = [
        _column("", list(map(str, index.get_level_values(k))), left=True) for k in range(index.nlevels)
    ]
    for name in table:
        left = text_left and not pd.api.types.is_numeric_dtype(table[name])
        columns.append(_column(str(name), list(cells[name]), left=left))
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, which marks it as text."""

    def defused(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell

    return _flat(table).map(defused).rename(columns=defused).to_csv(index=False, lineterminator="\n")


def as_json(table: pd.DataFrame) -> str:
    """A list with one object a row. JSON has no NaN or infinity, so those become null."""
    rows = [
        {
            str(name): None if isinstance(cell, float) and not math.isfinite(cell) else cell
            for name, cell in row.items()
        }
        for row in _flat(table).to_dict("records")
    ]
    return json.dumps(rows, indent=2, default=str) + "\n"


def rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Every cell as text.

    A variable's values are rounded to the second figure of its spread. Other numbers are rounded by column,
    to the third figure of the largest.
    """
    spreads = np.full(len(table), np.nan)
    if {"lower", "upper"} <= set(table):
        spreads = ((table["upper"] - table["lower"]) / 4).to_numpy()
    cells = {}
    for name, column in table.items():
        largest = max(
            (abs(value) for value in column if isinstance(value, float) and math.isfinite(value)), default=0
        )
        cells[name] = [
            _cell(name, value, spread, largest) for value, spread in zip(column, spreads, strict=True)
        ]
    return pd.DataFrame(cells, index=table.index, dtype=object)


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _cell(column: Hashable, cell: Any, spread: float, largest: float) -> str:
    if not isinstance(cell, float | np.floating):
        return "" if cell is None else str(cell)
    value = float(cell)
    if not math.isfinite(value):
        return "-" if math.isnan(value) else str(value)
    if column in _FIXED:
        return format(value, _FIXED[str(column)])
    if column in _ON_SCALE and 0 < spread < math.inf:
        decimals = 1 - math.floor(math.log10(spread)) + (column in _SPREADS)
        if -5 <= decimals <= 7:
            return f"{value:z.{max(decimals, 0)}f}"
        magnitude = math.floor(math.log10(max(abs(value), spread)))
        return f"{value:.{min(decimals + magnitude, 15)}e}"
    decimals = max(2 - math.floor(math.log10(largest or 1)), 1)
    fits = decimals <= 6 and largest < 1e9 and (value == 0 or abs(value) >= 10.0 ** (1 - decimals))
    return f"{value:.{decimals}f}" if fits else f"{value:.3g}"


def _column(heading: str, cells: list[str], *, left: bool) -> list[str]:
    texts = [printable(text) for text in (heading, *cells)]
    width = max(map(len, texts))
    return [text.ljust(width) if left else text.rjust(width) for text in texts]


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its index as its first columns."""
    if table.index.nlevels == 1 and table.index.name is None:
        table = table.rename_axis("name")
    return table.reset_index()
