"""An empty substitute for an output table that a query reads before any run has created it.

It is created in the query's transaction, which is never committed.
"""

import re
from collections.abc import Iterator
from itertools import islice, product

from bayes_tasks.core.stored_model import StoredModel

# The columns that every output table has.
_FIXED_COLUMN_TYPES = {
    "source": "text",
    "row": "bigint",
    "prediction": "text",
    "probability": "double precision",
    "model_version": "text",
    "scored_at": "timestamptz",
}
# One type of each family whose members PostgreSQL compares with each other.
_CANDIDATE_TYPES = ("text", "numeric", "uuid", "timestamp", "boolean", "bytea")
_MAX_COMBINATIONS = len(_CANDIDATE_TYPES) ** 4


class PlaceholderTable(StoredModel):
    """The output table `name`, with the `copied_columns` that it has from the input, ids first."""

    name: str
    copied_columns: list[str]

    def iter_column_types(self, query: str) -> Iterator[dict[str, str]]:
        """Yield the possible types of the columns, with all copied ones as text first.

        Their real types are those of the result of `query`, which cannot be known before the
        table exists. Only the columns that `query` mentions are varied, the ids most often.
        """
        default_types = _FIXED_COLUMN_TYPES | dict.fromkeys(self.copied_columns, "text")
        names = [name for name in reversed(self.copied_columns) if mentions_name(query, name)]
        for sql_types in islice(product(_CANDIDATE_TYPES, repeat=len(names)), _MAX_COMBINATIONS):
            yield default_types | dict(zip(names, sql_types, strict=True))


def mentions_name(query: str, name: str) -> bool:
    """Return whether `query` contains `name` as a whole word, in any letter case."""
    return re.search(rf"(?<!\w){re.escape(name)}(?!\w)", query, re.IGNORECASE) is not None
