"""Softmax over logits of shape (row_count, class_count). A row of only -inf gives NaN."""

import numpy as np

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.jit import kernel
from bayes_tasks.core.parallel import make_slices, parallel_map

_SHIFT_STEP = 16.0
_CHUNK_ROWS = 1 << 16


def softmax(logits: Floats) -> Floats:
    """Convert `logits` to probabilities in place, and return each row's log-sum-exp."""
    log_totals = np.empty(len(logits))

    def normalize_chunk(rows: slice) -> None:
        chunk = logits[rows]
        chunk_log_totals = log_totals[rows]
        totals = np.empty(len(chunk))
        _shift_logits(chunk, chunk_log_totals)
        np.exp(chunk, out=chunk)
        _normalize_rows(chunk, totals)
        with np.errstate(divide="ignore"):
            chunk_log_totals += np.log(totals)

    parallel_map(normalize_chunk, make_slices(len(logits), _CHUNK_ROWS))
    return log_totals


def log_softmax(logits: Floats) -> Floats:
    """Return the log probabilities of `logits`, which stay finite where probabilities underflow."""
    with np.errstate(invalid="ignore"):
        return logits - softmax(logits.copy())[:, None]


# NumPy reduces slowly along a short last axis, so kernels do that and leave exp and log to it.


@kernel
def _shift_logits(logits: Floats, shifts: Floats) -> None:
    """Subtract a multiple of `_SHIFT_STEP` from each row of `logits`, and store it in `shifts`.

    Subtracting the row's exact maximum would round all its other logits.
    """
    for row in range(len(logits)):
        max_logit = -1e308
        for state in range(logits.shape[1]):
            max_logit = max(max_logit, logits[row, state])
        shifts[row] = _SHIFT_STEP * np.rint(max_logit / _SHIFT_STEP)
        for state in range(logits.shape[1]):
            logits[row, state] -= shifts[row]


@kernel
def _normalize_rows(weights: Floats, totals: Floats) -> None:
    """Divide each row of `weights` by its sum, and store the sum in `totals`."""
    for row in range(len(weights)):
        total = 0.0
        for state in range(weights.shape[1]):
            total += weights[row, state]
        for state in range(weights.shape[1]):
            weights[row, state] /= total
        totals[row] = total
