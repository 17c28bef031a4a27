"""A row scores the same alone, in any batch, in any order and by any route, or is refused by column name."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SINGLE_CANDIDATE, raises_error, run_untracked

from imbal_mlflow import InputError
from imbal_mlflow.config import FileOptions
from imbal_mlflow.data.inference.column_kinds import ColumnDeclarations, infer_schema
from imbal_mlflow.inference.chunks import iter_batch_chunks
from imbal_mlflow.runtime.pyfunc import BadRequest, Pyfunc

FIRST_MERCHANT = 123_456_789_012_345_600
ZONE = "America/Los_Angeles"
# For each column, cells in the training format, and cells in others that a batch may mix in.
CELLS = {
    "amount": (["12,50", "1.250", "7", "", "980,125"], ["12.5", "0.5", "1.250,5", "3k", "€4"]),
    "ratio": (["0.5", "1.250", "inf", "-inf", "", "3"], ["2,5", "1,250", "NA"]),
    "merchant": ([str(FIRST_MERCHANT + index) for index in range(3)] + [""], ["1.23457E+17"]),
    "country": (["NA", "None", "DE"], ["", "de", "38"]),
    "opened": (["01/02/2024", "03/04/2024", "17/04/2024", ""], ["04/17/2024", "2024-02-01", "45123"]),
    "time": (["2024-03-01 23:30:00-08:00", "2024-07-01 02:00:00-07:00"], ["2024-03-01 23:30", "2024-03-02T07:30Z"]),
    "wait": (["22:45", "00:10:30", ""], ["10:45 pm", "0.5"]),
}


def generate_training_table(row_count=900):
    generator = np.random.default_rng(0)
    is_positive = generator.random(row_count) < 0.25
    amounts = generator.uniform(1, 800, row_count) + 190 * is_positive

    def draw_cells(values):
        indices = generator.integers(len(values), size=row_count)
        return np.array(values, object)[np.where(is_positive & (generator.random(row_count) < 0.35), 0, indices)]

    return pd.DataFrame(
        {
            "amount": [f"{amount:.2f}".replace(".", ",") for amount in amounts],
            "ratio": draw_cells([np.inf, -np.inf, np.nan, 0.5, 2.5, 4]).astype(float),
            "merchant": draw_cells(list(range(FIRST_MERCHANT, FIRST_MERCHANT + 8))).astype(np.int64),
            "country": draw_cells(["NA", "None", "DE", "FR"]),
            "opened": draw_cells(pd.date_range("2024-04-10", periods=8).strftime("%d/%m/%Y")),
            "time": pd.date_range("2024-02-25", periods=row_count, freq="50min", tz=ZONE).astype(str),
            "wait": draw_cells([f"{hour:02}:15" for hour in range(0, 24, 3)]),
            "outcome": np.where(is_positive, "fraud", "ok"),
        }
    )


@pytest.fixture(scope="module")
def model():
    study = run_untracked(generate_training_table(), time="time", keep=["merchant"], **SINGLE_CANDIDATE)
    return study.winner.model


def predict_by_route(model, rows, route, directory):
    if route == "frame":
        return model.predict(rows)
    if route == "json_request":
        return Pyfunc(model).predict(pd.DataFrame(json.loads(rows.to_json(orient="records"))))
    if route == "csv_request":
        return Pyfunc(model).predict(pd.read_csv(io.StringIO(rows.to_csv(index=False))))
    if route == "parquet":
        rows.to_parquet(path := directory / "rows.parquet", index=False)
    else:
        rows.to_csv(path := directory / "rows.csv", index=False, sep=route)
    return pd.concat([model.predict(chunk) for _, chunk in iter_batch_chunks(path, model, FileOptions())])


@st.composite
def draw_batch(draw):
    """Return rows in the training formats, and the column, if any, that has other formats too."""
    row_count, mixed_name = draw(st.integers(2, 4)), draw(st.sampled_from([None, *CELLS]))
    columns = {}
    for name, (cells, other_cells) in CELLS.items():
        choices = st.sampled_from(cells + other_cells if name == mixed_name else cells)
        columns[name] = draw(st.lists(choices, min_size=row_count, max_size=row_count))
    return pd.DataFrame(columns), mixed_name


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(batch=draw_batch(), data=st.data())
def test_row_has_one_score_in_every_batch_order_and_route_or_is_refused(model, tmp_path_factory, batch, data):
    (rows, mixed_name), directory = batch, tmp_path_factory.mktemp("batch")
    scores_by_row = [[] for _ in rows.index]
    file_route = data.draw(st.sampled_from([",", ";", "parquet"]))
    for route in ("frame", "json_request", "csv_request", file_route):
        order = data.draw(st.permutations(range(len(rows))))
        for index in (order, order[:1]):
            try:
                scores = predict_by_route(model, rows.iloc[index], route, directory)["probability"]
            except (InputError, BadRequest) as error:
                # Only the CSV parser's defaults lose anything of a cell in the training format.
                names = ["amount", "merchant", "country", mixed_name] if route == "csv_request" else [mixed_name]
                assert any(f"'{name}'" in str(error) for name in names), error
                continue
            for row_index, score in zip(index, scores, strict=True):
                scores_by_row[row_index].append(score)
    for scores in scores_by_row:
        np.testing.assert_allclose(scores, scores[:1] * len(scores), rtol=1e-6)


NUMBER_TEXTS = st.from_regex(r"[1-9][0-9]{0,2}([.,][0-9]{3})?([.,][0-9]{1,3})?", fullmatch=True)
DATE_TEXTS = st.builds(
    lambda time, pattern: time.strftime(pattern),
    st.sampled_from(list(pd.date_range("2024-01-02 09:30", periods=30, freq="5D"))),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%Y-%m-%d", "%d.%m.%y", "%d%m%Y", "%Y-%m-%d %H:%M-08:00"]),
)
TRAINING_DAYS = pd.date_range("2023-01-01", periods=60, freq="3D")
TRAINING_COLUMNS = [
    *((cells, NUMBER_TEXTS) for cells in ([1, 2, 1], [0.5, 700], ["0,5", "700"], ["0,5", "7.000,5"], ["7,000.5", "1"])),
    *((TRAINING_DAYS.strftime(pattern), DATE_TEXTS) for pattern in ("%d/%m/%Y", "%m/%d/%y", "%Y-%m-%d")),
]


@pytest.mark.parametrize(("training_cells", "texts"), TRAINING_COLUMNS)
@settings(derandomize=True, database=None, deadline=None, max_examples=6)
@given(data=st.data())
def test_parsed_value_of_a_cell_is_independent_of_its_batch(training_cells, texts, data):
    [column] = infer_schema(pd.DataFrame({"value": training_cells}), ColumnDeclarations())[0].columns
    cells = data.draw(st.lists(texts, min_size=2, max_size=3))
    try:
        batch_values = column.parse_cells(pd.Series(cells, name="value"))
    except InputError as error:
        assert "'value'" in str(error)
    else:
        assert [column.parse_cells(pd.Series([cell], name="value"))[0] for cell in cells] == batch_values.tolist()


@pytest.fixture(scope="module")
def new_rows():
    return generate_training_table().drop(columns="outcome").head(30)


def test_null_identifier_does_not_change_the_other_rows(model, new_rows):
    records, expected = new_rows.to_dict("records"), model.predict(new_rows)
    records.append(records[0] | {"merchant": None})
    with raises_error(BadRequest, "rounded_identifier", "'merchant'"):
        Pyfunc(model).predict(pd.DataFrame(records))
    lists = pd.DataFrame([{name: [record[name] for record in records] for name in new_rows}])
    pd.testing.assert_frame_equal(Pyfunc(model).predict(lists)[:-1], expected)


def test_pyfunc_refuses_nan_where_na_is_a_category(model, new_rows):
    text = new_rows.to_csv(index=False)
    with raises_error(BadRequest, "ambiguous_missing_value", "'country'", "keep_default_na=False"):
        Pyfunc(model).predict(pd.read_csv(io.StringIO(text)))
    rows = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
    pd.testing.assert_frame_equal(Pyfunc(model).predict(rows), model.predict(new_rows))
    assert not rows.attrs


def test_pyfunc_refuses_only_floats_that_may_have_had_a_thousands_separator(model, new_rows):
    amounts = new_rows.amount.str.replace(",", ".").astype(float)
    pd.testing.assert_frame_equal(Pyfunc(model).predict(new_rows.assign(amount=amounts)), model.predict(new_rows))
    with raises_error(BadRequest, "ambiguous_decimal_mark", "'amount'"):
        Pyfunc(model).predict(new_rows.assign(amount=1.25))


def test_pyfunc_refuses_an_unknown_parameter(model, new_rows):
    with raises_error(BadRequest, "unknown_parameter", "'prevalance'", "'prevalence'"):
        Pyfunc(model).predict(new_rows, {"prevalance": 0.01})


def test_input_example_is_scored(model):
    assert len(Pyfunc(model).predict(model.schema.build_example())) == 1


def test_model_learns_the_risk_of_an_infinity(model, new_rows):
    scores = model.predict(new_rows.iloc[[0, 0, 0]].assign(ratio=[np.inf, -np.inf, np.nan]))["probability"]
    assert scores.iloc[0] > scores.iloc[1:].max()
    assert scores.nunique() == 3


@pytest.fixture(scope="module")
def budget_study():
    table = generate_training_table()[["ratio", "amount", "time", "outcome"]]
    return run_untracked(table, time="time", threshold="budget=3/day", **SINGLE_CANDIDATE)


def test_daily_budget_applies_to_local_days(budget_study):
    rows, model = generate_training_table(), budget_study.winner.model
    flags = model.predict(rows, threshold=0)["flag"]
    assert set(flags.groupby(rows.time.str[:10]).sum()) == {3}
    with raises_error(InputError, "unexpected_time_zone", "'time'"):
        model.predict(rows.assign(time=pd.to_datetime(rows.time, utc=True)))


def test_study_applies_the_daily_budget_to_local_days():
    rows = generate_training_table()[["ratio", "amount", "time", "outcome"]]
    result = run_untracked(rows, time="time", threshold="budget=3/day", **SINGLE_CANDIDATE)
    test_scores = result.winner.run.test
    days = rows.time.str[:10].to_numpy()[-len(test_scores.scores) :]
    assert pd.Series(~test_scores.suppressed).groupby(days).sum().max() == 3
