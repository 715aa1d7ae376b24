"""The time zone at the end of a timestamp string: an offset, an abbreviation or an IANA name."""

import re
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# How a time is given: without a zone, in UTC, or in any other zone.
type Clock = Literal["naive", "utc", "local"]
CLOCKS: tuple[Clock, ...] = ("naive", "utc", "local")

_OFFSET = r"[+-]\d\d?(?::?\d\d)?"
_IANA_NAME = r"[A-Z][A-Za-z]+(?:/[\w+-]+)+"
# It includes the name that Java appends in brackets, and that JavaScript appends in parentheses.
ZONE_PATTERN = (
    rf"(?:(?i:utc|gmt)? ?{_OFFSET}(?: [A-Z]{{3,5}})?|(?i:z|utc|gmt)|[A-Z]{{3,5}}|{_IANA_NAME})"
    r"(?:\[[\w/+-]+\]| \([^)]*\))?"
)
_ZONED_TIMESTAMP = (
    r"^(?P<head>.*?(?:\d:\d\d(?::\d\d)?|\dT\d{2,6})(?:[.,]\d+)?(?i: ?[ap]\.?m\.?)?)"
    rf" ?(?P<zone>{ZONE_PATTERN})(?P<tail>(?: \d{{4}})?)$"
)
# Abbreviations with several meanings, such as BST, CST and IST, are local times of unknown offset.
_ABBREVIATIONS_BY_HOURS = {
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "MST PDT",
    -6: "MDT",
    -5: "EST CDT",
    -4: "EDT",
    -3: "BRT",
    0: "Z UTC GMT WET",
    1: "CET MEZ WEST WAT",
    2: "CEST MESZ EET SAST CAT",
    3: "EEST MSK EAT",
    8: "AWST HKT SGT",
    9: "JST KST",
    10: "AEST",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_HOURS_BY_ABBREVIATION = {
    name: hours for hours, names in _ABBREVIATIONS_BY_HOURS.items() for name in names.split()
}


class TimeZone(NamedTuple):
    """The zone of a timestamp.

    Attributes:
        offset_minutes: The local time minus UTC; NaN if it is unknown.
        name: The IANA name, such as `Europe/Berlin`, if one is given.
    """

    clock: Clock
    offset_minutes: float = np.nan
    name: str | None = None


def split_zones(strings: pa.Array) -> tuple[pa.Array, pa.DictionaryArray]:
    """Return `strings` without their zones, and the text of each zone; "" where there is none."""
    fields = pc.extract_regex(strings, _ZONED_TIMESTAMP)
    head, zones, tail = fields.flatten()
    naive = pc.coalesce(pc.binary_join_element_wise(head, tail, ""), strings)
    return naive, zones.fill_null("").dictionary_encode()


def parse_iso_offsets(strings: pa.Array) -> tuple[list[TimeZone], NDArray[np.int32]]:
    """Return the zones of `strings`, which end in Z or an offset, and each one's index in them."""
    endings = pc.utf8_slice_codeunits(strings.fill_null("Z"), -len("+01:00"))
    distinct_endings = pc.if_else(pc.ends_with(endings, "Z"), "Z", endings).dictionary_encode()
    offsets = [re.sub(r"^[^+\-Z]*", "", text) for text in distinct_endings.dictionary.to_pylist()]
    return list(map(parse_zone, offsets)), np.asarray(distinct_endings.indices)


def parse_zone(zone_text: str) -> TimeZone:
    """Return the zone that `zone_text`, which is empty or matches `ZONE_PATTERN`, denotes."""
    if not zone_text:
        return TimeZone("naive")
    zone_text = zone_text.partition(" (")[0]
    name_match = re.search(_IANA_NAME, zone_text)
    name = name_match[0] if name_match and not name_match[0].startswith("Etc/") else None
    if offset := re.match(r"[A-Za-z ]*([+-])(\d\d??):?(\d\d)?(?!\d)", zone_text):
        sign = -1 if offset[1] == "-" else 1
        minutes = sign * (60.0 * int(offset[2]) + int(offset[3] or 0))
    else:
        abbreviation = zone_text.partition("[")[0].removeprefix("Etc/").upper()
        minutes = 60.0 * _HOURS_BY_ABBREVIATION.get(abbreviation, np.nan)
    return TimeZone("utc" if minutes == 0 and not name else "local", minutes, name)
