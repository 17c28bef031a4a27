"""Checks for leaks, identifiers, duplicates and class counts."""

import numpy as np
import pandas as pd
import pytest
from support import (
    SINGLE_CANDIDATE,
    build_plan,
    generate_table,
    get_codes,
    get_shared_path,
    raises_error,
    run_cli,
    run_cli_json,
    run_untracked,
)

from imbal_mlflow.data.findings import CheckFailedError

ROWS = generate_table(3000)
IS_POSITIVE = ROWS.outcome == "fraud"
NOISE = np.random.default_rng(5).random(3000)
DAYS = pd.date_range("2024-01-01", periods=300).repeat(10)


def list_feature_columns(rows, **settings):
    return build_plan(rows, **settings).dataset.schema.names


def assert_check_stops_study(rows, finding_code, *fragments):
    """Assert that exactly one finding stops the study, with `finding_code` and `fragments`."""
    with raises_error(CheckFailedError, "check_failed", f"[{finding_code}]", *fragments) as raised:
        build_plan(rows)
    [finding] = [finding for finding in raised.value.findings if finding.severity == "stop"]
    assert finding.code == finding_code


@pytest.mark.parametrize(
    "leak",
    [
        pytest.param(IS_POSITIVE + NOISE / 2, id="number"),
        pytest.param(IS_POSITIVE & (NOISE < 0.3), id="boolean"),
        pytest.param(np.where(IS_POSITIVE & (NOISE < 0.5), np.nan, NOISE), id="missing"),
        pytest.param(np.where(IS_POSITIVE, "refund", ROWS.colour), id="category"),
        pytest.param(np.where(IS_POSITIVE & (NOISE < 0.4), "refund", ROWS.colour), id="partial_category"),
        pytest.param(np.where(IS_POSITIVE & (NOISE < 0.3), 100 * NOISE, 0), id="nonzero"),
        pytest.param(np.where(IS_POSITIVE & (NOISE < 0.3), 999, (50 * NOISE).round()), id="sentinel"),
        pytest.param(pd.Series(DAYS.astype(str)).where(IS_POSITIVE & (NOISE < 0.5)), id="date"),
    ],
)
def test_leak_stops_the_study_unless_dropped_or_kept(leak):
    rows = ROWS.assign(after=leak)
    assert_check_stops_study(rows, "leak", "--drop after (mlflow run: -P drop=after)")
    assert "after" not in list_feature_columns(rows, drop=["after"])
    assert "after" in list_feature_columns(rows, keep=["after"])


def test_repeating_identifier_stops_the_study_unless_it_has_a_role():
    rows = ROWS.assign(customer_id=(NOISE * 900).astype(int))
    assert_check_stops_study(rows, "repeating_identifier", "--group customer_id")
    assert "customer_id" not in list_feature_columns(rows, group="customer_id")
    assert "customer_id" not in list_feature_columns(rows, drop="customer_id")
    assert "customer_id" in list_feature_columns(rows, keep="customer_id")


@pytest.mark.parametrize(
    ("name", "format_ids"),
    [
        pytest.param("cc_num", lambda ids: 4000_0000_0000_0000 + 7919 * ids, id="card_numbers"),
        pytest.param("x", lambda ids: ids, id="small_integers"),
        pytest.param("x", lambda ids: np.where(ids == 5, 5.5, ids), id="one_non_integer"),
        pytest.param("x", lambda ids: np.char.add("k", ids.astype(str)), id="strings"),
    ],
)
def test_entity_column_is_detected_from_its_values(name, format_ids):
    card_ids = (NOISE * 500).astype(int)
    labels = (np.random.default_rng(1).random(500)[card_ids] < 0.08) & (ROWS.visits % 4 > 0)
    rows = ROWS.assign(outcome=labels, **{name: format_ids(card_ids)})
    assert_check_stops_study(rows, "repeating_identifier", f"--group {name} ", f"--keep {name} ")
    assert "no_skill" in get_codes(run_untracked(rows, group=name, **SINGLE_CANDIDATE).findings)
    assert name in list_feature_columns(rows, keep=name)
    # The check applies only to random splits: `test_data` determines whether entities recur.
    assert name in list_feature_columns(rows, test_data=rows[:500])


