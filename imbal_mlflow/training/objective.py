"""The objective of a search, and the calibrator that is applied before a probability metric."""

import math
from dataclasses import dataclass

from ..runtime.decision.policies import Policy
from ..runtime.metrics.formulas import METRICS, build_operating_point
from ..runtime.metrics.scores import Scores
from ..runtime.models.calibration import Calibrator, fit_sigmoid


@dataclass(frozen=True, kw_only=True)
class Objective:
    name: str
    policy: Policy
    calibration: str
    prevalence: float

    @property
    def metric(self) -> str:
        return self.policy.metric if self.name == "policy" else self.name

    @property
    def sign(self) -> int:
        return METRICS[self.metric].sign

    @property
    def empirical_policy(self) -> Policy:
        """The policy, without a guarantee, that sets the threshold of an objective that needs one."""
        return Policy(self.policy.name, self.policy.value) if self.name == "policy" else Policy()

    def fit_calibrator(self, raw_scores: Scores | None, fitted_prevalence: float) -> Calibrator | None:
        """Fit the calibrator, if any. `fitted_prevalence` is the positives' share of the training weight."""
        if self.calibration == "prior":
            return Calibrator(fitted_prevalence).shift_prior(self.prevalence)
        if self.calibration == "sigmoid" and raw_scores is not None:
            return fit_sigmoid(raw_scores, self.prevalence)
        return None

    def compute_value(self, scores: Scores) -> float:
        """Return the objective value of `scores`, which need no further calibration."""
        if METRICS[self.metric].needs_threshold:
            return self.empirical_policy.compute_objective(scores, self.prevalence)
        return float(METRICS[self.metric].formula(build_operating_point(scores, prevalence=self.prevalence)))

    def compute_from_raw(self, raw_scores: Scores, fitted_prevalence: float) -> float:
        """Return the objective value of `raw_scores`, calibrating them first if that can change the value."""
        if METRICS[self.metric].needs_probabilities or self.empirical_policy.name == "fixed":
            calibrator = self.fit_calibrator(raw_scores, fitted_prevalence)
            if calibrator:
                return self.compute_value(raw_scores.replace_scores(calibrator(raw_scores.scores)))
        return self.compute_value(raw_scores)

    def to_maximized(self, value: float) -> float:
        """Return `value` signed so that higher is better. NaN becomes -inf."""
        return -math.inf if math.isnan(value) else value * self.sign
