"""The labels and folds on which derived features are evaluated, and the test of their gain."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints, Mask
from bayes_tasks.preprocessing.feature_extraction.frequency_lexicon import (
    FrequencyLexicon,
    TrainingWeights,
)
from bayes_tasks.preprocessing.feature_extraction.lexicon import ENCODING_FOLD_COUNT, Lexicon

# Statistics with an entry for each value and class are kept for this many classes at most.
MAX_DENSE_CLASSES = 8
# With more classes, a column's scores are the bits of an expected codeword instead of one for each
# class (error-correcting output codes; Dietterich and Bakiri, 1995).
_MAX_ONE_HOT_CLASSES = 16
_SHORT_CODEWORD_BITS = 16
_LONG_CODEWORD_BITS = 24
_MAX_SHORT_CODEWORD_CLASSES = 64
_CANDIDATE_CODEWORD_COUNT = 20_000
# As a fraction of the log loss of the class priors.
_MIN_RELATIVE_GAIN = 0.0005
# Without an effect, the likelihood ratio of sequential predictions reaches 500 with a probability
# of at most 1/500 (Ville's inequality), however few rows have a history. Tuning the predictions
# raises that a little: `benchmarks.group_history` measures it.
_MIN_LOG_EVIDENCE = np.log(500)


class LogLossGain(NamedTuple):
    """The `total` reduction in log loss on held-out rows, and its `standard_error`."""

    total: float = 0.0
    standard_error: float = 0.0

    @classmethod
    def from_row_gains(cls, gains: Floats, weights: Floats) -> Self:
        """Return the sum of each row's `gains`, where a row stands for `weights` records."""
        return cls(float((weights * gains).sum()), float((weights * gains**2).sum() ** 0.5))


class FittedEncoding(NamedTuple):
    """A column's `lexicon`, the `weights` that score its training rows, and their `gain`.

    Attributes:
        log_evidence: If each row is predicted from earlier outcomes alone, the log likelihood ratio
            against the class priors, discounted for dependent rows.
    """

    lexicon: Lexicon | FrequencyLexicon
    weights: TrainingWeights
    gain: LogLossGain
    log_evidence: float | None = None


@dataclass(frozen=True)
class FoldedLabels:
    """The class index, the weight and the fold of each row of a sample.

    Attributes:
        labels: Class indices, by descending frequency. See `pool_rare_classes`.
        scored_classes: The target's code of each class that gets a score; -1 for a shared index.
            Of two classes, only the second gets a score.
    """

    labels: Ints
    weights: Floats
    folds: Ints
    scored_classes: list[int]

    @classmethod
    def from_labels(
        cls, codes: Ints, weights: Floats, folds: Ints, class_count: int, positive_code: int | None
    ) -> Self:
        """Return the labels for the target's `codes`. Of two classes, `positive_code` is second."""
        totals = np.bincount(codes, weights, class_count)
        present_count = max(np.count_nonzero(totals), 2)
        ranked_codes = np.argsort(-totals, kind="stable")[:present_count]
        is_binary = len(ranked_codes) == 2
        if is_binary and ranked_codes[0] == positive_code:
            ranked_codes = ranked_codes[::-1]
        index_by_code = np.zeros(class_count, np.int64)
        index_by_code[ranked_codes] = np.arange(len(ranked_codes))
        scored_classes = ranked_codes.tolist()
        if is_binary:
            scored_classes = scored_classes[1:]
        # Weights that are fractions would make every gain look insignificant.
        weights = weights / min(weights.mean(), 1)
        return cls(index_by_code[codes], weights, folds, scored_classes)

    @property
    def class_count(self) -> int:
        return max(len(self.scored_classes), 2)

    @cached_property
    def class_priors(self) -> Floats:
        totals = np.bincount(self.labels, self.weights, self.class_count) + 1e-9
        return totals / totals.sum()

    @property
    def is_projected(self) -> bool:
        """Whether `class_vectors` are codewords."""
        return self.class_count > _MAX_ONE_HOT_CLASSES

    @cached_property
    def class_vectors(self) -> Floats:
        """The vector of each class, shape (classes, dimensions): one-hot, or a codeword."""
        if self.is_projected:
            return _build_codewords(self.class_count)
        return np.eye(self.class_count)

    def pool_rare_classes(self) -> Self:
        """Return a copy in which the rarest classes share the last of `MAX_DENSE_CLASSES`."""
        if self.class_count <= MAX_DENSE_CLASSES:
            return self
        last_index = MAX_DENSE_CLASSES - 1
        scored_classes = [*self.scored_classes[:last_index], -1]
        return replace(self, labels=self.labels.clip(max=last_index), scored_classes=scored_classes)

    def select_rows(self, rows: Mask | Ints) -> Self:
        return replace(
            self, labels=self.labels[rows], weights=self.weights[rows], folds=self.folds[rows]
        )

    def count_by_value(self, value_indices: Ints | Mask, value_count: int) -> Floats:
        """Return weighted counts, shape (values, folds, classes). Rows at index -1 are omitted."""
        shape = value_count + 1, ENCODING_FOLD_COUNT, self.class_count
        fold_entries = (value_indices.astype(np.int64) + 1) * ENCODING_FOLD_COUNT + self.folds
        entries = fold_entries * self.class_count + self.labels
        counts = np.bincount(entries, self.weights, int(np.prod(shape)))
        return counts.reshape(shape)[1:].astype(float)

    def is_significant(self, gain: LogLossGain, standard_errors: float = 2.5) -> bool:
        """Return whether `gain` exceeds `standard_errors`, and is large enough to matter."""
        baseline_loss = float(-self.weights.sum() * self.class_priors @ np.log(self.class_priors))
        min_gain = max(standard_errors * gain.standard_error, _MIN_RELATIVE_GAIN * baseline_loss)
        return gain.total > min_gain

    def is_predictive(self, encoding: FittedEncoding) -> bool:
        """Return whether the gain of `encoding` is beyond chance, and large enough to matter."""
        if encoding.log_evidence is None:
            return self.is_significant(encoding.gain)
        return encoding.log_evidence > _MIN_LOG_EVIDENCE and self.is_significant(encoding.gain, 0)

    def to_scores(self, effects: Floats) -> Floats:
        """Convert `effects` on each class, along the last axis, to one for each scored class."""
        if self.class_count == 2:
            return effects[..., 1:] - effects[..., :1]
        return effects - (effects @ self.class_priors)[..., None]


def _build_codewords(class_count: int) -> Floats:
    """Return a vector of 1 and -1 for each class, each as far as possible from the earlier ones."""
    is_short = class_count <= _MAX_SHORT_CODEWORD_CLASSES
    bit_count = _SHORT_CODEWORD_BITS if is_short else _LONG_CODEWORD_BITS
    candidates = np.random.default_rng(0).integers(1 << bit_count, size=_CANDIDATE_CODEWORD_COUNT)
    # Close pairs are penalised most. So are opposite ones, which would waste a dimension.
    penalty_by_distance = (np.arange(bit_count + 1) - bit_count / 2) ** 8
    penalties = np.zeros(len(candidates))
    codewords = np.empty(class_count, np.int64)
    for index in range(class_count):
        codewords[index] = candidates[penalties.argmin()]
        penalties += penalty_by_distance[np.bitwise_count(candidates ^ codewords[index])]
    return 2.0 * (codewords[:, None] >> np.arange(bit_count) & 1) - 1
