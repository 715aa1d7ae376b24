"""The form that the Prefect UI shows for the parameters of a custom run."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import Field
from pydantic.json_schema import NoDefault


class _FormField(NamedTuple):
    """One field of the form. `annotation` is a simpler type to show than the parameter's."""

    title: str
    description: str
    annotation: Any = None


# The UI would submit a default of None, which the server rejects for a text field. An optional
# field without a default is omitted, so the parameter is still None.
_FORM_DEFAULTS = {inspect.Parameter.empty: ..., None: NoDefault}

# By parameter name, in the order of the form.
FORM_FIELDS = {
    "data": _FormField(
        "File to read",
        "A file, directory, glob or URL, instead of the config's source. Give an absolute path.",
        str,
    ),
    "target": _FormField("Column to predict", "Overrides data.target.", str),
    "model": _FormField(
        "Version to try",
        "Such as v3, or a network file. The current version and its outputs are not changed.",
        str,
    ),
    "version": _FormField(
        "Version to serve",
        "Such as v3. An earlier version is a rollback, which no training replaces until it is "
        "released. The current version dismisses one that is held back.",
        str,
    ),
    "why": _FormField("Reason", "It is recorded in the ledger.", str),
    "release": _FormField(
        "Release the rollback", "Let training replace the version in service again."
    ),
    "start": _FormField(
        "First period",
        "Its start, such as 2026-01-01. By default, about half of the records precede it.",
        str,
    ),
    "every": _FormField("Length of a period", "Such as 2w, 1mo or 1y.", str),
    "end": _FormField("End", "Records from this time on are ignored.", str),
    "output": _FormField(
        "Where to write",
        "A directory, or one .parquet or .csv file, instead of the config's; for a backtest, an "
        ".html file. Give an absolute path.",
        str,
    ),
    "labels": _FormField(
        "Outcomes",
        "A file, directory or glob of ids and outcomes, instead of evaluate.labels. "
        "Give an absolute path.",
        str,
    ),
    "period": _FormField("Period", "The time span of one row of the report."),
    "changes": _FormField(
        "Settings to change",
        "Overrides for this run, one per line, as in structure.method=tan. They make it a trial, "
        "which delivers and promotes nothing.",
        str,
    ),
    "apply": _FormField(
        "Apply for real", "Let a run with changed settings or another version count as a real one."
    ),
    "rescore": _FormField("Score again", "Also score the files that were scored before."),
    "refresh": _FormField("Ignore the cache", "Recompute every step."),
    "config": _FormField(
        "Config", "The path of the YAML config, or its content.", str | dict[str, Any] | None
    ),
    "overrides": _FormField(
        "Settings as JSON",
        "Overrides from programs and from serve --set. Leave it unchanged.",
        dict[str, Any],
    ),
}


def build_form_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function` with the titles, descriptions and types of the form."""
    signature = inspect.signature(function)
    field_order = list(FORM_FIELDS)
    parameters = []
    for name, parameter in signature.parameters.items():
        form_field = FORM_FIELDS[name]
        # Prefect uses the parameter's name as the title, unless `json_schema_extra` has one.
        field = Field(
            _FORM_DEFAULTS.get(parameter.default, parameter.default),
            description=form_field.description,
            json_schema_extra={"title": form_field.title, "position": field_order.index(name)},
        )
        annotation = form_field.annotation or parameter.annotation
        parameters.append(parameter.replace(default=field, annotation=annotation))
    return signature.replace(parameters=parameters)
