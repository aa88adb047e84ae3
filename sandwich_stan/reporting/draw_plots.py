"""Plots of two sets of intervals, or of draws: before the adjustment, and after."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from sandwich_stan.reporting.figures import ADJUSTED, NEUTRAL, ORDINARY, ROW_INCHES, canvas, label_rows, plain
from sandwich_stan.reporting.tables import rounded

_MOST_POINTS = 1000


def intervals_figure(
    tables: Mapping[str, pd.DataFrame], labels: Sequence[str], prob: float, notes: Sequence[str]
) -> Figure:
    """One row a parameter, on its own scale. Tables, keyed by legend, have `mean`, `lower` and `upper`.

    The last table is the one of interest, whose values are written out. ArviZ's forest plot is not used: it
    gives all rows one axis, on which small parameters vanish.
    """
    *others, main = tables.values()
    count = len(main)
    lowest = np.fmin.reduce([table["lower"].to_numpy() for table in tables.values()])
    highest = np.fmax.reduce([table["upper"].to_numpy() for table in tables.values()])
    span = np.where(highest > lowest, highest - lowest, np.nan)

    def place(values: pd.Series | float) -> np.ndarray:
        return (np.asarray(values) - lowest) / span

    figure, (axis,) = canvas(8, 0.95 + ROW_INCHES * (count + 0.2 * min(count, 12)))
    rows = np.arange(count)
    offsets, colours = ((-0.17, 0.17), (ORDINARY, ADJUSTED)) if others else ((0.0,), (ADJUSTED,))
    for (name, table), offset, colour in zip(tables.items(), offsets, colours, strict=True):
        ends = place(table["lower"]), place(table["upper"])
        axis.hlines(rows + offset, *ends, color=colour, linewidth=3, label=name)
        axis.plot(
            place(table["mean"]), rows + offset, "o", color=colour, markerfacecolor="white", markersize=5
        )

    zero = place(0.0)
    seen = (zero >= 0) & (zero <= 1)
    if seen.any():
        axis.vlines(
            zero[seen], rows[seen] - 0.45, rows[seen] + 0.45, color="black", linewidth=1, label="zero"
        )

    cells = rounded(main[["mean", "lower", "upper"]])
    columns = {1.06: (f"{list(tables)[-1]} {prob * 100:g}%", cells["lower"] + " to " + cells["upper"])}
    if others:
        widths = [
            (table["upper"] - table["lower"]).where(lambda width: width > 0) for table in (main, others[0])
        ]
        columns[-0.16] = ("ratio", rounded((widths[0] / widths[1]).to_frame("ratio"))["ratio"])
    for left, (heading, texts) in columns.items():
        axis.text(left, -0.55, heading, va="bottom", color=NEUTRAL, fontsize="small")
        for row, text in enumerate(texts):
            axis.text(left, row, text, va="center", fontsize="small")

    longest = int(columns[1.06][1].str.len().max())
    axis.set(xlim=(min(columns) - 0.02 if others else -0.04, 1.12 + 0.02 * max(longest, 13)), xticks=[])
    axis.spines["bottom"].set_visible(False)
    label_rows(axis, labels)
    axis.set_xlabel(" ".join(["Each row has its own scale.", *notes]), color=NEUTRAL, fontsize="small")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def pair_figure(clouds: Mapping[str, np.ndarray], labels: Sequence[str], prob: float) -> Figure:
    """Scatter plots of each pair of columns. `clouds` holds (draws, p) arrays, keyed by legend."""
    import arviz_plots
    import xarray as xr

    colours = (ORDINARY, ADJUSTED)[-len(clouds) :]
    count = len(labels)
    thinned = np.stack([cloud[:: -(-len(cloud) // _MOST_POINTS)] for cloud in clouds.values()])
    names = [f"x{column}" for column in range(count)]
    dataset = xr.Dataset({name: (("cloud", "draw"), thinned[::-1, :, k]) for k, name in enumerate(names)})
    side = min(2.2 + 1.6 * count, 10)
    matrix = arviz_plots.plot_pair(
        dataset.assign_coords(cloud=list(clouds)[::-1]),
        sample_dims=["draw"],
        backend="matplotlib",
        facet_dims=["__variable__"],
        aes={"color": ["cloud"]},
        color=list(colours[::-1]),
        visuals={
            "scatter": {"alpha": 0.25, "size": 7},
            "xlabel": False,
            "ylabel": False,
            "remove_axis": False,
        },
        figure_kwargs={"figsize": (side, side * 0.9), "figsize_units": "inches", "layout": "constrained"},
    )
    figure: Figure = matrix.viz["figure"].item()
    axes = matrix.viz["plot"].to_numpy()
    for (row, column), axis in np.ndenumerate(axes):
        axis.set_visible(column <= row)
        axis.spines[["top", "right"]].set_visible(False)
        axis.xaxis.set_major_locator(MaxNLocator(3))
        axis.yaxis.set_major_locator(MaxNLocator(3))
        axis.tick_params(labelsize="small", labelleft=column == 0, labelbottom=row == count - 1)
        axis.set_xlabel(plain(labels[column]) if row == count - 1 else "")
        if column == row:
            axis.set_yticks([])
            axis.spines["left"].set_visible(False)
        elif column < row:
            axis.set_ylabel(plain(labels[row]) if column == 0 else "")
            for cloud, colour in zip(clouds.values(), colours, strict=True):
                axis.plot(
                    *normal_ellipse(cloud[:, [column, row]], prob), color=colour, linewidth=1.8, zorder=5
                )
    handles = [Line2D([], [], color=colour, label=name) for name, colour in zip(clouds, colours, strict=True)]
    figure.legend(
        handles=handles, loc="upper right", frameon=False, title=f"Draws and {prob * 100:g}% ellipses"
    )
    return figure


def normal_ellipse(points: np.ndarray, prob: float) -> np.ndarray:
    """The outline (2, k) that holds `prob` of a normal with the mean and covariance of points (draws, 2)."""
    radii = points.std(axis=0, ddof=1) * np.sqrt(-2 * np.log1p(-prob))
    phase = np.arccos(np.corrcoef(points.T)[0, 1])
    angles = np.linspace(0, 2 * np.pi, 200)
    return points.mean(axis=0)[:, None] + radii[:, None] * np.cos([angles, angles + phase])
