"""File formats, headers, size limits and URLs."""

import re

import numpy as np
import pandas as pd
import pytest
from data_support import build_dataset, write_csv
from support import generate_table, get_codes, get_shared_path, raises_error, serve_files

from imbal_mlflow import InputError
from imbal_mlflow.config import FileOptions
from imbal_mlflow.data.io import files
from imbal_mlflow.training.prepared_folds import build_training_fold

ROWS = generate_table(200)


def format_csv(table=ROWS, **options):
    return table.to_csv(index=False, **options)


def build_matrix(dataset):
    return build_training_fold(dataset, np.arange(len(dataset.features)), seed=0).matrix


TEXT_BY_FILE_NAME = {
    "semicolons.csv": format_csv(sep=";"),
    "decimal_commas.csv": format_csv(sep=";", decimal=","),
    "quoted_decimal_commas.csv": format_csv(decimal=","),
    "tabs.tsv": format_csv(sep="\t"),
    "pipes.txt": format_csv(sep="|"),
    "windows.csv": "\ufeff" + format_csv(lineterminator="\r\n"),
    "title.csv": "Export of outcome data, March\n\n" + format_csv(),
    "empty_rows.csv": format_csv().replace("\n", "\n\n,,,,\n", 3),
    "question_marks.csv": format_csv(na_rep="?"),
    "spaces.csv": format_csv().replace(",", ", "),
    "trailing_separator.csv": format_csv().replace("\n", ",\n"),
    "trailing_separator_on_rows.csv": format_csv().replace("\n", ",\n").replace(",\n", "\n", 1),
    "trailing_separator_on_header.csv": format_csv().replace("\n", ",\n", 1),
    "carriage_returns.csv": format_csv(lineterminator="\r"),
    "no_final_line_break.csv": format_csv().rstrip(),
    "accounting.csv": re.sub(r"-([\d.]+)", r"(\1)", format_csv()),
    "trailing_minus.csv": re.sub(r"-([\d,]+)", r"\1-", format_csv(sep=";", decimal=",")),
    "header_case.csv": format_csv(ROWS.rename(columns=str.upper)),
    "label_case.csv": format_csv().replace("fraud", " FRAUD ", 4).replace(",ok", ",Ok", 9),
}


@pytest.mark.parametrize("name", [*TEXT_BY_FILE_NAME, "table.csv.gz", "table.tsv.zip", "table.parquet", "table.xlsx"])
def test_each_file_format_loads_the_same_dataset(tmp_path, name):
    path = tmp_path / name
    if name in TEXT_BY_FILE_NAME:
        path.write_bytes(TEXT_BY_FILE_NAME[name].encode())
    elif name.endswith("parquet"):
        ROWS.to_parquet(path)
    elif name.endswith("xlsx"):
        ROWS.to_excel(path, index=False, startrow=2)
    else:
        ROWS.to_csv(path, index=False, sep="\t" if "tsv" in name else ",")
    actual, expected = build_dataset(path), build_dataset(ROWS)
    np.testing.assert_array_equal(build_matrix(actual), build_matrix(expected))
    np.testing.assert_array_equal(actual.rows.labels, expected.rows.labels)
    np.testing.assert_array_equal(actual.rows.content_hashes, expected.rows.content_hashes)


INVALID_FILES = {
    "empty_file": (b"", []),
    "no_rows": (b"a,outcome\n", []),
    "unsupported_file_format": (b"@relation x\n@attribute a real\n@attribute outcome {0,1}\n@data\n1,0\n", ["ARFF"]),
    "missing_column": (b"a,outcomes\n1,0\n", ["'outcome'", "'outcomes'"]),
    "duplicate_column_name": (b"a,a,outcome\n1,2,0\n", ["'a'"]),
    "wrong_cell_count": (b"a,outcome\n1,0\n2,1,3\n", ["table.csv", "line 3 "]),
    "wrong_encoding": ("a,outcome\ncafé,0\n".encode("cp1252"), ["--encoding"]),
    "ambiguous_decimal_mark": (b'a,outcome\n"1,234",0\n"2,345",0\n"3,456",1\n', ["'a'", "--decimal"]),
    "single_class": (b"a,outcome\n1,x\n2,x\n", ["'outcome'"]),
    "multiclass_target": (b"a,outcome\n1,x\n2,y\n3,z\n", ["3 labels", "--positive"]),
    "balanced_target": (b"a,outcome\n1,x\n2,y\n", ["--positive"]),
    "table_too_large": (b"outcome," + b",".join(b"c%d" % index for index in range(2100)) + b"\n", ["2,000 columns"]),
}


@pytest.mark.parametrize("code", INVALID_FILES)
def test_invalid_file_is_rejected(tmp_path, code):
    content, fragments = INVALID_FILES[code]
    (tmp_path / "table.csv").write_bytes(content)
    with raises_error(InputError, code, *fragments):
        build_dataset(tmp_path / "table.csv")


def test_row_limit_is_enforced_before_later_chunks_are_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_ROWS", 100)
    monkeypatch.setattr(files, "CHUNK_CELLS", 250)
    path = write_csv(tmp_path, format_csv() + "a,line,that,would,not,parse\n")
    with raises_error(InputError, "table_too_large", "100 rows"):
        build_dataset(path)


