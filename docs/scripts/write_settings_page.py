"""Writes docs/reference/settings.md from the settings models."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from bayes_tasks.config import RunConfig

PAGE = Path(__file__).parents[1] / "reference/settings.md"


def render_page() -> str:
    """Return the Markdown of the page."""
    introduction = ["# Settings", "", "Every key of a config. `make docs` writes this page."]
    return "\n".join([*introduction, *_render_section(RunConfig, "")]) + "\n"


def _render_section(model: type[BaseModel], prefix: str) -> Iterator[str]:
    """Yield the table of `model`, whose keys start with `prefix`, and then its subsections."""
    yield from ["", f"## {prefix.rstrip('.') or 'Top level'}", ""]
    yield from ["| Key | Default | Meaning |", "|---|---|---|"]
    subsections = {}
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            subsections[name] = type(field.default)
        else:
            meaning = f"{field.description}{_format_choices(field.annotation)}".replace("|", r"\|")
            yield f"| `{name}` | {_format_default(field)} | {meaning} |"
    for name, subsection in subsections.items():
        yield from _render_section(subsection, f"{prefix}{name}.")


def _format_default(field: FieldInfo) -> str:
    default = to_jsonable_python(field.get_default(call_default_factory=True))
    return "" if default in (None, [], {}) else f"`{json.dumps(default).strip('"')}`"


def _format_choices(annotation: object) -> str:
    for option in (annotation, *get_args(annotation)):
        if get_origin(option) is Literal:
            return f" One of {', '.join(f'`{value}`' for value in get_args(option))}."
    return ""


if __name__ == "__main__":
    PAGE.write_text(render_page(), "utf-8")
