import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

from sandwich_stan.engine.data import MOST_BYTES, read_data, stan_json, stan_values
from sandwich_stan.errors import DataError

DECLARED = {"N": "int", "X": "real", "y": "int", "upper": "real"}
CLEAN = {"N": 2, "X": [[1, 2.5, 3], [4, 5, -6e-3]], "y": [3, 4], "upper": [np.inf, -np.inf]}
JSON = """{
"N": 2,
"X": [[1, 2.5, 3], [4, 5, -6e-3]],
"y": [3, 4],
"upper": ["Inf", "-Inf"],
"town": ["Évora", "Inf"]
}
"""
DUMP = """N <- 2
X <-
structure(c(1, 4, 2.5, 5,
3, -6e-3), .Dim = c(2, 3))
y <- c(3, 4)
upper <- c(Inf, -Inf)  # bounds, déjà vu
town <- c("Évora", "Inf")
"""
SAVED = {
    "json": JSON,
    "json, byte-order mark": "\ufeff" + JSON,
    "json, Windows line ends": JSON.replace("\n", "\r\n"),
    "json, 3.0 for an int": JSON.replace("[3, 4]", "[3.0, 4e0]").replace('"N": 2', '"N": 2.0'),
    "json, bare Inf": JSON.replace('["Inf", "-Inf"]', "[Inf, -Inf]"),
    "json, bare Infinity": JSON.replace('["Inf", "-Inf"]', "[Infinity, -Infinity]"),
    "json, other spellings": JSON.replace('["Inf", "-Inf"]', '["+inf", "-Infinity"]'),
    "json, a harmless repeat": JSON.replace('"N": 2', '"N": 2, "N": 2'),
    "dump": DUMP,
    "dump, byte-order mark": "\ufeff" + DUMP,
    "dump, Windows line ends": DUMP.replace("\n", "\r\n"),
    "dump, as R 4 writes it": DUMP.replace(
        ".Dim = c(2, 3)", 'dim = 2:3, dimnames = list(NULL, c("a", "b", "c"))'
    ),
    "dump, ranges and L": DUMP.replace("c(3, 4)", "3:4").replace("N <- 2", '"N" <- 2L'),
    "dump, names and semicolons": DUMP.replace("c(3, 4)", "c(a = 3, b = 4);").replace("N <-", "`N` ="),
    "dump, as.integer": DUMP.replace("c(3, 4)", "as.integer(c(3.0, 4))"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_files_as_users_save_them(tmp_path, text):
    path = tmp_path / "my données.txt"
    path.write_bytes(text.encode())
    raw = read_data(path)
    values = stan_values(raw, DECLARED)
    assert list(raw["town"]) == ["Évora", "Inf"]
    assert values.keys() == CLEAN.keys()
    for name, expected in CLEAN.items():
        assert_array_equal(
            values[name], np.array(expected, np.int32 if DECLARED[name] == "int" else float), strict=True
        )


def test_a_dump_written_by_rstan():
    raw = read_data(Path(__file__).parent / "files" / "regression.data.R")
    assert raw["X"].shape == (raw["N"], raw["K"]) == (60, 2)
    assert (raw["X"][:, 0] == 1).all()
    assert raw["X"][:3, 1].tolist() == [-0.63, 0.18, -0.84]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("c(7)", [7]),
        ("integer(0)", []),
        ("double(2)", [0, 0]),
        ("2:-1", [2, 1, 0, -1]),
        ("c(1:2, 5)", [1, 2, 5]),
        ("c(TRUE, FALSE)", [1, 0]),
        ("c(1, NA)", [1, np.nan]),
        ("structure(integer(0), .Dim = c(0, 3))", np.empty((0, 3))),
        ("structure(1:8, .Dim = c(2, 2, 2))", [[[1, 5], [3, 7]], [[2, 6], [4, 8]]]),
        ('structure(c(2L, 1L), levels = c("a", "b"), class = "factor")', [2, 1]),
    ],
)
def test_values_in_a_dump(tmp_path, text, expected):
    (tmp_path / "d.R").write_text(f"x <- {text}")
    found = read_data(tmp_path / "d.R")["x"]
    assert found.shape == np.shape(expected)
    assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.json", b'{"y": [1, 2,]}', "not valid JSON.*line 1"),
        ("d.json", b"", "not valid JSON"),
        ("d.json", b"[1, 2]", "holds a list"),
        ("d.json", b'{"N": 1, "N": 2}', "'N' twice"),
        ("d.json", '{"N": 1}'.encode("utf-16"), "not UTF-8"),
        ("d.json", b'{"y": ' + b"[" * 100_000, "nested too deeply"),
        ("d.R", b"N <- 1\nN <- 2", "'N' twice"),
        ("d.R", b"N <- 1\ny <- rnorm(N)", "line 2.*rnorm"),
        ("d.R", b"N <- 1\nM <- 2 -1", "line 2"),
        ("d.R", b"y <- c(1, 2", "found the end"),
        ("d.R", b"y <- c(1, 2 3)", "found '3"),
        ("d.R", b"y <- structure(1:5, .Dim = c(2, 3))", "size 5"),
        ("d.R", b"y <- 1:2000000000", "2,000,000,000 values"),
        ("d.R", b"y <- double(2000000000)", "2,000,000,000 values"),
        ("d.R", b"\n", "holds no data"),
        ("d.csv", b"x,y\n1,2\n", "Stan JSON or an R dump"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_files_are_refused_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        read_data(tmp_path / name)


def test_data_past_the_limits_are_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(MOST_BYTES + 1)
    with pytest.raises(DataError, match="1,000,000,001 bytes"):
        read_data(tmp_path / "huge.json")
    with pytest.raises(DataError, match="10,000,000,000 values"):
        stan_values({"X": np.broadcast_to(0.0, (10**8, 100))}, DECLARED)


def test_what_is_not_data_is_refused(tmp_path):
    with pytest.raises(DataError, match="No such file"):
        read_data(tmp_path / "absent.json")
    with pytest.raises(DataError, match="data is a list"):
        read_data([1, 2])


@pytest.mark.parametrize(
    "y",
    [
        (1, 0),
        [True, False],
        pd.Series([1, 0], dtype="Int64"),
        pd.Categorical([1, 0]),
        [Decimal(1), 0],
        range(1, -1, -1),
    ],
)
def test_python_values_become_ints(y):
    assert_array_equal(stan_values({"y": y}, DECLARED)["y"], np.array([1, 0], np.int32), strict=True)


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ({"X": [[1, 2], [3, np.nan]]}, r"X\[2,2\] is nan: a missing value"),
        ({"y": [1, None]}, r"y\[2\] is nan"),
        ({"y": [1, "NaN"]}, r"y\[2\] is nan"),
        ({"y": pd.Series([True, pd.NA], dtype="boolean")}, r"y\[2\] is nan"),
        ({"y": np.ma.array([1, 2], mask=[0, 1])}, r"y\[2\] is nan"),
        ({"y": [1, 2.5]}, r"y\[2\] is 2.5, but the program declares y as int"),
        ({"N": 2**31}, "largest int"),
        ({"N": "inf"}, "largest int"),
        ({"y": [1, "2"]}, r"y\[2\] is '2'"),
        ({"X": [[1, 2], [3]]}, "X is ragged"),
        ({"X": pd.date_range("2020", periods=2)}, "dates"),
        ({"X": [1j]}, "complex"),
        ({"X": [10**400]}, "too large"),
    ],
)
def test_bad_values_are_refused_by_element(raw, message):
    with pytest.raises(DataError, match=message):
        stan_values(raw, DECLARED)


def test_values_are_copies_and_labels_are_left_alone():
    frame = pd.DataFrame({"y": [1, 2], "town": pd.Categorical(["b", None], ["b", "a"], ordered=True)})
    X = np.asfortranarray(np.ones((2, 2)))
    raw = read_data(frame) | {"X": X}
    values = stan_values(raw, DECLARED)
    X[:] = 0
    assert (values["X"] == 1).all()
    assert values.keys() == {"X", "y"}
    assert raw["town"].cat.ordered


def test_complex_numbers_may_come_as_pairs():
    assert stan_values({"z": [[1, 2], [3, 4]]}, {"z": "complex"})["z"].tolist() == [1 + 2j, 3 + 4j]


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(arrays.arrays(float, arrays.array_shapes(min_dims=0), elements=st.floats(allow_nan=False)))
def test_json_for_cmdstan_keeps_every_bit(X):
    written = stan_json(stan_values({"X": X}, DECLARED))
    assert_array_equal(stan_values(json.loads(written), DECLARED)["X"], X, strict=True)
