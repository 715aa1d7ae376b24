"""Tests of the layout and the content of SVG diagrams."""

from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest

from bayes_tasks import Network
from bayes_tasks.network.visualization.diagram import lay_out_around_hub, lay_out_in_layers
from bayes_tasks.network.visualization.node_boxes import BoxLine, NodeBox


def extract_texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).findall("{*}text")]


def sample_path_points(path):
    """Return points along the cubic Bézier segments of `path`."""
    points = [np.array(path[0])]
    for b, c, d in np.reshape(path[1:], (-1, 3, 2)):
        a = points[-1]
        for t in np.linspace(0, 1, 12):
            points.append((1 - t) ** 3 * a + 3 * t * (1 - t) * ((1 - t) * b + t * c) + t**3 * d)
    return points


@pytest.mark.parametrize("has_hub", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_arcs_connect_parent_and_child_without_crossing_a_box(seed, has_hub):
    rng = np.random.default_rng(seed)
    boxes = [
        NodeBox("n" * (node + 1), lines=[BoxLine("a", "1", 1)] * rng.integers(4))
        for node in range(12)
    ]
    arcs = [arc for arc in combinations(rng.permutation(12).tolist(), 2) if rng.random() < 0.25]
    layout = lay_out_around_hub(boxes, arcs, 0) if has_hub else lay_out_in_layers(boxes, arcs)

    def find_nodes_at(point, tolerance):
        x, y = point
        return [
            len(box.content.label) - 1
            for box in layout.boxes
            if box.x - tolerance < x < box.right + tolerance
            and abs(box.y - y) < box.content.height / 2
        ]

    paths = [sample_path_points(path) for path in layout.hub_paths + layout.paths]
    assert sorted(
        (*find_nodes_at(points[0], 1), *find_nodes_at(points[-1], 1)) for points in paths
    ) == sorted(arcs)
    for point in (point for path in paths for point in path):
        assert not find_nodes_at(point, -1)
        assert 0 <= point[0] <= layout.width and 0 <= point[1] <= layout.height
    for a, b in combinations(layout.boxes, 2):
        assert a.x != b.x or abs(a.y - b.y) > (a.content.height + b.content.height) / 2


def test_bars_show_posteriors_and_an_intervention_removes_arcs():
    network = Network.read("data/networks/burglary.yaml")
    assert sorted(extract_texts(network._repr_svg_())) == sorted(network.states)
    svg = network.draw({"JohnCalls": "True", "MaryCalls": "True"})._repr_svg_()
    assert "Burglary True 28.6% False 71.4%" in " ".join(extract_texts(svg))
    assert "MaryCalls True 100% False 0%" in " ".join(extract_texts(svg))
    svg = network.draw(do={"Alarm": "True"})
    assert "do(Alarm)" in extract_texts(svg) and svg.count("stroke: #59647a") == 2


def test_names_are_escaped_and_excess_states_are_merged(tmp_path):
    name = "<script>&\x00"
    states = [f"<b>{k}" for k in range(20)]
    tables = {name: np.full(20, 0.05), "t": [1e9 + 0.25, 4]}
    network = Network.from_tables({name: states, "t": None}, [], tables)
    texts = extract_texts(network.draw())
    assert {"<script>& ", "<b>0", "11 others", "55.0%", "1000000000.2", "2"} <= set(texts)
    network.write(tmp_path / "net.svg")
    assert extract_texts((tmp_path / "net.svg").read_text()) == ["<script>& ", "t"]
