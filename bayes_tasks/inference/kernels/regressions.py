"""Inference over linear Gaussian variables, in cases where their discrete parents are known.

The density of a case is a product of normal densities, one for each variable's residual. Every
residual is linear in the missing values, so their posterior is normal with precision matrix
Σ w w' / variance, where w is the gradient of a residual with respect to the missing values. One
Cholesky factor of that matrix gives the density, the posterior, the moments and samples.
"""

from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Codes, Floats, Ints, Mask
from bayes_tasks.core.jit import kernel, kernel_function

# Every mode also computes the density of the observed values.
DENSITY, POSTERIOR, MOMENTS, SAMPLE = range(4)
# The columns of a table row in `Regressions.values`. The slopes come last.
_INTERCEPT, _VARIANCE, _LOG_PEAK, _SLOPES = range(4)
_LOG_SQRT_TWO_PI = float(np.log(2 * np.pi) / 2)


class Regressions(NamedTuple):
    """The linear variables, parents first. Ragged lists have the layout of `flatten_ragged`."""

    switch_offsets: Ints
    switches: Ints  # By variable: its discrete parents, as indices in the network.
    cardinalities: Ints  # By index in the network.
    member_offsets: Ints
    members: Ints  # By variable: itself, then its Gaussian parents.
    table_offsets: Ints  # By variable: the start of its table in `values`.
    values: Floats
    moment_offsets: Ints  # By variable: its start in `RegressionBatch.moments`.


class RegressionBatch(NamedTuple):
    """The inputs and outputs of a batch of cases. Inputs that the mode does not use are empty."""

    codes: Codes  # (network variables, cases)
    case_rows: Ints  # By case: its row.
    numeric_values: Floats  # (rows, variables); NaN where missing.
    is_active: Mask  # (rows, variables): observed or queried, or an ancestor of such a variable.
    weights: Floats  # By case, for MOMENTS.
    noise: Floats  # (cases, variables): standard normal samples, for SAMPLE.
    log_densities: Floats  # By case.
    means: Floats  # (cases, variables), from POSTERIOR. SAMPLE writes its samples here.
    variances: Floats  # (cases, variables), from POSTERIOR.
    moments: Floats  # From MOMENTS, summed over the cases.


@kernel
def solve_regressions(model: Regressions, batch: RegressionBatch, mode: int) -> None:
    """Fill the outputs of `batch` that `mode` requests, one case at a time."""
    variable_count = len(model.table_offsets)
    # A variable's slot is its index in the precision matrix; -1 if it is observed or inactive.
    table_rows, entries, slots = np.empty((3, variable_count), np.int64)
    x, update, min_pivots = np.empty((3, variable_count))
    cholesky, inverse, covariance = np.empty((3, variable_count, variable_count))
    for case in range(len(batch.case_rows)):
        observed = batch.numeric_values[batch.case_rows[case]]
        is_active = batch.is_active[batch.case_rows[case]]
        slot_count = 0
        # Children get the first slots, so that no pivot is below the precision of its own residual.
        for variable in range(variable_count - 1, -1, -1):
            is_missing = is_active[variable] and np.isnan(observed[variable])
            slots[variable] = slot_count if is_missing else -1
            slot_count += is_missing
        # Missing values start at their predictions, so that all later arithmetic is on residuals.
        for variable in range(variable_count):
            table_row = 0
            if is_active[variable] or mode == SAMPLE:
                for i in range(model.switch_offsets[variable], model.switch_offsets[variable + 1]):
                    switch = model.switches[i]
                    table_row = table_row * model.cardinalities[switch] + batch.codes[switch, case]
            table_rows[variable] = table_row
            slope_count = model.member_offsets[variable + 1] - model.member_offsets[variable] - 1
            entries[variable] = model.table_offsets[variable] + table_row * (_SLOPES + slope_count)
            if slots[variable] >= 0:
                x[variable] = _predict_mean(model, variable, entries[variable], x)
            else:
                x[variable] = observed[variable]

        log_density = 0.0
        if slot_count:
            _build_normal_equations(
                model, is_active, entries, slots, x, slot_count, cholesky, update, min_pivots
            )
            log_determinant = _factorize_cholesky(cholesky, min_pivots, update, slot_count)
            log_density = slot_count * _LOG_SQRT_TWO_PI - log_determinant
            _apply_update(cholesky, update, slot_count, slots, x)
        for variable in range(variable_count):
            if is_active[variable]:
                entry = entries[variable]
                residual = x[variable] - _predict_mean(model, variable, entry, x)
                log_density += model.values[entry + _LOG_PEAK]
                log_density -= residual**2 / (2 * model.values[entry + _VARIANCE])
        batch.log_densities[case] = -np.inf if np.isnan(log_density) else log_density

        if mode in (POSTERIOR, MOMENTS):
            _compute_covariance(cholesky, slot_count, inverse, covariance)
        if mode == MOMENTS and batch.weights[case] > 0:
            weight = batch.weights[case]
            _add_moments(model, is_active, table_rows, slots, x, covariance, weight, batch.moments)
        elif mode == SAMPLE:
            for variable in range(variable_count):
                if slots[variable] >= 0:
                    update[slots[variable]] = batch.noise[case, variable]
            _apply_update(cholesky, update, slot_count, slots, x)
            for variable in range(variable_count):
                if not is_active[variable]:
                    entry = entries[variable]
                    scale = np.sqrt(model.values[entry + _VARIANCE])
                    mean = _predict_mean(model, variable, entry, x)
                    x[variable] = mean + scale * batch.noise[case, variable]
                batch.means[case, variable] = x[variable]
        elif mode == POSTERIOR:
            for variable in range(variable_count):
                slot = slots[variable]
                batch.means[case, variable] = x[variable]
                batch.variances[case, variable] = covariance[slot, slot] if slot >= 0 else 0.0


