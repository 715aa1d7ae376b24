"""Folds, the candidates that `auto` compares, and the constraints on every structure."""

from dataclasses import replace

import numpy as np
import pytest

from bayes_tasks.classifiers.ensemble.classifier import EnsembleSpec
from bayes_tasks.classifiers.folds import Folds
from bayes_tasks.classifiers.mixture import MixtureSpec
from bayes_tasks.classifiers.model_selection import selector
from bayes_tasks.classifiers.model_selection.leaderboard import rank_candidates
from bayes_tasks.classifiers.structure_settings import StructureSettings
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.preprocessing.binning import find_mdl_splits
from bayes_tasks.preprocessing.schema import Schema
from tests.classifiers.synthetic_data import (
    DEFAULT_PARAMETERS,
    GENERATIVE_METHODS,
    compute_log_loss,
    make_dataset,
    select_spec,
    simulate_naive_bayes,
    simulate_oblique_boundary,
    simulate_parity,
    train_classifier,
)


def get_losses(spec):
    """Return the validation loss of each candidate of `spec`, by method, in leaderboard order."""
    return {entry.method: entry.log_loss for entry in spec.selection.leaderboard}


@pytest.mark.parametrize("method", ["auto", "kdb", "selective_nb", "aode", "averaging"])
def test_every_network_satisfies_the_arc_constraints(method):
    spec = select_spec(
        simulate_parity(400),
        method,
        forbidden=["y -> x4", "x1 -> x2"],
        required=["x2 -> x3"],
        max_parents=2,
    )
    assert not isinstance(spec, EnsembleSpec)
    components = spec.components if isinstance(spec, MixtureSpec) else []
    for parents in [spec.parents, *(component.parents for component in components)]:
        assert 0 not in parents[4] and 1 not in parents[2] and 2 in parents[3]
        assert max(map(len, parents)) <= 2


@pytest.mark.slow
def test_auto_fits_only_the_scorecard_if_it_is_the_true_model():
    spec = select_spec(simulate_naive_bayes(3000))
    [entry] = spec.selection.leaderboard
    assert spec.method == entry.method == "scorecard"
    assert "neither `discriminative` nor the ensemble was fitted" in spec.selection.notes[-1]
    assert select_spec(simulate_naive_bayes(3000), updatable=True).method == "naive_bayes"


@pytest.mark.parametrize(
    ("gain", "noise", "expected"),
    [(0.008, 0, "scorecard"), (0.02, 0.4, "scorecard"), (0.02, 0.05, "discriminative")],
)
def test_scorecard_loses_only_by_over_one_percent_and_more_than_chance(gain, noise, expected):
    folds = Folds.from_datasets(simulate_naive_bayes(1000), None, 0, 10_000, seed=0)
    labels = folds.partition.codes[0, folds.validation_indices]

    def to_logits(losses):
        probabilities = np.exp(-losses)[:, None]
        return np.log(np.where(np.eye(2, dtype=bool)[labels], probabilities, 1 - probabilities))

    logits_by_method = {
        "scorecard": to_logits(np.full(1000, 0.5)),
        "discriminative": to_logits(0.5 * (1 - gain) + np.resize([noise, -noise], 1000)),
    }
    ranking = rank_candidates(logits_by_method, folds, 0)
    assert ranking.selected_method == expected
    assert [entry.method for entry in ranking.leaderboard] == ["discriminative", "scorecard"]


@pytest.mark.slow
def test_auto_selects_a_better_ensemble_and_estimates_its_loss_without_bias():
    data = simulate_oblique_boundary(600, 0)
    spec = EnsembleSpec.model_validate_json(select_spec(data).model_dump_json())
    classifier = spec.fit(data, 0, DEFAULT_PARAMETERS)
    test_loss = compute_log_loss(classifier, simulate_oblique_boundary(3000, 1).collect())
    best, second = spec.selection.leaderboard[:2]
    assert spec.method == best.method == "ensemble"
    assert test_loss < 0.3 < second.log_loss
    assert abs(test_loss - best.log_loss) < 3 * best.standard_error


