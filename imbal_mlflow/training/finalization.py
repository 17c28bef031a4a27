"""Build a savable model from a candidate's fitted members: fit its calibrator and tune its threshold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..data.dataset import Dataset
from ..data.splits.splitter import Fold, Split
from ..runtime.features.encoder import Encoder
from ..runtime.metrics.scores import Scores
from ..runtime.models.calibration import to_probability
from ..runtime.models.members.base import WeightedMember
from ..runtime.models.saved_model import SavedModel
from .candidates import Candidate
from .objective import Objective
from .search.loop import SearchOutcome, Trial
from .search.tasks import FullFit, OutOfFold
from .splits import select_labelled_rows


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedCandidate:
    candidate: Candidate
    trials: list[Trial]
    fit: FullFit
    model: SavedModel
    raw_validation: Scores | None
    validation: Scores | None  # calibrated
    validation_threshold: float  # `model.threshold`, unless the members were refitted after validation

    @property
    def name(self) -> str:
        return self.candidate.name


def finalize_candidate(
    outcome: SearchOutcome, data: Dataset, encoders: Sequence[Encoder], split: Split, objective: Objective
) -> FittedCandidate:
    """Build the `SavedModel` of `outcome`.

    The calibrator is fitted on the out-of-fold scores of the same members that the model averages, so their scales
    agree.
    """
    fit = outcome.fit
    assert fit is not None
    # `fit.members` has one member per fold, repeated for each seed.
    members = [
        WeightedMember(member=member, encoder_index=index % len(encoders)) for index, member in enumerate(fit.members)
    ]

    def build_calibrated_model(folds: Sequence[Fold], out_of_fold: OutOfFold) -> SavedModel:
        raw_scores = None
        if len(index := np.concatenate([fold.validation for fold in folds])):
            raw_scores = replace(
                select_labelled_rows(data.rows, index), scores=to_probability(out_of_fold.log_odds), keys=index
            )
            if raw_scores.groups is None and np.bincount(index).max() > 1:
                # A row that is in several validation folds still counts as one independent unit.
                raw_scores = replace(raw_scores, groups=index)
        calibrator = objective.fit_calibrator(
            None if raw_scores is None else raw_scores.drop_keys(), out_of_fold.fitted_prevalence
        )
        model = SavedModel(
            encoders=encoders,
            members=members,
            calibrator=calibrator,
            threshold=np.nan,
            policy=objective.policy,
            tuning=raw_scores,
            target=data.target,
            positive=data.positive,
            roles=data.roles,
            labels=sorted(data.label_keys),
        )
        return model.tune_threshold(objective.prevalence)

    model = validation_model = build_calibrated_model(split.folds, fit.validation)
    if split.refit_folds:
        model = build_calibrated_model(split.refit_folds, fit.member_validation)
    if len(split.guarantee_index):
        guarantee_scores = select_labelled_rows(data.rows, split.guarantee_index).replace_scores(
            model.predict_raw_scores(data.features.select_rows(split.guarantee_index))
        )
        model = replace(model, tuning=guarantee_scores).tune_threshold(objective.prevalence)
    return FittedCandidate(
        candidate=outcome.candidate,
        trials=outcome.trials,
        fit=fit,
        model=model,
        raw_validation=validation_model.tuning,
        validation=validation_model.calibrate_tuning_scores(),
        validation_threshold=validation_model.threshold if split.refit_folds else model.threshold,
    )
