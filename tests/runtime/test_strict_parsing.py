"""Training infers how each column is written. Later cells are parsed that way, one by one, or refused."""

import datetime

import numpy as np
import pandas as pd
import pytest
from support import get_codes, raises_error

from imbal_mlflow import InputError
from imbal_mlflow.data.inference.column_kinds import ColumnDeclarations, infer_schema
from imbal_mlflow.data.times import read_times
from imbal_mlflow.runtime.schema.columns import CategoryColumn, NumberColumn
from imbal_mlflow.runtime.schema.table_schema import Schema

AMOUNTS = np.linspace(1, 990, 120).round(2)
COMMA_AMOUNTS = [f"{amount:.2f}".replace(".", ",") for amount in AMOUNTS]
HOURS = pd.date_range("2024-03-01", periods=120, freq="7h", tz="America/Los_Angeles")
DAYS = pd.date_range("2024-01-01", periods=120)
LONG_IDS = [123_456_789_012_345_600 + index % 30 for index in range(120)]


def build_table(cells, name="value", **attrs):
    table = pd.DataFrame({name: cells})
    table.attrs |= attrs
    return table


def train_schema(cells, name="value", attrs=None, **declarations):
    """Return the schema of one column, as a stored model has it."""
    schema, _, _ = infer_schema(build_table(cells, name, **attrs or {}), ColumnDeclarations(**declarations))
    return Schema.from_dict(schema.to_dict())


def parse_numbers(schema, cells, **attrs):
    return schema.parse_table(build_table(cells, **attrs)).numbers[:, 0].tolist()


def parse_dates(schema, cells, **attrs):
    seconds = schema.parse_table(build_table(cells, **attrs)).dates[:, 0]
    return [f"{pd.Timestamp(value, unit='s'):%Y-%m-%d %H:%M}" for value in seconds]


@pytest.mark.parametrize(
    "cells",
    [
        [LONG_IDS[0], None],
        pd.array([LONG_IDS[1], float(LONG_IDS[0])], object),
        ["1.234567890123456e+17"],
        ["1.23457E+17"],
        ["123456789012345600.0"],
    ],
)
def test_long_identifier_that_became_a_float_is_refused(cells):
    with raises_error(InputError, "rounded_identifier", "'value'"):
        train_schema(LONG_IDS, categorical=["value"]).parse_table(build_table(cells))


def test_missing_token_does_not_round_long_identifiers():
    schema = train_schema(LONG_IDS, categorical=["value"], missing=["-1"])
    [parsed] = schema.parse_table(build_table([LONG_IDS[1], -1])).categories
    assert parsed.keys[parsed.codes].tolist() == [str(LONG_IDS[1]), ""]


@pytest.mark.parametrize(
    ("name", "first_id", "keep"),
    [("shop_id", 10**16, True), ("shop", 10**16, True), ("shopId", 7, True), ("shop", 10**17, False)],
)
def test_repeating_identifier_that_is_kept_or_too_long_for_a_float_is_a_category(name, first_id, keep):
    ids = first_id + 123 + np.arange(3000) % 90
    schema = train_schema(ids, name, keep=[name] if keep else [])
    assert isinstance(schema.columns[0], CategoryColumn)
    assert len(set(schema.parse_table(build_table(ids, name)).categories[0].codes)) == 90


def test_kept_count_stays_a_number():
    assert isinstance(train_schema(np.arange(3000) % 90, "visits", keep=["visits"]).columns[0], NumberColumn)


@pytest.mark.parametrize("separator", [None, ",", ";", "\t"])
@pytest.mark.parametrize("other_cells", [[], ["12,50"], ["7"], ["2.000,5"]])
def test_decimal_mark_comes_from_training(separator, other_cells):
    assert parse_numbers(train_schema(COMMA_AMOUNTS), ["1.250", *other_cells], separator=separator)[0] == 1250


