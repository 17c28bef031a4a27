"""Each metric as one formula over the two classes' score distributions and a prevalence.

A distribution is either the observed scores of a class or its bootstrap draws, so point estimates, intervals and
threshold sweeps all use these formulas.
"""

import math
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np

from .scores import Array, FoldThresholds, RowValue, Scores

EPSILON = float(np.finfo(np.float64).eps)
MIN_ALERT_RATE = 1e-30  # the lower bound of precision's denominator in average precision


class Distribution(Protocol):
    def compute_flag_rate(self, thresholds: Any, *, strict: bool = False) -> Any: ...
    def compute_error_cost(self, thresholds: Any) -> Any: ...
    def compute_flagged_cost(self, thresholds: Any) -> Any: ...
    def compute_mean(self, value: RowValue) -> Any: ...


@dataclass(frozen=True, eq=False)
class OperatingPoint:
    """The two class distributions at one prevalence, and at one threshold or an array of thresholds."""

    source: Scores
    _: KW_ONLY
    positives: Distribution
    negatives: Distribution
    prevalence: Any
    threshold: Any = np.nan
    steps: Array | None = None  # the thresholds of `curve`, descending; by default every positive's score

    @property
    def model_threshold(self) -> Any:
        return self.threshold.model_threshold if isinstance(self.threshold, FoldThresholds) else self.threshold

    @cached_property
    def tpr(self) -> Any:
        return self.positives.compute_flag_rate(self.threshold)

    @cached_property
    def fpr(self) -> Any:
        return self.negatives.compute_flag_rate(self.threshold)

    @cached_property
    def curve(self) -> tuple[Array, Array, Array]:
        """The thresholds in `steps`, and the TPR and FPR at each."""
        steps = np.unique(self.source.positives.scores)[::-1] if self.steps is None else self.steps
        return steps, self.positives.compute_flag_rate(steps), self.negatives.compute_flag_rate(steps)

    def mix_classes(self, positive_value: Any, negative_value: Any) -> Any:
        """Return the mean of the two classes' values, weighted by `prevalence`."""
        return self.prevalence * positive_value + (1 - self.prevalence) * negative_value

    def compute_mean(self, value: RowValue) -> Any:
        return self.mix_classes(self.positives.compute_mean(value), self.negatives.compute_mean(value))


def build_operating_point(
    scores: Scores, *, prevalence: float | None = None, threshold: Any = np.nan
) -> OperatingPoint:
    """Return the operating point of the observed `scores`. `prevalence` defaults to the sample prevalence."""
    return OperatingPoint(
        scores,
        positives=scores.positives,
        negatives=scores.negatives,
        prevalence=prevalence or scores.prevalence,
        threshold=threshold,
    )


def project_precision(*, tpr: Any, fpr: Any, prevalence: float) -> Any:
    """Return the precision of (`tpr`, `fpr`) at `prevalence`. It is NaN where no row is flagged."""
    true_positives = prevalence * tpr
    with np.errstate(invalid="ignore"):
        return np.divide(true_positives, true_positives + (1 - prevalence) * fpr)


def compute_f_beta(point: OperatingPoint, beta: float = 1.0) -> Any:
    alert_rate = point.mix_classes(point.tpr, point.fpr)
    return (1 + beta**2) * point.prevalence * point.tpr / (beta**2 * point.prevalence + alert_rate)


def compute_analytic_threshold(scores: Scores) -> float:
    """Return the minimum-cost threshold for calibrated probabilities, from the mean cost of each kind of error."""
    false_alarm_cost = scores.negatives.compute_error_cost(-np.inf)
    miss_cost = scores.positives.compute_error_cost(np.inf)
    return float(false_alarm_cost / (false_alarm_cost + miss_cost))


def compute_net_benefit(point: OperatingPoint, *, flag_all: bool = False) -> Any:
    """Return the true positives per row, minus the false positives weighted by the odds of the risk threshold.

    The risk threshold is the one that the costs imply, or without costs the model's threshold.
    """
    risk = np.asarray(point.model_threshold if point.source.costs is None else compute_analytic_threshold(point.source))
    odds = risk / np.where(risk < 1, 1 - risk, np.nan)
    return point.mix_classes(1, -odds) if flag_all else point.mix_classes(point.tpr, -odds * point.fpr)


def _compute_average_precision(point: OperatingPoint) -> Any:
    _, tpr, fpr = point.curve
    prevalence = np.asarray(point.prevalence, tpr.dtype)[..., None]  # a number, or one for each draw
    true_positives = prevalence * tpr
    # Where no row is flagged, the recall increment is 0, so `MIN_ALERT_RATE` only prevents 0/0.
    precision = true_positives / np.maximum(true_positives + (1 - prevalence) * fpr, MIN_ALERT_RATE)
    return (np.diff(tpr, prepend=tpr.dtype.type(0)) * precision).sum(axis=-1)


def _compute_roc_auc(point: OperatingPoint) -> Any:
    steps, tpr, fpr = point.curve
    midpoint_fpr = (fpr + point.negatives.compute_flag_rate(steps, strict=True)) / 2  # A tie counts as half.
    return (np.diff(tpr, prepend=tpr.dtype.type(0)) * (1 - midpoint_fpr)).sum(axis=-1)


