"""Detection of records that a model was trained on and that have returned with another label."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bayes_tasks.ingestion.ingested_data import RowLog
from bayes_tasks.ingestion.splits import LABELED_SPLITS, is_in_sorted

_MAX_SAMPLE_ROWS = 200_000
# Only this many of the most frequent classes are tried as a row's previous label.
_MAX_CLASSES = 30
_MIN_CHANGED_ROWS = 10


@dataclass(frozen=True)
class LabelChanges:
    """Counts in a sample of the records that two row logs have in common.

    Attributes:
        max_changed_fraction: The largest fraction of one class's records that changed to another
            class, among the classes with at least `_MIN_CHANGED_ROWS` changes.
    """

    matched_count: int
    changed_count: int
    max_changed_fraction: float


def find_label_changes(previous_log: RowLog, current_log: RowLog, has_groups: bool) -> LabelChanges:
    """Return how many rows of `current_log` are in `previous_log` with a different label.

    A row's hash is a sum over its values, so the hash with any other label can be computed from it.

    Args:
        has_groups: Whether the content hashes include the hash of an id or a group.
    """
    row_count = sum(len(block) for block in current_log.iter_blocks(LABELED_SPLITS))
    step = 1 + row_count // _MAX_SAMPLE_ROWS
    blocks = current_log.iter_blocks(LABELED_SPLITS)
    sample = pa.Table.from_batches(block[::step] for block in blocks)
    content_hashes = sample["content"].to_numpy()
    group_hashes = sample["group"].to_numpy()
    label_hashes = sample["label"].cast(pa.uint64()).to_numpy()
    # These terms undo the mixing of the group into the content hash in `build_row_index`.
    has_id = has_groups & (group_hashes != content_hashes)
    group_terms = np.where(has_id, group_hashes << np.uint64(1), np.uint64(0))

    # The arrays below have the shape (classes, rows).
    class_hashes, class_counts = np.unique(label_hashes, return_counts=True)
    class_hashes = class_hashes[np.argsort(-class_counts)[:_MAX_CLASSES], None]
    relabeled_hashes = ((content_hashes ^ group_terms) - label_hashes + class_hashes) ^ group_terms
    distinct_hashes = np.unique(relabeled_hashes)
    in_previous = is_in_sorted(previous_log.find_present_hashes(distinct_hashes), relabeled_hashes)
    in_current = is_in_sorted(current_log.find_present_hashes(distinct_hashes), relabeled_hashes)
    is_unchanged = in_previous & (label_hashes == class_hashes)
    # If the previous row is still present, this row is another record with the same values.
    is_changed = in_previous & ~in_current & ~is_unchanged.any(axis=0)
    is_matched = is_unchanged | is_changed

    changed_counts = is_changed.sum(axis=1)
    changed_fractions = changed_counts / np.maximum(is_matched.sum(axis=1), 1)
    max_fraction = changed_fractions[changed_counts >= _MIN_CHANGED_ROWS].max(initial=0)
    return LabelChanges(
        matched_count=int(is_matched.any(axis=0).sum()),
        changed_count=int(is_changed.any(axis=0).sum()),
        max_changed_fraction=float(max_fraction),
    )
