import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import sandwich_stan as ss
from sandwich_stan.engine import build, data, runs
from sandwich_stan.errors import DataError
from sandwich_stan.workflow.program import bundled
from sandwich_stan.workflow.program.job import prepare


def zero_inflated(d, p):
    chance = (1 - p["theta"]) * stats.poisson.pmf(d["y"], np.exp(d["X"] @ p["beta"]))
    return np.log(chance + p["theta"] * (d["y"] == 0))


# Each program's terms, written again with SciPy, for data d and parameters p.
TERMS = {
    "discrepancy_regression": lambda d, p: stats.norm.logpdf(
        d["y"], d["X"] @ p["beta"] + p["tau"] * d["B"] @ p["z"], p["sigma"]
    ),
    "huber_regression": lambda d, p: -special.huber(1, (d["y"] - d["X"] @ p["beta"]) / d["cutoff"]),
    "logistic_regression": lambda d, p: stats.bernoulli.logpmf(d["y"], special.expit(d["X"] @ p["beta"])),
    "negative_binomial_regression": lambda d, p: stats.nbinom.logpmf(
        d["y"], p["phi"], p["phi"] / (p["phi"] + np.exp(d["X"] @ p["beta"]))
    ),
    "normal_location": lambda d, p: stats.norm.logpdf(d["y"], p["theta"], d["sigma"]),
    "normal_regression": lambda d, p: stats.norm.logpdf(d["y"], d["X"] @ p["beta"], p["sigma"]),
    "poisson_regression": lambda d, p: stats.poisson.logpmf(d["y"], np.exp(d["X"] @ p["beta"])),
    "student_t_regression": lambda d, p: stats.t.logpdf(d["y"], d["nu"], d["X"] @ p["beta"], p["sigma"]),
    "zero_inflated_poisson_regression": zero_inflated,
}


def small_data(name):
    rng = np.random.default_rng(1)
    y = rng.negative_binomial(2, 0.4, 60) * (rng.random(60) < 0.8)
    X = np.column_stack([np.ones(60), rng.normal(size=60)])
    y = y > 1 if name == "logistic_regression" else y
    return {"X": X, "y": y, "B": rng.normal(size=(60, 3)), "sigma": 1.7, "emit_scores": 1}


def test_every_program_in_the_folder_is_found_and_tested():
    assert sorted(path.stem for path in bundled.folder().glob("*.stan")) == bundled.names() == sorted(TERMS)
    assert bundled.find("../README") is None


@pytest.mark.parametrize("name", TERMS)
def test_plain_cmdstan_writes_the_right_terms_and_scores(name):
    d = bundled.complete(name, small_data(name))
    whole = {"N", "K", "M", "emit_scores"} | ({"y"} if "int<lower=0" in declaration(name, "y") else set())
    values = data.stan_values(d, {key: "int" if key in whole else "real" for key in d})
    program = build.build(bundled.find(name).read_text())
    draws = runs.sample(program, values, chains=1, iter_warmup=100, iter_sampling=200, seed=1).variables
    names = [key.removeprefix("score_") for key in draws if key.startswith("score_")]
    p = {key: draws[key][0, -1] for key in names}

    written = -draws["loss"] if name == "huber_regression" else draws["log_lik"]
    assert written[0, -1] == pytest.approx(TERMS[name](d, p))
    for key in names:
        steps = 1e-6 * np.eye(p[key].size).reshape(-1, *p[key].shape)
        up, down = ([TERMS[name](d, p | {key: p[key] + sign * step}) for step in steps] for sign in (1, -1))
        slopes = np.subtract(up, down).T / 2e-6
        assert draws[f"score_{key}"][0, -1].reshape(60, -1) == pytest.approx(slopes, rel=1e-5, abs=1e-6)
    if name != "huber_regression":
        assert draws["y_rep"].mean() == pytest.approx(d["y"].mean(), rel=0.3)


