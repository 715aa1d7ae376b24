"""Tests of each format's features, on small files with known tables."""

import gzip
from bisect import bisect_right
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayes_tasks.data.variable import Variable
from bayes_tasks.network.formats.files import read_network, write_network
from bayes_tasks.preprocessing.schema import Schema
from tests import naive
from tests.network.support import (
    SAMPLE_DIRECTORY,
    assert_networks_equal,
    get_table,
    get_variable,
    read_sample,
)


def find_state(network, name, value):
    variable = get_variable(network, name)
    return variable.states[bisect_right(variable.bin_edges, value)]


def test_bif_names_may_be_quoted_or_contain_symbols_and_spaces():
    network = read_sample("dialects.bif")
    assert network.variables[:2] == (
        Variable("Rain today", ("a lot", "none")),
        Variable("Wind", ("<5", "5 to 12", "12+")),
    )


def test_child_state_varies_slowest_in_a_flat_bif_table():
    assert_allclose(
        get_table(read_sample("dialects.bif"), "Tent")[..., 0], [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]]
    )


def test_bif_default_fills_unlisted_rows():
    guests = get_table(read_sample("dialects.bif"), "Guests")
    assert_allclose(guests[..., 0], [[0.8, 0.5, 0.5], [0.5, 0.1, 0.5]])


def test_rounded_rows_are_normalized():
    assert_allclose(get_table(read_sample("dialects.bif"), "Wind"), [1 / 3] * 3, rtol=1e-15)


@pytest.mark.parametrize("seed", range(3))
def test_bif_rows_in_any_order_are_read_by_label(tmp_path, seed):
    network = naive.make_random_network(seed, variable_count=8)
    path = tmp_path / "net.bif"
    write_network(network, path)
    lines = np.array(path.read_text().splitlines())
    is_row = np.char.startswith(lines, "  (")
    rng = np.random.default_rng(seed)
    shuffled = lines.copy()
    for block in np.unique(np.cumsum(~is_row)):
        rows = is_row & (np.cumsum(~is_row) == block)
        shuffled[rows] = rng.permutation(lines[rows])
    assert (shuffled != lines).any()
    path.write_text("\n".join(shuffled))
    assert_networks_equal(read_network(path), network)


def test_bif_rows_may_be_separated_by_comments_and_defaults(tmp_path):
    path = tmp_path / "comments.bif"
    path.write_text("""
        variable A { type discrete [ 3 ] { x, y, z }; }
        variable B { type discrete [ 2 ] { yes, no }; }
        probability ( A ) { table 0.2, 0.3, 0.5; }
        probability ( B | A ) {
            (x) /* (y) 1, 0; */ 0.1, // first
                0.9;
            // (y) 0, 1;
            default 0.5, 0.5;
            (z) 0.7 0.3;
        }
    """)
    assert_allclose(get_table(read_network(path), "B"), [[0.1, 0.9], [0.5, 0.5], [0.7, 0.3]])


def test_hugin_subtypes_and_continuous_nodes_are_parsed():
    network = read_sample("plant.net")
    assert [find_state(network, "Load", x) for x in (0, 1e-9, 10)] == ["0", "0 to 10", ">= 10"]
    assert get_variable(network, "Pumps") == Variable("Pumps", ("1", "2.5"))
    assert_allclose(get_table(network, "Leak")[..., 1], [[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]])
    assert get_variable(network, "Heat").is_gaussian
    assert_array_equal(get_table(network, "Heat"), [[20, 4], [-3.5, 0.25]])


def test_hugin_class_without_instances_is_parsed_as_a_network(tmp_path):
    _, _, body = (SAMPLE_DIRECTORY / "plant.net").read_text().split("\n", 2)
    (tmp_path / "class.net").write_text(f"class Plant {{ inputs = (); {body} }}")
    assert_networks_equal(read_network(tmp_path / "class.net"), read_sample("plant.net"))


def test_netica_levels_become_bin_edges():
    network = read_sample("river.dne")
    assert network.names == ["Rain", "Depth", "Ford", "Flow", "Boats"]
    assert network.variables[0] == Variable("Rain", ("< 10", "10 to 25.5", ">= 25.5"), (10, 25.5))


def test_descending_netica_intervals_are_reversed_with_their_tables():
    network = read_sample("river.dne")
    assert get_variable(network, "Depth") == Variable("Depth", ("Shallow", "Deep"), (2,))
    assert_allclose(get_table(network, "Depth"), [[0.9, 0.1], [0.6, 0.4], [0, 1]])
    assert_array_equal(get_table(network, "Ford"), [[1, 0], [0, 1]])


def test_numeric_netica_function_tables_are_parsed():
    network = read_sample("river.dne")
    assert get_variable(network, "Flow").states == ("0 to 50", "50 to 100")
    assert_array_equal(get_table(network, "Flow"), [[1, 0], [0, 1], [0, 1]])
    assert get_variable(network, "Boats") == Variable("Boats", ("0", "3"))
    assert_array_equal(get_table(network, "Boats"), [[1, 0], [0, 1]])


def test_genie_deterministic_and_noisy_max_nodes_are_expanded():
    network = read_sample("clinic.xdsl")
    assert_array_equal(get_table(network, "Advice"), [[0, 1], [1, 0], [1, 0]])
    # Good has only the leak; Fair is absent with 0.7 * 0.8, and Poor with 0.25 * 0.8.
    assert_allclose(get_table(network, "Ache"), [[0, 0.2, 0.8], [0.1, 0.34, 0.56], [0.5, 0.3, 0.2]])


