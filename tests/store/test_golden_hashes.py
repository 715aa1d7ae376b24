"""Row and file hashes of release 0.1.0. They are stored, and depend on Arrow's formatting.

If a test fails after an upgrade of Arrow, fix the code: a new hash would count records twice.
"""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

from bayes_tasks.io.file_discovery import find_files
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.parsing.read_settings import ReadSettings
from bayes_tasks.parsing.row_hashes import hash_rows

VALUES = {
    "integer": pa.array([-42]),
    "large integer": pa.array([2**62 + 1]),
    "integral float": pa.array([1e15]),
    "fraction": pa.array([0.1 + 0.2]),
    "tiny fraction": pa.array([1.5e-7]),
    "single precision": pa.array([0.7], pa.float32()),
    "decimal": pa.array([Decimal("12.50")]),
    "boolean": pa.array([True]),
    "text": pa.array([" Zoë Straße "]),
    "padded code": pa.array(["007"]),
    "number as text": pa.array(["1e3"]),
    "bytes": pa.array([b"ab"]),
    "date": pa.array([date(2024, 2, 29)]),
    "midnight": pa.array([datetime(2024, 2, 29)], pa.timestamp("ns")),
    "timestamp": pa.array([datetime(2024, 2, 29, 13, 5, 7, 250_000)]),
    "zoned timestamp": pa.array([datetime(2024, 2, 29, 13, 5)], pa.timestamp("s", "Asia/Tokyo")),
    "time of day": pa.array([time(13, 5)]),
    "duration": pa.array([timedelta(seconds=90)], pa.duration("s")),
}
# The hash of each as a feature value, and as an id.
EXPECTED_HASHES = {
    "integer": (0x82A8E1C3907493A2, 0x65961E53CAB489BF),
    "large integer": (0xC42DF8A63CBB5015, 0xC42DF8A63CBB5015),
    "integral float": (0x8B1DDFB944F01080, 0xE1520805D75A0F83),
    "fraction": (0x8389A5A30AB12AAC, 0xE564EE94F7EE1A0C),
    "tiny fraction": (0x332191052D62C403, 0xE9DF5D0D0BBFF893),
    "single precision": (0x679510D93D642799, 0xB631065063FD4932),
    "decimal": (0x173D760C49A2E1E9, 0x5A4D59F38B6BC507),
    "boolean": (0x2CEC8E88849A7618, 0xF62DABEEBE39928D),
    "text": (0x6F4581A37F6CD5CF, 0x3D01CFDFCE28C199),
    "padded code": (0xF79A6791C9AFC761, 0x1770089363669B3B),
    "number as text": (0xBAF27FCD3F44FFB0, 0xEC1C5C5DE16E5C61),
    "bytes": (0xB25D9407605059B0, 0xB25D9407605059B0),
    "date": (0xA86CECD3F69EE47D, 0xA86CECD3F69EE47D),
    "midnight": (0xA86CECD3F69EE47D, 0xA86CECD3F69EE47D),
    "timestamp": (0xACF6E83E07E7D586, 0xACF6E83E07E7D586),
    "zoned timestamp": (0x696BFB4A4C83E84F, 0x696BFB4A4C83E84F),
    "time of day": (0x048D947E452D0809, 0x048D947E452D0809),
    "duration": (0xF84CE44E92168EFE, 0x2A98851469A5B8A0),
}


@pytest.mark.parametrize("name", VALUES)
def test_row_hash_matches_the_release(name):
    table = pa.table({"x": VALUES[name]})

    actual = tuple(hash_rows(table, ["x"], ReadSettings(), exact)[0] for exact in (False, True))

    assert actual == EXPECTED_HASHES[name]


def test_file_digest_matches_the_ledger_of_format_1():
    [file] = find_files(Path(__file__).parent / "format-1/records")

    assert InputFile.from_source_file(file).digest == "46c7f5df8fed2afd93a206961b60fd7b"
