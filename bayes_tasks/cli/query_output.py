"""The answers of the `query` command, and their rendering as text or JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Answer:
    """The answer to one question: either a single value or a table.

    Attributes:
        question: The title, such as `P(rain | evidence)`.
        value: A number, a boolean or a list of names. It is unused if `rows` is not None.
        rows: The rows of a table, each a mapping of column heading to value.
        is_approximate: Whether it was simulated; None for a question that never is.
        standard_error: The standard error of a simulated `value`.
    """

    question: str
    value: object = None
    rows: list[dict[str, Any]] | None = None
    is_approximate: bool | None = None
    standard_error: float | None = None

    @classmethod
    def from_number(cls, question: str, number: float) -> Self:
        """Return the answer `number`, which is approximate if it has a `standard_error`."""
        error = getattr(number, "standard_error", None)
        return cls(question, float(number), is_approximate=error is not None, standard_error=error)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object of this answer, without the fields that are None."""
        fields = {
            "question": self.question,
            "approximate": self.is_approximate,
            "rows": self.rows,
            "answer": self.value,
            "standard error": self.standard_error,
        }
        return {key: value for key, value in fields.items() if value is not None}

    def to_text(self) -> str:
        """Return the question, followed by the value or by an aligned table."""
        title = _format_value(self.question)
        if self.is_approximate:
            title += " (approximate)"
        if self.rows is not None:
            return "\n  ".join([title, *_format_table(self.rows)])
        error = "" if self.standard_error is None else f" ± {self.standard_error:.2g}"
        return f"{title}: {_format_value(self.value)}{error}"


def format_answers(answers: Sequence[Answer], as_json: bool) -> str:
    """Return `answers` as a JSON array if `as_json`, and otherwise as paragraphs of text."""
    if as_json:
        return json.dumps([answer.to_dict() for answer in answers], indent=1)
    return "\n\n".join(answer.to_text() for answer in answers)


def _format_table(rows: list[dict[str, Any]]) -> list[str]:
    """Return a header line and one line for each of `rows`, with left-aligned columns."""
    if not rows:
        return []
    lines = [list(rows[0])]
    lines += [[_format_value(value) for value in row.values()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines]


def _format_value(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value)) or "none"
    if isinstance(value, float):
        return f"{value:.6g}"
    # Names come from files, so their control characters must not reach the terminal.
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))
