"""Detect target leakage: single columns that predict the label."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import bdtrc

from ...runtime.schema.cells import FOLDED_NA_VALUES
from ..dataset import Dataset
from ..findings import Finding, format_option
from ..splits.splitter import Index

MIN_LEAK_AUC = 0.99
# A rule on one column stops the study at STOP_PRECISION. It also does at WARNING_PRECISION, above MAJORITY_RECALL.
STOP_PRECISION, WARNING_PRECISION = 0.99, 0.9
MAJORITY_RECALL = 0.5
# In a column of many values, a rule with a lower recall may be a legitimate extreme, such as a large gain.
STOP_RECALL, WARNING_RECALL = 0.2, 0.1
SIGNIFICANCE_LEVEL = 1e-6
MIN_AUC_ROWS_PER_CLASS, MAX_AUC_ROWS_PER_CLASS = 5, 5_000
MAX_TARGET_ENCODED_VALUES = 100  # a numeric column with more distinct values is scored by its order alone
Mask = NDArray[np.bool_]
Sources = tuple[str, ...]  # one column, or two dates for the time between them


class _LeakSignal(NamedTuple):
    """The field order is the sort key: a signal that stops the study is the greater."""

    should_stop: bool
    evidence: str


def find_leaks(dataset: Dataset, index: Index) -> list[Finding]:
    labels = dataset.rows.labels[index]
    generator = np.random.default_rng(0)
    sample = np.concatenate(
        [generator.permutation(np.flatnonzero(labels == label))[:MAX_AUC_ROWS_PER_CLASS] for label in (0, 1)]
    )
    signals_by_sources: dict[Sources, _LeakSignal] = {}
    for sources, values, is_missing, is_ordered in _iter_columns(dataset, index):
        if dataset.keep.intersection(sources):
            continue
        signals = list(_iter_rule_signals(values, is_missing, labels, sample, is_ordered=is_ordered))
        if (auc := _compute_column_auc(values[sample], labels[sample], is_ordered=is_ordered)) >= MIN_LEAK_AUC:
            signals.append(_LeakSignal(should_stop=True, evidence=f"alone it has a ROC-AUC of {auc:.3f}"))
        if signals:
            signals_by_sources[sources] = max([*signals, signals_by_sources.get(sources, signals[0])])
    findings = []
    for should_stop in (True, False):
        leaks = {
            sources: signal.evidence
            for sources, signal in signals_by_sources.items()
            if signal.should_stop == should_stop and not _is_explained_by_one_column(sources, signals_by_sources)
        }
        if leaks:
            findings.append(_build_finding(leaks, dataset.time, should_stop=should_stop))
    return findings


def _is_explained_by_one_column(sources: Sources, signals: Mapping[Sources, _LeakSignal]) -> bool:
    """Return whether `sources` are two dates, one of which has a signal of the same severity by itself."""
    return len(sources) > 1 and any(
        signals[name,].should_stop >= signals[sources].should_stop for name in sources if (name,) in signals
    )


def _build_finding(leaks: Mapping[Sources, str], time_name: str | None, *, should_stop: bool) -> Finding:
    listing = "; ".join(
        f"{sources[0]!r} ({evidence})"
        if len(sources) == 1
        else f"the time from {sources[0]!r} to {sources[1]!r} ({evidence})"
        for sources, evidence in leaks.items()
    )
    # An option for the time between two dates names the one that is not the time column.
    names = dict.fromkeys(sources[0] if sources[-1] == time_name else sources[-1] for sources in leaks)
    drop_option, keep_option = format_option("drop", names), format_option("keep", names)
    if not should_stop:
        remedy = f"If they are not known before the outcome, add {drop_option}."
        return Finding("possible_leak", "warning", f"Suspiciously telling: {listing}.", remedy)
    remedy = f"Add {drop_option}. If they are known before the outcome, add {keep_option}."
    if all(len(sources) > 1 for sources in leaks):
        remedy = f"If both times are known before the outcome, add {keep_option}. Otherwise add {drop_option}."
    return Finding("leak", "stop", f"These give the answer away: {listing}.", remedy)


def _iter_columns(dataset: Dataset, index: Index) -> Iterator[tuple[Sources, NDArray, Mask, bool]]:
    """Yield each feature's source columns, values and mask of missing cells, and whether its values are ordered."""
    schema, features = dataset.schema, dataset.features
    for position, names in enumerate(schema.number_sources):
        values = features.numbers[index, position]
        yield tuple(names), values, np.isnan(values), True
    for column, parsed in zip(schema.categories, features.categories, strict=True):
        codes = parsed.codes[index]
        yield (column.name,), codes, pd.Index(parsed.keys).isin(["", *FOLDED_NA_VALUES - {"none"}])[codes], False
    for text_column, ngrams in zip(schema.texts, features.texts, strict=True):
        is_empty = np.diff(ngrams.indptr)[index] <= 1
        yield (text_column.name,), is_empty.astype(np.int8), is_empty, False


