import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandwich_stan.errors import OptionError
from sandwich_stan.reporting.html import section_html
from sandwich_stan.reporting.labels import as_columns, element_labels
from sandwich_stan.reporting.tables import format_table, rounded

LABELS = ["<script>alert(1)</script>", "=1+1", "-2+3", "@SUM(A1)", 'a,"b"\nc', "\x1b[2Jé"]
AWKWARD = pd.DataFrame(
    {"value": [-1 / 3, 1e-300, np.nan, np.inf, 2.0, 3.0], "=note": LABELS, "flag": True},
    index=pd.Index(LABELS, name="model"),
)


def test_csv_is_unrounded_and_holds_no_formula():
    header, *rows = csv.reader(io.StringIO(format_table(AWKWARD, "csv")))
    assert header == ["model", "value", "'=note", "flag"]
    expected = [LABELS[0], "'=1+1", "'-2+3", "'@SUM(A1)", *LABELS[4:]]
    assert [row[0] for row in rows] == [row[2] for row in rows] == expected
    assert [float(row[1]) for row in rows[:2]] == [-1 / 3, 1e-300]


def test_json_is_strict_and_keeps_labels_exactly():
    rows = json.loads(format_table(AWKWARD, "json"), parse_constant=pytest.fail)
    assert [row["model"] for row in rows] == LABELS
    assert [row["value"] for row in rows] == [-1 / 3, 1e-300, None, None, 2, 3]
    assert rows[0]["flag"] is True


def test_text_has_one_line_a_row_and_no_control_characters():
    lines = format_table(AWKWARD, "text").splitlines()
    assert len(lines) == 1 + len(LABELS) and all(line.isprintable() for line in lines)
    assert lines[1].startswith(LABELS[0]) and lines[2].startswith("=1+1") and lines[6].startswith(r"\x1b[2Jé")


def test_notebook_html_escapes_every_part():
    label = LABELS[0]
    page = section_html(label, {label: AWKWARD}, label, [label], notes=[label], assumptions={label: label})
    assert "<script" not in page
    assert page.count("&lt;script&gt;alert(1)&lt;/script&gt;") == 9


def test_html_says_what_the_rows_are():
    table = pd.DataFrame({"share": [0.1]}, index=pd.Index([1522], name="<clinic>"))
    assert "<td>&lt;clinic&gt;</td>" in section_html("Units", {"": table})


def test_every_level_of_an_index_is_written():
    index = pd.MultiIndex.from_tuples([("beta[1]", "default")], names=["parameter", "interval"])
    table = pd.DataFrame({"coverage": [0.95]}, index=index)
    assert format_table(table, "csv") == "parameter,interval,coverage\nbeta[1],default,0.95\n"
    assert format_table(table, "text").splitlines()[1].split() == ["beta[1]", "default", "0.950"]


def test_unknown_format_is_refused():
    with pytest.raises(OptionError, match=r"'xlsx'.*text, csv, json"):
        format_table(AWKWARD, "xlsx")


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(-1e6, 1e6), st.floats(-30, 30))
def test_rounding_never_hides_an_interval(offset, exponent):
    sd = 10.0**exponent
    values = {"mean": offset * sd, "lower": (offset - 2) * sd, "upper": (offset + 2) * sd, "sd": sd}
    shown = rounded(pd.DataFrame([values])).iloc[0]
    for name, value in values.items():
        assert float(shown[name]) == pytest.approx(value, abs=0.051 * sd)


def test_a_small_number_in_a_column_of_large_ones_is_not_shown_as_zero():
    assert list(rounded(pd.DataFrame({"p": [0.5, 3e-12, 0.0, np.nan]}))["p"]) == [
        "0.500",
        "3e-12",
        "0.000",
        "-",
    ]


def test_labels_and_columns_both_run_first_index_fastest():
    spelled = np.fromfunction(lambda i, j, k: 100 * (i + 1) + 10 * (j + 1) + k + 1, (2, 3, 4))
    labels = element_labels({"a": (2, 3, 4), "none": (0,), "s": ()}, ["a", "none", "s"])
    (columns,) = as_columns([spelled[None], np.empty((1, 0)), np.array([7.0])], leading=1)
    assert labels[:3] == ["a[1,1,1]", "a[2,1,1]", "a[1,2,1]"] and (labels[-1], columns[-1]) == ("s", 7)
    assert [int(label[2:-1].replace(",", "")) for label in labels[:-1]] == list(columns[:-1])
