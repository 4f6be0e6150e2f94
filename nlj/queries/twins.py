"""Twin networks (Balke & Pearl 1994): the actual world and a counterfactual one, which share their coins.

Only what lies between the changed variables and those asked has a twin. A narrow node's coins are summed out at once,
into the table of its twin given itself and both sets of parents. A wide node's coins become variables.
"""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from nlj.likelihood.gates import Chance, Expression, Gate, Link, evaluate
from nlj.model.graph import Graph
from nlj.model.lowering import features_in_states, whole_expression
from nlj.model.structure import Structure
from nlj.queries.primitives import Builder, Family, Primitives, is_tabled

_NARROW_NOISY_OR = 4
"""A noisy-OR with up to so many parents is narrow."""
_MOST_AXES, _FEW_DIFFERING = 16, 2
"""A twin's table has an axis for each parent and each parent's twin: so many, unless few of them are twins."""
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
    twinned = graph.downstream(changed) & {*asked, *graph.ancestors(asked)}
    twin = np.arange(len(graph.indicators))
    for variable in sorted(twinned):
        twin[variable] = builder.new_variable()
    for node in graph.order:
        differing = [place for place, parent in enumerate(graph.parents[node]) if parent in twinned]
        if node in twinned and differing:
            _add_in_both_worlds(builder, node, twin, differing)
            continue
        builder.add_node(node)
        if node in twinned:
            builder.families[int(twin[node])] = Family((node,), lambda _: np.eye(2))
    return Twins(builder.built(), twin)


def _add_in_both_worlds(builder: Builder, node: int, twin: np.ndarray, differing: list[int]) -> None:
    """`differing` has the places, among its parents, of those that have twins."""
    graph = builder.graph
    structure, parents = graph.nodes[node], graph.parents[node]
    twin_parents = twin[list(parents)].tolist()
    is_narrow = is_tabled(structure) or (structure.size and len(parents) <= _NARROW_NOISY_OR)
    if is_narrow and (len(parents) + len(differing) <= _MOST_AXES or len(differing) <= _FEW_DIFFERING):
        builder.add_table(node)
        axes = (*parents, *(twin_parents[place] for place in differing), node)
        table = partial(_twin_table, structure, graph.features_of(node), differing)
        builder.families[int(twin[node])] = Family(axes, table)
    else:
        builder.add_circuit(node, node, parents, differing)
        builder.add_circuit(node, int(twin[node]), twin_parents, differing)


def _twin_table(structure: Structure, features: slice, differing: Sequence[int], weights: np.ndarray) -> np.ndarray:
    """P(twin | parents, the differing parents' twins, the node itself)."""
    causes = len(structure.inputs)
    own = weights[features]
    repeated = structure.repeated
    on = features_in_states(structure, np.arange(2**causes))
    states = _states_in_both_worlds(causes, differing)
    blocks = np.split(states, max(1, states.shape[1] // _BLOCK), axis=1)
    expression = whole_expression(structure)
    joint = np.zeros((len(_PAIRS), states.shape[1]))
    for tosses in product((0.0, 1.0), repeat=len(repeated)):  # given the coins that are read twice, none are shared
        coins = own.copy()
        coins[repeated] = tosses
        chance = np.where(tosses, own[repeated], 1 - own[repeated]).prod()
        joint += chance * np.hstack([_joint(expression, coins, on, block) for block in blocks])
    pairs = joint.T.reshape(-1, 2, 2)
    of_actual = pairs.sum(-1, keepdims=True)
    # Where the actual state is impossible any row will do.
    table = np.divide(pairs, of_actual, np.full(pairs.shape, 0.5), where=of_actual > 0)
    return table.reshape((2,) * (causes + len(differing) + 2))


def _states_in_both_worlds(causes: int, differing: Sequence[int]) -> np.ndarray:
    """`[actual or counterfactual, row]`: the parents' states, where a row is their bits and then their twins'."""
    actual, of_twins = np.divmod(np.arange(2 ** (causes + len(differing))), 2 ** len(differing))
    other = actual.copy()
    for bit, place in enumerate(reversed(differing)):
        shift = causes - 1 - place
        other &= ~(1 << shift)
        other |= ((of_twins >> bit) & 1) << shift
    return np.stack([actual, other])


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
