import datetime

import numpy as np
import pandas as pd
import pytest

from sandwich_stan.errors import OptionError
from sandwich_stan.stats.design import build_design

TICKS = np.array([9, 0, 1, 2, 2, 5, 6, 10, 11, 30, 31, 1])
VALUES = np.random.default_rng(0).normal(size=(12, 2))
MONTHS = pd.period_range("2019-11", periods=40, freq="M")
LEVELS = [f"wave {i}" for i in range(40)]


def bartlett(ticks, lags):
    return np.maximum(1 - np.abs(ticks[:, None] - ticks) / (lags + 1), 0)


@pytest.mark.parametrize(
    "time",
    [
        TICKS,
        list(1990.0 + 5 * TICKS),
        np.round(2000 + TICKS / 12, 3),
        TICKS.astype(str),
        pd.Categorical(TICKS),
        MONTHS[TICKS],
        MONTHS[TICKS].to_timestamp(),
        MONTHS[TICKS].to_timestamp(how="end").normalize(),
        [str(day.date()) for day in MONTHS[TICKS].to_timestamp()],
        [datetime.date(2024, 2, 25) + datetime.timedelta(weeks=int(t)) for t in TICKS],
        pd.date_range("2024-03-25", periods=40, freq="D", tz="Europe/Paris")[TICKS],
        pd.date_range("2024-03-30 20:00", periods=40, freq="h", tz="Europe/Paris")[TICKS],
        pd.date_range("2001-01-01", periods=40, freq="YS").to_numpy()[TICKS],
        pd.to_timedelta(TICKS, unit="min"),
        pd.Series(pd.Categorical.from_codes(TICKS, LEVELS, ordered=True), index=np.arange(12)[::-1]),
    ],
)
def test_periods_are_ordered_by_value_and_gaps_count_as_lags(time):
    design = build_design(12, time=time, lags=3)
    np.testing.assert_allclose(design.outer_sum(VALUES), VALUES.T @ bartlett(TICKS, 3) @ VALUES)
    assert "10 periods" in design.description


def test_three_clusterings_count_each_pair_that_shares_a_cluster_once():
    ways = np.random.default_rng(1).integers(0, 4, (3, 12))
    linked = (ways[:, :, None] == ways[:, None, :]).any(axis=0)
    design = build_design(12, {"a": ways[0], "b": ways[1].tolist()}, cluster=["a", "b", ways[2]])
    np.testing.assert_allclose(design.outer_sum(VALUES), VALUES.T @ linked @ VALUES)


def test_cluster_labels_of_any_type_with_unused_levels():
    text = [LEVELS[t] for t in TICKS]
    for labels in (TICKS, text, pd.Categorical(text, LEVELS), MONTHS[TICKS].to_timestamp(), [TICKS]):
        design = build_design(12, cluster=labels)
        np.testing.assert_allclose(design.outer_sum(VALUES), VALUES.T @ bartlett(TICKS, 0) @ VALUES)
        assert (design.units, design.degrees_of_freedom) == (10, 9)
    assert build_design(12, {"wave": text}, cluster="wave").unit_name(0) == "wave 'wave 9'"


def test_variance_of_a_total():
    values, counts = VALUES[:, 0], np.arange(12) % 4
    assert build_design(12).variance_of_total(values) == pytest.approx(12 * values.var())
    counted = build_design(12, frequency=counts).variance_of_total(values * counts)
    assert counted == pytest.approx(counts.sum() * values.repeat(counts).var())
    assert build_design(12, weights=counts).variance_of_total(np.full(12, 7.0)) == pytest.approx(0)


