"""`rows_needed`, the sample size that resolves precision at a prevalence."""

import numpy as np

import imbal_mlflow as im


def test_zero_false_positives_among_few_negatives_requires_more_negatives():
    labels, scores = np.arange(200) < 10, np.where(np.arange(200) < 8, 0.9, 0.1)
    assert im.rows_needed(labels, scores, threshold=0.5, prevalence=0.0001).more_negatives > 190
