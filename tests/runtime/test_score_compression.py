"""The compressed tuning scores from which a threshold is chosen again at another prevalence."""

import numpy as np
import pytest
from support import generate_scores

from imbal_mlflow.runtime.decision.policies import Policy
from imbal_mlflow.runtime.metrics.scores import Scores


@pytest.mark.parametrize(
    ("name", "value"), [("f_beta", 2), ("cost", 1), ("budget", 0.03), ("max_fpr", 0.05), ("min_precision", 0.3)]
)
def test_compressed_scores_give_the_same_threshold(name, value):
    policy, generator = Policy(name, value), np.random.default_rng(0)
    labels, scores = generate_scores(8000, prevalence=0.02, decimals=4)
    original = Scores(
        labels, scores, weights=generator.exponential(size=8000), costs=np.where(labels, 20, 1) * generator.random(8000)
    )
    compressed = policy.compress_scores(original)
    assert len(compressed.labels) < 1200
    for prevalence in (0.0005, 0.02, 0.4):
        assert policy.choose_threshold(compressed, prevalence) == policy.choose_threshold(original, prevalence)
