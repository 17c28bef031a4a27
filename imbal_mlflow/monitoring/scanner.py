"""Score a batch in chunks, and retain a few bytes per row."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..config import Costs, FileOptions
from ..data.column_reference import ColumnReference
from ..data.hashing import hash_ids, hash_row_contents
from ..data.learned_rows import LearnedRows
from ..data.roles import hash_groups, merge_groups, read_non_negative, read_row_costs
from ..data.times import Times, read_times
from ..inference.chunks import iter_batch_chunks
from ..runtime.decision.rules import RuleInputs
from ..runtime.errors import InputError
from ..runtime.metrics.scores import Array, Scores
from ..runtime.models.calibration import to_probability
from ..runtime.models.saved_model import SavedModel
from ..runtime.schema.cells import find_column, find_optional_column, normalize_name
from ..runtime.schema.columns import DateColumn
from ..runtime.schema.parsed_rows import ParsedRows
from .labels import UNKNOWN_LABEL, LabelSource
from .score_reference import ScoreReference

MAX_PAIRED_ROWS = 500_000  # a larger batch is compared with other runs as an independent sample


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoredBatch:
    scores: Array
    labels: Array  # 1, 0 or UNKNOWN_LABEL
    threshold: float
    suppressed: Array | None = None  # by a period budget
    steps: Array | None = None  # the reference's quantization step, by row and fold model
    is_learned: Array | None = None
    times: Array | None = None
    weights: Array | None = None
    groups: Array | None = None
    costs: Array | None = None
    ids: Array | None = None  # hashes of the key if `has_key`, otherwise of the row's contents
    has_key: bool = False
    times_are_dates: bool = False
    column_counts: Array | None = field(default=None, repr=False)
    has_target: bool = False

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def above_threshold(self) -> Array:
        return self.scores >= self.threshold

    @property
    def flags(self) -> Array:
        return self.above_threshold if self.suppressed is None else self.above_threshold & ~self.suppressed

    def select_rows(self, index: Array) -> ScoredBatch:
        """Apply `index` to every per-row array. `column_counts` still describes the full batch."""
        selected: dict[str, Any] = {
            name: values[index]
            for name, values in vars(self).items()
            if isinstance(values, np.ndarray) and name != "column_counts"
        }
        return replace(self, **selected)

    def find_unseen_rows(self) -> Array:
        """Return the indices of the rows that the model was not trained on."""
        if self.is_learned is None:
            return np.arange(len(self))
        if self.is_learned.all():
            raise InputError(
                f"The model was trained on all {len(self):,} rows of `data`, so they cannot evaluate it. Pass newer "
                "rows.",
                code="no_unseen_rows",
            )
        return np.flatnonzero(~self.is_learned)

    def to_scores(self, keys: Array | None = None) -> Scores | None:
        """Return the rows of nonzero weight, which must have labels, or None if they lack either class."""
        scores = Scores(
            self.labels == 1,
            self.scores,
            weights=self.weights,
            costs=self.costs,
            groups=self.groups,
            keys=keys,
            suppressed=self.suppressed,
        )
        if scores.weights is not None:
            scores = scores.select_rows(scores.weights > 0)
        return scores if scores.labels.any() and not scores.labels.all() else None


@dataclass(eq=False, kw_only=True)
class BatchScanner:
    """Builds a `ScoredBatch`. With only `model` set, the batch has scores and flags."""

    model: SavedModel
    reference: ScoreReference | None = None
    column_reference: ColumnReference | None = None
    learned_rows: LearnedRows | None = None
    label_source: LabelSource | None = None
    time_column: str | None = None
    reads_roles: bool = False  # whether to read weights, groups, times and costs
    _first_times: Times | None = None  # later chunks are parsed in the same format
    _times_are_dates: bool = False

    def scan_batch(self, data: Path | pd.DataFrame, options: FileOptions) -> ScoredBatch:
        chunks_by_field: dict[str, list[Array]] = {}
        text_columns = [name for name in (self.model.roles.id, *self.model.roles.groups, self._label_key) if name]
        rule_inputs, histograms = [], []
        row_count, column_names = 0, pd.Index([])
        for raw_chunk, chunk in iter_batch_chunks(data, self.model, options, text_columns):
            if not len(chunk):
                continue
            rows, column_names = self.model.schema.parse_table(chunk), chunk.columns
            fields = dict(self._iter_score_fields(chunk, rows))
            fields.update(self._iter_role_fields(raw_chunk, chunk, row_count))
            if not self.model.decision_rule.is_rowwise:
                rule_inputs.append(self.model.read_rule_inputs(chunk, rows, fields["scores"]))
            if self.column_reference:
                unseen_index = np.flatnonzero(~fields["is_learned"]) if self.learned_rows else np.arange(len(chunk))
                histograms.append(self.column_reference.count_bins(rows, unseen_index, fields.get("weights")))
            for name, values in fields.items():
                chunks_by_field.setdefault(name, []).append(values)
            row_count += len(chunk)
        if not row_count:
            raise InputError(
                f"{data if isinstance(data, Path) else 'The batch'} has no rows. Check that the export finished.",
                code="no_rows",
            )
        arrays = {name: np.concatenate(chunks_by_field.pop(name)) for name in list(chunks_by_field)}
        # `ids` is incomplete if the batch exceeds MAX_PAIRED_ROWS.
        arrays = {name: values for name, values in arrays.items() if len(values) == row_count}
        if "groups" in arrays:
            arrays["groups"] = merge_groups(arrays["groups"])
        above_threshold = arrays["scores"] >= self.model.threshold
        if rule_inputs:
            arrays["suppressed"] = self.model.decision_rule.find_suppressed(
                RuleInputs.concatenate_chunks(rule_inputs), above_threshold
            )
        return ScoredBatch(
            **arrays,
            threshold=self.model.threshold,
            has_key=self._find_key_column(column_names) is not None,
            times_are_dates=self._times_are_dates,
            column_counts=np.sum(histograms, axis=0) if histograms else None,
            has_target=find_optional_column(column_names, self.model.target) is not None,
        )

    @property
    def _label_key(self) -> str | None:
        return self.label_source.key if self.label_source else None

    def _iter_score_fields(self, chunk: pd.DataFrame, rows: ParsedRows) -> Iterator[tuple[str, Array]]:
        """Yield the `ScoredBatch` fields that are computed from the features, by name."""
        log_odds, fold_log_odds = self.model.predict_log_odds_by_fold(rows)
        yield "scores", self.model.calibrate_scores(to_probability(log_odds))
        if self.reference:
            member_log_odds = fold_log_odds if self.reference.is_out_of_fold else log_odds[None]
            yield "steps", self.reference.quantize_log_odds(member_log_odds).T
        if self.learned_rows:
            yield "is_learned", self.learned_rows.find_significant_matches(chunk, rows)

    def _iter_role_fields(
        self, raw_chunk: pd.DataFrame, chunk: pd.DataFrame, start: int
    ) -> Iterator[tuple[str, Array]]:
        """Yield the labels, and a `ScoredBatch` field for each role column of training that `chunk` has, by name."""
        roles, column_names = self.model.roles, chunk.columns
        if self.label_source:
            labels = self.label_source.read_labels(raw_chunk)
        else:
            labels = np.full(len(chunk), UNKNOWN_LABEL, np.int8)
        yield "labels", labels
        if not self.reads_roles:
            return
        if weight_column := find_optional_column(column_names, roles.weight):
            yield "weights", read_non_negative(chunk, weight_column, "weight")
        if group_columns := [name for name in roles.groups if find_optional_column(column_names, name)]:
            yield "groups", hash_groups(chunk, group_columns)
        time_column = find_column(column_names, self.time_column, "time") if self.time_column else None
        time_column = time_column or find_optional_column(column_names, roles.time.name if roles.time else None)
        if time_column:
            yield "times", self._parse_times(chunk[time_column])
        has_costs = bool(roles.costs) and all(
            find_optional_column(column_names, cost) for cost in roles.costs.values() if isinstance(cost, str)
        )
        if self.label_source and has_costs:
            costs, is_labelled = np.zeros(len(chunk)), labels != UNKNOWN_LABEL
            costs[is_labelled] = read_row_costs(chunk[is_labelled], labels[is_labelled] == 1, Costs(**roles.costs))
            yield "costs", costs
        if self.label_source and start + len(chunk) <= MAX_PAIRED_ROWS:
            key_column = self._find_key_column(column_names)
            without_target = chunk.drop(columns=find_optional_column(column_names, self.label_source.target) or [])
            yield "ids", hash_ids(raw_chunk[key_column]) if key_column else hash_row_contents(without_target)

    def _find_key_column(self, column_names: pd.Index) -> str | None:
        return find_optional_column(column_names, self._label_key or self.model.roles.id)

    def _parse_times(self, column: pd.Series) -> Array:
        """Parse `column` in the format that the model stores for it, or else in that of the first chunk."""
        for model_column in (self.model.roles.time, *self.model.schema.dates):
            if model_column and normalize_name(model_column.name) == normalize_name(column.name):
                self._times_are_dates = isinstance(model_column, DateColumn)
                if isinstance(model_column, DateColumn):
                    return model_column.parse_local_seconds(column)
                return model_column.parse_cells(column)
        times = read_times(column, self._first_times)
        self._first_times, self._times_are_dates = self._first_times or times, bool(times.format)
        return times.values if times.utc_offsets is None else times.values + times.utc_offsets
