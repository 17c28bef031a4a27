"""The verdict sentences of a study, a candidate, a scorer and a comparison."""

import math
from collections.abc import Iterable

from ..config import Costs
from ..data.findings import NO_SKILL, Finding
from ..evaluation.skill import REVERSED_SCORES
from ..runtime.metrics.formulas import METRICS, compute_analytic_threshold
from ..stats.comparison import Comparison, Lead
from ..stats.estimates import Estimates, Interval
from ..stats.resolution import estimate_rows_needed
from ..stats.runs import ScoredRun
from .assessment import describe_assessment
from .formatting import (
    choose_case_count,
    describe_compared_metric,
    format_amount,
    format_count,
    format_interval,
    format_metric_name,
    format_number,
    format_percent,
    format_signed,
    format_threshold,
    join_names,
)
from .rebalancing import describe_gains, describe_probabilities, format_gain
lazy from ..study.result import CandidateResult, StudyResult


def describe_study(result: StudyResult) -> list[str]:
    nested_cv = result.nested_cv
    return [
        *_describe_leading_findings(result.findings),
        f"{_describe_winner(result)} {_describe_objective_estimate(result, nested_cv)}",
        *_describe_better_candidate(result),
        *_describe_operating_point(nested_cv.run, nested_cv.evaluation.estimates, result.prevalence),
        *_describe_added_positives(result),
        *_describe_study_calibration(result),
        describe_gains(result.contrasts),
        *describe_probabilities(result),
        describe_assessment(result.metadata),
        *_describe_repeats(result),
    ]


def _describe_leading_findings(findings: Iterable[Finding]) -> list[str]:
    """Return the findings that qualify every figure, and so begin a verdict."""
    return [str(finding) for finding in findings if finding.code in (NO_SKILL, REVERSED_SCORES)]


def _describe_study_calibration(result: StudyResult) -> list[str]:
    evaluation = result.nested_cv.evaluation
    if not (result.metadata.study.prevalence and evaluation.unprojected):
        return []
    rows_label = f"{'representative ' if evaluation.representative else ''}{result.evaluated_on} rows"
    return describe_unprojected_calibration(evaluation.unprojected, evaluation.estimates, result.prevalence, rows_label)


def describe_unprojected_calibration(
    unprojected: Estimates, projected: Estimates, prevalence: float, rows_label: str
) -> list[str]:
    """Describe observed/expected at the rows' own prevalence, beside its projection to `prevalence`.

    A projection fixes the observed rate at `prevalence`, so it cannot show that the rows have another one.
    """
    ratio = unprojected["observed_over_expected"]
    if math.isnan(ratio.estimate):
        return []
    if ratio.low > 1:
        conclusion = "the probabilities are too low for these rows"
    elif ratio.high < 1:
        conclusion = "the probabilities are too high for these rows"
    else:
        conclusion = "the interval includes the ideal of 1"
    return [
        f"On the {rows_label} as they are, observed over expected is {format_interval(ratio)}: {conclusion}. "
        f"Projected, it is {format_interval(projected['observed_over_expected'])}, which holds only where the "
        f"prevalence really is {format_percent(prevalence)}."
    ]


def _find_better_candidate(result: StudyResult) -> CandidateResult | None:
    """Return the candidate with the best validation objective value, or None if none exceeds the winner's."""
    metric = result.metadata.objective.metric
    objective_values = {
        candidate: METRICS[metric].sign * candidate.validation.estimates[metric].estimate
        for candidate in result.candidates
    }
    better = (candidate for candidate, value in objective_values.items() if value > objective_values[result.winner])
    return max(better, key=objective_values.__getitem__, default=None)


def _describe_winner(result: StudyResult) -> str:
    winner = result.winner
    if not winner.validation.scores:
        return f"There are no validation rows to choose by, so the pick is the incumbent, {winner.name}."
    if len(result.candidates) == 1:
        return f"The pick is {winner.name}, the only candidate."
    metric = format_metric_name(result.metadata.objective.metric)
    if _find_better_candidate(result):
        return f"The pick is {winner.name}: of the candidates that may be picked, it has the best validation {metric}."
    return f"The pick is {winner.name}, chosen on validation rows by {metric}."


def _describe_better_candidate(result: StudyResult) -> list[str]:
    """Explain why a candidate with a better validation objective value is not the winner, if there is one."""
    if (better := _find_better_candidate(result)) is None:
        return []
    metric = result.metadata.objective.metric
    better_value = format_number(better.validation.estimates[metric].estimate)
    winner_value = format_number(result.winner.validation.estimates[metric].estimate)
    values = f" ({better_value} against {winner_value})" if better_value != winner_value else ""
    baseline_name = f"{better.family}/none"
    if better.strategy != "none" and any(candidate.name == baseline_name for candidate in result.candidates):
        reason = f"a strategy may be picked only if it is clearly better than {baseline_name}"
    else:
        reason = (
            "the pick is made at the prevalence of the fit and at the policy's plain threshold, where it is not ahead"
        )
    return [f"{better.name} has a better validation {format_metric_name(metric)}{values}, but {reason}."]


