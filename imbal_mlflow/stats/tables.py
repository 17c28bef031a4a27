"""The tables behind the figures: counts by threshold, rates, calibration and score distributions."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from ..runtime.decision.constraints import compute_upper_bound
from ..runtime.metrics.formulas import METRICS, build_operating_point, compute_net_benefit, project_precision
from ..runtime.metrics.scores import Array, ClassScores, EstimatedPrevalence, Scores, Threshold
from .bootstrap import MIN_DENOMINATOR, Bootstrap
from .calibration import CALIBRATION_METRICS, measure_calibration
from .estimates import CONFIDENCE_LEVEL, Interval, is_estimated, to_frame
from .intervals import measure_metrics

POSITIVE_THRESHOLD_COUNT = 200  # evenly spaced ranks of the positives
NEGATIVE_THRESHOLD_COUNT = 100  # log-spaced ranks of the negatives, from the highest score

DECISION_CURVE_POINT_COUNT = 100
# The decision curve's thresholds run from the prevalence over this divisor to this quantile of the positives' scores.
DECISION_CURVE_START_DIVISOR = 10
DECISION_CURVE_END_QUANTILE = 0.95
# Its last threshold is at least this multiple of the prevalence (a floor that is itself capped), up to a maximum.
DECISION_CURVE_END_FLOOR_MULTIPLE = 3
DECISION_CURVE_MAX_END_FLOOR = 0.9
DECISION_CURVE_MAX_END = 0.95

MAX_CALIBRATION_BINS = 8
MIN_POSITIVES_PER_BIN = 5

HISTOGRAM_BIN_COUNT = 40
HISTOGRAM_MIN_PROBABILITY = 1e-6  # the range is clipped to this distance from 0 and 1, so that its log-odds are finite
HISTOGRAM_PADDING_LOG_ODDS = 0.01


def select_display_thresholds(scores: Scores, selected_threshold: float = np.nan) -> Array:
    """Return a few hundred descending thresholds that approximate every curve, including `selected_threshold`."""
    positives, negatives = scores.positives, scores.negatives
    positive_indices = np.linspace(0, len(positives) - 1, POSITIVE_THRESHOLD_COUNT).round().astype(int)
    negative_indices = -np.geomspace(1, len(negatives), NEGATIVE_THRESHOLD_COUNT).round().astype(int)
    thresholds = np.unique(
        np.concatenate([positives.scores[positive_indices], negatives.scores[negative_indices], [selected_threshold]])
    )
    return thresholds[np.isfinite(thresholds)][::-1]


def build_threshold_table(
    scores: Scores, *, prevalence: float | None, selected_threshold: Threshold = np.nan
) -> pd.DataFrame:
    """Return the sample's confusion counts, and the rates at `prevalence`, for each display threshold.

    In the table row of the selected threshold, each fold's rows are flagged at that fold's threshold.
    """
    thresholds = select_display_thresholds(scores, float(selected_threshold))
    table = pd.DataFrame({"threshold": thresholds, "chosen": thresholds == float(selected_threshold)})
    for name, values in _compute_counts_and_rates(scores, prevalence, thresholds).items():
        table[name] = values
    if table["chosen"].any():
        for name, value in _compute_counts_and_rates(scores, prevalence, selected_threshold).items():
            table.loc[table["chosen"], name] = value
    return table


def _compute_counts_and_rates(
    scores: Scores, prevalence: float | None, thresholds: Array | Threshold
) -> dict[str, Any]:
    positives, negatives = scores.positives, scores.negatives
    points = build_operating_point(scores, prevalence=prevalence, threshold=thresholds)
    true_positives, false_positives = positives.count_flagged(thresholds), negatives.count_flagged(thresholds)
    columns = {
        "true_positives": true_positives,
        "false_positives": false_positives,
        "false_negatives": len(positives) - true_positives,
        "true_negatives": len(negatives) - false_positives,
    }
    columns |= {
        name: METRICS[name].formula(points) for name in ("recall", "fpr", "precision", "f1", "alert_rate", "cost")
    }
    if scores.are_probabilities:
        columns |= {
            "net_benefit": compute_net_benefit(points),
            "net_benefit_flag_all": compute_net_benefit(points, flag_all=True),
        }
    return columns


def compute_exact_bounds(rate: Any, count: Any) -> tuple[Any, Any]:
    """Return the Clopper-Pearson interval of a proportion `rate` of `count` trials."""
    confidence = (1 + CONFIDENCE_LEVEL) / 2
    return 1 - compute_upper_bound(1 - rate, count, confidence), compute_upper_bound(rate, count, confidence)


def measure_exact_rate(class_scores: ClassScores, threshold: Threshold) -> Interval:
    """Return the fraction of one class that is flagged at `threshold`, with its Clopper-Pearson interval."""
    if not len(class_scores):
        return Interval(np.nan, reason="the class has no rows")
    rate = class_scores.compute_flag_rate(threshold)
    low, high = compute_exact_bounds(rate, class_scores.effective_count)
    return Interval(float(rate), float(low), float(high))


def build_class_rates_table(scores: Scores, threshold: Threshold) -> pd.DataFrame:
    """Return TPR, FNR, FPR and TNR with their counts and intervals. A class without rows gives NaN."""
    rows = []
    has_both_classes = scores.labels.any() and not scores.labels.all()
    estimates = measure_metrics(Bootstrap(scores), ("recall", "fpr"), threshold=threshold) if has_both_classes else {}
    for class_scores, metric, rate_name, complement_name in (
        (scores.positives, "recall", "tpr", "fnr"),
        (scores.negatives, "fpr", "fpr", "tnr"),
    ):
        rate, low, high, _ = estimates[metric] if has_both_classes else measure_exact_rate(class_scores, threshold)
        flagged_count, row_count = int(class_scores.count_flagged(threshold)), len(class_scores)
        rows.append((rate_name, flagged_count, row_count, rate, low, high))
        rows.append((complement_name, row_count - flagged_count, row_count, 1 - rate, 1 - high, 1 - low))
    return pd.DataFrame(rows, columns=["rate", "count", "of", "estimate", "low", "high"])


def build_subgroup_table(scores: Scores, threshold: Threshold, log_odds_shift: float) -> pd.DataFrame:
    """Return the class rates, ROC-AUC and calibration of one subgroup.

    `log_odds_shift`, which comes from a declared prevalence, is added to the log-odds of the subgroup's prevalence.
    """
    names = ("roc_auc", *CALIBRATION_METRICS)
    if scores.labels.any() and not scores.labels.all():
        prevalence = EstimatedPrevalence(expit(logit(scores.prevalence) + log_odds_shift)) if log_odds_shift else None
        estimates = measure_metrics(Bootstrap(replace(scores, within_folds=False)), ["roc_auc"])
        estimates |= measure_calibration(scores, prevalence=prevalence)
    else:
        estimates = dict.fromkeys(
            names, Interval(np.nan, reason=f"it has no {'negatives' if scores.labels.any() else 'positives'}")
        )
    metric_table = to_frame(estimates).rename_axis("rate").reset_index()
    rate_table = build_class_rates_table(scores, threshold)
    return pd.concat([rate_table, metric_table], ignore_index=True).fillna({"reason": ""})


def compute_decision_curve(scores: Scores, *, prevalence: float | None) -> pd.DataFrame:
    """Return the decision curve of Vickers and Elkin, in which each threshold sets the cost of a false positive."""
    unit_cost_scores = scores if scores.costs is None else replace(scores, costs=None)
    prevalence = prevalence or scores.prevalence
    min_threshold = prevalence / DECISION_CURVE_START_DIVISOR
    max_threshold = np.clip(
        np.quantile(scores.positives.scores, DECISION_CURVE_END_QUANTILE),
        min(DECISION_CURVE_END_FLOOR_MULTIPLE * prevalence, DECISION_CURVE_MAX_END_FLOOR),
        DECISION_CURVE_MAX_END,
    )
    thresholds = expit(np.linspace(logit(min_threshold), logit(max_threshold), DECISION_CURVE_POINT_COUNT))
    points = build_operating_point(unit_cost_scores, prevalence=prevalence, threshold=thresholds)
    return pd.DataFrame(
        {
            "threshold": thresholds,
            "net_benefit": compute_net_benefit(points),
            "net_benefit_flag_all": compute_net_benefit(points, flag_all=True),
            "net_benefit_flag_none": 0.0,
        }
    )


def compute_calibration_curve(
    scores: Scores, *, prevalence: float | None, max_bins: int = MAX_CALIBRATION_BINS
) -> pd.DataFrame:
    """Return the mean score and the observed event rate, in bins with equal counts of positives.

    Bins of equal width or equal row count would put nearly all positives of a rare event into one bin.
    """
    prevalence = prevalence or scores.prevalence
    bin_count = max(1, min(max_bins, len(scores.positives) // MIN_POSITIVES_PER_BIN))
    inner_edges = np.quantile(scores.positives.scores, np.arange(1, bin_count) / bin_count, method="lower")
    edges = np.concatenate([[-np.inf], np.unique(inner_edges), [np.inf]])
    counts, class_fractions, score_sums = [], [], []
    for class_scores in (scores.positives, scores.negatives):
        starts = np.searchsorted(class_scores.scores, edges)
        counts.append(np.diff(starts))
        class_fractions.append(-np.diff(class_scores.compute_flag_rate(edges)))
        score_sums.append(
            np.diff(np.append(0, class_scores.apply_weights(class_scores.scores).cumsum())[starts])
            / class_scores.total_weight
        )
    point = build_operating_point(scores, prevalence=prevalence)
    low, high = _compute_event_rate_bounds(
        scores, tpr=class_fractions[0], fpr=class_fractions[1], prevalence=prevalence
    )
    table = pd.DataFrame(
        {
            "positives": counts[0],
            "negatives": counts[1],
            "mean_score": point.mix_classes(*score_sums)
            / np.maximum(point.mix_classes(*class_fractions), MIN_DENOMINATOR),
            "observed": project_precision(tpr=class_fractions[0], fpr=class_fractions[1], prevalence=prevalence),
            "low": low,
            "high": high,
        }
    )
    return table[counts[0] + counts[1] > 0]


def _compute_event_rate_bounds(scores: Scores, *, tpr: Array, fpr: Array, prevalence: float) -> tuple[Array, Array]:
    """Return the bounds of the event rate in bins that hold the fractions `tpr` and `fpr` of the two classes."""
    positive_count, negative_count = scores.positives.effective_count, scores.negatives.effective_count
    if is_estimated(prevalence):
        # The class counts vary too, so the positives of a bin are binomial in its effective row count.
        row_counts = np.maximum(tpr * positive_count + fpr * negative_count, MIN_DENOMINATOR)
        low_shares, high_shares = compute_exact_bounds(tpr * positive_count / row_counts, row_counts)
        tpr_low, fpr_high = low_shares / positive_count, (1 - low_shares) / negative_count
        tpr_high, fpr_low = high_shares / positive_count, (1 - high_shares) / negative_count
    else:
        tpr_low, tpr_high = compute_exact_bounds(tpr, positive_count)
        fpr_low, fpr_high = compute_exact_bounds(fpr, negative_count)
    return (
        project_precision(tpr=tpr_low, fpr=fpr_high, prevalence=prevalence),
        project_precision(tpr=tpr_high, fpr=fpr_low, prevalence=prevalence),
    )


def compute_score_distribution(scores: Scores, bin_count: int = HISTOGRAM_BIN_COUNT) -> pd.DataFrame:
    """Return the fraction of each class in each bin. Probabilities are binned by their log-odds."""
    if scores.are_probabilities:
        low, high = logit(np.clip(scores.score_range, HISTOGRAM_MIN_PROBABILITY, 1 - HISTOGRAM_MIN_PROBABILITY))
        edges = expit(np.linspace(low - HISTOGRAM_PADDING_LOG_ODDS, high + HISTOGRAM_PADDING_LOG_ODDS, bin_count + 1))
    else:
        edges = np.histogram_bin_edges(scores.score_range, bin_count)
    unbounded_edges = np.concatenate([[-np.inf], edges[1:-1], [np.inf]])
    return pd.DataFrame(
        {
            "from": edges[:-1],
            "to": edges[1:],
            "positives": -np.diff(scores.positives.compute_flag_rate(unbounded_edges)),
            "negatives": -np.diff(scores.negatives.compute_flag_rate(unbounded_edges)),
        }
    )
