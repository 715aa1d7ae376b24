"""Tests that invalid and unsupported files raise one error with the line, node and cause."""

import gzip
import re

import numpy as np
import pytest

from bayes_tasks.core.errors import InputError
from bayes_tasks.network.formats import files
from bayes_tasks.network.formats.files import read_network
from tests.network.mutations import mutate_content
from tests.network.support import SAMPLE_DIRECTORY

BIF, NET, DNE = "dialects.bif", "plant.net", "river.dne"
XDSL, XML, YAML = "clinic.xdsl", "weka.xml", "travel.yaml"

# (sample file, original text, replacement, expected part of the error message)
INVALID_EDITS = [
    (BIF, ".25 .75", ".25 .70", "line 14, node 'Rain today': the table sums to 0.95"),
    (BIF, "0.8, 0.2", "0.94, 0.05", "the row for Tent = up, Wind = <5 sums to 0.99"),
    (BIF, "0.8, 0.2", "-0.2, 1.2", "holds -0.2"),
    (BIF, "0.8, 0.2", "0.8, nan", "holds nan"),
    (BIF, "0.8, 0.2", "0.8, O.2", "line 23, node 'Guests': 'O.2' is not a number"),
    (BIF, "0.8, 0.2", "0.8, 0.1, 0.1", "line 23, node 'Guests': this row has 3 numbers"),
    (BIF, "(up, <5)", "(upp, <5)", "line 23, node 'Guests': 'Tent' has no state 'upp'. Did you"),
    (BIF, "(up, <5)", "(up)", "needs one state for each parent"),
    (BIF, "(up, <5)", "(down, 5 to 12)", "line 23, node 'Guests': the row for Tent = down, Wind"),
    (BIF, "default 0.5, 0.5;", "", "the row for Tent = up, Wind = 5 to 12 is missing"),
    (BIF, "default", "table", "give either one table"),
    (BIF, "[ 3 ]", "[ 9 ]", "line 9, node 'Wind': the node declares 9 states"),
    (BIF, "many, few", "few, few", "the state 'few' is listed twice"),
    (BIF, "variable Guests", "variable Tent", "line 13, node 'Tent': this name is declared twice"),
    (BIF, "Tent, Wind", "Tent, Wnd", "the parent 'Wnd' is not declared. Did you mean 'Wind'?"),
    (BIF, "Tent, Wind", "Tent, Tent", "the parent 'Tent' is listed twice"),
    (BIF, "( Wind )", "( Wind | Guests )", "the arcs form a cycle"),
    (BIF, "( Wind )", "( Tent )", "line 16, node 'Tent': the node has another table on line 15"),
    (BIF, "( Wind )", "( Sun )", "node 'Sun': the node has a table but is not declared"),
    (BIF, "probability ( Wind )", "// ", "line 9, node 'Wind': the node has no table"),
    (BIF, "discrete [ 2 ] { up, down }", "continuous", "node 'Tent': the type 'continuous'"),
    (BIF, "0.8, 0.2;\n}", "0.8, 0.2;", "line 23: the file ends where"),
    (BIF, "0.8, 0.2;", "0.8, 0.2", "line 23: expected 'default' or 'property' or 'table' or"),
    (BIF, "0.5, 0.5;", "0.5, 0.5", "expected numbers that end with ';'"),
    (BIF, "variable Wind", "varible Wind", "line 9: expected 'network' or 'probability' or"),
    (NET, "node Pumps", "decision Pumps", "line 8, node 'Pumps': a block of the type 'decision'"),
    (NET, "node Pumps", "utility Pumps", "'utility' is not supported"),
    (NET, "node Pumps", "function Pumps", "'function' is not supported"),
    (NET, "node Pumps", "instance Pumps : Pump (a = b; c = d)", "node 'Pumps': a block of the"),
    (NET, "  data = (((", "  other = (((", "node 'Leak': an expression without its table"),
    (NET, "data = (0.4 0.6);", "", "node 'Pumps': the potential has no data"),
    (NET, "(Pumps | )", "(Pumps | Heat)", "the continuous parent 'Heat' of a discrete node"),
    (NET, "(Pumps | )", "(Pumps Load)", "a potential over ['Pumps', 'Load']"),
    (NET, "(20, 4)", "(20, 0)", "the row for Leak = false has mean 20 and variance 0"),
    (NET, "(0 0 10 infinity)", "(0 20 10 30)", "in increasing order"),
    (NET, "(0 0 10 infinity)", "(0 10)", "the node has 3 states and 2 interval edges"),
    (NET, "subtype = interval;", "subtype = interval", "line 5: expected a value that ends with"),
    (NET, "(0.2 0.3 0.5)", "(0.5 0.5)", "line 11, node 'Load': the table has 2 numbers"),
    (DNE, "Ford {\n\tkind = NATURE", "Ford {\n\tkind = DECISION", "node 'Ford': a decision node"),
    (DNE, "Ford {\n\tkind = NATURE", "Ford {\n\tkind = UTILITY", "node 'Ford': a utility node"),
    (DNE, "(Depth);", "(TITLE1);", "node 'TITLE1': a constant node"),
    (DNE, "functable = (Shut, #0);", "", "node 'Ford': an equation without its table"),
    (DNE, "levels = (100, 50, 0);", "", "node 'Flow': a continuous node without intervals"),
    (DNE, "(Depth);", "(Depth); delays = (1);", "a link with a time delay"),
    (DNE, "(Shut, #0)", "(Shut, #2)", "'Ford' has no state '#2'"),
    (DNE, "(Shut, #0)", "(Shut)", "the node lists 1 resulting states, but needs 2"),
    (DNE, "@imposs", "@undef", "'@undef' is not a number"),
    (XDSL, "deterministic", "decision", "line 8, node 'Advice': a decision node"),
    (XDSL, "deterministic", "utility", "node 'Advice': a utility node"),
    (XDSL, "deterministic", "equation", "node 'Advice': the node type equation"),
    (XDSL, 'id="Diet"', 'id="Diet" dynamic="plate"', "node 'Diet': a node of a dynamic network"),
    (XDSL, "1 2 0<", "1 1 0<", "must list each state of each parent once"),
    (XDSL, "0 0.2 0.8<", "0 0.2 0.7<", "row 4 of the noisy-MAX parameters sums to 0.9"),
    (XDSL, "</cpt>", "", "line 19: invalid XML at column 5: mismatched tag"),
    (XDSL, "smile", "bif", "the root element is <bif>"),
    (XML, '"nature"><NAME>', '"decision"><NAME>', "line 12, node 'ice': a decision node"),
    (XML, "<TABLE>0.2 0.3 0.5</TABLE>", "", "line 13, node 'air': <definition> needs one <table>"),
    (XML, '"1.0"?>', '"1.0" encoding="nonesuch"?>', "line 1: the text is not valid nonesuch"),
    (YAML, "leak:", "leek:", "line 28, node 'Fatigue': unknown key 'leek'. Did you mean 'leak'?"),
    (YAML, "  Mexican:", "  Canadian:", "line 11, node 'Canadian': this name is declared twice"),
    (YAML, "Cold: 0.4,", "Flu: 0.4,", "line 8, node 'Fever': 'Flu' is given twice"),
    (YAML, "Cold: 0.4,", "Cold: 1.4,", "1.4 is not a probability"),
    (YAML, "Cold: 0.4,", "Age: 0.4,", "the absent state of 'Age' is ambiguous"),
    (YAML, "absent: single", "", "node 'Dual': the absent state of 'Dual' is ambiguous"),
    (YAML, "absent: single", "leak: 0.1", "leak cannot be combined with all_of"),
    (YAML, "[none, mild, severe]", "[mild, none, severe]", "must come first or last"),
    (YAML, "    table: [0.2, 0.6, 0.2]\n", "", "node 'Age': the node needs exactly one of 'table'"),
    (YAML, "[18, 65]", "[18, 18]\n    states: [a, b, c]", "must be finite and increasing"),
    (
        YAML,
        "[18, 65]",
        "[18]\n    states: [a, b, c]",
        "make 2 intervals, but the node has 3 states",
    ),
    (YAML, "sd: 0.5", "sd: -0.5", "line 39, node 'Temperature': a normal needs"),
    (YAML, "[Fever]", "Fever", "line 37, node 'Temperature': expected a list, but found 'Fever'"),
    (YAML, "[Fever]", "[Fever", "line 38: invalid YAML"),
    (YAML, "travel\n", "!!python/object:os.getcwd []\n", "line 1: 'tag:yaml.org,2002:python/obj"),
    (YAML, "travel\n", "&self [*self]\n", "the alias *self has no anchor"),
]


