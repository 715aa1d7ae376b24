"""Text and codes that tell apart more classes than have a score of their own."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bayes_tasks import BayesClassifier
from bayes_tasks.preprocessing.schema import Schema
from tests.model_factories import encode_records

FILLER_WORDS = [
    "could",
    "you",
    "check",
    "why",
    "the",
    "parcel",
    "from",
    "last",
    "week",
    "is",
    "late",
]


def simulate_tickets(class_count, row_count, seed):
    """Return tickets whose keyword, and whose code, each determine the class."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(class_count, size=row_count)
    fillers = rng.choice(FILLER_WORDS, (row_count, 7))
    code_numbers = classes + class_count * rng.integers(300 // class_count + 2, size=row_count)
    X = pd.DataFrame(
        {
            "text": [f"{' '.join(words)} w{k}" for words, k in zip(fillers, classes, strict=True)],
            "code": [f"P{number * 7919 % 100_003}" for number in code_numbers],
        }
    )
    return X, classes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "class_count"), [("text", 12), ("text", 24), ("code", 12), ("code", 70)]
)
def test_every_class_is_told_apart(column, class_count):
    X, y = simulate_tickets(class_count, 1500 + 10 * class_count, seed=0)
    model = BayesClassifier("discriminative").fit(X[[column]], y)
    X, y = simulate_tickets(class_count, 400, seed=1)

    assert np.mean(model.predict(X[[column]]) == y) > 0.95
    assert len(model.network_.states) <= 26
    reasons = model.posterior_table(X[[column]][:20], reasons=1)["reason_1"]
    phrases = [f'text has "w{k}"' for k in y] if column == "text" else "code = " + X["code"]
    assert (reasons.str.partition(":")[0] == list(phrases)[:20]).mean() > 0.9

    schema = model.model_.schema
    table = pa.Table.from_pandas(X)
    exported_codes = Schema.from_variables(schema.export_variables).encode(table).codes
    assert np.array_equal(exported_codes, schema.encode(table).codes)


def test_shuffled_labels_of_many_classes_give_no_features():
    X, y = simulate_tickets(30, 1500, seed=0)
    schema, _ = encode_records(X.assign(y=np.random.default_rng(1).permutation(y)), "y")
    assert schema.order == ("y",)
