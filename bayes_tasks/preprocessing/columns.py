"""The six types of column in a schema, and how their values are encoded and decoded.

`AnyColumn` is the union of the six, discriminated by `data_type`. They share three bases: `Column`,
`VariableColumn` for those that are encoded directly, and `SourceColumn` for those from which
features can be derived.
"""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import ConfigDict, Field

from bayes_tasks.core.arrays import MISSING, UNSEEN, Codes, Floats
from bayes_tasks.core.errors import InputError, suggest_name
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.data.variable import Variable
from bayes_tasks.parsing import text
from bayes_tasks.parsing.arrow_arrays import expand_to_rows
from bayes_tasks.parsing.date_formats import match_dates
from bayes_tasks.parsing.date_rules import DateRules
from bayes_tasks.parsing.dates import format_days
from bayes_tasks.parsing.numbers import format_numbers
from bayes_tasks.parsing.parsed_column import MAX_EXACT_INTEGER, ParsedColumn, ParsingRules
from bayes_tasks.preprocessing.binning import assign_bins, format_bin_names
from bayes_tasks.preprocessing.feature_extraction.date_components import DateComponent
from bayes_tasks.preprocessing.feature_extraction.frequency_lexicon import FrequencyLexicon
from bayes_tasks.preprocessing.feature_extraction.lexicon import Lexicon
from bayes_tasks.preprocessing.schema_settings import SchemaSettings
from bayes_tasks.preprocessing.state_matcher import StateMatcher, hash_pooled_label
from bayes_tasks.preprocessing.states import POOLED_STATE

Role = Literal["feature", "target", "id", "group", "time", "weight", "exclude", "keep", "unused"]

MAX_FLOAT = float(np.finfo(np.float64).max)
_MAX_CACHED_SCALARS = 1000


