"""Sums over all partitions of objects under a Chinese restaurant process with Dirichlet–categorical features.

Objects of one type are interchangeable, so a set of objects is a vector of counts: a point of a lattice, which is the
2ⁿ subsets when all differ. With g(d) the weight of one category that holds d, over d!, the sum over the partitions of
m with weight x a category is m! times the coefficient of tᵐ in exp(x·Σ g(d)·tᵈ).
"""

import math
from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from nlj.util.backend import Number

HIGHEST = lax.Precision.HIGHEST
_GATHER_COST, _STEP_COST = 40, 10**5
"""Fetching an entry of the triangular matrix, and one step of a loop, take as long as so many multiply-adds."""


class Features(NamedTuple):
    """Categorical features of objects, with all features' levels numbered along one axis."""

    has: Number
    """`[object, level]`, 0 or 1."""
    feature_of: Number
    """`[level, feature]`, 0 or 1."""


def log_dirichlet(counts: Array, feature_of: Array, concentration: ArrayLike) -> Array:
    """`[…, feature]`: the log-probability of one category's values, from its counts `[…, level]`.

    With K levels, concentration β and n objects it is Γ(Kβ) / Γ(Kβ + n) · Π Γ(β + count) / Γ(β).
    """
    widths = feature_of.sum(0) * concentration
    widths = widths.reshape((1,) * (counts.ndim - 1) + widths.shape)
    levels = jnp.matmul(gammaln(counts + concentration) - gammaln(concentration), feature_of, precision=HIGHEST)
    return levels + gammaln(widths) - gammaln(jnp.matmul(counts, feature_of, precision=HIGHEST) + widths)


def log_crp(sizes: Array, alpha: ArrayLike) -> Array:
    """The log-probability of a partition into categories of these sizes, of which some may be empty.

    For n objects it is Γ(α) / Γ(α + n) · Π α·(size − 1)!, Ewens's formula.
    """
    categories = jnp.where(sizes > 0, jnp.log(alpha) + gammaln(jnp.maximum(sizes, 1)), 0).sum(-1)
    return categories + gammaln(alpha) - gammaln(alpha + sizes.sum(-1))


class Lattice(NamedTuple):
    """Count vectors in row-major order, seen as a matrix `[outer, inner]`. Reversing the order complements a set."""

    counts: Number
    """`[point, type]`"""
    pairs: Number
    """`[pair, 2]`: every outer point with each one at or below it, in order."""
    difference: Number
    """`[inner, inner]`: the inner point that is the first less the second, or −1."""


