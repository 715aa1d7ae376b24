"""Metrics, baselines and threshold tables, against scikit-learn and against enumeration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as sklearn_metrics

from bayes_tasks.classifiers.evaluation import Evaluation
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parallel import make_slices
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.evaluation.evaluator import evaluate_models, evaluate_predictions
from bayes_tasks.evaluation.predictions import Predictions
from bayes_tasks.evaluation.ranking import Ranking
from bayes_tasks.learning.parameters.network_fit import ParameterSettings, fit_network
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.posterior_table import score_partition
from bayes_tasks.preprocessing.schema_settings import SchemaSettings
from tests import naive
from tests.evaluation.simulated_predictions import make_binary_predictions


def make_model(network, positive_class=None):
    """Return a model that predicts the first variable of `network`."""
    return Model.from_network(network, network.names[0], SchemaSettings(positive=positive_class))


def fit_naive_bayes(dataset, positive_class=None):
    parents = ((), *[(0,)] * (len(dataset.variables) - 1))
    fit = fit_network(dataset, parents, ParameterSettings(prior="laplace"))
    return make_model(fit.network, positive_class)


def make_dataset(*columns):
    """Return a dataset whose variables x0, x1, ... have the integer codes in `columns`."""
    variables = tuple(
        Variable(f"x{index}", tuple(map(str, range(max(column) + 1))))
        for index, column in enumerate(columns)
    )
    return Dataset(variables, [Partition(np.array(columns, np.int16))])


@pytest.mark.parametrize("class_count", [2, 4])
def test_weighted_metrics_with_ties_match_scikit_learn(class_count):
    if class_count > 2:
        pytest.importorskip("sklearn", "1.7", "Its Brier score supports only two classes")
    rng = np.random.default_rng(class_count)
    probabilities = rng.dirichlet(np.ones(class_count), 60)[rng.integers(60, size=900)]
    labels = (probabilities + rng.random((900, class_count))).argmax(axis=1)
    weights = rng.uniform(0.1, 3, 900)
    predicted_classes = probabilities.argmax(axis=1)
    predictions = Predictions.from_probabilities(
        probabilities, labels, "abcd"[:class_count], positive_class="b", weights=weights
    )
    evaluation = evaluate_predictions(predictions)

    def compute_reference(name, outputs, targets=labels, **options):
        return getattr(sklearn_metrics, name)(targets, outputs, sample_weight=weights, **options)

    is_positive = labels == 1
    positive_scores = probabilities[:, 1]
    scores = probabilities if class_count > 2 else positive_scores
    expected = {
        "accuracy": compute_reference("accuracy_score", predicted_classes),
        "balanced_accuracy": compute_reference("balanced_accuracy_score", predicted_classes),
        "log_loss": compute_reference("log_loss", probabilities),
        "brier": compute_reference("brier_score_loss", scores),
        "auc": compute_reference("roc_auc_score", scores, multi_class="ovr"),
        "average_precision": compute_reference(
            "average_precision_score", positive_scores, is_positive
        ),
    }
    assert {name: evaluation.metrics[name] for name in expected} == pytest.approx(expected)
    assert_allclose(evaluation.confusion, compute_reference("confusion_matrix", predicted_classes))
    assert len(evaluation.thresholds) > 5
    for row in evaluation.thresholds:
        is_flagged = positive_scores >= row.threshold
        expected_precision = compute_reference("precision_score", is_flagged, is_positive)
        expected_recall = compute_reference("recall_score", is_flagged, is_positive)
        assert (row.precision, row.recall) == pytest.approx((expected_precision, expected_recall))
    assert Evaluation.model_validate_json(evaluation.model_dump_json()) == evaluation


def test_lift_calibration_and_baseline_match_a_worked_example():
    # 20 rows at 0.85 include 10 positives, and 80 rows at 0.05 include another 10.
    probabilities = np.repeat([0.85, 0.05], [20, 80])
    labels = np.repeat([1, 0, 1, 0], [10, 10, 10, 70])
    evaluation = evaluate_predictions(make_binary_predictions(probabilities, labels))
    assert evaluation.metrics["top_decile_lift"] == pytest.approx(0.5 / 0.2)
    assert evaluation.metrics["calibration_error"] == pytest.approx(0.2 * 0.35 + 0.8 * 0.075)
    points = [(point.predicted, point.observed) for point in evaluation.calibration]
    assert_allclose(points, [(0.05, 0.125), (0.85, 0.5)])
    assert evaluation.baseline == pytest.approx(
        {
            "accuracy": 0.8,
            "balanced_accuracy": 0.5,
            "log_loss": -0.8 * np.log(0.8) - 0.2 * np.log(0.2),
            "brier": 0.16,
            "auc": 0.5,
            "calibration_error": 0,
            "average_precision": 0.2,
            "top_decile_lift": 1,
        }
    )


def test_baseline_predicts_the_class_priors_of_training():
    dataset = make_dataset([0] * 4 + [1] * 6, [0, 1] * 5)
    tables = (np.array([0.9, 0.1]), np.array([[0.6, 0.4], [0.3, 0.7]]))
    model = make_model(BayesNet(dataset.variables, ((), (0,)), tables))
    baseline = evaluate_models([(model, dataset)]).baseline
    assert baseline["log_loss"] == pytest.approx(-0.4 * np.log(0.9) - 0.6 * np.log(0.1))
    assert baseline["accuracy"] == pytest.approx(0.4)


@pytest.mark.parametrize("class_count", [2, 3])
def test_threshold_table_matches_the_threshold_setting_under_class_priors(class_count):
    rng = np.random.default_rng(0)
    labels = rng.integers(class_count, size=3000)
    features = [rng.binomial(4, 0.2 + 0.25 * labels) for _ in range(3)]
    dataset = make_dataset(labels, *features)
    model = fit_naive_bayes(dataset, "1")
    all_rows = dataset.collect()
    partitions = [all_rows.take_rows(rows) for rows in make_slices(3000, 700)]
    class_priors = {"0": 0.9}
    evaluation = evaluate_models(
        [(model, Dataset(dataset.variables, partitions))],
        ClassifierSettings(class_priors=class_priors),
    )
    assert len(evaluation.thresholds) > 5
    for row in evaluation.thresholds:
        settings = ClassifierSettings(class_priors=class_priors, threshold=row.threshold)
        delivered_classes = score_partition(model, all_rows, settings).columns["prediction"]
        is_flagged = np.array(delivered_classes.to_pylist()).astype(int) == 1
        assert row.flagged == pytest.approx(is_flagged.mean())
        assert row.precision == pytest.approx(np.mean(labels[is_flagged] == 1))
        assert row.recall == pytest.approx(is_flagged[labels == 1].mean())


@pytest.mark.parametrize("threshold", [0.013, 0.2, 0.37, 0.999])
def test_threshold_table_includes_the_configured_threshold_if_it_flags_a_row(threshold):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=3000)
    dataset = make_dataset(labels, *[rng.binomial(4, 0.2 + 0.25 * labels) for _ in range(3)])
    settings = ClassifierSettings(class_priors={"0": 0.9}, threshold=threshold)
    evaluation = evaluate_models([(fit_naive_bayes(dataset, "1"), dataset)], settings)
    (_, false_positives), (false_negatives, true_positives) = evaluation.confusion
    flagged_count = true_positives + false_positives
    entries = [entry for entry in evaluation.thresholds if entry.threshold == threshold]
    assert len(entries) == (threshold < 0.999) == (flagged_count > 0)
    for entry in entries:
        assert entry.flagged == pytest.approx(flagged_count / 3000)
        assert entry.recall == pytest.approx(true_positives / (true_positives + false_negatives))
    assert np.all(np.diff([entry.flagged for entry in evaluation.thresholds]) > 0)


def test_merged_ranking_stays_bounded_and_accurate():
    rng = np.random.default_rng(0)
    scores = rng.beta(1, 8, 100_000)
    is_positive = rng.random(100_000) < scores
    rankings = [
        Ranking.from_scores(scores[rows], is_positive[rows], np.ones(5000), max_size=1000)
        for rows in make_slices(100_000, 5000)
    ]
    merged = sum(rankings[1:], rankings[0])
    assert len(merged.scores) <= 1000
    expected_auc = sklearn_metrics.roc_auc_score(is_positive, scores)
    assert merged.compute_auc() == pytest.approx(expected_auc, abs=1e-3)
    expected_precision = sklearn_metrics.average_precision_score(is_positive, scores)
    assert merged.compute_average_precision() == pytest.approx(expected_precision, abs=2e-3)


def test_streamed_log_loss_matches_enumeration_and_skips_unlabeled_rows():
    network = naive.make_random_network(3)
    joint = naive.compute_joint(network)
    partition = naive.sample_dataset(network, 400, missing_fraction=0.2).collect()
    labels = partition.codes[0]
    unlabeled = partition.mask_variables([0])
    posteriors = np.array([naive.compute_posterior(joint, row, 0) for row in unlabeled.codes.T])
    labeled_rows = np.flatnonzero(labels >= 0)
    expected_loss = -np.log(posteriors[labeled_rows, labels[labeled_rows]]).mean()
    partitions = [partition.take_rows(rows) for rows in make_slices(400, 70)]
    evaluation = evaluate_models([(make_model(network), Dataset(network.variables, partitions))])
    assert evaluation.rows == len(labeled_rows) < 400
    assert evaluation.metrics["log_loss"] == pytest.approx(expected_loss)
    with pytest.raises(InputError, match="no labelled row"):
        evaluate_models([(make_model(network), Dataset(network.variables, [unlabeled]))])


def test_impossible_row_is_evaluated_with_the_class_priors():
    dataset = make_dataset([0, 1], [0, 1])
    tables = (np.array([0.9, 0.1]), np.array([[1.0, 0], [1, 0]]))
    model = make_model(BayesNet(dataset.variables, ((), (0,)), tables))
    evaluation = evaluate_models([(model, dataset)])
    assert evaluation.metrics["log_loss"] == pytest.approx(-np.log(0.9 * 0.1) / 2)


def test_class_that_is_never_predicted_causes_a_warning_until_a_threshold_is_set():
    rng = np.random.default_rng(0)
    has_symptom = rng.random(20_000) < 0.1
    labels = rng.random(20_000) < np.where(has_symptom, 0.07, 0.003)
    dataset = make_dataset(labels, has_symptom)
    evaluation = evaluate_models([(fit_naive_bayes(dataset), dataset)])
    [warning] = evaluation.warnings
    assert "'1' is never predicted" in warning
    assert evaluation.event == "1"
    assert evaluation.thresholds[-1].flagged == pytest.approx(has_symptom.mean())
    settings = ClassifierSettings(threshold=0.05)
    assert not evaluate_models([(fit_naive_bayes(dataset, "1"), dataset)], settings).warnings


def test_column_that_leaks_the_target_causes_a_warning():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=2000)
    leaking = labels ^ (rng.random(2000) < 0.002)
    informative = labels ^ (rng.random(2000) < 0.2)
    noise = rng.integers(150, size=2000)
    dataset = make_dataset(labels, noise, informative, leaking)
    evaluation = evaluate_models([(fit_naive_bayes(dataset), dataset)])
    [warning] = evaluation.warnings
    assert "'x3' may leak the target" in warning
    scores = {column.name: column.share for column in evaluation.informative}
    entropy = sklearn_metrics.mutual_info_score(labels, labels)
    expected = sklearn_metrics.mutual_info_score(labels, informative) / entropy
    assert scores["x2"] == pytest.approx(expected, abs=0.001)
    assert scores.get("x1", 0) < 0.02


def test_cross_validation_pools_the_predictions_of_each_fold():
    dataset = naive.sample_dataset(naive.make_random_network(4), 300)
    partition = dataset.collect()
    folds = []
    expected_losses = []
    for fold_index in range(3):
        is_test = np.arange(300) % 3 == fold_index
        model = fit_naive_bayes(Dataset(dataset.variables, [partition.take_rows(~is_test)]))
        test_rows = partition.take_rows(is_test)
        folds.append((model, Dataset(dataset.variables, [test_rows])))
        probabilities = model.classifier.predict_proba(test_rows)
        expected_losses.append(sklearn_metrics.log_loss(test_rows.codes[0], probabilities))
    evaluation = evaluate_models(folds)
    assert_allclose([fold["log_loss"] for fold in evaluation.folds], expected_losses)
    assert evaluation.rows == 300
    assert evaluation.metrics["log_loss"] == pytest.approx(np.mean(expected_losses))
