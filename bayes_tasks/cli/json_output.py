"""The output of `--json`: one JSON document on stdout, for programs."""

lazy from pydantic_core import to_json


def print_json(result: object) -> None:
    """Print `result`, which may nest pydantic models and dataclasses, on stdout.

    NaN and infinity become null, since JSON has neither.
    """
    print(to_json(result, indent=2, inf_nan_mode="null", ensure_ascii=True, fallback=str).decode())
