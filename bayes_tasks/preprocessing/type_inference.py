"""Heuristics that infer a column's type from its name and its profile."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Floats, Mask
from bayes_tasks.parsing import text
from bayes_tasks.parsing.date_formats import MIN_DATE_FRACTION, ZERO_DATES, match_dates
from bayes_tasks.parsing.missing_values import NUMERIC_MISSING_TOKENS, is_na_a_code
from bayes_tasks.parsing.numbers import format_numbers, parse_numbers
from bayes_tasks.parsing.parsed_column import ParsingRules
from bayes_tasks.preprocessing.binning import find_mdl_splits, find_quantile_splits
from bayes_tasks.preprocessing.column_profile import ColumnProfile
from bayes_tasks.preprocessing.schema_settings import DeclaredType

type InferredType = DeclaredType | Literal["identifier", "constant", "empty", "nested"]

# Up to this many distinct integers are categories. The second limit applies to a pandas
# categorical, and to a table in which every column is to be a variable.
MAX_CATEGORICAL_INTEGERS = 8
MAX_DECLARED_CATEGORICAL_INTEGERS = 32
# The effect of a quantity is assumed to be smooth at the resolution of this many quantile bins.
QUANTILE_BIN_COUNT = 24
# Within fewer bins, a steady trend would look like heterogeneity.
_MIN_QUANTILE_BIN_COUNT = 6
_MIN_VALUES_PER_BIN = 4
_MAX_STEPS = 7
_MIN_VALUES_PER_STEP = 8
_SIGNIFICANT_STANDARD_ERRORS = 3
_NOMINAL_STANDARD_ERRORS = 5
# For nominal codes, this fraction of the variation within bins remains beyond steps and outliers.
_MIN_IRREGULAR_FRACTION = 0.2

# A numeric column may have this fraction of non-numeric rows, or this many distinct such strings.
_MAX_NON_NUMERIC_FRACTION = 0.1
_MAX_NON_NUMERIC_STRINGS = 3
_MIN_NUMBERS_PER_STRING = 5
# This many strings that match `_CODE_PATTERN` make the numbers beside them codes too.
_MIN_CODE_STRINGS = 3
# Unless `time_format` says so, no smaller integer is a date.
_MIN_INTEGER_DATE = 19_000_101

_MIN_SERIAL_ROWS = 20
# Among this many measurements whose range is under `_MAX_DENSE_SPACING` per row, some are equal.
_MIN_DENSE_ROWS = 50
_MAX_DENSE_SPACING = 4
# A truncated profile is that of an identifier if its most frequent strings cover few rows.
_FREQUENT_STRING_COUNT = 200
_MIN_FREQUENT_FRACTION = 0.05
# Any other is if it has more values than the first limit and most rows are distinct, or if it has
# at least the second and all rows are distinct.
_MAX_CATEGORIES_WITH_FEW_ROWS = 20
_MIN_UNIQUE_ROWS = 8

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key|nbr)$|^index$|^id[\W_])|[a-z](Id|ID)$")
_SERIAL_NAME = re.compile(r"(?i:(^|[\W_])(number|no|nr|code))\.?$|[a-z](Number|No)$")
_CODE_PATTERN = r"^[A-Za-z]{1,3}[-. ]?\d"
_THREE_WORDS_PATTERN = r"\S+ +\S+ +\S"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FLOAT = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?(e[-+][0-9]+)?")


class ClassHeterogeneity(NamedTuple):
    """How much the class distribution varies among a column's integers, beyond chance.

    Quantities vary mostly between quantile bins, or at a few steps. Nominal codes vary as much
    within the bins, and at many values.

    Attributes:
        between_bins: Pearson's statistic less its degrees of freedom, among the quantile bins.
        within_bins: The same among the integers of each bin, summed over the bins.
        beyond_steps: `within_bins` if the bins are also split at the largest steps.
        beyond_outliers: `beyond_steps` without the most deviant integer, and without the large
            terms of single rows of a rare class.
        standard_error: That of `beyond_steps`; 0 if the column cannot be tested.
    """

    between_bins: float = 0.0
    within_bins: float = 0.0
    beyond_steps: float = 0.0
    beyond_outliers: float = 0.0
    standard_error: float = 0.0

    @classmethod
    def from_profile(cls, profile: ColumnProfile) -> Self:
        counts = profile.number_counts[:, 1:]
        bin_count = min(QUANTILE_BIN_COUNT, len(counts) // _MIN_VALUES_PER_BIN)
        has_repeated_integers = profile.is_integer and profile.has_duplicate_numbers
        if not (has_repeated_integers and bin_count >= _MIN_QUANTILE_BIN_COUNT and counts.any()):
            return cls()
        bin_starts = [0, *find_quantile_splits(counts.sum(axis=1), bin_count)]
        between_bins, _ = _compute_excess_chi_square(np.add.reduceat(counts, bin_starts), [0])
        within_bins, _ = _compute_excess_chi_square(counts, bin_starts)

        # A step among rare values, as at a high age, lies within one quantile bin.
        steps = find_mdl_splits(counts, min(_MAX_STEPS, len(counts) // _MIN_VALUES_PER_STEP) + 1)
        step_starts = sorted({*bin_starts, *steps})
        beyond_steps, degrees_of_freedom = _compute_excess_chi_square(counts, step_starts)
        deviations = (counts - _compute_expected_counts(counts, step_starts)) ** 2
        relative_deviations = deviations.sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
        outlier = int(relative_deviations.argmax())
        outlier_starts = sorted({*step_starts, outlier, outlier + 1} - {len(counts)})
        beyond_outliers, _ = _compute_excess_chi_square(counts, outlier_starts, min_expected=1)
        standard_error = np.sqrt(2 * degrees_of_freedom)
        return cls(between_bins, within_bins, beyond_steps, beyond_outliers, standard_error)

    @property
    def is_significant(self) -> bool:
        return bool(self.beyond_steps > _SIGNIFICANT_STANDARD_ERRORS * self.standard_error > 0)

    @property
    def is_nominal(self) -> bool:
        threshold = max(
            _MIN_IRREGULAR_FRACTION * self.within_bins,
            _NOMINAL_STANDARD_ERRORS * self.standard_error,
        )
        return bool(self.within_bins > self.between_bins and self.beyond_outliers > threshold > 0)


def infer_column_type(
    name: str, profile: ColumnProfile, max_integers: int, time_format: str | None = None
) -> InferredType:
    """Return the type of column `name`. Up to `max_integers` distinct integers are categories."""
    if any(pa.types.is_nested(arrow_type) for arrow_type in profile.arrow_types):
        return "nested"
    if profile.distinct_count < 2:
        return "constant" if profile.distinct_count else "empty"
    if _is_date(profile, time_format):
        return "date"
    if _is_numeric(profile, max_integers):
        return "identifier" if _is_serial_number(name, profile) else "number"
    if _is_mostly_unique(name, profile):
        sentence_count = text.match_pattern(profile.strings, _THREE_WORDS_PATTERN).sum()
        return "text" if sentence_count > len(profile.strings) / 2 else "identifier"
    return "category"


def infer_value_type(profile: ColumnProfile, values: tuple[str, ...]) -> str:
    """Return the name of the Arrow type to decode `values` in: the column's, or one that fits."""
    if len(profile.arrow_types) == 1:
        (arrow_type,) = profile.arrow_types
        if pa.types.is_primitive(arrow_type) and not pa.types.is_temporal(arrow_type):
            return "float" if arrow_type == pa.float16() else str(arrow_type)
        if arrow_type == pa.date32():
            return "date32"
    if profile.is_integer and all(map(_INTEGER.fullmatch, values)):
        return "int64"
    return "double" if all(map(_FLOAT.fullmatch, values)) else "string"


