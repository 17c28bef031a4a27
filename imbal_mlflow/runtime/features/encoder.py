"""The encoder of one training fold: a list of feature blocks. Only this module decides their order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from ..metrics.scores import Array
from ..schema.parsed_rows import ParsedRows
from ..schema.table_schema import Schema
from .base import FEATURE_BLOCKS, Feature, FeatureBlock
from .encoding_fold import EncodingFold

CHUNK_ROWS = 200_000


@dataclass(frozen=True, eq=False)
class EncodedRows:
    """The same rows in both forms that a member can take."""

    matrix: Array
    raw: pd.DataFrame | None = None  # only where the study has a user's pipeline


@dataclass(frozen=True, eq=False)
class Encoder:
    schema: Schema
    blocks: list[FeatureBlock]

    @classmethod
    def fit_transform(cls, schema: Schema, fold: EncodingFold) -> tuple[Encoder, Array]:
        """Return the encoder fitted on `fold`, and its matrix of all of `fold.rows`.

        Training rows are cross-fitted, so that none has a feature that was computed from its own label.
        """
        encoder = cls(schema, [block_type.fit(schema, fold) for block_type in _list_block_types(schema)])
        matrix = encoder.transform(fold.rows)
        for block in encoder.blocks:
            columns = encoder.get_columns(type(block))
            for positions, values in block.cross_fit(fold):
                matrix[fold.index[positions], columns.start : columns.stop] = values
        return encoder, matrix

    def transform(self, rows: ParsedRows) -> Array:
        outputs = [block.transform(rows) for block in self.blocks]
        if len(outputs) == 1:
            return np.asarray(outputs[0], np.float32, order="C")  # A numeric table is not copied.
        return np.hstack(outputs, dtype=np.float32, casting="unsafe")

    @cached_property
    def features(self) -> list[Feature]:
        return [feature for block in self.blocks for feature in block.list_features(self.schema)]

    @property
    def level_counts(self) -> list[int]:
        """The number of distinct codes of each categorical feature. Those are the last columns of the matrix."""
        return [count for block in self.blocks for count in block.level_counts]

    def get_block[T: FeatureBlock](self, block_type: type[T]) -> T:
        return next(block for block in self.blocks if isinstance(block, block_type))

    def get_columns(self, block_type: type[FeatureBlock]) -> range:
        """Return the matrix columns of the block of that type. The range is empty if there is none."""
        start = 0
        for block in self.blocks:
            stop = start + len(block.list_features(self.schema))
            if isinstance(block, block_type):
                return range(start, stop)
            start = stop
        return range(0)

    def save(self, stem: Path) -> None:
        for block in self.blocks:
            block.save(stem.with_name(f"{stem.name}_{block.kind}"))

    @classmethod
    def load(cls, stem: Path, schema: Schema, block_kinds: Sequence[str]) -> Encoder:
        blocks = [FEATURE_BLOCKS[kind].load(stem.with_name(f"{stem.name}_{kind}"), schema) for kind in block_kinds]
        return cls(schema, blocks)


def list_features(schema: Schema) -> list[Feature]:
    """Return the features that an encoder fitted with `schema` will have."""
    return [feature for block_type in _list_block_types(schema) for feature in block_type.list_features(schema)]


def iter_encoded_chunks(encoders: Sequence[Encoder], rows: ParsedRows) -> Iterator[tuple[slice, int, EncodedRows]]:
    """Yield each chunk of `rows` under each encoder: its slice, the encoder's index and the encoded rows."""
    for start in range(0, len(rows), CHUNK_ROWS):
        chunk = rows.select_rows(row_slice := slice(start, start + CHUNK_ROWS))
        for encoder_index, encoder in enumerate(encoders):
            yield row_slice, encoder_index, EncodedRows(encoder.transform(chunk), chunk.raw)


def _list_block_types(schema: Schema) -> list[type[FeatureBlock]]:
    """Return the registered blocks that have features: numeric ones first, which `Design` relies on."""
    features = {block_type: block_type.list_features(schema) for block_type in FEATURE_BLOCKS.values()}
    return sorted(
        (block_type for block_type in features if features[block_type]),
        key=lambda block_type: (features[block_type][0].is_categorical, block_type.order, block_type.kind),
    )
