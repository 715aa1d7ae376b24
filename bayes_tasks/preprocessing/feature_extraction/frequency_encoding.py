"""Fitting a `FrequencyLexicon`: its levels, their pseudo-counts, and a half-life.

They are chosen by log loss on the latest rows, or else on all rows out of fold. That needs only the
probability of each row's own class, so its cost does not grow with the number of classes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Floats, Hashes, Ints
from bayes_tasks.parsing.parsed_column import ParsedColumn, ParsingRules
from bayes_tasks.preprocessing.feature_extraction.cross_validation import (
    FittedEncoding,
    FoldedLabels,
    LogLossGain,
)
from bayes_tasks.preprocessing.feature_extraction.frequency_lexicon import (
    FrequencyLexicon,
    LevelSums,
    hash_row_tokens,
)
from bayes_tasks.preprocessing.feature_extraction.lexicon import TokenWeights, find_period_folds
from bayes_tasks.preprocessing.feature_extraction.outcome_index import (
    FoldIndex,
    OutcomeIndex,
    TimeIndex,
)
from bayes_tasks.preprocessing.feature_extraction.target_encoding import (
    MIN_PREFIX_STANDARD_ERRORS,
    PREFIX_STOPS,
    PSEUDO_COUNTS,
    CodeStatistics,
)
from bayes_tasks.preprocessing.feature_extraction.timeline import Timeline

# As fractions of the period that the rows cover.
_HALF_LIFE_FRACTIONS = 0.5 ** np.arange(1, 8)
# A half-life must gain this many standard errors over no decay.
_MIN_DECAY_STANDARD_ERRORS = 1.0


class _Estimate(NamedTuple):
    """For each evaluated row, its own class's probability and the normalizer of `class_ratios`."""

    probabilities: Floats
    normalizers: Floats


class _Level(NamedTuple):
    """A level's `pseudo_count`, and the `estimate` and its gains over the class priors."""

    pseudo_count: float
    estimate: _Estimate
    row_gains: Floats
    gain: LogLossGain


