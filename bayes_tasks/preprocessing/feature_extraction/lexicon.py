"""Token weights for codes and text. A value's score is the sum of the weights of its tokens."""

from base64 import b64decode, b64encode
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import ConfigDict
lazy from scipy.sparse import csr_array

from bayes_tasks.core.arrays import Floats, Hashes, Ints
from bayes_tasks.core.parallel import make_slices
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.parsing.parsed_column import ParsedColumn
from bayes_tasks.preprocessing.feature_extraction.tokenizer import TokenizedTexts, hash_code_tokens

# Whole codes and their prefixes; words and word pairs; or those and character n-grams.
TokenUnit = Literal["codes", "words", "letters"]

# Training rows are scored with weights that were fitted without their own fold.
ENCODING_FOLD_COUNT = 5
TEXTS_PER_BATCH = 20_000
_VALUES_PER_BATCH = 1_000_000

# A quotation grows by this many characters on each side, while they contribute this fraction of
# what the strongest one does.
_MAX_QUOTED_NEIGHBORS = 3
_MIN_NEIGHBOR_FRACTION = 0.4
_MAX_QUOTED_CHARACTERS = 30


@dataclass(frozen=True, eq=False)
class TokenWeights:
    """Sorted `tokens`, and their `weights` of shape (tokens, sets, scores).

    The last set is fitted on all rows. During training, a set without each fold precedes it.

    Attributes:
        fold_starts: If the folds are consecutive periods, the first time of each but the first.
    """

    tokens: Hashes
    weights: NDArray[np.float32]
    fold_starts: Floats | None = None

    @classmethod
    def from_base64(cls, tokens: str, weights: str) -> Self:
        """Return the one set that `to_base64` encoded."""
        token_array = np.frombuffer(b64decode(tokens), "<u8")
        weight_array = np.frombuffer(b64decode(weights), "<f4")
        return cls(token_array, weight_array.reshape(len(token_array), 1, -1))

    def to_base64(self) -> tuple[str, str]:
        """Return `tokens` and the last set of `weights`, little-endian, in Base64."""
        tokens = b64encode(self.tokens.astype("<u8").tobytes()).decode()
        return tokens, b64encode(self.weights[:, -1].astype("<f4").tobytes()).decode()

    def find_indices(self, tokens: Hashes) -> Ints:
        """Return the index of each of `tokens`; -1 if it is unknown."""
        return find_tokens(self.tokens, tokens)

    def get_weights(self, tokens: Hashes) -> NDArray[np.float32]:
        """Return the weights of `tokens`, shape (tokens, sets, scores); zero if unknown."""
        indices = self.find_indices(tokens)
        return np.where(indices[:, None, None] < 0, np.float32(0), self.weights[indices])


class ClassProjection(StoredModel):
    """A map from logits for many classes to a few scores: the expected codeword of the class.

    Attributes:
        class_codes: The target's code of the class of each logit.
    """

    model_config = ConfigDict(frozen=True)

    class_codes: tuple[int, ...]
    intercepts: tuple[float, ...]
    codewords: tuple[tuple[int, ...], ...]

    def project_logits(self, logits: Floats) -> Floats:
        """Return the scores for `logits` along the last axis; zero where those are all zero."""
        exponentials = logits + self.intercepts
        exponentials -= exponentials.max(axis=-1, keepdims=True)
        np.exp(exponentials, out=exponentials)
        scales = logits.any(axis=-1, keepdims=True) / exponentials.sum(axis=-1, keepdims=True)
        return np.asarray(np.tensordot(exponentials, np.array(self.codewords, float), 1) * scales)


