"""The comparison of candidates for `auto`: the simplest one whose loss is near the lowest wins."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bayes_tasks.classifiers.folds import Folds
from bayes_tasks.classifiers.generative_structures import find_component_structures
from bayes_tasks.classifiers.mixture import Mixture
from bayes_tasks.classifiers.model_selection.fold_data import FoldData
from bayes_tasks.classifiers.probabilities import compute_log_losses
from bayes_tasks.classifiers.spec import LeaderboardEntry
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.parallel import distributed_imap
from bayes_tasks.core.progress import report_progress
from bayes_tasks.core.softmax import log_softmax
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.learning.structure.search import SearchSettings

# The single networks that are fitted by counting, the most interpretable first.
GENERATIVE_CANDIDATES = ("naive_bayes", "selective_nb", "tan", "hill_climb", "kdb")
# The scorecard is selected unless another loss is lower by more than this fraction.
_MIN_SCORECARD_IMPROVEMENT = 0.01
# In standard errors of a paired difference: a one-sided test at 5%.
_SIGNIFICANT_Z = 1.645
# The ensemble is selected only if its loss is lower than a network's by more than this fraction.
MIN_ENSEMBLE_IMPROVEMENT = 0.02
# The ensemble fits four exponents on the validation rows. Each lowers its total loss there by about
# one nat (Akaike, 1974).
_ENSEMBLE_PENALTY_NATS = 4
# However noisy the comparison, a network's loss must be within this fraction of the lowest.
_MAX_RELATIVE_EXCESS = 0.01
_LOSS_TOLERANCE = 1e-4


class Ranking(NamedTuple):
    """The selected method, and all candidates in ascending order of loss."""

    selected_method: str
    leaderboard: list[LeaderboardEntry]


def compute_validation_logits(
    methods: Sequence[str],
    folds: Sequence[FoldData],
    target: int,
    settings: SearchSettings,
    parameters: ParameterSettings,
) -> dict[str, Floats]:
    """Return the logits of each of `methods` for the validation rows of all `folds`.

    Each fold learns its own structure, and fits it under `parameters`.
    """
    if parameters.prior_tables:
        # They name parents and bins, which differ between the candidates and between the folds.
        parameters = ParameterSettings()
    jobs = [
        (settings.model_copy(update={"method": method}), fold)
        for method in methods
        for fold in folds
    ]
    results = distributed_imap(partial(_fit_and_score_fold, target, parameters), jobs)
    logits_by_method = {}
    for index, method in enumerate(methods):
        report_progress(f"Evaluating {method}", index / len(methods))
        logits_by_method[method] = np.vstack([next(results) for _ in folds])
    return logits_by_method


def compute_row_losses(logits: Floats, folds: Folds, target: int) -> Floats:
    """Return the log loss of `logits` in each validation row of `folds`."""
    labels = folds.partition.codes[target, folds.validation_indices]
    return compute_log_losses(np.exp(log_softmax(logits)[np.arange(len(labels)), labels]))


def is_clearly_better(
    losses: Floats, baseline_losses: Floats, folds: Folds, min_improvement: float, min_z: float
) -> bool:
    """Return whether the row `losses` of `folds` are lower than `baseline_losses`.

    The mean difference must exceed the fraction `min_improvement`, and `min_z` standard errors.
    """
    gain = folds.estimate_mean(baseline_losses - losses)
    min_gain = min_improvement * folds.estimate_mean(baseline_losses).mean
    return gain.mean > max(min_z * gain.standard_error, min_gain) + _LOSS_TOLERANCE


def rank_candidates(logits_by_method: Mapping[str, Floats], folds: Folds, target: int) -> Ranking:
    """Select a method, given each one's logits for the validation rows of `folds`.

    The scorecard is selected unless other methods are clearly better. Among those, a single network
    is preferred if its loss is close to the lowest. Against another network or a mixture, that
    means within one standard error of the paired difference and within `_MAX_RELATIVE_EXCESS`;
    against the ensemble, within `MIN_ENSEMBLE_IMPROVEMENT`.
    """
    row_losses = {
        method: compute_row_losses(logits, folds, target)
        for method, logits in logits_by_method.items()
    }
    if "ensemble" in row_losses:
        row_losses["ensemble"] += _ENSEMBLE_PENALTY_NATS / len(folds.validation_indices)
    estimates = {method: folds.estimate_mean(losses) for method, losses in row_losses.items()}
    ranked_methods = sorted(estimates, key=estimates.__getitem__)
    best_method = ranked_methods[0]

    def is_close(method: str, reference: str) -> bool:
        excess = folds.estimate_mean(row_losses[method] - row_losses[reference])
        if reference == "ensemble":
            max_excess = MIN_ENSEMBLE_IMPROVEMENT * estimates[method].mean
        else:
            relative_limit = _MAX_RELATIVE_EXCESS * estimates[reference].mean
            max_excess = min(excess.standard_error, relative_limit)
        return excess.mean <= max_excess + _LOSS_TOLERANCE

    def beats_scorecard(method: str) -> bool:
        baseline = row_losses["scorecard"]
        return is_clearly_better(
            row_losses[method], baseline, folds, _MIN_SCORECARD_IMPROVEMENT, _SIGNIFICANT_Z
        )

    eligible_methods = ranked_methods
    if "scorecard" in row_losses:
        eligible_methods = list(filter(beats_scorecard, ranked_methods)) or ["scorecard"]
    close_methods = [
        method
        for method in (*GENERATIVE_CANDIDATES, "discriminative")
        if method in eligible_methods and is_close(method, eligible_methods[0])
    ]
    selected_method = (close_methods or eligible_methods)[0]
    notes = dict.fromkeys([*close_methods, selected_method], "close to the best")
    notes[best_method] = "lowest loss"
    notes[selected_method] = f"chosen: {notes[selected_method]}"
    if selected_method != best_method:
        notes[selected_method] += ", and easier to read"
    leaderboard = [
        LeaderboardEntry(
            method=method,
            log_loss=estimates[method].mean,
            standard_error=estimates[method].standard_error,
            note=notes.get(method, ""),
        )
        for method in ranked_methods
    ]
    return Ranking(selected_method, leaderboard)


def _fit_and_score_fold(
    target: int, parameters: ParameterSettings, job: tuple[SearchSettings, FoldData]
) -> Floats:
    """Return the validation logits of the method and fold in `job`."""
    settings, fold = job
    train = Dataset(fold.variables, [fold.imputed_train])
    components = find_component_structures(train, lambda: fold.train, target, settings)
    mixture = Mixture.fit(train, components, parameters)
    return mixture.compute_log_joint(fold.validation, target)
