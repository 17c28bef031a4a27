"""Partitions by group, time, test table and duplicates."""

import re

import numpy as np
import pandas as pd
import pytest
from data_support import list_partition_pairs
from support import build_plan, generate_table, iter_splits, raises_error

from imbal_mlflow import InputError

ROWS = generate_table(3000)
IS_POSITIVE = ROWS.outcome == "fraud"
DAYS = pd.date_range("2024-01-01", periods=300).repeat(10)


def assert_partitions_share_no_id(plan, ids):
    for first_index, second_index in list_partition_pairs(plan):
        assert not set(ids[first_index]) & set(ids[second_index])


@pytest.mark.parametrize("test_share", [None, 0.25])
def test_no_group_spans_two_partitions(test_share):
    patients = (np.random.default_rng(5).random(3000) * 400).astype(int)
    rows = ROWS.assign(patient=patients)
    plan = build_plan(rows, group="patient", threshold="max_fpr=0.1", split={"test": test_share})
    assert min(len(split.guarantee_index) for _, split in iter_splits(plan)) > 0
    assert_partitions_share_no_id(plan, patients)
    assert "patient" not in plan.dataset.schema.names


@pytest.mark.parametrize("test_share", [None, 0.25])
@pytest.mark.parametrize("fold_count", [None, 3])
@pytest.mark.parametrize("group", [None, "visit"])
def test_time_partitions_are_ordered_and_separated_by_the_gap(fold_count, group, test_share):
    rows = ROWS.assign(day=DAYS)
    if group:
        rows[group] = np.arange(3000) // 7
    rows = rows.sample(frac=1, random_state=0)
    split = {"gap": "5 days", "folds": fold_count, "test": test_share}
    plan = build_plan(rows, time="day", group=group, split=split, threshold="max_fpr=0.1")
    for earlier_index, later_index in list_partition_pairs(plan):
        assert rows.day.iloc[later_index].min() - rows.day.iloc[earlier_index].max() > pd.Timedelta("5 days")
    if group:
        assert_partitions_share_no_id(plan, rows[group].to_numpy())
    [finding] = [finding for finding in plan.metadata.findings if finding.code == "prevalence_by_period"]
    assert re.search(r"test\D* [\d.]+%", finding.evidence)


def test_test_data_supplies_the_test_rows():
    plan = build_plan(ROWS, generate_table(500, seed=1).iloc[:, ::-1])
    assert list(plan.metadata.test_rows["row"]) == list(range(500))
    assert len(plan.assessment.folds[0].fit_index) == 3000


def test_fold_count_is_capped_by_groups_with_positives():
    groups = np.where(IS_POSITIVE, np.arange(3000) % 3, 3 + np.arange(3000) % 40)
    plan = build_plan(ROWS.assign(site=groups), group="site", split={"folds": 5, "test": 0})
    [(_, split)] = iter_splits(plan)
    assert [plan.dataset.rows.labels[fold.validation].any() for fold in split.folds] == [True] * 3


def test_too_few_positives_error_has_the_class_counts():
    with raises_error(InputError, "too_few_rows", " 1 positive", " 99 negatives"):
        build_plan(ROWS[:100].assign(outcome=["fraud"] + ["ok"] * 99))


def test_extra_positives_do_not_change_the_declared_prevalence(tmp_path):
    path = tmp_path / "extra.csv"
    generate_table(2000, seed=1).to_csv(path, index=False)
    baseline_counts = build_plan(ROWS, split={"test": 0.25}).metadata.counts
    metadata = build_plan(ROWS, extra_positives={"data": str(path), "test": 50}).metadata
    assert metadata.declared_prevalence == pytest.approx(IS_POSITIVE.mean())
    assert metadata.counts["test"] == baseline_counts["test"] | {"positives": baseline_counts["test"]["positives"] + 50}
    assert metadata.counts["development"]["positives"] > baseline_counts["development"]["positives"]


@pytest.mark.parametrize("settings", [{}, {"split": {"test": 0.25}}, {"group": "site"}], ids=str)
def test_duplicates_share_a_partition_in_random_splits(settings):
    source_index = np.concatenate([np.arange(3000), np.flatnonzero(IS_POSITIVE).repeat(5)])
    rows = ROWS.iloc[source_index].assign(serial=range(len(source_index)))
    if "group" in settings:
        rows["site"] = source_index // 3
    plan = build_plan(rows, **settings)
    assert_partitions_share_no_id(plan, source_index)
    assert [finding.severity for finding in plan.metadata.findings if finding.code == "copies"] == ["warning"]
