"""The tasks that decide whether a trained model is promoted, and register it as a version."""

from functools import partial
from pathlib import Path

from prefect.runtime import flow_run

from bayes_tasks.classifiers.evaluation import Evaluation
from bayes_tasks.config import RunConfig
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.evaluation.model_comparison import PromotionDecision
from bayes_tasks.ingestion.ingested_data import IngestedData
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.lifecycle.promotion import Challenger
from bayes_tasks.lifecycle.promotion_checks import check_beats_baseline
from bayes_tasks.lifecycle.registration import (
    Candidate,
    create_version,
    find_identical_version,
    list_later_versions,
    record_training,
)
from bayes_tasks.lifecycle.retraining_plan import RetrainingPlan
from bayes_tasks.prediction.file_scorer import FileScorer
from bayes_tasks.store.store import Store
from bayes_tasks.store.versions import Version
from bayes_tasks.tasks.decorators import uncached_task
from bayes_tasks.tasks.publishing import publish_event
from bayes_tasks.tasks.version_documents import VersionDocuments, write_config
from bayes_tasks.training.pipeline import load_holdout_model

__all__ = ["Candidate", "Training", "compare", "register"]


class Training(StoredModel):
    """The result of a training run.

    Attributes:
        version: The version that it created or found; None if there was nothing to do.
        current: The version in service afterwards.
        promoted: Whether this run put `version` in service.
        why: The reasons for the training and for the promotion decision.
        folder: The directory of `version`.
        metrics: The holdout model's metrics on the test rows.
    """

    version: str | None = None
    current: str | None
    promoted: bool = False
    why: str
    folder: Path | None = None
    metrics: dict[str, float | None] = {}


@uncached_task("Compare with the current model")
def compare(
    config: RunConfig, candidate: Candidate, plan: RetrainingPlan, current: str | None
) -> PromotionDecision:
    """Decide whether `candidate`, trained according to `plan`, replaces the version `current`.

    Args:
        config: The run's config.
        candidate: The artifacts of the training.
        plan: The retraining plan, which names the inputs and what has changed.
        current: The name of the version in service; None if there is none.

    Returns:
        The decision and its reason, for `register`.
    """
    decision = PromotionDecision(promote=True, why="It is the first model.")
    if current is not None:
        store = Store(config.store)
        champion = store.get_version(current)
        records = IngestedData(candidate.records.folder)
        holdout_model = load_holdout_model(records, candidate.trial.folder)
        challenger = Challenger(holdout_model, records, plan.inputs, config.data)
        earlier_challengers = list_later_versions(store, champion.name)
        decision = challenger.decide_promotion(champion, config.retrain, plan, earlier_challengers)
    if config.retrain.promote == "manual":
        reason = f"{decision.why} Promotion is manual: run `promote`."
        return decision.model_copy(update={"promote": False, "why": reason})
    return decision


@uncached_task("Register")
def register(
    config: RunConfig,
    candidate: Candidate,
    why: str = "Trained on request.",
    verdict: PromotionDecision | None = None,
    rival: str | None = None,
    is_trial: bool = False,
    is_silent: bool = False,
    inputs: list[InputFile] | None = None,
) -> Training:
    """Store `candidate` as a version, and promote it unless `verdict` says otherwise.

    A candidate that is no better than the baseline never replaces a version in service.

    Args:
        config: The run's config.
        candidate: The artifacts of the training.
        why: The reason for the training, for the ledger.
        verdict: The result of `compare`; None to promote without a comparison.
        rival: The version that was current when `verdict` was reached.
        is_trial: Whether to withhold promotion, and keep later runs from counting this training.
        is_silent: Whether to write no report and emit no event, as in a backtest.
        inputs: The files behind `candidate`, on which its report compares it with its predecessor.

    Returns:
        The version, and whether it was promoted.
    """
    store = Store(config.store)
    version = find_identical_version(store, candidate, config.training_digest, is_trial)
    if not version or version.config != config.model_dump(mode="json", exclude_unset=True):
        _validate_scoring_settings(config, candidate)
    champion = store.current()
    decision = verdict or PromotionDecision(promote=True, why=why)
    changed_rates = decision.changed_rates
    champion_name = rival
    if verdict is None:
        champion_name = champion.name if champion else None
    if decision.promote and champion:
        is_compared = verdict is not None
        decision = _check_candidate_quality(config, candidate, champion, is_compared) or decision
    if is_trial and decision.promote:
        reason = f"{decision.why} It would have been promoted, but this run is a trial."
        decision = PromotionDecision(promote=False, why=reason)
    if version is None:
        previous = champion or next(reversed(store.list_versions()), None)
        documents = VersionDocuments(config, candidate, decision, previous, inputs)
        write_documents = partial(write_config, config) if is_silent else documents.write_files
        version = create_version(
            store, candidate, config.training_digest, flow_run.id, write_documents, changed_rates
        )
    decision = record_training(store, version, why, decision, champion_name, flow_run.id, is_trial)
    if decision.promote and not is_silent:
        publish_event("model.promoted", config.name, version=version.name, why=decision.why)
    current = store.current()
    if current != version and not (is_trial or is_silent):
        publish_event("model.not-promoted", config.name, version=version.name, why=decision.why)
    return Training(
        version=version.name,
        current=current.name if current else None,
        promoted=decision.promote,
        why=why if decision.why == why else f"{why} {decision.why}",
        folder=version.directory,
        metrics=version.manifest.metrics,
    )


def _validate_scoring_settings(config: RunConfig, candidate: Candidate) -> None:
    """Reject settings that do not suit the model now, rather than in the next scoring run."""
    artifact = candidate.model
    scorer = FileScorer(
        artifact.folder / "model", artifact.digest, "", config.data, config.classifier
    )
    scorer.validate_settings()


def _check_candidate_quality(
    config: RunConfig, candidate: Candidate, champion: Version, is_compared: bool
) -> PromotionDecision | None:
    """Return a rejection if `candidate` is not shown to beat the baseline; otherwise None."""
    champion_evaluation = _read_evaluation(champion)
    problem = None
    if evaluation := Evaluation.read(candidate.evaluation.folder):
        problem = check_beats_baseline(evaluation, champion_evaluation, is_compared)
    elif config.data.test_share and champion_evaluation:
        problem = f"It has too few records to be evaluated, unlike {champion.name}."
    if not problem:
        return None
    return PromotionDecision(promote=False, why=f"{problem} To serve it anyway, run `promote`.")


def _read_evaluation(version: Version | None) -> Evaluation | None:
    """Return the evaluation of `version`; None if corrupt, which must not block a replacement."""
    if version is None or version.find_corrupt_files("evaluation"):
        return None
    return version.evaluation
