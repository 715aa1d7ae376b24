"""Runs with one-off changes to the config, which are trials unless they are applied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from bayes_tasks.io.config_files import parse_override
from bayes_tasks.store.cache import compute_digest
from bayes_tasks.store.run_summary import RunSummary
from bayes_tasks.store.store import Store

_TRIALS_DIRECTORY = "trials"


@dataclass(frozen=True)
class Experiment:
    """How one run departs from its config.

    Attributes:
        changes: The `name=value` lines of the flow's `changes`.
        is_trial: Whether the run must leave deliveries, promotions and live metrics unchanged.
    """

    flow_name: str
    changes: tuple[str, ...]
    is_trial: bool

    @classmethod
    def from_parameters(cls, flow_name: str, changes: str | None, apply: bool) -> Self:
        """Return the experiment of a run of `flow_name` with these flow parameters."""
        lines = tuple(filter(None, map(str.strip, (changes or "").splitlines())))
        return cls(flow_name, lines, is_trial=bool(lines) and not apply)

    @property
    def run_name(self) -> str:
        """The name of the run in `status`, where a trial must not replace the last regular run."""
        return f"custom {self.flow_name}" if self.is_trial else self.flow_name

    def merge_overrides(self, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return `overrides` updated with `changes`."""
        return {**(overrides or {}), **dict(map(parse_override, self.changes))}

    def annotate_message(self, message: str) -> str:
        """Return `message` preceded by `changes`, if there are any."""
        if not self.changes:
            return message
        introduction = "Trial with" if self.is_trial else "With"
        return f"{introduction} {', '.join(self.changes)}: {message}"

    def annotate_summary(self, summary: RunSummary) -> RunSummary:
        """Return `summary` under `run_name`, with a message that names `changes`."""
        updates: dict[str, Any] = {
            "flow": self.run_name,
            "message": self.annotate_message(summary.message),
        }
        if self.is_trial:
            advice = "this was a trial. To make it count, pass --apply."
            updates |= {"advice": [*summary.advice, advice], "held_back_version": None}
        return RunSummary(**dict(summary) | updates)


def get_trial_directory(store: Store, version: str, changes: Sequence[str] = ()) -> str:
    """Return a directory in `store` that only trials of `version` with the same `changes` share."""
    name = f"{version}-{compute_digest(changes)[:8]}" if changes else version
    return store.location.get_path(f"{_TRIALS_DIRECTORY}/{name}")
