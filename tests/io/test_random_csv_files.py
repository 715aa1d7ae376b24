"""Random tables in random dialects, encodings and non-record lines."""

import csv
import io
import random
import re

import pytest

from bayes_tasks.core.errors import InputError
from bayes_tasks.io.csv import chunks
from bayes_tasks.io.file_discovery import find_files
from bayes_tasks.io.read_log import get_read_notes
from bayes_tasks.io.readers import read_batches, read_table
from bayes_tasks.parsing.read_settings import ReadSettings

TOWNS = {
    "utf-8": ["Köln", "東京", "São Paulo"],
    "utf-8-sig": ["Łódź", "Αθήνα", "Bath"],
    "utf-16": ["Москва", "Nîmes", "서울"],
    "cp1252": ["Köln", "München", "Düsseldorf"],
    "cp932": ["東京", "大阪", "名古屋"],
    "koi8_r": ["Москва", "Казань", "Самара"],
}
NOTES = ["ok", "late, again", 'a 5" disk', "a;b|c", "two\nlines", "it's fine", "Total", "#1 fan"]
TITLES = ["Loans", "Loans, first quarter", "# made by hand, twice", "Table 7: all; by day", ""]
FOOTERS = ["(20 rows)", "Source: the ledger", "__________", "# end", "Note: late, in part", ""]


class RandomCsvFile:
    """A random `table`, and the `fragments` of its file: pairs of a line type and its text."""

    def __init__(self, seed, directory):
        self.rng = rng = random.Random(seed)
        self.encoding = rng.choice(list(TOWNS))
        # A few words do not always identify a legacy encoding.
        self.encoding_setting = None if self.encoding.startswith("utf") else self.encoding
        self.delimiter = rng.choice(",;\t|")
        self.decimal = "." if self.delimiter == "," else rng.choice(".,")
        self.quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        self.newline = rng.choice(["\n", "\r\n", "\r"])
        self.row_count = rng.choice([4, 12, 60])
        names = ["key", "count", "amount", "town", "note", "day"]
        self.table = {
            name: self.generate_column(name) for name in rng.sample(names, rng.randint(2, 6))
        }
        self.fragments = list(self.generate_fragments())
        self.path = directory / f"{seed}.csv"
        self.path.write_bytes(
            "".join(fragment for _, fragment in self.fragments).encode(self.encoding)
        )

    def generate_column(self, name):
        rng = self.rng
        generate_value = {
            "key": lambda n: f"K{n}",
            "count": lambda n: rng.randint(1, 900),
            "amount": lambda n: rng.randint(-2000, 90_000) / 100,
            "town": lambda n: TOWNS[self.encoding][n % 3],
            "note": lambda n: rng.choice(NOTES),
            "day": lambda n: f"2024-03-{n % 28 + 1:02}",
        }[name]
        missing_fraction = 0.1 if name == "amount" else 0
        return [
            None if n and rng.random() < missing_fraction else generate_value(n)
            for n in range(self.row_count)
        ]

    def format_line(self, values):
        values = [
            f"{value:.2f}".replace(".", self.decimal) if type(value) is float else value
            for value in values
        ]
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=self.delimiter, quoting=self.quoting).writerow(values)
        return buffer.getvalue().removesuffix("\r\n") + self.newline

    def generate_fragments(self):
        rng, width = self.rng, len(self.table)

        def generate_notes(choices):
            padded = rng.random() < 0.5
            for note in rng.sample(choices, rng.choice([0, 0, 1, 3])):
                yield (
                    "other",
                    self.format_line([note] + [""] * (width - 1))
                    if padded
                    else note + self.newline,
                )

        yield from generate_notes(TITLES)
        yield "header", self.format_line(self.table)
        if rng.random() < 0.2:
            yield "other", self.delimiter.join(["----"] * width) + self.newline
        for record in zip(*self.table.values(), strict=True):
            yield "record", self.format_line(record)
            if rng.random() < 0.03:
                yield (
                    "other",
                    rng.choice(
                        [self.newline, self.format_line([""] * width), self.format_line(self.table)]
                    ),
                )
        if rng.random() < 0.3 and "count" in list(self.table)[1:]:
            sums = {"count": sum(self.table["count"]), next(iter(self.table)): "Total"}
            yield "other", self.format_line([sums.get(name) for name in self.table])
        yield from generate_notes(FOOTERS)

    def get_line_numbers(self, requested_type):
        """Return the 1-based numbers of the lines of `requested_type`."""
        types = [line_type for line_type, fragment in self.fragments for _ in fragment.splitlines()]
        return [number for number, line_type in enumerate(types, 1) if line_type == requested_type]


def check_random_files(seeds, directory, monkeypatch, check_file):
    rejected_count = 0
    for seed in seeds:
        file = RandomCsvFile(seed, directory)
        monkeypatch.setattr(chunks, "CHUNK_BYTES", file.rng.choice([301, 1 << 20]))
        try:
            check_file(file)
        except InputError as error:
            assert re.search(rf"{seed}.csv: .*line \d+ .*`\w+", str(error))
            rejected_count += 1
    assert rejected_count < 0.05 * len(seeds)


@pytest.mark.slow
def test_random_table_round_trips_or_is_rejected_with_a_line_number(tmp_path, monkeypatch):
    def check_file(file):
        assert read_table(file.path, encoding=file.encoding_setting).to_pydict() == file.table, (
            file.path
        )

    check_random_files(range(200), tmp_path, monkeypatch, check_file)


@pytest.mark.slow
def test_read_and_skipped_lines_cover_the_file(tmp_path, monkeypatch):
    def check_file(file):
        batches = list(
            read_batches(find_files(file.path)[0], ReadSettings(encoding=file.encoding_setting))
        )
        skip_notes = "".join(
            note.partition(": left out")[2] for note in get_read_notes(batches[-1])
        )
        ranges = re.findall(r"(\d+)(?:-(\d+))?", skip_notes)
        skipped_lines = [
            n for first, last in ranges for n in range(int(first), int(last or first) + 1)
        ]
        records = [row.values() for batch in batches for row in batch.to_pylist()]
        read_count = sum(1 + "".join(filter(None, values)).count("\n") for values in records)

        assert sorted(skipped_lines) == file.get_line_numbers("other"), file.path
        assert 1 + read_count + len(skipped_lines) == len(
            file.path.read_text(file.encoding).splitlines()
        )

    check_random_files(range(200, 400), tmp_path, monkeypatch, check_file)
