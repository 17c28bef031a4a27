"""Every row of a file is read, or the file is refused with its line."""

import csv
import io
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from data_support import build_dataset, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from support import generate_table, raises_error

from imbal_mlflow import InputError
from imbal_mlflow.config import FileOptions
from imbal_mlflow.data.io import files
from imbal_mlflow.data.labels import choose_positive, parse_external_labels

ROWS = generate_table(200)
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=50)
SEPARATORS = st.sampled_from(",;\t|")
LINE_BREAKS = st.sampled_from(["\n", "\r\n", "\r"])
CHUNK_CELLS = st.sampled_from([25, 10_000])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("rows") / "table.csv"


def read_table(path, chunk_cells=10_000, key="key", **options):
    with patch.object(files, "CHUNK_CELLS", chunk_cells):
        return files.read_file(path, [key], FileOptions(**options), as_text=["key", "note"])


@SEEDED
@given(
    notes=st.lists(st.text("a1é,;|\t\"' \n\r", max_size=8).map("x{}".format), min_size=1, max_size=12),
    separator=SEPARATORS,
    line_break=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    chunk_cells=CHUNK_CELLS,
)
def test_valid_csv_is_read_cell_for_cell(path, notes, separator, line_break, quoting, chunk_cells):
    rows = [[f"{index:03}", note, "a", "b", "c"] for index, note in enumerate(notes)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_break, quoting=quoting)
    writer.writerows([["key", "note", "x", "y", "z"], *rows])
    path.write_text(text.getvalue(), newline="")
    assert read_table(path, chunk_cells, separator=separator).to_numpy().tolist() == rows


@settings(SEEDED, max_examples=150)
@given(
    data=st.data(),
    column_count=st.integers(2, 6),
    fault=st.sampled_from(["missing cell", "extra cell", "truncation", "one quote", "two quotes", "total", "header"]),
    separator=SEPARATORS,
    line_break=LINE_BREAKS,
    chunk_cells=CHUNK_CELLS,
)
def test_damaged_csv_is_refused_with_its_line(path, data, column_count, fault, separator, line_break, chunk_cells):
    header = ["key", *(f"x{index}" for index in range(1, column_count))]
    rows = [[f"k{number}", *[str(number)] * (column_count - 1)] for number in range(12)]
    row_index, column_index = data.draw(st.integers(0, 10)), data.draw(st.integers(0, column_count - 1))
    match fault:
        case "missing cell":
            del rows[row_index][column_index]
        case "extra cell":
            rows[row_index].insert(column_index, "7")
        case "truncation":
            rows[row_index:] = [rows[row_index][: max(1, column_index)]]
        case "one quote":
            rows[row_index][column_index] = '"big one'
        case "two quotes":
            rows[row_index][column_index] = '"big one'
            closing_index = data.draw(st.just(column_index) | st.integers(0, column_count - 1))
            rows[data.draw(st.integers(row_index + 1, 11))][closing_index] = 'pipe 12"'
        case "total":
            row_index = len(rows)
            rows.append(["Total", *["66"] * (column_count - 1)])
        case "header":
            rows.insert(row_index := row_index + 1, header)
    path.write_text("".join(separator.join(row) + line_break for row in [header, *rows]), newline="")
    with pytest.raises(InputError, match=rf"[Ll]ine {row_index + 2} "):
        read_table(path, chunk_cells, separator=separator)


def test_stray_quotes_are_refused_beside_true_multiline_cells(tmp_path):
    notes = ["fine"] * 1000
    notes[9], notes[949], notes[99], notes[899] = '"two\nlines"', '"two\nmore"', '"big one', 'pipe 12"'
    text = "key,note,amount\n" + "".join(f"{index},{note},1.5\n" for index, note in enumerate(notes))
    with raises_error(InputError, "unclosed_quote", "'note'", "line 102 ", "800 lines"):
        read_table(write_csv(tmp_path, text))


@pytest.mark.parametrize("note", ["Flat 1, Main St\nSpringfield, IL", "x" * 200_000], ids=["address", "long"])
def test_unusual_cell_is_read_whole(tmp_path, note):
    table = pd.DataFrame({"key": ["a", "b"], "note": note, "amount": 1})
    assert list(read_table(write_csv(tmp_path, table.to_csv(index=False))).note) == [note, note]


@pytest.mark.parametrize("caption", ["Grand Total:", "Yhteensä", None])
@pytest.mark.parametrize("name", ["table.csv", "table.xlsx"])
def test_total_row_is_refused_in_any_language(tmp_path, name, caption):
    rows = ROWS[["colour", "amount", "visits"]][:40]
    table = pd.concat([rows, pd.DataFrame([{"colour": caption, **rows.sum(numeric_only=True).round(2)}])])
    (table.to_csv if name.endswith("csv") else table.to_excel)(tmp_path / name, index=False)
    with raises_error(InputError, "total_row", "Line 42 "):
        read_table(tmp_path / name, chunk_cells=30, key="amount")


