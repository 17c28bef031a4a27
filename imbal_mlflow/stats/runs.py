"""The stored scores of a run, which suffice to evaluate it at any prevalence without its data or its model."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ..runtime.decision.policies import Policy
from ..runtime.metrics.formulas import build_operating_point, compute_metric
from ..runtime.metrics.scores import FoldThresholds, Scores, Threshold
from ..runtime.schema.cells import normalize_label, normalize_name
from .bootstrap import Bootstrap
from .estimates import Estimates, Interval
from .intervals import EVALUATED_METRICS, measure_metrics
from .resolution import add_resolution_warning

MIN_MATCHED_FALSE_POSITIVES = 10  # with fewer, the FPR does not locate a threshold, and the alert rate is matched


@dataclass(frozen=True, eq=False)
class FoldTuning:
    """The `threshold` of one outer fold's model, and the `tuning` scores within that fold for retuning it."""

    threshold: float
    tuning: Scores | None


@dataclass(frozen=True, eq=False)
class ScoredRun:
    name: str
    test: Scores | None
    _: KW_ONLY
    threshold: float = np.nan  # of the saved model
    tuning: Scores | None = None  # held-out scores for retuning `threshold`
    policy: Policy = Policy()  # noqa: RUF009 (frozen)
    prevalence: float | None = None  # as declared
    fingerprint: str | None = None  # of the test rows
    target: str = ""
    positive: str = ""
    run_id: str = ""
    study: str = ""  # the name of the study, if the run is one of its candidates
    fold_tunings: Sequence[FoldTuning] = ()  # empty unless outer folds scored the test rows

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.test_scores)

    @cached_property
    def paired_bootstrap(self) -> Bootstrap:
        return Bootstrap(self.test_scores, paired=True)

    @property
    def test_scores(self) -> Scores:
        assert self.test is not None, "callers must exclude runs with test=None"
        return self.test

    @cached_property
    def test_threshold(self) -> Threshold:
        """The threshold of the test rows: one for each outer fold, if there are any."""
        return self._build_threshold([fold.threshold for fold in self.fold_tunings], self.threshold)

    def retune_threshold(self, prevalence: float) -> Threshold:
        """Return `test_threshold` retuned by `policy` at `prevalence`. No fold is tuned on its own test rows."""
        tunings = [*(fold.tuning for fold in self.fold_tunings), self.tuning]
        *fold_thresholds, model_threshold = (
            np.nan if tuning is None else self.policy.choose_threshold(tuning, prevalence) for tuning in tunings
        )
        return self._build_threshold(fold_thresholds, model_threshold)

    @cached_property
    def pairing_key(self) -> str | None:
        """A key that is equal for runs that were tested on the same rows, in the same folds."""
        if self.fingerprint is None or self.test_scores.folds is None or self.test_scores.keys is None:
            return self.fingerprint
        folds = self.test_scores.folds[np.argsort(self.test_scores.keys)].astype(np.int16)
        return f"{self.fingerprint} {hashlib.sha256(folds.data).hexdigest()}"

    def has_same_rows(self, other: ScoredRun) -> bool:
        return self.pairing_key is not None and self.pairing_key == other.pairing_key

    @property
    def flags_nothing(self) -> bool:
        """Whether `threshold` exceeds every probability, as it does if no score satisfies `policy`."""
        return bool(self.threshold > 1 and self.tuning and self.tuning.are_probabilities)

    @property
    def event_description(self) -> str:
        return f"{self.positive!r} in {self.target!r}" if self.target else repr(self.positive)

    def has_same_target(self, other: ScoredRun) -> bool:
        """Return whether `other` predicts the same event.

        Equal fingerprints (rows and labels) match whatever the target's name. An empty `target` matches any run.
        """
        if not (self.target and other.target) or (self.fingerprint and self.fingerprint == other.fingerprint):
            return True
        has_same_name = normalize_name(self.target) == normalize_name(other.target)
        return has_same_name and normalize_label(self.positive) == normalize_label(other.positive)

    def compute_alert_rate(self, prevalence: float | None) -> float:
        return compute_metric(
            "alert_rate", build_operating_point(self.test_scores, prevalence=prevalence, threshold=self.test_threshold)
        )[0]

    def measure_metrics(
        self, names: Iterable[str], *, prevalence: float | None, threshold: Threshold | None = None
    ) -> Estimates:
        """Return the metrics `names` of the test rows. `threshold` defaults to `test_threshold`."""
        if self.test is None:
            return dict.fromkeys(names, Interval(np.nan, reason="the run has no stored test scores"))
        threshold = self.test_threshold if threshold is None else threshold
        return measure_metrics(self.bootstrap, names, prevalence=prevalence, threshold=threshold)

    @cached_property
    def default_estimates(self) -> Estimates:
        """All metrics that are reported for a single scorer, at its `prevalence` and `test_threshold`."""
        names = [*EVALUATED_METRICS, "alert_rate", "net_benefit", "net_benefit_flag_all"]
        if self.test_scores.costs is not None:
            names += ["cost", "saving"]
        estimates = self.measure_metrics(names, prevalence=self.prevalence)
        return add_resolution_warning(
            estimates, self.test_scores, prevalence=self.prevalence, threshold=self.test_threshold
        )

    def _build_threshold(self, fold_thresholds: Sequence[float], model_threshold: float) -> Threshold:
        if fold_thresholds:
            return FoldThresholds(
                tuple(fold_thresholds), model_threshold, self._find_equivalent_thresholds(model_threshold)
            )
        return self.test.broadcast_threshold(model_threshold) if self.test else model_threshold

    def _find_equivalent_thresholds(self, model_threshold: float) -> tuple[float, ...]:
        """Return the threshold at which each fold's test rows have the FPR of `model_threshold` on the `tuning` rows.

        It is empty if the folds share the saved model's scale. In a walk-forward they do not: each model is calibrated
        on the few positives of its own latest period, so one probability is another operating point in each.
        """
        if not (self.test and self.test.within_folds and self.tuning) or math.isnan(model_threshold):
            return ()
        point = build_operating_point(self.tuning, threshold=model_threshold)
        if self.tuning.negatives.count_flagged(model_threshold) >= MIN_MATCHED_FALSE_POSITIVES:
            policy = Policy("max_fpr", float(point.fpr))
        else:
            policy = Policy("budget", compute_metric("alert_rate", point)[0])
        return tuple(policy.choose_threshold(fold, point.prevalence) for fold in self.test.by_fold)


def align_runs(runs: Sequence[ScoredRun]) -> list[ScoredRun]:
    """Return `runs` with groups and folds shared among those that have the same test rows.

    If one run has the rows' groups, the others are resampled by group too. An external model inherits the folds of the
    first study of its rows. A study never inherits another's folds, since it was fitted on its own.
    """
    return [_inherit_groups_and_folds(run, runs) for run in runs]


def _inherit_groups_and_folds(run: ScoredRun, runs: Sequence[ScoredRun]) -> ScoredRun:
    if run.fingerprint is None:
        return run
    peers = [peer for peer in runs if peer.fingerprint == run.fingerprint]
    scores = run.test_scores
    if scores.groups is None:
        source = next((peer.test_scores for peer in peers if peer.test_scores.groups is not None), None)
        if source is not None:
            scores = replace(scores, groups=pd.Series(source.groups, source.keys)[scores.keys].to_numpy())
    if scores.folds is None and not run.study:
        source = next((peer.test_scores for peer in peers if peer.test_scores.folds is not None), None)
        if source is not None:
            folds = pd.Series(source.folds, source.keys)[scores.keys].to_numpy()
            scores = replace(scores, folds=folds, within_folds=source.within_folds)
    return run if scores is run.test else replace(run, test=scores)
