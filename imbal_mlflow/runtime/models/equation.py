"""A saved logistic regression as one sum of terms. The mean of the fold models, calibrated, is still such a sum."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from ..errors import InputError
from ..features.category_codes import CategoryCodeBlock
from ..features.encoder import Encoder
from ..features.numbers import NumberBlock
from ..metrics.scores import Array
from ..schema.parsed_rows import ParsedRows
from ..schema.table_schema import Schema
from .members.linear import LinearMember
from .saved_model import SavedModel

MAX_LOG_ODDS_RATIO = 700  # exp overflows float64 above about 709


@dataclass(frozen=True, eq=False, kw_only=True)
class Term:
    column: str
    transform: str
    coefficient: float
    compute_values: Callable[[ParsedRows], Array]
    odds_ratio_of: str = ""  # the contrast whose odds ratio is exp(coefficient), if there is one


@dataclass(frozen=True, eq=False, kw_only=True)
class _FoldModel:
    encoder: Encoder
    member: LinearMember  # scaled by its share of the model's weight and by the calibrator's slope
    unit_coefficients: Array  # of the member's numeric features before standardization


def build_equation(model: SavedModel) -> pd.DataFrame:
    """Return one row for each term. The model's log-odds are the sum of each `coefficient` times its `transform`."""
    return pd.DataFrame(
        {
            "column": term.column,
            "transform": term.transform,
            "coefficient": term.coefficient,
            "odds_ratio": np.exp(min(term.coefficient, MAX_LOG_ODDS_RATIO)) if term.odds_ratio_of else np.nan,
            "odds_ratio_of": term.odds_ratio_of,
        }
        for term in _build_terms(model)
    )


def evaluate_terms(model: SavedModel, table: pd.DataFrame) -> pd.DataFrame:
    """Return the value of each transform of the equation, for each row of `table`."""
    rows = model.schema.parse_table(table)
    values = {term.transform: term.compute_values(rows) for term in _build_terms(model)}
    return pd.DataFrame(values, table.index, dtype=float)


def has_equation(model: SavedModel) -> bool:
    return all(isinstance(entry.member, LinearMember) for entry in model.members)


def _build_terms(model: SavedModel) -> list[Term]:
    if not has_equation(model):
        raise InputError(
            "Only a model of the logistic family has an equation. Pass such a candidate, for example logistic/none.",
            code="equation_unsupported",
        )
    slope, intercept = (model.calibrator.slope, model.calibrator.intercept) if model.calibrator else (1.0, 0.0)
    folds = []
    for entry in model.members:
        member, factor = entry.member, slope * entry.weight / model.total_weight
        assert isinstance(member, LinearMember)
        scaled = LinearMember(member.design, factor * member.coefficients, factor * member.intercept)
        unit_coefficients = scaled.coefficients[: len(member.design.medians)] / member.design.scale
        intercept += scaled.intercept - float(unit_coefficients @ member.design.mean)
        encoder = model.encoders[entry.encoder_index]
        folds.append(_FoldModel(encoder=encoder, member=scaled, unit_coefficients=unit_coefficients))
    category_terms, reference_log_odds = _build_category_terms(model.schema, folds)
    constant = Term(
        column="",
        transform="1",
        coefficient=float(intercept + reference_log_odds),
        compute_values=lambda rows: np.ones(len(rows)),
    )
    return [constant, *_iter_number_terms(folds), *category_terms, *_iter_lookup_terms(folds)]


def _iter_number_terms(folds: Sequence[_FoldModel]) -> Iterator[Term]:
    """Yield the terms of each number. Where it is missing its transforms are 0, and an indicator term applies."""
    encoder = folds[0].encoder
    for number_index, feature_index in enumerate(encoder.get_columns(NumberBlock)):
        feature = encoder.features[feature_index]
        column, missing_coefficient = " and ".join(feature.sources), 0.0
        # By the median and scale of an asinh transform, or by None for the identity.
        coefficients: dict[tuple[float, float] | None, float] = defaultdict(float)
        for fold in folds:
            design, unit_coefficient = fold.member.design, fold.unit_coefficients[feature_index]
            median = design.medians[feature_index]
            asinh_indices = np.flatnonzero(design.heavy_tailed_columns == feature_index)
            if len(asinh_indices):
                coefficients[median, design.asinh_scales[asinh_indices[0]]] += unit_coefficient
            else:
                coefficients[None] += unit_coefficient
                missing_coefficient += unit_coefficient * median
            indicator_coefficients = fold.member.coefficients[design.offsets[-1] :]
            missing_coefficient += indicator_coefficients[design.indicator_columns == feature_index].sum()
        for asinh_params, coefficient in coefficients.items():
            if asinh_params:
                center, scale = asinh_params
                transform = f"asinh(({feature.name} {'-' if center >= 0 else '+'} {abs(center):.9g}) / {scale:.9g})"
            else:
                transform = feature.name
            yield Term(
                column=column,
                transform=transform,
                coefficient=coefficient,
                compute_values=partial(_transform_number, number_index, asinh_params),
                odds_ratio_of="one unit more" if asinh_params is None and len(coefficients) == 1 else "",
            )
        yield Term(
            column=column,
            transform=f"{feature.name} is missing",
            coefficient=missing_coefficient,
            compute_values=partial(_is_missing, number_index),
        )