def test_weka_intervals_include_their_upper_edge():
    network = read_sample("weka.xml")
    actual = [find_state(network, "air", x) for x in (-1.5, -1.49, 4, 4.01)]
    assert actual == ["'(-inf--1.5]'", "'(-1.5-4]'", "'(-1.5-4]'", "'(4-inf)'"]
    assert get_variable(network, "ice").bin_edges is None


def test_yaml_noisy_or_is_expanded():
    # Cold and Malaria list yes first, and Flu lists it last.
    fever = get_table(read_sample("travel.yaml"), "Fever")[:, ::-1, :, 0]
    assert_allclose(fever, [[[0.988, 0.88], [0.94, 0.4]], [[0.98, 0.8], [0.9, 0]]])


def test_yaml_any_of_and_all_of_are_expanded():
    network = read_sample("travel.yaml")
    expected = np.ones((2, 2, 2))
    expected[1, 1, 0] = 0
    assert_array_equal(get_table(network, "NorthAmerican")[..., 0], expected)
    assert_array_equal(get_table(network, "Dual")[..., 1], [[0, 1], [0, 0]])


def test_yaml_noisy_max_includes_its_leak():
    fatigue = get_table(read_sample("travel.yaml"), "Fatigue")
    assert_allclose(fatigue[0], [[0.9, 0.1, 0], [0.9, 0.1, 0], [0.45, 0.55, 0]])
    assert_allclose(fatigue[1, 2], [0.09, 0.61, 0.3])


def test_yaml_states_stay_strings_and_all_row_syntaxes_are_parsed():
    network = read_sample("travel.yaml")
    assert get_variable(network, "Fare").states == ("007", "1,5", "off")
    assert get_variable(network, "Age") == Variable("Age", ("< 18", "18 to 65", ">= 65"), (18, 65))
    fare = get_table(network, "Fare")
    assert_array_equal(
        [fare[0, 0], fare[1, 1], fare[2, 0]], [[1, 0, 0], [0, 0.25, 0.75], [0, 0, 1]]
    )
    assert_array_equal(get_table(network, "Temperature"), [[39, 1], [36.8, 0.25]])


def test_burglary_example_matches_the_textbook_probabilities():
    network = read_network(Path(__file__).parents[2] / "data/networks/burglary.yaml")
    joint = naive.compute_joint(network)
    assert joint[1, 1, 0, 0, 0] == pytest.approx(0.000628111, abs=1e-9)
    assert naive.compute_posterior(joint, [-1, -1, -1, 0, 0], 0)[0] == pytest.approx(
        0.286323, abs=1e-6
    )


@pytest.mark.parametrize(
    ("encoding", "state"),
    [("ISO-8859-1", "gelé"), ("KOI8-R", "лёд"), ("Shift_JIS", "氷"), ("UTF-16", "氷")],
)
def test_xml_is_decoded_in_its_declared_encoding(tmp_path, encoding, state):
    text = (SAMPLE_DIRECTORY / "weka.xml").read_text().replace(">yes<", f">{state}<")
    text = text.replace('"1.0"?>', f'"1.0" encoding="{encoding}"?>')
    (tmp_path / "net.xml").write_bytes(text.encode(encoding))
    assert get_variable(read_network(tmp_path / "net.xml"), "ice").states == (state, "no")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_undeclared_encoding_is_detected(tmp_path, encoding):
    states = ("très élevé, à éviter", "pas de fuite détectée")
    text = (
        (SAMPLE_DIRECTORY / "plant.net")
        .read_text()
        .replace("false", states[0])
        .replace("true", states[1])
    )
    (tmp_path / "net.net").write_bytes(text.encode(encoding))
    assert get_variable(read_network(tmp_path / "net.net"), "Leak").states == states


@pytest.mark.parametrize("name", ["dialects.bif", "plant.net", "river.dne", "travel.yaml"])
@pytest.mark.parametrize("newline", [b"\r", b"\r\n"])
def test_newline_styles_gzip_and_uppercase_suffixes_are_accepted(tmp_path, name, newline):
    path = tmp_path / f"{name}.gz".upper()
    path.write_bytes(gzip.compress((SAMPLE_DIRECTORY / name).read_bytes().replace(b"\n", newline)))
    assert_networks_equal(read_network(path), read_sample(name))


def test_documented_yaml_example_has_the_documented_tables(tmp_path):
    page = (Path(__file__).parents[2] / "docs/reference/networks.md").read_text(encoding="utf-8")
    (tmp_path / "net.yaml").write_text(page.split("```yaml")[1].split("```")[0])
    network = read_network(tmp_path / "net.yaml")
    assert_allclose(get_table(network, "Cold")[..., 0], [[0, 0.1, 0.1], [0.3, 0.1, 0.2]])
    assert get_table(network, "Fever")[0, 1, 0] == pytest.approx(1 - (1 - 0.4) * (1 - 0.01))


def test_imported_bin_edges_encode_raw_values():
    network = read_sample("river.dne")
    table = pa.table({"Rain": [-4.0, 10.0, 99.0], "Depth": [2.0, 1.9, 50.0]})
    codes = Schema.from_variables(network.variables, network.get_index("Ford")).encode(table).codes
    assert_array_equal(codes[:2], [[0, 1, 2], [1, 0, 1]])
