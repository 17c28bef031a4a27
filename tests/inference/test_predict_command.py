"""The `predict` command and its output files."""

import mlflow
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import SINGLE_CANDIDATE, generate_table, run_cli

import imbal_mlflow as im
from imbal_mlflow.data.io import files

NEW_ROWS = generate_table(60, seed=9).drop(columns="outcome").replace({"None": "red"})


def run_predict(model_uri, data, output, *options, expected_status=0):
    result = run_cli("predict", model_uri, "--data", data, "--output", output, *options)
    assert result.status == expected_status, result.err
    return result


@pytest.mark.parametrize("output_name", ["out.csv", "out.CSV.GZ", "out.csv.zip", "out.csv.xz", "out.parquet"])
def test_chunked_output_has_the_keys_and_predictions(study, tmp_path, monkeypatch, output_name):
    monkeypatch.setattr(files, "CHUNK_CELLS", 70)
    data, output = tmp_path / "new.csv", tmp_path / output_name
    keys = ["Ab-1", *(f"{number:04}" for number in range(59))]
    data.write_text("New cases\n" + NEW_ROWS.assign(case=keys).to_csv(index=False, sep=";", decimal=","))
    run_predict(study.model_uri, data, output, "--key", "case", "--prevalence", 0.01, "--decimal", ",")
    if output.suffix == ".parquet":
        assert pq.read_metadata(output).num_row_groups > 1  # Each chunk is one row group.
        actual = pd.read_parquet(output)
    else:
        actual = pd.read_csv(output, dtype={"case": str})
    assert list(actual) == ["case", "probability", "flag"]
    assert list(actual["case"]) == keys
    expected = study.study.winner.model.predict(NEW_ROWS, prevalence=0.01)
    pd.testing.assert_frame_equal(actual.drop(columns="case"), expected)


def test_key_that_is_also_a_feature_keeps_its_leading_zeros(study, tmp_path):
    data, output = tmp_path / "new.csv", tmp_path / "out.parquet"
    keys = list(NEW_ROWS.visits.map("{:05}".format))
    NEW_ROWS.assign(visits=keys).to_csv(data, index=False)
    run_predict(study.model_uri, data, output, "--key", "visits")
    assert pq.read_table(output)["visits"].to_pylist() == keys


def test_nullable_int64_key_keeps_its_precision(study, tmp_path):
    data, output = tmp_path / "new.parquet", tmp_path / "out.parquet"
    keys = [None, *(2**60 + number for number in range(59))]
    pq.write_table(pa.table(NEW_ROWS.to_dict("list") | {"case": pa.array(keys, pa.int64())}), data)
    run_predict(study.model_uri, data, output, "--key", "case")
    assert pq.read_table(output)["case"].to_pylist() == keys


@pytest.mark.parametrize("key", ["=1+1", "-A10+B1"])
def test_spreadsheet_formula_in_a_key_is_escaped(study, tmp_path, key):
    data, output = tmp_path / "new.csv", tmp_path / "out.csv"
    NEW_ROWS.assign(case=key).to_csv(data, index=False)
    run_predict(study.model_uri, data, output, "--key", "case")
    assert set(pd.read_csv(output)["case"]) == {f"'{key}"}


@pytest.mark.parametrize(
    ("model_uri", "output_name", "code", "fragments"),
    [
        (None, "out.csv", "invalid_number", ["'amount'", "'lots'", "data row 61"]),
        (None, "new.csv", "output_is_input", ["new.csv"]),
        ("models:/gone/1", "out.csv", "model_download_failed", ["models:/gone/1"]),
    ],
    ids=["invalid cell", "output is input", "unknown model"],
)
def test_failure_leaves_the_directory_unchanged(study, tmp_path, model_uri, output_name, code, fragments):
    contents = {
        "new.csv": NEW_ROWS.to_csv(index=False) + "lots,1,1,red\n",
        "out.csv": '"probability","flag"\n0.5,true\n',
    }
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    result = run_predict(model_uri or study.model_uri, tmp_path / "new.csv", tmp_path / output_name, expected_status=2)
    assert result.error_code == code
    for fragment in fragments:
        assert fragment in result.err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == contents


def test_header_only_input_is_rejected(study, tmp_path):
    data = tmp_path / "header.csv"
    NEW_ROWS[:0].to_csv(data, index=False)
    result = run_predict(study.model_uri, data, tmp_path / "out.csv", expected_status=2)
    assert result.error_code == "no_rows"
    assert "header.csv" in result.err


@pytest.mark.parametrize("candidate", ["logistic/smote", "xgboost/none"])
def test_reasons_match_the_pyfunc(study, tmp_path, candidate):
    data, output, uri = tmp_path / "new.csv", tmp_path / "out.csv", study.model_uris[candidate]
    rows = pd.DataFrame({"amount": [4.5, 0.1], "visits": 20, "level": [0.1, 3.5], "colour": "green"})
    rows.to_csv(data, index=False)
    run_predict(uri, data, output, "--reasons", 4)
    expected = mlflow.pyfunc.load_model(uri).predict(rows, params={"reasons": 4})
    assert "reason_4" in expected
    pd.testing.assert_frame_equal(pd.read_csv(output).drop(columns="row"), expected, check_dtype=False)


@pytest.mark.parametrize("candidate", ["logistic/none", "xgboost/none"])
def test_flagged_only_writes_null_reasons_when_no_row_is_flagged(study, tmp_path, candidate):
    data, output = tmp_path / "new.csv", tmp_path / "out.parquet"
    rows = generate_table(200, seed=5).drop(columns="outcome")
    unflagged_rows = rows[~study.study[candidate].model.predict(rows).flag]
    unflagged_rows.to_csv(data, index=False)
    run_predict(study.model_uris[candidate], data, output, "--reasons", 1, "--flagged-only")
    assert pd.read_parquet(output).reason_1.isna().sum() == len(unflagged_rows) > 0


def test_warning_is_printed_only_when_alerts_exceed_the_budget(experiment, tmp_path):
    study = im.run_study(data=generate_table(4000), target="outcome", threshold="budget=5%", **SINGLE_CANDIDATE)
    data, output = tmp_path / "new.csv", tmp_path / "out.csv"
    for prevalence, exceeds_budget in ((0.01, False), (0.3, True)):
        generate_table(2000, 1, prevalence).to_csv(data, index=False)
        result = run_predict(study.model_uri, data, output)
        assert (pd.read_csv(output).flag.sum() > 100) == exceeds_budget
        assert ("budget of 100" in result.err) == exceeds_budget
