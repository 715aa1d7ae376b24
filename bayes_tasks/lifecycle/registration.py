"""Turn cached artifacts into a version, and record its training and promotion in the ledger."""

import shutil
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from bayes_tasks.classifiers.evaluation import Evaluation
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.evaluation.model_comparison import PromotionDecision
from bayes_tasks.ingestion.ingested_data import IngestedData
from bayes_tasks.ingestion.splits import DataSplit
from bayes_tasks.prediction.model import Model
from bayes_tasks.store.cache import Artifact, compute_digest
from bayes_tasks.store.checksums import CHECKSUMS_FILE, build_directory
from bayes_tasks.store.ledger import EventKind, FileEntry
from bayes_tasks.store.store import Store
from bayes_tasks.store.versions import Manifest, Version


class Candidate(StoredModel):
    """The artifacts of one training, which together make a version.

    Attributes:
        records: The ingested rows.
        trial: The holdout classifier, which was not trained on the test rows.
        evaluation: The metrics of `trial` on the test rows.
        model: The final model, trained on all rows.
        imputer: The network that imputed missing values for the structure search.
        structure: The learned structure.
        folds: The result of cross-validation.
        updates: The version whose structure is reused, in place of `imputer` and `structure`.
        segments: The metrics of `trial` by segment.
    """

    records: Artifact
    trial: Artifact
    evaluation: Artifact
    model: Artifact
    imputer: Artifact | None = None
    structure: Artifact | None = None
    folds: Artifact | None = None
    updates: Artifact | None = None
    segments: Artifact | None = None


def find_identical_version(
    store: Store, candidate: Candidate, settings_digest: str, is_trial: bool
) -> Version | None:
    """Return the newest intact version with the same artifacts and settings, or None.

    Unless `is_trial`, a trial's version is skipped, since it stores that trial's config.
    """
    with store.open_ledger() as ledger:
        regular_names = {event.version for event in ledger.list_events("training")}
    digest = _compute_candidate_digest(candidate, settings_digest)
    for version in reversed(store.list_versions()):
        if not (is_trial or version.name in regular_names):
            continue
        if version.find_corrupt_files("manifest") or version.manifest.recipe != digest:
            continue
        if not version.find_corrupt_files():
            return version
    return None


def list_later_versions(store: Store, champion_name: str) -> list[Version]:
    """Return the versions that were registered after `champion_name`, except those of trials."""
    with store.open_ledger() as ledger:
        regular_names = {event.version for event in ledger.list_events("training")}
    versions = store.list_versions()
    start = [version.name for version in versions].index(champion_name) + 1
    return [version for version in versions[start:] if version.name in regular_names]


def create_version(
    store: Store,
    candidate: Candidate,
    settings_digest: str,
    run_id: str | None,
    write_extra_files: Callable[[Path, Manifest], None],
    changed_rates: dict[str, float],
) -> Version:
    """Copy `candidate` from the cache into a new version of `store`.

    Args:
        write_extra_files: Called with the version's temporary directory and its manifest, before
            the checksums are computed.
        changed_rates: As in `Manifest`.
    """
    version_directory = store.claim_version_directory()
    with build_directory(version_directory, durable=True) as directory:
        _copy_artifacts(candidate, directory)
        model = Model.load(directory / "model")
        evaluation = Evaluation.read(directory)
        manifest = Manifest(
            version=version_directory.name,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            run=run_id,
            recipe=_compute_candidate_digest(candidate, settings_digest),
            settings=settings_digest,
            method=model.classifier.method,
            target=model.target_name,
            rows=IngestedData(directory / "records").summary.labeled_row_count,
            updates=candidate.updates.folder.name if candidate.updates else None,
            metrics=evaluation.metrics if evaluation else {},
            test_rows=evaluation.rows if evaluation else 0,
            test_period=_find_test_period(IngestedData(candidate.records.folder)),
            changed_rates=changed_rates,
        )
        (directory / "manifest.json").write_text(manifest.model_dump_json(indent=1), "utf-8")
        write_extra_files(directory, manifest)
    return store.publish_version(version_directory)


def record_training(
    store: Store,
    version: Version,
    reason: str,
    decision: PromotionDecision,
    champion_name: str | None,
    run_id: str | None,
    is_trial: bool,
) -> PromotionDecision:
    """Record the training of `version` and, if `decision` is still valid, its promotion.

    Both are written in one transaction.

    Args:
        reason: Why the version was trained.
        champion_name: The version that was current when `decision` was made.
        is_trial: Whether to record a trial training, which `plan_retraining` and `status` ignore.

    Returns:
        `decision`, or a rejection if the ledger has changed or a rollback is active.
    """
    files = version.records.summary.files
    entries = [FileEntry(file.path, file.digest, file.rows) for file in files]
    with store.open_ledger(write=True) as ledger:
        current_name = ledger.get_current_version()
        rejection = None
        if current_name == version.name:
            rejection = f"{version.name} is the current version already."
        elif ledger.is_rollback_active():
            rejection = (
                f"{decision.why} The rollback to {current_name} holds until `promote --release`."
            )
        elif decision.promote and current_name != champion_name:
            rejection = f"{current_name} was promoted in the meantime."
        if rejection:
            decision = PromotionDecision(promote=False, why=rejection)
        training_reason = reason if decision.promote else f"{reason} {decision.why}"
        event_kind: EventKind = "trial training" if is_trial else "training"
        ledger.record_event(event_kind, version.name, training_reason, run_id, entries)
        if decision.promote:
            ledger.record_event("promotion", version.name, decision.why, run_id)
    return decision


def _find_test_period(records: IngestedData) -> tuple[str, str] | None:
    """Return the first and the last time of the test rows; None without `data.time`."""
    time_axis = records.summary.clock
    if time_axis is None or not records.summary.rows[DataSplit.TEST.name]:
        return None
    times = records.row_log.read_times([DataSplit.TEST])
    return time_axis.format_time(times.min()), time_axis.format_time(times.max())


def _compute_candidate_digest(candidate: Candidate, settings_digest: str) -> str:
    # Stored digests have no entry for absent segments, and must stay reproducible.
    artifacts = [artifact for name, artifact in candidate if artifact or name != "segments"]
    return compute_digest(settings_digest, artifacts)


def _copy_artifacts(candidate: Candidate, directory: Path) -> None:
    """Copy the files of `candidate` to `directory`; links would expose it to cache corruption."""

    def copy_artifact(artifact: Artifact, destination: Path, *ignored_patterns: str) -> None:
        ignore = shutil.ignore_patterns(CHECKSUMS_FILE, *ignored_patterns)
        shutil.copytree(artifact.folder, destination, ignore=ignore, dirs_exist_ok=True)

    copy_artifact(candidate.model, directory)
    copy_artifact(candidate.evaluation, directory)
    copy_artifact(candidate.trial, directory / "trial")
    copy_artifact(candidate.records, directory / "records", "*.arrow")
    if candidate.segments:
        copy_artifact(candidate.segments, directory)
    if candidate.structure:
        shutil.copy(candidate.structure.folder / "design.json", directory)
    if candidate.folds:
        pooled_evaluation_path = candidate.folds.folder / "evaluation.json"
        if pooled_evaluation_path.exists():
            shutil.copy(pooled_evaluation_path, directory / "folds.json")
    if candidate.updates:
        base_version = Version(candidate.updates.folder)
        shutil.copy(base_version.intact("design.json"), directory)
        IngestedData(directory / "records").add_history(base_version.records)
