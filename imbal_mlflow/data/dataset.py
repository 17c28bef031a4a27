"""A study's tables, concatenated into one set of labelled rows with their roles."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..config import DEFAULT_PROBLEM, Source, Study, Thinning
from ..runtime.errors import InputError
from ..runtime.schema.cells import find_column, map_distinct, normalize_id, normalize_name, resolve_columns
from ..runtime.schema.columns import DateColumn, NumberColumn
from ..runtime.schema.parsed_rows import ParsedRows, concatenate_rows
from ..runtime.schema.roles import Roles
from ..runtime.schema.table_schema import Schema
from .checks.entities import is_unique_identifier
from .checks.row_units import LinkageColumns, link_rows
from .findings import Finding
from .hashing import hash_row_contents
from .inference.column_kinds import ColumnDeclarations, infer_schema
from .inference.column_usage import describe_column_usage
from .io.sources import GENERATED_TARGET, Origin, get_source_name
from .labels import Labelling, choose_positive
from .roles import (
    get_column,
    hash_groups,
    load_labelled_table,
    merge_groups,
    read_non_negative,
    read_row_costs,
    read_subgroups,
)
from .times import Times, parse_gap, read_times


class TableRole(IntEnum):
    """The table that a row came from."""

    MAIN = 0
    TEST = 1
    EXTRA = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class RowMetadata:
    """The per-row values other than the features."""

    labels: NDArray[np.bool_]
    table_roles: NDArray[np.int8]
    row_numbers: NDArray[np.int64]  # the row's position in its source table
    content_hashes: NDArray[np.uint64]  # of every cell but the label
    feature_hashes: NDArray[np.uint64]  # of the features alone
    ids: NDArray | None = None
    weights: NDArray | None = None
    costs: NDArray | None = None
    groups: NDArray | None = None
    group_hashes: NDArray | None = None  # shape (row_count, group_column_count)
    times: NDArray | None = None
    utc_offsets: NDArray | None = None  # the local time minus UTC in seconds, if `times` have a zone
    duplicate_ids: NDArray | None = None  # equal for a row and its duplicates
    units: NDArray | None = None  # equal for the rows that a random split keeps together
    subgroups: dict[str, NDArray] = field(default_factory=dict)  # by column name

    def select_rows(self, index: NDArray[np.intp]) -> RowMetadata:
        arrays = {name: array[index] for name, array in vars(self).items() if isinstance(array, np.ndarray)}
        return replace(self, **arrays, subgroups={name: values[index] for name, values in self.subgroups.items()})


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    name: str
    target: str
    positive: str
    classes: tuple[Any, Any]  # the negative label and the positive label
    schema: Schema
    features: ParsedRows
    keep: frozenset[str]
    rows: RowMetadata
    roles: Roles
    label_keys: frozenset[str]  # the `normalize_label` key of each label
    gap: float  # the time excluded between periods
    times_are_dates: bool  # if so, `rows.times` are seconds since 1970
    read_row_count: int  # over all tables, including unused rows
    column_usage: dict[str, str]  # a description for each column name
    findings: list[Finding]
    linked_columns: list[str] = field(default_factory=list)  # in which the linked rows match

    @property
    def time(self) -> str | None:
        """The name of the time column."""
        return self.roles.time.name if self.roles.time else None

    def select_rows(self, index: NDArray[np.intp]) -> Dataset:
        return replace(self, features=self.features.select_rows(index), rows=self.rows.select_rows(index))


def load_dataset(
    study: Study,
    data: pd.DataFrame | None = None,
    test_data: pd.DataFrame | None = None,
    *,
    keep_raw_columns: bool = False,
    check_entities: bool = True,
) -> Dataset:
    """Read the study's tables. `data` and `test_data` override `study.data` and `study.test_data`.

    With `keep_raw_columns`, the unparsed columns are retained for a pipeline. With `check_entities=False`, a repeating
    identifier becomes a feature instead of stopping the study.
    """
    origin: Origin = data if data is not None else study.data or Source(generate=DEFAULT_PROBLEM)
    if not study.target and not (isinstance(origin, Source) and origin.generate is not None):
        raise InputError(
            "The study sets `data` but no `target`. Name the label column with --target.", code="missing_target"
        )
    if study.extra_positives and test_data is not None:
        raise InputError(
            "`extra_positives` needs a stratified split, so it cannot be combined with `test_data`. Remove either.",
            code="invalid_value",
        )
    origins = {
        TableRole.MAIN: origin,
        TableRole.TEST: test_data if test_data is not None else study.test_data,
        TableRole.EXTRA: study.extra_positives.data if study.extra_positives else None,
    }
    findings: list[Finding] = []
    loaded_tables = {
        table_role: load_labelled_table(table_origin, study.target or GENERATED_TARGET, study, findings)
        for table_role, table_origin in origins.items()
        if table_origin is not None
    }
    main, target = loaded_tables[TableRole.MAIN].table, loaded_tables[TableRole.MAIN].target
    labelling = choose_positive(main[target], study.positive)
    role_options = {"id": study.id, "time": study.time, "weight": study.weight}
    column_by_role = {role: find_column(main.columns, name, role) for role, name in role_options.items() if name}
    group_columns = resolve_columns(main.columns, study.group, "group")
    role_by_column = {name: role for role, name in column_by_role.items()} | dict.fromkeys(group_columns, "group")
    keep = resolve_columns(main.columns, study.keep, "--keep option")
    drop = resolve_columns(main.columns, study.drop, "--drop option")
    categorical = resolve_columns(main.columns, study.categorical, "--categorical option")
    text = resolve_columns(main.columns, study.text, "--text option")
    subgroups = resolve_columns(main.columns, study.subgroup, "--subgroup option")
    if target in keep:
        raise InputError(
            f"The target {target!r} cannot be a feature. Remove it from --keep.", code="target_used_as_feature"
        )
    time_name = find_column(main.columns, study.time, "time") if study.time else None
    times = read_times(main[time_name]) if time_name else None
    calendar_column = _build_calendar_column(time_name, times, study) if time_name and times else None
    is_split_fixed = bool(time_name) or TableRole.TEST in loaded_tables or not check_entities
    declarations = ColumnDeclarations(
        keep=keep,
        categorical=categorical,
        text=text,
        missing=study.missing,
        time=calendar_column,
        is_time_split=bool(time_name),
        is_split_fixed=is_split_fixed,
    )
    non_features = {
        target,
        *drop,
        *(name for name in role_by_column if name not in keep and not (calendar_column and name == time_name)),
    }
    schema, exclusion_reasons, schema_findings = infer_schema(main.drop(columns=list(non_features)), declarations)
    if keep_raw_columns:
        schema = replace(schema, raw_types={name: str(main[name].dtype) for name in schema.names})

    tables = {
        table_role: _align_columns(loaded.table, main, [*schema.names, *role_by_column, *subgroups], table_role)
        for table_role, loaded in loaded_tables.items()
    }
    features = concatenate_rows([schema.parse_table(table) for table in tables.values()])
    rows = _concatenate_metadata(
        [
            _read_row_metadata(table, table_role, target, labelling, schema, times, subgroups, study)
            for table_role, table in tables.items()
        ]
    )
    if group_columns:
        group_hashes = np.concatenate([hash_groups(table, group_columns) for table in tables.values()])
        rows = replace(rows, groups=merge_groups(group_hashes), group_hashes=group_hashes)
    # Duplicates may differ in their id or weight.
    id_columns = [name for role, name in column_by_role.items() if role != "time"] + [
        name for name in (*drop, *exclusion_reasons) if name != time_name and is_unique_identifier(main[name])
    ]
    linkage = link_rows(
        tables=list(tables.values()),
        schema=schema,
        features=features,
        rows=rows,
        columns=LinkageColumns(
            target=target,
            time=time_name,
            ids=list(dict.fromkeys(id_columns)),
            groups=group_columns,
            keep=keep,
            drop=drop,
        ),
        is_split_fixed=is_split_fixed,
    )
    rows = replace(rows, duplicate_ids=linkage.duplicate_ids, units=linkage.units)
    times_are_dates = bool(times and times.format)
    dataset = Dataset(
        name=get_source_name(origin),
        target=target,
        positive=labelling.positive,
        classes=labelling.classes,
        schema=schema,
        features=features,
        keep=frozenset(keep),
        rows=rows,
        roles=_build_roles(column_by_role, group_columns, calendar_column, list(main), study),
        label_keys=labelling.label_keys,
        gap=parse_gap(study.split, times_are_dates=times_are_dates),
        times_are_dates=times_are_dates,
        read_row_count=sum(loaded.read_row_count for loaded in loaded_tables.values()),
        column_usage=describe_column_usage(
            list(main),
            schema,
            {target: "target"} | role_by_column,
            exclusion_reasons | dict.fromkeys(drop, "it is dropped"),
        ),
        findings=findings + linkage.findings + schema_findings,
        linked_columns=linkage.linked_columns,
    )
    is_selected = (rows.table_roles != TableRole.EXTRA) | rows.labels
    if study.extra_positives and study.extra_positives.thin_to:
        table_roles, is_selected = _subsample_rows(
            rows.labels, study.extra_positives.thin_to, study.seed, dataset.findings
        )
        dataset = replace(dataset, rows=replace(rows, table_roles=table_roles))
    return dataset if is_selected.all() else dataset.select_rows(np.flatnonzero(is_selected))


def _build_roles(
    column_by_role: dict[str, str],
    group_columns: list[str],
    calendar_column: DateColumn | None,
    column_names: list[str],
    study: Study,
) -> Roles:
    time_name = column_by_role.get("time")
    costs = {}
    if study.costs:
        costs = {
            error_kind: find_column(column_names, cost, "cost") if isinstance(cost, str) else cost
            for error_kind, cost in study.costs
        }
    return Roles(
        time=calendar_column or (NumberColumn(time_name) if time_name else None),
        id=column_by_role.get("id"),
        groups=group_columns,
        weight=column_by_role.get("weight"),
        costs=costs,
    )


def _build_calendar_column(name: str, times: Times, study: Study) -> DateColumn | None:
    """Return the time column as a feature, or None if it has neither a date format nor a `split.time_unit`."""
    if times.format:
        return DateColumn(name, parts=[], format=times.format)
    if time_unit := study.split.time_unit:
        return DateColumn(name, parts=[], seconds_per_unit=pd.Timedelta(1, time_unit).total_seconds())
    return None


def _align_columns(
    table: pd.DataFrame, main: pd.DataFrame, required_columns: list[str], table_role: TableRole
) -> pd.DataFrame:
    """Return `table` with the column names and column order of `main`."""
    if table is main:
        return main
    for name in required_columns:
        find_column(table.columns, name, f"{table_role.name.lower()} table")
    main_name_by_key = {normalize_name(name): name for name in main}
    renamed = table.rename(
        columns={name: main_name_by_key.get(normalize_name(name), name) for name in table if name not in main}
    )
    return renamed.reindex(columns=main.columns)


def _read_row_metadata(
    table: pd.DataFrame,
    table_role: TableRole,
    target: str,
    labelling: Labelling,
    schema: Schema,
    times: Times | None,
    subgroups: list[str],
    study: Study,
) -> RowMetadata:
    labels, feature_hashes = labelling.is_positive(table[target]), hash_row_contents(table[schema.names])
    if times and table_role != TableRole.MAIN:
        times = read_times(get_column(table, str(study.time), "time"), times)
    return RowMetadata(
        labels=labels,
        table_roles=np.full(len(table), table_role, np.int8),
        row_numbers=table.index.to_numpy(),
        content_hashes=feature_hashes + hash_row_contents(table.drop(columns=[target, *schema.names])),
        feature_hashes=feature_hashes,
        ids=map_distinct(get_column(table, study.id, "id"), normalize_id, "") if study.id else None,
        weights=read_non_negative(table, study.weight, "weight") if study.weight else None,
        costs=read_row_costs(table, labels, study.costs) if study.costs else None,
        times=times.values if times else None,
        utc_offsets=times.utc_offsets if times else None,
        subgroups={name: read_subgroups(table[name]) for name in subgroups},
    )


def _concatenate_metadata(parts: list[RowMetadata]) -> RowMetadata:
    first = parts[0]
    arrays = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name, array in vars(first).items()
        if isinstance(array, np.ndarray)
    }
    subgroups = {name: np.concatenate([part.subgroups[name] for part in parts]) for name in first.subgroups}
    return replace(first, **arrays, subgroups=subgroups)


def _subsample_rows(
    labels: NDArray[np.bool_], thinning: Thinning, seed: int, findings: list[Finding]
) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    """Sample a main table at the class ratio of `thinning`, and mark the remaining positives `TableRole.EXTRA`.

    Returns the table role of each row, and the mask of the selected rows.
    """
    generator = np.random.default_rng(seed)
    positives, negatives = (generator.permutation(np.flatnonzero(labels == label)) for label in (True, False))
    scale = min(1.0, len(positives) / thinning.positives, len(negatives) / thinning.negatives)
    positive_count = max(1, int(thinning.positives * scale))
    negative_count = min(len(negatives), round(positive_count * thinning.negatives / thinning.positives))
    if scale < 1:
        evidence = (
            f"The table is small, so it is thinned to {positive_count:,} positives and {negative_count:,} negatives."
        )
        findings.append(Finding("thinned_further", "note", evidence))
    table_roles, is_selected = np.full(len(labels), TableRole.MAIN, np.int8), np.ones(len(labels), bool)
    table_roles[positives[positive_count:]] = TableRole.EXTRA
    is_selected[negatives[negative_count:]] = False
    return table_roles, is_selected
