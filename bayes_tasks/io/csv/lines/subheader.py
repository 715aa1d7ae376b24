"""The lines between the header and the first record: rulers, units and survey questions."""

import re
from itertools import dropwhile

from bayes_tasks.io.csv.lines.base import MIN_RULER_SEGMENT_LENGTH, TableLine
from bayes_tasks.io.csv.lines.head import HeadSample
from bayes_tasks.io.csv.record_profile import RecordProfile, is_categorical
from bayes_tasks.io.csv.row import PLACEHOLDER_TOKENS, is_text_field

# The smallest samples from which a property of a whole column is inferred.
_MIN_ROWS_FOR_CATEGORIES = 10
_MIN_ROWS_FOR_SINGLE_WORDS = 3
_MIN_UNITS = 2
_MIN_QUESTION_SCORE = 2

_UNIT = re.compile(
    r"[\[(].*[\])]|in \S+|[$€£¥%‰]|°[CFK]?|[kmcµμn]?(g|m[²³23]?|l|s|Wh?|V|A|Hz|Pa|mol)(/\S+)?"
    r"|EUR|USD|GBP|CHF|JPY|(?i:years?|yrs?|months?|days?|hours?|min|h|percent|units?|pcs|lbs?)"
    r"|t|ha|ft|in|hPa|bar|ppm|mmHg|bpm|deg ?[CF]?|qkm|Anzahl|Jahre|Prozent"
)


class SubheaderLine(TableLine):
    """The row `index` of `sample`, with no record between it and the header at `header_index`."""

    def __init__(self, sample: HeadSample, index: int, header_index: int) -> None:
        profile = sample.get_profile_below(header_index)
        super().__init__(sample.path, sample.settings, sample.rows[index], profile)
        self.sample = sample
        self.index = index
        self.header_index = header_index
        self.header = sample.rows[header_index]

    @property
    def profile_below(self) -> RecordProfile:
        """The profile of the rows below the line. `profile` includes the line itself."""
        return self.sample.get_profile_below(self.index)

    def is_survey_subheader(self) -> bool:
        """Return whether the line is an extra header of a Qualtrics or SurveyMonkey export."""
        this_and_next = self.sample.rows[self.index : self.index + 2]
        if any(row.fields[0].startswith('{"ImportId"') for row in this_and_next):
            return True
        has_response_label = not {"Response", "Open-Ended Response"}.isdisjoint(self.row.fields)
        return self.index == self.header_index + 1 and not self.row.fields[0] and has_response_label

    def is_numeric_record(self) -> bool:
        """Return whether the line has numeric data, and no label of a note or a summary."""
        row = self.row
        return self.profile.has_numeric_data(row) and not (
            row.starts_like_note or row.has_summary_label
        )

    def is_header_underline(self) -> bool:
        """Return whether the line is a ruler above numeric columns, or with one long segment."""
        if not self.row.is_ruler:
            return False
        has_long_segment = max(map(len, self.row.values)) >= MIN_RULER_SEGMENT_LENGTH
        return has_long_segment or bool(self.profile_below.numeric_columns)

    def is_ragged_or_repeated_header(self) -> bool:
        """Return whether the line has the wrong field count or equals the header."""
        return not self.profile.has_same_width(self.row) or self.row.fields == self.header.fields

    def has_numeric_data(self) -> bool:
        """Return whether the line has a numeric field in a column that is numeric below it."""
        return self.profile_below.has_numeric_data(self.row)

    def may_be_leading_total(self) -> bool:
        """Return whether the line has a new summary label and each column's largest number."""
        return (
            self.row.has_summary_label
            and self.has_numeric_data()
            and not self.profile_below.find_known_text(self.row)
            and self.profile_below.has_column_maxima(self.row)
        )

    def is_row_of_units(self) -> bool:
        """Return whether all values are new units such as `kg`, some above numeric columns."""
        values = self._get_observed_values()
        unexpected_text = self.profile_below.find_unexpected_text(self.row, min_count=1)
        return (
            bool(unexpected_text)
            and len(unexpected_text) >= min(len(values), _MIN_UNITS)
            and not self.profile_below.find_known_text(self.row)
            and all(map(_UNIT.fullmatch, values))
        )

    def may_be_subheader(self) -> bool:
        """Return whether the line has text that the records below give no reason to expect."""
        row, profile = self.row, self.profile_below
        all_fields = [other.fields for other in self.sample.rows]
        # In concatenated files a subheader recurs too, but no more often than the header.
        is_frequent = all_fields.count(row.fields) > all_fields.count(self.header.fields)
        if is_frequent or not self._get_observed_values():
            return False
        is_new = not profile.find_known_text(row)
        if is_new and self._compute_question_score() >= _MIN_QUESTION_SCORE:
            return True
        lacks_key = not row.fields[0] and profile.lacks_numeric_key(row)
        if lacks_key and (is_new or "" in self.header.fields):
            return True
        # The rows above the first numeric one are excluded, since they may be subheaders too.
        rows_below = self.sample.rows[self.index + 1 :]
        records = list(dropwhile(lambda other: not profile.has_numeric_data(other), rows_below))
        record_profile = RecordProfile.from_rows(records, profile.field_count)
        return is_new and any(
            is_text_field(row.fields[column]) and not record_profile.is_mixed_column(column)
            for column in profile.numeric_columns
        )

    def _get_observed_values(self) -> list[str]:
        return [value for value in self.row.values if value.lower() not in PLACEHOLDER_TOKENS]

    def _compute_question_score(self) -> int:
        """Count the signs that the line holds a survey's questions rather than its answers."""
        score = 0
        for value, counts in zip(self.row.fields, self.profile_below.value_counts, strict=True):
            if not is_text_field(value):
                continue
            has_few_answers = counts.total() >= _MIN_ROWS_FOR_CATEGORIES and is_categorical(counts)
            is_only_phrase = (
                " " in value
                and counts.total() >= _MIN_ROWS_FOR_SINGLE_WORDS
                and not any(" " in answer for answer in counts)
            )
            if has_few_answers or is_only_phrase:
                score += 1
            if value.endswith("?"):
                score += 1
        return score