class Lexicon(StoredModel):
    """The stored form of a column's tokenisation and token weights.

    Attributes:
        prefixes: For codes, the stops of the slices `code[:stop]` that are tokens too.
        splits_unspaced: For text, whether each character of an unspaced script is a word.
        projection: With very many classes, what turns the sums of `weights` into scores.
        tokens: The sorted hashes, as little-endian uint64 in Base64.
        weights: Shape (tokens, scores), as little-endian float32 in Base64.
    """

    model_config = ConfigDict(frozen=True)

    unit: TokenUnit
    prefixes: tuple[int, ...] = ()
    splits_unspaced: bool = False
    projection: ClassProjection | None = None
    tokens: str
    weights: str

    @classmethod
    def from_token_weights(
        cls, token_weights: TokenWeights, unit: TokenUnit, **fields: Any
    ) -> Self:
        """Return the lexicon of the last set of `token_weights`, with these other `fields`."""
        tokens, weights = token_weights.to_base64()
        return cls(unit=unit, tokens=tokens, weights=weights, **fields)

    @cached_property
    def token_weights(self) -> TokenWeights:
        """The decoded tokens and weights, with one set."""
        return TokenWeights.from_base64(self.tokens, self.weights)

    @property
    def score_count(self) -> int:
        if self.projection:
            return len(self.projection.codewords[0])
        return self.token_weights.weights.shape[-1]

    def compute_scores(self, values: ParsedColumn, token_weights: TokenWeights) -> Floats:
        """Return scores of shape (values, sets, scores); zero for a value with no known token."""
        if self.unit == "codes":
            level_weights = [
                token_weights.get_weights(hash_code_tokens(values, stop))
                for stop in (*self.prefixes, None)
            ]
            return np.sum(level_weights, axis=0, dtype=float)
        token_count, set_count, weight_count = token_weights.weights.shape
        scores = np.zeros((len(values.values), set_count, self.score_count))
        flat_weights = token_weights.weights.reshape(token_count, -1).astype(float)
        batch_size = min(TEXTS_PER_BATCH, _VALUES_PER_BATCH // flat_weights.shape[1])
        for rows in make_slices(len(scores), batch_size):
            presence = build_presence_matrix(
                values.raw_text[rows], self.unit, self.splits_unspaced, token_weights
            )
            sums = (presence @ flat_weights).reshape(-1, set_count, weight_count)
            scores[rows] = self.projection.project_logits(sums) if self.projection else sums
        return scores

    def find_strongest_words(self, texts: pa.Array, directions: Floats) -> pa.Array:
        """Return the word of each of `texts` that contributes most; null for a text without words.

        In an unspaced script, that is the strongest character with its strong neighbours.

        Args:
            directions: The vector on which each text's weights are projected, (texts, weights).
        """
        tokenized = TokenizedTexts.from_texts(texts, self.splits_unspaced)
        text_indices = tokenized.text_indices
        contributions = self._compute_word_contributions(tokenized, directions)
        # Words are assigned in ascending order, and the last assignment to each text remains.
        ascending_words = np.argsort(contributions, kind="stable")
        strongest_words = np.full(len(texts), -1)
        strongest_words[text_indices[ascending_words]] = ascending_words
        has_words = strongest_words >= 0

        starts = strongest_words[has_words]
        stops = starts + 1
        min_contributions = _MIN_NEIGHBOR_FRACTION * np.abs(contributions[starts])
        # The padding is the neighbour of both the first word and the last.
        contributions = np.append(contributions, -np.inf)
        is_continuation = np.append(tokenized.is_continuation, False)
        for _ in range(_MAX_QUOTED_NEIGHBORS):
            starts -= is_continuation[starts] & (contributions[starts - 1] > min_contributions)
            stops += is_continuation[stops] & (contributions[stops] > min_contributions)
        words = tokenized.join_words(starts, stops)
        words = pc.utf8_slice_codeunits(words, 0, _MAX_QUOTED_CHARACTERS)
        return words.take(pa.array(has_words.cumsum() - 1, mask=~has_words))

    def _compute_word_contributions(self, tokenized: TokenizedTexts, directions: Floats) -> Floats:
        """Return the weight of each word's tokens along the row of `directions` for its text.

        A pair counts for its second word. A token without a separator is shared by its words.
        """
        tokens, word_indices, word_counts = tokenized.hash_tokens(self.unit == "letters")
        text_indices = tokenized.text_indices[word_indices]
        fractions = np.empty(len(tokens))
        for batch in make_slices(len(tokens), _VALUES_PER_BATCH // directions.shape[1]):
            weights = self.token_weights.get_weights(tokens[batch])[:, 0]
            fractions[batch] = np.einsum("ts,ts->t", weights, directions[text_indices[batch]])
        word_counts = np.where(tokenized.is_continuation[word_indices], word_counts, 1)
        fractions /= word_counts
        contributions = np.zeros(len(tokenized.words))
        for offset in range(word_counts.max(initial=0)):
            is_spanned = word_counts > offset
            np.add.at(contributions, word_indices[is_spanned] - offset, fractions[is_spanned])
        return contributions


def find_period_folds(fold_starts: Floats, times: Floats) -> Ints:
    """Return the fold of each of `times`, given the first time of each fold but the first."""
    return np.searchsorted(fold_starts, times, "right")


def find_tokens(sorted_tokens: Hashes, tokens: Hashes) -> Ints:
    """Return the index of each of `tokens` in `sorted_tokens`; -1 if it is absent."""
    indices = np.searchsorted(sorted_tokens, tokens) % len(sorted_tokens)
    return np.where(sorted_tokens[indices] == tokens, indices, -1)


def build_presence_matrix(
    texts: pa.Array, unit: TokenUnit, split_unspaced: bool, vocabulary: TokenWeights
) -> csr_array:
    """Return which tokens of `vocabulary` occur in each of `texts`, shape (texts, tokens).

    Rows have unit Euclidean norm, so that long texts do not get larger scores.
    """
    tokenized = TokenizedTexts.from_texts(texts, split_unspaced)
    tokens, word_indices, _ = tokenized.hash_tokens(with_ngrams=unit == "letters")
    token_indices = vocabulary.find_indices(tokens)
    is_known = token_indices >= 0
    rows = tokenized.text_indices[word_indices[is_known]]
    shape = len(texts), len(vocabulary.tokens)
    matrix = csr_array((np.ones(len(rows)), (rows, token_indices[is_known])), shape)
    token_counts = np.diff(matrix.indptr)
    matrix.data = np.repeat(token_counts.clip(1) ** -0.5, token_counts)
    return matrix
