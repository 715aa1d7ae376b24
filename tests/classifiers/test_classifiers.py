"""Fitting, updating and storing each type of classifier, on data from a known process."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayes_tasks.classifiers.serialization import load_classifier, load_classifier_spec
from bayes_tasks.core import parallel
from bayes_tasks.core.errors import InputError
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.inference.elimination_order import compute_elimination_cost
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.preprocessing.node_metadata import INDICATOR_STATES
from tests.classifiers.synthetic_data import (
    DEFAULT_PARAMETERS,
    FEATURE_ERROR_RATES,
    GENERATIVE_METHODS,
    compute_log_loss,
    flip_bits,
    make_dataset,
    select_spec,
    simulate_naive_bayes,
    simulate_oblique_boundary,
    simulate_parity,
    train_classifier,
)

METHODS = [*GENERATIVE_METHODS, "discriminative", "ensemble"]


@cache
def get_classifier(method):
    return train_classifier(simulate_naive_bayes(2000), method)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_loaded_classifier_matches_the_saved_one(method, tmp_path):
    classifier = get_classifier(method)
    rows = simulate_naive_bayes(50, 1).collect().mask_variables([2])
    classifier.save(tmp_path)
    loaded = load_classifier(tmp_path)
    assert type(loaded) is type(classifier)
    assert_array_equal(loaded.predict_log_proba(rows), classifier.predict_log_proba(rows))
    assert (loaded.method, loaded.used_variables) == (method, {1, 2, 3})
    assert {path.suffix for path in tmp_path.rglob("*.*")} == {".json", ".parquet"}


@pytest.mark.parametrize("method", ["tan", "aode", "discriminative", "ensemble"])
@pytest.mark.slow
def test_loaded_spec_fits_the_same_classifier(method, tmp_path):
    data = simulate_naive_bayes(200)
    spec = select_spec(data, method)
    (tmp_path / "design.json").write_text(spec.model_dump_json())
    loaded = load_classifier_spec(tmp_path / "design.json")
    assert type(loaded) is type(spec)
    expected = spec.fit(data, 0, DEFAULT_PARAMETERS).predict_proba(data.collect())
    actual = loaded.fit(data, 0, DEFAULT_PARAMETERS).predict_proba(data.collect())
    assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("method", "is_single_network", "is_updatable", "has_intervals"),
    [
        ("tan", True, True, True),
        ("aode", False, True, False),
        ("discriminative", True, False, True),
        ("ensemble", False, False, True),
    ],
)
def test_each_type_reports_its_capabilities(method, is_single_network, is_updatable, has_intervals):
    classifier = get_classifier(method)
    data = simulate_naive_bayes(2000)
    rows = data.collect()
    assert classifier.is_single_network == is_single_network
    assert classifier.is_updatable == is_updatable
    assert classifier.fit_intervals(data, DEFAULT_PARAMETERS).is_available == has_intervals
    assert_allclose(classifier.predict_proba(rows), np.exp(classifier.predict_log_proba(rows)))


def test_corrupt_ensemble_is_rejected(tmp_path):
    get_classifier("ensemble").save(tmp_path)
    (tmp_path / "ensemble" / "boosted.parquet").write_bytes(b"truncated")
    with pytest.raises(InputError, match="missing or damaged"):
        load_classifier(tmp_path)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("masked", [[], [1], [1, 2], [1, 2, 3]])
def test_posterior_with_masked_features_is_near_the_true_posterior(method, masked):
    rows = simulate_naive_bayes(200, 1).collect()
    true_odds = np.full(200, 0.3 / 0.7)
    for variable, error_rate in enumerate(FEATURE_ERROR_RATES, 1):
        if variable not in masked:
            true_odds *= ((1 - error_rate) / error_rate) ** (2 * rows.codes[variable] - 1)
    actual = np.exp(get_classifier(method).predict_log_proba(rows.mask_variables(masked)))
    assert np.abs(actual[:, 1] - true_odds / (1 + true_odds)).mean() < 0.05


@pytest.mark.parametrize("method", GENERATIVE_METHODS)
def test_update_equals_one_fit_on_all_rows(method):
    old_data = simulate_naive_bayes(300)
    new_data = simulate_naive_bayes(200, 1)
    spec = select_spec(old_data, method)
    updated = spec.fit(old_data, 0, DEFAULT_PARAMETERS).update(new_data, 1.0, DEFAULT_PARAMETERS)
    refitted = spec.fit(old_data + new_data, 0, DEFAULT_PARAMETERS)
    rows = new_data.collect()
    assert_allclose(updated.predict_log_proba(rows), refitted.predict_log_proba(rows))


def test_ensemble_rejects_updates_and_arc_constraints():
    data = simulate_naive_bayes(100)
    with pytest.raises(InputError, match="cannot be updated"):
        get_classifier("ensemble").update(data, 1.0, DEFAULT_PARAMETERS)
    with pytest.raises(InputError, match="cannot be updated"):
        select_spec(data, "ensemble", updatable=True)
    with pytest.raises(InputError, match="no arcs for forbidden"):
        select_spec(data, "ensemble", forbidden=["y -> x1"])


def test_aode_averages_the_joint_distributions_of_one_network_per_feature():
    data = simulate_parity(400)
    codes = data.collect().codes
    y, *features = codes
    joint = np.zeros(2)
    for label, superparent in np.ndindex(2, 4):
        rows = (y == label) & (features[superparent] == features[superparent][0])
        joint[label] += rows.mean() * np.prod([(x[rows] == x[0]).mean() for x in features])
    classifier = train_classifier(data, "aode", ParameterSettings(prior="none"))
    actual = np.exp(classifier.predict_log_proba(Partition(codes[:, :1].copy())))
    assert_allclose(actual[0], joint / joint.sum())


def test_averaging_weights_structures_by_their_posterior_probability():
    data = make_dataset([0, 1, 0, 1, 0, 0, 0, 1], [0, 0, 0, 1, 0, 1, 0, 1])
    parameters = ParameterSettings(prior="bdeu", prior_size=4)
    classifier = train_classifier(data, "averaging", parameters, score="bdeu", prior_size=4)
    actual = np.exp(classifier.predict_log_proba(data.collect()))
    assert actual[0, 0] == pytest.approx(0.651007, abs=1e-6)


def test_selective_naive_bayes_drops_duplicate_and_noise_features():
    y, strong, weak, _ = simulate_naive_bayes(3000).collect().codes
    noise = np.random.default_rng(1).integers(0, 6, 3000)
    data = make_dataset(y, strong, strong, weak, noise)
    assert train_classifier(data, "selective_nb").used_variables in ({1, 3}, {2, 3})


def test_kdb_selects_the_parent_count_that_the_data_needs():
    assert max(map(len, select_spec(simulate_naive_bayes(3000), "kdb").parents)) == 1
    rng = np.random.default_rng(2)
    bits = rng.random((3, 4000)) < 0.3
    data = make_dataset(flip_bits(bits[0] ^ bits[1] ^ bits[2], 0.05, rng), *bits)
    assert max(map(len, select_spec(data, "kdb").parents)) == 3
    pruned_parents = select_spec(data, "kdb", plan_budget=20).parents
    assert compute_elimination_cost(data.cardinalities, pruned_parents) <= 20


@pytest.mark.parametrize("method", ["auto", "ensemble", "kdb"])
@pytest.mark.parametrize("are_exact_duplicates", [True, False])
@pytest.mark.slow
def test_repeated_rows_of_a_group_do_not_cause_overfitting(method, are_exact_duplicates):
    rng = np.random.default_rng(4)

    def sample_noise(row_count):
        return rng.integers(0, 2, row_count), *rng.integers(0, 4, (6, row_count))

    groups = rng.permutation(np.arange(150, dtype=np.uint64).repeat(30))
    visit = rng.integers(0, 2, 150)[groups] if are_exact_duplicates else rng.integers(0, 20, 4500)
    data = make_dataset(*(column[groups] for column in sample_noise(150)), visit, groups=groups)
    test_rows = make_dataset(*sample_noise(2000), rng.integers(0, 2, 2000)).collect()
    tolerance = 0.15 if method == "kdb" else 0.05
    assert compute_log_loss(train_classifier(data, method), test_rows) < np.log(2) + tolerance


def test_ensemble_uses_row_weights():
    rows = simulate_naive_bayes(1500).collect()
    weighted_data = make_dataset(*rows.codes, weights=np.where(rows.codes[0], 7.0, 3.0))
    classifier = train_classifier(weighted_data, "ensemble")
    actual = np.exp(classifier.predict_log_proba(rows.mask_variables([2, 3])))
    assert actual[rows.codes[1] == 1, 1].mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.slow
def test_ensemble_is_independent_of_the_thread_count(monkeypatch):
    data = simulate_oblique_boundary(200, 0)
    predictions = []
    for thread_count in (1, 2):
        monkeypatch.setattr(parallel, "THREAD_COUNT", thread_count)
        predictions.append(train_classifier(data, "ensemble").predict_log_proba(data.collect()))
    assert_array_equal(*predictions)


@pytest.mark.parametrize(
    "method", ["auto", "discriminative", "ensemble", "kdb", "selective_nb", "aode"]
)
@pytest.mark.parametrize(
    "columns",
    [
        ([0, 1], [0, 1]),
        ([0] * 9 + [1], [0, 1, 2, 0, 1, 2, 0, 1, 2, 0]),
        ([0, 1, 2] * 20, [0] * 60),
        ([0] * 59 + [2], [0, 1] * 30, [-1] * 60),
        ([0, 1, -1] * 30, [0, 1, 1] * 30),
    ],
    ids=["two rows", "singleton class", "constant", "absent class, empty column", "unlabelled"],
)
@pytest.mark.slow
def test_degenerate_data_gives_valid_probabilities(method, columns):
    data = make_dataset(*columns)
    probabilities = np.exp(train_classifier(data, method).predict_log_proba(data.collect()))
    assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities.min() > 0


def test_indicators_are_masked_in_patterns_unseen_in_training():
    rng = np.random.default_rng(6)
    y = rng.random(1000) < 0.3
    data = make_dataset(y, flip_bits(y, 0.2, rng), *[y & (rng.random(1000) < 0.9)] * 3)
    indicators = (Variable(f"{name}_missing", INDICATOR_STATES) for name in "abc")
    data = Dataset((*data.variables[:2], *indicators), data.partitions)
    patterns = {
        "seen": [1, 1, 1],
        "partly observed": [1, -1, 1],
        "unseen": [1, 0, 1],
        "unobserved": [-1, -1, -1],
    }
    rows = make_dataset([0] * 4, [0] * 4, *zip(*patterns.values(), strict=True)).collect()
    probabilities = np.exp(train_classifier(data, "aode").predict_log_proba(rows))[:, 1]
    actual = dict(zip(patterns, probabilities, strict=True))
    assert min(actual["seen"], actual["partly observed"]) > 0.99
    assert actual["unseen"] == actual["unobserved"] < 0.2