def lattice_cost(sizes: tuple[int, ...], split: int, columns: int) -> float:
    """Roughly the multiply-adds of `partition_sums`, a loop's overhead included, if `sizes[split:]` are inner."""
    pairs = math.prod((size + 1) * (size + 2) // 2 for size in sizes[:split])
    return pairs * (math.prod(size + 1 for size in sizes[split:]) ** 2 * (columns + _GATHER_COST) + _STEP_COST)


@lru_cache(maxsize=8)
def make_lattice(sizes: tuple[int, ...], split: int) -> Lattice:
    counts = np.indices([size + 1 for size in sizes]).reshape(len(sizes), -1).T
    pairs, inner = _ordered_pairs(sizes[:split]), _ordered_pairs(sizes[split:])
    difference = np.full((inner.max() + 1,) * 2, -1)
    difference[tuple(inner.T)] = inner[:, 0] - inner[:, 1]
    return Lattice(counts.astype(float), pairs, difference)


def _ordered_pairs(sizes: tuple[int, ...]) -> np.ndarray:
    pairs = np.zeros((1, 2), np.int32)
    for size in sizes:
        pairs = (pairs[:, None] * (size + 1) + np.stack(np.tril_indices(size + 1), axis=1)).reshape(-1, 2)
    return pairs[np.argsort(pairs[:, 0], kind="stable")].astype(np.int32)


def category_weights(lattice: Lattice, types: Features, concentration: ArrayLike, alpha: ArrayLike) -> Array:
    """α·g at each point, times a factor for each object that keeps the sums in range and cancels from every ratio."""

    def log_weights(counts: Array) -> Array:
        values = jnp.matmul(counts, types.has, precision=HIGHEST)
        arrangements = gammaln(jnp.maximum(counts.sum(1), 1)) - gammaln(counts + 1).sum(1)
        return log_dirichlet(values, types.feature_of, concentration).sum(1) + arrangements + jnp.log(alpha)

    counts = jnp.asarray(lattice.counts)
    sizes = counts[-1]
    # Per object, the larger of two terms of its type's sum: one category for all, and one for each.
    together = log_weights(jnp.diag(sizes)) / sizes
    apart = log_weights(jnp.eye(len(sizes), dtype=sizes.dtype)) - gammaln(sizes + 1) / sizes
    tilt = lax.stop_gradient(jnp.maximum(together, apart))
    return jnp.exp(log_weights(counts) - jnp.matmul(counts, tilt, precision=HIGHEST)).at[0].set(0)


def partition_sums(lattice: Lattice, weights: Array, shares: Array) -> Array:
    """`[point, share]`: the coefficients of exp(share·Σ weight(d)·tᵈ).

    Differentiating the exponential gives each coefficient from those below it. Along the inner types that is a
    convolution, done as a product with a triangular matrix.
    """
    inner = len(lattice.difference)
    degrees = jnp.asarray(lattice.counts).sum(1).reshape(-1, inner)
    convolve = jnp.where(lattice.difference[None] >= 0, weights.reshape(-1, inner)[:, lattice.difference], 0)

    def first_row(sums: Array, point: Array) -> tuple[Array, None]:
        steps = convolve[0, point] * (1 - degrees[0] / degrees[0, point])
        return sums.at[point].set(shares * jnp.matmul(steps, sums, precision=HIGHEST)), None

    def later_rows(sums: Array, pair: Array) -> tuple[Array, None]:
        point, below = pair
        part = jnp.matmul(convolve[point - below], sums[below], precision=HIGHEST)
        scale = (degrees[point, 0] - degrees[below, 0]) / jnp.maximum(degrees[point, 0], 1)
        return lax.dynamic_update_index_in_dim(sums, sums[point] + part * (scale * shares)[None], point, 0), None

    first, _ = lax.scan(first_row, jnp.zeros((inner, len(shares)), weights.dtype).at[0].set(1), jnp.arange(1, inner))
    sums, _ = lax.scan(later_rows, jnp.zeros((len(degrees), *first.shape), first.dtype).at[0].set(first), lattice.pairs)
    return sums.reshape(-1, len(shares))


def share_a_category(lattice: Lattice, weights: Array, shares: Array, sums: Array, posterior: Array) -> Array:
    """`[type, type]`: the chance that two different objects are in one category.

    `posterior[point, share]` is the chance that a side, prevented or not, is that set and has that share. Given it, the
    expected number of categories that hold d is share·weight(d)·sums(point − d)/sums(point).
    """
    inner = len(lattice.difference)
    above = (posterior * shares[None] / jnp.where(sums > 0, sums, 1)).reshape(-1, inner, len(shares))
    below = sums.reshape(above.shape)

    def add(total: Array, pair: Array) -> tuple[Array, None]:
        part = jnp.matmul(above[pair[0]], below[pair[1]].T, precision=HIGHEST)
        return lax.dynamic_update_index_in_dim(total, total[pair[0] - pair[1]] + part, pair[0] - pair[1], 0), None

    total, _ = lax.scan(add, jnp.zeros((len(above), inner, inner), sums.dtype), lattice.pairs)
    by_difference = jnp.zeros(total.shape[:2], sums.dtype)
    by_difference = by_difference.at[:, lattice.difference].add(jnp.where(lattice.difference[None] >= 0, total, 0))
    expected = weights * by_difference.ravel()
    counts = jnp.asarray(lattice.counts)
    pairs = jnp.einsum("p,pi,pj->ij", expected, counts, counts, precision=HIGHEST)
    pairs -= jnp.diag(jnp.matmul(expected, counts, precision=HIGHEST))
    return pairs / jnp.maximum(jnp.outer(counts[-1], counts[-1]) - jnp.diag(counts[-1]), 1)
