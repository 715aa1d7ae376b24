"""The journal: an append-only copy of the ledger's events, from which `rebuild` restores them."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import NamedTuple

from bayes_tasks.store.ledger import FileEntry, LedgerEvent, get_utc_now
from bayes_tasks.store.location import StoreLocation

JOURNAL_FILE = "journal.jsonl"
# An object cannot be appended to, so a bucket has one file per transaction in this directory.
JOURNAL_DIRECTORY = "journal"


class JournalRecord(NamedTuple):
    """One line of the journal."""

    event: LedgerEvent
    entries: list[FileEntry]


def append_to_journal(location: StoreLocation, records: Sequence[JournalRecord]) -> None:
    """Append `records`, the events of one transaction, to the journal at `location`."""
    content = "\n".join(map(_format_record, records)).encode()
    if location.bucket_url:
        file_name = f"{records[-1].event.id:09}-{get_utc_now():%Y%m%d-%H%M%S}.jsonl"
        location.write_file(f"{JOURNAL_DIRECTORY}/{file_name}", content)
        return
    with (location.root / JOURNAL_FILE).open("ab", buffering=0) as journal:
        # The newline comes first, so that a truncated line does not corrupt the next one.
        separator = b"\n" if journal.tell() else b""
        journal.write(separator + content)


def read_journal(location: StoreLocation) -> list[JournalRecord]:
    """Return the last record of each event id at `location`, skipping truncated lines."""
    paths = [JOURNAL_FILE]
    if location.bucket_url:
        file_names = location.list_directory(JOURNAL_DIRECTORY)
        paths = [f"{JOURNAL_DIRECTORY}/{file_name}" for file_name in file_names]
    records_by_id = {}
    for path in paths:
        for line in (location.read_file(path) or b"").splitlines():
            with suppress(ValueError):
                record = _parse_record(line)
                records_by_id[record.event.id] = record
    return list(records_by_id.values())


def _format_record(record: JournalRecord) -> str:
    entries = [asdict(entry) for entry in record.entries]
    return json.dumps(asdict(record.event) | {"entries": entries})


def _parse_record(line: bytes) -> JournalRecord:
    event_fields = json.loads(line)
    entries = [FileEntry(**entry_fields) for entry_fields in event_fields.pop("entries")]
    return JournalRecord(LedgerEvent(**event_fields), entries)
