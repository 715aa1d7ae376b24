"""Scores of codes from their class frequencies, which may decay with time.

A level's estimate is (sums + pseudo_count * previous) / (count + pseudo_count), where `previous` is
the estimate of the next coarser prefix, or else the class priors. That is linear in the classes, so
only the sums of their vectors are stored, whatever their number.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from pydantic import ConfigDict

from bayes_tasks.core.arrays import Floats, Hashes
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.parsing.parsed_column import ParsedColumn
from bayes_tasks.preprocessing.feature_extraction.lexicon import TokenWeights
from bayes_tasks.preprocessing.feature_extraction.outcome_index import (
    Entries,
    OutcomeIndex,
    SumTable,
)
from bayes_tasks.preprocessing.feature_extraction.tokenizer import hash_code_tokens


class LevelSums(NamedTuple):
    """The sums that each training row may see at one level: a `table` and its `outcome_index`."""

    outcome_index: OutcomeIndex
    table: SumTable


# What scores training rows without their own labels, for a `Lexicon` or a `FrequencyLexicon`.
type TrainingWeights = TokenWeights | list[LevelSums]


class FrequencyLexicon(StoredModel):
    """The stored sums of each code and prefix.

    Attributes:
        prefixes: The stops of the slices `code[:stop]` that are levels before the whole code.
        pseudo_counts: One for each level.
        prior: The mean class vector.
        is_projected: Whether class vectors are codewords; if not, they are one-hot.
        final_time: The time to which the sums are decayed; None without `data.time`.
        half_life: In the units of the time column; None if outcomes do not decay.
        has_count: Whether the code's row count is a last score.
        scores_unknown: Whether an unknown code has the scores of `prior`, instead of none.
        tokens: As in `Lexicon`.
        weights: As in `Lexicon`: each token's row count, then its sum of class vectors.
    """

    model_config = ConfigDict(frozen=True)

    unit: Literal["frequencies"] = "frequencies"
    prefixes: tuple[int, ...]
    pseudo_counts: tuple[float, ...]
    prior: tuple[float, ...]
    is_projected: bool
    final_time: float | None
    half_life: float | None
    has_count: bool = False
    scores_unknown: bool = False
    tokens: str
    weights: str

    @cached_property
    def token_weights(self) -> TokenWeights:
        return TokenWeights.from_base64(self.tokens, self.weights)

    @property
    def score_count(self) -> int:
        class_score_count = 1 if len(self.prior) == 2 else len(self.prior)
        return class_score_count + self.has_count

    def compute_scores(self, values: ParsedColumn, times: Floats | None = None) -> Floats:
        """Return the scores of new rows, shape (rows, scores); NaN for missing or unknown values.

        Args:
            times: Each row's time. The sums do not decay for NaN, or before `final_time`.
        """
        ages = np.zeros(values.row_count)
        if times is not None and self.final_time is not None:
            ages = np.nan_to_num(times - self.final_time)
        stored = self.token_weights
        level_sums = (
            Entries(stored.find_indices(tokens), ages).read_sums(
                stored.weights[:, 0], self.half_life
            )
            for tokens in self._hash_levels(values)
        )
        return self._combine_levels(values, level_sums)

    def compute_training_scores(
        self, values: ParsedColumn, levels: Sequence[LevelSums], positions: Floats
    ) -> Floats:
        """Return `compute_scores` from only the outcomes that are visible from `positions`."""
        level_sums = (
            outcome_index.find_entries(tokens, positions).read_sums(table, self.half_life)
            for (outcome_index, table), tokens in zip(
                levels, self._hash_levels(values), strict=True
            )
        )
        return self._combine_levels(values, level_sums)

    def _hash_levels(self, values: ParsedColumn) -> list[Hashes]:
        return [hash_row_tokens(values, stop) for stop in (*self.prefixes, None)]

    def _combine_levels(self, values: ParsedColumn, level_sums: Iterable[Floats]) -> Floats:
        """Return the scores for each level's sums, shape (rows, 1 + len(prior))."""
        prior = np.array(self.prior)
        estimates = prior
        is_known = np.full(values.row_count, self.scores_unknown)
        for sums, pseudo_count in zip(level_sums, self.pseudo_counts, strict=True):
            counts = sums[:, :1]
            estimates = (sums[:, 1:] + pseudo_count * estimates) / (counts + pseudo_count)
            is_known |= counts[:, 0] > 0
        scores = estimates if self.is_projected else np.log(estimates / prior)
        if len(prior) == 2:
            scores = scores[:, 1:] - scores[:, :1]
        if self.has_count:
            scores = np.hstack([scores, counts])
        is_missing = values.expand_to_rows(values.missing_mask.astype(np.int16), 1) > 0
        scores[is_missing | ~is_known] = np.nan
        return scores


def hash_row_tokens(values: ParsedColumn, prefix_stop: int | None) -> Hashes:
    """Return `hash_code_tokens` for each row of `values`; 0 for null."""
    return values.expand_to_rows(hash_code_tokens(values, prefix_stop), 0)
