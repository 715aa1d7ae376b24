"""Validation folds under `data.time`, which keep the rows of one period together."""

import numpy as np
import pandas as pd
import pytest

from bayes_tasks.classifiers.folds import Folds
from tests.model_factories import encode_records


def build_folds(row_count=2000, day_count=100, **settings):
    """Return the folds of rows whose `value` is their day, but for a fraction."""
    rng = np.random.default_rng(0)
    days = rng.integers(day_count, size=row_count)
    frame = pd.DataFrame({"day": days, "value": days + rng.random(row_count) / 2})
    frame = frame.assign(key=np.arange(row_count), customer=np.arange(row_count) % 200)
    frame["y"] = rng.random(row_count) < 0.4
    schema, dataset = encode_records(frame, "y", time="day", **settings)
    folds = Folds.from_datasets(dataset, None, schema.target, row_count, seed=0)
    return folds, folds.partition.numeric_values[schema.order.index("value")].astype(int)


@pytest.mark.parametrize(
    ("options", "are_days_whole"),
    [({}, True), ({"id": "key"}, True), ({"group": "customer"}, False), ({"day_count": 3}, False)],
)
def test_folds_keep_days_whole_unless_groups_repeat_or_days_are_few(options, are_days_whole):
    folds, days = build_folds(**options)
    assert len(folds.validation_masks) == 5
    for mask in folds.validation_masks:
        assert set(days[mask]).isdisjoint(days[~mask]) == are_days_whole


def test_equal_rows_of_a_narrow_table_remain_separate_records():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(2, size=(3000, 3)), columns=["a", "b", "y"])
    schema, dataset = encode_records(frame.assign(day=np.arange(3000) // 100), "y", time="day")
    assert Folds.from_datasets(dataset, None, schema.target, 3000, 0).partition.row_count == 3000
