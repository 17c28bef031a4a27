"""`log_scores` in a run that the caller owns."""

import mlflow
from support import generate_scores

import imbal_mlflow as im


def test_existing_run_description_is_preserved(experiment):
    with mlflow.start_run(description="user description") as run:
        im.log_scores(*generate_scores())
    run_data = mlflow.get_run(run.info.run_id).data
    assert "test_roc_auc" in run_data.metrics
    assert run_data.tags["mlflow.note.content"] == "user description"
