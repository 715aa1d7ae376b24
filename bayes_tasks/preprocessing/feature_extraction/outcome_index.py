"""Sums over the outcomes that a training row may see: those of other folds, or of earlier times.

A row's position is its fold or its time. An index maps a token and a position to an entry of the
table that `accumulate_vectors` returns.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array

from bayes_tasks.core.arrays import Floats, Hashes, Ints
from bayes_tasks.core.jit import kernel
from bayes_tasks.preprocessing.feature_extraction.lexicon import ENCODING_FOLD_COUNT, find_tokens

type SumTable = NDArray[np.float32]

# Older outcomes keep this much weight, so that a known token never has a sum of zero.
_MAX_HALVINGS = 30


class Entries(NamedTuple):
    """For each row, the `indices` of its entry in a table, or -1, and the `ages` of that entry."""

    indices: Ints
    ages: Floats

    def read_sums(self, table: SumTable, half_life: float | None) -> Floats:
        """Return each row's entry of `table`, decayed by its age; zero if it has none."""
        factors = compute_decay(self.ages, half_life) * (self.indices >= 0)
        return table[self.indices] * factors[:, None]


class OutcomeIndex(Protocol):
    """An index of training rows by their token and their position."""

    @property
    def tokens(self) -> Hashes:
        """The distinct tokens, sorted."""

    @property
    def final_position(self) -> float:
        """A position from which every row is visible."""

    def accumulate_vectors(
        self, labels: Ints, weights: Floats, class_vectors: Floats, half_life: float | None
    ) -> SumTable:
        """Return for each entry the sum of `weights * class_vectors[labels]` over visible rows."""

    def find_entries(self, tokens: Hashes, positions: Floats) -> Entries:
        """Return the entry for each pair of `tokens` and `positions`."""


@dataclass(frozen=True, eq=False)
class FoldIndex:
    """An `OutcomeIndex` in which a row sees the other folds. `row_entries` has its own entry."""

    tokens: Hashes
    row_entries: Ints
    final_position: float = ENCODING_FOLD_COUNT

    @classmethod
    def from_rows(cls, tokens: Hashes, folds: Floats) -> Self:
        distinct_tokens, token_indices = np.unique(tokens, return_inverse=True)
        return cls(distinct_tokens, token_indices * (ENCODING_FOLD_COUNT + 1) + folds.astype(int))

    def accumulate_vectors(
        self, labels: Ints, weights: Floats, class_vectors: Floats, half_life: float | None
    ) -> SumTable:
        set_count = ENCODING_FOLD_COUNT + 1
        shape = len(self.tokens) * set_count, len(class_vectors)
        counts = csr_array((weights.astype(np.float32), (self.row_entries, labels)), shape)
        sums = (counts @ class_vectors.astype(np.float32)).reshape(len(self.tokens), set_count, -1)
        np.subtract(sums.sum(axis=1, keepdims=True), sums, out=sums)
        # The counts without a fold are scaled up to those that new rows will see.
        sums[:, :-1] *= ENCODING_FOLD_COUNT / (ENCODING_FOLD_COUNT - 1)
        return np.asarray(sums.reshape(shape[0], -1))

    def find_entries(self, tokens: Hashes, positions: Floats) -> Entries:
        token_indices = find_tokens(self.tokens, tokens)
        indices = token_indices * (ENCODING_FOLD_COUNT + 1) + positions.astype(int)
        return Entries(np.where(token_indices < 0, -1, indices), np.zeros(len(tokens)))


@dataclass(frozen=True, eq=False)
class TimeIndex:
    """An `OutcomeIndex` in which a row sees the earlier rows that are `label_delay` old or more.

    Attributes:
        times: The distinct times, sorted.
        keys: For each entry, `token_index * len(times) + time_index`, sorted.
        rows: The row of each entry.
    """

    tokens: Hashes
    times: Floats
    keys: Ints
    rows: Ints
    label_delay: float

    @classmethod
    def from_rows(cls, tokens: Hashes, times: Floats, label_delay: float) -> Self:
        distinct_tokens, token_indices = np.unique(tokens, return_inverse=True)
        distinct_times, time_indices = np.unique(times, return_inverse=True)
        keys = token_indices * len(distinct_times) + time_indices
        rows = keys.argsort(kind="stable")
        return cls(distinct_tokens, distinct_times, keys[rows], rows, label_delay)

    @property
    def final_position(self) -> float:
        rounding_error = 4 * np.spacing(abs(self.times[-1]) + self.label_delay + 1)
        return float(self.times[-1] + self.label_delay + rounding_error)

    def accumulate_vectors(
        self, labels: Ints, weights: Floats, class_vectors: Floats, half_life: float | None
    ) -> SumTable:
        token_indices, time_indices = np.divmod(self.keys, len(self.times))
        decays = compute_decay(np.diff(self.times[time_indices], prepend=0), half_life)
        decays[np.diff(token_indices, prepend=-1) > 0] = 0
        return _accumulate_with_decay(labels[self.rows], weights[self.rows], class_vectors, decays)

    def find_entries(self, tokens: Hashes, positions: Floats) -> Entries:
        # Without a delay, a row must still not see itself or the other rows of its time.
        visible_counts = np.searchsorted(
            self.times, positions - self.label_delay, "right" if self.label_delay else "left"
        )
        first_keys = find_tokens(self.tokens, tokens) * len(self.times)
        indices = np.searchsorted(self.keys, first_keys + visible_counts) - 1
        keys = self.keys[indices]
        ages = positions - self.times[keys % len(self.times)]
        return Entries(np.where(keys >= first_keys, indices, -1), ages)


def compute_decay(ages: Floats, half_life: float | None) -> Floats:
    """Return the weight of an outcome at each of `ages`; 1 if `half_life` is None."""
    if half_life is None:
        return np.ones(len(ages))
    return np.exp2(-np.clip(ages / half_life, 0, _MAX_HALVINGS))


@kernel
def _accumulate_with_decay(
    labels: Ints, weights: Floats, class_vectors: Floats, decays: Floats
) -> SumTable:
    """Return the running sums `s[i] = decays[i] * s[i - 1] + weights[i] * vectors[labels[i]]`."""
    width = class_vectors.shape[1]
    table = np.empty((len(labels), width), np.float32)
    sums = np.zeros(width)
    for row in range(len(labels)):
        for column in range(width):
            sums[column] *= decays[row]
            sums[column] += weights[row] * class_vectors[labels[row], column]
            table[row, column] = sums[column]
    return table
