"""The ordered table of rules that classifies CSV lines.

The type of a line says in which region of the file it is. The first rule that applies to that type
and whose condition holds decides. A line that matches no rule is kept, since skipping needs proof.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bayes_tasks.core.errors import InputError
from bayes_tasks.io.csv.lines.base import Line, TableLine
from bayes_tasks.io.csv.lines.body import BodyLine, RaggedLine
from bayes_tasks.io.csv.lines.footer import FooterNumericLine, FooterTextLine
from bayes_tasks.io.csv.lines.head import FirstLine, PreambleLine
from bayes_tasks.io.csv.lines.subheader import SubheaderLine


@dataclass(frozen=True)
class Keep:
    """The line belongs to the table."""


@dataclass(frozen=True)
class Header:
    """The line holds the column names."""


@dataclass(frozen=True)
class Skip:
    """The line is not a record. `reason` is reported with its line number."""

    reason: str


@dataclass(frozen=True)
class Ambiguous:
    """The line is a record or `alternative`. The setting `doubtful_rows` decides."""

    alternative: str


@dataclass(frozen=True)
class Reject:
    """The file cannot be read. `format_error` returns the message for the line."""

    format_error: Callable[[Any], str]


type Decision = Keep | Header | Skip


@dataclass(frozen=True)
class Rule[LineType: Line]:
    """The `outcome` for an instance of `line_type` that satisfies `condition`."""

    name: str
    line_type: type[LineType]
    condition: Callable[[LineType], bool]
    outcome: Decision | Ambiguous | Reject


ABOVE_TABLE = Skip("above the table")

RULES: tuple[Rule[Any], ...] = (
    # Above the table.
    Rule("leading_ruler", PreambleLine, PreambleLine.is_ruler, ABOVE_TABLE),
    Rule("leading_comment", PreambleLine, PreambleLine.is_comment, ABOVE_TABLE),
    Rule("start_at_known_names", PreambleLine, PreambleLine.is_full_row_of_known_names, Keep()),
    Rule("sparse_title", PreambleLine, PreambleLine.is_sparse_title, ABOVE_TABLE),
    Rule("detached_title", PreambleLine, PreambleLine.is_detached_title, ABOVE_TABLE),
    # The first row of the table.
    Rule("header_enabled", FirstLine, lambda line: line.settings.header is True, Header()),
    Rule("header_disabled", FirstLine, lambda line: line.settings.header is False, Keep()),
    Rule("known_names", FirstLine, FirstLine.has_known_names, Header()),
    Rule("names_configured", FirstLine, lambda line: bool(line.settings.columns), Keep()),
    Rule("proven_header", FirstLine, FirstLine.is_proven_header, Header()),
    Rule("text_header", FirstLine, FirstLine.is_text_unlike_records, Header()),
    Rule("first_record", FirstLine, FirstLine.is_numeric_like_records, Keep()),
    Rule("unclear_header", FirstLine, lambda _: True, Reject(FirstLine.format_ambiguity_error)),
    # Special cases that take precedence over the general rules for rulers and notes.
    Rule("survey_subheader", SubheaderLine, SubheaderLine.is_survey_subheader, Skip("a subheader")),
    Rule("numeric_record", SubheaderLine, SubheaderLine.is_numeric_record, Keep()),
    Rule("header_underline", SubheaderLine, SubheaderLine.is_header_underline, Skip("a ruler")),
    Rule("repeated_header", BodyLine, BodyLine.is_repeated_header, Skip("a repeated header")),
    # Anywhere below the first row of the table.
    Rule("ruler", TableLine, TableLine.is_ruler, Skip("a ruler")),
    Rule("comment", TableLine, TableLine.is_comment, Skip("a comment")),
    Rule("note", TableLine, TableLine.is_note, Skip("a note")),
    # Between the header and the first record. The body rules classify a kept line again.
    Rule("start_of_body", SubheaderLine, SubheaderLine.is_ragged_or_repeated_header, Keep()),
    Rule(
        "leading_total",
        SubheaderLine,
        SubheaderLine.may_be_leading_total,
        Ambiguous("a row of totals"),
    ),
    Rule("labeled_record", SubheaderLine, SubheaderLine.has_numeric_data, Keep()),
    Rule("units", SubheaderLine, SubheaderLine.is_row_of_units, Skip("units")),
    Rule(
        "possible_subheader",
        SubheaderLine,
        SubheaderLine.may_be_subheader,
        Ambiguous("a subheader, such as units"),
    ),
    # Among the records.
    Rule(
        "skipped_ragged_row",
        RaggedLine,
        lambda line: line.settings.skip_ragged_rows,
        Skip("too few or too many fields"),
    ),
    Rule("ragged_row", RaggedLine, lambda _: True, Reject(BodyLine.format_width_error)),
    Rule(
        "stray_quote",
        BodyLine,
        lambda line: line.settings.doubtful_rows != "keep" and line.encloses_records(),
        Reject(BodyLine.format_quote_error),
    ),
    Rule("single_column", BodyLine, lambda line: line.profile.field_count == 1, Keep()),
    Rule("section_title", BodyLine, BodyLine.is_section_title, Skip("a note")),
    Rule(
        "other_header",
        BodyLine,
        BodyLine.may_be_other_header,
        Ambiguous("the header of another table"),
    ),
    Rule("possible_comment", BodyLine, BodyLine.may_be_comment, Ambiguous("a comment")),
    Rule("subtotal", BodyLine, BodyLine.may_be_subtotal, Ambiguous("a row of totals")),
    # Text below the last certain record. The body rules classify a kept line again.
    Rule("truncated_record", FooterTextLine, FooterTextLine.is_single_number, Keep()),
    Rule("keyed_footnote", FooterTextLine, FooterTextLine.is_keyed_footnote, Skip("a footnote")),
    Rule("text_footnote", FooterTextLine, FooterTextLine.is_text_footnote, Skip("a footnote")),
    Rule(
        "possible_delimited_footnote",
        FooterTextLine,
        FooterTextLine.may_be_delimited_footnote,
        Ambiguous("a footnote"),
    ),
    Rule(
        "possible_text_footnote",
        FooterTextLine,
        FooterTextLine.may_be_text_footnote,
        Ambiguous("a footnote"),
    ),
    # Numbers below the last certain record.
    Rule(
        "chance_totals",
        FooterNumericLine,
        FooterNumericLine.may_match_sums_by_chance,
        Ambiguous("a row of totals"),
    ),
    Rule(
        "chance_averages",
        FooterNumericLine,
        FooterNumericLine.may_match_statistic_by_chance,
        Ambiguous("a row of averages"),
    ),
    Rule("totals", FooterNumericLine, FooterNumericLine.matches_sums, Skip("totals")),
    Rule("averages", FooterNumericLine, FooterNumericLine.matches_statistic, Skip("averages")),
    Rule(
        "inexact_summary",
        FooterNumericLine,
        FooterNumericLine.may_be_inexact_summary,
        Ambiguous("a row of totals or averages"),
    ),
    Rule(
        "unlabeled_means",
        FooterNumericLine,
        FooterNumericLine.may_be_unlabeled_means,
        Ambiguous("a row of totals or averages"),
    ),
)


def find_rule(line: Line) -> Rule[Any] | None:
    """Return the first of `RULES` that matches `line`; None if none does."""
    for rule in RULES:
        if isinstance(line, rule.line_type) and rule.condition(line):
            return rule
    return None


def classify_line(line: Line) -> Decision:
    """Return the decision of the first rule that matches `line`.

    Raises:
        InputError: The rule rejects the line, or it is ambiguous and `doubtful_rows` is `refuse`.
    """
    rule = find_rule(line)
    match rule.outcome if rule else Keep():
        case Reject(format_error):
            raise InputError(format_error(line))
        case Ambiguous(alternative):
            return _resolve_ambiguity(line, alternative)
        case decision:
            return decision


def _resolve_ambiguity(line: Line, alternative: str) -> Decision:
    match line.settings.doubtful_rows:
        case "keep":
            return Keep()
        case "skip":
            return Skip(f"assumed to be {alternative}")
        case "refuse":
            raise InputError(
                f"{line.location} may be a record, or {alternative}. Fix the file, or set "
                "`doubtful_rows` to `keep` or `skip`."
            )
