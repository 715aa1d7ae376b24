"""Reasons and contributions, against the definition of Shapley values."""

import re
from functools import cache
from itertools import permutations

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import logit

from bayes_tasks import BayesClassifier, InputError
from bayes_tasks.data.variable import Variable
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.posterior_table import score_batch
from tests import naive
from tests.model_factories import decode_partition, get_loan_model, simulate_loans


def score_with_reasons(model, table, reason_count, **options):
    settings = ClassifierSettings(reasons=reason_count, **options)
    return score_batch(model, table, settings).columns.to_pylist()


def parse_reasons(row):
    """Return the weight of each reason in the output `row`, by its phrase, in rank order."""
    return {
        reason.rpartition(": ")[0]: row[name.replace("reason", "weight")]
        for name, reason in row.items()
        if name.startswith("reason") and reason is not None
    }


def enumerate_shapley_values(network, row, target):
    """Return each feature's Shapley value for the log odds of `target`, over all permutations.

    A feature outside a coalition is averaged over its marginal.
    """
    joint = naive.compute_joint(network)
    log_odds = np.log(joint.take(1, target) / joint.take(0, target))
    features = [index for index in range(len(row)) if index != target]
    marginals = [
        joint.sum(axis=tuple(axis for axis in range(len(row)) if axis != feature))
        for feature in features
    ]

    @cache
    def compute_coalition_value(coalition):
        value = log_odds
        for feature, marginal in zip(features, marginals, strict=True):
            value = (
                value[row[feature]] if feature in coalition else np.tensordot(marginal, value, 1)
            )
        return value

    gains = {feature: [] for feature in features}
    for order in permutations(features):
        for position, feature in enumerate(order):
            coalition = frozenset(order[:position])
            value_with_feature = compute_coalition_value(coalition | {feature})
            gains[feature].append(value_with_feature - compute_coalition_value(coalition))
    return {feature: np.mean(values) for feature, values in gains.items()}


@pytest.mark.slow
def test_reasons_use_the_input_column_names_and_values():
    batch = pa.table({"Income": [20, None, 300], "Home": ["RENT", None, None]})
    low_income, no_income, high_income = score_with_reasons(get_loan_model("naive_bayes"), batch, 2)
    assert re.fullmatch(r"Income < \d+: \+\d\.\d", low_income["reason_1"])
    assert re.fullmatch(r"Home = rent: \+0\.\d", low_income["reason_2"])
    assert "Income is missing" in parse_reasons(no_income)
    assert high_income["reason_1"].startswith("Income >= ")
    [row] = score_with_reasons(get_loan_model("naive_bayes", binning="gaussian"), batch[:1], 1)
    assert row["reason_1"].startswith("Income = 20: +")


@pytest.mark.parametrize("seed", range(5))
def test_reason_weights_match_enumerated_shapley_values(seed):
    rng = np.random.default_rng(seed)
    cardinalities = (3, 2, 2, 4, 3)
    parent_sets = ((2,), (0, 2), (), (0, 1, 2), (2, 3))
    variables = tuple(
        Variable(f"x{index}", tuple(f"s{state}" for state in range(state_count)))
        for index, state_count in enumerate(cardinalities)
    )
    tables = tuple(
        rng.dirichlet(np.ones(state_count), [cardinalities[parent] for parent in parents])
        for state_count, parents in zip(cardinalities, parent_sets, strict=True)
    )
    network = BayesNet(variables, parent_sets, tables)
    partition = naive.sample_dataset(network, 10, seed).collect().mask_variables([2])
    model = Model.from_network(network, "x2")
    output_rows = score_with_reasons(model, decode_partition(network, partition), 5)
    for output_row, codes in zip(output_rows, partition.codes.T, strict=True):
        sign = 1 if output_row["prediction"] == "s1" else -1
        expected = {
            f"x{feature} = s{codes[feature]}": sign * value
            for feature, value in enumerate_shapley_values(network, codes, 2).items()
        }
        actual = parse_reasons(output_row)
        assert actual == pytest.approx(expected)
        assert list(actual) == sorted(expected, key=lambda phrase: -abs(expected[phrase]))


