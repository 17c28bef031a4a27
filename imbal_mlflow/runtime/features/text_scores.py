"""One score for each text column, from a logistic regression on the TF-IDF of its hashed character n-grams."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse

# Only `fit` uses these, so a served model never imports them.
lazy from sklearn.linear_model import LogisticRegression
lazy from sklearn.preprocessing import normalize

from ..metrics.scores import Array
from ..schema.parsed_rows import ParsedRows
from ..schema.table_schema import Schema
from .base import FEATURE_BLOCKS, Feature, FeatureBlock
from .encoding_fold import EncodingFold

CROSS_FIT_SPLITS = 4
MAX_ROWS_PER_CLASS = 10_000
INVERSE_REGULARIZATION, SOLVER_TOLERANCE = 30.0, 1e-2
MIN_SQUARED_NORM = 1e-12  # gives a text without n-grams the score 0


@dataclass(frozen=True, eq=False)
class TextScorer:
    """The fitted regression of one column, without its intercept."""

    idf: Array
    coefficients: Array

    def score_texts(self, ngrams: sparse.csr_array) -> Array:
        return ngrams @ (self.idf * self.coefficients) / np.sqrt(np.maximum(ngrams @ self.idf**2, MIN_SQUARED_NORM))


@FEATURE_BLOCKS.register
@dataclass(frozen=True, eq=False)
class TextScoreBlock(FeatureBlock):
    kind = "text_scores"
    order = 20

    scorers: list[TextScorer]

    @classmethod
    def list_features(cls, schema: Schema) -> list[Feature]:
        return [Feature(name=f"{column.name} (text score)", sources=[column.name]) for column in schema.texts]

    @classmethod
    def fit(cls, schema: Schema, fold: EncodingFold) -> Self:
        return cls(schema, [_fit_scorer(ngrams, fold, np.arange(len(fold.index))) for ngrams in fold.rows.texts])

    def transform(self, rows: ParsedRows) -> Array:
        pairs = zip(self.scorers, rows.texts, strict=True)
        return np.column_stack([scorer.score_texts(ngrams) for scorer, ngrams in pairs])

    def cross_fit(self, fold: EncodingFold) -> Iterator[tuple[Array, Array]]:
        for fitted, held_out in fold.iter_splits(CROSS_FIT_SPLITS):
            scores = [
                _fit_scorer(ngrams, fold, fitted).score_texts(ngrams[fold.index[held_out]])
                for ngrams in fold.rows.texts
            ]
            yield held_out, np.column_stack(scores)

    def save(self, stem: Path) -> None:
        arrays: dict[str, Any] = {}
        for index, scorer in enumerate(self.scorers):
            arrays[f"text_scores.{index}.idf"] = scorer.idf
            arrays[f"text_scores.{index}.coefficients"] = scorer.coefficients
        np.savez(stem.with_suffix(".npz"), **arrays)

    @classmethod
    def load(cls, stem: Path, schema: Schema) -> Self:
        with np.load(stem.with_suffix(".npz")) as stored:
            scorers = [
                TextScorer(stored[f"text_scores.{index}.idf"], stored[f"text_scores.{index}.coefficients"])
                for index in range(len(schema.texts))
            ]
        return cls(schema, scorers)


def _fit_scorer(ngrams: sparse.csr_array, fold: EncodingFold, positions: Array) -> TextScorer:
    """Fit on the fold's rows at `positions`. `ngrams` has a row for each of `fold.rows`."""
    generator, ngram_count = np.random.default_rng(fold.seed), ngrams.shape[1]
    by_class = [generator.permutation(positions[fold.labels[positions] == label]) for label in (False, True)]
    if not all(map(len, by_class)):
        return TextScorer(np.ones(ngram_count, np.float32), np.zeros(ngram_count, np.float32))
    sampled = np.concatenate([class_positions[:MAX_ROWS_PER_CLASS] for class_positions in by_class])
    sample = ngrams[fold.index[sampled]]
    document_counts = np.bincount(sample.indices, minlength=ngram_count)
    idf = (1 + np.log((1 + len(sampled)) / (1 + document_counts))).astype(np.float32)
    tf_idf = sparse.csr_matrix(
        (idf[sample.indices], sample.indices.astype(np.int32), sample.indptr.astype(np.int32)), sample.shape
    )
    # liblinear's primal solver draws no random numbers, so concurrent fits cannot affect each other.
    model = LogisticRegression(C=INVERSE_REGULARIZATION, solver="liblinear", tol=SOLVER_TOLERANCE)
    model.fit(normalize(tf_idf, copy=False), fold.labels[sampled], fold.weights[sampled])
    return TextScorer(idf, model.coef_[0].astype(np.float32))
