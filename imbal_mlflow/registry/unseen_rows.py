"""Scores the gate's models on the rows of a labelled table that none of them was fitted on."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import mlflow
import numpy as np
import pandas as pd
from scipy.stats import binom

from ..config import FileOptions, Source, Study
from ..data.hashing import build_content_ids, hash_ids, hash_row_contents
from ..data.labels import parse_external_labels
from ..data.roles import load_labelled_table
from ..data.row_grid import RowGrid
from ..evaluation.external_models import PositiveClass, score_pyfunc, score_study_model
from ..evaluation.external_scores import build_external_run, read_row_roles, require_complete_run
from ..report.formatting import format_interval, format_percent
from ..runtime.errors import InputError
from ..runtime.metrics.scores import Array
from ..runtime.models.pickling import check_code_execution_allowed
from ..runtime.schema.cells import find_optional_column, is_numeric
from ..runtime.schema.numbers import read_numbers
from ..runtime.schema.parsed_rows import ParsedRows
from ..stats.runs import ScoredRun
from ..tracking.models import NotStudyModelError, StoredModel, open_model

UNSEEN_ROWS_REMEDY = "Give rows that are new to both models, and later than their training if they have a time"
# A table that contains more than this fraction of a run's test rows is treated as the table that it was split from.
MIN_TEST_ROW_OVERLAP = 0.5
MAX_EXCLUDED_CHANCE_RATE = 0.05  # the share of new rows that may be excluded for matching a training row by chance
MAX_MATCH_ODDS_RATIO = 2  # drift may raise the odds of a chance match by this factor
MATCH_SIGNIFICANCE_LEVEL = 0.001


class InsufficientEvidenceError(Exception):
    """The models cannot be compared without bias. The message is an evidence sentence, without its final period."""


@dataclass(frozen=True, eq=False, kw_only=True)
class EvaluatedModel:
    name: str
    uri: str
    stored_run: ScoredRun

    @cached_property
    def study_model(self) -> StoredModel | None:
        try:
            return open_model(self.uri)
        except NotStudyModelError:
            return None
        except InputError as error:
            raise InsufficientEvidenceError(str(error).rstrip(".")) from None

    @cached_property
    def described_run(self) -> ScoredRun:
        """`stored_run` under `name`. If it has no test scores, its metadata is read from the study model."""
        if self.stored_run.test is None and self.study_model:
            model = self.study_model.model
            return replace(
                self.stored_run,
                name=self.name,
                target=model.target,
                positive=model.positive,
                policy=model.policy,
                threshold=model.threshold,
            )
        return replace(self.stored_run, name=self.name)


def load_gate_table(data: str | pd.DataFrame, study: Study, options: FileOptions) -> tuple[pd.DataFrame, Study]:
    """Return the table of `data`, and `study` with `options` applied and `target` set to the table's column name."""
    if not study.target:
        raise InputError(
            "The run does not store the name of its target column, so the labels of `data` cannot be found. "
            "Pass `labels` to log_scores as a named Series.",
            code="missing_target_name",
        )
    study = study.model_copy(update=vars(options) | {"missing": (*study.missing, *options.missing)})
    loaded = load_labelled_table(Source(path=data) if isinstance(data, str) else data, str(study.target), study, [])
    return loaded.table, study.model_copy(update={"target": loaded.target})


