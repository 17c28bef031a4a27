"""A table's labelled rows, and the columns that have a role: weights, costs, groups and subgroups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..config import Costs, Study
from ..runtime.errors import InputError
from ..runtime.schema.cells import (
    describe_first_row,
    find_column,
    map_distinct,
    mask_missing,
    normalize_id,
    resolve_columns,
)
from ..runtime.schema.numbers import parse_numbers_strictly
from .checks.duplicates import link_groups
from .findings import Finding
from .hashing import hash_ids
from .io.files import find_blank_rows
from .io.headers import resolve_positional_name
from .io.sources import Origin, fetch_table, get_source_name
from .labels import is_labelled

MAX_SUBGROUPS = 100  # distinct values in one column


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelledTable:
    table: pd.DataFrame  # the rows that have a label and a positive weight
    target: str  # the column's name in `table`
    read_row_count: int


def load_labelled_table(origin: Origin, target: str, study: Study, findings: list[Finding]) -> LabelledTable:
    """Read `origin` and remove its unlabelled rows, whose count is reported by appending to `findings`."""
    text_columns = [*filter(None, [study.id]), *study.group, *study.categorical, *study.text]
    table = fetch_table(
        origin, [target], study, as_text=[part for name in text_columns for part in (name, *name.split(","))]
    )
    # A trailing separator on each line produces an unnamed, empty column.
    table = table.drop(columns=[name for name in table if name.startswith("Unnamed: ") and _is_empty(table[name])])
    if study.no_header:
        target = resolve_positional_name(target, table.shape[1])
    target = find_column(table.columns, target, "target")
    if study.missing:
        for name in table.columns.drop(target):
            table[name] = mask_missing(table[name], study.missing)
    has_label, unlabelled_count = is_labelled(table[target]), 0
    if not has_label.all():
        if unlabelled_count := int(sum(~find_blank_rows(table[~has_label]))):
            evidence = f"{unlabelled_count:,} of the rows of {get_source_name(origin)} have no label and are left out."
            findings.append(Finding("unlabelled_rows", "warning", evidence, "Label them if they are negatives."))
        table = table[has_label].infer_objects()
    return LabelledTable(
        table=table[read_non_negative(table, study.weight, "weight") > 0] if study.weight else table,
        target=target,
        read_row_count=len(table) + unlabelled_count,
    )


def read_non_negative(table: pd.DataFrame, name: str, role: str) -> NDArray[np.float64]:
    column = get_column(table, name, role)
    numbers = parse_numbers_strictly(column)
    if (is_invalid := ~(numbers >= 0)).any():
        raise InputError(
            f"The {role} column {name!r} is empty or negative in {describe_first_row(column, is_invalid)}. "
            "Set it to a number >= 0.",
            code="negative_or_missing_value",
        )
    return numbers


def read_row_costs(table: pd.DataFrame, labels: NDArray[np.bool_], costs: Costs) -> NDArray[np.float64]:
    """Return the cost of misclassifying each row."""
    row_costs = np.empty(len(table))
    for mask, cost in ((labels, costs.miss), (~labels, costs.false_alarm)):
        if isinstance(cost, str):
            row_costs[mask] = read_non_negative(get_column(table, cost, "cost")[mask].to_frame(), cost, "cost")
        else:
            row_costs[mask] = cost
    return row_costs


def hash_groups(table: pd.DataFrame, names: Sequence[str]) -> NDArray[np.uint64]:
    """Return the hashes of the group columns `names`, with shape (row_count, len(names))."""
    return np.column_stack([_hash_group_column(table, name) for name in resolve_columns(table.columns, names, "group")])


def merge_groups(hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return one group for each row of `hash_groups`. Rows that share a value of any column share their group."""
    groups = hashes[:, 0]
    for column in hashes.T[1:]:
        codes, distinct = pd.factorize(column)
        any_row_by_code = np.empty(len(distinct), np.uint64)
        any_row_by_code[codes] = np.arange(len(codes))
        groups = np.asarray(link_groups(groups, any_row_by_code[codes]))
    return groups


def read_group_ids(table: pd.DataFrame, names: Sequence[str]) -> pd.Series | NDArray[np.uint64] | None:
    """Return the cells of a single group column, or the merged groups of several."""
    if len(columns := resolve_columns(table.columns, names, "group")) > 1:
        return merge_groups(hash_groups(table, columns))
    return table[columns[0]] if columns else None


def _hash_group_column(table: pd.DataFrame, name: str) -> NDArray[np.uint64]:
    column = get_column(table, name, "group")
    if (is_empty := map_distinct(column, lambda cell: not normalize_id(cell), True, bool)).any():
        raise InputError(
            f"The group column {name!r} is empty in {describe_first_row(column, is_empty)}. "
            "Assign a group to every row.",
            code="missing_group",
        )
    return hash_ids(column)


def get_column(table: pd.DataFrame, name: str, role: str) -> pd.Series:
    return table[find_column(table.columns, name, role)]


def _is_empty(column: pd.Series) -> bool:
    return bool(column.dropna().eq("").all())


def read_subgroups(column: pd.Series) -> NDArray:
    if (distinct_count := column.nunique()) > MAX_SUBGROUPS:
        raise InputError(
            f"The subgroup column {column.name!r} has {distinct_count:,} distinct values; the limit is "
            f"{MAX_SUBGROUPS}. Bin them first.",
            code="too_many_subgroups",
        )
    return map_distinct(column, lambda cell: normalize_id(cell) or "(missing)", "(missing)")
