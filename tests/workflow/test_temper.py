import numpy as np
import pytest
from scipy import stats

import sandwich_stan as ss
from sandwich_stan.errors import OptionError, ProgramError

RUN = {"seed": 1, "chains": 2, "iter_sampling": 2000}


def of_sd_two(rows):
    y = np.random.default_rng(1).normal(size=rows)
    return {"y": 1 + 2 * (y - y.mean()) / y.std()}


def uneven(rows=1000):
    """A regression whose slope needs far more widening than its intercept."""
    rng = np.random.default_rng(2)
    x = rng.normal(size=rows)
    return {"X": np.column_stack([np.ones(rows), x]), "y": 1 + x + np.abs(x) * rng.normal(size=rows)}


@pytest.mark.filterwarnings("ignore::sandwich_stan.SandwichWarning")
@pytest.mark.parametrize("eta", [0.2, 3])
def test_only_the_likelihood_is_tempered(eta):
    fit = ss.temper(
        "normal_location", of_sd_two(40) | {"theta_prior_mean": -1, "theta_prior_sd": 0.2}, eta, **RUN
    )
    precision = 25 + 40 * eta
    theta = fit.stan_variable("theta")
    assert fit.eta == eta
    assert theta.mean() == pytest.approx((40 * eta - 25) / precision, abs=0.08 / np.sqrt(precision))
    assert theta.std() == pytest.approx(precision**-0.5, rel=0.05)


@pytest.mark.parametrize("rule", [{"eta": "trace"}, {"eta": "direction", "target": "theta"}])
def test_rules_recover_a_quarter(rule):
    fit = ss.temper("normal_location", of_sd_two(400), **rule, **RUN)
    assert fit.eta == pytest.approx(0.25, rel=0.01)
    assert fit.summary().loc["theta", "sd"] == pytest.approx(0.1, rel=0.05)
    assert fit.summary().loc["theta", "width"] == "about right"
    assert np.array_equal(fit.to_arviz()["posterior"]["theta"].values.ravel(), fit.stan_variable("theta"))


def test_the_predictive_rule_finds_the_best_rate_on_its_grid():
    y = of_sd_two(40)["y"]
    fit = ss.temper(
        "normal_location", {"y": y, "theta_prior_mean": 0, "theta_prior_sd": 10}, "predictive", **RUN
    )
    grid = 2.0 ** np.arange(-12, 5)[:, None]
    precision = 0.01 + grid * 39
    exact = stats.norm.logpdf(y, grid * (y.sum() - y) / precision, np.sqrt(1 + 1 / precision)).sum(axis=1)
    assert fit.eta == grid[exact.argmax(), 0]


def test_no_rate_reproduces_the_sandwich():
    for_slope = ss.temper("normal_regression", uneven(), "direction", target="beta[2]", **RUN)
    for_intercept = ss.temper("normal_regression", uneven(), "direction", target=[1, 0, 0], **RUN)
    # Tempering scales both sds alike, so the quotient of their ratios is the same at every rate.
    for fit in (for_slope, for_intercept):
        ratio = fit.summary()["ratio"]
        assert ratio["beta[1]"] / ratio["beta[2]"] == pytest.approx(np.sqrt(3), rel=0.15)
    assert for_slope.summary()["width"].tolist()[:2] == ["too wide", "about right"]
    assert for_intercept.summary()["width"].tolist()[:2] == ["about right", "too narrow"]
    assert "too narrow for" in str(for_intercept)


def test_a_contrast_gets_its_sandwich_width():
    fit = ss.temper("normal_regression", uneven(), "direction", target={"beta[1]": 1, "beta[2]": -2}, **RUN)
    covariance = ss.optimize("normal_regression", uneven()).covariance.to_numpy()[:2, :2]
    contrast = np.array([1, -2])
    assert (fit.stan_variable("beta") @ contrast).std() == pytest.approx(
        np.sqrt(contrast @ covariance @ contrast), rel=0.05
    )


def test_the_trace_rule_takes_the_unit():
    y = of_sd_two(100)["y"].repeat(5)
    fit = ss.temper("normal_location", {"y": y}, "trace", cluster=np.arange(500) // 5, **RUN)
    assert fit.eta == pytest.approx(1 / 20)


def test_a_loss_works_whatever_its_scale():
    # With the cutoff beyond every residual, Huber's loss is the squared error over the cutoff's square.
    options = {"likelihood": "loss", **RUN}
    small, large = (uneven() | {"cutoff": cutoff} for cutoff in (30.0, 3000.0))
    expected = ss.optimize("normal_regression", uneven()).summary()["se_sandwich"].to_numpy()[:2]
    fits = [ss.sample("huber_regression", data, **options) for data in (small, large)]
    for fit in fits:
        assert fit.summary()["sd_adjusted"].to_numpy() == pytest.approx(expected, rel=0.05)
    assert fits[0].summary()["lower"].to_numpy() == pytest.approx(fits[1].summary()["lower"], abs=0.01)
    assert fits[0].diagnose().eigenvalues == pytest.approx([1.5, 0.5], abs=0.15)

    rates = [ss.temper("huber_regression", data, "trace", **options).eta for data in (small, large)]
    assert rates[1] == pytest.approx(1e4 * rates[0])
    for call in (
        fits[0].check_predictions,
        lambda: ss.compare({"a": fits[0], "b": fits[1]}),
        lambda: ss.temper("huber_regression", small, "predictive", **options),
    ):
        with pytest.raises(ProgramError, match="is a loss"):
            call()


def test_a_kinked_likelihood_is_tempered_by_its_draws(programs):
    rng = np.random.default_rng(3)
    x = rng.normal(size=600)
    data = {"N": 600, "x": x, "y": 20 + x + rng.normal(size=600), "form": 7}
    fit = ss.temper(programs / "outcome_forms.stan", data, "direction", target="alpha", **RUN)
    # The median of normal data has variance pi / 2n.
    assert fit.summary().loc["alpha", "sd"] == pytest.approx(np.sqrt(np.pi / 1200), rel=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eta": 0}, "positive number"),
        ({"eta": np.nan}, "positive number"),
        ({"eta": True}, "positive number"),
        ({"eta": "safe"}, "'trace'"),
        ({"eta": "direction"}, "needs the parameter"),
        ({"eta": 0.5, "target": "sigma"}, "leave target out"),
        ({"eta": "direction", "target": "beta"}, "not one element"),
        ({"eta": "direction", "target": [1, -1, 0, 0]}, "one coefficient for each"),
        ({"eta": "direction", "target": [1, [2, 3], 0]}, "must be a number"),
        ({"eta": "direction", "target": {"sigma": 0}}, "no coefficient but 0"),
    ],
)
def test_bad_rates_are_refused(options, message):
    with pytest.raises(OptionError, match=message):
        ss.temper("normal_regression", uneven(50), **options)