def _describe_added_positives(result: StudyResult) -> list[str]:
    if not (added_count := result.metadata.extra_test_positive_count):
        return []
    return [
        f"The test rows hold {added_count:,} added positives, so as they stand they overstate precision. Trust the "
        f"figures that are projected to {format_percent(result.prevalence)}, as these are. They use every positive, "
        "and assume that the added ones are typical."
    ]


def describe_costs(costs: Costs | None) -> str:
    if costs is None:
        return ""
    miss, false_alarm = (
        f"each row's {cost!r}" if isinstance(cost, str) else f"{cost:,g}" for cost in (costs.miss, costs.false_alarm)
    )
    return f"A miss is taken to cost {miss}, and a false alarm {false_alarm}."


def describe_candidate(result: StudyResult, candidate: CandidateResult) -> list[str]:
    reported = result.get_reported_result(candidate)
    prefix = "This is the pick. " if candidate is result.winner else ""
    sentences = [f"{prefix}{_describe_objective_estimate(result, reported)}"]
    if reported is not candidate:
        sentences.append("This run's own test metrics flatter it a little, since it was picked on the same rows.")
    for contrast in result.contrasts:
        if contrast.name != candidate.name:
            continue
        if contrast.is_truncated:
            sentences.append(f"Against {contrast.baseline_name}: not judged, since the time limit cut a fit short.")
            continue
        difference = contrast.difference
        metric = describe_compared_metric(contrast.metric, contrast.matched_metric)
        sentences.append(
            f"Against {contrast.baseline_name}: {difference.verdict}. In {metric} the difference is "
            f"{format_interval(difference, format_signed)}, and by a one-sided bound the gain is at most "
            f"{format_gain(difference.gain_at_most)}."
        )
    return sentences + _describe_operating_point(reported.run, reported.evaluation.estimates, result.prevalence)


def describe_scorer(scorer: ScoredRun, prevalence: float, findings: Iterable[Finding]) -> list[str]:
    estimates = scorer.default_estimates
    return [
        *_describe_leading_findings(findings),
        f"{scorer.name} has an average precision of {format_interval(estimates['average_precision'])} at a "
        f"prevalence of {format_percent(prevalence)}, and a ROC-AUC of {format_interval(estimates['roc_auc'])}.",
        *_describe_operating_point(scorer, estimates, prevalence),
    ]


def describe_comparison(comparison: Comparison) -> list[str]:
    labels = comparison.labels
    sentences = [_describe_lead(comparison, lead) for lead in comparison.leads]
    sentences += [
        f"The lead passes from {labels[change.leader_above]} to {labels[change.leader_below]} as prevalence falls "
        f"below {format_percent(change.prevalence)}."
        for change in comparison.lead_changes
    ]
    if len(comparison.target_groups) > 1:
        events = join_names([group.tested_scorers[0].event_description for group in comparison.target_groups])
        return [f"These runs predict different events: {events}. Only runs of one event are ranked.", *sentences]
    if not sentences:
        return [f"No run has a defined {format_metric_name(comparison.ranking_metric)}."]
    if len(comparison.prevalences) > 1 and len(comparison.tested_scorers) > 1 and not comparison.lead_changes:
        sentences.append("The lead does not change in this range.")
    return sentences


def describe_rows_needed(scorer: ScoredRun, prevalence: float | None, precision: float | None = None) -> str:
    """Quote the precision interval, and say how many more test rows would narrow it, or raise it above `precision`.

    `prevalence` is that of the table beside the sentence, or None if that table is as sampled.
    """
    if precision is None:
        goal = "know precision within about 5 points"
    else:
        goal = f"show a precision of {format_percent(precision)}"
    if math.isnan(scorer.threshold):
        return f"There is no threshold at which to {goal}."
    interval = scorer.measure_metrics(["precision"], prevalence=prevalence)["precision"]
    prefix = f"Precision is {format_interval(interval)}."
    if math.isnan(interval.estimate):
        return prefix
    rows_needed = estimate_rows_needed(
        scorer.test_scores, interval, prevalence=prevalence, threshold=scorer.test_threshold, precision=precision
    )
    if rows_needed.is_ruled_out:
        return f"{prefix} More rows would not help to {goal}, which is above the whole interval."
    if rows_needed.reason:
        return f"{prefix} These rows do not suffice to {goal}, and no row count can be planned: {rows_needed.reason}."
    if not rows_needed.more_positives and not rows_needed.more_negatives:
        return f"{prefix} These rows are enough to {goal}."
    return f"{prefix} To {goal} would take {rows_needed}."


