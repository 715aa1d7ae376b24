"""The paired comparison of a challenger with the champion."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import sem
from sklearn.metrics import log_loss

from bayes_tasks.evaluation.model_comparison import (
    PromotionRule,
    compare_predictions,
    compute_loss_difference,
)
from tests.evaluation.simulated_predictions import make_binary_predictions

ROW_COUNT = 4000
IS_FIRST_QUARTER = np.arange(ROW_COUNT) < ROW_COUNT // 4


def simulate_model_pair(**options):
    """Return a champion informative only on the first quarter, and a challenger on the rest."""
    rng = np.random.default_rng(0)
    true_probabilities = expit(rng.normal(0, 2, ROW_COUNT))
    labels = rng.random(ROW_COUNT) < true_probabilities
    return [
        make_binary_predictions(np.where(is_informed, true_probabilities, 0.5), labels, **options)
        for is_informed in (IS_FIRST_QUARTER, ~IS_FIRST_QUARTER)
    ]


def test_row_weights_decide_the_comparison():
    assert compare_predictions(*simulate_model_pair(), PromotionRule()).promote
    weights = np.where(IS_FIRST_QUARTER, 50.0, 1.0)
    champion, challenger = simulate_model_pair(weights=weights)
    decision = compare_predictions(champion, challenger, PromotionRule())
    champion_loss, challenger_loss = (
        log_loss(predictions.labels, predictions.probabilities, sample_weight=weights)
        for predictions in (champion, challenger)
    )
    assert not decision.promote
    assert f"worse: log loss {challenger_loss:.4f} against {champion_loss:.4f}" in decision.why


def test_standard_error_of_independent_rows_matches_scipy():
    champion, challenger = simulate_model_pair()
    differences = challenger.compute_row_losses() - champion.compute_row_losses()
    expected = differences.mean(), sem(differences, ddof=0)
    assert compute_loss_difference(champion, challenger) == pytest.approx(expected)


def test_weighted_row_equals_a_group_of_repeated_rows():
    weights = np.random.default_rng(1).integers(1, 6, ROW_COUNT)
    weighted = simulate_model_pair(weights=weights.astype(float))
    grouped = simulate_model_pair(groups=np.arange(ROW_COUNT, dtype=np.uint64))
    repeated_rows = np.repeat(np.arange(ROW_COUNT), weights)
    repeated = [predictions.select_rows(repeated_rows) for predictions in grouped]
    assert compute_loss_difference(*weighted) == pytest.approx(compute_loss_difference(*repeated))


def test_sample_size_counts_groups_and_not_rows():
    groups = np.arange(ROW_COUNT, dtype=np.uint64) % 30
    decision = compare_predictions(*simulate_model_pair(groups=groups), PromotionRule())
    assert not decision.promote
    assert "only 30 held-out records" in decision.why


def test_shuffled_labels_prevent_promotion():
    champion, challenger = simulate_model_pair()
    labels = np.random.default_rng(1).permutation(champion.labels)
    decision = compare_predictions(
        replace(champion, labels=labels), replace(challenger, labels=labels), PromotionRule()
    )
    assert not decision.promote
    assert "no clear relation" in decision.why