@pytest.mark.parametrize(
    "options", [{}, {"cluster": np.arange(240) // 3}, {"lags": 3}, {"strata": np.arange(240) // 6}]
)
def test_bootstrap_weights_vary_as_the_design_says(options):
    rng = np.random.default_rng(2)
    design = build_design(240, weights=rng.uniform(1, 3, 240), **options)
    values = np.convolve(rng.normal(size=242), np.ones(3), "valid")
    totals = [design.draw_weights(rng) @ values for _ in range(4000)]
    assert np.var(totals) == pytest.approx(design.variance_of_total(values), rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "clinic"}, "not a key"),
        ({"cluster": np.arange(11)}, "11 values.*12 rows"),
        ({"cluster": [*"aabbccddee", None, "f"]}, "missing for 1 of 12 rows, first at position 11"),
        ({"cluster": np.ones(12)}, "one cluster"),
        ({"cluster": np.ones((12, 2))}, "not one-dimensional"),
        ({"cluster": 3}, "is a int"),
        ({"weights": np.arange(12) - 1.0}, "-1 in row 1"),
        ({"weights": [1.0] * 11 + [np.nan]}, "missing"),
        ({"weights": np.zeros(12)}, "zero in every row"),
        ({"weights": list("abcdefghijkl")}, "one number a row"),
        ({"frequency": np.full(12, 1.5)}, "must be whole"),
        ({"frequency": TICKS, "weights": TICKS}, "cannot be combined"),
        ({"frequency": TICKS, "lags": 1}, "needs time"),
        ({"strata": ["a"] * 11 + ["b"]}, "Stratum 'b'.*one sampling unit"),
        ({"strata": TICKS > 3, "cluster": [TICKS, TICKS % 2]}, "multiway"),
        ({"strata": TICKS > 3, "lags": 1}, "cannot be combined"),
        ({"cluster": TICKS, "lags": 1}, "cannot be combined"),
        ({"time": TICKS}, "time needs lags"),
        ({"lags": -1}, "whole number"),
        ({"lags": True}, "whole number"),
        ({"lags": 12}, "only 12 periods"),
        ({"lags": 1, "time": ["Jan", "Feb", "Mar"] * 4}, "no order in time"),
        ({"lags": 1, "time": VALUES[:, 0]}, "evenly spaced"),
        ({"lags": 1, "time": np.ones(12)}, "several periods"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(OptionError, match=message):
        build_design(12, {"y": VALUES}, **options)


@pytest.mark.parametrize("lags", [4, "auto"])
@pytest.mark.parametrize("form", ["dates", "days", "decimals"])
def test_stray_times_leave_the_period_as_it_is(lags, form):
    days = 7 * np.arange(120) - np.isin(np.arange(120), (14, 51))
    years = np.append(np.arange(119), 117.75)
    time = {"dates": np.datetime64("2020-01-03") + days, "days": days, "decimals": years}[form]
    values = np.random.default_rng(0).normal(size=120).cumsum()
    even = np.round(years) if form == "decimals" else None
    dated, plain = (build_design(120, time=given, lags=lags) for given in (time, even))
    assert dated.variance_of_total(values) == pytest.approx(plain.variance_of_total(values))
    assert dated.degrees_of_freedom == plain.degrees_of_freedom


def test_labels_in_any_byte_order_but_not_ragged():
    assert build_design(12, cluster=(np.arange(12) // 3).astype(">i4")).units == 4
    with pytest.raises(OptionError, match="not one-dimensional"):
        build_design(12, cluster=[1] + [[2]] * 11)


@pytest.mark.parametrize("option", ["weights", "frequency"])
@pytest.mark.parametrize("order", [1, -1])
def test_units_are_counted_in_the_clustering_with_fewest_that_carry_weight(option, order):
    firm, year = np.divmod(np.arange(120), 10)
    design = build_design(120, cluster=[firm, year][::order], **{option: 1.0 * (firm < 4)})
    assert (design.free_units, design.degrees_of_freedom) == (4, 3)


def test_clusters_and_periods_that_are_counted_no_times_add_no_degrees_of_freedom():
    group = np.arange(120) // 4
    for option, rest in (("cluster", {}), ("time", {"lags": 2})):
        counted = build_design(120, frequency=2 * (group < 12), **{option: group}, **rest)
        kept = build_design(48, **{option: group[:48]}, **rest)
        assert counted.degrees_of_freedom == pytest.approx(kept.degrees_of_freedom)
        assert counted.free_units == kept.free_units == 12


@pytest.mark.parametrize("keys", [True, False])
def test_the_order_of_equally_coarse_clusterings_changes_nothing(keys):
    data = dict(zip(("firm", "year"), np.divmod(np.arange(100), 10), strict=True))
    ways = list(data if keys else data.values())
    one, other = (build_design(100, data, cluster=given) for given in (ways, ways[::-1]))
    assert one.description == other.description
    np.testing.assert_array_equal(one.unit_of_row, other.unit_of_row)
    np.testing.assert_array_equal(*(x.draw_weights(np.random.default_rng(0)) for x in (one, other)))
