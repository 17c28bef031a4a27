"""Calibrators: increasing functions of the log-odds, which therefore preserve every ranking metric."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit, logit

from ..errors import parse_fraction
from ..metrics.scores import Array, Scores

# In float64 the probability rounds to 1 at a log-odds of 37, so rows would tie. Log-odds beyond this are compressed.
SATURATION_LOG_ODDS = 20.0
TAIL_COMPRESSION = 4  # divides the logarithm of the excess over `SATURATION_LOG_ODDS`
MIN_PROBABILITY, MAX_PROBABILITY = 1e-300, 1 - 1e-16  # keep the log-odds finite
MIN_SLOPE = 1e-3


def to_probability(log_odds: Array) -> Array:
    """Apply the logistic function, compressed in its far tails so that it stays strictly increasing."""
    clipped = np.clip(log_odds, -SATURATION_LOG_ODDS, SATURATION_LOG_ODDS)
    excess = log_odds - clipped
    if not excess.any():
        return expit(clipped)
    return expit(clipped + np.sign(excess) * np.log1p(np.abs(excess)) / TAIL_COMPRESSION)


def _to_log_odds(scores: Array) -> Array:
    return logit(np.clip(scores, MIN_PROBABILITY, MAX_PROBABILITY))


@dataclass(frozen=True)
class Calibrator:
    """An affine function of the log-odds, whose output is calibrated for a population with `prevalence`."""

    prevalence: float
    slope: float = 1.0
    intercept: float = 0.0

    def __call__(self, scores: Array) -> Array:
        return to_probability(self.slope * _to_log_odds(scores) + self.intercept)

    def shift_prior(self, prevalence: float) -> Calibrator:
        """Return the calibrator for another `prevalence`, which adds `logit(new) - logit(old)` to the log-odds."""
        shift = logit(parse_fraction("prevalence", prevalence)) - logit(parse_fraction("prevalence", self.prevalence))
        return replace(self, prevalence=prevalence, intercept=self.intercept + float(shift))

    def to_dict(self) -> dict[str, float]:
        return {"prevalence": self.prevalence, "slope": self.slope, "intercept": self.intercept}

    @classmethod
    def from_dict(cls, stored: Mapping[str, float]) -> Calibrator:
        return cls(prevalence=stored["prevalence"], slope=stored["slope"], intercept=stored["intercept"])


def fit_sigmoid(raw: Scores, prevalence: float) -> Calibrator:
    """Fit Platt's calibrator to the uncalibrated scores `raw`.

    The slope is fitted at the sample prevalence, where it is best determined. The intercept makes the mean
    probability equal `prevalence` in a population with that prevalence.
    """
    log_odds, labels = _to_log_odds(raw.scores), raw.labels
    weights = np.ones(len(labels)) if raw.weights is None else raw.weights
    normalized_weights = weights / weights.sum()
    # Platt's smoothed targets keep the slope finite if the classes are separable.
    positive_count = raw.positives.effective_count
    targets = np.where(labels, (positive_count + 1) / (positive_count + 2), 1 / (raw.negatives.effective_count + 2))
    centered = log_odds - normalized_weights @ log_odds
    loss_scale = min(raw.prevalence, 1 - raw.prevalence)

    def compute_loss_and_gradient(params: Array) -> tuple[float, Array]:
        fitted = params[0] * centered + params[1]
        residuals = normalized_weights * (expit(fitted) - targets)
        loss = normalized_weights @ (np.logaddexp(0, fitted) - targets * fitted)
        return loss / loss_scale, np.array([residuals @ centered, residuals.sum()]) / loss_scale

    initial_params, bounds = [1.0, logit(raw.prevalence)], [(MIN_SLOPE, None), (None, None)]
    slope = float(minimize(compute_loss_and_gradient, initial_params, jac=True, method="L-BFGS-B", bounds=bounds).x[0])
    population_weights = weights * np.where(
        labels, prevalence / raw.positives.total_weight, (1 - prevalence) / raw.negatives.total_weight
    )
    scaled_log_odds, prior_log_odds = slope * log_odds, logit(prevalence)
    intercept = brentq(
        lambda shift: population_weights @ expit(scaled_log_odds + shift) - prevalence,
        prior_log_odds - scaled_log_odds.max() - 1,
        prior_log_odds - scaled_log_odds.min() + 1,
    )
    return Calibrator(prevalence=prevalence, slope=slope, intercept=float(intercept))