def is_count_column(profile: ColumnProfile) -> bool:
    """Return whether `profile` has only integers, and at most `MAX_CATEGORICAL_INTEGERS`."""
    if len(profile.strings) or profile.overflow_counts.any():
        return False
    return profile.is_integer and len(profile.buckets) <= MAX_CATEGORICAL_INTEGERS


def resolve_na_strings(profile: ColumnProfile, rules: ParsingRules) -> ColumnProfile:
    """Return `profile` with `NA` counted as missing, unless it is among codes like itself."""
    is_na = text.is_in(profile.strings, ["NA"])
    if not is_na.any() or "NA" in rules.not_missing:
        return profile
    other_strings = profile.strings.filter(~is_na)
    if is_na_a_code(other_strings, len(other_strings) + len(profile.buckets)):
        return profile
    return _mark_as_missing(profile, is_na)


def mark_numeric_missing_tokens(profile: ColumnProfile) -> ColumnProfile:
    """Return `profile` with strings such as `none` and `-` counted as missing."""
    is_missing = text.is_in(text.normalize_labels(profile.strings), NUMERIC_MISSING_TOKENS)
    return _mark_as_missing(profile, is_missing)


def mark_missing_tokens(profile: ColumnProfile, tokens: Iterable[str]) -> ColumnProfile:
    """Return `profile` with the strings in `tokens` counted as missing."""
    return _mark_as_missing(profile, text.is_in(profile.strings, tokens))


