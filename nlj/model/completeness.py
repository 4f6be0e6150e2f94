"""Any table as a circuit: the construction in the proof of Yuille & Lu's completeness theorem.

Each cause has a baseline state, and each of its other states turns features on. A row's own feature is the conjunction
of those states, and its gate is the last that the row turns on. So in order of size, each row's gate can take it from
the chain so far, p, to its target t: a noisy-OR of weight (t − p)/(1 − p), or a noisy-AND-NOT of weight (p − t)/p.
Binary tables have a quicker way to follow the chain than tables with levels.

Yuille & Lu (2007), The noisy-logical distribution and its application to causal inference, NIPS 20.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nlj.likelihood.gates import Affine, Chance, Gate, gate_map
from nlj.model.circuits import EXACT, Circuit, cause_names
from nlj.model.structure import Structure
from nlj.model.tables import GrowingChain, check_fits
from nlj.model.variables import Indicator
from nlj.model.wiring import default_effect
from nlj.util.blocks import block_length, slices
from nlj.util.errors import InputError

Baselines = tuple[int, ...]

_EVERY_CODING = 8
"""Up to this many causes, every coding is tried."""
_STATES_TOGETHER = 2**18
"""States × codings that are tried at once."""
_WORKING_COPIES = 8
"""The memory that finding a table's gates takes, in tables."""


class _Choice(NamedTuple):
    """Baselines with their cost. The fewest gates are best, and then the fewest changes from those preferred."""

    gates: int
    changes: int
    baselines: Baselines


class _Gates(NamedTuple):
    """The gates of one size of feature, `[feature, table]`. A weight of 0 is no gate."""

    masks: np.ndarray
    weights: np.ndarray
    generative: np.ndarray


class LevelChain(NamedTuple):
    """A chain of gates, in order."""

    baselines: Baselines
    rows: np.ndarray
    """`[gate, cause]`: the states of the row whose feature it reads."""
    weights: np.ndarray
    generative: np.ndarray
    error: float


def represent(
    probabilities: ArrayLike,
    causes: Sequence[str] | None = None,
    *,
    tolerance: float = EXACT,
    recode: bool = False,
    effect: str | None = None,
) -> Circuit:
    """`nlj.represent` of an array."""
    target = _checked(probabilities)
    names = [f"x{i + 1}" for i in range(target.ndim)] if causes is None else cause_names(causes)
    if len(names) != target.ndim:
        raise InputError(f"the table has {target.ndim} axes, but there are {len(names)} causes")
    inputs = list(map(Indicator, names))
    return represent_variables(target, Indicator(effect or default_effect(names)), inputs, tolerance, recode)


def check_tolerance(tolerance: float) -> None:
    if not 0 <= tolerance <= 1:
        raise InputError(f"the tolerance must be from 0 to 1, not {tolerance}")


def represent_variables(
    target: np.ndarray, effect: Indicator, inputs: Sequence[Indicator], tolerance: float, recode: bool
) -> Circuit:
    check_tolerance(tolerance)
    size, flat = target.ndim, target.ravel()
    coding = _best_coding(target, tolerance) if recode else 0
    recoded = _recoded(flat, [coding]) if coding else flat[:, None]
    chain = GrowingChain(size)
    kept = [[x[gates.weights[:, 0] > 0].ravel() for x in gates] for gates in _solve(recoded, chain, tolerance)]
    masks, weights, generative = map(np.concatenate, zip(*kept, strict=True))
    masks, flips = masks[:, None], np.uint32(coding)
    gate = np.where(generative, np.int8(Gate.OR), np.int8(Gate.AND_NOT))
    result = Circuit(Structure(effect, tuple(inputs), masks & ~flips, masks & flips, gate), weights)
    result.error = float(np.abs(chain.p - recoded).max())
    return result


def _checked(probabilities: ArrayLike) -> np.ndarray:
    try:
        shape = np.shape(probabilities)
        if set(shape) <= {2}:
            check_fits(len(shape), _WORKING_COPIES)
            target = np.asarray(probabilities, float)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"the table must be an array of numbers: {error}") from None
    if not set(shape) <= {2}:
        raise InputError(f"the table needs one axis of length 2 for each cause, but its shape is {shape}")
    if (outside := ~((target >= -EXACT) & (target <= 1 + EXACT))).any():
        state = np.unravel_index(outside.argmax(), shape)
        raise InputError(f"the table has {target[state]} at {tuple(map(int, state))}, which is not a probability")
    return target.clip(0, 1)


