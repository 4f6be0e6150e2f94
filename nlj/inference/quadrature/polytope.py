"""The linear model's likelihood, integrated over one piece of a polytope."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from nlj.likelihood.gates import Chance, log_likelihood
from nlj.util.sums import along, log_sum


@jax.jit
def integrate_piece(
    shared: Array, limits: Array, sums: Array, rules: Sequence[Array], events: Array, misses: Array
) -> Array:
    """The log-integral over a study's own weights, `[row, node]`, at each node of the shared weight.

    Args:
        shared: `[node]`, values of the shared weight.
        limits: `[own weight, 2, 2 + own weights]`: each one's lower and upper limit, as coefficients of 1, the
            shared weight and the own weights before it.
        sums: `[cell, 2 + own weights]`: each cell's probability, as coefficients of 1 and of the weights.
        rules: for each own weight, a Gauss–Legendre rule `[3, node]` of nodes, complements and log masses.
        events, misses: `[cell, row]`.
    """
    shape = (events.shape[1], shared.size, *(rule.shape[1] for rule in rules))
    rank = len(shape)
    nodes = [[along(axis, rank, part) for part in rule] for axis, rule in enumerate(rules, 2)]
    counts = [(along(0, rank, k), along(0, rank, m)) for k, m in zip(events, misses, strict=True)]

    def log_integrand(operands: tuple[Array, list[list[Array]], list[tuple[Array, Array]]]) -> Array:
        shared, nodes, counts = operands
        weights = [shared]
        total = jnp.zeros_like(shared)
        for bounds, (p, q, log_mass) in zip(limits, nodes, strict=True):
            lower, upper = (bound[0] + _dot(bound[1:], weights) for bound in bounds)
            weights.append(lower * q + upper * p)
            total = total + jnp.log(jnp.maximum(upper - lower, 0)) + log_mass
        for cell, (k, m) in zip(sums, counts, strict=True):
            # Inside the piece the sum is a probability: only rounding can take it past an end.
            p = jnp.clip(cell[0] + _dot(cell[1:], weights), 0, 1)
            total = total + log_likelihood(Chance(p, 1 - p), k, m)
        return total

    return log_sum(log_integrand, (along(1, rank, shared), nodes, counts), shape, kept=2)


def _dot(coefficients: Array, weights: list[Array]) -> Array:
    return sum((coefficients[i] * weight for i, weight in enumerate(weights[1:], 1)), coefficients[0] * weights[0])
