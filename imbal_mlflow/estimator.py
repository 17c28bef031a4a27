"""A study's fit as a scikit-learn estimator, without MLflow tracking."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from .config import load_study
from .data.dataset import load_dataset
from .estimator_pickles import deserialize_model, register_format_2_modules, serialize_model
from .runtime.errors import InputError, suggest_alternative
from .runtime.metrics.formulas import STANDARD_METRICS, build_operating_point, compute_metric
from .runtime.models.equation import build_equation, evaluate_terms
from .runtime.models.saved_model import SavedModel
from .runtime.schema.cells import normalize_label, to_pandas
from .study.result import StudyResult
from .training.candidates import has_pipeline_family, list_candidates
from .training.finalization import FittedCandidate
from .training.fit import fit_candidates
from .training.search.budget import Budget

_TARGET_COLUMN = "<y>"
_WEIGHT_COLUMN = "<sample_weight>"
_GROUP_COLUMN = "<groups>"

register_format_2_modules()  # pickle imports this module before it reads the estimator's models.


class RareEventClassifier(ClassifierMixin, BaseEstimator):
    """Search model families and imbalance strategies, calibrate them, tune their thresholds and select a winner.

    This is the fit that a study runs in each outer fold. It holds out no test rows and runs none of a study's checks
    for leakage, so evaluate it with `cross_val_score` or with `run_study`.

    Parameters
    ----------
    families, strategies : list of names, or mapping, default=None
        As in a study file. A value may be an estimator, a `Pipeline` or a sampler.
    threshold : str, float or mapping, default="f1"
        The policy by which `predict` flags, such as "budget=1%" or "max_fpr=0.01".
    prevalence : float, default=None
        The fraction of positives in deployment. By default it is that of `y`.
    positive : label, default=None
        The positive class. By default it is the rarer class.
    cv : splitter, default=None
        The validation folds. By default they are stratified, and respect `groups` and `time`.
    trials : int, default=None
        The number of trials for each candidate. By default it is at most 20, with early stopping.
    time_limit : float, default=None
        The time limit of `fit`, in seconds.
    objective : str, default="average_precision"
        The metric that the search optimizes, and by which the winner is selected.
    calibration : {"sigmoid", "prior", "none"}, default="sigmoid"
        How raw scores become probabilities.
    confidence : float, default=0.95
        The confidence level at which a cap or floor is met on new rows.
    costs : mapping, default=None
        The cost of a `miss` and of a `false_alarm`, each a number or a column.
    split : mapping, default=None
        The validation `folds`, or the `gap` and `time_unit` of a time column.
    group : str or list of str, default=None
        The columns of `X` whose values never lie on two sides of a validation split.
    id, time, weight : str, default=None
        The columns of `X` that have these roles.
    drop, keep, categorical, text : list of str, default=()
        The columns to exclude, to keep, to parse as categories, and to parse as free text.
    missing : list of str, default=()
        Additional strings that denote a missing value.
    decimal, date_format : str, default=None
        The decimal mark and the date format, for columns whose values are ambiguous.
    seed : int, default=0
        The seed of all random number generators.

    Attributes
    ----------
    candidates_ : DataFrame
        Each candidate's threshold, parameters and validation metrics, or why it was skipped.
    winner_ : str
        The name of the selected candidate.
    threshold_ : float
        The minimum probability of the positive class at which the winner flags a row.
    models_ : dict
        Each candidate's model, by name. `model_` is the winner's.
    classes_ : ndarray of shape (2,)
        The order of the columns of `predict_proba`. `positive_` is the positive class.

    Examples
    --------
    >>> model = RareEventClassifier(threshold="budget=5%").fit(X, y)
    >>> flags = model.predict(X_new)
    """

    def __init__(
        self,
        *,
        families: Any = None,
        strategies: Any = None,
        trials: int | None = None,
        time_limit: float | None = None,
        objective: str = "average_precision",
        calibration: str = "sigmoid",
        threshold: Any = "f1",
        confidence: float = 0.95,
        costs: Mapping[str, Any] | None = None,
        prevalence: float | str | None = None,
        positive: Any = None,
        cv: Any = None,
        split: Mapping[str, Any] | None = None,
        id: str | None = None,
        group: str | Sequence[str] | None = None,
        time: str | None = None,
        weight: str | None = None,
        drop: Sequence[str] = (),
        keep: Sequence[str] = (),
        categorical: Sequence[str] = (),
        text: Sequence[str] = (),
        missing: Sequence[str] = (),
        decimal: str | None = None,
        date_format: str | None = None,
        seed: int = 0,
    ) -> None:
        # scikit-learn requires each parameter to be stored unchanged, in an attribute of the same name.
        for name, value in list(locals().items())[1:]:
            setattr(self, name, value)

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Fit on `X`, a table of raw columns or an array. A validation split never separates the rows of a group."""
        start_time, settings = time.time(), self.get_params(deep=False)
        X = to_pandas(X)
        if y is None:
            raise InputError(
                "RareEventClassifier requires y to be passed, but the target y is None.", code="missing_labels"
            )
        table, labels = self._build_table(X, reset=True), column_or_1d(y, warn=True)
        check_consistent_length(table, labels, sample_weight, groups)
        self.classes_, self.positive_ = _resolve_classes(labels, settings["positive"])
        table = table.assign(**{_TARGET_COLUMN: labels == self.positive_})
        for role, column, values in (("weight", _WEIGHT_COLUMN, sample_weight), ("group", _GROUP_COLUMN, groups)):
            if values is not None:
                table[column], settings[role] = column_or_1d(values), column
        if sample_weight is not None and not table[_WEIGHT_COLUMN].any():
            raise InputError(
                "sample_weight is all zero. At least one weight must be above zero.", code="all_zero_weights"
            )
        if not _has_column_names(X):  # Every column of an array is a feature, so none is dropped automatically.
            settings["keep"] = [name for name in table.columns[: self.n_features_in_] if name not in settings["drop"]]
        study = load_study(**settings | {"target": _TARGET_COLUMN, "positive": True})
        dataset = load_dataset(study, table, keep_raw_columns=has_pipeline_family(study), check_entities=False)
        budget = Budget.from_study(study, fit_count=1, deadline=start_time + (study.time_limit or math.inf))
        fit = fit_candidates(dataset, study, list_candidates(study, dataset.schema), budget)
        return self._set_fitted_attributes(
            models={candidate.name: candidate.model for candidate in fit.candidates},
            winner_name=fit.winner.name,
            candidate_rows=[_build_candidate_row(candidate, fit.objective.prevalence) for candidate in fit.candidates],
            skipped=fit.skipped,
        )

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the calibrated probability of each of `classes_`."""
        check_is_fitted(self)
        probabilities = self.model_.predict(self._build_table(X))["probability"].to_numpy()
        if self.classes_[0] == self.positive_:
            return np.column_stack([probabilities, 1 - probabilities])
        return np.column_stack([1 - probabilities, probabilities])

    def predict(self, X: Any) -> NDArray:
        """Return `positive_` where its probability is at least `threshold_`, and the negative label elsewhere."""
        check_is_fitted(self)
        if math.isnan(self.threshold_):
            raise InputError(
                "split.validation=0 leaves no rows to tune `threshold`. Pass a number, such as threshold=0.5, or call "
                "predict_proba.",
                code="missing_threshold",
            )
        positive_index = int(self.classes_[1] == self.positive_)
        flags = replace(self.model_, threshold=self.threshold_).predict(self._build_table(X))["flag"]
        return self.classes_[np.where(flags, positive_index, 1 - positive_index)]

    def contributions(self, X: Any) -> pd.DataFrame:
        """Return each column's contribution to each row's log-odds.

        A row, including the last column, `(baseline)`, sums to its log-odds.
        """
        check_is_fitted(self)
        return self.model_.compute_contributions(self._build_table(X))

    def equation(self, candidate: str | None = None) -> pd.DataFrame:
        """Return each term's transform, coefficient and odds ratio for a logistic `candidate` (default: the winner)."""
        return build_equation(self._get_candidate_model(candidate))

    def terms(self, X: Any, candidate: str | None = None) -> pd.DataFrame:
        """Return the value of each transform of `equation(candidate)`, for each row of `X`."""
        return evaluate_terms(self._get_candidate_model(candidate), self._build_table(X))

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "models_" in state:
            state["models_"] = {name: serialize_model(model) for name, model in self.models_.items()}
            del state["model_"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "models_" in state:
            self.models_ = {name: deserialize_model(stored) for name, stored in state["models_"].items()}
            self.model_ = self.models_[self.winner_]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _get_candidate_model(self, candidate: str | None) -> SavedModel:
        check_is_fitted(self)
        name = candidate or self.winner_
        if name not in self.models_:
            raise InputError(
                f"candidate={candidate!r} is not a fitted candidate. {suggest_alternative(str(name), self.models_)}",
                code="unknown_candidate",
            )
        return self.models_[name]

    def _build_table(self, X: Any, *, reset: bool = False) -> pd.DataFrame:
        """Return `X` as a DataFrame. The columns of a table are matched by name, and those of an array by position."""
        if _has_column_names(X := to_pandas(X)):
            return validate_data(self, X, skip_check_array=True) if reset else X
        array = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        column_names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(array.shape[1])])
        return pd.DataFrame(array, columns=column_names).infer_objects()

    def _set_fitted_attributes(
        self,
        *,
        models: dict[str, SavedModel],
        winner_name: str,
        candidate_rows: list[dict[str, Any]],
        skipped: Mapping[str, str],
    ) -> Self:
        self.models_, self.winner_, self.model_ = models, winner_name, models[winner_name]
        self.threshold_ = self.model_.threshold
        skipped_rows = [{"name": name, "skipped": reason} for name, reason in skipped.items()]
        table = pd.DataFrame(candidate_rows + skipped_rows)
        self.candidates_ = table.assign(winner=table["name"] == winner_name)
        return self


