import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

from sandwich_stan.stats.design import build_design
from sandwich_stan.stats.leave_out import Scoring, arviz_error_factor
from sandwich_stan.stats.pareto import smoothed_log_weights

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
