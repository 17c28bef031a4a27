import numpy as np
import pytest
from scipy import stats
from support import generate_scores, raises_error

import imbal_mlflow as im
from imbal_mlflow.runtime.metrics.scores import Scores
from imbal_mlflow.runtime.models.calibration import Calibrator, fit_sigmoid
from imbal_mlflow.stats.tables import compute_calibration_curve


def test_shift_prior_matches_worked_example_and_is_invertible():
    probabilities = np.array([0.01, 0.1, 0.5, 0.9])
    shifted = Calibrator(0.1).shift_prior(0.5)(probabilities)
    assert shifted == pytest.approx([0.0833, 0.5, 0.9, 0.9878], abs=5e-5)
    assert Calibrator(0.5).shift_prior(0.1)(shifted) == pytest.approx(probabilities)


@pytest.mark.parametrize("prior", [0, 1])
def test_shift_prior_rejects_a_degenerate_prior(prior):
    with raises_error(im.InputError, "fraction_out_of_range", f"got {prior}"):
        Calibrator(0.1).shift_prior(prior)


def test_sigmoid_preserves_ranking_and_is_calibrated_at_the_prevalence():
    labels, scores = generate_scores(20_000)
    calibrated = fit_sigmoid(Scores(labels, scores), 0.001)(scores)
    np.testing.assert_array_equal(stats.rankdata(calibrated), stats.rankdata(scores))
    assert 0.001 * calibrated[labels].mean() + 0.999 * calibrated[~labels].mean() == pytest.approx(0.001)
    curve = compute_calibration_curve(Scores(labels, calibrated), prevalence=0.001)
    assert ((curve.low < curve.mean_score) & (curve.mean_score < curve.high)).all()
    assert (curve.positives.sum(), curve.negatives.sum()) == (labels.sum(), (~labels).sum())
