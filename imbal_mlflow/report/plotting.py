"""The style that all figures share, and their export to SVG."""

import io
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator
from scipy.special import logit

from ..stats.runs import ScoredRun
from .formatting import format_percent

# The Okabe-Ito palette, which is distinguishable under every type of colour blindness.
BLACK, ORANGE, SKY, GREEN, VERMILION, BLUE, PURPLE = (
    "#000000", "#e69f00", "#56b4e9", "#009e73", "#d55e00", "#0072b2", "#cc79a7",
)  # fmt: skip
GREY = "#8a8f98"
STRATEGY_COLOURS = {
    "none": BLACK,
    "class_weight": ORANGE,
    "random_over": SKY,
    "smote": GREEN,
    "random_under": VERMILION,
}
FALLBACK_COLOURS = (BLUE, PURPLE, GREY, "#882255", "#999933")
LINESTYLES_AND_MARKERS = (("-", "o"), ("--", "s"), (":", "^"), ("-.", "D"))
FIGURE_WIDTH_INCHES = 5.6
AXES_HEIGHT_INCHES = 2.6
LEGEND_ROW_INCHES = 0.19
FONT_SIZE_POINTS = 9
MAX_LEGEND_LABEL_CHARS = 38
MAX_ROW_LABEL_CHARS = 24
MAX_TICK_INTERVALS = 7.5  # on a log or logit axis, ticks are further apart than the axis length divided by this


def assign_styles(scorers: Sequence[ScoredRun]) -> dict[ScoredRun, dict[str, Any]]:
    """Return the line properties of each scorer: a colour by strategy, and a line style and marker by family."""
    family_indices: dict[tuple[str, str], int] = {}
    fallback_indices: dict[str, int] = {}
    styles = {}
    for scorer in scorers:
        family, separator, strategy = scorer.name.partition("/")
        if strategy in STRATEGY_COLOURS:
            colour, style_index = STRATEGY_COLOURS[strategy], 0
        else:
            fallback_index = fallback_indices.setdefault(strategy or scorer.run_id, len(fallback_indices))
            # Each cycle through the fallback colours uses the next line style.
            style_index, colour_index = divmod(fallback_index, len(FALLBACK_COLOURS))
            colour = FALLBACK_COLOURS[colour_index]
        if separator:
            style_index += family_indices.setdefault((scorer.study, family), len(family_indices))
        linestyle, marker = LINESTYLES_AND_MARKERS[style_index % len(LINESTYLES_AND_MARKERS)]
        styles[scorer] = {"color": colour, "linestyle": linestyle, "marker": marker}
    return styles


def escape_label(text: str, max_length: int = MAX_LEGEND_LABEL_CHARS) -> str:
    """Truncate `text` in the middle to `max_length` characters, and escape `$`, which would start mathtext."""
    text = " ".join(text.split())
    if len(text) > max_length:
        text = f"{text[: max_length // 3]}…{text[max_length // 3 + 1 - max_length :]}"
    return text.replace("$", r"\$")


def create_axes(
    heading: str,
    x_label: str,
    y_label: str,
    *,
    legend_rows: int = 0,
    left: float = 0.7,
    height: float = AXES_HEIGHT_INCHES,
) -> tuple[Figure, Axes]:
    """Create a figure with one axes. `left` is the left margin and `height` the axes height, both in inches.

    Margins are fixed, since automatic layout takes as long as drawing.
    """
    bottom = 0.52 + LEGEND_ROW_INCHES * legend_rows
    if legend_rows:
        bottom += 0.1
    figure_height = bottom + height + 0.36
    figure = Figure((FIGURE_WIDTH_INCHES, figure_height), dpi=110)
    width_fraction = 1 - (left + 0.25) / FIGURE_WIDTH_INCHES
    axes = figure.add_axes((left / FIGURE_WIDTH_INCHES, bottom / figure_height, width_fraction, height / figure_height))
    figure.text(0.012, 1 - 0.2 / figure_height, heading, fontsize=FONT_SIZE_POINTS + 1, fontweight="bold")
    axes.set_title("", y=1)
    axes.set_xlabel(x_label, fontsize=FONT_SIZE_POINTS)
    axes.set_ylabel(y_label, fontsize=FONT_SIZE_POINTS)
    axes.xaxis.set_label_coords(0.5, -0.28 / height)
    axes.yaxis.set_label_coords(-0.52 / (FIGURE_WIDTH_INCHES - left), 0.5)
    axes.spines[:].set_visible(False)
    axes.tick_params(labelsize=FONT_SIZE_POINTS - 1, bottom=False, left=False, pad=1)
    axes.grid(color="#e4e6ea")
    axes.set_axisbelow(True)
    axes.locator_params(nbins=5)
    return figure, axes


def set_row_labels(axes: Axes, names: Collection[str]) -> None:
    """Label the y axis with `names`, from top to bottom."""
    axes.set_yticks(range(len(names)), [escape_label(name, MAX_ROW_LABEL_CHARS) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)


def add_legend(figure: Figure, handles: Iterable[Any], labels: Iterable[str], column_count: int) -> None:
    figure.legend(
        list(handles),
        list(labels),
        loc="lower center",
        ncols=column_count,
        frameon=False,
        fontsize=FONT_SIZE_POINTS - 1,
        handlelength=3.2,
        borderaxespad=0.1,
    )


def format_fraction_axis(
    axes: Axes, axis_name: str, scale: str, low: float, high: float, formatter: Callable[[float], str] = format_percent
) -> None:
    """Set the limits and a few round ticks of axis "x" or "y". `scale` is "linear", "log" or "logit"."""
    axes.set(**{f"{axis_name}scale": scale, f"{axis_name}lim": (low, high)})
    axis: Axis = axes.xaxis if axis_name == "x" else axes.yaxis
    axis.set_major_locator(MaxNLocator(5) if scale == "linear" else FixedLocator(_select_ticks(scale, low, high)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda fraction, _: formatter(round(fraction, 12))))


def _select_ticks(scale: str, low: float, high: float) -> list[float]:
    """Select well-spaced round ticks in [`low`, `high`] greedily: by tier, then by distance from 0.5."""
    powers = 10.0 ** np.arange(-12, 1)
    transform = np.log if scale == "log" else logit
    tiers = [powers, 3 * powers] if scale == "log" else [[0.5, *powers[:-1], *(1 - powers[:-1])], [0.03, 0.25, 0.75]]
    min_distance = (transform(high) - transform(low)) / MAX_TICK_INTERVALS
    ticks: list[float] = []
    for tier in tiers:
        for value in sorted(tier, key=lambda fraction: abs(fraction - 0.5)):
            if low <= value <= high and all(abs(transform(value) - transform(tick)) > min_distance for tick in ticks):
                ticks.append(value)
    return sorted(ticks)


def render_svg(figure: Figure) -> bytes:
    """Return `figure` as SVG. Text is not converted to paths, so the viewer's fonts can render any script."""
    buffer = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type", "Format"]))
    return buffer.getvalue()
