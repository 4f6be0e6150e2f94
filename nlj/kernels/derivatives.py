"""A chain's log-likelihood with its derivatives in the weights, for many problems at once.

The weights must be below 1: a product over all gates but one is found by division.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np
from jax import lax

from nlj.kernels.gates import Chance, Number, gate_map, hidden_state

TINY = 1e-150


class Derivatives(NamedTuple):
    value: Number
    """`[problem]`"""
    gradient: Number
    """`[problem, weight]`"""
    curvature: Number
    """`[problem, weight, weight]`: minus the Hessian, or an approximation to it."""
    scale: Number
    """`[problem, weight]`: the diagonal of the Gauss–Newton matrix, which is never negative."""


def chain_slopes(on: Number, generative: Number, weights: Number, xp: ModuleType) -> tuple[Chance, Number, Number]:
    """The effect's chance `[problem, cell]`; its slope in each weight, and each gate's chance of not acting.

    `on`, like the last two results, is `[gate, problem, cell]`; `generative` and `weights` are `[problem, gate]`.
    """
    sign, w = generative.T[..., None], weights.T[..., None]
    keep, decided = gate_map(sign, hidden_state(on, Chance(w, 1 - w)))
    from_here = _running("multiply", keep, xp, reverse=True)
    after = from_here / keep
    # What the gates up to each one have decided, and no later gate has undone.
    p, q = _running("add", decided.p * after, xp), _running("add", decided.q * after, xp) + from_here[:1]
    return Chance(p[-1], q[-1]), on * (sign * q - (1 - sign) * p) / keep, keep


def _running(operation: str, terms: Number, xp: ModuleType, reverse: bool = False) -> Number:
    """Along axis 0. On a CPU a scan takes a third of the time of XLA's own cumulative sums."""
    combine, order = getattr(xp, operation), slice(None, None, -1 if reverse else 1)
    if xp is np:
        return combine.accumulate(terms[order])[order]
    start = xp.full_like(terms[0], combine.identity)
    return lax.scan(lambda total, term: (combine(total, term),) * 2, start, terms, reverse=reverse)[1]


def gauss_newton(
    chance: Chance, slopes: Number, events: Number, misses: Number, xp: ModuleType
) -> tuple[Derivatives, Number]:
    """From any circuit's slopes `[weight, problem, cell]`; and each cell's derivative of the log-likelihood in p."""
    p, q = xp.maximum(chance.p, TINY), xp.maximum(chance.q, TINY)
    residuals, by_problem = events / p - misses / q, slopes.transpose(1, 0, 2)
    curvature = (by_problem * (events / p**2 + misses / q**2)[:, None]) @ by_problem.transpose(0, 2, 1)
    # Both logarithms come from the smaller chance: the larger may have rounded to 1.
    rare = xp.minimum(p, q)
    value = (xp.where(p < q, events, misses) * xp.log(rare) + xp.where(p < q, misses, events) * xp.log1p(-rare)).sum(1)
    gradient = (by_problem @ residuals[..., None])[..., 0]
    return Derivatives(value, gradient, curvature, xp.diagonal(curvature, 0, 1, 2)), residuals


def chain_derivatives(
    on: Number, generative: Number, weights: Number, events: Number, misses: Number, xp: ModuleType
) -> Derivatives:
    """With the exact Hessian: a later gate scales an earlier weight's slope by its own chance of not acting."""
    chance, slopes, keep = chain_slopes(on, generative, weights, xp)
    found, residuals = gauss_newton(chance, slopes, events, misses, xp)
    cross = (slopes * residuals[None]).transpose(1, 0, 2) @ (on / keep).transpose(1, 2, 0)
    cross = xp.triu(cross, 1)
    return found._replace(curvature=found.curvature + cross + cross.transpose(0, 2, 1))
