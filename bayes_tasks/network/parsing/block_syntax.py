"""The syntax that Hugin and Netica share: nested blocks such as `node Rain { key = value; }`."""

import re
from dataclasses import dataclass
from typing import Any

from lark import Token

from bayes_tasks.core.parse_errors import ParseError, parse_floats
from bayes_tasks.network.parsing.grammar import parse_with_grammar

_STRING = r'"(?:[^"\\]++|\\[\s\S])*+"'
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


class BlockParser:
    """A parser for one dialect.

    Args:
        comment: The regular expression of a comment.
        comment_start: The first character of a comment, escaped for a character class.
    """

    def __init__(self, comment: str, comment_start: str) -> None:
        self._grammar = rf"""
            start: block*
            block: NAME+ LABELS* _body
            _body: "{{" (attribute | expression | record | block)* "}}" ";"?
            attribute: NAME "=" VALUE
            record: NAME "=" _RECORD _body
            !expression: "model_data" "=" EXPRESSION

            NAME: /[\w:.]++/
            LABELS: /\([^(){{}}]*+\)/
            _RECORD: /\w++(?=\s*+\{{)/
            VALUE: /(?:{_STRING}|{comment}|[^;"{{}}={comment_start}]++)*+;/
            EXPRESSION: /(?:{_STRING}|{comment}|[^;"{{}}{comment_start}]++)*+;/
            COMMENT.3: /{comment}/
            %ignore COMMENT
            %ignore /\s+/
        """
        self._string_or_comment = re.compile(f"({_STRING})|{comment}")

    def parse_blocks(self, text: str) -> list[Block]:
        """Return the top-level blocks of `text`."""
        return [Block(tree, self) for tree in parse_with_grammar(self._grammar, text)]

    def strip_comments(self, text: str) -> str:
        """Replace each comment in `text` with a space, except inside strings."""
        return self._string_or_comment.sub(lambda match: match[1] or " ", text)


@dataclass(frozen=True)
class AttributeValue:
    """The text of an attribute's value, without comments."""

    line: int
    text: str

    def split_tokens(self) -> list[str]:
        """Return the unquoted tokens of the value, ignoring commas and parentheses."""
        if '"' not in self.text:
            return self.text.translate(str.maketrans("(),", "   ")).split()
        return [_unquote_token(token) for token in re.findall(rf'{_STRING}|[^\s(),"]+', self.text)]

    def parse_numbers(self) -> list[float]:
        return parse_floats(self.split_tokens(), self.line)


class Block:
    """A block with its attributes and nested blocks.

    Attributes:
        header: The identifiers before the opening brace, such as ["discrete", "node", "Rain"].
        arguments: The text in the parentheses that follow them.
    """

    def __init__(self, tree: Any, parser: BlockParser) -> None:
        tokens: list[Any] = [child for child in tree.children if isinstance(child, Token)]
        self._statements = tree.children[len(tokens) :]
        self._parser = parser
        self.line: int = tokens[0].line
        self.header = [str(token) for token in tokens if token.type == "NAME"]
        self.arguments = " ".join(token[1:-1] for token in tokens if token.type == "LABELS")

    @property
    def nested_blocks(self) -> list[Block]:
        return [Block(tree, self._parser) for tree in self._statements if tree.data == "block"]

    def get_value(self, key: str) -> AttributeValue | None:
        """Return the value of the attribute `key`, or None if the block does not have it."""
        matches = [tree for tree in self._statements if tree.children[0] == key]
        if not matches:
            return None
        if len(matches) > 1 or matches[0].data in ("record", "block"):
            raise ParseError(matches[-1].children[0].line, f"give {key} once, as: {key} = ...;")
        token = matches[0].children[1]
        return AttributeValue(token.line, self._parser.strip_comments(token[:-1]))

    def get_tokens(self, key: str) -> tuple[str, ...]:
        """Return the tokens of the attribute `key`; none if the block does not have it."""
        value = self.get_value(key)
        return tuple(value.split_tokens()) if value else ()

    def get_text(self, key: str) -> str:
        """Return the tokens of the attribute `key`, joined by spaces."""
        return " ".join(self.get_tokens(key))

    def get_numbers(self, key: str) -> list[float]:
        """Return the numbers of the attribute `key`; none if the block does not have it."""
        value = self.get_value(key)
        return value.parse_numbers() if value else []


def _unquote_token(token: str) -> str:
    if not token.startswith('"'):
        return token
    # A backslash at the end of a line continues the string after the next line's indentation.
    return re.sub(
        r"\\\n\s*|\\(.)", lambda match: _ESCAPES.get(match[1], match[1] or ""), token[1:-1]
    )
