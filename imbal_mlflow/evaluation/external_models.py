"""Score rows with an external pyfunc, and identify which of its classes is the positive one."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy import xgboost

from ..runtime import CARRIED_PACKAGE_PREFIX
from ..runtime.errors import InputError, suggest_alternative
from ..runtime.metrics.scores import Array
from ..runtime.models.saved_model import SavedModel
from ..runtime.models.storage import read_model
from ..runtime.schema.cells import normalize_label
from .booster_categories import cast_categories, find_booster, is_lightgbm, list_feature_names

ENCODED_CLASSES = ("0", "1")
THRESHOLD_ATTRIBUTES = ("best_threshold_", "threshold_", "threshold")  # of a classifier, in order of precedence
PROBABILITY_SUM_TOLERANCE = 1e-4
MAX_ERROR_CHARACTERS = 300  # quoted from a model's exception


@dataclass(frozen=True)
class PositiveClass:
    """The positive label, with the information that maps it to one of a model's classes."""

    positive: str
    labels: pd.Series
    model_class: object = None  # the model's positive class, if the user names it

    def find_class_index(self, classes: Sequence[object]) -> int:
        """Return the index in a model's `classes` of the class that corresponds to `positive`."""
        class_names, positive = list(map(normalize_label, classes)), normalize_label(self.positive)
        if self.model_class is not None:
            if normalize_label(self.model_class) not in class_names:
                raise InputError(
                    f"The model has no class {self.model_class!r}. Set `model_class` to one of {class_names}.",
                    code="unknown_model_class",
                )
            return class_names.index(normalize_label(self.model_class))
        counts = self.labels.value_counts()
        sort_key = str if counts.index.dtype.kind in "OT" else None
        labels = [normalize_label(label) for label in sorted(counts.index, key=sort_key)]
        if positive in class_names and set(labels) <= {*class_names, ""}:
            return class_names.index(positive)
        # A label encoder assigns 1 to the label that sorts last, and a user assigns it to the minority label.
        is_encoded = tuple(class_names) == ENCODED_CLASSES
        if is_encoded and len(labels) == 2 and labels[1] == positive == normalize_label(counts.idxmin()):
            return 1
        raise InputError(
            f"The model's classes are {class_names} and the labels are {labels}, so the class of the positive label "
            f"{self.positive!r} is ambiguous. Set `model_class` in the evaluator's config, or pass --model-class.",
            code="ambiguous_model_class",
        )


class ModelScores(NamedTuple):
    scores: Array
    threshold: float | None = None  # the model's decision threshold, if it has one
    suppressed: Array | None = None  # the mask of rows that its decision rule suppresses, such as a daily budget


def score_study_model(model: SavedModel, features: pd.DataFrame) -> ModelScores:
    """Return the calibrated scores of `features`, with the threshold and suppressed rows of a study's `model`."""
    rows = model.schema.parse_table(features)
    scores = model.calibrate_scores(model.predict_raw_scores(rows))
    if math.isnan(model.threshold):
        return ModelScores(scores)
    if model.decision_rule.is_rowwise:
        return ModelScores(scores, model.threshold)
    inputs = model.read_rule_inputs(features, rows, scores)
    return ModelScores(scores, model.threshold, model.decision_rule.find_suppressed(inputs, scores >= model.threshold))


def score_pyfunc(model: Any, features: Any, event: PositiveClass, output: str | None = None) -> ModelScores:
    """Return the scores of the positive class. `output` names a column of the model's output."""
    try:
        raw_model = model.get_raw_model()
    except NotImplementedError, AttributeError:
        raw_model = None
    if is_study_model(model) and output in (None, "probability"):
        raw_model = reload_with_current_code(model)
        if normalize_label(raw_model.positive) != normalize_label(event.positive):
            raise InputError(
                f"The model predicts {raw_model.positive!r}, not {event.positive!r}. "
                f"Set the positive label to {raw_model.positive!r}.",
                code="positive_label_mismatch",
            )
        return score_study_model(raw_model, features)
    booster = find_booster(raw_model)
    # A scikit-learn pyfunc predicts class labels, which cannot rank rows, so call the classifier directly.
    is_classifier = (
        output is None
        and hasattr(raw_model, "classes_")
        and (hasattr(raw_model, "predict_proba") or hasattr(raw_model, "decision_function"))
    )
    is_native_booster = booster is not None and booster is raw_model
    with _wrap_model_errors():
        if isinstance(features, pd.DataFrame) and (is_classifier or is_native_booster):
            features = _select_input_columns(model, raw_model, booster, features)
            if booster is not None:
                features = cast_categories(booster, features)
        if is_classifier:
            return _score_classifier(raw_model, features, event)
        if is_native_booster:  # A signature has no categorical type, so enforcing it would undo the cast.
            predictions = raw_model.predict(features if is_lightgbm(booster) else xgboost.DMatrix(features))
        else:
            predictions = model.predict(features)
    return ModelScores(_extract_scores(predictions, event, output))


