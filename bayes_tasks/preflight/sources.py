"""Checks of the labelled records, the inbox and the outcomes, from the first rows of each file."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from operator import attrgetter

import numpy as np
import pyarrow as pa

from bayes_tasks.batch.default_outcomes import DefaultOutcome
from bayes_tasks.batch.input_queue import add_placeholder
from bayes_tasks.batch.outcome_reader import find_label_column, get_outcome_read_settings
from bayes_tasks.batch.output_registry import OutputRegistry
from bayes_tasks.batch.status import select_unscored_files
from bayes_tasks.classifiers.discriminative.monotone_constraints import resolve_monotone_directions
from bayes_tasks.config import RunConfig
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.ingestion.column_validation import reject_misspelled_columns
from bayes_tasks.ingestion.row_index import require_table_column
from bayes_tasks.ingestion.snapshots import find_newest_snapshot, get_snapshot_name
from bayes_tasks.io.file_discovery import find_files
from bayes_tasks.io.readers import read_batches
from bayes_tasks.io.source_file import SourceFile
from bayes_tasks.io.sql.urls import is_database
from bayes_tasks.io.writers import is_table_file
from bayes_tasks.network.formats.files import read_network
from bayes_tasks.parsing.read_settings import ReadSettings
from bayes_tasks.prediction.batch_validation import validate_required_columns
from bayes_tasks.prediction.decision_rule import DecisionRule
from bayes_tasks.prediction.flag_rates import FlagRates
from bayes_tasks.prediction.model import Model
from bayes_tasks.preprocessing.profiler import TableProfile
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.schema_inference import infer_schema
from bayes_tasks.reports.run_summaries import format_count
from bayes_tasks.store.run_summary import list_run_summaries
from bayes_tasks.store.store import Store

# Of each source, the first rows of this many of the newest files are read.
_MAX_FILES = 50
_MAX_ROWS_PER_FILE = 5000


class CheckWarning(Exception):
    """A finding that does not make the next run fail."""


def check_labeled_records(config: RunConfig, store: Store) -> str:
    """Check `data.source` against the settings that name its columns and classes."""
    data = config.data
    files = OutputRegistry(store).list_input_files(str(data.source), query=data.query)
    if data.mode == "snapshot" and not data.time and len(files) > 1:
        newest = find_newest_snapshot([get_snapshot_name(file.name) for file in files])
        files = [file for file in files if get_snapshot_name(file.name) == newest]
    samples = [_read_first_rows(file, data) for file in _select_newest_files(files)]
    for sample in samples:
        for role in ("target", "id", "group", "time"):
            for name in data.roles[role]:
                require_table_column(sample, name, f"data.{role}")
    if config.expert_network_path:
        variables = read_network(config.expert_network_path).variables
        schema = Schema.from_variables(variables, data.target, data)
        validate_class_names(config, schema)
    else:
        try:
            schema = _infer_valid_schema(config, samples)
        except InputError:
            # The first rows may lack a rare class or a column's values, so all rows decide.
            tables = (table for file in files for table in read_batches(file, data))
            schema = _infer_valid_schema(config, tables)
    classes = format_items(schema.target_column.states)
    return f"{format_count(len(files), 'input')}, with the classes {classes}."


def validate_class_names(config: RunConfig, schema: Schema) -> None:
    """Raise InputError if a setting in `config` names a class that `schema` does not have."""
    target = schema.target_column
    target.resolve_positive_class(config.data)
    uniform_priors = np.full(len(target.states), 1 / len(target.states))
    # A flag rate gets its threshold only from training, so any rates do for checking its class.
    flag_rates = FlagRates(class_index=0, thresholds=[0], rates=[1], weight=1)
    DecisionRule.from_settings(config.classifier, schema, uniform_priors, flag_rates)
    if config.classifier.reasons_for:
        target.get_class_code(config.classifier.reasons_for, "classifier.reasons_for")
    if default_outcome := config.evaluate.default_outcome:
        DefaultOutcome(default_outcome, None).validate_label(target.states, config.data)


def check_inbox(config: RunConfig, store: Store, model: Model | None) -> str:
    """Check that the unscored files in `score.source` have the columns that scoring needs.

    Raises:
        CheckWarning: If none is unscored, and the newest file could no longer be scored.
    """
    output = config.output_location
    is_single_output = is_table_file(output)
    registry = OutputRegistry(store)
    files = registry.list_input_files(
        str(config.score.source), not is_single_output, config.score.query
    )
    if marker := config.score.ready_marker:
        files = [file for file in files if not file.path.endswith(marker)]
    if is_database(output):
        files = [add_placeholder(file, output, config.data.passthrough_columns) for file in files]
    if not files:
        return "It is empty."
    due_files = files
    if not (is_single_output or files[0].is_live):
        with store.open_ledger() as ledger:
            scorings = ledger.list_files("scoring")
        last_run = next(iter(list_run_summaries(store, 1, "score")), None)
        due_files = select_unscored_files(files, scorings, last_run)
    for file in _select_newest_files(due_files):
        _check_scoring_columns(config, file, model)
    finding = "no column is lacking" if model else "without a model, only ids were checked"
    if due_files:
        return f"{format_count(len(due_files), 'input')} to score; {finding}."
    try:
        _check_scoring_columns(config, _select_newest_files(files)[-1], model)
    except InputError as error:
        raise CheckWarning(f"A file like the last one would fail. {error}") from None
    return f"Nothing is new; in the last file, {finding}."


def check_outcomes(config: RunConfig) -> str:
    """Check that the files in `evaluate.labels` have ids and outcomes."""
    data = config.data
    if not data.id:
        raise InputError("evaluate.labels needs data.id. Name the column that identifies a record.")
    files = find_files(str(config.evaluate.labels), allow_empty=True, query=config.evaluate.query)
    for file in _select_newest_files(files):
        find_label_column(_read_first_rows(file, get_outcome_read_settings(data)), data)
    return f"{format_count(len(files), 'input')} with ids and outcomes."


def _infer_valid_schema(config: RunConfig, tables: Iterable[pa.Table]) -> Schema:
    """Return the schema of `tables`, after checking the settings of `config` against it."""
    profiles = (TableProfile.from_table(table, config.data) for table in tables)
    schema = infer_schema(sum(profiles, TableProfile()), config.data)
    validate_class_names(config, schema)
    resolve_monotone_directions(schema, config.structure.monotone)
    return schema


def _check_scoring_columns(config: RunConfig, file: SourceFile, model: Model | None) -> None:
    table = _read_first_rows(file, config.data)
    for name in config.data.passthrough_columns:
        require_table_column(table, name, "data.id" if name in config.data.id else "data.keep")
    if model is None:
        return
    allow_missing = config.score.allow_missing
    if model.baseline is None:
        reject_misspelled_columns(model.schema, table, config.data, allow_missing)
    absent_columns = model.schema.find_absent_columns(table.column_names)
    no_value_counts = np.zeros((len(model.schema.variable_columns), 2), np.int64)
    validate_required_columns(model, file.path, 0, no_value_counts, absent_columns, allow_missing)


def _select_newest_files(files: Sequence[SourceFile]) -> list[SourceFile]:
    return sorted(files, key=attrgetter("modified", "name"))[-_MAX_FILES:]


def _read_first_rows(file: SourceFile, settings: ReadSettings) -> pa.Table:
    with closing(read_batches(file, settings)) as batches:  # type: ignore[type-var]
        return next(batches).slice(0, _MAX_ROWS_PER_FILE)
