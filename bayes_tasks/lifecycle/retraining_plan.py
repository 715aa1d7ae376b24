"""Plan a scheduled retraining by comparing its files and settings with earlier trainings."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from bayes_tasks.core.errors import format_items
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.evaluation.model_comparison import PromotionRule
from bayes_tasks.ingestion.outlying_times import find_latest_regular_time
from bayes_tasks.ingestion.row_selection import RecencySettings
from bayes_tasks.ingestion.splits import LABELED_SPLITS
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.store.store import Store
from bayes_tasks.store.versions import Version

# The values of data.mode under which a new file invalidates rows that a model has counted.
_INVALIDATION_BY_MODE = {
    "snapshot": "a snapshot replaces what it counted",
    "latest": "later labels replace those that it counted",
}
_MAX_LISTED_FILES = 3


class RetrainSettings(RecencySettings, PromotionRule):
    """How new records enter the model, and when the result is promoted."""

    method: Literal["refit", "update"] = Field(
        "refit",
        description="`refit` trains from scratch. `update` keeps the structure and adds the new "
        "rows to the counts.",
    )
    fading: float = Field(
        1.0, gt=0, le=1, description="Each update first multiplies the old counts by this factor."
    )
    promote: Literal["auto", "manual"] = Field(
        "auto", description="With `manual`, a new version is registered but not put in service."
    )

    @model_validator(mode="after")
    def _validate_method(self) -> Self:
        if self.window and self.method == "update":
            raise ValueError("an update cannot forget rows. Use half_life instead of window.")
        if self.fading < 1 and self.method == "refit":
            raise ValueError("fading applies to updates. Set method: update, or use half_life.")
        return self

    @property
    def recency(self) -> RecencySettings:
        """Only the settings that ingestion depends on, so that the others keep its cache valid."""
        return RecencySettings(window=self.window, half_life=self.half_life)


class RetrainingPlan(StoredModel):
    """The `action` that a retraining takes, its `reason`, and the `inputs` that it reads.

    Attributes:
        supersedes_champion: Whether the current version's files or settings are out of date.
        files_changed: Whether a file that it was trained on has changed or been removed.
        settings_changed: Whether a training setting has changed.
    """

    action: Literal["nothing", "refit", "update"]
    reason: str
    inputs: list[InputFile] = []
    supersedes_champion: bool = False
    files_changed: bool = False
    settings_changed: bool = False


class _Changes(NamedTuple):
    """The differences between a version's files and settings and the present ones."""

    added_files: list[InputFile]
    modified_names: list[str]
    removed_names: list[str]
    settings_changed: bool

    def describe_invalidations(self) -> list[str]:
        """Return a phrase for each change that invalidates what the version has learned."""
        phrases = []
        if self.modified_names:
            phrases.append(f"{format_items(self.modified_names, _MAX_LISTED_FILES)} changed")
        if self.removed_names:
            phrases.append(f"{format_items(self.removed_names, _MAX_LISTED_FILES)} was removed")
        if self.settings_changed:
            phrases.append("a training setting changed")
        return phrases

    def describe_all(self) -> list[str]:
        """Return a phrase for each change; an empty list if nothing has changed."""
        phrases = self.describe_invalidations()
        if self.added_files:
            names = [input_file.file.name for input_file in self.added_files]
            phrases.append(f"{format_items(names, _MAX_LISTED_FILES)} arrived")
        return phrases


def plan_retraining(
    store: Store, inputs: list[InputFile], settings_digest: str, update: bool, mode: str | None
) -> RetrainingPlan:
    """Compare `inputs` and `settings_digest` with the last training and the current version.

    Args:
        settings_digest: The hash of the training settings.
        update: Whether to update the current version's counts where that is possible.
        mode: The value of `data.mode`.
    """
    with store.open_ledger() as ledger:
        trainings = ledger.list_events("training")
    if not trainings:
        return RetrainingPlan(action="refit", reason="There is no model yet.", inputs=inputs)
    last_trained = store.get_version(trainings[-1].version)
    phrases = _find_changes(last_trained, inputs, settings_digest).describe_all()
    if not phrases:
        reason = f"No file or setting has changed since {last_trained.name}."
        return RetrainingPlan(action="nothing", reason=reason)
    reason = f"Since {last_trained.name}: {'; '.join(phrases)}."
    champion = store.current()
    if champion is None:
        return RetrainingPlan(action="refit", reason=reason, inputs=inputs)

    changes = _find_changes(champion, inputs, settings_digest)
    invalidations = changes.describe_invalidations()
    if changes.added_files and mode in _INVALIDATION_BY_MODE:
        invalidations.append(_INVALIDATION_BY_MODE[mode])
    if update:
        obstacle = _find_update_obstacle(champion, changes, invalidations)
        if obstacle is None:
            update_inputs = _select_update_inputs(champion, inputs, changes.added_files)
            return RetrainingPlan(action="update", reason=reason, inputs=update_inputs)
        reason += f" Refitted, since {champion.name} cannot be updated: {obstacle}."
    return RetrainingPlan(
        action="refit",
        reason=reason,
        inputs=inputs,
        supersedes_champion=bool(invalidations),
        files_changed=bool(changes.modified_names or changes.removed_names),
        settings_changed=changes.settings_changed,
    )


def _find_changes(version: Version, inputs: Sequence[InputFile], settings_digest: str) -> _Changes:
    """Match `inputs` to the files of `version` by content, so that a renamed file is no change."""
    known_files = version.records.summary.files
    unmatched_counts = Counter(file.digest for file in known_files)
    known_keys = {(file.path, file.digest) for file in known_files}
    # Files that are still at their path are matched first, so that it is the copy that is new.
    ordered_inputs = sorted(inputs, key=lambda file: (file.path, file.digest) not in known_keys)
    unmatched_inputs = []
    for input_file in ordered_inputs:
        if unmatched_counts[input_file.digest]:
            unmatched_counts[input_file.digest] -= 1
        else:
            unmatched_inputs.append(input_file)
    new_content_paths = {input_file.path for input_file in unmatched_inputs}
    lost_paths = [file.path for file in known_files if unmatched_counts[file.digest]]
    modified_paths = [path for path in lost_paths if path in new_content_paths]
    removed_paths = [path for path in lost_paths if path not in new_content_paths]
    return _Changes(
        added_files=[file for file in unmatched_inputs if file.path not in modified_paths],
        modified_names=[PurePath(path).name for path in modified_paths],
        removed_names=[PurePath(path).name for path in removed_paths],
        settings_changed=version.manifest.settings != settings_digest,
    )


def _find_update_obstacle(
    champion: Version, changes: _Changes, invalidations: Sequence[str]
) -> str | None:
    """Return the reason why `champion` cannot be updated with `changes`, or None."""
    if invalidations:
        return "; ".join(invalidations)
    if not changes.added_files:
        return "it lacks no file"
    if not champion.model.classifier.is_updatable:
        return "it has no counts"
    if time_axis := champion.records.summary.clock:
        times = champion.records.row_log.read_times(LABELED_SPLITS)
        if times.max() > find_latest_regular_time(times, time_axis.is_date):
            return "it counted rows that are dated far after the others"
    return None


def _select_update_inputs(
    champion: Version, inputs: Sequence[InputFile], added_files: list[InputFile]
) -> list[InputFile]:
    """Return the `inputs` with rows that `champion` has not counted yet, then `added_files`."""
    pending_digests = {file.digest for file in champion.records.summary.files if file.pending}
    pending_files = [
        input_file
        for input_file in inputs
        if input_file.digest in pending_digests and input_file not in added_files
    ]
    return [*pending_files, *added_files]
