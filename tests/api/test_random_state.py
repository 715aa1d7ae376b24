"""The `random_state` of the estimators."""

import numpy as np
import pandas as pd
import pytest

from bayes_tasks import BayesClassifier, BayesImputer

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": RNG.normal(size=60), "b": RNG.normal(size=60)})
LABELS = np.where(FRAME["a"] > 0, "yes", "no")


@pytest.mark.parametrize("create_generator", [np.random.RandomState, np.random.default_rng])
def test_equal_generators_give_equal_classifiers(create_generator):
    first, second = (
        BayesClassifier("naive_bayes", random_state=create_generator(1)).fit(FRAME, LABELS)
        for _ in range(2)
    )
    np.testing.assert_array_equal(first.predict_proba(FRAME), second.predict_proba(FRAME))


def test_random_state_instance_seeds_the_draws_of_the_imputer():
    incomplete = FRAME.mask(np.eye(*FRAME.shape, dtype=bool))
    first, second, third = (
        BayesImputer(random_state=np.random.RandomState(seed)).draws(incomplete, 2)[0]
        for seed in (1, 1, 2)
    )
    assert first.equals(second)
    assert not first.equals(third)
