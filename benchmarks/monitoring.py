"""Measure the monitor's interval coverage and false alarm rates.

python -m benchmarks.monitoring scores [--count 240] [--first-seed 100] [--positives 10 30 60 150 400]
python -m benchmarks.monitoring drift [--count 30] [--first-seed 100] [--positives 10 30 60 400]
python -m benchmarks.monitoring label-shift --data DATA [--count 84] [--first-seed 100] [--positives 60 400]

`scores` measures the prevalence of an unlabelled batch on simulated scores, with and without drift. `drift` does the
same for saved models. `label-shift` also measures audits and constraints: half of its models are fitted on generated
rows, and half on samples of the public tables in DATA. Batches have 0.25, 1 or 4 times the training prevalence.
"""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.samples import ASSESSMENTS, PREVALENCE, draw_sample, fit_saved_model
from imbal_mlflow.config import FileOptions
from imbal_mlflow.monitoring.assessment import assess_batch
from imbal_mlflow.monitoring.audit_sampling import Strata
from imbal_mlflow.monitoring.estimates import BatchEstimator
from imbal_mlflow.monitoring.labels import UNKNOWN_LABEL
from imbal_mlflow.monitoring.scanner import BatchScanner, ScoredBatch
from imbal_mlflow.monitoring.score_reference import ScoreReference
from imbal_mlflow.runtime.errors import InputError
from imbal_mlflow.runtime.metrics.scores import Scores
from imbal_mlflow.stats.tables import compute_exact_bounds

POLICIES = ("f1", "budget=5%", "max_fpr=3%", "min_recall=0.5", "f1", "budget=5%", "min_precision=0.1")
SEARCH_SETTINGS = {"strategies": ["none", "class_weight"], "trials": 4}
BATCH_PREVALENCES = PREVALENCE * np.array([0.25, 1, 4])
GENERATED_BATCH_ROWS, PUBLIC_BATCH_ROWS = 30_000, 13_000
AUDIT_ROWS = 600
NEGATIVE_SHIFTS = (0, 0.15, 0.3)  # of two features, in standard deviations
# The negatives' shift, the negatives' scale and the positives' shift, in standard deviations of the scores.
SCORE_DRIFTS = {
    "none": (0, 1, 0),
    "negatives +0.15": (0.15, 1, 0),
    "negatives -0.15": (-0.15, 1, 0),
    "negatives x1.05": (0, 1.05, 0),
    "positives -0.15": (0, 1, -0.15),
}
SEPARATIONS = (1.0, 1.5, 2.0, 3.0)  # between the classes' means: ROC-AUCs of 0.76, 0.86, 0.92 and 0.98 if normal
SKEWED_GAMMA_SHAPE = 8
SCORE_ALERT_RATE = 0.05  # of the reference rows
MIN_TRUE_POSITIVES = 1e-9  # prevents division by zero
# The positives form two clusters, so that trees have a nonlinear pattern to learn.
POSITIVE_CLUSTER_MEANS = np.array([[2.2, 1.5, 0, 0, 0, 0], [-1.5, 0, 2.2, 1, 0, 0]])


def generate_table(generator, row_count, prevalence, negative_shift=0.0):
    """Return six features and `y`. `negative_shift` is the negatives' mean in two of the features."""
    labels, clusters = generator.random(row_count) < prevalence, generator.integers(2, size=row_count)
    means = np.where(labels[:, None], POSITIVE_CLUSTER_MEANS[clusters], [0, negative_shift, negative_shift, 0, 0, 0])
    return pd.DataFrame(generator.normal(size=means.shape) + means).add_prefix("x").assign(y=labels)


