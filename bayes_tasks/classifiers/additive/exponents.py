"""Non-negative exponents for a product of experts, fitted by conditional likelihood."""

import numpy as np
lazy from scipy.optimize import minimize

from bayes_tasks.core.arrays import Floats, Ints


def fit_exponents(
    logits: np.ndarray,
    offsets: Floats,
    labels: Ints,
    weights: Floats,
    prior_exponents: Floats,
    regularization: float,
    max_iterations: int = 15,
) -> Floats:
    """Return the w >= 0 that minimizes the log loss of softmax(offsets + sum of w * logits).

    Args:
        logits: Each expert's logits, shape (expert_count, class_count, row_count).
        offsets: Logits that get no exponent, shape (class_count, row_count) or (class_count, 1).
        prior_exponents: The starting point. A deviation from a multiple of it is penalized by
            `regularization` / 2 times its square; a change of the multiple is penalized little.
    """
    flat_logits = logits.reshape(len(logits), -1)
    label_index = labels, np.arange(len(labels))
    prior_squared_norm = (prior_exponents**2).sum()

    def compute_loss_and_gradient(exponents: Floats) -> tuple[float, Floats]:
        # einsum, unlike BLAS, sums in the same order on any number of threads.
        weighted_sum = np.einsum("t,tk->k", exponents.astype(flat_logits.dtype), flat_logits)
        pooled_logits = weighted_sum.reshape(logits.shape[1:]) + offsets.astype(flat_logits.dtype)
        # SciPy's log_softmax would take the exponentials twice.
        pooled_logits -= pooled_logits.max(axis=0)
        residuals = np.exp(pooled_logits)
        totals = residuals.sum(axis=0)
        loss = (weights * (np.log(totals) - pooled_logits[label_index])).sum()
        residuals /= totals
        residuals[label_index] -= 1
        residuals *= weights
        gradient = np.einsum("tk,k->t", flat_logits, residuals.ravel())

        scale = (exponents * prior_exponents).sum() / prior_squared_norm
        deviation = exponents - scale * prior_exponents
        penalty = regularization * (deviation**2).sum() / 2 + (scale - 1) ** 2 / 2
        scale_gradient = (scale - 1) * prior_exponents / prior_squared_norm
        penalty_gradient = regularization * deviation + scale_gradient
        return loss + penalty, gradient + penalty_gradient

    result = minimize(
        compute_loss_and_gradient,
        prior_exponents,
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, None)] * len(prior_exponents),
        options={"maxiter": max_iterations},
    )
    return result.x
