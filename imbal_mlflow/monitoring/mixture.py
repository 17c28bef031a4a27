"""Estimate the prevalence of unlabelled rows by fitting their scores as a mixture of two reference classes.

Three histograms are fitted jointly by maximum likelihood: reference positives, reference negatives, and a batch that
mixes them. The interval and the goodness-of-fit test therefore include the sampling error of the references. Drift
that is too small for that test to detect can still bias the estimate severalfold, so the interval also allows for it.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import brentq, minimize, minimize_scalar
from scipy.special import chdtrc, chdtri, expit, logit, ndtri

from ..runtime.metrics.scores import Array
from ..stats.estimates import CONFIDENCE_LEVEL, Interval

# The test statistic is only approximately chi-square in sparse bins, so the level is well under the accepted
# false-misfit rate of 5%.
SIGNIFICANCE_LEVEL = 0.01
FIXED_REFERENCE_P_VALUE_FACTOR = 10  # the second goodness-of-fit test runs at a tenth of SIGNIFICANCE_LEVEL
PSEUDOCOUNT = 0.01  # rows added to every bin, so that no bin has probability 0 in a class
LOG_ODDS_BOUNDS = logit([1e-8, 1 - 1e-8])  # the search range of the prevalence
GRID_POINT_COUNT = 25
LOG_ODDS_TOLERANCE = 1e-3  # of an interval's bounds
DEVIANCE_TOLERANCE = 1e-5  # relative
MULTIPLIER_BRACKET_MARGIN = 1e-6  # relative
MULTIPLIER_TOLERANCE = 1e-9  # rows


@dataclass(frozen=True, eq=False, kw_only=True)
class Mixture:
    counts: Array  # by bin, with one row each for the reference positives, the reference negatives and the batch
    estimate: float  # the maximum-likelihood prevalence without drift
    deviance: float  # at `estimate`
    p_value: float  # of the goodness-of-fit test
    observed: Array  # the batch's share in each bin
    expected: Array  # the shares of the maximum-likelihood mixture with the references fixed

    @property
    def is_good_fit(self) -> bool:
        return self.p_value >= SIGNIFICANCE_LEVEL

    def compute_interval(
        self, *, max_shift: float, max_variance_change: float = 0.0, inflation: float = 1.0
    ) -> Interval:
        """Return the prevalence, with a profile-likelihood interval in which drift is a nuisance parameter.

        The scores of either class may be shifted by up to `max_shift` standard deviations, and the negatives' variance
        may change by about the fraction `max_variance_change`. The likelihood ratio is taken against the fit without
        drift, so the interval contains that fit's own interval.
        """
        max_deviance = self.deviance + inflation**2 * chdtri(1, 1 - CONFIDENCE_LEVEL)
        positive_scores, negative_scores = _compute_normal_scores(self.counts[:2])
        zeros = np.zeros_like(positive_scores)
        statistics = np.array([(positive_scores, zeros), (zeros, negative_scores), (zeros, negative_scores**2 / 2)])
        tilt_bounds = [(-limit, limit) for limit in (max_shift, max_shift, max_variance_change)]
        start = np.clip(logit(self.estimate), *LOG_ODDS_BOUNDS)

        @cache
        def compute_excess(log_odds: float) -> float:
            """Return the excess over `max_deviance`, on a square-root scale, where root finding converges faster."""
            result = minimize(
                _compute_drifted_deviance,
                np.zeros(len(statistics)),
                args=(self.counts, statistics, expit(log_odds)),
                jac=True,
                bounds=tilt_bounds,
                options={"ftol": DEVIANCE_TOLERANCE},
            )
            return math.sqrt(max(result.fun, 0)) - math.sqrt(max_deviance)

        def find_bound(limit: float) -> float:
            if compute_excess(limit) <= 0:
                return float(limit > 0)
            return float(expit(brentq(compute_excess, limit, start, xtol=LOG_ODDS_TOLERANCE)))

        return Interval.from_bounds(self.estimate, *map(find_bound, LOG_ODDS_BOUNDS))


def fit_mixture(positive_counts: Array, negative_counts: Array, batch_counts: Array) -> Mixture:
    """Fit the prevalence to three histograms with the same bins, and test the goodness of fit."""
    counts = np.array([positive_counts, negative_counts, batch_counts], float) + PSEUDOCOUNT
    shares = counts / counts.sum(axis=1, keepdims=True)

    def compute_deviance(log_odds: float) -> float:
        return float(2 * (counts * np.log(shares / _fit_bin_shares(counts, expit(log_odds)))).sum())

    # The profile is flat far from its minimum, where a local search fails, so a grid brackets the minimum first.
    grid = np.linspace(LOG_ODDS_BOUNDS[0], LOG_ODDS_BOUNDS[1], GRID_POINT_COUNT)
    best_index = int(np.argmin(list(map(compute_deviance, grid))))
    bracket = grid[[max(best_index - 1, 0), min(best_index + 1, len(grid) - 1)]]
    optimum = minimize_scalar(compute_deviance, bounds=bracket)
    if best_index == 0:
        prevalence = 0.0
    elif best_index == len(grid) - 1:
        prevalence = 1.0
    else:
        prevalence = float(expit(optimum.x))
    bin_count = len(batch_counts)
    p_value = chdtrc(bin_count - 2, max(optimum.fun, 0)) if bin_count > 2 else 1.0

    # With few reference positives, the joint fit can explain shifted negatives as positives, at a far wrong
    # prevalence. The second test rejects a prevalence that disagrees with the one fitted with the references fixed.
    fixed_log_odds = minimize_scalar(
        lambda log_odds: -shares[2] @ np.log(expit([log_odds, -log_odds]) @ shares[:2]), bounds=LOG_ODDS_BOUNDS
    ).x
    excess_deviance = max(compute_deviance(fixed_log_odds) - optimum.fun, 0)
    p_value = min(p_value, FIXED_REFERENCE_P_VALUE_FACTOR * chdtrc(1, excess_deviance))
    return Mixture(
        counts=counts,
        estimate=prevalence,
        deviance=float(optimum.fun),
        p_value=float(p_value),
        observed=shares[2],
        expected=expit([fixed_log_odds, -fixed_log_odds]) @ shares[:2],
    )


def _compute_normal_scores(class_counts: Array) -> Array:
    """Return each bin's mean score in each class, on the scale on which that class is standard normal."""
    shares = class_counts / class_counts.sum(axis=1, keepdims=True)
    densities = np.exp(-(ndtri(shares.cumsum(axis=1)[:, :-1]) ** 2) / 2) / math.sqrt(2 * math.pi)
    return -np.diff(densities, prepend=0, append=0) / shares


