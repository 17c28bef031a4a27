"""The features that a training fold fits for high-cardinality categories, dates, text and skewed numbers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.feature_extraction.text import CountVectorizer
from support import SINGLE_CANDIDATE, build_plan, generate_table, run_untracked

from imbal_mlflow.runtime.features.encoder import list_features
from imbal_mlflow.runtime.schema.parsed_rows import hash_character_ngrams
from imbal_mlflow.training.prepared_folds import build_training_fold


def list_feature_names(schema):
    return [feature.name for feature in list_features(schema)]


def generate_noise_columns(row_count):
    generator = np.random.default_rng(0)
    vocabulary = np.array(["".join(generator.choice(list("abcdefghij"), 5)) for _ in range(800)])
    return {
        "shop": np.char.add("v", generator.integers(5000, size=row_count).astype(str)),
        "note": [" ".join(words) for words in generator.choice(vocabulary, (row_count, 5))],
    }


def build_labelled_table(columns, log_odds):
    return pd.DataFrame(columns).assign(outcome=np.random.default_rng(9).random(len(log_odds)) < expit(log_odds))


def compute_test_aucs(rows, **settings):
    """Return the test ROC-AUC of each default family without rebalancing, by candidate name."""
    result = run_untracked(rows, **SINGLE_CANDIDATE | {"families": None} | settings)
    return {candidate.name: candidate.test.estimates["roc_auc"].estimate for candidate in result.candidates}


@pytest.mark.parametrize(
    ("settings", "flipped_rows", "unchanged_rows"),
    [
        ({"drop": ["person"]}, slice(600, 601), slice(600, 601)),
        ({"group": "person"}, slice(600, 603), slice(600, 603)),
        ({"time": "t"}, slice(600, 900), slice(601)),
        ({"group": "person", "time": "t"}, slice(600, 900), slice(603)),
    ],
    ids=["row", "group", "time", "group_and_time"],
)
def test_row_encoding_excludes_labels_of_the_row_its_group_and_later_rows(settings, flipped_rows, unchanged_rows):
    rows = generate_table(900).assign(
        **generate_noise_columns(900) | {"shop": np.arange(900) % 40}, person=np.arange(900) // 3, t=range(900)
    )
    dataset = build_plan(rows, categorical=["shop"], **settings).dataset
    labels = dataset.rows.labels.copy()
    labels[flipped_rows] = ~labels[flipped_rows]
    relabelled = replace(dataset, rows=replace(dataset.rows, labels=labels))
    before = build_training_fold(dataset, np.arange(900), seed=0).matrix
    after = build_training_fold(relabelled, np.arange(900), seed=0).matrix
    np.testing.assert_array_equal(before[unchanged_rows], after[unchanged_rows])
    for name in ("shop (target encoding)", "note (text score)"):
        column_index = list_feature_names(dataset.schema).index(name)
        assert (before[:, column_index] != after[:, column_index]).any()


def test_target_encoding_is_the_log_smoothed_lift_and_log_count():
    rows = generate_table(900).assign(
        shop=np.char.add("s", (np.arange(900) % 30).astype(str)), w=1 + np.arange(900) % 4
    )
    dataset = build_plan(rows, weight="w").dataset
    matrix = build_training_fold(dataset, np.arange(800), seed=0).matrix
    column_index = list_feature_names(dataset.schema).index("shop (target encoding)")
    training_rows = rows[:800].assign(w=rows.w[:800] / rows.w[:800].mean(), y=rows.outcome == "fraud")
    shop_rows = training_rows[training_rows.shop == rows.shop[850]]
    prevalence = np.average(training_rows.y, weights=training_rows.w)
    lift = (shop_rows.w @ shop_rows.y + 0.5) / (shop_rows.w.sum() * prevalence + 0.5)
    expected = [np.log(lift), np.log1p(len(shop_rows))]
    assert list(matrix[850, column_index : column_index + 2]) == pytest.approx(expected, abs=2e-3)


def test_hashed_ngrams_have_the_gram_matrix_of_count_vectorizer():
    texts = ["free prize now", "see you at noon", "free now"]
    actual = hash_character_ngrams([*texts, ""])[:3]
    vectorizer = CountVectorizer(analyzer="char", ngram_range=(2, 4), binary=True)
    expected = vectorizer.fit_transform(f" {text} " for text in texts)
    np.testing.assert_array_equal((actual @ actual.T).toarray(), (expected @ expected.T).toarray())


def test_categories_category_pairs_date_differences_and_text_are_predictive():
    generator, row_count = np.random.default_rng(0), 5000
    merchant = generator.integers(250, size=row_count)
    first, second = generator.integers(22, size=(2, row_count))
    delay_days = generator.integers(30, size=row_count)
    booked = pd.Timestamp("2023-01-01") + pd.to_timedelta(generator.integers(700 * 24, size=row_count), "h")
    seen = booked + pd.to_timedelta(delay_days, "D")
    is_urgent = generator.random(row_count) < 0.3
    notes = np.char.add(np.where(is_urgent, "URGENT! ", "Hello. "), generate_noise_columns(row_count)["note"])
    for columns, log_odds in (
        ({"merchant": np.char.add("m", merchant.astype(str))}, 1.5 * generator.normal(size=250)[merchant]),
        (
            {"a": np.char.add("a", first.astype(str)), "b": np.char.add("b", second.astype(str))},
            1.5 * generator.choice([-1, 1], (22, 22))[first, second],
        ),
        ({"booked": booked.astype(str), "seen": seen.astype(str)}, (delay_days - 15) / 6),
        ({"note": notes}, np.where(is_urgent, 2, -1)),
    ):
        aucs = compute_test_aucs(build_labelled_table(columns, log_odds - 2), keep=list(columns))
        assert min(aucs.values()) > 0.68, list(columns)


def test_time_column_gives_only_periodic_features():
    times = pd.date_range("2024-01-01", periods=3000, freq="13min")
    rows = build_labelled_table({"time": times, "x": np.arange(3000) % 7}, np.where(times.hour < 6, 0, -3))
    assert list_feature_names(build_plan(rows, time="time").dataset.schema) == ["x", "time (hour)", "time (weekday)"]
    assert compute_test_aucs(rows, time="time")["xgboost/none"] > 0.75


def test_noise_columns_neither_degrade_nor_inflate_any_candidate():
    rows, noise = generate_table(6000), generate_noise_columns(6000)
    candidate_lists = [
        run_untracked(table, trials=1, split={"test": 0.5, "folds": 2}).candidates
        for table in (rows, rows.assign(**noise), rows[["outcome"]].assign(**noise))
    ]
    assert len(candidate_lists[0]) == 10
    for without_noise, with_noise, only_noise in zip(*candidate_lists, strict=True):
        baseline = without_noise.test.estimates["average_precision"].estimate
        assert baseline - with_noise.test.estimates["average_precision"].estimate < 0.03, with_noise.name
        for evaluation in (only_noise.validation, only_noise.test):
            assert evaluation.estimates["roc_auc"].estimate == pytest.approx(0.5, abs=0.06), only_noise.name


def test_logistic_regression_is_robust_to_outliers():
    rows = generate_table(3000)[["amount", "outcome"]]
    with_outliers = rows.assign(amount=rows.amount.mask(rows.index % 100 == 0, 1e6))
    assert compute_test_aucs(with_outliers)["logistic/none"] > compute_test_aucs(rows)["logistic/none"] - 0.03


def test_saved_model_stores_no_rare_category_or_text(tmp_path):
    columns = generate_noise_columns(1500)
    columns["shop"] = np.where(np.arange(1500) % 3, np.char.add("zebra", columns["shop"]), "common")
    run_untracked(generate_table().assign(**columns), **SINGLE_CANDIDATE).winner.model.save(tmp_path)
    # Removing null bytes makes NumPy's UTF-32 strings searchable.
    content = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()).replace(b"\0", b"")
    assert b"common" in content
    assert b"zebra" not in content
    assert columns["note"][0].split()[0].encode() not in content
    assert not list(tmp_path.rglob("*.pkl"))


def test_xgboost_gets_the_predictive_ratio_as_a_feature():
    generator = np.random.default_rng(0)
    columns = dict(zip(("debt", "assets", "noise"), np.exp(3 * generator.normal(size=(3, 3000))), strict=True))
    rows = pd.DataFrame(columns).assign(outcome=np.abs(np.log(columns["debt"] / columns["assets"])) < 0.3)
    winner = run_untracked(rows, **SINGLE_CANDIDATE | {"families": ["xgboost"]}).winner
    assert winner.model.members
    for entry in winner.model.members:
        assert entry.member.combinations[0] in ((0, "/", 1), (1, "/", 0))
    assert winner.test.estimates["average_precision"].estimate > 0.95