def get_read_error(path, content):
    """Write `content` to `path`, and return the message with which `read_network` rejects it."""
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(InputError) as raised:
        read_network(path)
    assert str(raised.value).startswith(str(path))
    return str(raised.value)


@pytest.mark.parametrize(("name", "old", "new", "message"), INVALID_EDITS)
def test_invalid_edit_is_rejected_with_its_location_and_cause(tmp_path, name, old, new, message):
    text = (SAMPLE_DIRECTORY / name).read_text()
    assert old in text
    assert message in get_read_error(tmp_path / name, text.replace(old, new))


def make_noisy_or_yaml(cause_count, effect_count):
    lines = [f"c{n}: {{states: [yes, no], table: [0.5, 0.5]}}" for n in range(cause_count)]
    strengths = ", ".join(f"c{n}: 0.5" for n in range(cause_count))
    lines += [
        f"e{n}: {{states: [yes, no], noisy_or: {{{strengths}}}}}" for n in range(effect_count)
    ]
    return "\n  ".join(["nodes:", *lines])


@pytest.mark.parametrize(
    ("cause_count", "effect_count", "message"),
    [
        (25, 1, "node 'e0': the table has 67,108,864 entries"),
        (200, 1, "node 'e0': the node has 200 parents"),
        (24, 500, "node 'e2': with this table, the network exceeds 100,000,000 entries"),
    ],
)
def test_oversized_noisy_or_is_rejected_with_its_node_name(
    tmp_path, cause_count, effect_count, message
):
    assert message in get_read_error(
        tmp_path / "wide.yaml", make_noisy_or_yaml(cause_count, effect_count)
    )


