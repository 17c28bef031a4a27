"""The rebalancing strategies: their common contract, their limits and their agreement with imbalanced-learn."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTENC, RandomOverSampler
from imblearn.under_sampling import RandomUnderSampler
from support import build_plan, generate_table, raises_error, run_untracked

from imbal_mlflow import InputError
from imbal_mlflow.training.prepared_folds import SharedCache, build_training_fold
from imbal_mlflow.training.strategies.rebalancing import STRATEGIES, SamplingOptions
from imbal_mlflow.training.strategies.smote import generate_smote_rows

ROWS = generate_table().assign(weight=np.arange(1500) % 4 + 1)


def build_fold(rows=ROWS, **settings):
    return build_training_fold(build_plan(rows, weight="weight", **settings).dataset, np.arange(900), seed=0)


def apply_strategy(name, fold, seed=0):
    strategy = STRATEGIES[name]
    params = {"ratio": 0.5} if strategy.takes_ratio else {}
    return strategy(replace(fold, cache=SharedCache()), SamplingOptions(seed), **params)


def list_arrays(sample):
    return [sample.row_counts, sample.weight_factors, *(vars(sample.synthetic).values() if sample.synthetic else ())]


@pytest.mark.parametrize("name", STRATEGIES)
def test_strategy_contract(name):
    fold = build_fold()
    original_arrays = [fold.matrix.copy(), fold.labels.copy(), fold.weights.copy()]
    sample = apply_strategy(name, fold)
    np.testing.assert_equal([fold.matrix, fold.labels, fold.weights], original_arrays)

    # The same seed gives the same sample, for any values of the rows that are not in the training fold.
    masked_matrix = np.full_like(fold.matrix, 7)
    masked_matrix[fold.index] = fold.get_encoded_rows()
    masked_sample = apply_strategy(name, replace(fold, matrix=masked_matrix))
    np.testing.assert_equal(list_arrays(masked_sample), list_arrays(sample))

    weights = sample.row_counts * sample.weight_factors
    synthetic_labels = sample.synthetic.labels if sample.synthetic else np.empty(0, bool)
    positive_weight = weights[fold.labels].sum() + synthetic_labels.sum()
    negative_weight = weights[~fold.labels].sum() + (~synthetic_labels).sum()
    expected_ratio = 0.5 if STRATEGIES[name].takes_ratio else fold.positive_count / fold.negative_count
    assert positive_weight / negative_weight == pytest.approx(expected_ratio, abs=0.005)

    with raises_error(InputError, "single_class_training_fold", "0 positives"):
        apply_strategy(name, replace(fold, labels=np.zeros_like(fold.labels)))


def test_searched_ratio_exceeds_the_data_ratio():
    rebalanced = run_untracked(generate_table(prevalence=0.22), families=["logistic"], trials=6).candidates[1:]
    assert min(trial.params["strategy.ratio"] for candidate in rebalanced for trial in candidate.trials) > 0.22 / 0.78


def test_fixed_ratio_below_the_data_ratio_is_rejected():
    with raises_error(InputError, "invalid_ratio", "smote", "0.1"):
        build_plan(generate_table(prevalence=0.22), strategies={"smote": {"params": {"ratio": 0.1}}})


@pytest.mark.parametrize(
    ("name", "sampler_type"), [("random_over", RandomOverSampler), ("random_under", RandomUnderSampler)]
)
def test_random_samplers_match_imbalanced_learn(name, sampler_type):
    fold, oracle = build_fold(), sampler_type(sampling_strategy=0.5, random_state=3)
    oracle.fit_resample(fold.get_encoded_rows(), fold.labels.astype(int))
    expected = np.bincount(oracle.sample_indices_, minlength=len(fold.labels))
    np.testing.assert_array_equal(apply_strategy(name, fold, seed=3).row_counts, expected)


def test_smote_is_skipped_below_k_positives():
    table = generate_table(2000)
    rows = pd.concat([table[table.outcome == "ok"][:500], table[table.outcome == "fraud"][:8]])
    result = run_untracked(rows, families=["logistic"])
    assert "6 positives" in result.skipped["logistic/smote"]
    assert "has 4" in result.skipped["logistic/smote"]
    assert len(result.candidates) == 4


@pytest.mark.parametrize("drop", [[], ["amount", "visits", "level"]], ids=["mixed", "categorical"])
def test_smote_does_not_interpolate_category_codes_or_weights(drop):
    fold = build_fold(drop=drop)
    synthetic = apply_strategy("smote", fold).synthetic
    assert len(synthetic.labels) > 0
    assert set(synthetic.encoded[:, -1]) <= set(fold.get_encoded_rows(fold.labels)[:, -1])
    assert set(synthetic.weights) <= set(fold.weights[fold.labels])


def test_smote_is_invariant_to_column_scale():
    original_visits, scaled_visits = (
        apply_strategy("smote", build_fold(ROWS.assign(amount=ROWS.amount * scale))).synthetic.encoded[:, 1]
        for scale in (1, 1024)
    )
    np.testing.assert_allclose(original_visits, scaled_visits, rtol=1e-4)
    assert (original_visits % 1).any(), "interpolated values of the integer column `visits` must not be truncated"


def test_smote_nc_matches_the_marginal_distributions_of_imbalanced_learn():
    fold = build_fold(drop=["level"])

    def build_matrix(encoded):
        return np.hstack([fold.design.scale_numbers(encoded), fold.design.get_codes(encoded)])

    matrix = build_matrix(fold.get_encoded_rows())
    oracle = SMOTENC([2], sampling_strategy={1: 40_000}, random_state=0)
    expected = pd.DataFrame(oracle.fit_resample(matrix, fold.labels.astype(int))[0][len(matrix) :].astype(float))
    actual = pd.DataFrame(build_matrix(generate_smote_rows(fold, 40_000, 5, seed=0).encoded))
    np.testing.assert_allclose(actual[[0, 1]].describe()[1:], expected[[0, 1]].describe()[1:], atol=0.03)
    actual_shares, expected_shares = (np.bincount(rows[2].astype(int)) / len(rows) for rows in (actual, expected))
    np.testing.assert_allclose(actual_shares, expected_shares, atol=0.03)
