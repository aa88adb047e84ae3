import tracemalloc

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.linalg import sqrtm

from sandwich_stan.errors import EstimationError, OptionError
from sandwich_stan.stats import thresholds
from sandwich_stan.stats.calibration import check_options, estimate, loss_power
from sandwich_stan.stats.derivatives import jacobian
from sandwich_stan.stats.design import build_design

GLM = {"normal": sm.families.Gaussian(), "poisson": sm.families.Poisson(), "logistic": sm.families.Binomial()}


def wrong_data(family, rows=240, seed=0):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(rows), rng.normal(size=rows), rng.lognormal(0, 0.6, rows)])
    eta = x @ [0.2, 0.4, -0.3] + rng.normal(size=rows) * 0.5 * x[:, 2]
    counts, coins = rng.poisson(np.exp(np.minimum(eta, 3))), rng.random(rows) < 1 / (1 + np.exp(-eta))
    return x, {"poisson": counts, "logistic": coins}.get(family, eta).astype(float)


def errors(sandwich, size=3):
    return np.sqrt(np.diag(sandwich.covariance))[:size]


@pytest.mark.parametrize("family", GLM)
def test_textbook_errors_match_statsmodels(regression, family):
    x, y = wrong_data(family)
    groups = np.random.default_rng(1).integers(0, 25, len(y))
    model, oracle = regression(family, x, y), sm.GLM(y, x, family=GLM[family])
    for options, kind, arguments in [
        ({}, "HC0", {}),
        ({"cluster": groups}, "cluster", {"groups": groups, "use_correction": False}),
        ({"lags": 5}, "HAC", {"maxlags": 5, "use_correction": False}),
    ]:
        expected = oracle.fit(cov_type=kind, cov_kwds=arguments, tol=1e-13)
        np.testing.assert_allclose(errors(model.estimate("none", **options)), expected.bse, rtol=2e-6)


def test_two_way_and_panel_errors_match_statsmodels(regression):
    rng = np.random.default_rng(2)
    firm, year = np.divmod(np.arange(900), 30)
    x = np.column_stack([np.ones(900), rng.normal(size=30)[firm] + rng.normal(size=30)[year]])
    y = rng.normal(size=30)[firm] + rng.normal(size=30)[year] + rng.normal(size=900)
    model, oracle = regression("squared", x, y), sm.OLS(y, x)
    two_way = {"groups": np.column_stack([firm, year]), "use_correction": False}
    panel = {"time": year, "maxlags": 3, "use_correction": False}
    np.testing.assert_allclose(
        errors(model.estimate("none", cluster=[firm, year])),
        oracle.fit(cov_type="cluster", cov_kwds=two_way).bse,
        rtol=1e-6,
    )
    np.testing.assert_allclose(
        errors(model.estimate("none", time=year, lags=3)),
        oracle.fit(cov_type="hac-groupsum", cov_kwds=panel).bse,
        rtol=1e-6,
    )


def test_nineteen_badly_scaled_rows(regression):
    rng = np.random.default_rng(3)
    income = rng.uniform(6000, 11000, 19)
    x, y = np.column_stack([np.ones(19), income, income**2]), 0.05 * income + 60 * rng.normal(size=19)
    expected = sm.OLS(y, x / x.max(axis=0)).fit(cov_type="HC0").bse / x.max(axis=0)
    np.testing.assert_allclose(errors(regression("normal", x, y).estimate("none")), expected, rtol=3e-6)


def test_jacobian_along_a_wide_basis():
    slopes = jacobian(np.exp, np.array([0.5, -1.0]), np.array([[2.0, 1.0], [0.0, 3.0]]))
    np.testing.assert_allclose(slopes, np.diag(np.exp([0.5, -1.0])), atol=1e-9)


@pytest.mark.parametrize(("correction", "kind"), [("leverage", "HC2"), ("jackknife", "HC3")])
def test_without_a_scale_parameter_the_leverage_corrections_are_hc2_and_hc3(regression, correction, kind):
    x, y = wrong_data("normal")
    found = regression("squared", x, y).estimate(correction)
    oracle = sm.OLS(y, x).fit(cov_type=kind)
    np.testing.assert_allclose(errors(found), oracle.bse, rtol=1e-6)


