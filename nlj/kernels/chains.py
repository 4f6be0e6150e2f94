"""Long chains of gates, as affine maps that compose. `xp` is NumPy or JAX's, so one definition serves both."""

from collections.abc import Sequence
from types import ModuleType

import jax
import jax.numpy as jnp

from nlj.kernels.gates import Affine, Chance, Number


def fold(maps: Affine) -> Affine:
    """Compose the gates along axis 0, in order, by halving."""

    def part(maps: Affine, index: int | slice) -> Affine:
        return jax.tree.map(lambda x: x[index], maps)

    tails = []
    while (length := len(jax.tree.leaves(maps)[0])) > 1:
        if length % 2:
            tails.append(part(maps, -1))
        maps = part(maps, slice(0, length - 1, 2)).then(part(maps, slice(1, length, 2)))
    whole = part(maps, 0)
    for tail in reversed(tails):
        whole = whole.then(tail)
    return whole


def outer(maps: Sequence[Affine]) -> Affine:
    """Compose gates that each depend on a cause of their own: one entry for each joint state, the first slowest."""
    *earlier, whole = maps
    for gate in reversed(earlier):
        whole = _flat(_each(gate, (slice(None), None)).then(_each(whole, None)))
    return whole


def _each(maps: Affine, index: Number) -> Affine:
    p, q = maps.decided  # by hand: these arrays are so small that `tree.map` would double the time
    return Affine(maps.keep[index], Chance(p[index], None if q is None else q[index]))


def _flat(maps: Affine) -> Affine:
    p, q = maps.decided
    return Affine(maps.keep.ravel(), Chance(p.ravel(), None if q is None else q.ravel()))


def over_subsets(maps: Affine, descending: bool, xp: ModuleType = jnp) -> Affine:
    """For each state along axis 0, compose the gates of all its subsets, in binary order: a zeta transform.

    Each pass settles the lowest bit and rotates it to the top, so that all passes have one shape.
    """
    for _ in range(len(maps.keep).bit_length() - 1):
        without, having = _each(maps, slice(0, None, 2)), _each(maps, slice(1, None, 2))
        merged = having.then(without) if descending else without.then(having)
        maps = jax.tree.map(lambda *halves: xp.concatenate(halves), without, merged)
    return maps
