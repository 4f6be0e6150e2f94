"""Nodes that shared weights or unknown values join, as one circuit on cells or as one incomplete likelihood."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from nlj.dataset.cells import Cells
from nlj.dataset.completions import Components
from nlj.dataset.layers import Layer, Overlay, in_one_stack
from nlj.dataset.symmetries import swaps
from nlj.likelihood.circuits import Weights
from nlj.likelihood.gates import with_true_zeros
from nlj.likelihood.incomplete import Incomplete, IncompleteCounts, Part, Stacking
from nlj.likelihood.protocol import Likelihood
from nlj.model.cases import UNKNOWN
from nlj.model.graph import Graph
from nlj.model.lowering import inner_weights, layout_of, ties_of
from nlj.model.stacks import GUARD, Stack, chain_of, stacked
from nlj.model.structure import Structure
from nlj.util.errors import InputError
from nlj.util.sparse import Sparse

_STACK_ENTRIES, _SCORE_ENTRIES = 2**22, 2**25
"""Cells × features, and completions × features, past which nodes are not stacked."""
_FEW_FEATURES = 8
"""Nodes with more than this are alike only if they have the same parents: others would have cells of their own."""
_DENSE_SHARE = 1 / 16
"""A matrix with so many of its entries filled multiplies quicker as a dense one."""


@dataclass(frozen=True)
class Completions:
    """The counts of a block that has unknown values. It answers as `Cells` do for a block that has none."""

    _likelihood: Incomplete
    swaps: tuple[np.ndarray, ...] = ()
    """Permutations of the weights that exchange two hidden causes, and leave the likelihood as it is."""

    @property
    def size(self) -> int:
        return self._likelihood.size

    @property
    def tables(self) -> list[np.ndarray]:
        return [self._likelihood.counts.components, self._likelihood.counts.known]

    @property
    def has_gaps(self) -> bool:
        """If not, it is shared weights alone that join its many nodes."""
        return bool(self._likelihood.sizes)

    def likelihood(self, structure: Structure | None = None) -> Incomplete:
        return self._likelihood

    def likelihoods(self, structure: Structure) -> list[Likelihood]:
        return [self._likelihood]

    def select(self, data_sets: np.ndarray | slice) -> "Completions":
        counts = IncompleteCounts(*(field[:, data_sets] for field in self._likelihood.counts))
        return Completions(replace(self._likelihood, counts=counts), self.swaps)

    def impossible(self, structure: Structure) -> np.ndarray:
        """Which data sets no weights could produce."""
        weights = inner_weights(structure)[:, None]
        with np.errstate(all="ignore"):
            log_likelihood = self._likelihood.value(Weights.of(weights), None, np.arange(self.size))
        return with_true_zeros(log_likelihood) == -np.inf


def likeness(graph: Graph, node: int) -> Hashable:
    """A key that is equal for nodes which can be the members of one layer."""
    structure = graph.nodes[node]
    arrays = (structure.present, structure.absent, structure.gate, *(structure.tree or ()))
    parents = graph.parents[node] if structure.size > _FEW_FEATURES else len(structure.inputs)
    return parents, *(array.tobytes() for array in arrays)


def entangled(overlay: Overlay, nodes: list[int]) -> tuple[Stack, Cells | Completions]:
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
            alike[likeness(graph, node)].append(node)
        stack = chain_of(graph, [node for members in alike.values() for node in members])
        layers = [overlay.layer(members, components) for members in alike.values()]
        parts = [(graph.nodes[layer.nodes[0]], layer) for layer in layers]
    _check_polarities_known(graph, nodes)

    known = np.concatenate([layer.known.reshape(layer.outcomes, -1) for _, layer in parts])
    of_components = components.counts if components else known[:0]
    completions = components.completions if components else 0
    likelihood = Incomplete(
        parts=tuple(_part(structure, layer) for structure, layer in parts),
        counts=IncompleteCounts(of_components, known, _guess(stack, layers)),
        outcomes=_outcomes([layer for _, layer in parts], completions),
        sizes=components.sizes if components else (),
        ties=ties_of(stack.structure),
        stacking=_stacking(stack, layers, parts[0][1], completions) if is_stacked else None,
        is_usually_unimodal=_is_usually_unimodal(overlay, nodes),
    )
    hidden = [node for node in nodes if (overlay.cases.values[node] == UNKNOWN).all()]
    with np.errstate(all="ignore"):
        return stack, Completions(likelihood, tuple(swaps(graph, stack, hidden, likelihood)))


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


def _is_usually_unimodal(overlay: Overlay, nodes: list[int]) -> bool:
    """Whether all are noisy-ORs, each seen in most rows. Such a likelihood seldom has a second mode."""
    rows = overlay.counts.sum(1)
    is_mostly_seen = (overlay.unknown[nodes] @ rows).max() < rows.sum() / 2
    return bool(is_mostly_seen) and all(overlay.graph.nodes[node].is_noisy_or for node in nodes)
