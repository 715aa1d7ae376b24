"""The content of the training and scoring reports."""

import numpy as np
import pyarrow as pa
import pytest

from bayes_tasks.classifiers.generative import GenerativeSpec
from bayes_tasks.classifiers.spec import ArcConfidence, LeaderboardEntry, SelectionResult
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.evaluation.drift import detect_drift
from bayes_tasks.evaluation.evaluator import evaluate_models, evaluate_predictions
from bayes_tasks.evaluation.predictions import Predictions
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.explanations.effect_summary import summarize_effects
from bayes_tasks.prediction.posterior_table import score_batch
from bayes_tasks.prediction.scoring_statistics import ScoringStatistics
from bayes_tasks.reports.document import Report
from bayes_tasks.reports.renderers.markdown import to_markdown
from bayes_tasks.reports.scoring import build_scoring_report
from bayes_tasks.reports.sections.performance import build_performance_section
from bayes_tasks.reports.training import build_training_report
from tests.model_factories import get_loan_model, replace_column, simulate_loans, train_model


def get_diagram(report):
    blocks = [block for section in report.sections for block in section.blocks]
    [diagram] = [block for block in blocks if block.kind == "diagram"]
    return diagram


def encode_table(model, table):
    return Dataset(model.schema.variables, [model.schema.encode(table)])


def test_training_report_shows_metrics_candidates_columns_and_arcs():
    model = get_loan_model()
    network = model.classifier.network
    dataset = encode_table(model, simulate_loans(400, seed=1))
    evaluation = evaluate_models([(model, dataset)])
    folds = evaluation.model_copy(update={"folds": [{"auc": 0.7}, {"auc": 0.8}, {"auc": 0.9}]})
    candidate = LeaderboardEntry(method="kdb", log_loss=0.4321, standard_error=0.01)
    spec = GenerativeSpec(
        method="tan",
        parents=network.parents,
        selection=SelectionResult(leaderboard=[candidate]),
        arc_confidence=[ArcConfidence(parent="Home", child="Job", confidence=0.42)],
    )
    effects = summarize_effects(model, dataset)
    report = build_training_report(
        model, spec, evaluation, effects, ["From 2 files."], [-9, -8], folds=folds
    )
    markdown = to_markdown(report)
    for expected in [
        f"| AUC | {evaluation.metrics['auc']:.3f} | 0.500 | 0.800 ± 0.100",
        "predicted by tan",
        "From 2 files.",
        "| kdb | 0.432",
        "| Job | 42% |",
    ]:
        assert expected in markdown
    for column in model.schema.columns:
        assert f"| {column.name} | {column.decision[:10]}" in markdown
    assert Report.model_validate_json(report.model_dump_json()) == report

    diagram = get_diagram(report)
    drawn_arcs = {(diagram.nodes[parent], diagram.nodes[child]) for parent, child in diagram.arcs}
    arcs = {tuple(name.removesuffix("_missing") for name in arc) for arc in network.dag.edges}
    assert set(diagram.nodes) >= {"Home", "Income", "Job", "Status"}
    assert drawn_arcs <= arcs
    assert set(map(frozenset, drawn_arcs)) == {
        frozenset(arc) for arc in arcs if set(arc) <= set(diagram.nodes) and arc[0] != arc[1]
    }


def test_diagram_of_a_wide_network_shows_its_strongest_columns_and_arcs():
    rng = np.random.default_rng(0)
    labels = rng.random(2000) < 0.5
    noise_rates = {"x39": 0.1, "x25": 0.2, "x31": 0.3, "x11": 0.2}
    names = [f"x{index}" for index in range(10, 40)]
    features = {name: labels ^ (rng.random(2000) < noise_rates.get(name, 0.45)) for name in names}
    features["x11"] = np.where(rng.random(2000) < 0.7, features["x31"], features["x11"])
    table = pa.table({"y": labels} | features)
    model = train_model(table, "tan", target="y", positive="true")
    effects = summarize_effects(model, encode_table(model, table))
    spec = GenerativeSpec(method="given", parents=model.classifier.network.parents)
    diagram = get_diagram(build_training_report(model, spec, None, effects))
    assert diagram.nodes[:2] == ["y", "x39"]
    assert "15 of 30 columns" in diagram.caption
    assert f"{59 - len(diagram.arcs)} of 59 arcs" in diagram.caption
    widest_arcs = [
        {diagram.nodes[node] for node in arc}
        for arc, strength in zip(diagram.arcs, diagram.strengths, strict=True)
        if strength > 0.99
    ]
    assert widest_arcs == [{"y", "x39"}, {"x11", "x31"}]
    # A feature that equals the label in 9 of 10 rows moves the log odds by ±log 9.
    strongest_effects = [level.effects[0] for level in effects.columns[0].curves[0].levels]
    assert strongest_effects == pytest.approx([-np.log(9), np.log(9)], abs=0.4)


def test_many_classes_get_a_list_of_errors_instead_of_a_confusion_matrix():
    labels = np.arange(300) % 30
    probabilities = np.eye(30)[np.where(labels == 4, 9, labels)]
    classes = [f"c{index}" for index in range(30)]
    evaluation = evaluate_predictions(
        Predictions.from_probabilities(probabilities, labels, classes)
    )
    warning, _, error_table, _ = build_performance_section(evaluation).blocks
    assert "'c4' is never predicted" in warning.text
    assert error_table.rows == [["c4", "c9", "10", "100.0%"]]


def test_scoring_report_shows_drift_and_unseen_counts_but_no_raw_value():
    model = get_loan_model()
    homes = ["Baker Street 221b"] * 100 + ["rent"] * 200
    batch = replace_column(simulate_loans(300, seed=1), "Home", homes)
    statistics = score_batch(model, batch, ClassifierSettings()).statistics
    files = [{"File": "batch.csv", "Rows": 300}]
    report = build_scoring_report(model, files, statistics, detect_drift(model, statistics))
    markdown = to_markdown(report)
    for expected in ("| batch.csv | 300 |", "| Home | 0 | 100 | 33.3% |", "Home drifted (unseen"):
        assert expected in markdown
    assert "Baker" not in markdown


def test_scoring_report_without_rows_lists_only_the_files():
    files = [{"File": "batch.csv", "Rows": None}]
    report = build_scoring_report(get_loan_model(), files, ScoringStatistics(), [])
    assert [section.title for section in report.sections] == ["Files"]
