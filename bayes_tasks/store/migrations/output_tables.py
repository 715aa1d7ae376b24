"""Predictions of format 1, which has no prediction log: they are read from the output tables."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from bayes_tasks.io.filesystem import location_exists
from bayes_tasks.store.ledger import FileEntry, FileRecord
from bayes_tasks.store.store import Store

# The apostrophe that a CSV output has before text that a spreadsheet would run as a formula.
_FORMULA_ESCAPE_PATTERN = r"^'([\t\r]|\s*[-=+@])"


def select_unlogged_scorings(scorings: Sequence[FileRecord]) -> set[FileRecord]:
    """Return those of `scorings` whose predictions exist only in their output table.

    An output that was written several times holds only the predictions of the last scoring.
    """
    last_by_output = {record.entry.output: record for record in scorings}
    return {record for record in last_by_output.values() if not record.entry.predictions}


def find_output_table(store: Store, entry: FileEntry) -> str | None:
    """Return the current path of the output of `entry`; None if it has been deleted."""
    paths = store.resolve_recorded_path(str(entry.output), entry.home)
    return next(filter(location_exists, reversed(paths)), None)


def restore_log_columns(table: pa.Table, path: str, id_columns: Sequence[str]) -> pa.Table:
    """Return `table`, read from the output at `path`, with the layout of the prediction log.

    That layout has unescaped `id_columns`, and only class probabilities after `prediction`.
    """
    if ".csv" in path.lower().rpartition("/")[2]:
        for name in id_columns:
            ids = table[name].cast(pa.string())
            unescaped_ids = pc.replace_substring_regex(ids, _FORMULA_ESCAPE_PATTERN, r"\1")
            table = table.set_column(table.column_names.index(name), name, unescaped_ids)
    names = table.column_names
    # An output has `prediction`, `probability`, the classes, `log_likelihood`, and then others.
    prediction_end = names.index("prediction") + 1
    class_end = names.index("log_likelihood", prediction_end)
    return table.select([*range(prediction_end), *range(prediction_end + 1, class_end)])
