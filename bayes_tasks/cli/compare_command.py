"""The `compare` command. It reads the store and the records, and needs no Prefect server."""

import sys
from pathlib import Path
lazy from tempfile import TemporaryDirectory

from bayes_tasks.cli.json_output import print_json
from bayes_tasks.cli.options import (
    DataOption,
    JsonOption,
    RequiredConfigArgument,
    SetOption,
    StoreOption,
    build_overrides,
)
lazy from bayes_tasks.batch.output_registry import OutputRegistry
lazy from bayes_tasks.cli.console import print_report
lazy from bayes_tasks.config import load_config
lazy from bayes_tasks.ingestion.pipeline import index_files
lazy from bayes_tasks.io.input_files import InputFile
lazy from bayes_tasks.lifecycle import version_comparison
lazy from bayes_tasks.reports.document import Report
lazy from bayes_tasks.reports.pages import validate_page_path, write_page
lazy from bayes_tasks.reports.sections.comparison import build_comparison_section
lazy from bayes_tasks.store.store import Store
lazy from bayes_tasks.tasks.secrets import load_secrets


def compare_versions(
    old: str,
    new: str,
    config: RequiredConfigArgument,
    /,
    *,
    data: DataOption = None,
    output: Path | None = None,
    store: StoreOption = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare two versions on the same labelled rows: metrics, decisions and effects.

    Args:
        old: A version, such as v1.
        new: The version to compare with it.
        output: An .html file to write as well, with charts of the effects.
    """
    if output:
        validate_page_path(output)
    run_config = load_config(config, build_overrides(assignments, store), {"data.source": data})
    if run_config.secrets:
        load_secrets(run_config.secrets)
    model_store = Store(run_config.store)
    old_version, new_version = (
        version_comparison.ComparedVersion.from_version(
            model_store, model_store.get_version(name), run_config.classifier
        )
        for name in (old, new)
    )
    run_config.required("data.target", "--set")
    source = run_config.required("data.source", "--data")
    files = OutputRegistry(model_store).list_input_files(source, query=run_config.data.query)
    inputs = [InputFile.from_source_file(model_store.snapshot_source(file)) for file in files]
    with TemporaryDirectory() as directory:
        records = index_files(inputs, run_config.data, Path(directory), run_config.retrain.recency)
        comparison = version_comparison.compare_versions(
            old_version, new_version, records, inputs, run_config.data
        )
    title = f"{run_config.name}: {comparison.old} and {comparison.new}"
    report = Report(title=title, sections=[build_comparison_section(comparison)])
    if as_json:
        print_json(comparison)
    else:
        print_report(report)
    if output:
        write_page(report, output)
        print(f"\nWrote {output}.", file=sys.stderr if as_json else sys.stdout)
