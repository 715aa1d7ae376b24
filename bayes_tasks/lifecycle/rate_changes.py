"""Distinguish a real change of the class rates from immature, swapped or faulty labels.

An abrupt change holds one challenger back, because nothing in the rows yet tells it from a faulty
export. The rows that arrive afterwards do.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from bayes_tasks.core.arrays import Floats, Mask
from bayes_tasks.core.errors import InputError
from bayes_tasks.evaluation.model_comparison import (
    compute_covariance_z_score,
    compute_loss_difference,
)
from bayes_tasks.evaluation.predictions import Predictions
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.ingested_data import IngestedData
from bayes_tasks.ingestion.label_changes import find_label_changes
from bayes_tasks.ingestion.splits import LABELED_SPLITS
from bayes_tasks.lifecycle.promotion_checks import check_class_rates, compare_class_rates
from bayes_tasks.lifecycle.unseen_rows import UnseenPredictions
from bayes_tasks.store.versions import Version

_MIN_Z_SCORE = 2
# A file that holds this fraction of the new rows has its class rates checked separately.
_LARGE_FILE_FRACTION = 0.25
# The change is sought in these latest fractions of a challenger's rows, where it may have begun.
_LATEST_FRACTIONS = (1, 1 / 2, 1 / 4, 1 / 8)
# Later rows must be this fraction of the new rows to confirm a change.
_MIN_LATER_FRACTION = 0.1
# A change has lasted if the later rows show this fraction of it.
_MIN_REMAINING_CHANGE = 0.5
# Without data.label_delay, a change that immature labels would cause must last longer.
_MIN_LATER_FRACTION_IF_IMMATURE = 0.6
_MIN_DAYS_IF_IMMATURE = 45
# Labels are still maturing while their corrections amount to this fraction of the change.
_MAX_CORRECTED_FRACTION = 0.1


@dataclass(frozen=True)
class RateTest:
    """Tests the class rates of the rows of `records` that are new to the `champion`.

    Attributes:
        unseen: Both models' predictions for those rows.
        max_ratio: The value of `retrain.max_rate_ratio`.
    """

    unseen: UnseenPredictions
    champion: Version
    records: IngestedData
    settings: DataSettings
    max_ratio: float

    def find_changed_rates(self) -> dict[str, float]:
        """Return the class rates of the latest rows; empty if the champion expects them."""
        unseen = self.unseen
        latest = unseen.paired_champion if self.records.summary.clock else unseen.champion
        # Even a difference below `max_ratio` counts: while the training rates catch up with a
        # change, it would otherwise be forgotten, and be found again by the next challenger.
        if (
            not latest.row_count
            or np.abs(compare_class_rates(latest).z_scores).max() < _MIN_Z_SCORE
        ):
            return {}
        return dict(zip(latest.classes, latest.compute_class_fractions().tolist(), strict=True))

    def find_failure(self) -> str | None:
        """Return a message if the rates of the new rows have changed abruptly; otherwise None."""
        return self._check_rows(np.ones_like(self.unseen.is_test))

    def confirm_change(self, challengers: Sequence[Version]) -> str | None:
        """Return why the change that one of `challengers`, oldest first, saw is real; or None."""
        # Each try reads a row log, so only the last, the 2nd last, the 4th last and so on are read.
        ages = {2**power for power in range(len(challengers).bit_length())} | {len(challengers)}
        for age in sorted(ages - {0}):
            # A deleted or corrupt version confirms nothing.
            with suppress(InputError):
                if confirmation := self._confirm_since(challengers[-age]):
                    return confirmation
        return None

    @property
    def _champion_rates(self) -> list[Floats]:
        """The rates that were accepted with the champion, whose training rates lag behind them."""
        changed_rates = self.champion.manifest.changed_rates
        rates = np.array([changed_rates.get(name, 0) for name in self.unseen.champion.classes])
        return [rates] if changed_rates else []

    def _check_rows(
        self, mask: Mask, accepted_rates: Sequence[Floats] = (), only_if_immature: bool = False
    ) -> str | None:
        """Return the first failure of `check_class_rates` among the new rows in `mask`."""
        accepted_rates = [*self._champion_rates, *accepted_rates]
        for description, rows, max_ratio in self._iter_row_sets(mask):
            predictions = self.unseen.champion.select_rows(rows)
            if failure := check_class_rates(
                predictions, description, max_ratio, accepted_rates, only_if_immature
            ):
                return failure
        return None

    def _iter_row_sets(self, mask: Mask) -> Iterator[tuple[str, Mask, float]]:
        """Yield the description, rows and maximum ratio of each part of `mask` to check."""
        unseen = self.unseen
        yield "the new rows", mask, self.max_ratio
        if self.records.summary.clock:
            yield "the latest rows", mask & unseen.is_test, self.max_ratio
        # Valid files that arrived later would dilute a faulty one, so large files are checked
        # separately. The limit is wider, because the files of different branches differ
        # legitimately, and a file of one class does so by design.
        for file_index, path in enumerate(unseen.file_paths):
            is_in_file = mask & (unseen.file_indices == file_index)
            is_large = is_in_file.sum() >= _LARGE_FILE_FRACTION * len(mask)
            if is_large and len(np.unique(unseen.champion.labels[is_in_file])) > 1:
                yield f"the new rows in {PurePath(path).name}", is_in_file, self.max_ratio**2

    def _confirm_since(self, challenger: Version) -> str | None:
        """Return how the rows that came after `challenger` confirm a change in its own; or None."""
        new_rows = self.unseen.champion
        assert new_rows.groups is not None
        row_log = challenger.records.row_log
        is_earlier = row_log.has_seen(new_rows.groups, LABELED_SPLITS, new_rows.times)
        if not is_earlier.any() or np.mean(~is_earlier) < _MIN_LATER_FRACTION:
            return None
        changed = self._select_changed_rows(is_earlier)
        later = new_rows.select_rows(~is_earlier)
        # Swapped or shuffled labels last too, but the champion's ranking does not hold for them.
        if not changed or min(map(compute_covariance_z_score, (changed, later))) < _MIN_Z_SCORE:
            return None

        if _has_change_lasted(changed, later):
            confirmation = f"The change in class rates has lasted since {challenger.name}."
        elif self._is_challenger_better(~is_earlier):
            confirmation = (
                f"Later rows confirm the change in class rates that {challenger.name} saw."
            )
        else:
            return None

        # Immature labels also last, and also make the challenger better on later immature ones.
        if not self._check_rows(np.ones_like(is_earlier), only_if_immature=True):
            return confirmation
        if not self._has_matured(challenger, is_earlier, changed):
            return None
        mature_rates = [changed.compute_class_fractions()]
        is_suspect = self._check_rows(~is_earlier, mature_rates, only_if_immature=True)
        return None if is_suspect else confirmation

    def _select_changed_rows(self, mask: Mask) -> Predictions | None:
        """Return the latest rows in `mask` whose rates changed most clearly; None if none did."""
        new_rows = self.unseen.champion
        rows = np.flatnonzero(mask)
        if new_rows.times is not None:
            rows = rows[np.argsort(new_rows.times[rows], kind="stable")]
        candidates = (
            new_rows.select_rows(rows[int((1 - fraction) * len(rows)) :])
            for fraction in _LATEST_FRACTIONS
        )
        return max(
            (part for part in candidates if check_class_rates(part, "", self.max_ratio)),
            key=lambda part: np.abs(compare_class_rates(part).z_scores).max(),
            default=None,
        )

    def _is_challenger_better(self, mask: Mask) -> bool:
        """Return whether the challenger is significantly better on its test rows in `mask`.

        It has learned from the changed rows, so faulty labels among them would make it worse.
        """
        unseen = self.unseen
        is_selected = mask[unseen.is_test]
        if not is_selected.any():
            return False
        difference, standard_error = compute_loss_difference(
            unseen.paired_champion.select_rows(is_selected),
            unseen.challenger.select_rows(is_selected),
        )
        return difference < -_MIN_Z_SCORE * standard_error

    def _has_matured(self, challenger: Version, is_earlier: Mask, changed: Predictions) -> bool:
        """Return whether `challenger`'s labels have had time to be corrected, and were not.

        Args:
            is_earlier: Which of the new rows `challenger` had.
            changed: Those of them in which the rates changed.
        """
        summary = self.records.summary
        earlier_summary = challenger.records.summary
        if not self.settings.label_delay:
            if np.mean(~is_earlier) < _MIN_LATER_FRACTION_IF_IMMATURE:
                return False
            if summary.clock and summary.clock.is_date and summary.clock == earlier_summary.clock:
                assert summary.until is not None and earlier_summary.until is not None
                if summary.until - earlier_summary.until < _MIN_DAYS_IF_IMMATURE:
                    return False
        has_groups = bool(self.settings.group_columns)
        changes = find_label_changes(challenger.records.row_log, self.records.row_log, has_groups)
        corrected_fraction = changes.changed_count / max(changes.matched_count, 1)
        corrected_count = corrected_fraction * earlier_summary.labeled_row_count
        rates = compare_class_rates(changed)
        changed_count = np.abs(rates.observed - rates.expected).max() * changed.row_count
        return corrected_count < _MAX_CORRECTED_FRACTION * changed_count


def _has_change_lasted(changed: Predictions, later: Predictions) -> bool:
    """Return whether the class that is least as expected in `changed` is so in `later` too."""
    earlier_rates = compare_class_rates(changed)
    later_rates = compare_class_rates(later)
    index = np.abs(earlier_rates.z_scores).argmax()
    change = earlier_rates.observed[index] - earlier_rates.expected[index]
    later_change = later_rates.observed[index] - later_rates.expected[index]
    is_significant = abs(later_rates.z_scores[index]) >= _MIN_Z_SCORE
    return bool(is_significant and later_change / change > _MIN_REMAINING_CHANGE)
