"""The drawn charts: their geometry, their text, and their independence of Matplotlib's state."""

import base64
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayes_tasks.drawing.labels import measure_text, wrap_labels
from bayes_tasks.reports.document import (
    BarChart,
    Diagram,
    HeatMap,
    LineChart,
    Report,
    Section,
    Series,
    StepChart,
)
from bayes_tasks.reports.renderers.figures import draw_figure
from bayes_tasks.reports.renderers.html import to_html
from bayes_tasks.reports.timelines import Timeline, TimeSeries
from tests.reports.browser import find_label_problems, open_browser

NAMES = [
    "$5 to $10",
    r"$\frac{1}{$ <b>&amp;",
    "UNKNOWN BIRD - MEDIUM",
    "WWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWW",
    "年収と勤続年数と居住形態と家族構成と職業分類",
    "الدخل السنوي 🐦",
    *(f"{'a_long_prefix_' * 6}{middle}{'_and_a_long_suffix' * 6}" for middle in "xy"),
]


def parse_svg(chart):
    return ElementTree.fromstring(base64.b64decode(draw_figure(chart).uri.partition(",")[2]))


def list_texts(chart):
    return [element.text for element in parse_svg(chart).findall(".//{*}text")]


def get_path_points(svg, color):
    """Return the points of the only path that is stroked in `color`, shape (point_count, 2)."""
    paths = svg.findall("{*}path")
    [path] = [path for path in paths if f"stroke: {color}" in path.get("style")]
    return np.array(re.findall(r"-?[\d.]+", path.get("d")), dtype=float).reshape(-1, 2)


def make_difficult_charts():
    """Return charts of each type with long names, extreme values and too many labels."""
    rng = np.random.default_rng(0)

    def make_series(count, scale=1.0, **fields):
        values = scale * rng.normal(size=count)
        return Series(values=values, lower=values - scale, upper=values + scale, **fields)

    pair = [make_series(8, name=NAMES[3]), make_series(8, name=NAMES[6], color="secondary")]
    dates = [f"2026-01-{day:02} 12:30:00" for day in range(1, 32)]
    arcs = [(0, 1), (2, 0), (0, 5), (1, 2), (1, 3), (1, 7), (6, 2), (4, 5), (3, 7)]
    charts = [
        BarChart(caption="Bars", labels=NAMES, series=pair, fractions=[0.00001] * 8),
        BarChart(caption="Huge", labels=NAMES, series=[make_series(8, 1e12)], axis_title=NAMES[6]),
        BarChart(caption="Empty", labels=["a"], series=[Series(values=[None])]),
        LineChart(caption="Tiny", x=np.arange(8) * 1e-7, series=pair, y_title=NAMES[2] * 2),
        StepChart(
            caption="Steps",
            labels=dates,
            series=[make_series(33)],
            fractions=rng.random(33),
            has_missing=True,
        ),
        Diagram(nodes=NAMES, arcs=arcs, focus=0, strengths=rng.random(len(arcs))),
        Diagram(nodes=NAMES[6:7], arcs=[], focus=0),
    ]
    for labels in (["no", "yes"], NAMES[:3], NAMES, dates[:12], dates):
        values = rng.normal(size=(8, len(labels)))
        charts.append(HeatMap(caption="Map", row_labels=NAMES, column_labels=labels, values=values))
    for day_count, period_days in [(1, 1), (30, 1), (1095, 7)]:
        days = [date(2026, 1, 1) + timedelta(day) for day in range(0, day_count, period_days)]
        promotions = [(day, f"v{index}") for index, day in enumerate(days[::6])]
        timeline = Timeline(days[0], days[-1], period_days, promotions)
        values = dict(zip(days, rng.random(len(days)), strict=True))
        band = {day: (value - 0.1, value + 0.1) for day, value in values.items()}
        series = [
            TimeSeries("Estimated", values, band=band),
            TimeSeries("Actual", dict.fromkeys(days[::2], 0.5), "points", "secondary", band),
            TimeSeries("Rows", dict.fromkeys(days, 0.1), "bars", "muted"),
        ]
        highlights = {"New": {(NAMES[0], days[0])}, "Continuing": {(NAMES[1], days[-1])}}
        charts.append(timeline.plot_series("Series", series, "%"))
        charts.append(timeline.plot_heat_map("Drift", dict.fromkeys(NAMES, values), highlights))
    return charts


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_labels_of_difficult_charts_are_readable_in_a_browser():
    report = Report(title="Charts", sections=[Section(title="All", blocks=make_difficult_charts())])
    html = to_html(report)
    with open_browser() as browser:
        assert find_label_problems(browser, html) == []
        shrunken = html.replace("max-width: 100%; }", "max-width: 300px; }")
        assert any(problem.endswith(" px") for problem in find_label_problems(browser, shrunken))


@pytest.mark.parametrize("values", [[-5300, -5120, -5101.5], [0, 0], [-2e9, -2e9 + 5e6], [3e-7, 0]])
def test_plotted_points_match_the_tick_labels(values):
    series = [Series(values=values)]
    svg = parse_svg(LineChart(caption="", x=range(len(values)), series=series, from_zero=False))
    texts = svg.findall(".//{*}text")
    ticks = [text for text in texts if "text-anchor: end" in text.get("style")][::-1]
    baseline_offset = 4.2
    tick_positions = [float(tick.get("y")) - baseline_offset for tick in ticks]
    tick_values = [float(tick.text.replace(",", "")) for tick in ticks]
    actual = np.interp(get_path_points(svg, "#2f63b5")[:, 1], tick_positions, tick_values)
    assert_allclose(actual, values, atol=np.ptp(tick_values) / 1000)


def test_bars_run_from_zero_to_their_values():
    svg = parse_svg(BarChart(caption="", labels=["a", "b"], series=[Series(values=[-1.5, 2])]))
    ticks = [text for text in svg.findall(".//{*}text") if text.text not in "ab"]
    positions = [float(tick.get("x")) for tick in ticks]
    tick_values = [float(tick.text) for tick in ticks]
    actual = np.interp(get_path_points(svg, "#2f63b5")[:, 0], positions, tick_values)
    assert_allclose(actual, [0, -1.5, 0, 2], atol=0.01)


def test_names_are_drawn_as_text_from_any_thread_and_under_any_style():
    labels = [NAMES[0], NAMES[1], NAMES[5]]
    chart = BarChart(caption="", labels=labels, series=[Series(values=[1, 2, 3])])
    expected = list_texts(chart)
    assert expected[:3] == labels
    style = {"text.usetex": True, "font.size": 4, "figure.autolayout": True, "figure.dpi": 300}
    with matplotlib.rc_context(style), ThreadPoolExecutor(4) as executor:
        assert list(executor.map(list_texts, [chart] * 4)) == [expected] * 4


def test_control_characters_are_drawn_as_escapes():
    chart = BarChart(caption="", labels=["a\x00\x1b\nb\uffff"], series=[Series(values=[1])])
    assert list_texts(chart)[0] == r"a\x00\x1b\nb\uffff"


def test_wrapped_labels_fit_and_stay_distinct():
    wrapped = wrap_labels(NAMES, 150)
    assert max(measure_text(line) for lines in wrapped for line in lines) <= 150
    assert len(set(map(tuple, wrapped))) == len(NAMES)
    assert " ".join(wrapped[2]) == "UNKNOWN BIRD - MEDIUM"
