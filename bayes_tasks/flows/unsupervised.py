"""The flows that need no target: imputation and clustering."""

from pathlib import Path
from typing import Any

from bayes_tasks import tasks
from bayes_tasks.config import ConfigLike, RunConfig, load_config
from bayes_tasks.flows.decorators import config_flow
from bayes_tasks.flows.run_reporting import publish_run
from bayes_tasks.flows.runtime import session
from bayes_tasks.ingestion.ingested_data import IngestedData
from bayes_tasks.io.filesystem import make_absolute
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.preprocessing.date_inference import declare_imputable_dates
from bayes_tasks.reports.document import Report, Section, Table, Text, build_truncated_table
from bayes_tasks.reports.run_summaries import format_count, format_output_lines
from bayes_tasks.store.cache import Artifact
from bayes_tasks.store.ledger import FileEntry
from bayes_tasks.store.run_summary import RunSummary
from bayes_tasks.tasks.training import ImputationSummary

_MAX_LISTED_FILES = 200


@config_flow
def impute(
    config: ConfigLike = None,
    data: str | None = None,
    output: str | None = None,
    overrides: dict[str, Any] | None = None,
    refresh: bool = False,
) -> list[str]:
    """Write the records with their missing values imputed, without using the target.

    Args:
        config: The path of a YAML config, a mapping of its sections, or a `RunConfig`.
        data: A file, directory, glob, URL or table. It overrides `data.source`.
        output: A directory, or one Parquet or CSV file. The default is `imputed` in the store.
        overrides: Settings by dotted name, such as `{"impute.imputations": 5}`.
        refresh: Whether to recompute every task instead of using the cache.

    Returns:
        The paths of the files that were written.

    Raises:
        InputError: If the config is invalid, the records cannot be read, or the output would
            overwrite a file that this package did not write.
    """
    run_config = load_config(config, overrides, {"data.source": data})
    with session(run_config, "training", refresh):
        output = _resolve_output(run_config, output, "imputed")
        configured_sources = load_config(config, overrides).sources
        inputs, records = _ingest_without_target(run_config, configured_sources, output)
        if date_types := declare_imputable_dates(IngestedData(records.folder).schema):
            # Without a target, a date is a variable only if its type is declared.
            types = date_types | run_config.data.types
            data_settings = run_config.data.model_copy(update={"types": types})
            dated_config = run_config.model_copy(update={"data": data_settings})
            inputs, records = _ingest_without_target(dated_config, configured_sources, output)
        imputer = tasks.learn_imputers(run_config.store, records, run_config.impute)
        entries = tasks.write_completed_table(
            run_config.store, inputs, run_config.data, records, imputer, output
        )
        report = _build_imputation_report(records, imputer)
        return _publish_outputs("impute", run_config, report, entries)


@config_flow
def cluster(
    config: ConfigLike = None,
    data: str | None = None,
    output: str | None = None,
    overrides: dict[str, Any] | None = None,
    refresh: bool = False,
) -> list[str]:
    """Find clusters in unlabelled records, and write the membership probabilities of each row.

    Args:
        config: The path of a YAML config, a mapping of its sections, or a `RunConfig`.
        data: A file, directory, glob, URL or table. It overrides `data.source`.
        output: A directory, or one Parquet or CSV file. The default is `clusters` in the store.
        overrides: Settings by dotted name, such as `{"data.id": ["customer"]}`.
        refresh: Whether to recompute every task instead of using the cache.

    Returns:
        The paths of the files that were written.

    Raises:
        InputError: As for `impute`.
    """
    run_config = load_config(config, overrides, {"data.source": data})
    with session(run_config, "training", refresh):
        output = _resolve_output(run_config, output, "clusters")
        configured_sources = load_config(config, overrides).sources
        inputs, records = _ingest_without_target(run_config, configured_sources, output)
        mixture = tasks.cluster(run_config.store, records, run_config.cluster)
        entries = tasks.write_memberships(
            run_config.store, inputs, run_config.data, records, mixture, output
        )
        report = Report.model_validate_json((mixture.folder / "report.json").read_bytes())
        return _publish_outputs("cluster", run_config, report, entries)


def _resolve_output(config: RunConfig, output: str | None, default_name: str) -> str:
    """Return `output` as an absolute location; by default, `default_name` in the store."""
    location = output or config.store.get_path(default_name)
    return make_absolute(location, Path.cwd())


def _ingest_without_target(
    config: RunConfig, configured_sources: list[str], output: str
) -> tuple[list[InputFile], Artifact]:
    """Return the input files and their ingested records.

    Not even the bin edges depend on the target, so no output can leak it.
    """
    mode = config.data.mode or "append"
    data_settings = config.data.without_target().model_copy(update={"mode": mode})
    source = config.required("data.source", "--data")
    inputs = tasks.find_inputs(
        config.store, source, output, other_sources=configured_sources, query=data_settings.query
    )
    return inputs, tasks.ingest(config.store, inputs, data_settings)


def _build_imputation_report(records: Artifact, imputer: Artifact) -> Report:
    summary = ImputationSummary.from_artifact(imputer)
    notes = [Text(text=note, tone="note") for note in summary.notes]
    column_rows = [
        {
            "Column": column.name,
            "Missing": f"{column.missing_rate or 0:.1%}",
            "Read as": column.decision,
        }
        for column in IngestedData(records.folder).schema.columns
    ]
    section = Section(title="Imputed columns", blocks=[*notes, Table.from_records(column_rows)])
    return Report(title="Imputation", sections=[section])


def _publish_outputs(
    flow_name: str, config: RunConfig, report: Report, entries: list[FileEntry]
) -> list[str]:
    """Publish `report` with a table of `entries`, and return their distinct output paths."""
    file_rows = [
        {"File": Path(entry.path).name, "Rows": entry.rows, "Output": entry.output}
        for entry in entries
    ]
    blocks = build_truncated_table(file_rows, _MAX_LISTED_FILES)
    report.sections.append(Section(title="Files written", blocks=blocks))
    outputs = list(dict.fromkeys(str(entry.output) for entry in entries))
    row_count = sum(entry.rows for entry in entries)
    message = f"{format_count(row_count, 'row')} written to {format_count(len(outputs), 'file')}"
    summary = RunSummary(flow=flow_name, message=message, outputs=format_output_lines(outputs))
    publish_run(config, summary, report)
    return outputs
