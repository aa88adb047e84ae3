"""Plots of diagnoses, predictive checks, comparisons and coverage studies."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from sandwich_stan.reporting.figures import (
    ADJUSTED,
    FAINT,
    NEUTRAL,
    ORDINARY,
    ROW_INCHES,
    canvas,
    label_rows,
    plain,
)

_PIT_BINS = 10
_MOST_REPLICATES = 30
_METHOD_STYLES = ((ORDINARY, "o"), (NEUTRAL, "s"), (ADJUSTED, "D"))
# An eigenvalue of 0 has no place on a log axis, so none is drawn below this share of the largest.
_SMALLEST_EIGENVALUE = 1e-6


def spectrum_figure(eigenvalues: np.ndarray, largest: str, smallest: str) -> Figure:
    """Eigenvalues, largest first, with the names of the parameters behind the two extremes."""
    values = eigenvalues.clip(_SMALLEST_EIGENVALUE * max(eigenvalues.max(), 1))
    ranks = np.arange(1, len(values) + 1)
    figure, (axis,) = canvas(7, 3.8)
    axis.axhline(1, color="black", linewidth=1, label="a right model")
    axis.vlines(ranks, 1, values, color=ADJUSTED, linewidth=1, alpha=0.5)
    axis.plot(ranks, values, "o", color=ADJUSTED, markersize=6 if len(values) < 30 else 4)
    axis.plot(1, values[0], "^", color=ORDINARY, markersize=9, label=f"mostly {plain(largest, 60)}")
    if len(values) > 1:
        axis.plot(
            ranks[-1], values[-1], "v", color=ORDINARY, markersize=9, label=f"mostly {plain(smallest, 60)}"
        )
    axis.set(
        yscale="log",
        ylim=(min(values.min(), 1) / 1.5, max(values.max(), 1) * 1.5),
        xlim=(0.5, len(values) + 0.5),
        xlabel="Direction, by size",
        ylabel="Sandwich over ordinary variance",
    )
    low, high = axis.get_ylim()
    steps = (1, 1.5, 2, 3, 5, 7) if high / low < 12 else (1, 2, 5) if high / low < 1000 else (1,)
    axis.yaxis.set_major_locator(LogLocator(subs=steps))
    axis.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.yaxis.set_minor_formatter(NullFormatter())
    axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axis.set_title(r"Eigenvalues of $I^{-1}J$", loc="left")
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize="small")
    return figure


def influence_figure(shares: pd.Series, top: int) -> Figure:
    """`shares` is each unit's share of tr(I^-1 J), by label, largest first."""
    shown, count = shares.head(top), len(shares)
    figure, (bars, curve) = canvas(8, max(3.2, 1.1 + 0.8 * ROW_INCHES * len(shown)), 2, width_ratios=(4, 3))
    label_rows(bars, shown.index)
    bars.set_ylabel(plain(shares.index.name or "unit"))
    bars.barh(range(len(shown)), shown.to_numpy(), color=ADJUSTED, height=0.62)
    bars.axvline(1 / count, color="black", linewidth=1, linestyle="--")
    bars.xaxis.set_major_locator(MaxNLocator(5, steps=(1, 2, 5, 10)))
    bars.xaxis.set_major_formatter(PercentFormatter(1))
    bars.set_xlabel("Share of J (dashed: equal shares)")
    bars.set_title(f"The {len(shown)} largest of {count:,} units", loc="left")

    totals = np.concatenate([[0], shares.cumsum()])
    steps = np.unique(np.geomspace(1, count + 1, 400).round().astype(int)) - 1
    curve.plot(steps / count, totals[steps], color=ADJUSTED, linewidth=2)
    curve.plot([0, 1], [0, 1], color="black", linewidth=1, linestyle="--")
    curve.xaxis.set_major_formatter(PercentFormatter(1))
    curve.yaxis.set_major_formatter(PercentFormatter(1))
    curve.set(xlabel="Units, largest first", ylabel="Running share of J")
    curve.set_title("All units", loc="left")
    return figure


def predictions_figure(
    observed: np.ndarray, replicates: np.ndarray, pit: np.ndarray, coverage: pd.DataFrame, *, discrete: bool
) -> Figure:
    """Replicated data sets (k, m) against the data (m,), and the out-of-sample PIT values and coverage."""
    figure, (data, ranks, levels) = canvas(9.5, 3.5, 3, width_ratios=(4, 3, 3))
    _draw_replicates(data, observed, replicates[:_MOST_REPLICATES], discrete=discrete)

    pit = pit[np.isfinite(pit)]
    noise = 2 * np.sqrt((_PIT_BINS - 1) / max(len(pit), 1))
    ranks.hist(pit, bins=_PIT_BINS, range=(0, 1), density=True, color=ADJUSTED, alpha=0.6, edgecolor="white")
    for level in (max(1 - noise, 0), 1 + noise):
        ranks.axhline(level, color="black", linewidth=1, linestyle=":")
    ranks.axhline(1, color="black", linewidth=1)
    ranks.set(xlabel="Out-of-sample PIT value", ylabel="Density")
    ranks.set_title("Flat if calibrated", loc="left")

    levels.plot([0, 1], [0, 1], color="black", linewidth=1)
    levels.errorbar(coverage["nominal"], coverage["observed"], 2 * coverage["se"], fmt="o", color=ADJUSTED)
    start = max(0.0, min(coverage["nominal"].min(), (coverage["observed"] - 2 * coverage["se"]).min()) - 0.1)
    levels.set(xlim=(start, 1.01), ylim=(start, 1.01), xlabel="Nominal level", ylabel="Outcomes inside")
    levels.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    levels.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    levels.set_title("Predictive intervals", loc="left")
    return figure