def test_yaml_alias_expansion_is_limited(tmp_path):
    levels = [f"- &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(12)]
    text = "\n".join(["description:", "- &a0 x", *levels])
    assert "line 8: aliases repeat more than" in get_read_error(tmp_path / "bomb.yaml", text)


def test_yaml_over_the_item_limit_is_neither_read_nor_written(tmp_path, monkeypatch):
    compressed = gzip.compress(b"nodes: {a: {states: [x], table: [" + b"0," * 5_000_000, 1)
    assert "at most 2,000,000 numbers and names" in get_read_error(
        tmp_path / "long.yaml.gz", compressed
    )
    network = read_network(SAMPLE_DIRECTORY / YAML)
    monkeypatch.setattr(files, "MAX_YAML_ITEMS", 10)
    with pytest.raises(InputError, match="at most 10 numbers"):
        files.write_network(network, tmp_path / "out.yaml")
    assert not (tmp_path / "out.yaml").exists()


@pytest.mark.parametrize("name", [XML, XDSL])
def test_xml_entities_are_not_expanded(tmp_path, name):
    (tmp_path / "private.txt").write_text("private words")
    for entity in '"private words"', f'SYSTEM "{(tmp_path / "private.txt").as_uri()}"':
        text = f"<!DOCTYPE x [\n<!ENTITY e {entity}>]><BIF>&e;</BIF>"
        assert "line 2: XML entities are never expanded" in get_read_error(tmp_path / name, text)


@pytest.mark.parametrize(
    ("name", "opening", "closing"),
    [(YAML, "[", "]"), (NET, "a b {", "}"), (DNE, "bnet b {", "};"), (XML, "<BIF>", "</BIF>")],
)
@pytest.mark.slow
def test_deep_nesting_does_not_overflow_the_stack(tmp_path, name, opening, closing):
    assert ", line 1" in get_read_error(tmp_path / name, opening * 5000 + closing * 5000)


@pytest.mark.parametrize("name", [BIF, NET, DNE, XDSL, XML, YAML])
def test_empty_file_is_rejected(tmp_path, name):
    assert ", line 1: " in get_read_error(tmp_path / name, "")


def test_binary_content_is_rejected_with_an_encoding_error(tmp_path):
    message = get_read_error(tmp_path / "binary.bif", bytes(range(256)) * 8)
    assert re.search(r"line 1: the file is not text.*Save it in the UTF-8 encoding", message)


def test_missing_unsupported_truncated_and_oversized_files_are_rejected(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="No such file"):
        read_network(tmp_path / "absent.bif")
    assert "Save it as one of .bif" in get_read_error(tmp_path / "binary.neta", "")
    compressed = gzip.compress(b" " * 2**21)
    assert "cannot be read" in get_read_error(tmp_path / "cut.bif.gz", compressed[:-20])
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2**20)
    assert "at most 1 MiB" in get_read_error(tmp_path / "large.bif.gz", compressed)


@pytest.mark.parametrize("name", [BIF, NET, DNE, XDSL, XML, YAML])
@pytest.mark.slow
def test_mutated_file_gives_a_valid_network_or_an_error_with_a_line(tmp_path, name):
    original = (SAMPLE_DIRECTORY / name).read_bytes()
    path = tmp_path / name
    rejected_count = 0
    for seed in range(300):
        path.write_bytes(mutate_content(original, seed))
        try:
            network = read_network(path)
        except InputError as error:
            assert re.match(rf"{re.escape(str(path))}, line [1-9]", str(error)), seed
            rejected_count += 1
        else:
            for variable, table in zip(network.variables, network.tables, strict=True):
                assert variable.is_gaussian or np.allclose(table.sum(axis=-1), 1), seed
    assert 100 < rejected_count < 300