def declaration(name, key):
    return next(line for line in bundled.find(name).read_text().splitlines() if line.endswith(f" {key};"))


def test_results_do_not_depend_on_units():
    rng = np.random.default_rng(2)
    X = np.column_stack([np.ones(25), rng.normal(size=25)])
    y = X @ [1, 2] + rng.normal(size=25)
    plain = bundled.complete("normal_regression", {"X": X, "y": y})
    rescaled = bundled.complete("normal_regression", {"X": X * [1, 1e-6], "y": 1e3 * y})
    assert rescaled["beta_prior_sd"] == pytest.approx(plain["beta_prior_sd"] * [1e3, 1e9])
    assert rescaled["beta_prior_mean"][0] == pytest.approx(1e3 * y.mean())
    assert rescaled["sigma_prior_mean"] == pytest.approx(1e3 * plain["sigma_prior_mean"])


@pytest.mark.parametrize("columns", ["years", "dummies", "no intercept"])
def test_priors_stay_weak_for_awkward_columns(columns):
    rng = np.random.default_rng(3)
    year, level = rng.uniform(2000, 2010, 200), rng.integers(3, size=200)
    X = {"years": year[:, None] ** [0, 1, 2], "dummies": np.eye(3)[level], "no intercept": year[:, None]}[
        columns
    ]
    y = 1e4 + (year - 2005) ** 2 + level + rng.normal(size=200)
    found = bundled.complete("normal_regression", {"X": X, "y": y})
    least_squares = np.linalg.lstsq(X / X.max(axis=0), y)[0] / X.max(axis=0)
    assert (np.abs(least_squares - found["beta_prior_mean"]) < 0.25 * found["beta_prior_sd"]).all()


def test_the_users_values_win():
    found = bundled.complete(
        "student_t_regression", small_data("") | {"beta_prior_sd": 0.1, "nu": 9, "id": "a"}
    )
    assert found["beta_prior_sd"].tolist() == [0.1, 0.1]
    assert (found["nu"], found["emit_scores"], found["id"]) == (9, 1, "a")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [1.0, 2.0]}, "X has 3 rows, but y has 2"),
        ({"y": [1.0, np.nan, 3.0]}, r"y\[2\] is nan"),
        ({"X": pd.DataFrame({"colour": ["red", "blue", "red"]})}, "not all numbers"),
        ({"X": np.ones((3, 0))}, r"shape \(3, 0\)"),
        (
            {"X": pd.DataFrame({"x": [1, 2, 3]}), "y": pd.Series([1, 2, 3], index=[2, 1, 0])},
            "different pandas",
        ),
        ({"y": np.ma.masked_equal([1.0, -999.0, 3.0], -999)}, r"y\[2\] is nan: a missing value"),
        ({"X": np.ma.masked_equal([[1], [1], [-999]], -999)}, r"X\[3,1\] is nan: a missing value"),
        ({"y": np.arange(3).astype("datetime64[D]")}, "y holds dates"),
        ({"X": pd.DataFrame({"region": ["1", "2", "3"]})}, r"X\[1,1\] is '1'"),
    ],
)
def test_bad_data_are_refused(change, message):
    with pytest.raises(DataError, match=message):
        ss.optimize("normal_regression", {"X": np.ones((3, 1)), "y": [1.0, 2.0, 3.0]} | change)


def test_the_doctor_visits_are_overdispersed():
    visits = bundled.doctor_visits()
    assert visits["X"].shape == (4406, 8)
    ratio = ss.optimize("poisson_regression", visits, correction="none").summary()["ratio"]
    assert (ratio.min(), ratio.max()) == pytest.approx((2.6, 3.7), abs=0.06)


def test_rounding_gives_the_negative_binomial_no_false_peak():
    with prepare("negative_binomial_regression", small_data(""), seed=1).open() as model:
        points = np.array([[1, 0, log_phi] for log_phi in (0, *range(30, 60))], dtype=float)
        values = model.log_density(points)[0]
    assert (values[1:] < values[0]).all()
