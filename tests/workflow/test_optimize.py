import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import sandwich_stan as ss
from sandwich_stan.errors import DataError, EstimationError, OptionError, ProgramError

FAMILIES = {"normal": 1, "logistic": 2, "poisson": 3}


def simulate(family, rows=300, seed=0, wrong=True):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(rows), rng.normal(size=(rows, 2))])
    eta = x @ [0.3, 0.5, -0.4]
    if family == "normal":
        return x, eta + rng.normal(size=rows) * (0.5 + np.abs(x[:, 1]) if wrong else 1.5)
    if family == "logistic":
        return x, rng.binomial(1, expit(eta + wrong * (x[:, 1] ** 2 - 1)))
    return x, rng.poisson(np.exp(eta) * (rng.gamma(2, 0.5, rows) if wrong else 1))


def with_log_lik(family, x, y, **changes):
    sizes = {"N": len(y), "K": x.shape[1], "family": FAMILIES[family]}
    return {
        **sizes,
        "X": x,
        "y": y,
        "count": y.astype(int),
        "prior_sd": 0.1,
        "factor": np.ones(len(y)),
    } | changes


def oracle(family, x, y, groups=None):
    options = {"cov_type": "HC0"}
    if groups is not None:
        options = {"cov_type": "cluster", "cov_kwds": {"groups": groups, "use_correction": False}}
    if family == "normal":
        return sm.OLS(y, x).fit(**options)
    return {"logistic": sm.Logit, "poisson": sm.Poisson}[family](y, x).fit(disp=0, tol=1e-13, **options)


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("source", ["score_beta", "log_lik", "model block"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_textbook_recipe_agrees_with_statsmodels(programs, family, source, clustered):
    x, y = simulate(family)
    groups = np.arange(300) % 37 if clustered else None
    options = {"cluster": groups, "correction": "none"}
    if source == "score_beta":
        estimate = ss.optimize(f"{family}_regression", {"X": x, "y": y}, **options)
    else:
        chosen = {"likelihood": "log_lik"} if source == "log_lik" else {}
        estimate = ss.optimize(
            programs / "three_families.stan", with_log_lik(family, x, y), **options, **chosen
        )
    if source != "model block":
        assert source in estimate.record.score_source
    table, truth = estimate.summary().iloc[:3], oracle(family, x, y, groups)
    np.testing.assert_allclose(table["mle"], truth.params, rtol=1e-6)
    np.testing.assert_allclose(table["se_sandwich"], truth.bse, rtol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_right_model_has_zero_mean_score_and_equal_informations(family):
    x, y = simulate(family, rows=20_000, wrong=False)
    estimate = ss.optimize(f"{family}_regression", {"X": x, "y": y})
    np.testing.assert_allclose(estimate.scores.mean(axis=0), 0, atol=1e-9)
    ratios = np.linalg.eigvals(np.linalg.solve(estimate.curvature, estimate.score_variance))
    np.testing.assert_allclose(ratios, 1, atol=0.08)


def test_a_location_model_has_the_closed_form():
    y = np.random.default_rng(0).normal(3, 2, 500)
    row = ss.optimize("normal_location", {"y": y}, correction="none").summary().loc["theta"]
    expected = [y.mean(), 500**-0.5, y.std() * 500**-0.5]
    np.testing.assert_allclose(row[["mle", "se_model", "se_sandwich"]], expected, rtol=1e-7)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_default_ignores_units_row_order_and_cluster_names(family):
    x, y = simulate(family)
    groups, order = np.arange(300) % 25, np.random.default_rng(1).permutation(300)
    units = np.array([1.0, 1e-4, 1e4])
    plain = ss.optimize(f"{family}_regression", {"X": x, "y": y}, cluster=groups).summary()
    data = {"X": (x * units)[order], "y": y[order], "site": [f"site {-7 * g}" for g in groups[order]]}
    changed = ss.optimize(f"{family}_regression", data, cluster="site").summary()
    columns = ["mle", "se_sandwich", "lower", "upper"]
    np.testing.assert_allclose(changed[columns][:3].mul(units, axis=0), plain[columns][:3], rtol=1e-5)


def test_converges_on_a_regression_in_dollars():
    x, y = simulate("normal")
    x, y = x * [1, 1e5, 1e-3] + [0, 4e5, 0], 1e6 * y + 3e6
    table = ss.optimize("normal_regression", {"X": x, "y": y}, correction="none").summary()
    truth = oracle("normal", x, y)
    np.testing.assert_allclose(table[["mle", "se_sandwich"]][:3].T, [truth.params, truth.bse], rtol=1e-6)


def test_survey_weights_enter_the_estimate():
    x, y = simulate("normal")
    weights = np.random.default_rng(2).gamma(2, 50, 300)
    table = ss.optimize("normal_regression", {"X": x, "y": y}, weights=weights, correction="none").summary()
    truth = sm.WLS(y, x, weights).fit(cov_type="HC0")
    np.testing.assert_allclose(table[["mle", "se_sandwich"]][:3].T, [truth.params, truth.bse], rtol=1e-6)


def constrained_data(fault=0, rows=200):
    rng = np.random.default_rng(0)
    kind = rng.choice([1, 2, 3], rows, p=[0.2, 0.3, 0.5])
    pair = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], rows)
    return {"N": rows, "kind": kind, "pair": pair, "y": kind - 2 + 3 * rng.normal(size=rows), "fault": fault}


def test_emitted_scores_go_through_the_constraints(programs):
    data = constrained_data()
    estimate = ss.optimize(programs / "constrained_scores.stan", data, correction="none")
    assert estimate.record.score_source == "score_p, score_L, score_shift, score_sigma"
    shares = np.bincount(data["kind"])[1:] / 200
    table = estimate.summary().loc[["p[1]", "p[2]", "p[3]"]]
    np.testing.assert_allclose(table["mle"], shares, rtol=1e-7)
    np.testing.assert_allclose(table["se_sandwich"], np.sqrt(shares * (1 - shares) / 200), rtol=1e-6)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (1, "score_L disagrees with the model"),
        (2, "score_shift disagrees with the model. In row 7 "),
        (3, "score_sigma disagrees with the model"),
        (4, r"score_sigma has shape \(199,\)"),
    ],
)
@pytest.mark.parametrize("call", [ss.optimize, ss.sample])
def test_wrong_emitted_scores_are_refused(programs, call, fault, message):
    with pytest.raises(ProgramError, match=message):
        call(programs / "constrained_scores.stan", constrained_data(fault))


