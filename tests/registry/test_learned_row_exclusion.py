"""No row that a model learned reaches the gate's metrics, however it was respelled, rounded, reordered or regrouped."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SINGLE_CANDIDATE, get_shared_path, run_untracked

from imbal_mlflow.data.learned_rows import LearnedRows
from imbal_mlflow.registry.unseen_rows import InsufficientEvidenceError, drop_learned_rows
from imbal_mlflow.tracking.models import StoredModel

ROW_COUNT = 600
FLOAT_COUNTS = st.sampled_from([3, 20])
STUDY = SINGLE_CANDIDATE | {"split": {"test": 0, "folds": 2}}


def generate_rows(float_count, seed, first_index=0):
    generator = np.random.default_rng(seed)
    scales = 10.0 ** (np.arange(float_count) % 4)
    table = pd.DataFrame(generator.normal(size=(ROW_COUNT, float_count)) * scales).add_prefix("x")
    return table.assign(
        x1=table.x1.mask(generator.random(ROW_COUNT) < 0.1),
        x2=table.x2.clip(lower=0),
        visits=generator.poisson(20, ROW_COUNT),
        colour=generator.choice(["red", "green"], ROW_COUNT),
        outcome=generator.random(ROW_COUNT) < 0.2,
    ).set_axis(first_index + np.arange(ROW_COUNT))


def fit_model(table, **study):
    result = run_untracked(table, **STUDY | study)
    return StoredModel(
        model=result.winner.model, model_id=None, run_id=None, learned_rows=result.learned_rows, column_reference=None
    )


@cache
def fit_generated_model(float_count):
    return fit_model(generate_rows(float_count, seed=0))


def select_unseen_rows(stored, table):
    return drop_learned_rows("the model", stored, table, len(table), [])


def round_numbers(table, method, digits):
    functions = {
        "round": lambda column: column.round(digits),
        "truncate": lambda column: np.trunc(column * 10**digits) / 10**digits,
        "significant": lambda column: column.map(lambda value: float(f"{value:.{digits + 2}g}")),
        "by_column": lambda column: column.round(digits + int(column.name[1:]) % 3),
    }
    return table.assign(**{name: functions[method](table[name]) for name in table.filter(regex=r"^x\d")})


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(
    float_count=FLOAT_COUNTS,
    method=st.sampled_from(["round", "truncate", "significant", "by_column"]),
    digits=st.integers(0, 8),
    learned_count=st.sampled_from([1, 30, ROW_COUNT]),
    are_new_rows_rounded=st.booleans(),
    is_respelled=st.booleans(),
    seed=st.integers(1, 1000),
)
def test_no_learned_row_is_evaluated(
    float_count, method, digits, learned_count, are_new_rows_rounded, is_respelled, seed
):
    learned = round_numbers(generate_rows(float_count, 0).sample(learned_count, random_state=seed), method, digits)
    new = generate_rows(float_count, seed, first_index=ROW_COUNT)
    if are_new_rows_rounded or method == "by_column":
        new = round_numbers(new, method, digits)
    table = pd.concat([learned, new]).sample(frac=1, random_state=seed)
    if is_respelled:
        table = table.assign(colour=table.colour.str.upper()).astype(str).rename(columns=str.upper).iloc[:, ::-1]
    try:
        unseen_rows = select_unseen_rows(fit_generated_model(float_count), table)
    except InsufficientEvidenceError:
        assert digits < 2
    else:
        assert unseen_rows.index.min() >= ROW_COUNT
        assert len(unseen_rows) >= 0.95 * ROW_COUNT


def test_rounded_copies_of_a_table_with_many_identical_rows_are_excluded():
    table = pd.read_csv(get_shared_path("mammography.csv")).sample(4000, random_state=0).reset_index(drop=True)
    stored = fit_model(table[:3000], target=table.columns[-1])
    assert select_unseen_rows(stored, table[:3000].round(4)).empty
    assert len(select_unseen_rows(stored, table[3000:].round(4))) > 600


def test_renumbered_copies_are_refused_where_features_do_not_identify_a_row():
    def generate_discrete_rows(seed):
        generator = np.random.default_rng(seed)
        table = pd.DataFrame(generator.integers(12, size=(ROW_COUNT, 3))).add_prefix("x")
        return table.assign(serial=seed * ROW_COUNT + table.index, outcome=generator.random(ROW_COUNT) < 0.2)

    table = generate_discrete_rows(0)
    stored = fit_model(table, id="serial")
    assert len(select_unseen_rows(stored, generate_discrete_rows(1))) == ROW_COUNT
    with pytest.raises(InsufficientEvidenceError, match="chance explains"):
        select_unseen_rows(stored, table.assign(serial=table.serial + ROW_COUNT))


def test_copies_with_truncated_timestamps_are_excluded():
    seconds = np.random.default_rng(0).integers(10**7, size=ROW_COUNT)
    table = generate_rows(3, 0).assign(opened=pd.to_datetime(1_700_000_000 + seconds, unit="s"))
    assert select_unseen_rows(fit_model(table), table.assign(opened=table.opened.dt.floor("D"))).empty


@pytest.mark.parametrize("stored_format", [2, 3])
def test_later_rows_of_learned_groups_are_excluded(stored_format, tmp_path):
    stored = fit_model(generate_rows(3, 0).assign(customer=np.arange(ROW_COUNT) // 4), group="customer")
    stored.learned_rows.save(path := tmp_path / "learned_rows.npz")
    if stored_format == 2:
        with np.load(path) as arrays:
            old_arrays = {key: arrays[key] for key in ("steps", "dropped_bits", "other_columns", "until", "coinciding")}
        np.savez(path, **old_arrays)
    later_rows = generate_rows(3, 1).assign(Customer=[f"{number:05}" for number in range(ROW_COUNT)])
    unseen_rows = select_unseen_rows(replace(stored, learned_rows=LearnedRows.load(path)), later_rows)
    assert unseen_rows.index.min() == ROW_COUNT // 4
    assert len(unseen_rows) >= 0.74 * ROW_COUNT


def test_rows_that_share_any_group_column_are_excluded():
    index = np.arange(ROW_COUNT)
    stored = fit_model(generate_rows(3, 0).assign(card=index // 4, device=index // 2), group=["card", "device"])
    later_rows = generate_rows(3, 1).assign(card=index, device=index[::-1])
    unseen_rows = select_unseen_rows(stored, later_rows)
    assert (unseen_rows.card.min(), unseen_rows.device.min()) == (ROW_COUNT // 4, ROW_COUNT // 2)
