"""The division of rows into segments."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats.contingency import relative_risk
from sklearn.metrics import confusion_matrix

from bayes_tasks.evaluation.segments import compute_segment_metrics, get_segment_values
from bayes_tasks.ingestion.data_settings import DataSettings
from tests.evaluation.simulated_predictions import simulate_predictions


def test_small_segments_are_pooled_and_numbers_are_binned_at_their_cuts():
    unique_values = [f"{number}@example.org" for number in range(20)]
    table = pa.table(
        {
            "Region": ["NORTH "] * 5 + ["north"] * 45 + [None] * 30 + unique_values,
            "age": [24] * 25 + [25] * 75,
        }
    )
    settings = DataSettings(cuts={"age": [25]})
    values = {name: get_segment_values(table, name, settings) for name in ("region", "age", "new")}
    predictions = simulate_predictions(np.random.default_rng(3), 100)
    segments = compute_segment_metrics(predictions, values, settings).segments
    assert [(segment.value, segment.rows) for segment in segments] == [
        ("north", 50),
        ("(missing)", 30),
        ("(other)", 20),
        ("< 25", 25),
        (">= 25", 75),
        ("(not recorded)", 100),
    ]


def evaluate_column(values, predictions, **settings):
    settings = DataSettings(**settings)
    values_by_column = {"x": get_segment_values(pa.table({"x": values}), "x", settings)}
    return compute_segment_metrics(predictions, values_by_column, settings).segments


@pytest.mark.parametrize("as_text", [False, True])
def test_quantity_is_cut_into_ordered_ranges(as_text):
    ages = pa.array([*np.arange(20, 70).repeat(10), *[None] * 30])
    predictions = simulate_predictions(np.random.default_rng(0), len(ages))
    segments = evaluate_column(ages.cast(pa.string()) if as_text else ages, predictions)
    assert [(segment.value, segment.rows) for segment in segments] == [
        *((name, 100) for name in ["< 30", "30 to 40", "40 to 50", "50 to 60", ">= 60"]),
        ("(missing)", 30),
    ]


@pytest.mark.parametrize(("pattern", "types"), [("{:03}", {}), ("{}", {"x": "category"})])
def test_numeric_codes_are_not_cut(pattern, types):
    codes = [pattern.format(number) for number in range(1, 16)]
    predictions = simulate_predictions(np.random.default_rng(0), 300)
    segments = evaluate_column(codes * 20, predictions, types=types)
    assert {segment.value for segment in segments} == set(codes)


def test_error_rates_and_flag_ratios_match_references():
    rng = np.random.default_rng(1)
    predictions = simulate_predictions(rng, 3000)
    is_flagged = predictions.predicted_classes == 1
    regions = np.where(rng.random(3000) < 0.2 + 0.3 * is_flagged, "east", "west")
    is_east = regions == "east"
    west, east = evaluate_column(regions, predictions)
    counts = [(is_flagged[rows].sum(), rows.sum()) for rows in (is_east, ~is_east)]
    expected = relative_risk(*counts[0], *counts[1])
    assert west.flagged_ratio.value == 1
    assert east.flagged_ratio.value == pytest.approx(expected.relative_risk)
    interval = east.flagged_ratio.low, east.flagged_ratio.high
    assert interval == pytest.approx(tuple(expected.confidence_interval()), rel=0.01)

    weights = rng.random(3000)
    _, east = evaluate_column(regions, replace(predictions, weights=weights))
    rates = confusion_matrix(
        predictions.labels, is_flagged, sample_weight=weights * is_east, normalize="true"
    )
    actual = east.false_positive_rate.value, east.true_positive_rate.value
    assert actual == pytest.approx(tuple(rates[:, 1]))
