"""Gradient ascent on the objective of EM (Binder, Koller, Russell and Kanazawa, 1997).

The E-step gives the expected counts n. With pseudo-counts a and θ = softmax(z), the gradient is
∂/∂z = (a + n) - θ Σ(a + n). The variance of a Gaussian table is optimised as its logarithm.
"""

import numpy as np
lazy from scipy.optimize import Bounds, minimize

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.progress import report_progress
from bayes_tasks.data.variable import Variable
from bayes_tasks.learning.parameters.em import LogPosterior, NetworkFit
from bayes_tasks.learning.parameters.estimates import (
    add_tables,
    estimate_network,
    normalize_counts,
    replace_free_tables,
)
from bayes_tasks.learning.parameters.regression import VARIANCE_FLOOR, estimate_overall_normal
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.moments import (
    compute_residual_products,
    compute_row_moments,
    unpack_moments,
)

# Keeps every probability above exp(-2 * _MAX_LOGIT), so that no row becomes impossible.
_MAX_LOGIT = 35.0


def run_gradient_ascent(
    start: BayesNet, objective: LogPosterior, max_iter: int, tol: float
) -> NetworkFit:
    """Maximise `objective` by L-BFGS, with each coordinate scaled by its curvature at `start`.

    Stops after `max_iter` iterations, or when the relative change of `objective` is below `tol`.
    """
    initial_value, initial_counts = objective.run_e_step(start)
    totals = add_tables(objective.priors, initial_counts)
    families = list(zip(start.variables, start.tables, totals, strict=True))
    scale = np.sqrt(_flatten_arrays([_compute_curvature(*family) for family in families]))
    bounds = [_compute_bounds(*family) for family in families]
    lower = _flatten_arrays([family_lower for family_lower, _ in bounds])
    upper = _flatten_arrays([family_upper for _, family_upper in bounds])
    unconstrained = list(map(_to_unconstrained, start.variables, start.tables, strict=True))
    initial_point = _flatten_arrays(unconstrained).clip(lower, upper)
    is_free = _flatten_arrays(
        [
            np.full(table.shape, variable not in start.fixed_variables)
            for variable, table in enumerate(start.tables)
        ]
    )
    trace = [initial_value]

    def compute_loss_and_gradient(step: Floats) -> tuple[float, Floats]:
        network = _build_network(start, initial_point + step / scale)
        value, counts = objective.run_e_step(network)
        gradients = map(
            _compute_gradient,
            network.variables,
            network.tables,
            objective.priors,
            counts,
            strict=True,
        )
        return -value, -_flatten_arrays(list(gradients)) * is_free / scale

    def record_iteration(intermediate_result: dict[str, float]) -> None:
        trace.append(-intermediate_result["fun"])
        iteration = len(trace) - 1
        report_progress(
            f"Gradient step {iteration}: objective {trace[-1]:,.1f}", iteration / max_iter
        )

    result = minimize(
        compute_loss_and_gradient,
        np.zeros(initial_point.size),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds((lower - initial_point) * scale, (upper - initial_point) * scale),
        callback=record_iteration,
        options={"maxiter": max_iter, "ftol": tol, "gtol": 0},
    )
    # One final EM iteration gives the counts that updates and credible intervals need.
    _, counts = objective.run_e_step(_build_network(start, initial_point + result.x / scale))
    network = estimate_network(start, objective.priors, counts)
    return NetworkFit(network, trace, converged=len(trace) <= max_iter)


def _flatten_arrays(arrays: list[Floats]) -> Floats:
    return np.concatenate([array.ravel() for array in arrays])


def _to_unconstrained(variable: Variable, table: Floats) -> Floats:
    """Return `table` with its probabilities, or its variance, replaced by their logarithms."""
    if variable.is_gaussian:
        return _replace_variance(table, np.log(table[..., 1]))
    return np.log(np.maximum(table, np.finfo(float).tiny))


def _build_network(template: BayesNet, parameters: Floats) -> BayesNet:
    """Return `template` with the tables that the flat, unconstrained `parameters` encode."""
    chunks = np.split(parameters, np.cumsum([table.size for table in template.tables])[:-1])
    tables = []
    for variable, table, chunk in zip(template.variables, template.tables, chunks, strict=True):
        unconstrained = chunk.reshape(table.shape)
        if variable.is_gaussian:
            tables.append(_replace_variance(unconstrained, np.exp(unconstrained[..., 1])))
        else:
            tables.append(normalize_counts(np.exp(unconstrained)))
    return replace_free_tables(template, tables)


def _compute_bounds(variable: Variable, table: Floats, totals: Floats) -> tuple[Floats, Floats]:
    """Return the lower and upper bounds of the unconstrained parameters of `table`."""
    if not variable.is_gaussian:
        return np.full(table.shape, -_MAX_LOGIT), np.full(table.shape, _MAX_LOGIT)
    variance = estimate_overall_normal(totals).covariance[0, 0]
    unbounded = np.full(table.shape, np.inf)
    return (
        _replace_variance(-unbounded, np.log(variance * VARIANCE_FLOOR)),
        _replace_variance(unbounded, np.log(variance / VARIANCE_FLOOR)),
    )


def _compute_gradient(variable: Variable, table: Floats, prior: Floats, counts: Floats) -> Floats:
    """Return the gradient for the unconstrained parameters of `table`, at the expected `counts`."""
    totals = prior + counts
    if not variable.is_gaussian:
        return totals - table * totals.sum(axis=-1, keepdims=True)
    residual_squares, residual_products = compute_residual_products(totals, table)
    coefficient_count = table.shape[-1] - 1
    degrees_of_freedom = totals[..., 0] if prior.any() else totals[..., 0] - coefficient_count
    variance_gradient = (residual_squares / table[..., 1] - degrees_of_freedom) / 2
    return _replace_variance(residual_products / table[..., 1:2], variance_gradient)


def _compute_curvature(variable: Variable, table: Floats, totals: Floats) -> Floats:
    """Approximate the negative Hessian's diagonal for `table`; `totals` is prior plus counts."""
    if not variable.is_gaussian:
        return totals + 1
    moments = totals + compute_row_moments(*estimate_overall_normal(totals))
    squares = unpack_moments(moments).diagonal(axis1=-2, axis2=-1)
    return _replace_variance(squares / table[..., 1:2], squares[..., 0] / 2)


def _replace_variance(table: Floats, values: Floats) -> Floats:
    """Return a copy of the Gaussian `table` with `values` in its variance column."""
    result = table.copy()
    result[..., 1] = values
    return result
