import numpy as np
import pytest
from arviz_stats.base import array_stats

from sandwich_stan.stats import convergence
from sandwich_stan.stats.convergence import ess_bulk, ess_tail, r_hat_and_ess


def r_hat(draws):
    return r_hat_and_ess(draws)[0]


def chains(number, length, seed):
    """Columns that are independent, sticky, antithetic, heavy-tailed, tied, and apart by chain."""
    rng = np.random.default_rng(seed)
    draws = rng.normal(size=(number, length, 6))
    for step in range(1, length):
        draws[:, step, 1:3] += [0.95, -0.6] * draws[:, step - 1, 1:3]
    draws[..., 3] = rng.standard_cauchy((number, length))
    draws[..., 4] = (3 * draws[..., 4]).round()
    draws[..., 5] += np.arange(number)[:, None]
    return draws


@pytest.mark.parametrize(("number", "length"), [(4, 1000), (2, 101), (3, 14), (2, 7)])
@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_arviz(number, length, seed):
    draws = chains(number, length, seed)
    axes = {"chain_axis": 0, "draw_axis": 1}
    np.testing.assert_allclose(r_hat(draws), array_stats.rhat(draws, **axes), rtol=1e-9)
    for bulk in (ess_bulk(draws), r_hat_and_ess(draws)[1]):
        np.testing.assert_allclose(bulk, array_stats.ess(draws, method="bulk", **axes), rtol=1e-9)


def test_tail_agrees_with_arviz():
    draws = chains(4, 500, 0)
    expected = array_stats.ess(draws, method="tail", prob=0.95, chain_axis=0, draw_axis=1)
    np.testing.assert_allclose(ess_tail(draws), expected, rtol=1e-9)


def test_one_chain_that_drifts_is_noticed():
    draws = np.random.default_rng(1).normal(size=(1, 1000, 2))
    draws[0, :, 1] += np.linspace(0, 3, 1000)
    steady, drifting = r_hat(draws)
    assert steady < 1.01 and drifting > 1.2


@pytest.mark.parametrize("statistic", [r_hat, ess_bulk, ess_tail])
def test_columns_that_cannot_be_judged_are_nan_and_leave_the_others_alone(statistic, monkeypatch):
    draws = chains(2, 100, 2)
    expected = statistic(draws)
    draws[..., 0], draws[1, 5, 2] = 1.0, np.nan
    expected[[0, 2]] = np.nan
    monkeypatch.setattr(convergence, "_BLOCK_VALUES", 400)
    np.testing.assert_allclose(statistic(draws), expected)
    assert np.isnan(statistic(draws[:, :3])).all()
