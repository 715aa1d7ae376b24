"""Tokenisation of codes and text. Tokens are hashes, since the text may identify a person."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bayes_tasks.core.arrays import Hashes, Ints, Mask
from bayes_tasks.parsing import text
from bayes_tasks.parsing.parsed_column import ParsedColumn
from bayes_tasks.parsing.row_hashes import hash_normalized_values, hash_strings, mix_hashes

# A regular expression for a letter of a script that has no spaces between words. U+30FC is the
# Japanese mark for a long vowel.
UNSPACED_CHARACTER = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\x{30FC}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)

# NFKC decomposes the Thai and Lao vowel AM, which is always typed as one character.
_COMPOSED_VOWELS = {"\u0e4d\u0e32": "\u0e33", "\u0ecd\u0eb2": "\u0eb3"}
_NGRAM_LENGTHS = (2, 3, 4)
# The n-grams of a word start within this many characters.
_MAX_WORD_CHARACTERS = 24
_MAX_TEXT_CHARACTERS = 10_000
# These salts keep the types of token distinct. Stored models depend on their values.
_PAIR_SALT = 1
_NGRAM_SALT = 2
_CODE_SALT = 3
_TRIPLE_SALT = 4
_PREFIX_SALT = 100


class TokenOccurrences(NamedTuple):
    """Each of `tokens` spans `word_counts` words, of which `word_indices` has the last."""

    tokens: Hashes
    word_indices: Ints
    word_counts: NDArray[np.int8]


class TokenizedTexts(NamedTuple):
    """The `words` of several texts in sequence.

    Attributes:
        text_indices: The text of each word.
        is_continuation: Whether a word follows the previous one without a separator, as the
            characters of an unspaced script do.
    """

    words: pa.Array
    text_indices: Ints
    is_continuation: Mask

    @classmethod
    def from_texts(cls, texts: pa.Array, split_unspaced: bool) -> Self:
        """Return the words of `texts` in lower case, NFKC-normalised and without apostrophes.

        Args:
            split_unspaced: Whether each `UNSPACED_CHARACTER`, with its marks, is a word.
        """
        truncated = pc.utf8_slice_codeunits(texts, 0, _MAX_TEXT_CHARACTERS)
        normalized = pc.utf8_lower(pc.utf8_normalize(truncated, "NFKC"))
        normalized = pc.replace_substring_regex(normalized, "['\u2019]", "")
        words, text_indices = _flatten_words(pc.split_pattern_regex(normalized, r"[^\pL\pM\pN]+"))
        if not split_unspaced:
            return cls(words, text_indices, np.zeros(len(words), bool))
        for decomposed, composed in _COMPOSED_VOWELS.items():
            words = pc.replace_substring(words, decomposed, composed)
        spaced_runs = pc.replace_substring_regex(words, rf"{UNSPACED_CHARACTER}\pM*", r" \0 ")
        words, run_indices = _flatten_words(pc.split_pattern(spaced_runs, " "))
        return cls(words, text_indices[run_indices], np.diff(run_indices, prepend=-1) == 0)

    def hash_tokens(self, with_ngrams: bool) -> TokenOccurrences:
        """Return the tokens of words, of adjacent pairs, and of triples without separators.

        Args:
            with_ngrams: Whether each word's character n-grams are tokens too.
        """
        word_tokens = hash_strings(self.words)
        second_indices = np.flatnonzero(self.text_indices[1:] == self.text_indices[:-1]) + 1
        pair_tokens = mix_hashes(word_tokens[second_indices - 1], _PAIR_SALT)
        pair_tokens += word_tokens[second_indices]
        third_indices = np.flatnonzero(self.is_continuation[1:] & self.is_continuation[:-1]) + 1
        triple_tokens = mix_hashes(word_tokens[third_indices - 2], _TRIPLE_SALT)
        triple_tokens = mix_hashes(triple_tokens + word_tokens[third_indices - 1], _TRIPLE_SALT)
        triple_tokens += word_tokens[third_indices]
        groups = [
            (word_tokens, np.arange(len(word_tokens))),
            (pair_tokens, second_indices),
            (triple_tokens, third_indices),
        ]
        word_counts = [1, 2, 3]
        if with_ngrams:
            groups.extend(self._hash_ngrams())
            word_counts += [1] * (len(groups) - len(word_counts))
        tokens, word_indices = zip(*groups, strict=True)
        return TokenOccurrences(
            np.concatenate(tokens),
            np.concatenate(word_indices),
            np.repeat(np.array(word_counts, np.int8), list(map(len, tokens))),
        )

    def join_words(self, starts: Ints, stops: Ints) -> pa.Array:
        """Return the concatenation of `words[start:stop]` for each of `starts` and `stops`."""
        offsets = np.append(0, np.cumsum(stops - starts))
        word_indices = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)
        return pc.binary_join(pa.ListArray.from_arrays(offsets, self.words.take(word_indices)), "")

    def _hash_ngrams(self) -> Iterator[tuple[Hashes, Ints]]:
        """Yield the tokens and word indices for each offset and length in the padded words."""
        encoded = pc.binary_join_element_wise(" ", self.words, " ", "").dictionary_encode()
        distinct_words = encoded.dictionary
        distinct_indices = np.asarray(encoded.indices)
        word_lengths = np.asarray(pc.utf8_length(distinct_words))[distinct_indices]
        for start in range(min(word_lengths.max(initial=0), _MAX_WORD_CHARACTERS)):
            for length in _NGRAM_LENGTHS:
                ngrams = pc.utf8_slice_codeunits(distinct_words, start, start + length)
                tokens = mix_hashes(hash_strings(ngrams), _NGRAM_SALT)
                word_indices = np.flatnonzero(word_lengths >= start + length)
                yield tokens[distinct_indices[word_indices]], word_indices


def _flatten_words(word_lists: pa.Array) -> tuple[pa.Array, Ints]:
    """Return the non-empty strings in `word_lists`, and the index of the list of each."""
    words = pc.list_flatten(word_lists)
    is_word = np.asarray(pc.binary_length(words)) > 0
    return words.filter(is_word), np.asarray(pc.list_parent_indices(word_lists))[is_word]


def hash_code_tokens(values: ParsedColumn, prefix_stop: int | None) -> Hashes:
    """Return the token of `code[:prefix_stop]` for each code in `values`; None for whole codes."""
    if prefix_stop is None:
        return mix_hashes(hash_normalized_values(values), _CODE_SALT)
    # Leading zeros are removed from numbers, since a spreadsheet would drop them.
    codes = pc.replace_substring_regex(text.normalize_labels(values.labels), r"^0+(\d+)$", r"\1")
    prefixes = pc.utf8_slice_codeunits(codes, 0, prefix_stop)
    return mix_hashes(hash_strings(prefixes), _PREFIX_SALT + prefix_stop)
