"""The codes and words that a model and its report may name, ranked by their scores."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Ints
from bayes_tasks.core.errors import format_items
from bayes_tasks.parsing.parsed_column import ParsedColumn, ParsingRules
from bayes_tasks.preprocessing.feature_extraction.frequency_lexicon import FrequencyLexicon
from bayes_tasks.preprocessing.feature_extraction.lexicon import Lexicon
from bayes_tasks.preprocessing.feature_extraction.sample import ExtractionSample
from bayes_tasks.preprocessing.feature_extraction.tokenizer import TokenizedTexts

# A value in fewer distinct records or groups is never named, since it may identify a person.
_MIN_NAMED_RECORDS = 20
# These limits are for each end of a ranking.
_MAX_DESCRIBED_VALUES = 4
_MAX_BINARY_VALUES = 6
_MAX_RANKED_SCORES = 3
_MAX_QUOTED_TEXTS = 2000


class ValueRanking(NamedTuple):
    """A column's `strongest_values`, and a `description` that is empty or starts with a space."""

    strongest_values: tuple[str, ...] = ()
    description: str = ""


def rank_codes(
    sample: ExtractionSample, name: str, lexicon: Lexicon | FrequencyLexicon
) -> ValueRanking:
    """Return the ranking of the codes in the column `name` of `sample`."""
    codes = sample.head_reader.table[name].combine_chunks()
    return _rank_values(sample, codes, np.arange(len(codes)), lexicon)


def rank_words(sample: ExtractionSample, name: str, lexicon: Lexicon) -> ValueRanking:
    """Return the ranking of the words in the column `name` of `sample`."""
    texts = sample.head_reader.table[name].combine_chunks().fill_null("")
    if not lexicon.splits_unspaced:
        tokenized = TokenizedTexts.from_texts(texts, split_unspaced=False)
        return _rank_values(sample, tokenized.words, tokenized.text_indices, lexicon)
    # The words of an unspaced script are unknown, so those that reasons would quote are used.
    texts = texts[:_MAX_QUOTED_TEXTS]
    directions = np.zeros((len(texts), lexicon.token_weights.weights.shape[-1]))
    directions[:, 0] = 1
    words = [lexicon.find_strongest_words(texts, sign * directions) for sign in (1, -1)]
    return _rank_values(sample, pa.concat_arrays(words), np.tile(np.arange(len(texts)), 2), lexicon)


def _rank_values(
    sample: ExtractionSample, values: pa.Array, rows: Ints, lexicon: Lexicon | FrequencyLexicon
) -> ValueRanking:
    """Rank those of `values` that many records have; `rows` is the row in `sample` of each."""
    occurrences = pa.table({"value": values, "record": sample.record_hashes[rows]}).drop_null()
    counts = occurrences.group_by("value").aggregate([("record", "count_distinct")])
    min_records = max(_MIN_NAMED_RECORDS, sample.settings.min_state_rows)
    is_frequent = counts["record_count_distinct"].to_numpy() >= min_records
    frequent = ParsedColumn(counts["value"].filter(is_frequent).sort(), ParsingRules())
    half_count = len(frequent.values) // 2
    if not half_count:
        return ValueRanking()
    if isinstance(lexicon, FrequencyLexicon):
        scores = lexicon.compute_scores(frequent)
    else:
        scores = lexicon.compute_scores(frequent, lexicon.token_weights)[:, 0]
    rankings = [
        frequent.values.take(np.argsort(-column, kind="stable")).to_pylist()
        for column in scores.T[:_MAX_RANKED_SCORES]
    ]

    described_count = min(half_count, _MAX_DESCRIBED_VALUES)
    if sample.class_labels.class_count == 2:
        end_count = min(half_count, _MAX_BINARY_VALUES)
        strongest = [*rankings[0][:end_count], *rankings[0][-end_count:]]
    else:
        strongest = [value for ranking in rankings for value in ranking[:described_count]]
    description = ""
    if not sample.class_labels.is_projected:
        class_name = sample.schema.target_column.states[sample.class_labels.scored_classes[0]]
        highest = format_items(rankings[0][:described_count])
        lowest = format_items(rankings[0][::-1][:described_count])
        description = f" Most for {class_name!r}: {highest}; most against: {lowest}."
    return ValueRanking(tuple(dict.fromkeys(strongest)), description)