@dataclass(frozen=True, eq=False)
class FrequencyFitter:
    """Fits the class frequencies of the factorised `values` of a sample's column.

    Attributes:
        sample_labels: The labels of all rows of the sample, with an index for every class.
        timeline: With None, a row sees the other folds instead of the earlier rows.
    """

    values: ParsedColumn
    sample_labels: FoldedLabels
    timeline: Timeline | None

    def compute_gain(self, value_tokens: Hashes) -> LogLossGain:
        """Return the gain of `value_tokens`, one for each distinct value, without decay."""
        tokens = self.values.expand_to_rows(value_tokens, 0)[self._rows]
        return self._fit_level(_TokenSums(self, tokens).compute_sums(None), None).gain

    def fit_encoding(self, with_prefixes: bool, may_decay: bool) -> FittedEncoding:
        """Return the encoding, with prefixes and a half-life where allowed and of use."""
        code_sums = _TokenSums(self, self._hash_tokens(None))
        half_life = self._choose_half_life(code_sums) if may_decay else None
        row_sums = code_sums.compute_sums(half_life)
        code_level = self._fit_level(row_sums, None)
        prefix_levels: dict[int, _Level] = {}
        previous = None
        for stop in PREFIX_STOPS if with_prefixes else ():
            tokens = self._hash_tokens(stop)
            if len(np.unique(tokens)) > len(code_sums.token_index.tokens) / 2:
                continue
            level = self._fit_level(_TokenSums(self, tokens).compute_sums(half_life), previous)
            added_gain = self._subtract_gains(level, previous)
            residual_level = self._fit_level(row_sums, level)
            # A prefix always gains something from its codes. It must add to what they gain alone.
            min_gain = (
                code_level.gain.total + MIN_PREFIX_STANDARD_ERRORS * added_gain.standard_error
            )
            if self.labels.is_significant(added_gain) and residual_level.gain.total > min_gain:
                prefix_levels[stop] = previous = level
                code_level = residual_level

        level_sums = [self._sum_level(stop, half_life) for stop in (*prefix_levels, None)]
        tokens_base64, weights_base64 = _read_final_sums(level_sums, half_life).to_base64()
        lexicon = FrequencyLexicon(
            prefixes=tuple(prefix_levels),
            pseudo_counts=[level.pseudo_count for level in (*prefix_levels.values(), code_level)],
            prior=(self.labels.class_priors @ self.labels.class_vectors).tolist(),
            is_projected=self.labels.is_projected,
            final_time=level_sums[0].outcome_index.final_position if self.timeline else None,
            half_life=half_life,
            tokens=tokens_base64,
            weights=weights_base64,
        )
        log_evidence = None
        if self.timeline:
            log_evidence = code_level.gain.total / self._compute_design_effect(code_level.row_gains)
        return FittedEncoding(lexicon, level_sums, code_level.gain, log_evidence)

    def has_informative_counts(self, encoding: FittedEncoding) -> bool:
        """Return whether the number of rows that a code has in `encoding` predicts the class."""
        assert isinstance(encoding.lexicon, FrequencyLexicon)
        assert not isinstance(encoding.weights, TokenWeights)
        outcome_index, table = encoding.weights[-1]
        rows = self.evaluated_rows
        entries = outcome_index.find_entries(self._hash_tokens(None)[rows], self.positions[rows])
        counts = entries.read_sums(table[:, :1], encoding.lexicon.half_life)[:, 0]
        magnitudes = ParsedColumn(pa.array(np.log2(1 + counts).round()), ParsingRules(), True)
        labels = self._evaluated_labels.pool_rare_classes()
        tokens = np.arange(len(magnitudes.values), dtype=np.uint64)
        gain = CodeStatistics.from_values(magnitudes, labels).fit_level(tokens).gain
        return labels.is_significant(gain)

    def build_index(self, tokens: Hashes) -> OutcomeIndex:
        """Return the index of the rows that have a value, given their `tokens`."""
        if self.timeline:
            return TimeIndex.from_rows(tokens, self.positions, self.timeline.label_delay)
        return FoldIndex.from_rows(tokens, self.positions)

    @cached_property
    def labels(self) -> FoldedLabels:
        """The labels of the rows that have a value, to which the arrays below refer too."""
        return self.sample_labels.select_rows(self._rows)

    @cached_property
    def positions(self) -> Floats:
        return self.timeline.times[self._rows] if self.timeline else self.labels.folds.astype(float)

    @cached_property
    def evaluated_rows(self) -> Ints:
        if not self.timeline:
            return np.arange(len(self.positions))
        return np.flatnonzero(self.timeline._replace(times=self.positions).latest_mask)

    @cached_property
    def evaluated_periods(self) -> Ints:
        """For each evaluated row, its index among consecutive periods of about equal size."""
        if not self.timeline:
            return np.zeros(len(self.evaluated_rows), np.int64)
        times = self.positions[self.evaluated_rows]
        return find_period_folds(self.timeline._replace(times=times).fold_starts, times)

    @cached_property
    def class_ratios(self) -> Floats:
        """Each evaluated period's class priors over those of all rows, shape (classes, periods).

        Estimates are corrected by them, or any code would gain from following a trend of all rows.
        """
        periods = self.evaluated_periods
        labels = self._evaluated_labels
        counts = np.zeros((labels.class_count, periods.max() + 1))
        np.add.at(counts, (labels.labels, periods), labels.weights)
        return counts / counts.sum(axis=0).clip(1e-9) / self.labels.class_priors[:, None]

    @cached_property
    def _rows(self) -> Ints:
        assert self.values.index is not None
        return np.flatnonzero(self.values.index >= 0)

    @cached_property
    def _evaluated_labels(self) -> FoldedLabels:
        return self.labels.select_rows(self.evaluated_rows)

    def _hash_tokens(self, prefix_stop: int | None) -> Hashes:
        return hash_row_tokens(self.values, prefix_stop)[self._rows]

    def _choose_half_life(self, code_sums: _TokenSums) -> float | None:
        """Return the half-life with the largest gain; None unless it is clearly of use."""
        period = float(np.ptp(self.positions))
        if not period:
            return None
        without_decay = best = self._fit_level(code_sums.compute_sums(None), None)
        best_half_life = None
        for half_life in (period * _HALF_LIFE_FRACTIONS).tolist():
            level = self._fit_level(code_sums.compute_sums(half_life), None)
            if level.gain.total > best.gain.total:
                best = level
                best_half_life = half_life
        added_gain = self._subtract_gains(best, without_decay)
        is_useful = self._evaluated_labels.is_significant(added_gain, _MIN_DECAY_STANDARD_ERRORS)
        return best_half_life if is_useful else None

    def _compute_design_effect(self, row_gains: Floats) -> float:
        """Return the factor by which rows of one code and time inflate the variance of a gain."""
        if not row_gains.any():
            return 1.0
        assert self.values.index is not None
        rows = self.evaluated_rows
        time_indices = np.unique(self.positions[rows], return_inverse=True)[1]
        keys = time_indices * len(self.values.values) + self.values.index[self._rows[rows]]
        weighted_gains = self._evaluated_labels.weights * row_gains
        cluster_gains = np.bincount(np.unique(keys, return_inverse=True)[1], weighted_gains)
        return max(float(cluster_gains @ cluster_gains / (weighted_gains @ row_gains)), 1.0)

    def _subtract_gains(self, level: _Level, baseline: _Level | None) -> LogLossGain:
        row_gains = level.row_gains - baseline.row_gains if baseline else level.row_gains
        return LogLossGain.from_row_gains(row_gains, self._evaluated_labels.weights)

    def _fit_level(self, row_sums: _RowSums, previous: _Level | None) -> _Level:
        """Return the level with the best pseudo-count, shrunk towards `previous` or the priors."""
        evaluated = self._evaluated_labels
        priors = self.labels.class_priors[evaluated.labels]
        target = previous.estimate if previous else _Estimate(priors, np.ones(len(priors)))
        best = None
        for pseudo_count in PSEUDO_COUNTS.tolist():
            totals = row_sums.counts + pseudo_count
            estimate = _Estimate(
                (row_sums.own_class_counts + pseudo_count * target.probabilities) / totals,
                (row_sums.class_ratios + pseudo_count * target.normalizers) / totals,
            )
            row_gains = np.log(estimate.probabilities / (estimate.normalizers * priors))
            gain = LogLossGain.from_row_gains(row_gains, evaluated.weights)
            if best and gain.total < best.gain.total:
                break
            best = _Level(pseudo_count, estimate, row_gains, gain)
        assert best
        return best

    def _sum_level(self, prefix_stop: int | None, half_life: float | None) -> LevelSums:
        labels = self.labels
        outcome_index = self.build_index(self._hash_tokens(prefix_stop))
        vectors = np.column_stack([np.ones(labels.class_count), labels.class_vectors])
        table = outcome_index.accumulate_vectors(labels.labels, labels.weights, vectors, half_life)
        return LevelSums(outcome_index, table)


