"""The labelled records, read once and divided into one file for each period of a backtest."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parallel import parallel_map
from bayes_tasks.core.progress import report_progress
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.deduplication import deduplicate_files
from bayes_tasks.ingestion.input_chunks import InputChunk, group_into_chunks
from bayes_tasks.ingestion.row_index import RowIndex, build_row_index
from bayes_tasks.ingestion.row_selection import RecencySettings, SplitOptions, select_rows
from bayes_tasks.ingestion.splits import compute_splitmix64
from bayes_tasks.ingestion.time_axis import TimeAxis
from bayes_tasks.io.formats.spooled_batches import SPOOL_SUFFIX, append_batch
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.io.read_log import NOTES_KEY
from bayes_tasks.io.readers import read_batches
from bayes_tasks.io.source_file import LocalSnapshot, SourceFile
from bayes_tasks.lifecycle.backtest.periods import PeriodGrid, PeriodSettings

_HISTORY_FILE = "history.json"
# The period index of the rows before the first period, and of those that are left out.
_BEFORE_START = -1
_LEFT_OUT = -2


class HistoryPeriod(StoredModel):
    """A period that has rows.

    Attributes:
        start: Its start, as an ISO 8601 date or a number.
        file_name: The file with its rows.
        is_provisional: Whether any row is within `data.label_delay` of the latest time.
    """

    start: str
    file_name: str
    row_count: int
    is_provisional: bool


class History(StoredModel):
    """The index of the directory that `write_history` wrote.

    Attributes:
        initial_file_name: The file with the rows before the first period.
        notes: Sentences on how the source was read, and on the rows that were left out.
    """

    time_axis: TimeAxis
    initial_file_name: str
    periods: list[HistoryPeriod]
    notes: list[str]

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        return cls.model_validate_json((directory / _HISTORY_FILE).read_bytes())


def write_history(
    inputs: Sequence[InputFile],
    settings: DataSettings,
    period_settings: PeriodSettings,
    directory: Path,
) -> None:
    """Read `inputs` once, and write the rows of each period and their `History` to `directory`.

    Duplicates, older snapshots and mistyped dates are left out, as in training. No row's period or
    presence depends on the label of a row with another time.

    Raises:
        InputError: If no row precedes the start, or none follows it.
    """
    distinct_inputs, notes = deduplicate_files(inputs, settings)
    # A row's period is known only after the dates of all rows have settled their format.
    with TemporaryDirectory(dir=directory) as spool_directory:
        report_progress("Reading")
        spool_input = partial(_spool_input, settings, Path(spool_directory))
        files = parallel_map(spool_input, list(enumerate(distinct_inputs)))
        chunks = group_into_chunks(files)
        row_index = build_row_index(files, chunks, settings, Path(spool_directory))
        _exclude_unused_rows(row_index, settings)
        starts, period_indices = _assign_periods(row_index, period_settings)
        history = _build_history(row_index, starts, period_indices, settings)
        report_progress("Dividing into periods")
        _write_periods(chunks, settings, period_indices, history, directory)
    history.notes += notes
    (directory / _HISTORY_FILE).write_text(history.model_dump_json(indent=1), "utf-8")


def open_period_file(directory: Path, file_name: str) -> InputFile:
    """Return the file `file_name`, which `write_history` wrote to `directory`, as an input."""
    path = directory / file_name
    status = path.stat()
    file = SourceFile(path=str(path), name=file_name, size=status.st_size, modified=status.st_mtime)
    return InputFile.from_source_file(file)


def _spool_input(
    settings: DataSettings, directory: Path, indexed_input: tuple[int, InputFile]
) -> SourceFile:
    """Copy the batches of one input to `directory`, and return its file, pinned to that copy."""
    index, input_file = indexed_input
    path = directory / f"{index}{SPOOL_SUFFIX}"
    for table in read_batches(input_file.file, settings):
        append_batch(path, table)
    input_file.check_unchanged()
    return input_file.file.model_copy(update={"pinned": LocalSnapshot(path=str(path))})


def _exclude_unused_rows(row_index: RowIndex, settings: DataSettings) -> None:
    """Leave out the rows of `row_index` that no training would use, whatever its date."""
    assert row_index.times is not None
    if row_index.id_hashes is not None:
        # Under the mode `latest`, a row stays valid until the time of the row that supersedes it.
        dated_hashes = compute_splitmix64(row_index.id_hashes, row_index.times.view(np.uint64))
        row_index.id_hashes = np.where(row_index.id_hashes == 0, 0, dated_hashes)
    # Without a target, no row is held out.
    select_rows(row_index, settings.without_target(), RecencySettings(), SplitOptions(), None)


def _assign_periods(row_index: RowIndex, settings: PeriodSettings) -> tuple[Floats, Ints]:
    """Return the starts of the periods that have rows, and each row's index among them."""
    times, time_axis = row_index.times, row_index.time_axis
    assert times is not None and time_axis is not None
    grid = PeriodGrid.from_duration(time_axis, settings.every)
    is_used = row_index.is_kept
    time_range = " to ".join(map(time_axis.format_time, np.quantile(times[is_used], [0, 1])))
    remedy = f"The column {time_axis.column!r} runs from {time_range}. Choose a time in between."
    if settings.end:
        is_used &= times < grid.parse_time(settings.end, "end")
        if not is_used.any():
            raise InputError(f"end: no row is dated before {settings.end}. {remedy}")

    used_times = times[is_used]
    if settings.start:
        start = grid.parse_time(settings.start, "start")
    else:
        start = grid.choose_start(used_times)
    start_text = time_axis.format_time(start)
    if used_times.min() >= start:
        raise InputError(f"start: no row is dated before {start_text}, to train on. {remedy}")
    if used_times.max() < start:
        end_phrase = f" and before the end, {settings.end}" if settings.end else ""
        raise InputError(f"start: no row is dated from {start_text} on{end_phrase}. {remedy}")

    starts = grid.list_starts(start, used_times.max())
    occupied_indices = np.unique(np.searchsorted(starts, used_times[used_times >= start], "right"))
    if empty_count := len(starts) - len(occupied_indices):
        row_index.notes.append(f"Skipped {empty_count:,} periods without rows.")
    starts = starts[occupied_indices - 1]
    return starts, np.where(is_used, np.searchsorted(starts, times, "right") - 1, _LEFT_OUT)


