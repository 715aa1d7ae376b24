"""The log of the lines that a reader skipped and the assumptions that it made, for the user."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from bayes_tasks.core.arrays import Ints

logger = logging.getLogger(__name__)

NOTES_KEY = b"bayes_tasks.notes"
_MAX_LISTED_RANGES = 50
_MAX_REPORTED_NOTES = 100


@dataclass
class ReadLog:
    """The skipped lines and the assumptions of one file.

    Attributes:
        skipped_lines: Arrays of 1-based line numbers, by the reason for skipping them.
        assumptions: One sentence for each detected option that the user may need to correct.
    """

    skipped_lines: dict[str, list[Ints]] = field(default_factory=lambda: defaultdict(list))
    assumptions: list[str] = field(default_factory=list)

    @property
    def line_numbers(self) -> Ints:
        """The 1-based numbers of all skipped lines, in no fixed order."""
        arrays = chain.from_iterable(self.skipped_lines.values())
        return np.concatenate([np.empty(0, np.int64), *arrays])

    def record_skipped_lines(self, line_numbers: ArrayLike, reason: str) -> None:
        """Record that the lines with these 1-based `line_numbers` were skipped for `reason`."""
        numbers = np.asarray(line_numbers, np.int64)
        if len(numbers):
            self.skipped_lines[reason].append(numbers)

    def format_notes(self, file_name: str) -> list[str]:
        """Return a note on all skipped lines and one per assumption, prefixed by `file_name`."""
        lines_by_reason = {
            reason: np.sort(np.concatenate(arrays)) for reason, arrays in self.skipped_lines.items()
        }
        reasons = sorted(lines_by_reason, key=lambda reason: lines_by_reason[reason][0])
        notes = list(self.assumptions)
        if reasons:
            groups = (f"{_format_ranges(lines_by_reason[reason])} ({reason})" for reason in reasons)
            notes.insert(0, f"left out {'; '.join(groups)}.")
        return [f"{file_name}: {note}" for note in notes]


def get_read_notes(table: pa.Table) -> list[str]:
    """Return the notes in the metadata of `table`. Only a file's last batch has any."""
    return list(json.loads((table.schema.metadata or {}).get(NOTES_KEY, "[]")))


def log_read_notes(notes: Iterable[str]) -> list[str]:
    """Log each of `notes` as a warning, and return them truncated to the length for a report."""
    all_notes = list(notes)
    for note in all_notes:
        logger.warning("%s", note)
    omitted_count = len(all_notes) - _MAX_REPORTED_NOTES
    if omitted_count <= 0:
        return all_notes
    summary = f"The log has {omitted_count:,} more notes on reading."
    return [*all_notes[:_MAX_REPORTED_NOTES], summary]


def _format_ranges(line_numbers: Ints) -> str:
    """Return sorted `line_numbers` as text such as `lines 1-3, 7`."""
    run_starts = np.flatnonzero(np.diff(line_numbers, prepend=-1) > 1)
    runs = np.split(line_numbers, run_starts[1 : _MAX_LISTED_RANGES + 1])
    ranges = ", ".join(
        f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs[:_MAX_LISTED_RANGES]
    )
    remainder = f" and {len(runs[-1]):,} more" if len(runs) > _MAX_LISTED_RANGES else ""
    noun = "lines" if len(line_numbers) > 1 else "line"
    return f"{noun} {ranges}{remainder}"