class Column(StoredModel):
    """The attributes that every type of column has.

    Attributes:
        decision: One or two sentences for reports, on how the column is used and why.
        rules: How its raw values are parsed.
        missing_rate: The fraction of training rows with a missing value; None if unknown.
        unseen_rate: The expected fraction of new rows with a value that training did not have.
        indicator: The name of its missing-indicator variable, if it has one.
        is_hidden: Whether it is unobserved whatever a table contains.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    data_type: str
    role: Role = "feature"
    decision: str = ""
    rules: ParsingRules = ParsingRules()
    missing_rate: float | None = None
    unseen_rate: float = 0.0
    indicator: str | None = None
    is_hidden: bool = False

    @property
    def is_variable(self) -> bool:
        """Whether the column itself is a variable of the model."""
        return False

    @property
    def input_name(self) -> str:
        """The name of the input column that it is, or is derived from."""
        return self.name

    @property
    def variable_names(self) -> list[str]:
        """Its own name if it is a variable, then those of its derived features."""
        own_names = [self.name] if self.is_variable else []
        return own_names + [feature.name for feature in self.get_derived_features()]

    def get_derived_features(self) -> Sequence[VariableColumn]:
        return ()

    def get_values(self, table: pa.Table, name: str) -> ParsedColumn:
        """Return this column's values in `table`, where it is called `name`."""
        rules = self.rules.with_table_metadata(table, name)
        return ParsedColumn(table[name], rules, factorize=not isinstance(self, NumericColumn))

    def copy_with(self, **changes: object) -> Self:
        """Return a validated copy with `changes`. Unlike `model_copy`, it drops cached values."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return type(self)(**(fields | changes))


class Derivation(StoredModel):
    """How a derived feature is computed from the input column that is called `source`.

    Without a `date_component`, the feature is an output of the source's lexicon.

    Attributes:
        start_column: The date from which the component `distance` is measured.
        spans_zones: Whether the two dates of a distance were in different zones in training.
        class_code: The class that a lexicon's score is for; -1 for several classes together.
            None for the frequency of a code.
    """

    model_config = ConfigDict(frozen=True)

    source: str
    date_component: DateComponent | None = None
    start_column: DateColumn | None = None
    spans_zones: bool = False
    class_code: int | None = None


class VariableColumn(Column):
    """A column whose values are encoded directly, as the states or numbers of one variable.

    Attributes:
        aliases: The state code of each known label that is not a state name.
        representative_values: A value for each state, as text. Empty if the state names serve.
        value_type: The name of the Arrow type in which values are decoded.
        derivation: None unless this is a derived feature of another column.
    """

    states: tuple[str, ...] = ()
    aliases: dict[str, int] = {}
    representative_values: tuple[str, ...] = ()
    value_type: str = "string"
    derivation: Derivation | None = None

    @property
    def is_variable(self) -> bool:
        return self.role in ("feature", "target")

    @property
    def input_name(self) -> str:
        return self.derivation.source if self.derivation else self.name

    @property
    def variable(self) -> Variable:
        return Variable(self.name, self.states)

    @property
    def supports_scalar_encoding(self) -> bool:
        """Whether `encode_scalar` gives the codes that `Schema.encode` gives for this column."""
        return not self.is_hidden

    @cached_property
    def state_values(self) -> pa.Array:
        """A value of `value_type` for each state. In a numeric type, the pooled state is null."""
        values: Sequence[str | None] = self.representative_values or self.states
        if self.value_type != "string":
            values = [None if value == POOLED_STATE else value for value in values]
        return text.to_string_array(values).cast(pa.type_for_alias(self.value_type))

    @cached_property
    def matcher(self) -> StateMatcher:
        return StateMatcher(self.name, self.states, self.aliases)

    def encode(self, values: ParsedColumn, out: Codes) -> Floats | None:
        """Write each row's code to `out`, and return each row's number if the column is numeric."""
        codes, numbers = self._encode_distinct_values(values)
        if values.index is None:
            out[:] = codes
        else:
            expand_to_rows(codes, values.index, MISSING, out)
        return None if numbers is None else values.expand_to_rows(numbers, np.nan)

    @abstractmethod
    def encode_scalar(self, value: Any) -> int | None:
        """Return the code of one Python `value`, or None if only `encode` can determine it."""

    @abstractmethod
    def _encode_distinct_values(self, values: ParsedColumn) -> tuple[Codes, Floats | None]:
        """Return the code, and the number if there is one, of each entry of `values.values`."""

    def match_states(self, values: ParsedColumn) -> Codes:
        """Return the code of the state that each entry of `values.values` names."""
        return self.matcher.match_states(values)

    def encode_labels(self, labels: Iterable[str]) -> Codes:
        """Return the code of the state that each of `labels` names; negative if there is none."""
        return self.match_states(ParsedColumn(text.to_string_array(labels), self.rules))

    def get_class_code(self, label: str, setting: str) -> int:
        """Return the code of the class `label`, or raise an error that names `setting`."""
        code = int(self.encode_labels([label])[0])
        if code < 0:
            hint = suggest_name(label, self.states)
            raise InputError(f"{setting}: {self.name!r} has no class {label!r}. {hint}")
        return code

    def resolve_positive_class(self, settings: SchemaSettings) -> str | None:
        """Return the state that `settings.positive` names, if that is set."""
        if not settings.positive:
            return settings.positive
        return self.states[self.get_class_code(settings.positive, "data.positive")]


class SourceColumn(Column):
    """A column from which features can be derived, such as a date's hour or a code's score.

    Attributes:
        lexicon: The token weights from which its scores are computed, if it has any.
        time_column: The column by which the outcomes in `lexicon` decay, if they do.
        strongest_values: The codes or words with the most extreme scores, of those that enough
            records share for a report to name them.
    """

    derived_features: tuple[FeatureColumn, ...] = ()
    lexicon: Annotated[Lexicon | FrequencyLexicon, Field(discriminator="unit")] | None = None
    time_column: DateColumn | None = None
    strongest_values: tuple[str, ...] = ()

    def get_derived_features(self) -> Sequence[VariableColumn]:
        return self.derived_features


class CategoricalColumn(VariableColumn):
    """A category or a count. A `constant` is encoded only for its missing indicator.

    Attributes:
        pooled_hashes: The hashes of the labels in the pooled state.
        has_textual_numbers: Whether numbers are compared as text, so that 345.10 is not 345.1.
        is_count: Whether the states are integers, and any other number takes the next lower one.
        catch_all_code: The state of every unknown label, if there were too many labels to list.
    """

    data_type: Literal["category", "constant"] = "category"
    pooled_hashes: tuple[str, ...] = ()
    has_textual_numbers: bool = False
    is_count: bool = False
    catch_all_code: int | None = None

    @cached_property
    def matcher(self) -> StateMatcher:
        return StateMatcher(
            self.name,
            self.states,
            self.aliases,
            frozenset(self.pooled_hashes),
            self.has_textual_numbers,
            self.is_count,
            self.catch_all_code,
        )

    def with_pooled_values(self, labels: Iterable[str]) -> Self:
        """Return a copy with `labels` in the pooled state, which is appended if it is absent."""
        raw_labels = text.to_string_array(labels)
        variants = raw_labels.to_pylist() + text.normalize_labels(raw_labels).to_pylist()
        hashes = {hash_pooled_label(self.name, label) for label in variants}
        states = self.states
        values = self.representative_values or self.states
        if POOLED_STATE not in states:
            states = (*states, POOLED_STATE)
            values = (*values, POOLED_STATE)
        pooled_hashes = tuple(sorted(hashes.union(self.pooled_hashes)))
        return self.copy_with(
            states=states, representative_values=values, pooled_hashes=pooled_hashes
        )

    def encode_scalar(self, value: Any) -> int | None:
        value_type = type(value)
        if value is None or value_type is str:
            return self.matcher.code_by_label.get(value)
        if value_type not in (float, int, bool, np.float32) or not abs(value) < MAX_EXACT_INTEGER:
            return None
        key = value_type, str(value)
        if key not in self._code_by_scalar:
            if len(self._code_by_scalar) >= _MAX_CACHED_SCALARS:
                return None
            codes = self.match_states(ParsedColumn(pa.array([value]), self.rules))
            self._code_by_scalar[key] = int(codes[0])
        return self._code_by_scalar[key]

    def _encode_distinct_values(self, values: ParsedColumn) -> tuple[Codes, None]:
        return self.match_states(values), None

    @cached_property
    def _code_by_scalar(self) -> dict[tuple[type, str], int]:
        return {}


class NumericColumn(VariableColumn, SourceColumn):
    """A binned number, a Gaussian number, or a date that is binned as days since 1970.

    Attributes:
        bin_edges: As in `Variable`; None for a Gaussian.
        max_bins: The number of bins that a model may choose for it; 0 if `bin_edges` are fixed.
        value_range: The minimum and the maximum in training, which replace infinite values.
        unparsed_count: The number of training values that were neither numbers nor missing.
        date_format: For a date, as in `DateColumn`.
        date_rules: For a date, as in `DateColumn`. It is always read on its own clock.
        keeps_time_of_day: Whether the number of a date is fractional instead of a whole day.
    """

    data_type: Literal["number", "gaussian", "binned_date"] = "number"
    bin_edges: tuple[float, ...] | None = None
    max_bins: int = 0
    value_range: tuple[float, float] = (-MAX_FLOAT, MAX_FLOAT)
    unparsed_count: int = 0
    date_format: str | None = None
    date_rules: DateRules = DateRules()
    keeps_time_of_day: bool = False

    @property
    def is_gaussian(self) -> bool:
        return self.data_type == "gaussian"

    @property
    def is_date(self) -> bool:
        return self.data_type == "binned_date"

    @property
    def variable(self) -> Variable:
        return Variable(self.name, self.states, self.bin_edges)

    @property
    def supports_scalar_encoding(self) -> bool:
        return not (self.is_hidden or self.derived_features or self.is_date or self.rules.missing)

    def format_values(self, numbers: Floats) -> pa.Array:
        """Return `numbers` as text: ISO dates for a date, else in their shortest form."""
        if self.is_date:
            return text.to_string_array(format_days(numbers))
        return format_numbers(numbers)

    def with_bin_edges(self, bin_edges: Sequence[float]) -> Self:
        """Return a copy with `bin_edges`, in which each bin is represented by its midpoint."""
        minimum, maximum = self.value_range
        bounds = np.clip([minimum, *bin_edges, maximum], minimum, maximum)
        midpoints = bounds[:-1] / 2 + bounds[1:] / 2
        if self.value_type not in ("double", "float"):
            midpoints = np.maximum(np.floor(midpoints), np.ceil(bounds[:-1]))
        noun = "date" if self.is_date else "number"
        later_sentences = self.decision.partition(".")[2]
        return self.copy_with(
            data_type="binned_date" if self.is_date else "number",
            bin_edges=tuple(bin_edges),
            states=format_bin_names(self.format_values(np.array(bin_edges)).to_pylist()),
            representative_values=tuple(self.format_values(midpoints).to_pylist()),
            decision=f"A {noun} in {len(midpoints)} bins, cut at quantiles and where the classes "
            f"change.{later_sentences}",
        )

    def encode_scalar(self, value: Any) -> int | None:
        if value is None:
            return MISSING
        value_type = type(value)
        if value_type not in (float, int, np.float32) or not abs(value) < MAX_EXACT_INTEGER:
            return None
        edges = self._float32_edges if value_type is np.float32 else self.bin_edges
        return bisect_right(edges or (), float(value))

    def _encode_distinct_values(self, values: ParsedColumn) -> tuple[Codes, Floats]:
        numbers = self._read_days(values) if self.is_date else values.observed_numbers
        edges = self._float32_edges if values.values.type == pa.float32() else self.bin_edges
        codes = assign_bins(numbers, edges or ())
        is_infinite = np.isinf(numbers)
        if is_infinite.any():
            replacements = np.nan if self.is_gaussian else np.clip(numbers, *self.value_range)
            numbers = np.where(is_infinite, replacements, numbers)
            codes[is_infinite & np.isnan(numbers)] = UNSEEN
        if self.is_date or not values.is_numeric:
            self._encode_unparsed_strings(values, codes)
        return codes, numbers

    def _read_days(self, values: ParsedColumn) -> Floats:
        """Return `values` as days. An unreadable date is an error, unless training had one."""
        days = self.date_rules.read_local_days(values, self.date_format)
        is_unparsed = np.isnan(days) & ~values.missing_mask
        if is_unparsed.any() and not self.unparsed_count:
            unparsed = values.raw_text.filter(is_unparsed)
            if dates := unparsed.filter(match_dates(unparsed)):
                alternative = f", or in the format {self.date_format!r}" if self.date_format else ""
                raise InputError(
                    f"{values.rules.place} has the type `date`, but holds {dates[0].as_py()!r}. "
                    f"Write its dates as 2024-02-01{alternative}."
                )
        return days if self.keeps_time_of_day else np.floor(days)

    def _encode_unparsed_strings(self, values: ParsedColumn, codes: Codes) -> None:
        """Update `codes` for strings that are no number: a bin's name, missing, or UNSEEN."""
        is_unparsed = codes == MISSING
        if np.count_nonzero(is_unparsed) == values.values.null_count:
            return
        is_unparsed &= text.to_mask(values.values.is_valid())
        strings = values.select_values(is_unparsed)
        # Rows that were sampled from a network contain the names of bins.
        named_codes = self.match_states(strings)
        is_missing = (named_codes < 0) & strings.numeric_missing_mask
        codes[is_unparsed] = np.where(is_missing, MISSING, named_codes)

    @cached_property
    def _float32_edges(self) -> tuple[float, ...]:
        """The edges in float32, in which 0.7 is 0.699999988 and must not fall below an edge 0.7."""
        with np.errstate(over="ignore"):
            return tuple(np.array(self.bin_edges or (), np.float32).tolist())


class DateColumn(SourceColumn):
    """Dates, which the model reads only through derived features.

    Attributes:
        date_format: The `strptime` format of text that does not start with the year.
        date_rules: Its time zones and sentinels in training.
    """

    data_type: Literal["date"] = "date"
    date_format: str | None = None
    date_rules: DateRules = DateRules()


class TokenColumn(SourceColumn):
    """Codes or free text, which the model reads only through the scores of `lexicon`."""

    data_type: Literal["code", "text"]


class WeightColumn(Column):
    """The row weights. `unit` is the weight that stands for one record."""

    data_type: Literal["weight"] = "weight"
    role: Role = "weight"
    unit: float = 1.0


class IgnoredColumn(Column):
    """A column that the model never reads. It is `untyped` if its role made inference needless."""

    data_type: Literal["identifier", "empty", "nested", "untyped"] = "untyped"


type FeatureColumn = Annotated[CategoricalColumn | NumericColumn, Field(discriminator="data_type")]
type AnyColumn = Annotated[
    CategoricalColumn | NumericColumn | DateColumn | TokenColumn | WeightColumn | IgnoredColumn,
    Field(discriminator="data_type"),
]
