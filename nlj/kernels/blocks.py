"""Sums of any size in bounded memory."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nlj.kernels import backend
from nlj.kernels.backend import Number, namespace

Operands = TypeVar("Operands")
Sums = TypeVar("Sums")

_NUMPY_ENTRIES = 2**16
"""NumPy makes an array for every operation, so its blocks must be smaller than a compiled loop's to stay in cache."""


def along(axis: int, rank: int, values: Number) -> Number:
    """A vector laid along one axis of a grid."""
    return values.reshape([-1 if i == axis else 1 for i in range(rank)])


def log_sum_exp(logs: Number, axis: int | tuple[int, ...], keepdims: bool = False) -> Number:
    """For NumPy's arrays too, where SciPy's would cost its import and ten times the time on small ones."""
    if namespace(logs) is jnp:
        return jax.nn.logsumexp(logs, axis=axis, keepdims=keepdims)
    largest = np.maximum(logs.max(axis, keepdims=True), np.finfo(logs.dtype).min)
    with np.errstate(divide="ignore"):
        total = largest + np.log(np.exp(logs - largest).sum(axis, keepdims=True))
    return total if keepdims else total.squeeze(axis)


def _cut(operands: Operands, axis: int, start: Number, width: int) -> Operands:
    """One block along an axis. An array that only broadcasts along it stays whole."""

    def take(x: Number) -> Number:
        if x.shape[axis] == 1:
            return x
        if isinstance(start, int):
            return x[(slice(None),) * axis + (slice(start, start + width),)]
        return lax.dynamic_slice_in_dim(x, start, width, axis)

    return jax.tree.map(take, operands)


def sum_over_blocks(function: Callable[[Operands], Sums], operands: Operands, axis: int, most: int) -> Sums:
    """Σ `function(block)` over blocks of at most `most` along an axis. Its length should have a factor of that size."""
    leaves = jax.tree.leaves(operands)
    if (length := leaves[0].shape[axis]) <= most:
        return function(operands)

    def add(total: Sums, start: Number, width: int) -> Sums:
        return jax.tree.map(operator.add, total, function(_cut(operands, axis, start, width)))

    if namespace(*leaves) is np:
        first = function(_cut(operands, axis, 0, most))
        return reduce(lambda total, start: add(total, start, most), range(most, length, most), first)
    width = next(width for width in range(most, 0, -1) if not length % width)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, _cut(operands, axis, 0, width)))
    return lax.fori_loop(0, length // width, lambda block, total: add(total, block * width, width), zeros)


def log_sum(log_integrand: Callable[[Operands], Number], operands: Operands, shape: Sequence[int], kept: int) -> Number:
    """log Σ exp `log_integrand(operands)` over every axis of `shape` after the first `kept`.

    `operands` is a pytree of arrays that broadcast to `shape`. Axis 0 holds data sets. It is cut only if each has a
    grid of its own; otherwise work that depends on the grid alone is shared among them.
    """
    summed = tuple(range(kept, len(shape)))

    def one_block(block: Operands) -> Number:
        return log_sum_exp(log_integrand(block), summed, keepdims=True)

    shares_grid = any(leaf.shape[0] == 1 for leaf in jax.tree.leaves(operands))
    cuts = list(enumerate(shape))[shares_grid:]
    return blockwise(one_block, operands, cuts, math.prod(shape), kept).reshape(shape[:kept])


def blockwise(
    function: Callable[[Operands], Number], operands: Operands, cuts: list[tuple[int, int]], entries: int, kept: int
) -> Number:
    """`function(operands)`, which would touch `entries` numbers, looping over as many (axis, length) as it must.

    The function keeps its operands' rank. It is elementwise on axes before `kept` and a log-sum over the others.
    """
    xp = namespace(*jax.tree.leaves(operands))
    most = backend.block_entries() if xp is jnp else _NUMPY_ENTRIES
    if entries <= most or not cuts:
        return function(operands)
    (axis, length), *later = cuts
    width = -(-length // min(length, -(-entries // most)))

    def one_chunk(start: Number, width: int) -> Number:
        return blockwise(function, _cut(operands, axis, start, width), later, entries // length * width, kept)

    starts = range(0, length - width + 1, width)
    if xp is np:
        parts = [one_chunk(start, width) for start in starts]
    elif axis < kept:
        stacked = lax.map(lambda start: one_chunk(start, width), jnp.array(starts))
        parts = [lax.collapse(jnp.moveaxis(stacked, 0, axis), axis, axis + 2)]
    else:
        parts = [log_sum_exp(lax.map(lambda start: one_chunk(start, width), jnp.array(starts)), 0)]
    if rest := length % width:
        parts.append(one_chunk(length - rest, rest))
    return xp.concatenate(parts, axis) if axis < kept else log_sum_exp(xp.stack(parts), 0)
