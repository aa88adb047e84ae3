import numpy as np
import pytest

from sandwich_stan.errors import EstimationError
from sandwich_stan.stats.doubts import convergence_doubts, shape_doubts


def right_data(rows, seed=0, family="normal"):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(rows), rng.normal(size=(rows, 2))])
    eta = x @ [0.3, 0.5, -0.4]
    outcomes = {
        "normal": eta + rng.normal(size=rows),
        "poisson": rng.poisson(np.exp(eta)),
        "logistic": rng.random(rows) < 1 / (1 + np.exp(-eta)),
    }
    return x, outcomes[family].astype(float)


def doubts_of(model, **options):
    return " ".join(model.fit(**options)[0].sandwich.doubts)


@pytest.mark.parametrize("family", ["normal", "poisson", "logistic"])
def test_right_models_seldom_raise_a_doubt(regression, family):
    options = [{}, {"cluster": np.arange(300) // 6}]
    models = [regression(family, *right_data(300, seed, family), prior_sd=2.5) for seed in range(100)]
    assert sum(bool(doubts_of(model, **options[i % 2])) for i, model in enumerate(models)) < 5


def test_leverage_names_the_row(regression):
    x, y = right_data(80)
    x[16, 1] = 60
    assert "leverage of row 17 is 0.98: it decides beta[2]" in doubts_of(regression("squared", x, y))


def test_a_parameter_that_rests_on_three_clusters(regression):
    x, y = right_data(300)
    clinic = np.array([f"c{i // 10}" for i in range(300)])
    x[:, 2] = np.isin(clinic, ["c3", "c4", "c9"])
    found = doubts_of(regression("normal", x, y), cluster=clinic)
    assert "beta[3] rests on three units or fewer" in found
    assert "cluster 'c3', cluster 'c4' and cluster 'c9'" in found
    x[:, 2] = np.arange(300) < 80
    assert "rests on" not in doubts_of(regression("normal", x, y), cluster=clinic)


def test_a_parameter_that_rests_on_one_row_keeps_its_width(regression):
    x, y = right_data(200)
    x[:, 2] = np.arange(200) == 4
    model = regression("normal", x, y)
    found = model.estimate()
    assert "beta[3] rests on one unit (row 5)" in found.doubts[0]
    assert found.model_based.tolist() == [False, False, True, False]
    assert found.covariance[2, 2] == pytest.approx(found.model_covariance[2, 2], rel=0.02)


def test_a_wild_row_is_named_and_stays_adjusted(regression):
    x, y = right_data(500)
    y[41] = 1e5
    found = regression("squared", x, y).estimate()
    assert "comes from row 42" in " ".join(found.doubts)
    assert not found.model_based.any()


def test_autocorrelation_needs_lags(regression):
    x, _ = right_data(400)
    noise = np.convolve(np.random.default_rng(1).normal(size=402), np.ones(3), "valid")
    model = regression("normal", x, noise)
    assert "scores of beta[1]" in doubts_of(model)
    assert not doubts_of(model, lags="auto")


def test_separation_warns_by_default_and_is_refused_by_the_textbook(regression):
    x, y = right_data(200, family="logistic")
    x[:, 2] = (y == 1) & (np.arange(200) < 30)
    model = regression("logistic", x, y, prior_sd=2.5)
    found, draws, adjusted = model.fit()
    assert "keeps rising as beta[3] goes" in " ".join(found.sandwich.doubts)
    assert 0.95 < adjusted[:, 2].std() / draws[:, 2].std() < 1.2
    with pytest.raises(EstimationError, match=r"no MLE.*beta\[3\]"):
        model.fit("none")


def test_prior_conflict_names_the_parameter(regression):
    x, y = right_data(200)
    sds = np.array([10, 0.1, 10])
    assert "conflict over beta[2]" in doubts_of(regression("normal", x, y, prior_mean=-0.4, prior_sd=sds))
    assert not doubts_of(regression("normal", x, y, prior_mean=0.4, prior_sd=sds))


def test_draws_far_from_normal():
    names, draws = ["a", "b"], np.random.default_rng(2).normal(size=(500, 2))
    assert not shape_doubts(names, np.eye(2), draws)
    assert "posterior of b is far from normal" in shape_doubts(names, np.eye(2), draws * [1, 5])[0]


def test_convergence():
    names, fine = ["a", "b"], np.array([900.0, np.nan])
    assert not convergence_doubts(names, np.array([1.004, np.nan]), fine, 0, 4000)
    assert "did not converge for b" in convergence_doubts(names, np.array([1.0, 1.3]), fine, 0, 4000)[0]
    assert "ESS down to 20" in convergence_doubts(names, np.ones(2), np.array([20.0, 900]), 0, 4000)[0]
    assert "60 of 4,000" in convergence_doubts(names, np.ones(2), fine, 60, 4000)[0]


def test_a_rare_category_is_no_dominant_unit(regression):
    x, y = right_data(1000)
    x[:, 2] = np.arange(1000) % 80 == 0
    noise = np.random.default_rng(3).normal(size=(20, 1000))
    assert sum(bool(regression("normal", x, y + more).estimate().doubts) for more in 5 * noise) <= 1


def test_a_median_of_tied_outcomes(regression):
    x, y = right_data(400)
    x, y = np.column_stack([x[:, 0], x[:, 1] > 0]), y - x @ [0.3, 0.5, -0.4]
    assert "tied outcomes" in doubts_of(regression("laplace", x, np.round(y), prior_sd=10))
    assert not doubts_of(regression("laplace", x, y, prior_sd=10))


def test_a_lone_treated_cluster_is_not_passed_off_as_a_fixed_effect(regression):
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(240), 10)
    x, y = np.column_stack([rng.normal(size=240), np.eye(24)[firm]]), rng.normal(size=240)
    assert not regression("normal", x, y).estimate(cluster=firm).doubts
    treated = np.column_stack([(firm == 3) & (year > 4), x])
    (doubt,) = regression("normal", treated, y).estimate(cluster=firm).doubts
    assert "beta[1]" in doubt
    assert "rests on one unit (cluster 3)" in doubt