def test_a_log_lik_without_the_model_blocks_weights_is_refused(programs):
    data = with_log_lik("normal", *simulate("normal"), factor=np.linspace(0.5, 1.5, 300))
    with pytest.raises(ProgramError, match="log_lik"):
        ss.optimize(programs / "three_families.stan", data)


def test_a_program_that_does_not_compile_is_refused_with_its_line(tmp_path):
    path = tmp_path / "broken.stan"
    path.write_text("data { vector[3] y; }\nparameters { real mu; }\nmodel {\n  y ~ normal(mu, sigma);\n}\n")
    with pytest.raises(ProgramError, match=r"(?s)line 4.*sigma"):
        ss.optimize(path, {"y": [1, 2, 3]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": None}, r"\by\b"),
        ({"y": np.append(np.ones(299), np.nan)}, r"y\[300\] is nan"),
        ({"X": np.ones((300, 2))}, r"\bX\b"),
        ({"prior_sd": -1}, "prior_sd"),
    ],
)
def test_bad_data_are_refused_by_name(programs, change, message):
    data = with_log_lik("normal", *simulate("normal")) | change
    with pytest.raises(DataError, match=message):
        ss.optimize(programs / "three_families.stan", {k: v for k, v in data.items() if v is not None})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": np.arange(299)}, "299.*300"),
        ({"cluster": pd.Series([None, *"ab" * 149, "a"])}, "cluster.*missing"),
        ({"cluster": "clinic"}, "clinic"),
        ({"correction": "HC3"}, "HC3.*jackknife"),
        ({"root": "symmetric"}, "symmetric"),
        ({"seed": -1}, "seed"),
        ({"inits": {"beta": [1.0]}}, "inits"),
    ],
)
def test_bad_options_are_refused(options, message):
    x, y = simulate("poisson")
    with pytest.raises(OptionError, match=message):
        ss.optimize("poisson_regression", {"X": x, "y": y}, **options)


