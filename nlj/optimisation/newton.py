"""Projected Newton ascent on the unit box, for many problems at once. Only unfinished ones are evaluated again."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nlj.kernels.derivatives import Derivatives

LOW, HIGH = 1e-18, 1 - 2**-50
"""Stand for 0 and 1, so that a log-likelihood stays finite and can still be compared."""
MAX_STEPS = 1000
_PATIENCE = 100

Objective = Callable[[np.ndarray, np.ndarray], Derivatives]
"""From weights `[k, weight]` and the k problems that they are for."""


class Maximum(NamedTuple):
    weights: np.ndarray
    at: Derivatives
    converged: np.ndarray


def with_pseudo_counts(objective: Objective, events: ArrayLike, misses: ArrayLike, tilt: ArrayLike = 0) -> Objective:
    """The objective plus events·log w + misses·log(1 − w) + tilt·w for each weight: a prior's log-density."""
    k, m, rate = (np.asarray(x, float).reshape(1, -1) for x in (events, misses, tilt))

    def penalised(w: np.ndarray, problems: np.ndarray) -> Derivatives:
        found, bend = objective(w, problems), k / w**2 + m / (1 - w) ** 2
        return Derivatives(
            found.value + (k * np.log(w) + m * np.log1p(-w) + rate * w).sum(1),
            found.gradient + k / w - m / (1 - w) + rate,
            found.curvature + bend[:, None] * np.eye(w.shape[1]),
            found.scale + bend,
        )

    return penalised if k.any() or m.any() or rate.any() else objective


def maximise(
    objective: Objective,
    start: np.ndarray,
    fixed: np.ndarray | None = None,
    *,
    tolerance: float = 1e-13,
    interior: bool = False,
    max_steps: int = MAX_STEPS,
) -> Maximum:
    """Climb until a full step would gain less than `tolerance`, damping steps that fail, as Levenberg and Marquardt do.

    `fixed` marks weights that must not move. With `interior`, the objective is known to fall without bound at 0 and 1.
    """
    weights = np.clip(start, LOW, HIGH)
    fixed = np.zeros(weights.shape, bool) if fixed is None else fixed
    live = np.arange(len(weights))
    at = Derivatives(*map(np.array, objective(weights, live)))
    damping, converged = np.full(len(live), 1e-9), np.zeros(len(live), bool)
    for iteration in range(max_steps):
        w, (value, gradient, curvature, scale) = weights[live], (x[live] for x in at)
        free = ~(fixed[live] | ((w <= LOW) & (gradient <= 0)) | ((w >= HIGH) & (gradient >= 0)) | (scale < 1e-20))
        low, high = (w / 10, 1 - (1 - w) / 10) if interior else (np.full_like(w, LOW), np.full_like(w, HIGH))
        step = _step(gradient, curvature, scale, damping[live], free, low - w, high - w)
        # Each weight's own step is always uphill. It takes over where the box, or a saddle, has spoilt Newton's.
        alone = np.clip(free * gradient / np.maximum(scale, 1e-20), low - w, high - w)
        steepness, rounding = (gradient * alone).sum(1), 1e-14 * np.abs(value)
        spoilt = (gradient * step).sum(1) * (1 + damping[live]) * w.shape[1] < 0.01 * steepness
        step[spoilt] = (alone / (1 + damping[live, None]))[spoilt]
        gain = (gradient * step).sum(1)
        # A damped step says nothing of how near the top is: then the gradient alone must show it.
        near = steepness < 1e-8 + rounding
        done = (damping[live] < 1e-2) & ~spoilt & (gain < tolerance + 0.01 * rounding)
        done |= (steepness < 1e-3 * tolerance) | (near & ((damping[live] > 1e8) | (iteration > _PATIENCE)))
        converged[live[done]] = True
        going = ~done & (damping[live] < 1e14)
        if not len(live := live[going]):
            break
        trial = np.where(step <= low - w, low, np.where(step >= high - w, high, w + step))[going]
        found, gain, rounding = objective(trial, live), gain[going], rounding[going]
        # Near the top, values differ by less than their rounding, and the slopes at both ends tell the rise better.
        rise = found.value - value[going]
        rise = np.where(
            (np.abs(rise) < 10 * rounding) & (gain < 100 * rounding),
            (gain + (found.gradient * step[going]).sum(1)) / 2,
            rise,
        )
        weights[live[rise > 0]] = trial[rise > 0]
        for kept, new in zip(at, found, strict=True):
            kept[live[rise > 0]] = new[rise > 0]
        damping[live] = np.where(
            rise > gain / 8, np.maximum(damping[live] / 6, 1e-9), np.maximum(damping[live] * 5, 0.01)
        )
    # A top that lies on a face with no slope there is approached, never reached: finish the last millionth of an error.
    reach = np.where(fixed | interior, 0, np.minimum(1e-7, 1e-6 / np.sqrt(np.maximum(at.scale, 1e-20))))
    return Maximum(np.where(weights < reach, LOW, np.where(1 - weights < reach, HIGH, weights)), at, converged)


def _step(
    gradient: np.ndarray,
    curvature: np.ndarray,
    scale: np.ndarray,
    damping: np.ndarray,
    free: np.ndarray,
    least: np.ndarray,
    most: np.ndarray,
) -> np.ndarray:
    """Newton's step in the free weights. One that leaves the box is held at its edge, and the rest solved again."""
    unit = 1 / np.sqrt(np.maximum(scale, 1e-20))
    identity = np.eye(gradient.shape[1])
    matrix = curvature * unit[:, None] * unit[..., None] + damping[:, None, None] * identity
    step, free, rows = np.zeros_like(gradient), free.copy(), np.arange(len(gradient))
    for _ in range(4):
        moving, held = free[rows], np.where(free[rows], 0, step[rows] / unit[rows])
        pull = gradient[rows] * unit[rows] - (matrix[rows] @ held[..., None])[..., 0]
        system = np.where(moving[:, None] & moving[..., None], matrix[rows], identity)
        solved = np.linalg.solve(system, (pull * moving)[..., None])[..., 0] * unit[rows]
        wanted = np.where(moving, solved, step[rows])
        step[rows] = np.clip(wanted, least[rows], most[rows])
        # One that leaves against its own gradient may only be making up for another, which is held first.
        leaves = wanted != step[rows]
        pushed = leaves & (wanted * gradient[rows] > 0)
        free[rows] = moving & ~np.where(pushed.any(1, keepdims=True), pushed, leaves)
        if not len(rows := rows[leaves.any(1)]):
            break
    return step


def snap(weights: np.ndarray) -> np.ndarray:
    return np.where(weights <= LOW, 0, np.where(weights >= HIGH, 1, weights))
