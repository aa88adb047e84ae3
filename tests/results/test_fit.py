import dataclasses
import pickle
import subprocess
import sys

import arviz_stats
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sandwich_stan as ss
from sandwich_stan.errors import OptionError

COLUMNS = "mean sd_posterior sd_adjusted ratio lower_posterior upper_posterior lower upper ess_bulk r_hat"


def test_summary_is_of_the_draws(fit):
    table = fit.summary(prob=0.8)
    assert list(table) == COLUMNS.split()
    assert list(table.index) == ["B[1,1]", "B[2,1]", "B[1,2]", "B[2,2]", "B[1,3]", "B[2,3]", "sigma"]
    np.testing.assert_allclose(table["mean"].iloc[:6], [10, 20, 30, 40, 50, 60], atol=1)

    before, after = fit.stan_variable("B", adjusted=False)[:, 1, 2], fit.stan_variable("B")[:, 1, 2]
    ends = np.quantile([before, after], [0.1, 0.9], axis=1).T
    widths = ends[:, 1] - ends[:, 0]
    expected = [after.mean(), before.std(ddof=1), after.std(ddof=1), widths[1] / widths[0], *ends.ravel()]
    np.testing.assert_allclose(table.loc["B[2,3]"].iloc[:8], expected, rtol=1e-10)


def test_convergence_is_that_of_the_unadjusted_draws(fit):
    tree, row = fit.to_arviz(adjusted=False), fit.summary().loc["sigma"]
    assert row["ess_bulk"] == pytest.approx(float(arviz_stats.ess(tree, var_names="sigma")["sigma"]))
    assert row["r_hat"] == pytest.approx(float(arviz_stats.rhat(tree, var_names="sigma")["sigma"]))


@pytest.mark.parametrize("adjusted", [True, False])
def test_other_variables_are_recomputed_from_the_draws(fit, data, adjusted):
    B, sigma = fit.stan_variable("B", adjusted), fit.stan_variable("sigma", adjusted)
    mu = B.transpose(0, 2, 1).reshape(260, 6) @ data["X"].T
    np.testing.assert_allclose(fit.stan_variable("mu", adjusted), mu, atol=1e-10)
    np.testing.assert_allclose(fit.stan_variable("variance", adjusted), sigma**2)
    np.testing.assert_array_equal(fit.stan_variable("draw", adjusted), B.transpose(0, 2, 1))
    errors = (fit.stan_variable("y_rep", adjusted) - mu) / sigma[:, None]
    assert errors.std() == pytest.approx(1, abs=0.02)


def test_random_numbers_repeat_between_calls_and_never_between_draws(fit):
    noise = fit.stan_variable("noise")
    assert len(set(noise)) == 260
    assert fit.summary(var_names=["y_rep", "noise"]).loc["noise", "mean"] == pytest.approx(noise.mean())


def test_var_names_choose_and_order_the_rows(fit):
    assert list(fit.summary(var_names=["variance", "sigma"]).index) == ["variance", "sigma"]
    assert len(fit.summary(var_names="mu")) == 300


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prob": 95}, "prob is 95.*0.9"),
        ({"prob": "0.9"}, "prob is '0.9'"),
        ({"var_names": ["sgima"]}, "'sgima'.*B, sigma"),
        ({"var_names": []}, "no variable"),
    ],
)
def test_bad_options_are_refused(fit, options, message):
    with pytest.raises(OptionError, match=message):
        fit.summary(**options)


def test_rejected_draws_are_nan_with_a_warning_even_among_integers(fit, refit, tmp_path):
    variance = fit.stan_variable("variance")
    limit = np.sort(variance)[-4:-2].mean()
    rejecting, expected = (
        refit(largest_variance=limit),
        np.where(variance > limit, np.nan, fit.stan_variable("below")),
    )
    assert fit.stan_variable("below").dtype == fit.to_arviz().posterior["below"].values.dtype == np.int64
    with pytest.warns(ss.SandwichWarning, match="below: NaN at 3 of the adjusted draws"):
        np.testing.assert_array_equal(rejecting.stan_variable("below"), expected)
    with pytest.warns(ss.SandwichWarning, match="NaN at"):
        np.testing.assert_array_equal(rejecting.to_arviz().posterior["below"].values.ravel(), expected)
    with pytest.warns(ss.SandwichWarning, match="NaN at"):
        loaded = ss.load(rejecting.save(tmp_path / "fit.nc"))
    np.testing.assert_array_equal(loaded.stan_variable("below"), expected)
    np.testing.assert_array_equal(loaded.stan_variable("mu"), fit.stan_variable("mu"))
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        np.testing.assert_array_equal(tree.posterior["below"].values.ravel(), expected)


