"""XGBoost, with the folds boosted in lockstep."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost

from ...config import Range, list_possible_values
from ...runtime.errors import InputError
from ...runtime.features.category_codes import MAX_LEVELS
from ...runtime.metrics.scores import Array
from ...runtime.models.combinations import Combination, append_combinations
from ...runtime.models.members.boosted_trees import BoostedTreesMember
from ...runtime.schema.columns import NumberColumn
from ...runtime.schema.table_schema import Schema
from ..prepared_folds import CHUNK_ROWS, SAMPLE_ROWS, Batch
from ..search.budget import Fidelity
from .base import Family, FamilyFit, FitContext, FoldData, wrap_fit_errors

# The learning rates and bin counts were chosen with `benchmarks.peers`. A low rate helps most on small tables, and
# many bins on narrow ones, which is also where each is cheapest.
MIN_LEARNING_RATE, MAX_LEARNING_RATE = 0.08, 0.3
SMALL_TABLE_CELLS = 50_000
LEARNING_RATE_EXPONENT = 0.22  # above SMALL_TABLE_CELLS, the learning rate grows as this power of the cell count
TOTAL_BINS = 3072  # over all columns
MIN_BINS, MAX_BINS = 64, 512  # per column
SCREENING_LEARNING_RATE = 0.5  # also the maximum at `Fidelity.LOW`
LOW_FIDELITY_RATE_FACTOR, HIGH_FIDELITY_RATE_FACTOR = 2, 0.65
MIN_CHECKS = 5  # early stopping ends no fit before this check
CHECKS_WITHOUT_VALIDATION = 12
MAX_FEATURES_IN_MESSAGE = 12

_STOPPING_REASON = "Early stopping uses the study's objective on the validation rows; `n_estimators` fixes the rounds."
_COLUMNS_REASON = "It refers to the columns of a matrix that the study builds internally."
_CORES_REASON = "Each fit uses one CPU core, so that its result does not depend on the machine."
UNSUPPORTED_PARAMETER_REASONS = {
    "missing": "Declare a missing-value marker with --missing.",
    "objective": "The calibrator requires the log-odds of binary:logistic.",
    "importance_type": "It has no effect on a fit.",
    **dict.fromkeys(("early_stopping_rounds", "eval_metric", "callbacks"), _STOPPING_REASON),
    **dict.fromkeys(("feature_types", "feature_weights", "enable_categorical"), _COLUMNS_REASON),
    "interaction_constraints": _COLUMNS_REASON,
    **dict.fromkeys(("n_jobs", "device"), _CORES_REASON),
}


@dataclass(frozen=True, kw_only=True)
class BoostingSchedule:
    """The settings of one fidelity. A check scores the evaluation set, once every `1 / learning_rate` rounds."""

    learning_rate: float
    bin_count: int
    early_stopping_checks: int  # checks without improvement, after which boosting stops
    min_improvement: float  # relative to the objective value
    max_checks: int


def _build_schedule(fidelity: Fidelity, row_count: int, column_count: int) -> BoostingSchedule:
    size_factor = (row_count * column_count / SMALL_TABLE_CELLS) ** LEARNING_RATE_EXPONENT
    learning_rate = float(np.clip(MIN_LEARNING_RATE * size_factor, MIN_LEARNING_RATE, MAX_LEARNING_RATE))
    bin_count = int(np.clip(TOTAL_BINS // column_count, MIN_BINS, MAX_BINS))
    return {
        Fidelity.SCREENING: BoostingSchedule(
            learning_rate=SCREENING_LEARNING_RATE,
            bin_count=24,
            early_stopping_checks=2,
            min_improvement=0.01,
            max_checks=12,
        ),
        Fidelity.LOW: BoostingSchedule(
            learning_rate=round(min(LOW_FIDELITY_RATE_FACTOR * learning_rate, SCREENING_LEARNING_RATE), 3),
            bin_count=MIN_BINS,
            early_stopping_checks=2,
            min_improvement=0.003,
            max_checks=30,
        ),
        Fidelity.DEFAULT: BoostingSchedule(
            learning_rate=round(learning_rate, 3),
            bin_count=bin_count,
            early_stopping_checks=3,
            min_improvement=0.003,
            max_checks=30,
        ),
        Fidelity.HIGH: BoostingSchedule(
            learning_rate=round(HIGH_FIDELITY_RATE_FACTOR * learning_rate, 3),
            bin_count=2 * bin_count,
            early_stopping_checks=4,
            min_improvement=0.001,
            max_checks=40,
        ),
    }[fidelity]


def _fit_folds(folds: Iterable[FoldData], params: dict[str, Any], context: FitContext) -> FamilyFit:
    """Fit one booster per fold. All stop at the same round, so that no fold selects its own best round."""
    # XGBoost's global `nthread` is thread-local, and some steps read no other setting.
    with xgboost.config_context(nthread=1), wrap_fit_errors(xgboost.core.XGBoostError):
        matrices: list[list[xgboost.DMatrix]] = []
        fold_combinations, fold_medians = [], []
        for data in folds:
            if not matrices:
                training = data.fold.training
                schedule = _build_schedule(context.fidelity, len(training.labels), len(training.feature_names))
                settings, fixed_rounds = _build_settings(schedule, params, context, training.feature_names)
            # A combination would bypass a monotone constraint on either of its columns.
            fold_combinations.append([] if "monotone_constraints" in settings else data.fold.combinations)
            fold_medians.append(data.fold.training.design.medians.tolist())
            matrices.append(_build_matrices(data, settings["max_bin"], fold_combinations[-1]))
        boosters = [xgboost.Booster(settings, pair) for pair in matrices]
        rounds_per_check = max(1, round(1 / settings["learning_rate"]))
        compute_objective = None if fixed_rounds else context.compute_objective
        max_checks = schedule.max_checks if compute_objective else CHECKS_WITHOUT_VALIDATION
        max_rounds = fixed_rounds or rounds_per_check * max_checks
        best_value, best_check, is_truncated = -np.inf, 0, False

        def predict_eval_log_odds() -> list[Array]:
            # A booster caches its predictions for the matrices passed to its constructor, and adds only new trees.
            return [
                booster.predict(eval_set, output_margin=True, validate_features=False)
                for booster, (_, eval_set) in zip(boosters, matrices, strict=True)
            ]

        for round_count in range(1, max_rounds + 1):
            for booster, (train, _) in zip(boosters, matrices, strict=True):
                booster.update(train, round_count - 1)
            is_truncated = round_count < max_rounds and context.should_stop()
            if is_truncated:
                break
            check, rounds_since_check = divmod(round_count, rounds_per_check)
            if compute_objective and not rounds_since_check and check >= MIN_CHECKS - schedule.early_stopping_checks:
                objective_value = compute_objective(predict_eval_log_odds())
                if objective_value - schedule.min_improvement * abs(objective_value) > best_value:
                    best_value, best_check = objective_value, check
                elif check >= best_check + schedule.early_stopping_checks:
                    break
        fitted_params = {
            "n_estimators": round_count,
            "learning_rate": settings["learning_rate"],
            "max_bin": settings["max_bin"],
        }
        eval_log_odds = predict_eval_log_odds() if context.is_screening else None
        # `reset` frees the training caches of a booster that outlives the trial.
        members = [
            BoostedTreesMember(booster if context.is_screening else booster.reset(), combinations, medians)
            for booster, combinations, medians in zip(boosters, fold_combinations, fold_medians, strict=True)
        ]
    return FamilyFit(list(members), fitted_params=fitted_params, is_truncated=is_truncated, eval_log_odds=eval_log_odds)


def _build_settings(
    schedule: BoostingSchedule, params: dict[str, Any], context: FitContext, feature_names: Sequence[str]
) -> tuple[dict[str, Any], int | None]:
    """Return the parameters of `xgboost.Booster`, and the round count if `params` has `n_estimators`."""
    settings: dict[str, Any] = {
        "objective": "binary:logistic",
        "learning_rate": schedule.learning_rate,
        "max_bin": schedule.bin_count,
        "max_cat_to_onehot": MAX_LEVELS + 2,  # partition-based splits overfit when positives are few
        "max_delta_step": 2,  # an uncapped Newton step diverges when positives are rare
        "nthread": 1,
        "verbosity": 0,
    } | {name: value for name, value in params.items() if value is not None}
    settings["seed"] = settings.pop("random_state", context.seed)
    if directions := settings.pop("monotone_constraints", None):
        settings["monotone_constraints"] = tuple(directions.get(name, 0) for name in feature_names)
    learning_rate_scale = max(1.0, schedule.learning_rate / settings["learning_rate"]) if context.is_screening else 1.0
    settings["learning_rate"] *= learning_rate_scale
    if fixed_rounds := settings.pop("n_estimators", None):
        return settings, max(1, round(fixed_rounds / learning_rate_scale))
    return settings, None


class _ChunkIterator(xgboost.DataIter):
    """Passes a large batch and its combinations to XGBoost in chunks, which avoids a copy of the whole batch."""

    def __init__(self, batch: Batch, combinations: list[Combination], feature_types: list[str] | None) -> None:
        super().__init__()
        self._batch = batch
        self._combinations = combinations
        self._feature_types = feature_types
        self._start = 0

    def reset(self) -> None:
        self._start = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._start >= len(self._batch.labels):
            return False
        chunk = slice(self._start, self._start + CHUNK_ROWS)
        input_data(
            data=append_combinations(self._batch.encoded[chunk], self._combinations),
            label=self._batch.labels[chunk],
            weight=self._batch.weights[chunk],
            feature_types=self._feature_types,
        )
        self._start += CHUNK_ROWS
        return True


def _build_matrices(data: FoldData, bin_count: int, combinations: list[Combination]) -> list[xgboost.DMatrix]:
    """Return the matrices of the training rows and of the evaluation set."""
    fold, training, design = data.fold, data.fold.training, data.fold.training.design
    feature_types = ["q"] * len(design.medians) + ["c"] * len(design.level_counts) + ["q"] * len(combinations)
    # XGBoost re-reads `feature_types` in every round, so it is passed only if a column is categorical.
    options: dict[str, Any] = {
        "feature_types": feature_types if "c" in feature_types else None,
        "enable_categorical": True,
        "nthread": 1,
    }

    def build_bin_reference() -> xgboost.QuantileDMatrix:
        # Quantiles of a sample rich in positives resolve the tails in which positives lie.
        rows = training.get_encoded_rows(fold.sampler(np.ones(len(training.labels), bool), SAMPLE_ROWS)[0])
        max_codes_row = np.append(rows[0, : len(design.medians)], design.level_counts - 1).astype(np.float32)
        return xgboost.QuantileDMatrix(
            append_combinations(np.vstack([rows, max_codes_row]), combinations), max_bin=bin_count, **options
        )

    def build_eval_set() -> xgboost.DMatrix:
        return xgboost.DMatrix(append_combinations(training.matrix[fold.eval_index], combinations), **options)

    batch = data.build_batch()
    reference = training.cache.get_or_build(("bin_reference", bin_count, len(combinations)), build_bin_reference)
    if len(batch.labels) <= CHUNK_ROWS:
        rows = append_combinations(batch.encoded, combinations)
        train = xgboost.QuantileDMatrix(
            rows, batch.labels, weight=batch.weights, ref=reference, max_bin=bin_count, **options
        )
    else:
        chunks = _ChunkIterator(batch, combinations, options["feature_types"])
        train = xgboost.QuantileDMatrix(chunks, ref=reference, max_bin=bin_count, enable_categorical=True, nthread=1)
    return [train, training.cache.get_or_build(("eval_set", len(combinations)), build_eval_set)]


def _validate_params(params: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    for name, value_or_range in params.items():
        for value in list_possible_values(value_or_range):
            if value is not None:
                _check_param_value(name, value)
    if (directions := params.get("monotone_constraints")) is None:
        return dict(params)
    return {**params, "monotone_constraints": _parse_monotone_constraints(directions, schema)}


def _check_param_value(name: str, value: Any) -> None:
    if name in UNSUPPORTED_PARAMETER_REASONS:
        raise InputError(
            f"The xgboost family does not support `{name}`. {UNSUPPORTED_PARAMETER_REASONS[name]} "
            "Remove it from `params`.",
            code="unsupported_parameter",
        )
    if name in ("learning_rate", "n_estimators", "max_bin") and not (isinstance(value, int | float) and value > 0):
        raise InputError(
            f"xgboost's `{name}` must be a number > 0, got {value!r}. Correct it under `params`.",
            code="invalid_parameter_value",
        )
    if name == "tree_method" and value not in ("hist", "auto"):
        raise InputError(
            f"The xgboost family does not support `tree_method: {value}`, since it bins the features itself. "
            "Remove it from `params`, and set `max_bin` for finer splits.",
            code="unsupported_tree_method",
        )
    if name == "booster" and value == "gblinear":
        raise InputError(
            "The xgboost family does not support `booster: gblinear`. Use the logistic family.",
            code="unsupported_booster",
        )


def _parse_monotone_constraints(directions: Any, schema: Schema) -> dict[str, int]:
    """Return the non-zero `directions` by column name. `directions` is a sequence, or a string such as "(1,0,-1)"."""
    feature_names = schema.names
    if isinstance(directions, str):
        directions = [int(token) for token in re.findall(r"-?\d+", directions)]
    if (
        not isinstance(directions, list | tuple)
        or len(directions) != len(feature_names)
        or set(map(str, directions)) - {"-1", "0", "1"}
    ):
        listed_names = ", ".join(feature_names[:MAX_FEATURES_IN_MESSAGE])
        if len(feature_names) > MAX_FEATURES_IN_MESSAGE:
            listed_names += ", ..."
        raise InputError(
            f"xgboost's `monotone_constraints` must list -1, 0 or 1 for each of the {len(feature_names)} features, "
            f"in column order: {listed_names}.",
            code="invalid_monotone_constraints",
        )
    constraints = [
        (column, int(direction)) for column, direction in zip(schema.columns, directions, strict=True) if int(direction)
    ]
    if non_numeric_names := [column.name for column, _ in constraints if not isinstance(column, NumberColumn)]:
        raise InputError(
            f"xgboost's `monotone_constraints` apply only to numeric columns. Set that of {non_numeric_names[0]!r} "
            "to 0.",
            code="non_numeric_monotone_constraint",
        )
    return {column.name: direction for column, direction in constraints}


XGBOOST = Family(
    _fit_folds,
    parameters=list(xgboost.XGBClassifier().get_params()),
    space={
        "max_depth": Range(low=4, high=7, scale="integer"),
        "min_child_weight": Range(low=0.2, high=3, scale="log"),
        "reg_lambda": Range(low=0.2, high=5, scale="log"),
        "colsample_bynode": Range(low=0.5, high=1),
    },
    validate_params=_validate_params,
    cost=5.0,
    needs_design=False,
    uses_combinations=True,
    is_stochastic=True,
)
