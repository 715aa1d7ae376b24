"""The section on what to flag."""

import numpy as np
import pytest
from scipy.special import expit

from bayes_tasks.data.dataset import Dataset
from bayes_tasks.evaluation.evaluator import evaluate_models, evaluate_predictions
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.reports.sections.flagging import build_flagging_section
from tests.evaluation.simulated_predictions import make_binary_predictions
from tests.model_factories import get_loan_model, simulate_loans


def get_rows(table):
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows]


def test_rare_class_gets_a_row_for_each_fraction_with_its_counts():
    rng = np.random.default_rng(0)
    probabilities = expit(rng.normal(-7.5, 1.5, 50_000))
    labels = rng.random(50_000) < probabilities
    assert labels.mean() < 0.002
    evaluation = evaluate_predictions(make_binary_predictions(probabilities, labels))
    table, gains = build_flagging_section(evaluation).blocks
    rows = get_rows(table)
    assert [row["Flagged"] for row in rows][:6] == [
        "0.02%",
        "0.05%",
        "0.1%",
        "0.2%",
        "0.5%",
        "1.0%",
    ]
    for row in rows:
        is_flagged = probabilities >= float(row["Threshold"])
        assert row["Rows"] == f"{is_flagged.sum():,}"
        assert row["Caught"] == f"{labels[is_flagged].sum():,}"
    # The class is never predicted, so the terminal shows the table as the remedy.
    assert not table.detail
    caught = labels[np.argsort(-probabilities)].cumsum() / labels.sum()
    for percentage, recall in zip(gains.x[1:], gains.series[0].values[1:], strict=True):
        assert recall == pytest.approx(100 * caught[round(500 * percentage) - 1])
    assert gains.x[-1] == 100


def test_costs_match_those_of_the_rows():
    model = get_loan_model()
    table = simulate_loans(1000, seed=1)
    partition = model.schema.encode(table)
    settings = ClassifierSettings(costs={"bad": {"good": 5, "bad": 0.5}, "good": {"good": -0.1}})
    evaluation = evaluate_models([(model, Dataset(model.schema.variables, [partition]))], settings)
    summary, threshold_table, _, _ = build_flagging_section(evaluation).blocks

    is_bad = table["Status"].to_numpy(zero_copy_only=False) == "bad"
    probabilities = model.classifier.predict_proba(partition)[:, model.classes.index("bad")]

    def compute_cost(threshold):
        is_flagged = probabilities >= threshold
        return np.where(is_flagged, np.where(is_bad, 0.5, 1), np.where(is_bad, 5, -0.1)).mean()

    for row in get_rows(threshold_table):
        expected = compute_cost(float(row["Threshold"]))
        assert float(row["Cost per row"]) == pytest.approx(expected, rel=1e-3)
    break_even = 1.1 / (1.1 + 4.5)
    assert f"cost {compute_cost(break_even):.4g} per" in summary.text
    assert (
        f"'bad', the cheapest choice without a model, costs {compute_cost(0):.4g}" in summary.text
    )
