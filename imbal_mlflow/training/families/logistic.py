"""scikit-learn's logistic regression, on scaled numbers and one-hot categories."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.linear_model import LogisticRegression

from ...config import Range
from ...runtime.models.members.base import Member
from ...runtime.models.members.linear import LinearMember
from ..prepared_folds import Batch
from .base import Family, FamilyFit, FitContext, FoldData, has_converged, wrap_fit_errors

MAX_NEWTON_COLUMNS = 130  # above it, the Hessian costs more than the extra iterations of L-BFGS
MAX_FLOAT64_CELLS = 20_000_000  # from this size on, float32 halves the memory
WARM_START_MIN_ROWS = 100_000  # training rows
WARM_START_ROWS_PER_CLASS = 20_000  # per class
MAX_ITERATIONS = 300
# A rough fit is used for screening, and after the deadline.
ROUGH_MAX_ITERATIONS = {"lbfgs": 40, "newton-cholesky": 8}
ROUGH_TOLERANCE = 1e-3


def _fit_folds(folds: Iterable[FoldData], params: dict[str, Any], context: FitContext) -> FamilyFit:
    members: list[Member] = []
    converged, is_truncated = True, False
    for data in folds:
        stop_requested = context.should_stop()
        batch, design = data.build_batch(), data.fold.training.design
        dtype = np.float64 if len(batch.labels) * design.column_count < MAX_FLOAT64_CELLS else np.float32
        matrix = design(batch.encoded, dtype)
        batch = replace(batch, encoded=matrix)  # Frees the encoded rows.
        rough = context.is_screening or stop_requested
        solver = "newton-cholesky" if design.column_count <= MAX_NEWTON_COLUMNS else "lbfgs"
        model = _build_model(solver, params, seed=context.seed, rough=rough)
        with wrap_fit_errors(ValueError):
            try:
                if len(matrix) > WARM_START_MIN_ROWS and "solver" not in params:
                    _fit_warm_start(model, batch)
                model.fit(matrix, batch.labels, batch.weights)
            except LinAlgWarning:  # An error during a search: the Newton step met nearly collinear columns.
                model = _build_model("lbfgs", params | {"solver": "lbfgs"}, seed=context.seed, rough=rough)
                model.fit(matrix, batch.labels, batch.weights)
        members.append(LinearMember(design, model.coef_[0].astype(np.float64), float(model.intercept_[0])))
        converged &= stop_requested or has_converged(model)
        is_truncated |= stop_requested
    return FamilyFit(members, converged=converged, is_truncated=is_truncated)


def _fit_warm_start(model: LogisticRegression, batch: Batch) -> None:
    """Fit `model` on a weighted sample of `batch`, so that the fit on all rows needs only one or two iterations."""
    indices, weights = [], []
    for class_index in (np.flatnonzero(batch.labels), np.flatnonzero(~batch.labels.astype(bool))):
        class_sample = class_index[:: 1 + len(class_index) // WARM_START_ROWS_PER_CLASS]
        indices.append(class_sample)
        weights.append(batch.weights[class_sample] * len(class_index) / len(class_sample))
    sample = np.concatenate(indices)
    model.set_params(warm_start=True).fit(batch.encoded[sample], batch.labels[sample], np.concatenate(weights))


def _build_model(solver: str, params: dict[str, Any], *, seed: int, rough: bool) -> LogisticRegression:
    defaults = {"solver": solver, "max_iter": MAX_ITERATIONS, "random_state": seed}
    if rough:
        defaults |= {"tol": ROUGH_TOLERANCE, "max_iter": ROUGH_MAX_ITERATIONS[solver]}
    return LogisticRegression(**defaults | params)


LOGISTIC = Family(
    _fit_folds,
    parameters=list(LogisticRegression().get_params()),
    space={"C": Range(low=1e-3, high=1e2, scale="log")},
)
