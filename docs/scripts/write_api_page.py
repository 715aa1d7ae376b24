"""Writes docs/reference/api.md from the docstrings of the public names."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from griffe import Docstring, DocstringSectionKind
from pydantic import BaseModel

import bayes_tasks
import bayes_tasks.flows
import bayes_tasks.tasks

PAGE = Path(__file__).parents[1] / "reference/api.md"


def render_page() -> str:
    """Return the Markdown of the page."""
    blocks = [
        "# Python API",
        "Every public name. `make docs` writes this page from the docstrings.",
    ]
    for module in (bayes_tasks, bayes_tasks.flows, bayes_tasks.tasks):
        blocks.append(f"## `{module.__name__}`")
        for name in sorted(module.__all__):
            blocks += _render_object(name, getattr(module, name))
    return "\n\n".join(blocks) + "\n"


def _render_object(name: str, value: Any) -> Iterator[str]:
    value = getattr(value, "fn", value)  # Prefect keeps the function of a flow or task there.
    yield f"### `{name}`"
    if not (inspect.isclass(value) and issubclass(value, Exception)):
        yield f"```text\n{name}{_format_signature(value)}\n```"
    yield from _render_docstring(value.__doc__)
    if inspect.isclass(value):
        yield from _render_members(name, value)


def _render_members(class_name: str, cls: type) -> Iterator[str]:
    """Yield the documented public members that `cls` defines or inherits within this package."""
    members: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("bayes_tasks."):
            members |= vars(base)
    for name, member in sorted(members.items()):
        if name.startswith("_") or not member.__doc__:
            continue
        if isinstance(member, property | cached_property):
            yield f"#### `{class_name}.{name}`"
        elif inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            yield f"#### `{class_name}.{name}{_format_signature(getattr(cls, name))}`"
        else:
            continue
        yield from _render_docstring(member.__doc__)


def _format_signature(function: Callable[..., Any]) -> str:
    """Return the parameters of `function` with their defaults, without `self` or annotations."""
    if inspect.isclass(function) and issubclass(function, BaseModel):
        # A model gets its signature when it is built, which is deferred until its first use.
        function.model_rebuild()
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def _render_docstring(text: str | None) -> Iterator[str]:
    """Yield the sections of the Google-style docstring `text` as Markdown blocks."""
    docstring = Docstring(text or "")
    for section in docstring.parse(
        "google", warnings=False, returns_multiple_items=False, returns_named_value=False
    ):
        match section.kind:
            case DocstringSectionKind.text:
                yield section.value
            case DocstringSectionKind.examples:
                yield from (f"```text\n{example}\n```" for _, example in section.value)
            case DocstringSectionKind.parameters | DocstringSectionKind.attributes:
                items = (
                    f"- `{item.name}`: {_join_lines(item.description)}" for item in section.value
                )
                yield "\n".join([f"{section.kind.value.capitalize()}:", "", *items])
            case DocstringSectionKind.raises:
                for item in section.value:
                    yield f"Raises `{item.annotation}`: {_join_lines(item.description)}"
            case _:
                for item in section.value:
                    yield f"{section.kind.value.capitalize()}: {_join_lines(item.description)}"


def _join_lines(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    PAGE.write_text(render_page(), "utf-8")