@pytest.mark.parametrize(
    ("training_cells", "cells"),
    [
        (COMMA_AMOUNTS, ["1.250", "12.5"]),
        (COMMA_AMOUNTS, ["961.125"]),
        (AMOUNTS, ["1.250", "12,50"]),
        (AMOUNTS, ["1,250", "12,50"]),
        ([3, 5, 8, 3], ["1,250", "12,50"]),
    ],
)
def test_mark_that_training_does_not_determine_is_refused(training_cells, cells):
    with raises_error(InputError, "ambiguous_decimal_mark", "'value'", "row 1 "):
        parse_numbers(train_schema(training_cells), cells)


def test_decimal_option_applies_unless_the_column_contradicted_it_in_training():
    assert parse_numbers(train_schema(AMOUNTS), ["1.250", "1,250"], decimal=",") == [1250, 1.25]
    assert parse_numbers(train_schema(["0.5", "1.250"], attrs={"decimal": ","}), ["1.250"], decimal=",") == [1.25]


@pytest.mark.parametrize(
    "cells",
    [
        [f"{amount:.1f}M" if amount > 500 else f"{amount * 1e4:.0f}" for amount in AMOUNTS],
        [f"{amount / 10:.1f}k" if amount > 500 else f"{amount:.0f}" for amount in AMOUNTS],
        [f"${amount:.1f}M" if amount > 500 else f"${amount * 1e4:,.0f}" for amount in AMOUNTS],
        [f"{amount:.0f}%" if amount > 500 else f"{amount:.0f}" for amount in AMOUNTS],
        [f"{amount:.2f} CR" if amount > 500 else f"{amount:.2f}" for amount in AMOUNTS],
        [f"{amount:.0f}{'k' if amount > 500 else 'M'}" for amount in AMOUNTS],
        [f"{amount:.2f} kg" if amount > 20 else f"{amount:.2f}" for amount in AMOUNTS],
    ],
)
def test_suffix_that_only_some_cells_have_is_refused(cells):
    with raises_error(InputError, "invalid_number", "'value'"):
        train_schema(cells)


@pytest.mark.parametrize(("unit", "cell"), [("k", "300"), ("k", 300.0), ("k", "3M"), (" m", "5 mm"), (" g", "5 kg")])
def test_later_cell_in_another_unit_is_refused(unit, cell):
    schema = train_schema([f"{amount}{unit}" for amount in AMOUNTS])
    assert parse_numbers(schema, [f"2.5{unit}"]) == [2.5]
    with raises_error(InputError, "invalid_number", "'value'"):
        parse_numbers(schema, [cell])


def test_currencies_are_not_mixed():
    with raises_error(InputError, "mixed_currencies", "'value'", "$", "€"):
        train_schema([f"{'$€¥'[index % 3]}{amount}" for index, amount in enumerate(AMOUNTS)])
    schema = train_schema([f"${amount}" for amount in AMOUNTS])
    assert parse_numbers(schema, ["$5", "6"]) == [5, 6]
    with raises_error(InputError, "mixed_currencies", "'value'", "¥5"):
        parse_numbers(schema, ["¥5"])


def test_infinities_and_missing_values_are_kept_apart():
    cells = [np.inf, -np.inf, np.nan, 1.5]
    schema = train_schema(cells)
    numbers = schema.parse_table(build_table(cells)).numbers
    assert len(pd.DataFrame(numbers).drop_duplicates()) == 4
    np.testing.assert_array_equal(schema.parse_table(build_table(["Infinity", "-inf", "", "1.5"])).numbers, numbers)


def test_infinity_that_training_did_not_have_is_refused():
    with raises_error(InputError, "unexpected_infinity", "'value'", "row 2 "):
        parse_numbers(train_schema([1.5, np.inf, 2]), [np.inf, -np.inf])
    assert np.isnan(parse_numbers(train_schema(AMOUNTS, missing=["inf"]), [np.inf])).all()


