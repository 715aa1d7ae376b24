"""RoC, the robust Bayes classifier (Ramoni and Sebastiani, 2001).

It is naive Bayes without any assumption about why training values are missing: each probability is
bounded over all completions of the data, so each posterior is an interval.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.learning.parameters.bounds import (
    compute_probability_bounds,
    count_with_missing_state,
)

_COUNTS_FILE = "robust.npz"


@dataclass(frozen=True, eq=False)
class RobustClassifier:
    """Interval posteriors from the counts of complete and incomplete (class, state) pairs.

    Attributes:
        counts: By variable, a table of shape (class_count + 1, state_count + 1) whose last row and
            column count missing values. The target's has shape (class_count + 1,). Gaussian
            variables cannot be bounded, and have none.
        smoothing: The pseudo-count of each table entry.
    """

    target: int
    counts: dict[int, Floats]
    smoothing: float = 1.0

    @classmethod
    def fit(cls, data: Dataset, target: int, smoothing: float = 1.0) -> RobustClassifier:
        """Count `data`. An unlabelled row could belong to any class, and widens the bounds."""
        variables = np.flatnonzero(data.cardinalities).tolist()
        families = [(target,) if index == target else (target, index) for index in variables]
        tables = count_with_missing_state(data, families)
        return cls(target, dict(zip(variables, tables, strict=True)), smoothing)

    def update(self, data: Dataset, fading: float = 1.0) -> RobustClassifier:
        """Return a copy with the counts multiplied by `fading` and those of `data` added.

        The variables of `data` may have further states after the known ones.
        """
        updated = self.fit(data, self.target, self.smoothing)
        for variable, old_counts in self.counts.items():
            indices_by_axis = ([*range(size - 1), -1] for size in old_counts.shape)
            updated.counts[variable][np.ix_(*indices_by_axis)] += fading * old_counts
        return updated

    def compute_bounds(self, partition: Partition) -> tuple[Floats, Floats]:
        """Return the lower and upper posteriors for `partition`, each of shape (rows, classes).

        A lower bound compares the class's minimum joint probability with the others' maxima.
        """
        log_joint = np.zeros((partition.row_count, *self._log_bounds[self.target].shape[1:]))
        for variable, table in self._log_bounds.items():
            if variable == self.target:
                log_joint += table
            else:
                log_joint += table[partition.codes[variable].clip(-1)]
        log_min, log_max = log_joint[:, 0], log_joint[:, 1]
        return _normalize_one_vs_rest(log_min, log_max), _normalize_one_vs_rest(log_max, log_min)

    def predict(self, partition: Partition) -> Ints:
        """Return, for each row, the class whose lower bound exceeds all other upper bounds.

        Returns -1 for a row of `partition` that has no such class.
        """
        lower, upper = self.compute_bounds(partition)
        best_classes = lower.argmax(axis=1)
        upper[np.arange(partition.row_count), best_classes] = 0
        return np.where(lower.max(axis=1) > upper.max(axis=1), best_classes, -1)

    def save(self, directory: Path) -> None:
        """Write the counts to one NumPy file in `directory`."""
        tables = {str(variable): table for variable, table in self.counts.items()}
        path = directory / _COUNTS_FILE
        np.savez(path, allow_pickle=False, target=self.target, alpha=self.smoothing, **tables)

    @classmethod
    def load(cls, directory: Path) -> RobustClassifier:
        """Read the file that `save` wrote to `directory`."""
        with np.load(directory / _COUNTS_FILE, allow_pickle=False) as arrays:
            counts = {int(name): arrays[name] for name in arrays.files if name.isdigit()}
            return cls(int(arrays["target"]), counts, float(arrays["alpha"]))

    @cached_property
    def _log_bounds(self) -> dict[int, Floats]:
        """By variable, shape (state_count + 1, 2, class_count); the last state, missing, is 0."""
        tables = {}
        for variable, counts in self.counts.items():
            log_bounds = np.log(compute_probability_bounds(counts, self.smoothing))
            if variable == self.target:
                tables[variable] = log_bounds[None]
            else:
                tables[variable] = np.pad(log_bounds.transpose(2, 0, 1), [(0, 1), (0, 0), (0, 0)])
        return tables


def _normalize_one_vs_rest(log_values: Floats, log_others: Floats) -> Floats:
    """Return each class's value / (its value + the sum of the other classes' `log_others`).

    Both arguments are logarithms of shape (row_count, class_count); the result is not.
    """
    log_zeros = np.full((len(log_values), 1), -np.inf)
    prefix_sums = np.logaddexp.accumulate(np.hstack([log_zeros, log_others[:, :-1]]), axis=1)
    suffix_sums = np.logaddexp.accumulate(np.hstack([log_zeros, log_others[:, :0:-1]]), axis=1)
    log_rest = np.logaddexp(prefix_sums, suffix_sums[:, ::-1])
    return np.exp(log_values - np.logaddexp(log_values, log_rest))
