"""Parsing of BIF, Hugin and Netica text with Lark, and translation of its syntax errors.

The grammars match a whole run of numbers as one token, because a token costs microseconds and a
large network has half a million numbers. Their patterns are possessive, so none can backtrack.
"""

from functools import cache
from typing import Any

from lark import Lark, UnexpectedCharacters, UnexpectedToken

from bayes_tasks.core.parse_errors import ParseError

C_COMMENT = r"\/\/[^\n]*+|\/\*(?:[^*]++|\*(?!\/))*+\*\/"

_TERMINAL_DESCRIPTIONS = {
    "$END": "the end of the file",
    "<END-OF-FILE>": "the end of the file",
    "EXPRESSION": "a value that ends with ';'",
    "LABELS": "names in parentheses",
    "NAME": "a name",
    "NUMBERS": "numbers that end with ';'",
    "PROPERTY": "'property'",
    "ROWS": "a row like (yes, no) 0.1, 0.9;",
    "STATES": "states in braces",
    "VALUE": "a value that ends with ';'",
    "_RECORD": "a value that ends with ';'",
    "_TITLE": "a name",
}


def parse_with_grammar(grammar: str, text: str) -> list[Any]:
    """Parse `text`, and return the trees and tokens under the start rule of `grammar`."""
    parser = _build_parser(grammar)
    try:
        return parser.parse(text).children
    except UnexpectedCharacters as error:
        raise _make_syntax_error(parser, error, error.allowed, error.char) from None
    except UnexpectedToken as error:
        raise _make_syntax_error(parser, error, error.expected, error.token) from None


@cache
def _build_parser(grammar: str) -> Lark:
    return Lark(grammar, parser="lalr")


def _make_syntax_error(
    parser: Lark, error: UnexpectedCharacters | UnexpectedToken, terminals: set[str], actual: str
) -> ParseError:
    """Return the error for `actual` in place of `terminals`. It is empty at the end of the file."""
    descriptions = {
        _TERMINAL_DESCRIPTIONS.get(terminal) or repr(parser.get_terminal(terminal).pattern.value)
        for terminal in terminals
    }
    expected = " or ".join(sorted(descriptions))
    if actual:
        message = f"expected {expected} at column {error.column}, but found {actual[:30]!r}."
        return ParseError(error.line, message)
    # The last token may span several lines.
    line = getattr(actual, "end_line", None) or error.line
    return ParseError(line, f"the file ends where {expected} should follow. It may be truncated.")
