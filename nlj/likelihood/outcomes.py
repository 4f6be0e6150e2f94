"""The chance of each row's own outcome under a chain, a gate at a time, and its derivatives.

With a the chance that a gate acts, the outcome's chance s becomes s·(1 − a), plus a if the gate brings that outcome
about. These derivatives hold at weights of 0 and 1 too, and are twice as quick as JAX's own.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nlj.likelihood.gates import Chance


class Gates(NamedTuple):
    generative: np.ndarray
    """`[gate]`"""
    on: Array
    """`[gate, row]`"""
    weights: Chance
    """`[gate, row or 1]`"""


def forward(gates: Gates, is_present: Array) -> tuple[Array, Array]:
    """`[row]`: the chance of the outcome; and `[gate, row]`: its chance before each gate."""

    def step(before: Array, gate: Gates) -> tuple[Array, Array]:
        after = before * gate.weights.q + jnp.where(is_present == gate.generative, gate.weights.p, 0)
        return jnp.where(gate.on, after, before), before

    return lax.scan(step, (~is_present).astype(gates.weights.p.dtype), gates)


def log_slopes(gates: Gates, is_present: Array, chance: Array, before: Array) -> Array:
    """`[gate, row]`: the derivatives of the chance's logarithm in the weights, from what `forward` gave."""

    def step(kept: Array, item: tuple[Gates, Array]) -> tuple[Array, Array]:
        gate, before = item
        slope = jnp.where(gate.on, ((is_present == gate.generative) - before) * kept, 0)
        return jnp.where(gate.on, kept * gate.weights.q, kept), slope

    return lax.scan(step, 1 / chance, (gates, before), reverse=True)[1]
