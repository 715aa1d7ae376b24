"""Parsing and formatting of numbers, with decimal commas, digit groups, currencies and percent."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayes_tasks.core.arrays import Floats, Ints, Mask
from bayes_tasks.parsing.text import get_data_bytes, match_pattern, to_mask

# The evidence that one string gives about its decimal separator. In `1.234` and `1,234` the
# separator is ambiguous, since it may also group thousands.
NO_SEPARATOR, POINT, COMMA, AMBIGUOUS_POINT, AMBIGUOUS_COMMA = range(5)

# A separator overrides the default if it has this many times the evidence of the other one, and at
# least this fraction of the count of the numbers that it would read as grouped thousands.
_MIN_EVIDENCE_RATIO = 10
# Arrow is slow to fail on a long array, so a cast is tried on this many strings first.
_PROBE_LENGTH = 64

_SPACES = " \u00a0\u202f\u2009"
_GROUP_SEPARATORS = f"{_SPACES}'\u2019"
_CURRENCY_SIGNS = "$€£¥₹₩₽₺₪"
_CURRENCY_CODES = (
    "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|RMB|HKD|SGD|INR|KRW|SEK|NOK|DKK|ISK|PLN|CZK|HUF|RON|BGN"
    "|RUB|UAH|TRY|ILS|AED|SAR|QAR|EGP|ZAR|NGN|KES|BRL|MXN|ARS|CLP|COP|PEN|THB|IDR|MYR|PHP|VND|TWD"
    r"|PKR|BDT|kr\.?|zł|Kč|Fr\.|Rs\.?"
)
_INFINITY = r"^[+-]?(?i:inf|infinity)$"
# Without a space or a fractional part, a string such as SEK100 may be a product code.
_CURRENCY_PREFIX = rf"(?:{_CURRENCY_CODES})[{_SPACES}]+|(?:US|[ACRS]|NZ|HK)\$ ?"
_AMOUNT = (
    rf"[-+\x{{2212}}({_CURRENCY_SIGNS}{_SPACES}.,]*\d"
    rf"[-+\deE.,%){_CURRENCY_SIGNS}{_GROUP_SEPARATORS}]*"
)
_NUMBER_CANDIDATE = (
    rf"^([-(]?({_CURRENCY_PREFIX}))?{_AMOUNT}$|^{_AMOUNT}[{_SPACES}]({_CURRENCY_CODES})\)?$"
    rf"|^({_CURRENCY_CODES})[\d,.']*[.,]\d\d$|^-?[\d,.']*[.,]\d\d({_CURRENCY_CODES})$|{_INFINITY}"
)


def _build_number_pattern(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{thousands}{_GROUP_SEPARATORS}]\d{{3}})+"
    lakhs = rf"[1-9]\d?([{thousands}]\d\d)+[{thousands}]\d{{3}}"
    digits = rf"(\d+|{grouped}|{lakhs})([{decimal}]\d*)?|[{decimal}]\d+"
    return rf"^[+-]?({digits})([eE][+-]?\d+)?$|{_INFINITY}"


_DECIMAL_POINT_NUMBER = _build_number_pattern(".", ",")
_DECIMAL_COMMA_NUMBER = _build_number_pattern(",", ".")


class AmbiguousNumberError(ValueError):
    """A string such as `1.234` whose decimal separator is unknown. The argument is that string."""


def format_numbers(numbers: Floats) -> pa.Array:
    """Return the shortest string for each of `numbers`: `10` for 10.0, and null for NaN."""
    is_integer = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
    integers = pa.array(np.where(is_integer, numbers, 0).astype(np.int64)).cast(pa.string())
    if is_integer.all():
        return integers
    return pc.if_else(is_integer, integers, pa.array(numbers, from_pandas=True).cast(pa.string()))


def parse_numbers(strings: pa.Array, decimal: str | None, is_decimal_fixed: bool = True) -> Floats:
    """Return the number in each of one column's trimmed `strings`, or NaN if it holds none.

    `1,5`, `1 234.5`, `$12`, `(3)` and `4%` are unambiguous. Only strings such as `1,234` depend
    on the decimal separator.

    Args:
        decimal: The default decimal separator; None if there is none.
        is_decimal_fixed: If False, evidence from the other `strings` overrides `decimal`.

    Raises:
        AmbiguousNumberError: A string depends on the separator, and nothing determines it.
    """
    data_bytes = get_data_bytes(strings)
    if not data_bytes.isascii():
        strings = pc.utf8_normalize(strings, "NFKC")  # For full-width digits and Unicode spaces.
    elif not re.search(rb"[0-9]|[iI][nN][fF]", data_bytes):
        return np.full(len(strings), np.nan)
    if decimal == "." or b"." not in data_bytes:
        with_points = pc.replace_substring(strings, ",", ".") if decimal == "," else strings
        with suppress(pa.ArrowInvalid):
            if len(with_points) > _PROBE_LENGTH:
                _cast_to_floats(with_points[:_PROBE_LENGTH])
            return _cast_to_floats(with_points)
    numbers = np.full(len(strings), np.nan)
    is_candidate = match_pattern(strings, _NUMBER_CANDIDATE)
    if is_candidate.any():
        candidates = strings.filter(is_candidate)
        numbers[is_candidate] = _parse_formatted_numbers(candidates, decimal, is_decimal_fixed)
    return numbers


def detect_decimal_separators(strings: pa.Array) -> Ints:
    """Return the evidence in each of `strings`, from `NO_SEPARATOR` to `AMBIGUOUS_COMMA`."""
    evidence = np.full(len(strings), NO_SEPARATOR, np.int64)
    is_candidate = match_pattern(strings, _NUMBER_CANDIDATE)
    if is_candidate.any():
        amounts = _strip_units(strings.filter(is_candidate))
        fits_point = match_pattern(amounts, _DECIMAL_POINT_NUMBER)
        fits_comma = match_pattern(amounts, _DECIMAL_COMMA_NUMBER)
        evidence[is_candidate] = _classify_separators(amounts, fits_point, fits_comma)
    return evidence


def choose_decimal_separator(evidence: Ints, default: str | None) -> str | None:
    """Return a column's decimal separator, given the `evidence` of `detect_decimal_separators`.

    The result is `default` if no value is unambiguous, and None if the evidence is too weak.
    """
    counts = np.bincount(evidence, minlength=AMBIGUOUS_COMMA + 1)
    if not counts[POINT] and not counts[COMMA]:
        return default
    separator = "." if counts[POINT] > counts[COMMA] else ","
    supporting_count = max(counts[POINT], counts[COMMA])
    opposing_count = min(counts[POINT], counts[COMMA])
    grouped_count = counts[AMBIGUOUS_COMMA if separator == "." else AMBIGUOUS_POINT]
    # A few typos must not multiply all other numbers by a thousand.
    is_conclusive = (
        supporting_count >= _MIN_EVIDENCE_RATIO * opposing_count
        and _MIN_EVIDENCE_RATIO * supporting_count >= grouped_count
    )
    return separator if separator == default or is_conclusive else None


def _classify_separators(amounts: pa.Array, fits_point: Mask, fits_comma: Mask) -> Ints:
    """Return the evidence in `amounts`, given which of them parse with each decimal separator."""
    evidence = np.where(fits_point == fits_comma, NO_SEPARATOR, np.where(fits_point, POINT, COMMA))
    for separator, ambiguous_code in ((".", AMBIGUOUS_POINT), (",", AMBIGUOUS_COMMA)):
        if separator.encode() in get_data_bytes(amounts):
            has_separator = to_mask(pc.match_substring(amounts, separator))
            evidence[fits_point & fits_comma & has_separator] = ambiguous_code
    return evidence


def _parse_formatted_numbers(
    strings: pa.Array, decimal: str | None, is_decimal_fixed: bool
) -> Floats:
    amounts = _strip_units(strings)
    fits_point = match_pattern(amounts, _DECIMAL_POINT_NUMBER)
    fits_comma = match_pattern(amounts, _DECIMAL_COMMA_NUMBER)
    if not (is_decimal_fixed and decimal):
        evidence = _classify_separators(amounts, fits_point, fits_comma)
        decimal = choose_decimal_separator(evidence, decimal)
        is_ambiguous = evidence >= AMBIGUOUS_POINT
        if decimal is None and is_ambiguous.any():
            raise AmbiguousNumberError(strings[int(is_ambiguous.argmax())].as_py())
    uses_comma = fits_comma if decimal == "," else fits_comma & ~fits_point
    uses_point = fits_point & ~uses_comma
    numbers = np.full(len(strings), np.nan)
    for mask, thousands in ((uses_point, ","), (uses_comma, ".")):
        if mask.any():
            separators = f"[{thousands}{_GROUP_SEPARATORS}]"
            digits = pc.replace_substring_regex(amounts.filter(mask), separators, "")
            numbers[mask] = _cast_to_floats(pc.replace_substring(digits, ",", "."))
    is_percentage = to_mask(pc.ends_with(strings, "%"))
    if is_percentage.any():
        # Rounded through a string, since 1.1 / 100 differs from the float nearest to 0.011.
        numbers[is_percentage] = np.char.mod("%.15g", numbers[is_percentage] / 100).astype(float)
    return numbers


def _strip_units(strings: pa.Array) -> pa.Array:
    """Remove currencies and percent signs from `strings`, and write negatives with a hyphen."""
    data_bytes = get_data_bytes(strings)
    if re.search(rb"[A-DF-Zkz]", data_bytes):
        codes = f"{_CURRENCY_PREFIX}|[{_SPACES}]*({_CURRENCY_CODES})"
        strings = pc.replace_substring_regex(strings, codes, "")
    if not data_bytes.isascii() or b"$" in data_bytes or b"%" in data_bytes:
        strings = pc.replace_substring(strings, "\u2212", "-")
        signs = f"[{_SPACES}]*([{_CURRENCY_SIGNS}]|%$)[{_SPACES}]*"
        strings = pc.replace_substring_regex(strings, signs, "")
    if b"(" in data_bytes or to_mask(pc.ends_with(strings, "-")).any():
        strings = pc.replace_substring_regex(strings, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
    return strings


def _cast_to_floats(strings: pa.Array) -> Floats:
    return np.asarray(strings.cast(pa.float64()))
