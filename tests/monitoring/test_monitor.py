"""`monitor` and `audit` on registered models, with no labels, partial labels and complete labels."""

import html
import json
import shutil
import uuid

import mlflow
import pandas as pd
import pytest
from sklearn.metrics import recall_score
from support import ROOT, SINGLE_CANDIDATE, generate_table, get_codes, raises_error, run_cli, run_cli_json

import imbal_mlflow as im
from benchmarks import monitoring
from imbal_mlflow.data.io import files
from imbal_mlflow.monitoring.score_reference import ScoreReference
from imbal_mlflow.stats.estimates import Interval
from imbal_mlflow.tracking.models import open_model

MODEL_EXPERIMENT = "monitored"
STUDY_ROWS = generate_table(8000)


def generate_batch(size=6000, seed=1, prevalence=0.08):
    return generate_table(size, seed, prevalence).assign(case=[f"c{seed}-{index:05}" for index in range(size)])


def register_model(**settings):
    """Run a study on `STUDY_ROWS`, register its winner under a new name, and return the URI of its alias."""
    study = im.run_study(
        data=STUDY_ROWS, target="outcome", experiment=MODEL_EXPERIMENT, quiet=True, **SINGLE_CANDIDATE | settings
    )
    name = uuid.uuid4().hex
    im.register(study, name=name, alias="champion")
    return f"models:/{name}@champion"


@pytest.fixture(scope="module")
def model_uri(store_directory):
    return register_model(families=["xgboost"])


def predict_flags(model_uri, rows):
    return mlflow.pyfunc.load_model(model_uri).predict(rows).flag.to_numpy()


def is_in_interval(summary, metric, value):
    return summary[f"{metric}_low"] <= value <= summary[f"{metric}_high"]


@pytest.mark.slow
def test_interval_coverage_and_false_alarm_rates_in_simulation():
    cases = [("holdout", 1), ("cross_fit", 3), ("walk_forward", 5), ("cross_fit", 7)]
    records = [
        record for assessment, seed in cases for record in monitoring.simulate_label_shift(None, assessment, 150, seed)
    ]
    means = pd.DataFrame(records).mean(numeric_only=True)
    for coverage in ("prevalence", "audited recall", "precision"):
        assert means[coverage] >= 0.8, coverage
    for false_alarm_rate in ("misfit", "breach"):
        assert means[false_alarm_rate] <= 0.2, false_alarm_rate
    assert means["its width"] < means["a uniform sample's"]


def test_unlabelled_batch_gets_estimates_and_a_run_linked_to_the_version(model_uri, tmp_path, monkeypatch):
    batch = generate_batch(prevalence=0.25)
    batch.drop(columns="outcome").to_csv(tmp_path / "batch.csv", index=False, sep=";")
    monkeypatch.setattr(files, "CHUNK_CELLS", 10_000)
    summary = run_cli_json("monitor", model_uri, "--data", tmp_path / "batch.csv")

    flags, is_positive = predict_flags(model_uri, batch), batch.outcome == "fraud"
    assert (summary["rows"], summary["alert_rate"], summary["recall"]) == (6000, flags.mean(), None)
    assert is_in_interval(summary, "prevalence", 0.25)
    assert not is_in_interval(summary, "prevalence", 0.12)
    assert is_in_interval(summary, "precision", is_positive[flags].mean())
    assert is_in_interval(summary, "missed", is_positive[~flags].sum())
    assert summary["reaim_at"] == pytest.approx(summary["prevalence"], rel=0.05)
    assert [finding["code"] for finding in summary["findings"]] == ["alert_rate_moved"]

    run = mlflow.get_run(summary["run_id"])
    assert (run.data.params["model_version"], summary["model_uri"]) == ("1", model_uri.replace("@champion", "/1"))
    assert [model.model_id for model in run.inputs.model_inputs] == [mlflow.models.get_model_info(model_uri).model_id]
    assert mlflow.get_experiment(run.info.experiment_id).name == MODEL_EXPERIMENT


@pytest.mark.parametrize("prevalence", [0, 0.005])
def test_projected_true_positives_do_not_exceed_positives(model_uri, prevalence):
    reference = ScoreReference.from_model(mlflow.pyfunc.load_model(model_uri).get_raw_model())
    counts, alert_rate = reference.counts.sum(axis=0), 0.01
    outcomes = reference.project_outcomes(counts, Interval.from_bounds(prevalence, 0, 0.2), alert_rate, 6000)
    precision = outcomes["precision"]
    assert precision.low <= precision.estimate <= prevalence / alert_rate < precision.high


def test_mixture_misfit_omits_estimates_and_lists_drifted_columns(model_uri, tmp_path):
    batch = generate_batch()
    batch.assign(amount=batch.amount + 0.5).to_csv(tmp_path / "batch.csv", index=False)
    summary = run_cli_json("monitor", model_uri, "--data", tmp_path / "batch.csv")
    for key in ("prevalence", "prevalence_high", "precision", "reaim_at"):
        assert summary[key] is None, key
    assert (summary["findings"][0]["code"], summary["moved_columns"]) == ("misfit", ["amount"])


