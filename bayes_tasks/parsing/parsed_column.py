"""One column's values as missing values, numbers or labels, whether they are text or typed."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bayes_tasks.core.arrays import Floats, Mask
from bayes_tasks.core.errors import InputError
from bayes_tasks.parsing import text
from bayes_tasks.parsing.arrow_arrays import (
    DictionaryIndices,
    expand_to_rows,
    factorize_array,
    is_string_type,
    to_single_array,
)
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.parsing.missing_values import (
    NUMERIC_MISSING_TOKENS,
    is_na_a_code,
    match_missing_tokens,
)
from bayes_tasks.parsing.numbers import AmbiguousNumberError, format_numbers, parse_numbers
from bayes_tasks.parsing.read_settings import ReadSettings

# Keys of Arrow metadata, in which a reader describes a file or one of its columns.
DECIMAL_KEY = b"bayes_tasks.decimal"
INT96_KEY = b"bayes_tasks.int96"
ORIGIN_KEY = b"bayes_tasks.origin"

TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
# Integers with more digits may lose some as floats.
MAX_EXACT_INTEGER = 1e15

_NONCANONICAL_NUMBER = r"^(\d*\.(\d*0)?|\.\d+|[\d.]+[eE][-+]?\d+|\+[\d.]+)$"


@dataclass(frozen=True)
class ParsingRules:
    """The options for parsing one column of one file. A model's schema stores them by field name.

    Attributes:
        decimal: The decimal separator; None if it is unknown.
        missing: Additional missing-value tokens.
        not_missing: Tokens that never denote a missing value.
        place: The file and the column, as the subject of an error message.
        settled: If False, evidence from the column's values overrides `decimal`.
        in_seconds: Whether durations are converted to seconds. Models that were trained in store
            format 1 count them in the unit of their Arrow type.
        money_in_cents: Whether PostgreSQL's `money` is encoded in cents, as in the models that
            were trained on a query in store format 2.
    """

    decimal: str | None = "."
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    place: str = "The data"
    settled: bool = False
    in_seconds: bool = False
    money_in_cents: bool = False

    @classmethod
    def from_settings(cls, settings: ReadSettings, name: str) -> Self:
        """Return the rules that `settings` specify for the column `name`."""
        missing = list(settings.missing)
        for key in match_columns([name], settings.missing_in).values():
            missing += settings.missing_in[key]
        return cls(
            decimal=settings.decimal or ".",
            missing=tuple(missing),
            not_missing=tuple(settings.not_missing),
            settled=bool(settings.decimal),
            in_seconds=True,
        )

    def with_table_metadata(self, table: pa.Table, name: str) -> Self:
        """Return a copy with the origin and decimal separator that `table` records for `name`."""
        location = f"{get_table_origin(table)}: column {name!r}"
        column_decimal = (table.field(name).metadata or {}).get(DECIMAL_KEY)
        decimal = column_decimal or (table.schema.metadata or {}).get(DECIMAL_KEY)
        if decimal is None:
            return replace(self, place=location)
        return replace(
            self, decimal=decimal.decode() or None, settled=bool(column_decimal), place=location
        )

    def build_ambiguity_error(self, value: str) -> InputError:
        """Return the error for a `value` such as `1,234`, whose decimal separator is unknown."""
        return InputError(
            f"{self.place} holds {value!r}, and its other values do not show whether that is a "
            "decimal or a thousands separator. Set `decimal` to '.' or ','."
        )


def get_table_origin(table: pa.Table) -> str:
    """Return the path of the file that `table` was read from, or "The data", for a message."""
    return str((table.schema.metadata or {}).get(ORIGIN_KEY, b"The data").decode())


class ParsedColumn:
    """One column of one batch, parsed lazily. Each array property has one entry per value.

    Attributes:
        values: The distinct values if the column is factorised; otherwise one value per row.
        index: Each row's index into `values`, or -1 for a null; None if it is not factorised.
    """

    def __init__(
        self, column: pa.Array | pa.ChunkedArray, rules: ParsingRules, factorize: bool = False
    ) -> None:
        """Wrap `column`, factorised if it is dictionary-encoded or `factorize` is set."""
        array = to_single_array(column)
        if pa.types.is_nested(array.type):
            raise InputError(f"{rules.place} holds nested values. Flatten it, or exclude it.")
        if pa.types.is_null(array.type) or array.type == pa.string_view():
            array = array.cast(pa.string())
        elif array.type == pa.float16():
            array = array.cast(pa.float32())
        self.rules = rules
        self.row_count = len(array)
        self.values: pa.Array = array
        self.index: DictionaryIndices | None = None
        # The column that `select_values` took these values from, and their mask in it.
        self._parent: tuple[ParsedColumn, Mask] | None = None
        if factorize or pa.types.is_dictionary(array.type):
            self.values, self.index = factorize_array(array)

    @classmethod
    def from_table(cls, table: pa.Table, name: str, settings: ReadSettings) -> Self:
        """Return the column `name` of `table`, with rules from `settings` and the metadata."""
        rules = ParsingRules.from_settings(settings, name).with_table_metadata(table, name)
        return cls(table[name], rules)

    def select_values(self, mask: Mask) -> Self:
        """Return the `values` where `mask` is set, as a column with one row for each."""
        selection = type(self)(self.values.filter(mask), self.rules)
        if is_string_type(self.values.type):
            selection._parent = self, mask
        return selection

    def expand_to_rows(self, per_value: NDArray[Any], null_value: float) -> NDArray[Any]:
        """Return each row's entry of `per_value`, or `null_value` where its index is -1."""
        if self.index is None:
            return per_value
        return expand_to_rows(per_value, self.index, null_value)

    def expand_array_to_rows(self, per_value: pa.Array, missing_mask: Mask) -> pa.Array:
        """Return each row's entry of `per_value`, or null if its value is in `missing_mask`."""
        observed = pc.if_else(missing_mask, None, per_value)
        if self.index is None:
            return observed
        return observed.take(pa.array(self.index, mask=self.index < 0))

    @property
    def is_numeric(self) -> bool:
        """Whether the Arrow type is an integer or floating-point type."""
        return bool(pa.types.is_integer(self.values.type) or pa.types.is_floating(self.values.type))

    @cached_property
    def raw_text(self) -> pa.Array:
        """The values as trimmed strings. Bytes that are not UTF-8 become hexadecimal."""
        values = self.values
        dtype = values.type
        if is_string_type(dtype):
            return text.clean_strings(values if dtype == pa.string() else values.cast(pa.string()))
        if pa.types.is_boolean(dtype):
            return pc.if_else(values, "True", "False")
        if pa.types.is_floating(dtype):
            # Widened through strings, so that single precision's 0.1 stays 0.1.
            return format_numbers(np.asarray(values.cast(pa.string()).cast(pa.float64())))
        if pa.types.is_duration(dtype) and self.rules.in_seconds:
            return format_numbers(self.numbers)
        if pa.types.is_temporal(dtype):
            timestamps = pc.replace_substring_regex(values.cast(pa.string()), r"\.0+(Z?)$", r"\1")
            return pc.replace_substring_regex(timestamps, " 00:00:00$", "")
        with suppress(pa.ArrowInvalid):
            return text.clean_strings(values.cast(pa.string()))
        return text.to_string_array(value and value.hex() for value in values.to_pylist())

    @cached_property
    def numbers(self) -> Floats:
        """The values as floats, NaN for non-numbers. Sentinels in `rules.missing` are kept."""
        dtype = self.values.type
        if self.is_numeric:
            return np.asarray(self.values.cast(pa.float64(), safe=False))
        if pa.types.is_duration(dtype) and self.rules.in_seconds:
            ticks = self.values.cast(pa.int64()).cast(pa.float64(), safe=False)
            return np.asarray(np.asarray(ticks) / TICKS_PER_SECOND[dtype.unit])
        if self._parent and text.has_digits(self.raw_text):
            parent, mask = self._parent  # The whole column determines the decimal separator.
            return parent.numbers[mask]
        try:
            if not is_string_type(dtype):
                return parse_numbers(self.raw_text, ".")
            return parse_numbers(self.raw_text, self.rules.decimal, self.rules.settled)
        except AmbiguousNumberError as error:
            raise self.rules.build_ambiguity_error(error.args[0]) from None

    @cached_property
    def lossless_number_mask(self) -> Mask:
        """The mask of values that a float represents fully: not `007`, 20 digits or `Infinity`."""
        is_lossless = np.isfinite(self.numbers)
        if pa.types.is_floating(self.values.type) or not is_lossless.any():
            return is_lossless
        is_large = np.abs(self.numbers) >= MAX_EXACT_INTEGER
        if is_large.any():
            is_lossless &= ~(is_large & text.match_pattern(self.raw_text, r"^-?\d+$"))
        if not self.is_numeric:
            starts_with_zero = text.to_mask(pc.starts_with(self.raw_text, "0"))
            is_lossless &= ~(starts_with_zero & (self.numbers >= 1))
        return is_lossless

    @cached_property
    def labels(self) -> pa.Array:
        """`raw_text`, with each lossless number in its shortest form."""
        if self.is_numeric or not self.lossless_number_mask.any():
            return self.raw_text
        return pc.if_else(self.lossless_number_mask, format_numbers(self.numbers), self.raw_text)

    @cached_property
    def noncanonical_number_mask(self) -> Mask:
        """The mask of unitless numbers that are not in their shortest form, as 345.10 and 1E2."""
        mask = np.zeros(len(self.values), bool)
        is_string = is_string_type(self.values.type)
        if is_string and re.search(b"[.eE+]", text.get_data_bytes(self.raw_text)):
            number_text = self.raw_text.filter(self.lossless_number_mask)
            mask[self.lossless_number_mask] = text.match_pattern(number_text, _NONCANONICAL_NUMBER)
        return mask & (self.rules.decimal != ",")

    @cached_property
    def code_labels(self) -> pa.Array:
        """`labels` for a column of codes, in which 345.1 and 345.10 are different values."""
        if not self.noncanonical_number_mask.any():
            return self.labels
        return pc.if_else(self.noncanonical_number_mask, self.raw_text, self.labels)

    @cached_property
    def missing_token_mask(self) -> Mask:
        """The mask of nulls, NaNs and missing-value tokens."""
        if self.is_numeric:
            return np.isnan(self.numbers)
        return match_missing_tokens(self.raw_text, self.rules.missing, self.rules.not_missing)

    @cached_property
    def missing_mask(self) -> Mask:
        """`missing_token_mask`, plus the numbers that equal a sentinel in `rules.missing`."""
        if not self.rules.missing:
            return self.missing_token_mask
        sentinels = parse_numbers(text.clean_strings(text.to_string_array(self.rules.missing)), ".")
        if np.isnan(sentinels).all():
            return self.missing_token_mask
        if self.values.type == pa.float32():
            sentinels = sentinels.astype(np.float32)
        return self.missing_token_mask | np.isin(self.numbers, sentinels)

    @cached_property
    def unambiguous_missing_mask(self) -> Mask:
        """`missing_mask` without `NA`, which may be a code depending on the whole column."""
        if self.is_numeric or not self.missing_mask.any() or "NA" in self.rules.missing:
            return self.missing_mask
        return self.missing_mask & ~text.is_in(self.raw_text, ["NA"])

    @property
    def numeric_missing_mask(self) -> Mask:
        """`missing_mask`, plus the tokens that denote a missing value only in a numeric column."""
        return self.missing_mask | text.is_in(pc.utf8_lower(self.raw_text), NUMERIC_MISSING_TOKENS)

    @property
    def observed_numbers(self) -> Floats:
        """`numbers`, with NaN for every missing value."""
        if not self.rules.missing:
            return self.numbers
        return np.where(self.missing_mask, np.nan, self.numbers)

    @cached_property
    def identifiers(self) -> pa.Array:
        """`raw_text` without the `.0` of integers that were saved as floats beside a NaN."""
        if b"." not in text.get_data_bytes(self.raw_text):
            return self.raw_text
        return pc.replace_substring_regex(self.raw_text, r"^(-?\d+)\.0+$", r"\1")


