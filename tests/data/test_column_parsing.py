"""Parsing of feature, label and time columns."""

import numpy as np
import pandas as pd
import pytest
from data_support import build_dataset, write_csv
from support import generate_table, raises_error

from imbal_mlflow import InputError
from imbal_mlflow.data.io import files
from imbal_mlflow.data.times import read_times

ROWS = generate_table(200)
SECONDS_PER_DAY = 86400


def read_numeric_columns(directory, text, **settings):
    return build_dataset(write_csv(directory, text), positive="1", **settings).features.numbers.T.tolist()


def write_daily_table(directory, date_format):
    days = pd.date_range("2022-11-20", periods=len(ROWS))
    return write_csv(directory, ROWS.assign(day=days.strftime(date_format)).to_csv(index=False))


def assert_daily_times(dataset):
    assert np.diff(dataset.rows.times).tolist() == [SECONDS_PER_DAY] * (len(ROWS) - 1)


def test_text_none_is_a_category(tmp_path):
    [colour] = build_dataset(write_csv(tmp_path, ROWS.to_csv(index=False))).features.categories
    assert set(colour.keys[colour.codes]) == {"red", "green", "none"}


def test_non_numeric_cell_is_rejected_unless_declared_missing():
    rows = ROWS.astype({"amount": object})
    rows.loc[6, "amount"] = "unknown"
    with raises_error(InputError, "invalid_number", "'amount'", "row 7 ", "'unknown'", "--missing"):
        build_dataset(rows)
    assert build_dataset(rows, missing=["unknown"]).column_usage["amount"] == "a number"


def test_censored_measurements_are_rejected():
    with raises_error(InputError, "invalid_number", "'amount'"):
        build_dataset(ROWS.assign(amount=[f"<{value}" if value < -1 else value for value in ROWS.amount]))


def test_measurements_with_mostly_placeholder_cells_are_rejected():
    with raises_error(InputError, "invalid_number", "'amount'", "--missing"):
        build_dataset(ROWS.assign(amount=ROWS.amount.astype(object).mask(ROWS.index < 110, "unknown")))


def test_measurements_with_one_unit_are_numeric():
    dataset = build_dataset(ROWS.assign(amount=[f"{70 + value:.1f} kg" for value in ROWS.amount]))
    assert dataset.column_usage["amount"] == "a number in kg"
    np.testing.assert_allclose(dataset.features.numbers[:, 0], 70 + ROWS.amount, atol=0.051)


def test_measurements_with_mixed_units_are_rejected():
    amounts = [f"{70 + value:.1f} {'lb' if value > 1 else 'kg'}" for value in ROWS.amount]
    with raises_error(InputError, "invalid_number", "'amount'"):
        build_dataset(ROWS.assign(amount=amounts))


def test_decimal_mark_is_inferred_per_column(tmp_path):
    mixed_text = 'a,b,outcome\n20.625,"1,5",0\n10.125,"2,25",1\n'
    assert read_numeric_columns(tmp_path, mixed_text) == [[20.625, 10.125], [1.5, 2.25]]
    ambiguous_text = "a;b;outcome\n1.244;0.5;0\n961;1.5;1\n"
    with raises_error(InputError, "ambiguous_decimal_mark", "'a'", "row 1 ", "'1.244'", "--decimal"):
        read_numeric_columns(tmp_path, ambiguous_text)
    assert read_numeric_columns(tmp_path, ambiguous_text, decimal=",") == [[1244, 961], [0.5, 1.5]]


def test_decimal_mark_is_inferred_from_all_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "CHUNK_CELLS", 600)
    [values] = read_numeric_columns(tmp_path, "a;outcome\n" + "0;0\n" * 1250 + "1,5;1\n2.500,25;0\n1,125;1\n")
    assert values[-3:] == [1.5, 2500.25, 1.125]


def test_list_column_can_be_dropped():
    assert "tags" not in build_dataset(ROWS.assign(tags=[[1, 2]] * 200), drop=["tags"]).schema.names


def test_unlabelled_rows_are_excluded_and_counted():
    dataset = build_dataset(ROWS.assign(outcome=ROWS.outcome.mask(ROWS.index < 3)))
    assert len(dataset.rows.labels) == 197
    finding = dataset.findings[0]
    assert (finding.code, finding.evidence.split()[0]) == ("unlabelled_rows", "3")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [({"fraud": "fraud", "ok": "ok"}, "fraud"), ({"fraud": 0, "ok": 1}, "0"), ({"fraud": True, "ok": False}, "True")],
)
def test_minority_label_is_positive_regardless_of_sort_order(labels, expected):
    dataset = build_dataset(ROWS.assign(outcome=ROWS.outcome.map(labels)))
    assert dataset.positive == expected
    assert list(dataset.rows.labels) == list(ROWS.outcome == "fraud")


def test_missing_option_does_not_apply_to_labels():
    is_positive = ROWS.outcome == "fraud"
    dataset = build_dataset(ROWS.assign(outcome=np.where(is_positive, 1, -1), visits=[-1, 3] * 100), missing=["-1"])
    assert (dataset.rows.labels.sum(), len(dataset.rows.labels)) == (is_positive.sum(), 200)
    assert np.isnan(dataset.features.numbers[:, 1]).tolist() == [True, False] * 100


@pytest.mark.parametrize(
    "date_format",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%m/%d/%y", "%d%m%Y", "%Y%m%d"],
)
def test_date_formats_parse_to_the_same_times(date_format):
    dates = pd.Series(pd.date_range("2024-01-01", periods=90))
    np.testing.assert_array_equal(read_times(dates.dt.strftime(date_format)).values, read_times(dates).values)


def test_ambiguous_day_and_month_require_a_date_format():
    dates = pd.Series(["01/02/2024", "03/04/2024"], name="day")
    with raises_error(InputError, "ambiguous_date_format", "'day'", "--date-format"):
        read_times(dates)
    dates.attrs["date_format"] = "%d/%m/%Y"
    assert np.diff(read_times(dates).values).tolist() == [62 * SECONDS_PER_DAY]


@pytest.mark.parametrize("date_format", ["%d%m%Y", "%m%d%Y"])
def test_compact_date_format_with_four_digit_year_is_inferred(tmp_path, date_format):
    path = write_daily_table(tmp_path, date_format)
    assert_daily_times(build_dataset(path, time="day"))
    assert_daily_times(build_dataset(path, time="day", date_format=date_format))


@pytest.mark.parametrize("date_format", ["%y-%m-%d", "%d%m%y"])
def test_ambiguous_two_digit_year_requires_a_date_format(tmp_path, date_format):
    path = write_daily_table(tmp_path, date_format)
    with raises_error(InputError, "ambiguous_date_format", "'day'", f"--date-format '{date_format}'"):
        build_dataset(path, time="day")
    assert_daily_times(build_dataset(path, time="day", date_format=date_format))
