"""The Markdown, HTML and terminal renderers: escaping, truncation and self-containment."""

import base64
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from pydantic import ValidationError
from rich.cells import cell_len
from rich.console import Console

from bayes_tasks.reports.document import (
    Diagram,
    Figure,
    Report,
    Section,
    Table,
    Text,
    build_truncated_table,
)
from bayes_tasks.reports.renderers.figures import draw_figures
from bayes_tasks.reports.renderers.html import to_html
from bayes_tasks.reports.renderers.markdown import to_markdown
from bayes_tasks.reports.renderers.terminal import to_terminal

NAMES_WITH_MARKUP = [
    "<b>net</b> & gross",
    "[bold]a[/] | b \\| c",
    "[label](page.html) ![image](a.png)",
    "*stars* _under_ `ticks` ~~gone~~ $x^2$",
    "# 1",
    "1. first",
    "- dash",
    "---",
    "&amp; :smile: ```",
    '"]; a --> b',
    "收入 é",
]
PAGE_TAGS = {"html", "head", "meta", "link", "title", "style", "body", "header", "nav", "a", "main"}
CONTENT_TAGS = {"h1", "h2", "p", "table", "thead", "tbody", "tr", "th", "td", "img"}


class ParsedPage(HTMLParser):
    """The tag names, text nodes and URLs in `html`."""

    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.texts = []
        self.urls = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def make_report_repeating(name):
    """Return a report with `name` as title, heading, paragraph, caption, header and cell."""
    table = Table(columns=[name, "n"], rows=[[name, "1"]], caption=name)
    return Report(title=name, sections=[Section(title=name, blocks=[Text(text=name), table])])


def make_report(*blocks):
    return Report(title="Title", sections=[Section(title="Section", blocks=list(blocks))])


def capture_terminal_output(report, width=100):
    console = Console(width=width, color_system=None)
    with console.capture() as capture:
        console.print(to_terminal(report))
    return capture.get()


@pytest.mark.parametrize("name", NAMES_WITH_MARKUP)
def test_markup_is_escaped_in_markdown(name):
    parser = MarkdownIt().enable(["table", "strikethrough"])
    page = ParsedPage(parser.render(to_markdown(make_report_repeating(name))))
    assert page.tags <= CONTENT_TAGS - {"img"}
    assert page.texts.count(name) == 6


@pytest.mark.parametrize("name", NAMES_WITH_MARKUP)
def test_markup_is_escaped_in_html(name):
    page = ParsedPage(to_html(make_report_repeating(name)))
    assert page.tags <= PAGE_TAGS | CONTENT_TAGS | {"section", "figure", "figcaption"}
    assert page.texts.count(name) == 8


@pytest.mark.parametrize("name", NAMES_WITH_MARKUP)
def test_markup_is_escaped_in_the_terminal(name):
    assert capture_terminal_output(make_report_repeating(name)).count(name) == 6


def test_control_characters_are_escaped():
    report = make_report(Text(text="red\x1b[31m\nnext\u202e"))
    assert "red\\x1b[31m\\nnext\\u202e" in capture_terminal_output(report)


def test_markup_is_escaped_in_diagrams():
    arcs = [(0, child) for child in range(1, len(NAMES_WITH_MARKUP))]
    report = make_report(Diagram(nodes=NAMES_WITH_MARKUP, arcs=[*arcs, (1, 2)], focus=0))
    uri = ParsedPage(to_html(report)).urls[-1]
    assert f"]({uri})" in to_markdown(report)
    svg = ElementTree.fromstring(base64.b64decode(uri.partition(",")[2]))
    drawn_text = "".join(element.text for element in svg.findall(".//{*}text"))
    assert drawn_text.replace(" ", "") == "".join(NAMES_WITH_MARKUP).replace(" ", "")


def test_html_page_has_no_scripts_or_external_urls():
    figure = Figure(uri="data:image/svg+xml;base64,PHN2Zy8+", caption="A plot")
    page = ParsedPage(to_html(make_report(figure, Diagram(nodes=["a"], arcs=[], focus=0))))
    assert "script" not in page.tags
    assert len(page.urls) == 4
    assert all(url.startswith(("data:", "#")) for url in page.urls)
    with pytest.raises(ValidationError):
        Figure(uri="plot.png", caption="A plot")


def test_terminal_output_is_truncated_and_fits_the_width():
    records = [{"Name": f"column {index}", "Decision": "long words " * 12} for index in range(30)]
    report = make_report(*build_truncated_table(records, 25), Text(text="a detail", detail=True))
    lines = capture_terminal_output(report, width=80).splitlines()
    assert max(map(cell_len, lines)) <= 80
    assert lines[-1].strip() == "and 5 more"
    assert "a detail" in to_markdown(report)
    assert "first 25 of 30" in to_markdown(report)


@pytest.mark.slow
def test_rendering_a_stored_report_imports_no_slow_library():
    diagram = Diagram(nodes=["a", "b"], arcs=[(0, 1)], focus=0)
    report = draw_figures(make_report(diagram, Table.from_records([{"n": 1}])))
    script = """
import sys
from bayes_tasks.reports.document import Report
from bayes_tasks.reports.renderers import html, markdown, terminal
report = Report.model_validate_json(sys.argv[1])
html.to_html(report)
terminal.to_terminal(report)
assert not {"matplotlib", "numba", "pandas"} & set(sys.modules)
print(markdown.to_markdown(report))
"""
    command = [sys.executable, "-c", script, report.model_dump_json()]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.strip() == to_markdown(report)