def build_fitted_estimator(result: StudyResult) -> RareEventClassifier:
    """Return the saved models of `result` as a fitted estimator. Its clone fits with the study's settings."""
    metadata = result.metadata
    settings = metadata.study.model_dump(exclude_defaults=True)
    estimator = RareEventClassifier(
        **{name: settings[name] for name in RareEventClassifier().get_params() if name in settings}
    )
    estimator.classes_, estimator.positive_ = np.unique(metadata.classes), metadata.classes[1]
    estimator.feature_names_in_ = np.array(result.winner.model.schema.names, object)
    estimator.n_features_in_ = len(estimator.feature_names_in_)
    candidate_rows = [
        {"name": candidate.name, "threshold": candidate.model.threshold, "params": candidate.params}
        | {f"validation_{metric}": candidate.validation.estimates[metric].estimate for metric in STANDARD_METRICS}
        for candidate in result.candidates
    ]
    return estimator._set_fitted_attributes(
        models={candidate.name: candidate.model for candidate in result.candidates},
        winner_name=result.winner.name,
        candidate_rows=candidate_rows,
        skipped=result.skipped,
    )


def _has_column_names(X: Any) -> bool:
    """Return whether `X` is a DataFrame with string column names. scikit-learn treats any other as an array."""
    return isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)


