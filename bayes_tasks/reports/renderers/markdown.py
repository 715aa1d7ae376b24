"""Render a report, or a part of one, as the Markdown of a Prefect artifact."""

import re

from bayes_tasks.reports.document import Block, Figure, Report, Section, Table, Text
from bayes_tasks.reports.renderers.figures import draw_figure

# Inline syntax, and the characters that turn a bare URL into a link.
_INLINE_SYNTAX = re.compile(r"[\\`*_\[\]|~#$@]|:(?=//)|(?<=www)\.", re.IGNORECASE)
# The start of a list item or a horizontal rule.
_BLOCK_SYNTAX = re.compile(r"^(\d*)([-+=]|[.)](?=\s|$))")
_HTML_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def to_markdown(content: Report | Section | Text) -> str:
    """Return `content` as GitHub-flavoured Markdown, with images in `data:` URIs."""
    if isinstance(content, Text):
        return _render_paragraph(content.text)
    if isinstance(content, Report):
        blocks = [f"# {_escape_text(content.title)}", *map(to_markdown, content.sections)]
    else:
        blocks = [f"## {_escape_text(content.title)}", *map(_render_block, content.blocks)]
    return "\n\n".join(filter(None, blocks))


def _render_block(block: Block) -> str:
    match block:
        case Text(tone="warning"):
            return f"> **Warning:** {_escape_text(block.text)}"
        case Text():
            return _render_paragraph(block.text)
        case Table(is_collapsed=True):
            summary = f"<summary>{block.caption.translate(_HTML_ENTITIES)}</summary>"
            return f"<details>{summary}\n\n{_render_table(block)}\n\n</details>"
        case Table():
            body = _render_table(block)
        case _:
            figure = block if isinstance(block, Figure) else draw_figure(block)
            body = f"![{_escape_text(block.caption)}]({figure.uri})"
    return f"{_render_paragraph(block.caption)}\n\n{body}" if block.caption and body else body


def _render_table(table: Table) -> str:
    if not table.rows:
        return ""
    header, *rows = [list(map(_escape_text, row)) for row in (table.columns, *table.rows)]
    delimiters = ["---:" if is_right else "---" for is_right in table.is_right_aligned]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, delimiters, *rows))


def _render_paragraph(text: str) -> str:
    return _BLOCK_SYNTAX.sub(r"\1\\\2", _escape_text(text.strip()))


def _escape_text(text: str) -> str:
    return _INLINE_SYNTAX.sub(r"\\\g<0>", text).translate(_HTML_ENTITIES)
