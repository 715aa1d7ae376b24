"""L2-penalised multinomial logistic regression on sparse rows, by dual coordinate ascent.

Each row has a dual distribution q over the classes, and the coefficients are the sum over the rows
of weight * features * (one_hot(label) - q) / penalty. A step maximises the dual objective in one
row's q (Shalev-Shwartz and Zhang, 2013). It touches only that row's features, whereas a step of
L-BFGS reads many copies of all coefficients, which are millions with many classes.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.jit import fastmath_kernel, kernel_function

type _Floats32 = NDArray[np.float32]

_MAX_EPOCHS = 25
# At the optimum, each dual distribution is the row's prediction. Their distance may be this
# fraction of the distance between the labels and the class priors.
_RELATIVE_TOLERANCE = 0.01
_MAX_NEWTON_STEPS = 50
# The error in the logits that may remain after the last Newton step.
_NEWTON_TOLERANCE = 0.05
_MIN_PROBABILITY = 1e-30


class SoftmaxRegression:
    """A fit to `features`, shape (rows, features), which can continue under another penalty.

    Args:
        labels: The class index of each row.
        log_priors: Fixed offsets of the logits, shape (classes,).
    """

    def __init__(
        self, features: csr_array, labels: Ints, weights: Floats, log_priors: Floats
    ) -> None:
        self._matrix = (
            features.indptr.astype(np.int64),
            features.indices.astype(np.int32, copy=False),
            features.data.astype(np.float32, copy=False),
        )
        self._weights = weights.astype(float)
        self._log_priors = log_priors
        self._duals = np.eye(len(log_priors))[labels]
        # These are the coefficients times the penalty, and so depend on the duals alone.
        self._sums = np.zeros((features.shape[1], len(log_priors)), np.float32)
        self._prior_distance = float(2 * weights @ (1 - np.exp(log_priors[labels])))

    def fit_coefficients(self, penalty: float, tolerance: float = _RELATIVE_TOLERANCE) -> _Floats32:
        """Minimise log loss + `penalty` * |coefficients|**2 / 2; return (features, classes)."""
        rng = np.random.default_rng(0)
        for _ in range(_MAX_EPOCHS):
            rows = rng.permutation(len(self._duals))
            distance = _run_epoch(
                *self._matrix,
                self._weights,
                self._log_priors,
                penalty,
                rows,
                self._duals,
                self._sums,
            )
            if distance < tolerance * self._prior_distance:
                break
        return np.asarray(self._sums / penalty, np.float32)


@fastmath_kernel
def _run_epoch(
    row_starts: Ints,
    indices: NDArray[np.int32],
    values: _Floats32,
    weights: Floats,
    log_priors: Floats,
    penalty: float,
    rows: Ints,
    duals: Floats,
    sums: _Floats32,
) -> float:
    """Update `duals` and `sums` for each of `rows` of a CSR matrix in turn.

    Returns:
        The weighted L1 distance between the rows' duals and predictions, before their updates.
    """
    class_count = len(log_priors)
    vector = np.empty(class_count, np.float32)
    scratch = np.empty((4, class_count))
    distance = 0.0
    for row in rows:
        vector[:] = 0
        squared_norm = 0.0
        for entry in range(row_starts[row], row_starts[row + 1]):
            value = values[entry]
            feature = np.uint64(indices[entry])
            squared_norm += value * value
            for label in range(class_count):
                vector[label] += value * sums[feature, label]
        for label in range(class_count):
            scratch[0, label] = log_priors[label] + vector[label] / penalty

        curvature = weights[row] * squared_norm / penalty
        distance += weights[row] * _solve_dual(duals[row], curvature, scratch)

        for label in range(class_count):
            vector[label] = weights[row] * (duals[row, label] - scratch[1, label])
            duals[row, label] = scratch[1, label]
        for entry in range(row_starts[row], row_starts[row + 1]):
            value = values[entry]
            feature = np.uint64(indices[entry])
            for label in range(class_count):
                sums[feature, label] += value * vector[label]
    return distance


@kernel_function
def _solve_dual(dual: Floats, curvature: float, scratch: Floats) -> float:
    """Solve q = softmax(logits + curvature * (dual - q)) by Newton's method on log q.

    Args:
        scratch: Shape (4, classes). The first row has the logits, and the second receives q.

    Returns:
        The L1 distance between `dual` and softmax(logits).
    """
    logits, solution, log_solution, residuals = scratch[0], scratch[1], scratch[2], scratch[3]
    class_count = len(dual)
    for label in range(class_count):
        log_solution[label] = logits[label]
    _compute_softmax(log_solution, solution)
    distance = 0.0
    for label in range(class_count):
        distance += abs(solution[label] - dual[label])

    for _ in range(_MAX_NEWTON_STEPS):
        residual_sum = 0.0
        weight_sum = 0.0
        for label in range(class_count):
            shift = curvature * (dual[label] - solution[label])
            residuals[label] = logits[label] + shift - log_solution[label]
            weight = solution[label] / (1 + curvature * solution[label])
            residual_sum += weight * residuals[label]
            weight_sum += weight
        error = 0.0
        for label in range(class_count):
            residual = residuals[label] - residual_sum / weight_sum
            stiffness = curvature * solution[label]
            step = residual / (1 + stiffness)
            if step > 1:
                # Newton's step overshoots on an exponential. The solution is below this bound too.
                step = min(step, np.log1p(residual / stiffness))
            log_solution[label] += step
            error += step * step * (1 if step > 1 else solution[label] + stiffness)
        _compute_softmax(log_solution, solution)
        if error < _NEWTON_TOLERANCE:
            break
    return distance


@kernel_function
def _compute_softmax(logits: Floats, probabilities: Floats) -> None:
    """Fill `probabilities` from `logits`, and shift those so that they are their logarithms."""
    max_logit = logits[0]
    for label in range(len(logits)):
        max_logit = max(max_logit, logits[label])
    total = 0.0
    for label in range(len(logits)):
        probabilities[label] = np.exp(logits[label] - max_logit) + _MIN_PROBABILITY
        total += probabilities[label]
    log_total = max_logit + np.log(total)
    for label in range(len(logits)):
        probabilities[label] /= total
        logits[label] -= log_total