@kernel_function
def _predict_mean(model: Regressions, variable: int, entry: int, x: Floats) -> float:
    """Return the mean of `variable` given its parents' values in `x`, by the row at `entry`."""
    mean = model.values[entry + _INTERCEPT]
    first_parent = model.member_offsets[variable] + 1
    for i in range(first_parent, model.member_offsets[variable + 1]):
        mean += model.values[entry + _SLOPES + i - first_parent] * x[model.members[i]]
    return float(mean)


@kernel_function
def _build_normal_equations(
    model: Regressions,
    is_active: Mask,
    entries: Ints,
    slots: Ints,
    x: Floats,
    slot_count: int,
    precision: Floats,
    gradient: Floats,
    min_pivots: Floats,
) -> None:
    """Fill the lower triangle of `precision`, and the `gradient` of the log density at `x`.

    `min_pivots` receives the precision of each missing variable's own residual.
    """
    for a in range(slot_count):
        gradient[a] = 0.0
        for b in range(a + 1):
            precision[a, b] = 0.0
    for variable in range(len(x)):
        if not is_active[variable]:
            continue
        start = model.member_offsets[variable]
        stop = model.member_offsets[variable + 1]
        entry = entries[variable]
        residual = x[variable] - _predict_mean(model, variable, entry, x)
        residual_precision = 1 / model.values[entry + _VARIANCE]
        if slots[variable] >= 0:
            min_pivots[slots[variable]] = residual_precision
        slope_offset = entry + _SLOPES - start - 1
        for i in range(start, stop):
            a = slots[model.members[i]]
            if a < 0:
                continue
            w_a = 1.0 if i == start else -model.values[slope_offset + i]
            scaled_w_a = residual_precision * w_a
            gradient[a] -= scaled_w_a * residual
            for j in range(start, stop):
                b = slots[model.members[j]]
                if 0 <= b <= a:
                    w_b = 1.0 if j == start else -model.values[slope_offset + j]
                    precision[a, b] += scaled_w_a * w_b


@kernel_function
def _factorize_cholesky(matrix: Floats, min_pivots: Floats, vector: Floats, size: int) -> float:
    """Replace `matrix` with its Cholesky factor L and `vector` with L⁻¹ vector; return log |L|."""
    log_determinant = 0.0
    for a in range(size):
        for b in range(a + 1):
            remainder = matrix[a, b]
            for c in range(b):
                remainder -= matrix[a, c] * matrix[b, c]
            if b < a:
                matrix[a, b] = remainder / matrix[b, b]
                vector[a] -= matrix[a, b] * vector[b]
            else:
                matrix[a, a] = np.sqrt(max(remainder, min_pivots[a]))
        vector[a] /= matrix[a, a]
        log_determinant += np.log(matrix[a, a])
    return log_determinant


@kernel_function
def _apply_update(cholesky: Floats, vector: Floats, size: int, slots: Ints, x: Floats) -> None:
    """Add L'⁻¹ `vector` to the missing values in `x`, where L is `cholesky`."""
    for a in range(size - 1, -1, -1):
        vector[a] /= cholesky[a, a]
        for b in range(a):
            vector[b] -= cholesky[a, b] * vector[a]
    for variable in range(len(x)):
        if slots[variable] >= 0:
            x[variable] += vector[slots[variable]]


@kernel_function
def _compute_covariance(cholesky: Floats, size: int, inverse: Floats, covariance: Floats) -> None:
    """Write (L L')⁻¹ to `covariance`, where L is `cholesky`. `inverse` receives L'⁻¹."""
    for b in range(size):
        for a in range(b, size):
            remainder = 1.0 if a == b else 0.0
            for c in range(b, a):
                remainder -= cholesky[a, c] * inverse[b, c]
            inverse[b, a] = remainder / cholesky[a, a]
    for a in range(size):
        for b in range(a + 1):
            total = 0.0
            for c in range(a, size):
                total += inverse[a, c] * inverse[b, c]
            covariance[a, b] = total
            covariance[b, a] = total


@kernel_function
def _add_moments(
    model: Regressions,
    is_active: Mask,
    table_rows: Ints,
    slots: Ints,
    x: Floats,
    covariance: Floats,
    weight: float,
    moments: Floats,
) -> None:
    """Add each active family's expected moments to `moments`, packed as in `network/moments.py`."""
    for variable in range(len(x)):
        if not is_active[variable]:
            continue
        first_member = model.member_offsets[variable]
        member_count = model.member_offsets[variable + 1] - first_member
        moment_count = (member_count + 1) * (member_count + 2) // 2
        start = model.moment_offsets[variable] + table_rows[variable] * moment_count
        moments[start] += weight
        product_index = start + 1 + member_count
        for i in range(member_count):
            a = model.members[first_member + i]
            moments[start + 1 + i] += weight * x[a]
            for j in range(i, member_count):
                b = model.members[first_member + j]
                are_both_missing = min(slots[a], slots[b]) >= 0
                pair_covariance = covariance[slots[a], slots[b]] if are_both_missing else 0.0
                moments[product_index] += weight * (x[a] * x[b] + pair_covariance)
                product_index += 1
