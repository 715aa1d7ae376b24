"""Tests of writing network files: round trips, compatibility with pyAgrum, and warnings."""

import os
from dataclasses import replace

import numpy as np
import pytest
import yaml

from bayes_tasks.core.errors import InputError
from bayes_tasks.data.variable import Variable
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.formats.files import read_network, write_network
from tests import naive
from tests.network.support import (
    WRITTEN_SUFFIXES,
    assert_networks_equal,
    assert_pyagrum_agrees,
    read_sample,
)

SPECIAL_NAMES = [
    *("< 90", "90 to 120", ">= 120", "lt_90", "-5", "5", "1.5", "007", "1e5", "a,b", "a b", "a_b"),
    *('say "hi"', "it's", "(x]", "{y}", "a|b", "a;b", "50%", "// no", "/* no", "back\\slash"),
    *(
        " padded ",
        "two\nlines",
        "tab\t",
        "\x01",
        "é",
        "e",
        "日本",
        "中国",
        "😀",
        "<b>&amp;",
        "\x85",
    ),
    *("table", "node", "null", "no", "~", "*star", "- dash", "a: b", "#", "?", "long " * 300),
]


def make_network_with_special_names():
    """Return a network with each of `SPECIAL_NAMES` as a state, a row label and a parent."""
    rng = np.random.default_rng(0)
    variables = [
        Variable("all states", (*SPECIAL_NAMES, "")),
        Variable("Income (€)", ("< 90", "90 to 120", ">= 120"), (90.0, 120.00000000000001)),
        *(Variable(name, ("no", "yes")) for name in SPECIAL_NAMES),
    ]
    parents = ((), (0,), (1, 0), *((child - 1, 1) for child in range(3, len(variables))))
    tables = tuple(
        rng.dirichlet(
            np.ones(variable.state_count),
            [variables[parent].state_count for parent in child_parents],
        )
        for variable, child_parents in zip(variables, parents, strict=True)
    )
    return BayesNet(tuple(variables), parents, tables)


def make_binned_network():
    variables = (Variable("Net income", ("< 90", ">= 90"), (90.0,)), Variable("ok", ("y", "n")))
    tables = (np.array([0.5, 0.5]), np.array([[0.1, 0.9], [1e-300, 1.0]]))
    return BayesNet(variables, ((), (0,)), tables, priors=tables, counts=tables)


@pytest.mark.parametrize("suffix", [*WRITTEN_SUFFIXES, ".bif.gz"])
@pytest.mark.parametrize("seed", range(4))
def test_round_trip_is_exact_and_gives_no_warning(tmp_path, suffix, seed):
    network = naive.make_random_network(seed, max_states=4)
    path = tmp_path / f"net{suffix}"
    assert write_network(network, path) == []
    assert_networks_equal(read_network(path), network)
    assert suffix in (".xdsl", ".dne") or read_network(path).names == network.names


@pytest.mark.parametrize("suffix", WRITTEN_SUFFIXES)
def test_special_names_and_bin_edges_round_trip(tmp_path, suffix):
    network = make_network_with_special_names()
    write_network(network, tmp_path / f"net{suffix}")
    assert_networks_equal(read_network(tmp_path / f"net{suffix}"), network)


@pytest.mark.parametrize("suffix", [".bif", ".bifxml", ".net", ".xdsl"])
@pytest.mark.parametrize(
    "network", [naive.make_random_network(5, max_states=4), make_network_with_special_names()]
)
def test_pyagrum_reads_written_files(tmp_path, suffix, network):
    write_network(network, tmp_path / f"net{suffix}")
    assert_pyagrum_agrees(tmp_path / f"net{suffix}", network)


