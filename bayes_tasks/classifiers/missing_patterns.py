"""Detection of rows whose combination of missing values did not occur in training.

Informative missing values tend to come in a few patterns: a skipped page of a form, or a test that
was not ordered. A row with another pattern lost its values for another reason, so its missing-value
indicators would mislead the model. Only classifiers of several models use this check: a single
network is exported whole, and no other program would apply it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bayes_tasks.core.arrays import MISSING
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.preprocessing.node_metadata import INDICATOR_STATES, INDICATOR_SUFFIX

_MAX_PATTERNS = 128
# New patterns are masked only if at most this fraction of rows is expected to have one.
_MAX_UNSEEN_FRACTION = 0.05


class MissingPatterns(StoredModel):
    """The patterns of the missing-value indicators in training; empty if nothing is to be masked.

    Attributes:
        indicators: The indicators' variable indices.
        counts: The number of rows with each pattern, which is written as codes such as `0110`.
    """

    indicators: list[int] = []
    counts: dict[str, int] = {}

    @classmethod
    def from_dataset(cls, data: Dataset) -> MissingPatterns:
        """Return the patterns in the rows of `data`."""
        return cls(indicators=find_missing_indicators(data.variables)).add_dataset(data)

    def add_dataset(self, data: Dataset) -> MissingPatterns:
        """Return a copy that also counts `data`; it is empty if there are too many patterns."""
        if len(self.indicators) < 2:
            return MissingPatterns()
        counts = Counter(self.counts)
        for partition_counts in data.map_partitions(partial(_count_patterns, self.indicators)):
            counts += partition_counts
            if len(counts) > _MAX_PATTERNS:
                return MissingPatterns()
        return MissingPatterns(indicators=self.indicators, counts=dict(counts.most_common()))

    def mask_unseen_patterns(self, partition: Partition) -> Partition:
        """Return `partition` with the indicators unobserved in each row whose pattern is new.

        Returns the same object if there is no such row.
        """
        # The fraction of patterns seen once estimates that of unseen ones (Good, 1953).
        singleton_count = sum(count == 1 for count in self.counts.values())
        if singleton_count + 1 > _MAX_UNSEEN_FRACTION * sum(self.counts.values()):
            return partition
        indicator_codes = partition.codes[self.indicators]
        unmatched_rows = np.flatnonzero((indicator_codes == 1).any(axis=0))
        for pattern in self.counts:
            pattern_codes = np.array([*pattern], np.int16)[:, None]
            row_codes = indicator_codes[:, unmatched_rows]
            differs = ((row_codes != pattern_codes) & (row_codes >= 0)).any(axis=0)
            unmatched_rows = unmatched_rows[differs]
        if not len(unmatched_rows):
            return partition
        codes = partition.codes.copy()
        codes[np.array(self.indicators)[:, None], unmatched_rows] = MISSING
        return replace(partition, codes=codes)


def find_missing_indicators(variables: Sequence[Variable]) -> list[int]:
    """Return the indices of the missing-value indicators among `variables`."""
    return [
        index
        for index, variable in enumerate(variables)
        if variable.states == INDICATOR_STATES and INDICATOR_SUFFIX in variable.name
    ]


def _count_patterns(indicators: list[int], partition: Partition) -> Counter[str]:
    """Count the patterns of the rows of `partition` in which any of `indicators` is set.

    At most `_MAX_PATTERNS` + 1 are returned, which is enough to show that there are too many.
    """
    is_set = partition.codes[indicators] == 1
    digits = (is_set[:, is_set.any(axis=0)].T + ord("0")).astype(np.uint8, order="C")
    patterns, counts = np.unique(digits.view(f"S{len(indicators)}"), return_counts=True)
    first_patterns = patterns[: _MAX_PATTERNS + 1].astype(str).tolist()
    return Counter(dict(zip(first_patterns, counts.tolist(), strict=False)))