def prepare_case(data_directory, source, positive_count, seed):
    """Return training rows, study settings, and a function that draws a batch at a prevalence."""
    generator = np.random.default_rng([seed, positive_count, 1])
    if source == "generated":
        table = generate_table(generator, round(positive_count / PREVALENCE), PREVALENCE)
        return table, {}, lambda prevalence: generate_table(generator, GENERATED_BATCH_ROWS, prevalence)
    table, unseen_rows, settings = draw_sample(data_directory, positive_count, "plain", seed // 2)

    def draw_batch(prevalence):
        batch_positive_count = generator.binomial(PUBLIC_BATCH_ROWS, prevalence)
        class_samples = [
            unseen_rows[unseen_rows.y == label].sample(count, random_state=generator)
            for label, count in ((True, batch_positive_count), (False, PUBLIC_BATCH_ROWS - batch_positive_count))
        ]
        return pd.concat(class_samples).sample(frac=1, random_state=generator)

    return table, settings, draw_batch


def check_coverage(interval, true_value):
    """Return 1 if `interval` contains `true_value`, 0 if it does not, and NaN if it is undefined."""
    return np.nan if np.isnan(interval.estimate) else float(interval.low <= true_value <= interval.high)


def compute_uniform_audit_width(labels, flags):
    """Return the width of recall's exact interval from `AUDIT_ROWS` unflagged rows that are sampled uniformly.

    The count of true positives is treated as known. The result is NaN if every row is flagged.
    """
    if flags.all():
        return np.nan
    unflagged_count = np.sum(~flags)
    sample = np.random.default_rng(0).choice(labels[~flags], min(AUDIT_ROWS, unflagged_count), replace=False)
    true_positives = max(labels[flags].sum(), MIN_TRUE_POSITIVES)
    false_negative_bounds = np.array(compute_exact_bounds(sample.mean(), len(sample))) * unflagged_count
    return np.ptp(true_positives / (true_positives + false_negative_bounds))


def measure_unlabelled(result, labels, flags, prevalence):
    """Compare the `BatchEstimates` of an unlabelled batch with the true values. Without an estimate, most are NaN."""
    interval = result.estimates["prevalence"]
    return {
        "misfit": float(not result.mixture.is_good_fit),
        "estimated": float(not interval.reason),
        "prevalence": check_coverage(interval, prevalence),
        "its error": abs(interval.estimate / prevalence - 1),
        "relative width": (interval.high - interval.low) / prevalence,
        "precision": check_coverage(result.estimates["precision"], labels[flags].mean() if flags.any() else np.nan),
        "missed": check_coverage(result.estimates["missed"], labels[~flags].sum()),
    }


def measure_batch(model, rows, prevalence):
    """Compare the monitor's estimates with the true values: without labels, with an audit's, and with all labels."""
    scanner = BatchScanner(model=model, reference=ScoreReference.from_model(model))
    batch, labels = scanner.scan_batch(rows, FileOptions()), rows.y.to_numpy()
    flags = batch.flags
    is_audited = flags.copy()
    if not flags.all():
        is_audited[Strata(batch.scores, flags).sample_rows(AUDIT_ROWS)] = True
    unlabelled, audited, labelled = (
        assess_batch(scanner, replace(batch, labels=np.where(has_label, labels, UNKNOWN_LABEL).astype(np.int8)))
        for has_label in (False, is_audited, True)
    )
    audited_recall = audited.overall.estimates["recall"]
    # A budget or a minimum precision applies only at the model's own prevalence.
    constraint_applies = labelled.constraint is not None and (
        prevalence == PREVALENCE or model.policy.constrained_metric in ("fpr", "recall")
    )
    return {
        **measure_unlabelled(unlabelled.overall, labels, flags, prevalence),
        "breach": float(labelled.constraint_outcome == "broken") if constraint_applies else np.nan,
        "audited breach": float(audited.constraint_outcome == "broken") if constraint_applies else np.nan,
        "audited recall": check_coverage(audited_recall, flags[labels].mean()),
        "audited prevalence": check_coverage(audited.overall.estimates["prevalence"], prevalence),
        "its width": audited_recall.high - audited_recall.low,
        "a uniform sample's": compute_uniform_audit_width(labels, flags),
    }


def simulate_label_shift(data_directory, assessment, positive_count, seed):
    """Fit one model, and return a record for each of `BATCH_PREVALENCES`. An odd `seed` needs no `data_directory`."""
    source = "generated" if seed % 2 else "public"
    table, settings, draw_batch = prepare_case(data_directory, source, positive_count, seed)
    settings |= ASSESSMENTS[assessment] | SEARCH_SETTINGS | {"seed": seed}
    try:
        model = fit_saved_model(table, threshold=POLICIES[seed % len(POLICIES)], **settings)
    except InputError:  # There are too few rows to guarantee that constraint.
        model = fit_saved_model(table, **settings)
    cell = {"assessment": assessment, "positives": positive_count, "table": source}
    return [
        cell | {"at": prevalence} | measure_batch(model, draw_batch(prevalence), prevalence)
        for prevalence in BATCH_PREVALENCES
    ]


def simulate_negative_drift(positive_count, seed):
    """Fit one model, and return a record for each of `NEGATIVE_SHIFTS` and `BATCH_PREVALENCES`."""
    generator = np.random.default_rng([seed, positive_count, 2])
    row_count = round(positive_count / PREVALENCE)
    pool = generate_table(generator, 10 * row_count, PREVALENCE)
    table = pd.concat([pool[pool.y][:positive_count], pool[~pool.y][: row_count - positive_count]])
    table = table.sample(frac=1, random_state=generator, ignore_index=True)
    settings = {"strategies": ["none"], "trials": 2, "keep": list(table.columns.drop("y"))}
    model = fit_saved_model(table, **settings, **ASSESSMENTS["cross_fit"])
    scanner, records = BatchScanner(model=model, reference=ScoreReference.from_model(model)), []
    for shift, prevalence in product(NEGATIVE_SHIFTS, BATCH_PREVALENCES):
        rows = generate_table(generator, GENERATED_BATCH_ROWS, prevalence, shift)
        batch = scanner.scan_batch(rows, FileOptions())
        result = BatchEstimator(batch=batch, reference=scanner.reference).estimate_metrics()
        cell = {"positives": positive_count, "drift": shift, "at": prevalence}
        records.append(cell | measure_unlabelled(result, rows.y.to_numpy(), batch.flags, prevalence))
    return records


def simulate_score_drift(positive_count, seed, drifts=tuple(SCORE_DRIFTS)):
    """Draw one reference of `positive_count` positives, and return a record for a batch with each of `drifts`.

    Consecutive seeds cycle through `BATCH_PREVALENCES`, `SEPARATIONS`, and normal and skewed scores.
    """
    generator = np.random.default_rng([seed, positive_count, 3])
    cases = list(product((False, True), SEPARATIONS, BATCH_PREVALENCES))
    is_skewed, separation, prevalence = cases[seed % len(cases)]

    def draw_scores(labels, negative_shift, negative_scale, positive_shift):
        if is_skewed:
            noise = (
                generator.gamma(SKEWED_GAMMA_SHAPE, size=len(labels)) - SKEWED_GAMMA_SHAPE
            ) / SKEWED_GAMMA_SHAPE**0.5
        else:
            noise = generator.normal(size=len(labels))
        return np.where(labels, noise + separation + positive_shift, noise * negative_scale + negative_shift)

    reference_labels = np.arange(round(positive_count / PREVALENCE)) < positive_count
    reference_scores = Scores(reference_labels, draw_scores(reference_labels, *SCORE_DRIFTS["none"]))
    reference, records = ScoreReference(scores=reference_scores, is_out_of_fold=False), []
    for drift in drifts:
        labels = generator.random(GENERATED_BATCH_ROWS) < prevalence
        scores = draw_scores(labels, *SCORE_DRIFTS[drift])
        batch = ScoredBatch(
            scores=scores,
            labels=np.full(len(labels), UNKNOWN_LABEL),
            threshold=np.quantile(reference_scores.scores, 1 - SCORE_ALERT_RATE),
            steps=reference.quantize_log_odds(scores)[:, None],
        )
        result = BatchEstimator(batch=batch, reference=reference).estimate_metrics()
        cell = {"positives": positive_count, "drift": drift, "separation": separation, "at": prevalence}
        records.append(cell | measure_unlabelled(result, labels, batch.flags, prevalence))
    return records


def run_cases(simulate, cases):
    results = Parallel(-1)(delayed(simulate)(*case) for case in cases)
    return pd.DataFrame([record for records in results for record in records])


def print_unlabelled_summary(table, keys):
    """Print the share of batches with an estimate, and the coverage and median relative width among those."""
    summary = table.groupby(keys).agg(
        misfit=("misfit", "mean"),
        estimated=("estimated", "mean"),
        estimates=("prevalence", "count"),
        prevalence=("prevalence", "mean"),
        relative_width=("relative width", "median"),
        precision=("precision", "mean"),
        missed=("missed", "mean"),
    )
    print(summary.round(3).to_string(), end="\n\n", flush=True)


def main():
    # The default number of seeds, and the default numbers of positives in the training rows.
    defaults = {
        "scores": (240, (10, 30, 60, 150, 400)),
        "drift": (30, (10, 30, 60, 400)),
        "label-shift": (84, (60, 400)),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("simulation", choices=defaults)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--count", type=int)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--positives", type=int, nargs="+")
    arguments = parser.parse_args()
    count, positive_counts = defaults[arguments.simulation]
    positive_counts = arguments.positives or positive_counts
    seeds = range(arguments.first_seed, arguments.first_seed + (arguments.count or count))
    if arguments.simulation == "scores":
        table = run_cases(simulate_score_drift, product(positive_counts, seeds))
        print_unlabelled_summary(table, ["positives", "drift"])
        print_unlabelled_summary(table[table.drift == "none"], ["positives", "separation"])
        print_unlabelled_summary(table, ["separation", "drift"])
    elif arguments.simulation == "drift":
        table = run_cases(simulate_negative_drift, product(positive_counts, seeds))
        print_unlabelled_summary(table, ["positives", "drift"])
    elif arguments.data is None:
        parser.error("label-shift needs --data, the directory of the public tables")
    else:
        table = run_cases(simulate_label_shift, product([arguments.data], ASSESSMENTS, positive_counts, seeds))
        for group_key in (["assessment", "positives"], "table", "at", lambda _: "all"):
            print(table.groupby(group_key).mean(numeric_only=True).round(3).to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
