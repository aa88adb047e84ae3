import numpy as np
import pytest

import sandwich_stan as ss

RUN = {"seed": 1, "chains": 2}


def regression(rows, noise, seed=1):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(rows), rng.normal(size=(rows, 2))])
    return {"X": X, "y": X @ [1, 1, 1] + noise(X) * rng.normal(size=rows)}


def test_twice_the_assumed_sd():
    y = np.random.default_rng(1).normal(size=1000)
    fit = ss.sample("normal_location", {"y": 2 * y / y.std()}, **RUN)
    found = fit.diagnose()
    assert found.eigenvalues == pytest.approx([4])
    assert found.coverage.loc["theta", "coverage"] == pytest.approx(0.673, abs=0.002)
    assert found.ellipsoid_coverage == pytest.approx(0.673, abs=0.002)
    assert fit.diagnose(prob=0.5).coverage.loc["theta", "coverage"] == pytest.approx(0.264, abs=0.002)
    assert found.information_p_value < 0.001
    assert found.near_normal
    assert found.influence.index[0] == np.abs(y - y.mean()).argmax() + 1
    assert "as little as 67% (theta)" in found.verdict


def test_a_right_model_passes():
    found = ss.sample("normal_regression", regression(2000, lambda X: 1), **RUN).diagnose()
    assert found.information_p_value > 0.05
    assert found.coverage["coverage"].to_numpy() == pytest.approx(0.95, abs=0.012)
    assert found.near_normal
    assert "no gap" in str(found)


def test_the_worst_direction_names_its_parameter():
    data = regression(2000, lambda X: np.where(np.abs(X[:, 2]) > 1, 1.5, 1))
    fit = ss.sample("normal_regression", data | {"X": data["X"] * [1, 1e4, 1e-4]}, **RUN)
    found, estimate = fit.diagnose(), fit.estimate
    expected = np.linalg.eigvals(np.linalg.solve(estimate.curvature, estimate.score_variance))
    assert found.eigenvalues == pytest.approx(np.sort(expected.real)[::-1], rel=1e-4)
    assert found.made_of(0) == "beta[3]"
    assert found.coverage["coverage"].idxmin() == "beta[3]"


@pytest.mark.filterwarnings("ignore::sandwich_stan.SandwichWarning")
def test_clusters_and_weights_set_each_units_share():
    rng = np.random.default_rng(2)
    cluster, weights = np.arange(300) % 30, rng.uniform(1, 3, 300)
    y = rng.normal(size=30)[cluster] + rng.normal(size=300)
    labels = np.array([f"clinic {g}" for g in cluster])
    found = ss.sample("normal_location", {"y": y}, cluster=labels, weights=weights, **RUN).diagnose()
    totals = np.bincount(cluster, weights / weights.mean() * (y - np.average(y, weights=weights)))
    shares = found.influence[[f"clinic {g}" for g in range(30)]]
    assert shares.to_numpy() == pytest.approx(totals**2 / (totals**2).sum(), abs=1e-6)
    assert found.eigenvalues == pytest.approx([(totals**2).sum() / 300])


@pytest.mark.filterwarnings("ignore::sandwich_stan.SandwichWarning")
def test_a_strong_prior_breaks_the_normal_limit():
    data = regression(100, lambda X: 1) | {"beta_prior_sd": [10, 10, 0.1]}
    found = ss.sample("normal_regression", data, **RUN).diagnose()
    assert not found.normality.loc["beta[3]", "near_normal"]
    assert found.normality.loc["beta[3]", "shift"] < -2
    assert "not near the normal" in found.verdict


@pytest.mark.filterwarnings("ignore::sandwich_stan.SandwichWarning")
def test_separation_is_diagnosed_from_the_draws():
    x = np.linspace(-1, 1, 40)
    data = {"X": np.column_stack([np.ones(40), x]), "y": x > 0}
    found = ss.sample("logistic_regression", data, **RUN).diagnose()
    assert np.isnan(found.information_p_value)
    assert "no interior MLE" in str(found)


@pytest.mark.filterwarnings("ignore::sandwich_stan.SandwichWarning")
def test_a_parameter_that_only_the_prior_holds():
    data = regression(300, lambda X: 1)
    found = ss.sample("normal_regression", data | {"X": data["X"] * [1, 1, 0]}, **RUN).diagnose()
    assert found.eigenvalues[-1] == pytest.approx(0, abs=1e-6)
    assert found.made_of(-1) == "beta[3]"


def test_a_kinked_fit_takes_its_curvature_from_the_draws(programs):
    rng = np.random.default_rng(3)
    x = rng.normal(size=1500)
    data = {"N": 1500, "x": x, "y": 20 + x + rng.normal(size=1500), "form": 7}
    found = ss.sample(programs / "outcome_forms.stan", data, **RUN).diagnose()
    # A Laplace model of normal data has J / I = pi / 2 for the median, and pi / 2 - 1 for the scale.
    assert found.eigenvalues == pytest.approx([np.pi / 2, np.pi / 2, np.pi / 2 - 1], rel=0.25)
    assert "has kinks" in str(found)
