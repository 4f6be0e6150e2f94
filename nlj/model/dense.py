"""A circuit's table and the log-likelihood of counts, over all 2^N states, for JAX to map and differentiate."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nlj.likelihood.chains import over_subsets
from nlj.likelihood.gates import Affine, Chance, Gate, gate_map
from nlj.model import routes
from nlj.model.lowering import features_in_states
from nlj.model.rowwise import in_rows
from nlj.model.structure import Structure
from nlj.util.blocks import block_length

_ARRAYS_FOR_A_GRADIENT = 8
"""About how many arrays of a block's size are held at once."""


def table(structure: Structure, weights: Array) -> Array:
    """The effect's probability in every state, with one axis for each cause."""
    route = routes.choose(structure)
    size = len(structure.inputs)
    if isinstance(route, routes.Runs):
        return route.arrange(_transform(structure, route, weights).p, size, jnp)
    rows, part, width = _by_rows(structure, route, weights)
    if route is None:
        return lax.map(lambda block: part(block).p, _blocks(rows, width)).reshape((2,) * size)
    return part(rows).p.reshape((2,) * size).transpose(np.argsort(route.axes).tolist())


def log_likelihood(structure: Structure, weights: Array, events: Array, trials: Array) -> Array:
    """`events` and `trials` have one axis for each cause."""
    route = routes.choose(structure)
    size = len(structure.inputs)
    counts = Chance(events.astype(weights.dtype), (trials - events).astype(weights.dtype))
    if isinstance(route, routes.Runs):
        whole = _transform(structure, route, weights)
        return _total(Chance(*(route.arrange(x, size, jnp) for x in whole)), counts)
    rows, part, width = _by_rows(structure, route, weights)
    counts = jax.tree.map(lambda x: x.ravel() if route is None else x.transpose(route.axes).reshape(-1, width), counts)
    # Blocks that are recomputed for the gradient keep the memory, and so the cost of a state, level as N grows.
    return lax.map(jax.checkpoint(lambda block: _total(part(block[0]), block[1])), _blocks((rows, counts), width)).sum()


def _by_rows(
    structure: Structure, route: routes.Product | None, weights: Array
) -> tuple[Chance, Callable[[Chance], Chance], int]:
    """Rows; the function that turns any of them into their part of the table; and the numbers that a row takes."""
    if route is None:
        states = Chance(jnp.arange(2 ** len(structure.inputs), dtype=jnp.uint32), None)
        width = 1 + len(structure.gate)
        return states, lambda rows: in_rows(structure, weights, features_in_states(structure, rows.p)), width
    # Without the barrier XLA folds each half again for every state of the whole.
    first, second = lax.optimization_barrier(route.halves(weights, jnp, with_q=True))
    second = jax.tree.map(lambda x: x[None], second)
    return first.from_zero(), lambda rows: second(Chance(rows.p[:, None], rows.q[:, None])), second.keep.size


def block_rows(rows: int, width: int) -> int:
    """How many of these rows, which are a power of two, to take at once: the largest power of two that fits."""
    fitting = block_length(width)
    return min(rows, 1 << (fitting.bit_length() - 1))


def _blocks(rows: Any, width: int) -> Any:
    together = block_rows(len(jax.tree.leaves(rows)[0]), _ARRAYS_FOR_A_GRADIENT * width)
    return jax.tree.map(lambda x: x.reshape(-1, together, *x.shape[1:]), rows)


def _total(chance: Chance, counts: Chance) -> Array:
    """Σ events · log p + misses · log q. Masking the input as well keeps 0·log 0, and its gradient, at 0."""
    hits, misses = ((n * jnp.log(jnp.where(n > 0, x, 1))).sum() for x, n in zip(chance, counts, strict=True))
    return hits + misses


def _transform(structure: Structure, route: routes.Runs, weights: Array) -> Chance:
    """`[state]`. Each run's gates are put at their features' states, and composed over every state's subsets."""
    states = 2 ** len(structure.inputs)
    order = slice(None) if route.order is None else route.order
    chosen = weights[order]
    generative = (structure.gate[order] == Gate.OR).astype(weights.dtype)
    place = np.arange(len(route.masks), dtype=np.int32)

    @jax.checkpoint
    def add_run(table: Chance, bounds: Array) -> tuple[Chance, None]:
        is_in_run = (place >= bounds[0]) & (place < bounds[1])
        where = jnp.where(is_in_run, route.masks.astype(np.int32), states)  # the others fall outside, and are dropped
        w, sign = (jnp.zeros(states, weights.dtype).at[where].set(x, mode="drop") for x in (chosen, generative))
        maps: Affine = gate_map(sign, Chance(w, 1 - w))
        return over_subsets(maps, route.descending)(table), None

    start = Chance(jnp.zeros(states, weights.dtype), jnp.ones(states, weights.dtype))
    runs = np.column_stack([route.bounds[:-1], route.bounds[1:]]).astype(np.int32)
    return lax.scan(add_run, start, runs)[0]
