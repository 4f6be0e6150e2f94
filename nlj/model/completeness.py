"""Any table as a circuit: the construction in the proof of Yuille & Lu's completeness theorem."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nlj.errors import InputError
from nlj.kernels.gates import Gate
from nlj.model.circuits import Circuit, cause_names
from nlj.model.structure import Structure, Variable
from nlj.model.tables import GrowingChain, check_fits
from nlj.model.wiring import default_effect

EXACT = 1e-13
_EVERY_CODING = 8
"""Up to this many causes, every coding is tried."""


class _Gates(NamedTuple):
    """The gates of one size of feature, `[feature, table]`. A weight of 0 is no gate."""

    masks: np.ndarray
    weights: np.ndarray
    generative: np.ndarray


def represent(
    probabilities: ArrayLike,
    causes: Sequence[str] | None = None,
    *,
    tolerance: float = EXACT,
    recode: bool = False,
    effect: str | None = None,
) -> Circuit:
    """A chain of conjunctions, in order of size, whose table is `probabilities`. Its `error` is the largest difference.

    >>> represent([[0.1, 0.64], [0.82, 0.928]], ["A", "B"])
    Circuit(effect ~ 1{0.1} + A{0.8} + B{0.6})

    Args:
        probabilities: P(effect), with one axis of length 2 for each cause and index 1 for present.
        causes: the axes' names; by default x1, x2…
        tolerance: a state that is already this close gets no gate, so a larger one gives a shorter circuit.
        recode: also choose, for each cause, whether its presence or its absence (`A[0]`) turns features on, so as to
            need the fewest gates. The table's axes keep their meaning.
    """
    target = _checked(probabilities)
    names = [f"x{i + 1}" for i in range(target.ndim)] if causes is None else cause_names(causes)
    if len(names) != target.ndim:
        raise InputError(f"the table has {target.ndim} axes, but there are {len(names)} causes")
    return represent_variables(
        target, Variable(effect or default_effect(names)), list(map(Variable, names)), tolerance, recode
    )


def represent_variables(
    target: np.ndarray, effect: Variable, inputs: Sequence[Variable], tolerance: float, recode: bool
) -> Circuit:
    if not 0 <= tolerance <= 1:
        raise InputError(f"the tolerance must be from 0 to 1, not {tolerance}")
    size, flat = target.ndim, target.ravel()
    coding = _best_coding(flat, size, tolerance) if recode else 0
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
            check_fits(len(shape), 8)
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


def _solve(targets: np.ndarray, chain: GrowingChain, tolerance: float) -> Iterator[_Gates]:
    """A state's own gate is the last that it turns on, so that gate can take it from the chain so far to its target."""
    sizes = np.bitwise_count(np.arange(len(targets), dtype=np.uint32))
    for size in range(sizes[-1] + 1):
        masks = np.flatnonzero(sizes == size)[::-1].astype(np.uint32)  # the paper's order: AB, AC, BC
        p, target = chain.p[masks].clip(0, 1), targets[masks]
        gap, generative = np.abs(target - p), target > p
        weights = np.divide(gap, np.where(generative, 1 - p, p), out=np.zeros_like(gap), where=gap > tolerance)
        if weights.any():
            chain.extend(masks, weights, generative, descending=True)
        yield _Gates(masks, weights, generative)


def _recoded(flat: np.ndarray, codings: Sequence[int]) -> np.ndarray:
    return flat[np.arange(len(flat))[:, None] ^ np.array(codings)]


def _best_coding(flat: np.ndarray, size: int, tolerance: float) -> int:
    """The causes to flip, as a state. Past `_EVERY_CODING`, flip one cause at a time while that saves a gate."""

    def costs(codings: list[int]) -> Iterator[tuple[int, int, int]]:
        together = max(1, 2**18 >> size)
        for start in range(0, len(codings), together):
            batch = codings[start : start + together]
            solved = _solve(_recoded(flat, batch), GrowingChain(size, len(batch)), tolerance)
            counts = np.sum([np.count_nonzero(gates.weights, axis=0) for gates in solved], axis=0)
            yield from (
                (count, coding.bit_count(), coding) for count, coding in zip(counts.tolist(), batch, strict=True)
            )

    if size <= _EVERY_CODING:
        return min(costs(list(range(2**size))))[2]
    low, high = int(flat.argmin()), int(flat.argmax())
    best = min(costs([0, low, high, low ^ (2**size - 1), high ^ (2**size - 1)]))
    while (better := min(costs([best[2] ^ (1 << bit) for bit in range(size)]))) < best:
        best = better
    return best[2]
