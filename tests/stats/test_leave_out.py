import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

from sandwich_stan.stats.derivatives import slopes
from sandwich_stan.stats.design import build_design
from sandwich_stan.stats.learning_rate import direction_rate, search_rates, trace_rate
from sandwich_stan.stats.leave_out import Scoring, arviz_error_factor, smoothed_log_weights
from sandwich_stan.stats.normalisation import total_mass
from sandwich_stan.stats.predictive import LEVELS, covered, data_statistics, misses_level, two_sided_p_values
from sandwich_stan.stats.vuong import vuong_test

EVERY = slice(None)


def psis_scores(scoring, terms, power=1.0):
    totals = scoring.totals(terms)
    return scoring.scores(totals, EVERY, smoothed_log_weights(scoring.removed(totals, EVERY, power), 1.0)[0])


@pytest.mark.parametrize("power", [1.0, 0.3])
def test_weighted_tempered_scores_match_the_conjugate_normal(power):
    rng = np.random.default_rng(1)
    y = rng.normal(size=30)
    design = build_design(30, weights=rng.uniform(0.5, 2, 30))
    w = design.weights
    draws = rng.normal(w @ y / 30, (power * 30) ** -0.5, size=(20_000, 1))
    exact = stats.norm.logpdf(y, (w @ y - w * y) / (30 - w), np.sqrt(1 + 1 / (power * (30 - w))))
    assert psis_scores(Scoring.of(design), stats.norm.logpdf(y, draws), power) == pytest.approx(
        w * exact, abs=0.02
    )


def test_counted_rows_score_as_their_copies_do():
    rng = np.random.default_rng(2)
    copies = np.array([3, 1, 5, 0])
    terms = stats.norm.logpdf(rng.normal(size=4), rng.normal(0, 0.3, size=(1000, 1)))
    counted, expanded = Scoring.of(build_design(4, frequency=copies)), Scoring.of(build_design(9))
    few, many = psis_scores(counted, terms * copies), psis_scores(expanded, terms.repeat(copies, axis=1))
    assert few.sum() == pytest.approx(many.sum())
    assert counted.variance(few) == pytest.approx(expanded.variance(many))


def test_the_variance_is_that_of_unequal_clusters_totals():
    rng = np.random.default_rng(3)
    cluster, values = rng.permutation(np.repeat(np.arange(6), np.arange(1, 7))), rng.normal(-2, 1, 21)
    variance = Scoring.of(build_design(21, cluster=cluster)).variance(values)
    assert variance == pytest.approx(6 * np.bincount(cluster, values).var())


def test_the_standard_error_is_that_of_the_installed_arviz():
    scores = np.arange(5.0)
    ours = arviz_error_factor(5) * np.sqrt(Scoring.of(build_design(5)).variance(scores))
    assert ours == pytest.approx(array_stats.loo_summary(scores, scores)[1])


def test_a_constant_term_has_equal_weights():
    log_weights, pareto_k = smoothed_log_weights(np.vstack([np.zeros(400), np.linspace(0, 1, 400)]), 1.0)
    assert np.exp(log_weights[0]) == pytest.approx(1 / 400)
    assert pareto_k[0] == 0
    assert log_weights[1, 0] > log_weights[1, -1]


def vuong(one, other):
    design, parts = build_design(len(one.y)), []
    for model in (one, other):
        mle = model.optimum(design, prior=False)
        parts.append((model.terms(mle.point[None])[0], slopes(model.terms, mle.point, mle.basis)))
    return vuong_test(parts[0][0] - parts[1][0], parts[0][1], parts[1][1], Scoring.of(design))


def test_vuongs_test_tells_nested_from_distinct_models(regression):
    rng = np.random.default_rng(4)
    nested, rivals, better = [], [], []
    for _ in range(150):
        x = np.column_stack([np.ones(300), rng.normal(size=(300, 4))])
        y = x[:, 1] + x[:, 2] + 2 * rng.normal(size=300)
        fit = {
            key: regression("squared", x[:, [int(j) for j in key]], y) for key in ("01", "02", "012", "01234")
        }
        nested.append(vuong(fit["01234"], fit["012"]))
        rivals.append(vuong(fit["01"], fit["02"]))
        better.append(vuong(fit["012"], fit["01"]))
    (nested_distinct, nested_test), (rivals_distinct, rivals_test), (_, power) = (
        (np.array(p_values) < 0.05).mean(axis=0) for p_values in (nested, rivals, better)
    )
    assert 0.01 < nested_distinct < 0.1
    assert nested_test < 0.02
    assert rivals_distinct == 1
    assert 0.01 < rivals_test < 0.1
    assert power > 0.95
    assert vuong(fit["01"], fit["01"]) == (1, 1)


def test_rates_on_a_diagonal_problem():
    covariance, sandwich = np.diag([1e-8, 1e8]), np.diag([1e-8, 7e8])
    assert trace_rate(covariance, sandwich) == pytest.approx(1 / 4)
    assert direction_rate(covariance, sandwich, np.array([0.0, 3.0])) == pytest.approx(1 / 7)


@pytest.mark.parametrize("best", [2.0**-9, 2.0**-4, 1.0, 8.0])
def test_the_search_finds_the_best_power_of_two(best):
    scores = search_rates(lambda eta: -(np.log(eta / best) ** 2), 1e-4)
    assert max(scores, key=scores.get) == best
    assert len(scores) < 12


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


@pytest.mark.parametrize(
    ("density", "at", "scale"),
    [
        (stats.norm(5, 0.01), 5.02, 5),
        (stats.lognorm(1.5), 10, 9),
        (stats.gamma(0.5), 0.3, 1),
        (stats.t(1), 1, 5),
    ],
)
def test_densities_integrate_to_one(density, at, scale):
    assert total_mass(density.logpdf, at, scale) == pytest.approx(1, abs=0.005)
