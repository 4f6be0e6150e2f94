"""Long chains of gates, as affine maps that compose."""

import jax
import jax.numpy as jnp
import numpy as np

from nlj.likelihood.gates import Affine, Chance
from nlj.util.backend import Number, namespace

_FUSED_GATES = 32
"""In a longer chain XLA, left to fuse the halvings, takes minutes to compile them."""


def part(maps: Affine, index: Number) -> Affine:
    if isinstance(maps.keep, np.ndarray):  # small arrays, for which `tree.map` would double the time
        p, q = maps.decided
        return Affine(maps.keep[index], Chance(p[index], None if q is None else q[index]))
    return jax.tree.map(lambda x: x[index], maps)


def fold(maps: Affine) -> Affine:
    """Compose the gates along axis 0, in order, by halving."""
    tails = []
    length = len(jax.tree.leaves(maps.keep)[0])
    start = length
    while length > 1:
        if length % 2:
            tails.append(part(maps, -1))
        maps = part(maps, slice(0, length - 1, 2)).then(part(maps, slice(1, length, 2)))
        length = length // 2
        if namespace(*jax.tree.leaves(maps)) is jnp and start > _FUSED_GATES:
            maps = jax.lax.optimization_barrier(maps)
    whole = part(maps, 0)
    for tail in reversed(tails):
        whole = whole.then(tail)
    return whole


def over_subsets(maps: Affine, descending: bool) -> Affine:
    """For each state along axis 0, compose the gates of all its subsets, in binary order: a zeta transform.

    Each pass settles the lowest bit and rotates it to the top, so that all passes have one shape.
    """
    for _ in range(len(maps.keep).bit_length() - 1):
        without, having = part(maps, slice(0, None, 2)), part(maps, slice(1, None, 2))
        merged = having.then(without) if descending else without.then(having)
        maps = jax.tree.map(lambda *halves: jnp.concatenate(halves), without, merged)
    return maps


def over_subsets_in_place(keep: np.ndarray, decided: np.ndarray, descending: bool) -> None:
    """`over_subsets` for p alone, on contiguous NumPy arrays: less memory traffic, and nothing to compile."""
    for bit in range(len(keep).bit_length() - 1):
        (keep_0, keep_1), (p_0, p_1) = (
            x.reshape(len(keep) >> (bit + 1), 2, -1).swapaxes(0, 1) for x in (keep, decided)
        )
        if descending:
            p_1 *= keep_0
            p_1 += p_0
        else:
            p_1 += keep_1 * p_0
        keep_1 *= keep_0
