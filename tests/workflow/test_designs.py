"""Dependent data, fixed effects and kinks, through real Stan."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import sandwich_stan as ss
from sandwich_stan.errors import EstimationError

RUN = {"chains": 2, "iter_sampling": 1500, "seed": 1}


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    firm, month = np.divmod(rng.permutation(1600), 40)
    x, noise = (
        rng.normal(size=40)[firm] + rng.normal(size=40)[month] + rng.normal(size=1600) for _ in range(2)
    )
    return {
        "X": np.column_stack([np.ones(1600), x]),
        "y": x + noise,
        "firm": pd.Categorical([f"firm {f}" for f in firm]),
        "month": pd.date_range("2020-01-31", periods=40, freq="ME")[month],
        "sector": firm % 4,
        "weight": rng.uniform(1, 5, 40)[firm],
    }


@pytest.mark.parametrize("correction", ["auto", "none", "units", "leverage", "jackknife"])
@pytest.mark.parametrize(
    "options",
    [
        {"cluster": ["firm", "month"]},
        {"time": "month", "lags": 2},
        {"cluster": "firm", "strata": "sector", "weights": "weight"},
    ],
    ids=["two-way", "lags", "survey"],
)
def test_adjusted_draws_have_the_sandwich_of_their_design(panel, options, correction):
    fit = ss.sample("normal_regression", panel, correction=correction, **options, **RUN)
    table = fit.summary()
    np.testing.assert_allclose(table["sd_adjusted"], fit.estimate.summary()["se_sandwich"], rtol=0.13)
    assert table.loc["beta[1]", "ratio"] > 2.5


def test_an_array_of_intercepts_leaves_the_slope_cluster_robust(programs):
    rng = np.random.default_rng(1)
    group, x = np.arange(300) // 3, rng.normal(size=300)
    y = rng.normal(size=100)[group] + x * (1 + rng.normal(size=100)[group]) + rng.normal(size=300)
    data = {
        "N": 300,
        "K": 1,
        "X": x[:, None],
        "y": y,
        "form": 4,
        "fixed_scale": 100,
        "J": 100,
        "group": group + 1,
    }
    data |= {"L": 0, "level": group, "S": 0, "B": np.zeros((300, 0))}
    program = programs / "mixed_effects.stan"
    oracle = sm.OLS(y, np.column_stack([x, np.eye(100)[group]]))
    expected = oracle.fit(cov_type="cluster", cov_kwds={"groups": group, "use_correction": False}).bse[0]

    textbook = ss.optimize(program, data, cluster="group", correction="none").summary()
    assert textbook.loc["beta[1]", "se_sandwich"] == pytest.approx(expected, rel=1e-5)
    table = ss.sample(program, data, cluster="group", **RUN).summary()
    assert 1 < table.loc["beta[1]", "sd_adjusted"] / expected < 1.15
    assert list(table.index[~table["model_based"]]) == ["beta[1]", "sigma"]
    np.testing.assert_allclose(table.loc[table["model_based"], "ratio"], 1, atol=0.1)


def test_a_kinked_likelihood_is_sampled_and_never_differenced(programs):
    rng = np.random.default_rng(2)
    x = rng.normal(size=1000)
    program, data = programs / "outcome_forms.stan", {"N": 1000, "x": x, "form": 7}
    data["y"] = 20 + x + rng.normal(size=1000)
    for correction in ("auto", "none"):
        fit = ss.sample(program, data, correction=correction, **RUN)
        assert fit.summary().loc["alpha", "sd_adjusted"] == pytest.approx(np.sqrt(np.pi / 2000), rel=0.25)
        assert fit.estimate is None
    for call in (ss.optimize, ss.bootstrap):
        with pytest.raises(EstimationError, match="kinks"):
            call(program, data)
