"""Computing and encoding the derived features of a table's columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayes_tasks.core.arrays import UNSEEN, Codes, Floats, Ints, Mask
from bayes_tasks.core.errors import InputError
from bayes_tasks.parsing.arrow_arrays import is_string_type
from bayes_tasks.parsing.date_rules import DateValues, find_first_text
from bayes_tasks.parsing.parsed_column import ParsedColumn, ParsingRules
from bayes_tasks.parsing.text import to_string_array
from bayes_tasks.preprocessing.columns import (
    CategoricalColumn,
    Column,
    DateColumn,
    Derivation,
    SourceColumn,
    VariableColumn,
)
from bayes_tasks.preprocessing.feature_extraction.date_components import (
    compute_date_component,
    list_sentinel_states,
    to_feature_array,
)
from bayes_tasks.preprocessing.feature_extraction.frequency_lexicon import (
    FrequencyLexicon,
    TrainingWeights,
)
from bayes_tasks.preprocessing.feature_extraction.lexicon import (
    ENCODING_FOLD_COUNT,
    TokenWeights,
    find_period_folds,
)

# Scores are rounded, so that the order of a sum cannot move a row across a bin edge.
_SCORE_DECIMALS = 3


@dataclass(frozen=True)
class OutOfFoldWeights:
    """`weights` by column name, and each training row's weight set and, if it has one, time."""

    weights: Mapping[str, TrainingWeights]
    set_indices: Ints
    times: Floats | None

    def find_sets(self, token_weights: TokenWeights) -> Ints:
        """Return the set of `token_weights` that was fitted without each row."""
        if token_weights.fold_starts is None:
            return self.set_indices
        assert self.times is not None
        folds = find_period_folds(token_weights.fold_starts, self.times)
        return np.where(self.set_indices < ENCODING_FOLD_COUNT, folds, self.set_indices)


class EncodedFeature(NamedTuple):
    """A derived feature's variable `name`, and its `codes` and (if numeric) `numbers` by row."""

    name: str
    codes: Codes
    numbers: Floats | None