def test_column_drift_without_misfit_omits_the_prior_shift_advice(model_uri):
    summary = im.monitor(model_uri, generate_batch(1500, prevalence=0.25).replace({"green": "None"})).to_dict()
    assert (summary["moved_columns"], summary["reaim_at"]) == (["colour"], None)
    assert is_in_interval(summary, "prevalence", 0.25)


def test_labelled_batch_gives_exact_metrics_and_a_comparable_but_unregistrable_run(model_uri, study):
    batch = generate_batch(seed=2)
    result = im.monitor(model_uri, batch, target="outcome")
    summary, flags, is_positive = result.to_dict(), predict_flags(model_uri, batch), batch.outcome == "fraud"
    assert summary["recall"] == pytest.approx(recall_score(is_positive, flags))
    assert (summary["labelled"], summary["precision"]) == ("all", pytest.approx(is_positive[flags].mean()))
    assert summary["prevalence"] == is_positive.mean()
    assert is_in_interval(summary, "observed_over_expected", 1)

    other_result = im.monitor(study.model_uri, batch, target="outcome")
    comparison = im.compare([result, other_result], prevalences=[0.01], log=False)
    assert set(comparison.run_id) == {result.run_id, other_result.run_id}
    assert comparison.paired.all()
    assert comparison.query("metric == 'recall'").estimate.iloc[0] == pytest.approx(summary["recall"])

    with raises_error(im.InputError, "run_not_registrable", result.run_id):
        im.register(result, name="unregistrable")


def test_alert_labels_give_precision_and_only_a_random_audit_adds_recall(model_uri, tmp_path):
    batch = generate_batch(20_000, seed=3)
    batch_path, alerts_path, audit_path = tmp_path / "batch.csv", tmp_path / "alerts.csv", tmp_path / "audit.csv"
    batch.drop(columns="outcome").to_csv(batch_path, index=False)
    flags, is_positive = predict_flags(model_uri, batch), batch.outcome == "fraud"
    batch[flags][["case", "outcome"]].sample(frac=1).to_csv(alerts_path, index=False)
    command = ["monitor", model_uri, "--data", batch_path, "--key", "case", "--labels", alerts_path]
    alerts_summary = run_cli_json(*command)
    assert (alerts_summary["precision"], alerts_summary["recall"]) == (is_positive[flags].mean(), None)

    # Of the unflagged rows, only the positives are labelled.
    biased_result = im.monitor(model_uri, batch_path, labels=batch[flags | is_positive], key="case")
    assert biased_result.to_dict()["recall"] is None
    assert "labels_not_random" in get_codes(biased_result.findings)

    assert run_cli("audit", model_uri, "--data", batch_path, "--size", 1000, "--output", audit_path).status == 0
    sample = pd.read_csv(audit_path)
    assert len(sample) == 1000
    assert not flags[sample.batch_row].any()
    assert sample.outcome.isna().all()
    assert list(sample.case) == list(batch.case[sample.batch_row])

    sample.assign(outcome=batch.outcome[sample.batch_row].to_numpy()).drop(columns="case").to_csv(audit_path)
    audit_summary = run_cli_json(*command, "--labels", audit_path)
    assert is_in_interval(audit_summary, "recall", flags[is_positive].mean())
    assert audit_summary["recall_high"] - audit_summary["recall_low"] < 0.2
    partly_labelled = batch.assign(outcome=batch.outcome.where(flags | batch.index.isin(sample.batch_row)))
    assert im.monitor(model_uri, partly_labelled, target="outcome").to_dict()["recall"] == audit_summary["recall"]


@pytest.mark.parametrize(
    ("policy", "violating_batch", "options"),
    [
        ("budget=8%", generate_batch(prevalence=0.3), []),
        ("min_recall=0.7", generate_batch().assign(amount=lambda rows: rows.amount - 1.5), ["--target", "outcome"]),
    ],
    ids=["budget", "min_recall"],
)
def test_constraint_violation_exits_with_status_4(store_directory, tmp_path, policy, violating_batch, options):
    model_uri = register_model(threshold=policy)
    for batch, expected_status, is_violation in ((generate_batch(), 0, False), (violating_batch, 4, True)):
        batch.to_csv(tmp_path / "batch.csv", index=False)
        result = run_cli("monitor", model_uri, "--data", tmp_path / "batch.csv", *options, "--json")
        assert result.status == expected_status, result.err
        assert (json.loads(result.out)["promise"] == "broken") == is_violation


