"""A circuit's table over all 2^N states, written straight into one NumPy array."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nlj.devices import host_memory
from nlj.errors import TooLargeError
from nlj.kernels.backend import block_entries, on_device
from nlj.kernels.chains import over_subsets_in_place
from nlj.kernels.gates import Affine, Chance, Gate, gate_map
from nlj.model import routes
from nlj.model.circuits import Circuit
from nlj.model.lowering import features_in_states, in_rows
from nlj.model.structure import Structure

MAX_CAUSES = 32
MAX_WORK = 2**37
"""States × passes over them."""
_CACHED = 2**15
"""Entries of a block that stays in a core's cache."""


def check_fits(causes: int, copies: int) -> None:
    memory = host_memory()
    if causes > MAX_CAUSES or 8 * 2**causes * copies > 0.8 * memory:
        size = f"{2 ** (causes - 27):,.0f} GiB" if causes < 60 else f"2^{causes + 3} bytes"
        over = f", {copies} times over while it is made" * (copies > 1)
        raise TooLargeError(
            f"the table of {causes} causes has 2^{causes} entries and takes {size}{over}. "
            f"The limit is {MAX_CAUSES} causes, and four fifths of this machine's {memory / 2**30:.0f} GiB. "
            "Predictions need no table"
        )


def table(circuit: Circuit) -> np.ndarray:
    """P(effect) in every state: one axis for each of `circuit.causes`, with index 1 for present."""
    structure, size = circuit.structure, len(circuit.structure.inputs)
    if circuit.alternatives is not None:
        check_fits(size, 2 * len(circuit.alternatives))
        return np.where(circuit.left_open(table), np.nan, table(Circuit(structure, circuit.weights)))
    check_fits(size, 1)
    weights, route = np.asarray(circuit.weights, float), routes.choose(structure)
    if isinstance(route, routes.Product):
        return (
            _from_halves(*route.halves(weights, np, with_q=False))
            .reshape((2,) * size)
            .transpose(np.argsort(route.axes))
        )
    passes = structure.size * 2 ** len(structure.repeated) if route is None else len(route.bounds) * size
    if passes * 2**size > MAX_WORK:
        raise TooLargeError(f"this circuit's table needs {passes * 2.0**size:.1e} steps; the limit is {MAX_WORK:.1e}")
    if route is None:
        return _state_by_state(structure, weights).reshape((2,) * size)
    check_fits(size, 3)
    chain = GrowingChain(size)
    for start, stop in zip(route.bounds[:-1], route.bounds[1:], strict=True):
        features = slice(start, stop) if route.order is None else route.order[start:stop]
        chain.extend(route.masks[start:stop], weights[features], structure.gate[features] == Gate.OR, route.descending)
    return route.arrange(chain.p[:, 0], size, np)


def _from_halves(first: Affine, second: Affine) -> np.ndarray:
    """keep·p + decided as a matrix product of rank 2, a block at a time: each page of the result is touched once."""
    left, right = (
        np.column_stack([first.decided.p, np.ones_like(first.keep)]),
        np.stack([second.keep, second.decided.p]),
    )
    result = np.empty((len(left), right.shape[1]))
    rows = max(4, _CACHED // right.shape[1])
    for start in range(0, len(left), rows):
        np.matmul(left[start : start + rows], right, out=result[start : start + rows])
    return result


class GrowingChain:
    """The tables `p[state, chain]` of one or more chains, to which gates are added a run at a time."""

    def __init__(self, causes: int, chains: int = 1) -> None:
        self.p = np.zeros((2**causes, chains))
        self._maps = Affine(np.empty_like(self.p), Chance(np.empty_like(self.p), None))
        self._square = (2 ** (causes // 2), 2 ** (causes - causes // 2), chains)

    def extend(self, masks: np.ndarray, weights: np.ndarray, generative: np.ndarray, descending: bool) -> None:
        """Add gates `[gate]` or `[gate, chain]`, whose features `masks` are in descending or ascending order."""
        keep, (decided, _) = self._maps
        keep.fill(1)
        decided.fill(0)
        for start in range(0, len(masks), _CACHED):
            part = slice(start, start + _CACHED)
            w, sign = (x[part].reshape(len(masks[part]), -1) for x in (weights, generative))
            keep[masks[part]], (decided[masks[part]], _) = gate_map(sign, Chance(w, 1 - w))
        # The low bits, then the high ones, each in blocks that stay in cache through all their passes.
        keep, decided, p = (x.reshape(self._square) for x in (keep, decided, self.p))
        rows, columns, chains = self._square
        with_gates = np.flatnonzero(np.bincount(masks // np.uint32(columns), minlength=1))
        for start in range(0, len(with_gates), width := max(1, _CACHED // (columns * chains))):
            chosen = with_gates[start : start + width]
            block = [x[chosen].swapaxes(0, 1).copy() for x in (keep, decided)]
            over_subsets_in_place(block[0], block[1], descending)
            keep[chosen], decided[chosen] = (x.swapaxes(0, 1) for x in block)
        # Fewer low bits than any gate has leave a state as it is.
        fewest = np.bitwise_count(masks % np.uint32(columns)).min()
        for start in range(0, columns, width := max(1, _CACHED // (rows * chains))):
            if min(start + width - 1, columns - 1).bit_count() >= fewest or width.bit_count() > 1:
                where = np.s_[:, start : start + width]
                block = [x[where].copy() for x in (keep, decided)]
                over_subsets_in_place(block[0], block[1], descending)
                p[where] = Affine(block[0], Chance(block[1], None))(Chance(p[where], None)).p


def _state_by_state(structure: Structure, weights: np.ndarray) -> np.ndarray:
    result = np.empty(2 ** len(structure.inputs))
    rows = min(len(result), 1 << max(0, (block_entries() // (1 + len(structure.gate))).bit_length() - 1))
    with on_device():
        for start in range(0, len(result), rows):
            result[start : start + rows] = _block(structure, rows, weights, start)
    return result


@partial(jax.jit, static_argnums=(0, 1))
def _block(structure: Structure, rows: int, weights: Array, start: Any) -> Array:
    return in_rows(structure, weights, features_in_states(structure, start + jnp.arange(rows))).p
