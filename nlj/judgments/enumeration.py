"""A small network's answers, by listing every state that the questions leave open. It needs no compile.

A state's probability is the product of its nodes' chances c, so the slope of its logarithm is Σ (dc/dw) / c. A chance
is linear in each feature's weight w, so dc/dw is exactly c at w = 1 less c at w = 0.
"""

from itertools import product

import numpy as np

from nlj.likelihood.circuits import Weights, chances
from nlj.model.cases import UNKNOWN, Cases
from nlj.model.graph import Graph
from nlj.model.lowering import features_on, layout_of
from nlj.model.ties import FIXED
from nlj.util.backend import Number
from nlj.util.blocks import block_length, split
from nlj.util.distinct import distinct_flags

_MOST_FEATURES = 15
"""The optimiser keeps a weight 1e-20 from 0, so that a product of so many cannot underflow."""
_MOST_ENTRIES = 2**17
"""Cases × their completions."""


def can_list(graph: Graph, cases: Cases) -> bool:
    if len(graph.terms) > _MOST_FEATURES or graph.levels:
        return False
    unknowns = (cases.values[: len(graph.nodes)] == UNKNOWN).sum(0)
    return len(unknowns) * np.exp2(unknowns).sum() <= _MOST_ENTRIES


class Enumeration:
    """A `probabilities.Model`, of cases that hold each question with its target absent, and then with it present."""

    def __init__(self, graph: Graph, cases: Cases) -> None:
        self._graph = graph
        completions, case = _completions(graph, cases)
        state, examples = completions.distinct()
        self._states = completions.select(examples)
        is_in_case = np.zeros((cases.values.shape[1], len(examples)))
        is_in_case[case, state] = 1
        self._absent, self._present = np.split(is_in_case, 2)
        """`[question, state]`"""
        self._patterns = [self._patterns_of(node) for node in range(len(graph.nodes))]

    def _patterns_of(self, node: int) -> tuple[np.ndarray, np.ndarray]:
        """The distinct sets of a node's features that are on, `[feature, pattern, 1]`; and each state's."""
        parents: Number = self._states.values[list(self._graph.parents[node])]
        on = np.asarray(features_on(self._graph.nodes[node], parents.T))
        pattern, examples = distinct_flags(on.T)
        return on[:, examples, None].astype(float), pattern

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        blocks = split(points, block_length(self._absent.shape[1] * (1 + len(points))), axis=1)
        probabilities, slopes = zip(*map(self._of_block, blocks), strict=True)
        return np.concatenate(probabilities, axis=-1), np.concatenate(slopes, axis=-1)

    def _of_block(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        graph = self._graph
        weights = graph.by_feature(points.T).T
        joint = np.ones((self._absent.shape[1], 1, points.shape[1]))
        log_slopes = np.zeros((len(joint), *points.shape))
        # Where a weight is on 0 or 1, evidence may be impossible. Its answer is then NaN.
        with np.errstate(divide="ignore", invalid="ignore"):
            for node in range(len(graph.nodes)):
                own = graph.features_of(node)
                is_free = ~self._states.is_set[node]
                chance, slopes = self._of_node(node, weights[own], is_free)
                joint[is_free] *= chance
                ratios = np.where(chance > 0, slopes / chance, 0)
                for feature, weight in enumerate(graph.weight_of[own]):
                    if weight != FIXED:
                        log_slopes[is_free, weight] += ratios[:, feature]

            both = np.concatenate([joint, joint * log_slopes], axis=1)
            absent, present = (np.tensordot(states, both, 1) for states in (self._absent, self._present))
            total = absent[:, :1] + present[:, :1]
            absent, present = absent / total, present / total
        return present[:, 0], absent[:, :1] * present[:, 1:] - present[:, :1] * absent[:, 1:]

    def _of_node(self, node: int, weights: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The node's chance of its value there, `[state, 1, lane]`, and its slopes `[state, feature, lane]`."""
        size, lanes = weights.shape
        trials = np.repeat(weights[:, None], 1 + 2 * size, axis=1)  # as they are, with each at 1, and with each at 0
        features = np.arange(size)
        trials[features, 1 + features] = 1
        trials[features, 1 + size + features] = 0
        on, pattern = self._patterns[node]
        problems = Weights.of(trials.reshape(size, trials.shape[1] * lanes))
        p, q = chances(layout_of(self._graph.nodes[node]), on, problems, np.zeros((0, problems.p.shape[1])))
        found = np.stack([q, p]).reshape(2, on.shape[1], -1, lanes)
        chance, at_one, at_zero = np.split(found, [1, 1 + size], axis=2)
        places = self._states.values[node, states], pattern[states]
        return chance[places], (at_one - at_zero)[places]


def _completions(graph: Graph, cases: Cases) -> tuple[Cases, np.ndarray]:
    """Every way to fill in each case, and the case that each is of.

    A cause that has no formula is unknown only where nothing depends on it, so either value will do.
    """
    is_open = cases.values[: len(graph.nodes)] == UNKNOWN
    case = np.repeat(np.arange(is_open.shape[1]), 2 ** is_open.sum(0))
    filled = cases.select(case)
    for number, open_nodes in enumerate(is_open.T):
        values = np.array(list(product((0, 1), repeat=open_nodes.sum())))
        filled.values[np.ix_(np.flatnonzero(open_nodes), case == number)] = values.T
    return filled._replace(values=filled.values.clip(0)), case
