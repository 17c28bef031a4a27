"""Measure the ranking, calibration and alert rate of a model fitted with --time, when its latest rows have drifted.

python -m benchmarks.later_periods [STUDIES]

Each model is fitted on rows whose last quarter may have another distribution, and is evaluated on new rows from that
distribution.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

from benchmarks.samples import fit_saved_model

ALERT_BUDGET = 0.05  # share of rows
SEASON_STANDARD_DEVIATION = 0.1
UNPENALIZED_C = 1e6
# Each distribution is (prevalence, the positives' feature means).
INITIAL_DISTRIBUTION = (0.04, [1.8, 1.2, 0, 0])
DRIFTED_DISTRIBUTIONS = {
    "no drift": INITIAL_DISTRIBUTION,
    "three times the positives": (0.12, INITIAL_DISTRIBUTION[1]),
    "a new pattern": (0.04, [0, 0, 1.8, 1.2]),
}


def generate_period(generator, row_count, distribution, *, season):
    """Return the rows of one period.

    The `season` feature lets a model learn the drift, which a calibrator of earlier rows would then correct twice.
    """
    prevalence, positive_means = distribution
    labels = generator.random(row_count) < prevalence
    features = pd.DataFrame(generator.normal(size=(row_count, 4)) + labels[:, None] * positive_means).add_prefix("x")
    season_noise = generator.normal(0, SEASON_STANDARD_DEVIATION, row_count)
    return features.assign(season=season + season_noise, y=labels.astype(int))


def simulate_drift(drift, family, seed, row_count=8_000, test_row_count=50_000):
    """Fit a model of `family` with and without the last quarter, and return its metrics on new rows after `drift`."""
    generator = np.random.default_rng(seed)
    initial_rows = generate_period(generator, row_count * 3 // 4, INITIAL_DISTRIBUTION, season=0)
    latest_rows = generate_period(generator, row_count // 4, DRIFTED_DISTRIBUTIONS[drift], season=1)
    test_rows = generate_period(generator, test_row_count, DRIFTED_DISTRIBUTIONS[drift], season=1)
    settings = {"time": "t", "threshold": {"budget": ALERT_BUDGET}, "seed": seed}
    settings |= {"families": [family], "strategies": ["none"], "trials": 2}
    predictions = fit_saved_model(pd.concat([initial_rows, latest_rows]), **settings).predict(test_rows)
    baseline_predictions = fit_saved_model(initial_rows, **settings).predict(test_rows)
    recalibration = LogisticRegression(C=UNPENALIZED_C).fit(special.logit(predictions[["probability"]]), test_rows.y)
    return {
        "average precision": average_precision_score(test_rows.y, predictions.probability),
        "without the last quarter": average_precision_score(test_rows.y, baseline_predictions.probability),
        "observed / expected": test_rows.y.mean() / predictions.probability.mean(),
        "calibration slope": recalibration.coef_[0, 0],
        "alerts / budget": predictions.flag.mean() / ALERT_BUDGET,
    }


def main(study_count=20):
    grid = list(product(DRIFTED_DISTRIBUTIONS, ("logistic", "xgboost"), range(study_count)))
    records = Parallel(-1)(delayed(simulate_drift)(*case) for case in grid)
    table = pd.DataFrame(records, pd.MultiIndex.from_tuples(grid, names=["drift", "family", "seed"]))
    print(table.groupby(["drift", "family"], sort=False).agg(["mean", "std"]).round(2).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
