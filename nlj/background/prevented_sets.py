"""The sum over which effects are prevented, where a set's prior depends only on how many it has of each type.

The product of (free + prevented·t) over a type's effects is a polynomial in t, whose coefficients sum the sets of each
size. The types are dealt into two halves, so that the sum over all their counts is a matrix product. It is linear in
each likelihood, so its derivative there picks out the sets that have that effect, and one pass back gives them all.
"""

from typing import NamedTuple

import numpy as np

from nlj.util.backend import Number, namespace, scan
from nlj.util.operations import matmul


class SetSum(NamedTuple):
    total: Number
    """`[point]`: Σ prior × likelihood over all sets."""
    prevented: Number
    """`[effect, point]`: the part of the total from the sets that have this effect."""
    left: Number
    """`[counts of the first half's types, point]`: the likelihood, summed over the sets with these counts."""
    right: Number

    def by_counts(self, weights: Number) -> Number:
        """`[counts of all types]`: the likelihood of the sets with these counts, summed over weighted points."""
        return matmul(self.left * weights[None], self.right.T).ravel()


class _Polynomial(NamedTuple):
    factors: Number
    """`[effect, free or prevented, point]`"""
    before: Number
    """`[effect, degree, point]`: the product of the factors before each."""
    coefficients: Number
    """`[degree, point]`"""


def sum_over_sets(likelihoods: Number, prior: Number, sizes: tuple[int, ...]) -> SetSum:
    """The sums for likelihoods `[free or prevented, effect, point]`, with the effects in the order of their types."""
    xp = namespace(likelihoods)
    by_type = xp.split(likelihoods.swapaxes(0, 1), np.cumsum(sizes[:-1], dtype=int))
    polynomials = [_multiply(factors) for factors in by_type]
    middle = (len(sizes) + 1) // 2
    first, second = polynomials[:middle], polynomials[middle:]
    one = xp.ones_like(likelihoods[0, :1])
    lefts, rights = _outer_products(one, first), _outer_products(one, second)
    left, right = lefts[-1], rights[-1]
    prior = prior.reshape(len(left), len(right))
    left_slope, right_slope = matmul(prior, right), matmul(prior.T, left)
    slopes = _back_through_half(first, lefts, left_slope) + _back_through_half(second, rights, right_slope)
    return SetSum((left * left_slope).sum(0), likelihoods[1] * xp.concatenate(slopes), left, right)


def _multiply(factors: Number) -> _Polynomial:
    xp = namespace(factors)
    zero = xp.zeros_like(factors[0, :1])

    def step(product: Number, factor: Number) -> tuple[Number, Number]:
        return product * factor[:1] + xp.concatenate([zero, product[:-1]]) * factor[1:], product

    one = zero + (xp.arange(len(factors) + 1)[:, None] == 0)
    coefficients, before = scan(step, one, factors, light=True)
    return _Polynomial(factors, before, coefficients)


def _outer_products(one: Number, polynomials: list[_Polynomial]) -> list[Number]:
    """Each `[counts, point]`: of no polynomial, then of the first, of the first two, and so on."""
    products = [one]
    for polynomial in polynomials:
        products.append((products[-1][:, None] * polynomial.coefficients[None]).reshape(-1, one.shape[1]))
    return products


def _back_through_half(polynomials: list[_Polynomial], products: list[Number], slope: Number) -> list[Number]:
    """Each type's `[effect, point]`: the derivative by its likelihood if prevented, from that by the last product."""
    slopes = []
    for polynomial, earlier in zip(polynomials[::-1], products[-2::-1], strict=True):
        slope = slope.reshape(len(earlier), *polynomial.coefficients.shape)
        slopes.append(_back_through_factors(polynomial, (slope * earlier[:, None]).sum(0)))
        slope = (slope * polynomial.coefficients[None]).sum(1)
    return slopes[::-1]


def _back_through_factors(polynomial: _Polynomial, slope: Number) -> Number:
    xp = namespace(slope)

    def step(slope: Number, item: tuple[Number, Number]) -> tuple[Number, Number]:
        factor, before = item
        lowered = xp.concatenate([slope[1:], xp.zeros_like(slope[:1])])
        return slope * factor[:1] + lowered * factor[1:], (lowered * before).sum(0)

    return scan(step, slope, (polynomial.factors, polynomial.before), reverse=True, light=True)[1]