class _RowSums(NamedTuple):
    """For each evaluated row: the visible rows, those of its class, and their summed ratios."""

    counts: Floats
    own_class_counts: Floats
    class_ratios: Floats


class _TokenSums:
    """The indices of one level's `tokens`, which serve for every half-life."""

    def __init__(self, fitter: FrequencyFitter, tokens: Hashes) -> None:
        self._fitter = fitter
        rows = fitter.evaluated_rows
        self.token_index = fitter.build_index(tokens)
        self._token_entries = self.token_index.find_entries(tokens[rows], fitter.positions[rows])
        token_indices = np.searchsorted(self.token_index.tokens, tokens)
        pairs = (token_indices * fitter.labels.class_count + fitter.labels.labels).astype(np.uint64)
        self._pair_index = fitter.build_index(pairs)
        self._pair_entries = self._pair_index.find_entries(pairs[rows], fitter.positions[rows])

    def compute_sums(self, half_life: float | None) -> _RowSums:
        labels, weights = self._fitter.labels.labels, self._fitter.labels.weights
        ones = np.ones((self._fitter.labels.class_count, 1))
        vectors = np.column_stack([ones, self._fitter.class_ratios])
        token_table = self.token_index.accumulate_vectors(labels, weights, vectors, half_life)
        pair_table = self._pair_index.accumulate_vectors(labels, weights, ones, half_life)
        sums = self._token_entries.read_sums(token_table, half_life)
        class_ratios = sums[np.arange(len(sums)), 1 + self._fitter.evaluated_periods]
        own_class_counts = self._pair_entries.read_sums(pair_table, half_life)[:, 0]
        return _RowSums(sums[:, 0].copy(), own_class_counts, class_ratios)


def _read_final_sums(level_sums: list[LevelSums], half_life: float | None) -> TokenWeights:
    """Return the sums over all rows for the tokens of every level, as one weight set."""
    sums = []
    for outcome_index, table in level_sums:
        positions = np.full(len(outcome_index.tokens), outcome_index.final_position, float)
        entries = outcome_index.find_entries(outcome_index.tokens, positions)
        sums.append(entries.read_sums(table, half_life))
    tokens = np.concatenate([outcome_index.tokens for outcome_index, _ in level_sums])
    order = tokens.argsort()
    return TokenWeights(tokens[order], np.concatenate(sums)[order, None].astype(np.float32))
