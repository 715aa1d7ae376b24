"""The bins of a numeric column, inferred from its profile."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.parsing.numbers import parse_numbers
from bayes_tasks.preprocessing import binning
from bayes_tasks.preprocessing.binning import Buckets
from bayes_tasks.preprocessing.column_profile import ColumnProfile
from bayes_tasks.preprocessing.columns import NumericColumn
from bayes_tasks.preprocessing.schema_settings import SchemaSettings
from bayes_tasks.preprocessing.type_inference import infer_value_type

# The number of quantile bins for a column in which MDL finds no split.
_FALLBACK_BIN_COUNT = 4


def infer_numeric_column(
    name: str,
    type_name: str,
    profile: ColumnProfile,
    settings: SchemaSettings,
    given_edges: Sequence[float] | None,
) -> NumericColumn:
    """Return the numeric column that `profile` describes.

    Args:
        type_name: `number`, `gaussian` or `date`.
        given_edges: The column's entry in `settings.cuts`; None to infer the edges.
    """
    profile, unparsed_count = _parse_numeric_strings(profile)
    buckets = profile.buckets
    if not len(buckets):
        raise InputError(
            f"Column {name!r} has the type `{type_name}` but holds no numbers. "
            "Correct `types`, or `decimal`."
        )
    unparsed_note = ""
    if unparsed_count:
        unparsed_note = f" {unparsed_count:,} values are not numbers and count as unobserved."
    has_fixed_edges = given_edges is not None or (
        type_name != "gaussian" and settings.binning == "quantile"
    )
    column = NumericColumn(
        name=name,
        data_type="binned_date" if type_name == "date" else type_name,
        max_bins=0 if has_fixed_edges else settings.max_bins,
        value_range=(buckets.low[0], buckets.high[-1]),
        unparsed_count=unparsed_count,
    )
    if column.is_gaussian:
        return column.copy_with(value_type="double", decision=f"A Gaussian number.{unparsed_note}")

    if given_edges is None:
        splits, method = _choose_splits(profile.number_counts, settings)
        edges = np.array([_round_edge_before(buckets, split) for split in splits])
    else:
        edges = np.array(given_edges)
        splits = np.searchsorted(buckets.low, edges).tolist()
        method = "cut where `cuts` says"
    values = tuple(column.format_values(_find_bin_medians(profile, splits, edges)).to_pylist())
    value_type = "date32" if column.is_date else infer_value_type(profile, values)
    return column.copy_with(
        states=binning.format_bin_names(column.format_values(edges).to_pylist()),
        bin_edges=tuple(edges),
        representative_values=values,
        value_type="double" if value_type == "string" else value_type,
        decision=f"A {type_name} in {len(values)} bins, {method}.{unparsed_note}",
    )


def _choose_splits(counts: Floats, settings: SchemaSettings) -> tuple[list[int], str]:
    """Return the index of the first bucket of each later bin, and a phrase on how it was chosen.

    Args:
        counts: Shape (buckets, 1 + classes). The first column counts the rows without a class.
    """
    weights = counts.sum(axis=1)
    if settings.binning == "quantile" or not settings.target:
        return binning.find_quantile_splits(weights, settings.bins), "cut at quantiles"
    if splits := binning.find_mdl_splits(counts[:, 1:], settings.max_bins):
        return splits, "cut where the classes change"
    splits = binning.find_quantile_splits(weights, min(_FALLBACK_BIN_COUNT, settings.max_bins))
    return splits, "cut at quantiles since no cut separates the classes"


def _round_edge_before(buckets: Buckets, index: int) -> float:
    return binning.round_bin_edge(float(buckets.high[index - 1]), float(buckets.low[index]))


def _find_bin_medians(profile: ColumnProfile, splits: Sequence[int], edges: Floats) -> Floats:
    """Return the median of each bin. An empty bin, as `cuts` can make, has a value at its edge."""
    buckets = profile.buckets
    medians = buckets.low[binning.find_median_buckets(profile.number_counts.sum(axis=1), splits)]
    for index in np.flatnonzero(np.diff([0, *splits, len(buckets)]) == 0):
        medians[index] = edges[index - 1] if index else edges[0] - 1
    return medians


def _parse_numeric_strings(profile: ColumnProfile) -> tuple[ColumnProfile, int]:
    """Return `profile` with strings such as `007` counted as numbers, and the unparsed count."""
    numbers = parse_numbers(profile.strings, ".")
    unparsed_count = profile.string_counts[np.isnan(numbers)].sum() + profile.overflow_counts.sum()
    indices = np.flatnonzero(np.isfinite(numbers))
    if len(indices):
        indices = indices[numbers[indices].argsort()]
        buckets = Buckets(numbers[indices], numbers[indices])
        is_integer = profile.is_integer and bool((buckets.low % 1 == 0).all())
        profile = profile.add_numbers(buckets, profile.string_counts[indices])
        profile = replace(profile, is_integer=is_integer)
    return profile, round(unparsed_count)