def _compute_cost(point: OperatingPoint) -> Any:
    return point.mix_classes(
        point.positives.compute_error_cost(point.threshold), point.negatives.compute_error_cost(point.threshold)
    )


def _compute_saving(point: OperatingPoint) -> Any:
    """Return the saving over flagging no row: the miss costs of true positives, minus the costs of false alarms."""
    return point.mix_classes(
        point.positives.compute_flagged_cost(point.threshold), -point.negatives.compute_flagged_cost(point.threshold)
    )


def _compute_squared_errors(scores: Array, is_positive: bool) -> Array:
    return np.square(1 - scores if is_positive else scores)


def _compute_log_losses(scores: Array, is_positive: bool) -> Array:
    likelihoods = scores.copy() if is_positive else 1 - scores
    np.log(np.clip(likelihoods, EPSILON, 1 - EPSILON, out=likelihoods), out=likelihoods)
    return np.negative(likelihoods, out=likelihoods)


def _get_scores(scores: Array, _is_positive: bool) -> Array:
    return scores


@dataclass(frozen=True)
class Metric:
    formula: Callable[[OperatingPoint], Any]
    sign: Literal[-1, 0, 1]  # 1 if higher is better, -1 if lower is, 0 if neither
    _: KW_ONLY
    needs_threshold: bool = False
    needs_probabilities: bool = False
    is_fraction: bool = True  # its range is [0, 1]

    @property
    def is_ranking(self) -> bool:
        return not (self.needs_threshold or self.needs_probabilities)


F_BETA_PATTERN = re.compile(r"f(\d+(?:\.\d+)?)")


class _MetricRegistry(dict[str, Metric]):
    def __missing__(self, name: str) -> Metric:
        """Return the F-beta metric of a `name` such as "f3" or "f0.5"."""
        if not (match := F_BETA_PATTERN.fullmatch(name)):
            raise KeyError(name)
        return Metric(lambda point: compute_f_beta(point, float(match[1])), sign=1, needs_threshold=True)


METRICS = _MetricRegistry(
    {
        "average_precision": Metric(_compute_average_precision, sign=1),
        "roc_auc": Metric(_compute_roc_auc, sign=1),
        "brier": Metric(lambda point: point.compute_mean(_compute_squared_errors), sign=-1, needs_probabilities=True),
        "log_loss": Metric(
            lambda point: point.compute_mean(_compute_log_losses), sign=-1, needs_probabilities=True, is_fraction=False
        ),
        "recall": Metric(lambda point: point.tpr, sign=1, needs_threshold=True),
        "fpr": Metric(lambda point: point.fpr, sign=-1, needs_threshold=True),
        "precision": Metric(
            lambda point: project_precision(tpr=point.tpr, fpr=point.fpr, prevalence=point.prevalence),
            sign=1,
            needs_threshold=True,
        ),
        "f1": Metric(compute_f_beta, sign=1, needs_threshold=True),
        "accuracy": Metric(lambda point: point.mix_classes(point.tpr, 1 - point.fpr), sign=1, needs_threshold=True),
        "mean_score": Metric(lambda point: point.compute_mean(_get_scores), sign=0, needs_probabilities=True),
        "alert_rate": Metric(lambda point: point.mix_classes(point.tpr, point.fpr), sign=0, needs_threshold=True),
        "cost": Metric(_compute_cost, sign=-1, needs_threshold=True, is_fraction=False),
        "saving": Metric(_compute_saving, sign=1, needs_threshold=True, is_fraction=False),
        "net_benefit": Metric(
            compute_net_benefit, sign=1, needs_threshold=True, needs_probabilities=True, is_fraction=False
        ),
        "net_benefit_flag_all": Metric(
            lambda point: compute_net_benefit(point, flag_all=True),
            sign=0,
            needs_threshold=True,
            needs_probabilities=True,
            is_fraction=False,
        ),
    }
)
STANDARD_METRICS = ("average_precision", "roc_auc", "brier", "log_loss", "recall", "fpr", "precision", "f1", "accuracy")


def compute_metric(name: str, point: OperatingPoint) -> tuple[float, str]:
    """Return the value of the metric `name` and an empty string, or NaN and the reason why it is undefined."""
    metric = METRICS[name]
    if metric.needs_threshold and math.isnan(point.threshold):
        return np.nan, "there is no threshold"
    if metric.needs_probabilities and not point.source.are_probabilities:
        return np.nan, "the scores lie outside 0 to 1, so they are not probabilities"
    if metric.is_ranking and point.source.within_folds:
        folds = zip(point.source.by_fold, point.source.list_fold_prevalences(point.prevalence), strict=True)
        fold_values = [metric.formula(build_operating_point(fold, prevalence=prevalence)) for fold, prevalence in folds]
        return float(np.mean(fold_values)), ""
    value = float(metric.formula(point))
    return value, "nothing is flagged" if np.isnan(value) else ""
