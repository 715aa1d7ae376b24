"""Features from class frequencies: of a group's history, and of codes with time or many classes."""

from collections.abc import Sequence

import numpy as np

from bayes_tasks.parsing.parsed_column import ParsedColumn
from bayes_tasks.preprocessing.columns import Column, DateColumn, TokenColumn
from bayes_tasks.preprocessing.feature_extraction.cross_validation import FittedEncoding
from bayes_tasks.preprocessing.feature_extraction.frequency_encoding import FrequencyFitter
from bayes_tasks.preprocessing.feature_extraction.frequency_lexicon import FrequencyLexicon
from bayes_tasks.preprocessing.feature_extraction.sample import Extraction, ExtractionSample

# Ingest orders rows in UTC, and scoring reads each row's own clock.
_MAX_CLOCK_DIFFERENCE_DAYS = 1


def find_time_column(sample: ExtractionSample, columns: Sequence[Column]) -> DateColumn | None:
    """Return the first of `columns` from which scoring can read the times of `sample`, or None."""
    if sample.timeline is None:
        return None
    for column in columns:
        if column.role != "time":
            continue
        time_column = DateColumn(name=column.name, role="time", rules=column.rules)
        if isinstance(column, DateColumn):
            time_column = column
        differences = np.abs(sample.reader.get_times(time_column) - sample.timeline.times)
        if np.median(np.nan_to_num(differences, nan=np.inf)) < _MAX_CLOCK_DIFFERENCE_DAYS:
            return time_column
    return None


def fit_frequencies(
    sample: ExtractionSample,
    values: ParsedColumn,
    time_column: DateColumn | None,
    with_prefixes: bool,
) -> FittedEncoding:
    """Return the encoding of the codes in `values`, with their row counts if those predict.

    Args:
        time_column: Without one, scoring cannot tell a row's age, so outcomes do not decay.
    """
    fitter = FrequencyFitter(values, sample.class_labels, sample.timeline)
    encoding = fitter.fit_encoding(with_prefixes, may_decay=time_column is not None)
    if fitter.has_informative_counts(encoding):
        assert isinstance(encoding.lexicon, FrequencyLexicon)
        return encoding._replace(lexicon=encoding.lexicon.model_copy(update={"has_count": True}))
    return encoding


def extract_group_history(
    sample: ExtractionSample, column: Column, time_column: DateColumn | None
) -> Extraction:
    """Return `column`, one of `data.group`, with its earlier outcomes if they predict."""
    if sample.timeline is None:
        return Extraction(column)
    values = sample.reader.get_values(column)
    encoding = fit_frequencies(sample, values, time_column, with_prefixes=False)
    if not sample.folded_labels.is_predictive(encoding):
        return Extraction(column)
    decision = "The group of each row. The model reads its history."
    history_column = TokenColumn(
        name=column.name,
        data_type="code",
        role=column.role,
        decision=decision + describe_history(encoding, time_column),
        rules=column.rules,
        # A batch of new customers is not a broken export: their history is known to be empty.
        lexicon=encoding.lexicon.model_copy(update={"scores_unknown": True}),
        time_column=select_time_column(encoding, time_column),
    )
    return Extraction(history_column, sample.add_score_features(column.name, encoding, "history"))


def select_time_column(
    encoding: FittedEncoding, time_column: DateColumn | None
) -> DateColumn | None:
    """Return `time_column` if the outcomes in `encoding` decay, and else None."""
    lexicon = encoding.lexicon
    return time_column if isinstance(lexicon, FrequencyLexicon) and lexicon.half_life else None


def describe_history(encoding: FittedEncoding, time_column: DateColumn | None) -> str:
    """Return a sentence on how `encoding` uses time; "" if it does not."""
    lexicon = encoding.lexicon
    if not isinstance(lexicon, FrequencyLexicon) or lexicon.final_time is None:
        return ""
    if not (lexicon.half_life and time_column):
        return " Only earlier outcomes count."
    unit = "days" if time_column.date_format else f"in {time_column.name!r}"
    half_life = np.format_float_positional(lexicon.half_life, 3, fractional=False, trim="-")
    return f" Only earlier outcomes count, with a half-life of {half_life} {unit}."
