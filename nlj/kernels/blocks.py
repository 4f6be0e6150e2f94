"""Sums over grids of any size in bounded memory, and shapes that recur so that kernels are compiled once."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nlj.kernels.gates import Number, namespace

Operands = TypeVar("Operands")
Leaf: TypeAlias = Any
"""An array in a pytree that crosses a kernel's boundary: NumPy's on one side and JAX's on the other."""


def bucket(size: int, per_octave: int = 1) -> int:
    """`size` rounded up to one of `per_octave` values between successive powers of two."""
    step = max(1, (1 << (size - 1).bit_length()) // (2 * per_octave))
    return -(-size // step) * step


def block_entries() -> int:
    """How many numbers to work on at once: what a CPU keeps in cache, or enough to fill an accelerator."""
    return 2**20 if jax.default_backend() == "cpu" else 2**25


def along(axis: int, rank: int, values: Number) -> Number:
    """A vector laid along one axis of a grid."""
    return values.reshape([-1 if i == axis else 1 for i in range(rank)])


def log_sum_exp(logs: Number, axis: int | tuple[int, ...], keepdims: bool = False) -> Number:
    """For NumPy's arrays too, where SciPy's would cost its import and ten times the time on small ones."""
    if namespace(logs) is jnp:
        return jax.nn.logsumexp(logs, axis=axis, keepdims=keepdims)
    top = np.maximum(logs.max(axis, keepdims=True), np.finfo(logs.dtype).min)
    with np.errstate(divide="ignore"):
        total = top + np.log(np.exp(logs - top).sum(axis, keepdims=True))
    return total if keepdims else total.squeeze(axis)


def log_sum(log_integrand: Callable[[Operands], Array], operands: Operands, shape: Sequence[int], kept: int) -> Array:
    """log Σ exp `log_integrand(operands)` over every axis of `shape` after the first `kept`.

    `operands` is a pytree of arrays that broadcast to `shape`. Axis 0 holds data sets and is never cut, so work
    that depends on the grid alone is shared among them.
    """
    summed = tuple(range(kept, len(shape)))

    def one_block(block: Operands) -> Array:
        return log_sum_exp(log_integrand(block), summed, keepdims=True)

    cuts = list(enumerate(shape))[1:] if namespace(*jax.tree.leaves(operands)) is jnp else []
    return blockwise(one_block, operands, cuts, math.prod(shape), kept).reshape(shape[:kept])


def blockwise(
    function: Callable[[Operands], Array], operands: Operands, cuts: list[tuple[int, int]], entries: int, kept: int
) -> Array:
    """`function(operands)`, which would touch `entries` numbers, looping over as many (axis, length) as it must.

    The function keeps its operands' rank. It is elementwise on axes before `kept` and a log-sum over the others.
    """
    if entries <= block_entries() or not cuts:
        return function(operands)
    (axis, length), *later = cuts
    chunks = min(length, -(-entries // block_entries()))
    width = -(-length // chunks)

    def one_chunk(start: Array | int, width: int) -> Array:
        def take(x: Array) -> Array:
            return x if x.shape[axis] == 1 else lax.dynamic_slice_in_dim(x, start, width, axis)

        return blockwise(function, jax.tree.map(take, operands), later if width == 1 else [], entries // length, kept)

    stacked = lax.map(lambda start: one_chunk(start, width), jnp.arange(length // width) * width)
    if axis < kept:
        parts = [lax.collapse(jnp.moveaxis(stacked, 0, axis), axis, axis + 2)]
    else:
        parts = [jax.nn.logsumexp(stacked, axis=0)]
    if rest := length % width:
        parts.append(one_chunk(length - rest, rest))
    return jnp.concatenate(parts, axis) if axis < kept else reduce(jnp.logaddexp, parts)