def _build_history(
    row_index: RowIndex, starts: Floats, period_indices: Ints, settings: DataSettings
) -> History:
    times, time_axis = row_index.times, row_index.time_axis
    assert times is not None and time_axis is not None
    maturity_time = times[row_index.is_kept].max()
    if settings.label_delay:
        maturity_time -= time_axis.convert_duration(settings.label_delay)
    provisional_indices = set(np.unique(period_indices[times > maturity_time]).tolist())
    row_counts = np.bincount(period_indices[period_indices >= 0])
    start_texts = [time_axis.format_time(start) for start in starts]
    file_names = _name_period_files(start_texts)
    periods = [
        HistoryPeriod(
            start=start_text,
            file_name=file_names[index],
            row_count=row_counts[index],
            is_provisional=index in provisional_indices,
        )
        for index, start_text in enumerate(start_texts)
    ]
    return History(
        time_axis=time_axis,
        initial_file_name=f"before-start{SPOOL_SUFFIX}",
        periods=periods,
        notes=row_index.notes,
    )


def _name_period_files(start_texts: Sequence[str]) -> list[str]:
    """Return a distinct file name for each period. Messages show them, so they have its start."""
    return [
        f"period-{number}-{start_text.replace(' ', 'T').replace(':', '')}{SPOOL_SUFFIX}"
        for number, start_text in enumerate(start_texts, start=1)
    ]


def _write_periods(
    chunks: Sequence[InputChunk],
    settings: DataSettings,
    period_indices: Ints,
    history: History,
    directory: Path,
) -> None:
    """Append each row of `chunks` to the file in `directory` of its entry in `period_indices`."""
    file_names = dict(enumerate(period.file_name for period in history.periods))
    file_names[_BEFORE_START] = history.initial_file_name
    first_row = 0
    for chunk in chunks:
        for _, table in chunk.iter_batches(settings):
            batch_indices = period_indices[first_row : first_row + table.num_rows]
            first_row += table.num_rows
            # `history` has the reader's notes, which each period would otherwise repeat.
            metadata = dict(table.schema.metadata or {})
            metadata.pop(NOTES_KEY, None)
            table = table.replace_schema_metadata(metadata)
            for index in np.unique(batch_indices[batch_indices != _LEFT_OUT]):
                append_batch(directory / file_names[index], table.filter(batch_indices == index))
