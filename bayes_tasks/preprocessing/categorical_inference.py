"""The states of a categorical feature and the classes of the target, inferred from a profile."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.io.limits import MAX_STATES
from bayes_tasks.parsing.numbers import parse_numbers
from bayes_tasks.parsing.parsed_column import ParsingRules
from bayes_tasks.preprocessing import type_inference
from bayes_tasks.preprocessing.column_profile import ColumnProfile
from bayes_tasks.preprocessing.columns import CategoricalColumn, Column
from bayes_tasks.preprocessing.schema_settings import SchemaSettings
from bayes_tasks.preprocessing.states import (
    POOLED_STATE,
    State,
    count_labels,
    has_textual_numbers,
    merge_label_variants,
    separate_rare_states,
    sort_states,
)
from bayes_tasks.preprocessing.unused_columns import build_unused_column

# A target with more classes than this is rejected if nearly every row has a class of its own, or
# if most labels are fractional numbers.
_MAX_UNCHECKED_CLASSES = 20
_MAX_CLASSES_PER_ROW = 0.9


def infer_categorical_column(
    name: str,
    profile: ColumnProfile,
    settings: SchemaSettings,
    *,
    declared_order: Sequence[str] | None,
    case_sensitive: bool,
    is_required: bool,
    pool_rare_states: bool,
    public_labels: Collection[str] | None,
) -> Column:
    """Return the categorical feature that `profile` describes, or an unused column.

    Args:
        declared_order: The categories of a pandas categorical; None for any other column.
        is_required: Whether it is a feature even with fewer than two states.
        pool_rare_states: Whether `settings.min_state_rows` and `settings.max_states` apply.
        public_labels: If given, any other label is pooled, however many rows it has.
    """
    states = merge_label_variants(count_labels(profile), case_sensitive)
    # The rate of unseen labels in new rows is that of labels that occur once (Good, 1953).
    singleton_rows = sum(state.row_count for state in states if state.row_count <= 1)
    rare_states: list[State] = []
    if pool_rare_states:
        states, rare_states = separate_rare_states(
            states, settings.min_state_rows, settings.max_states, public_labels
        )
    elif profile.is_truncated or len(states) > MAX_STATES:
        raise InputError(
            f"Column {name!r} has over {MAX_STATES:,} different values, which is the "
            "limit on states. Drop it, or group its values."
        )
    state_count = len(states) + bool(rare_states)
    if state_count < 2 and not is_required:
        return build_unused_column(name, "identifier" if rare_states else "constant")

    states = sort_states(states, declared_order or ())
    column = _build_column(name, states, profile)
    is_declared = is_required or declared_order is not None
    if not is_declared and len(states) > 1 and type_inference.is_count_column(profile):
        decision = f"A count with {len(states)} states. Any other number takes the next lower."
        return column.copy_with(is_count=True, decision=decision)

    decision = f"A category with {state_count} states.{_describe_merged_labels(states)}"
    if rare_states:
        column = column.with_pooled_values(label for state in rare_states for label in state.labels)
        decision += _describe_pooling(len(rare_states), profile.is_truncated)
    if rare_states and profile.is_truncated:
        return column.copy_with(decision=decision, catch_all_code=len(states))
    row_count = profile.missing_counts.sum() + profile.present_counts.sum()
    return column.copy_with(decision=decision, unseen_rate=singleton_rows / (row_count or 1))


def infer_target_column(
    name: str,
    profile: ColumnProfile,
    settings: SchemaSettings,
    *,
    declared_order: Sequence[str],
    case_sensitive: bool,
    validate: bool,
) -> CategoricalColumn:
    """Return the target column, in which no class is pooled and `settings.classes` is applied.

    Args:
        validate: Whether to reject a target that cannot be classified.
    """
    rules = ParsingRules.from_settings(settings, name)
    profile = type_inference.resolve_na_strings(profile, rules)
    # With counts by class, the target would distinguish every two variants of its own labels.
    label_counts = {
        label: counts.sum(keepdims=True) for label, counts in count_labels(profile).items()
    }
    classes = merge_label_variants(label_counts, case_sensitive)
    if settings.classes:
        classes = _rename_classes(classes, settings.classes)
    classes = sort_states(classes, declared_order)
    if validate:
        _validate_classes(name, classes, profile)
    class_names = format_items(state.name for state in classes)
    decision = f"The target, with {len(classes)} classes: {class_names}."
    decision += _describe_merged_labels(classes)
    column = _build_column(name, classes, profile)
    return column.copy_with(role="target", rules=rules, decision=decision)


def _build_column(name: str, states: Sequence[State], profile: ColumnProfile) -> CategoricalColumn:
    state_names = tuple(state.name for state in states)
    aliases = {
        label: code
        for code, state in enumerate(states)
        for label in state.labels
        if label != state.name
    }
    has_renamed_class = any(state.name not in state.labels for state in states)
    if has_renamed_class:
        profile = replace(profile, arrow_types=frozenset([pa.string()]))
    return CategoricalColumn(
        name=name,
        states=state_names,
        aliases=aliases,
        has_textual_numbers=has_textual_numbers(profile),
        value_type=type_inference.infer_value_type(profile, state_names),
    )


def _describe_merged_labels(states: Sequence[State]) -> str:
    merged_count = sum(len(state.labels) - 1 for state in states)
    return f" {merged_count:,} other spellings were merged into them." if merged_count else ""


def _describe_pooling(rare_count: int, is_lower_bound: bool) -> str:
    if rare_count == 1:
        return f" One rare value is pooled as {POOLED_STATE}."
    prefix = "Over " if is_lower_bound else ""
    return f" {prefix}{rare_count:,} rare values are pooled as {POOLED_STATE}."


def _rename_classes(states: Sequence[State], class_by_label: Mapping[str, str]) -> list[State]:
    """Return `states` renamed and merged as `class_by_label`, the setting `classes`, says."""
    class_names = tuple(dict.fromkeys(class_by_label.values()))
    aliases = {label: class_names.index(name) for label, name in class_by_label.items()}
    lookup = CategoricalColumn(name="classes", states=class_names, aliases=aliases)
    codes = lookup.encode_labels(state.name for state in states)
    merged: dict[str, State] = {}
    for state, code in zip(states, codes, strict=True):
        name = class_names[code] if code >= 0 else state.name
        mapped_labels = tuple(label for label in class_by_label if class_by_label[label] == name)
        previous = merged.get(name, State(name, (), 0))
        labels = tuple(dict.fromkeys(previous.labels + state.labels + mapped_labels))
        merged[name] = State(name, labels, previous.row_count + state.row_count)
    return list(merged.values())


def _validate_classes(name: str, classes: Sequence[State], profile: ColumnProfile) -> None:
    """Raise InputError if the target `name` has under two classes, or is continuous or an id."""
    if not classes:
        raise InputError(f"The target {name!r} is empty in every row. Train on labelled rows.")
    if len(classes) == 1:
        raise InputError(
            f"The target {name!r} has only one class, {classes[0].name!r}. "
            "Train on rows of at least two classes."
        )
    is_fractional = parse_numbers(profile.strings, ".") % 1 > 0
    if len(classes) <= _MAX_UNCHECKED_CLASSES:
        return
    row_count = profile.non_missing_count
    if len(classes) > _MAX_CLASSES_PER_ROW * row_count or is_fractional.mean() > 0.5:
        raise InputError(
            f"The target {name!r} has {len(classes):,} different values in {row_count:,} rows, "
            "so it holds measurements or ids. Choose a column of classes, or group its values."
        )
