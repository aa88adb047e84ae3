import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from sandwich_stan.errors import OptionError


@pytest.fixture(scope="module")
def least_squares(data):
    return sm.OLS(data["y"], data["X"]).fit(cov_type="HC0")


@pytest.mark.parametrize("prob", [0.95, 0.7])
def test_coefficients_agree_with_statsmodels(estimate, least_squares, prob):
    table = estimate.summary(prob=prob)
    assert list(table) == ["mle", "se_model", "se_sandwich", "ratio", "lower", "upper"]
    expected = np.column_stack([least_squares.params, least_squares.bse, least_squares.conf_int(1 - prob)])
    np.testing.assert_allclose(table[["mle", "se_sandwich", "lower", "upper"]].iloc[:6], expected, rtol=1e-6)


def test_covariance_is_labelled_and_on_the_parameters_own_scale(estimate, least_squares):
    covariance = estimate.covariance
    assert list(covariance.index) == list(covariance.columns) == list(estimate.summary().index)
    np.testing.assert_allclose(covariance.iloc[:6, :6], least_squares.cov_params(), atol=1e-8)
    squares = least_squares.resid**2
    assert covariance.loc["sigma", "sigma"] == pytest.approx(
        squares.var() / (4 * 300 * squares.mean()), rel=1e-5
    )


def test_ends_of_a_positive_parameter_come_from_its_logarithm(estimate):
    row = estimate.summary(prob=0.99).loc["sigma"]
    factor = np.exp(stats.norm.ppf(0.995) * row["se_sandwich"] / row["mle"])
    np.testing.assert_allclose(row[["lower", "upper"]], [row["mle"] / factor, row["mle"] * factor], rtol=1e-8)


def test_the_default_correction_gives_t_intervals(fit):
    row = fit.estimate.summary().loc["B[2,1]"]
    assert (row["upper"] - row["mle"]) / row["se_sandwich"] == pytest.approx(stats.t.ppf(0.975, 49))


def test_functions_of_parameters_get_the_delta_method(estimate, least_squares):
    table = estimate.summary(var_names=["mu", "variance", "sigma"])
    np.testing.assert_allclose(
        table["se_sandwich"].iloc[:300], least_squares.get_prediction().se_mean, rtol=1e-5
    )
    ends = ["mle", "lower", "upper"]
    np.testing.assert_allclose(table.loc["variance", ends], table.loc["sigma", ends] ** 2, rtol=1e-8)


def test_a_random_quantity_has_no_estimate(estimate):
    with pytest.raises(OptionError, match=r"noise is drawn at random.*ss\.sample"):
        estimate.summary(var_names="noise")
