import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import lambertw

import sandwich_stan as ss
from sandwich_stan.errors import OptionError, StorageError
from sandwich_stan.workflow.running.options import random_stream

NORMAL = "normal_regression"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    group = np.arange(400) // 5
    x = rng.normal(size=80)[group] + rng.normal(size=400)
    y = 1 + x + rng.normal(size=80)[group] * (1 + np.abs(x)) + rng.normal(size=400)
    order = rng.permutation(400)
    return {"X": np.column_stack([np.ones(400), x])[order], "y": y[order], "group": group[order]}


def test_it_is_the_bayesian_bootstrap_of_a_mean():
    y = np.random.default_rng(1).exponential(size=40)
    draws = ss.bootstrap("normal_location", {"y": y}, draws=2000, seed=1).stan_variable("theta")
    expected = np.random.default_rng(2).dirichlet(np.ones(40), 100_000) @ y
    levels = [0.025, 0.5, 0.975]
    np.testing.assert_allclose(
        np.quantile(draws, levels), np.quantile(expected, levels), atol=0.2 * expected.std()
    )


def test_its_spread_is_the_clustered_sandwich(data):
    fit = ss.bootstrap(NORMAL, data, draws=600, cluster="group", correction="none", seed=1)
    np.testing.assert_allclose(fit.summary()["ratio"], 1, atol=0.13)
    assert fit.estimate.summary().loc["beta[2]", "ratio"] > 1.5
    assert fit.failed == 0
    assert fit.to_arviz()["posterior"]["beta"].shape == (1, 600, 2)


def test_every_executor_gives_the_same_draws(data):
    from distributed import Client, LocalCluster

    def draws(executor):
        return ss.bootstrap(NORMAL, data, draws=20, seed=3, executor=executor).stan_variable("beta")

    expected = draws(None)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_array_equal(draws(pool), expected)
    settings = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        np.testing.assert_array_equal(draws(client.get_executor()), expected)


def test_a_checkpoint_resumes_and_refuses_other_work(data, tmp_path):
    path = tmp_path / "refits.jsonl"
    first = ss.bootstrap(NORMAL, data, draws=10, checkpoint=path)
    path.write_bytes(path.read_bytes()[:-9])
    longer = ss.bootstrap(NORMAL, data, draws=16, checkpoint=path)
    fresh = ss.bootstrap(NORMAL, data, draws=16, seed=first.record.seed)
    np.testing.assert_array_equal(longer.stan_variable("beta"), fresh.stan_variable("beta"))

    closed = ThreadPoolExecutor(1)
    closed.shutdown()
    again = ss.bootstrap(NORMAL, data, draws=16, checkpoint=path, executor=closed)
    np.testing.assert_array_equal(again.stan_variable("beta"), fresh.stan_variable("beta"))
    with pytest.raises(StorageError, match="another program, data"):
        ss.bootstrap(NORMAL, data, cluster="group", checkpoint=path)
    path.write_text("my notes")
    with pytest.raises(StorageError, match="not a checkpoint"):
        ss.bootstrap(NORMAL, data, checkpoint=path)
    assert path.read_text() == "my notes"


def test_failed_refits_are_counted():
    # Counts that are barely overdispersed: under many weightings they are not, and phi has no maximum.
    y = np.repeat([0, 1, 2, 3, 4, 5, 7], [12, 20, 20, 14, 8, 4, 2])
    data = {"X": np.ones((80, 1)), "y": np.random.default_rng(0).permutation(y)}
    with pytest.warns(ss.SandwichWarning) as caught:
        fit = ss.bootstrap("negative_binomial_regression", data, draws=60, seed=1)
    assert 3 < fit.failed == 60 - len(fit.stan_variable("phi"))
    assert f"{fit.failed} of 60 refits" in str(caught[0].message)
    assert fit.stan_variable("phi").max() < 1e4


def test_fixed_effects_keep_a_spread(data):
    kept = data["group"] < 30
    group = data["group"][kept]
    panel = {"X": np.column_stack([data["X"][kept, 1], np.eye(30)[group]]), "y": data["y"][kept]}
    fit = ss.bootstrap(NORMAL, panel, draws=200, cluster=group, correction="none", seed=1)
    table = fit.summary()
    assert table["model_based"].sum() == 30
    np.testing.assert_allclose(table["ratio"], 1, atol=0.25)


@pytest.mark.parametrize("options", [{"draws": 1}, {"draws": 10.5}, {"executor": 4}])
def test_bad_options(data, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        ss.bootstrap(NORMAL, data, **options)


@pytest.mark.parametrize("options", [{}, {"cluster": "group"}, {"weights": "survey"}])
def test_each_refit_is_weighted_least_squares(data, options):
    data = data | {"survey": np.random.default_rng(2).choice([0, 1, 2, 3], 400)}
    fit = ss.bootstrap(NORMAL, data, draws=50, seed=5, **options)
    roots = [np.sqrt(fit.design.draw_weights(random_stream(5, f"refit {index}"))) for index in range(50)]
    exact = np.array([np.linalg.lstsq(root[:, None] * data["X"], root * data["y"])[0] for root in roots])
    errors = (fit.stan_variable("beta") - exact) / exact.std(axis=0)
    assert np.abs(errors).max() < 0.01
    assert errors.std() < 0.002


@pytest.mark.filterwarnings("ignore::sandwich_stan.errors.SandwichWarning")
@pytest.mark.parametrize("seed", [3, 5, 7])
def test_beside_a_bound_each_refit_is_a_maximum_or_is_counted_as_failed(seed):
    rng = np.random.default_rng(seed)
    y = rng.poisson(1.7, 200) * (rng.random(200) > 0.02)
    fit = ss.bootstrap(
        "zero_inflated_poisson_regression", {"X": np.ones((200, 1)), "y": y}, draws=100, seed=5
    )
    exact = []
    for index in range(100):
        weights = fit.design.draw_weights(random_stream(5, f"refit {index}"))
        mean, positive = np.average(y, weights=weights), np.average(y > 0, weights=weights)
        # The rate is that of the positive counts, as a truncated Poisson. The other zeros are extra.
        ratio = mean / positive
        exact.append(1 - mean / (ratio + lambertw(-ratio * np.exp(-ratio)).real))
    exact = np.array(exact)
    kept = np.abs(exact[:, None] - fit.stan_variable("theta")).min(axis=1) < 1e-6
    assert kept.sum() == 100 - fit.failed < 90
    # A maximum within a tenth of a standard error of the bound counts as lying on it.
    assert kept[exact > 0.005].all()
