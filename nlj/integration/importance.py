"""Evidence of many coupled weights with one top: importance sampling from a Gaussian that is cut to the box.

Weights are drawn one after another, each from a truncated normal given the earlier ones. The later ones are summed out,
with Gaussian sites from expectation propagation in place of their bounds. So mass against 0 or 1 costs little.
"""

from typing import NamedTuple

import jax
import numpy as np
from scipy.special import ndtr, ndtri

from nlj.integration.peaks import Peaks, densities
from nlj.integration.sampled import DRAWS, Target
from nlj.kernels.blocks import log_sum_exp
from nlj.kernels.gates import Chance
from nlj.kernels.particles import log_likelihoods
from nlj.model.priors import Prior

_FIRST_DRAWS = 2 * DRAWS
_WIDE_EVERY = 8
"""One draw in this many comes from a wider proposal, which bounds the weights of the tails."""
_MIN_EFFICIENCY = 0.02
_MAX_TAIL_SHAPE = 0.6
_SITE_UPDATES = 8


class Estimate(NamedTuple):
    log_evidence: float
    error: float
    trusted: bool
    """False if the draws' weights are so uneven that the error is itself rough."""


def _standardised(means: np.ndarray, spread: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, ...]:
    """A truncated normal's mean and scale, the mass under its range, and the mass in it.

    The scale is negative where that mirrors the range into the lower tail, in which those masses are precise.
    """
    means = means.clip(low - 30 * spread, high + 30 * spread)
    scale = np.where(means - low < high - means, -spread, spread)
    first, second = ndtr((low - means) / scale), ndtr((high - means) / scale)
    return means, scale, np.minimum(first, second), np.abs(second - first)


class _Proposal(NamedTuple):
    """In coordinates that are 0 at the top."""

    low: np.ndarray
    high: np.ndarray
    pull: np.ndarray
    """`[coordinate, earlier one]`, with `shift`: the conditional mean."""
    shift: np.ndarray
    spread: np.ndarray

    def _standard_bounds(self, means: np.ndarray, which: int | slice) -> tuple[np.ndarray, ...]:
        return _standardised(means, *(x[which, None] for x in (self.spread, self.low, self.high)))

    def draw(self, uniforms: np.ndarray) -> np.ndarray:
        """`[coordinate, draw]`"""
        x = np.empty_like(uniforms)
        for i, u in enumerate(uniforms):
            means, scale, below, mass = self._standard_bounds(self.shift[i] + self.pull[i, :i] @ x[:i], i)
            x[i] = (means + scale * ndtri(below + mass * u.clip(1e-12, 1 - 1e-12))).clip(self.low[i], self.high[i])
        return x

    def log_density(self, x: np.ndarray) -> np.ndarray:
        means, scale, _, mass = self._standard_bounds(self.shift[:, None] + self.pull @ x, slice(None))
        return -(((x - means) / scale) ** 2 / 2 + np.log(np.sqrt(2 * np.pi) * self.spread[:, None] * mass)).sum(0)


def _proposal(precision: np.ndarray, bounds: np.ndarray, barrier: np.ndarray, widening: float) -> _Proposal:
    """`barrier` is the slope and the curvature that the logits' Jacobian has added at the top: the first sites."""
    slope, curvature = -barrier[0] / widening, (precision - np.diag(barrier[1])) / widening
    sites = barrier / widening
    for _ in range(_SITE_UPDATES):
        covariance = np.linalg.inv(curvature + np.diag(sites[1]))
        if (variance := np.diag(covariance)).min() <= 0:
            raise np.linalg.LinAlgError
        cavity = np.stack([covariance @ (slope + sites[0]) / variance - sites[0], _without(sites[1], 1 / variance)])
        means, scale, _, mass = _standardised(cavity[0] / cavity[1], cavity[1] ** -0.5, *bounds)
        ends = ((bounds - means) / np.abs(scale)).clip(-38, 38)
        heights = np.exp(-(ends**2) / 2) / (np.sqrt(2 * np.pi) * mass) * [[1], [-1]]
        shift = heights.sum(0)
        mean, variance = (
            means + np.abs(scale) * shift,
            scale**2 * (1 + (ends * heights).sum(0) - shift**2).clip(1e-6, 1),
        )
        sites += (np.stack([mean / variance, 1 / variance]) - cavity - sites) / 2
    # A Cholesky factor from the last coordinate backwards gives each one's law given those before it.
    whole = curvature + np.diag(sites[1])
    factor, centre = np.linalg.cholesky(whole[::-1, ::-1])[::-1, ::-1].T, np.linalg.solve(whole, slope + sites[0])
    own = _without(sites[1], np.diag(factor) ** 2)
    pull = -np.tril(factor, -1) * (np.diag(factor) / own)[:, None]
    return _Proposal(bounds[0], bounds[1], pull, (np.diag(factor) * (factor @ centre) - sites[0]) / own, own**-0.5)


