"""Token weights for text: logistic regression on features that are scaled by naive Bayes.

The scaling lets informative words have large weights and keeps the others near zero (Wang and
Manning, 2012). Naive Bayes alone would count every word as independent evidence.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, hstack, vstack

from bayes_tasks.core.arrays import Floats, Hashes, Ints, Mask
from bayes_tasks.core.blas import limit_blas_threads
from bayes_tasks.core.parallel import make_slices
from bayes_tasks.core.softmax import log_softmax
from bayes_tasks.parsing import text
from bayes_tasks.parsing.row_hashes import hash_strings
from bayes_tasks.preprocessing.feature_extraction.cross_validation import (
    MAX_DENSE_CLASSES,
    FittedEncoding,
    FoldedLabels,
    LogLossGain,
)
from bayes_tasks.preprocessing.feature_extraction.lexicon import (
    ENCODING_FOLD_COUNT,
    TEXTS_PER_BATCH,
    ClassProjection,
    Lexicon,
    TokenUnit,
    TokenWeights,
    build_presence_matrix,
)
from bayes_tasks.preprocessing.feature_extraction.softmax_regression import SoftmaxRegression
from bayes_tasks.preprocessing.feature_extraction.timeline import Timeline
from bayes_tasks.preprocessing.feature_extraction.tokenizer import (
    UNSPACED_CHARACTER,
    TokenizedTexts,
)

# Texts with up to this many words on average are names, whose character n-grams are tokens too.
_MAX_NAME_WORDS = 5
_LENGTH_SAMPLE_TEXTS = 1000
_MAX_TRAINING_BYTES = {"words": 12_000_000, "letters": 2_000_000}
_MAX_VOCABULARY_SIZE = 200_000
# The keyword of a rare class must not lose its entry to pairs of frequent words.
_WORD_PRIORITY = 10
_L2_PENALTIES = [2.0**power for power in range(6, -7, -1)]
# The value of the feature that all rows have. Intercepts start at the class priors.
_INTERCEPT_VALUE = 0.5


class _Fit(NamedTuple):
    """`effects` of shape (tokens, classes), each held-out row's gain, and the `penalty` used."""

    effects: Floats
    intercepts: Floats
    row_gains: Floats
    penalty: float


@limit_blas_threads()
def fit_text_encoding(
    texts: pa.Array, folded_labels: FoldedLabels, timeline: Timeline | None
) -> FittedEncoding | None:
    """Fit token weights on the first `texts`, which must be in a random order.

    The last fold chooses the penalty. With a `timeline`, that fold is the latest period, and the
    gain is that of a fit to the earlier rows on the latest ones.

    Returns:
        None if no token occurs twice, or if there are no rows to fit on or to evaluate on.
    """
    rows = np.flatnonzero(texts.is_valid())
    head = texts.take(rows[:_LENGTH_SAMPLE_TEXTS])
    split_unspaced = bool(text.match_pattern(texts, UNSPACED_CHARACTER).any())
    word_count = len(TokenizedTexts.from_texts(head, split_unspaced).words)
    unit: TokenUnit = "letters" if word_count <= _MAX_NAME_WORDS * len(head) else "words"
    # The time and the memory of a fit grow with the classes, so more classes get smaller budgets.
    budget_fraction = min(MAX_DENSE_CLASSES / folded_labels.class_count, 1)
    rows = _select_rows(
        texts, rows, folded_labels, _MAX_TRAINING_BYTES[unit] * budget_fraction**0.5
    )
    texts = texts.take(rows)
    folded_labels = folded_labels.select_rows(rows)
    folds = folded_labels.folds

    max_tokens = int(_MAX_VOCABULARY_SIZE * budget_fraction)
    tokens = _select_vocabulary(TokenizedTexts.from_texts(texts, split_unspaced), unit, max_tokens)
    if not len(tokens) or len(np.unique(folds)) < 2:
        return None
    shape = len(tokens), ENCODING_FOLD_COUNT + 1, len(folded_labels.scored_classes)
    token_weights = TokenWeights(tokens, np.zeros(shape, np.float32))
    batches = make_slices(len(texts), TEXTS_PER_BATCH)
    matrix = vstack(
        [
            build_presence_matrix(texts[batch], unit, split_unspaced, token_weights)
            for batch in batches
        ],
        "csr",
        np.float32,
    )

    row_gains = np.zeros(len(rows))
    penalties = _L2_PENALTIES
    intercepts = np.zeros(folded_labels.class_count)
    present_folds = np.unique(folds)
    for fold in present_folds[::-1]:
        is_held_out = folds == fold
        fit = _fit_rows(matrix, folded_labels, ~is_held_out, is_held_out, penalties)
        row_gains[is_held_out] = fit.row_gains
        token_weights.weights[:, fold] = folded_labels.to_scores(fit.effects)
        intercepts += fit.intercepts / len(present_folds)
        penalties = [fit.penalty]
    mean_weights = token_weights.weights.sum(axis=1, keepdims=True) / len(present_folds)
    other_sets = np.setdiff1d(np.arange(ENCODING_FOLD_COUNT + 1), present_folds)
    token_weights.weights[:, other_sets] = mean_weights

    gain = LogLossGain.from_row_gains(row_gains, folded_labels.weights)
    if timeline:
        timeline = timeline._replace(times=timeline.times[rows])
        is_latest = timeline.latest_mask
        fit = _fit_rows(matrix, folded_labels, timeline.earlier_mask, is_latest, penalties)
        gain = LogLossGain.from_row_gains(fit.row_gains, folded_labels.weights[is_latest])
    projection = None
    if folded_labels.is_projected:
        projection = ClassProjection(
            class_codes=folded_labels.scored_classes,
            intercepts=intercepts.tolist(),
            codewords=folded_labels.class_vectors.tolist(),
        )
    lexicon = Lexicon.from_token_weights(
        token_weights, unit, splits_unspaced=split_unspaced, projection=projection
    )
    return FittedEncoding(lexicon, token_weights, gain)


