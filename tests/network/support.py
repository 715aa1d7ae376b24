"""Access to the sample network files, and assertions that compare networks."""

from pathlib import Path

import numpy as np

from bayes_tasks.network.formats.files import read_network

SAMPLE_DIRECTORY = Path(__file__).parent / "samples"
WRITTEN_SUFFIXES = [".bif", ".bifxml", ".dne", ".net", ".xdsl", ".yaml"]


def read_sample(name):
    return read_network(SAMPLE_DIRECTORY / name)


def get_table(network, name):
    return network.tables[network.get_index(name)]


def get_variable(network, name):
    return network.variables[network.get_index(name)]


def assert_networks_equal(actual, expected):
    """Assert that `actual` equals `expected` bit for bit, ignoring the order of the variables."""
    assert set(actual.variables) == set(expected.variables)
    for name in expected.names:
        assert actual.dag.parents(name) == expected.dag.parents(name)
        assert np.array_equal(get_table(actual, name), get_table(expected, name))


def assert_pyagrum_agrees(path, network, atol=1e-6):
    """Assert that pyAgrum, which may use single precision, reads `network`'s tables at `path`."""
    import pyagrum

    agrum_network = pyagrum.loadBN(str(path))
    assert agrum_network.size() == len(network.names)
    # Nodes may have been renamed, so they are matched by their index in the file.
    index_by_name = {name: index for index, name in enumerate(read_network(path).names)}
    names = [agrum_network.variable(index_by_name[name]).name() for name in network.names]
    for child, name in enumerate(names):
        cpt = agrum_network.cpt(name)
        axes = list(reversed(cpt.names))
        family = (*network.parents[child], child)
        actual = cpt.toarray().transpose([axes.index(names[member]) for member in family])
        if path.suffix == ".xdsl":
            # pyAgrum reads the rows of an XDSL table with the parents reversed. The test that
            # reads Hepar II in both formats shows that GeNIe does not.
            actual = np.moveaxis(actual.T, 0, -1).reshape(actual.shape)
        np.testing.assert_allclose(actual, network.tables[child], atol=atol)