def test_cluster_jackknife_equals_leaving_each_cluster_out(regression):
    x, y = wrong_data("normal")
    groups = np.arange(len(y)) ** 2 // 5000
    whole = np.linalg.lstsq(x, y)[0]
    moves = np.array([np.linalg.lstsq(x[groups != g], y[groups != g])[0] - whole for g in np.unique(groups)])
    model = regression("squared", x, y)
    np.testing.assert_allclose(
        model.estimate("jackknife", cluster=groups).covariance, moves.T @ moves, rtol=1e-6
    )
    plain, scaled = (model.estimate(name, cluster=groups).covariance for name in ("none", "units"))
    np.testing.assert_allclose(scaled, plain * 12 / 11, rtol=1e-9)


def test_the_screen_changes_errors_by_under_one_percent(regression, monkeypatch):
    model = regression("normal", *wrong_data("normal", rows=600))
    screened = errors(model.estimate("jackknife"), 4)
    monkeypatch.setattr(thresholds, "SCREEN", 0.0)
    assert 0 < np.abs(screened / errors(model.estimate("jackknife"), 4) - 1).max() < 0.01


def test_scores_curvature_and_score_variance(regression):
    x, y = wrong_data("poisson")
    model = regression("poisson", x, y)
    found = model.estimate()
    rate = np.exp(x @ found.point)
    scores = x * (y - rate)[:, None]
    np.testing.assert_allclose(found.scores, scores, atol=1e-5)
    np.testing.assert_allclose(found.scores.mean(axis=0), 0, atol=1e-6)
    np.testing.assert_allclose(found.curvature, (x.T * rate) @ x / len(y), rtol=1e-5)
    np.testing.assert_allclose(found.score_variance, scores.T @ scores / len(y), rtol=1e-5)
    design = build_design(len(y))
    given = estimate(model, design, model.optimum(design, prior=False), scores=scores)
    np.testing.assert_allclose(given.covariance, found.covariance, rtol=1e-5)


@pytest.mark.parametrize("root", ["principal", "symmetric"])
def test_both_roots_give_the_sandwich(regression, root):
    found, _, adjusted = regression("normal", *wrong_data("normal")).fit("none", root)
    matrix, sandwich = found.transform.matrix, found.sandwich
    np.testing.assert_allclose(matrix @ sandwich.model_covariance @ matrix.T, sandwich.covariance, rtol=1e-8)
    np.testing.assert_allclose(np.cov(adjusted.T, bias=True), sandwich.covariance, rtol=1e-5)
    curvature = np.linalg.inv(sandwich.model_covariance)
    formulas = {
        "principal": sqrtm(sandwich.covariance @ curvature),
        "symmetric": sqrtm(sandwich.covariance) @ sqrtm(curvature),
    }
    np.testing.assert_allclose(matrix, formulas[root], atol=1e-8)


def test_data_of_twice_the_assumed_sd_double_the_width(regression):
    y = np.random.default_rng(4).normal(size=4000)
    _, draws, adjusted = regression("squared", np.ones((4000, 1)), 2 * y / y.std()).fit()
    assert adjusted.std() / draws.std() == pytest.approx(2, rel=0.003)


def test_few_units_give_t_tails(regression):
    rng = np.random.default_rng(5)
    found, _, adjusted = regression("squared", np.ones((60, 1)), rng.normal(size=60)).fit(
        cluster=np.arange(60) % 5
    )
    half_width = np.quantile(np.abs(adjusted - adjusted.mean()), 0.95)
    assert half_width / errors(found.sandwich)[0] == pytest.approx(2.776, rel=0.06)