def test_ordinary_columns_pass_the_checks():
    generator = np.random.default_rng(2)
    merchant_ids = generator.integers(400, size=3000)
    rows = ROWS.assign(
        air_quality_index=(150 + 60 * ROWS.amount).astype(int),
        merchant_id=np.char.add("m", merchant_ids.astype(str)),
        noise=np.char.add("v", generator.integers(5000, size=3000).astype(str)),
        note=[" ".join(generator.choice(list("abcdefghij"), 6)) for _ in range(3000)],
        created=1_700_000_000 + 3600 * merchant_ids,
        opened=DAYS,
    )
    assert list_feature_columns(rows) == [name for name in rows if name != "outcome"]
    findings = build_plan(rows.assign(day=DAYS), time="day").metadata.findings
    assert not [finding for finding in findings if "--time" in finding.remedy]


def test_copies_of_test_rows_are_not_learned_from():
    plan = build_plan(ROWS, ROWS[:300])
    assert len(plan.assessment.test_index) == 300
    assert list(plan.assessment.folds[0].fit_index) == list(range(300, 3000))


def test_few_copies_across_a_time_split_are_a_note():
    source_index = np.concatenate(
        [np.flatnonzero(IS_POSITIVE)[:10].repeat(2), np.arange(3000), np.arange(3000)[~IS_POSITIVE][:30]]
    )
    plan = build_plan(ROWS.iloc[source_index].assign(t=range(len(source_index))), time="t")
    [finding] = [finding for finding in plan.metadata.findings if finding.code == "duplicates_across_splits"]
    assert (finding.severity, finding.evidence.split()[0]) == ("note", "30")


def test_binary_rows_equal_by_chance_are_not_duplicates():
    features = pd.DataFrame(np.random.default_rng(0).random((3000, 5)) < [0.5, 0.3, 0.2, 0.5, 0.1])
    assert build_plan(features.assign(outcome=IS_POSITIVE)).dataset.rows.duplicate_ids is None


def test_equal_rows_of_the_mammography_table_are_not_duplicates():
    plan = build_plan(get_shared_path("mammography.csv"), target="last", no_header=True)
    assert plan.dataset.rows.duplicate_ids is None


def test_row_identifier_is_reported_and_excluded():
    plan = build_plan(ROWS.assign(serial=range(3000)))
    assert "row_identifier" in get_codes(plan.metadata.findings)
    assert "serial" not in plan.dataset.schema.names


ROWS_BY_FINDING_CODE = {
    "too_few_positives": ROWS[:300],
    "copies": pd.concat([ROWS, ROWS[:500]]),
    "conflicting_labels": pd.concat([ROWS, ROWS[IS_POSITIVE].assign(outcome="ok")]),
    "integer_codes": ROWS.assign(region=(NOISE * 5).astype(int)),
    "prevalence_drift": pd.concat([ROWS, generate_table(1000, seed=1, prevalence=0.3)]),
}


@pytest.mark.parametrize("code", ROWS_BY_FINDING_CODE)
def test_check_reports_its_finding(code):
    assert code in get_codes(build_plan(ROWS_BY_FINDING_CODE[code]).metadata.findings)


def test_clean_table_has_only_the_smote_overlap_finding():
    assert get_codes(build_plan(ROWS).metadata.findings) == {"smote_overlap"}


def test_check_command_detects_the_leaks_of_the_ai4i_table():
    arguments = ("check", "--data", get_shared_path("ai4i2020.csv"), "--target", "Machine_failure")
    result = run_cli(*arguments)
    assert (result.status, result.error_code) == (2, "check_failed")
    assert "--drop TWF,HDF,PWF,OSF " in result.err
    numeric_columns = run_cli_json(*arguments, "--drop", "TWF,HDF,PWF,OSF")["numeric"]
    assert numeric_columns
    assert not {"UDI", "TWF"} & set(numeric_columns)


@pytest.mark.parametrize(
    ("name", "target"),
    [("adult_train.csv", "income"), ("polish_bankruptcy.csv", "bankrupt"), ("bank_marketing.csv", "y")],
)
def test_check_command_passes_strong_features_without_leakage(name, target):
    assert run_cli_json("check", "--data", get_shared_path(name), "--target", target)["passed"]
