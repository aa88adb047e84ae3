from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sandwich_stan as ss
from sandwich_stan.errors import DataError, OptionError, ProgramError, SandwichWarning

RUN = {"seed": 1, "chains": 2}


def counts(rows, dispersion, seed=1):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(rows), rng.normal(size=rows)])
    return {"X": X, "y": rng.poisson(np.exp(X @ [0.7, 0.3]) * rng.gamma(dispersion, 1 / dispersion, rows))}


def positive(form, rows=200, seed=2):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    return {"N": rows, "x": x, "y": np.exp(1 + 0.3 * x + 0.5 * rng.normal(size=rows)), "form": form}


def test_right_counts_pass():
    check = ss.sample("poisson_regression", counts(800, 1e9), **RUN).check_predictions()
    assert check.passed
    assert check.discrete
    assert check.coverage["observed"].to_numpy() == pytest.approx([0.5, 0.8, 0.95], abs=0.04)
    assert stats.kstest(check.pit, "uniform").pvalue > 0.01


def test_overdispersed_counts_fail_adjusted_or_not():
    fit = ss.sample("poisson_regression", counts(800, 1), **RUN)
    for adjusted in (False, True):
        check = fit.check_predictions(adjusted=adjusted)
        assert check.coverage.loc["95%", "observed"] < 0.85
        assert check.statistics.loc[["sd", "zeros"], "p_value"].max() < 0.005
        assert "The predictions fail" in str(check)
    assert check.log_score == pytest.approx(replace(fit).assess().elpd.sum())


def test_pit_values_leave_out_whole_weighted_clusters():
    rng = np.random.default_rng(3)
    cluster, w = rng.permutation(np.arange(60) % 20), rng.uniform(0.5, 1.5, 60)
    y = 0.7 * rng.normal(size=20)[cluster] + 0.7 * rng.normal(size=60)
    fit = ss.sample("normal_location", {"y": y}, cluster=cluster, weights=w, seed=1, iter_sampling=3000)
    w = w / w.mean()
    rest = 60 - np.bincount(cluster, w)[cluster]
    exact = stats.norm.cdf(y, (w @ y - np.bincount(cluster, w * y)[cluster]) / rest, np.sqrt(1 + 1 / rest))
    check = fit.check_predictions()
    assert check.pit == pytest.approx(exact, abs=0.02)
    assert check.statistics.loc["mean", "observed"] == pytest.approx(np.average(y, weights=w))


def test_new_data_are_scored_by_the_posterior_predictive():
    rng = np.random.default_rng(4)
    y, new = rng.normal(size=30), 2 * rng.normal(size=300)
    check = ss.sample("normal_location", {"y": y}, seed=1).check_predictions(new_data={"y": new})
    predictive = stats.norm(y.mean(), np.sqrt(1 + 1 / 30))
    assert check.log_score == pytest.approx(predictive.logpdf(new).sum(), rel=0.01)
    assert check.pit == pytest.approx(predictive.cdf(new), abs=0.035)
    assert not check.passed


def test_new_data_keep_a_bundled_programs_constants():
    y, new = 5 * np.random.default_rng(6).normal(size=(2, 200))
    fit = ss.sample("normal_location", {"y": y, "sigma": 5}, **RUN)
    expected = stats.norm.logpdf(new, y.mean(), 5).sum()
    assert fit.check_predictions(new_data={"y": new}).log_score == pytest.approx(expected, abs=1)
    with pytest.raises(DataError, match="one row"):
        fit.check_predictions(new_data={"y": new[:1]})


def test_pandas_labels_are_held_against_each_other():
    data = counts(200, 1e9)
    X, y = pd.DataFrame(data["X"], columns=["one", "x"]), pd.Series(data["y"])
    fit = ss.sample("poisson_regression", {"X": X, "y": y}, **RUN)
    assert fit.check_predictions(new_data={"X": X, "y": y}).passed
    with pytest.raises(DataError, match="same order"):
        fit.check_predictions(new_data={"X": X[["x", "one"]], "y": y})
    with pytest.raises(OptionError, match="another order"):
        ss.optimize("poisson_regression", {"X": X, "y": y}, cluster=pd.Series(np.arange(200) // 4)[::-1])


def test_new_data_take_the_fits_cluster_key():
    rng = np.random.default_rng(5)
    old, new = ({"y": rng.normal(size=100), "clinic": np.arange(100) % 25} for _ in range(2))
    fit = ss.sample("normal_location", old, cluster="clinic", **RUN)
    joint = stats.multivariate_normal(np.full(4, old["y"].mean()), np.eye(4) + 1 / 100)
    expected = joint.logpdf(new["y"].reshape(4, 25).T).sum()
    assert fit.check_predictions(new_data=new).log_score == pytest.approx(expected, abs=0.15)
    with pytest.warns(SandwichWarning, match="taken as independent"):
        fit.check_predictions(new_data={"y": new["y"]})


def test_new_data_that_change_the_parameters_are_refused(programs):
    fit = ss.sample("poisson_regression", counts(100, 1e9), **RUN)
    with pytest.raises(DataError, match=r"beta has shape \(1,\)"):
        fit.check_predictions(new_data={"X": np.ones((5, 1)), "y": [1, 2, 3, 4, 5]})
    centred = ss.sample(programs / "outcome_forms.stan", positive(5), **RUN)
    with pytest.raises(DataError, match="centres or scales"):
        centred.check_predictions(new_data=positive(5, seed=3))


def test_replicates_come_from_the_statements_or_a_named_variable(programs):
    fit = ss.sample(programs / "outcome_forms.stan", positive(1), **RUN)
    derived, named = fit.check_predictions(), fit.check_predictions(replicates="simulated")
    assert (derived.source, named.source) == ("the likelihood's statements", "simulated")
    assert derived.passed
    assert derived.pit == pytest.approx(named.pit, abs=0.06)
    with pytest.raises(OptionError, match="not a generated quantity"):
        fit.check_predictions(replicates="y_new")


@pytest.mark.filterwarnings("ignore::sandwich_stan.SandwichWarning")
def test_a_density_written_by_hand_needs_replicates(programs):
    fit = ss.sample(programs / "outcome_forms.stan", positive(6), **RUN)
    with pytest.raises(ProgramError, match="y_rep"):
        fit.check_predictions()
