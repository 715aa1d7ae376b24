"""Tests of the export of graphs as Mermaid and Graphviz DOT."""

import re

import pytest

from bayes_tasks.core.errors import InputError
from bayes_tasks.network.dag import Dag
from bayes_tasks.network.formats.files import write_network
from bayes_tasks.network.visualization.graph_export import to_dot, to_mermaid
from tests.network.support import read_sample

NAME_WITH_MARKUP = '"] --> x["<img src=x> ``` %%{init}%% #35; \\N &lt; é\\'
EXAMPLE_DAG = Dag(
    [("far", "grand"), ("grand", "parent"), ("parent", "t"), ("t", "child"), ("spouse", "child")],
    ["alone"],
)


def test_mermaid_labels_are_escaped_and_decode_to_the_names():
    chart = to_mermaid(Dag([(NAME_WITH_MARKUP, "end")]))
    labels = re.findall('"([^"]*)"', chart)
    assert all(re.fullmatch(r"([\w ]|#\d+;)+", label) for label in labels)
    decoded = [re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) for label in labels]
    assert decoded == [NAME_WITH_MARKUP, "end"]


def test_dot_labels_are_escaped():
    assert to_dot(Dag([('a"\\N', "b &lt;\nc")]), target='a"\\N').splitlines() == [
        "digraph network {",
        r'    n0 [label="a\"\\N", style=filled, fillcolor="#ffe08a"];',
        '    n1 [label="b &amp;lt; c"];',
        "    n0 -> n1;",
        "}",
    ]


@pytest.mark.parametrize("export_graph", [to_dot, to_mermaid])
def test_unknown_target_is_rejected(export_graph):
    with pytest.raises(InputError, match="Did you mean 'child'"):
        export_graph(EXAMPLE_DAG, "chlid")


def test_suffix_selects_the_diagram_format(tmp_path):
    network = read_sample("travel.yaml")
    (warning,) = write_network(network, tmp_path / "net.mmd", target="Cold")
    assert "tables are omitted" in warning
    assert "style n0 fill" in (tmp_path / "net.mmd").read_text()
    write_network(network, tmp_path / "net.dot")
    assert (tmp_path / "net.dot").read_text().count("->") == len(network.dag.edges)
