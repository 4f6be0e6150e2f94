"""The log-likelihood of one formula on some data sets, with derivatives, in the form that suits its size."""

from functools import partial
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nlj.data.cells import Cells
from nlj.kernels.blocks import block_entries, bucket
from nlj.kernels.derivatives import TINY, Derivatives, chain_derivatives, chain_slopes, gauss_newton
from nlj.kernels.gates import Chance
from nlj.model.evaluation import chances
from nlj.model.structure import Structure

_BLOCK_ROWS = 2**15


class Likelihood(Protocol):
    size: int
    """The number of data sets."""

    def __call__(self, weights: np.ndarray, generative: np.ndarray, data_sets: np.ndarray) -> Derivatives:
        """For each row of `weights[k, feature]` and `generative[k, node]`, on its data set."""

    def crowding(self) -> tuple[np.ndarray, float]:
        """Each data set's rate of the effect, and how many features are on in a typical cell."""

    def slopes_matrix(self, weights: np.ndarray, generative: np.ndarray) -> np.ndarray:
        """`[data set, weight, weight]`, whose null space is the moves that change no observed cell's probability."""


class OnCells:
    """Any circuit: one kernel for all data sets and starts, which share their cells."""

    def __init__(self, structure: Structure, cells: Cells) -> None:
        self.structure, self.cells, self.size = structure, cells, cells.size
        count, features = cells.on.shape
        self._width = min(bucket(max(count, 8), 2), max(64, block_entries() // features))
        padding = ((0, -count % self._width if count else self._width), (0, 0))
        self._on = np.pad(cells.on, padding).T
        self._events, self._misses = (np.pad(x, padding).T.copy() for x in (cells.events, cells.trials - cells.events))

    def __call__(self, weights: np.ndarray, generative: np.ndarray, data_sets: np.ndarray) -> Derivatives:
        return self._sum(weights, generative, self._events[data_sets], self._misses[data_sets], only_slopes=False)

    def slopes_matrix(self, weights: np.ndarray, generative: np.ndarray) -> np.ndarray:
        seen = (self._events + self._misses > 0).astype(float)
        return self._sum(weights, generative, seen, seen, only_slopes=True).curvature

    def crowding(self) -> tuple[np.ndarray, float]:
        rates = (self.cells.events.sum(0) + 0.5) / (self.cells.trials.sum(0) + 1)
        return rates, self.cells.on[:: 1 + len(self.cells.on) // 4096].sum(1).mean() if len(self.cells.on) else 1

    def _sum(self, *arrays: np.ndarray, only_slopes: bool) -> Derivatives:
        count, features = arrays[0].shape
        # A few sizes of batch, as problems finish, keep the compiles few.
        most = max(1, block_entries() // (features * max(self._width, features)))
        together = min(most, 1 if count == 1 and self._width > 512 else 16 if count <= 48 else 256)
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
    generative = generative.astype(weights.dtype)
    if nested is None and not only_slopes:
        return chain_derivatives(on[:, None].astype(weights.dtype), generative, weights, events, misses, jnp)
    if nested is None:
        chance, slopes, _ = chain_slopes(on[:, None].astype(weights.dtype), generative, weights, jnp)
    else:

        def one(weights: Array, generative: Array) -> tuple[Array, Chance]:
            def total(by_cell: Array) -> tuple[Array, Chance]:
                chance = chances(nested, by_cell, on, generative=generative)
                return chance.p.sum(), chance

            return jax.grad(total, has_aux=True)(jnp.broadcast_to(weights[:, None], on.shape))

        slopes, chance = jax.vmap(one, out_axes=(1, 0))(weights, generative)
    if only_slopes:
        chance = jax.tree.map(jnp.ones_like, chance)
    return gauss_newton(chance, slopes, events, misses, jnp)[0]


class PackedNoisyOr:
    """A noisy-OR on one data set of many distinct rows, at one bit a feature.

    A row's q is a product of one table entry for each byte. Rows without the effect are one term, linear in
    θ = −log(1 − w). The curvature comes from a sample of rows: it steers the steps, and has no say in where they end.
    """

    size = 1

    def __init__(self, packed: np.ndarray, features: int, events: np.ndarray, trials: np.ndarray) -> None:
        self._features, self._bits = (
            features,
            np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(float),
        )
        self._rate = (events.sum() + 0.5) / (trials.sum() + 1)
        hit = np.flatnonzero(events > 0)
        self._packed, self._events = packed.take(hit, axis=1), events[hit]
        misses = trials - events
        self._misses = self._per_feature(np.stack([_histogram(byte, misses) for byte in packed]))
        self._sample, self._shares = self._choose_sample()

    def _per_feature(self, by_byte: np.ndarray) -> np.ndarray:
        return (by_byte @ self._bits).ravel()[: self._features]

    def _choose_sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Evenly spaced rows, and every row of a feature that these would hardly see."""
        stride = 1 + len(self._events) // (128 * self._features)
        shares = np.zeros(len(self._events), np.float32)
        shares[::stride] = stride
        seen = np.unpackbits(self._packed[:, ::stride], axis=0, count=self._features).sum(1)
        if (rare := seen < 32).any():
            shares[(self._packed & np.packbits(rare)[:, None]).any(0)] = 1
        rows = np.flatnonzero(shares > 0)
        return np.unpackbits(self._packed[:, rows], axis=0, count=self._features).astype(float), shares[
            rows
        ] * self._events[rows]

    def __call__(self, weights: np.ndarray, generative: np.ndarray, data_sets: np.ndarray) -> Derivatives:
        return Derivatives(*map(np.stack, zip(*map(self._one, weights), strict=True)))

    def _one(self, weights: np.ndarray) -> Derivatives:
        log_keep, keep = np.log1p(-weights), 1 - weights
        tables = np.resize(np.r_[log_keep, np.zeros(8)], (len(self._packed), 8)) @ self._bits.T
        value, by_byte = self._misses @ log_keep, np.zeros_like(tables)
        for start in range(0, len(self._events), _BLOCK_ROWS):
            block, events = (
                self._packed[:, start : start + _BLOCK_ROWS].astype(np.intp),
                self._events[start : start + _BLOCK_ROWS],
            )
            log_q = sum(table.take(byte) for table, byte in zip(tables, block, strict=True))
            p = np.maximum(-np.expm1(log_q), TINY)
            odds = events * np.exp(log_q) / p
            value += events @ np.log(p)
            by_byte += [np.bincount(byte, odds, 256) for byte in block]
        log_q = log_keep @ self._sample
        bend = self._shares * np.exp(log_q) / np.maximum(-np.expm1(log_q), TINY) ** 2
        gradient = (self._per_feature(by_byte) - self._misses) / keep
        curvature = (self._sample * bend) @ self._sample.T / np.outer(keep, keep)
        # In w rather than θ the Hessian has one more term, which vanishes at the top: keep it where it adds curvature.
        curvature += np.diag(np.maximum(-gradient, 0) / keep * (np.diag(curvature) == 0))
        return Derivatives(value, gradient, curvature, np.diag(curvature))

    def slopes_matrix(self, weights: np.ndarray, generative: np.ndarray) -> np.ndarray:
        slopes = self._sample * np.exp(np.log1p(-weights[0]) @ self._sample) / (1 - weights[0])[:, None]
        return (slopes @ slopes.T)[None]

    def crowding(self) -> tuple[np.ndarray, float]:
        return np.array([self._rate]), self._sample.sum(0).mean() if self._sample.size else 1


def _histogram(byte: np.ndarray, weights: np.ndarray) -> np.ndarray:
    blocks = (slice(start, start + 2**20) for start in range(0, len(byte), 2**20))
    return np.sum([np.bincount(byte[block], weights[block], 256) for block in blocks], axis=0)
