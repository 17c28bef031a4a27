"""One-sided confidence bounds that guarantee a constraint on new rows, and the confidence that a sample allows."""

from typing import Any

import numpy as np
from scipy.special import betaincinv

# Precision is not monotone in the threshold, so it is tested at these recalls, with a Bonferroni correction.
RECALL_LEVELS = np.array([0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0])
MIN_BETA_SHAPE = 1e-9  # keeps the shape parameter positive where `rate` is 1


def compute_upper_bound(rate: Any, count: float, confidence: float) -> Any:
    """Return the Clopper-Pearson upper bound of a `rate` observed in `count` rows, or `rate` if `confidence` is 0."""
    if not confidence:
        return rate
    bound = betaincinv(rate * count + 1, np.maximum((1 - rate) * count, MIN_BETA_SHAPE), confidence)
    return np.where(rate < 1, bound, 1.0)


def compute_worst_fpr(tpr: Any, fpr: Any, positive_count: float, negative_count: float, confidence: float) -> Any:
    """Return the FPR which, with the observed `tpr`, gives the lower confidence bound of precision.

    Conditional on the number of alerts, the false positives are at most binomial, which bounds FPR / TPR.
    """
    true_positives, false_positives = tpr * positive_count, fpr * negative_count
    max_false_discovery_rate = betaincinv(
        false_positives + 1, true_positives, 1 - (1 - confidence) / len(RECALL_LEVELS)
    )
    with np.errstate(divide="ignore"):
        return max_false_discovery_rate / (1 - max_false_discovery_rate) * true_positives / negative_count


def compute_max_fpr_confidence(
    max_fpr: float, _positive_count: float, negative_count: float, _prevalence: float
) -> float:
    return 1 - (1 - max_fpr) ** negative_count


def compute_max_recall_confidence(
    min_recall: float, positive_count: float, _negative_count: float, _prevalence: float
) -> float:
    return 1 - min_recall**positive_count


def compute_max_precision_confidence(
    min_precision: float, positive_count: float, negative_count: float, prevalence: float
) -> float:
    odds = min_precision / (1 - min_precision) * (1 - prevalence) / prevalence * positive_count / negative_count
    return max(0.0, 1 - len(RECALL_LEVELS) * (odds / (1 + odds)) ** positive_count)
