"""Tests of posteriors on the public benchmark networks, against pyAgrum."""

import pytest
from numpy.testing import assert_allclose

from bayes_tasks import Network
from benchmarks.inference import compute_pyagrum_posteriors, sample_cases
from tests.public_data import get_public_path

pytest.importorskip("pyagrum")


@pytest.mark.parametrize("missing_fraction", [0.2, 0.8])
@pytest.mark.parametrize("name", ["alarm", "hepar2", "hailfinder", "win95pts", "andes"])
@pytest.mark.slow
def test_posteriors_match_pyagrum(name, missing_fraction):
    network = Network.read(get_public_path(f"networks/{name}.bif"))
    rows = sample_cases(network, 25, missing_fraction)
    names = network.net.names
    for target in names[:: len(names) // 3]:
        expected = compute_pyagrum_posteriors(network.net, rows, target)[0]
        assert_allclose(network.posterior(rows, target), expected, atol=1e-9)
