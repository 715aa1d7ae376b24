"""Drift detection: its false alarm rate, its power, and the statistics that it reads."""

import numpy as np
import pyarrow as pa
import pytest

from bayes_tasks.core.parallel import make_slices
from bayes_tasks.evaluation.drift import detect_drift
from bayes_tasks.prediction.batch_validation import validate_required_columns
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.posterior_table import score_batch, score_partition
from bayes_tasks.prediction.scoring_statistics import ScoringStatistics
from tests import naive
from tests.model_factories import get_loan_model, replace_column, simulate_loans, train_model

DEFAULT_SETTINGS = ClassifierSettings()


def compute_statistics(model, table, settings=DEFAULT_SETTINGS):
    return score_batch(model, table, settings).statistics


def find_drifted_subjects(model, table, settings=DEFAULT_SETTINGS):
    """Return the `Drift` of each subject that drifted in `table`, by subject."""
    drifts = detect_drift(model, compute_statistics(model, table, settings))
    return {drift.subject: drift for drift in drifts if drift.drifted}


@pytest.mark.parametrize("training_row_count", [300, 3000])
@pytest.mark.parametrize("batch_size", [3, 20, 200, 10_000])
@pytest.mark.slow
def test_false_alarm_rate_is_at_most_5_percent(training_row_count, batch_size):
    model = get_loan_model("tan", training_row_count)
    population = model.schema.encode(simulate_loans(50_000, seed=1))
    rng = np.random.default_rng(batch_size)
    alarm_count = 0
    for _ in range(100):
        batch = population.take_rows(rng.integers(50_000, size=batch_size))
        statistics = score_partition(model, batch, DEFAULT_SETTINGS).statistics
        alarm_count += any(drift.drifted for drift in detect_drift(model, statistics))
        validate_required_columns(model, "batch", batch_size, statistics.value_counts, [], [])
    assert alarm_count <= 5


@pytest.mark.parametrize(("batch_size", "age_shift"), [(40, 20), (300, 8), (20_000, 5)])
def test_shifted_numeric_column_drifts_even_if_it_is_uninformative(batch_size, age_shift):
    batch = simulate_loans(batch_size, seed=2)
    shifted_batch = replace_column(batch, "Age", batch["Age"].to_numpy() + age_shift)
    assert list(find_drifted_subjects(get_loan_model(), shifted_batch)) == ["Age"]


def test_shifted_category_is_named_and_shifts_the_predictions():
    batch = replace_column(simulate_loans(500, seed=2), "Home", ["rent"] * 500)
    batch = replace_column(batch, "Job", ["temporary"] * 500)
    drifts = find_drifted_subjects(get_loan_model(), batch)
    assert {"Home", "Job", "Predictions"} <= set(drifts)
    assert drifts["Home"].change.startswith("rent: 4")
    assert drifts["Home"].change.endswith("100.0% now")


def test_lost_dependence_between_columns_lowers_only_the_likelihood():
    def simulate_duplicate_column(seed):
        table = simulate_loans(2000, seed)
        return table.append_column("Tenure", table["Home"])

    model = train_model(simulate_duplicate_column(0), "tan")
    independent_values = simulate_duplicate_column(2)["Tenure"]
    batch = replace_column(simulate_duplicate_column(1), "Tenure", independent_values)
    assert set(find_drifted_subjects(model, batch)) - {"Predictions"} == {"Likelihood"}


def test_class_priors_do_not_cause_drift():
    settings = ClassifierSettings(class_priors={"bad": 0.02})
    assert not find_drifted_subjects(get_loan_model(), simulate_loans(2000, seed=1), settings)


def test_statistics_of_chunks_sum_to_those_of_the_whole_batch():
    model = get_loan_model()
    batch = simulate_loans(500, seed=3)
    expected = compute_statistics(model, batch)
    chunk_statistics = [compute_statistics(model, batch[rows]) for rows in make_slices(500, 70)]
    actual = sum(chunk_statistics, ScoringStatistics())
    assert actual.row_count == 500
    assert actual.value_counts == expected.value_counts
    assert actual.prediction_counts == expected.prediction_counts
    assert actual.log_likelihood.variance == pytest.approx(expected.log_likelihood.variance)
    assert ScoringStatistics.model_validate_json(expected.model_dump_json()) == expected


def test_numeric_values_are_counted_in_the_baseline_bins():
    model = get_loan_model()
    batch = simulate_loans(500, seed=3)
    income_index = model.classifier.network.get_index("Income")
    bin_edges = [-np.inf, *model.baseline.edges[income_index], np.inf]
    bin_counts, _ = np.histogram(batch["Income"].drop_null(), bin_edges)
    actual = compute_statistics(model, batch).value_counts[income_index]
    assert actual == [0, batch["Income"].null_count, *bin_counts]


@pytest.mark.parametrize("sentinel", [1e100, -1.79e308])
def test_extreme_value_is_omitted_from_the_likelihood_moments(sentinel):
    batch = replace_column(simulate_loans(50), "Income", [sentinel] + [100.0] * 49)
    statistics = compute_statistics(get_loan_model("naive_bayes", binning="gaussian"), batch)
    restored = ScoringStatistics.model_validate_json(statistics.model_dump_json())
    assert restored.log_likelihood.count == 49


def test_imported_network_reports_no_drift():
    model = Model.from_network(naive.make_random_network(0), "x0")
    statistics = compute_statistics(model, pa.table({"X1": pa.nulls(100)}))
    assert detect_drift(model, statistics) == []
