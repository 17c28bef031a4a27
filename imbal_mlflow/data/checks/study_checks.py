"""Checks on a split table. They can stop a study, but they change no model."""

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency

from ...config import Study
from ..dataset import Dataset, RowMetadata, TableRole
from ..findings import Finding
from ..splits.assessment import Assessment, get_requested_fold_count
from ..splits.splitter import Index, Split
from .duplicates import has_copied_positives
from .leaks import find_leaks

MIN_POSITIVES = 30  # in the validation rows, and in the test rows
MIN_TEST_GROUPS = 30
MAX_LEAKED_POSITIVE_SHARE = 0.05  # of the test positives, which may be copies of a row that was learned from
# Drift is reported if it is significant and the ratio of the highest prevalence to the lowest exceeds the minimum.
DRIFT_SIGNIFICANCE_LEVEL, MIN_DRIFT_RATIO = 1e-3, 1.5


def run_checks(dataset: Dataset, study: Study, assessment: Assessment, split: Split) -> list[Finding]:
    """Return the findings of all checks. `split` is the split of the saved model's fit."""
    return [
        *find_leaks(dataset, split.search_index),
        *_check_sample_sizes(dataset.rows, split, assessment.test_index),
        *_check_fold_count(dataset.rows, study, assessment),
        *_check_duplicates(dataset, assessment),
        *_check_conflicting_labels(dataset.rows, split.search_index),
        *_check_prevalence_drift(dataset.rows, study, assessment, split),
        *_check_unused_rows(dataset.rows, assessment, split),
    ]


def _check_sample_sizes(rows: RowMetadata, split: Split, test_index: Index) -> list[Finding]:
    findings = []
    for name, index in {"validation": split.validation_index, "test": test_index}.items():
        if len(index) and (positive_count := rows.labels[index].sum()) < MIN_POSITIVES:
            evidence = f"The {name} rows hold only {positive_count} positives."
            remedy = "Read the intervals, not the estimates. Bring more positives, or see the spread with --repeats."
            findings.append(Finding("too_few_positives", "warning", evidence, remedy))
    if rows.groups is not None and 0 < (group_count := len(np.unique(rows.groups[test_index]))) < MIN_TEST_GROUPS:
        evidence = f"The test rows come from only {group_count} groups, so their intervals are rough."
        findings.append(Finding("too_few_groups", "warning", evidence, "Bring more groups, or use --repeats."))
    return findings


def _check_fold_count(rows: RowMetadata, study: Study, assessment: Assessment) -> list[Finding]:
    requested_count, fold_count = get_requested_fold_count(study, assessment.name), len(assessment.tested_folds)
    if assessment.name == "holdout" or fold_count == requested_count:
        return []
    test_index = assessment.test_index
    positive_index = test_index[rows.labels[test_index]]
    group_clause = "" if rows.groups is None else f" in {len(np.unique(rows.groups[positive_index])):,} groups"
    time_clause = "" if rows.times is None else f" at {len(np.unique(rows.times[test_index])):,} distinct times"
    evidence = (
        f"The test rows hold {len(positive_index):,} positives{group_clause}{time_clause}. "
        f"That allows {fold_count} of the {requested_count} {'outer folds' if rows.times is None else 'periods'}."
    )
    return [Finding("fewer_folds", "note", evidence)]


def _check_duplicates(dataset: Dataset, assessment: Assessment) -> list[Finding]:
    rows = dataset.rows
    if rows.duplicate_ids is None:
        return []
    leaked_index = np.concatenate(
        [
            assessment.test_index[:0],
            *(
                fold.test_index[np.isin(rows.duplicate_ids[fold.test_index], rows.duplicate_ids[fold.fit_index])]
                for fold in assessment.tested_folds
            ),
        ]
    )
    if len(leaked_index):
        return [_build_leaked_copies_finding(dataset, leaked_index, assessment.test_index)]
    is_duplicate = pd.Series(rows.duplicate_ids).duplicated().to_numpy()
    evidence = (
        f"{is_duplicate.sum():,} rows ({rows.labels[is_duplicate].sum():,} of them positive) are copies of another. "
        "No test row is a copy of a row that its model learns from."
    )
    if has_copied_positives(rows.duplicate_ids, rows.labels):
        remedy = "If positives were copied to rebalance the table, remove the copies: they inflate precision."
        return [Finding("copies", "warning", evidence, remedy)]
    return [Finding("copies", "note", evidence)]


