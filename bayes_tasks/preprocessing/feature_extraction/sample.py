"""The sample of training rows on which derived features are fitted and evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Floats, Hashes
from bayes_tasks.parsing.parsed_column import ParsedColumn, ParsingRules
from bayes_tasks.preprocessing.binning import assign_bins
from bayes_tasks.preprocessing.columns import Column, Derivation
from bayes_tasks.preprocessing.feature_extraction.cross_validation import (
    MAX_DENSE_CLASSES,
    FittedEncoding,
    FoldedLabels,
    LogLossGain,
)
from bayes_tasks.preprocessing.feature_extraction.date_components import to_feature_array
from bayes_tasks.preprocessing.feature_extraction.feature_reader import (
    DerivedFeatureReader,
    OutOfFoldWeights,
)
from bayes_tasks.preprocessing.feature_extraction.frequency_lexicon import TrainingWeights
from bayes_tasks.preprocessing.feature_extraction.lexicon import TokenWeights
from bayes_tasks.preprocessing.feature_extraction.target_encoding import (
    CodeStatistics,
    fit_code_encoding,
)
from bayes_tasks.preprocessing.feature_extraction.timeline import Timeline
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.schema_settings import SchemaSettings
from bayes_tasks.preprocessing.type_inference import QUANTILE_BIN_COUNT

# A number's single values get scores only if they add this fraction of what its bins gain.
_MIN_VALUE_GAIN_FRACTION = 0.1
# In nats. Where the baseline is nearly certain, values gain this little by undoing its shrinkage.
_MIN_VALUE_GAIN = 10
# The test is strict because measurements are slightly irregular too, and their scores add noise.
_MIN_VALUE_STANDARD_ERRORS = 5
_HEAD_ROWS = 50_000


class FeatureDefinition(NamedTuple):
    """The `name` and the `derivation` of a feature that has no bins yet."""

    name: str
    derivation: Derivation


class Extraction(NamedTuple):
    """A candidate `column` in its chosen type, and the `features` to derive from it."""

    column: Column
    features: Sequence[FeatureDefinition] = ()


class NumericEvaluation(NamedTuple):
    """The gain of a number's quantile bins, and an encoding of its values if that adds to it."""

    binned_gain: LogLossGain
    value_encoding: FittedEncoding | None