def _resolve_classes(labels: NDArray, positive: Any) -> tuple[NDArray, Any]:
    """Return the two sorted classes of `labels`, and the one that matches `positive` (default: the rarer one)."""
    check_classification_targets(labels)
    classes, counts = np.unique(labels, return_counts=True)
    if len(classes) < 2:
        raise InputError(
            "Only binary classification is supported, but y has only one class. Pass y == event, for rows of both "
            "classes.",
            code="single_class",
        )
    if len(classes) > 2:
        raise InputError(
            f"Only binary classification is supported, but y has {len(classes)} classes. Pass y == event.",
            code="too_many_classes",
        )
    if positive is None:
        return classes, classes[1] if counts[1] <= counts[0] else classes[0]
    if not (matches := [label for label in classes if normalize_label(label) == normalize_label(positive)]):
        raise InputError(
            f"positive={positive!r} is not a label in y. Use one of {classes.tolist()}.", code="unknown_positive_label"
        )
    return classes, matches[0]


def _build_candidate_row(candidate: FittedCandidate, prevalence: float) -> dict[str, Any]:
    """Return the row of `candidate` in `candidates_`."""
    row = {"name": candidate.name, "threshold": candidate.model.threshold, "params": candidate.fit.params}
    if candidate.validation is None:
        return row
    point = build_operating_point(candidate.validation, prevalence=prevalence, threshold=candidate.validation_threshold)
    return row | {f"validation_{metric}": compute_metric(metric, point)[0] for metric in STANDARD_METRICS}
