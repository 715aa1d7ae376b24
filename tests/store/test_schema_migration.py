"""The migration of `schema.json` from the flat columns of formats 1 and 2."""

import json
import shutil
from pathlib import Path

import pytest
from pydantic import ValidationError

from bayes_tasks.preprocessing.flat_columns import flatten_column
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.store.migrations.schemas import convert_flat_columns

FIXTURE_DIRECTORY = Path(__file__).parent
SCHEMA_PATHS = sorted(FIXTURE_DIRECTORY.glob("format-*/store/models/**/schema.json"))


@pytest.mark.parametrize(
    "path", SCHEMA_PATHS, ids=lambda path: str(path.parent.relative_to(FIXTURE_DIRECTORY))
)
def test_released_schema_loads_only_after_migration_and_keeps_its_values(path, tmp_path):
    released = json.loads(path.read_bytes())
    with pytest.raises(ValidationError):
        Schema.model_validate(released)
    copy = Path(shutil.copy(path, tmp_path))

    convert_flat_columns(copy)

    schema = Schema.model_validate_json(copy.read_bytes())
    assert list(schema.order) == released["order"]
    for column, expected in zip(schema.columns, released["columns"], strict=True):
        actual = flatten_column(column)
        for key in ("kind", "decision", "states", "cuts", "gap_rate"):
            assert (actual.get(key) or None) == (expected.get(key) or None)
        # Format 3 gives a lexicon further keys.
        assert (actual.get("lexicon") or {}).items() >= (expected.get("lexicon") or {}).items()
        assert len(column.get_derived_features()) == len(expected.get("parts", ()))
        assert column.rules.in_seconds == expected["rules"].get("in_seconds", False)
