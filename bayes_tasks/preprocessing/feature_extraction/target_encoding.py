"""Hierarchical target encoding: an effect for each code, shrunk as cross-validation prefers.

Levels are fitted in sequence, such as a prefix and then the whole code. A token's effect on a class
is log(observed / expected), after the same pseudo-count is added to both.

A weight set is fitted without one fold, or, for the last set, on all rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayes_tasks.core.arrays import Floats, Hashes, Ints
from bayes_tasks.core.jit import kernel
from bayes_tasks.parsing.parsed_column import ParsedColumn
from bayes_tasks.preprocessing.column_profile import sum_rows_by_index
from bayes_tasks.preprocessing.feature_extraction.cross_validation import (
    FittedEncoding,
    FoldedLabels,
    LogLossGain,
)
from bayes_tasks.preprocessing.feature_extraction.lexicon import (
    ENCODING_FOLD_COUNT,
    Lexicon,
    TokenWeights,
)
from bayes_tasks.preprocessing.feature_extraction.tokenizer import hash_code_tokens

PSEUDO_COUNTS = 2.0 ** np.arange(13, -2, -1)
# The stops of the slices `code[:stop]`, from coarse to fine. Negative ones suit variable lengths.
PREFIX_STOPS = (1, 2, 3, -3, -2, -1)
# A prefix level is kept if it raises the total gain by this many of its standard errors.
MIN_PREFIX_STANDARD_ERRORS = 0.25
# The weight of the class priors in the class distribution of a token's pseudo-count.
_PRIOR_WEIGHT = 1e-3


@dataclass(frozen=True)
class EncodingLevel:
    """The fitted effects of one level of tokens.

    Attributes:
        prior_statistics: The statistics before this level.
        tokens: The distinct tokens, sorted.
        token_indices: The index in `tokens` of each distinct value of the column.
        ratios: Observed over expected rows after shrinkage, shape (tokens, sets, classes).
    """

    prior_statistics: CodeStatistics
    tokens: Hashes
    token_indices: Ints
    ratios: Floats
    gain: LogLossGain

    @cached_property
    def posterior_statistics(self) -> CodeStatistics:
        """The statistics with this level's effects applied, on which the next level is fitted."""
        products = self.prior_statistics.probabilities * self.ratios[self.token_indices]
        probabilities = products / np.einsum("vsc->vs", products)[..., None]
        return replace(self.prior_statistics, probabilities=probabilities)


@dataclass(frozen=True)
class CodeStatistics:
    """The class counts of a column's distinct values, and the predictions of the levels so far.

    Attributes:
        fold_counts: The rows in each fold, shape (values, folds, classes).
        training_counts: The rows that each set is fitted on, shape (values, sets, classes).
        probabilities: The predicted class probabilities, shape (values, sets, classes).
    """

    folded_labels: FoldedLabels
    fold_counts: Floats
    training_counts: Floats
    probabilities: Floats

    @classmethod
    def from_values(cls, values: ParsedColumn, folded_labels: FoldedLabels) -> Self:
        """Return the statistics of the factorised `values` before any level is fitted."""
        assert values.index is not None
        fold_counts = folded_labels.count_by_value(values.index, len(values.values))
        total_counts = np.einsum("vfc->vc", fold_counts)[:, None]
        training_counts = np.concatenate([total_counts - fold_counts, total_counts], axis=1).clip(0)
        # The priors are those of the rows with a value. A missing indicator covers the difference.
        class_priors = training_counts.sum(axis=0) + 0.5
        class_priors /= class_priors.sum(axis=1, keepdims=True)
        probabilities = np.tile(class_priors, (len(fold_counts), 1, 1))
        return cls(folded_labels, fold_counts, training_counts, probabilities)

    def fit_level(self, tokens: Hashes) -> EncodingLevel:
        """Fit the effects of `tokens`, one for each distinct value, with the best pseudo-count."""
        distinct_tokens, token_indices = np.unique(tokens, return_inverse=True)
        sums = np.zeros((3, len(distinct_tokens), *self.training_counts.shape[1:]))
        class_priors = self.folded_labels.class_priors
        _sum_by_token(self.training_counts, self.probabilities, token_indices, class_priors, sums)
        entries = np.flatnonzero(self.fold_counts)
        entry_weights = self.fold_counts.take(entries)

        best_gain = LogLossGain(-np.inf)
        best_pseudo_count = PSEUDO_COUNTS[0]
        for pseudo_count in PSEUDO_COUNTS:
            lifts = _compute_lifts(entries, self.probabilities, token_indices, sums, pseudo_count)
            gain = LogLossGain.from_row_gains(np.log(lifts), entry_weights)
            if gain.total < best_gain.total:
                break
            best_gain = gain
            best_pseudo_count = pseudo_count

        observed, expected, pseudo_distribution = sums
        added = best_pseudo_count * pseudo_distribution
        ratios = (observed + added) / (expected + added)
        return EncodingLevel(self, distinct_tokens, token_indices, ratios, best_gain)


