"""The log-likelihood of counts over all 2^N states, as a function that JAX can map and differentiate."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nlj.kernels.blocks import block_entries
from nlj.kernels.chains import over_subsets
from nlj.kernels.gates import Affine, Chance, Gate, gate_map
from nlj.model import routes
from nlj.model.evaluation import chances, features_in_states
from nlj.model.structure import Structure


def log_likelihood(structure: Structure, weights: Array, events: Array, trials: Array) -> Array:
    """`events` and `trials` have one axis for each cause."""
    route, size = routes.choose(structure), len(structure.inputs)
    counts = Chance(events.astype(weights.dtype), (trials - events).astype(weights.dtype))
    if isinstance(route, routes.Runs):
        table = _transform(structure, route, weights)
        return _total(Chance(*(route.arrange(x, size, jnp) for x in table)), counts)
    if isinstance(route, routes.Product):
        first, second = route.halves(weights, jnp, with_q=True)
        rows, second = first.from_zero(), jax.tree.map(lambda x: x[None], second)
        counts = jax.tree.map(lambda x: x.transpose(route.axes).reshape(len(first.keep), -1), counts)
        width = second.keep.size

        def part(rows: Chance) -> Chance:
            return second(Chance(rows.p[:, None], rows.q[:, None]))
    else:
        rows, counts = Chance(jnp.arange(2**size, dtype=jnp.uint32), None), jax.tree.map(jnp.ravel, counts)
        width = 1 + len(structure.gate)

        def part(rows: Chance) -> Chance:
            return chances(structure, weights, features_in_states(structure, rows.p))

    # Blocks that are recomputed for the gradient keep the memory, and so the cost of a state, level as N grows.
    together = min(len(rows.p), 1 << max(0, (block_entries() // 8 // width).bit_length() - 1))
    blocks = jax.tree.map(lambda x: x.reshape(-1, together, *x.shape[1:]), (rows, counts))
    return lax.map(jax.checkpoint(lambda block: _total(part(block[0]), block[1])), blocks).sum()


def _total(chance: Chance, counts: Chance) -> Array:
    """Masking the input as well keeps 0·log 0, and its gradient, at 0."""
    hits, misses = ((n * jnp.log(jnp.where(n > 0, x, 1))).sum() for x, n in zip(chance, counts, strict=True))
    return hits + misses


def _transform(structure: Structure, route: routes.Runs, weights: Array) -> Chance:
    states, order = 2 ** len(structure.inputs), slice(None) if route.order is None else route.order
    chosen, generative = weights[order], (structure.gate[order] == Gate.OR).astype(weights.dtype)
    place = np.arange(len(route.masks), dtype=np.int32)

    @jax.checkpoint
    def add_run(table: Chance, bounds: Array) -> tuple[Chance, None]:
        where = jnp.where((place >= bounds[0]) & (place < bounds[1]), route.masks.astype(np.int32), states)
        w, sign = (jnp.zeros(states, weights.dtype).at[where].set(x, mode="drop") for x in (chosen, generative))
        maps: Affine = gate_map(sign, Chance(w, 1 - w))
        return over_subsets(maps, route.descending)(table), None

    start = Chance(jnp.zeros(states, weights.dtype), jnp.ones(states, weights.dtype))
    return lax.scan(add_run, start, np.column_stack([route.bounds[:-1], route.bounds[1:]]).astype(np.int32))[0]
