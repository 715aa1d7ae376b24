"""Gradient boosting of tables for conditional likelihood, with one damped Newton step each.

Each table's family is grown on the residuals of the earlier tables. This module draws the random
choices and does early stopping; `newton_steps` does the arithmetic, one batch of tables at a time.
"""

from collections.abc import Sequence
from functools import partial
from math import log2

import numpy as np

from bayes_tasks.classifiers.additive.backoff import Axis, Family
from bayes_tasks.classifiers.additive.binned_data import MAX_BINS, BinnedData, BinnedFold
from bayes_tasks.classifiers.additive.newton_steps import (
    LEVELS_PER_AXIS,
    BoostingRows,
    SplitSearch,
    TableBatch,
    run_newton_steps,
)
from bayes_tasks.classifiers.additive.tables import AdditiveTables, LogOdds
from bayes_tasks.core.arrays import Floats, Ints, Mask
from bayes_tasks.core.parallel import parallel_map
from bayes_tasks.core.softmax import softmax
from bayes_tasks.learning.structure.problem import Deadline

# The family of each table, in the order of boosting.
BoostingRun = list[Family]

# The learning rate rises over the first tables, since data that needs many has little noise.
_INITIAL_LEARNING_RATE = 0.12
_FINAL_LEARNING_RATE = 0.3
_WARMUP_TABLE_COUNT = 600
_MAX_SEARCH_ROWS = 16_000
_MIN_CANDIDATES = 4
_MAX_CANDIDATES = 48
_MIN_DEPTH = 3
_MAX_DEPTH = 8
_MAX_TABLE_VALUES = 20_000
_MAX_TOTAL_VALUES = 16_000_000
_MAX_TABLES = 1500
# A limit on tables times classes, since each class costs one pass over the rows.
_MAX_ROW_PASSES = 40_000
# Boosting stops once this many tables, plus a fifth of the best count, have not lowered the loss.
_EARLY_STOPPING_TABLES = 16
_MIN_LOSS_IMPROVEMENT = 1e-4
_MIN_BATCH_SIZE = 8

# Passed to the kernel where the families are given.
_NO_SEARCH = SplitSearch(
    bin_counts=np.empty(0, np.int64),
    is_ordered=np.empty(0, bool),
    adjacency=np.empty((0, 0), bool),
    sample_size=0.0,
    sampling_uniforms=np.empty(0),
    sampling_offsets=np.empty(0, np.int64),
    contrasts=np.empty((0, 0, 0)),
    candidates=np.empty((0, 0), np.int64),
    candidate_counts=np.empty(0, np.int64),
    split_shifts=np.empty((0, 0, 0)),
)


