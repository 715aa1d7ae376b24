"""A column's distribution in a batch beside the expected one, and a sentence on the difference."""

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.stored_model import StoredModel
lazy from bayes_tasks.parsing.dates import format_days
lazy from bayes_tasks.prediction.drift_history import Reference
lazy from bayes_tasks.prediction.drift_summary import has_compared_states
lazy from bayes_tasks.prediction.model import Model
lazy from bayes_tasks.prediction.scoring_statistics import FIRST_STATE_INDEX
lazy from bayes_tasks.preprocessing.binning import format_bin_names

# Numbers have moved in one direction if their largest cumulative change is at least this fraction
# of the total variation distance. It is 1 for a pure shift, and 0.5 for a wider spread.
_MIN_DIRECTED_FRACTION = 0.7
# With fewer bins, or more of the rows in one, interpolation does not locate the median.
_MIN_BINS_FOR_MEDIAN = 8
_MAX_MEDIAN_BIN_FRACTION = 0.5
# A smaller fraction would be drawn as no bar at all.
_MIN_SHOWN_FRACTION = 1e-3


class Distribution(StoredModel):
    """The fractions of a column's values: unseen, missing, and then each state or bin.

    Attributes:
        reference_name: The training rows from which the `expected` fractions come.
        bin_edges: Those between the bins of a number or date; empty for a category.
    """

    labels: list[str]
    expected: list[float]
    actual: list[float]
    reference_name: str
    bin_edges: list[float] = []
    is_date: bool = False

    def format_value(self, value: float) -> str:
        """Format a number or date `value` of this column."""
        return format_days(np.array([value]))[0] if self.is_date else f"{value:g}"

    def limit_labels(self, max_count: int) -> Distribution:
        """Return a copy for display, with the `max_count` labels that changed most, in order.

        The others are merged, and empty ones are dropped. A number's bins are few, and all stay.
        """
        fractions = np.array([self.expected, self.actual])
        is_shown = fractions.max(axis=0) >= _MIN_SHOWN_FRACTION
        is_shown[FIRST_STATE_INDEX:] |= bool(self.bin_edges)
        if not self.bin_edges:
            by_change = np.argsort(-np.abs(fractions[1] - fractions[0]) - is_shown, kind="stable")
            is_shown[by_change[max_count:]] = False
        labels = [label for label, shown in zip(self.labels, is_shown, strict=True) if shown]
        others = fractions[:, ~is_shown].sum(axis=1, keepdims=True)
        fractions = fractions[:, is_shown]
        if others.max() >= _MIN_SHOWN_FRACTION:
            labels.append("(all others)")
            fractions = np.hstack([fractions, others])
        expected, actual = fractions.round(5).tolist()
        return Distribution(
            labels=labels, expected=expected, actual=actual, reference_name=self.reference_name
        )


def compare_distributions(
    model: Model, variable_index: int, reference: Reference, counts: Floats
) -> Distribution:
    """Return the distribution of a variable's tested `counts`, beside that of `reference`."""
    assert model.baseline
    distribution = Distribution(
        labels=["unseen", "missing"],
        expected=(reference.summary / reference.summary.sum()).tolist(),
        actual=(counts / counts.sum()).tolist(),
        reference_name=reference.name,
    )
    if not has_compared_states(model.schema, variable_index):
        distribution.labels.append("present")
    elif variable_index in model.baseline.edges:
        data_type = model.schema.variable_columns[variable_index].data_type
        distribution.is_date = data_type == "binned_date"
        distribution.bin_edges = model.baseline.edges[variable_index]
        edge_names = [distribution.format_value(edge) for edge in distribution.bin_edges]
        distribution.labels += format_bin_names(edge_names)
    else:
        distribution.labels += model.classifier.network.variables[variable_index].states
    return distribution


def describe_change(distribution: Distribution) -> str:
    """Return a phrase with the direction and the size of the difference in `distribution`."""
    differences = np.subtract(distribution.actual, distribution.expected)
    if distribution.bin_edges:
        expected, actual = _get_bin_fractions(distribution)
        cumulative_change = np.abs((actual - expected).cumsum()).max()
        is_directed = (
            cumulative_change > _MIN_DIRECTED_FRACTION * np.abs(actual - expected).sum() / 2
        )
        unobserved_change = abs(differences[:FIRST_STATE_INDEX].sum())
        if (
            is_directed
            and cumulative_change > unobserved_change
            and actual.any()
            and expected.any()
        ):
            return _describe_numeric_shift(distribution)
    # The largest increase is more informative than the decreases that it causes.
    index = int(differences.argmax())
    return (
        f"{distribution.labels[index]}: {distribution.expected[index]:.1%} of rows in "
        f"{distribution.reference_name}, {distribution.actual[index]:.1%} now"
    )


def _get_bin_fractions(distribution: Distribution) -> Floats:
    """Return the expected and the actual fractions among observed values, shape (2, bin_count)."""
    fractions = np.array([distribution.expected, distribution.actual])[:, FIRST_STATE_INDEX:]
    return np.asarray(fractions / np.maximum(fractions.sum(axis=1, keepdims=True), 1e-12))


def _describe_numeric_shift(distribution: Distribution) -> str:
    """Describe how the median moved or, if the bins cannot tell, the side of an edge that grew."""
    expected, actual = _get_bin_fractions(distribution)
    expected_below, actual_below = expected.cumsum()[:-1], actual.cumsum()[:-1]
    index = int(np.abs(actual_below - expected_below).argmax())
    has_fallen = actual_below[index] > expected_below[index]
    direction = "lower" if has_fallen else "higher"

    expected_median = _interpolate_median(distribution, expected)
    actual_median = _interpolate_median(distribution, actual)
    has_medians = not np.isnan(actual_median - expected_median)
    if has_medians and (actual_median < expected_median) == has_fallen:
        if min(distribution.bin_edges) > 0:
            direction += f" by about {abs(actual_median / expected_median - 1):.0%}"
        return (
            f"{direction}: the median is about {_round_median(expected_median)} in "
            f"{distribution.reference_name}, {_round_median(actual_median)} now"
        )
    edge = distribution.format_value(distribution.bin_edges[index])
    fractions = np.array([expected_below[index], actual_below[index]])
    expected_fraction, actual_fraction = fractions if has_fallen else 1 - fractions
    return (
        f"{direction}: {expected_fraction:.1%} of values are {'<' if has_fallen else '>='} {edge} "
        f"in {distribution.reference_name}, {actual_fraction:.1%} now"
    )


def _interpolate_median(distribution: Distribution, fractions: Floats) -> float:
    """Return the median of the bins' `fractions`; NaN if it is in an open or a crowded bin."""
    has_fine_bins = len(fractions) >= _MIN_BINS_FOR_MEDIAN and not distribution.is_date
    if not has_fine_bins or fractions.max() > _MAX_MEDIAN_BIN_FRACTION:
        return np.nan
    return float(np.interp(0.5, fractions.cumsum()[:-1], distribution.bin_edges, np.nan, np.nan))


def _round_median(median: float) -> str:
    return f"{median:,.0f}" if abs(median) >= 100 else f"{median:.3g}"
