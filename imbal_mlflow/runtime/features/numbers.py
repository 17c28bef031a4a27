"""The parsed numbers as features: numeric columns, calendar parts and the days between two dates."""

from ..metrics.scores import Array
from ..schema.parsed_rows import ParsedRows
from ..schema.table_schema import Schema
from .base import FEATURE_BLOCKS, Feature, FeatureBlock


@FEATURE_BLOCKS.register
class NumberBlock(FeatureBlock):
    kind = "numbers"
    order = 0

    @classmethod
    def list_features(cls, schema: Schema) -> list[Feature]:
        return [
            Feature(name=name, sources=sources)
            for name, sources in zip(schema.number_names, schema.number_sources, strict=True)
        ]

    def transform(self, rows: ParsedRows) -> Array:
        return rows.numbers
