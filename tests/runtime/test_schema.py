"""A row gets the same score in any cell format, batch and input type, or an error that names the column."""

import json
import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from support import SINGLE_CANDIDATE, generate_mixed_table, generate_table, run_untracked

import imbal_mlflow as im
from imbal_mlflow.config import FileOptions
from imbal_mlflow.inference.batch_prediction import predict_file
from imbal_mlflow.runtime.models.storage import read_model
from imbal_mlflow.runtime.pyfunc import BadRequest, Pyfunc

NEW_ROWS = generate_mixed_table(40, 1).drop(columns="outcome")
CSV_SEPARATORS = {"comma_csv": ",", "semicolon_csv": ";"}
INPUT_TYPES = ["frame", "records", "parquet", *CSV_SEPARATORS]


def format_with_decimal_comma(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


# For each column of NEW_ROWS, its values in other formats.
FORMATTED_COLUMNS = {
    "amount": [
        NEW_ROWS.amount.map("{:,}".format),
        NEW_ROWS.amount.map(format_with_decimal_comma),
        NEW_ROWS.amount.map("${}".format),
    ],
    "visits": [NEW_ROWS.visits.astype(float), NEW_ROWS.visits.map("{:04}".format), NEW_ROWS.visits.astype("Int32")],
    "tier": [NEW_ROWS.tier.str.upper(), NEW_ROWS.tier.astype("category")],
    "country": [NEW_ROWS.country.fillna(""), NEW_ROWS.country.fillna("?"), NEW_ROWS.country.str.lower()],
    "consent": [
        NEW_ROWS.consent == "yes",
        (NEW_ROWS.consent == "yes").astype(int),
        NEW_ROWS.consent.str[0].str.upper(),
        NEW_ROWS.consent.replace({"yes": "ja"}),
    ],
    "code": [NEW_ROWS.code.astype(float), " " + NEW_ROWS.code],
    "opened": [
        NEW_ROWS.opened.dt.strftime(date_format)
        for date_format in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%Y%m%d", "%Y-%m-%dT%H:%M:%SZ")
    ],
    "closed": [NEW_ROWS.closed.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), NEW_ROWS.closed.dt.date],
    "note": [NEW_ROWS.note.str.upper(), NEW_ROWS.note.str.replace(" ", "  ")],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    run_untracked(generate_mixed_table(1200, 0), categorical=["code"], **SINGLE_CANDIDATE).winner.model.save(directory)
    return read_model(directory)


def predict_from_file(model, path):
    output = path.with_name("out.parquet")
    predict_file(model, path, output, options=FileOptions())
    return pd.read_parquet(output)[["probability", "flag"]]


def predict_from_input_type(model, rows, input_type, directory):
    if input_type == "frame":
        return model.predict(rows)
    if input_type == "records":
        rows = rows.assign(country=rows.country.astype(object).fillna(""))  # A null would be refused.
        return Pyfunc(model).predict(pd.DataFrame(json.loads(rows.to_json(orient="records", date_format="iso"))))
    if input_type == "parquet":
        rows.to_parquet(directory / "new.parquet", index=False)
        return predict_from_file(model, directory / "new.parquet")
    rows.to_csv(directory / "new.csv", index=False, sep=CSV_SEPARATORS[input_type])
    return predict_from_file(model, directory / "new.csv")


def test_every_format_and_input_type_gives_the_same_score_or_an_error_naming_the_column(model, tmp_path):
    expected = model.predict(NEW_ROWS)["probability"].to_numpy()
    generator, scored_count = np.random.default_rng(0), 0
    for name, formatted_columns in FORMATTED_COLUMNS.items():
        for column, input_type in product(formatted_columns, INPUT_TYPES):
            if input_type in CSV_SEPARATORS and name == "code" and column.dtype == float:
                continue  # The float 250.10 is written as 250.1, which is a different category.
            index = generator.permutation(40)[: generator.choice([1, 3, 40])]
            rows = NEW_ROWS.assign(**{name: column}).iloc[index]
            try:
                actual = predict_from_input_type(model, rows, input_type, tmp_path)
            except (im.InputError, BadRequest) as error:
                # With semicolons, an amount such as 961.125 is ambiguous, whichever column was reformatted.
                column_pattern = f"'({name}|amount)'" if input_type == "semicolon_csv" else f"'{name}'"
                assert re.search(column_pattern, str(error))
            else:
                np.testing.assert_allclose(
                    actual["probability"], expected[index], rtol=1e-6, err_msg=f"{name} as {input_type}"
                )
                scored_count += 1
    assert scored_count >= 95


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("code", ["250.10", "250.1", "038", "38"]),
        ("country", ["NA", None, "DE"]),
        ("consent", ["yes", "no"]),
        ("closed", pd.to_datetime(["2024-01-01", "2024-01-08"])),
        ("note", ["refund was said", "hello was said"]),
    ],
)
def test_distinct_values_get_distinct_scores(model, name, values):
    rows = NEW_ROWS.iloc[[0] * len(values)].assign(**{name: values})
    assert model.predict(rows)["probability"].nunique() == len(values)


def test_new_file_is_parsed_with_the_decimal_mark_of_training(tmp_path):
    rows = generate_table()[["amount", "visits", "outcome"]]
    amounts = (9000 + 900 * rows.amount).round().astype(int).map(format_with_decimal_comma)
    rows.assign(amount=amounts).to_csv(tmp_path / "train.csv", sep=";", index=False)
    model = run_untracked(tmp_path / "train.csv", decimal=",", **SINGLE_CANDIDATE).winner.model
    (tmp_path / "new.csv").write_text("amount;visits\n12.500;2\n")
    expected = model.predict(pd.DataFrame({"amount": [12500], "visits": [2]}))
    pd.testing.assert_frame_equal(predict_from_file(model, tmp_path / "new.csv"), expected)
