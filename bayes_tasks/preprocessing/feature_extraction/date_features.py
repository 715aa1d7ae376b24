"""The choice of each date column's derived features."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from bayes_tasks.core.errors import format_items
from bayes_tasks.parsing.date_formats import infer_date_formats
from bayes_tasks.parsing.date_rules import DateRules
from bayes_tasks.parsing.dates import parse_timestamps
from bayes_tasks.parsing.parsed_column import ParsedColumn
from bayes_tasks.preprocessing.columns import Column, DateColumn, Derivation
from bayes_tasks.preprocessing.feature_extraction.date_components import (
    DateComponent,
    compute_date_component,
    list_sentinel_states,
)
from bayes_tasks.preprocessing.feature_extraction.sample import (
    Extraction,
    ExtractionSample,
    FeatureDefinition,
)

_MAX_START_COLUMNS = 6
# Over fewer days the month only encodes the trend, which the next year would wrongly repeat.
_MIN_SEASONAL_DAYS = 400
# Two columns span zones if their clocks are this far from the elapsed time in this many rows.
# Daylight saving time within one zone stays below that.
_MAX_RELATIVE_CLOCK_ERROR = 0.01
_MAX_CLOCK_ERROR_ROW_FRACTION = 0.05


def extract_date_features(
    sample: ExtractionSample, columns: Sequence[Column], preferred_format: str | None
) -> Iterator[Extraction]:
    """Yield the features of each of `columns`, which are date columns or the time column.

    A distance is measured from the time column, or from a date whose name sorts earlier.
    """
    start_columns: list[DateColumn] = []
    for column in sorted(columns, key=lambda column: (column.role != "time", column.name)):
        values = sample.reader.get_values(column)
        formats = infer_date_formats(values, preferred_format)
        if len(formats) == 1:
            date_column = DateColumn(
                name=column.name,
                role=column.role,
                decision=column.decision,
                rules=column.rules,
                missing_rate=column.missing_rate,
                date_format=formats[0],
                date_rules=_infer_date_rules(sample, values, formats[0]),
            )
            yield _select_features(sample, date_column, start_columns[:_MAX_START_COLUMNS])
            start_columns.append(date_column)
        elif column.role != "time":
            cause = f"fit {format_items(formats)}" if formats else "do not have one format"
            decision = f"Left out: its dates {cause}. To use it, set `time_format`."
            yield Extraction(column.copy_with(decision=decision))


def _infer_date_rules(
    sample: ExtractionSample, values: ParsedColumn, date_format: str
) -> DateRules:
    assert values.index is not None
    is_present = values.index >= 0
    weights = sample.folded_labels.weights[is_present].clip(1)
    row_counts = np.bincount(values.index[is_present], weights, len(values.values)).astype(float)
    return DateRules.from_timestamps(parse_timestamps(values, date_format), row_counts, date_format)


def _select_features(
    sample: ExtractionSample, column: DateColumn, start_columns: Sequence[DateColumn]
) -> Extraction:
    """Return the features of `column` that predict. The time column never has a trend."""
    has_dates = not np.isnan(sample.reader.get_days(column)).all()
    derivations: dict[str, Derivation] = {}
    if has_dates:
        derivations.update(_select_calendar_components(sample, column))
        derivations.update(_select_distances(sample, column, start_columns))
    features = [
        FeatureDefinition(f"{column.name} ({description})", derivation)
        for description, derivation in derivations.items()
    ]
    descriptions = list(derivations)

    is_time = column.role == "time"
    if has_dates and not is_time:
        values = sample.reader.get_token_values(column)
        days = np.asarray(values.values.cast(pa.int32()), float)
        groupings = [
            compute_date_component(days, derivation.date_component)
            for derivation in derivations.values()
            if derivation.date_component in ("weekday", "month")
        ]
        trend_gain, day_encoding = sample.evaluate_numeric(values, groupings=groupings)
        if sample.folded_labels.is_significant(trend_gain) or day_encoding:
            trend = Derivation(source=column.name, date_component="date")
            features.insert(0, FeatureDefinition(column.name, trend))
            descriptions.insert(0, "trend")
        if day_encoding:
            column = column.copy_with(lexicon=day_encoding.lexicon)
            features += sample.add_score_features(column.name, day_encoding, "single days")
            descriptions.append("single days")

    if column.date_rules.sentinels:
        sentinel = Derivation(source=column.name, date_component="sentinel")
        (codes,) = sample.reader.compute_features(column.copy_with(lexicon=None), [sentinel])
        if features or sample.folded_labels.is_significant(sample.compute_binned_gain(codes)):
            # A column counts as missing where its first feature is, and a sentinel is a value.
            features.insert(0, FeatureDefinition(f"{column.name} (sentinel)", sentinel))
            sentinels = ", ".join(list_sentinel_states(column.date_rules)[1:])
            descriptions.append(f"sentinel ({sentinels})")

    if not features:
        if not is_time:
            column = column.copy_with(decision="Left out: its dates predict nothing.")
        return Extraction(column)
    subject = "The time of each row" if is_time else "A date"
    decision = f"{subject}. The model reads its {', '.join(descriptions)}."
    role = "time" if is_time else "feature"
    return Extraction(column.copy_with(role=role, decision=decision), features)


def _select_calendar_components(
    sample: ExtractionSample, column: DateColumn
) -> Iterator[tuple[str, Derivation]]:
    """Yield the description and the derivation of the hour, weekday and month that predict."""
    days = sample.reader.get_days(column)
    components: list[DateComponent] = ["hour", "weekday"]
    if column.role != "time" and np.nanmax(days) - np.nanmin(days) > _MIN_SEASONAL_DAYS:
        components.append("month")
    for component in components:
        gain = sample.compute_binned_gain(compute_date_component(days, component))
        if sample.folded_labels.is_significant(gain):
            yield component, Derivation(source=column.name, date_component=component)


def _select_distances(
    sample: ExtractionSample, column: DateColumn, start_columns: Sequence[DateColumn]
) -> Iterator[tuple[str, Derivation]]:
    """Yield the description and the derivation of each distance that predicts."""
    end_days = sample.reader.get_days(column)
    for start_column in start_columns:
        start_days = sample.reader.get_days(start_column)
        spans_zones = _spans_zones(sample, start_column, column)
        distances = sample.reader.compute_distances(start_column, column, spans_zones)
        gain = sample.compute_binned_gain(compute_date_component(distances, "distance"))
        if not sample.folded_labels.is_significant(gain):
            continue
        # A distance is correlated with the trend of both dates, so it must gain more than each.
        trend_gains = (sample.compute_binned_gain(days) for days in (end_days, start_days))
        if all(gain.total > trend_gain.total for trend_gain in trend_gains):
            derivation = Derivation(
                source=column.name,
                date_component="distance",
                start_column=start_column,
                spans_zones=spans_zones,
            )
            yield f"days since {start_column.name}", derivation


def _spans_zones(sample: ExtractionSample, start_column: DateColumn, column: DateColumn) -> bool:
    """Return whether the clocks of two zoned columns differ too much to give the elapsed time."""
    if not (start_column.date_rules.is_zoned and column.date_rules.is_zoned):
        return False
    elapsed = sample.reader.compute_distances(start_column, column, spans_zones=True)
    clock_errors = sample.reader.get_days(column) - sample.reader.get_days(start_column) - elapsed
    is_wrong = np.abs(clock_errors.round(6)) > _MAX_RELATIVE_CLOCK_ERROR * np.abs(elapsed)
    return bool(is_wrong.sum() > _MAX_CLOCK_ERROR_ROW_FRACTION * np.isfinite(elapsed).sum())
