"""A user's classifiers, pipelines and samplers, passed by import path or as objects."""

import sys
from pathlib import Path
from typing import ClassVar

import mlflow
import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from support import generate_table, raises_error, run_cli, run_cli_json, run_process, run_untracked

import imbal_mlflow as im

ROWS = generate_table()
PIPELINE_SOURCE = """
import numpy as np
from lightgbm import LGBMClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer


def add_features(rows):
    return rows.assign(red=rows.colour == "red", log_visits=np.log(rows.visits), colour=rows.colour.astype("category"))


def build_pipeline():
    return make_pipeline(FunctionTransformer(add_features), LGBMClassifier(n_estimators=15))
"""
STUDY_YAML = """
data: rows.csv
target: outcome
split: {test: 0.25, folds: 2}
trials: 2
families:
  custom:
    use: custom_pipeline.build_pipeline
    params: {lgbmclassifier__num_leaves: {low: 3, high: 8, scale: integer}}
"""


class RecordingTransformer(FunctionTransformer):
    """An identity transformer that records the input of each `fit`, including those of its clones."""

    inputs: ClassVar = []

    def fit(self, X, y=None):
        self.inputs.append(X)
        return super().fit(X, y)


def test_custom_classifier_and_samplers_are_searched():
    forest = {
        "use": "sklearn.ensemble.RandomForestClassifier",
        "params": {"n_estimators": 8, "max_depth": {"low": 2, "high": 4, "scale": "integer"}},
    }
    strategies = {
        "tomek": {"use": "imblearn.under_sampling.TomekLinks"},
        "adasyn": {"use": "imblearn.over_sampling.ADASYN"},
    }
    result = run_untracked(generate_table(2000), families={"forest": forest}, strategies=strategies)
    assert [candidate.name for candidate in result.candidates] == ["forest/tomek", "forest/adasyn"]
    assert result["forest/adasyn"].fitted_positive_share > 0.4
    for candidate in result.candidates:
        assert len(candidate.trials) == 2
        assert 2 <= candidate.params["max_depth"] <= 4
        assert candidate.test.estimates["roc_auc"].estimate > 0.8


def test_imported_pipeline_runs_with_every_strategy_and_is_logged_with_its_code(experiment, tmp_path):
    study_directory = tmp_path / "study"
    study_directory.mkdir()
    data_path = study_directory / "rows.csv"
    ROWS.to_csv(data_path, index=False)
    (study_directory / "custom_pipeline.py").write_text(PIPELINE_SOURCE)
    (study_directory / "study.yaml").write_text(STUDY_YAML)
    summary = run_cli_json("run", study_directory)
    candidates = {candidate["name"]: candidate for candidate in summary["candidates"]}
    assert (len(candidates), summary["skipped"]) == (5, {})
    for candidate in candidates.values():
        assert candidate["test"]["roc_auc"] > 0.85
        assert 3 <= candidate["params"]["lgbmclassifier__num_leaves"] <= 8
    assert candidates["custom/smote"]["fitted_positive_share"] > 0.1

    model_uri = summary["model_uri"]
    model_directory = Path(mlflow.artifacts.download_artifacts(model_uri, dst_path=tmp_path / "model"))
    requirements = {line.split("==")[0] for line in (model_directory / "requirements.txt").read_text().split()}
    assert {"lightgbm", "scikit-learn", "cloudpickle"} <= requirements
    # The subprocess can import neither this package nor the pipeline's module.
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['imbal_mlflow', 'custom_pipeline'])); import mlflow, pandas; "
        "rows = pandas.read_csv('study/rows.csv', dtype=str, keep_default_na=False); "
        "print(mlflow.pyfunc.load_model('model').predict(rows).probability.sum())"
    )
    expected = mlflow.pyfunc.load_model(model_uri).predict(ROWS).probability.sum()
    assert float(run_process([sys.executable, "-c", program], tmp_path).stdout) == pytest.approx(expected)
    result = run_cli("predict", model_uri, "--data", data_path, "--output", tmp_path / "output.csv", "--reasons", 1)
    assert (result.status, result.error_code) == (2, "reasons_unsupported")


