"""In-place editing of the JSON files that migrations change."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def edit_json(path: Path) -> Iterator[Any]:
    """Yield the parsed content of `path`, and write it back with the block's mutations."""
    document = json.loads(path.read_bytes())
    yield document
    path.write_text(json.dumps(document), "utf-8")
