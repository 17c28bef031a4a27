"""Calibration statistics, compared with statsmodels' logistic regression and patsy's splines."""

import numpy as np
import pytest
import statsmodels.api as sm
from patsy import dmatrix
from scipy.special import expit, logit
from sklearn import metrics
from support import SINGLE_CANDIDATE, generate_scores, generate_table, run_untracked

import imbal_mlflow as im
from imbal_mlflow.runtime.metrics.scores import Scores
from imbal_mlflow.stats.calibration import fit_smooth_curve
from imbal_mlflow.stats.tables import compute_decision_curve


def fit_glm(labels, design, weights, groups, **options):
    """Fit a logistic regression whose covariance is clustered by `groups`."""
    model = sm.GLM(labels, design, sm.families.Binomial(), var_weights=weights, **options)
    return model.fit(cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False})


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize(
    ("row_count", "is_weighted", "is_grouped"), [(4000, False, False), (4000, True, True), (40_000, True, False)]
)
def test_calibration_metrics_and_interval_widths_match_statsmodels(row_count, is_weighted, is_grouped):
    labels, scores = generate_scores(row_count)
    weights = np.random.default_rng(1).uniform(0.5, 2, row_count) if is_weighted else np.ones(row_count)
    groups = np.arange(row_count) // (4 if is_grouped else 1)
    result = im.evaluate(
        labels, scores, weights=weights if is_weighted else None, groups=groups if is_grouped else None
    )
    slope_fit = fit_glm(labels, sm.add_constant(logit(scores)), weights, groups)
    intercept_fit = fit_glm(labels, np.ones(row_count), weights, groups, offset=logit(scores))
    for metric, fit in (("calibration_slope", slope_fit), ("calibration_in_the_large", intercept_fit)):
        assert result.estimate[metric] == pytest.approx(fit.params[-1], rel=1e-5)
        assert result.high[metric] - result.low[metric] == pytest.approx(np.ptp(fit.conf_int()[-1]), rel=0.02)
    assert result.estimate["observed_over_expected"] == pytest.approx(weights @ labels / (weights @ scores))


def test_classes_are_weighted_to_the_declared_prevalence():
    labels, scores = generate_scores()
    weights = np.where(labels, 0.01 / labels.mean(), 0.99 / (1 - labels.mean()))
    fit = sm.GLM(labels, sm.add_constant(logit(scores)), sm.families.Binomial(), var_weights=weights).fit()
    estimates = im.evaluate(labels, scores, prevalence=0.01).estimate
    assert estimates["calibration_slope"] == pytest.approx(fit.params[1])
    assert estimates["observed_over_expected"] == pytest.approx(0.01 / np.average(scores, weights=weights))


def test_intervals_cover_the_ideal_values_for_calibrated_probabilities():
    expected = {"calibration_slope": 1, "calibration_in_the_large": 0, "observed_over_expected": 1}
    is_covered = []
    for generator in map(np.random.default_rng, range(150)):
        probabilities = expit(generator.normal(-4, 1.5, 800))
        result = im.evaluate(generator.random(800) < probabilities, probabilities).loc[list(expected)]
        is_covered.append((result.low <= list(expected.values())) & (result.high >= list(expected.values())))
    assert np.mean(is_covered, axis=0).min() >= 0.9


def test_smooth_curve_is_a_natural_spline_with_a_wald_band():
    labels, scores = generate_scores(4000)
    balanced_weights = np.where(labels, 1 / labels.sum(), 1 / (~labels).sum())
    lower_bound, *knots, upper_bound = np.quantile(
        logit(scores), [0.05, 0.35, 0.65, 0.95], weights=balanced_weights, method="inverted_cdf"
    ).tolist()
    curve = fit_smooth_curve(Scores(labels, scores))
    assert len(curve) > 0
    formula = f"cr(x, knots={knots}, lower_bound={lower_bound}, upper_bound={upper_bound}) - 1"
    basis = np.asarray(dmatrix(formula, {"x": logit([*scores, *curve.score])}))
    expected = fit_glm(labels, basis[:4000], None, np.arange(4000)).get_prediction(basis[4000:]).summary_frame()
    np.testing.assert_allclose(curve.observed, expected["mean"], rtol=1e-4)
    np.testing.assert_allclose(
        logit(curve.high) - logit(curve.low), logit(expected.mean_ci_upper) - logit(expected.mean_ci_lower), rtol=0.02
    )


@pytest.mark.parametrize(
    ("scores", "reason"),
    [([0.1, 0.2, 0.8, 0.9], "overlap"), ([0.3] * 4, "equal"), ([-1, 2, 1, 3], "not probabilities")],
)
def test_undefined_slope_is_nan_with_a_reason(scores, reason):
    slope = im.evaluate([0, 0, 1, 1], scores).loc["calibration_slope"]
    assert np.isnan(slope.estimate)
    assert reason in slope.reason


def test_decision_curve_matches_the_confusion_matrix_and_ignores_costs():
    labels, scores = generate_scores()
    curve = compute_decision_curve(Scores(labels, scores, costs=np.arange(3000.0)), prevalence=None)
    assert len(curve) > 0
    for row in curve[::9].itertuples():
        odds = row.threshold / (1 - row.threshold)
        for flags, actual in ((scores >= row.threshold, row.net_benefit), (scores > -1, row.net_benefit_flag_all)):
            false_positive_share, true_positive_share = metrics.confusion_matrix(labels, flags, normalize="all")[:, 1]
            assert actual == pytest.approx(true_positive_share - odds * false_positive_share)


def test_subgroup_roc_auc_and_calibration_use_only_its_rows():
    rows = generate_table(3000)
    result = run_untracked(rows, subgroup="colour", **SINGLE_CANDIDATE)
    test_rows = rows.iloc[result.metadata.test_rows["row"]].assign(score=result.winner.run.test.scores)
    red_rows = test_rows.query("colour == 'red'")
    labels, scores = red_rows.outcome == "fraud", red_rows.score
    estimates = result.winner.subgroup_rates.query("subgroup == 'red'").set_index("rate").estimate
    assert estimates["roc_auc"] == pytest.approx(metrics.roc_auc_score(labels, scores))
    assert estimates["observed_over_expected"] == pytest.approx(labels.sum() / scores.sum())
    expected_slope = sm.Logit(labels, sm.add_constant(logit(scores))).fit().params["score"]
    assert estimates["calibration_slope"] == pytest.approx(expected_slope)
