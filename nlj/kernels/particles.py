"""The log-likelihood of many draws of the weights on many cells."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from nlj.kernels.blocks import Leaf
from nlj.kernels.gates import Chance, Expression, evaluate, hidden_state, log_likelihood

_OUTSIDE = 1e40
"""The linear model's penalty for each unit by which a cell's probability leaves [0, 1]."""


class Runs(NamedTuple):
    """A circuit in which each run of like gates is one state, that acts if any of them does: one matrix product."""

    expression: Expression | None
    """Over the runs, then the unknown polarities. None for the linear model."""
    bounds: tuple[int, ...]
    """Of the runs among the weights."""
    floor: float = 0.0
    """Under every chance, where gradients are wanted: at a chance of 0 they are NaN."""


class Blocks(NamedTuple):
    """Cells, filled out with empty ones."""

    on: Leaf
    """`[block, weight, cell]`, signed for the linear model."""
    events: Leaf
    """`[block, cell]`"""
    misses: Leaf


@partial(jax.jit, static_argnums=0)
def log_likelihoods(runs: Runs, blocks: Blocks, weights: Chance, generative: Array) -> Array:
    """For each row of `weights[draw, weight]` and `generative[draw, unknown polarity]`."""
    log_keep = jnp.where(weights.p < 0.5, jnp.log1p(-weights.p), jnp.maximum(jnp.log(weights.q), -800))
    coins = [Chance(sign[:, None], 1 - sign[:, None]) for sign in generative.T.astype(log_keep.dtype)]

    def one_block(block: Blocks) -> Array:
        on, penalty = block.on.astype(log_keep.dtype), jnp.zeros_like(log_keep[:, 0])
        if runs.expression is None:
            total = jnp.matmul(weights.p, on, precision=lax.Precision.HIGHEST)
            inside = jnp.clip(total, 1e-300, 1 - 1e-16)
            chance, penalty = (
                Chance(inside, 1 - inside),
                _OUTSIDE * jnp.maximum(jnp.maximum(-total, total - 1), 0).sum(1),
            )
        else:
            states = []
            for run in map(slice, runs.bounds[:-1], runs.bounds[1:]):
                if run.stop - run.start == 1:
                    states.append(hidden_state(on[run], Chance(weights.p[:, run], weights.q[:, run])))
                else:
                    log_q = jnp.matmul(log_keep[:, run], on[run], precision=lax.Precision.HIGHEST)
                    states.append(_from_log_q(log_q))
            chance = evaluate(runs.expression, [*states, *coins])
            chance = Chance(*(jnp.maximum(x, runs.floor) for x in chance)) if runs.floor else chance
        return log_likelihood(chance, block.events[None], block.misses[None]).sum(1) - penalty

    return lax.map(one_block, blocks).sum(0)


def _from_log_q(log_q: Array) -> Chance:
    """Three terms of a series take the place of `expm1`, which costs several exponentials."""
    q = jnp.exp(log_q)
    return Chance(jnp.where(log_q > -1e-4, -log_q * (1 + log_q / 2 * (1 + log_q / 3)), 1 - q), q)
