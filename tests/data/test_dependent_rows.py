"""Rows whose labels depend on each other stop the study, or stay on one side of every split."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import build_plan, generate_table, get_codes, get_shared_path, raises_error, run_untracked

from imbal_mlflow import InputError
from imbal_mlflow.config import load_study
from imbal_mlflow.data.dataset import load_dataset
from imbal_mlflow.data.findings import CheckFailedError

ROW_COUNT = 2400
START = pd.Timestamp("2022-01-01")
PLAN_SETTINGS = {"strategies": ["none"], "split": {"test": 0.25, "validation": 0.25}}
SEEDS = st.integers(0, 10_000)


def generate_noise(row_count=ROW_COUNT, seed=0):
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(generator.normal(size=(row_count, 4)).round(3)).add_prefix("x")
    return table.assign(outcome=generator.random(row_count) < 0.07)


def generate_entities(entity_count, seed=0):
    """Return a table whose label is random by entity, and each row's entity."""
    entities = np.random.default_rng(seed).permutation(ROW_COUNT) % entity_count
    is_positive = np.random.default_rng(seed + 1).permutation(entity_count) < 0.07 * entity_count
    return generate_noise(seed=seed).assign(outcome=is_positive[entities]), entities


def generate_copies(copy_count, *, positives_only, seed=0):
    """Return a shuffled table with copies, and each row's original."""
    table = generate_noise(900, seed)
    counts = np.where(table.outcome | (not positives_only), copy_count, 1)
    originals = np.random.default_rng(seed).permutation(np.arange(900).repeat(counts))
    return table.iloc[originals].reset_index(drop=True), originals


def draw_dates(count, day_count=365):
    return START + pd.to_timedelta(np.random.default_rng(9).integers(day_count, size=count), "D")


def load_table(table, **options):
    return load_dataset(load_study(target="outcome", **options), table)


def get_finding(findings, code):
    [finding] = [finding for finding in findings if finding.code == code]
    return finding


def compute_split_share(dataset, cases):
    """Return the share of the rows whose case spans several units."""
    return pd.Series(dataset.rows.units).groupby(cases).transform("nunique").gt(1).mean()


def assert_study_stops(table, code, *fragments, **options):
    with raises_error(CheckFailedError, "check_failed", f"[{code}]", *fragments):
        build_plan(table, **PLAN_SETTINGS, **options)


def test_copies_are_linked_despite_an_empty_row_id():
    table, originals = generate_copies(4, positives_only=True)
    dataset = load_table(table.assign(row_id=np.where(table.index == 7, np.nan, table.index)))
    assert compute_split_share(dataset, originals) == 0


@settings(derandomize=True, database=None, deadline=None, max_examples=16)
@given(SEEDS, st.integers(2, 5), st.booleans(), st.sampled_from(["dropped", "date", "cell", "jitter"]))
def test_copies_share_a_unit_however_they_differ(seed, copy_count, positives_only, difference):
    table, originals = generate_copies(copy_count, positives_only=positives_only, seed=seed)
    generator, options = np.random.default_rng(seed + 1), {}
    if difference == "dropped":
        table["batch"], options = generator.integers(50, size=len(table)), {"drop": ["batch"]}
    elif difference == "date":
        table["loaded"] = draw_dates(len(table))
    elif difference == "cell":
        table["x0"] = generator.normal(size=len(table))
    else:
        table.iloc[:, :4] += generator.normal(scale=0.005, size=(len(table), 4))
    assert compute_split_share(load_table(table, **options), originals) < 0.02


@settings(derandomize=True, database=None, deadline=None, max_examples=12)
@given(SEEDS, st.sampled_from([80, 200, 600]), st.sampled_from(["id", "address", "birth_date"]))
def test_entity_column_of_any_kind_stops_the_study(seed, entity_count, kind):
    table, entities = generate_entities(entity_count, seed)
    table["who"] = {
        "id": entities,
        "address": [f"{entity} North Oak Street" for entity in entities],
        "birth_date": draw_dates(entity_count, 20_000)[entities],
    }[kind]
    finding = get_finding(load_table(table).findings, "repeating_identifier")
    assert finding.severity == "stop"
    assert "--group who " in finding.remedy


def generate_patients(seed=0):
    table, entities = generate_entities(400, seed)
    height, weight = np.random.default_rng(seed + 2).normal([[170], [75]], [[10], [15]], (2, 400)).round()
    return table.assign(height=height[entities], weight=weight[entities]), entities


@pytest.mark.parametrize("has_id", [True, False])
def test_entities_known_by_height_and_weight_share_a_unit(has_id):
    table, entities = generate_patients()
    dataset = load_table(table.assign(patient_id=entities), drop=["patient_id"]) if has_id else load_table(table)
    assert compute_split_share(dataset, entities) == 0
    assert [finding.code for finding in dataset.findings if finding.severity != "note"] == ["linked_rows"]


@pytest.mark.slow
def test_study_of_unnamed_entities_reports_no_skill():
    result = run_untracked(generate_patients()[0], families=["xgboost"], strategies=["none"], trials=1)
    assert "no_skill" in get_codes(result.findings)


def test_kept_entity_is_not_linked_through_its_attributes():
    table, entities = generate_patients()
    assert load_table(table.assign(shop_id=entities), keep=["shop_id"]).rows.units is None