@pytest.mark.parametrize("call", [ss.optimize, ss.sample])
def test_too_few_units_are_refused(call):
    x, y = simulate("poisson")
    with pytest.raises(EstimationError, match=r"3 independent units.*3 parameters"):
        call("poisson_regression", {"X": x, "y": y}, cluster=np.arange(300) % 3)


@pytest.mark.parametrize("call", [ss.optimize, ss.sample])
def test_identical_clusters_are_refused(call):
    x, y = simulate("poisson", rows=30)
    with pytest.raises(EstimationError, match="no variation"):
        call(
            "poisson_regression",
            {"X": np.tile(x, (10, 1)), "y": np.tile(y, 10)},
            cluster=np.arange(300) // 30,
        )


@pytest.mark.parametrize("call", [ss.optimize, ss.sample])
@pytest.mark.parametrize("complete", [False, True])
def test_separation_is_refused_under_the_textbook_recipe(call, complete):
    x, y = simulate("logistic")
    x[:, 2] = (y == 1) & (complete | (np.arange(300) < 40))
    with pytest.raises(EstimationError, match=r"no MLE.*beta\[3\].*separation"):
        call("logistic_regression", {"X": x, "y": y}, correction="none")


def test_a_dispersion_on_its_boundary_is_refused():
    x, _ = simulate("poisson")
    y = np.random.default_rng(0).binomial(6, 0.5, 300)
    with pytest.raises(EstimationError, match=r"no MLE.*phi.*boundary"):
        ss.optimize("negative_binomial_regression", {"X": x, "y": y})


def test_collinear_covariates_are_refused():
    x, y = simulate("poisson")
    with pytest.raises(EstimationError, match=r"flat along beta\[[24]\] and beta\[[24]\]"):
        ss.optimize("poisson_regression", {"X": np.column_stack([x, x[:, 1]]), "y": y})


def test_switched_labels_are_reported_at_the_callers_line(programs):
    rng = np.random.default_rng(0)
    data = {"form": 1, "N": 200, "y": rng.normal(size=200) + rng.choice([-1, 4], 200), "jitter": 0}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        estimate = ss.optimize(programs / "awkward_posterior.stan", data)
    assert [(str(w.message), w.filename) for w in caught] == [(estimate.warnings[0], __file__)]
    assert "several modes (2" in estimate.warnings[0]
    np.testing.assert_allclose(np.sort(estimate.point), [-1, 4], atol=0.3)


def test_right_scores_pass_where_the_outcome_is_far_from_zero():
    x, y = simulate("normal")
    near, far = (ss.optimize("normal_regression", {"X": x, "y": y + shift}).summary() for shift in (0, 1e8))
    np.testing.assert_allclose(far["se_sandwich"], near["se_sandwich"], rtol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        lambda table: {"cluster": table["group"]},
        lambda table: {"cluster": [np.arange(300) % 7, table["group"]]},
        lambda table: {"time": table["group"], "lags": 2},
        lambda table: {"weights": table["group"] + 1},
        lambda table: {"strata": table["group"]},
        lambda table: {"cluster": "unshuffled"},
    ],
)
def test_labels_whose_index_is_in_another_order_are_refused(options):
    x, y = simulate("normal")
    table = pd.DataFrame({"y": y, "group": np.arange(300) // 10})
    mixed = table.sample(frac=1, random_state=0)
    data = {"X": x[mixed.index], "y": mixed["y"], "unshuffled": table["group"]}
    with pytest.raises(OptionError, match="rows of y in another order"):
        ss.optimize("normal_regression", data, **options(table))


def test_labels_whose_index_is_the_outcomes_or_unrelated_match_by_position():
    x, y = simulate("normal")
    table = pd.DataFrame({"y": y, "group": np.arange(300) // 10}).sample(frac=1, random_state=0)
    data = {"X": x[table.index], "y": table["y"]}
    truth = oracle("normal", x, y, np.arange(300) // 10)
    for labels in (table["group"], table["group"].set_axis(range(1000, 1300))):
        found = ss.optimize("normal_regression", data, cluster=labels, correction="none").summary()
        np.testing.assert_allclose(found["se_sandwich"][:3], truth.bse, rtol=1e-5)
