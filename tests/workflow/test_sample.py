import json

import numpy as np
import psutil
import pytest
from scipy import stats

import sandwich_stan as ss
from sandwich_stan.engine import runs
from sandwich_stan.errors import OptionError, SandwichWarning
from sandwich_stan.stats.convergence import ess_bulk, ess_tail
from sandwich_stan.workflow.program.job import prepare
from sandwich_stan.workflow.running.sampling import draw_posterior


@pytest.fixture
def sampler_calls(monkeypatch):
    """The arguments of each real run of the sampler."""
    calls, run = [], runs.sample

    def recording(build, values, **arguments):
        calls.append(arguments)
        return run(build, values, **arguments)

    monkeypatch.setattr(runs, "sample", recording)
    return calls


def counts(rows=1000, seed=0):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(rows), rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], rows)])
    return {"X": x, "y": rng.poisson(np.exp(x @ [1, 0.3, -0.2]) * rng.gamma(2, 0.5, rows))}


def two_modes(rows=200):
    rng = np.random.default_rng(0)
    y = rng.normal(0, 1.5, rows) + rng.choice([-3, 5], rows)
    return {"form": 1, "N": rows, "y": y, "jitter": 0}


def test_a_unit_variance_model_of_data_with_sd_two_doubles_its_sd():
    y = np.random.default_rng(0).normal(3, 2, 2000)
    fit = ss.sample("normal_location", {"y": y}, seed=1)
    row = fit.summary().loc["theta"]
    assert fit.transform.item() == pytest.approx(y.std(), rel=0.003)
    assert row["sd_adjusted"] / row["sd_posterior"] == pytest.approx(2, rel=0.04)
    assert row["sd_posterior"] == pytest.approx(2000**-0.5, rel=0.06)
    assert row["mean"] == pytest.approx(y.mean(), abs=0.003)


@pytest.mark.parametrize("root", ["principal", "symmetric"])
def test_both_roots_map_the_model_covariance_to_the_sandwich(root):
    fit = ss.sample("poisson_regression", counts(), correction="none", root=root, seed=1, chains=2)
    inverse, c = np.linalg.inv(fit.estimate.curvature), fit.transform
    np.testing.assert_allclose(c @ inverse @ c.T, inverse @ fit.estimate.score_variance @ inverse, rtol=1e-5)
    moved = fit.estimate.point + (fit.stan_variable("beta", adjusted=False) - fit.estimate.point) @ c.T
    np.testing.assert_allclose(fit.stan_variable("beta"), moved, atol=1e-8)


def test_the_default_transform_ignores_units_row_order_and_cluster_names():
    data, groups = counts(), np.arange(1000) % 30
    order, units = np.random.default_rng(1).permutation(1000), np.array([1, 1e-4, 1e4])
    plain = ss.sample("poisson_regression", data, cluster=groups, seed=1, chains=2)
    changed = {"X": (data["X"] * units)[order], "y": data["y"][order]}
    other = ss.sample(
        "poisson_regression", changed, cluster=[f"g{-g}" for g in groups[order]], seed=1, chains=2
    )
    np.testing.assert_allclose(units[:, None] * other.transform / units, plain.transform, atol=1e-5)


def test_a_seed_fixes_the_result_and_leaves_no_process():
    before = psutil.Process().children()
    first, again, other = (ss.sample("poisson_regression", counts(), seed=s, chains=2) for s in (5, 5, 6))
    for name in ("beta", "y_rep"):
        np.testing.assert_array_equal(first.stan_variable(name), again.stan_variable(name))
        assert not np.array_equal(first.stan_variable(name), other.stan_variable(name))
    assert psutil.Process().children() == before


def test_survey_weights_enter_the_posterior():
    y = np.random.default_rng(0).normal(size=1000)
    weights = 100 * np.exp(y / 2)
    fit = ss.sample("normal_location", {"y": y, "w": weights}, weights="w", seed=1)
    row, mean = fit.summary().loc["theta"], np.average(y, weights=weights)
    assert row["mean"] == pytest.approx(mean, abs=0.004)
    assert row["sd_posterior"] == pytest.approx(1000**-0.5, rel=0.06)
    assert row["sd_adjusted"] == pytest.approx(np.linalg.norm(weights * (y - mean)) / weights.sum(), rel=0.06)


def test_separation_gives_a_fit_with_a_warning_and_no_estimate():
    x = np.column_stack([np.ones(60), np.random.default_rng(0).normal(size=60)])
    with pytest.warns(SandwichWarning) as caught:
        fit = ss.sample("logistic_regression", {"X": x, "y": x[:, 1] > 0}, seed=1)
    assert [str(warning.message) for warning in caught] == list(fit.warnings)
    assert any("separation" in text for text in fit.warnings)
    assert fit.estimate is None


