"""Detection of passwords in flow parameters, which Prefect stores and shows as plain text."""

import re
from typing import Any

from prefect.context import FlowRunContext

from bayes_tasks.core.errors import InputError
from bayes_tasks.io.filesystem import reject_credentials
from bayes_tasks.tasks.run_log import warn_on_error

_REMOVED_VALUE = "(removed: it contained a password)"
# A URL at the start of a line, or as the value of a `name=value` line. `Path` drops one slash.
_URL_LINE = re.compile(r"^\s*(?:[\w.]+\s*=\s*)?([A-Za-z][\w+.:-]+?)://?(.*)", re.MULTILINE)


def reject_nested_credentials(value: Any) -> None:
    """Raise InputError if a key or string nested in the JSON `value` is a URL with credentials."""
    if isinstance(value, dict):
        reject_nested_credentials(list(value.items()))
    elif isinstance(value, list | tuple):
        for item in value:
            reject_nested_credentials(item)
    elif isinstance(value, str):
        for scheme, address in _URL_LINE.findall(value):
            reject_credentials(f"{scheme}://{address}")


def remove_stored_credentials(context: FlowRunContext) -> None:
    """Remove credentials from the stored parameters of the run in `context`, and raise InputError.

    The server stores the parameters of a deployment's run before this package can reject them.
    """
    assert context.flow_run is not None
    parameters = dict(context.flow_run.parameters)
    rejection = None
    for name, value in parameters.items():
        try:
            reject_nested_credentials(value)
        except InputError as error:
            parameters[name] = _REMOVED_VALUE
            rejection = error
    if rejection:
        with warn_on_error("Removing a password from the run's parameters"):
            context.client.update_flow_run(context.flow_run.id, parameters=parameters)
        raise rejection