DURATIONS = pd.Series(pd.to_timedelta(np.arange(120) * 11, "min"))
CLOCK_TIMES = pd.Timestamp(0) + DURATIONS
DURATION_FORMATS = [
    DURATIONS,
    DURATIONS.astype(str),
    DURATIONS.map(pd.Timedelta.isoformat),
    pd.Series(DURATIONS.dt.to_pytimedelta(), dtype=object),
    CLOCK_TIMES.dt.time,
    *(CLOCK_TIMES.dt.strftime(pattern) for pattern in ("%H:%M", "%H:%M:%S", "%I:%M %p")),
]


@pytest.mark.parametrize("training_cells", DURATION_FORMATS)
def test_durations_and_times_of_day_are_seconds(training_cells):
    schema = train_schema(training_cells)
    for cells in DURATION_FORMATS:
        assert parse_numbers(schema, cells) == DURATIONS.dt.total_seconds().tolist()


def test_negative_and_long_durations_keep_their_value():
    cells = ["-0:30", str(datetime.timedelta(hours=-1)), str(pd.Timedelta(hours=-1)), "49:00:01", "3 days"]
    assert parse_numbers(train_schema(DURATIONS), cells) == [-1800, -3600, -3600, 176_401, 259_200]


def test_duration_without_a_known_unit_is_refused():
    with raises_error(InputError, "invalid_number", "'value'"):
        parse_numbers(train_schema(DURATIONS), [81_900_000])
    with raises_error(InputError, "ambiguous_duration", "'value'", "45:10"):
        train_schema(["45:10", "1:02:03", "59:01"])


def test_time_without_an_offset_is_in_the_training_zone_or_refused():
    assert parse_dates(train_schema(HOURS), ["2024-07-01 09:00", "2024-07-01T16:00Z"]) == ["2024-07-01 16:00"] * 2
    with raises_error(InputError, "missing_time_zone", "'value'"):
        parse_dates(train_schema(HOURS), ["2024-11-03 01:30"])  # occurs twice
    schema = train_schema(HOURS.astype(str))
    assert parse_dates(schema, ["2024-07-01T09:00-0700", "2024-07-01 21:30:00 +05:30"]) == ["2024-07-01 16:00"] * 2
    for cells in (["2024-07-01 09:00"], pd.to_datetime(["2024-07-01 09:00"])):
        with raises_error(InputError, "missing_time_zone", "'value'"):
            parse_dates(schema, cells)


@pytest.mark.parametrize("cell", ["Mon Jul 01 12:00:00 -0400 2024", "Mon Jul 01 2024 18:00:00 GMT+0200 (CEST)"])
def test_offset_inside_a_time_is_applied_once(cell):
    assert parse_dates(train_schema(HOURS), [cell]) == ["2024-07-01 16:00"]


def test_offset_is_refused_if_training_had_none():
    with raises_error(InputError, "unexpected_time_zone", "'value'"):
        parse_dates(train_schema(DAYS), ["2024-07-01T09:00-07:00"])


def test_order_of_day_and_month_comes_from_training():
    schema = train_schema(DAYS.strftime("%d/%m/%Y"))
    assert parse_dates(schema, ["01/02/2024", "1.2.2024 00:00", "2024-02-01", "1 Feb 2024"]) == ["2024-02-01 00:00"] * 4
    assert parse_dates(schema, ["02/01/2024"], date_format="%m/%d/%Y") == ["2024-02-01 00:00"]
    with raises_error(InputError, "invalid_date", "'value'", "04/17/2024"):
        parse_dates(schema, ["04/17/2024"])
    assert parse_dates(train_schema(DAYS), ["17/04/2024"]) == ["2024-04-17 00:00"]
    with raises_error(InputError, "ambiguous_date_format", "'value'", "01/02/2024"):
        parse_dates(train_schema(DAYS), ["17/04/2024", "01/02/2024"])