@pytest.mark.parametrize("method", ["discriminative", "tan", "aode", "ensemble"])
@pytest.mark.slow
def test_contributions_sum_to_the_log_odds(method):
    config = {"classifier": {"class_priors": {"bad": 0.6}}}
    classifier = BayesClassifier.of(get_loan_model(method, 600), config)
    frame = simulate_loans(40, 1).to_pandas()
    contributions = classifier.explain(frame)
    assert list(contributions) == ["Income", "Home", "Job", "Age", "Branch", "(base)"]
    log_odds = logit(classifier.predict_proba(frame)[:, 0])
    assert contributions.sum(axis=1).tolist() == pytest.approx(log_odds)
    other_class_contributions = classifier.explain(frame, of="good").to_numpy()
    assert other_class_contributions == pytest.approx(-contributions.to_numpy(), abs=1e-6)
    assert contributions["Income"].abs().mean() > 3 * contributions["Age"].abs().mean()
    single_row_contributions = classifier.explain(frame[7:8]).to_numpy()
    assert single_row_contributions == pytest.approx(contributions[7:8].to_numpy(), abs=1e-5)


def test_multiclass_contributions_sum_to_the_log_odds_of_the_requested_class():
    frame = simulate_loans(600).to_pandas()
    features = frame.drop(columns="Home")
    classifier = BayesClassifier("discriminative").fit(features, frame["Home"])
    class_index = list(classifier.classes_).index("rent")
    expected = logit(classifier.predict_proba(features)[:, class_index])
    actual = classifier.explain(features, of="rent").sum(axis=1).tolist()
    assert actual == pytest.approx(expected, abs=1e-6)
    with pytest.raises(InputError, match="name one of the classes"):
        classifier.explain(features)


def test_reasons_for_lists_only_positive_contributions_to_that_class():
    model = get_loan_model("discriminative", 600)
    batch = simulate_loans(40, 1)
    contributions = BayesClassifier.of(model, {}).explain(batch.to_pandas())
    column_contributions = contributions.drop(columns="(base)").to_numpy()
    output_rows = score_with_reasons(model, batch, 5, reasons_for="bad")
    assert {row["prediction"] for row in output_rows} == {"bad", "good"}
    for row, weights in zip(output_rows, column_contributions, strict=True):
        expected = sorted(weights[weights > 1e-6], reverse=True)
        assert list(parse_reasons(row).values()) == pytest.approx(expected)


def test_reason_ranges_match_the_bins_of_the_model():
    incomes = pa.table({"Income": np.arange(40.0, 200)})
    rows = score_with_reasons(get_loan_model("discriminative", 600), incomes, 1, reasons_for="bad")
    range_probability_pairs = {
        (row["reason_1"].rpartition(": ")[0], row["p_bad"]) for row in rows if row["reason_1"]
    }
    ranges = {income_range for income_range, _ in range_probability_pairs}
    assert len(range_probability_pairs) == len(ranges) > 3


def test_evidence_that_makes_a_class_certain_is_the_first_reason():
    variables = tuple(Variable(name, ("no", "yes")) for name in ("ill", "sign", "proof"))
    sign_table = np.array([[0.9, 0.1], [0.5, 0.5]])
    proof_table = np.array([[1, 0], [0.5, 0.5]])
    network = BayesNet(variables, ((), (0,), (0,)), (np.full(2, 0.5), sign_table, proof_table))
    batch = pa.table({"sign": ["yes", "yes"], "proof": [None, "yes"]})
    uncertain_row, certain_row = score_with_reasons(Model.from_network(network, "ill"), batch, 2)
    assert parse_reasons(uncertain_row) == pytest.approx({"sign = yes": np.log(5)})
    assert next(iter(parse_reasons(certain_row))) == "proof = yes"