def score_unseen_rows(
    models: Sequence[EvaluatedModel], table: pd.DataFrame, study: Study, model_class: str | None, notes: list[str]
) -> list[ScoredRun]:
    """Score `models`, of which the first is the challenger, with the groups, weights and costs of `study`.

    Appends to `notes` which rows were excluded, and which models could not be checked for training rows.
    """
    unseen_rows = table
    for model in models:
        if model.study_model and model.study_model.learned_rows:
            with _wrap_scoring_errors(model):
                unseen_rows = drop_learned_rows(model.name, model.study_model, unseen_rows, len(table), notes)
            continue
        notes.append(f"It cannot be checked which rows {model.name} learned from, as it stores no hashes of them.")
        if (is_test_row := _find_stored_test_rows(model.stored_run, table, study)) is not None:
            notes.append(
                f"This is the table that it was tested on, so only its {is_test_row.sum():,} test rows are used."
            )
            unseen_rows = unseen_rows[unseen_rows.index.isin(table.index[is_test_row])]
    labels = parse_external_labels(table[study.target], study.positive)[0][table.index.isin(unseen_rows.index)]
    if len(unseen_rows) < len(table) and not 0 < labels.sum() < len(labels):
        raise InsufficientEvidenceError(
            f"{len(unseen_rows):,} rows are left to judge by, with {labels.sum():,} positives. {UNSEEN_ROWS_REMEDY}"
        )
    runs = [_score_table(model, unseen_rows, study, model_class) for model in models]
    challenger_leak, *champion_leaks = map(_describe_training_leakage, models, runs, strict=True)
    if challenger_leak:
        raise InsufficientEvidenceError(f"{challenger_leak}. {UNSEEN_ROWS_REMEDY}")
    # Rows that the champion learned favour the champion, so a challenger that passes on them is no worse.
    notes += [f"The comparison may be too strict: {leak}." for leak in champion_leaks if leak]
    return runs


def drop_learned_rows(
    name: str, stored: StoredModel, table: pd.DataFrame, total_row_count: int, notes: list[str]
) -> pd.DataFrame:
    """Return `table` without the rows that the model `name` learned, their groups and their rounded copies."""
    model, learned_rows = stored.model, stored.learned_rows
    assert learned_rows is not None
    time_clause = ", or they are no later than its training" if model.roles.time else ""
    finders: dict[str, Callable[[pd.DataFrame], Array]] = {
        f"{name} learned them{time_clause}": lambda rows: learned_rows.find_learned(rows, model),
        f"{name} learned other rows of their {' or '.join(map(repr, model.roles.groups))}": (
            lambda rows: learned_rows.find_learned_groups(rows, model)
        ),
    }
    if grid := learned_rows.grid:
        finders[f"apart from rounding, they equal rows that {name} learned"] = lambda rows: _find_rounded_copies(
            name, grid, model.schema.parse_table(rows)
        )
    for reason, find_rows in finders.items():
        if len(table) and (is_learned := find_rows(table)).any():
            notes.append(f"{is_learned.sum():,} of the {total_row_count:,} rows are left out: {reason}.")
            table = table[~is_learned]
    return table


def _find_rounded_copies(name: str, grid: RowGrid, rows: ParsedRows) -> Array:
    """Return the mask of the rounded copies of training rows, or raise if they cannot be separated from new rows.

    Chance matches are the most typical rows, so excluding many of them would bias every metric.
    """
    in_rare_cell, in_frequent_cell, chance_rate, has_rounded_column = grid.match_rows(rows)
    match_count = int(in_rare_cell.sum())
    max_rate = MAX_MATCH_ODDS_RATIO * chance_rate / (1 + (MAX_MATCH_ODDS_RATIO - 1) * chance_rate)
    has_copies = binom.sf(match_count - 1, len(rows), min(max_rate, 1)) < MATCH_SIGNIFICANCE_LEVEL
    summary = f"{match_count:,} of {len(rows):,} rows equal rows that {name} learned, apart from rounding"
    is_ambiguous = min(match_count / len(rows), chance_rate) > MAX_EXCLUDED_CHANCE_RATE
    if grid.collision_rate > MAX_EXCLUDED_CHANCE_RATE * grid.rare_rate or (is_ambiguous and not has_rounded_column):
        # The features do not identify a row even unrounded, so only the number of matches is evidence.
        if has_copies:
            raise InsufficientEvidenceError(
                f"{summary}, where chance explains {format_percent(chance_rate)}. {UNSEEN_ROWS_REMEDY}"
            )
        return np.zeros(len(rows), bool)
    if is_ambiguous:
        raise InsufficientEvidenceError(
            f"{summary}, and their numbers have too few digits to tell them from new rows. Give the numbers as "
            "precisely as in training"
        )
    return in_rare_cell | in_frequent_cell if has_copies else in_rare_cell


