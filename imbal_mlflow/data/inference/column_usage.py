"""Describe how each column of a table is used."""

from collections.abc import Mapping, Sequence

from ...runtime.schema.columns import CategoryColumn, Column, DateColumn, NumberColumn
from ...runtime.schema.table_schema import Schema


def describe_column_usage(
    names: Sequence[str], schema: Schema, role_by_column: Mapping[str, str], exclusion_reasons: Mapping[str, str]
) -> dict[str, str]:
    feature_descriptions = {column.name: _describe_feature(column, schema) for column in schema.columns}
    usage = {}
    for name in names:
        parts = []
        if name in role_by_column:
            parts.append(f"the {role_by_column[name]}")
        if name in feature_descriptions:
            parts.append(feature_descriptions[name])
        usage[name] = "; ".join(parts) if parts else f"left out, as {exclusion_reasons[name]}"
    return usage


def _describe_feature(column: Column, schema: Schema) -> str:
    if isinstance(column, NumberColumn):
        if column.is_duration:
            return "a duration or a time of day, in seconds"
        description = "a number"
        if column.unit:
            description += f" in {column.unit}"
        if column.decimal == ",":
            description += " with a decimal comma"
        return description
    if isinstance(column, CategoryColumn):
        if not column.is_high_cardinality:
            return "yes or no" if column.is_boolean else "a category"
        description = "a category of many values: its commonest ones, a target encoding and a count"
        if any(column.name in pair for pair in schema.pairs):
            description += ", alone and in pairs"
        return description
    if isinstance(column, DateColumn):
        paired_names = [
            name for pair in schema.date_pairs if column.name in pair for name in pair if name != column.name
        ]
        parts = [*column.parts, *(f"its distance from {name}" for name in paired_names)]
        format_clause = f" spelled {column.format.pattern}" if "%" in column.format.pattern else ""
        return f"a date{format_clause}: {', '.join(parts)}"
    return "free text: a score from its character n-grams"
