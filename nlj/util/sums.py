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

from nlj.util import blocks
from nlj.util.backend import Number, namespace

Operands = TypeVar("Operands")
Sums = TypeVar("Sums")

_NUMPY_ENTRIES = 2**16
"""NumPy makes an array for every operation, so its blocks must be smaller than a compiled loop's to stay in cache."""
_WORTH_REORDERING = 2**13
_MOST_SHRINKING = 32
"""A compiled block may be so many times smaller than it could be, if it then has no remainder."""
_SHARING_ROWS = 64
"""Among this many data sets, the work on a grid that they share is negligible."""


def along(axis: int, rank: int, values: Number) -> Number:
    """A vector laid along one axis of a grid."""
    return values.reshape([-1 if i == axis else 1 for i in range(rank)])


def log_sum_exp(logs: Number, axis: int | tuple[int, ...], keepdims: bool = False) -> Number:
    """For NumPy's arrays too, where SciPy's would cost its import and ten times the time on small ones."""
    if namespace(logs) is jnp:
        return jax.nn.logsumexp(logs, axis=axis, keepdims=keepdims)
    limits = np.finfo(logs.dtype)
    largest = logs.max(axis, keepdims=True)
    gaps = logs - np.maximum(largest, limits.min)
    # An exponential that underflows takes eight times as long, and adds nothing to the largest term's 1.
    np.maximum(gaps, 2 * math.log(limits.eps), out=gaps)
    total = largest + np.log(np.exp(gaps, out=gaps).sum(axis, keepdims=True))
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


def _greatest_divisor(length: int, most: int) -> int:
    return next(width for width in range(most, 0, -1) if not length % width)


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
    width = _greatest_divisor(length, most)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, _cut(operands, axis, 0, width)))
    return lax.fori_loop(0, length // width, lambda block, total: add(total, block * width, width), zeros)


def join_over_blocks(function: Callable[[Operands], Number], operands: Operands, most: int) -> Number:
    """`function(operands)`, a vector along their last axis, from blocks of at most `most` along it."""
    leaves = jax.tree.leaves(operands)
    if (length := leaves[0].shape[-1]) <= most:
        return function(operands)
    if namespace(*leaves) is np:
        parts = (jax.tree.map(operator.itemgetter((..., some)), operands) for some in blocks.slices(length, most))
        return np.concatenate(list(map(function, parts)))

    def of_places(places: Number) -> Number:
        return function(jax.tree.map(lambda x: jnp.take(x, places, -1), operands))

    return lax.map(of_places, jnp.array(blocks.padded_places(length, blocks.even_length(length, most)))).ravel()[
        :length
    ]


def log_sum(log_integrand: Callable[[Operands], Number], operands: Operands, shape: Sequence[int], kept: int) -> Number:
    """log Σ exp `log_integrand(operands)` over every axis of `shape` after the first `kept`.

    `operands` is a pytree of arrays that broadcast to `shape`. The integrand is elementwise. Axis 0 holds data sets,
    among which any work that depends on the grid alone is shared.
    """
    leaves = jax.tree.leaves(operands)
    summed = tuple(range(kept, len(shape)))
    in_numpy = namespace(*leaves) is np
    points = math.prod(shape[1:])

    def one_block(block: Operands) -> Number:
        if not summed:
            return log_integrand(block)
        if in_numpy and math.prod(shape) > _WORTH_REORDERING:
            return _with_long_axes_inmost(log_integrand, block, kept)
        return log_sum_exp(log_integrand(block), summed, keepdims=True)

    has_own_grids = all(leaf.shape[0] > 1 for leaf in leaves)
    cuts_rows = has_own_grids or (in_numpy and points * _SHARING_ROWS <= _NUMPY_ENTRIES)
    cuts = list(enumerate(shape))[0 if cuts_rows else 1 :]
    return blockwise(one_block, operands, cuts, math.prod(shape), kept).reshape(shape[:kept])


def _with_long_axes_inmost(log_integrand: Callable[[Operands], Number], operands: Operands, kept: int) -> np.ndarray:
    """NumPy loops over the last axis. Where that is short, a sum over it takes ten times as long as over the first."""
    shape = np.broadcast_shapes(*{leaf.shape for leaf in jax.tree.leaves(operands)})
    by_length = sorted(range(len(shape)), key=shape.__getitem__)
    sums_first = math.prod(shape[kept:]) < math.prod(shape[:kept])
    order = sorted(by_length, key=lambda axis: (axis < kept) == sums_first)
    logs = log_integrand(jax.tree.map(lambda x: np.ascontiguousarray(x.transpose(order)), operands))
    summed = tuple(place for place, axis in enumerate(order) if axis >= kept)
    return log_sum_exp(logs, summed, keepdims=True).transpose(np.argsort(order))


def broadcast_sum(terms: Sequence[Number]) -> Number:
    """The sum of arrays that broadcast together. Each is added to the smallest that spans it, so few sums are large."""
    waiting = sorted(terms, key=lambda term: term.size)
    while len(waiting) > 1:
        smallest = waiting.pop(0)
        spanning = (i for i, term in enumerate(waiting) if all(map(operator.ge, term.shape, smallest.shape)))
        place = next(spanning, 0)
        waiting[place] = waiting[place] + smallest
    return waiting[0]


def blockwise(
    function: Callable[[Operands], Number], operands: Operands, cuts: list[tuple[int, int]], entries: int, kept: int
) -> Number:
    """`function(operands)`, which would touch `entries` numbers, looping over as many (axis, length) as it must.

    The function keeps its operands' rank. It is elementwise on axes before `kept` and a log-sum over the others.
    """
    xp = namespace(*jax.tree.leaves(operands))
    most = blocks.block_entries() if xp is jnp else _NUMPY_ENTRIES
    if entries <= most or not cuts:
        return function(operands)
    (axis, length), *later = cuts
    width = max(1, most * length // entries)
    if xp is jnp and (divisor := _greatest_divisor(length, width)) * _MOST_SHRINKING >= width:
        width = divisor  # a remainder would be compiled apart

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
