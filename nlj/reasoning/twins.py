"""Twin networks (Balke & Pearl 1994): the actual world and a counterfactual one, which share their coins.

Only what lies between the changed variables and those asked has a twin.
 A narrow node's coins are summed out at once, into the
table of its twin given itself and both sets of parents. A wide node's coins become variables.
"""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from nlj.kernels.gates import Chance, Expression, Gate, Link, evaluate
from nlj.model.graph import Graph
from nlj.model.lowering import features_in_states, whole_expression
from nlj.model.primitives import Builder, Family, Primitives, is_tabled
from nlj.model.structure import Structure

_NARROW_NOISY_OR = 4
"""Parents."""


class Twins(NamedTuple):
    net: Primitives
    twin: np.ndarray
    """`[variable]`: its counterfactual self, which may be itself."""


@lru_cache(maxsize=16)
def twins_of(graph: Graph, changed: tuple[int, ...], asked: tuple[int, ...]) -> Twins:
    """Until the twin of a `changed` variable is set, the two worlds agree."""
    builder, twin = Builder(graph), np.arange(len(graph.variables))
    downstream = graph.downstream(changed) & {*asked, *graph.ancestors(asked)}
    for variable in sorted(downstream):
        twin[variable] = builder.new_variable()
    for node in graph.order:
        structure, parents, own = graph.nodes[node], graph.parents[node], int(twin[node])
        differing = [place for place, parent in enumerate(parents) if parent in downstream and node in downstream]
        is_narrow = is_tabled(structure) or bool(differing and structure.size and len(parents) <= _NARROW_NOISY_OR)
        if is_narrow:
            builder.add_table(node)
        else:
            builder.add_circuit(node, node, parents, differing)
        if differing and is_narrow:
            table = partial(_twin_table, structure, graph.features_of(node), differing)
            builder.families[own] = Family((*parents, *(int(twin[parents[place]]) for place in differing), node), table)
        elif differing:
            builder.add_circuit(node, own, twin[list(parents)].tolist(), differing)
        elif node in downstream:
            builder.families[own] = Family((node,), lambda _: np.eye(2))
    return Twins(builder.built(), twin)


def _twin_table(structure: Structure, features: slice, differing: Sequence[int], weights: np.ndarray) -> np.ndarray:
    """P(twin | parents, the differing parents' twins, the node itself)."""
    causes, own = len(structure.inputs), weights[features]
    actual, rest = np.divmod(np.arange(2 ** (causes + len(differing))), 2 ** len(differing))
    other = actual.copy()
    for bit, place in enumerate(reversed(differing)):
        shift = causes - 1 - place
        other = other & ~(1 << shift) | (rest >> bit & 1) << shift
    on = features_in_states(structure, np.arange(2**causes))

    def state(feature: int, weight: float) -> np.ndarray:
        """`[(actual, counterfactual), row]`: the chances of a hidden state in both worlds."""
        fired = 2 * on[feature, actual] + on[feature, other]
        return weight * (np.arange(4)[:, None] == fired) + (1 - weight) * (np.arange(4)[:, None] == 0)

    def joint(expression: Expression, coins: np.ndarray) -> np.ndarray:
        if isinstance(expression, int):
            return state(expression, coins[expression])
        chain = state(0, 0.0)
        for gate, operand, _ in expression:
            chain = _in_both_worlds(gate) @ (chain[:, None] * joint(operand, coins)[None]).reshape(16, -1)
        return chain

    total, repeated = np.zeros((4, len(actual))), structure.repeated
    for tosses in product(
        (0.0, 1.0), repeat=len(repeated)
    ):  # given those that are read twice, the rest are independent
        coins = own.copy()
        coins[repeated] = tosses
        total += np.where(tosses, own[repeated], 1 - own[repeated]).prod() * joint(whole_expression(structure), coins)
    pairs = total.T.reshape(-1, 2, 2)
    sums = pairs.sum(-1, keepdims=True)
    return np.divide(pairs, sums, np.full(pairs.shape, 0.5), where=sums > 0).reshape(
        (2,) * (causes + len(differing) + 2)
    )


@cache
def _in_both_worlds(gate: Gate) -> np.ndarray:
    """`[result, (chain, operand)]`, each a pair of truths: 1 where the gate gives that result."""
    chain, operand = np.indices((2, 2), float)
    truth = evaluate((Link(Gate.OR, 0), Link(gate, 1)), [Chance(chain, 1 - chain), Chance(operand, 1 - operand)])
    gives = np.stack([truth.q, truth.p])
    return np.einsum("xac,ybd->xyabcd", gives, gives).reshape(4, 16)
