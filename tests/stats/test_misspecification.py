import numpy as np
import pytest
from scipy import stats

from sandwich_stan.stats.derivatives import slopes
from sandwich_stan.stats.design import build_design
from sandwich_stan.stats.information_test import has_enough_units, information_test
from sandwich_stan.stats.misspecification import (
    departures,
    ellipsoid_coverage,
    interval_coverage,
    is_near_normal,
    spectrum,
)
from sandwich_stan.stats.quadratic_forms import chi_square_sum_tail


@pytest.mark.parametrize("size", [1, 2, 7, 400])
@pytest.mark.parametrize("tail", [0.999, 0.5, 0.05, 1e-6])
def test_equal_weights_give_a_chi_square(size, tail):
    value = 3 * stats.chi2.isf(tail, size)
    assert chi_square_sum_tail(np.full(size, 3.0), value) == pytest.approx(tail, rel=1e-5)


def test_weights_in_pairs_give_a_sum_of_exponentials():
    a, b, value = 5.0, 0.01, 12.0
    exact = (a * np.exp(-value / (2 * a)) - b * np.exp(-value / (2 * b))) / (a - b)
    assert chi_square_sum_tail(np.array([a, a, b, b, 0.0]), value) == pytest.approx(exact, rel=1e-6)


def test_twice_the_assumed_sd_covers_two_thirds():
    assert interval_coverage(np.array([1.0, 2.0]), 0.95) == pytest.approx([0.95, 0.6729], abs=1e-4)
    assert ellipsoid_coverage(np.array([4.0]), 0.95) == pytest.approx(0.6729, abs=1e-4)


def test_the_spectrum_does_not_depend_on_units():
    rng = np.random.default_rng(1)
    basis, half = rng.normal(size=(2, 3, 3))
    values, loadings = spectrum(basis, half @ half.T)
    rescaled = spectrum(np.diag([1e6, 1, 1e-4]) @ basis, half @ half.T)
    assert values == pytest.approx(np.linalg.svd(half, compute_uv=False) ** 2)
    assert rescaled[1] == pytest.approx(loadings)


def test_each_departure_from_the_normal_is_seen():
    rng = np.random.default_rng(2)
    draws = rng.normal(size=(4000, 4)) * [1, 1, 1.5, 1] + [0, 1, 0, 0]
    draws[:, 3] = rng.exponential(size=4000) - 1
    found = departures(draws, np.zeros(4), np.eye(4))
    assert is_near_normal(*found[:3], np.full(4, 4000)).tolist() == [True, False, False, False]


def p_value(model, **options):
    design = build_design(len(model.y), **options)
    mle = model.optimum(design, prior=False)
    scores = slopes(model.terms, mle.point, mle.basis)
    return information_test(model.terms, mle.point, mle.basis, scores, design, np.random.default_rng(0))


def counts(rng, rows, frailty=1.0):
    x = np.column_stack([np.ones(rows), rng.normal(size=rows)])
    return x, rng.poisson(np.exp(x @ [0.7, 0.3]) * frailty)


def test_the_information_test_holds_its_level_and_finds_overdispersion(regression):
    rng = np.random.default_rng(3)
    right = np.array([p_value(regression("poisson", *counts(rng, 200))) for _ in range(200)])
    wrong = np.array(
        [p_value(regression("poisson", *counts(rng, 200, rng.gamma(2, 0.5, 200)))) for _ in range(30)]
    )
    assert 0.015 <= (right < 0.05).mean() <= 0.11
    assert 0.4 < right.mean() < 0.6
    assert (wrong < 0.05).mean() > 0.9


def test_the_information_test_takes_the_designs_unit(regression):
    rng = np.random.default_rng(4)
    cluster = np.repeat(np.arange(150), 10)
    y = (rng.normal(size=150)[cluster] + rng.normal(size=1500)) / np.sqrt(2)
    model = regression("normal", np.ones((1500, 1)), y)
    assert p_value(model, cluster=cluster) < 0.005
    assert p_value(model, lags=15) < 0.005
    assert p_value(model, cluster=rng.permutation(cluster)) > 0.05


def test_the_information_test_needs_units():
    assert not has_enough_units(build_design(1000, cluster=np.arange(1000) % 12), 2)
    assert not has_enough_units(build_design(50), 20)
    assert has_enough_units(build_design(5, frequency=np.full(5, 40)), 2)
