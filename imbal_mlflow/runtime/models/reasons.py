"""Explain a row's score by decomposing its log-odds into contributions of the input columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from ..features.encoder import Encoder, iter_encoded_chunks
from ..metrics.scores import Array
from ..schema.cells import find_column
from ..schema.parsed_rows import ParsedRows
from .members.base import WeightedMember

MAX_CELL_CHARACTERS = 60  # of a value in a reason


def compute_column_contributions(
    encoders: Sequence[Encoder], members: Sequence[WeightedMember], rows: ParsedRows
) -> Array:
    """Return each input column's share of each row's raw log-odds, and the baseline in a last column.

    A feature with several source columns, such as a pair of categories, is divided equally between them.
    """
    if not all(entry.member.has_contributions for entry in members):
        raise InputError(
            "This model is of a custom family, which cannot compute reasons for a row. Only the logistic and xgboost "
            "families can. See the study's importance for the columns that the model depends on.",
            code="reasons_unsupported",
        )
    names, features = encoders[0].schema.names, encoders[0].features
    feature_to_column = np.zeros((len(features) + 1, len(names) + 1))
    feature_to_column[-1, -1] = 1
    for index, feature in enumerate(features):
        feature_to_column[index, [names.index(name) for name in feature.sources]] = 1 / len(feature.sources)
    sums = np.zeros((len(rows), len(feature_to_column)))
    for row_slice, encoder_index, encoded in iter_encoded_chunks(encoders, rows):
        for entry in members:
            if entry.encoder_index == encoder_index:
                sums[row_slice] += entry.weight * entry.member.compute_contributions(encoded)
    return sums @ feature_to_column / sum(entry.weight for entry in members)


def format_reasons(
    contributions: Array, names: Sequence[str], table: pd.DataFrame, explained_rows: Array, reason_count: int
) -> dict[str, Any]:
    """Return `reason_1` and so on: the columns with the largest contributions to each row, with their input values.

    `contributions` has one row for each index in `explained_rows`. The reasons of the other rows are missing.
    """
    order = np.argsort(-contributions, axis=1, kind="stable")[:, :reason_count]
    reasons = np.full((len(table), reason_count), None, object)
    for column_index, name in enumerate(names):
        rows, ranks = np.nonzero(order == column_index)
        column = table[name if name in table else find_column(table.columns, name, "reason")]
        codes, cells = pd.factorize(column.iloc[explained_rows[rows]])
        distinct_texts = [*(f"{name} = {_format_cell(cell)}" for cell in cells.tolist()), f"{name} is missing"]
        texts = np.array(distinct_texts, object)[codes]
        texts[contributions[rows, column_index] < 0] += " (lowers the score)"
        reasons[explained_rows[rows], ranks] = texts
    return {f"reason_{rank + 1}": pd.array(reasons[:, rank], "string") for rank in range(reason_count)}


def _format_cell(cell: object) -> str:
    text = f"{cell:.15g}" if isinstance(cell, float) else str(cell)
    return text if len(text) <= MAX_CELL_CHARACTERS else f"{text[: MAX_CELL_CHARACTERS - 1]}…"
