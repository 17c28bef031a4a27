"""The names, nesting and provenance of logged runs."""

import mlflow
from support import SINGLE_CANDIDATE, generate_table, run_cli_json

import imbal_mlflow as im


def test_names_with_characters_that_the_store_rejects_are_logged(experiment):
    rows = generate_table().rename(columns={"amount": "a[0] <%@(", "outcome": "y@(%)"}).replace({"fraud": "<b>[x]"})
    families = {
        "trees @50% (x)": {"use": "sklearn.tree.DecisionTreeClassifier", "params": {"max_depth": 2}},
        "xgboost": None,
    }
    study = im.run_study(data=rows, target="y@(%)", families=families, strategies=["none"], trials=1)
    assert [mlflow.get_run(run_id).info.status for run_id in study.run_ids.values()] == ["FINISHED"] * 2


def test_active_run_stays_active_and_becomes_the_parent(experiment):
    with mlflow.start_run(experiment_id=mlflow.create_experiment(f"other {experiment}")) as parent:
        study = im.run_study(data=generate_table(), target="outcome", **SINGLE_CANDIDATE)
        assert mlflow.active_run().info.run_id == parent.info.run_id
    study_run = mlflow.get_run(study.run_id)
    assert study_run.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert study_run.info.experiment_id == parent.info.experiment_id


def test_evaluation_and_comparison_runs_identify_their_inputs(study, experiment, tmp_path):
    generate_table().to_csv(data_path := tmp_path / "rows.csv", index=False)
    [evaluation] = run_cli_json("evaluate", "--data", data_path, "--target", "outcome", "--score", "amount")["runs"]
    evaluation_run = mlflow.get_run(evaluation["run_id"])
    assert evaluation_run.data.params["data"] == evaluation_run.inputs.dataset_inputs[0].dataset.name == "rows"

    comparison_run = mlflow.get_run(im.compare([study, evaluation_run], prevalences=[0.01]).attrs["run_id"])
    assert comparison_run.info.run_name == "Comparison of outcome in DataFrame and amount at 1%"
    for run_id in (study.run_id, evaluation["run_id"]):
        assert f"/runs/{run_id}" in comparison_run.data.tags["mlflow.note.content"]
    page = mlflow.artifacts.load_text(f"runs:/{comparison_run.info.run_id}/report.html")
    assert "outcome in DataFrame: xgboost/smote" in page
    assert "set 2" in page
    assert "set 3" not in page
