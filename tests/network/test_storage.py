"""Tests of the stored form of a network."""

import json
from dataclasses import replace

import numpy as np
import pytest

from bayes_tasks.core.errors import InputError
from bayes_tasks.network.storage import load_network, save_network
from tests.network.support import read_sample


def make_learned_network():
    network = read_sample("travel.yaml")
    rng = np.random.default_rng(0)
    shapes = [
        (*table.shape[:-1], variable.state_count or 3)
        for variable, table in zip(network.variables, network.tables, strict=True)
    ]
    priors, counts = (tuple(rng.random(shape) for shape in shapes) for _ in range(2))
    return replace(
        network,
        priors=priors,
        counts=counts,
        empirical_prior=True,
        origins={"Temperature": 0.1 + 0.2},
        fixed_variables=frozenset([np.int64(2)]),
    )


def test_variables_parents_and_arrays_round_trip_exactly(tmp_path):
    network = make_learned_network()
    save_network(network, tmp_path / "net")
    loaded = load_network(tmp_path / "net")
    assert (loaded.variables, loaded.parents) == (network.variables, network.parents)
    assert loaded.empirical_prior
    assert (loaded.origins, loaded.fixed_variables) == (network.origins, {2})
    for attribute in "tables", "priors", "counts":
        for actual, expected in zip(
            getattr(loaded, attribute), getattr(network, attribute), strict=True
        ):
            assert np.array_equal(actual, expected)
            assert actual.flags.writeable and actual.flags.c_contiguous


def test_network_without_counts_loads_without_counts(tmp_path):
    save_network(read_sample("river.dne"), tmp_path)
    loaded = load_network(tmp_path)
    assert (loaded.priors, loaded.counts) == (None, None)


@pytest.mark.parametrize("name", ["network.json", "tables.parquet"])
def test_corrupt_or_missing_file_is_reported(tmp_path, name):
    save_network(make_learned_network(), tmp_path)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[:900] + bytes(8) + content[908:])
    with pytest.raises(InputError, match="the stored network is missing or"):
        load_network(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(InputError, match=name):
        load_network(tmp_path)


@pytest.mark.parametrize(
    ("edit_structure", "key"),
    [
        (lambda structure: structure.update(fixed=[]), "fixed"),
        (lambda structure: structure["variables"][0].update(cuts=None), "variables.0.cuts"),
        (lambda structure: structure["shapes"].update(weights=[]), "shapes.weights"),
        (lambda structure: structure.pop("origins"), "origins"),
    ],
)
def test_unknown_or_absent_key_is_rejected(tmp_path, edit_structure, key):
    save_network(make_learned_network(), tmp_path)
    structure = json.loads((tmp_path / "network.json").read_text())
    edit_structure(structure)
    (tmp_path / "network.json").write_text(json.dumps(structure))
    with pytest.raises(InputError, match=f"the stored network is missing or damaged.* {key}"):
        load_network(tmp_path)
