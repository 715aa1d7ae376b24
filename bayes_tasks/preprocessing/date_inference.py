"""The format and the bins of a column of dates, inferred from its profile."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.parsing import text
from bayes_tasks.parsing.date_formats import ZERO_DATES, infer_date_formats, match_dates
from bayes_tasks.parsing.date_rules import DateRules
from bayes_tasks.parsing.dates import (
    ISO_FORMAT,
    MICROSECONDS_PER_DAY,
    TIME_PATTERN,
    Timestamps,
    format_days,
    parse_leading_dates,
)
from bayes_tasks.parsing.numbers import format_numbers
from bayes_tasks.parsing.parsed_column import ParsedColumn, ParsingRules
from bayes_tasks.preprocessing.binning import Buckets, format_bin_names
from bayes_tasks.preprocessing.column_profile import ColumnProfile, sum_rows_by_index
from bayes_tasks.preprocessing.columns import DateColumn, NumericColumn
from bayes_tasks.preprocessing.numeric_inference import infer_numeric_column
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.schema_settings import DeclaredType, SchemaSettings


def add_zero_dates(rules: ParsingRules, profile: ColumnProfile, has_days: bool) -> ParsingRules:
    """Return `rules` with the values of `profile` such as 0000-00-00 as missing-value tokens.

    Args:
        has_days: Whether the numbers of `profile` are days since 1970 instead of raw values.
    """
    values = profile.strings if has_days else _list_values(profile)
    tokens = values.filter(text.is_in(values, ZERO_DATES)).to_pylist()
    return replace(rules, missing=(*rules.missing, *tokens))


def infer_unambiguous_format(
    profile: ColumnProfile, rules: ParsingRules, settings: SchemaSettings
) -> str | None:
    """Return the one format of the undeclared dates in `profile`; None for times of day alone."""
    values = _list_values(profile)
    if text.match_pattern(values, f"^{TIME_PATTERN}$").any():
        return None
    formats = infer_date_formats(ParsedColumn(values, rules), settings.date_format)
    return formats[0] if len(formats) == 1 else None


def declare_imputable_dates(schema: Schema) -> dict[str, DeclaredType]:
    """Return the `types` that make variables of the readable dates that `schema` leaves out."""
    return {
        column.name: "date"
        for column in schema.columns
        if isinstance(column, DateColumn) and column.date_format
    }


def infer_binned_date_column(
    name: str, profile: ColumnProfile, rules: ParsingRules, settings: SchemaSettings
) -> NumericColumn:
    """Return the column that has the declared type `date`. Each sentinel has a bin of its own.

    The numbers of `profile` are days since 1970, and its strings are dates that need a format.
    """
    strings = ParsedColumn(profile.strings, rules)
    date_format = _choose_format(name, strings, settings)
    is_listed = ~strings.missing_mask
    string_days = parse_leading_dates(strings, date_format)[is_listed]
    days = np.append(profile.buckets.low, string_days)
    counts = np.vstack([profile.number_counts, profile.string_counts[is_listed]])
    date_rules = DateRules.from_timestamps(
        Timestamps.from_naive(days * MICROSECONDS_PER_DAY), counts.sum(axis=1), date_format or ""
    )
    has_time_of_day = bool(date_rules.clocks) or not profile.is_integer
    string_days = date_rules.read_local_days(strings, date_format)[is_listed]
    days = np.floor(np.append(profile.buckets.low, string_days))
    is_date = ~np.isnan(days) & ~np.isin(days, date_rules.sentinels)
    if not is_date.any():
        raise InputError(
            f"Column {name!r} has the type `date` but holds no dates. Write them as 2024-02-01, or "
            "set `time_format`."
        )

    date_profile = _build_day_profile(profile, days[is_date], counts[is_date])
    column = infer_numeric_column(name, "date", date_profile, settings, None)
    column = column.copy_with(
        date_format=date_format,
        date_rules=date_rules,
        # A classifier may choose other bin edges, which must be whole days.
        keeps_time_of_day=has_time_of_day and not settings.target,
        unparsed_count=round(counts[np.isnan(days)].sum()),
    )
    return _add_sentinel_bins(column) if date_rules.sentinels else column


def _list_values(profile: ColumnProfile) -> pa.Array:
    return pa.concat_arrays([profile.strings, format_numbers(profile.buckets.low)])


def _choose_format(name: str, strings: ParsedColumn, settings: SchemaSettings) -> str | None:
    """Return the format of the dates among `strings`; None if there is no such date."""
    dates = strings.select_values(match_dates(strings.raw_text, settings.date_format))
    formats = infer_date_formats(dates, settings.date_format)
    if len(formats) > 1:
        raise InputError(
            f"Column {name!r} has the type `date`, but its dates fit {format_items(formats)}. Set "
            "`time_format` to the right one, or write them as 2024-02-01."
        )
    return formats[0] if formats and formats[0] != ISO_FORMAT else None


def _build_day_profile(profile: ColumnProfile, days: Floats, counts: Floats) -> ColumnProfile:
    """Return `profile` with the whole `days`, which may repeat, as its only values."""
    distinct_days, indices = np.unique(days, return_inverse=True)
    high = distinct_days.copy()
    # A lossy bucket covers several days.
    if len(profile.buckets) and high[-1] == np.floor(profile.buckets.low[-1]):
        high[-1] = np.floor(profile.buckets.high[-1])
    return replace(
        profile,
        strings=profile.strings[:0],
        string_counts=profile.string_counts[:0],
        overflow_counts=np.zeros_like(profile.overflow_counts),
        buckets=Buckets(distinct_days, high),
        number_counts=sum_rows_by_index(counts, indices, len(distinct_days)),
    )


def _add_sentinel_bins(column: NumericColumn) -> NumericColumn:
    """Return `column` with a further bin for each sentinel, and with fixed bin edges."""
    sentinels = np.array(column.date_rules.sentinels, float)
    early = sentinels[sentinels < column.value_range[0]]
    late = sentinels[sentinels > column.value_range[1]]
    edges = np.concatenate([early + 1, column.bin_edges or (), late])
    values = (*format_days(early), *column.representative_values, *format_days(late))
    return column.copy_with(
        bin_edges=tuple(edges),
        states=format_bin_names(format_days(edges)),
        representative_values=values,
        max_bins=0,
        decision=f"{column.decision} Each sentinel has a further bin.",
    )