def _draw_replicates(axis: Axes, observed: np.ndarray, replicates: np.ndarray, *, discrete: bool) -> None:
    """Densities by ArviZ. Counts get frequencies instead, since a density hides an excess of zeros."""
    if discrete:
        low, high = np.quantile(observed, [0.0, 0.99], method="nearest")
        width = max(1, int(np.ceil((high - low) / 40)))
        edges = np.arange(low, max(high, low + 1) + width + 1, width) - 0.5
        centres = (edges[:-1] + edges[1:]) / 2
        for values in replicates:
            axis.plot(centres, np.histogram(values, edges)[0] / len(values), color=ORDINARY, alpha=0.3)
        axis.plot(
            centres, np.histogram(observed, edges)[0] / len(observed), "o-", color="black", markersize=3
        )
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        from arviz_stats.base import array_stats

        for values, style in [*((row, (ORDINARY, 0.3)) for row in replicates), (observed, ("black", 1.0))]:
            grid, density, _ = array_stats.kde(values[np.isfinite(values)])
            axis.plot(grid, density, color=style[0], alpha=style[1])
        low, high = observed.min(), observed.max()
        axis.set_xlim(np.clip(axis.get_xlim(), low - (high - low) / 2, high + (high - low) / 2).tolist())
    axis.set(xlabel="Outcome", ylabel="Share" if discrete else "Density", ylim=(0, None))
    axis.set_title("Data and replicates", loc="left")
    handles = [
        Line2D([], [], color="black", label="observed"),
        Line2D([], [], color=ORDINARY, label="replicated"),
    ]
    axis.legend(handles=handles, frameon=False, fontsize="small")


def comparison_figure(table: pd.DataFrame) -> Figure:
    """ArviZ's plot, of each model's difference from the best and that difference's own standard error."""
    import arviz_plots

    differences = pd.DataFrame({"elpd": table["elpd_diff"], "se": 2 * table["dse"].fillna(0)})
    flagged = table["warnings"].astype(bool) if "warnings" in table else np.zeros(len(table), dtype=bool)
    differences.index = pd.Index(
        [plain(name) + (" *" if flag else "") for name, flag in zip(table.index, flagged, strict=True)]
    )
    plots = arviz_plots.plot_compare(
        differences,
        backend="matplotlib",
        relative_scale=False,
        visuals={
            "title": False,
            "ref_band": False,
            "similar_line": False,
            "point_estimate": {"color": ADJUSTED},
        },
        figure_kwargs={"layout": "constrained"},
    )
    figure: Figure = plots.viz["figure"].item()
    figure.set_size_inches(7, 1.5 + 1.3 * ROW_INCHES * len(table))
    axis = figure.axes[0]
    axis.spines[["top", "right"]].set_visible(False)
    axis.set_ylim(0.4, len(table) + 0.6)
    note = "\n* See its warnings in the table." if flagged.any() else ""
    axis.set_xlabel(f"Difference in elpd from the best, with 2 standard errors{note}")
    axis.set_title("Out-of-sample log score: higher is better", loc="left")
    return figure


def coverage_figure(
    parameters: Sequence[str], methods: dict[str, tuple[np.ndarray, np.ndarray]], prob: float
) -> Figure:
    """`methods` maps each kind of interval to its coverage and Monte Carlo SE, by parameter."""
    count = len(parameters)
    figure, (axis,) = canvas(7, 1.3 + ROW_INCHES * (count + 0.6 * min(count, 12)))
    label_rows(axis, parameters)
    offsets = np.linspace(-0.27, 0.27, len(methods))
    for (name, (coverage, se)), offset, (colour, marker) in zip(
        methods.items(), offsets, _METHOD_STYLES, strict=True
    ):
        rows = np.arange(count) + offset
        axis.errorbar(
            coverage, rows, xerr=2 * se, fmt=marker, color=colour, markersize=4, linewidth=1.2, label=name
        )
    axis.axvline(prob, color="black", linewidth=1)
    axis.set_xlim(max(min(axis.get_xlim()[0], prob - 0.1), -0.01), 1.005)
    axis.grid(axis="x", color=FAINT)
    axis.xaxis.set_major_locator(MaxNLocator(steps=(1, 2, 5, 10)))
    axis.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axis.tick_params(labeltop=count > 20)
    axis.set_xlabel(f"Coverage of {prob * 100:g}% intervals, with 2 Monte Carlo standard errors")
    figure.legend(loc="outside upper center", ncols=len(methods), frameon=False)
    return figure
