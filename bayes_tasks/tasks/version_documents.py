"""Write the config and the training report of a version that is being registered."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bayes_tasks.classifiers.evaluation import Evaluation
from bayes_tasks.classifiers.serialization import load_classifier_spec
from bayes_tasks.config import RunConfig
from bayes_tasks.core.errors import InputError
from bayes_tasks.evaluation.model_comparison import PromotionDecision
from bayes_tasks.evaluation.segments import Segments
from bayes_tasks.ingestion.ingested_data import IngestedData
from bayes_tasks.ingestion.splits import DataSplit
from bayes_tasks.io.file_discovery import discover_files
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.lifecycle.registration import Candidate
from bayes_tasks.lifecycle.version_comparison import ComparedVersion, compare_versions
from bayes_tasks.prediction.explanations.effect_summary import EffectSummary
from bayes_tasks.prediction.model import Model
from bayes_tasks.reports.document import SUMMARY_TITLE, Report, Section, Text
from bayes_tasks.reports.renderers.figures import draw_figures
from bayes_tasks.reports.renderers.html import to_html
from bayes_tasks.reports.run_summaries import format_timestamp
from bayes_tasks.reports.sections.comparison import COMPARISON_TITLE, build_comparison_section
from bayes_tasks.reports.sections.segments import build_segment_section
from bayes_tasks.reports.training import build_training_report
from bayes_tasks.store.store import Store
from bayes_tasks.store.versions import Manifest, Version
from bayes_tasks.tasks.training import ImputationSummary
from bayes_tasks.training.pipeline import load_holdout_model


def write_config(config: RunConfig, directory: Path, manifest: Manifest) -> None:
    """Write the settings that the user gave in `config` into the version `directory`."""
    config_json = config.model_dump_json(indent=1, exclude_unset=True)
    (directory / "config.json").write_text(config_json, "utf-8")


@dataclass(frozen=True)
class VersionDocuments:
    """What the report of a `candidate` needs beyond the files of its version.

    Attributes:
        previous: The version to compare it with; None for the first.
        inputs: The files that it was trained on; None if they are not known.
    """

    config: RunConfig
    candidate: Candidate
    decision: PromotionDecision
    previous: Version | None
    inputs: list[InputFile] | None

    def write_files(self, directory: Path, manifest: Manifest) -> None:
        """Write the config, and the report as JSON for later runs and as HTML, into `directory`."""
        write_config(self.config, directory, manifest)
        report = draw_figures(self._build_report(directory, manifest))
        (directory / "report.json").write_text(report.model_dump_json(), "utf-8")
        # Only the HTML has this summary: a later run that reuses the version publishes its own.
        report.sections.insert(0, self._build_summary_section(manifest))
        (directory / "report.html").write_text(to_html(report), "utf-8")

    def _build_summary_section(self, manifest: Manifest) -> Section:
        """Return the decision at training. The page cannot change, so it names no current state."""
        created = format_timestamp(manifest.created, self.config.schedule.zone)
        decision = Text(
            text=f"Recorded at that time: {self.decision.why}",
            tone="plain" if self.decision.promote else "warning",
        )
        note = "This page is not updated. The commands `models` and `status` show what serves now."
        trained = Text(text=f"{manifest.version} was trained at {created}.")
        return Section(
            title=SUMMARY_TITLE, blocks=[trained, decision, Text(text=note, tone="note")]
        )

    def _build_report(self, directory: Path, manifest: Manifest) -> Report:
        records = IngestedData(self.candidate.records.folder)
        notes = [
            _describe_training_rows(manifest, records),
            *_list_skipped_file_notes(self.config),
            *records.summary.notes,
        ]
        imputation_trace: list[float] = []
        if self.candidate.imputer:
            imputation = ImputationSummary.from_artifact(self.candidate.imputer)
            notes += imputation.notes
            imputation_trace = imputation.trace
        model = Model.load(directory / "model")
        report = build_training_report(
            model,
            load_classifier_spec(directory / "design.json"),
            Evaluation.read(directory),
            EffectSummary.model_validate_json((directory / "effects.json").read_bytes()),
            notes,
            imputation_trace,
            title=f"{self.config.name} {manifest.version}",
            folds=Evaluation.read(directory, "folds.json"),
            flag_rate=self.config.classifier.flag_rate,
        )
        if self.previous:
            report.sections.insert(1, self._compare_with(self.previous, manifest.version, model))
        if segments := Segments.read(directory):
            row_description = "rows that the model had not seen"
            report.sections.append(build_segment_section(segments, row_description))
        return report

    def _compare_with(self, previous: Version, name: str, model: Model) -> Section:
        """Return the section that compares `model`, of the version `name`, with `previous`."""
        config, candidate = self.config, self.candidate
        problem = f"Run `compare {previous.name} {name} CONFIG`."
        if self.inputs is not None:
            records = IngestedData(candidate.records.folder)
            new = ComparedVersion(
                name,
                model,
                load_holdout_model(records, candidate.trial.folder),
                records,
                Version(candidate.updates.folder).records if candidate.updates else None,
                config.classifier,
            )
            # A damaged or unrelated predecessor must not keep its replacement from being stored.
            try:
                old = ComparedVersion.from_version(Store(config.store), previous, config.classifier)
                comparison = compare_versions(old, new, records, self.inputs, config.data)
                return build_comparison_section(comparison)
            except (InputError, OSError) as error:
                problem = str(error)
        note = Text(text=f"It was not compared with {previous.name}. {problem}", tone="note")
        return Section(title=COMPARISON_TITLE, blocks=[note])


def _list_skipped_file_notes(config: RunConfig) -> list[str]:
    """Return the notes on files in `data.source` that are not read as records."""
    if config.data.source:
        with suppress(InputError):
            return discover_files(config.data.source)[1]
    return []


def _describe_training_rows(manifest: Manifest, records: IngestedData) -> str:
    """Return how many rows the version was updated with, trained on and evaluated on."""
    sentences = []
    if manifest.updates:
        sentences.append(f"Added {records.summary.labeled_row_count:,} rows to {manifest.updates}.")
    sentences.append(f"Learned from {manifest.rows:,} labelled rows.")
    if test_row_count := records.summary.rows[DataSplit.TEST.name]:
        sentences.append(
            f"Metrics are from a holdout model that had not seen {test_row_count:,} of them."
        )
    return " ".join(sentences)
