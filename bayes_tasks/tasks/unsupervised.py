"""The tasks that need no target: imputation of a table, and clustering."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import pyarrow as pa
from prefect.runtime import flow_run

from bayes_tasks.api import imputation
from bayes_tasks.api.clustering import build_membership_table
from bayes_tasks.batch.output_registry import OutputRegistry
from bayes_tasks.core.atomic_write import TEMPORARY_PREFIX
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parallel import parallel_imap
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.ingested_data import IngestedData
from bayes_tasks.ingestion.splits import DataSplit
from bayes_tasks.io.concatenation import concatenate_files
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.io.readers import read_batches
from bayes_tasks.io.writers import TableWriter, is_table_file
from bayes_tasks.learning.clustering import ClusterSettings, find_clusters
from bayes_tasks.learning.imputation.imputer import Imputer
from bayes_tasks.learning.structure.structural_em import ImputeSettings
from bayes_tasks.network.storage import load_network, save_network
from bayes_tasks.prediction.file_scorer import (
    prepend_passthrough_columns,
    prepend_source_columns,
    validate_output_names,
)
from bayes_tasks.reports.clustering import build_clustering_report
from bayes_tasks.store.cache import Artifact
from bayes_tasks.store.ledger import FileEntry
from bayes_tasks.store.location import StoreLike
from bayes_tasks.store.store import Store
from bayes_tasks.tasks.decorators import cached_task, uncached_task
from bayes_tasks.tasks.training import ImputationSummary

# The output column that numbers the copies of each row in a multiple imputation.
_IMPUTATION_COLUMN = "imputation"


@cached_task("Find clusters")
def cluster(directory: Path, records: Artifact, settings: ClusterSettings) -> None:
    """Choose the number of clusters in `records`, and fit the mixture.

    Args:
        records: The result of `ingest`.
        settings: The config's `cluster` section.
    """
    dataset = IngestedData(records.folder).final.get_dataset(DataSplit.TRAINING)
    clustering = find_clusters(dataset, settings)
    save_network(clustering.network, directory)
    report = build_clustering_report(clustering)
    (directory / "report.json").write_text(report.model_dump_json(), "utf-8")


@cached_task("Learn imputers")
def learn_imputers(directory: Path, records: Artifact, settings: ImputeSettings) -> None:
    """Learn `settings.imputations` imputers from `records`, each an average over networks.

    Args:
        records: The result of `ingest`.
        settings: The config's `impute` section.
    """
    encoded = IngestedData(records.folder).final
    dataset = encoded.get_dataset(DataSplit.TRAINING)
    for index, imputer in enumerate(imputation.learn_imputers(encoded.schema, dataset, settings)):
        imputer.save(_get_imputer_path(directory, index))
    notes = []
    if dataset.row_count > settings.max_rows:
        notes.append(
            f"The imputer was learned from about {settings.max_rows:,} of "
            f"{dataset.row_count:,} rows."
        )
    ImputationSummary(settings=settings, notes=notes).write_json(directory)


@uncached_task("Write completed table")
def write_completed_table(
    store: StoreLike,
    inputs: list[InputFile],
    data: DataSettings,
    records: Artifact,
    imputer: Artifact,
    output: str,
) -> list[FileEntry]:
    """Write the rows of `inputs` to `output`, with their missing values imputed.

    One imputation fills in the most probable values. Several write one copy of the rows each,
    with sampled values.

    Args:
        store: The store, such as a config's `store`.
        inputs: The result of `find_inputs`.
        data: The config's `data` section.
        records: The result of `ingest`.
        imputer: The result of `learn_imputers`.
        output: A directory for one file per input, or one file for all of them.

    Returns:
        The ledger's entry for each of `inputs`.
    """
    schema = IngestedData(records.folder).schema
    settings = ImputationSummary.from_artifact(imputer).settings
    imputers = [
        Imputer.load(_get_imputer_path(imputer.folder, index))
        for index in range(settings.imputations)
    ]

    def impute_batch(table: pa.Table) -> pa.Table:
        if len(imputers) == 1:
            return imputation.impute_table(schema, imputers[0], table)
        if _IMPUTATION_COLUMN in table.column_names:
            raise InputError(
                f"The column {_IMPUTATION_COLUMN!r} has the name of the output column that "
                "numbers the imputations. Rename it."
            )
        copies = []
        for index, copy_imputer in enumerate(imputers):
            seed = [settings.seed, index]
            copy = imputation.draw_imputed_table(schema, copy_imputer, table, seed)
            copy_numbers = pa.repeat(index + 1, table.num_rows)
            copies.append(copy.append_column(_IMPUTATION_COLUMN, copy_numbers))
        return pa.concat_tables(copies, promote_options="permissive")

    return _write_transformed_inputs(Store(store), "imputation", inputs, data, output, impute_batch)


@uncached_task("Write memberships")
def write_memberships(
    store: StoreLike,
    inputs: list[InputFile],
    data: DataSettings,
    records: Artifact,
    mixture: Artifact,
    output: str,
) -> list[FileEntry]:
    """Write the posterior over the clusters of `mixture` to `output`, for each row of `inputs`.

    Args:
        store: The store, such as a config's `store`.
        inputs: The result of `find_inputs`.
        data: The config's `data` section.
        records: The result of `ingest`.
        mixture: The result of `cluster`.
        output: A directory for one file per input, or one file for all of them.

    Returns:
        The ledger's entry for each of `inputs`.
    """
    schema = IngestedData(records.folder).schema
    network = load_network(mixture.folder)

    def compute_memberships(table: pa.Table) -> pa.Table:
        memberships = build_membership_table(schema, network, table)
        validate_output_names(data, memberships.column_names)
        return prepend_passthrough_columns(table, data, memberships)

    return _write_transformed_inputs(
        Store(store),
        "clustering",
        inputs,
        data,
        output,
        compute_memberships,
        with_source_columns=True,
    )


def _get_imputer_path(directory: Path, index: int) -> Path:
    return directory / f"imputer-{index}.npz"


def _write_transformed_inputs(
    store: Store,
    event_kind: Literal["imputation", "clustering"],
    inputs: list[InputFile],
    data: DataSettings,
    output: str,
    transform: Callable[[pa.Table], pa.Table],
    with_source_columns: bool = False,
) -> list[FileEntry]:
    """Apply `transform` to every batch of `inputs`, write `output`, and record an `event_kind`.

    No output is written until every input has been transformed.

    Args:
        with_source_columns: Whether to prepend each row's source file and row number.
    """
    registry = OutputRegistry(store)
    entries = []
    tables_by_output: dict[str, list[Path]] = defaultdict(list)
    cache_directory = store.cache.artifact_directory
    with TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=cache_directory) as temporary_directory:
        for index, input_file in enumerate(inputs):
            table_path = Path(temporary_directory, f"{index}.parquet")
            row_count = 0
            with TableWriter(table_path, durable=False) as writer:
                for table in parallel_imap(transform, read_batches(input_file.file, data)):
                    if with_source_columns:
                        table = prepend_source_columns(table, input_file.file, row_count)
                    writer.write(table)
                    row_count += table.num_rows
            input_file.check_unchanged()
            output_path = output
            if not is_table_file(output):
                output_path = registry.build_output_path(output, input_file, event_kind)
            tables_by_output[output_path].append(table_path)
            entries.append(FileEntry(input_file.path, input_file.digest, row_count, output_path))
        registry.claim_outputs(list(tables_by_output))
        for output_path, table_paths in tables_by_output.items():
            concatenate_files(table_paths, output_path)
    with store.open_ledger(write=True) as ledger:
        reason = f"Wrote {sum(entry.rows for entry in entries):,} rows."
        ledger.record_event(event_kind, None, reason, flow_run.id, entries)
    return entries
