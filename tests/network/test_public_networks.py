"""Tests on network files saved by other programs, and on the public benchmark networks."""

import pytest
from numpy.testing import assert_allclose

from bayes_tasks.network.formats.files import read_network, write_network
from tests import naive
from tests.network.support import (
    WRITTEN_SUFFIXES,
    assert_networks_equal,
    assert_pyagrum_agrees,
    get_table,
)
from tests.public_data import get_public_path

# (node count, arc count)
FORMATS = {
    "bnlearn_child.net": (20, 25),
    "genie_alarm.xdsl": (37, 46),
    "genie_cancer_noisymax.xdsl": (5, 4),
    "genie_hepar2.xdsl": (70, 123),
    "hugin_asia.net": (8, 8),
    "hugin_chest_clinic.net": (8, 8),
    "hugin_golf.net": (8, 9),
    "javabayes_dog.xml": (5, 4),
    "netica_geometric_pm.dne": (13, 12),
    "netica_irt5.dne": (6, 5),
    "netica_langass3.dne": (8, 13),
    "netica_language_pm.dne": (4, 6),
    "weka_iris_tan.xml": (5, 7),
    "weka_vote_tan.xml": (17, 31),
}
NETWORKS = {
    "alarm.bif": (37, 46),
    "andes.bif": (223, 338),
    "asia.bif": (8, 8),
    "barley.bif.gz": (48, 84),
    "cancer.bif": (5, 4),
    "child.bif": (20, 25),
    "diabetes.bif.gz": (413, 602),
    "earthquake.bif": (5, 4),
    "hailfinder.bif": (56, 66),
    "hepar2.bif": (70, 123),
    "insurance.bif": (27, 52),
    "link.bif.gz": (724, 1125),
    "mildew.bif.gz": (35, 46),
    "munin1.bif.gz": (186, 273),
    "pathfinder.bif.gz": (109, 195),
    "pigs.bif": (441, 592),
    "sachs.bif": (11, 17),
    "survey.bif": (6, 6),
    "water.bif.gz": (32, 66),
    "win95pts.bif": (76, 112),
}
EXPECTED_SIZES = {f"formats/{name}": size for name, size in FORMATS.items()} | {
    f"networks/{name}": size for name, size in NETWORKS.items()
}
# pyAgrum rejects the other files, or drops their noisy-MAX node.
READABLE_BY_PYAGRUM = [
    name
    for name in EXPECTED_SIZES
    if name.endswith((".net", ".xdsl", ".bif")) and not name.endswith(("child.bif", "max.xdsl"))
]


@pytest.mark.parametrize("name", EXPECTED_SIZES)
@pytest.mark.slow
def test_network_has_its_published_size(name):
    network = read_network(get_public_path(name))
    assert (len(network.names), len(network.dag.edges)) == EXPECTED_SIZES[name]


# The compressed files are so large that they would take most of the time.
@pytest.mark.parametrize("name", [name for name in EXPECTED_SIZES if not name.endswith(".gz")])
@pytest.mark.slow
def test_network_round_trips_through_every_format_and_pyagrum_reads_it(tmp_path, name):
    network = read_network(get_public_path(name))
    for suffix in WRITTEN_SUFFIXES:
        path = tmp_path / f"net{suffix}"
        write_network(network, path)
        assert_networks_equal(read_network(path), network)
        if suffix not in (".yaml", ".dne"):
            assert_pyagrum_agrees(path, network)


@pytest.mark.parametrize("name", READABLE_BY_PYAGRUM)
def test_tables_match_pyagrum(name):
    # `read_network` normalises rows like (0.333, 0.333, 0.333), and pyAgrum does not.
    assert_pyagrum_agrees(get_public_path(name), read_network(get_public_path(name)), atol=4e-4)


def test_hepar_ii_has_equal_tables_in_xdsl_and_bif():
    genie = read_network(get_public_path("formats/genie_hepar2.xdsl"))
    bif = read_network(get_public_path("networks/hepar2.bif"))
    for name in bif.names:
        axes = [genie.dag.parents(name).index(parent) for parent in bif.dag.parents(name)]
        assert_allclose(
            get_table(genie, name).transpose(*axes, -1), get_table(bif, name), atol=1e-6
        )


def test_marginals_match_those_saved_by_netica():
    network = read_network(get_public_path("formats/netica_langass3.dne"))
    joint = naive.compute_joint(network)
    unobserved_row = [-1] * len(network.names)
    expected_marginals = {
        "TaskB": [0.2125, 0.209375, 0.203125, 0.375],
        "TaskC": [0.228906, 0.239063, 0.249219, 0.282813],
    }
    for name, expected in expected_marginals.items():
        assert_allclose(
            naive.compute_posterior(joint, unobserved_row, network.get_index(name)),
            expected,
            atol=1e-6,
        )


def test_genie_noisy_max_follows_the_order_of_its_strengths():
    cancer = get_table(
        read_network(get_public_path("formats/genie_cancer_noisymax.xdsl")), "LungCancer"
    )
    assert_allclose(cancer[2, 1, 1, 1], [0.005, 0.015, 0.98])
    assert cancer[0, 0, 0, 2, 2] == pytest.approx(0.52 * 0.2 * 0.19 * 0.65 * 0.98)
