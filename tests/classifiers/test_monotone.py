"""A property test of monotone effects on random correlated tables, under arc constraints."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from bayes_tasks import BayesClassifier

ROW_COUNT = 300
COLUMNS = list("abcde")


def sample_constraints(rng):
    """Return random, consistent arc constraints over `COLUMNS` and the class."""
    names = rng.permutation([*COLUMNS, "class"]).tolist()
    required = [tuple(names[:2])]
    optional_arcs = [arc for arc in permutations(names, 2) if arc not in required]
    options = {
        "required": required,
        "forbidden": [arc for arc in optional_arcs if rng.random() < 0.2],
        "tiers": [names[:2], names[3:]],
        "max_parents": int(rng.integers(1, 4)),
    }
    return {name: value for name, value in options.items() if rng.random() < 0.4}


@pytest.mark.parametrize("seed", [*range(8), 21, 23])
@pytest.mark.slow
def test_posterior_is_monotone_under_random_constraints_and_missing_values(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(ROW_COUNT, 2)) @ rng.normal(size=(2, len(COLUMNS)))
    values += rng.normal(0, 0.5, values.shape)
    scores = values @ rng.normal(size=len(COLUMNS)) + values[:, 0] * values[:, 1]
    class_count = rng.integers(2, 4)
    labels = pd.qcut(scores + rng.logistic(size=ROW_COUNT), class_count, labels=False)
    features = pd.DataFrame(values, columns=COLUMNS)
    features = features.mask(rng.random(values.shape) < rng.choice([0, 0.3]))
    # The directions are random, so the data contradicts about half of them.
    monotone = {name: rng.choice(["increasing", "decreasing"]).item() for name in COLUMNS[1:3]}
    constraints = sample_constraints(rng)
    positive_class = rng.integers(class_count)

    structure = {"monotone": monotone, **constraints}
    model = BayesClassifier(structure, data={"positive": str(positive_class)}).fit(features, labels)

    arcs = set(model.network_.edges)
    assert arcs.issuperset(constraints.get("required", []))
    assert arcs.isdisjoint(constraints.get("forbidden", []))
    for name, direction in monotone.items():
        grid = np.linspace(values.min(), values.max(), 12)
        rows = pd.concat([features[:40].assign(**{name: value}) for value in grid])
        risks = model.predict_proba(rows)[:, positive_class].reshape(len(grid), -1)
        steps = np.diff(risks, axis=0) * (1 if direction == "increasing" else -1)
        assert steps.min() > -1e-6
