"""Writing a report to an HTML file that the user names."""

from pathlib import Path

from bayes_tasks.core.errors import InputError
lazy from bayes_tasks.io.writers import open_atomic_output
lazy from bayes_tasks.reports.document import Report
lazy from bayes_tasks.reports.renderers.html import to_html
lazy from bayes_tasks.store.store import is_inside_store


def validate_page_path(path: str | Path) -> None:
    """Raise `InputError` unless `path` is an HTML file outside every store."""
    if not str(path).lower().endswith((".html", ".htm")) or is_inside_store(str(path)):
        raise InputError(
            f"--output {path}: give an .html file outside any store, as in report.html."
        )


def write_page(report: Report, path: str | Path) -> None:
    """Write `report` atomically to `path`, as one self-contained HTML page."""
    with open_atomic_output(path) as sink:
        sink.write(to_html(report).encode())
