"""The docstrings of the public API are complete, since the reference is generated from them."""

import inspect

import pytest

import bayes_tasks
from bayes_tasks import flows


def list_public_functions():
    """Return the flows, and the public functions and methods defined in `bayes_tasks.api`."""
    candidates = []
    for name in bayes_tasks.__all__:
        exported = getattr(bayes_tasks, name)
        if inspect.isclass(exported):
            members = inspect.getmembers(exported, callable)
            candidates += [member for key, member in members if not key.startswith("_")]
        else:
            candidates.append(exported)
    functions = [
        candidate
        for candidate in candidates
        if (getattr(candidate, "__module__", None) or "").startswith("bayes_tasks.api")
    ]
    exported_flows = [getattr(flows, name) for name in flows.__all__]
    return functions + [getattr(flow, "fn", flow) for flow in exported_flows]


@pytest.mark.parametrize(
    "function", list_public_functions(), ids=lambda function: function.__qualname__
)
def test_docstring_describes_parameters_and_result(function):
    docstring = inspect.getdoc(function)
    spec = inspect.getfullargspec(inspect.unwrap(function))
    for name in {*spec.args, *spec.kwonlyargs} - {"self", "cls"}:
        assert f"\n    {name}: " in docstring
    if inspect.unwrap(function).__annotations__["return"] is not None:
        assert "\nReturns:" in docstring or "\nYields:" in docstring


def test_flow_description_is_first_line_of_docstring():
    assert flows.score.description == flows.score.__doc__.splitlines()[0]
