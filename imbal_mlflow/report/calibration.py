"""The calibration figure, shared by studies, evaluations and the monitor."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..runtime.metrics.scores import Scores
from ..stats.calibration import fit_smooth_curve
from ..stats.tables import compute_calibration_curve
from .plotting import BLUE, GREY, PURPLE, add_legend, create_axes, format_fraction_axis

MIN_AXIS_PROBABILITY = 1e-6


def build_calibration_tables(
    scores_by_kind: Mapping[str, Scores], prevalence: float | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the smooth curves and the bins. The column `scores` of each table holds the key of `scores_by_kind`."""
    curves, bins = (
        pd.concat(
            {kind: build_table(scores, prevalence=prevalence) for kind, scores in scores_by_kind.items()},
            names=["scores", None],
        ).reset_index(level=0)
        for build_table in (fit_smooth_curve, compute_calibration_curve)
    )
    return curves, bins


def draw_calibration(heading: str, curves: pd.DataFrame, bins: pd.DataFrame) -> Figure:
    figure, axes = create_axes(heading, "predicted probability", "share of positives", legend_rows=1)
    coordinates = np.concatenate([curves["score"], bins["mean_score"], bins["observed"][bins["observed"] > 0], [0.1]])
    axis_min, legend = max(MIN_AXIS_PROBABILITY, coordinates.min() / 1.5), {}
    for kind, kind_bins in bins.groupby("scores", sort=False):
        colour, linestyle = (PURPLE, "--") if kind == "raw" else (BLUE, "-")
        curve = curves[curves["scores"] == kind]
        axes.fill_between(curve["score"], curve["low"], curve["high"], color=colour, alpha=0.15, linewidth=0)
        [legend[f"{kind}, with a 95% band"]] = axes.plot(curve["score"], curve["observed"], linestyle, color=colour)
        axes.plot(kind_bins["mean_score"], kind_bins["observed"], "o", color=colour, markersize=3)
    [legend["ideal"]] = axes.plot([axis_min, 1], [axis_min, 1], color=GREY, linewidth=1)
    for axis_name in "xy":
        format_fraction_axis(axes, axis_name, "log", axis_min, 1.15)
    add_legend(figure, legend.values(), legend, len(legend))
    return figure
