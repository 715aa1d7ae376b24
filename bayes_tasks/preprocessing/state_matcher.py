"""The lookup from raw values to state codes: exact first, then normalised."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import xxhash

from bayes_tasks.core.arrays import MISSING, UNSEEN, Codes, Floats
from bayes_tasks.parsing import text
from bayes_tasks.parsing.arrow_arrays import is_string_type
from bayes_tasks.parsing.numbers import parse_numbers
from bayes_tasks.parsing.parsed_column import ParsedColumn, ParsingRules
from bayes_tasks.preprocessing.binning import assign_bins
from bayes_tasks.preprocessing.states import POOLED_STATE

_UNHYPHENATED_UUID = re.compile("[0-9a-f]{32}")


def hash_pooled_label(column_name: str, label: str) -> str:
    """Return the digest that is stored in place of a rare `label`, which may identify a person."""
    return xxhash.xxh3_64_hexdigest(f"{column_name}\0{label}".encode())


@dataclass(frozen=True, eq=False)
class StateMatcher:
    """The lookup tables of one column. `CategoricalColumn` documents the attributes."""

    column_name: str
    states: tuple[str, ...]
    aliases: Mapping[str, int]
    pooled_hashes: frozenset[str] = frozenset()
    has_textual_numbers: bool = False
    is_count: bool = False
    catch_all_code: int | None = None

    @cached_property
    def code_by_label(self) -> dict[Any, int]:
        """The code of each state name and alias, and MISSING for None."""
        codes = {state: code for code, state in enumerate(self.states)} | dict(self.aliases)
        # A UUID that is known without hyphens also matches in the form that readers produce.
        uuid_codes = {
            str(UUID(label)): code
            for label, code in codes.items()
            if _UNHYPHENATED_UUID.fullmatch(label)
        }
        return {None: MISSING, **uuid_codes, **codes}

    def get_labels(self, values: ParsedColumn) -> pa.Array:
        """Return the canonical text of each of `values`, as the state names are written."""
        return values.code_labels if self.has_textual_numbers else values.labels

    def match_states(self, values: ParsedColumn) -> Codes:
        """Return the state code, MISSING or UNSEEN for each entry of `values.values`."""
        strings = values.values if is_string_type(values.values.type) else values.raw_text
        codes = _look_up_codes(strings, self.code_by_label)
        is_unmatched = codes == UNSEEN
        if is_unmatched.any():
            codes[is_unmatched] = self._match_variants(values.select_values(is_unmatched))
        return codes

    def _match_variants(self, values: ParsedColumn) -> Codes:
        """Return the codes of `values` that have no exact match, trying ever looser forms."""
        labels = self.get_labels(values)
        codes = _look_up_codes(values.raw_text, self.code_by_label)
        codes = np.where(codes < 0, _look_up_codes(labels, self.code_by_label), codes)
        codes = self._match_pooled_labels(codes, labels)
        if self.has_textual_numbers:
            # Another program may have converted a batch of only numeric codes to floats.
            integer_codes = _look_up_codes(values.identifiers, self.code_by_label)
            codes = np.where(codes < 0, integer_codes, codes)

        normalized_labels = text.normalize_labels(labels)
        normalized_codes = _look_up_codes(normalized_labels, self._code_by_normalized_label)
        normalized_codes = self._match_pooled_labels(normalized_codes, normalized_labels)
        normalized_codes = np.where(values.missing_mask, MISSING, normalized_codes)
        codes = np.where(codes < 0, normalized_codes, codes)

        if self.is_count:
            codes = self._match_next_lower_count(codes, values.numbers)
        if self.catch_all_code is not None:
            codes[codes == UNSEEN] = self.catch_all_code
        return codes

    def _match_pooled_labels(self, codes: Codes, labels: pa.Array) -> Codes:
        """Return `codes` with the pooled state for each UNSEEN label whose hash is known."""
        if not self.pooled_hashes:
            return codes
        unseen_indices = np.flatnonzero(codes == UNSEEN)
        is_pooled = [
            hash_pooled_label(self.column_name, label) in self.pooled_hashes
            for label in labels.take(unseen_indices).to_pylist()
        ]
        codes[unseen_indices[is_pooled]] = self.states.index(POOLED_STATE)
        return codes

    def _match_next_lower_count(self, codes: Codes, numbers: Floats) -> Codes:
        """Return `codes` with the next lower state, or else the lowest, for each UNSEEN number."""
        state_numbers = parse_numbers(text.to_string_array(self.states), ".")
        # An update may have appended states that are not numbers. They sort last.
        numeric_state_count = max(np.isfinite(state_numbers).sum(), 1)
        ascending_codes = state_numbers.argsort()[:numeric_state_count]
        lower_codes = ascending_codes[assign_bins(numbers, state_numbers[ascending_codes[1:]])]
        is_unseen_number = (codes == UNSEEN) & ~np.isnan(numbers)
        return np.where(is_unseen_number, lower_codes, codes).astype(np.int16)

    @cached_property
    def _code_by_normalized_label(self) -> dict[str, int]:
        """The code of each unambiguous normalised label; empty if case distinguishes states."""
        codes = {label: code for label, code in self.code_by_label.items() if label is not None}
        labels = self.get_labels(ParsedColumn(text.to_string_array(codes), ParsingRules()))
        normalized_labels = text.normalize_labels(labels).to_pylist()
        candidates: dict[str, set[int]] = defaultdict(set)
        for label, code in zip(normalized_labels, codes.values(), strict=True):
            candidates[label].add(code)
        ambiguous_labels = [label for label, matches in candidates.items() if len(matches) > 1]
        if any(label != label.upper() for label in ambiguous_labels):
            return {}

        lookup = {label: min(matches) for label, matches in candidates.items() if len(matches) == 1}
        is_boolean = set(lookup) <= {*text.TRUE_TOKENS, *text.FALSE_TOKENS}
        if is_boolean:
            for tokens in (text.TRUE_TOKENS, text.FALSE_TOKENS):
                matches = {lookup[token] for token in tokens if token in lookup}
                if len(matches) == 1:
                    lookup |= dict.fromkeys(tokens, matches.pop())
        return lookup


def _look_up_codes(labels: pa.Array, code_by_label: Mapping[Any, int]) -> Codes:
    return np.array([code_by_label.get(label, UNSEEN) for label in labels.to_pylist()], np.int16)
