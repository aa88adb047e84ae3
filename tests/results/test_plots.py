import io

import arviz_plots
import numpy as np
import pandas as pd
import pytest
from matplotlib.path import Path as Outline
from matplotlib.text import Text

import sandwich_stan as ss
from sandwich_stan.errors import OptionError
from sandwich_stan.reporting.draw_plots import normal_ellipse
from sandwich_stan.results import plots
from sandwich_stan.results.coverage import CoverageStudy

pytestmark = pytest.mark.filterwarnings("ignore::sandwich_stan.errors.SandwichWarning")


def texts(figure):
    """Draw the figure, which fails on a label that Matplotlib takes for mathematics, and give its text."""
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return [text.get_text().replace(r"\$", "$") for text in figure.findobj(Text)]


def row_labels(axis):
    return [label.get_text() for label in axis.get_yticklabels()]


def test_intervals_are_drawn_in_their_true_proportion(fit):
    (axis,) = ss.plot_intervals(fit, prob=0.8).axes
    table = fit.summary(prob=0.8)
    ordinary, adjusted = (np.array(lines.get_segments())[..., 0] for lines in axis.collections[:2])
    assert [lines.get_label() for lines in axis.collections[:2]] == ["ordinary", "adjusted"]
    assert row_labels(axis) == list(table.index)
    np.testing.assert_allclose(np.ptp(adjusted, axis=1) / np.ptp(ordinary, axis=1), table["ratio"])
    np.testing.assert_allclose(np.ptp(np.hstack([ordinary, adjusted]), axis=1), 1)


def test_sixty_rows_do_not_overlap(fit):
    figure = ss.plot_intervals(fit, var_names=[f"mu[{k}]" for k in range(1, 61)])
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert len(boxes) == 60 and all(boxes[k].y0 > boxes[k + 1].y1 for k in range(59))


def test_every_result_has_an_interval_plot(result, estimate):
    assert result.draws.kind in texts(ss.plot_intervals(result))
    assert "sandwich" in texts(ss.plot_intervals(estimate))


def test_with_too_many_parameters_the_calibrated_ones_are_kept(multilevel, monkeypatch):
    monkeypatch.setattr(plots, "DEFAULT_INTERVALS", 5)
    (axis,) = ss.plot_intervals(multilevel).axes
    *calibrated, other = row_labels(axis)
    assert calibrated == ["beta[1]", "beta[2]", "sigma", "tau[1]"] and other.endswith("] *")
    assert "Showing 5 of 34" in axis.get_xlabel()


def test_pair_shows_both_clouds_and_their_ellipses(fit):
    figure = ss.plot_pair(fit, var_names=["sigma", "B[2, 3]"], labels={"sigma": r"$\nocommand$"})
    (axis,) = [axis for axis in figure.axes if axis.get_visible() and axis.get_ylabel()]
    assert axis.get_ylabel() == "B[2,3]" and r"$\nocommand$" in texts(figure)
    for adjusted, cloud, ellipse in zip((False, True), axis.collections[::-1], axis.lines, strict=True):
        points = np.column_stack(
            [fit.stan_variable("sigma", adjusted), fit.stan_variable("B", adjusted)[:, 1, 2]]
        )
        np.testing.assert_allclose(cloud.get_offsets(), points)
        assert Outline(ellipse.get_xydata()).contains_points(points).mean() == pytest.approx(0.95, abs=0.04)


@pytest.mark.parametrize("correlation", [-0.95, 0.0, 0.7])
def test_ellipse_holds_its_probability_at_any_scales(correlation):
    points = np.random.default_rng(0).multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 20000)
    scales = np.array([1e-9, 1e9])
    outline = normal_ellipse(points * scales, 0.8).T / scales
    assert Outline(outline).contains_points(points).mean() == pytest.approx(0.8, abs=0.01)


def test_spectrum_and_influence_show_the_diagnosis(fit):
    diagnosis = fit.diagnose()
    np.testing.assert_allclose(ss.plot_spectrum(fit).axes[0].lines[1].get_ydata(), diagnosis.eigenvalues)
    figure = ss.plot_influence(diagnosis, top=50)
    np.testing.assert_allclose([bar.get_width() for bar in figure.axes[0].containers[0]], diagnosis.influence)
    assert {"=1+1", r"$\nocommand$"} <= set(texts(figure))


def test_predictions_of_counts_are_shown_as_shares():
    y = np.random.default_rng(5).negative_binomial(1, 0.25, 300)
    counts = ss.sample(
        "poisson_regression", {"X": np.ones((300, 1)), "y": y}, chains=1, seed=1, show_progress=False
    )
    arviz_plots.plot_ppc_rootogram(counts.to_arviz(), var_names="y", backend="matplotlib")
    *replicates, observed = ss.plot_predictions(counts).axes[0].lines
    assert tuple(observed.get_xydata()[0]) == (0, np.mean(y == 0))
    assert np.mean([line.get_ydata()[0] for line in replicates]) == pytest.approx(
        np.exp(-y.mean()), abs=0.015
    )


def test_comparison_shows_each_difference_with_its_own_error():
    table = pd.DataFrame(
        {"elpd_diff": [-9.0, 0.0], "dse": [2.0, 0.0], "se": 50.0}, index=[r"$\no$ <script>", "=1+1"]
    )
    figure = ss.plot_comparison(table)
    assert {r"$\no$ <script>", "=1+1"} <= set(texts(figure))
    assert [-13, -5] in [list(line.get_xdata()) for line in figure.axes[0].lines]


def test_coverage_shows_each_method():
    # The three methods miss the truth, 0, in 4, 2 and 1 of ten replications.
    intervals = np.tile(np.array([-1.0, 0, 1])[:, None], (10, 3, 1, 2))
    intervals[:4, 0] += 5
    intervals[:2, 1] += 5
    intervals[:1, 2] += 5
    truth = pd.DataFrame({"value": 0.0, "se": 0.0}, index=["b[1]", "sigma"])
    study = CoverageStudy(
        program="p", truth=truth, intervals=intervals, prob=0.9, seed=1, failures={}, warned=0
    )
    (axis,) = ss.plot_coverage(study, var_names="b").axes
    drawn = {bars.get_label(): list(bars.lines[0].get_xdata()) for bars in axis.containers}
    assert drawn == {"unadjusted": [0.6], "textbook": [0.8], "default": [0.9]}
    assert row_labels(ss.plot_coverage(study).axes[0]) == ["b[1]", "sigma"]


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda fit: ss.plot_intervals(fit.summary()), "given a DataFrame"),
        (lambda fit: ss.plot_intervals(fit, "B[0,1]"), "count from 1"),
        (lambda fit: ss.plot_pair(fit, "mu"), "300 values, but this plot can show 10"),
        (lambda fit: ss.plot_pair(fit, "sigma"), "two parameters"),
        (lambda fit: ss.plot_spectrum(fit.estimate), "given a SandwichEstimate"),
        (lambda fit: ss.plot_influence(fit, top=0), "top is 0"),
        (lambda fit: ss.plot_comparison({"a": fit}), "ss.compare's table"),
        (lambda fit: ss.plot_coverage(fit), "ss.coverage"),
    ],
)
def test_what_cannot_be_plotted_is_refused(fit, plot, message):
    with pytest.raises(OptionError, match=message):
        plot(fit)