@pytest.mark.parametrize("cells", [[45123], [41215.0], ["45123.5"], ["2024-01-05", "41215"]])
def test_serial_number_in_a_date_column_is_refused(cells):
    with raises_error(InputError, "invalid_date", "'value'", "serial number"):
        parse_dates(train_schema(DAYS), cells)


def test_training_column_of_dates_and_serial_numbers_is_refused():
    with raises_error(InputError, "invalid_date", "'value'", "serial number"):
        train_schema([str(45292 + index) if index % 2 else f"{day:%Y-%m-%d}" for index, day in enumerate(DAYS)])


@pytest.mark.parametrize(
    ("name", "first_value", "is_reported"),
    [("opened", 45_000, True), ("BirthDate", 20_000, True), ("salary", 20_000, False), ("day", 1, False)],
)
def test_likely_serial_dates_are_reported(name, first_value, is_reported):
    _, _, findings = infer_schema(build_table(first_value + np.arange(600) % 300, name), ColumnDeclarations())
    assert ("serial_dates" in get_codes(findings)) == is_reported


@pytest.mark.parametrize("dtype", [str, float])
@pytest.mark.parametrize(
    ("pattern", "frequency"), [("%m.%Y", "MS"), ("%Y.%m", "MS"), ("%d%m%Y%H%M", "31h"), ("%m%d%Y%H%M%S", "31h")]
)
def test_time_column_of_digits_is_in_the_true_order(pattern, frequency, dtype):
    cells = pd.Series(pd.date_range("2019-01-02 16:00", periods=60, freq=frequency).strftime(pattern)).astype(dtype)
    assert (np.diff(read_times(cells).values) > 0).all()


@pytest.mark.parametrize(("period_count", "dtype"), [(12, str), (12, float), (10, str), (52, float)])
def test_year_with_an_unpadded_month_or_week_is_refused(period_count, dtype):
    cells = pd.Series([f"2022.{period + 1}" for period in range(period_count)], name="month").astype(dtype)
    with raises_error(InputError, "ambiguous_date_format", "'month'"):
        read_times(cells)


def test_month_that_lost_its_trailing_zero_is_refused():
    months = [f"2022.{month:02}" for month in range(1, 13)]
    schema = train_schema(months, attrs={"date_format": "%Y.%m"})
    assert parse_dates(schema, ["2022.10"]) == ["2022-10-01 00:00"]
    with raises_error(InputError, "ambiguous_date_format", "'value'"):
        parse_dates(schema, [2022.10])
    with raises_error(InputError, "ambiguous_date_format", "'value'"):
        read_times(build_table(list(map(float, months)), date_format="%Y.%m")["value"])


@pytest.mark.parametrize("step", [0.1, 0.25, 1])
def test_decimal_years_are_numbers(step):
    years = (2000 + step * np.arange(30)).round(2)
    assert read_times(pd.Series(years)).values.tolist() == years.tolist()


def test_time_column_without_dates_is_not_said_to_hold_dates():
    with raises_error(InputError, "not_dates", "'colour'", "'red'"):
        read_times(pd.Series(["red", "green"], name="colour"))


def test_nonexistent_date_is_reported_in_its_row():
    with raises_error(InputError, "invalid_date", "row 1 ", "2019-11-31", "not an existing date"):
        read_times(pd.Series(["2019-11-31", "2019-11-30"], name="day"))


def test_replace_column_swaps_the_dates():
    table = pd.DataFrame({"opened": DAYS, "closed": DAYS[::-1]})
    schema, _, _ = infer_schema(table, ColumnDeclarations())
    rows, donors = schema.parse_table(table[:60]), schema.parse_table(table[60:])
    actual = schema.replace_column(donors, rows, "closed").dates
    np.testing.assert_array_equal(actual, np.column_stack([rows.dates[:, 0], donors.dates[:, 1]]))