def _find_stored_test_rows(stored_run: ScoredRun, table: pd.DataFrame, study: Study) -> Array | None:
    """Return the mask of the test rows of `stored_run` in `table`, or None unless `table` contains most of them.

    The other rows of such a table are assumed to be training rows.
    """
    if stored_run.test is None or stored_run.test.keys is None:
        return None
    id_column = find_optional_column(table.columns, study.id)
    ids = table[id_column] if id_column else build_content_ids(hash_row_contents(table.drop(columns=study.target)))
    is_test_row = pd.Index(hash_ids(ids)).isin(stored_run.test.keys)
    return is_test_row if is_test_row.sum() > MIN_TEST_ROW_OVERLAP * len(stored_run.test.keys) else None


def _score_table(model: EvaluatedModel, table: pd.DataFrame, study: Study, model_class: str | None) -> ScoredRun:
    features, labels = table.drop(columns=study.target), table[study.target]
    with _wrap_scoring_errors(model):
        if model.study_model:
            output = score_study_model(model.study_model.model, features)
        else:
            event = PositiveClass(str(study.positive), labels, model_class)
            check_code_execution_allowed(f"The external model {model.uri}")
            output = score_pyfunc(mlflow.pyfunc.load_model(model.uri), _parse_numeric_columns(features), event)
    roles: dict[str, Any] = read_row_roles(features, labels, study) | {"suppressed": output.suppressed}
    # No threshold is passed: with one, a model that flags every row would be read as a list of alerts (`PartialRun`).
    new_run = require_complete_run(build_external_run(labels, output.scores, ids=np.arange(len(table)), **roles))
    run = replace(model.described_run, test=new_run.test, fingerprint=new_run.fingerprint, fold_tunings=())
    if math.isnan(run.threshold) and output.threshold is not None:
        return replace(run, threshold=output.threshold)
    return run


def _describe_training_leakage(model: EvaluatedModel, new_run: ScoredRun) -> str | None:
    """Return the evidence if the ROC-AUC interval of `new_run` lies above that of the model's held-out rows.

    This detects training rows that no hash recognises. A model without test rows is measured on its validation rows.
    """
    held_out_run, split_name = model.stored_run, "test"
    if held_out_run.test is None:
        tuning = model.study_model.model.tuning if model.study_model else held_out_run.tuning
        held_out_run, split_name = ScoredRun(model.name, tuning), "validation"
    stored_auc, new_auc = (
        run.measure_metrics(["roc_auc"], prevalence=None)["roc_auc"] for run in (held_out_run, new_run)
    )
    if not new_auc.low > stored_auc.high:
        return None
    return (
        f"the ROC-AUC of {model.name} is {format_interval(new_auc)} on these rows and {format_interval(stored_auc)} "
        f"on its own {split_name} rows, so it seems to have learned them"
    )


@contextmanager
def _wrap_scoring_errors(model: EvaluatedModel) -> Iterator[None]:
    """Re-raise a `ValueError` or an `MlflowException` as an `InputError` that names `model.uri`."""
    try:
        yield
    except (ValueError, mlflow.MlflowException) as error:
        code = error.code if isinstance(error, InputError) else "scoring_failed"
        raise InputError(f"{model.uri} cannot score the rows of `data`: {error}", code=code) from None


def _parse_numeric_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Convert each column whose cells are all valid numbers, for a model that has no schema to parse them with."""
    parsed_columns = {name: read_numbers(column) for name, column in table.items() if not is_numeric(column)}
    return table.assign(
        **{
            name: parsed.require_valid(table[name])
            for name, parsed in parsed_columns.items()
            if not parsed.is_invalid.any()
        }
    )
