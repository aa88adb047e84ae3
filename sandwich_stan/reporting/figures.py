"""What the plots share: colours, the canvas, and safe labels."""

import base64
import io
from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sandwich_stan.reporting.html import Image
from sandwich_stan.reporting.tables import printable

# These stay apart in grey-scale print and under the common kinds of colour blindness.
ORDINARY = "#e08a1e"
ADJUSTED = "#0b6aa8"
NEUTRAL = "#6b747c"
FAINT = "#e9ecef"

ROW_INCHES = 0.3
_LONGEST_LABEL = 32
_CSS_DPI = 96


def canvas(width: float, height: float, columns: int = 1, **options: Any) -> tuple[Figure, np.ndarray]:
    """A figure, sized in inches, and its one row of axes."""
    figure, axes = plt.subplots(
        1, columns, figsize=(width, height), layout="constrained", squeeze=False, **options
    )
    for axis in axes.flat:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes[0]


def plain(label: object, longest: int = _LONGEST_LABEL) -> str:
    """A user's label as Matplotlib must be given it: it would typeset `$...$`, or fail to."""
    text = printable(str(label))
    if len(text) > longest:
        half = longest // 2
        text = f"{text[: half - 1]}\N{HORIZONTAL ELLIPSIS}{text[-half:]}"
    return text.replace("$", r"\$")


def label_rows(axis: Axes, labels: Iterable[object]) -> None:
    """Name the rows at y = 0, 1, ..., from the top down, and shade every other one."""
    names = [plain(label) for label in labels]
    axis.set_yticks(range(len(names)), names)
    axis.set_ylim(len(names) - 0.5, -0.5)
    axis.tick_params(axis="y", length=0)
    axis.spines["left"].set_visible(False)
    for row in range(0, len(names), 2):
        axis.axhspan(row - 0.5, row + 0.5, color=FAINT, alpha=0.55, linewidth=0, zorder=0)


def as_image(figure: Figure) -> Image:
    """Render the figure for a page, at twice the screen's resolution, and close it."""
    stream = io.BytesIO()
    try:
        figure.savefig(stream, format="png", dpi=2 * _CSS_DPI, facecolor="white")
    finally:
        plt.close(figure)
    address = f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
    return Image(address, round(figure.get_figwidth() * _CSS_DPI))
