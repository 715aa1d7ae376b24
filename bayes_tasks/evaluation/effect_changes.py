"""Find the effects that differ most between two models, by explaining the same rows with both."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Floats, Hashes
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.data.dataset import Partition
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.parsing.parsed_column import parse_table_labels
from bayes_tasks.parsing.read_settings import ReadSettings
from bayes_tasks.prediction.explanations.effect_summary import (
    MISSING_LEVEL_NAME,
    compute_class_contributions,
    select_explained_classes,
)
from bayes_tasks.prediction.explanations.levels import (
    Levels,
    average_by_level,
    group_rows,
    list_shown_variables,
)
from bayes_tasks.prediction.model import Model
from bayes_tasks.preprocessing.columns import SourceColumn

_MAX_RANGES = 10
_MAX_COLUMNS = 10
_MAX_LEVELS = 12
# A code of fewer distinct records or groups is never named, since it may identify a person.
_MIN_NAMED_GROUPS = 20
# A column whose contributions differ by less, in log odds, has not changed.
_MIN_CHANGE = 0.005


class LevelChange(StoredModel):
    """The `old` and `new` mean contribution in the `fraction` of rows that have one `value`."""

    value: str
    fraction: float
    old: float
    new: float

    @property
    def importance(self) -> float:
        """The level's part of the mean squared change."""
        return self.fraction * (self.new - self.old) ** 2


class EffectChange(StoredModel):
    """How a column's contribution to the log odds of the class `class_name` has changed.

    Attributes:
        size: The root mean square of the change in each row.
        feature: The column itself or the derived feature, such as its hour, that has `levels`.
        levels: Those that changed most, in their natural order if they have one. A text has none.
    """

    column: str
    class_name: str
    size: float
    feature: str
    levels: list[LevelChange]


@dataclass(frozen=True)
class _Sample:
    """The raw rows of `tables`, with their `groups`, as `model` encodes them in `partition`."""

    model: Model
    tables: Sequence[pa.Table]
    groups: Hashes
    partition: Partition

    def compute_contributions(self, class_names: list[str]) -> dict[str, Floats]:
        """Return each column's contributions, shape (len(class_names), row_count)."""
        class_indices = self.model.schema.target_column.encode_labels(class_names).tolist()
        columns = compute_class_contributions(self.model, self.partition, class_indices).columns
        return dict(zip(self.model.variables_by_column, columns.swapaxes(0, 1), strict=True))

    def iter_groupings(self, name: str, settings: ReadSettings) -> Iterator[tuple[str, Levels]]:
        """Yield each way to divide the rows by the column `name`, with the feature's name."""
        schema = self.model.schema
        for index in list_shown_variables(schema, self.model.variables_by_column[name]):
            levels = group_rows(schema, self.partition, index)
            if levels.order == "bins":
                levels = group_rows(schema, self.partition, index, _MAX_RANGES)
            yield schema.order[index], levels
        column = schema.input_columns[name]
        if isinstance(column, SourceColumn) and column.lexicon and column.data_type != "text":
            yield name, self._group_by_code(name, settings)

    def _group_by_code(self, name: str, settings: ReadSettings) -> Levels:
        """Return a level for each code. That of a code in too few groups has an empty name."""
        batches = []
        for table in self.tables:
            codes = pa.nulls(table.num_rows)
            if table_name := match_columns([name], table.column_names).get(name):
                codes = parse_table_labels(table, table_name, settings)
            batches.append(codes.cast(pa.string()))
        encoded = pa.concat_arrays(batches).dictionary_encode()
        indices = encoded.indices.fill_null(-1).to_numpy().astype(np.int64)
        pairs = np.unique(np.column_stack([indices + 1, self.groups.view(np.int64)]), axis=0)
        group_counts = np.bincount(pairs[:, 0], minlength=len(encoded.dictionary) + 1)[1:]
        names = [
            code if count >= _MIN_NAMED_GROUPS else ""
            for code, count in zip(encoded.dictionary.to_pylist(), group_counts, strict=True)
        ]
        return Levels(names, indices, "none")


def find_effect_changes(
    old: Model, new: Model, tables: Sequence[pa.Table], groups: Hashes, settings: ReadSettings
) -> list[EffectChange]:
    """Return the columns whose contributions in the raw `tables` changed most, in order.

    A column that one model lacks contributes zero to it.

    Args:
        groups: The group hash of each row.
    """
    class_names = [new.classes[index] for index in select_explained_classes(new)]
    class_names = [
        name for name in class_names if old.schema.target_column.encode_labels([name])[0] >= 0
    ]
    if not class_names:
        return []
    old_sample, new_sample = (
        _Sample(
            model, tables, groups, Partition.concatenate(list(map(model.schema.encode, tables)))
        )
        for model in (old, new)
    )
    new_contributions = new_sample.compute_contributions(class_names)
    new_names = match_columns(old.variables_by_column, new_contributions)
    old_contributions = {
        new_names.get(name, name): contributions
        for name, contributions in old_sample.compute_contributions(class_names).items()
    }
    weights = new_sample.partition.row_weights
    zeros = np.zeros((len(class_names), len(groups)))
    candidates = []
    for name in old_contributions | new_contributions:
        pair = np.array([old_contributions.get(name, zeros), new_contributions.get(name, zeros)])
        sizes = np.sqrt(np.average((pair[1] - pair[0]) ** 2, axis=1, weights=weights))
        class_index = int(sizes.argmax())
        if sizes[class_index] >= _MIN_CHANGE:
            candidates.append((sizes[class_index], name, class_index, pair[:, class_index]))
    candidates.sort(key=lambda candidate: -candidate[0])

    changes = []
    for size, name, class_index, pair in candidates[:_MAX_COLUMNS]:
        sample = new_sample if name in new_contributions else old_sample
        groupings = [
            (feature, _compare_levels(levels, pair, weights))
            for feature, levels in sample.iter_groupings(name, settings)
        ]
        feature, levels = max(
            groupings,
            key=lambda grouping: sum(level.importance for level in grouping[1]),
            default=(name, []),
        )
        changes.append(
            EffectChange(
                column=name,
                class_name=class_names[class_index],
                size=size,
                feature=feature,
                levels=levels,
            )
        )
    return changes


def _compare_levels(levels: Levels, contributions: Floats, weights: Floats) -> list[LevelChange]:
    """Average the old and new `contributions`, shape (2, row_count), over the named `levels`."""
    level_count = len(levels.names)
    fractions = np.bincount(levels.indices % (level_count + 1), weights, level_count + 1)
    fractions = fractions / weights.sum()
    old, new = (
        average_by_level(levels.indices, level_count, values, weights) for values in contributions
    )
    changes = [
        LevelChange(value=name, fraction=fractions[index], old=old[index], new=new[index])
        for index, name in enumerate([*levels.names, MISSING_LEVEL_NAME])
        if name and fractions[index] and (old[index] or new[index])
    ]
    largest = sorted(changes, key=lambda change: -change.importance)[:_MAX_LEVELS]
    if levels.order == "none":
        return largest
    return [change for change in changes if change in largest]