def _describe_objective_estimate(result: StudyResult, candidate: CandidateResult) -> str:
    metric, split = result.metadata.objective.metric, result.evaluated_on
    estimate = format_interval(candidate.evaluation.estimates[metric])
    sentence = f"Its {format_metric_name(metric)} on {split} rows is {estimate}"
    if split != "test":
        return f"{sentence}. There are no test rows, and validation figures flatter a search."
    if candidate.run.test_scores.within_folds and METRICS[metric].is_ranking and result.metadata.outer_fold_count > 1:
        sentence += f", as a mean over the {'periods' if result.metadata.assessment == 'walk_forward' else 'folds'}"
    if candidate not in result.candidates:
        sentence += ", going by what each fold picked for itself"
    return f"{sentence}."


def _describe_operating_point(scorer: ScoredRun, estimates: Estimates, prevalence: float) -> list[str]:
    """Describe the threshold of `scorer`, and the expected alerts, misses and saving at `prevalence`."""
    if math.isnan(scorer.threshold):
        return ["There is no threshold, so alerts cannot be counted."]
    if scorer.flags_nothing:
        return [f"It flags nothing, since no threshold that flags a case meets the policy ({scorer.policy})."]
    case_count = choose_case_count(prevalence)
    positive_count = case_count * prevalence
    alerts = estimates["alert_rate"].scale_by(case_count)
    true_positives = estimates["recall"].scale_by(positive_count)
    false_negatives = Interval(
        estimate=positive_count - true_positives.estimate,
        low=positive_count - true_positives.high,
        high=positive_count - true_positives.low,
    )
    policy_note = "" if scorer.tuning is None or scorer.policy.name == "fixed" else f" ({scorer.policy})"
    if scorer.tuning and scorer.policy.name == "cost":
        policy_note = (
            f" ({scorer.policy}; the analytic threshold, from the mean costs alone, is "
            f"{format_threshold(compute_analytic_threshold(scorer.tuning))})"
        )
    return [
        f"It flags scores from {format_threshold(scorer.threshold)}{policy_note}. Of {case_count:,} cases at a "
        f"prevalence of {format_percent(prevalence)}, expect {format_interval(alerts, format_count)} alerts, "
        f"{format_interval(true_positives, format_count)} of them real, and "
        f"{format_interval(false_negatives, format_count)} missed.",
        *_describe_saving(estimates, case_count),
    ]


def _describe_saving(estimates: Estimates, case_count: int) -> list[str]:
    if "saving" not in estimates:
        return []
    cost, saving = estimates["cost"].scale_by(case_count), estimates["saving"].scale_by(case_count)
    baseline_cost = cost.estimate + saving.estimate
    relative_saving = f", or {format_percent(saving.estimate / baseline_cost)}" if baseline_cost > 0 else ""
    return [
        f"Those cases then cost {format_amount(cost.estimate)}, against {format_amount(baseline_cost)} for flagging "
        f"nothing. The saving is {format_interval(saving, format_amount)}{relative_saving}."
    ]


def _describe_repeats(result: StudyResult) -> list[str]:
    if result.repeats.empty:
        return []
    winner_rows = result.repeats[result.repeats["name"] == result.winner.name]
    average_precisions = result.repeats["headline_average_precision"]
    return [
        f"Over {len(winner_rows)} seeds it was the pick {winner_rows['won'].sum()} times, and the average precision "
        f"of each seed's pick ran from {format_number(average_precisions.min())} to "
        f"{format_number(average_precisions.max())}."
    ]


def _describe_lead(comparison: Comparison, lead: Lead) -> str:
    leader, labels, metric = lead.leader, comparison.labels, comparison.ranking_metric
    estimate = format_interval(leader.measure_metrics([metric], prevalence=lead.prevalence)[metric])
    prefix, metric_name = f"At {format_percent(lead.prevalence)},", format_metric_name(metric)
    if len(comparison.tested_scorers) == 1:
        return f"{prefix} the {metric_name} of {labels[leader]} is {estimate}."
    sentence = f"{prefix} {labels[leader]} leads in {metric_name} with {estimate}"
    if lead.runner_up is None or lead.margin is None:
        return f"{sentence}."
    relation = "it is clearly ahead of" if lead.margin.verdict == "better" else "the rows cannot tell it from"
    pairing_note = "" if leader.has_same_rows(lead.runner_up) else ", unpaired"
    margin = format_interval(lead.margin, format_signed)
    return f"{sentence}; {relation} {labels[lead.runner_up]}: {margin}{pairing_note}."
