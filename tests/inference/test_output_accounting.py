"""`predict` writes one identified row for each input row, and neither it nor `audit` replaces a user's file."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SINGLE_CANDIDATE, generate_mixed_table, generate_table, raises_error, run_cli, run_untracked

import imbal_mlflow as im
from imbal_mlflow.config import FileOptions
from imbal_mlflow.data.io import files
from imbal_mlflow.inference.batch_prediction import predict_file
from imbal_mlflow.inference.empty_columns import list_filled_columns
from imbal_mlflow.report.export import serialize_csv, unescape_formulas
from imbal_mlflow.runtime.schema.roles import Roles

NEW_ROWS = generate_table(120, seed=9).drop(columns="outcome")


@pytest.fixture(scope="module")
def model(study):
    return study.study["logistic/none"].model


@pytest.fixture
def data(tmp_path):
    NEW_ROWS.to_csv(tmp_path / "new.csv", index=False)
    return tmp_path / "new.csv"


def predict(model, data, output, **arguments):
    return predict_file(model, data, output, options=FileOptions(), **arguments)


def read_output(path):
    return pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, dtype={"case": str})


def save_table(table, path):
    (table.to_parquet if path.suffix == ".parquet" else table.to_csv)(path, index=False)


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(
    is_blank=st.lists(st.booleans(), min_size=1, max_size=8).filter(lambda mask: not all(mask)),
    input_name=st.sampled_from(["new.csv", "new.parquet"]),
    output_name=st.sampled_from(["out.csv", "out.parquet"]),
    identifier=st.sampled_from(["key", "id", "absent id"]),
    chunk_cells=st.sampled_from([10, 1000]),
    reasons=st.integers(0, 1),
)
def test_each_input_row_is_one_identified_output_row(
    model, tmp_path_factory, *, is_blank, input_name, output_name, identifier, chunk_cells, reasons
):
    directory, is_blank = tmp_path_factory.mktemp("rows"), np.array(is_blank)
    rows = NEW_ROWS[: len(is_blank)].assign(case=[f"{index:03}" for index in range(len(is_blank))])
    save_table(rows[~is_blank].reindex(rows.index), directory / input_name)
    model = replace(model, roles=Roles(id="case" if identifier == "id" else "other"), threshold=0.0)
    keys = ["case"] if identifier == "key" else []
    with patch.object(files, "CHUNK_CELLS", chunk_cells):
        counts = predict(model, directory / input_name, directory / output_name, keys=keys, reasons=reasons)
    actual = read_output(directory / output_name)
    if identifier == "absent id":
        assert list(actual["row"]) == list(rows.index + 1)
    else:
        assert list(actual["case"].fillna("")) == list(rows["case"].mask(is_blank, ""))
    np.testing.assert_allclose(actual.probability, model.predict(rows).probability.mask(is_blank), rtol=1e-6)
    assert list(actual.flag) == list(~is_blank)
    assert (counts.scored, counts.blank) == (sum(~is_blank), sum(is_blank))


@pytest.mark.parametrize(
    "suffix", [".parquet", ".csv", *(f".csv.{name}" for name in ("gz", "bz2", "xz", "zip", "zst", "lz4"))]
)
def test_predict_replaces_its_own_output_and_no_other_file(model, data, suffix):
    output = data.with_name(f"out{suffix}")
    predict(model, data, output, keys=["visits"], reasons=1)
    predict(model, data, output)
    output.write_text("a user's notes")
    with raises_error(im.InputError, "output_exists", output.name, "--overwrite"):
        predict(model, data, output)
    assert output.read_text() == "a user's notes"


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize(
    "edit_output",
    [
        lambda _: generate_table(20),
        lambda table: table.assign(outcome="ok"),
        lambda table: table.assign(comment="seen")[["comment", *table]],
        lambda table: table.assign(flag=False),
    ],
    ids=["training table", "added labels", "added first column", "corrected flags"],
)
def test_predict_keeps_a_saved_table_unless_overwrite_is_set(model, data, name, edit_output):
    predict(model, data, output := data.with_name(name))
    save_table(edit_output(read_output(output)), output)
    content = output.read_bytes()
    with raises_error(im.InputError, "output_exists"):
        predict(model, data, output)
    assert output.read_bytes() == content
    predict(model, data, output, overwrite=True)
    assert list(read_output(output)) == ["row", "probability", "flag"]


@pytest.mark.parametrize("name", ["part-0.parquet", "flags.parquet"])
def test_output_inside_the_input_directory_is_refused(model, tmp_path, name):
    NEW_ROWS.to_parquet(tmp_path / "part-0.parquet")
    with raises_error(im.InputError, "output_is_input"):
        predict(model, tmp_path, tmp_path / name, overwrite=True)


def test_audit_replaces_a_file_only_with_overwrite(study, data):
    output = data.with_name("audit.csv")
    output.write_text("batch_row,outcome\n3,fraud\n")
    with raises_error(im.InputError, "output_exists"):
        im.audit(study.model_uri, data, size=50, output=output)
    assert output.read_text() == "batch_row,outcome\n3,fraud\n"
    assert (
        run_cli("audit", study.model_uri, "--data", data, "--size", 50, "--output", output, "--overwrite").status == 0
    )
    assert len(pd.read_csv(output)) == 50


def test_wholly_empty_column_is_refused_unless_allowed(study, data):
    NEW_ROWS.assign(amount=None).to_csv(data, index=False)
    arguments = ["predict", study.model_uri, "--data", data, "--output", output := data.with_name("out.csv")]
    result = run_cli(*arguments)
    assert result.error_code == "empty_column"
    assert "--allow-empty amount" in result.err
    assert not output.exists()
    output.write_text("a user's notes")
    assert run_cli(*arguments, "--allow-empty", "AMOUNT", "--overwrite").status == 0


def test_empty_column_of_each_kind_is_refused_only_if_training_had_it_filled_in(tmp_path, monkeypatch):
    result = run_untracked(generate_mixed_table(600, 0), categorical=["code"], **SINGLE_CANDIDATE)
    model, rows = result.winner.model, generate_mixed_table(60, 1)
    filled_columns = list_filled_columns(model.schema, result.column_reference, [])

    def predict_rows(table):
        save_table(table, tmp_path / "new.csv")
        return predict(model, tmp_path / "new.csv", tmp_path / "out.csv", filled_columns=filled_columns).scored

    for name, cell in (("amount", "NULL"), ("tier", "?"), ("opened", None), ("note", " ")):
        with raises_error(im.InputError, "empty_column", repr(name)):
            predict_rows(rows.assign(**{name: cell}))
    assert predict_rows(rows.assign(country=None)) == 60  # It is often empty in training.
    assert predict_rows(rows[:5].assign(amount=None)) == 5
    monkeypatch.setattr(files, "CHUNK_CELLS", 550)
    assert predict_rows(rows.assign(visits=rows.visits.where(rows.index == 59))) == 60


@pytest.mark.parametrize("key", ["-A10+B1", "+A1", "-Ab1", "-1+2", "@SUM", " =1"])
def test_key_that_is_a_formula_is_written_as_text_and_can_be_restored(key):
    assert serialize_csv(pd.DataFrame({"id": [key]}), header=False).decode() == f'"\'{key}"\n'
    assert list(unescape_formulas(pd.Series([f"'{key}", "'plain"]))) == [key, "'plain"]


@pytest.mark.parametrize(("name", "key"), [("new.csv", "case"), ("new.parquet", None)])
def test_audit_labels_join_despite_blank_rows_and_escaped_keys(study, experiment, tmp_path, name, key):
    rows = NEW_ROWS.assign(case=[f"-A{index}" for index in NEW_ROWS.index])
    save_table(rows[10:].reindex(rows.index), data := tmp_path / name)
    sample = im.audit(study.model_uri, data, size=50, output=(output := tmp_path / "audit.csv"))
    assert list(rows["case"][sample.batch_row]) == list(sample["case"])
    batch = im.monitor(study.model_uri, data, labels=pd.read_csv(output).assign(outcome="ok"), key=key)
    assert "unmatched_labels" not in {finding.code for finding in batch.findings}
