"""Choose the positive label."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ..runtime.errors import InputError
from ..runtime.schema.cells import map_distinct, normalize_label

MAX_MINORITY_SHARE = 0.4  # of the rows, for the rarer label to be the positive one by default
MAX_LISTED_LABELS = 8  # in an error message
MAX_QUOTED_CHARACTERS = 40  # of a label in an error message
# Keys of `normalize_label`, which maps True to 1 and False to 0.
_SYNONYMS = dict.fromkeys(["yes", "y", "t", "ja", "oui", "si", "sí", "wahr", "vrai", "positive", "pos"], "1") | (
    dict.fromkeys(["no", "n", "f", "nein", "non", "falsch", "faux", "negative", "neg"], "0")
)


@dataclass(frozen=True, kw_only=True)
class Labelling:
    positive: str  # as written in the data
    label_keys: frozenset[str]  # the `normalize_label` key of each label in the main table
    classes: tuple[Any, Any]  # the negative label and the positive label, with their types in the table

    def is_positive(self, column: pd.Series) -> NDArray[np.bool_]:
        positive_key = normalize_label(self.positive)
        _check_positive_synonyms(column.name, column.dropna().unique(), self.positive)

        def is_positive_cell(cell: object) -> bool:
            if len(self.label_keys) == 2 and normalize_label(cell) not in self.label_keys:
                raise InputError(
                    f"The label {str(cell)!r} in column {column.name!r} is not one of the main table's labels, "
                    f"{sorted(self.label_keys)}. Use the same labels in both tables.",
                    code="unknown_label",
                )
            return normalize_label(cell) == positive_key

        return map_distinct(column, is_positive_cell, False, bool)


def _check_positive_synonyms(column_name: object, labels: Iterable[object], positive: object) -> None:
    """Raise `InputError` if one of `labels` is a synonym of `positive`, and so would count as a negative."""

    def get_meaning(key: str) -> str:
        # Punctuation is significant only beside a digit, as in <30 and >30, or at the end, as in A+ and A-.
        return _SYNONYMS.get(key) or re.sub(r"(?<=[^\W\d])[ _-]+(?=[^\W\d])|['\"!]", "", key)

    positive_key = normalize_label(positive)
    synonyms = {
        key: str(label).strip()[:MAX_QUOTED_CHARACTERS]
        for label in labels
        if (key := normalize_label(label)) != positive_key and get_meaning(key) == get_meaning(positive_key)
    }
    if synonyms:
        raise InputError(
            f"Column {column_name!r} has the labels {list(synonyms.values())[:MAX_LISTED_LABELS]}, which seem to mean "
            f"the same as positive={str(positive)!r} but would count as negatives. Write each class in one way.",
            code="inconsistent_labels",
        )


def is_labelled(column: pd.Series) -> NDArray[np.bool_]:
    return map_distinct(column, lambda cell: bool(normalize_label(cell)), False, bool)


def choose_positive(column: pd.Series, positive: object = None) -> Labelling:
    """Choose `positive`, or by default the minority label of two. Every row of `column` must have a label."""
    counts: dict[str, int] = {}
    display_labels: dict[str, str] = {}
    typed_labels: dict[str, Any] = {}
    for cell, count in column.value_counts().items():
        if count:
            key = normalize_label(cell)
            counts[key] = counts.get(key, 0) + count
            typed_labels.setdefault(key, cell)
            display_labels.setdefault(key, key if isinstance(cell, float) else str(cell).strip())
    listing = ", ".join(
        f"{display_labels[key][:MAX_QUOTED_CHARACTERS]!r} ({counts[key]:,})" for key in list(counts)[:MAX_LISTED_LABELS]
    )
    if len(counts) > MAX_LISTED_LABELS:
        listing += ", ..."
    if len(counts) < 2:
        raise InputError(
            f"Column {column.name!r} has only one class: {listing or 'no labels'}. "
            "Provide rows of both classes, or check `target`.",
            code="single_class",
        )
    positive_key = min(counts, key=counts.__getitem__)
    if positive is not None:
        positive_key = normalize_label(positive)
        if positive_key not in counts:
            raise InputError(
                f"positive={str(positive)!r} does not occur in column {column.name!r}. Use one of: {listing}.",
                code="positive_label_not_found",
            )
    elif len(counts) > 2 or counts[positive_key] > MAX_MINORITY_SHARE * len(column):
        if len(counts) > 2:
            cause, code = f"has {len(counts):,} labels", "multiclass_target"
        else:
            cause, code = f"has no minority label with at most {MAX_MINORITY_SHARE:.0%} of the rows", "balanced_target"
        example = shlex.quote(display_labels[positive_key][:MAX_QUOTED_CHARACTERS])
        raise InputError(
            f"Column {column.name!r} {cause}: {listing}. Set the positive label, for example --positive {example}.",
            code=code,
        )
    positive_label = display_labels[positive_key]
    _check_positive_synonyms(column.name, display_labels.values(), positive_label)
    negative_labels = [cell for key, cell in typed_labels.items() if key != positive_key]
    if len(negative_labels) == 1:
        classes = (negative_labels[0], typed_labels[positive_key])
    else:
        classes = (f"not {positive_label}", positive_label)
    return Labelling(positive=positive_label, label_keys=frozenset(counts), classes=classes)


def parse_external_labels(labels: ArrayLike, positive: object = None) -> tuple[NDArray[np.bool_], str]:
    """Return the mask of positives and the positive label, for external scores. For 0/1 labels the default is 1."""
    values = labels if isinstance(labels, pd.Series) else np.asarray(labels)
    if values.ndim != 1:
        raise InputError(
            f"`labels` has shape {values.shape}. Pass a 1-D array with one label for each row.",
            code="invalid_label_shape",
        )
    if positive is None and isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        is_one = np.asarray(values) == 1
        if np.count_nonzero(is_one) == np.count_nonzero(values):
            return is_one, "1"
    column = pd.Series(values, name=getattr(values, "name", None) or "labels")
    if not (has_label := is_labelled(column)).all():
        raise InputError(f"{(~has_label).sum():,} labels are missing. Remove those rows.", code="missing_labels")
    label_keys = set(map(normalize_label, column.unique()))
    if positive is None and label_keys <= {"0", "1"}:
        positive = 1
    if positive is not None and len(label_keys) == 1:
        _check_positive_synonyms(column.name, column.unique(), positive)
        return np.full(len(column), label_keys == {normalize_label(positive)}), str(positive)
    labelling = choose_positive(column, positive)
    return labelling.is_positive(column), labelling.positive
