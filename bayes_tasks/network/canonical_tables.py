"""Tables of canonical models: deterministic, noisy-OR and noisy-MAX nodes.

Their sizes grow exponentially with the number of parents. `NetworkBuilder` rejects a node whose
table is too large before it calls these functions.
"""

from collections.abc import Sequence

import numpy as np

from bayes_tasks.core.arrays import Floats, Ints


def make_deterministic_table(codes: Ints, state_count: int) -> Floats:
    """Return the one-hot table of `codes`, shape (*codes.shape, state_count)."""
    return (codes[..., None] == np.arange(state_count)).astype(np.float64)


def make_noisy_max_table(effects: Sequence[Floats], leak: Floats) -> Floats:
    """Return the table of a child whose state is the maximum of its parents' independent effects.

    P(Y <= y | x) = P(leak <= y) * prod_i P(Y_i <= y | x_i) (Diez, 1993), with the child's states
    in increasing degree. With two states this is the noisy-OR (Pearl, 1988, section 4.3.2).

    Args:
        effects: For each parent, shape (parent states, child states): the child's distribution
            given that parent alone, without the leak. A state without effect has (1, 0, ...).
        leak: The child's distribution when no parent has an effect.
    """
    table = leak
    for effect in effects:
        # max(a, b) = y if a = y and b <= y, or if a < y and b = y. Differences of cumulative
        # products are equivalent, but lose small probabilities to cancellation.
        p_equal = table[..., None, :]
        p_less = np.zeros_like(p_equal)
        p_less[..., 1:] = p_equal[..., :-1].cumsum(axis=-1)
        table = p_equal * effect.cumsum(axis=-1)
        table += p_less * effect
    return table
