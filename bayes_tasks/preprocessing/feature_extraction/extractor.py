"""Feature extraction: evaluating each candidate column on a sample, and binning its features."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Floats
from bayes_tasks.preprocessing.binning import compute_quantile_edges
from bayes_tasks.preprocessing.columns import (
    CategoricalColumn,
    Column,
    DateColumn,
    NumericColumn,
    SourceColumn,
    TokenColumn,
    VariableColumn,
)
from bayes_tasks.preprocessing.feature_extraction.date_components import (
    COMPONENT_STATES,
    DateComponent,
    list_sentinel_states,
)
from bayes_tasks.preprocessing.feature_extraction.date_features import extract_date_features
from bayes_tasks.preprocessing.feature_extraction.frequency_features import (
    extract_group_history,
    find_time_column,
)
from bayes_tasks.preprocessing.feature_extraction.sample import Extraction, ExtractionSample
from bayes_tasks.preprocessing.feature_extraction.token_features import (
    extract_integer_features,
    extract_string_features,
)
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.schema_inference import add_missing_indicator
from bayes_tasks.preprocessing.schema_settings import SchemaSettings
from bayes_tasks.preprocessing.states import is_associated_with_class

_INTEGER_VALUE_TYPES: dict[str | None, str] = {"date": "date32", "hour": "int64"}
_EDGE_DECIMALS = 6


def extract_features(
    sample: ExtractionSample, candidates: Sequence[Column], time_format: str | None
) -> Schema:
    """Return `sample.schema` with the derived features of `candidates` that predict the target.

    Args:
        time_format: The preferred format of dates that fit several.
    """
    date_columns = []
    other_columns = []
    for column in candidates:
        if sample.table[column.name].null_count == sample.table.num_rows:
            continue
        if isinstance(column, DateColumn) or column.role == "time":
            date_columns.append(column)
        else:
            other_columns.append(column)

    extractions = list(extract_date_features(sample, date_columns, time_format))
    time_column = find_time_column(sample, [*(column for column, _ in extractions), *date_columns])
    for column in other_columns:
        # Arrow keeps freed memory for itself, and NumPy, which needs it next, cannot use it.
        pa.default_memory_pool().release_unused()
        if isinstance(column, NumericColumn):
            extractions.append(extract_integer_features(sample, column, time_column))
        elif column.role in ("id", "group"):
            extractions.append(extract_group_history(sample, column, time_column))
        else:
            extractions.append(extract_string_features(sample, column, time_column))

    replacements = {
        extraction.column.name: _build_source_column(sample, extraction)
        for extraction in extractions
    }
    schema = sample.schema
    columns = [replacements.get(column.name, column) for column in schema.columns]
    return Schema.from_columns(columns, schema.positive, schema.notes)


def _build_source_column(sample: ExtractionSample, extraction: Extraction) -> Column:
    """Return the column of `extraction` with its features binned, and an indicator if useful."""
    column = extraction.column
    column_names = {other.name for other in sample.schema.columns}
    # Schema inference has already decided on the indicators of the other types.
    may_have_indicator = isinstance(column, DateColumn | TokenColumn) and column.role in (
        "feature",
        "unused",
    )
    if may_have_indicator and sample.settings.indicators:
        is_missing = sample.reader.get_missing_mask(column)
        counts = sample.folded_labels.count_by_value(is_missing, 2).sum(axis=1)
        if is_associated_with_class(counts):
            column = add_missing_indicator(column, column_names)
    if not extraction.features:
        return column

    assert isinstance(column, SourceColumn)
    derivations = [derivation for _, derivation in extraction.features]
    feature_values = sample.head_reader.compute_features(column, derivations)
    features = []
    for (name, derivation), values in zip(extraction.features, feature_values, strict=True):
        while name != column.name and name in column_names:
            name += "'"
        is_missing = sample.head_reader.get_feature_missing_mask(column, derivation)
        finite_values = values[np.isfinite(values)]
        feature: VariableColumn
        if derivation.date_component == "sentinel" and isinstance(column, DateColumn):
            feature = CategoricalColumn(name=name, states=list_sentinel_states(column.date_rules))
        else:
            component = derivation.date_component
            feature = _build_feature(name, component, finite_values, sample.settings)
        feature = feature.copy_with(
            derivation=derivation,
            missing_rate=is_missing.mean(),
            unseen_rate=np.mean(np.isnan(values) & ~is_missing),
        )
        features.append(feature)
    return column.copy_with(derived_features=tuple(features))


def _build_feature(
    name: str, component: DateComponent | None, values: Floats, settings: SchemaSettings
) -> VariableColumn:
    """Return a category for a weekday or a month, and else a number with quantile bins."""
    if component in COMPONENT_STATES:
        return CategoricalColumn(name=name, states=COMPONENT_STATES[component])
    edges = compute_quantile_edges(values, settings.bins)
    edges = np.ceil(edges) if component in _INTEGER_VALUE_TYPES else edges.round(_EDGE_DECIMALS)
    feature = NumericColumn(
        name=name,
        data_type="binned_date" if component == "date" else "number",
        value_type=_INTEGER_VALUE_TYPES.get(component, "double"),
        value_range=(values.min(), values.max()) if len(values) else (0, 0),
        max_bins=settings.max_bins,
    )
    return feature.with_bin_edges(np.unique(edges).tolist())
