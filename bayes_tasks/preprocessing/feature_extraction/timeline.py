"""The times of a sample's rows, and the periods into which they are split for validation."""

from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Floats, Mask
from bayes_tasks.preprocessing.feature_extraction.lexicon import ENCODING_FOLD_COUNT

# Encodings are evaluated on this fraction of the rows.
_LATEST_FRACTION = 0.4


class Timeline(NamedTuple):
    """The `times` of a sample's rows, and `data.label_delay` in the same units."""

    times: Floats
    label_delay: float

    @property
    def latest_mask(self) -> Mask:
        """The latest rows, on which encodings are evaluated."""
        (start,) = self._find_starts(np.array([1 - _LATEST_FRACTION]))
        return np.asarray(self.times >= start)

    @property
    def earlier_mask(self) -> Mask:
        """The rows before `latest_mask`, less `label_delay` as far as half of them remain."""
        is_earlier = ~self.latest_mask
        if not is_earlier.any():
            return is_earlier
        known_until = self.times[~is_earlier].min() - self.label_delay
        return is_earlier & (self.times <= max(known_until, np.median(self.times[is_earlier])))

    @property
    def fold_starts(self) -> Floats:
        """The first time of each fold but the first, where folds are consecutive periods."""
        return self._find_starts(np.arange(1, ENCODING_FOLD_COUNT) / ENCODING_FOLD_COUNT)

    def _find_starts(self, fractions: Floats) -> Floats:
        """Return the times at the quantiles `fractions`; after the first time if there are two."""
        starts = np.quantile(self.times, fractions, method="higher")
        is_later = self.times > self.times.min()
        return np.maximum(starts, self.times[is_later].min()) if is_later.any() else starts
