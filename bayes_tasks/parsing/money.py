"""Columns of PostgreSQL's `money` type, which are read in currency units but hashed in cents."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

# The key of field metadata that marks such a column. Its value is the number of fractional digits.
MONEY_SCALE_KEY = b"bayes_tasks.money_scale"


def convert_money_to_cents(table: pa.Table, names: Iterable[str]) -> pa.Table:
    """Return `table` with each `money` column among `names` as integers in its smallest unit."""
    for name in names:
        if scale := (table.field(name).metadata or {}).get(MONEY_SCALE_KEY):
            cents = pc.round(pc.multiply(table[name], 10.0 ** int(scale)))
            index = table.schema.get_field_index(name)
            table = table.set_column(index, name, cents.cast(pa.int64(), safe=False))
    return table