def _gates_towards(target: np.ndarray, p: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """The weight that takes each chance to its target, or 0 if it is there; and whether that gate is generative."""
    gap, generative = np.abs(target - p), target > p
    room = np.where(generative, 1 - p, p)
    return np.divide(gap, room, out=np.zeros_like(gap), where=gap > tolerance), generative


def _best_baselines(
    target: np.ndarray, choices: list[range], count_gates: Callable[[list[Baselines]], Sequence[int]], tries_all: bool
) -> Baselines:
    """Each cause's baseline among its `choices`, by preference the first, for the fewest gates.

    Unless it `tries_all`, the search starts from the first choices, the lowest and highest rows and their opposites,
    and changes one baseline at a time.
    """
    preferred = tuple(own[0] for own in choices)

    def best_of(options: set[Baselines]) -> _Choice:
        listed = list(options)
        changed = [sum(a != b for a, b in zip(option, preferred, strict=True)) for option in listed]
        return min(map(_Choice, count_gates(listed), changed, listed))

    def nearest_allowed(place: int) -> Baselines:
        row = map(int, np.unravel_index(place, target.shape))
        return tuple(state if state in own else own[0] for state, own in zip(row, choices, strict=True))

    def neighbours(baselines: Baselines) -> set[Baselines]:
        return {(*baselines[:axis], state, *baselines[axis + 1 :]) for axis, own in enumerate(choices) for state in own}

    if tries_all:
        return best_of(set(product(*choices))).baselines
    ends = int(target.argmin()), int(target.argmax())
    best = best_of({preferred, *(nearest_allowed(place) for end in ends for place in (end, target.size - 1 - end))})
    while (options := neighbours(best.baselines) - {best.baselines}) and (better := best_of(options)) < best:
        best = better
    return best.baselines


def _solve(targets: np.ndarray, chain: GrowingChain, tolerance: float) -> Iterator[_Gates]:
    """The gates that give binary `targets[state, table]`."""
    sizes = np.bitwise_count(np.arange(len(targets), dtype=np.uint32))
    for size in range(sizes[-1] + 1):
        masks = np.flatnonzero(sizes == size)[::-1].astype(np.uint32)  # the paper's order: AB, AC, BC
        weights, generative = _gates_towards(targets[masks], chain.p[masks].clip(0, 1), tolerance)
        if weights.any():
            chain.extend(masks, weights, generative, descending=True)
        yield _Gates(masks, weights, generative)


def _recoded(flat: np.ndarray, codings: Sequence[int]) -> np.ndarray:
    return flat[np.arange(len(flat))[:, None] ^ np.array(codings)]


def _best_coding(target: np.ndarray, tolerance: float) -> int:
    """The binary causes to flip, as a state."""

    def coding(baselines: Baselines) -> int:
        return sum(flipped << bit for bit, flipped in enumerate(reversed(baselines)))

    def count_gates(options: list[Baselines]) -> list[int]:
        counts = []
        for some in slices(len(options), block_length(target.size, _STATES_TOGETHER)):
            batch = list(map(coding, options[some]))
            solved = _solve(_recoded(target.ravel(), batch), GrowingChain(target.ndim, len(batch)), tolerance)
            counts += np.sum([np.count_nonzero(gates.weights, axis=0) for gates in solved], axis=0).tolist()
        return counts

    return coding(_best_baselines(target, [range(2)] * target.ndim, count_gates, target.ndim <= _EVERY_CODING))


def represent_levels(target: np.ndarray, choices: list[range], tolerance: float) -> LevelChain:
    """A short chain for a table whose causes may have more than two states, each with `choices` of a baseline."""

    def count_gates(options: list[Baselines]) -> list[int]:
        return [len(_solve_levels(target, baselines, tolerance).weights) for baselines in options]

    return _solve_levels(target, _best_baselines(target, choices, count_gates, tries_all=False), tolerance)


def _solve_levels(table: np.ndarray, baselines: Baselines, tolerance: float) -> LevelChain:
    # With its baseline first, a cause's levels are a slice of its axis.
    orders = [np.r_[first, 0:first, first + 1 : size] for first, size in zip(baselines, table.shape, strict=True)]
    target = table[np.ix_(*orders)]
    causes_on = np.zeros(target.shape, np.int64)  # as a set, with the first cause in the highest bit
    for states in np.ix_(*map(range, target.shape)):
        causes_on = 2 * causes_on + (states > 0)
    sizes = np.bitwise_count(causes_on)

    p = np.zeros(target.shape)
    weights = np.zeros(target.shape)
    generative = np.zeros(target.shape, bool)
    for size in range(target.ndim + 1):
        added, signs = _gates_towards(np.where(sizes == size, target, p), p, tolerance)
        if added.any():
            p = _in_every_row(gate_map(signs, Chance(added, 1 - added)))(Chance(p, None)).p.clip(0, 1)
            weights += added
            generative |= signs

    gates = np.nonzero(weights)
    in_order = np.lexsort((-causes_on[gates], sizes[gates]))  # the paper's order: AB, AC, BC
    rows = np.column_stack([order[states] for order, states in zip(orders, gates, strict=True)])
    error = float(np.abs(p - target).max())
    return LevelChain(baselines, rows[in_order], weights[gates][in_order], generative[gates][in_order], error)


def _in_every_row(own: Affine) -> Affine:
    """From each row's own gate, to all the gates that the row turns on, composed in the paper's order."""
    for axis in reversed(range(own.keep.ndim)):
        keep, decided = np.moveaxis(own.keep, axis, 0), np.moveaxis(own.decided.p, axis, 0)
        at_levels = Affine(keep[1:], Chance(decided[1:], None))
        at_baseline = Affine(keep[0], Chance(decided[0], None))
        keep[1:], (decided[1:], _) = at_levels.then(at_baseline)
    return Affine(own.keep, Chance(own.decided.p, None))