def test_the_curvature_drives_the_sampler_and_changes_no_posterior(sampler_calls):
    quick, usual = (ss.sample("poisson_regression", counts(), seed=1, **own) for own in ({}, {"inits": 2.0}))
    driven, plain = sampler_calls
    assert driven["iter_warmup"] < 50
    assert not {"iter_warmup", "inv_metric", "step_size"} & set(plain)
    ours, stans = (fit.posterior.points for fit in (quick, usual))
    sd = stans.std(axis=(0, 1))
    np.testing.assert_allclose((ours.mean(axis=(0, 1)) - stans.mean(axis=(0, 1))) / sd, 0, atol=0.1)
    np.testing.assert_allclose(ours.std(axis=(0, 1)) / sd, 1, atol=0.07)
    for ess in (ess_bulk, ess_tail):
        assert ess(ours).min() > 0.8 * ess(stans).min()
    assert quick.sample_stats["n_leapfrog__"].sum() < 0.7 * usual.sample_stats["n_leapfrog__"].sum()


def test_the_users_warmup_arguments_win_and_the_metric_survives_tuning(sampler_calls, tmp_path):
    own = {"iter_warmup": 300, "adapt_delta": 0.99, "output_dir": tmp_path}
    fit = ss.sample("poisson_regression", counts(), seed=1, chains=1, **own)
    (call,) = sampler_calls
    assert call["iter_warmup"] == call["adapt_step_size"] == 300
    assert fit.sample_stats["accept_stat__"].mean() > 0.98
    (metric,) = tmp_path.glob("*metric*.json")
    np.testing.assert_allclose(json.loads(metric.read_text())["inv_metric"], call["inv_metric"], rtol=1e-5)


@pytest.mark.filterwarnings("ignore::sandwich_stan.SandwichWarning")
def test_a_short_run_that_mixes_badly_is_repeated_with_stans_warmup(sampler_calls):
    ss.sample("poisson_regression", counts(), seed=1, max_treedepth=1)
    assert ["inv_metric" in call for call in sampler_calls] == [True, False]


def test_a_funnel_gets_stans_warmup_and_its_exact_posterior(programs):
    y = np.array([0.3, 1.1, -0.6, 2.0])
    job = prepare(programs / "awkward_posterior.stan", {"form": 2, "N": 4, "y": y, "jitter": 0}, seed=1)
    with job.open() as model:
        posterior = draw_posterior(model, arguments={})
    assert posterior.warmup == "stan"
    # Under priors that are all but flat, the mean's posterior is Student's t.
    exact = stats.t(3, y.mean(), y.std(ddof=1) / 2)
    assert stats.kstest(posterior.points[:, :, 0].ravel(), exact.cdf).statistic < 0.05


def test_two_modes_get_stans_warmup_and_each_draw_stays_by_its_own_mode(programs, sampler_calls):
    with pytest.warns(SandwichWarning) as caught:
        fit = ss.sample(programs / "awkward_posterior.stan", two_modes(), seed=1, chains=8, iter_sampling=300)
    assert ["inv_metric" in call for call in sampler_calls] == [False]
    assert any("several modes (2" in str(w.message) and "its own mode" in str(w.message) for w in caught)
    before, after = fit.stan_variable("theta", adjusted=False), fit.stan_variable("theta")
    np.testing.assert_array_equal(after.argmax(axis=1), before.argmax(axis=1))
    before, after = np.sort(before), np.sort(after)
    np.testing.assert_allclose(after.mean(axis=0), before.mean(axis=0), atol=0.01)
    np.testing.assert_allclose(after.std(axis=0) / before.std(axis=0), 1.5, rtol=0.15)


def test_a_mode_that_no_chain_visited_is_reported(programs):
    with pytest.warns(SandwichWarning, match=r"several modes \(2.*lie in one of them"):
        ss.sample(programs / "awkward_posterior.stan", two_modes(), seed=1, inits={"theta": [-3, 5]})


def test_progress_goes_to_standard_error_and_can_be_silenced(capfd):
    ss.sample("poisson_regression", counts(), seed=1, chains=1, show_progress=False)
    capfd.readouterr()
    ss.sample("poisson_regression", counts(), seed=1, chains=1, show_progress=False)
    assert capfd.readouterr() == ("", "")
    ss.sample("poisson_regression", counts(), seed=1, chains=1, show_progress=True)
    shown = capfd.readouterr()
    assert not shown.out
    assert "chain 1" in shown.err
    assert "Adjusting the draws" in shown.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"iter_samples": 10}, "Did you mean iter_sampling"),
        ({"chains": 0}, "chains is 0"),
        ({"iter_sampling": 1.5}, "iter_sampling is 1.5"),
        ({"threads_per_chain": "2"}, "threads_per_chain is '2'"),
        ({"fixed_param": True}, "fixed_param"),
        ({"seed": "one"}, "seed is 'one'"),
        ({"correction": None}, "correction"),
    ],
)
def test_bad_arguments_are_refused_before_the_program_is_read(arguments, message):
    with pytest.raises(OptionError, match=message):
        ss.sample("no such program.stan", {}, **arguments)


def test_chain_ids_need_not_count_up():
    fit = ss.sample("poisson_regression", counts(200), seed=1, chains=2, chain_ids=[2, 5], iter_sampling=400)
    assert fit.stan_variable("beta").shape == (800, 3)


def test_an_output_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OptionError, match="draws"):
        ss.sample("poisson_regression", counts(200), chains=1, output_dir=tmp_path / "file" / "draws")
