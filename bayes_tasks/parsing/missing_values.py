"""The tokens that denote a missing value, and their exceptions."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from bayes_tasks.core.arrays import Mask
from bayes_tasks.parsing import text

# These are compared with lower-case text.
MISSING_TOKENS = (
    *("", "?", "na", "n/a", "n.a.", "null", "(null)", "nan", "nat", "<na>", "\\n"),
    *("#n/a", "#nv", "#null!", "#div/0!", "#value!", "#ref!", "#num!", "#name?"),
)
# Valid states in a categorical column, but missing values in a numeric one.
NUMERIC_MISSING_TOKENS = (
    *("none", "nil", "missing"),
    *("-", "--", "\u2013", "\u2014", ".", "..", "...", ":"),
)

# Sodium, and two given names.
_CASE_SENSITIVE_EXCEPTIONS = ("Na", "Nan", "Nat", "nat", "NAT")
_SALES_REGIONS = (
    *("EU", "EUR", "EMEA", "MEA", "APAC", "APJ"),
    *("ANZ", "ASIA", "LATAM", "LAC", "EUW", "OCE"),
)
_NUMBER_BYTES = b"0123456789.,-"


def match_missing_tokens(
    strings: pa.Array, missing: Sequence[str], not_missing: Sequence[str]
) -> Mask:
    """Return the mask of the trimmed `strings` that are null or a missing-value token.

    `missing` adds to the default tokens, and takes precedence over the exceptions in `not_missing`.
    """
    if not missing and not text.get_data_bytes(strings).translate(None, _NUMBER_BYTES):
        return ~text.to_mask(pc.not_equal(strings, ""))
    tokens = [*MISSING_TOKENS, *(token.strip().lower() for token in missing)]
    is_missing = text.is_in(pc.utf8_lower(strings), tokens)
    if is_missing.any():
        exceptions = {*_CASE_SENSITIVE_EXCEPTIONS, *not_missing} - set(missing)
        is_missing = is_missing & ~text.is_in(strings, exceptions)
    return is_missing | text.to_mask(strings.is_null())


def is_na_a_code(other_values: pa.Array, distinct_count: int) -> bool:
    """Return whether `NA` means Namibia or North America in a column with `other_values`.

    It does if two-letter codes make up half of the column's `distinct_count` values, or if one of
    `other_values` is a sales region.
    """
    code_count = text.match_pattern(other_values, "^[A-Z]{2}$").sum()
    has_country_codes = code_count >= max(2, distinct_count / 2)
    return bool(has_country_codes or text.is_in(other_values, _SALES_REGIONS).any())
