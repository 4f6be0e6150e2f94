"""Projected Newton ascent on the unit box, for many problems at once. Only unfinished ones are evaluated again."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nlj.kernels.derivatives import Derivatives

LOW, HIGH = 1e-18, 1 - 2**-50
"""Stand for 0 and 1, so that a log-likelihood stays finite and can still be compared."""
MAX_STEPS = 2000

Objective = Callable[[np.ndarray, np.ndarray], Derivatives]
"""From weights `[k, weight]` and the k problems that they are for."""


class Maximum(NamedTuple):
    weights: np.ndarray
    at: Derivatives
    converged: np.ndarray


def with_pseudo_counts(objective: Objective, events: float, misses: float) -> Objective:
    """The objective plus events·log w + misses·log(1 − w) for each weight: a Beta prior's log-density."""

    def penalised(w: np.ndarray, problems: np.ndarray) -> Derivatives:
        found, bend = objective(w, problems), events / w**2 + misses / (1 - w) ** 2
        return Derivatives(
            found.value + (events * np.log(w) + misses * np.log1p(-w)).sum(1),
            found.gradient + events / w - misses / (1 - w),
            found.curvature + bend[:, None] * np.eye(w.shape[1]),
            found.scale + bend,
        )

    return penalised if events or misses else objective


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
    for _ in range(max_steps):
        w, (value, gradient, curvature, scale) = weights[live], (x[live] for x in at)
        free = ~(fixed[live] | ((w <= LOW) & (gradient <= 0)) | ((w >= HIGH) & (gradient >= 0)) | (scale < 1e-20))
        low, high = (w / 10, 1 - (1 - w) / 10) if interior else (np.full_like(w, LOW), np.full_like(w, HIGH))
        step = _step(gradient, curvature, scale, damping[live], free, low - w, high - w)
        # A damped step says nothing of how near the top is: then the gradient alone must show it.
        gain, rounding = (gradient * step).sum(1), 1e-14 * np.abs(value)
        steepness = (free * gradient**2 / np.maximum(scale, 1e-20)).sum(1)
        done = (
            (damping[live] < 1e-2) & (gain >= 0) & (gain < tolerance + 0.01 * rounding) & (steepness < 1e-3 + tolerance)
        )
        done |= (steepness < 1e-3 * tolerance) | ((damping[live] > 1e8) & (steepness < 1e-7 + rounding))
        converged[live[done]] = True
        going = ~done & (damping[live] < 1e14)
        if not len(live := live[going]):
            break
        trial = np.where(step <= low - w, low, np.where(step >= high - w, high, w + step))[going]
        found = objective(trial, live)
        better = (found.value >= (value - rounding)[going]) & (gain[going] > 0)
        weights[live[better]] = trial[better]
        for kept, new in zip(at, found, strict=True):
            kept[live[better]] = new[better]
        damping[live] = np.where(better, np.maximum(damping[live] / 8, 1e-9), np.maximum(damping[live] * 6, 0.05))
    return Maximum(weights, at, converged)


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
    for _ in range(3):
        moving, held = free[rows], np.where(free[rows], 0, step[rows] / unit[rows])
        pull = gradient[rows] * unit[rows] - (matrix[rows] @ held[..., None])[..., 0]
        system = np.where(moving[:, None] & moving[..., None], matrix[rows], identity)
        solved = np.linalg.solve(system, (pull * moving)[..., None])[..., 0] * unit[rows]
        wanted = np.where(moving, solved, step[rows])
        step[rows] = np.clip(wanted, least[rows], most[rows])
        free[rows] = moving & (wanted == step[rows])
        if not len(rows := rows[(wanted != step[rows]).any(1)]):
            break
    return step


def snap(weights: np.ndarray) -> np.ndarray:
    return np.where(weights <= LOW, 0, np.where(weights >= HIGH, 1, weights))