@dataclass(frozen=True)
class ExtractionSample:
    """Labelled training rows, in a random order.

    Attributes:
        table: The candidate columns as canonical labels, with null for missing values.
        class_labels: The labels, with an index for every class.
        timeline: The times of the rows; None unless `data.time` has several values. With one, the
            folds are consecutive periods.
        record_hashes: Equal for the rows of one record or group.
        token_weights: By column name, the weights that `add_score_features` has recorded.
    """

    schema: Schema
    table: pa.Table
    class_labels: FoldedLabels
    record_hashes: Hashes
    timeline: Timeline | None
    settings: SchemaSettings
    token_weights: dict[str, TrainingWeights] = field(default_factory=dict)

    @cached_property
    def folded_labels(self) -> FoldedLabels:
        """The labels with the rarest classes pooled, on which most candidates are tested."""
        return self.class_labels.pool_rare_classes()

    @property
    def uses_frequencies(self) -> bool:
        """Whether codes get a `FrequencyLexicon`, which supports time and any number of classes."""
        return self.timeline is not None or self.class_labels.class_count > MAX_DENSE_CLASSES

    @cached_property
    def reader(self) -> DerivedFeatureReader:
        return DerivedFeatureReader(self.table, {name: name for name in self.table.column_names})

    @cached_property
    def head_reader(self) -> DerivedFeatureReader:
        """A reader of enough rows to choose bin edges from, scored out of fold as in training."""
        times = self.timeline.times[:_HEAD_ROWS] if self.timeline else None
        out_of_fold = OutOfFoldWeights(
            self.token_weights, self.folded_labels.folds[:_HEAD_ROWS], times
        )
        return DerivedFeatureReader(self.table[:_HEAD_ROWS], self.reader.table_names, out_of_fold)

    def compute_binned_gain(self, numbers: Floats) -> LogLossGain:
        """Return the held-out gain of the quantile bins of `numbers`, one for each row."""
        values = ParsedColumn(to_feature_array(numbers), ParsingRules(), factorize=True)
        if len(values.values) < 2:
            return LogLossGain()
        statistics = CodeStatistics.from_values(values, self.folded_labels)
        return statistics.fit_level(_assign_quantile_tokens(values)).gain

    def evaluate_numeric(
        self, values: ParsedColumn, neighbor_count: int = 1, groupings: Sequence[Floats] = ()
    ) -> NumericEvaluation:
        """Return what the bins of `values` gain, and whether single values have further effects.

        Args:
            neighbor_count: If over 1, an effect that this many adjacent values share is discounted.
            groupings: Each has a group number, such as a weekday, for every distinct value. The
                groups' effects are discounted from both results.
        """
        statistics = CodeStatistics.from_values(values, self.folded_labels)
        for groups in groupings:
            statistics = statistics.fit_level(groups.astype(np.uint64)).posterior_statistics
        binned_level = statistics.fit_level(_assign_quantile_tokens(values))
        ranks = values.numbers.argsort().argsort().astype(np.uint64)
        statistics = baseline = binned_level.posterior_statistics
        if neighbor_count > 1:
            statistics = statistics.fit_level(ranks // neighbor_count).posterior_statistics
        value_gain = statistics.fit_level(ranks).gain

        encoding = None
        min_gain = max(_MIN_VALUE_GAIN_FRACTION * binned_level.gain.total, _MIN_VALUE_GAIN)
        is_large = value_gain.total > min_gain
        if is_large and self.folded_labels.is_significant(value_gain, _MIN_VALUE_STANDARD_ERRORS):
            encoding = fit_code_encoding(values, baseline, with_prefixes=False)
        return NumericEvaluation(binned_level.gain, encoding)

    def add_score_features(
        self, source: str, encoding: FittedEncoding, qualifier: str = ""
    ) -> list[FeatureDefinition]:
        """Record `encoding` for the column `source`, and return a feature for each of its scores.

        A single score without a `qualifier` is named after the column itself.
        """
        weights = encoding.weights
        if self.timeline and isinstance(weights, TokenWeights):
            weights = replace(weights, fold_starts=self.timeline.fold_starts)
        self.token_weights[source] = weights
        labels = self.folded_labels if encoding.lexicon.unit == "codes" else self.class_labels
        # The last name is that of the code -1.
        class_names = [*self.schema.target_column.states, "rarer classes"]
        scores = [(f"towards {class_names[code]}", code) for code in labels.scored_classes]
        if labels.is_projected:
            scores = [(f"score {index + 1}", -1) for index in range(labels.class_vectors.shape[1])]
        features = []
        for description, code in scores:
            qualifiers = [qualifier] if qualifier else []
            if len(scores) > 1:
                qualifiers.append(description)
            name = f"{source} ({', '.join(qualifiers)})" if qualifiers else source
            features.append(FeatureDefinition(name, Derivation(source=source, class_code=code)))
        if encoding.lexicon.score_count > len(scores):
            features.append(FeatureDefinition(f"{source} (frequency)", Derivation(source=source)))
        return features


def _assign_quantile_tokens(values: ParsedColumn) -> Hashes:
    """Return the quantile bin of each of `values.values`; a bin for each if they are few."""
    edges = np.sort(values.numbers)
    if len(edges) > QUANTILE_BIN_COUNT:
        row_numbers = values.expand_to_rows(values.numbers, np.nan)
        probabilities = np.arange(1, QUANTILE_BIN_COUNT) / QUANTILE_BIN_COUNT
        edges = np.unique(np.nanquantile(row_numbers, probabilities))
    return assign_bins(values.numbers, edges).astype(np.uint64)