@pytest.mark.parametrize(("strategy", "sampler_type"), [("smote", SMOTE), ("random_over", RandomOverSampler)])
def test_resampling_precedes_the_final_step_as_in_imbalanced_learn(strategy, sampler_type):
    features = ["amount", "visits"]
    rows = ROWS[[*features, "outcome"]]
    test_rows, training_rows = rows[:300], rows[300:]
    result = run_untracked(
        training_rows,
        test_rows,
        families={"custom": make_pipeline(StandardScaler(), LogisticRegression())},
        strategies={strategy: {"params": {"ratio": 1}}, "sampler": sampler_type()},
        split={"validation": 0},
        calibration="none",
    )
    oracle = make_sampling_pipeline(StandardScaler(), sampler_type(random_state=0), LogisticRegression())
    oracle.fit(training_rows[features], training_rows.outcome == "fraud")
    expected = oracle.predict_proba(test_rows[features])[:, 1]
    assert len(result.candidates) == 2
    for candidate in result.candidates:
        np.testing.assert_allclose(candidate.test.scores.scores, expected, atol=1e-4)


def test_pipeline_gets_raw_named_columns_and_sparse_output_is_resampled():
    rows = ROWS.assign(
        note="Paid in " + ROWS.colour + " ink no " + ROWS.visits.astype(str),
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(ROWS.visits, "D"),
    )
    vectorizer = make_column_transformer((TfidfVectorizer(), "note"), ("passthrough", ["amount"]), sparse_threshold=1)
    families = {
        "text": make_pipeline(RecordingTransformer(), vectorizer, LogisticRegression()),
        "lightgbm": LGBMClassifier(n_estimators=10),
    }
    result = run_untracked(rows, families=families, trials=1)
    assert (len(result.candidates), result.skipped) == (10, {})
    for strategy in ("random_over", "smote", "random_under"):
        assert result[f"text/{strategy}"].fitted_positive_share > result["text/none"].fitted_positive_share
    pipeline_input = RecordingTransformer.inputs[0]
    assert list(pipeline_input) == list(rows.drop(columns="outcome"))
    assert pipeline_input.visits.dtype == np.int64
    for column in ("colour", "note", "day"):
        assert pipeline_input[column].iloc[0] in set(rows[column])


@pytest.mark.parametrize(
    ("family", "code", "fragments"),
    [
        (
            make_pipeline(FunctionTransformer(lambda rows: rows[["amuont"]]), LogisticRegression()),
            "all_candidates_failed",
            ["KeyError", "amuont", "['amount'"],
        ),
        (make_pipeline(StandardScaler(), LinearRegression()), "missing_score_method", ["custom", "predict_proba"]),
        ({"use": "nowhere.make"}, "import_failed", ["nowhere.make"]),
        ({"use": "os.getcwd"}, "invalid_estimator", ["custom"]),
        (
            {"use": make_pipeline(LogisticRegression()), "params": {"logisticregresion__C": 1}},
            "unknown_parameter",
            ["'logisticregresion__C'", "'logisticregression__C'"],
        ),
    ],
    ids=["missing_column", "regressor", "missing_module", "not_an_estimator", "misspelled_parameter"],
)
def test_invalid_family_is_rejected_with_its_cause(family, code, fragments):
    with raises_error(im.InputError, code, *fragments):
        run_untracked(ROWS, families={"custom": family})


def test_study_with_an_object_family_registers_but_cannot_rerun_from_its_file(experiment, tmp_path):
    study = im.run_study(
        data=ROWS,
        target="outcome",
        families={"custom": LogisticRegression(C=3)},
        strategies=["none"],
        split={"test": 0.25},
    )
    study_path = mlflow.artifacts.download_artifacts(run_id=study.run_id, artifact_path="study.yaml", dst_path=tmp_path)
    with raises_error(im.InputError, "python_object_required", "LogisticRegression(C=3)"):
        im.run_study(study_path, data=ROWS)
    assert im.register(study, name=experiment, alias="champion", require="recall>=0.1").alias == "champion"
