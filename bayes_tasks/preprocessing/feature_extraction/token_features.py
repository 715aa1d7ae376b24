"""The choice of whether a column of strings or integers is encoded as codes, as text, or as is."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from bayes_tasks.parsing import text
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.parsing.parsed_column import ParsedColumn
from bayes_tasks.preprocessing.columns import (
    CategoricalColumn,
    Column,
    DateColumn,
    NumericColumn,
    TokenColumn,
)
from bayes_tasks.preprocessing.feature_extraction.cross_validation import (
    FittedEncoding,
    LogLossGain,
)
from bayes_tasks.preprocessing.feature_extraction.frequency_encoding import FrequencyFitter
from bayes_tasks.preprocessing.feature_extraction.frequency_features import (
    describe_history,
    fit_frequencies,
    select_time_column,
)
from bayes_tasks.preprocessing.feature_extraction.frequency_lexicon import FrequencyLexicon
from bayes_tasks.preprocessing.feature_extraction.lexicon import Lexicon, TokenWeights
from bayes_tasks.preprocessing.feature_extraction.sample import Extraction, ExtractionSample
from bayes_tasks.preprocessing.feature_extraction.strongest_values import rank_codes, rank_words
from bayes_tasks.preprocessing.feature_extraction.target_encoding import (
    CodeStatistics,
    count_code_frequencies,
    fit_code_encoding,
)
from bayes_tasks.preprocessing.feature_extraction.tokenizer import (
    UNSPACED_CHARACTER,
    hash_code_tokens,
)
lazy from bayes_tasks.preprocessing.feature_extraction.text_encoding import fit_text_encoding

# A column in which a larger fraction of the rows has a unique value is an identifier.
_MAX_UNIQUE_FRACTION = 0.95
# An integer column remains a number if its bins gain this fraction of what its single values add.
_MIN_BINNED_GAIN_FRACTION = 0.25
# An effect that this many adjacent integers share is a curve, as of age, and not that of a code.
_NEIGHBOR_COUNT = 3
# States are easier to interpret than a score, so a score must gain more by this factor.
_MIN_GAIN_RATIO_OVER_STATES = 1.05
# Several words, one word without digits, or several characters of an unspaced script.
_WORDS_PATTERN = rf"\pL{{3}}.* |^\PN*\pL\PN*$|{UNSPACED_CHARACTER}{{2}}"


def extract_integer_features(
    sample: ExtractionSample, column: NumericColumn, time_column: DateColumn | None
) -> Extraction:
    """Return `column` unchanged, with scores for its single values, or as a column of codes."""
    values = sample.reader.get_values(column)
    binned_gain, encoding = sample.evaluate_numeric(values, _NEIGHBOR_COUNT)
    if not encoding:
        return Extraction(column)
    is_quantity = binned_gain.total > _MIN_BINNED_GAIN_FRACTION * encoding.gain.total
    if sample.uses_frequencies or not is_quantity:
        encoding = _fit_codes(sample, values, time_column, with_prefixes=not is_quantity)
    if not sample.folded_labels.is_predictive(encoding):
        return Extraction(column)
    if not is_quantity:
        return _extract_code_features(sample, column, encoding, time_column)
    column = column.copy_with(
        decision=f"{column.decision} Its single values have effects of their own, as codes do.",
        lexicon=encoding.lexicon,
        time_column=select_time_column(encoding, time_column),
        strongest_values=rank_codes(sample, column.name, encoding.lexicon).strongest_values,
    )
    return Extraction(column, sample.add_score_features(column.name, encoding, "as a code"))


def extract_string_features(
    sample: ExtractionSample, column: Column, time_column: DateColumn | None
) -> Extraction:
    """Return `column` as codes or text if either predicts better; else unchanged or unused."""
    folded_labels = sample.folded_labels
    types = sample.settings.types
    declared_type = next((types[key] for key in match_columns(types, [column.name])), None)
    min_gain = 0.0
    if isinstance(column, CategoricalColumn) and not declared_type:
        state_gain = _compute_state_gain(sample, column)
        min_gain = _MIN_GAIN_RATIO_OVER_STATES * state_gain.total
        is_usable_unchanged = folded_labels.is_significant(state_gain)
    else:
        is_usable_unchanged = column.is_variable or column.data_type == "identifier"

    encodings = [
        encoding
        for encoding in _fit_encodings(sample, column, declared_type, time_column)
        if folded_labels.is_predictive(encoding) and encoding.gain.total > min_gain
    ]
    if encodings:
        # Text may be fitted on fewer rows than codes, so gains are compared in standard errors.
        best = max(encodings, key=_compute_z_score)
        if best.lexicon.unit in ("codes", "frequencies"):
            return _extract_code_features(sample, column, best, time_column)
        return _extract_text_features(sample, column, best)
    if is_usable_unchanged:
        return Extraction(column)

    # Hundreds of uninformative states would only be overfitted.
    decision = "Left out: it predicts nothing. To use it, give it the type `category`."
    unused_column = _to_token_column(column, "code" if column.is_variable else "text", decision)
    return Extraction(unused_column.copy_with(role="unused"))


def _compute_z_score(encoding: FittedEncoding) -> float:
    return encoding.gain.total / encoding.gain.standard_error


def _compute_state_gain(sample: ExtractionSample, column: CategoricalColumn) -> LogLossGain:
    """Return the gain of the states of `column`, measured as that of its codes is."""
    values = sample.reader.get_values(column)
    tokens = column.match_states(values).astype(np.uint64)
    if sample.uses_frequencies:
        return FrequencyFitter(values, sample.class_labels, sample.timeline).compute_gain(tokens)
    return CodeStatistics.from_values(values, sample.folded_labels).fit_level(tokens).gain


def _fit_codes(
    sample: ExtractionSample,
    values: ParsedColumn,
    time_column: DateColumn | None,
    with_prefixes: bool,
) -> FittedEncoding:
    if sample.uses_frequencies:
        return fit_frequencies(sample, values, time_column, with_prefixes)
    statistics = CodeStatistics.from_values(values, sample.folded_labels)
    return fit_code_encoding(values, statistics, with_prefixes)


def _fit_encodings(
    sample: ExtractionSample,
    column: Column,
    declared_type: str | None,
    time_column: DateColumn | None,
) -> Iterator[FittedEncoding]:
    """Yield the encoding of `declared_type` or, without one, each that suits the values."""
    values = sample.reader.get_values(column)
    if declared_type:
        may_be_code = declared_type == "code"
        may_be_text = declared_type == "text"
    else:
        unique_fraction = _compute_unique_fraction(sample, values)
        may_be_code = unique_fraction < _MAX_UNIQUE_FRACTION
        has_words = text.match_pattern(values.raw_text, _WORDS_PATTERN).mean() > 0.5
        may_be_text = bool(has_words) or column.data_type == "text"
    if may_be_code:
        yield _fit_codes(sample, values, time_column, with_prefixes=True)
    if may_be_text:
        texts = sample.table[column.name].combine_chunks()
        if encoding := fit_text_encoding(texts, sample.class_labels, sample.timeline):
            yield encoding


def _compute_unique_fraction(sample: ExtractionSample, values: ParsedColumn) -> float:
    """Return the fraction of the rows with a value in which that value occurs only once."""
    assert values.index is not None
    is_present = values.index >= 0
    weights = sample.folded_labels.weights[is_present].clip(1)
    row_counts = np.bincount(values.index[is_present], weights)
    return float(np.sum(row_counts < 2) / row_counts.sum())


def _extract_code_features(
    sample: ExtractionSample,
    column: Column,
    encoding: FittedEncoding,
    time_column: DateColumn | None,
) -> Extraction:
    """Return `column` as codes with the scores of `encoding`, and its frequency if it predicts."""
    values = sample.reader.get_values(column)
    shrinkage_target = "that of its prefix" if encoding.lexicon.prefixes else "the mean"
    decision = (
        f"A code: each of {len(values.values):,} values has an effect, "
        f"shrunk towards {shrinkage_target}."
    )
    decision += describe_history(encoding, time_column)
    ranking = rank_codes(sample, column.name, encoding.lexicon)
    decision += ranking.description
    if extended_encoding := _add_frequency_score(sample, values, encoding):
        encoding = extended_encoding
    features = sample.add_score_features(column.name, encoding)
    if features[-1].derivation.class_code is None:
        decision += " How often a value occurs counts too."
    code_column = _to_token_column(column, "code", decision, encoding.lexicon)
    code_column = code_column.copy_with(
        time_column=select_time_column(encoding, time_column),
        strongest_values=ranking.strongest_values,
    )
    return Extraction(code_column, features)


def _add_frequency_score(
    sample: ExtractionSample, values: ParsedColumn, encoding: FittedEncoding
) -> FittedEncoding | None:
    """Return `encoding` with each code's row count as a last score; None if that is no gain."""
    assert values.index is not None
    if not isinstance(encoding.weights, TokenWeights):
        return None
    folded_labels = sample.folded_labels
    frequencies = count_code_frequencies(values, folded_labels, encoding.weights)
    value_frequencies = frequencies.get_weights(hash_code_tokens(values, None))
    row_frequencies = value_frequencies[values.index, folded_labels.folds, 0].astype(float)
    row_frequencies[(row_frequencies == 0) | (values.index < 0)] = np.nan
    if not folded_labels.is_significant(sample.compute_binned_gain(row_frequencies)):
        return None
    scores = np.concatenate([encoding.weights.weights, frequencies.weights], axis=2)
    weights = TokenWeights(frequencies.tokens, scores)
    lexicon = Lexicon.from_token_weights(weights, "codes", prefixes=encoding.lexicon.prefixes)
    return FittedEncoding(lexicon, weights, encoding.gain)


def _extract_text_features(
    sample: ExtractionSample, column: Column, encoding: FittedEncoding
) -> Extraction:
    """Return `column` as text with the scores of `encoding`."""
    assert isinstance(encoding.lexicon, Lexicon)
    has_ngrams = encoding.lexicon.unit == "letters"
    token_types = "words and character n-grams" if has_ngrams else "words and word pairs"
    decision = (
        f"Text: {len(encoding.lexicon.token_weights.tokens):,} {token_types} each have an effect."
    )
    ranking = rank_words(sample, column.name, encoding.lexicon)
    text_column = _to_token_column(column, "text", decision + ranking.description, encoding.lexicon)
    text_column = text_column.copy_with(strongest_values=ranking.strongest_values)
    return Extraction(text_column, sample.add_score_features(column.name, encoding))


def _to_token_column(
    column: Column,
    data_type: Literal["code", "text"],
    decision: str,
    lexicon: Lexicon | FrequencyLexicon | None = None,
) -> TokenColumn:
    return TokenColumn(
        name=column.name,
        data_type=data_type,
        decision=decision,
        rules=column.rules,
        missing_rate=column.missing_rate,
        lexicon=lexicon,
    )