def test_metrics_are_reported_by_period_and_by_batch(store_directory):
    model_uri = register_model()
    prevalence_by_day = {13: 0.03, 14: 0.3}
    batch = pd.concat(
        generate_batch(3000, seed=day, prevalence=prevalence).assign(day=f"{day}/03/2025")
        for day, prevalence in prevalence_by_day.items()
    )
    periods = im.monitor(model_uri, batch, time="Day").periods
    assert list(periods["day"]) == ["2025-03-13", "2025-03-14"]
    for period, prevalence in zip(periods.to_dict("records"), prevalence_by_day.values(), strict=True):
        assert is_in_interval(period, "prevalence", prevalence)

    im.monitor(model_uri, generate_batch(seed=4))
    # A second run on the first batch replaces its entry in the history.
    run_id = im.monitor(model_uri, batch, target="outcome").run_id
    history = pd.read_csv(mlflow.artifacts.download_artifacts(f"runs:/{run_id}/by_batch.csv"))
    assert list(history.batch) == ["batch 1", "batch 2"]
    assert list(history.recall.notna()) == [True, False]
    assert "This model's batches" in html.unescape(mlflow.artifacts.load_text(f"runs:/{run_id}/report.html"))


def test_training_rows_are_excluded(model_uri):
    result = im.monitor(model_uri, pd.concat([STUDY_ROWS, generate_table(2000, seed=6)]), target="outcome")
    assert "learned_rows" in get_codes(result.findings)
    # The study's 2,000 test rows and the 2,000 new rows remain.
    assert result.assessment.overall.row_count == pytest.approx(4000, abs=10)


@pytest.mark.parametrize("chunk_cells", [2_500, 10**6])  # With 2,500, some chunks contain only training rows.
def test_training_rows_do_not_change_column_drift(model_uri, tmp_path, monkeypatch, chunk_cells):
    new_rows = generate_table(2000, seed=6).assign(visits=lambda rows: rows.visits + 8)
    stored = open_model(model_uri)
    training_rows = STUDY_ROWS[stored.learned_rows.find_learned(STUDY_ROWS, stored.model)]
    assert not training_rows.empty
    pd.concat([training_rows, new_rows]).to_csv(tmp_path / "mixed.csv", index=False)
    monkeypatch.setattr(files, "CHUNK_CELLS", chunk_cells)
    expected = im.monitor(model_uri, new_rows, target="outcome").assessment.column_drift
    actual = im.monitor(model_uri, tmp_path / "mixed.csv", target="outcome").assessment.column_drift
    assert expected.column[0] == "visits"
    assert expected.moved[0] > 0.5
    pd.testing.assert_frame_equal(actual, expected)


def test_format_1_model_is_monitored_without_column_drift(experiment, tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/format_1/xgboost.zip", tmp_path)
    expected = json.loads((ROOT / "tests/fixtures/format_1/expected.json").read_text())
    summary = im.monitor(str(tmp_path), pd.DataFrame(expected["rows"])).to_dict()
    assert summary["alerts"] == sum(pd.DataFrame(expected["predictions"]["xgboost"]["None"]).flag)
    assert summary["expected_alert_rate"] > 0
    assert summary["fit_p_value"] > 0
    assert summary["moved_columns"] == []


def test_recall_without_positives_is_undefined_with_a_reason(model_uri):
    result = im.monitor(model_uri, generate_batch(prevalence=0), target="outcome")
    summary = result.to_dict()
    assert (summary["recall"], summary["prevalence"]) == (None, 0)
    assert "no positives" in result.assessment.overall.estimates["recall"].reason


SMALL_BATCH = generate_batch(50)


@pytest.mark.parametrize(
    ("batch", "options", "code", "fragments"),
    [
        (SMALL_BATCH[:0], {}, "no_rows", []),
        (SMALL_BATCH.drop(columns="visits"), {}, "missing_column", ["'visits'"]),
        (SMALL_BATCH, {"target": "outcom"}, "missing_column", ["'outcom'", "Did you mean 'outcome'"]),
        (SMALL_BATCH, {"time": "colour"}, "not_dates", ["'colour'"]),
        (SMALL_BATCH.replace({"fraud": "yes"}), {"target": "outcome"}, "unknown_label", ["'yes'", "'outcome'"]),
        (SMALL_BATCH, {"labels": generate_batch(50, seed=2), "key": "case"}, "no_matching_keys", ["50", "'case'"]),
        (SMALL_BATCH, {"labels": SMALL_BATCH}, "missing_join_key", ["--key"]),
        (
            SMALL_BATCH.assign(case="c1-00000"),
            {"labels": SMALL_BATCH, "key": "case"},
            "duplicate_batch_key",
            ["'case'"],
        ),
        (
            SMALL_BATCH,
            {"labels": [SMALL_BATCH, SMALL_BATCH.assign(outcome="ok")], "key": "case"},
            "conflicting_labels",
            ["'outcome'"],
        ),
    ],
)
def test_invalid_input_raises_and_logs_no_run(model_uri, experiment, batch, options, code, fragments):
    experiment_names = [experiment, MODEL_EXPERIMENT]
    run_count = len(mlflow.search_runs(experiment_names=experiment_names))
    with raises_error(im.InputError, code, *fragments):
        im.monitor(model_uri, batch, **options)
    assert len(mlflow.search_runs(experiment_names=experiment_names)) == run_count
