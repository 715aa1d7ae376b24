"""Scoring families on one dataset, with batched counting and a cache."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from math import inf, log

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.parallel import make_slices
from bayes_tasks.data.information import compute_state_offsets
from bayes_tasks.learning.counting.counts import MAX_BATCH_ENTRIES, DatasetCounter
from bayes_tasks.learning.counting.row_blocks import ScanRequest
from bayes_tasks.learning.parameters.prior_network import compute_family_joint
from bayes_tasks.learning.structure.constraints import (
    Constraints,
    ParentSet,
    add_parent,
    remove_parent,
)
from bayes_tasks.learning.structure.gaussian_likelihood import (
    GaussianLikelihood,
    compute_moments_log_likelihood,
)
from bayes_tasks.learning.structure.scores import SCORES, FamilyBatch, compute_bic_penalty
from bayes_tasks.learning.structure.search_options import SearchOptions
from bayes_tasks.network.formats.files import read_network
from bayes_tasks.network.moments import pack_moments, unpack_moments

# A child and its parents.
Family = tuple[int, ParentSet]
# A family, and the variables to try as one additional parent.
AdditionRequest = tuple[Family, Ints]

_MAX_CACHED_GAINS = 25_000_000
_TOLERANCE_PER_ROW = 1e-10
# With these, a `FamilyBatch` holds one family without an additional parent.
_NO_CANDIDATES = np.empty(0, np.int64)
_SINGLE_FAMILY_OFFSETS = np.arange(2)


class FamilyScorer:
    """Scores families by `SCORES[score_name]`. A graph's score is the sum over its families.

    Attributes:
        total_weight: The sum of the row weights.
        tolerance: Scores that differ by less than this are equal up to rounding.
    """

    def __init__(
        self,
        counter: DatasetCounter,
        constraints: Constraints,
        options: SearchOptions,
        score_name: str,
    ) -> None:
        self.score = SCORES[score_name]
        self.total_weight = float(counter.count_families([()])[0])
        self.tolerance = _TOLERANCE_PER_ROW * max(self.total_weight, 10)
        self._counter = counter
        self._constraints = constraints
        self._cardinality_array = counter.data.cardinalities
        self._cardinalities = self._cardinality_array.tolist()
        self._penalty = self.score.compute_penalty(self.total_weight)
        # The Bayesian scores have priors only over states, so Gaussians get the BIC penalty.
        self._gaussian_penalty = (
            compute_bic_penalty(self.total_weight) if self.score.is_bayesian else self._penalty
        )
        self._gaussian_likelihood = GaussianLikelihood(counter)
        self._prior_size = options.prior_size
        self._prior_network = read_network(options.prior_network) if options.prior_network else None
        self._arc_log_odds = _compute_arc_log_odds(constraints, options)
        self._max_log_priors = np.maximum(self._arc_log_odds, 0).sum(axis=1).tolist()
        self._score_cache: dict[Family, float] = {}
        self._gain_cache: dict[Family, Floats] = {}

    def score_family(self, child: int, parents: ParentSet) -> float:
        """Return the score of `child` with `parents`."""
        score = self._score_cache.get((child, parents))
        return self.score_families([(child, parents)])[0] if score is None else score

    def score_families(self, families: Sequence[Family]) -> list[float]:
        """Return the score of each of `families`, counting the uncached ones together."""
        uncached = [family for family in dict.fromkeys(families) if family not in self._score_cache]
        if discrete := [family for family in uncached if self._is_discrete(family)]:
            axes = [(*parents, child) for child, parents in discrete]
            for family, counts in zip(discrete, self._counter.count_families(axes), strict=True):
                self._score_cache[family] = self._score_counts(family, counts)
        if gaussian := [family for family in uncached if not self._is_discrete(family)]:
            results = self._gaussian_likelihood.compute_log_likelihoods(gaussian)
            for family, log_likelihoods in zip(gaussian, results, strict=True):
                self._score_cache[family] = log_likelihoods[0] + self._score_gaussian_prior(*family)
        return [self._score_cache[family] for family in families]

    def score_graph(self, graph: Iterable[ParentSet]) -> float:
        """Return the score of `graph`, whose parent sets may be in any order."""
        families = [(child, tuple(sorted(parents))) for child, parents in enumerate(graph)]
        return sum(self.score_families(families))

    def compute_gains(self, families: Sequence[Family]) -> list[Floats]:
        """Return, for each of `families`, the score change from toggling each variable as a parent.

        The change is -inf where the constraints forbid it, or where the penalty alone exceeds any
        possible gain.
        """
        if len(self._gain_cache) * len(self._cardinalities) > _MAX_CACHED_GAINS:
            self._gain_cache.clear()
        uncached = [family for family in dict.fromkeys(families) if family not in self._gain_cache]
        if uncached:
            self._gain_cache |= self._compute_uncached_gains(uncached)
        return [self._gain_cache[family] for family in families]

    def score_additions(self, requests: Sequence[AdditionRequest]) -> Iterator[Floats]:
        """Yield, for each of `requests`, the family's score with each candidate as a parent too."""
        discrete, gaussian = self._split_by_child_type(requests)
        discrete_results = self._score_discrete_additions(discrete)
        gaussian_results = self._score_gaussian_additions(gaussian)
        for family, _ in requests:
            yield next(discrete_results)[0] if self._is_discrete(family) else next(gaussian_results)

    def compute_arc_gain(self, family: Family, parent: int, counts: Floats) -> float:
        """Return what `parent` adds to the score of `family`, on the rows with these `counts`."""
        child, parents = family
        if self._cardinalities[parent]:
            discrete_parents = [other for other in parents if self._cardinalities[other]]
            reduced_counts = counts.sum(axis=discrete_parents.index(parent))
        else:
            gaussian_parents = [other for other in parents if not self._cardinalities[other]]
            # The moments start with the constant and the child.
            is_kept = np.array([True, True, *(other != parent for other in gaussian_parents)])
            reduced_counts = pack_moments(unpack_moments(counts)[..., is_kept, :][..., is_kept])
        reduced_score = self._score_counts((child, remove_parent(parents, parent)), reduced_counts)
        return self._score_counts(family, counts) - reduced_score

    def compute_upper_bounds(self, child: int, configuration_counts: Floats) -> Floats:
        """Return upper bounds on the score of `child`, given at least `configuration_counts`."""
        state_count = self._cardinalities[child]
        if not state_count:
            return np.full(len(configuration_counts), inf)
        penalties = self._penalty * (state_count - 1) * configuration_counts
        return self._max_log_priors[child] - penalties

    def _is_discrete(self, family: Family) -> bool:
        return self._cardinalities[family[0]] > 0

    def _split_by_child_type(
        self, requests: Sequence[AdditionRequest]
    ) -> tuple[list[AdditionRequest], list[AdditionRequest]]:
        """Return those `requests` whose child is discrete, and those whose child is Gaussian."""
        discrete = [request for request in requests if self._is_discrete(request[0])]
        gaussian = [request for request in requests if not self._is_discrete(request[0])]
        return discrete, gaussian

    def _compute_uncached_gains(self, families: Sequence[Family]) -> dict[Family, Floats]:
        gains = {family: np.full(len(self._cardinalities), -inf) for family in families}
        discrete, gaussian = self._split_by_child_type(
            [(family, batch) for family in families for batch in self._batch_candidates(*family)]
        )
        discrete_results = self._score_discrete_additions(discrete)
        for (family, candidates), (scores, counts) in zip(discrete, discrete_results, strict=True):
            gains[family][candidates] = scores
            self._cache_subset_scores(family, counts)
        gaussian_results = self._score_gaussian_additions(gaussian)
        for (family, candidates), scores in zip(gaussian, gaussian_results, strict=True):
            gains[family][candidates] = scores
        # A family without candidates had no scan; on streamed data, one pass must score them all.
        subsets = [
            (child, remove_parent(parents, parent))
            for child, parents in families
            for parent in parents
        ]
        self.score_families([*families, *subsets])
        for (child, parents), row in gains.items():
            for parent in parents:
                if parent not in self._constraints.required[child]:
                    row[parent] = self.score_family(child, remove_parent(parents, parent))
            row -= self.score_family(child, parents)
        return gains

    def _batch_candidates(self, child: int, parents: ParentSet) -> list[Ints]:
        """Return the candidates to add to `parents`, in batches of `MAX_BATCH_ENTRIES`."""
        entry_count = self._constraints.count_table_entries(child, parents)
        state_count = self._cardinalities[child]
        max_states = inf
        if self._penalty and state_count > 1:
            # No parent improves the log-likelihood by more than the child's maximum entropy.
            max_gain = self.total_weight * log(state_count) + self._max_log_priors[child]
            parameter_count = entry_count - entry_count // state_count
            max_states = 1 + max_gain / (self._penalty * parameter_count)
        elif not state_count:
            # With more configurations than rows, none would have enough for a regression.
            max_states = max(self.total_weight / entry_count, 1)
        candidates = self._constraints.find_candidate_parents(child, parents, max_states)
        batch_size = max(1, MAX_BATCH_ENTRIES // (entry_count * max(self._cardinalities) + 1))
        return [candidates[batch] for batch in make_slices(len(candidates), batch_size)]

    def _score_discrete_additions(
        self, requests: Sequence[AdditionRequest]
    ) -> Iterator[tuple[Floats, Floats]]:
        """Yield `score_additions` for `requests` with discrete children, and each one's counts."""
        scans = [
            ScanRequest((*parents, child), candidates) for (child, parents), candidates in requests
        ]
        all_counts = self._counter.run_scans(scans)
        for (family, candidates), counts in zip(requests, all_counts, strict=True):
            state_offsets = compute_state_offsets(self._cardinality_array[candidates])
            family_counts = counts[:, : state_offsets[1]].sum(axis=1)
            yield self._score_batch(family, counts, candidates, state_offsets), family_counts

    def _score_gaussian_additions(self, requests: Sequence[AdditionRequest]) -> Iterator[Floats]:
        """Yield `score_additions` for `requests` with Gaussian children."""
        is_discrete = self._cardinality_array > 0
        # A discrete candidate changes the configurations, so it is scored as a separate family.
        self.score_families(
            [
                (child, add_parent(parents, candidate))
                for (child, parents), candidates in requests
                for candidate in candidates[is_discrete[candidates]].tolist()
            ]
        )
        results = self._gaussian_likelihood.compute_log_likelihoods(
            [family for family, _ in requests], with_additions=True
        )
        for ((child, parents), candidates), log_likelihoods in zip(requests, results, strict=True):
            prior_score = self._score_gaussian_prior(child, parents)
            self._score_cache.setdefault((child, parents), log_likelihoods[0] + prior_score)
            configuration_count = self._constraints.count_table_entries(child, parents) // 2
            slope_penalty = self._gaussian_penalty * configuration_count
            columns = self._gaussian_likelihood.column_indices[candidates]
            scores = log_likelihoods[columns] + (prior_score - slope_penalty)
            scores += self._arc_log_odds[child][candidates]
            for index in np.flatnonzero(is_discrete[candidates]).tolist():
                extended_parents = add_parent(parents, int(candidates[index]))
                scores[index] = self.score_family(child, extended_parents)
            yield scores

    def _score_gaussian_prior(self, child: int, parents: ParentSet) -> float:
        """Return the log prior of `parents` minus the parameter penalty of the Gaussian `child`."""
        slope_count = sum(not self._cardinalities[parent] for parent in parents)
        configuration_count = self._constraints.count_table_entries(child, parents) // 2
        parameter_count = (2 + slope_count) * configuration_count
        log_prior = sum(self._arc_log_odds[child, parent] for parent in parents)
        return float(log_prior - self._gaussian_penalty * parameter_count)

    def _cache_subset_scores(self, family: Family, counts: Floats) -> None:
        """Cache the scores that `counts` determine: of `family`, and of it without each parent."""
        child, parents = family
        counts = counts.reshape(*(self._cardinalities[parent] for parent in parents), -1)
        if family not in self._score_cache:
            self._score_cache[family] = self._score_counts(family, counts)
        for axis in range(len(parents)):
            subset = (child, parents[:axis] + parents[axis + 1 :])
            if subset not in self._score_cache:
                self._score_cache[subset] = self._score_counts(subset, counts.sum(axis=axis))

    def _score_counts(self, family: Family, counts: Floats) -> float:
        if not self._is_discrete(family):
            return compute_moments_log_likelihood(counts) + self._score_gaussian_prior(*family)
        scores = self._score_batch(family, counts, _NO_CANDIDATES, _SINGLE_FAMILY_OFFSETS)
        return float(scores.item())

    def _score_batch(
        self, family: Family, counts: Floats, candidates: Ints, state_offsets: Ints
    ) -> Floats:
        """Return the score of `family` with each of `candidates` added; its own score if none."""
        child, parents = family
        state_count = self._cardinalities[child]
        counts = counts.reshape(-1, state_count, state_offsets[-1])
        compute_prior_joint = partial(self._compute_prior_joint, family, candidates)
        fits = self.score.compute_fit(
            FamilyBatch(counts, state_offsets, self._prior_size, compute_prior_joint)
        )
        penalty = self._penalty * (state_count - 1) * len(counts)
        log_prior = sum(self._arc_log_odds[child, parent] for parent in parents)
        if not len(candidates):
            return fits + (log_prior - penalty)
        penalties = penalty * self._cardinality_array[candidates]
        return fits + (log_prior - penalties) + self._arc_log_odds[child][candidates]

    def _compute_prior_joint(self, family: Family, candidates: Ints) -> Floats:
        """Return the prior network's probabilities in the shape of `FamilyBatch.counts`."""
        assert self._prior_network is not None, "SearchOptions requires prior_network for 'bd'"
        child, parents = family
        variables = self._counter.data.variables
        tables = []
        additions = [[candidate] for candidate in candidates] if len(candidates) else [[]]
        for added in additions:
            members = [variables[index] for index in (*parents, *added, child)]
            joint = compute_family_joint(self._prior_network, members)
            tables.append(joint.reshape(-1, joint.shape[-2] if added else 1, joint.shape[-1]))
        return np.concatenate(tables, axis=1).swapaxes(1, 2)


def _compute_arc_log_odds(constraints: Constraints, options: SearchOptions) -> Floats:
    """Return each arc's prior log odds from `options`, indexed [child, parent]."""
    probabilities = np.full(constraints.allowed.shape, options.arc_prior)
    for *arc, probability in options.arc_priors:
        parent, child = constraints.get_indices(arc, "arc_priors")
        probabilities[child, parent] = probability
    return np.log(probabilities / (1 - probabilities))
