"""Profile likelihoods: which weights the data identify, and intervals for them. All profiles are climbed together."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from nlj.errors import ConvergenceError, check_level
from nlj.optimisation.likelihoods import Likelihood
from nlj.optimisation.newton import HIGH, LOW, maximise, snap
from nlj.optimisation.search import Best, objective_of

Climb = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, ...]]
"""From starts, the weights that are fixed and the data sets: the weights, values and gradients at the tops."""

FLAT = 1e-9
NULL = 1e-9
_NARROW = 1e-3
"""A weight that can move further than this at no cost is not identified."""


def slope_directions(
    likelihood: Likelihood, weights: np.ndarray, generative: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and vectors: a move along one whose value is under `NULL` changes no cell's probability."""
    matrix = likelihood.slopes_matrix(weights, generative)
    diagonal = np.diagonal(matrix, 0, 1, 2)
    unit = np.where(diagonal > 1e-18, diagonal, np.inf) ** -0.5
    return np.linalg.eigh(matrix * unit[:, None] * unit[..., None])


def flat_ranges(likelihood: Likelihood, best: Best) -> tuple[np.ndarray, np.ndarray]:
    """Whether each weight is identified, and `[data set, weight, 2]`: the range over which it is a maximiser."""
    values, vectors = slope_directions(likelihood, best.weights, best.generative)
    # A direction that moves no probability may still be blocked by the box, so the profile has the last word.
    suspect = (vectors**2 * (values[:, None] < NULL)).sum(2) > 1e-10
    ranges = np.stack([best.least, best.most], axis=2)
    if suspect.any():
        found = limits(likelihood, best, suspect, FLAT)
        ranges[suspect] = np.stack(
            [np.minimum(found[:, 0], best.least[suspect]), np.maximum(found[:, 1], best.most[suspect])], 1
        )
    return np.ptp(ranges, axis=2) < _NARROW, snap(ranges)


def drop_for(level: float) -> float:
    """How far the profile falls at the ends of an interval."""
    return NormalDist().inv_cdf((1 + check_level(level)) / 2) ** 2 / 2


def limits(
    likelihood: Likelihood, best: Best, which: np.ndarray, drop: float, climb: Climb | None = None
) -> np.ndarray:
    """`[chosen weight, 2]`: how far each can go, down and up, before the profile has fallen by `drop`.

    The root of the fall is nearly straight in the weight, so Newton's method on it, kept in a bracket, is quick.
    """
    data_set, weight = (np.repeat(x, 2) for x in np.nonzero(which))
    edge = np.resize([LOW, HIGH], len(weight))
    fixed, problems = np.arange(best.weights.shape[1]) == weight[:, None], np.arange(len(weight))
    top, nearest = best.log_likelihood[data_set], best.weights[data_set]
    drops = drop + 1e-13 * np.abs(top)
    inside, outside, reached = nearest[fixed], edge.copy(), np.zeros(len(weight), bool)
    scale = likelihood(best.weights, best.generative, np.arange(likelihood.size)).scale[data_set, weight]
    reach = np.minimum(np.sqrt(2 * max(drop, 1e-3) / np.maximum(scale, 1e-20)), np.abs(edge - inside) / 2)
    guess, live = inside + np.sign(edge - inside) * reach, problems[np.abs(edge - inside) > 1e-12]
    answer = edge.copy()

    def by_newton(start: np.ndarray, fixed: np.ndarray, data_sets: np.ndarray) -> tuple[np.ndarray, ...]:
        # Start a little off the box's faces, where a weight can hide the slopes of others.
        start = np.where(fixed, start, start.clip(1e-6, 1 - 1e-6))
        objective = objective_of(likelihood, best.generative[data_sets], data_sets)
        found = maximise(objective, start, fixed, tolerance=min(1e-8, drop / 100))
        return found.weights, *found.at[:2]

    for iteration in range(120):
        if not len(live):
            return snap(answer.reshape(-1, 2))
        start = np.where(fixed[live], guess[live, None], nearest[live])
        weights, values, gradients = (climb or by_newton)(start, fixed[live], data_set[live])
        root, goal = np.sqrt(2 * np.maximum(top[live] - values, 0)), np.sqrt(2 * drops[live])
        here, within = guess[live], root < goal
        nearest[live[within]], inside[live[within]] = weights[within], here[within]
        outside[live[~within]], reached[live[~within]] = here[~within], True
        with np.errstate(divide="ignore", invalid="ignore"):
            newton = here + (root - goal) * root / gradients[fixed[live]]
        # At an end of the box the slope can be so steep that Newton's steps creep: halve the bracket now and then.
        trusted = ((newton - inside[live]) * (outside[live] - newton) > 0) & (here != edge[live])
        trusted &= iteration < 6 or iteration % 2 == 0
        guess[live] = np.where(trusted, newton, np.where(reached[live], (inside[live] + outside[live]) / 2, edge[live]))
        answer[live] = np.where(trusted, newton, here)
        width = np.abs(outside[live] - inside[live])
        settled = (np.abs(root - goal) < (1e-2 if climb else 1e-4) * goal) | (
            width < (1e-6 if drop == FLAT else 1e-10) * np.maximum(here, 1e-6)
        )
        live = live[~(settled | (within & (here == edge[live])))]
    raise ConvergenceError("a profile-likelihood interval did not converge")