def _iter_rule_signals(
    values: NDArray, is_missing: Mask, labels: Mask, sample: Index, *, is_ordered: bool
) -> Iterator[_LeakSignal]:
    """Yield a signal for each rule on `values` that selects almost only positives."""
    # Maps a rule's description to the rows that it selects, and to the minimum recall at which it stops the study.
    rules = {"a missing value": (is_missing, 0.0), "a filled cell": (~is_missing, 0.0)} if is_missing.any() else {}
    if (
        len(np.unique(values[sample][~is_missing[sample]])) <= 2
        and len(distinct_values := np.unique(values[~is_missing])) == 2
    ):
        rules |= {
            "one of its two values": (values == distinct_values[0], 0.0),
            "the other of its two values": (values == distinct_values[1], 0.0),
        }
    elif is_ordered:
        rules["a value other than 0"] = (values != 0) & ~is_missing, WARNING_RECALL
        positive_values, counts = np.unique(values[labels & ~is_missing], return_counts=True)
        for position, value in enumerate(positive_values[counts >= WARNING_RECALL * labels.sum()]):
            # The trailing spaces make the keys distinct, and are stripped from the evidence.
            rules[f"one of its values{' ' * position}"] = values == value, STOP_RECALL
    else:
        positive_counts, row_counts = np.bincount(values, labels), np.bincount(values)
        # The positives may be spread over several categories. Each category must be significant by itself.
        for min_precision, description in (
            (STOP_PRECISION, "certain of its values"),
            (WARNING_PRECISION, "some of its values"),
        ):
            is_significant = labels.mean() ** positive_counts < SIGNIFICANCE_LEVEL / len(row_counts)
            is_predictive = (positive_counts >= min_precision * row_counts) & is_significant
            rules[description] = is_predictive[values], STOP_RECALL
    for description, (mask, min_stop_recall) in rules.items():
        row_count, positive_count = int(mask.sum()), int(labels[mask].sum())
        recall = positive_count / labels.sum()
        if (
            not row_count
            or positive_count < WARNING_PRECISION * row_count
            or recall < min(min_stop_recall, WARNING_RECALL)
        ):
            continue
        if bdtrc(positive_count - 1, row_count, labels.mean()) <= SIGNIFICANCE_LEVEL:
            is_precise = positive_count >= STOP_PRECISION * row_count
            yield _LeakSignal(
                should_stop=bool((is_precise and recall >= min_stop_recall) or recall > MAJORITY_RECALL),
                evidence=f"{positive_count:,} of the {row_count:,} rows with {description.strip()} are positive",
            )


def _compute_auc(labels: Mask, ranks: Index) -> float:
    """Return the ROC-AUC of the dense `ranks`, without the per-call overhead of scikit-learn's input validation."""
    positive_counts, negative_counts = np.bincount(ranks, labels), np.bincount(ranks, ~labels)
    concordant_count = positive_counts @ (negative_counts.cumsum() - negative_counts / 2)
    return float(concordant_count / (positive_counts.sum() * negative_counts.sum()))


def _compute_column_auc(values: NDArray, labels: Mask, *, is_ordered: bool) -> float:
    """Return the best ROC-AUC of one column: by the order of `values`, or by their target encoding."""
    if min(labels.sum(), (~labels).sum()) < MIN_AUC_ROWS_PER_CLASS:
        return 0.5
    distinct_values, codes = np.unique(values, return_inverse=True)
    aucs = []
    if is_ordered:
        auc = _compute_auc(labels, codes)
        aucs += [auc, 1 - auc]
    if not is_ordered or len(distinct_values) <= MAX_TARGET_ENCODED_VALUES:
        # Cross-fitted on two halves, since a column of many rare values would otherwise overfit to a high AUC.
        is_even_row, rates = np.arange(len(labels)) % 2 == 0, np.empty(len(labels))
        for is_scored in (is_even_row, ~is_even_row):
            positive_counts = np.bincount(codes[~is_scored], labels[~is_scored], len(distinct_values))
            row_counts = np.bincount(codes[~is_scored], minlength=len(distinct_values))
            rates[is_scored] = ((positive_counts + labels.mean()) / (row_counts + 1))[codes[is_scored]]
        aucs.append(_compute_auc(labels, np.unique(rates, return_inverse=True)[1]))
    return float(max(aucs))