def grow_boosting_runs(
    folds: Sequence[BinnedFold],
    initial_models: Sequence[AdditiveTables],
    adjacency: Mask,
    seed: int,
    deadline: Deadline,
    max_tables: int = _MAX_TABLES,
) -> list[AdditiveTables]:
    """Boost on all `folds` in lockstep, until their total validation loss stops falling.

    Args:
        initial_models: For each fold, the model to improve on.
        adjacency: Which pairs of features may share a table. A feature that is not adjacent to
            itself is not used.

    Returns:
        Each fold's new tables, without its initial model.
    """

    def create_booster(fold_index: int) -> _Booster:
        rng = np.random.default_rng([seed, fold_index])
        return _Booster(folds[fold_index], initial_models[fold_index], adjacency, rng)

    boosters = parallel_map(create_booster, range(len(folds)))
    class_count = folds[0].train.class_count
    values_per_table = len(folds) * LEVELS_PER_AXIS ** boosters[0].max_depth * (class_count - 1)
    max_tables = min(
        max_tables, _MAX_TOTAL_VALUES // values_per_table, _MAX_ROW_PASSES // class_count
    )
    if not adjacency.any():
        max_tables = 0

    total_weight = sum(fold.validation.weights.sum() for fold in folds)
    best_loss = sum(booster.compute_validation_loss() for booster in boosters) / total_weight
    best_count = 0
    table_count = 0
    while table_count < min(max_tables, 1.2 * best_count + _EARLY_STOPPING_TABLES):
        if not deadline.try_start_step(f"Boosting table {table_count + 1:,}"):
            break
        batch_size = max(_MIN_BATCH_SIZE, table_count // 10)
        fold_losses = parallel_map(partial(_Booster.add_tables, table_count=batch_size), boosters)
        loss = sum(fold_losses) / total_weight
        table_count += batch_size
        if loss < best_loss - _MIN_LOSS_IMPROVEMENT:
            best_loss = loss
            best_count = table_count
    return [booster.get_tables(best_count) for booster in boosters]


def refit_boosting_runs(
    data: BinnedData, initial_model: AdditiveTables, runs: Sequence[BoostingRun]
) -> AdditiveTables:
    """Repeat the steps of each of `runs` on `data` from `initial_model`, and return their mean."""
    initial_rows = _create_boosting_rows(data, initial_model)
    no_validation_rows = BoostingRows(
        data.bins[:, :0].copy(), data.labels[:0], data.weights[:0], initial_rows.probabilities[:0]
    )

    def refit_run(run: BoostingRun) -> AdditiveTables:
        max_depth = max(map(len, run), default=0)
        batch = _allocate_batch(0, len(run), max_depth, data.class_count)
        for table_index, family in enumerate(run):
            batch.depths[table_index] = len(family)
            for axis_index, axis in enumerate(family):
                batch.features[table_index, axis_index] = axis.feature
                batch.levels[table_index, axis_index, : len(axis.levels)] = axis.level_by_bin
        rows = initial_rows._replace(probabilities=initial_rows.probabilities.copy())
        run_newton_steps(rows, no_validation_rows, _NO_SEARCH, batch)
        return AdditiveTables(run, _concatenate_log_odds([batch], len(run), data.class_count))

    refitted = parallel_map(refit_run, runs)
    return AdditiveTables.from_weighted_sum((tables, 1 / len(runs)) for tables in refitted)


class _Booster:
    """One fold's boosting run, with the current probabilities of its rows."""

    def __init__(
        self,
        fold: BinnedFold,
        initial_model: AdditiveTables,
        adjacency: Mask,
        rng: np.random.Generator,
    ) -> None:
        self.max_depth = _choose_max_depth(fold.train)
        self._data = fold.train
        self._adjacency = adjacency
        self._rng = rng
        self._train_rows = _create_boosting_rows(fold.train, initial_model)
        self._validation_rows = _create_boosting_rows(fold.validation, initial_model)
        self._sampling_uniforms = rng.random(2 * fold.train.row_count)
        self._batches: list[TableBatch] = []

    def compute_validation_loss(self) -> float:
        """Return the total weighted log loss of the validation rows."""
        rows = self._validation_rows
        label_probabilities = rows.probabilities[np.arange(len(rows.labels)), rows.labels]
        return -(np.log(label_probabilities + 1e-30) * rows.weights).sum()

    def add_tables(self, table_count: int) -> float:
        """Grow `table_count` more tables, and return the validation loss after them."""
        data = self._data
        candidates, candidate_counts = self._sample_candidates(table_count)
        search = SplitSearch(
            bin_counts=data.bin_counts,
            is_ordered=data.is_ordered,
            adjacency=self._adjacency,
            sample_size=float(min(_MAX_SEARCH_ROWS, data.row_count / 2)),
            sampling_uniforms=self._sampling_uniforms,
            sampling_offsets=self._rng.integers(data.row_count, size=table_count),
            contrasts=self._sample_contrasts(table_count),
            candidates=candidates,
            candidate_counts=candidate_counts,
            split_shifts=self._rng.random((table_count, self.max_depth, candidates.shape[1])),
        )
        first_index = sum(len(batch.learning_rates) for batch in self._batches)
        batch = _allocate_batch(first_index, table_count, self.max_depth, data.class_count)
        run_newton_steps(self._train_rows, self._validation_rows, search, batch)
        self._batches.append(batch)
        return self.compute_validation_loss()

    def get_tables(self, table_count: int) -> AdditiveTables:
        """Return the first `table_count` tables."""
        bin_counts = self._data.bin_counts.tolist()
        families: list[Family] = []
        for batch in self._batches:
            remaining_count = table_count - len(families)
            for index, features in enumerate(batch.features[:remaining_count].tolist()):
                axes = zip(features[: batch.depths[index]], batch.levels[index], strict=False)
                family = tuple(
                    Axis(feature, LEVELS_PER_AXIS, levels[: bin_counts[feature]].tobytes())
                    for feature, levels in axes
                )
                families.append(family)
        log_odds = _concatenate_log_odds(self._batches, table_count, self._data.class_count)
        return AdditiveTables(families, log_odds)

    def _sample_contrasts(self, table_count: int) -> Floats:
        """Return class contrasts for each table: one for two classes, or else three random ones."""
        class_count = self._data.class_count
        if class_count == 2:
            return np.tile([-1.0, 1.0], (table_count, 1, 1))
        orthonormal, _ = np.linalg.qr(self._rng.standard_normal((table_count, class_count, 3)))
        return orthonormal.transpose(0, 2, 1).copy()

    def _sample_candidates(self, table_count: int) -> tuple[Ints, Ints]:
        """Return, for each table, the features in random order and how many of them to try.

        Each table tries a random fraction of the features. Where that exceeds `_MAX_CANDIDATES`,
        the features are sampled in proportion to their relevance.
        """
        features = np.flatnonzero(self._adjacency.diagonal())
        fractions = self._rng.uniform(0.15, 0.7, table_count)
        candidate_counts = np.rint(len(features) * fractions).astype(np.int64).clip(_MIN_CANDIDATES)
        sort_keys = self._rng.exponential(size=(table_count, len(features)))
        exceeds_limit = candidate_counts > _MAX_CANDIDATES
        if exceeds_limit.any():
            relevance = self._data.relevance[features]
            sort_keys[exceeds_limit] /= relevance + relevance.mean() + 1e-12
        order = np.argsort(sort_keys, axis=1)[:, :_MAX_CANDIDATES]
        return np.ascontiguousarray(features[order]), candidate_counts.clip(max=order.shape[1])


def _choose_max_depth(data: BinnedData) -> int:
    """Return the number of axes for each table, which grows with the log of the row count."""
    depth = min(_MAX_DEPTH, max(_MIN_DEPTH, round(0.6 * log2(data.row_count) - 0.6)))
    while depth > 1 and LEVELS_PER_AXIS**depth * data.class_count > _MAX_TABLE_VALUES:
        depth -= 1
    return depth


def _create_boosting_rows(data: BinnedData, initial_model: AdditiveTables) -> BoostingRows:
    probabilities = initial_model.compute_logits(data.bins)
    softmax(probabilities)
    return BoostingRows(data.bins, data.labels, data.weights, probabilities)


def _allocate_batch(
    first_index: int, table_count: int, max_depth: int, class_count: int
) -> TableBatch:
    """Return an unfilled batch for the `table_count` tables of a run from `first_index` on."""
    table_indices = np.arange(first_index, first_index + table_count)
    warmup_fractions = np.minimum(table_indices / _WARMUP_TABLE_COUNT, 1)
    rate_range = _FINAL_LEARNING_RATE - _INITIAL_LEARNING_RATE
    return TableBatch(
        learning_rates=_INITIAL_LEARNING_RATE + rate_range * warmup_fractions,
        depths=np.zeros(table_count, np.int64),
        features=np.zeros((table_count, max_depth), np.int64),
        levels=np.zeros((table_count, max_depth, MAX_BINS), np.uint8),
        log_odds=np.empty((table_count, LEVELS_PER_AXIS**max_depth, class_count - 1), np.float32),
    )


def _concatenate_log_odds(
    batches: Sequence[TableBatch], table_count: int, class_count: int
) -> LogOdds:
    """Return the entries of the first `table_count` tables in `batches`."""
    tables = [
        table[: LEVELS_PER_AXIS**depth]
        for batch in batches
        for table, depth in zip(batch.log_odds, batch.depths.tolist(), strict=True)
    ]
    return np.concatenate([np.empty((0, class_count - 1), np.float32), *tables[:table_count]])
