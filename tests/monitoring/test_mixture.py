"""The prevalence estimate from unlabelled scores, and its goodness-of-fit test."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from imbal_mlflow.monitoring.mixture import fit_mixture


def test_mixture_matches_joint_maximum_likelihood_and_profile_interval():
    # Counts by score bin of the reference positives, the reference negatives and the batch.
    counts = np.array([[3, 8, 20, 30], [900, 400, 60, 9], [6100, 2900, 620, 300]])

    def compute_profile_deviance(prevalence):
        def compute_deviance(logits):
            class_probabilities = special.softmax(logits.reshape(2, 4), axis=1)
            batch_probabilities = [prevalence, 1 - prevalence] @ class_probabilities
            fitted = np.vstack([class_probabilities, batch_probabilities]) * counts.sum(axis=1, keepdims=True)
            return 2 * (counts * np.log(counts / fitted)).sum()

        return optimize.minimize(compute_deviance, np.log(counts[:2]).ravel()).fun

    mixture = fit_mixture(*counts)
    optimum = optimize.minimize_scalar(compute_profile_deviance, bounds=(0.01, 0.2))
    assert mixture.estimate == pytest.approx(optimum.x, rel=0.005)
    assert mixture.p_value == pytest.approx(stats.chi2.sf(optimum.fun, 2), rel=0.02)
    interval = mixture.compute_interval(max_shift=0)
    for bound in (interval.low, interval.high):
        # 3.84 is the 95% quantile of chi-squared with one degree of freedom.
        assert compute_profile_deviance(bound) - optimum.fun == pytest.approx(3.84, abs=0.05)


def test_drifted_negatives_fail_the_fit_with_one_reference_positive():
    assert not fit_mixture([0, 0, 0, 1], [5000, 4000, 900, 10], [46_000, 43_000, 11_000, 400]).is_good_fit
