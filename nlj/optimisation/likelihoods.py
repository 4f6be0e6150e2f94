"""The log-likelihood of one formula on some data sets, with derivatives, in the form that suits its size."""

import operator
from collections.abc import Iterator
from functools import partial, reduce
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nlj.data.cells import Cells
from nlj.kernels.blocks import block_entries, bucket
from nlj.kernels.derivatives import Derivatives, chain_derivatives, chain_slopes, gauss_newton
from nlj.kernels.gates import Chance, Number, namespace
from nlj.model.evaluation import chances
from nlj.model.structure import Structure

_EXACT_HESSIAN = 16
"""Past this many weights, a nested circuit makes do with the Gauss–Newton matrix."""
_HOST_ENTRIES = 2**14
"""Up to here NumPy takes no longer than a compiled kernel's call."""
_BLOCK_ROWS = 2**13 * 3
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(float)


class Likelihood(Protocol):
    size: int
    """The number of data sets."""

    def __call__(self, weights: np.ndarray, generative: np.ndarray, data_sets: np.ndarray) -> Derivatives:
        """For each row of `weights[k, feature]` and `generative[k, node]`, on its data set."""

    def first_guess(self) -> np.ndarray:
        """`[data set, feature]`: weights for a noisy-OR, right if its causes are independent."""

    def slopes_matrix(self, weights: np.ndarray, generative: np.ndarray) -> np.ndarray:
        """`[data set, weight, weight]`, whose null space is the moves that change no observed cell's probability."""


