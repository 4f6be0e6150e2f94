"""Cases with unknown values → their components, and every completion of each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from nlj.model.cases import UNKNOWN, Cases, first_true
from nlj.model.graph import Graph
from nlj.model.parent_rows import state_of
from nlj.model.syntax import quote
from nlj.util.distinct import distinct
from nlj.util.errors import TooLargeError
from nlj.util.limits import MAX_COMPLETED_OUTCOMES
from nlj.util.messages import suggestion
from nlj.util.sparse import Sparse

_MOST_BITS = 40
"""A larger component is far past the limit, and is counted as of this size so that nothing overflows."""


def relevant(graph: Graph, cases: Cases, asked: Sequence[int] | np.ndarray = ()) -> np.ndarray:
    """`[variable, case]`: whether it is observed or `asked`, or leads to one that is by way of none that was set."""
    matters = (cases.values != UNKNOWN) & ~cases.is_set
    matters[list(asked)] = True
    for siblings in map(list, set(graph.levels.values())):
        matters[siblings] = matters[siblings].any(0)
    is_settled = matters.min(1, initial=True).tolist()
    for node in reversed(graph.order):
        if parents := [parent for parent in graph.depends_on[node] if not is_settled[parent]]:
            matters[parents] |= matters[node] & ~cases.is_set[node]
    return matters


def first_lacking_cause(graph: Graph, cases: Cases, asked: Sequence[int] | np.ndarray = ()) -> tuple[int, int] | None:
    """A cause that has no formula, and a case in which it is unknown and leads to something observed or asked."""
    nodes = len(graph.nodes)
    is_lacking = cases.values[nodes:] == UNKNOWN
    if not is_lacking.any() or not (found := first_true(is_lacking & relevant(graph, cases, asked)[nodes:])):
        return None
    cause, case = found
    return nodes + cause, case


def how_to_supply(graph: Graph, cause: int) -> str:
    """The message about a cause that is lacking."""
    indicator = graph.indicators[cause]
    message = f"{indicator.column} is unknown and has no formula, and no probability is made up. Give it a value"
    if indicator.level is None:
        message += f", or a base rate: {quote(indicator.column)} ~ 1{{0.3}}, or among links a row with the cause 1"
    slip = suggestion(indicator.column, graph.names[: len(graph.nodes)], "effects")
    return f"{message}. Or {slip}" if slip.endswith("?") else message


def connected(size: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the connected parts of a graph with these edges."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_array((np.ones(len(first), bool), (first, second)), (size, size)), False)[1]


class Completed(NamedTuple):
    """One node in every completion that its formula counts in."""

    completion: np.ndarray
    states: np.ndarray
    """`[parent or, last, the node itself; entry]`, Boolean."""


class Components:
    """The components of some nodes. A **component** is the unknowns of one case that formulas join.

    Those that have the same unknowns, amid the same known values, are of one **kind**, and only its example is
    completed. Kinds are ordered by size. The completions of one size are laid out as `[state, kind]`.
    """

    def __init__(
        self, graph: Graph, values: np.ndarray, unknown: np.ndarray, touched: dict[int, np.ndarray], counts: np.ndarray
    ) -> None:
        """`unknown[variable, case]` are to be summed out. `touched` has for each node the cases where it meets one."""
        self._values = values
        self._unknown = unknown
        self._touched = touched
        self._graph = graph
        self._families = {node: [*graph.parents[node], *graph.earlier(node), node] for node in touched}
        of_unknown, self._component = self._connect()
        # A column's state is one digit of a completion's number. Its first level stands for it.
        variables = np.nonzero(unknown)[0]
        radices = np.array([1 if graph.earlier(each) else graph.count_states(each) for each in range(len(unknown))])
        bits = np.log2(radices)[variables]
        sizes = np.bincount(of_unknown, bits)
        self._place_value = np.zeros(unknown.shape, np.int64)
        """`[variable, case]`: that of an unknown's digit."""
        self._place_value[unknown] = _power_of_two(_sums_before(of_unknown, bits))

        kind, examples = self._kinds(_power_of_two(sizes))
        self._states = np.zeros(len(sizes), int)
        """`[component]`: how many completions it has, if it is the example of its kind."""
        self._states[examples] = _power_of_two(sizes[examples])
        self.entries = {node: int(self._states[own].sum()) for node, own in self._component.items()}
        """By node, the completions that its formula may count in."""
        self._most_unknowns = int(np.bincount(of_unknown, bits > 0).max())

        states, kinds = np.unique(self._states[examples], return_counts=True)
        self.sizes = tuple(zip(states.tolist(), kinds.tolist(), strict=True))
        """Each number of completions, and how many kinds have it."""
        self.completions = int(states @ kinds)
        self._first = (np.repeat(_starts(states * kinds), kinds) + _counting(kinds))[kind]
        self._stride = np.repeat(kinds, kinds)[kind]

        case_of = np.empty(len(sizes), int)
        case_of[of_unknown] = np.nonzero(unknown)[1]
        self.counts = Sparse.of_ones(kind, case_of, (len(examples), len(counts))) @ counts
        """`[kind, data set]`"""

    def check_size(self, advice: str) -> None:
        if (outcomes := sum(self.entries.values())) > MAX_COMPLETED_OUTCOMES:
            raise TooLargeError(
                f"summing over the unknown values takes {outcomes:.1e} terms, with up to {self._most_unknowns} "
                f"entangled in one row; the limit is {MAX_COMPLETED_OUTCOMES:.1e}. {advice}"
            )

    def _connect(self) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """The component of each unknown; and by node, the one that it meets in each of its cases."""
        unknown = self._unknown
        number = unknown.ravel().cumsum(dtype=np.int32).reshape(unknown.shape) - 1
        firsts, edges = {}, []
        for node, cases in self._touched.items():
            members = [variable for variable in self._families[node] if unknown[variable, cases].any()] or [node]
            is_unknown = unknown[members][:, cases]
            numbers = number[members][:, cases]
            firsts[node] = np.take_along_axis(numbers, is_unknown.argmax(0)[None], 0)[0]
            edges.append([np.broadcast_to(firsts[node], numbers.shape)[is_unknown], numbers[is_unknown]])
        of_unknown = connected(int(unknown.sum()), *np.concatenate(edges, axis=1))
        return of_unknown, {node: of_unknown[first] for node, first in firsts.items()}

    def _kinds(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each component's kind, and each kind's example."""
        kind, examples = distinct(self._signatures(len(sizes)), len(sizes))
        by_size = np.argsort(sizes[examples], kind="stable")
        return np.argsort(by_size)[kind], examples[by_size]

    def _signatures(self, components: int) -> np.ndarray:
        """For each, the sum of 124 random bits for each of its families' patterns (Zobrist 1970)."""
        rng = np.random.default_rng(0)
        sums = np.zeros((components, 2), np.uint64)
        for node, cases in self._touched.items():
            pattern, examples = distinct(self._values[self._families[node]][:, cases] - UNKNOWN, len(cases))
            bits = rng.integers(2**64, size=(len(examples), 2), dtype=np.uint64)
            np.add.at(sums, self._component[node], bits[pattern])
        return (sums.T >> 2).astype(np.int64)  # `distinct` takes no negative number

    def completed(self, node: int) -> Completed:
        family = self._families[node]
        repeats = self._states[self._component[node]]
        cases = np.repeat(self._touched[node], repeats)
        component = np.repeat(self._component[node], repeats)
        state = _counting(repeats)
        present = (self._values[family] == 1).take(cases, axis=1)
        graph, parents = self._graph, len(self._graph.parents[node])
        for place, variable in enumerate(family):
            if self._unknown[variable].any():
                place_value = np.maximum(self._place_value[graph.siblings(variable)[0]], 1)[cases]
                digit = state // place_value % graph.count_states(variable)
                present[place] |= self._unknown[variable, cases] & (digit == state_of(graph, variable))
        completion = self._first[component] + state * self._stride[component]
        if not graph.earlier(node):
            return Completed(completion, present)
        is_tried = ~present[parents:-1].any(0)
        return Completed(completion[is_tried], np.vstack([present[:parents], present[-1:]])[:, is_tried])


def _starts(lengths: np.ndarray) -> np.ndarray:
    """Where each of these runs starts, if they are laid end to end."""
    return lengths.cumsum() - lengths


def _counting(lengths: np.ndarray) -> np.ndarray:
    """0, 1, 2… up to each length in turn."""
    return np.arange(lengths.sum()) - np.repeat(_starts(lengths), lengths)


def _sums_before(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each item, the sum of the values of the earlier ones in its group."""
    return pd.Series(values).groupby(groups).cumsum().to_numpy() - values


def _power_of_two(bits: np.ndarray) -> np.ndarray:
    return np.exp2(bits.clip(max=_MOST_BITS)).round().astype(np.int64)