def parse_column_numbers(table: pa.Table, name: str, settings: ReadSettings) -> Floats:
    """Return the number in each row of the column `name`; NaN if missing or not numeric."""
    column = ParsedColumn.from_table(table, name, settings)
    return column.expand_to_rows(column.observed_numbers, np.nan)


def parse_column_labels(
    column: pa.Array | pa.ChunkedArray, settings: ReadSettings, name: str = ""
) -> pa.Array:
    """Return each row's canonical label, or null if missing: 10, 10.0 and " 10" are all `10`.

    Leading zeros and long integers are kept. `name` selects the tokens in `settings.missing_in`.
    """
    parsed = ParsedColumn(column, ParsingRules.from_settings(settings, name), factorize=True)
    missing_mask = parsed.unambiguous_missing_mask if has_na_code([parsed]) else parsed.missing_mask
    return parsed.expand_array_to_rows(parsed.labels, missing_mask)


def parse_table_labels(table: pa.Table, name: str, settings: ReadSettings) -> pa.Array:
    """Return `parse_column_labels` of the column `name`, whose own decimal separator prevails."""
    column_decimal = (table.field(name).metadata or {}).get(DECIMAL_KEY)
    if settings.decimal and column_decimal:
        settings = settings.model_copy(update={"decimal": column_decimal.decode()})
    return parse_column_labels(table[name], settings, name)


def has_na_code(batches: Sequence[ParsedColumn]) -> bool:
    """Return whether the `batches` of one column hold an `NA` that is not a missing value."""
    if all((batch.missing_mask == batch.unambiguous_missing_mask).all() for batch in batches):
        return False
    observed = pa.chunked_array(batch.raw_text.filter(~batch.missing_mask) for batch in batches)
    distinct_values = observed.unique()
    return is_na_a_code(distinct_values, len(distinct_values))


def parse_weights(column: ParsedColumn) -> Floats:
    """Return the row weights in `column`. Raise an `InputError` unless all are finite and >= 0."""
    weights = column.expand_to_rows(column.observed_numbers, np.nan)
    if invalid_count := np.count_nonzero(~(np.isfinite(weights) & (weights >= 0))):
        raise InputError(
            f"{column.rules.place} holds the weights, but {invalid_count:,} of its values are "
            "empty, negative or not numbers. Give every row a weight of 0 or more."
        )
    return np.array(weights)
