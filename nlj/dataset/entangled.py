"""Nodes that shared weights or unknown values join, as one circuit on cells or as one incomplete likelihood."""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from nlj.dataset.cells import Cells
from nlj.dataset.completions import Components
from nlj.dataset.eliminated import Eliminated, Tree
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
from nlj.util.backend import Number, namespace
from nlj.util.errors import InputError
from nlj.util.limits import MAX_COMPLETED_OUTCOMES, MAX_ELIMINATED_WORK
from nlj.util.sparse import Sparse

_STACK_ENTRIES, _SCORE_ENTRIES = 2**22, 2**25
"""Cells × features, and completions × features, past which nodes are not stacked."""
_ALWAYS_LISTED, _LISTED_OUTCOME_WORK = 2**19, 4
"""So few outcomes are not worth planning a tree for; and each one is so much work, with its share of their layout."""
_ADVICE = "Only fit can do without listing them; or leave out the rows with most gaps"
_ADVICE_FOR_A_FIT = (
    "A junction tree would be too wide as well. Leave out the rows with most gaps, or for many hidden causes use learn "
    "--hidden"
)
_FEW_FEATURES = 8
"""Nodes with more than this are alike only if they have the same parents: others would have cells of their own."""
_DENSE_SHARE = 1 / 16
"""A matrix with so many of its entries filled multiplies quicker as a dense one."""


@dataclass(frozen=True)
class Completions:
    """The counts of a block that has unknown values. It answers as `Cells` do for a block that has none."""

    _likelihood: Incomplete | Eliminated
    swaps: tuple[np.ndarray, ...] = ()
    """Permutations of the weights that exchange two hidden causes, and leave the likelihood as it is."""
    known_rows: tuple[tuple[int, Cells], ...] = ()
    """Of a block that is eliminated: each node's cells in the rows where it meets no unknown, from which to start."""

    def with_guess(self, guess: np.ndarray) -> "Completions":
        return replace(
            self, _likelihood=replace(self._likelihood, counts=self._likelihood.counts._replace(guess=guess))
        )

    @property
    def size(self) -> int:
        return self._likelihood.size

    @property
    def tables(self) -> list[np.ndarray]:
        return [self._likelihood.counts.components, self._likelihood.counts.known]

    @property
    def has_gaps(self) -> bool:
        """If not, it is shared weights alone that join its many nodes."""
        return bool(len(self._likelihood.counts.components))

    def likelihood(self, structure: Structure | None = None) -> Incomplete:
        """Only a fit has one that is eliminated, and it asks for `likelihoods`."""
        assert isinstance(self._likelihood, Incomplete)
        return self._likelihood

    def log_factors(self, structure: Structure, weights: Weights) -> tuple[Number, Number]:
        xp = namespace(weights.p)
        factors = self.likelihood().log_factors(weights, xp.zeros((0, weights.p.shape[1]), weights.p.dtype))
        return np.concatenate(self.tables), xp.concatenate(factors)

    def likelihoods(self, structure: Structure) -> list[Likelihood]:
        return [self._likelihood]

    def select(self, data_sets: np.ndarray | slice) -> "Completions":
        counts = IncompleteCounts(*(field[:, data_sets] for field in self._likelihood.counts))
        return Completions(replace(self._likelihood, counts=counts), self.swaps)

    def impossible(self, structure: Structure) -> np.ndarray:
        """Which data sets no weights could produce."""
        weights = inner_weights(structure)[:, None].repeat(self.size, axis=1)
        undecided = np.full((len(structure.unknown), self.size), 0.5)
        with np.errstate(all="ignore"):
            log_likelihood = self._likelihood.value(Weights.of(weights), undecided, np.arange(self.size))
        return with_true_zeros(log_likelihood) == -np.inf


def likeness(graph: Graph, node: int) -> Hashable:
    """A key that is equal for nodes which can be the members of one layer."""
    structure = graph.nodes[node]
    arrays = (structure.present, structure.absent, structure.gate, *(structure.tree or ()))
    parents = graph.parents[node] if structure.size > _FEW_FEATURES else len(structure.inputs)
    return parents, *(array.tobytes() for array in arrays)


def entangled(overlay: Overlay, nodes: list[int], for_fit: bool) -> tuple[Stack, Cells | Completions]:
    """Few nodes are stacked into one circuit. Many are evaluated apart, a layer of like ones at a time.

    For a fit, a junction tree sums over unknown values where that is quicker than listing them.
    """
    graph = overlay.graph
    components = overlay.components(nodes)
    is_stacked = _can_stack(overlay, nodes, components)
    if components:
        must_eliminate = not is_stacked and any(len(graph.nodes[node].unknown) for node in nodes)
        listing = math.inf if must_eliminate else sum(components.entries.values())
        if for_fit and listing > _ALWAYS_LISTED and (found := _eliminated(overlay, nodes, listing)):
            return found
        components.check_size(_ADVICE_FOR_A_FIT if for_fit else _ADVICE)
    if is_stacked:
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


def _eliminated(overlay: Overlay, nodes: list[int], listing: float) -> tuple[Stack, Completions] | None:
    """None if the tree is too wide, or slower than `listing` so many outcomes."""
    stack = stacked(overlay.graph, nodes)
    tree = Tree(overlay.graph, overlay.cases, stack)
    if not tree.plan.is_feasible or tree.work > MAX_ELIMINATED_WORK:
        return None
    if listing <= MAX_COMPLETED_OUTCOMES and _LISTED_OUTCOME_WORK * listing < tree.work:
        return None
    layers = [overlay.layer([node]) for node in nodes]
    guess = _guess(stack, layers)
    is_mostly_seen = _is_mostly_seen(overlay, nodes)
    if not is_mostly_seen:  # equal weights would be a saddle between the labellings of what is hidden
        guess = guess * np.random.default_rng(0).uniform(0.5, 1, (len(guess), 1))
    counts = IncompleteCounts(overlay.counts, overlay.counts[:0], guess)
    known_rows = tuple((layer.nodes[0], layer.cells()) for layer in layers if layer.known.any())
    return stack, Completions(Eliminated(tree, counts, ties_of(stack.structure), is_mostly_seen), (), known_rows)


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
                f"the formula of {graph.nodes[node].effect} has +-, and is joined to too many others by gaps, hidden "
                "variables or shared weights: compare one network with + and one with -"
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
    return _is_mostly_seen(overlay, nodes) and all(overlay.graph.nodes[node].is_noisy_or for node in nodes)


def _is_mostly_seen(overlay: Overlay, nodes: list[int]) -> bool:
    rows = overlay.counts.sum(1)
    return bool((overlay.unknown[nodes] @ rows).max() < rows.sum() / 2)
