"""Schema inference: each column's role, type and states or bins, decided from a profile."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

import numpy as np

from bayes_tasks.core.arrays import Ints
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.parsing.column_names import match_columns, normalize_column_name, require_column
from bayes_tasks.parsing.parsed_column import ParsingRules
from bayes_tasks.preprocessing import type_inference
from bayes_tasks.preprocessing.binning import MAX_BUCKETS
from bayes_tasks.preprocessing.categorical_inference import (
    infer_categorical_column,
    infer_target_column,
)
from bayes_tasks.preprocessing.column_profile import ColumnProfile
from bayes_tasks.preprocessing.columns import (
    CategoricalColumn,
    Column,
    DateColumn,
    IgnoredColumn,
    NumericColumn,
    WeightColumn,
)
from bayes_tasks.preprocessing.date_inference import (
    add_zero_dates,
    infer_binned_date_column,
    infer_unambiguous_format,
)
from bayes_tasks.preprocessing.node_metadata import INDICATOR_SUFFIX
from bayes_tasks.preprocessing.numeric_inference import infer_numeric_column
from bayes_tasks.preprocessing.profiler import TableProfile
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.schema_settings import DeclaredType, SchemaSettings
from bayes_tasks.preprocessing.states import count_labels, is_associated_with_class
from bayes_tasks.preprocessing.type_inference import (
    MAX_CATEGORICAL_INTEGERS,
    MAX_DECLARED_CATEGORICAL_INTEGERS,
    ClassHeterogeneity,
    InferredType,
)
from bayes_tasks.preprocessing.unused_columns import UNUSED_REASONS, build_unused_column

_ROLE_DECISIONS = {
    "keep": "Copied to the output; not a feature. To learn from it too, name it in `types`.",
    "time": "The time of each row; not a feature.",
    "id": "The id; not a feature.",
    "group": "Keeps related rows together; not a feature.",
    "exclude": "Excluded by the settings.",
}
# The `difflib` ratio from which a name under `exclude` is taken for a misspelled column name.
_MIN_MISSPELLING_SIMILARITY = 0.85


def infer_schema(
    profile: TableProfile,
    settings: SchemaSettings,
    class_profile: TableProfile | None = None,
    *,
    keep_all_columns: bool = False,
) -> Schema:
    """Return the schema for the rows that `profile` summarises. Every schema is inferred here.

    Args:
        class_profile: The profile of all rows, from which the classes and the weight unit are
            taken, if `profile` covers only some rows.
        keep_all_columns: Whether to make a variable of every column without a role, with no
            pooling and no missing indicators.
    """
    if not profile.row_count:
        raise InputError("The data has no rows. Check the source, and `skip_lines` if it is set.")
    for name in settings.missing_in:
        require_column(name, "missing_in", profile.column_names)
    inference = _ColumnInference(profile, settings, class_profile or profile, keep_all_columns)
    columns = [inference.infer_column(name) for name in profile.column_names]
    target_column = inference.target_column
    positive = target_column.resolve_positive_class(settings) if target_column else None
    return Schema.from_columns(columns, positive, list(_format_notes(profile, settings, columns)))


def add_missing_indicator[C: Column](column: C, used_names: Collection[str]) -> C:
    """Return `column` with a missing indicator whose name is not in `used_names`."""
    name = column.name + INDICATOR_SUFFIX
    while name in used_names:
        name += "_"
    decision = column.decision
    if column.data_type == "constant":
        decision = "A checkbox: one value or none."
    decision += (
        f" Its missing values ({column.missing_rate:.1%}) predict the target, "
        f"and {name!r} records them."
    )
    return column.copy_with(indicator=name, decision=decision)


def _format_notes(
    profile: TableProfile, settings: SchemaSettings, columns: Sequence[Column]
) -> Iterator[str]:
    """Yield notes on excluded columns that are absent, and on approximate bin edges."""
    excluded_matches = match_columns(settings.exclude, profile.column_names)
    if absent_names := [name for name in settings.exclude if name not in excluded_matches]:
        yield f"`exclude` names {format_items(absent_names)}, which the data does not have."

    names_with_given_edges = match_columns(settings.cuts, profile.column_names).values()
    approximated_names = [
        column.name
        for column in columns
        if isinstance(column, NumericColumn)
        and column.bin_edges
        and column.name not in names_with_given_edges
        and profile.columns[column.name].buckets.is_lossy
    ]
    if approximated_names:
        yield (
            f"The cut points of {format_items(approximated_names)} come from all training rows, "
            f"but were chosen among the edges of at most {MAX_BUCKETS:,} narrow ranges."
        )


@dataclass(frozen=True)
class _ColumnInference:
    """The arguments of `infer_schema`, with the settings resolved to the table's column names."""

    profile: TableProfile
    settings: SchemaSettings
    class_profile: TableProfile
    keep_all_columns: bool

    @cached_property
    def roles(self) -> dict[str, str]:
        """The role of each column that the settings give one."""
        table_names = self.profile.column_names
        roles: dict[str, str] = {}
        for role, names in self.settings.roles.items():
            if role == "exclude":
                names = [name for name in names if _resembles_column(name, table_names, roles)]
            elif role == "keep":
                # The files to be scored may have columns that the training data lacks.
                names = list(match_columns(names, table_names))
            for name in names:
                roles.setdefault(self._resolve_name(name, role), role)
        return roles

    @cached_property
    def declared_types(self) -> dict[str, DeclaredType]:
        types = self.settings.types.items()
        resolved_types = {self._resolve_name(name, "types"): value for name, value in types}
        return {**dict.fromkeys(self.given_edges, "number"), **resolved_types}

    @cached_property
    def given_edges(self) -> dict[str, list[float]]:
        cuts = self.settings.cuts.items()
        return {self._resolve_name(name, "cuts"): edges for name, edges in cuts}

    @cached_property
    def case_sensitive_names(self) -> set[str]:
        return {self._resolve_name(name, "case_sensitive") for name in self.settings.case_sensitive}

    @cached_property
    def target_column(self) -> CategoricalColumn | None:
        if not self.settings.target:
            return None
        name = self._resolve_name(self.settings.target, "target")
        profile_name = require_column(name, "target", self.class_profile.column_names)
        return infer_target_column(
            name,
            self.class_profile.columns[profile_name],
            self.settings,
            declared_order=self.profile.declared_categories.get(name, ()),
            case_sensitive=name in self.case_sensitive_names,
            validate=not self.keep_all_columns,
        )

    @cached_property
    def class_indices(self) -> Ints:
        """For each class column of the profile's counts, its class code plus 1; 0 for no class."""
        if self.target_column is None:
            return np.zeros(1, np.int64)
        codes = self.target_column.encode_labels(self.profile.class_labels)
        return np.append(0, np.maximum(codes + 1, 0))

    @cached_property
    def weight_unit(self) -> float:
        return self.class_profile.weight_profile.infer_unit(self.settings.weights_are)

    def infer_column(self, name: str) -> Column:
        """Return the schema's column for the table column `name`."""
        role = self.roles.get(name)
        rules = ParsingRules.from_settings(self.settings, name)
        if role is None:
            return self._infer_feature(name, rules)
        if role == "target" and self.target_column:
            return self.target_column
        if role == "weight":
            unit = self.weight_unit
            scaling = "taken as counts" if unit == 1 else f"divided by their mean, {unit:.4g}"
            decision = f"The row weights, {scaling}. To change that, see `weights_are`."
            return WeightColumn(name=name, rules=rules, decision=decision, unit=unit)
        return IgnoredColumn(name=name, role=role, rules=rules, decision=_ROLE_DECISIONS[role])

    def _resolve_name(self, name: str, setting: str) -> str:
        return require_column(name, setting, self.profile.column_names)

    def _infer_feature(self, name: str, rules: ParsingRules) -> Column:
        """Return the column for `name`, which has no role: a feature, or an unused column."""
        profile = type_inference.resolve_na_strings(self._get_profile_by_class(name), rules)
        inferred_type = self._infer_type(name, profile)
        is_required = name in self.declared_types or self.keep_all_columns
        column: Column
        if inferred_type == "date":
            rules = add_zero_dates(rules, profile, has_days=is_required)
        if inferred_type == "date" and is_required:
            profile = type_inference.mark_numeric_missing_tokens(profile)
            profile = type_inference.mark_missing_tokens(profile, rules.missing)
            column = infer_binned_date_column(name, profile, rules, self.settings)
        elif inferred_type in ("number", "gaussian"):
            profile = type_inference.mark_numeric_missing_tokens(profile)
            column = infer_numeric_column(
                name, inferred_type, profile, self.settings, self.given_edges.get(name)
            )
        elif inferred_type in ("category", "code"):
            column = infer_categorical_column(
                name,
                profile,
                self.settings,
                declared_order=self.profile.declared_categories.get(name),
                case_sensitive=name in self.case_sensitive_names,
                is_required=is_required,
                pool_rare_states=not self.keep_all_columns,
                public_labels=self.profile.public_labels.get(name),
            )
        else:
            column = build_unused_column(name, inferred_type)
        if isinstance(column, DateColumn) and not self.settings.target:
            date_format = infer_unambiguous_format(profile, rules, self.settings)
            column = column.copy_with(date_format=date_format)
        return self._add_missing_statistics(column.copy_with(rules=rules), profile)

    def _get_profile_by_class(self, name: str) -> ColumnProfile:
        """Return the profile of column `name`, with its counts by class code instead of label."""
        class_count = len(self.target_column.states) if self.target_column else 0
        # Weights that are fractions rather than counts would make every state look rare.
        weights = self.class_profile.weight_profile
        scale = max(1 / self.weight_unit, weights.row_count / (weights.total_weight or 1))
        return self.profile.columns[name].remap_classes(self.class_indices, class_count + 1, scale)

    def _infer_type(self, name: str, profile: ColumnProfile) -> InferredType:
        """Return the type of column `name`: the declared one, or else the one of its `profile`."""
        is_declared = name in self.declared_types
        inferred_type: InferredType
        if is_declared:
            inferred_type = self.declared_types[name] if profile.non_missing_count else "empty"
        else:
            max_integers = MAX_CATEGORICAL_INTEGERS
            if self.keep_all_columns or name in self.profile.declared_categories:
                max_integers = MAX_DECLARED_CATEGORICAL_INTEGERS
            inferred_type = type_inference.infer_column_type(
                name, profile, max_integers, self.settings.date_format
            )
        if self.keep_all_columns and inferred_type in ("empty", "nested"):
            reason = UNUSED_REASONS[inferred_type]
            raise InputError(f"Column {name!r} has no states: {reason}. Drop it.")
        if is_declared:
            return inferred_type

        if self.keep_all_columns:
            is_mostly_numeric = len(profile.buckets) > len(profile.strings)
            has_integer_values = inferred_type in ("identifier", "date") and is_mostly_numeric
            if inferred_type != "number" and not has_integer_values:
                return "category"
        elif inferred_type != "number":
            return inferred_type
        elif self._has_nominal_integers(profile):
            return "category"
        return "gaussian" if self.settings.binning == "gaussian" else "number"

    def _has_nominal_integers(self, profile: ColumnProfile) -> bool:
        if len(profile.buckets) > self.settings.max_states:
            return False
        return ClassHeterogeneity.from_profile(profile).is_nominal

    def _add_missing_statistics(self, column: Column, profile: ColumnProfile) -> Column:
        """Return `column` with its missing rate, and an indicator if missing values predict."""
        missing_counts = profile.missing_counts
        present_counts = profile.present_counts
        if not missing_counts.any():
            return column.copy_with(missing_rate=0.0)
        missing_rate = missing_counts.sum() / (missing_counts.sum() + present_counts.sum())
        column = column.copy_with(missing_rate=float(missing_rate))

        # A checkbox is constant where it is present, so only its indicator can be informative.
        is_constant = column.data_type == "constant"
        is_eligible = column.role == "feature" or is_constant
        if self.keep_all_columns or not (self.settings.indicators and is_eligible):
            return column
        if not is_associated_with_class(np.array([missing_counts[1:], present_counts[1:]])):
            return column
        if is_constant:
            # The indicator is computed from the column's codes.
            column = column.copy_with(states=tuple(count_labels(profile)))
        return add_missing_indicator(column, self.profile.column_names)


def _resembles_column(name: str, table_names: Sequence[str], roles: Mapping[str, str]) -> bool:
    """Return whether the excluded `name` matches or nearly matches a column without a role.

    An excluded column need not exist, but a misspelled one would let a leak into the model.
    """
    if match_columns([name], table_names):
        return True
    feature_keys = [normalize_column_name(other) for other in table_names if other not in roles]
    key = normalize_column_name(name)
    return bool(get_close_matches(key, feature_keys, cutoff=_MIN_MISSPELLING_SIMILARITY))
