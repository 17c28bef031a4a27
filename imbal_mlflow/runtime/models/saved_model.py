"""A candidate as it is saved and served: schema, encoders, members, calibrator, threshold and decision rule."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..decision.policies import Policy
from ..decision.rules import DecisionRule, RuleInputs
from ..errors import InputError
from ..features.encoder import EncodedRows, Encoder, iter_encoded_chunks
from ..metrics.scores import Array, Scores
from ..schema.cells import describe_first_row, to_pandas
from ..schema.columns import Column, DateColumn
from ..schema.parsed_rows import ParsedRows
from ..schema.roles import Roles
from ..schema.table_schema import Schema
from .calibration import Calibrator, to_probability
from .members.base import WeightedMember
from .reasons import compute_column_contributions, format_reasons
from .storage import write_model

MAX_REASONS = 50


@dataclass(frozen=True, eq=False, kw_only=True)
class SavedModel:
    encoders: Sequence[Encoder]  # one for each training fold
    members: Sequence[WeightedMember]
    calibrator: Calibrator | None
    threshold: float
    policy: Policy
    tuning: Scores | None  # raw scores of the rows that set the threshold, from which it can be tuned again
    target: str
    positive: str
    roles: Roles = field(default_factory=Roles)
    labels: Sequence[str] = ()  # the key of each label that training saw
    _shifted_cache: dict[float, SavedModel] = field(default_factory=dict, init=False, repr=False)

    @property
    def schema(self) -> Schema:
        return self.encoders[0].schema

    @property
    def decision_rule(self) -> DecisionRule:
        return self.policy.decision_rule

    @property
    def input_columns(self) -> list[Column]:
        """The features, and the time column if only the decision rule reads it."""
        time = self.roles.time
        if time and self.decision_rule.needs_times and time.name not in self.schema.names:
            return [*self.schema.columns, time]
        return self.schema.columns

    @property
    def input_names(self) -> list[str]:
        return [column.name for column in self.input_columns]

    @property
    def total_weight(self) -> float:
        return sum(entry.weight for entry in self.members)

    def list_requirements(self) -> list[str]:
        """Return the distributions that the members need."""
        return list(dict.fromkeys(name for entry in self.members for name in entry.member.list_requirements()))

    def predict_raw_scores(self, rows: ParsedRows) -> Array:
        return predict_raw_scores([self], rows)[0]

    def predict_log_odds_by_fold(self, rows: ParsedRows) -> tuple[Array, Array]:
        """Return the model's raw log-odds, and those of each training fold's members alone."""
        sums = np.empty((len(self.encoders), len(rows)))
        for row_slice, encoder_index, encoded in iter_encoded_chunks(self.encoders, rows):
            sums[encoder_index, row_slice] = _sum_log_odds(encoded, encoder_index, self)
        weights = np.bincount([entry.encoder_index for entry in self.members], [entry.weight for entry in self.members])
        return sums.sum(axis=0) / self.total_weight, sums / weights[:, None]

    def calibrate_scores(self, raw: Array) -> Array:
        return raw if self.calibrator is None else self.calibrator(raw)

    def calibrate_tuning_scores(self) -> Scores | None:
        return None if self.tuning is None else self.tuning.replace_scores(self.calibrate_scores(self.tuning.scores))

    def tune_threshold(self, prevalence: float) -> SavedModel:
        """Return this model with the threshold that its policy chooses at `prevalence`."""
        if (scores := self.calibrate_tuning_scores()) is None:
            return replace(self, threshold=self.policy.value if self.policy.name == "fixed" else math.nan)
        return replace(self, threshold=self.policy.choose_threshold(scores, prevalence))

    def shift_prior(self, prevalence: float) -> SavedModel:
        """Return this model for a population with another `prevalence`, under label shift."""
        if self.calibrator is None:
            raise InputError(
                f"This model was saved without calibration, so it cannot be shifted to prevalence={prevalence}. "
                "Run the study with `calibration: sigmoid`, or pass a threshold.",
                code="uncalibrated_model",
            )
        if (shifted := self._shifted_cache.get(prevalence)) is None:
            shifted = replace(self, calibrator=self.calibrator.shift_prior(prevalence)).tune_threshold(prevalence)
            # A server gets the same prevalence in request after request, so one entry is cached.
            self._shifted_cache.clear()
            self._shifted_cache[prevalence] = shifted
        return shifted

    def apply_overrides(self, *, prevalence: float | None = None, threshold: float | None = None) -> SavedModel:
        """Return this model, shifted to `prevalence` and with `threshold` in place of its own."""
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(
                f"threshold must be a probability between 0 and 1, got {threshold:g}.", code="threshold_out_of_range"
            )
        model = self if prevalence is None else self.shift_prior(prevalence)
        return model if threshold is None else replace(model, threshold=threshold)

    def read_rule_inputs(self, table: pd.DataFrame, rows: ParsedRows, scores: Array) -> RuleInputs:
        """Return what the decision rule needs of `table`, whose parsed `rows` got `scores`."""
        times = np.broadcast_to(np.nan, len(table))
        if self.decision_rule.needs_times:
            assert self.roles.time is not None
            time_column, cells = self.roles.time, self.schema.get_cells(table, self.roles.time.name)
            if isinstance(time_column, DateColumn):
                times = time_column.parse_local_seconds(cells, requires_training_zone=True)
            else:
                times = time_column.parse_cells(cells)
            if (is_empty := np.isnan(times)).any():
                raise InputError(
                    f"The time column {cells.name!r} is empty in {describe_first_row(cells, is_empty)}, and the "
                    f"model's {self.decision_rule.describe_limit()} requires it. Fill in the missing times.",
                    code="missing_time",
                )
        return RuleInputs(priorities=self.compute_priorities(rows, scores), times=times)

    def compute_priorities(self, rows: ParsedRows, scores: Array) -> Array:
        """Return the expected saving of flagging each row, or without costs its score. A missing cost counts as 0."""
        if not self.roles.costs or self.decision_rule.is_rowwise:
            return scores
        miss, false_alarm = (
            np.nan_to_num(rows.numbers[:, self.schema.number_names.index(cost)]) if isinstance(cost, str) else cost
            for cost in (self.roles.costs["miss"], self.roles.costs["false_alarm"])
        )
        return scores * miss - (1 - scores) * false_alarm

    def predict(
        self,
        table: pd.DataFrame,
        *,
        prevalence: float | None = None,
        threshold: float | None = None,
        reasons: int = 0,
        flagged_only: bool = False,
    ) -> pd.DataFrame:
        """Return each row's `probability` and `flag`, and `reasons` for every row or with `flagged_only` for alerts."""
        model = self.apply_overrides(prevalence=prevalence, threshold=threshold)
        output, alert_inputs = model.predict_at_threshold(to_pandas(table), reasons=reasons, flagged_only=flagged_only)
        if alert_inputs is None:
            return output
        return clear_flags(output, model.find_suppressed_alerts(alert_inputs), flagged_only=flagged_only)

    def predict_at_threshold(
        self, table: pd.DataFrame, *, reasons: int = 0, flagged_only: bool = False
    ) -> tuple[pd.DataFrame, RuleInputs | None]:
        """Return the output before the decision rule, and the rule's inputs for the flagged rows.

        The inputs are None if the flags are final. Both results depend on no other row, so a batch can be chunked.
        """
        if not 0 <= reasons <= MAX_REASONS:
            raise InputError(
                f"reasons must be between 0 and {MAX_REASONS}, got {reasons}.", code="reasons_out_of_range"
            )
        rows = self.schema.parse_table(table)
        scores = self.calibrate_scores(self.predict_raw_scores(rows))
        flags = scores >= self.threshold
        has_threshold = not math.isnan(self.threshold)  # A study without validation rows tunes none.
        output = pd.DataFrame(
            {"probability": scores, "flag": flags if has_threshold else pd.array([None] * len(table), "boolean")},
            index=table.index,
        )
        if reasons:
            explained = np.flatnonzero(flags) if flagged_only else np.arange(len(table))
            contributions = compute_column_contributions(self.encoders, self.members, rows.select_rows(explained))
            reason_columns = format_reasons(contributions[:, :-1], self.schema.names, table, explained, reasons)
            output = output.assign(**reason_columns)
        if self.decision_rule.is_rowwise or not has_threshold:
            return output, None
        return output, self.read_rule_inputs(table, rows, scores).select_rows(flags)

    def find_suppressed_alerts(self, alert_inputs: RuleInputs) -> Array:
        """Return which of a whole batch's rows above the threshold the decision rule suppresses."""
        return self.decision_rule.find_suppressed(alert_inputs, np.ones(len(alert_inputs.priorities), bool))

    def compute_contributions(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return each column's share of each row's calibrated log-odds, and the baseline in a last column."""
        contributions = compute_column_contributions(self.encoders, self.members, self.schema.parse_table(table))
        if self.calibrator:
            contributions *= self.calibrator.slope
            contributions[:, -1] += self.calibrator.intercept
        return pd.DataFrame(contributions, table.index, [*self.schema.names, "(baseline)"])

    def save(self, directory: Path) -> None:
        """Write the stored format. Later releases call this on the code that a model carries, so it keeps its name."""
        write_model(self, directory)


def clear_flags(output: pd.DataFrame, suppressed: Array, *, flagged_only: bool) -> pd.DataFrame:
    """Unflag in place the alerts of `output` that `suppressed` marks. It has one value for each flagged row."""
    positions = np.flatnonzero(output["flag"])[suppressed]
    flag_column = output.columns.get_loc("flag")
    output.iloc[positions, flag_column] = False
    if flagged_only:
        output.iloc[positions, flag_column + 1 :] = None  # the reasons
    return output


def predict_raw_scores(
    models: Sequence[SavedModel], rows: ParsedRows, map_models: Callable[..., Any] = map
) -> list[Array]:
    """Return the uncalibrated scores of `models`, which share their encoders, so that rows are encoded only once."""
    sums = np.zeros((len(models), len(rows)))
    for row_slice, encoder_index, encoded in iter_encoded_chunks(models[0].encoders, rows):
        sums[:, row_slice] += list(map_models(partial(_sum_log_odds, encoded, encoder_index), models))
    return [to_probability(total / model.total_weight) for total, model in zip(sums, models, strict=True)]


def _sum_log_odds(rows: EncodedRows, encoder_index: int, model: SavedModel) -> Array:
    """Return the weighted sum of the log-odds of the members that take that encoder's matrix."""
    entries = [entry for entry in model.members if entry.encoder_index == encoder_index]
    return np.sum([entry.weight * entry.member.predict_log_odds(rows) for entry in entries], axis=0)