def test_default_ignores_units_row_order_and_cluster_names(regression):
    x, y = wrong_data("normal", rows=900)
    rng = np.random.default_rng(6)
    groups, order, units = rng.integers(0, 300, 900), rng.permutation(900), np.array([1e4, 1e-5, 3.0])
    names = np.array([f"g{997 - g}" for g in groups])
    plain = regression("normal", x, y).estimate(cluster=groups)
    other = regression("normal", (x * units)[order], y[order]).estimate(cluster=names[order])
    np.testing.assert_allclose(errors(other) * units, errors(plain), rtol=1e-6)


def test_a_strong_prior_keeps_its_share(regression):
    y = 3 * np.random.default_rng(7).normal(size=2000)
    found = regression("squared", np.ones((2000, 1)), y, prior_sd=2000**-0.5).fit()[0].sandwich
    expected = (((y - found.point) ** 2).sum() + 2000) / 4000**2
    assert found.covariance[0, 0] == pytest.approx(expected, rel=0.001)


def test_what_only_the_prior_identifies_keeps_its_posterior(regression):
    x, y = wrong_data("normal")
    model = regression("normal", np.column_stack([x, x[:, 1]]), y, prior_sd=2.0)
    found, draws, adjusted = model.fit()
    np.testing.assert_allclose(adjusted[:, 1] - adjusted[:, 3], draws[:, 1] - draws[:, 3], atol=1e-6)
    total = regression("normal", x, y, prior_sd=2.0).fit()[2][:, 1]
    assert (adjusted[:, 1] + adjusted[:, 3]).std() == pytest.approx(total.std(), rel=0.02)
    assert "do not identify beta[" in found.sandwich.doubts[0]
    with pytest.raises(EstimationError, match="no MLE"):
        model.fit("none")


def test_stratified_survey_variance(regression):
    x, y = wrong_data("normal")
    strata, unit = np.arange(240) // 80, np.arange(240) % 7
    weights = np.random.default_rng(8).uniform(1, 9, 240) * ((unit > 0) | (strata > 0))
    bread = np.linalg.inv((x.T * weights) @ x)
    scores = x * (weights * (y - x @ bread @ (x.T * weights) @ y))[:, None]
    meat = 0
    for stratum in range(3):
        totals = np.array([scores[(strata == stratum) & (unit == u)].sum(axis=0) for u in range(7)])
        meat += 7 * np.cov(totals.T)
    model = regression("normal", x, y)
    for scale in (1, 100):
        found = model.estimate("none", weights=scale * weights, strata=strata, cluster=unit)
        np.testing.assert_allclose(found.covariance[:3, :3], bread @ meat @ bread, rtol=1e-5)
    assert model.estimate(weights=weights, strata=strata, cluster=unit).degrees_of_freedom == 17


@pytest.mark.parametrize("correction", ["none", "units", "auto"])
def test_counted_rows_equal_repeated_rows(regression, correction):
    x, y = wrong_data("poisson", rows=40)
    counts = np.random.default_rng(9).integers(0, 6, 40)
    counted = regression("poisson", x, y, factor=counts).estimate(correction, frequency=counts)
    repeated = regression("poisson", x.repeat(counts, axis=0), y.repeat(counts)).estimate(correction)
    np.testing.assert_allclose(counted.covariance, repeated.covariance, rtol=1e-5)
    assert counted.degrees_of_freedom == repeated.degrees_of_freedom


def panel(groups=30, size=4, seed=10):
    rng = np.random.default_rng(seed)
    group = np.append(np.repeat(np.arange(groups - 1), size), groups - 1)
    x = rng.normal(size=len(group)) + rng.normal(size=groups)[group]
    y = (
        rng.normal(size=groups)[group]
        + x * (1 + rng.normal(size=groups)[group])
        + rng.normal(size=len(group))
    )
    return group, x, y