def _build_leaked_copies_finding(dataset: Dataset, leaked_index: Index, test_index: Index) -> Finding:
    """Report the test rows at `leaked_index`, which repeat an earlier row in a split by time."""
    labels = dataset.rows.labels
    positive_count = labels[leaked_index].sum()
    matched_columns = ", ".join(map(repr, dataset.linked_columns)) or "every feature"
    evidence = (
        f"{len(leaked_index):,} test rows ({positive_count:,} of them positive) match an earlier row in "
        f"{matched_columns}, and such rows share their labels."
    )
    if positive_count <= MAX_LEAKED_POSITIVE_SHARE * labels[test_index].sum():
        return Finding("duplicates_across_splits", "note", evidence)
    remedy = (
        "A model would be rewarded for recognising them. If they are one case entered twice, remove the copies. If "
        "they are one entity, name its column with --group to test on unseen ones. If new rows will repeat old ones "
        "in the same way, name a column that identifies them with --keep."
    )
    return Finding("duplicates_across_splits", "stop", evidence, remedy)


def _check_conflicting_labels(rows: RowMetadata, search_index: Index) -> list[Finding]:
    positive_hashes, negative_hashes = (
        rows.feature_hashes[search_index[rows.labels[search_index] == label]] for label in (True, False)
    )
    conflict_count = pd.Index(positive_hashes).isin(negative_hashes).sum()
    if not conflict_count:
        return []
    evidence = f"Of the positives that are learned from, {conflict_count:,} share all features with a negative."
    remedy = "No model can tell them apart: check their labels, or add a feature that does."
    return [Finding("conflicting_labels", "note", evidence, remedy)]


def _check_prevalence_drift(rows: RowMetadata, study: Study, assessment: Assessment, split: Split) -> list[Finding]:
    """Compare the prevalence between periods, between tables, or along a file that may be in time order."""
    if (rows.table_roles == TableRole.EXTRA).any():
        return []
    remedy = "Declare the prevalence that you expect with --prevalence."
    if study.prevalence:
        remedy = (
            f"Precision and calibration are stated at the declared prevalence of {100 * study.prevalence:.3g}%, and do "
            "not hold for rows with another."
        )
    if assessment.name == "walk_forward":
        periods = {"before the test periods": assessment.folds[0].fit_index}
        periods |= {f"period {number}": fold.test_index for number, fold in enumerate(assessment.tested_folds, 1)}
    elif rows.times is not None:
        periods = {
            "training": split.folds[0].train,
            "validation": split.validation_index,
            "threshold-setting": split.guarantee_index,
            "test": assessment.test_index,
        }
    elif (rows.table_roles == TableRole.TEST).any():
        periods = {"training": split.search_index, "test": assessment.test_index}
    else:
        quarter_names = ("first quarter of the file", "second", "third", "last")
        periods = dict(zip(quarter_names, np.array_split(split.search_index, len(quarter_names)), strict=True))
        remedy = "If the rows are in time order, a random split flatters the result: add a time column and --time."
    periods = {name: index for name, index in periods.items() if len(index)}
    counts = np.array([np.bincount(rows.labels[index], minlength=2) for index in periods.values()])
    rates = counts[:, 1] / counts.sum(axis=1)
    listing = ", ".join(f"{name} {100 * rate:.3g}%" for name, rate in zip(periods, rates, strict=True))
    p_value = chi2_contingency(counts, correction=False).pvalue
    if p_value < DRIFT_SIGNIFICANCE_LEVEL and rates.max() > MIN_DRIFT_RATIO * rates.min():
        return [Finding("prevalence_drift", "warning", f"Prevalence drifts: {listing}.", remedy)]
    return [] if rows.times is None else [Finding("prevalence_by_period", "note", f"Prevalence by period: {listing}.")]


def _check_unused_rows(rows: RowMetadata, assessment: Assessment, split: Split) -> list[Finding]:
    is_used = np.zeros(len(rows.labels), bool)
    is_used[np.concatenate([split.search_index, split.guarantee_index, assessment.test_index])] = True
    if is_used.all():
        return []
    evidence = (
        f"{(~is_used).sum():,} rows are not used: they lie in a gap, or would put a group, a copy or a time on both "
        "sides of a split."
    )
    return [Finding("rows_left_out", "note", evidence)]