def test_rows_that_only_resemble_a_total_are_read(tmp_path):
    assert len(read_table(write_csv(tmp_path, "key,amount\n" + "a,1\nb,-1\n" * 20 + "c,1\nd,1\n"))) == 42
    assert len(read_table(write_csv(tmp_path, "key,amount\n" + "Partial,5\nTotal,90\n" * 4))) == 8


@pytest.mark.parametrize("no_header", [False, True])
def test_space_separated_file_names_the_separator(tmp_path, no_header):
    path = write_csv(tmp_path, ROWS.to_csv(index=False, sep=" ", na_rep="?", header=not no_header))
    options = {"no_header": no_header, "target": "last" if no_header else "outcome"}
    with raises_error(InputError, "unknown_separator", "5 columns", "--separator ' '"):
        build_dataset(path, **options)
    assert len(build_dataset(path, separator=" ", **options).features) == 200


def test_blank_line_is_a_row_only_in_a_table_of_one_column(tmp_path):
    assert list(read_table(write_csv(tmp_path, "key\na\n\nb\n")).key.fillna("")) == ["a", "", "b"]
    assert list(read_table(write_csv(tmp_path, "key,x\na,1\n\nb,2\n")).key) == ["a", "b"]


def test_truncated_archive_is_refused(tmp_path):
    ROWS.to_csv(path := tmp_path / "table.csv.gz", index=False)
    path.write_bytes(path.read_bytes()[:-200])
    with raises_error(InputError, "unreadable_file", "table.csv.gz"):
        build_dataset(path)


def write_parts(directory, *parts):
    for index, part in enumerate(parts):
        pd.DataFrame(part).to_parquet(directory / f"part-{index}.parquet")
    return directory


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize(
    "other_part", [{"key": [2], "A": [2]}, {"key": [2]}, {"key": [2], "a": ["x"]}], ids=["case", "absent", "type"]
)
def test_parquet_parts_that_differ_are_refused(tmp_path, other_part, is_reversed):
    parts = [{"key": [1], "a": [1]}, other_part]
    with raises_error(InputError, "inconsistent_parquet_parts"):
        read_table(write_parts(tmp_path, *(parts[::-1] if is_reversed else parts)))


def test_parquet_parts_are_united_in_the_widest_type(tmp_path):
    write_parts(tmp_path, {"key": [1], "a": [None]}, {"key": [2], "a": [7]}, {"a": [0.5], "key": [3]})
    np.testing.assert_array_equal(read_table(tmp_path).astype(float), [[1, np.nan], [2, 7], [3, 0.5]])


def test_parquet_parts_keep_their_named_index(tmp_path):
    table = ROWS.rename_axis("key")
    chunks = files.read_chunks(write_parts(tmp_path, table[:100], table[100:]), ["key"], FileOptions())
    assert list(pd.concat(chunks).key) == list(range(200))


def test_partition_key_is_a_column(tmp_path):
    ROWS.to_parquet(tmp_path / "table", partition_cols=["colour"])
    assert read_table(tmp_path / "table").colour.value_counts().to_dict() == ROWS.colour.value_counts().to_dict()


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        (["yes", "Y", "True", "no"], "yes"),
        (["1", "yes", "0"], 1),
        (["no", "False", "yes"], "no"),
        (["charged off", "charged_off", "paid"], "charged off"),
    ],
)
def test_synonym_of_the_positive_label_is_refused(labels, positive):
    with raises_error(InputError, "inconsistent_labels", repr(labels[1])):
        choose_positive(pd.Series(labels, name="outcome"), positive)


def test_synonym_is_refused_in_a_later_table_and_in_external_labels():
    labelling = choose_positive(pd.Series(["yes", "no", "unsure"]), "yes")
    with raises_error(InputError, "inconsistent_labels", "'Y'"):
        labelling.is_positive(pd.Series(["Y", "no"]))
    with raises_error(InputError, "inconsistent_labels", "'Y'"):
        parse_external_labels(["Y", "Y"], "yes")


@pytest.mark.parametrize("labels", [["<30", ">30", "NO"], ["1", "-1", "0"], ["A+", "A-", "A"], ["yes", "no", "N"]])
def test_distinct_labels_are_negatives(labels):
    column = pd.Series(labels)
    assert list(choose_positive(column, labels[0]).is_positive(column)) == [True, False, False]


def test_error_about_long_labels_is_brief():
    with raises_error(InputError, "multiclass_target") as raised:
        choose_positive(pd.Series([f"{index} {'x' * 5000}" for index in range(20)]))
    assert len(str(raised.value)) < 600
