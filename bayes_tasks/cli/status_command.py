"""The `status` command. It reads the store, and needs no Prefect server."""

import sys
from pathlib import Path

from bayes_tasks.cli.json_output import print_json
from bayes_tasks.cli.options import (
    ConfigArgument,
    JsonOption,
    SetOption,
    StoreOption,
    build_overrides,
)
from bayes_tasks.cli.store_commands import load_config_with_secrets
lazy from bayes_tasks.cli.console import print_report
lazy from bayes_tasks.reports.document import Text
lazy from bayes_tasks.reports.pages import validate_page_path, write_page
lazy from bayes_tasks.reports.status import build_status_report


def show_status(
    config: ConfigArgument = None,
    /,
    *,
    output: Path | None = None,
    store: StoreOption = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the current version, the latest runs, pending and failed files, and the next runs.

    Args:
        output: An .html file to write as well, with plots of the daily scoring totals.
    """
    if output:
        validate_page_path(output)
    run_config = load_config_with_secrets(config, build_overrides(assignments, store))
    status = run_config.read_status()
    report = build_status_report(run_config.name, status, plots=False)
    if as_json:
        paragraphs = [block for block in report.sections[0].blocks if isinstance(block, Text)]
        warnings = [paragraph.text for paragraph in paragraphs if paragraph.tone == "warning"]
        print_json({"warnings": warnings, **vars(status)})
    else:
        print_report(report)
    if output:
        write_page(build_status_report(run_config.name, status), output)
        print(f"\nWrote {output}.", file=sys.stderr if as_json else sys.stdout)