@dataclass(frozen=True)
class DerivedFeatureReader:
    """A `table`, with caches of its parsed columns.

    Attributes:
        table_names: The name in `table` of each of the schema's columns that it has.
        out_of_fold: For training rows, the token weights to use in place of the lexicons'.
    """

    table: pa.Table
    table_names: Mapping[str, str]
    out_of_fold: OutOfFoldWeights | None = None
    _values: dict[str, ParsedColumn] = field(default_factory=dict)
    _dates: dict[str, DateValues] = field(default_factory=dict)

    def encode_features(self, column: SourceColumn) -> Iterator[EncodedFeature]:
        """Yield each derived feature of `column`. An unreadable or unknown value is UNSEEN."""
        features = column.derived_features
        derivations = [feature.derivation for feature in features if feature.derivation]
        feature_values = self.compute_features(column, derivations)
        for feature, derivation, values in zip(features, derivations, feature_values, strict=True):
            array = to_feature_array(values, derivation.date_component)
            if derivation.date_component == "sentinel" and isinstance(column, DateColumn):
                states = to_string_array(list_sentinel_states(column.date_rules))
                array = pa.DictionaryArray.from_arrays(array.cast(pa.int32()), states)
            factorize = isinstance(feature, CategoricalColumn)
            codes = np.empty(self.table.num_rows, np.int16)
            numbers = feature.encode(ParsedColumn(array, ParsingRules(), factorize), out=codes)
            is_missing = self.get_feature_missing_mask(column, derivation)
            codes[np.isnan(values) & ~is_missing] = UNSEEN
            yield EncodedFeature(feature.name, self._fill_from_state_names(feature, codes), numbers)

    def compute_features(
        self, column: SourceColumn, derivations: Sequence[Derivation]
    ) -> Iterator[Floats]:
        """Yield each row's number for each of `derivations` of `column`; NaN if it has none."""
        scores = iter(self._compute_scores(column).T if column.lexicon else ())
        for derivation in derivations:
            if derivation.date_component is None:
                yield next(scores)
                continue
            assert isinstance(column, DateColumn)
            component = derivation.date_component
            if component in ("hour", "weekday", "distance"):
                self._validate_clocks(column, derivation.start_column)
            if component == "sentinel":
                yield self._get_sentinel_codes(column)
            elif derivation.start_column:
                if derivation.spans_zones:
                    self._validate_offsets(derivation.start_column, column)
                days = self.compute_distances(
                    derivation.start_column, column, derivation.spans_zones
                )
                yield compute_date_component(days, component)
            else:
                yield compute_date_component(self.get_days(column), component)

    def compute_distances(
        self, start_column: DateColumn, end_column: DateColumn, spans_zones: bool
    ) -> Floats:
        """Return each row's days from one column to the other: in UTC if both have time zones.

        Args:
            spans_zones: Whether an unknown offset gives NaN, instead of the clocks' difference.
        """
        if not (start_column.date_rules.is_zoned and end_column.date_rules.is_zoned):
            return self.get_days(end_column) - self.get_days(start_column)
        start, end = (
            self.get_values(column).expand_to_rows(self._get_dates(column).utc_days, np.nan)
            for column in (start_column, end_column)
        )
        if spans_zones:
            return end - start
        local_distances = self.get_days(end_column) - self.get_days(start_column)
        return np.where(np.isnan(end - start), local_distances, end - start)

    def get_missing_mask(self, column: Column) -> Mask:
        """Return the rows in which `column` is missing."""
        return _find_missing_rows(self.get_values(column))

    def get_feature_missing_mask(self, column: Column, derivation: Derivation) -> Mask:
        """Return the rows in which a column that `derivation` needs is missing or a sentinel."""
        is_missing = np.zeros(self.table.num_rows, bool)
        for source in filter(None, [column, derivation.start_column]):
            is_missing |= self.get_missing_mask(source)
            if isinstance(source, DateColumn) and derivation.date_component != "sentinel":
                is_missing |= self._get_sentinel_codes(source) > 0
        return is_missing

    def get_values(self, column: Column) -> ParsedColumn:
        """Return the factorised values of `column`; all null if it is absent or hidden."""
        if column.name not in self._values:
            if column.name in self.table_names and not column.is_hidden:
                name = self.table_names[column.name]
                array = self.table[name]
                rules = column.rules.with_table_metadata(self.table, name)
            else:
                array = pa.nulls(self.table.num_rows)
                rules = column.rules
            self._values[column.name] = ParsedColumn(array, rules, factorize=True)
        return self._values[column.name]

    def get_days(self, column: DateColumn) -> Floats:
        """Return each row's days since 1970 in `column`; NaN for a sentinel or for no date."""
        return self.get_values(column).expand_to_rows(self._get_dates(column).days, np.nan)

    def get_times(self, column: DateColumn) -> Floats:
        """Return each row's time: its days, or its number if `column` has no `date_format`."""
        if column.date_format:
            return self.get_days(column)
        values = self.get_values(column)
        return values.expand_to_rows(values.observed_numbers, np.nan)

    def get_token_values(self, column: Column) -> ParsedColumn:
        """Return the values of `column` that its lexicon scores: for a date, the whole days."""
        if not isinstance(column, DateColumn):
            return self.get_values(column)
        whole_days = compute_date_component(self.get_days(column), "date")
        return ParsedColumn(to_feature_array(whole_days), ParsingRules(), factorize=True)

    def _compute_scores(self, column: SourceColumn) -> Floats:
        """Return the lexicon's scores, shape (rows, scores); NaN for missing or unknown values."""
        values = self.get_token_values(column)
        if isinstance(column.lexicon, FrequencyLexicon):
            return self._compute_frequency_scores(column, column.lexicon).round(_SCORE_DECIMALS)
        assert column.lexicon and values.index is not None
        token_weights = column.lexicon.token_weights
        set_indices = np.zeros(self.table.num_rows, np.int64)
        if self.out_of_fold:
            training_weights = self.out_of_fold.weights[column.name]
            assert isinstance(training_weights, TokenWeights)
            token_weights = training_weights
            set_indices = self.out_of_fold.find_sets(token_weights)
        row_scores = np.full((self.table.num_rows, column.lexicon.score_count), np.nan)
        is_present = ~_find_missing_rows(values)
        for set_index in np.unique(set_indices[is_present]):
            rows = np.flatnonzero(is_present & (set_indices == set_index))
            is_used = np.zeros(len(values.values), bool)
            is_used[values.index[rows]] = True
            set_weights = TokenWeights(token_weights.tokens, token_weights.weights[:, [set_index]])
            scores = column.lexicon.compute_scores(values.select_values(is_used), set_weights)[:, 0]
            scores[~scores.any(axis=1)] = np.nan
            row_scores[rows] = scores[is_used.cumsum()[values.index[rows]] - 1]
        return row_scores.round(_SCORE_DECIMALS, out=row_scores)

    def _compute_frequency_scores(self, column: SourceColumn, lexicon: FrequencyLexicon) -> Floats:
        values = self.get_values(column)
        if not self.out_of_fold:
            times = self.get_times(column.time_column) if column.time_column else None
            return lexicon.compute_scores(values, times)
        levels = self.out_of_fold.weights[column.name]
        assert not isinstance(levels, TokenWeights)
        positions = self.out_of_fold.times
        if positions is None or lexicon.final_time is None:
            positions = self.out_of_fold.set_indices.astype(float)
        return lexicon.compute_training_scores(values, levels, positions)

    def _get_dates(self, column: DateColumn) -> DateValues:
        if column.name not in self._dates:
            values = self.get_values(column)
            self._dates[column.name] = column.date_rules.read_values(values, column.date_format)
        return self._dates[column.name]

    def _get_sentinel_codes(self, column: DateColumn) -> Floats:
        codes = self._get_dates(column).sentinel_codes
        return self.get_values(column).expand_to_rows(codes, np.nan)

    def _validate_clocks(self, *columns: DateColumn | None) -> None:
        for column in filter(None, columns):
            unmatched_mask = self._get_dates(column).unmatched_mask
            column.date_rules.validate_clock(self.get_values(column), unmatched_mask)

    def _validate_offsets(self, start_column: DateColumn, end_column: DateColumn) -> None:
        """Raise InputError if either column has a time of day without a zone, and none is known."""
        for column in start_column, end_column:
            values = self.get_values(column)
            value = find_first_text(values, self._get_dates(column).zoneless_mask)
            if value is not None:
                raise InputError(
                    f"{values.rules.place} holds {value!r}, which has no UTC offset, but the model "
                    f"reads the time from {start_column.name!r} to {end_column.name!r}, which were "
                    "in different zones in training. Add the offset, as in 2026-01-31 14:00+01:00."
                )

    def _fill_from_state_names(self, feature: VariableColumn, codes: Codes) -> Codes:
        """Return `codes`, filled in where a column named after `feature` has a state's name.

        Rows that were sampled from a network have such columns.
        """
        if feature.name not in self.table.column_names or codes.min(initial=0) >= 0:
            return codes
        values = ParsedColumn(self.table[feature.name], ParsingRules(), factorize=True)
        if not is_string_type(values.values.type):
            return codes
        value_codes = pc.index_in(values.raw_text, pa.array(feature.states)).fill_null(-1)
        named_codes = values.expand_to_rows(np.asarray(value_codes, np.int16), -1)
        return np.where((codes < 0) & (named_codes >= 0), named_codes, codes)


def _find_missing_rows(values: ParsedColumn) -> Mask:
    return values.expand_to_rows(values.missing_mask.astype(np.int16), 1) > 0
