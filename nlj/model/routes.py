"""How a circuit's table over all 2^N states is best found, from its structure alone."""

from functools import lru_cache
from itertools import pairwise
from types import ModuleType
from typing import NamedTuple

import jax
import numpy as np

from nlj.likelihood.chains import fold, part
from nlj.likelihood.gates import Affine, Chance, Gate, gate_map, hidden_state
from nlj.model.structure import Structure
from nlj.util.backend import Number

_PASS = 0.5
"""One pass of the subset transform over a state costs about as much as this many gates evaluated there."""
_IDLE = _NO_CAUSE = -1
_ROW_BITS = 14
"""A row of the outer product is then long enough to write at full speed, and short enough to stay in cache."""


class Product(NamedTuple):
    """A chain whose every gate has one cause, or none, to itself: the outer product of three small tables."""

    features: np.ndarray
    """`[gate, part]`, in an order that leaves the circuit as it is. `_IDLE` gates fill out a part."""
    generative: np.ndarray
    on: np.ndarray
    """`[gate, part, state]`: in the states of that part's causes."""
    sizes: tuple[int, ...]
    """How many of those states each part has."""
    axes: list[int]
    """The causes, in the gates' order."""

    def halves(self, weights: Number, xp: ModuleType, with_q: bool) -> tuple[Affine, Affine]:
        """The first part, and the product of the other two."""
        chosen = xp.concatenate([weights, xp.zeros(1, weights.dtype)])[self.features, None]
        states = hidden_state(self.on.astype(weights.dtype, copy=False), Chance(chosen, 1 - chosen))
        keep, (p, q) = gate_map(self.generative.astype(weights.dtype), states)
        parts = fold(Affine(keep, Chance(p, q if with_q else None)))
        first, second, third = self.sizes
        rest = part(parts, np.s_[1, :second, None]).then(part(parts, np.s_[2, None, :third]))
        return part(parts, np.s_[0, :first]), jax.tree.map(xp.ravel, rest)


class Runs(NamedTuple):
    """A chain in one coding of the causes, cut into runs that are each in binary order: one transform for each."""

    masks: np.ndarray
    """`[gate]`: its causes, as a state."""
    order: np.ndarray | None
    """`[gate]` → feature, if gates that commute were sorted."""
    bounds: np.ndarray
    descending: bool
    reverse: bool
    """Whether the first cause is the lowest bit of the masks."""
    flipped: tuple[int, ...]
    """The causes whose absence turns features on."""

    @property
    def runs(self) -> int:
        return len(self.bounds) - 1

    def arrange(self, table: Number, size: int, xp: ModuleType) -> Number:
        """The transform's flat result, with one axis for each cause."""
        table = table.reshape((2,) * size)
        return xp.flip(table.T if self.reverse else table, self.flipped)


@lru_cache(maxsize=4)
def choose(structure: Structure) -> Product | Runs | None:
    """None if there is nothing better than to evaluate every state. There must be at most 32 causes."""
    size = len(structure.inputs)
    if structure.tree is not None or size < 2:
        return None
    present, absent = (int(np.bitwise_or.reduce(sets[:, 0])) for sets in (structure.present, structure.absent))
    if present & absent:
        return None
    masks = structure.present[:, 0] | structure.absent[:, 0] if absent else structure.present[:, 0]
    flipped = tuple(cause for cause in range(size) if absent >> (size - 1 - cause) & 1)
    if structure.size <= size + 1 and np.bitwise_count(masks).max(initial=0) <= 1:
        return _product(structure, masks, flipped)
    best = _best_runs(structure, masks, flipped)
    return best if best.runs * size * _PASS < structure.size else None


def _stretches(gates: np.ndarray) -> np.ndarray:
    """Numbers the stretches of like gates, within which order does not matter."""
    return np.cumsum(np.diff(gates, prepend=gates[:1]) != 0)


def _product(structure: Structure, masks: np.ndarray, flipped: tuple[int, ...]) -> Product:
    size = len(structure.inputs)
    features, gates, causes = _gate_for_every_cause(structure, masks)
    axes = [cause for cause in causes if cause != _NO_CAUSE]
    row_bits = min(_ROW_BITS, 2 * size // 3)
    first_axes = 0, size - row_bits, size - (row_bits + 1) // 2
    first_gates = [0, *(causes.index(axes[axis]) for axis in first_axes[1:])]
    parts = [range(*bounds) for bounds in pairwise([*first_gates, len(gates)])]
    axis_ranges = list(pairwise([*first_axes, size]))
    sizes = tuple(2 ** (stop - start) for start, stop in axis_ranges)

    shape = max(map(len, parts)), len(parts)
    chosen = np.full(shape, _IDLE, np.int32)
    generative = np.zeros((*shape, 1), bool)
    on = np.ones((*shape, max(sizes)))
    states = np.arange(max(sizes))
    for which, (members, (_, stop)) in enumerate(zip(parts, axis_ranges, strict=True)):
        for place, gate in enumerate(members):
            chosen[place, which] = features[gate]
            generative[place, which] = gates[gate] == Gate.OR
            if causes[gate] != _NO_CAUSE:
                is_present = states >> (stop - 1 - axes.index(causes[gate])) & 1
                on[place, which] = is_present != (causes[gate] in flipped)
    return Product(chosen, generative, on, sizes, axes)


def _gate_for_every_cause(structure: Structure, masks: np.ndarray) -> tuple[list[int], list[int], list[int]]:
    """Each gate's feature, kind and cause, with like gates in the causes' order. Other causes get idle gates."""
    size = len(structure.inputs)
    gated = [size - mask.bit_length() if mask else _NO_CAUSE for mask in masks.tolist()]
    idle = sorted(set(range(size)) - set(gated))
    last_gate = structure.gate[-1] if structure.size else Gate.OR
    features = np.array([*range(structure.size), *[_IDLE] * len(idle)])
    gates = np.array([*structure.gate, *[last_gate] * len(idle)])
    causes = np.array(gated + idle)
    order = np.lexsort((causes, _stretches(gates)))
    return features[order].tolist(), gates[order].tolist(), causes[order].tolist()


def _best_runs(structure: Structure, masks: np.ndarray, flipped: tuple[int, ...]) -> Runs:
    size = len(structure.inputs)

    def cut(masks: np.ndarray, order: np.ndarray | None, reverse: bool) -> Runs:
        rises = masks[1:] > masks[:-1]
        descending = 2 * np.count_nonzero(rises) < len(rises)
        bounds = np.r_[0, np.flatnonzero(rises == descending) + 1, len(masks)]
        return Runs(masks, order, bounds, bool(descending), reverse, flipped)

    in_papers_order = size + 1  # a run for each size of feature
    options = [cut(masks, None, False)]
    if options[0].runs > in_papers_order:
        mirrored = np.zeros_like(masks)
        for bit in range(size):
            mirrored |= (masks >> bit & 1) << (size - 1 - bit)
        options.append(cut(mirrored, None, True))
        if options[1].runs > in_papers_order:
            order = np.lexsort((masks, _stretches(structure.gate)))
            options.append(cut(masks[order], order, False))
    return min(options, key=lambda option: option.runs)
