"""Twin networks (Balke & Pearl 1994): the actual world and a counterfactual one, which share their coins.

Only what lies between the changed variables and those asked has a twin. A narrow node's coins are summed out at once,
into the table of its twin given itself and both sets of parents. A wide node's coins become variables.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from nlj.elimination.primitives import Builder, Primitives, is_tabled
from nlj.likelihood.circuits import Weights
from nlj.likelihood.gates import Chance, Expression, Gate, Link, evaluate
from nlj.model.graph import Graph
from nlj.model.lowering import whole_expression
from nlj.model.parent_rows import ColumnRows, Rows
from nlj.model.structure import Structure
from nlj.util.blocks import split

_NARROW_NOISY_OR = 16
"""A noisy-OR whose table has up to so many rows is narrow."""
_MOST_ENTRIES, _MOST_LISTED_ENTRIES, _FEW_TWIN_ROWS = 2**18, 2**24, 4
"""A twin's table has an axis for each parent and each parent's twin. It has so many entries, or more if the circuits
have a term for each row, unless the twins have few joint states."""
_BLOCK = 2**13
"""States that are evaluated at once."""
_PAIRS = np.arange(4)
"""The truths of one thing in both worlds, as 2·actual + counterfactual."""


class Twins(NamedTuple):
    net: Primitives
    twin: np.ndarray
    """`[variable]`: its counterfactual self, which may be itself."""


@lru_cache(maxsize=16)
def twins_of(graph: Graph, changed: tuple[int, ...], asked: tuple[int, ...]) -> Twins:
    """Until the twin of a `changed` variable is set, the two worlds agree."""
    builder = Builder(graph)
    twinned = graph.downstream(changed) & graph.with_siblings([*asked, *graph.ancestors(asked)])
    twin = np.arange(len(graph.indicators))
    for variable in sorted(twinned):
        twin[variable] = builder.new_variable()
        builder.copied[int(twin[variable])] = variable
    for node in graph.order:
        if node not in twinned:
            builder.add_node(node)
        elif node == graph.siblings(node)[0]:
            _add_in_both_worlds(builder, ColumnRows(graph, node), twin, twinned)
    return Twins(builder.built(), twin)


def _add_in_both_worlds(builder: Builder, rows: ColumnRows, twin: np.ndarray, twinned: set[int]) -> None:
    graph, nodes = builder.graph, rows.nodes
    twins, states = twin[list(nodes)].tolist(), graph.count_states(nodes[0])
    differing = [axis for axis, parent in enumerate(rows.parents) if parent in twinned]
    if not differing:
        builder.add_node(nodes[0])
        builder.add_table(twins, nodes[:1], lambda _: np.eye(states))
        return
    twin_rows = math.prod(rows.shape[axis] for axis in differing)
    is_narrow = is_tabled(rows) or (graph.nodes[nodes[0]].size and rows.size <= _NARROW_NOISY_OR)
    is_small = rows.size * twin_rows * states**2 <= (_MOST_LISTED_ENTRIES if rows.is_listed else _MOST_ENTRIES)
    if is_narrow and (is_small or twin_rows <= _FEW_TWIN_ROWS):
        builder.add_table(nodes, rows.parents, rows.table)
        axes = (*rows.parents, *(int(twin[rows.parents[axis]]) for axis in differing), nodes[0])
        builder.add_table(twins, axes, partial(_twin_table, rows, differing))
    else:
        builder.add_circuits(nodes, nodes, [graph.parents[node] for node in nodes], twinned)
        builder.add_circuits(nodes, twins, [twin[list(graph.parents[node])].tolist() for node in nodes], twinned)


def _twin_table(rows: ColumnRows, differing: Sequence[int], weights: Weights) -> np.ndarray:
    """P(twin | parents, the differing parents' twins, the column itself)."""
    graph = rows.graph
    shape = (*rows.shape, *(rows.shape[axis] for axis in differing))
    states = np.indices(shape).reshape(len(shape), -1)
    actual, other = states[: len(rows.shape)], states[: len(rows.shape)].copy()
    other[differing] = states[len(rows.shape) :]
    both = np.stack([np.ravel_multi_index(tuple(own), rows.shape) for own in (actual, other)])

    size = graph.count_states(rows.nodes[0])
    joint = np.ones((both.shape[1], size, size))
    for level, node in enumerate(rows.nodes[: size - 1]):
        fires = _in_pairs_of_rows(graph.nodes[node], rows.of(node), weights.p[graph.features_of(node)], both)
        # In a later state this formula did not fire, in its own it did, and in an earlier one either will do.
        allows = np.c_[np.arange(size) != level, np.arange(size) <= level] * 1.0
        joint *= allows @ fires.T.reshape(-1, 2, 2) @ allows.T
    if len(rows.nodes) == 1:
        joint = joint[:, ::-1, ::-1]
    of_actual = joint.sum(-1, keepdims=True)
    # Where the actual state is impossible any row will do.
    return np.divide(joint, of_actual, np.full(joint.shape, 1 / size), where=of_actual > 0).reshape(*shape, size, size)


def _in_pairs_of_rows(structure: Structure, rows: Rows, weights: np.ndarray, both: np.ndarray) -> np.ndarray:
    """`[pair, row]`: the chances of a circuit's truths in two worlds, which are in the rows `both[world, row]`."""
    if rows.are_terms_of(structure):  # one row has one coin, and two rows have independent ones
        actual, other = (np.stack([1 - own, own]) for own in weights[both])
        return (actual[:, None] * np.where(both[0] == both[1], np.eye(2)[..., None], other[None])).reshape(
            len(_PAIRS), -1
        )
    repeated, on, expression = structure.repeated, rows.features_on(structure), whole_expression(structure)
    joint = np.zeros((len(_PAIRS), both.shape[1]))
    for tosses in product((0.0, 1.0), repeat=len(repeated)):  # given the coins that are read twice, none are shared
        coins = weights.copy()
        coins[repeated] = tosses
        chance = np.where(tosses, weights[repeated], 1 - weights[repeated]).prod()
        joint += chance * np.hstack([_joint(expression, coins, on, block) for block in split(both, _BLOCK, axis=1)])
    return joint


def _joint(expression: Expression, coins: np.ndarray, on: np.ndarray, states: np.ndarray) -> np.ndarray:
    """`[pair, row]`: the chances of an expression's truths in both worlds, from `on[feature, state]`."""
    never = (_PAIRS == 0)[:, None]
    if isinstance(expression, int):
        actual, other = on[expression, states]
        return coins[expression] * (_PAIRS[:, None] == 2 * actual + other) + (1 - coins[expression]) * never
    chain = np.broadcast_to(never.astype(float), (len(_PAIRS), states.shape[1]))
    for gate, operand, _ in expression:
        both = chain[:, None] * _joint(operand, coins, on, states)[None]
        chain = _in_both_worlds(gate) @ both.reshape(len(_PAIRS) ** 2, -1)
    return chain


@cache
def _in_both_worlds(gate: Gate) -> np.ndarray:
    """`[result, (chain, operand)]`, each a pair of truths: 1 where the gate gives that result."""
    chain, operand = np.indices((2, 2), float)
    truth = evaluate((Link(Gate.OR, 0), Link(gate, 1)), [Chance(chain, 1 - chain), Chance(operand, 1 - operand)])
    gives = np.stack([truth.q, truth.p])
    return np.einsum("xac,ybd->xyabcd", gives, gives).reshape(len(_PAIRS), -1)