def _mark_as_missing(profile: ColumnProfile, is_missing: Mask) -> ColumnProfile:
    """Return `profile` with the strings that `is_missing` marks counted as missing values."""
    if not is_missing.any():
        return profile
    moved_counts = profile.string_counts[is_missing].sum(axis=0)
    moved_fraction = moved_counts.sum() / max(profile.present_counts.sum(), 1e-300)
    return replace(
        profile,
        strings=profile.strings.filter(~is_missing),
        string_counts=profile.string_counts[~is_missing],
        missing_counts=profile.missing_counts + moved_counts,
        non_missing_count=round(profile.non_missing_count * (1 - moved_fraction)),
    )


def _is_numeric(profile: ColumnProfile, max_integers: int) -> bool:
    """Return whether `profile` has quantities, perhaps with a few strings, and not codes."""
    if not len(profile.buckets) and not text.has_digits(profile.strings):
        return False
    profile = mark_numeric_missing_tokens(profile)
    # The strings that parse are numbers with leading zeros or with too many digits for a float.
    string_numbers = parse_numbers(profile.strings, ".")
    is_parsed = np.isfinite(string_numbers)
    is_non_numeric = np.isnan(string_numbers)
    number_count = len(profile.buckets) + is_parsed.sum()
    if not number_count:
        return False

    are_small = (np.abs(profile.buckets.low) <= max_integers).all()
    have_duplicates = profile.non_missing_count > number_count
    are_few = number_count <= max_integers and (are_small or have_duplicates)
    if are_few and (profile.is_integer or is_non_numeric.any()):
        return False

    if not profile.buckets.is_lossy:
        are_integers = profile.is_integer and (string_numbers[is_parsed] % 1 == 0).all()
        if is_parsed.any() and are_integers:
            return False
        if text.match_pattern(profile.strings, _CODE_PATTERN).sum() >= _MIN_CODE_STRINGS:
            return False

    non_numeric_rows = profile.string_counts[is_non_numeric].sum() + profile.overflow_counts.sum()
    if non_numeric_rows <= _MAX_NON_NUMERIC_FRACTION * profile.present_counts.sum():
        return True
    max_strings = min(_MAX_NON_NUMERIC_STRINGS, number_count / _MIN_NUMBERS_PER_STRING)
    return bool(is_non_numeric.sum() <= max_strings)


