"""A cheap test for structure in a scorecard's residuals, before `auto` fits costly candidates.

It tries a small version of each thing that those candidates add: boosted tables for interactions,
a generative network for small classes, and Student's t for oblique boundaries.
"""

from collections.abc import Sequence

import numpy as np

from bayes_tasks.classifiers.additive.binned_data import BinnedFold, FeatureBinning
from bayes_tasks.classifiers.additive.boosting import grow_boosting_runs
from bayes_tasks.classifiers.additive.exponents import fit_exponents
from bayes_tasks.classifiers.additive.random_kdb import fit_random_kdb, refit_kdb_structures
from bayes_tasks.classifiers.additive.tables import AdditiveTables
from bayes_tasks.classifiers.discriminative.term_selection import MAX_GENERATIVE_ROWS
from bayes_tasks.classifiers.ensemble.student_t import StudentTMember
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.parallel import parallel_map
from bayes_tasks.core.softmax import log_softmax
from bayes_tasks.learning.structure.problem import Deadline

_MAX_BOOSTED_TABLES = 16
_MAX_KDB_PARENTS = 2
# For the scorecard, the boosted tables, the generative network and Student's t.
_PRIOR_EXPONENTS = np.array([0.9, 0.5, 0.05, 0.05])
_EXPONENT_REGULARIZATION = 1.0


def compute_probe_logits(
    folds: Sequence[BinnedFold],
    scorecards: Sequence[AdditiveTables],
    features: Sequence[FeatureBinning],
    seed: int,
    deadline: Deadline,
) -> Floats:
    """Return the validation logits of each fold's scorecard, pooled with the probing models."""
    adjacency = np.ones((len(features), len(features)), bool)
    boosted = grow_boosting_runs(folds, scorecards, adjacency, seed, deadline, _MAX_BOOSTED_TABLES)
    log_prior = folds[0].train.log_prior

    def score_fold(fold_index: int) -> list[Floats]:
        train, validation = folds[fold_index]
        generative = refit_kdb_structures(train, [])
        # Counted tables are the slowest part, and matter most where each class has few rows.
        if train.class_count > 2 and train.row_count < MAX_GENERATIVE_ROWS:
            rng = np.random.default_rng([seed, fold_index])
            _, generative = fit_random_kdb(train, adjacency, rng, _MAX_KDB_PARENTS)
        student_t = StudentTMember.fit(train, features)
        return [
            scorecards[fold_index].compute_logits(validation.bins) - log_prior,
            boosted[fold_index].compute_logits(validation.bins),
            generative.compute_logits(validation.bins),
            log_softmax(student_t.compute_logits(validation.bins)) - log_prior,
        ]

    logits = np.hstack(parallel_map(score_fold, range(len(folds))))
    exponents = fit_exponents(
        logits=logits.transpose(0, 2, 1),
        offsets=log_prior[:, None],
        labels=np.hstack([fold.validation.labels for fold in folds]),
        weights=np.hstack([fold.validation.weights for fold in folds]),
        prior_exponents=_PRIOR_EXPONENTS,
        regularization=_EXPONENT_REGULARIZATION,
    )
    return log_prior + np.tensordot(exponents, logits, 1)