@pytest.mark.parametrize("reference_level", [False, True])
def test_fixed_effects_equal_the_within_estimator(regression, reference_level):
    group, x, y = panel()
    dummies = np.eye(30)[group]
    within = [v - dummies @ np.linalg.lstsq(dummies, v)[0] for v in (x, y)]
    if reference_level:
        dummies[:, 0] = 1
    model = regression("squared", np.column_stack([x, dummies]), y)
    for correction in ("none", "auto"):
        found = model.estimate(correction, cluster=group)
        expected = regression("squared", within[0][:, None], within[1]).estimate(correction, cluster=group)
        assert errors(found)[0] == pytest.approx(errors(expected)[0], rel=1e-5)
        assert found.model_based.tolist() == [False] + [True] * 30
        assert "Fixed effects" in found.notes[0]
    _, draws, adjusted = model.fit(cluster=group)
    level = np.column_stack([x, dummies])[group == 3].mean(axis=0)
    np.testing.assert_allclose(adjusted @ level, draws @ level, atol=1e-6)


def test_more_dummies_than_periods_are_refused_with_a_remedy_that_works(regression):
    rng = np.random.default_rng(13)
    firm, year = np.divmod(np.arange(600), 20)
    x, y = np.column_stack([rng.normal(size=600), np.eye(30)[firm]]), rng.normal(size=600)
    with pytest.raises(EstimationError, match=r"20 independent units.*31 parameters.*each group's means"):
        regression("squared", x, y).estimate(time=year, lags=2)
    within = [v - v.reshape(30, 20).mean(axis=1)[firm] for v in (x[:, 0], y)]
    found = regression("squared", within[0][:, None], within[1]).estimate("none", time=year, lags=2)
    panel = sm.OLS(y, x).fit(
        cov_type="hac-groupsum", cov_kwds={"time": year, "maxlags": 2, "use_correction": False}
    )
    assert errors(found)[0] == pytest.approx(np.sqrt(panel.cov_params()[0, 0]), rel=1e-5)


