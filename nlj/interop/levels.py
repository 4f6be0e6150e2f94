"""The completeness theorem's circuit, for a table whose causes may have more than two states.

Each cause has a baseline state, and each of its other states is a level that turns features on. A row's own feature is
the conjunction of its levels. In order of size, each row's gate takes it from the chain so far to its target.
"""

from typing import NamedTuple

import numpy as np

from nlj.kernels.gates import Affine, Chance, gate_map

Baselines = tuple[int, ...]


class LevelChain(NamedTuple):
    """A chain of gates, in order."""

    baselines: Baselines
    rows: np.ndarray
    """`[gate, cause]`: the states of the row whose feature it reads."""
    weights: np.ndarray
    generative: np.ndarray
    error: float


def represent_levels(target: np.ndarray, choices: list[range], tolerance: float) -> LevelChain:
    """A short chain whose table is `target`. Each cause's baseline is one of its `choices`, by preference the first.

    The search starts from the first choices and from the lowest and highest rows, and changes one baseline at a time.
    """
    preferred = tuple(own[0] for own in choices)

    def cost(baselines: Baselines) -> tuple[int, int, Baselines]:
        changed = sum(a != b for a, b in zip(baselines, preferred, strict=True))
        return len(_solve(target, baselines, tolerance).weights), changed, baselines

    def nearest_allowed(place: np.intp) -> Baselines:
        row = map(int, np.unravel_index(place, target.shape))
        return tuple(state if state in own else own[0] for state, own in zip(row, choices, strict=True))

    def neighbours(baselines: Baselines) -> set[Baselines]:
        return {(*baselines[:axis], state, *baselines[axis + 1 :]) for axis, own in enumerate(choices) for state in own}

    best = min(map(cost, {preferred, nearest_allowed(target.argmin()), nearest_allowed(target.argmax())}))
    while (better := min(map(cost, neighbours(best[-1])))) < best:
        best = better
    return _solve(target, best[-1], tolerance)


def _solve(table: np.ndarray, baselines: Baselines, tolerance: float) -> LevelChain:
    # With its baseline first, a cause's levels are a slice of its axis.
    orders = [np.r_[first, 0:first, first + 1 : size] for first, size in zip(baselines, table.shape, strict=True)]
    target = table[np.ix_(*orders)]
    causes_on = np.zeros(target.shape, np.int64)  # as a set, with the first cause in the highest bit
    for states in np.ix_(*map(range, target.shape)):
        causes_on = 2 * causes_on + (states > 0)
    sizes = np.bitwise_count(causes_on)

    p, weights, generative = np.zeros(target.shape), np.zeros(target.shape), np.zeros(target.shape, bool)
    for size in range(target.ndim + 1):
        gap = target - p
        has_gate = (sizes == size) & (np.abs(gap) > tolerance)
        if has_gate.any():
            added = np.divide(np.abs(gap), np.where(gap > 0, 1 - p, p), out=np.zeros_like(p), where=has_gate)
            p = _in_every_row(gate_map(gap > 0, Chance(added, 1 - added)))(Chance(p, None)).p.clip(0, 1)
            weights += added
            generative |= has_gate & (gap > 0)

    gates = np.nonzero(weights)
    in_order = np.lexsort((-causes_on[gates], sizes[gates]))  # the paper's order: AB, AC, BC
    rows = np.column_stack([order[states] for order, states in zip(orders, gates, strict=True)])
    error = float(np.abs(p - target).max())
    return LevelChain(baselines, rows[in_order], weights[gates][in_order], generative[gates][in_order], error)


def _in_every_row(own: Affine) -> Affine:
    """From each row's own gate, to all the gates that the row turns on, composed in the paper's order."""
    for axis in reversed(range(own.keep.ndim)):
        keep, decided = np.moveaxis(own.keep, axis, 0), np.moveaxis(own.decided.p, axis, 0)
        at_levels, at_baseline = Affine(keep[1:], Chance(decided[1:], None)), Affine(keep[0], Chance(decided[0], None))
        keep[1:], (decided[1:], _) = at_levels.then(at_baseline)
    return Affine(own.keep, Chance(own.decided.p, None))