def test_unclosed_quote_is_reported_with_its_line_number(tmp_path):
    lines = format_csv(ROWS.assign(note="fine")).splitlines()
    lines[20], lines[150] = lines[20].replace("fine", '"big one'), lines[150].replace("fine", '12" pipe')
    with raises_error(InputError, "unclosed_quote", "line 21 ", "line 151"):
        build_dataset(write_csv(tmp_path, "\n".join(lines)))


def test_quoted_line_breaks_are_accepted(tmp_path):
    text = format_csv(ROWS.assign(note=["Dear all,\nfirst, thanks.\nBye", "fine"] * 100))
    assert len(build_dataset(write_csv(tmp_path, text)).features) == 200


@pytest.mark.parametrize("target", ["outcome", "ok"])
def test_missing_header_is_detected(tmp_path, target):
    with raises_error(InputError, "missing_header", "--no-header", "--target column_5"):
        build_dataset(write_csv(tmp_path, format_csv(header=False)), target=target)


@pytest.mark.parametrize("target", ["column_5", "5", "last"])
def test_no_header_option_keeps_the_first_row(tmp_path, target):
    dataset = build_dataset(write_csv(tmp_path, format_csv(header=False)), target=target, no_header=True)
    np.testing.assert_array_equal(build_matrix(dataset), build_matrix(build_dataset(ROWS)))


@pytest.fixture
def parquet_directory(tmp_path):
    directory = tmp_path / "table"
    directory.mkdir()
    (directory / "_SUCCESS").touch()
    ROWS[:100].to_parquet(directory / "part-0.parquet", index=False)
    ROWS[100:].to_parquet(directory / "part-1.parquet", index=False)
    return directory


def test_parquet_directory_loads_as_one_table(parquet_directory):
    np.testing.assert_array_equal(build_matrix(build_dataset(parquet_directory)), build_matrix(build_dataset(ROWS)))


def test_parquet_row_limit_is_enforced_from_metadata(parquet_directory, monkeypatch):
    monkeypatch.setattr(files, "MAX_ROWS", 199)
    monkeypatch.setattr(files, "read_parquet", None)  # Any call raises TypeError.
    with raises_error(InputError, "table_too_large", "199 rows"):
        build_dataset(parquet_directory)


def test_parquet_table_is_independent_of_chunk_size(tmp_path, monkeypatch):
    path = tmp_path / "rows.parquet"
    rows = generate_table(300).astype({"visits": "Int64", "colour": "category"}).sample(frac=1, random_state=0)
    rows.assign(visits=rows.visits.mask(rows.level.isna())).to_parquet(path)
    expected = files.read_file(path, ["outcome"], FileOptions())
    monkeypatch.setattr(files, "CHUNK_CELLS", 100)
    pd.testing.assert_frame_equal(files.read_file(path, ["outcome"], FileOptions()), expected)


def test_url_is_downloaded_and_errors_omit_its_credentials(tmp_path):
    write_csv(tmp_path, format_csv())
    with serve_files(tmp_path) as base_url:
        assert len(build_dataset(f"{base_url}/table.csv?token=hunter2").features) == 200
        with raises_error(InputError, "download_failed", "HTTP 404") as raised:
            build_dataset(f"{base_url}/it's gone.csv?token=hunter2")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "settings", "row_count", "positive_count"),
    [
        ("adult_train.csv", {"target": "income"}, 32_561, 7_841),
        ("adult_test.csv", {"target": "income"}, 16_281, 3_846),
        ("ai4i2020.csv", {"target": "Machine_failure"}, 10_000, 339),
        ("bank_marketing.csv", {"target": "y"}, 41_188, 4_640),
        ("card_fraud.csv.gz", {"target": "Class"}, 284_807, 492),
        ("credit_default.csv", {"target": "default payment next month"}, 30_000, 6_636),
        ("diabetes_readmission.csv.gz", {"target": "readmitted", "positive": "<30"}, 101_766, 11_357),
        ("polish_bankruptcy.csv", {"target": "bankrupt"}, 5_910, 410),
        ("access_requests.csv.gz", {"target": "ACTION", "keep": "MGR_ID"}, 32_769, 1_897),
        ("no_show.csv.zip", {"target": "No-show"}, 110_527, 22_319),
        ("sms_spam.csv", {"target": "type"}, 5_574, 747),
        ("mammography.csv", {"target": "column_7", "no_header": True}, 11_183, 260),
        ("oil_spill.csv", {"target": "column_50", "no_header": True}, 937, 41),
        ("ozone.csv", {"target": "column_74", "no_header": True}, 2_534, 160),
    ],
)
def test_public_table_loads_without_preprocessing(name, settings, row_count, positive_count):
    dataset = build_dataset(get_shared_path(name), **settings)
    assert (len(dataset.rows.labels), dataset.rows.labels.sum()) == (row_count, positive_count)
    assert ("repeating_identifier" in get_codes(dataset.findings)) == name.startswith(("diabetes", "no_show"))