class OnCells:
    """Any circuit: one kernel for all data sets and starts, which share their cells."""

    def __init__(self, structure: Structure, cells: Cells) -> None:
        self.structure, self.cells, self.size = structure, cells, cells.size
        count, features = cells.on.shape
        self._width = min(bucket(max(count, 8), 2), max(256, bucket(block_entries() // 32 // features)))
        padding = ((0, -count % self._width if count else self._width), (0, 0))
        self._on = np.pad(cells.on, padding).T
        self._events, self._misses = (np.pad(x, padding).T.copy() for x in (cells.events, cells.trials - cells.events))

    def __call__(self, weights: np.ndarray, generative: np.ndarray, data_sets: np.ndarray) -> Derivatives:
        return self._sum(weights, generative, self._events[data_sets], self._misses[data_sets], only_slopes=False)

    def slopes_matrix(self, weights: np.ndarray, generative: np.ndarray) -> np.ndarray:
        seen = (self._events + self._misses > 0).astype(float)
        return self._sum(weights, generative, seen, seen, only_slopes=True).curvature

    def random_starts(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """`[start, feature]`. Where many features are on at once they are weaker, or every cell would be certain."""
        crowd = max(1, self.cells.on.sum() / max(len(self.cells.on), 1) / 4)
        return 1 - rng.uniform(0.02, 0.98, (count, self.cells.on.shape[1])) ** (1 / crowd)

    def first_guess(self) -> np.ndarray:
        counts = np.stack([self._misses, self._misses + self._events])
        blocks = (slice(first, first + self._width) for first in range(0, self._on.shape[1], self._width))
        on = np.sum([counts[..., block] @ self._on[:, block].T.astype(float) for block in blocks], axis=0)
        return _causal_powers(on, counts.sum(2, keepdims=True))

    def _sum(self, *arrays: np.ndarray, only_slopes: bool) -> Derivatives:
        count, features = arrays[0].shape
        if self.structure.tree is None and count * features * len(self.cells.on) <= _HOST_ENTRIES:
            (weights, generative, events, misses), used = arrays, slice(len(self.cells.on))
            return _of_chain(only_slopes, self._on[:, used], generative, weights, events[:, used], misses[:, used])
        # A few sizes of batch, as problems finish, keep the compiles few.
        most = max(1, block_entries() // 4 // (features * max(self._width, features)))
        sizes = (1, 4, 16, 256) if self._width * features > 2**13 else (16, 256)
        together = min(most, next((size for size in sizes if count <= size * (3 if size == 16 else 1)), 256))
        parts = []
        with jax.enable_x64(True):
            for start in range(0, count, together):
                rows = np.minimum(np.arange(start, start + together), count - 1)
                weights, generative, events, misses = (x[rows] for x in arrays)
                blocks = (slice(first, first + self._width) for first in range(0, self._on.shape[1], self._width))
                nested = self.structure if self.structure.tree is not None else None
                parts.append(
                    [
                        _kernel(nested, only_slopes, self._on[:, b], generative, weights, events[:, b], misses[:, b])
                        for b in blocks
                    ]
                )
        sums = [[sum(map(np.asarray, field)) for field in zip(*part, strict=True)] for part in parts]
        return Derivatives(*(np.concatenate(field)[:count] for field in zip(*sums, strict=True)))


@partial(jax.jit, static_argnums=(0, 1))
def _kernel(
    nested: Structure | None,
    only_slopes: bool,
    on: Array,
    generative: Array,
    weights: Array,
    events: Array,
    misses: Array,
) -> Derivatives:
    """A plain chain's structure is all in the arrays, so chains of one size share a compiled kernel."""
    if nested is None:
        return _of_chain(only_slopes, on, generative, weights, events, misses)
    generative = generative.astype(weights.dtype)

    def one(weights: Array, generative: Array) -> tuple[Array, Chance]:
        def total(by_cell: Array) -> tuple[Array, Chance]:
            chance = chances(nested, by_cell, on, generative=generative)
            return chance.p.sum(), chance

        return jax.grad(total, has_aux=True)(jnp.broadcast_to(weights[:, None], on.shape))

    slopes, chance = jax.vmap(one, out_axes=(1, 0))(weights, generative)
    if only_slopes:
        chance = _even(chance)
    found, residuals = gauss_newton(chance, slopes, events, misses, jnp)
    if only_slopes or nested.size > _EXACT_HESSIAN:
        return found

    def weighted(weights: Array, generative: Array, residuals: Array) -> Array:
        return chances(nested, weights, on, generative=generative).p @ residuals

    return found._replace(curvature=found.curvature - jax.vmap(jax.hessian(weighted))(weights, generative, residuals))


def _of_chain(
    only_slopes: bool, on: Number, generative: Number, weights: Number, events: Number, misses: Number
) -> Derivatives:
    xp, on, generative = namespace(weights), on[:, None].astype(weights.dtype), generative.astype(weights.dtype)
    if not only_slopes:
        return chain_derivatives(on, generative, weights, events, misses, xp)
    chance, slopes, _ = chain_slopes(on, generative, weights, xp)
    return gauss_newton(_even(chance), slopes, events, misses, xp)[0]


def _even(chance: Chance) -> Chance:
    """Chances at which every cell weighs the same."""
    return Chance(*(namespace(x).full_like(x, 0.5) for x in chance))


def _causal_powers(on: np.ndarray, everywhere: np.ndarray) -> np.ndarray:
    """Each feature's power against all other trials, from `[misses or trials, set, feature]` with it and in all."""
    with_it, without, overall = ((x[0] + 0.5) / (x[1] + 1) for x in (on, everywhere - on, everywhere))
    theta = np.maximum(np.log(without / with_it), 0.01)
    # Features that are always on share what the others leave unexplained. If those explain too much, they overlap.
    always, share = on[1] == everywhere[1], on[1] / np.maximum(everywhere[1], 1)
    explained = np.where(always, 0, -np.log1p(share * np.expm1(-theta))).sum(1, keepdims=True)
    background = np.maximum(-np.log(overall) - explained, -0.05 * np.log(overall))
    theta *= np.minimum(1, -np.log(overall) / np.maximum(explained, 1e-300))
    return -np.expm1(-np.where(always, background / np.maximum(always.sum(1, keepdims=True), 1), theta))


class PackedNoisyOr:
    """A noisy-OR on one data set of many distinct rows, at one bit a feature.

    A row's log q is a sum of one table entry for each byte, and rows without the effect are one term, linear in
    θ = −log(1 − w). The curvature only steers the steps, so it is in single precision, and is reused.
    """

    size = 1

    def __init__(self, packed: np.ndarray, features: int, events: np.ndarray, trials: np.ndarray) -> None:
        self._all, self._trials, self._features = packed, trials, features
        hit = np.flatnonzero(events > 0)
        self._packed, self._events = packed.take(hit, axis=1), events[hit]
        self._totals = np.array([trials.sum() - self._events.sum(), trials.sum()])
        missed = np.flatnonzero(trials > events)
        self._misses_on = self._sum_by_feature(packed.take(missed, axis=1), trials[missed] - events[missed])
        self._trials_on = self._misses_on + self._sum_by_feature(self._packed, self._events)
        self._curvature = np.full(features, np.inf), np.zeros((features, features))

    def _sum_by_feature(self, packed: np.ndarray, counts: np.ndarray) -> np.ndarray:
        sums = ([np.bincount(byte, counts[rows], 256) for byte in packed[:, rows]] for rows in _blocks(len(counts)))
        return (sum(sums, np.zeros((len(packed), 256))) @ _BITS).ravel()[: self._features]

    def first_guess(self) -> np.ndarray:
        return _causal_powers(np.array([[self._misses_on], [self._trials_on]]), self._totals[:, None, None])

    def __call__(self, weights: np.ndarray, generative: np.ndarray, data_sets: np.ndarray) -> Derivatives:
        return Derivatives(*map(np.array, zip(*map(self._one, weights), strict=True)))

    def _one(self, weights: np.ndarray) -> Derivatives:
        log_keep, keep = np.log1p(-weights), 1 - weights
        tables = np.concatenate([log_keep, np.zeros(-len(keep) % 8)]).reshape(-1, 8) @ _BITS.T
        stale = (np.abs(log_keep - self._curvature[0]) > 0.1 * (np.abs(log_keep) + np.abs(log_keep).mean())).any()
        value, by_byte, bends = self._misses_on @ log_keep, np.zeros_like(tables), np.zeros((len(keep),) * 2)
        for rows in _blocks(len(self._events)):
            block, events = self._packed[:, rows].astype(np.intp), self._events[rows]
            log_q = reduce(operator.iadd, (table.take(byte) for table, byte in zip(tables, block, strict=True)))
            p = np.maximum(-np.expm1(log_q), 1e-18)
            odds = events * np.exp(log_q) / p
            value += np.einsum("r,r", events, np.log(p))
            by_byte += [np.bincount(byte, odds, 256) for byte in block]
            if stale:
                bends += self._gram(self._packed[:, rows], np.sqrt(odds / p).astype(np.float32))
        if stale:
            self._curvature = log_keep, bends
        gradient = ((by_byte @ _BITS).ravel()[: len(keep)] - self._misses_on) / keep
        # In w rather than θ the Hessian has one more term, which is 0 at the top: keep it where it adds curvature.
        curvature = self._curvature[1] / np.outer(keep, keep) + np.diag(np.maximum(-gradient, 0) / keep)
        return Derivatives(value, gradient, curvature, np.diag(curvature))

    def _gram(self, packed: np.ndarray, factors: np.ndarray) -> np.ndarray:
        masks = np.uint8(128) >> np.arange(8, dtype=np.uint8)[:, None]
        scaled = (packed[:, None] & masks > 0).reshape(-1, len(factors))[: self._features].astype(factors.dtype)
        scaled *= factors
        return scaled @ scaled.T

    def slopes_matrix(self, weights: np.ndarray, generative: np.ndarray) -> np.ndarray:
        """A row that a weight of 1 has decided says nothing of the others."""
        certain, total = np.packbits(weights[0] > 1 - 1e-9)[:, None], np.zeros((1, self._features, self._features))
        for rows in _blocks(len(self._trials)):
            packed = self._all[:, rows]
            packed = np.where((packed & certain).any(0), packed & certain, packed)
            total += self._gram(packed, (self._trials[rows] > 0).astype(float))
        return total


def _blocks(rows: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK_ROWS) for start in range(0, rows, _BLOCK_ROWS))
