"""A graph on its trials, split into blocks whose likelihoods multiply.

Nodes are in one block if they share a weight, or an unknown value in some row. A block with no unknowns is a circuit on
cells. Nodes that are alone and alike are one block too, as its **members**: each is a data set of it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nlj.dataset.cells import Cells, Design
from nlj.dataset.completions import connected
from nlj.dataset.entangled import Completions, entangled, likeness
from nlj.dataset.layers import Overlay, Relevance
from nlj.dataset.tallies import Amount, DataSets, Tally, tallies
from nlj.dataset.trials import Trials
from nlj.model.graph import Graph
from nlj.model.structure import Structure
from nlj.util.blocks import block_length, slices
from nlj.util.distinct import distinct
from nlj.util.errors import InputError

_CELL_ENTRIES, _CASE_ENTRIES = 2**22, 2**20
"""Cells × data sets, and distinct cases × data sets, that are laid out at once."""
_MEMBER_ROWS = 2**23
"""Members × rows that are counted at once."""
_SAMPLE, _MANY_ROWS = 2048, 2**14
_MOSTLY_DISTINCT = 1 / 3
"""If this share of a sample of many rows are distinct, too few recur to be worth merging."""


class Block(NamedTuple):
    structure: Structure
    """The first member's, or the joint one of nodes that are entangled."""
    nodes: np.ndarray
    """`[member, node]`"""
    weights: np.ndarray
    """`[member, weight]`: their places among the graph's free weights."""
    data_sets: np.ndarray
    """The numbers of those that each member has."""
    counts: Cells | Completions
    """Its data sets are those of the first member, then of the second, and so on."""

    def polarities(self, graph: Graph) -> np.ndarray:
        """`[member, unknown]`: the places of its unknown polarities among the graph's."""
        return np.array([[place for node in own for place in graph.polarities_of(node)] for own in self.nodes], int)

    def by_member(self, values: np.ndarray) -> np.ndarray:
        """`[member, data set, …]`, from values for each of the data sets of its `counts`."""
        return values.reshape(len(self.nodes), len(self.data_sets), *values.shape[1:])

    def put(self, whole: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
        """Put `values[member and data set, i]` into `whole[data set, columns[member, i]]`."""
        whole[self.data_sets[None, :, None], columns[:, None]] = self.by_member(values)


def blocks_of(trials: Trials, data_sets: DataSets, kinds: Sequence[Hashable], for_fit: bool = False) -> Iterator[Block]:
    """Every node on every data set, once.

    Args:
        kinds: one for each free weight, such as its prior. Members agree in them.
        for_fit: whether only a maximum is wanted. Then a noisy-OR's rows may each be a cell, where few of them recur,
            and unknown values need not be listed.
    """
    graph = trials.graph
    relevance = Relevance.of(graph, trials.distinct.cases) if trials.has_unknown_parents else None
    alone, joined = _inseparable_nodes(graph, relevance.bonds if relevance else [])
    if joined:
        relevance = relevance or Relevance.of(graph, trials.distinct.cases)
        yield from _entangled_blocks(trials, relevance, joined, data_sets, for_fit)
    together = block_length(trials.source.size, _MEMBER_ROWS)
    for members in _like_nodes(graph, alone, kinds):
        for some in slices(len(members), together):
            yield from _complete_blocks(trials, members[some], data_sets, for_fit)


def _inseparable_nodes(graph: Graph, bonds: list[tuple[int, int]]) -> tuple[list[int], list[list[int]]]:
    """The nodes that stand alone, and the sets that unknown values and shared weights join."""
    edges = list(bonds)
    edges += [(node, sibling) for node in {node for bond in bonds for node in bond} for sibling in graph.siblings(node)]
    first_user: dict[str, int] = {}
    for node, structure in enumerate(graph.nodes):
        users = (first_user.setdefault(tie, node) for tie in structure.ties or () if isinstance(tie, str))
        edges += [(node, user) for user in users if user != node]
    if not edges:
        return list(range(len(graph.nodes))), []

    sets = defaultdict(list)
    for node, block in enumerate(connected(len(graph.nodes), *np.array(edges).T).tolist()):
        sets[block].append(node)
    return [own[0] for own in sets.values() if len(own) == 1], [own for own in sets.values() if len(own) > 1]


def _like_nodes(graph: Graph, nodes: list[int], kinds: Sequence[Hashable]) -> list[list[int]]:
    if len(nodes) < 2:
        return [nodes]
    alike = defaultdict(list)
    for node in nodes:
        structure = graph.nodes[node]
        fixed = tuple(tie for tie in structure.ties or () if isinstance(tie, float))
        own_kinds = tuple(kinds[weight] for weight in graph.weights_of(node))
        alike[likeness(graph, node), structure.weight_of.tobytes(), fixed, own_kinds].append(node)
    return list(alike.values())


def _complete_blocks(trials: Trials, members: list[int], data_sets: DataSets, may_keep_rows: bool) -> Iterator[Block]:
    """Blocks of like nodes whose parents are known. Their features stay packed as bits up to the likelihood."""
    graph = trials.graph
    structure = graph.nodes[members[0]]
    nodes = np.array(members)[:, None]
    weights = np.array([graph.weights_of(node) for node in members], int)
    examples = {graph.parents[node]: node for node in members}  # those with the same parents have the same cells
    patterns = [trials.features_on(node) for node in examples.values()]
    packed = patterns[0] if len(patterns) == 1 else np.concatenate(patterns, axis=1)

    if may_keep_rows and len(members) == data_sets.size == 1 and _few_rows_recur(structure, packed):
        events, totals = trials.of_node(members[0])
        cells = Cells(packed, structure.size, events[:, None], totals[:, None])
        yield Block(structure, nodes, weights, np.arange(1), cells)
        return

    design = Design.of(structure, packed)
    sorting = {parents: place for place, parents in enumerate(examples)}
    amounts = [Amount(sorting[graph.parents[node]], own) for node in members for own in trials.of_node(node)]
    cell = design.cell_of_row.reshape(len(examples), -1)
    for tally in tallies(cell, design.size, amounts, data_sets, _CELL_ENTRIES // len(members)):
        events, totals = (np.concatenate(tally.counts[first::2], axis=1) for first in (0, 1))
        cells = Cells(design.packed[:, tally.kinds], structure.size, events, totals)
        yield Block(structure, nodes, weights, tally.data_sets, cells.only(totals.any(1)))


def _few_rows_recur(structure: Structure, packed: np.ndarray) -> bool:
    rows = packed.shape[1]
    if rows <= _MANY_ROWS or not structure.is_noisy_or or structure.ties:
        return False
    sample = packed[:, :: rows // _SAMPLE]
    _, examples = distinct(sample, sample.shape[1])
    return len(examples) > _MOSTLY_DISTINCT * sample.shape[1]


def case_tallies(trials: Trials, data_sets: DataSets) -> Iterator[Tally]:
    """How often each of `trials.distinct.cases` occurred."""
    cases, case, row, repeats = trials.distinct
    by_entry = data_sets._replace(of_row=data_sets.of_row[row])
    return tallies(case[None], cases.size, [Amount(0, repeats)], by_entry, _CASE_ENTRIES)


def _entangled_blocks(
    trials: Trials, relevance: Relevance, sets: list[list[int]], data_sets: DataSets, for_fit: bool
) -> Iterator[Block]:
    graph = trials.graph
    if relevance.touched[list(trials.counts)].any(1).sum() > 1:
        raise InputError(
            "two effects that are counts have causes which are unknown, and counts do not say in which trials the two "
            "came together: give the table a row for each outcome"
        )
    cases = trials.distinct.cases
    for tally in case_tallies(trials, data_sets):
        overlay = Overlay(graph, cases.select(tally.kinds), relevance.select(tally.kinds), *tally.counts)
        for nodes in sets:
            stack, counts = entangled(overlay, nodes, for_fit)
            yield Block(stack.structure, np.array([stack.order]), stack.weights[None], tally.data_sets, counts)
