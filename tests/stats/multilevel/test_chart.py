import numpy as np
import pytest

from sandwich_stan.errors import EstimationError
from sandwich_stan.stats.multilevel.chart import Chart, Roles

NONE = np.zeros(0, dtype=np.int64)


def ridge(rng, count=2000):
    """Draws of (mu, log tau, z), where the data pin mu + tau z to 1."""
    mu, log_tau = rng.normal(0, 0.2, count), rng.normal(0, 0.15, count)
    return np.column_stack([mu, log_tau, (rng.normal(1, 0.002, count) - mu) / np.exp(log_tau)])


def test_followers_stay_on_a_curved_ridge():
    draws = ridge(np.random.default_rng(0))
    errors = []
    for scales in (np.array([1]), NONE):
        chart = Chart(draws, Roles(np.arange(2), NONE, NONE, scales))
        moved = chart.move(draws, 0.4 * chart.whiten(draws), chart.followers(draws))
        assert moved[:, :2].std(axis=0) == pytest.approx(1.4 * draws[:, :2].std(axis=0))
        errors.append((moved[:, 0] + np.exp(moved[:, 1]) * moved[:, 2]).std())
    curved, straight = errors
    assert curved < straight / 5


def test_a_shift_changes_the_whitened_coordinates_by_just_that():
    rng = np.random.default_rng(1)
    draws = ridge(rng)
    chart = Chart(draws, Roles(np.array([0]), np.array([2]), np.array([1]), np.array([1])))
    shifts = rng.normal(size=(len(draws), 2))
    moved = chart.move(draws, shifts, chart.followers(draws))
    np.testing.assert_allclose(np.cov(chart.whiten(draws).T), np.eye(2), atol=1e-8)
    np.testing.assert_allclose(chart.whiten(moved) - chart.whiten(draws), shifts, atol=1e-8)


def test_stuck_chains_are_refused():
    draws = ridge(np.random.default_rng(2))
    draws[:, 1] = 0.5
    with pytest.raises(EstimationError, match="stuck"):
        Chart(draws, Roles(np.arange(2), NONE, NONE, NONE))
