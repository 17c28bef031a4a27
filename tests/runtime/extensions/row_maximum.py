"""A feature block: each row's largest number, less the mean of that in training."""

from dataclasses import dataclass

import numpy as np

from .base import FEATURE_BLOCKS, Feature, FeatureBlock


@FEATURE_BLOCKS.register
@dataclass(frozen=True, eq=False)
class RowMaximumBlock(FeatureBlock):
    kind = "row_maximum"

    mean: float

    @classmethod
    def list_features(cls, schema):
        return [Feature(name="row maximum", sources=schema.number_names)]

    @classmethod
    def fit(cls, schema, fold):
        return cls(schema, float(fold.rows.numbers[fold.index].max(axis=1).mean()))

    def transform(self, rows):
        return rows.numbers.max(axis=1, keepdims=True) - np.float32(self.mean)

    def save(self, stem):
        stem.write_text(repr(self.mean))

    @classmethod
    def load(cls, stem, schema):
        return cls(schema, float(stem.read_text()))