def _compute_drifted_deviance(tilts: Array, counts: Array, statistics: Array, prevalence: float) -> tuple[float, Array]:
    """Return the deviance at `prevalence` with the reference classes exponentially tilted, and its gradient in `tilts`.

    `statistics` has the shape (tilt, class, bin). For a normal distribution, a tilt by the score moves the mean, and a
    tilt by half of its square changes the variance.
    """
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts.copy()
    shares[:2] *= np.exp(np.tensordot(tilts, statistics, 1))
    shares /= shares.sum(axis=1, keepdims=True)
    terms = 2 * totals * shares * np.log(shares / _fit_bin_shares(totals * shares, prevalence))
    centered_statistics = statistics - (shares[:2] * statistics).sum(axis=2, keepdims=True)
    return float(terms.sum()), (terms[:2] * centered_statistics).sum(axis=(1, 2))


def _fit_bin_shares(counts: Array, prevalence: float) -> Array:
    """Return the maximum-likelihood bin shares of the three histograms in `counts` at `prevalence`.

    Each class's shares must sum to 1. Given the Lagrange multipliers of those two constraints, which sum to the row
    count, each bin's share is the root of a quadratic. So the search is over one multiplier only.
    """
    positives, negatives, batch = counts
    row_count = counts.sum()

    def compute_class_shares(multiplier: float) -> Array:
        positive_scale, negative_scale = multiplier / prevalence, (row_count - multiplier) / (1 - prevalence)
        positive_term, negative_term = positive_scale * (batch + negatives), negative_scale * (batch + positives)
        cross_term = 4 * positive_scale * negative_scale * positives * negatives
        discriminant = (positive_term - negative_term) ** 2 + cross_term
        # The batch's count divided by its fitted share, in each bin.
        root = 2 * batch * positive_scale * negative_scale / (positive_term + negative_term + np.sqrt(discriminant))
        return np.array(
            [positives / prevalence / (positive_scale - root), negatives / (1 - prevalence) / (negative_scale - root)]
        )

    def compute_log_sum_ratio(multiplier: float) -> float:
        return np.subtract(*np.log(compute_class_shares(multiplier).sum(axis=1)))

    # A multiplier is the row count attributed to its class: its reference rows plus a part of the batch.
    min_multiplier = positives.sum() * (1 - MULTIPLIER_BRACKET_MARGIN)
    max_multiplier = row_count - negatives.sum() * (1 - MULTIPLIER_BRACKET_MARGIN)
    multiplier = brentq(compute_log_sum_ratio, min_multiplier, max_multiplier, xtol=MULTIPLIER_TOLERANCE)
    class_shares = compute_class_shares(multiplier)
    class_shares /= class_shares.sum(axis=1, keepdims=True)
    return np.vstack([class_shares, np.array([prevalence, 1 - prevalence]) @ class_shares])
