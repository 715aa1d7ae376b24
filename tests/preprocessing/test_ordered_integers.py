"""Integers that measure a quantity remain numbers, whatever the shape of their effect."""

import numpy as np
import pandas as pd
import pytest

from bayes_tasks import BayesClassifier
from tests.model_factories import encode_records


def simulate_ages(get_probability, row_count, seed=0):
    rng = np.random.default_rng(seed)
    ages = rng.normal(45, 9, row_count).round().astype(int)
    return pd.DataFrame({"age": ages, "y": rng.random(row_count) < get_probability(ages)})


@pytest.mark.parametrize("row_count", [5000, 100_000])
@pytest.mark.parametrize(
    "get_probability",
    [
        lambda age: np.where(age > 65, 0.6, 0.03),
        lambda age: np.where((age > 66) | (age < 24), 0.6, 0.05),
        lambda age: np.clip((age - 62) / 12, 0.02, 0.95),
        lambda age: np.where((age == 25) | (age > 65), 0.7, 0.05),
        lambda age: np.full(len(age), 0.002),
    ],
    ids=["step", "step in each tail", "ramp", "spike and step", "rare class without effect"],
)
def test_effect_among_rare_integers_leaves_a_number(get_probability, row_count):
    for seed in range(3):
        schema, _ = encode_records(simulate_ages(get_probability, row_count, seed), "y")
        assert schema.input_columns["age"].data_type == "number"


def test_value_beyond_the_training_range_gets_the_probability_of_the_tail():
    rows = simulate_ages(lambda age: np.where(age > 65, 0.6, 0.03), 10_000)
    model = BayesClassifier("tan").fit(rows[["age"]], rows["y"])
    actual = model.predict_proba(pd.DataFrame({"age": [0, 120]}))[:, 1]
    assert actual == pytest.approx([0.03, 0.6], abs=0.1)


def test_integers_with_unrelated_effects_remain_a_category():
    effects = np.random.default_rng(1).uniform(0.1, 0.9, 200)
    schema, _ = encode_records(simulate_ages(lambda code: effects[code], 5000), "y")
    assert schema.input_columns["age"].data_type == "category"
