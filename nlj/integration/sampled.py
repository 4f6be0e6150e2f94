"""What the two samplers share: one data set laid out for the likelihood of many draws."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from nlj.data.cells import Cells
from nlj.kernels.blocks import block_entries, bucket
from nlj.kernels.gates import Gate, renumber
from nlj.kernels.particles import Blocks, Runs
from nlj.model.wiring import NO_FEATURE, Wiring

DRAWS = 512
"""Evaluated at once."""


class Target(NamedTuple):
    runs: Runs
    blocks: Blocks
    order: np.ndarray
    """The weights, as the runs have them."""
    work: float
    """Of one draw, in evaluations of a likelihood factor."""


def target_of(wiring: Wiring, cells: Cells, draws: int = DRAWS) -> Target:
    uses = Counter(wiring.feature)
    members: list[list[int]] = []
    run_of: dict[int, int] = {}
    nodes: list[tuple[int, Gate, int]] = []
    renumbered, open_run = {-1: -1}, None
    for node, (parent, gate, feature) in enumerate(zip(wiring.parent, wiring.gate, wiring.feature, strict=True)):
        merges = feature != NO_FEATURE and uses[feature] == 1 and gate in (Gate.OR, Gate.AND_NOT)
        if merges and open_run == (parent, gate):
            members[-1].append(feature)
            continue
        if feature != NO_FEATURE and feature not in run_of:
            run_of[feature] = len(members)
            members.append([feature])
        renumbered[node], open_run = len(nodes), (parent, gate) if merges else None
        nodes.append((renumbered[parent], gate, run_of.get(feature, NO_FEATURE)))
    merged = Wiring(((),) * len(members), *zip(*nodes, strict=True))
    coins = [len(members) + node for node, gate in enumerate(merged.gate) if gate == Gate.EITHER]
    number = {state: place for place, state in enumerate([*range(len(members)), *coins])}
    whole = merged.expression(np.ones(len(members), bool))
    expression = renumber(() if whole is None else whole, number.__getitem__)
    order, repeated = np.concatenate(members), sum(uses[feature] > 1 for feature in run_of)
    runs = Runs(expression, tuple(np.cumsum([0, *map(len, members)]).tolist()))
    return _laid_out(runs, cells.on[:, order].view(np.int8), cells, order, len(nodes) * 2**repeated, draws)


def linear_target(cells: Cells, generative: np.ndarray) -> Target:
    signed = cells.on * np.where(generative, 1, -1).astype(np.int8)
    return _laid_out(Runs(None, ()), signed, cells, np.arange(len(generative)), 1, DRAWS)


def _laid_out(runs: Runs, on: np.ndarray, cells: Cells, order: np.ndarray, states: int, draws: int) -> Target:
    width = min(bucket(len(on), 4), block_entries() // 16 // draws)
    count = bucket(-(-len(on) // width), 8)
    on, events, misses = (
        np.pad(x, ((0, count * width - len(x)), (0, 0))).reshape(count, width, -1)
        for x in (on, cells.events, cells.trials - cells.events)
    )
    blocks = Blocks(on.swapaxes(1, 2).copy(), events[..., 0], misses[..., 0])
    return Target(runs, blocks, order, count * width * (1 + states / 2 + len(order) / 40) + 8 * len(order))
