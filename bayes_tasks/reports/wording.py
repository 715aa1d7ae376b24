"""Adaptation of messages to where they are read.

A message puts each setting and command in backticks. One that the Python API raises too names a
setting by its keyword, such as `encoding`, whereas a config has it in a section.
"""

import re
from collections.abc import Callable

from bayes_tasks.reports.document import Block, Report, Table, Text

# Messages quote users' names and values in apostrophes, so backticks in those do not match.
_CODE_SPAN = re.compile(r"(?<=\s)`([^`]+)`(?![^\s.,;:)])|^`([^`]+)`(?=\s)")
# The keywords are listed, since importing the settings would slow down rendering. `data.keep` is
# not among them, because `keep` is also a value of `doubtful_rows`.
_KEYWORDS_BY_SECTION = {
    "data": "columns cuts decimal delimiter doubtful_rows encoding exclude group header id missing "
    "missing_in quote sheet skip_lines skip_ragged_rows target time time_format types weight "
    "weights_are",
    "structure": "forbidden monotone order required tiers",
    "parameters": "fixed",
    "score": "allow_missing",
}
SECTION_BY_KEYWORD = {
    keyword: section
    for section, keywords in _KEYWORDS_BY_SECTION.items()
    for keyword in keywords.split()
}
# The start of each span that messages use: a setting, a command, an extra or a setting's value.
# Any other span may be part of a user's text, which stays as it is.
_KNOWN_SPAN = re.compile(
    r"(data|structure|parameters|classifier|retrain|score|evaluate)\.\w"
    r"|(ledger|name|query|secrets|store|absent"
    r"|bayes-tasks|compare|export|models|promote|rebuild|serve|status|train|read_table|ssh-keyscan"
    r"|dask|delta|excel|http|s3|sftp|sql"
    r"|category|code|date|gaussian|number|text|keep|skip|tab|cp1252|discriminative)(:| |$)"
)


def qualify_settings(text: str) -> str:
    """Return `text` with the section before each setting in backticks, as in `data.encoding`."""

    def add_section(match: re.Match[str]) -> str:
        code = match[1] or match[2]
        section = SECTION_BY_KEYWORD.get(code.partition(":")[0])
        return f"`{section}.{code}`" if section else match[0]

    return _CODE_SPAN.sub(add_section, text)


def to_plain_text(text: str) -> str:
    """Return `text` with full setting names and without backticks, which a page would show."""

    def remove_backticks(match: re.Match[str]) -> str:
        code = match[1] or match[2]
        return code if _KNOWN_SPAN.match(code) else match[0]

    return _CODE_SPAN.sub(remove_backticks, qualify_settings(text))


def reword_report(report: Report, reword: Callable[[str], str]) -> Report:
    """Return a copy of `report` with `reword` applied to its paragraphs and table cells."""

    def reword_block(block: Block) -> Block:
        if isinstance(block, Text):
            return block.model_copy(update={"text": reword(block.text)})
        if isinstance(block, Table):
            return block.model_copy(update={"rows": [list(map(reword, row)) for row in block.rows]})
        return block

    sections = [
        section.model_copy(update={"blocks": list(map(reword_block, section.blocks))})
        for section in report.sections
    ]
    return report.model_copy(update={"sections": sections})
