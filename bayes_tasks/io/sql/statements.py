"""Removal of the semicolon that ends a PostgreSQL statement, with the comments after it."""

import re

# The lexical rules of section 4.1 of PostgreSQL's manual. A word is matched whole, because it may
# contain a dollar sign or end in E.
_TOKEN = re.compile(
    r"""(?P<ignored> [\s;]+ | --[^\r\n]* )
    | (?P<comment_start> /\* )
    | [eE]'(?:[^'\\]|\\.|'')*'
    | '[^']*'
    | "[^"]*"
    | (?P<dollar_quote> \$(?:[^\W\d]\w*)?\$ ) .*? (?P=dollar_quote)
    | \w[\w$]*
    | .""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_DELIMITER = re.compile(r"/\*|\*/")


def remove_terminator(query: str) -> str:
    """Return `query` up to its last token that is not a semicolon, a comment or white space."""
    position = 0
    statement_end = 0
    while token := _TOKEN.match(query, position):
        position = token.end()
        if token["comment_start"]:
            comment_end = _find_comment_end(query, token.start())
            if comment_end is None:
                return query  # The server reports the unterminated comment.
            position = comment_end
        elif not token["ignored"]:
            statement_end = position
    return query[:statement_end]


def _find_comment_end(query: str, start: int) -> int | None:
    """Return the index after the possibly nested block comment at `start`; None if it is open."""
    depth = 0
    for delimiter in _COMMENT_DELIMITER.finditer(query, start):
        depth += 1 if delimiter[0] == "/*" else -1
        if depth == 0:
            return delimiter.end()
    return None
