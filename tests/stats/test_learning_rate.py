import numpy as np
import pytest

from sandwich_stan.stats.learning_rate import direction_rate, search_rates, trace_rate


def test_rates_on_a_diagonal_problem():
    covariance, sandwich = np.diag([1e-8, 1e8]), np.diag([1e-8, 7e8])
    assert trace_rate(covariance, sandwich) == pytest.approx(1 / 4)
    assert direction_rate(covariance, sandwich, np.array([0.0, 3.0])) == pytest.approx(1 / 7)


@pytest.mark.parametrize("best", [2.0**-9, 2.0**-4, 1.0, 8.0])
def test_the_search_finds_the_best_power_of_two(best):
    scores = search_rates(lambda eta: -(np.log(eta / best) ** 2), 1e-4)
    assert max(scores, key=scores.get) == best
    assert len(scores) < 12
