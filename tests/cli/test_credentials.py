"""`mlflow run` logs every parameter, so a URL with credentials goes through the environment."""

import mlflow
import pytest
from support import SINGLE_CANDIDATE_FLAGS, generate_table, raises_error, run_cli, serve_files

import imbal_mlflow as im
from imbal_mlflow.cli.project import translate_project_args
from imbal_mlflow.config import load_study


@pytest.mark.parametrize("key", ["data", "test_data", "scheduler"])
@pytest.mark.parametrize(
    "url",
    [
        "https://ann:hunter2@example.org/table.csv",
        "https://hunter2@example.org/table.csv",
        "https://example.org/table.csv?token=hunter2",
        "https://example.org/table.csv?format=csv&X-Amz-Signature=hunter2",
    ],
)
def test_a_parameter_with_credentials_is_refused_without_repeating_them(key, url):
    with raises_error(im.InputError, "credentials_in_parameter", "Rotate", "env:NAME") as raised:
        translate_project_args(["run", ".", f"--{key}", url])
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("value", ["https://example.org/table.csv?raw=true", "https://example.org/a@b.csv", "env:URL"])
def test_a_parameter_without_credentials_is_passed_on(value):
    assert translate_project_args(["run", ".", "--data", value]) == ["run", f"--data={value}", "--"]


def test_every_source_of_a_study_file_may_name_an_environment_variable(tmp_path, monkeypatch):
    (tmp_path / "study.yaml").write_text("data: env:FIRST_URL\ntest_data: {path: 'env:SECOND_URL'}\ntarget: y\n")
    monkeypatch.setenv("FIRST_URL", "https://example.org/first.csv")
    with raises_error(im.InputError, "missing_environment_variable", "SECOND_URL"):
        load_study(tmp_path)
    monkeypatch.setenv("SECOND_URL", "https://example.org/second.csv")
    study = load_study(tmp_path)
    assert (study.data.path, study.test_data.path) == (
        "https://example.org/first.csv",
        "https://example.org/second.csv",
    )


@pytest.mark.slow
def test_a_study_reads_a_url_from_the_environment_and_logs_no_credential(experiment, tmp_path, monkeypatch):
    generate_table().to_csv(tmp_path / "table.csv", index=False)
    with serve_files(tmp_path) as base_url:
        monkeypatch.setenv("TABLE_URL", f"{base_url}/table.csv")
        result = run_cli(
            "project", "run", ".", "--data", "env:TABLE_URL", "--target", "outcome", *SINGLE_CANDIDATE_FLAGS
        )
    assert result.status == 0, result.err
    runs = mlflow.search_runs().set_index("tags.imbal.kind")
    definition = mlflow.artifacts.load_text(f"runs:/{runs.run_id['study']}/study.yaml")
    assert "table.csv" in definition
    assert "hunter2" not in result.out + result.err + runs.to_csv() + definition
