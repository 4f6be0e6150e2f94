"""What one more gate would do to a chain's likelihood, for thousands of conjunctions at once.

Each row has one outcome. A gate **agrees** with a row if it is generative and the row has the effect, or if it is
preventive and the row lacks it. So the chance of a row's own outcome is a chain too, whose generative gates are those
that agree. That chance is linear in each weight: with the others held, a gate of weight w multiplies it by
1 + w·leverage wherever the gate is on. A conjunction's gain is therefore a sum over its rows, and the gains of all its
one-literal extensions are one matrix product.

Rows are on the last axis, and gates on the first.
"""

from typing import NamedTuple

import numpy as np

from nlj.likelihood.gates import Affine, Chance
from nlj.util.backend import Number, namespace, scan
from nlj.util.blocks import slices
from nlj.util.operations import matmul

_LEAST_CHANCE = 1e-30
"""Keeps a division finite where a row's outcome is impossible."""
_LEAST_FACTOR = 1e-6
"""A row's chance is never multiplied by less. Rounding in single precision must not take it to 0."""
_SMALL_PRODUCT, _LEAST_BLOCK = 2**19, 64
"""The multiply-adds of a product that BLAS takes as it lies; and the fewest rows that are worth a call."""
_GATHERED_ENTRIES, _GATHERED_SHARE = 2**16, 0.35
"""NumPy gathers each seed's rows for a product of their own, if rows × pairs are more and the seeds are on in less."""


class Scan(NamedTuple):
    """Literals in pairs, such as `age[>50]` and `age[<=50]`. The first pair is always on, and never on."""

    on: Number
    """`[row, pair]`: 1 where the pair's first literal is on. Its second is on elsewhere, but perhaps for gaps."""
    gaps: Number
    """`[pair]`: the pair whose first literal is on where neither of these is; or 0. None if all would be 0."""

    def sums(self, values: Number) -> Number:
        """`[…, literal]`, from `values[…, row]`: first the pairs' first literals, and then their second."""
        firsts = _product(values.reshape(-1, values.shape[-1]), self.on)
        return self.with_seconds(firsts).reshape(*values.shape[:-1], -1)

    def with_seconds(self, firsts: Number) -> Number:
        """The sums of both literals of each pair, from the first's. The second has what is left, but for gaps."""
        seconds = firsts[..., :1] - firsts
        if self.gaps is not None:
            seconds -= namespace(firsts).where(self.gaps[None] > 0, firsts[:, self.gaps], 0)
        return namespace(firsts).concatenate([firsts, seconds], axis=-1)


def _block_length(values: Number, on: Number) -> int:
    """BLAS first copies a large matrix, which is most of the cost if the other has but a few rows."""
    return _SMALL_PRODUCT // (len(values) * on.shape[1])


def _product(values: Number, on: Number) -> Number:
    """`values @ on`"""
    length = _block_length(values, on)
    if namespace(values, on) is not np or not _LEAST_BLOCK <= length < len(on):
        return matmul(values, on)
    whole = len(on) // length * length
    left = values[:, :whole].reshape(len(values), -1, length).swapaxes(0, 1)
    right = on[:whole].reshape(-1, length, on.shape[1])
    return (left @ right).sum(0) + values[:, whole:] @ on[whole:]


def _product_over(rows: np.ndarray, values: np.ndarray, on: np.ndarray) -> np.ndarray:
    """`values[:, rows] @ on[rows]`. Each block of rows is multiplied while it is still in cache."""
    length = max(_block_length(values, on), _LEAST_BLOCK)
    values, total = values.take(rows, 1), np.zeros((len(values), on.shape[1]), on.dtype)
    for block in slices(len(rows), length):
        total += values[:, block] @ on.take(rows[block], 0)
    return total


def own_gate(acts: Number, agrees: Number) -> Affine:
    """A gate that acts with this chance, as a map of the chance of each row's own outcome."""
    return Affine(1 - acts, Chance(acts * agrees, None))


def chances_before(gates: Affine, start: Number) -> tuple[Number, Number]:
    """Each row's chance of its outcome after all the gates, and before each. With no gate it is `start`."""
    return scan(lambda chance, gate: (gate(Chance(chance, None)).p, chance), start, gates)


def no_gates(like: Number) -> Affine:
    zeros = namespace(like).zeros_like(like)
    return Affine(zeros + 1, Chance(zeros, None))


def maps_after(gates: Affine) -> Affine:
    """For each gate, those that follow it as one map."""
    return scan(lambda later, gate: (gate.then(later), later), no_gates(gates.keep[0]), gates, reverse=True)[1]


def leverage(before: Number, after: Affine, agrees: Number) -> Number:
    """By what share of itself a row's chance would rise, if a gate between `before` and `after` were sure to act."""
    return after.keep * (agrees - before) / (after(Chance(before, None)).p + _LEAST_CHANCE)


def gains(leverages: Number, weights: Number, counts: Number) -> Number:
    """The rise in each row's log-likelihood if the gate is on there."""
    xp = namespace(leverages, weights)
    return counts * xp.log1p(xp.maximum(weights * leverages, _LEAST_FACTOR - 1))


def best_extensions(literals: Scan, seeds: Number, by_weight: Number) -> Number:
    """`[seed, literal]`: the gain of each seed with one more literal, at the best of some weights.

    Args:
        seeds: `[seed, row]`: where each conjunction is on.
        by_weight: `[weight, row]`: `gains`.
    """
    is_small = literals.on.size < _GATHERED_ENTRIES
    if namespace(literals.on, seeds) is not np or is_small or seeds.mean() > _GATHERED_SHARE:
        return literals.sums(by_weight[None] * seeds[:, None]).max(1)
    products = [_product_over(np.flatnonzero(seed), by_weight, literals.on) for seed in seeds]
    return np.array([literals.with_seconds(firsts).max(0) for firsts in products])
