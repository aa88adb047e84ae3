import numpy as np
import pytest
from arviz_stats.base import array_stats

from sandwich_stan.stats.pareto import smoothed_log_weights


@pytest.mark.parametrize("draws", [100, 230, 1001, 4000])
@pytest.mark.parametrize("efficiency", [0.03, 1.0, 2.5])
def test_weights_and_shapes_are_those_of_arviz(draws, efficiency):
    rng = np.random.default_rng(draws)
    noise = np.vstack(
        [rng.normal(size=(20, draws)), -rng.exponential(size=(20, draws)), rng.random((20, draws))]
    )
    removed = noise * 10 ** rng.uniform(-3, 1, (60, 1)) - 50
    expected = array_stats.psislw(removed, r_eff=efficiency)
    for ours, theirs in zip(smoothed_log_weights(removed, efficiency), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-8)


def test_the_shape_is_that_of_pareto_weights():
    shapes = np.array([0.2, 0.5, 0.9])
    removed = -shapes[:, None] * np.random.default_rng(0).exponential(size=(3, 200_000))
    np.testing.assert_allclose(smoothed_log_weights(removed, 1.0)[1], shapes, atol=0.1)


def test_a_draw_that_a_unit_rules_out_marks_it_as_failed():
    removed = np.random.default_rng(0).normal(size=(3, 400))
    removed[0, 7], removed[1, 7] = -np.inf, np.nan
    assert np.isinf(smoothed_log_weights(removed, 1.0)[1]).tolist() == [True, True, False]


def test_a_constant_term_has_equal_weights():
    log_weights, pareto_k = smoothed_log_weights(np.vstack([np.zeros(400), np.linspace(0, 1, 400)]), 1.0)
    assert np.exp(log_weights[0]) == pytest.approx(1 / 400)
    assert pareto_k[0] == 0
    assert log_weights[1, 0] > log_weights[1, -1]


def test_a_chain_stuck_where_a_unit_fits_worst_marks_it_as_failed():
    removed = np.random.default_rng(0).normal(size=(1, 2000))
    removed[0, :40] = -9
    assert smoothed_log_weights(removed, 1.0)[1].tolist() == [np.inf]
