"""Render a report as one HTML page that needs no scripts and makes no requests."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from bayes_tasks.reports.document import Report
from bayes_tasks.reports.renderers.figures import draw_figures
from bayes_tasks.reports.wording import reword_report, to_plain_text


def to_html(report: Report) -> str:
    """Return `report` as a complete page, with its styles and images embedded."""
    return _load_template().render(report=draw_figures(reword_report(report, to_plain_text)))


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader("bayes_tasks.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html")
