"""The stratified sample of unflagged rows that `audit` draws."""

import numpy as np
import pytest
from scipy.special import expit

from imbal_mlflow.monitoring.audit_sampling import Strata

SCORES = expit(np.random.default_rng(0).normal(-5, 2, 50_000))
FLAGS = SCORES > 0.6


@pytest.mark.parametrize(("row_count", "sample_size"), [(50_000, 16), (50_000, 3000), (40, 25), (5, 16)])
def test_sample_has_the_requested_size_or_all_unflagged_rows(row_count, sample_size):
    scores, flags = SCORES[:row_count], FLAGS[:row_count]
    sample_index = Strata(scores, flags).sample_rows(sample_size)
    assert len(np.unique(sample_index)) == min(sample_size, np.sum(~flags))


def test_high_scores_are_oversampled():
    sample_index = Strata(SCORES, FLAGS).sample_rows(3000)
    assert SCORES[sample_index].mean() > 2 * SCORES[~FLAGS].mean()
