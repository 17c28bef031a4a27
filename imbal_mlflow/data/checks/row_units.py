"""Decide which rows are copies, and which rows a split keeps together."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...runtime.schema.parsed_rows import ParsedRows
from ...runtime.schema.table_schema import Schema
from ..findings import Finding
from ..hashing import Hashes, hash_row_contents, sort_unique
from .compared_columns import build_dropped_column, iter_feature_columns
from .dependence import DependenceSearch, list_linked_columns
from .duplicates import find_duplicates, has_copied_positives, link_groups

if TYPE_CHECKING:
    from ..dataset import RowMetadata


@dataclass(frozen=True, kw_only=True)
class LinkageColumns:
    target: str
    time: str | None
    ids: list[str]  # row ids and weights, in which copies may differ
    groups: list[str]
    keep: list[str]
    drop: list[str]


@dataclass(frozen=True, eq=False, kw_only=True)
class Linkage:
    duplicate_ids: Hashes | None
    units: Hashes | None
    linked_columns: list[str]
    findings: list[Finding]


def link_rows(
    *,
    tables: list[pd.DataFrame],
    schema: Schema,
    features: ParsedRows,
    rows: RowMetadata,
    columns: LinkageColumns,
    is_split_fixed: bool,
) -> Linkage:
    """Link the `rows` of all `tables`. If `is_split_fixed`, the test rows show by themselves which entities return."""
    search = DependenceSearch(
        labels=rows.labels,
        units=None,
        features=[column for column in iter_feature_columns(tables, schema, features) if column.name != columns.time],
        keep=columns.keep,
        group_columns=columns.groups,
    )
    duplicate_ids, findings = _find_copies(tables, schema, rows, columns, search), []
    if columns.time:
        search.units = duplicate_ids
        search.link_repeated_cases()
        duplicate_ids = search.units
        # The split stays by time. Copies become units only if they are frequent enough to affect the intervals.
        units = link_groups(rows.groups, duplicate_ids if has_copied_positives(duplicate_ids, rows.labels) else None)
    else:
        search.units = link_groups(rows.groups, duplicate_ids)
        if not is_split_fixed:
            findings = search.check_random_split(
                [
                    build_dropped_column(name, pd.concat([table[name] for table in tables], ignore_index=True))
                    for name in columns.drop
                    if name not in (columns.target, *columns.groups)
                ]
            )
        units = search.units
    return Linkage(
        duplicate_ids=duplicate_ids, units=units, linked_columns=list_linked_columns(search.links), findings=findings
    )


def _find_copies(
    tables: list[pd.DataFrame], schema: Schema, rows: RowMetadata, columns: LinkageColumns, search: DependenceSearch
) -> Hashes | None:
    """Return an id that only a row's copies share.

    Rows that are equal in all but the target and `columns.ids` are copies. So are rows with equal features, if their
    labels agree too: otherwise they are repeated observations of one subject.
    """

    def find_equal_rows(hashes: Hashes, ignored_names: list[str], names: list[str]) -> Hashes | None:
        hashes = hashes - np.concatenate([hash_row_contents(table[ignored_names]) for table in tables])
        if len(sort_unique(hashes)) == len(hashes):
            return None
        table = pd.concat([table[names] for table in tables])
        return find_duplicates(table, hashes, [column.name for column in schema.texts])

    content_names = [name for name in tables[0] if name not in (columns.target, *columns.ids)]
    duplicate_ids = find_equal_rows(rows.content_hashes, columns.ids, content_names)
    feature_names = [name for name in schema.names if name != columns.time]
    if set(feature_names) != set(content_names):
        time_names = [name for name in schema.names if name == columns.time]
        equal_feature_ids = find_equal_rows(rows.feature_hashes, time_names, feature_names)
        if equal_feature_ids is not None and search.are_copies(equal_feature_ids):
            return link_groups(duplicate_ids, equal_feature_ids)
    return duplicate_ids
