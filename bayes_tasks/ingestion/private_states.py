"""The pass that finds the states that too few groups have for a model to store their text."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from bayes_tasks.core.parallel import distributed_imap
from bayes_tasks.ingestion.splits import LABELED_SPLITS, is_in_splits
from bayes_tasks.ingestion.stages import AssignedChunk
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.preprocessing.columns import CategoricalColumn
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.states import MAX_RARE_FRACTION, POOLED_STATE

# So few groups are sites or regions, and not people.
_MIN_PERSONAL_GROUPS = 20

# For each column that has a private state, the labels of the other states. Listing the private ones
# would not do: pooling them admits further states, which `max_states` had left out of the count.
type PublicLabels = dict[str, set[str]]


def find_public_labels(chunks: Sequence[AssignedChunk], schemas: Sequence[Schema]) -> PublicLabels:
    """Return the labels of the states of `schemas` that are not rare if groups are counted.

    A surname is frequent among the rows of one customer. The data is read only if groups repeat.
    """
    min_rows = chunks[0].settings.min_state_rows
    columns = [
        column
        for schema in schemas
        for column in schema.columns
        if isinstance(column, CategoricalColumn)
        and column.role == "feature"
        and not column.is_count
    ]
    group_arrays = [
        chunk.groups[is_in_splits(chunk.splits, LABELED_SPLITS)]
        for chunk in chunks
        if chunk.groups is not None
    ]
    if not (columns and group_arrays) or min_rows < 2:
        return {}
    group_count = len(np.unique(np.concatenate(group_arrays)))
    if not _MIN_PERSONAL_GROUPS <= group_count < sum(map(len, group_arrays)):
        return {}

    min_groups = int(np.clip(np.ceil(MAX_RARE_FRACTION * group_count), 2, min_rows))
    chunk_pairs = list(distributed_imap(partial(_sample_pairs, columns, min_groups), chunks))
    public_labels: PublicLabels = {}
    restricted_names = set()
    for column, pair_tables in zip(columns, zip(*chunk_pairs, strict=True), strict=True):
        codes = _limit_pairs(pair_tables, min_groups)["code"].to_numpy()
        is_private = np.bincount(codes, minlength=len(column.states)) < min_groups
        code_by_label = {state: code for code, state in enumerate(column.states)} | column.aliases
        labels = {label for label, code in code_by_label.items() if not is_private[code]}
        public_labels.setdefault(column.name, set()).update(labels)
        if code_by_label.keys() - labels - {POOLED_STATE}:
            restricted_names.add(column.name)
    return {name: public_labels[name] for name in restricted_names}


def _sample_pairs(
    columns: Sequence[CategoricalColumn], max_groups: int, chunk: AssignedChunk
) -> list[pa.Table]:
    """Return for each of `columns` the result of `_limit_pairs` on the labelled rows of `chunk`."""
    assert chunk.groups is not None
    no_pairs = pa.table({"code": np.empty(0, np.int16), "group": np.empty(0, np.uint64)})
    pairs = [no_pairs] * len(columns)
    for _, table, rows in chunk.iter_batches():
        is_labeled = is_in_splits(chunk.splits[rows], LABELED_SPLITS)
        table_names = match_columns([column.name for column in columns], table.column_names)
        codes = np.empty(table.num_rows, np.int16)
        for index, column in enumerate(columns):
            if column.name not in table_names:
                continue
            column.encode(column.get_values(table, table_names[column.name]), out=codes)
            is_counted = is_labeled & (codes >= 0)
            new_pairs = pa.table({"code": codes, "group": chunk.groups[rows]}).filter(is_counted)
            pairs[index] = _limit_pairs([pairs[index], new_pairs], max_groups)
    return pairs


def _limit_pairs(tables: Sequence[pa.Table], max_groups: int) -> pa.Table:
    """Return the distinct pairs of `code` and `group` in `tables`; `max_groups` for each code."""
    pairs = pa.concat_tables(tables).group_by(["code", "group"]).aggregate([]).sort_by("code")
    codes = pairs["code"].to_numpy()
    return pairs.filter(np.arange(len(codes)) - np.searchsorted(codes, codes) < max_groups)
