"""The schema: a model's columns, and the encoding of any table by their names."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import ConfigDict

from bayes_tasks.core.arrays import MISSING, UNSEEN, Codes, Floats, Ints
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.data.dataset import Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.parsing import text
from bayes_tasks.parsing.arrow_arrays import map_columns
from bayes_tasks.parsing.column_names import match_columns, normalize_column_name, require_column
from bayes_tasks.parsing.money import convert_money_to_cents
from bayes_tasks.parsing.parsed_column import ParsingRules, parse_weights
from bayes_tasks.preprocessing.columns import (
    AnyColumn,
    CategoricalColumn,
    Column,
    Derivation,
    NumericColumn,
    SourceColumn,
    VariableColumn,
    WeightColumn,
)
from bayes_tasks.preprocessing.feature_extraction.feature_reader import (
    DerivedFeatureReader,
    OutOfFoldWeights,
)
from bayes_tasks.preprocessing.node_metadata import (
    INDICATOR_STATES,
    attach_encoding_metadata,
    build_columns_from_variables,
)
from bayes_tasks.preprocessing.schema_settings import SchemaSettings
from bayes_tasks.preprocessing.state_extension import (
    append_states,
    count_unseen_labels,
    validate_state_count,
)

_NO_FEATURES_NOTE = (
    "No column could be used as a feature. To use one that was left out, see `types`."
)


class Schema(StoredModel):
    """The role and the encoding of every input column.

    Attributes:
        order: The variable names by index: features, missing indicators and the target.
        positive: The positive class, if the user named one.
        notes: Sentences for the training report.
    """

    model_config = ConfigDict(frozen=True)

    columns: tuple[AnyColumn, ...]
    order: tuple[str, ...]
    positive: str | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def from_variables(
        cls,
        variables: Sequence[Variable],
        target: int | str | None = None,
        settings: SchemaSettings | None = None,
    ) -> Self:
        """Return the schema of an imported network, in which interval states bin raw numbers.

        Args:
            target: The index or the name of the target among `variables`.
            settings: A node to which they give a role such as `exclude` is never observed.
        """
        settings = settings or SchemaSettings()
        names = tuple(variable.name for variable in variables)
        columns = build_columns_from_variables(variables, settings)
        # A column under `keep` that has a node is still read: the network's author included it.
        hiding_roles = settings.roles.keys() - {"target", "keep"}
        hidden_names = [name for role in hiding_roles for name in settings.roles[role]]
        for name in match_columns(hidden_names, columns).values():
            if columns[name].role != "time":
                decision = "A node that is never read."
                columns[name] = columns[name].copy_with(is_hidden=True, decision=decision)

        if isinstance(target, str):
            target = names.index(require_column(target, "target", names, "The network"))
        positive = None
        target_column = None if target is None else columns.get(names[target])
        if isinstance(target_column, VariableColumn):
            aliases = target_column.aliases | {
                label: target_column.get_class_code(class_name, "data.classes")
                for label, class_name in settings.classes.items()
            }
            target_column = target_column.copy_with(role="target", aliases=aliases)
            columns[target_column.name] = target_column
            positive = target_column.resolve_positive_class(settings)

        weight_columns = [
            WeightColumn(name=name, rules=ParsingRules.from_settings(settings, name))
            for name in settings.roles["weight"]
        ]
        return cls(columns=(*weight_columns, *columns.values()), order=names, positive=positive)

    @classmethod
    def from_columns(
        cls, columns: Sequence[Column], positive: str | None, notes: Sequence[str]
    ) -> Self:
        """Return a schema with the features sorted by name, then the indicators, then the target.

        The variable order therefore does not depend on the order of `columns`.
        """
        sorted_columns = sorted(
            columns, key=lambda column: (normalize_column_name(column.name), column.name)
        )
        order = [
            name
            for column in sorted_columns
            if column.role != "target"
            for name in column.variable_names
        ]
        order += [column.indicator for column in sorted_columns if column.indicator]
        notes = [note for note in notes if note != _NO_FEATURES_NOTE]
        if not order:
            notes.append(_NO_FEATURES_NOTE)
        order += [column.name for column in columns if column.role == "target"]
        return cls(
            columns=tuple(columns), order=tuple(order), positive=positive, notes=tuple(notes)
        )

    @cached_property
    def variable_columns(self) -> tuple[Column, ...]:
        """The column or derived feature of each variable; for an indicator, the column it marks."""
        by_name: dict[str, Column] = {column.name: column for column in self.columns}
        for column in self.columns:
            by_name |= {feature.name: feature for feature in column.get_derived_features()}
        by_name |= {column.indicator: column for column in self.columns if column.indicator}
        return tuple(by_name[name] for name in self.order)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(
            Variable(name, INDICATOR_STATES)
            if index in self.indicator_indices
            else self.get_variable_column(index).variable
            for index, name in enumerate(self.order)
        )

    @property
    def export_variables(self) -> tuple[Variable, ...]:
        """The variables with metadata, from which `from_variables` builds an equivalent schema."""
        columns = (self.input_columns[column.input_name] for column in self.variable_columns)
        return tuple(map(attach_encoding_metadata, self.variables, columns, strict=True))

    @cached_property
    def indicator_indices(self) -> set[int]:
        """The indices of the variables that are missing indicators."""
        columns = enumerate(self.variable_columns)
        return {index for index, column in columns if column.name != self.order[index]}

    @cached_property
    def derivations(self) -> dict[int, Derivation]:
        """The derivation of each derived feature, by variable index."""
        return {
            index: column.derivation
            for index, column in enumerate(self.variable_columns)
            if isinstance(column, VariableColumn) and column.derivation
        }

    @cached_property
    def score_indices(self) -> set[int]:
        """The indices of the derived features that are a lexicon's score for a class."""
        derivations = self.derivations.items()
        return {index for index, derivation in derivations if derivation.class_code is not None}

    @cached_property
    def numeric_columns(self) -> dict[int, NumericColumn]:
        """The column or derived feature of each binned or Gaussian variable, by variable index."""
        return {
            index: column
            for index, column in enumerate(self.variable_columns)
            if isinstance(column, NumericColumn) and index not in self.indicator_indices
        }

    @cached_property
    def input_columns(self) -> dict[str, Column]:
        """The columns that `encode` reads for its variables, the target included, by name."""
        by_name = {column.name: column for column in self.columns}
        inputs: dict[str, Column] = {
            column.input_name: by_name[column.input_name] for column in self.variable_columns
        }
        for derivation in self.derivations.values():
            if start_column := derivation.start_column:
                inputs.setdefault(start_column.name, start_column)
        for column in list(inputs.values()):
            if isinstance(column, SourceColumn) and column.time_column:
                inputs.setdefault(column.time_column.name, column.time_column)
        return inputs

    @cached_property
    def non_variable_inputs(self) -> set[str]:
        """The names of the input columns that are not variables themselves."""
        return {name for name, column in self.input_columns.items() if not column.is_variable}

    @cached_property
    def target(self) -> int | None:
        """The variable index of the target, if there is one."""
        roles = [column.role for column in self.variable_columns]
        return roles.index("target") if "target" in roles else None

    @property
    def target_column(self) -> VariableColumn:
        assert self.target is not None
        return self.get_variable_column(self.target)

    @cached_property
    def weight_column(self) -> WeightColumn | None:
        return next((column for column in self.columns if isinstance(column, WeightColumn)), None)

    def get_variable_column(self, index: int) -> VariableColumn:
        """Return the column or derived feature of variable `index`, which is not an indicator."""
        column = self.variable_columns[index]
        assert isinstance(column, VariableColumn)
        return column

    def find_absent_columns(self, names: Iterable[str]) -> list[str]:
        """Return the names of the feature columns that match none of `names`."""
        matches = match_columns(self.input_columns, names)
        return [
            name
            for name, column in self.input_columns.items()
            if name not in matches and column.role != "target" and not column.is_hidden
        ]

    def encode(self, table: pa.Table, out_of_fold: OutOfFoldWeights | None = None) -> Partition:
        """Return the codes of `table`. Absent columns are unobserved; extra columns are ignored.

        Args:
            out_of_fold: For training rows, the token weights to use in place of the lexicons'.
        """
        row_count = table.num_rows
        table_names = match_columns(self.input_columns, table.column_names)
        cents_names = [
            table_name
            for name, table_name in table_names.items()
            if self.input_columns[name].rules.money_in_cents
        ]
        table = convert_money_to_cents(table, cents_names)
        index_by_name = {name: index for index, name in enumerate(self.order)}
        codes = np.empty((len(self.order), row_count), np.int16)
        numeric_values: dict[int, Floats] = {}
        reader = DerivedFeatureReader(table, table_names, out_of_fold)

        def encode_column(column: Column) -> None:
            index = index_by_name[column.name] if column.is_variable else None
            column_codes = np.empty(row_count, np.int16) if index is None else codes[index]
            is_observed = column.name in table_names and not column.is_hidden
            numbers = None
            if not is_observed:
                column_codes[:] = MISSING
                if isinstance(column, NumericColumn):
                    numbers = np.full(row_count, np.nan)
            elif isinstance(column, VariableColumn):
                values = column.get_values(table, table_names[column.name])
                numbers = column.encode(values, out=column_codes)
            else:
                column_codes[:] = np.where(reader.get_missing_mask(column), MISSING, 0)
            if index is not None and numbers is not None:
                numeric_values[index] = numbers

            if column.indicator:
                indicator_codes = np.where(column_codes == UNSEEN, MISSING, column_codes == MISSING)
                codes[index_by_name[column.indicator]] = indicator_codes if is_observed else MISSING
            if isinstance(column, SourceColumn):
                for feature in reader.encode_features(column):
                    codes[index_by_name[feature.name]] = feature.codes
                    if feature.numbers is not None:
                        numeric_values[index_by_name[feature.name]] = feature.numbers

        map_columns(encode_column, list(self.input_columns.values()), row_count)
        # Threads insert in any order.
        sorted_values = {index: numeric_values[index] for index in sorted(numeric_values)}
        return Partition(codes, sorted_values, self._read_weights(table))

    def decode_values(self, index: int, codes: Codes | Ints) -> pa.Array:
        """Return the representative value of variable `index` for each code; null if negative."""
        if index in self.indicator_indices:
            state_values = text.to_string_array(INDICATOR_STATES)
        else:
            state_values = self.get_variable_column(index).state_values
        return state_values.take(pa.array(codes, mask=codes < 0))

    def replace_columns(self, replacements: Mapping[str, Column]) -> Self:
        """Return a copy in which `replacements` take the place of the variables of those names."""
        columns = []
        for original in self.columns:
            column = replacements.get(original.name, original) if original.is_variable else original
            if features := column.get_derived_features():
                new_features = [replacements.get(feature.name, feature) for feature in features]
                column = column.copy_with(derived_features=tuple(new_features))
            columns.append(column)
        return type(self)(
            columns=tuple(columns), order=self.order, positive=self.positive, notes=self.notes
        )

    def extend_states(
        self,
        tables: Iterable[pa.Table],
        min_rows: int = 1,
        public_labels: Mapping[str, set[str]] | None = None,
    ) -> Self:
        """Return a copy with the new states in `tables` appended, so that old codes stay valid.

        A feature's new labels with fewer than `min_rows` rows are pooled, and so are all but
        its `public_labels`, if it has that entry.
        """
        categories = {
            name: column
            for name, column in self.input_columns.items()
            if isinstance(column, CategoricalColumn) and column.is_variable and not column.is_hidden
        }
        unseen_counts: dict[str, Counter[str]] = {name: Counter() for name in categories}
        for table in tables:
            for name, table_name in match_columns(categories, table.column_names).items():
                column = categories[name]
                values = column.get_values(table, table_name)
                unseen_counts[name] += count_unseen_labels(column, values)
                validate_state_count(column, len(unseen_counts[name]))
        extended_columns = {
            name: append_states(categories[name], counts, min_rows, (public_labels or {}).get(name))
            for name, counts in unseen_counts.items()
            if counts
        }
        return self.replace_columns(extended_columns)

    def _read_weights(self, table: pa.Table) -> Floats | None:
        """Return the row weights in units of one record; None if `table` has no weight column."""
        column = self.weight_column
        if column is None:
            return None
        name = match_columns([column.name], table.column_names).get(column.name)
        if name is None:
            return None
        return parse_weights(column.get_values(table, name)) / column.unit