def test_a_constant_with_rounding_error_has_no_ratio(fit):
    ones = np.nextafter(1, np.random.default_rng(0).normal(1, size=(2, 130)))
    sets = {
        field: dataclasses.replace(draws, parameters=draws.parameters | {"sigma": ones})
        for field, draws in {"draws": fit.draws, "posterior": fit.posterior}.items()
    }
    row = dataclasses.replace(fit, **sets).summary().loc["sigma"]
    assert row["sd_adjusted"] == 0 and row[["ratio", "ess_bulk", "r_hat"]].isna().all()


def test_a_result_cannot_be_changed_through_what_it_returns(fit):
    before = fit.summary()
    fit.stan_variable("sigma")[:] = 0
    fit.to_arviz().posterior["sigma"].values[:] = 0
    pd.testing.assert_frame_equal(fit.summary(), before)
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.warnings = ()


def test_printout_gives_both_intervals_and_what_was_assumed(fit):
    text = str(dataclasses.replace(fit, warnings=("Cluster '\x1b[2J' has leverage 0.95.",)))
    row = next(line for line in text.splitlines() if line.startswith("B[1,1]")).replace(" to ", " ").split()
    expected = fit.summary().loc["B[1,1]", ["mean", "lower", "upper", "lower_posterior", "upper_posterior"]]
    np.testing.assert_allclose(list(map(float, row[1:6])), expected, atol=0.006)
    for part in (
        "pseudo-true",
        "50 clusters by clinic",
        "y ~ normal(mu, sigma)",
        "are too narrow for B[1,1]",
    ):
        assert part in " ".join(text.split())
    assert r"Cluster '\x1b[2J' has leverage 0.95." in text


def test_notebook_table_keeps_users_text_as_text(result):
    page = dataclasses.replace(result, warnings=("<script>alert(1)</script>",))._repr_html_()
    assert '<th scope="row">sigma</th>' in page
    assert "<script" not in page and "&lt;script&gt;" in page


def test_model_based_parameters_are_labelled(multilevel):
    marked = multilevel.summary()["model_based"]
    assert list(marked.index[marked]) == [f"a[{j}]" for j in range(1, 31)]
    assert multilevel.summary(var_names="effect")["model_based"].all()
    text = str(multilevel)
    assert "a[1] *" in text and "* Model-based" in text and "22 more parameters" in text


def test_tempered_summary_compares_each_width_with_the_sandwich(tempered):
    table = tempered.summary(var_names=["B", "variance"])
    assert table.loc["B[1,1]", "sd"] == pytest.approx(tempered.stan_variable("B")[:, 0, 0].std(ddof=1))
    assert table.loc["B[1,1]", "ratio"] == table.loc["B[1,1]", "sd"] / tempered.sd_sandwich[0]
    assert list(table.loc[["B[1,1]", "variance"], "width"]) == ["too narrow", "unknown"]
    assert "eta = 0.7, as given" in str(tempered)


def test_bootstrap_reports_its_failures(bootstrapped):
    assert bootstrapped.stan_variable("B").shape == (120, 2, 3)
    assert "120 converged, 3 failed" in str(dataclasses.replace(bootstrapped, failed=3))


def test_printing_imports_no_plotting_or_arviz(fit, tmp_path):
    (tmp_path / "fit").write_bytes(pickle.dumps(dataclasses.replace(fit)))
    script = (
        "import pickle, sys; print(pickle.load(open('fit', 'rb')));"
        "print(sorted({'xarray', 'matplotlib', 'arviz_stats', 'scipy.stats'} & set(sys.modules)))"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert run.stdout == f"{fit}\n[]\n"


def test_changing_a_summary_does_not_change_the_result(result):
    before, table = str(result), result.summary()
    table.loc[:, "upper"] = 0.0
    table.index.name = "changed"
    assert str(result) == before
    assert result.summary().equals(result.summary(var_names=result.record.variables.parameters))
    assert result.summary().index.name == "parameter"
