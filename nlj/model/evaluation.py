"""A circuit at given states of its causes. Everything here can be traced, and follows the weights' dtype."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nlj.kernels.chains import fold
from nlj.kernels.gates import Chance, Number, condition, gate_map, hidden_state, is_generative, is_negated
from nlj.kernels.scaled import Scaled
from nlj.model.structure import Structure
from nlj.model.wiring import NO_FEATURE, ROOT


def features_in_states(structure: Structure, states: Array) -> Array:
    """`[feature, row]`, for states of up to 32 causes given as numbers."""
    present, absent = structure.present, structure.absent
    return (states[None].astype(jnp.uint32) & (present | absent) == present) & (present & absent == 0)


def features_on(structure: Structure, x: Array) -> Array:
    """`[feature, row]`, from `x[row, cause]`."""
    size = len(structure.inputs)
    if size <= 32:
        bits = np.left_shift(np.uint32(1), np.arange(size, dtype=np.uint32))[None, ::-1]
        return features_in_states(structure, ((x != 0) * bits).sum(1, dtype=jnp.uint32))
    always = jnp.ones((1, len(x)), bool)
    return jnp.concatenate([always, x.T != 0, x.T[::-1] == 0])[_literal_table(structure)].all(1)


@lru_cache(maxsize=8)
def _literal_table(structure: Structure) -> np.ndarray:
    """`[feature, place]`: the features' literals, filled out with 0."""
    rows = structure.literals()
    width = max(map(len, rows), default=0)
    return np.array([row + [0] * (width - len(row)) for row in rows], np.int32).reshape(len(rows), width)


def chances(
    structure: Structure,
    weights: Array,
    on: Array,
    lift: Callable[[Array], Number] = lambda x: x,
    generative: Array | None = None,
) -> Chance:
    """The effect's chance in each row, from `on[feature, row]` and weights `[feature]` or `[feature, row]`.

    `lift` gives the kind of number to compute with, and `generative[node]` overrides the gates' polarities.
    """
    if not structure.size:
        return Chance(*(lift(jnp.full(on.shape[1], value, weights.dtype)) for value in (0, 1)))
    weights = weights.reshape(structure.size, -1)
    states = hidden_state(on.astype(weights.dtype), Chance(weights, 1 - weights))
    feature, repeated = structure.nodes[1], structure.repeated

    def given(values: Sequence[Array]) -> Chance:
        known = states
        if len(repeated):
            column = jnp.stack(list(values))[:, None]
            known = Chance(states.p.at[repeated].set(column), states.q.at[repeated].set(1 - column))
        known = Chance(lift(known.p), lift(known.q))

        def chain(parent: int) -> Chance:
            nodes = structure.children[parent]
            operands = known if structure.tree is None else jax.tree.map(lambda x: x[feature[nodes]], known)
            if len(inner := np.flatnonzero(feature[nodes] == NO_FEATURE)):
                parts = [chain(node) for node in nodes[inner].tolist()]
                operands = jax.tree.map(lambda x, *parts: x.at[inner].set(jnp.stack(parts)), operands, *parts)
            gates = structure.gate[nodes, None]
            if (negated := is_negated(gates)).any():
                operands = jax.tree.map(partial(jnp.where, negated), Chance(operands.q, operands.p), operands)
            signs = is_generative(gates) if generative is None else generative[nodes, None]
            return fold(gate_map(jnp.asarray(signs, weights.dtype), operands)).from_zero()

        return chain(ROOT)

    return condition([Chance(lift(states.p[i]), lift(states.q[i])) for i in repeated], given)


def log_chances(structure: Structure, weights: Array, on: Array) -> Chance:
    """The logarithms of `chances`, however small those are, and precise also when they are near 1."""
    log_p, log_q = (x.log() for x in chances(structure, weights, on, Scaled.of))

    def polished(own: Array, other: Array) -> Array:
        small = (other < -3) & (other > -jnp.inf)
        return jnp.where(small, jnp.log1p(-jnp.exp(jnp.where(small, other, -3))), own)

    return Chance(polished(log_p, log_q), polished(log_q, log_p))