def test_auto_excludes_candidates_that_are_not_updatable_or_not_single_networks():
    data = simulate_oblique_boundary(200, 0)
    updatable_spec = select_spec(data, updatable=True)
    assert {"aode", "ensemble"} & get_losses(updatable_spec).keys() == {"aode"}
    assert "cannot be updated" in " ".join(updatable_spec.selection.notes)
    assert not {"aode", "ensemble"} & get_losses(select_spec(data, single_network=True)).keys()


def test_large_validation_set_is_the_only_fold():
    mislabeled_codes = simulate_naive_bayes(1500, 1).collect().codes.copy()
    mislabeled_codes[0] ^= 1
    validation = make_dataset(*mislabeled_codes)
    spec = select_spec(simulate_naive_bayes(9000), validation=validation, single_network=True)
    assert min(get_losses(spec).values()) > np.log(2)


@pytest.mark.slow
def test_supervised_bin_edges_do_not_leak_labels_into_the_validation_loss():
    rng = np.random.default_rng(3)
    y = rng.integers(0, 2, 120)
    columns, bin_edges = [], []
    # Keep only the noise columns in which MDL finds a spurious split.
    for values in rng.normal(size=(1500, 120)):
        if splits := find_mdl_splits(np.eye(2)[y[values.argsort()]], 2):
            columns.append(values)
            bin_edges.append(tuple(np.sort(values)[splits]))
    codes = map(np.digitize, columns, bin_edges, strict=True)
    without_edges = make_dataset(y, *codes, numeric_values=dict(enumerate(columns, 1)))
    target, *features = without_edges.variables
    features = [
        replace(feature, bin_edges=edges)
        for feature, edges in zip(features, bin_edges, strict=True)
    ]
    with_edges = Dataset((target, *features), without_edges.partitions)
    leaked_loss = get_losses(select_spec(without_edges, updatable=True))["naive_bayes"]
    rebinned_loss = get_losses(select_spec(with_edges, updatable=True))["naive_bayes"]
    assert rebinned_loss > leaked_loss + 0.1


def test_folds_keep_groups_together_and_validate_every_row_once():
    data = simulate_parity(600)
    groups = np.random.default_rng(5).integers(0, 90, 600).astype(np.uint64)
    grouped_data = Dataset(data.variables, [replace(data.collect(), groups=groups)])
    folds = Folds.from_datasets(grouped_data, None, 0, 10_000, seed=0)
    assert folds.partition.row_weights[folds.validation_indices].sum() == 600
    for mask in folds.validation_masks:
        assert not set(folds.partition.groups[mask]) & set(folds.partition.groups[~mask])


def test_sampling_is_reported_in_the_notes(monkeypatch):
    monkeypatch.setattr(selector, "_MAX_SELECTION_ROWS", 300)
    classifier = train_classifier(simulate_naive_bayes(2000), "kdb")
    assert "of the 2,000 labelled rows" in classifier.notes[0]


def test_arc_confidence_is_reported_by_name_only_on_request():
    data = simulate_naive_bayes(500)
    assert not select_spec(data, "hill_climb").arc_confidence
    spec = select_spec(data, "hill_climb", arc_confidence=True, resamples=10)
    confidence = {(arc.parent, arc.child): arc.confidence for arc in spec.arc_confidence}
    assert confidence["y", "x1"] > 0.8 > confidence.get(("x2", "x3"), 0)


@pytest.mark.parametrize(
    ("settings", "updatable"),
    [
        *(({"method": method}, False) for method in ("auto", "ensemble", "naive_bayes")),
        *(({"method": method}, False) for method in GENERATIVE_METHODS),
        ({"method": "bound_collapse"}, False),
        ({"method": "auto", "max_parents": 2}, False),
        ({"method": "auto"}, True),
    ],
)
@pytest.mark.slow
def test_needs_imputation_predicts_whether_imputed_rows_are_requested(settings, updatable):
    data = simulate_naive_bayes(200)
    structure = StructureSettings.parse(settings)
    requests = []

    def get_imputed_data():
        requests.append(data)
        return data

    schema = Schema.from_variables(data.variables, 0)
    selector.select_classifier(schema, data, None, structure, get_imputed_data, updatable)
    assert structure.needs_imputation(updatable) == bool(requests)