def test_clusters_that_are_counted_no_times_are_not_units(regression):
    x, y = wrong_data("normal", rows=200)
    counts = 1.0 * (np.arange(200) < 20)
    with pytest.raises(EstimationError, match="There are 2 independent units"):
        regression("normal", x, y, factor=counts).estimate(cluster=np.arange(200) // 10, frequency=counts)


def test_fixed_effects_both_ways(regression):
    rng = np.random.default_rng(11)
    firm, year = np.divmod(np.arange(180), 12)
    x = np.column_stack([rng.normal(size=180), np.eye(15)[firm], np.eye(12)[year][:, 1:]])
    found = regression("normal", x, rng.normal(size=180)).estimate(cluster=[firm, year])
    assert found.model_based.tolist() == [False] + [True] * 26 + [False]


@pytest.mark.parametrize("family", ["laplace", "absolute"])
def test_median_regression_has_its_asymptotic_variance(regression, family):
    rng = np.random.default_rng(12)
    x = np.column_stack([np.ones(2000), rng.normal(size=2000)])
    model = regression(family, x, x @ [1.0, 2.0] + 4 * rng.normal(size=2000))
    found, _, adjusted = model.fit()
    assert found.route == "kink"
    np.testing.assert_allclose(adjusted.std(axis=0)[:2], 4 * np.sqrt(np.pi / 2 / 2000), rtol=0.2)
    with pytest.raises(EstimationError, match="kinks"):
        model.estimate()


@pytest.mark.parametrize("family", ["squared", "absolute"])
def test_the_scale_of_a_loss_changes_nothing(regression, family):
    x, y = wrong_data("normal", rows=200)
    design, widths, powers = build_design(200), [], []
    for factor in (0.001, 1.0, 500.0):
        model = regression(family, x, y, factor=factor)
        power = loss_power(model, design, model.optimum(design, prior=False))
        powers.append(power * factor)
        widths.append(model.fit(power=power, is_loss=True)[2].std(axis=0))
    tolerance = 1e-5 if family == "squared" else 0.03
    np.testing.assert_allclose(powers, powers[0], rtol=tolerance)
    np.testing.assert_allclose(widths, [widths[0]] * 3, rtol=tolerance)


def test_an_untempered_loss_is_not_floored_at_its_own_scale(regression):
    x, y = wrong_data("normal", rows=100)
    small, large = (regression("squared", x, y, factor=c).estimate(is_loss=True) for c in (1e-3, 1e3))
    np.testing.assert_allclose(small.covariance, large.covariance, rtol=1e-5)


def test_too_few_units_are_refused(regression):
    x, y = wrong_data("normal")
    with pytest.raises(EstimationError, match=r"4 independent units .* 4 parameters"):
        regression("normal", x, y).estimate(cluster=np.arange(240) % 4)
    with pytest.raises(EstimationError, match="one joint term"):
        regression("squared", np.ones((1, 1)), np.ones(1), prior_sd=1.0).fit()


def test_scores_without_variation_are_refused(regression):
    x, y = wrong_data("normal", rows=20)
    copies = regression("normal", np.tile(x, (10, 1)), np.tile(y, 10), prior_sd=1.0)
    for run in (copies.fit, copies.estimate):
        with pytest.raises(EstimationError, match="no variation"):
            run(cluster=np.arange(200) // 20)
    constant = regression("squared", np.ones((50, 1)), np.full(50, 3.0), prior_sd=1.0)
    for run in (constant.fit, constant.estimate):
        with pytest.raises(EstimationError, match="no variation"):
            run()


def test_options_are_checked():
    with pytest.raises(OptionError, match=r"'HC3'.*'jackknife'"):
        check_options("HC3")
    with pytest.raises(OptionError, match="symmetric"):
        check_options("auto", "symmetric")


def test_memory_is_a_few_times_that_of_the_scores(regression, monkeypatch):
    monkeypatch.setattr("sandwich_stan.stats.derivatives.BATCH_NUMBERS", 100_000)
    rng = np.random.default_rng(13)
    model, design = (
        regression("squared", rng.normal(size=(100_000, 20)), rng.normal(size=100_000)),
        build_design(100_000),
    )
    mle = model.optimum(design, prior=False)
    tracemalloc.start()
    try:
        scores = estimate(model, design, mle).scores
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5 * scores.nbytes


def test_leverage_over_windows_of_periods(regression):
    x, y = wrong_data("normal", rows=150)
    x, bread = x[:, :2], np.linalg.inv(x[:, :2].T @ x[:, :2])
    residuals, expected = y - x @ bread @ x.T @ y, 0
    for end in range(1, 162):
        rows = slice(max(end - 12, 0), end)
        move = np.linalg.solve(x.T @ x - x[rows].T @ x[rows], x[rows].T @ residuals[rows])
        expected += np.outer(move, move) / 12
    np.testing.assert_allclose(
        regression("squared", x, y).estimate("jackknife", lags=11).covariance, expected, rtol=2e-3
    )


def test_one_large_residual_does_not_blow_up_a_scale(regression):
    y = np.random.default_rng(14).normal(size=30)
    y[0] = 9
    moves = np.log([np.delete(y, row).std() / y.std() for row in range(30)])
    model = regression("normal", np.ones((30, 1)), y)
    assert errors(model.estimate("jackknife"))[1] > 1.8 * np.linalg.norm(moves)
    assert errors(model.estimate())[1] == pytest.approx(np.linalg.norm(moves), rel=0.15)


def test_a_quantile_of_tiny_outcomes_is_centred_on_the_sample_quantile(regression):
    y = 0.01 * np.random.default_rng(15).normal(size=500)
    _, draws, adjusted = regression("upper decile", np.ones((500, 1)), y).fit()
    error = 0.01 * (0.09 / 500) ** 0.5 / 0.1755
    assert draws.mean() - np.quantile(y, 0.9) > 5 * error
    assert adjusted.mean() == pytest.approx(np.quantile(y, 0.9), abs=0.5 * error)
    assert adjusted.std() == pytest.approx(error, rel=0.35)


def test_zero_weights_can_leave_either_clustering_too_few_units(regression):
    firm, year = np.divmod(np.arange(240), 10)
    model = regression("normal", *wrong_data("normal"))
    with pytest.raises(EstimationError, match="2 independent units"):
        model.estimate(cluster=[firm, year], weights=firm < 2)
