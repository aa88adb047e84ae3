"""Comparing and checking predictions work in blocks, whose size changes no result."""

import tracemalloc
from dataclasses import replace

import arviz_stats
import numpy as np
import pandas as pd
import pytest

import sandwich_stan as ss
from sandwich_stan.workflow.checks import held_out, spill


def counts(rows):
    rng = np.random.default_rng(rows)
    X = np.column_stack([np.ones(rows), rng.normal(size=rows)])
    return {"X": X, "y": rng.poisson(np.exp(X @ [0.7, 0.3])), "clinic": rng.integers(rows // 4, size=rows)}


def check_new_data(fit):
    return fit.check_predictions(new_data=counts(fit.record.rows + 1))


def compare(fit):
    return ss.compare({"only": fit})


def check(fit):
    return fit.check_predictions()


@pytest.mark.parametrize("options", [{}, {"cluster": "clinic"}])
def test_the_size_of_a_block_changes_nothing(options, monkeypatch):
    fit = ss.sample("poisson_regression", counts(200), **options, chains=2, iter_sampling=333, seed=1)
    whole = [work(replace(fit)) for work in (compare, check, check_new_data)]
    monkeypatch.setattr(spill, "BLOCK_NUMBERS", 4_700)
    pd.testing.assert_frame_equal(compare(replace(fit)), whole[0], rtol=1e-10)
    for found, expected in zip((check(replace(fit)), check_new_data(fit)), whole[1:], strict=True):
        np.testing.assert_allclose(found.pit, expected.pit, atol=1e-12)
        np.testing.assert_array_equal(found.replicates, expected.replicates)
        pd.testing.assert_frame_equal(found.statistics, expected.statistics, rtol=1e-10)
        assert found.log_score == pytest.approx(expected.log_score, rel=1e-12)


def test_a_comparison_takes_its_scores_from_an_earlier_check(monkeypatch):
    fit = ss.sample("poisson_regression", counts(200), chains=2, seed=1)
    alone = compare(replace(fit))
    check(fit)
    monkeypatch.delattr(held_out, "importance_sample")
    pd.testing.assert_frame_equal(compare(fit), alone, check_exact=True)


@pytest.fixture(scope="module")
def fits():
    return {rows: ss.sample("poisson_regression", counts(rows), chains=2, seed=1) for rows in (500, 5_000)}


@pytest.mark.parametrize("work", [compare, check, check_new_data])
def test_no_call_holds_every_draws_terms(fits, work, monkeypatch):
    monkeypatch.setattr(spill, "BLOCK_NUMBERS", 100_000)
    work(replace(fits[500]))  # So that imports are not counted.
    peaks = {}
    for rows, fit in fits.items():
        tracemalloc.start()
        try:
            work(replace(fit))
            peaks[rows] = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    # The terms would take 8 bytes for each row and draw, and the replicates' signs 1.
    assert peaks[5_000] - peaks[500] < 1 * 4_500 * 2_000
    assert peaks[5_000] < 12 * peaks[500]


def test_thousands_of_units_are_all_smoothed_as_arviz_would(fits):
    ours, theirs = fits[5_000].assess(), arviz_stats.loo(fits[5_000].to_arviz(adjusted=False), pointwise=True)
    np.testing.assert_allclose(ours.elpd, theirs.elpd_i, atol=1e-10)
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k, atol=1e-7)