def _transform_number(number_index: int, asinh_params: tuple[float, float] | None, rows: ParsedRows) -> Array:
    numbers = rows.numbers[:, number_index].astype(np.float64)
    if asinh_params:
        center, scale = asinh_params
        numbers = np.arcsinh((numbers - center) / scale)
    return np.nan_to_num(numbers)


def _is_missing(number_index: int, rows: ParsedRows) -> Array:
    return np.isnan(rows.numbers[:, number_index])


def _build_category_terms(schema: Schema, folds: Sequence[_FoldModel]) -> tuple[list[Term], float]:
    """Return a term for each level but a column's reference level, and the total log-odds of the reference levels.

    The reference level is the most frequent one.
    """
    terms, reference_log_odds = [], 0.0
    for column_index, column in enumerate(schema.categories):
        levels_by_fold = [fold.encoder.get_block(CategoryCodeBlock).levels[column_index] for fold in folds]
        keys = list(dict.fromkeys(key for levels in levels_by_fold for key in levels))
        coefficients = np.zeros(len(keys) + 1)  # The last is that of any value outside `keys`.
        for fold, levels in zip(folds, levels_by_fold, strict=True):
            codes = [levels.index(key) if key in levels else len(levels) for key in keys]
            offset = fold.member.design.offsets[column_index]
            coefficients += fold.member.coefficients[offset + np.array([*codes, len(levels)])]
        reference_log_odds += coefficients[0]
        for code in range(1, len(keys) + 1):
            if code == len(keys):
                level_text = f"none of {keys}"
            elif keys[code]:
                level_text = repr(keys[code])
            else:
                level_text = "missing"
            contrast = ""
            if not column.is_high_cardinality:
                contrast = f"this value against {repr(keys[0]) if keys[0] else 'a missing one'}"
            terms.append(
                Term(
                    column=column.name,
                    transform=f"{column.name} is {level_text}",
                    coefficient=coefficients[code] - coefficients[0],
                    compute_values=partial(_has_level, column_index, keys, code),
                    odds_ratio_of=contrast,
                )
            )
    return terms, reference_log_odds


def _has_level(column_index: int, keys: list[str], code: int, rows: ParsedRows) -> Array:
    """Return whether each row's category is `keys[code]`, or for `code == len(keys)` whether it is outside `keys`."""
    column = rows.categories[column_index]
    level_codes = pd.Index(keys).get_indexer(column.keys) % (len(keys) + 1)
    return level_codes[column.codes] == code


def _iter_lookup_terms(folds: Sequence[_FoldModel]) -> Iterator[Term]:
    """Yield a term for each fitted feature, such as a target encoding: the weighted sum of the folds' lookups."""
    encoder = folds[0].encoder
    number_columns = encoder.get_columns(NumberBlock)
    for feature_index, feature in enumerate(encoder.features):
        if not feature.is_categorical and feature_index not in number_columns:
            yield Term(
                column=" and ".join(feature.sources),
                transform=f"looked up: {feature.name}",
                coefficient=1.0,
                compute_values=partial(_sum_fold_log_odds, folds, feature_index),
            )


def _sum_fold_log_odds(folds: Sequence[_FoldModel], feature_index: int, rows: ParsedRows) -> Array:
    fold_log_odds = [
        fold.unit_coefficients[feature_index]
        * fold.member.design.impute_numbers(fold.encoder.transform(rows))[:, feature_index]
        for fold in folds
    ]
    return np.sum(fold_log_odds, axis=0)
