"""Render the short form of a report for the terminal, with Rich."""

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text as RichText

from bayes_tasks.reports.document import Block, Report, Table, Text

MAX_ROWS = 20

_STYLE_BY_TONE = {"plain": "", "note": "dim", "warning": "yellow"}


def to_terminal(report: Report) -> RenderableType:
    """Return `report` without charts and `detail` blocks, and with at most `MAX_ROWS` rows."""
    lines: list[RenderableType] = [RichText(report.title, "bold")]
    for section in report.sections:
        section_lines = [line for block in section.blocks for line in _render_block(block)]
        if section_lines:
            lines += ["", RichText(section.title, "bold cyan"), *section_lines]
    return Group(*lines)


def to_rich_table(table: Table) -> RichTable:
    """Convert `table` to a Rich table with all of its rows."""
    # Cells are wrapped in RichText, because Rich would parse a string as markup.
    rich_table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, is_right in zip(table.columns, table.is_right_aligned, strict=True):
        rich_table.add_column(
            RichText(name), justify="right" if is_right else "left", overflow="fold"
        )
    for row in table.rows:
        rich_table.add_row(*map(RichText, row))
    return rich_table


def _render_block(block: Block) -> list[RenderableType]:
    if isinstance(block, Text) and not block.detail:
        prefix = "Warning: " if block.tone == "warning" else ""
        return [_render_paragraph(prefix + block.text, _STYLE_BY_TONE[block.tone])]
    if isinstance(block, Table) and block.rows and not block.detail:
        return _render_table(block)
    return []


def _render_table(table: Table) -> list[RenderableType]:
    lines: list[RenderableType] = []
    if table.caption:
        lines.append(_render_paragraph(table.caption, "dim"))
    lines.append(to_rich_table(table.model_copy(update={"rows": table.rows[:MAX_ROWS]})))
    if len(table.rows) > MAX_ROWS:
        lines.append(_render_paragraph(f"and {len(table.rows) - MAX_ROWS:,} more", "dim"))
    return lines


def _render_paragraph(text: str, style: str) -> RichText:
    return RichText(text, style, overflow="fold")