def _is_serial_number(name: str, profile: ColumnProfile) -> bool:
    """Return whether the numbers of column `name` identify rows instead of measuring anything."""
    buckets = profile.buckets
    row_count = profile.non_missing_count
    if not profile.is_integer or not len(buckets):
        return False
    if _ID_NAME.search(name):
        return buckets.is_lossy or len(buckets) > row_count / 2
    if profile.has_duplicate_numbers or row_count < _MIN_SERIAL_ROWS:
        return False
    value_range = buckets.high[-1] - buckets.low[0]
    is_dense = row_count >= _MIN_DENSE_ROWS and value_range < _MAX_DENSE_SPACING * row_count
    return bool(is_dense or _SERIAL_NAME.search(name))


def _is_date(profile: ColumnProfile, time_format: str | None) -> bool:
    """Return whether nearly all values are dates: typed, as text, or as integers like 20250131."""
    if any(map(_is_date_type, profile.arrow_types)):
        return True
    numbers = profile.buckets.low
    may_have_integer_dates = profile.is_integer and len(numbers) > 0
    if may_have_integer_dates and not time_format:
        may_have_integer_dates = numbers[-1] >= _MIN_INTEGER_DATE
    if not (may_have_integer_dates or text.has_digits(profile.strings)):
        return False
    values = pa.concat_arrays([profile.strings, format_numbers(numbers)])
    row_counts = np.vstack([profile.string_counts, profile.number_counts]).sum(axis=1)
    is_placeholder = text.is_in(values, [*ZERO_DATES, *NUMERIC_MISSING_TOKENS])
    date_rows = row_counts[match_dates(values, time_format)].sum()
    return bool(date_rows >= MIN_DATE_FRACTION * row_counts[~is_placeholder].sum() > 0)


def _is_date_type(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(arrow_type) and not pa.types.is_duration(arrow_type))


def _is_mostly_unique(name: str, profile: ColumnProfile) -> bool:
    """Return whether the values of column `name` repeat too seldom to be categories."""
    total_weight = profile.present_counts.sum()
    if profile.is_truncated:
        frequent_rows = np.sort(profile.string_counts.sum(axis=1))[-_FREQUENT_STRING_COUNT:].sum()
        return bool(frequent_rows < _MIN_FREQUENT_FRACTION * total_weight or _ID_NAME.search(name))
    row_count = profile.non_missing_count
    if total_weight >= 2 * row_count:
        return False  # Each weighted row stands for several records.
    distinct_count = profile.distinct_count
    if distinct_count > _MAX_CATEGORIES_WITH_FEW_ROWS and distinct_count > row_count / 2:
        return True
    return _MIN_UNIQUE_ROWS <= distinct_count == row_count


def _compute_expected_counts(counts: Floats, group_starts: list[int]) -> Floats:
    """Return `counts` as they would be if all values of a group had its class distribution."""
    class_totals = np.add.reduceat(counts, group_starts)
    class_priors = class_totals / np.maximum(class_totals.sum(axis=1, keepdims=True), 1e-300)
    group_sizes = np.diff([*group_starts, len(counts)])
    return counts.sum(axis=1, keepdims=True) * class_priors.repeat(group_sizes, axis=0)


def _compute_excess_chi_square(
    counts: Floats, group_starts: list[int], min_expected: float = 1e-300
) -> tuple[float, int]:
    """Return Pearson's statistic less its degrees of freedom, and the degrees of freedom.

    Args:
        counts: Shape (values, classes).
        group_starts: The first row of each group. Each is tested alone, and the results are summed.
        min_expected: The lower limit on an expected count in a denominator.
    """
    row_totals = counts.sum(axis=1)
    class_totals = np.add.reduceat(counts, group_starts)
    expected = _compute_expected_counts(counts, group_starts)
    value_counts = np.add.reduceat(row_totals > 0, group_starts, dtype=np.int64)
    class_counts = np.count_nonzero(class_totals, axis=1)
    degrees_of_freedom = np.maximum(value_counts - 1, 0) @ (class_counts - 1)
    statistic = ((counts - expected) ** 2 / np.maximum(expected, min_expected)).sum()
    return statistic - degrees_of_freedom, degrees_of_freedom
