"""Input files identified by the hash of their content, and checks that they are complete."""

import time
from collections.abc import Sequence

import xxhash
from pydantic import ConfigDict

from bayes_tasks.core.errors import InputError
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.io.source_file import (
    SourceFile,
    compute_file_digest,
    has_changed,
    iter_blocks,
    open_file,
)

_TEXT_SUFFIXES = (".csv", ".tsv", ".psv", ".txt")


class InputFile(StoredModel):
    """A source `file` and the `digest` of its content."""

    model_config = ConfigDict(frozen=True)

    file: SourceFile
    digest: str

    @classmethod
    def from_source_file(cls, file: SourceFile) -> InputFile:
        """Read `file` to compute its digest."""
        return cls(file=file, digest=compute_file_digest(file))

    @property
    def path(self) -> str:
        return self.file.path

    def has_prefix(self, size: int, digest: str) -> bool:
        """Return whether the file is longer than `size` bytes, and those bytes have `digest`."""
        if size >= self.file.size or self.file.is_live:
            return False
        hasher = xxhash.xxh3_128()
        remaining_bytes = size
        with open_file(self.file, decompress=False) as stream:
            for block in iter_blocks(stream):
                hasher.update(block[:remaining_bytes])
                remaining_bytes -= len(block)
                if remaining_bytes <= 0:
                    break
        return hasher.hexdigest() == digest

    def ends_with_newline(self) -> bool | None:
        """Return whether an uncompressed text file ends in a line break; None for other files."""
        is_raw_text = self.path.lower().endswith(_TEXT_SUFFIXES) and not self.file.archive
        if not (self.file.size and is_raw_text):
            return None
        with open_file(self.file) as stream:
            stream.seek(max(self.file.size - 2, 0))
            # In UTF-16, a zero byte follows the line break.
            return bool(stream.read(2).removesuffix(b"\0").endswith((b"\n", b"\r")))

    def check_unchanged(self) -> None:
        """Raise an `InputError` if the file changed since it was hashed. Call it after reading."""
        if has_changed(self.file):
            raise InputError(
                f"{self.path} changed while it was being read. Run again when it is complete."
            )


def wait_for_stable_files(files: Sequence[SourceFile], quiet_seconds: float) -> list[SourceFile]:
    """Sleep until the newest of `files` is `quiet_seconds` old, and return the unchanged ones."""
    now = time.time()
    recent_files = [file for file in files if now - file.modified < quiet_seconds]
    if recent_files:
        # A modification time in the future must not lengthen the wait.
        newest_age = max(0.0, now - max(file.modified for file in recent_files))
        time.sleep(quiet_seconds - newest_age)
    changed_paths = {file.path for file in recent_files if has_changed(file)}
    return [file for file in files if file.path not in changed_paths]
