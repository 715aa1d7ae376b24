"""The summary that each run stores in the ledger for `status`."""

from datetime import date, datetime
from typing import Literal

from pydantic import Field, field_validator

from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.evaluation.batch_changes import BatchChanges
from bayes_tasks.evaluation.segments import Segments
from bayes_tasks.store.ledger import get_utc_now
from bayes_tasks.store.store import Store

RunResult = Literal["done", "needs a look", "failed"]
RunFilter = Literal["any", "failed", "tracked drift", "scored rows", "drifted"]

_MAX_MESSAGE_LENGTH = 600
# What the JSON of a matching summary contains. No string can, since JSON escapes its quotes.
_JSON_FRAGMENTS: dict[RunFilter, str] = {
    "any": "",
    "failed": '"ending":"failed"',
    "tracked drift": '"drift_since":{',
    "scored rows": '"batch_changes":{',
    "drifted": '"drifted":[{',
}


class RunSummary(StoredModel):
    """The result of one run, in a few lines of text.

    Attributes:
        flow: The name of the flow.
        ending: Whether the run succeeded, succeeded with a warning, or failed.
        message: One line, as `status` lists it.
        details: Further lines that do not fit in `message`.
        advice: The actions that the user should take, if any.
        output_location: The directory, file or table that has the run's `outputs`.
        held_back_version: The version that awaits a decision after this training run.
        segments: The live metrics by segment, from an `evaluate` run.
        drift_since: The first day of each drift that has not ended; None unless the run checked.
        batch_changes: How the rows of a `score` run differ from training.
    """

    flow: str
    ending: RunResult = "done"
    message: str
    version: str | None = None
    details: list[str] = []
    outputs: list[str] = []
    advice: list[str] = []
    output_location: str | None = None
    held_back_version: str | None = None
    segments: Segments | None = None
    drift_since: dict[str, date] | None = None
    batch_changes: BatchChanges | None = None
    time: datetime = Field(default_factory=get_utc_now)

    @property
    def final_message(self) -> str:
        """The message of the run's final Prefect state: `message` and `output_location`."""
        if not self.output_location:
            return self.message
        return f"{self.message.rstrip('.')}. Output: {self.output_location}"

    @field_validator("message")
    @classmethod
    def _truncate_message(cls, message: str) -> str:
        """Return `message` on one line of at most `_MAX_MESSAGE_LENGTH` characters."""
        line = " ".join(message.split())
        return line if len(line) <= _MAX_MESSAGE_LENGTH else f"{line[: _MAX_MESSAGE_LENGTH - 1]}…"


def save_run_summary(store: Store, summary: RunSummary) -> None:
    """Add `summary` to the ledger of `store`, unless that would create the store."""
    if store.exists:
        with store.open_ledger(write=True) as ledger:
            ledger.add_run(summary.flow, summary.model_dump_json())


def list_run_summaries(
    store: Store, limit: int, flow_name: str | None = None, run_filter: RunFilter = "any"
) -> list[RunSummary]:
    """Return the last `limit` runs that pass `run_filter`, newest first; by default of any flow."""
    with store.open_ledger() as ledger:
        documents = ledger.list_run_summaries(limit, flow_name, _JSON_FRAGMENTS[run_filter])
    return [RunSummary.model_validate_json(document) for document in documents]
