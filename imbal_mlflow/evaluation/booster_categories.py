"""Give an external LightGBM or XGBoost model its categorical columns in the dtype that it was trained on."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ..runtime.errors import InputError
from ..runtime.schema.cells import describe_first_cell, is_numeric, map_distinct, normalize_category

_CAST_REMEDY = "Pass a DataFrame in which the model's categorical columns have the `category` dtype of training."


def find_booster(model: Any) -> Any:
    """Return the LightGBM or XGBoost booster that `model` is or directly wraps, or None."""
    if is_lightgbm(model) or hasattr(model, "get_categories"):
        return model
    if hasattr(model, "get_booster"):
        return model.get_booster()
    if hasattr(model, "booster_"):
        return model.booster_
    # scikit-learn's searches and threshold classifiers pass their input unchanged to one fitted estimator.
    inner_model = getattr(model, "best_estimator_", getattr(model, "estimator_", None))
    return find_booster(inner_model) if hasattr(inner_model, "classes_") else None


def is_lightgbm(booster: Any) -> bool:
    return hasattr(booster, "pandas_categorical")


def list_feature_names(booster: Any, features: pd.DataFrame) -> list[Any]:
    """Return the booster's columns as `features` spells them. The list is empty if it was fitted on an array."""
    names = booster.feature_name() if is_lightgbm(booster) else booster.feature_names or []
    if names == [f"Column_{index}" for index in range(len(names))]:
        return []
    # Both libraries convert names to strings, and LightGBM replaces their spaces.
    columns = {str(name).replace(" ", "_") if is_lightgbm(booster) else str(name): name for name in features}
    return [columns.get(name, name) for name in names]


def cast_categories(booster: Any, features: pd.DataFrame) -> pd.DataFrame:
    """Return `features`, which are in the booster's order, with the training dtype for each categorical column."""
    features = features.copy()
    for index, categories in _read_categories(booster, features).items():
        features.isetitem(index, _cast_column(features.iloc[:, index], categories).array)
    return features


def _read_categories(booster: Any, features: pd.DataFrame) -> dict[int, list[Any]]:
    """Return the training categories of each categorical column, by its index."""
    if not is_lightgbm(booster):
        stored = booster.get_categories(export_to_arrow=True).to_arrow() if "c" in (booster.feature_types or ()) else ()
        return {index: values.to_pylist() for index, (_, values) in enumerate(stored or ()) if values is not None}
    if not (category_lists := booster.pandas_categorical):
        return {}
    # LightGBM stores the categories of each `category` column in order, but the indices of only the unordered ones.
    declared = booster.params.get("categorical_column", booster.params.get("categorical_feature")) or ()
    text_indices = {index for index, (_, column) in enumerate(features.items()) if not is_numeric(column)}
    indices = sorted(text_indices | {index for index in declared if isinstance(index, int)})
    if len(indices) != len(category_lists):
        indices = sorted(text_indices)
    if len(indices) != len(category_lists):
        raise InputError(
            f"The LightGBM model has {len(category_lists)} categorical columns, and the non-numeric columns of the "
            f"data are {list(features.columns[indices])}. {_CAST_REMEDY}",
            code="categorical_columns_mismatch",
        )
    return dict(zip(indices, category_lists, strict=True))


def _cast_column(column: pd.Series, categories: Sequence[Any]) -> pd.Series:
    """Match each cell to one of `categories`, exactly or else by `normalize_category`. A new category is missing."""
    code_by_text = {str(category): code for code, category in enumerate(categories)}
    codes_by_key: dict[str, list[int]] = {}
    for code, category in enumerate(categories):
        codes_by_key.setdefault(normalize_category(category), []).append(code)

    def find_code(cell: object) -> int:
        codes = codes_by_key.get(normalize_category(cell), [-1])
        if len(codes) == 1:
            return codes[0]
        if isinstance(cell, str) and cell in code_by_text:
            return code_by_text[cell]
        raise InputError(
            f"Column {column.name!r} has {cell!r}, which matches several of the model's categories: "
            f"{[categories[code] for code in codes]}. {_CAST_REMEDY}",
            code="ambiguous_category_code",
        )

    codes = map_distinct(column, find_code, -1, int)
    is_filled = map_distinct(column, lambda cell: bool(normalize_category(cell)), False, bool)
    if is_filled.any() and (codes < 0).all():
        raise InputError(
            f"No value of column {column.name!r} is one of the model's categories, such as {list(categories[:3])}: "
            f"{describe_first_cell(column, is_filled)}. {_CAST_REMEDY}",
            code="unknown_categories",
        )
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(categories)))
