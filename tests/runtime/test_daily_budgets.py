"""`budget=N/day`, compared with a pandas implementation of the same decision rule."""

import mlflow
import numpy as np
import pandas as pd
import pytest
from support import SINGLE_CANDIDATE, build_plan, generate_table, raises_error, run_cli, run_untracked

import imbal_mlflow as im
from imbal_mlflow.data.io import files
from imbal_mlflow.runtime.decision.period_budget import PeriodBudget
from imbal_mlflow.runtime.decision.periods import floor_to_period

DAILY_LIMIT = 5
DAILY_SETTINGS = {
    "families": ["logistic"],
    "strategies": ["none"],
    "trials": 1,
    "time": "when",
    "threshold": f"budget={DAILY_LIMIT}/day",
}
FALSE_ALARM_COST = 2
COSTS = {"miss": "price", "false_alarm": FALSE_ALARM_COST}


def generate_timed_table(size=4000, seed=0, day_count=40, prevalence=0.08):
    generator = np.random.default_rng(seed)
    times = pd.Timestamp("2024-03-01") + pd.to_timedelta(generator.integers(day_count * 1440, size=size), "min")
    return generate_table(size, seed, prevalence).assign(when=times, price=generator.lognormal(3, 1.5, size).round(2))


def compute_expected_flags(rows, probability, threshold, costs):
    """Flag each day's `DAILY_LIMIT` rows of highest priority, among those with `probability >= threshold`."""
    priority = probability * rows.price - (1 - probability) * FALSE_ALARM_COST if costs else probability
    ranks = priority.where(probability >= threshold).groupby(rows.when.dt.date).rank(ascending=False, method="first")
    return ranks <= DAILY_LIMIT


@pytest.fixture(scope="module", params=[None, COSTS], ids=["by probability", "by expected saving"])
def costs(request):
    return request.param


@pytest.fixture(scope="module")
def daily_study(costs, store_directory):
    return im.run_study(data=generate_timed_table(), target="outcome", costs=costs, **DAILY_SETTINGS)


@pytest.fixture
def batch():
    return generate_timed_table(1500, 1, day_count=10, prevalence=0.15)


def test_pyfunc_estimator_and_cli_flag_the_top_rows_of_each_day(daily_study, costs, batch, tmp_path, monkeypatch):
    threshold = daily_study.study.winner.run.threshold
    predictions = mlflow.pyfunc.load_model(daily_study.model_uri).predict(batch)
    expected = compute_expected_flags(batch, predictions.probability, threshold, costs)
    assert 0 < expected.sum() < (predictions.probability >= threshold).sum() / 2
    assert list(predictions.flag) == list(expected)
    assert list(daily_study.estimator.predict(batch) == "fraud") == list(expected)

    monkeypatch.setattr(files, "CHUNK_CELLS", 2000)
    data, output = tmp_path / "batch.csv", tmp_path / "out.csv"
    batch.to_csv(data, index=False)
    options = ["--data", data, "--output", output, "--reasons", 1, "--flagged-only"]
    result = run_cli("predict", daily_study.model_uri, *options)
    assert result.status == 0, result.err
    actual = pd.read_csv(output)
    assert list(actual.flag) == list(expected)
    assert list(actual.reason_1.notna()) == list(expected)


def test_missing_time_is_rejected(daily_study, batch):
    with raises_error(im.InputError, "missing_time", "'when'", "data row 3"):
        daily_study.study.winner.model.predict(batch.assign(when=batch.when.mask(batch.index == 2)))


def test_study_metrics_and_stored_scores_apply_the_daily_limit(daily_study, costs):
    run, test_rows = daily_study.study.winner.run, daily_study.test_rows
    rows = generate_timed_table().iloc[test_rows["row"]].assign(fold=test_rows["fold"].to_numpy())
    folds = daily_study.study.nested_cv.outer_folds.set_index("fold")
    is_positive = rows.outcome == "fraud"
    flags = compute_expected_flags(rows, pd.Series(run.test.scores, rows.index), rows.fold.map(folds.threshold), costs)
    assert list(folds.recall) == pytest.approx(list(flags[is_positive].groupby(rows.fold).mean()))
    assert list(folds.precision) == pytest.approx(list(is_positive[flags].groupby(rows.fold).mean()))
    if costs:
        row_costs = rows.price.where(is_positive, FALSE_ALARM_COST).where(flags != is_positive, 0)
        assert list(folds.cost) == pytest.approx(list(row_costs.groupby(rows.fold).mean()))

    expected_recall = pytest.approx(flags[is_positive].mean())
    stored = im.compare(daily_study, prevalences=[0.01], log=False).set_index("metric").estimate
    assert stored["recall"] == expected_recall
    assert daily_study.to_dict()["test"]["recall"] == expected_recall
    assert run.policy.value == pytest.approx(DAILY_LIMIT / 100, rel=0.1)  # The table has 100 rows per day.


def test_holdout_metrics_apply_the_daily_limit():
    table = generate_timed_table()
    result = run_untracked(table, **DAILY_SETTINGS | SINGLE_CANDIDATE)
    rows, run = table.iloc[result.metadata.test_rows["row"]], result.winner.run
    flags = compute_expected_flags(rows, pd.Series(run.test.scores, rows.index), run.threshold, None)
    assert result.winner.test.estimates["alert_rate"].estimate == pytest.approx(flags.mean())
    assert 0 < flags.sum() < (run.test.scores >= run.threshold).sum()


@pytest.fixture
def business_days():
    """Four weeks with 30 rows on each day from Monday to Friday."""
    return pd.bdate_range("2024-01-01", periods=20).repeat(30)


def convert_to_seconds(dates):
    return dates.as_unit("s").asi8.astype(float)


def test_week_starts_on_monday(business_days):
    actual = pd.to_datetime(floor_to_period(convert_to_seconds(business_days), "week"), unit="s")
    assert list(actual) == list(business_days.to_period("W").start_time)


def test_rows_per_period_excludes_empty_periods(business_days):
    seconds = convert_to_seconds(business_days)
    assert PeriodBudget(limit=1, period="day")._estimate_rows_per_period(seconds, seconds[300]) == 30


def test_rows_per_period_extrapolates_a_partial_period():
    seconds = np.arange(0, 6 * 3600, 60.0)
    assert PeriodBudget(limit=1, period="day")._estimate_rows_per_period(seconds, 5 * 3600) == pytest.approx(1440)


@pytest.mark.parametrize(
    ("settings", "code", "fragments"),
    [
        ({"time": None}, "invalid_value", ["5/day", "--time"]),
        ({"time": "visits"}, "missing_time_unit", ["'visits'", "--time-unit"]),
        ({"time": "day", "threshold": "budget=5/hour"}, "missing_time_of_day", ["'day'"]),
        ({"threshold": "budget=5/month"}, "invalid_value", ["threshold.budget", "5/month", "200/day"]),
        ({"threshold": "budget=0.5/day"}, "invalid_value", ["threshold.budget", "0.5/day", "200/day"]),
        ({"costs": COSTS, "drop": ["price"]}, "cost_column_not_feature", ["'price'"]),
    ],
    ids=["no time column", "numeric times", "hourly on dates", "unknown period", "fractional limit", "dropped cost"],
)
def test_unenforceable_budget_is_rejected(settings, code, fragments):
    table = generate_timed_table().assign(day=lambda rows: rows.when.dt.floor("D"))
    with raises_error(im.InputError, code, *fragments):
        build_plan(table, **DAILY_SETTINGS | settings)
