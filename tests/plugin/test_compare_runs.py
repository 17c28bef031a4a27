"""`compare` on the stored scores of studies and of external runs."""

import mlflow
import numpy as np
import pytest
from sklearn.metrics import average_precision_score
from support import SINGLE_CANDIDATE, generate_scores, generate_table, raises_error, run_cli, run_cli_json

import imbal_mlflow as im
from imbal_mlflow.runtime.metrics.formulas import STANDARD_METRICS

pytestmark = [pytest.mark.usefixtures("experiment"), pytest.mark.filterwarnings("ignore::UserWarning:mlflow")]


def log_run(labels, scores, name="model", **options):
    with mlflow.start_run(run_name=name) as run:
        im.log_scores(labels, scores, **options)
    return run.info.run_id


def get_metric_row(table, run_id, metric, prevalence):
    [row] = table.query("run_id == @run_id and metric == @metric and prevalence == @prevalence").itertuples()
    return row


def test_comparison_matches_evaluate_and_logs_its_artifacts():
    labels, scores = generate_scores()
    run_id = log_run(labels, scores, threshold=0.4)
    table = im.compare([run_id], prevalences=[0.01, 0.001])
    assert list(table)[:7] == ["run_id", "name", "prevalence", "metric", "estimate", "low", "high"]
    evaluation = im.evaluate(labels, scores, threshold=0.4, prevalence=0.001)
    for metric in STANDARD_METRICS:
        actual, expected = get_metric_row(table, run_id, metric, 0.001), evaluation.loc[metric]
        assert (actual.estimate, actual.low, actual.high) == pytest.approx(
            (expected.estimate, expected.low, expected.high)
        )
    assert "no validation scores" in get_metric_row(table, run_id, "retuned_f1", 0.01).reason
    artifacts = mlflow.MlflowClient().list_artifacts(table.attrs["run_id"])
    assert {artifact.path for artifact in artifacts} == {"report.html", "comparison.csv", "figures"}


def test_threshold_is_retuned_on_validation_rows_only():
    validation = generate_scores(4000, seed=1)
    run_ids = [log_run(*generate_scores(seed=seed), validation=validation) for seed in (2, 3)]
    table = im.compare(run_ids, prevalences=[0.2, 0.005], log=False)
    common_thresholds, rare_thresholds = (
        [get_metric_row(table, run_id, "retuned_f1", prevalence).threshold for run_id in run_ids]
        for prevalence in (0.2, 0.005)
    )
    assert common_thresholds[0] == common_thresholds[1] < rare_thresholds[0] == rare_thresholds[1]


def test_leader_changes_where_average_precisions_are_equal():
    labels = np.arange(20_200) < 200
    sensitive_scores = np.repeat([1.0, 1.0, 0.0], [200, 400, 19_600])  # TPR 100%, FPR 2%
    specific_scores = np.repeat([1.0, 0.0, 0.0], [80, 120, 20_000])  # TPR 40%, FPR 0%
    run_ids = [log_run(labels, sensitive_scores, "sensitive"), log_run(labels, specific_scores, "specific")]
    table = im.compare(run_ids, prevalences=[0.1, 0.001], log=False)
    assert table[table.leads].groupby("prevalence")["name"].first().to_dict() == {0.1: "sensitive", 0.001: "specific"}
    [lead_change] = table.attrs["lead_changes"]
    prevalence = lead_change["prevalence"]
    assert prevalence / (prevalence + 0.02 * (1 - prevalence)) == pytest.approx(0.4 + 0.6 * prevalence, rel=0.002)


def test_runs_are_paired_by_ids_in_any_order_but_not_by_equal_labels():
    labels, baseline_scores = generate_scores()
    improved_scores = baseline_scores * np.where(labels, 1.06, 1) / 1.06
    run_ids = [log_run(labels, baseline_scores), log_run(labels, improved_scores)]
    table = im.compare(run_ids, prevalences=[0.05], log=False)
    assert set(table.paired) == {False}
    assert "cannot tell" in table.attrs["verdict"][0]

    ids = np.arange(3000)
    run_ids = [
        log_run(labels, baseline_scores, ids=ids),
        log_run(labels[::-1], improved_scores[::-1], ids=ids[::-1].astype(str)),
    ]
    table = im.compare(run_ids, prevalences=[0.05], log=False)
    assert set(table.paired) == {True}
    assert "clearly ahead" in table.attrs["verdict"][0]


