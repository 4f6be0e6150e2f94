"""A network laid over data, split into blocks whose likelihoods multiply.

Nodes are in one block if they share a weight, or an unknown value in some row. A block with no unknowns is a circuit on
cells like any other. Nodes that are alone and alike are one block too, as its **members**: each is a data set of it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nlj.data.cases import Cases
from nlj.data.cells import MAX_RUNNING_ROWS, Cells
from nlj.data.completions import Components, connected
from nlj.data.layers import Layer, Overlay, in_one_stack
from nlj.data.table import Groups
from nlj.errors import InputError, TooLargeError
from nlj.kernels.circuit import Layout, Segment, Weights
from nlj.kernels.completions import Incomplete, Part, Stacking
from nlj.kernels.gates import with_true_zeros
from nlj.kernels.likelihood import Counts
from nlj.kernels.sparse import Sparse
from nlj.model.graph import Graph
from nlj.model.lowering import inner_weights, layout_of, ties_of
from nlj.model.stacks import GUARD, Stack, chain_of, stacked
from nlj.model.structure import Structure

_TALLY_ENTRIES = 2**20
"""Distinct cases × data sets that are laid out at once."""
_STACK_ENTRIES, _SCORE_ENTRIES = 2**22, 2**25
"""Cells × features, and completions × features, past which nodes are not stacked."""
_FEW_FEATURES = 8
"""Nodes with more than this are alike only if they have the same parents: others would have cells of their own."""
_DENSE_SHARE = 1 / 16
"""A matrix with so many of its entries filled multiplies quicker as a dense one."""


class Tally(NamedTuple):
    """Some data sets."""

    data_sets: np.ndarray
    """Their numbers."""
    cases: Cases
    counts: np.ndarray
    """`[case, data set]`"""


def tallies(cases: Cases, counts: np.ndarray, groups: Groups, by_trial: bool = False) -> Iterator[Tally]:
    """Each group is a data set; or `by_trial`, each row in the order of `Groups.order`, with its group's before it."""
    if by_trial and len(counts) > MAX_RUNNING_ROWS:
        raise TooLargeError(f"there are {len(counts):,} rows; trial by trial the limit is {MAX_RUNNING_ROWS:,}")
    case, examples = cases.distinct()
    order = groups.order
    case, counts, group = case[order], counts[order], groups.of_row[order]
    starts = np.searchsorted(group, np.arange(groups.size + 1))

    def split(first: int, stop: int) -> Iterator[Tally]:
        """The data sets of this range, in halves until each table is small."""
        size = stop - first
        rows = np.arange(starts[group[first]], stop) if by_trial else np.arange(starts[first], starts[stop])
        used, place = np.unique(case[rows], return_inverse=True)
        if size > 1 and len(used) * size > _TALLY_ENTRIES:
            yield from split(first, first + size // 2)
            yield from split(first + size // 2, stop)
            return
        # By trial, the rows of a group that began before the range all go to its first data set.
        data_set = (rows - first).clip(0) if by_trial else group[rows] - first
        sums = np.bincount(place * size + data_set, counts[rows], len(used) * size).reshape(-1, size)
        if by_trial:
            sums = _running_sums(sums, (starts[group[first:stop]] - first).clip(0))
        yield Tally(np.arange(first, stop), cases.select(examples[used]), sums)

    return split(0, len(counts) if by_trial else groups.size)


def _running_sums(counts: np.ndarray, since: np.ndarray) -> np.ndarray:
    """Column j sums the columns from `since[j]` to j."""
    totals = np.pad(counts.cumsum(1), ((0, 0), (1, 0)))
    return totals[:, 1:] - totals[:, since]


@dataclass(frozen=True)
class Completions:
    """As `Cells` are to a block with no unknowns."""

    _likelihood: Incomplete

    @property
    def size(self) -> int:
        return self._likelihood.size

    def likelihood(self, structure: Structure | None = None) -> Incomplete:
        return self._likelihood

    def select(self, data_sets: np.ndarray | slice) -> "Completions":
        counts = Counts(*(None if field is None else field[..., data_sets] for field in self._likelihood.counts))
        return Completions(replace(self._likelihood, counts=counts))

    def impossible(self, structure: Structure) -> np.ndarray:
        """Which data sets no weights could produce."""
        weights = inner_weights(structure)[:, None]
        with np.errstate(all="ignore"):
            log_likelihood = self._likelihood.value(Weights.of(weights), None, np.arange(self.size))
        return with_true_zeros(log_likelihood) == -np.inf


class Block(NamedTuple):
    structure: Structure
    """Of one member. Its names mean nothing."""
    nodes: np.ndarray
    """`[member, node]`"""
    weights: np.ndarray
    """`[member, weight]`: their places among the graph's free weights."""
    data_sets: np.ndarray
    """The numbers of those that each member has."""
    counts: Cells | Completions
    """Its data sets are those of the first member, then of the second, and so on."""


def blocks_of(graph: Graph, tally: Tally, kinds: Sequence[Hashable]) -> list[Block]:
    """`kinds` has one entry for each free weight, such as its prior. Members agree in them."""
    overlay = Overlay(graph, tally.cases, tally.counts)
    blocks = []
    alike: dict[Hashable, dict[int, Stack]] = defaultdict(dict)
    for nodes in _inseparable_nodes(overlay):
        if len(nodes) > 1:
            stack, counts = _entangled(overlay, nodes)
            blocks.append(Block(stack.structure, np.array([stack.order]), stack.weights[None], tally.data_sets, counts))
        else:
            stack = stacked(graph, nodes)
            own_kinds = tuple(kinds[weight] for weight in stack.weights)
            alike[_likeness(graph, nodes[0]), stack.structure, own_kinds][nodes[0]] = stack
    for members in alike.values():
        nodes = list(members)
        weights = np.array([stack.weights for stack in members.values()], int)
        cells = overlay.layer(nodes).cells()
        blocks.append(Block(members[nodes[0]].structure, np.array(nodes)[:, None], weights, tally.data_sets, cells))
    return blocks


def _inseparable_nodes(overlay: Overlay) -> list[list[int]]:
    """The sets that unknown values and shared weights join."""
    nodes = overlay.graph.nodes
    edges = list(overlay.bonds)
    first_user: dict[str, int] = {}
    for node, structure in enumerate(nodes):
        edges += [(node, first_user.setdefault(tie, node)) for tie in structure.ties or () if isinstance(tie, str)]
    block_of_node = connected(len(nodes), *np.array(edges).T) if edges else np.arange(len(nodes))
    sets = defaultdict(list)
    for node, block in enumerate(block_of_node.tolist()):
        sets[block].append(node)
    return list(sets.values())


def _likeness(graph: Graph, node: int) -> Hashable:
    """Equal for nodes that can be the members of one layer."""
    structure = graph.nodes[node]
    arrays = (structure.present, structure.absent, structure.gate, *(structure.tree or ()))
    parents = graph.parents[node] if structure.size > _FEW_FEATURES else len(structure.inputs)
    return parents, *(array.tobytes() for array in arrays)


def _entangled(overlay: Overlay, nodes: list[int]) -> tuple[Stack, Cells | Completions]:
    """Few nodes are stacked into one circuit. Many are evaluated apart, a layer of like ones at a time."""
    graph = overlay.graph
    components = overlay.components(nodes)
    if is_stacked := _can_stack(overlay, nodes, components):
        stack = stacked(graph, nodes)
        layers = [overlay.layer([node], components) for node in nodes]
        parts = [(stack.structure, in_one_stack(layers, stack))]
        if components is None:
            return stack, parts[0][1].cells()
    else:
        alike = defaultdict(list)
        for node in nodes:
            alike[_likeness(graph, node)].append(node)
        stack = chain_of(graph, [node for members in alike.values() for node in members])
        layers = [overlay.layer(members, components) for members in alike.values()]
        parts = [(graph.nodes[layer.nodes[0]], layer) for layer in layers]
    _check_polarities_known(graph, nodes)

    known = np.concatenate([layer.known.reshape(layer.outcomes, -1) for _, layer in parts])
    of_components = components.counts if components else known[:0]
    completions = components.completions if components else 0
    likelihood = Incomplete(
        Layout((Segment(0, stack.structure.size, False),)),
        None,
        Counts(of_components[None], known[None], guess=_guess(stack, layers)),
        ties_of(stack.structure),
        parts=tuple(_part(structure, layer) for structure, layer in parts),
        outcomes=_outcomes([layer for _, layer in parts], completions),
        stacking=_stacking(stack, layers, parts[0][1], completions) if is_stacked else None,
        sizes=components.sizes if components else (),
        is_tame=_is_tame(overlay, nodes),
    )
    return stack, Completions(likelihood)


def _can_stack(overlay: Overlay, nodes: list[int], components: Components | None) -> bool:
    graph = overlay.graph

    def most_cells(node: int) -> int:
        rows = int(overlay.counted[node].sum()) + (components.entries[node] if components else 0)
        return min(1 << len(graph.parents[node]), rows)

    features = sum(graph.nodes[node].size for node in nodes)
    completions = components.completions if components else 0
    return sum(map(most_cells, nodes)) * features <= _STACK_ENTRIES and completions * features <= _SCORE_ENTRIES


def _check_polarities_known(graph: Graph, nodes: list[int]) -> None:
    for node in nodes:
        if len(graph.nodes[node].unknown):
            raise InputError(
                f"the formula of {graph.nodes[node].effect} has +-, which cannot be summed out beside gaps or hidden "
                "variables: compare one network with + and one with -"
            )


def _part(structure: Structure, layer: Layer) -> Part:
    members = layer.known.shape[2]
    return Part(layout_of(structure), layer.on.T[..., None].astype(float), np.zeros((members, 0)))


def _outcomes(layers: list[Layer], completions: int) -> Sparse | np.ndarray:
    """`[completion, outcome]`: how often each has each, with the layers' outcomes end to end."""
    starts = np.cumsum([0, *(layer.outcomes for layer in layers)]).tolist()
    rows = np.concatenate([layer.entries.completion for layer in layers])
    columns = np.concatenate([start + layer.outcome_of_entry for start, layer in zip(starts, layers, strict=False)])
    outcomes = Sparse.of_ones(rows, columns, (completions, starts[-1]))
    return outcomes.dense() if len(outcomes.rows) >= _DENSE_SHARE * completions * starts[-1] else outcomes


def _stacking(stack: Stack, layers: list[Layer], whole: Layer, completions: int) -> Stacking:
    """`whole` is these layers, of one node each, in one stack."""
    completion, outcome = whole.entries.completion, whole.outcome_of_entry
    node_of_entry = np.repeat(np.arange(len(layers)), [len(layer.entries.completion) for layer in layers])
    # A completion with no outcome of some node reads that of another, in which the first one's features score 0.
    outcome_of = np.zeros((len(layers), completions), np.intp)
    outcome_of[:, completion] = outcome
    outcome_of[node_of_entry, completion] = outcome
    node_of_feature = (stack.nodes[:, None] == stack.order).argmax(1)
    places = outcome_of[node_of_feature] + whole.outcomes * np.arange(len(stack.nodes))[:, None]
    return Stacking((stack.nodes[:, None] != stack.nodes)[..., None].astype(float), places)


def _guess(stack: Stack, layers: list[Layer]) -> np.ndarray:
    """`[weight, data set]`: for one that is shared, the mean of its features' guesses."""
    structure = stack.structure
    by_feature = np.ones((structure.size, layers[0].known.shape[-1]))
    by_feature[stack.features != GUARD] = np.concatenate([layer.guess() for layer in layers])
    if structure.ties is None:
        return by_feature
    return (structure.shares / structure.shares.sum(0)[None]).T @ by_feature


def _is_tame(overlay: Overlay, nodes: list[int]) -> bool:
    """Whether all are noisy-ORs, each seen in most rows. Such a likelihood seldom has a second mode."""
    rows = overlay.counts.sum(1)
    is_mostly_seen = (overlay.unknown[nodes] @ rows).max() < rows.sum() / 2
    return bool(is_mostly_seen) and all(overlay.graph.nodes[node].is_noisy_or for node in nodes)
