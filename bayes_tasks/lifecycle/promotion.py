"""Compare a challenger with the current version, on rows that neither was trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress

from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.evaluation.model_comparison import (
    PromotionDecision,
    PromotionRule,
    check_sample_size,
    compare_predictions,
)
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.ingested_data import IngestedData
from bayes_tasks.ingestion.label_changes import find_label_changes
from bayes_tasks.ingestion.pipeline import iter_raw_batches
from bayes_tasks.ingestion.splits import LABELED_SPLITS, DataSplit
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.lifecycle.promotion_checks import (
    check_implausible_gain,
    check_information_increase,
    check_new_column_gain,
    check_relabeling,
    check_reversed_labels,
)
from bayes_tasks.lifecycle.rate_changes import RateTest
from bayes_tasks.lifecycle.retraining_plan import RetrainingPlan
from bayes_tasks.lifecycle.unseen_rows import UnseenPredictions, find_unseen_rows, score_unseen_rows
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.prediction.model import Model
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.store.versions import Version

# Training on this many times the champion's rows explains a large gain.
_LARGE_GROWTH_FACTOR = 5


def find_new_classes(current: Version, schema: Schema, settings: DataSettings) -> list[str]:
    """Return the classes of `schema` that the `current` version lacks.

    Raises:
        InputError: If one of them is not listed in `data.accept_classes`.
    """
    if not _has_same_target(current, settings):
        return []
    current_target = current.records.schema.target_column
    classes = schema.target_column.states
    new_classes = list(compress(classes, current_target.encode_labels(classes) < 0))
    rejected_classes = [name for name in new_classes if name not in settings.accept_classes]
    if rejected_classes:
        raise InputError(
            f"{settings.source}: the target {settings.target!r} has the new class "
            f"{format_items(rejected_classes)}; {current.name} knows "
            f"{format_items(current_target.states)}. If it is an alias of a known class, map it in "
            "data.classes; if it is really new, list it in data.accept_classes."
        )
    return new_classes


@dataclass(frozen=True)
class Challenger:
    """A newly trained model that may replace the champion, which is the current version.

    Attributes:
        model: Its holdout model, which was not trained on the test rows.
        records: The ingested rows, with their splits.
        inputs: The files from which those rows can be read again.
    """

    model: Model
    records: IngestedData
    inputs: Sequence[InputFile]
    settings: DataSettings

    def decide_promotion(
        self,
        champion: Version,
        rule: PromotionRule,
        plan: RetrainingPlan,
        earlier_challengers: Sequence[Version] = (),
    ) -> PromotionDecision:
        """Compare log losses with `champion` under `rule`, and check for signs of faulty data.

        Args:
            earlier_challengers: The versions trained since `champion`, oldest first. They show
                whether a change of the class rates has lasted.
        """
        if incompatibility := self._find_incompatibility(champion):
            reason = (
                f"{champion.name} {incompatibility}, so the two cannot be compared. "
                "Run `promote` to put this version in service."
            )
            return PromotionDecision(promote=False, why=reason)
        unseen = self._score_unseen_rows(champion, champion.model, LABELED_SPLITS)
        if plan.supersedes_champion and check_sample_size(unseen.challenger, rule):
            # A correction or a changed setting adds no rows. But the champion's version also stores
            # its holdout model, from which its test rows are still held out.
            trained_splits = (DataSplit.TRAINING, DataSplit.VALIDATION)
            unseen = self._score_unseen_rows(champion, champion.holdout_model, trained_splits)
        decision = compare_predictions(
            unseen.paired_champion, unseen.challenger, rule, same_settings=not plan.settings_changed
        )
        rate_test = RateTest(unseen, champion, self.records, self.settings, rule.max_rate_ratio)
        decision.changed_rates = rate_test.find_changed_rates()
        rate_failure = rate_test.find_failure()
        if rate_failure and (confirmation := rate_test.confirm_change(earlier_challengers)):
            rate_failure = None
            decision.why += f" {confirmation}"
        check_results = chain(self._run_label_checks(champion, unseen, plan), [rate_failure])
        if decision.promote:
            leakage_results = self._run_leakage_checks(champion, unseen, rule, plan)
            check_results = chain(check_results, leakage_results)
        if failure := next(filter(None, check_results), None):
            reason = f"{failure} If the data is correct, run `promote`."
            return decision.model_copy(update={"promote": False, "why": reason})
        return decision

    def _run_label_checks(
        self, champion: Version, unseen: UnseenPredictions, plan: RetrainingPlan
    ) -> Iterator[str | None]:
        """Yield the result of each check for faulty labels: a failure message, or None."""
        if plan.action == "refit":
            has_groups = bool(self.settings.group_columns)
            changes = find_label_changes(champion.records.row_log, self.records.row_log, has_groups)
            yield check_relabeling(changes)
        if plan.files_changed and unseen.challenger.row_count:
            yield check_reversed_labels(unseen.paired_champion)

    def _run_leakage_checks(
        self,
        champion: Version,
        unseen: UnseenPredictions,
        rule: PromotionRule,
        plan: RetrainingPlan,
    ) -> Iterator[str | None]:
        """Yield the result of each check for target leakage: a failure message, or None."""
        new_columns = self._find_new_columns(champion)
        tested_columns = [name for name in new_columns if name in self.model.schema.input_columns]
        if tested_columns:
            yield check_new_column_gain(
                tested_columns,
                unseen.paired_champion,
                unseen.challenger,
                unseen.masked_challenger,
                rule.margin,
            )
        row_count = self.records.summary.labeled_row_count
        has_grown = row_count >= _LARGE_GROWTH_FACTOR * champion.manifest.rows
        is_gain_explained = plan.settings_changed or has_grown
        evaluation = champion.evaluation
        if evaluation and not is_gain_explained:
            yield check_implausible_gain(
                unseen.paired_champion, unseen.challenger, evaluation, rule.max_gain
            )
        # The holdout model's states and bin edges come from older rows, so it may miss a leak that
        # the final model learns. The columns' own mutual information reveals it.
        schema = self.records.schema
        max_increases = {}
        for name, column in zip(schema.order, schema.variable_columns, strict=True):
            if column.input_name in tested_columns:
                max_increases[name] = rule.max_gain
            elif column.input_name in new_columns:
                max_increases[name] = rule.margin
            elif evaluation and not is_gain_explained:
                max_increases[name] = rule.max_gain
        yield check_information_increase(
            unseen.sample, self.records.final.target, evaluation, max_increases
        )

    def _find_new_columns(self, champion: Version) -> list[str]:
        """Return the sorted names of the input columns that `champion` lacks."""
        columns = self.records.schema.input_columns
        shared_columns = match_columns(columns, champion.records.schema.input_columns)
        return sorted(columns.keys() - shared_columns.keys())

    def _find_incompatibility(self, champion: Version) -> str | None:
        """Return the reason why `champion` cannot be scored under these settings, or None."""
        if not _has_same_target(champion, self.settings):
            return f"predicts {champion.manifest.target!r}"
        champion_columns = champion.records.schema.input_columns
        if excluded_columns := match_columns(champion_columns, self.settings.exclude):
            return f"uses {format_items(excluded_columns)}, now excluded"
        if kept_columns := match_columns(champion_columns, self.settings.roles["keep"]):
            return f"uses {format_items(kept_columns)}, now only kept"
        return None

    def _score_unseen_rows(
        self, champion: Version, champion_model: Model, trained_splits: Sequence[DataSplit]
    ) -> UnseenPredictions:
        """Score the rows that are new to `champion_model`, which was fitted to `trained_splits`."""
        rows = find_unseen_rows(self.records, champion.records, trained_splits)
        tables = iter_raw_batches(self.records, self.inputs, self.settings, rows.mask)
        return score_unseen_rows(
            tables,
            rows,
            champion_model,
            self.model,
            self.records.schema,
            self._find_new_columns(champion),
        )


def _has_same_target(version: Version, settings: DataSettings) -> bool:
    return bool(match_columns([version.manifest.target], [str(settings.target)]))