def test_external_run_is_paired_with_a_study_by_ids_or_row_contents(study, rows, tmp_path):
    test_rows = rows.iloc[study.test_rows["row"]]
    run_id = log_run(test_rows.outcome, test_rows.amount, ids=study.test_rows["id"])
    test_rows.assign(old=test_rows.amount, new=test_rows.visits).to_csv(tmp_path / "scores.csv", index=False)
    output = run_cli_json("evaluate", "--data", tmp_path / "scores.csv", "--target", "outcome", "--score", "old", "new")
    expected = average_precision_score(test_rows.outcome == "fraud", test_rows.visits)
    assert output["runs"][1]["test"]["average_precision"] == pytest.approx(expected)
    table = im.compare([study, run_id, *(run["run_id"] for run in output["runs"])], prevalences=[0.01], log=False)
    assert table.run_id.nunique() == 13  # 10 candidates and 3 external runs
    assert table.paired.all()


def test_paired_external_run_inherits_the_studys_groups():
    rows = generate_table(500).loc[np.arange(500).repeat(6)].rename_axis("person").reset_index()
    study = im.run_study(data=rows, target="outcome", group="person", **SINGLE_CANDIDATE)
    test_rows = rows.iloc[study.test_rows["row"]]
    run_id = log_run(test_rows.outcome, test_rows.amount, ids=study.test_rows["id"])
    ungrouped = get_metric_row(im.compare(run_id, prevalences=0.1, log=False), run_id, "roc_auc", 0.1)
    grouped = get_metric_row(im.compare([study, run_id], prevalences=0.1, log=False), run_id, "roc_auc", 0.1)
    assert grouped.high - grouped.low > 1.8 * (ungrouped.high - ungrouped.low)


@pytest.mark.slow
def test_experiment_search_is_paginated_and_lists_runs_without_scores(experiment):
    client, experiment_id = mlflow.MlflowClient(), mlflow.get_experiment_by_name(experiment).experiment_id
    first_run_id = log_run(*generate_scores())
    for _ in range(1001):
        client.create_run(experiment_id, tags={"team": "other"})
    last_run_id = log_run(*generate_scores(seed=1), name="last")
    table = im.compare(experiment=experiment, prevalences=[0.01], log=False).query("metric == 'roc_auc'")
    assert len(table) == 1003
    assert set(table.dropna(subset="estimate").run_id) == {first_run_id, last_run_id}
    assert table.reason.str.contains("no stored test scores").sum() == 1001
    filtered = im.compare(experiment=experiment, filter="run_name = 'last'", prevalences=[0.01], log=False)
    assert set(filtered.run_id) == {last_run_id}


def test_cli_compares_the_latest_study_by_default():
    im.run_study(data=generate_table(), target="outcome", **SINGLE_CANDIDATE)
    latest_study = im.run_study(data=generate_table(seed=1), target="outcome", **SINGLE_CANDIDATE)
    output = run_cli_json("compare", "--prevalence", "1%,0.001", "--wanted-precision", 0.01)
    run_id = latest_study.run_ids[latest_study.winner]
    assert {(row["run_id"], row["prevalence"]) for row in output["rows"]} == {(run_id, 0.01), (run_id, 0.001)}
    assert "a precision of 1%" in output["verdict"][-1]


def test_invalid_options_exit_with_status_2():
    run_id, unknown_run_id = log_run(*generate_scores()), "0" * 32
    for options, code, fragment in (
        ([unknown_run_id, "--prevalence", 0.1], "run_not_found", unknown_run_id),
        ([run_id, "--prevalence", 10], "fraction_out_of_range", "0.1"),
        ([run_id], "missing_prevalence", "--prevalence"),
        (["--experiment", "nowhere", "--prevalence", 0.1], "experiment_not_found", "'nowhere'"),
        (["--filter", "what?", "--prevalence", 0.1], "invalid_filter", "filter"),
    ):
        result = run_cli("compare", *options)
        assert (result.status, result.error_code) == (2, code), result.err
        assert fragment in result.err


def test_newer_scores_format_is_rejected():
    run_id = log_run(*generate_scores())
    mlflow.MlflowClient().set_tag(run_id, "imbal.scores_format", 99)
    with raises_error(im.InputError, "unsupported_format_version", "version 99", "Upgrade"):
        im.compare([run_id], prevalences=[0.1])
