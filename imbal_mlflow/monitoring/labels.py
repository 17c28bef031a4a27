"""Read a batch's labels from its target column, or join them by key from label tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from ..config import FileOptions, Source
from ..data.findings import Finding
from ..data.hashing import hash_ids
from ..data.io.sources import fetch_table
from ..report.export import unescape_formulas
from ..runtime.errors import InputError
from ..runtime.metrics.scores import Array
from ..runtime.models.saved_model import SavedModel
from ..runtime.schema.cells import describe_first_row, find_column, find_optional_column, map_distinct, normalize_label

UNKNOWN_LABEL = -1
BATCH_ROW_COLUMN = "batch_row"  # an audit's column of row indices, on which its labels are joined if there is no key


def _hash_keys(table: pd.DataFrame, key: str) -> Array:
    return hash_ids(unescape_formulas(table[find_column(table.columns, key, "key")]))


@dataclass(frozen=True, eq=False, kw_only=True)
class _LabelTable:
    key: str | None  # None to join on BATCH_ROW_COLUMN
    labels: pd.Series  # indexed by the key's hash, or by row index
    match_counts: Array  # the number of batch rows that each label has matched so far


@dataclass(eq=False, kw_only=True)
class LabelSource:
    model: SavedModel
    target: str
    reads_batch_column: bool  # whether the batch's `target` column is read
    key: str | None = None
    _tables: list[_LabelTable] = field(default_factory=list)
    _seen_labels: set[str] = field(default_factory=set)

    @classmethod
    def open_tables(
        cls,
        model: SavedModel,
        target: str | None,
        tables: Sequence[Path | pd.DataFrame],
        key: str | None,
        options: FileOptions,
    ) -> LabelSource | None:
        """Read the label `tables`. Return None if there is neither a `target` nor a table."""
        if key and not tables:
            raise InputError(
                f"key={key!r} joins a label table to the batch, but there is no label table. Add --labels FILE, or "
                "omit --key.",
                code="key_without_labels",
            )
        if not (target or tables):
            return None
        label_source = cls(
            model=model,
            target=target or model.target,
            reads_batch_column=bool(target),
            key=key or (model.roles.id if tables else None),
        )
        text_columns = [label_source.key] if label_source.key else []
        for table in tables:
            source = Source(path=str(table)) if isinstance(table, Path) else table
            label_source._add_table(fetch_table(source, [label_source.target], options, text_columns))
        return label_source

    def read_labels(self, chunk: pd.DataFrame) -> Array:
        """Return the labels of `chunk`, whose index holds each row's index in the batch."""
        if self._tables:
            target_column = find_optional_column(chunk.columns, self.target)
        else:
            target_column = find_column(chunk.columns, self.target, "target")
        if target_column and self.reads_batch_column:
            labels = self._parse_labels(chunk[target_column])
        else:
            labels = np.full(len(chunk), UNKNOWN_LABEL, np.int8)
        for table in self._tables:
            if table.key:
                indexer = table.labels.index.get_indexer(_hash_keys(chunk, table.key))
            else:
                indexer = table.labels.index.get_indexer(chunk.index)
            joined_labels = np.append(table.labels.to_numpy(), np.int8(UNKNOWN_LABEL))[indexer]
            conflicts = (joined_labels != labels) & (joined_labels != UNKNOWN_LABEL) & (labels != UNKNOWN_LABEL)
            if conflicts.any():
                raise InputError(
                    f"Two labels in {self.target!r} disagree on {describe_first_row(chunk.iloc[:, 0], conflicts)} of "
                    "the batch. Remove the incorrect one.",
                    code="conflicting_labels",
                )
            np.add.at(table.match_counts, indexer[indexer >= 0], 1)
            labels = np.maximum(labels, joined_labels)
        return labels

    def list_findings(self) -> list[Finding]:
        """Validate the join and return its findings. Call this after `read_labels` has read every chunk."""
        if not self._seen_labels:
            evidence = f"Every cell of {self.target!r} is empty, so nothing is measured."
            return [Finding(code="no_labels", severity="warning", evidence=evidence)]
        findings = []
        for table in self._tables:
            key, match_counts = table.key or BATCH_ROW_COLUMN, table.match_counts
            if len(match_counts) and not match_counts.any():
                raise InputError(
                    f"None of the {len(match_counts):,} labelled values of {key!r} is in the batch. Check that the "
                    "labels belong to this batch, and that --key names a column of both tables.",
                    code="no_matching_keys",
                )
            if (match_counts > 1).any():
                raise InputError(
                    f"The key {key!r} repeats in the batch, so a label matches several rows. Pass a column of unique "
                    "values as --key.",
                    code="duplicate_batch_key",
                )
            if not match_counts.all():
                evidence = (
                    f"{np.sum(match_counts == 0):,} of {len(match_counts):,} labels match no {key!r} of the batch, "
                    "and are not used."
                )
                remedy = "Check that both spell their keys alike."
                findings.append(Finding(code="unmatched_labels", severity="warning", evidence=evidence, remedy=remedy))
        return findings

    def _add_table(self, table: pd.DataFrame) -> None:
        labels = self._parse_labels(table[find_column(table.columns, self.target, "target")])
        table, labels = table[labels != UNKNOWN_LABEL], labels[labels != UNKNOWN_LABEL]
        if self.key and (find_optional_column(table.columns, self.key) or BATCH_ROW_COLUMN not in table):
            key, keys = self.key, _hash_keys(table, self.key)
        elif BATCH_ROW_COLUMN in table:
            key, keys = None, pd.to_numeric(table[BATCH_ROW_COLUMN], errors="coerce")
        else:
            raise InputError(
                f"The label table has no join key and no {BATCH_ROW_COLUMN!r} column. Pass a column of both tables as "
                "--key.",
                code="missing_join_key",
            )
        pairs = pd.DataFrame({"key": keys, "label": labels}, table.index).drop_duplicates()
        if (duplicates := pairs["key"].duplicated().to_numpy()).any():
            raise InputError(
                f"In the label table, {describe_first_row(pairs['key'], duplicates)} repeats the "
                f"{key or BATCH_ROW_COLUMN!r} of an earlier row with a different label. Remove one of the two rows.",
                code="duplicate_label_key",
            )
        self._tables.append(
            _LabelTable(key=key, labels=pairs.set_index("key")["label"], match_counts=np.zeros(len(pairs), np.int32))
        )

    def _parse_labels(self, column: pd.Series) -> Array:
        """Return 1, 0 or `UNKNOWN_LABEL` for each cell of `column`."""
        positive_label, known_labels = normalize_label(self.model.positive), self.model.labels

        def parse_label(cell: object) -> int:
            label = normalize_label(cell)
            if not label:
                return UNKNOWN_LABEL
            self._seen_labels.add(label)
            if known_labels:
                is_invalid = label not in known_labels
            else:
                # A model of format 1 stores only its positive label. Two distinct labels must include it.
                is_invalid = len(self._seen_labels) == 2 and positive_label not in self._seen_labels
            if is_invalid:
                expected = sorted(known_labels) if known_labels else f"the positive label is {self.model.positive!r}"
                raise InputError(
                    f"The label {str(cell)!r} in {column.name!r} is not one that the model knows ({expected}). Use "
                    "the label values of the training data.",
                    code="unknown_label",
                )
            return int(label == positive_label)

        return map_distinct(column, parse_label, UNKNOWN_LABEL, np.int8)
