"""The command-line options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

lazy from bayes_tasks.io.config_files import parse_override

Flag = Annotated[bool, Parameter(negative="")]
ConfigArgument = Annotated[Path | None, Parameter(help="The YAML config.")]
RequiredConfigArgument = Annotated[Path, Parameter(help="The YAML config.")]
DataOption = Annotated[str | None, Parameter(help="The records: a file, directory, glob or URL.")]
TargetOption = Annotated[str | None, Parameter(help="The column to predict.")]
StoreOption = Annotated[Path | None, Parameter(help="The store: a directory, or s3://bucket/name.")]
OutputOption = Annotated[
    str | None,
    Parameter(help="A .parquet or .csv file, or a directory that gets one Parquet file per input."),
]
JsonOption = Annotated[
    bool, Parameter(name="--json", help="Print the result as JSON, and nothing else, on stdout.")
]
RefreshOption = Annotated[bool, Parameter(help="Recompute every step instead of using the cache.")]
RescoreOption = Annotated[bool, Parameter(help="Also score the files that were scored before.")]
SetOption = Annotated[
    list[str] | None,
    Parameter(name="--set", help="Override a setting, as in `structure.method=tan`. Repeatable."),
]


def build_overrides(
    assignments: list[str] | None, store: Path | None = None, target: str | None = None
) -> dict[str, Any]:
    """Return the overrides by dotted name. `store` and `target` take precedence over `--set`."""
    overrides = dict(map(parse_override, assignments or ()))
    if store is not None:
        overrides["store"] = str(store)
    if target is not None:
        overrides["data.target"] = target
    return overrides