@pytest.mark.parametrize("suffix", [".bif", ".bifxml", ".net", ".xdsl"])
def test_files_written_by_pyagrum_are_read(tmp_path, suffix):
    import pyagrum

    pyagrum.initRandom(1)
    agrum_network = pyagrum.fastBN("a{x|y}->b{p|q|r}<-c[4];b->d{u|v}<-a")
    pyagrum.saveBN(agrum_network, str(tmp_path / f"net{suffix}"))
    network = read_network(tmp_path / f"net{suffix}")
    for name, actual in zip(network.names, network.tables, strict=True):
        axes = [name, *reversed(network.dag.parents(name))]
        np.testing.assert_allclose(
            actual, agrum_network.cpt(name).reorganize(axes).toarray(), atol=2e-6
        )


def test_multi_parent_xdsl_from_an_untested_pyagrum_version_is_rejected(tmp_path):
    path = tmp_path / "net.xdsl"
    write_network(make_network_with_special_names(), path)
    path.write_text(path.read_text().replace('app="bayes-tasks"', 'app="aGrUM 0.1"'))
    with pytest.raises(InputError, match="the order of its rows is uncertain"):
        read_network(path)


def test_warnings_list_omitted_and_renamed_content(tmp_path):
    counts, nodes, states, bin_edges = write_network(make_binned_network(), tmp_path / "net.bif")
    assert "priors and counts are omitted" in counts
    assert "'Net income' as Net_income" in nodes
    assert "States of 'Net income' are renamed, such as '< 90' to lt_90" in states
    assert "The bin edges of 'Net income'" in bin_edges
    assert write_network(make_binned_network(), tmp_path / "net.net") == [counts, nodes, bin_edges]
    assert write_network(make_binned_network(), tmp_path / "net.xml") == [counts, bin_edges]
    assert write_network(make_binned_network(), tmp_path / "net.yaml") == [counts]


def test_written_yaml_loads_with_pyyaml(tmp_path):
    write_network(make_binned_network(), tmp_path / "net.yaml")
    nodes = yaml.safe_load((tmp_path / "net.yaml").read_text())["nodes"]
    assert nodes["ok"]["table"]["< 90"] == [0.1, 0.9]


def test_edited_names_are_kept_and_edited_bins_are_rejected(tmp_path):
    path = tmp_path / "net.xdsl"
    write_network(make_binned_network(), path)
    text = path.read_text()
    path.write_text(text.replace('"Net_income"', '"Pay"').replace(">Net_income<", ">Pay<"))
    assert read_network(path).variables[0] == Variable("Pay", ("< 90", ">= 90"), (90.0,))
    path.write_text(text.replace('"lt_90"', '"lt_50"'))
    with pytest.raises(InputError, match="states were edited after the bin edges"):
        read_network(path)


@pytest.mark.parametrize("suffix", [".net", ".yaml"])
def test_gaussian_variables_round_trip_in_hugin_and_yaml(tmp_path, suffix):
    single_gaussian = BayesNet((Variable("x"),), ((),), (np.array([-1.5, 2.0]),))
    for network in read_sample("travel.yaml"), single_gaussian:
        write_network(network, tmp_path / f"net{suffix}")
        assert_networks_equal(read_network(tmp_path / f"net{suffix}"), network)


@pytest.mark.parametrize("suffix", [".bif", ".xml", ".xdsl", ".dne"])
def test_gaussian_variables_are_rejected_in_other_formats(tmp_path, suffix):
    with pytest.raises(InputError, match="cannot hold the Gaussian variables 'Temperature'"):
        write_network(read_sample("travel.yaml"), tmp_path / f"net{suffix}")
    assert not list(tmp_path.iterdir())


def test_invalid_network_or_suffix_writes_no_file(tmp_path):
    network = make_binned_network()
    with pytest.raises(InputError, match=r"Variable 'ok'.* holds nan"):
        write_network(
            replace(network, tables=(network.tables[0], np.full((2, 2), np.nan))),
            tmp_path / "n.bif",
        )
    with pytest.raises(InputError, match=r"cannot write a network as a '\.neta' file"):
        write_network(network, tmp_path / "net.neta")
    assert not list(tmp_path.iterdir())


def test_failed_write_preserves_the_old_file_and_leaves_no_temporary_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    path = tmp_path / "net.bif"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises((OSError, InputError), match="No space left"):
        write_network(make_binned_network(), path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("net.bif", "old")]
