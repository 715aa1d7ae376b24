"""The states of a categorical column: merging label variants, pooling rare labels, and sorting."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.data.information import run_g_test
from bayes_tasks.parsing import text
from bayes_tasks.parsing.missing_values import NUMERIC_MISSING_TOKENS
from bayes_tasks.parsing.numbers import format_numbers, parse_numbers
from bayes_tasks.preprocessing.column_profile import ColumnProfile

POOLED_STATE = "(other)"

_SIGNIFICANCE_LEVEL = 0.001
# A state with at least this fraction of the rows is not rare, however few they are.
MAX_RARE_FRACTION = 0.01
_BOOLEAN_BY_TOKEN = {
    **dict.fromkeys(text.TRUE_TOKENS, "true"),
    **dict.fromkeys(text.FALSE_TOKENS, "false"),
}
# A label with up to this many letters is a case-sensitive code, unless it is in `_SHORT_WORDS`.
_MAX_CODE_LETTERS = 2
_SHORT_WORDS = ("no", "ok", "ja", "si", "on", "up")


@dataclass(frozen=True)
class State:
    """A state's `name`, its `labels` with the most frequent first, and its weighted `row_count`."""

    name: str
    labels: tuple[str, ...]
    row_count: float


def is_associated_with_class(counts: Floats) -> bool:
    """Return whether a G-test finds that the rows of `counts`, shape (groups, classes), differ."""
    if not counts.any():
        return False
    state_offsets = np.array([0, counts.shape[1]])
    return bool(run_g_test(counts[None], state_offsets, _SIGNIFICANCE_LEVEL).excess[0] > 0)


def count_labels(profile: ColumnProfile) -> dict[str, Floats]:
    """Return the counts by class of each string and number that `profile` lists individually."""
    counts = dict(zip(profile.strings.to_pylist(), profile.string_counts, strict=True))
    if len(profile.buckets) and not profile.buckets.is_lossy:
        labels = format_numbers(profile.buckets.low).to_pylist()
        for label, number_counts in zip(labels, profile.number_counts, strict=True):
            counts[label] = counts.get(label, 0) + number_counts

    noncanonical = profile.noncanonical_numbers
    if noncanonical and has_textual_numbers(profile):
        variants = noncanonical.strings.to_pylist()
        labels = _get_canonical_labels(noncanonical)
        for variant, label, variant_counts in zip(
            variants, labels, noncanonical.string_counts, strict=True
        ):
            if label in counts:
                remaining_counts = np.maximum(counts[label] - variant_counts, 0)
                counts[variant] = variant_counts
                counts[label] = remaining_counts
                if remaining_counts.sum() <= 1e-9 * variant_counts.sum():
                    del counts[label]
    return counts


def has_textual_numbers(profile: ColumnProfile) -> bool:
    """Return whether the numbers in `profile` are codes, so that 345.1 and 345.10 differ.

    They are if the column also has codes such as V10.1, or if it has any other string and some
    number is written in two ways.
    """
    noncanonical = profile.noncanonical_numbers
    if not (noncanonical or text.has_digits(profile.strings)):
        return False
    letters = text.get_letter_class(profile.strings)
    if not text.match_pattern(profile.strings, f"[{letters}]").any():
        return False
    strings = profile.strings.filter(np.isnan(parse_numbers(profile.strings, ".")))
    neutral_tokens = [*NUMERIC_MISSING_TOKENS, *_BOOLEAN_BY_TOKEN]
    strings = strings.filter(~text.is_in(text.normalize_labels(strings), neutral_tokens))
    code_pattern = rf"^[{letters}]+[-.]?\d[{letters}\d.-]*$|^\d[\d.]*[{letters}]+\d"
    if text.match_pattern(strings, code_pattern).any():
        return True
    if not noncanonical or not len(strings):
        return False

    # Many programs write 1 as 1.0 in a column with missing values, so that form is no evidence.
    is_evidence = ~text.match_pattern(noncanonical.strings, r"^\d+\.0$")
    label_counts = count_labels(replace(profile, noncanonical_numbers=None))
    for index, label in enumerate(_get_canonical_labels(noncanonical)):
        if is_evidence[index] and label in label_counts:
            variant_rows = noncanonical.string_counts[index].sum()
            if label_counts[label].sum() > 1.000001 * variant_rows:
                return True
    return False


