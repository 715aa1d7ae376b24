"""One CSV row, and the patterns that classify its fields without regard to other rows."""

import re
from typing import NamedTuple

from bayes_tasks.parsing.missing_values import MISSING_TOKENS, NUMERIC_MISSING_TOKENS

# Lower-case fields that count as neither numeric nor text.
PLACEHOLDER_TOKENS = frozenset(
    [*MISSING_TOKENS, *NUMERIC_MISSING_TOKENS, "unknown", "refused", "inf", "-inf", "infinity"]
)
YEAR_PATTERN = r"(1[89]|2[01])\d\d"
TOTAL_LABELS = (
    r"(grand |sub-?)?totals?|sum|summe|(ins)?gesamt(summe|ergebnis)?|totaal|total[et]|summa|razem"
    r"|total g[ée]n[ée]ral|ensemble|итого|всего|合計|合计|总计|총계|합계|all"
)
STATISTIC_LABELS = (
    r"averages?|avg|mean|median|min(imum)?|max(imum)?|count|sd|st(d|andard)?\.? ?dev(iation)?|std"
    r"|durchschnitt|mittelwert|moyenne|promedio|gemiddelde|平均"
)
SUMMARY_LABELS = rf"(?i:{TOTAL_LABELS}|{STATISTIC_LABELS})[:.]?|(?i:(sub)?totals?) .*|.* (?i:total)"

_NUMERIC_FIELD = re.compile(r"[^\w#]*([A-Z]{3} )?\d[\d\WeETZ]*([AP]M|[A-Z]{3})?")
_RULER = re.compile(r"[-=_+:| ]*(--|==|__)[-=_+:| ]*")
_CLIENT_MESSAGE = re.compile(
    r"(?i)\(\d+ (rows?|zeilen?|lignes?|filas?)\b.*\)|\d+ (rows?|record\(s\)) (selected|in set)\b.*"
    r"|no rows selected|SQL> .*|(completion time|time|elapsed): .*\d.*|\\\.|```\w*"
)
_NOTE_PREFIX = re.compile(
    r"(?i)#|//|[*†%]+ |©|\(c\) |copyright\b|sep=|(data )?(sources?|(foot)?notes?|quelle|stand"
    r"|fuente|fonte|bron|last updated|generated|exported)\s*:"
)


class Row(NamedTuple):
    """A row with at least one non-empty field.

    Attributes:
        fields: The trimmed fields.
        line_numbers: The 1-based numbers of the lines that the row spans.
        is_spaced: Whether a space follows each delimiter, as it follows each comma of a sentence.
    """

    fields: tuple[str, ...]
    line_numbers: range
    is_spaced: bool = False

    @property
    def values(self) -> list[str]:
        """The non-empty fields."""
        return list(filter(None, self.fields))

    @property
    def first_value(self) -> str:
        """The first non-empty field."""
        return next(filter(None, self.fields))

    @property
    def folded_fields(self) -> tuple[str, ...]:
        """The case-folded fields."""
        return tuple(field.casefold() for field in self.fields)

    @property
    def numeric_count(self) -> int:
        """The number of fields that satisfy `is_numeric_field`."""
        return sum(map(is_numeric_field, self.values))

    @property
    def is_ruler(self) -> bool:
        """Whether the row is a horizontal line, such as `----+----`."""
        return self.first_value[0] in "-=_+:|" and bool(_RULER.fullmatch("".join(self.values)))

    @property
    def is_client_message(self) -> bool:
        """Whether it is what SQL clients or Markdown put around a table, such as `(20 rows)`."""
        return _CLIENT_MESSAGE.fullmatch(self.first_value) is not None

    @property
    def starts_like_note(self) -> bool:
        """Whether it starts like a comment, a footnote or a client message."""
        first_value = self.first_value
        has_prefix = bool(_NOTE_PREFIX.match(first_value)) or self.is_client_message
        return has_prefix and first_value.lower() not in MISSING_TOKENS

    @property
    def has_summary_label(self) -> bool:
        """Whether the first value is a label such as `Total` or `Average`."""
        return re.fullmatch(SUMMARY_LABELS, self.first_value) is not None


def is_numeric_field(field: str) -> bool:
    """Return whether `field` looks like a number, a date or a time, in any format."""
    return field.isdecimal() or _NUMERIC_FIELD.fullmatch(field) is not None


def is_text_field(field: str) -> bool:
    """Return whether `field` is neither numeric nor a placeholder such as a missing value."""
    return field.lower() not in PLACEHOLDER_TOKENS and not is_numeric_field(field)


def count_decimals(number: str) -> int:
    """Return the number of digits after the last point or comma of `number`."""
    match = re.search(r"[.,](\d+)\D*$", number)
    return len(match[1]) if match else 0
