"""A polytope cut into pieces on which each variable runs between two affine limits, in exact arithmetic."""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import product

Affine = tuple[Fraction, ...]
"""Coefficients of 1, x₀, x₁…"""
Piece = tuple[tuple[Affine, Affine], ...]
"""For each variable, its lower and upper limit in terms of the variables before it."""


@lru_cache(maxsize=1024)
def pieces(sums: tuple[Affine, ...], size: int) -> list[Piece]:
    """Pieces that tile the part of the unit cube where each of these sums is in [0, 1]."""
    one, *variables = (tuple(Fraction(i == j) for j in range(1 + size)) for i in range(1 + size))
    forms = [*variables, *(tuple(map(Fraction, form)) for form in sums)]
    return list(_cut({*forms, *(_minus(one, form) for form in forms)}, size))


def _cut(positive: set[Affine], size: int) -> Iterator[Piece]:
    """Pieces of the region where every form is positive: one family for each choice of the last variable's limits."""
    if not size:
        if all(constant > 0 for (constant,) in positive):
            yield ()
        return
    lower = {_root(form) for form in positive if form[-1] > 0}
    upper = {_root(form) for form in positive if form[-1] < 0}
    others = {form[:-1] for form in positive if form[-1] == 0}
    if size == 1:
        lower, upper = {max(lower)}, {min(upper)}
    for low, high in product(sorted(lower), sorted(upper)):
        binding = {_minus(low, other) for other in lower - {low}} | {_minus(other, high) for other in upper - {high}}
        forms = {_minus(high, low), *binding, *others}
        # Every variable lies in (0, 1), so a form that is positive nowhere in the cube rules the choice out.
        if all(form[0] + sum(c for c in form[1:] if c > 0) > 0 for form in forms):
            yield from ((*piece, (low, high)) for piece in _cut(forms, size - 1))


def _root(form: Affine) -> Affine:
    return tuple(-coefficient / form[-1] for coefficient in form[:-1])


def _minus(left: Affine, right: Affine) -> Affine:
    return tuple(a - b for a, b in zip(left, right, strict=True))
