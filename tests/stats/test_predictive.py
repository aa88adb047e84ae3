import numpy as np
import pytest
from scipy import stats

from sandwich_stan.stats.predictive import LEVELS, covered, data_statistics, misses_level, two_sided_p_values


def test_counts_from_the_right_model_are_covered_at_the_level():
    y = np.arange(40)
    bounds = stats.poisson.cdf([y - 1, y], 1.3)
    assert stats.poisson.pmf(y, 1.3) @ covered(bounds, 0.8) == pytest.approx(0.8)


@pytest.mark.parametrize(("width", "fails"), [(0.94, True), (0.97, False), (1.03, False), (1.06, True)])
def test_the_same_error_in_width_fails_at_every_level(width, fails):
    levels = np.array(LEVELS)
    coverage = 2 * stats.norm.cdf(width * stats.norm.ppf((1 + levels) / 2)) - 1
    assert misses_level(coverage, levels, np.zeros(3)).tolist() == [fails] * 3
    assert not misses_level(coverage, levels, np.full(3, 0.01)).any()


def test_weighted_statistics_are_those_of_repeated_values():
    values, copies = np.array([0.0, 1, 7]), np.array([2, 3, 1])
    repeated = values.repeat(copies)
    expected = [repeated.mean(), repeated.std(), stats.skew(repeated), 0, 7, 1 / 3]
    assert data_statistics(values[None], copies)[0] == pytest.approx(expected)


def test_a_statistic_that_always_ties_is_no_surprise():
    replicated = np.column_stack([np.zeros(100), np.arange(100)])
    assert two_sided_p_values(np.array([0, 97.5]), replicated) == pytest.approx([1, 0.04])
