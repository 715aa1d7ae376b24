"""Parsing of XML into elements with line numbers. Entities are rejected."""

import re
from xml.etree import ElementTree
from xml.parsers.expat import ErrorString

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from bayes_tasks.core.parse_errors import ParseError, parse_floats

XML_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'


class Element(ElementTree.Element):
    """An element whose tag and attribute names are in lower case. The tag has no namespace."""

    line: int

    @property
    def content(self) -> str:
        """The stripped text. It is an error for the element to have children."""
        if len(self):
            message = f"<{self.tag}> contains <{self[0].tag}>, but may contain only text."
            raise ParseError(self.line, message)
        return (self.text or "").strip()

    def get_children(self, *tags: str) -> list[Element]:
        """Return the children that have one of `tags`, or all children if there are no `tags`."""
        children = [child for child in self if isinstance(child, Element)]
        return [child for child in children if child.tag in tags] if tags else children

    def get_only_child(self, tag: str) -> Element:
        """Return the child with `tag`, or raise `ParseError` unless there is exactly one."""
        children = self.get_children(tag)
        if len(children) != 1:
            message = f"<{self.tag}> needs one <{tag}> element, and has {len(children)}."
            raise ParseError(self.line, message)
        return children[0]

    def parse_numbers(self) -> list[float]:
        return parse_floats(self.content.split(), self.line)


def parse_xml(text: str, root_tag: str) -> Element:
    """Return the root element of `text`, which must have `root_tag`, or raise `ParseError`."""

    def make_element(tag: str, attributes: dict[str, str]) -> Element:
        local_name = tag.rpartition("}")[2].lower()
        element = Element(local_name, {key.lower(): value for key, value in attributes.items()})
        element.line = expat.CurrentLineNumber
        return element

    parser = DefusedXMLParser(target=ElementTree.TreeBuilder(element_factory=make_element))
    expat = parser.parser
    # Otherwise a long default value in the DTD would be copied into every element.
    expat.specified_attributes = True
    try:
        # Nothing may precede the declaration. Moving whitespace after it preserves line numbers.
        parser.feed(re.sub(r"\A(\s+)(<\?xml[^>]*>)", r"\2\1", text))
        root: Element = parser.close()
    except ElementTree.ParseError as error:
        line, column = error.position
        message = f"invalid XML at column {column + 1}: {ErrorString(error.code)}."
        raise ParseError(line, message) from None
    except DefusedXmlException:
        message = "XML entities are never expanded. Replace each entity with its text."
        raise ParseError(expat.CurrentLineNumber, message) from None
    if root.tag != root_tag:
        message = f"the root element is <{root.tag}>, not <{root_tag}>. Check the file's suffix."
        raise ParseError(root.line, message)
    return root
