"""Profiles of many weights. Each is climbed by gradient, in the metric of the one Hessian at the top.

Newton's method would need a Hessian for every profile and step: with 500 weights, a thousand times the work of the fit.
"""

from functools import partial

import jax
import numpy as np
from jax import Array

from nlj.data.cells import Cells
from nlj.errors import ConvergenceError
from nlj.integration.sampled import target_of
from nlj.kernels.derivatives import TINY, Derivatives
from nlj.kernels.gates import Chance
from nlj.kernels.particles import Blocks, Runs, log_likelihoods
from nlj.model.wiring import Wiring
from nlj.optimisation.newton import HIGH, LOW

MANY_WEIGHTS = 24
_TOGETHER, _MAX_STEPS = 64, 300


@partial(jax.jit, static_argnums=0)
def _with_gradients(runs: Runs, blocks: Blocks, weights: Array, generative: Array) -> tuple[Array, Array]:
    def of_block(total: tuple[Array, Array], block: Blocks) -> tuple[tuple[Array, Array], None]:
        one = jax.tree.map(lambda x: x[None], block)
        values, pull = jax.vjp(lambda w: log_likelihoods(runs, one, Chance(w, 1 - w), generative), weights)
        return (total[0] + values, total[1] + pull(jax.numpy.ones_like(values))[0]), None

    return jax.lax.scan(of_block, (0 * weights[:, 0], 0 * weights), blocks)[0]


class SharedMetric:
    """For one data set, whose top has `at` as its derivatives and `coins` as its unknown polarities."""

    def __init__(self, wiring: Wiring, cells: Cells, at: Derivatives, coins: np.ndarray) -> None:
        target, scale = target_of(wiring, cells, _TOGETHER), np.sqrt(np.maximum(at.scale[0], 1e-9))
        self._runs, self._order, self._coins = (
            target.runs._replace(floor=TINY),
            target.order,
            np.tile(coins, (_TOGETHER, 1)),
        )
        with jax.enable_x64(True):
            self._blocks = jax.device_put(target.blocks)
        values, vectors = np.linalg.eigh(at.curvature[0] / np.outer(scale, scale))
        self._inverse = (vectors / np.maximum(values, 0.01)) @ vectors.T / np.outer(scale, scale)

    def _evaluate(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        padded = np.resize(weights[:, self._order], (-(-len(weights) // _TOGETHER), _TOGETHER, len(self._order)))
        with jax.enable_x64(True):
            parts = [_with_gradients(self._runs, self._blocks, block, self._coins) for block in padded]
        values, gradients = (np.concatenate(field)[: len(weights)] for field in zip(*parts, strict=True))
        return values, gradients[:, np.argsort(self._order)]

    def __call__(self, start: np.ndarray, fixed: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, ...]:
        """The weights, values and gradients at the tops. Steps have Barzilai and Borwein's lengths."""
        weights, live, length = start.clip(LOW, HIGH), np.arange(len(start)), np.ones(len(start))
        values, gradients = self._evaluate(weights)
        for _step in range(_MAX_STEPS):
            w, slope = weights[live], gradients[live]
            free = ~(fixed[live] | ((w <= LOW) & (slope <= 0)) | ((w >= HIGH) & (slope >= 0)))
            # A weight that is close to a face and pushed at it moves alone, or the box would bend the others' step.
            alone = np.clip(w + slope * np.diag(self._inverse), LOW, HIGH)
            near = (
                free & ((alone <= LOW) | (alone >= HIGH)) & (np.abs(alone - w) < 0.1 * np.sqrt(np.diag(self._inverse)))
            )
            direction = np.where(near, alone - w, (free & ~near) * ((free * ~near * slope) @ self._inverse))
            going = ~((direction * slope).sum(1) < 1e-4) & (length[live] > 1e-6)
            if not len(live := live[going]):
                return weights, values, gradients
            w, slope, direction = w[going], slope[going], direction[going]
            trial = np.clip(w + length[live, None] * direction, LOW, HIGH)
            found, slopes = self._evaluate(trial)
            better, ahead = found > values[live], ((trial - w) * slope).sum(1)
            bend = np.maximum(((trial - w) * (slope - slopes)).sum(1), 1e-300)
            length[live] *= np.where(better, np.clip(ahead / bend, 0.2, 3), 0.25)
            weights[live[better]], values[live[better]], gradients[live[better]] = (
                trial[better],
                found[better],
                slopes[better],
            )
        raise ConvergenceError("a profile-likelihood interval did not converge")