@settings(derandomize=True, database=None, deadline=None, max_examples=8)
@given(SEEDS)
def test_independent_rows_with_signal_are_neither_linked_nor_stopped(seed):
    dataset = load_table(generate_table(ROW_COUNT, seed).assign(day=draw_dates(ROW_COUNT)))
    assert dataset.rows.units is None
    assert {finding.severity for finding in dataset.findings} <= {"note"}


def generate_bursts(burst_rate):
    generator = np.random.default_rng(0)
    days = generator.integers(730, size=ROW_COUNT)
    is_burst = np.isin(days // 5, generator.choice(146, 12, replace=False))
    labels = generator.random(ROW_COUNT) < np.where(is_burst, burst_rate, 0.01)
    return generate_noise().assign(day=START + pd.to_timedelta(days, "D"), outcome=labels)


def test_bursts_stop_the_study_until_the_date_has_a_role():
    table = generate_bursts(0.8)
    with raises_error(CheckFailedError, "check_failed", "--time day "):
        build_plan(table, **PLAN_SETTINGS)
    for options in ({"time": "day"}, {"keep": ["day"]}, {"drop": ["day"]}):
        build_plan(table, **PLAN_SETTINGS, **options)


def test_weak_bursts_are_split_by_blocks_of_time():
    table = generate_bursts(0.3)
    dataset = load_table(table)
    assert get_finding(dataset.findings, "labels_cluster_in_time").severity == "warning"
    assert np.count_nonzero(np.diff(dataset.rows.units[table.day.argsort()])) < 20


def test_copied_positives_stop_a_study_by_time():
    table, _ = generate_copies(4, positives_only=True)
    assert_study_stops(table.assign(day=draw_dates(len(table))), "duplicates_across_splits", time="day")


def test_repeat_visits_are_not_copies():
    generator, sites = np.random.default_rng(0), np.tile(np.arange(60), 40)
    latitude, longitude = generator.normal(size=(2, 60)).round(5)
    table = pd.DataFrame({"latitude": latitude[sites], "longitude": longitude[sites]}).assign(
        day=START + pd.to_timedelta(np.arange(ROW_COUNT) // 60, "W"),
        outcome=generator.random(ROW_COUNT) < generator.beta(1, 8, 60)[sites],
    )
    findings = build_plan(table, time="day", **PLAN_SETTINGS).metadata.findings
    assert not {"copies", "duplicates_across_splits"} & get_codes(findings)


@pytest.mark.slow
def test_trap_visits_of_the_west_nile_table_are_not_copies_across_time():
    plan = build_plan(get_shared_path("west_nile.csv.gz"), target="WnvPresent", time="Date", **PLAN_SETTINGS)
    assert "duplicates_across_splits" not in get_codes(plan.metadata.findings)


def test_leak_names_the_time_between_two_dates():
    table, generator = generate_noise(), np.random.default_rng(1)
    is_instant = table.outcome & (generator.random(ROW_COUNT) < 0.6)
    table["signup"] = START + pd.to_timedelta(generator.integers(10**7, size=ROW_COUNT), "s")
    delays = np.where(is_instant, 1, generator.integers(100, 10**7, size=ROW_COUNT))
    table["purchase"] = table.signup + pd.to_timedelta(delays, "s")
    assert_study_stops(table, "leak", "the time from 'signup' to 'purchase'", "before the outcome, add --keep purchase")
    assert build_plan(table, keep=["purchase"], **PLAN_SETTINGS).dataset.schema.date_pairs == [["signup", "purchase"]]


def test_advised_group_columns_link_their_rows():
    rows = np.arange(ROW_COUNT)
    table = generate_noise().assign(customer_id=rows // 4, device_id=rows // 6)
    assert_study_stops(table, "repeating_identifier", "--group customer_id,device_id ")
    assert_study_stops(table, "repeating_identifier", "--group customer_id,device_id ", group=["customer_id"])
    dataset = build_plan(table, group=["customer_id", "device_id"], **PLAN_SETTINGS).dataset
    assert compute_split_share(dataset, rows // 12) == 0
    assert len(np.unique(dataset.rows.units)) == ROW_COUNT // 12


def test_group_columns_that_link_all_rows_are_named_as_the_cause():
    customer_ids, device_ids = np.random.default_rng(1).integers([[400], [300]], size=(2, ROW_COUNT))
    table = generate_noise().assign(customer_id=customer_ids, device_id=device_ids)
    assert_study_stops(table, "repeating_identifier", "--group customer_id ")
    with raises_error(InputError, "too_few_rows", "One group holds 2,400 of the 2,400 rows"):
        build_plan(table, group=["customer_id", "device_id"])


def test_returning_groups_are_named_as_the_cause_in_a_split_by_time():
    table = generate_noise().assign(customer=np.arange(ROW_COUNT) % 100, day=np.arange(ROW_COUNT) // 10)
    with raises_error(InputError, "too_few_rows", "a group that occurs earlier", "replace --group with --keep"):
        build_plan(table, time="day", group="customer")
    build_plan(table, time="day", keep=["customer"], **PLAN_SETTINGS)


@pytest.mark.parametrize("prevalence", [None, 0.05])
def test_drift_advises_declaring_only_an_undeclared_prevalence(prevalence):
    plan = build_plan(generate_table(), generate_table(seed=1, prevalence=0.3), prevalence=prevalence)
    assert ("--prevalence" in get_finding(plan.metadata.findings, "prevalence_drift").remedy) == (prevalence is None)
