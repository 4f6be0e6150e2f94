"""A circuit's table over all 2^N states, written straight into one NumPy array."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nlj.likelihood.chains import over_subsets_in_place
from nlj.likelihood.gates import Affine, Chance, Gate, gate_map
from nlj.model import routes
from nlj.model.circuits import Circuit
from nlj.model.dense import block_rows
from nlj.model.lowering import features_in_states
from nlj.model.rowwise import in_rows
from nlj.model.structure import Structure
from nlj.util.backend import on_device
from nlj.util.blocks import block_length, slices
from nlj.util.devices import host_memory
from nlj.util.errors import TooLargeError
from nlj.util.limits import MAX_TABLE_CAUSES, MAX_TABLE_WORK

_CACHED = 2**15
"""Entries of a block that stays in a core's cache."""
_FEWEST_ROWS = 4
"""A block of a matrix product has at least so many rows."""
_SHARE_OF_MEMORY = 0.8
_BYTES = np.dtype(float).itemsize
_GIB = 2**30
_MOST_CAUSES_IN_GIB = 60
"""A larger table's size is given as a power of two."""
_CHAIN_COPIES = 3
"""The tables that a `GrowingChain` holds."""


def check_fits(causes: int, copies: int) -> None:
    """Refuse a table, of which so many copies are held at once, if it is past the limit."""
    memory = host_memory()
    table_bytes = _BYTES * 2**causes
    if causes > MAX_TABLE_CAUSES or table_bytes * copies > _SHARE_OF_MEMORY * memory:
        is_vast = causes >= _MOST_CAUSES_IN_GIB
        size = f"2^{table_bytes.bit_length() - 1} bytes" if is_vast else f"{table_bytes / _GIB:,.0f} GiB"
        over = f", {copies} times over while it is made" if copies > 1 else ""
        raise TooLargeError(
            f"the table of {causes} causes has 2^{causes} entries and takes {size}{over}. "
            f"The limit is {MAX_TABLE_CAUSES} causes, and four fifths of this machine's {memory / _GIB:.0f} GiB. "
            "Predictions need no table"
        )


def table(circuit: Circuit) -> np.ndarray:
    """P(effect) in every state: one axis for each of `circuit.causes`, with index 1 for present."""
    structure = circuit.structure
    size = len(circuit.structure.inputs)
    if circuit.alternatives is not None:
        check_fits(size, 2 * len(circuit.alternatives))
        return np.where(circuit.left_open(table), np.nan, table(Circuit(structure, circuit.weights)))
    check_fits(size, 1)
    weights = np.asarray(circuit.weights, float)
    route = routes.choose(structure)
    if isinstance(route, routes.Product):
        in_gate_order = _from_halves(*route.halves(weights, np, with_q=False)).reshape((2,) * size)
        return in_gate_order.transpose(np.argsort(route.axes))
    passes = structure.size * 2 ** len(structure.repeated) if route is None else len(route.bounds) * size
    if passes * 2**size > MAX_TABLE_WORK:
        raise TooLargeError(
            f"this circuit's table needs {passes * 2.0**size:.1e} steps; the limit is {MAX_TABLE_WORK:.1e}"
        )
    if route is None:
        return _state_by_state(structure, weights).reshape((2,) * size)
    check_fits(size, _CHAIN_COPIES)
    chain = GrowingChain(size)
    for start, stop in zip(route.bounds[:-1], route.bounds[1:], strict=True):
        features = slice(start, stop) if route.order is None else route.order[start:stop]
        chain.extend(route.masks[start:stop], weights[features], structure.gate[features] == Gate.OR, route.descending)
    return route.arrange(chain.p[:, 0], size, np)


def _from_halves(first: Affine, second: Affine) -> np.ndarray:
    """keep·p + decided as a matrix product of rank 2, a block at a time: each page of the result is touched once."""
    left = np.column_stack([first.decided.p, np.ones_like(first.keep)])
    right = np.stack([second.keep, second.decided.p])
    result = np.empty((len(left), right.shape[1]))
    for rows in slices(len(left), block_length(right.shape[1], _CACHED, _FEWEST_ROWS)):
        np.matmul(left[rows], right, out=result[rows])
    return result


class GrowingChain:
    """The tables `p[state, chain]` of one or more chains, to which gates are added a run at a time.

    A gate is the map p → keep·p + decided. A state turns on the gates at its subsets, so their composition is a zeta
    transform over the subset lattice (Yates's algorithm): N passes over the 2^N states. The states are held as a
    square, and the passes over its rows' bits and its columns' are each made in blocks that stay in cache.
    """

    def __init__(self, causes: int, chains: int = 1) -> None:
        self.p = np.zeros((2**causes, chains))
        self._maps = Affine(np.empty_like(self.p), Chance(np.empty_like(self.p), None))
        self._square = (2 ** (causes // 2), 2 ** (causes - causes // 2), chains)

    def extend(self, masks: np.ndarray, weights: np.ndarray, generative: np.ndarray, descending: bool) -> None:
        """Add gates `[gate]` or `[gate, chain]`, whose features `masks` are in descending or ascending order."""
        keep, (decided, _) = self._maps
        keep.fill(1)
        decided.fill(0)
        for part in slices(len(masks), _CACHED):
            w, sign = (x[part].reshape(len(masks[part]), -1) for x in (weights, generative))
            keep[masks[part]], (decided[masks[part]], _) = gate_map(sign, Chance(w, 1 - w))
        self._compose_low_bits(masks, descending)
        self._compose_high_bits_and_apply(masks, descending)

    def _compose_low_bits(self, masks: np.ndarray, descending: bool) -> None:
        """Compose the gates within each row that has one."""
        keep, decided = (x.reshape(self._square) for x in (self._maps.keep, self._maps.decided.p))
        _, columns, chains = self._square
        with_gates = np.flatnonzero(np.bincount(masks // np.uint32(columns), minlength=1))
        for some in slices(len(with_gates), block_length(columns * chains, _CACHED)):
            chosen = with_gates[some]
            block = [x[chosen].swapaxes(0, 1).copy() for x in (keep, decided)]
            over_subsets_in_place(block[0], block[1], descending)
            keep[chosen], decided[chosen] = (x.swapaxes(0, 1) for x in block)

    def _compose_high_bits_and_apply(self, masks: np.ndarray, descending: bool) -> None:
        keep, decided, p = (x.reshape(self._square) for x in (self._maps.keep, self._maps.decided.p, self.p))
        rows, columns, chains = self._square
        fewest_bits = np.bitwise_count(masks % np.uint32(columns)).min()
        width = block_length(rows * chains, _CACHED)
        for some in slices(columns, width):
            # Fewer low bits than any gate has leave a state as it is. In an aligned block, the last has the most.
            last = some.stop - 1
            if width.bit_count() == 1 and last.bit_count() < fewest_bits:
                continue
            where = np.s_[:, some]
            block = [x[where].copy() for x in (keep, decided)]
            over_subsets_in_place(block[0], block[1], descending)
            p[where] = Affine(block[0], Chance(block[1], None))(Chance(p[where], None)).p


def _state_by_state(structure: Structure, weights: np.ndarray) -> np.ndarray:
    result = np.empty(2 ** len(structure.inputs))
    rows = block_rows(len(result), 1 + len(structure.gate))
    with on_device():
        for some in slices(len(result), rows):
            result[some] = _block(structure, rows, weights, some.start)
    return result


@partial(jax.jit, static_argnums=(0, 1))
def _block(structure: Structure, rows: int, weights: Array, start: Any) -> Array:
    return in_rows(structure, weights, features_in_states(structure, start + jnp.arange(rows))).p