def _select_rows(
    texts: pa.Array, rows: Ints, folded_labels: FoldedLabels, max_bytes: float
) -> Ints:
    """Return the first `rows` that fit in `max_bytes`, in an order that only their values define.

    The fit visits rows one by one, and must not depend on the order of the files.
    """
    cumulative_bytes = np.cumsum(np.asarray(pc.binary_length(texts).take(rows)))
    rows = rows[cumulative_bytes <= max_bytes]
    selected = folded_labels.select_rows(rows)
    keys = selected.weights, selected.labels, selected.folds, hash_strings(texts.take(rows))
    return rows[np.lexsort(keys)]


def _select_vocabulary(tokenized: TokenizedTexts, unit: TokenUnit, max_tokens: int) -> Hashes:
    """Return, sorted, the most frequent `max_tokens` of the tokens that occur more than once."""
    all_tokens = tokenized.hash_tokens(with_ngrams=unit == "letters").tokens
    tokens, counts = np.unique(all_tokens, return_counts=True)
    is_repeated = counts > 1
    tokens = tokens[is_repeated]
    priorities = counts[is_repeated]
    priorities[np.isin(tokens, hash_strings(tokenized.words.unique()))] *= _WORD_PRIORITY
    return np.sort(tokens[np.argsort(-priorities, kind="stable")[:max_tokens]])


def _fit_rows(
    matrix: csr_array,
    folded_labels: FoldedLabels,
    is_fitted: Mask,
    is_held_out: Mask,
    penalties: Sequence[float],
) -> _Fit:
    """Fit the rows `is_fitted` for each of the descending `penalties`, while the gain rises."""
    training = folded_labels.select_rows(is_fitted)
    held_out = folded_labels.select_rows(is_held_out)
    held_out_features = matrix[is_held_out]
    features = matrix[is_fitted]
    scales = _compute_token_scales(features, training)
    features.data *= scales[features.indices]
    constants = csr_array(np.full((features.shape[0], 1), _INTERCEPT_VALUE, np.float32))
    features = hstack([features, constants], "csr")
    class_counts = np.bincount(training.labels, training.weights, training.class_count) + 0.5
    log_priors = np.log(class_counts / class_counts.sum())
    regression = SoftmaxRegression(features, training.labels, training.weights, log_priors)

    best = None
    for penalty in penalties:
        coefficients = regression.fit_coefficients(penalty)
        effects = coefficients[:-1] * scales[:, None]
        intercepts = log_priors + _INTERCEPT_VALUE * coefficients[-1]
        log_lifts = log_softmax(held_out_features @ effects + intercepts) - log_priors
        row_gains = log_lifts[np.arange(len(log_lifts)), held_out.labels]
        if best and row_gains @ held_out.weights <= best.row_gains @ held_out.weights:
            break
        best = _Fit(effects, intercepts, row_gains, penalty)
    assert best
    return best


def _compute_token_scales(features: csr_array, folded_labels: FoldedLabels) -> Floats:
    """Return a scale for each token that grows with the spread of its log frequency by class."""
    class_count = folded_labels.class_count
    row_count = len(folded_labels.labels)
    entries = np.arange(row_count), folded_labels.labels
    class_weights = csr_array((folded_labels.weights, entries), (row_count, class_count))
    counts = ((features > 0).T @ class_weights).toarray() + folded_labels.class_priors * class_count
    log_frequencies = np.log(counts / counts.sum(axis=0))
    # The offset lets every token have some weight.
    return np.asarray(2 * log_frequencies.std(axis=1) + 0.5, np.float32)