def _get_canonical_labels(profile: ColumnProfile) -> list[str]:
    """Return the shortest form of each of `profile.strings`, which are all numbers."""
    return list(format_numbers(parse_numbers(profile.strings, ".")).to_pylist())


def merge_label_variants(counts: Mapping[str, Floats], case_sensitive: bool) -> list[State]:
    """Return one state for yes, Yes and YES, but one each for AA, Aa and aa.

    Variants stay separate if they are short codes, or if their class distributions differ.

    Args:
        counts: Each label's counts by class, with the rows that have no class first.
    """
    row_counts = {label: float(class_counts.sum()) for label, class_counts in counts.items()}
    labels = sorted(row_counts, key=lambda label: (-row_counts[label], label))
    keys = labels
    if not case_sensitive:
        keys = text.normalize_labels(text.to_string_array(labels)).to_pylist()
    is_boolean = _are_boolean_tokens(set(keys))
    may_have_codes = not is_boolean and set(keys) != {"m", "f"}
    variants_by_key: dict[str, list[str]] = defaultdict(list)
    for label, key in zip(labels, keys, strict=True):
        variants_by_key[_BOOLEAN_BY_TOKEN[key] if is_boolean else key].append(label)

    def are_distinct_states(key: str, variants: list[str]) -> bool:
        letter_count = sum(map(str.isalpha, key))
        if may_have_codes and 1 <= letter_count <= _MAX_CODE_LETTERS and key not in _SHORT_WORDS:
            return True
        return is_associated_with_class(np.array([counts[label][1:] for label in variants]))

    states = []
    for key, variants in variants_by_key.items():
        if len(variants) > 1 and are_distinct_states(key, variants):
            states += [State(label, (label,), row_counts[label]) for label in variants]
        else:
            row_count = sum(row_counts[label] for label in variants)
            states.append(State(variants[0], tuple(variants), row_count))
    return states


def _are_boolean_tokens(tokens: set[str]) -> bool:
    """Return whether the normalized `tokens` are all names of true and false.

    A column that mixes T/F with Y/N has all four letters. F beside N is otherwise two codes.
    """
    has_false_letters = {"f", "n"} <= tokens
    has_true_letters = {"t", "y"} <= tokens
    return tokens <= _BOOLEAN_BY_TOKEN.keys() and has_false_letters == has_true_letters


def sort_states(states: Sequence[State], declared_order: Sequence[str] = ()) -> list[State]:
    """Return `states` in `declared_order`, then numbers by value, then other names naturally."""
    rank_by_label = {label: rank for rank, label in enumerate(declared_order)}

    def get_sort_key(state: State) -> tuple[object, ...]:
        try:
            number = float(state.name)
        except ValueError:
            number = math.inf
        if not math.isfinite(number):
            number = math.inf
        rank = rank_by_label.get(state.name, len(rank_by_label))
        return rank, number, text.get_natural_sort_key(state.name)

    return sorted(states, key=get_sort_key)


def separate_rare_states(
    states: Sequence[State], min_rows: float, max_states: int, public_labels: Collection[str] | None
) -> tuple[list[State], list[State]]:
    """Return the states to keep and the states to pool.

    Args:
        min_rows: A state with fewer rows is rare, unless it has `MAX_RARE_FRACTION` of all rows.
        max_states: The limit on the kept states and the pooled state together.
        public_labels: If given, a state with any other name is pooled.
    """
    min_rows = min(min_rows, MAX_RARE_FRACTION * sum(state.row_count for state in states))
    ranked = sorted(states, key=lambda state: (-state.row_count, state.name.casefold()))
    private_states = []
    if public_labels is not None:
        private_states = [state for state in ranked if state.name not in public_labels]
        ranked = [state for state in ranked if state.name in public_labels]
    common_count = sum(
        state.row_count >= min_rows and state.name != POOLED_STATE for state in ranked
    )
    # Pooling a single state only hides its name, which a number or a boolean does not need.
    rarest_name = ranked[-1].name if ranked else ""
    is_anonymous = rarest_name.isdigit() or rarest_name.lower() in _BOOLEAN_BY_TOKEN
    tolerated_count = 1 if is_anonymous else 0
    has_few_rare_states = len(ranked) - common_count <= tolerated_count and not private_states
    if has_few_rare_states and len(ranked) <= max_states:
        return ranked, []
    ranked.sort(key=lambda state: state.name == POOLED_STATE)
    kept_count = min(common_count, max_states - 1)
    return ranked[:kept_count], ranked[kept_count:] + private_states
