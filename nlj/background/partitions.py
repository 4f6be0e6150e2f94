"""Sums over all partitions of objects under a Chinese restaurant process with Dirichlet–categorical features.

Objects of one type are interchangeable, so a set of objects is a vector of counts: a point of a lattice, which is the
2ⁿ subsets when all differ. With g(d) the weight of one category that holds d, over d!, the sum over the partitions of
m with weight x a category is m! times the coefficient of tᵐ in exp(x·Σ g(d)·tᵈ).
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nlj.util.backend import Number, namespace, put, scan
from nlj.util.operations import log_gamma, matmul, segment_sum, without_gradient

_GATHER_COST, _STEP_COST = 40, 10**5
"""Fetching an entry of the triangular matrix, and one step of a loop, take as long as so many multiply-adds."""


class Features(NamedTuple):
    """Categorical features of objects, with all features' levels numbered along one axis."""

    has: Number
    """`[object, level]`, 0 or 1."""
    feature_of: Number
    """`[level, feature]`, 0 or 1."""


def log_dirichlet(counts: Number, feature_of: Number, concentration: Number) -> Number:
    """`[…, feature]`: the log-probability of one category's values, from its counts `[…, level]`.

    With K levels, concentration β and n objects it is Γ(Kβ) / Γ(Kβ + n) · Π Γ(β + count) / Γ(β).
    """
    widths = feature_of.sum(0) * concentration
    widths = widths.reshape((1,) * (counts.ndim - 1) + widths.shape)
    levels = matmul(log_gamma(counts + concentration) - log_gamma(concentration), feature_of)
    return levels + log_gamma(widths) - log_gamma(matmul(counts, feature_of) + widths)


def log_crp(sizes: Number, alpha: Number) -> Number:
    """The log-probability of a partition into categories of these sizes, of which some may be empty.

    For n objects it is Γ(α) / Γ(α + n) · Π α·(size − 1)!, Ewens's formula.
    """
    xp = namespace(sizes, alpha)
    categories = xp.where(sizes > 0, xp.log(alpha) + log_gamma(xp.maximum(sizes, 1)), 0).sum(-1)
    return categories + log_gamma(alpha) - log_gamma(alpha + sizes.sum(-1))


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


def category_weights(lattice: Lattice, types: Features, concentration: Number, alpha: Number) -> Number:
    """α·g at each point, times a factor for each object that keeps the sums in range and cancels from every ratio."""
    xp = namespace(lattice.counts)

    def log_weights(counts: Number) -> Number:
        values = matmul(counts, types.has)
        arrangements = log_gamma(xp.maximum(counts.sum(1), 1)) - log_gamma(counts + 1).sum(1)
        return log_dirichlet(values, types.feature_of, concentration).sum(1) + arrangements + xp.log(alpha)

    counts = lattice.counts
    sizes = counts[-1]
    # Per object, the larger of two terms of its type's sum: one category for all, and one for each.
    together = log_weights(xp.diag(sizes)) / sizes
    apart = log_weights(xp.eye(len(sizes), dtype=sizes.dtype)) - log_gamma(sizes + 1) / sizes
    tilt = without_gradient(xp.maximum(together, apart))
    return put(xp.exp(log_weights(counts) - matmul(counts, tilt)), 0, 0)


def partition_sums(lattice: Lattice, weights: Number, shares: Number) -> Number:
    """`[point, share]`: the coefficients of exp(share·Σ weight(d)·tᵈ).

    Differentiating the exponential gives each coefficient from those below it. Along the inner types that is a
    convolution, done as a product with a triangular matrix.
    """
    xp, inner = namespace(weights), len(lattice.difference)
    degrees = lattice.counts.sum(1).reshape(-1, inner)
    convolve = xp.where(lattice.difference[None] >= 0, weights.reshape(-1, inner)[:, lattice.difference], 0)

    def first_row(sums: Number, point: Number) -> tuple[Number, None]:
        steps = convolve[0, point] * (1 - degrees[0] / degrees[0, point])
        return put(sums, point, shares * matmul(steps, sums)), None

    def later_rows(sums: Number, pair: Number) -> tuple[Number, None]:
        point, below = pair
        part = matmul(convolve[point - below], sums[below])
        scale = (degrees[point, 0] - degrees[below, 0]) / xp.maximum(degrees[point, 0], 1)
        return put(sums, point, sums[point] + part * (scale * shares)[None]), None

    first, _ = scan(first_row, put(xp.zeros((inner, len(shares)), weights.dtype), 0, 1), xp.arange(1, inner))
    sums, _ = scan(later_rows, put(xp.zeros((len(degrees), *first.shape), first.dtype), 0, first), lattice.pairs)
    return sums.reshape(-1, len(shares))


def share_a_category(lattice: Lattice, weights: Number, shares: Number, sums: Number, posterior: Number) -> Number:
    """`[type, type]`: the chance that two different objects are in one category.

    `posterior[point, share]` is the chance that a side, prevented or not, is that set and has that share. Given it, the
    expected number of categories that hold d is share·weight(d)·sums(point − d)/sums(point).
    """
    xp, inner = namespace(weights), len(lattice.difference)
    above = (posterior * shares[None] / xp.where(sums > 0, sums, 1)).reshape(-1, inner, len(shares))
    below = sums.reshape(above.shape)

    def add(total: Number, pair: Number) -> tuple[Number, None]:
        part = matmul(above[pair[0]], below[pair[1]].T)
        return put(total, pair[0] - pair[1], total[pair[0] - pair[1]] + part), None

    total, _ = scan(add, xp.zeros((len(above), inner, inner), sums.dtype), lattice.pairs)
    ordered = xp.where(lattice.difference[None] >= 0, total, 0).reshape(len(total), -1)
    by_difference = segment_sum(ordered.T, xp.maximum(lattice.difference, 0).ravel(), inner).T
    expected = weights * by_difference.ravel()
    counts = lattice.counts
    pairs = matmul(counts.T, expected[:, None] * counts)
    pairs -= xp.diag(matmul(expected, counts))
    return pairs / xp.maximum(xp.outer(counts[-1], counts[-1]) - xp.diag(counts[-1]), 1)
