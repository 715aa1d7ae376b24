"""The `check` command. It starts Prefect only to read a config's secrets."""

from bayes_tasks.cli.json_output import print_json
from bayes_tasks.cli.options import (
    JsonOption,
    RequiredConfigArgument,
    SetOption,
    StoreOption,
    build_overrides,
)
lazy from bayes_tasks.preflight.checks import run_checks
lazy from bayes_tasks.reports.wording import qualify_settings
lazy from bayes_tasks.tasks.secrets import load_secrets


def check_config(
    config: RequiredConfigArgument,
    /,
    *,
    store: StoreOption = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> int:
    """Find what would make the next runs fail, without changing anything."""
    overrides = build_overrides(assignments, store)
    # The lambda keeps Prefect from being imported for a config without secrets.
    results = run_checks(config, overrides, lambda block_names: load_secrets(block_names))
    for result in results:
        result.message = qualify_settings(result.message)
    has_errors = any(result.status == "error" for result in results)
    if as_json:
        print_json({"ok": not has_errors, "checks": results})
    else:
        for result in results:
            print(f"{result.status:<9}{result.subject:<17}{result.message}")
    return 2 if has_errors else 0