def _without(site: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """A little is left, so that an exponential or flat law is still a truncated normal."""
    return np.maximum(precision - site, 0.01 * precision)


def log_evidence(
    target: Target, priors: tuple[Prior, ...], peak: Peaks, goal: float, seed: int, most_work: float
) -> Estimate:
    """For one case."""
    order, density = target.order, densities(tuple(priors[i] for i in target.order))
    top, curvature = peak.weights[0, order], peak.curvature[0][np.ix_(order, order)]
    # A noisy-OR's ridges are straight in θ = −log(1 − w). Only a weight that may be near 1 is better left as it is.
    in_theta = np.diag(curvature) * (1 - top) ** 2 > 30
    slope, origin = np.where(in_theta, 1 - top, 1), np.where(in_theta, -np.log1p(-top), top)
    bounds = np.stack([-origin, np.where(in_theta, 700, 1 - top)])
    barrier = np.stack([slope / top - ~in_theta / (1 - top), (slope / top) ** 2 + ~in_theta / (1 - top) ** 2])
    widenings = 1.0, 1 + 4 / np.sqrt(len(order))
    try:
        proposals = [_proposal(curvature * np.outer(slope, slope), bounds, barrier, x) for x in widenings]
    except np.linalg.LinAlgError:
        return Estimate(np.nan, np.inf, False)
    rng, signs = np.random.default_rng(seed), np.tile(peak.generative[0], (DRAWS, 1))

    def log_weights(draws: int) -> np.ndarray:
        uniforms = np.split(rng.random((len(order), draws)), [draws - draws // _WIDE_EVERY], axis=1)
        x = np.hstack([proposal.draw(u) for proposal, u in zip(proposals, uniforms, strict=True)])
        usual, wide = (proposal.log_density(x) for proposal in proposals)
        log_proposal = np.logaddexp(usual + np.log(_WIDE_EVERY - 1), wide) - np.log(_WIDE_EVERY)
        x = x.T + origin
        p, q = np.where(in_theta, -np.expm1(-x), x).clip(1e-300), np.where(in_theta, np.exp(-x), 1 - x).clip(1e-300)
        found = [
            log_likelihoods(target.runs, blocks, Chance(p[i : i + DRAWS], q[i : i + DRAWS]), signs)
            for i in range(0, draws, DRAWS)
        ]
        log_prior = np.log(p) @ (density.a - 1) + np.log(q) @ (density.b - 1 + in_theta) + p @ density.tilt
        return np.concatenate(found) + log_prior + density.log_scale.sum() - log_proposal

    logs, more = np.zeros(0), _FIRST_DRAWS
    with jax.enable_x64(True):
        blocks = jax.device_put(target.blocks)
        while more > 0:
            logs = np.r_[logs, log_weights(more)]
            value = float(log_sum_exp(logs, 0) - np.log(len(logs)))
            variance = np.exp(logs - value).var()
            error, even = float(np.sqrt(variance / len(logs))), 1 / (1 + variance) > _MIN_EFFICIENCY
            wanted = min(1.1 * variance / goal**2 if goal else np.inf, most_work / target.work) if error > goal else 0
            more = DRAWS * int(np.ceil(min(wanted - len(logs), 2**22 / len(order)) / DRAWS))
            if not even:
                break
    if even and _tail_shape(logs) < _MAX_TAIL_SHAPE:
        return Estimate(value, error, True)
    # What an eighth of the draws typically misses of the whole, the whole may well miss of the integral.
    eighths = log_sum_exp(rng.permutation(logs).reshape(8, -1), 1) - np.log(len(logs) / 8)
    return Estimate(value, float(np.hypot(2 * error, 2 * (value - eighths.mean()))), False)


def _tail_shape(log_weights: np.ndarray) -> float:
    """Hill's estimate from the largest weights. From ½ up their variance is infinite, and a standard error misleads."""
    largest = np.sort(log_weights)[-int(np.sqrt(len(log_weights))) :]
    return float(largest[1:].mean() - largest[0])
