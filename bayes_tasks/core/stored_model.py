"""The base of every pydantic model that is written to a store, a cache or a ledger."""

from pydantic import BaseModel, ConfigDict


class StoredModel(BaseModel):
    """A model in which an unknown key is an error.

    Pydantic ignores unknown keys by default, so a renamed field that has a default would load
    without an error and hold the wrong value. A stored key may be renamed only in a migration.
    """

    # A command uses few of the models that it imports, so validators are built on first use.
    model_config = ConfigDict(extra="forbid", defer_build=True)
