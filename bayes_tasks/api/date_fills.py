"""Dates as the numbers that an imputer takes, and its fills in the format of the input."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayes_tasks.core.arrays import Floats
from bayes_tasks.parsing.arrow_arrays import decode_dictionary
from bayes_tasks.parsing.date_formats import infer_output_format, match_dates
from bayes_tasks.parsing.parsed_column import ParsedColumn
from bayes_tasks.preprocessing.columns import NumericColumn, VariableColumn

_SECONDS_PER_DAY = 86_400
# The distance of a sentinel's proxy from the dates or the previous proxy, relative to their range.
_PROXY_SPACING = 0.25


def replace_sentinels(column: VariableColumn, values: Floats) -> Floats:
    """Return `values` with each sentinel date as a proxy just outside the range of the dates.

    A number as extreme as 9999-12-31 would dominate every regression on its column.
    """
    for sentinel, proxy in _get_proxies(column).items():
        values = np.where(np.floor(values) == sentinel, proxy, values)
    return values


def restore_sentinels(column: VariableColumn, values: Floats) -> Floats:
    """Return for each of `values` the nearest date, or the sentinel if its proxy is nearer."""
    proxies = _get_proxies(column)
    if not (proxies and isinstance(column, NumericColumn)):
        return values
    minimum, maximum = column.value_range
    if column.keeps_time_of_day:
        maximum += 1 - 1 / _SECONDS_PER_DAY
    restored = np.clip(values, minimum, maximum)
    distances = np.abs(values - restored)
    for sentinel, proxy in proxies.items():
        proxy_distances = np.abs(values - proxy)
        restored = np.where(proxy_distances < distances, sentinel, restored)
        distances = np.minimum(distances, proxy_distances)
    return restored


def decode_dates(column: NumericColumn, days: Floats) -> pa.Array:
    """Convert `days` since 1970 to dates, or to timestamps if `column` keeps the time of day."""
    if not column.keeps_time_of_day:
        return pa.array(days.round(), from_pandas=True).cast(pa.int32()).cast(pa.date32())
    seconds = (days * _SECONDS_PER_DAY).round()
    return pa.array(seconds, from_pandas=True).cast(pa.int64()).cast(pa.timestamp("s"))


def convert_date_fills(column: NumericColumn, original: pa.Array, fills: pa.Array) -> pa.Array:
    """Return the local dates or timestamps `fills` in the time zone or the format of `original`."""
    if fills.null_count == len(fills) or not pa.types.is_temporal(fills.type):
        return fills
    data_type = decode_dictionary(original[:0]).type
    timestamps = fills.cast(pa.timestamp("s"))
    if zone := getattr(data_type, "tz", None):
        return pc.assume_timezone(timestamps, zone, ambiguous="earliest", nonexistent="latest")
    if pa.types.is_temporal(data_type) or (pa.types.is_null(data_type) and not column.date_format):
        return fills
    strings = ParsedColumn(original, column.rules, factorize=True).identifiers
    examples = strings.filter(match_dates(strings, column.date_format))
    example = examples[0].as_py() if len(examples) else None
    output_format = infer_output_format(column.date_format, example, column.keeps_time_of_day)
    formatted = pc.strftime(timestamps, output_format)
    return pc.utf8_upper(formatted) if example and example.isupper() else formatted


def _get_proxies(column: VariableColumn) -> dict[int, float]:
    """Return the proxy of each sentinel of `column`, in the same order as the sentinels."""
    if not isinstance(column, NumericColumn) or not column.date_rules.sentinels:
        return {}
    minimum, maximum = column.value_range
    spacing = _PROXY_SPACING * (maximum - minimum) + 2
    sentinels = column.date_rules.sentinels
    early = [sentinel for sentinel in reversed(sentinels) if sentinel < minimum]
    late = [sentinel for sentinel in sentinels if sentinel > maximum]
    proxies = {sentinel: minimum - rank * spacing for rank, sentinel in enumerate(early, start=1)}
    for rank, sentinel in enumerate(late, start=1):
        proxies[sentinel] = maximum + rank * spacing
    return proxies