def fit_code_encoding(
    values: ParsedColumn, statistics: CodeStatistics, with_prefixes: bool
) -> FittedEncoding:
    """Fit the effects of the codes in `values`, beyond what `statistics` already predicts.

    Args:
        with_prefixes: Whether to add a level for each prefix length that raises the gain.
    """
    folded_labels = statistics.folded_labels
    code_tokens = hash_code_tokens(values, None)
    code_level = statistics.fit_level(code_tokens)
    prefix_levels = {}
    for stop in PREFIX_STOPS if with_prefixes else ():
        level = statistics.fit_level(hash_code_tokens(values, stop))
        is_coarser = len(level.tokens) <= len(code_level.tokens) / 2
        if not (is_coarser and folded_labels.is_significant(level.gain)):
            continue
        residual_level = level.posterior_statistics.fit_level(code_tokens)
        # A prefix always gains something from its codes. It must add to what they gain alone.
        margin = MIN_PREFIX_STANDARD_ERRORS * level.gain.standard_error
        if level.gain.total + residual_level.gain.total > code_level.gain.total + margin:
            prefix_levels[stop] = level
            statistics = level.posterior_statistics
            code_level = residual_level

    levels = [*prefix_levels.values(), code_level]
    tokens = np.concatenate([level.tokens for level in levels])
    scores = folded_labels.to_scores(np.log(np.concatenate([level.ratios for level in levels])))
    weights = TokenWeights(np.sort(tokens), scores[tokens.argsort()].astype(np.float32))
    total_gain = sum(level.gain.total for level in levels)
    standard_error = float(np.linalg.norm([level.gain.standard_error for level in levels]))
    lexicon = Lexicon.from_token_weights(weights, "codes", prefixes=tuple(prefix_levels))
    return FittedEncoding(lexicon, weights, LogLossGain(total_gain, standard_error))


def count_code_frequencies(
    values: ParsedColumn, folded_labels: FoldedLabels, vocabulary: TokenWeights
) -> TokenWeights:
    """Return the row count of each token of `vocabulary` in each set, scaled up to all rows.

    The count of a prefix token is zero.
    """
    counts = CodeStatistics.from_values(values, folded_labels).training_counts.sum(axis=2)
    counts *= counts[:, -1].sum() / (counts.sum(axis=0) + 1e-9)
    token_indices = vocabulary.find_indices(hash_code_tokens(values, None))
    token_counts = sum_rows_by_index(counts, token_indices, len(vocabulary.tokens))
    return TokenWeights(vocabulary.tokens, token_counts[..., None].astype(np.float32))


@kernel
def _sum_by_token(
    counts: Floats, probabilities: Floats, token_indices: Ints, class_priors: Floats, sums: Floats
) -> None:
    """Fill `sums`, shape (3, tokens, sets, classes), from `counts` and `probabilities` by value.

    Its three slices are the observed rows, the expected rows, and the class distribution of the
    pseudo-count. That follows the token's expected rows, so a strong earlier level is not undone.
    """
    value_count, set_count, class_count = counts.shape
    for value in range(value_count):
        token = token_indices[value]
        for weight_set in range(set_count):
            row_count = 0.0
            for label in range(class_count):
                row_count += counts[value, weight_set, label]
            for label in range(class_count):
                expected = row_count * probabilities[value, weight_set, label]
                sums[0, token, weight_set, label] += counts[value, weight_set, label]
                sums[1, token, weight_set, label] += expected
    for token in range(sums.shape[1]):
        for weight_set in range(set_count):
            row_count = _PRIOR_WEIGHT
            for label in range(class_count):
                row_count += sums[1, token, weight_set, label]
            for label in range(class_count):
                expected = sums[1, token, weight_set, label] + _PRIOR_WEIGHT * class_priors[label]
                sums[2, token, weight_set, label] = expected / row_count


@kernel
def _compute_lifts(
    entries: Ints, probabilities: Floats, token_indices: Ints, sums: Floats, pseudo_count: float
) -> Floats:
    """Return the factor by which a level multiplies the held-out probability of each entry.

    `entries` are flat indices into (values, folds, classes); `sums` is from `_sum_by_token`.
    """
    class_count = probabilities.shape[2]
    lifts = np.empty(len(entries))
    for index in range(len(entries)):
        value_and_fold, true_label = divmod(np.uint32(entries[index]), np.uint32(class_count))
        value, fold = divmod(value_and_fold, np.uint32(ENCODING_FOLD_COUNT))
        token = token_indices[value]
        normalizer = 0.0
        for label in range(class_count):
            added = pseudo_count * sums[2, token, fold, label]
            ratio = (sums[0, token, fold, label] + added) / (sums[1, token, fold, label] + added)
            normalizer += probabilities[value, fold, label] * ratio
            if label == true_label:
                lifts[index] = ratio
        lifts[index] /= normalizer
    return lifts