@contextmanager
def _wrap_model_errors() -> Iterator[None]:
    """Re-raise an external model's rejection of its input as an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The model cannot score the data: {str(error).strip()[:MAX_ERROR_CHARACTERS].rstrip('.')}. Pass the "
            "columns with the dtypes that they had in training, such as `category`.",
            code="scoring_failed",
        ) from error


def _select_input_columns(model: Any, raw_model: Any, booster: Any, features: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of `features` in the signature of `model`, or else those that it was fitted on, in order."""
    signature = model.metadata.get_input_schema()
    if signature and signature.has_input_names() and not signature.is_tensor_spec():
        names = [column.name for column in signature.inputs if column.required or column.name in features]
    elif booster is not None:
        names = list_feature_names(booster, features)
    else:
        names = list(getattr(raw_model, "feature_names_in_", ()))
    if missing := [name for name in names if name not in features]:
        raise InputError(
            f"The model needs the columns {missing}, which are missing from the data. Add them.", code="missing_column"
        )
    return features[names] if names else features


def _score_classifier(classifier: Any, features: Any, event: PositiveClass) -> ModelScores:
    class_index = event.find_class_index(classifier.classes_)
    if hasattr(classifier, "predict_proba"):
        scores = classifier.predict_proba(features)[:, class_index]
    elif len(classifier.classes_) == 2:
        scores = classifier.decision_function(features) * (1 if class_index else -1)
    else:
        scores = classifier.decision_function(features)[:, class_index]
    final_step = classifier[-1] if hasattr(classifier, "steps") else classifier
    threshold = next((getattr(final_step, name) for name in THRESHOLD_ATTRIBUTES if hasattr(final_step, name)), None)
    if threshold is None:
        return ModelScores(scores)
    # `threshold` may apply to the other class or to another scale, so check it against the output of `predict`.
    flags = classifier.predict(features) == classifier.classes_[class_index]
    if not isinstance(threshold, str) and np.array_equal(scores >= threshold, flags):
        return ModelScores(scores, float(threshold))
    return ModelScores(scores, float(scores[flags].min() if flags.any() else np.nextafter(scores.max(), np.inf)))


def _extract_scores(predictions: Any, event: PositiveClass, output: str | None) -> Array:
    """Return the scores of the positive class in a pyfunc's `predictions`, from the column `output` if it is set."""
    table = pd.DataFrame(predictions)
    names = [str(name) for name in table.columns]
    if output is not None and output not in names and len(names) > 1:
        raise InputError(
            f"The model's output has no column {output!r}. {suggest_alternative(output, names)}",
            code="unknown_output_column",
        )
    if output in names:  # The user declares that this column scores the positive class.
        return _parse_score_column(table.iloc[:, names.index(output)])
    if "probability" in names or len(names) == 1:
        scores = _parse_score_column(table.iloc[:, names.index("probability") if len(names) > 1 else 0])
        if event.find_class_index(ENCODED_CLASSES):
            return scores
        return 1 - scores if scores.min() >= 0 and scores.max() <= 1 else -scores
    if not np.allclose(table.select_dtypes("number").sum(axis=1), 1, atol=PROBABILITY_SUM_TOLERANCE):
        raise InputError(
            f"The model returns the columns {names}. Set `predictions` to the one that scores the positive class.",
            code="ambiguous_output_column",
        )
    return _parse_score_column(table.iloc[:, event.find_class_index(names)])


def _parse_score_column(column: pd.Series) -> Array:
    if column.dtype.kind not in "iuf" or (column.nunique() <= 2 and not (column % 1).any()):
        raise InputError(
            "The model returns class labels, which cannot rank rows. Make it return the probability of the positive "
            "class, and set `predictions` to that column if there are several.",
            code="class_label_output",
        )
    return column.to_numpy(np.float64)


def is_study_model(pyfunc_model: Any) -> bool:
    """Return whether a loaded pyfunc is a study's model, of any release."""
    metadata = getattr(pyfunc_model, "metadata", None)  # MLflow wraps a plain function without any.
    flavor = metadata.flavors.get("python_function", {}) if metadata else {}
    return flavor.get("loader_module", "").startswith(CARRIED_PACKAGE_PREFIX)


def reload_with_current_code(pyfunc_model: Any) -> SavedModel:
    """Return the study's model in `pyfunc_model` as this release's `SavedModel`.

    The pyfunc runs the code of the release that logged it. Releases share only `save` and the stored format.
    """
    with tempfile.TemporaryDirectory() as directory:
        pyfunc_model.get_raw_model().save(Path(directory))
        return read_model(Path(directory))
