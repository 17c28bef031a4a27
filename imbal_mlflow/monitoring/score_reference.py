"""The score distribution of each class on a model's held-out rows, as the reference for an unlabelled batch.

The held-out scores come from single fold models. The saved model is their mean, whose scores have a lower variance,
and a large batch would show that difference as drift. So a batch is compared by its fold models' scores too.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logit, ndtr, ndtri

from ..runtime.metrics.scores import Array, Scores
from ..runtime.models.saved_model import SavedModel
from ..stats.estimates import Estimates, Interval
from ..stats.tables import compute_exact_bounds
from .mixture import Mixture, fit_mixture

STEP_COUNT = 256  # quantization steps of equal width in log-odds, so that a step index fits in a byte
# The steps cover these (low, high) quantiles of each class.
POSITIVE_RANGE_QUANTILES = (0.05, 0.95)
NEGATIVE_RANGE_QUANTILES = (0.1, 0.999)
MIN_LOG_ODDS_RANGE = 1e-3
MAX_POSITIVE_BINS = 8
POSITIVES_PER_BIN = 5
NEGATIVE_BIN_QUANTILES = (0.25, 0.5, 0.75, 0.9, 0.99)
MIN_ROWS_PER_BIN = 5
# The search and the choice of the winner used the reference's rows, so its class separation is slightly optimistic,
# and its bins are fitted to its own positives. With few positives the likelihood ratio also exceeds chi-square.
INTERVAL_INFLATION = 1.2
MAX_CLASS_SHIFT = 0.2  # the drift of either class's scores that an interval allows for, in standard deviations
MAX_VARIANCE_CHANGE = 0.05  # the relative change in the variance of the negatives' scores that it allows for
MIN_REFERENCE_POSITIVES = 10  # the lowest count at which `benchmarks.monitoring` measures coverage
MAX_PREVALENCE_INTERVAL_WIDTH = 0.5  # a prevalence with a wider interval is not reported


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoreReference:
    scores: Scores  # raw log-odds
    is_out_of_fold: bool  # False if the full model produced `scores`

    @classmethod
    def from_model(cls, model: SavedModel) -> ScoreReference | None:
        if model.tuning is None:
            return None
        log_odds = model.tuning.replace_scores(logit(model.tuning.scores))
        return cls(scores=log_odds, is_out_of_fold=not model.policy.has_guarantee)

    @cached_property
    def _grid(self) -> tuple[float, float]:
        """The start and the width of the steps. No edge lies on an end of the range, where scores may tie."""
        positives, negatives = self.scores.positives.scores, self.scores.negatives.scores
        positive_low, positive_high = (np.quantile(positives, level) for level in POSITIVE_RANGE_QUANTILES)
        negative_low, negative_high = (np.quantile(negatives, level) for level in NEGATIVE_RANGE_QUANTILES)
        low, high = min(positive_low, negative_low), max(positive_high, negative_high)
        # 1.5 steps of padding at either end.
        width = max(high - low, MIN_LOG_ODDS_RANGE) / (STEP_COUNT - 3)
        return low - 1.5 * width, width

    def quantize_log_odds(self, log_odds: Array) -> Array:
        start, width = self._grid
        return np.clip((log_odds - start) / width, 0, STEP_COUNT - 1).astype(np.uint8)

    @cached_property
    def counts(self) -> Array:
        """The counts of positives and of negatives in each step, scaled to each class's effective count."""
        return np.array(
            [
                np.bincount(self.quantize_log_odds(class_scores.scores), class_scores.weights, STEP_COUNT)
                * class_scores.effective_count
                / class_scores.total_weight
                for class_scores in (self.scores.positives, self.scores.negatives)
            ]
        )

    @cached_property
    def bin_starts(self) -> Array:
        """The first step of each bin: at quantiles of each class, with at least `MIN_ROWS_PER_BIN` rows in a bin."""
        cumulative_counts = self.counts.cumsum(axis=1)
        positives_below, negatives_below = cumulative_counts
        positive_bin_count = int(np.clip(positives_below[-1] // POSITIVES_PER_BIN, 2, MAX_POSITIVE_BINS))
        positive_quantiles = np.arange(1, positive_bin_count) / positive_bin_count
        positive_ends = np.searchsorted(positives_below, positive_quantiles * positives_below[-1])
        negative_ends = np.searchsorted(negatives_below, np.array(NEGATIVE_BIN_QUANTILES) * negatives_below[-1])
        starts, rows_below = [0], np.append(0, cumulative_counts.sum(axis=0))
        for start in np.unique(np.concatenate([positive_ends, negative_ends])) + 1:
            if min(rows_below[start] - rows_below[starts[-1]], rows_below[-1] - rows_below[start]) >= MIN_ROWS_PER_BIN:
                starts.append(start)
        return np.array(starts)

    def fit_mixture(self, step_counts: Array) -> Mixture:
        """Fit the mixture to a batch that has `step_counts` rows in each step."""
        bin_counts = np.add.reduceat(np.vstack([self.counts, step_counts]), self.bin_starts, axis=1)
        return fit_mixture(*bin_counts)

    def estimate_prevalence(self, mixture: Mixture) -> Interval:
        """Return the prevalence of the batch that `mixture` was fitted to, or NaN and why the scores cannot give it."""
        if not mixture.is_good_fit:
            return Interval(math.nan, reason="the batch is not a mix of the two known classes")
        if (positive_count := round(self.scores.positives.effective_count)) < MIN_REFERENCE_POSITIVES:
            reason = (
                f"the model was validated on the equivalent of {positive_count} independent positives, and an estimate "
                f"without labels needs {MIN_REFERENCE_POSITIVES}"
            )
            return Interval(math.nan, reason=reason)
        prevalence = mixture.compute_interval(
            max_shift=MAX_CLASS_SHIFT, max_variance_change=MAX_VARIANCE_CHANGE, inflation=INTERVAL_INFLATION
        )
        if prevalence.high - prevalence.low > MAX_PREVALENCE_INTERVAL_WIDTH:
            reason = "the model's scores hardly tell the classes apart, or the batch or its reference is too small"
            return Interval(math.nan, reason=reason)
        return prevalence

    def project_outcomes(
        self, step_counts: Array, prevalence: Interval, alert_rate: float, row_count: int
    ) -> Estimates:
        """Return precision and missed positives, from the reference's TPR and FPR at the batch's `alert_rate`."""
        batch_tail, *class_tails = (
            np.append(0, counts[::-1].cumsum()) / counts.sum() for counts in (step_counts, *self.counts)
        )
        edges = np.arange(STEP_COUNT + 1)
        cutoff = np.interp(alert_rate, batch_tail, edges) if alert_rate else 0
        rates = np.array([np.interp(cutoff, edges, tail) for tail in class_tails])
        lows, highs = compute_exact_bounds(rates, self.counts.sum(axis=1))
        # Either class may have drifted, as in the interval of the prevalence.
        lows, highs = ndtr(ndtri(lows) - MAX_CLASS_SHIFT), ndtr(ndtri(highs) + MAX_CLASS_SHIFT)
        tpr, fpr = map(Interval.from_bounds, rates, lows, highs, strict=True)
        missed = np.multiply(prevalence[:3], 1 - np.array([tpr.estimate, tpr.high, tpr.low])) * row_count
        if not alert_rate:
            return {
                "precision": Interval(math.nan, reason="nothing is flagged"),
                "missed": prevalence.scale_by(row_count),
            }
        # Precision follows from the true or from the false share of the alerts. Use the narrower interval.
        true_share = np.multiply(prevalence[:3], tpr[:3]) / alert_rate
        false_share = (1 - np.array(prevalence[:3])) * [fpr.estimate, fpr.high, fpr.low] / alert_rate
        precision = np.clip(min(true_share, 1 - false_share, key=np.ptp), 0, 1)
        precision[0] = min(precision[0], prevalence.estimate / alert_rate)  # True positives cannot exceed positives.
        return {
            "precision": Interval.from_bounds(precision[0], precision.min(), precision.max()),
            "missed": Interval.from_bounds(*missed),
        }
