import pytest
from support import raises_error

from imbal_mlflow import InputError
from imbal_mlflow.config import load_study


@pytest.mark.parametrize(
    ("text", "code", "fragments"),
    [
        ("trails: 3", "unknown_key", ["'trails'", "'trials'"]),
        ("split: {fold: 3}", "unknown_key", ["`split`", "'fold'", "'folds'"]),
        ("prevalence: 2", "fraction_out_of_range", ["`prevalence`", "0.02"]),
        ("trials: many", "invalid_value", ["`trials`", "'many'"]),
        ("threshold: {max_fpr: 0.1, budget: 0.1}", "invalid_value", ["`threshold`", "max_fpr", "budget"]),
        ("threshold: cost", "invalid_value", ["`costs`", "--miss-cost"]),
        ("families: {xgboost: {params: {eta: {low: 1, high: 0}}}}", "invalid_value", ["eta", "low=1", "high=0"]),
        ("a,b\n1,2", "study_file_not_mapping", ["--data"]),
        ("seed: [", "invalid_yaml", ["study.yaml"]),
        pytest.param("seed: " + "[" * 5000, "invalid_yaml", ["study.yaml"], id="deep_nesting"),
    ],
)
def test_invalid_study_file_is_rejected(tmp_path, text, code, fragments):
    (tmp_path / "study.yaml").write_text(text)
    with raises_error(InputError, code, *fragments):
        load_study(tmp_path / "study.yaml")


def test_paths_are_relative_to_the_file_and_overrides_are_merged(tmp_path):
    (tmp_path / "study.yaml").write_text("data: rows.csv\ntrials: 5\npositive: yes\ndrop: [a]\nsplit: {test: 0.4}")
    study = load_study(tmp_path / "study.yaml", trials=7, drop=["b"], split={"folds": 3})
    assert (study.data.path, study.trials, study.positive) == (str(tmp_path / "rows.csv"), 7, "yes")
    assert (study.drop, study.split.test, study.split.folds) == (("a", "b"), 0.4, 3)
