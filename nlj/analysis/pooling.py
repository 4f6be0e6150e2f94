"""A model whose weights vary over the groups of a column: its blocks, each over the groups that are pooled."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nlj.analysis.integrals import Integrator, integrators, note_troubles
from nlj.dataset.blocks import Block
from nlj.dataset.cells import Cells
from nlj.dataset.datasets import Dataset
from nlj.dataset.entangled import Completions
from nlj.dataset.options import DataOptions
from nlj.inference.pooling.grids import Pool, refined
from nlj.inference.results import ADAPTIVE, Accuracy, Integrals
from nlj.io.table import Groups, Names, as_list
from nlj.model.graph import Graph, term_key
from nlj.model.named_priors import Choice, by_weight, keys_of
from nlj.util.errors import InputError
from nlj.util.messages import suggestion
from nlj.util.progress import tracked
from nlj.util.values import fold

_GOAL = 0.01
"""The error of a log evidence, unless a tolerance is given."""


class Pooling(NamedTuple):
    column: str
    vary: list[str]
    """The weights that differ among its groups, by name or term. With none named, all the free ones do."""

    @classmethod
    def of(cls, pool: str | None, vary: Names) -> "Pooling | None":
        if pool is None:
            if as_list(vary):
                raise InputError("vary names the weights that differ among the groups of pool: give that column too")
            return None
        if not isinstance(pool, str):
            raise InputError(f"pool is one column's name, not {pool!r:.60}")
        return cls(pool, as_list(vary))

    def grouping(self, options: DataOptions) -> DataOptions:
        if fold(self.column) in map(fold, as_list(options.by)):
            raise InputError(f"the groups of {self.column} are either pooled or split with by, not both")
        return replace(options, by=[*as_list(options.by), self.column])

    def data_sets(self, dataset: Dataset) -> Groups:
        """The groups of `by` alone."""
        return dataset.table.groups(list(dataset.groups.labels)[:-1])

    def data_set_of_groups(self, dataset: Dataset) -> np.ndarray:
        found = np.zeros(dataset.groups.size, int)
        found[dataset.groups.of_row] = self.data_sets(dataset).of_row
        return found

    def check_names(self, graphs: list[Graph]) -> None:
        """Models may be compared, so a name need only be in one of them."""
        for name in self.vary:
            if not any(self._replace(vary=[name]).varies(graph).any() for graph in graphs):
                names = [weight for graph in graphs for weight in graph.result_names]
                advice = suggestion(name, names, "terms") if names else "all are fixed"
                raise InputError(f"{name!r} is to vary, and is no free weight: {advice}")

    def varies(self, graph: Graph) -> np.ndarray:
        """`[weight]`"""
        named = set(map(term_key, self.vary))
        keys = (
            {key for feature in features for key in keys_of(graph, feature)} for features in graph.features_of_weights
        )
        return np.array([not named or not named.isdisjoint(own) for own in keys], bool)


class PooledBlock(NamedTuple):
    data_set: int
    groups: np.ndarray
    """The numbers of the pool's, in its order."""
    nodes: np.ndarray
    weights: np.ndarray
    """Their places among the graph's."""
    pool: Pool


def pooled_blocks(dataset: Dataset, pooling: Pooling, choice: Choice) -> Iterator[PooledBlock]:
    """Those in which some weight varies, for each data set."""
    graph, varies = dataset.graph, pooling.varies(dataset.graph)
    priors = by_weight(choice, graph)
    data_set_of = pooling.data_set_of_groups(dataset)
    found: dict[tuple[int, int], list[tuple[np.ndarray, Cells | Completions]]] = defaultdict(list)
    members = {}
    for block in dataset.blocks(range(len(priors))):  # each weight is of its own kind, so that few nodes are alike
        for member in np.flatnonzero(varies[block.weights].any(1)).tolist():
            members[first := int(block.nodes[member, 0])] = block, member
            for data_set in np.unique(data_set_of[block.data_sets]).tolist():
                own = np.flatnonzero(data_set_of[block.data_sets] == data_set)
                found[data_set, first].append(
                    (block.data_sets[own], block.counts.select(member * len(block.data_sets) + own))
                )
    for (data_set, first), chunks in found.items():
        block, member = members[first]
        weights = block.weights[member]
        if len(block.structure.unknown) or not all(priors[weight].is_beta for weight in weights):
            raise InputError("pooled weights need uniform or Beta priors, and + or - in place of +-")
        groups, counts = zip(*chunks, strict=True)
        pool = Pool(block.structure, counts, [priors[weight].body for weight in weights], varies[weights].tolist())
        yield PooledBlock(data_set, np.concatenate(groups), block.nodes[member], weights, pool)


def common_blocks(dataset: Dataset, pooling: Pooling) -> Iterator[Block]:
    """Those in which no weight varies, on the groups of `by` alone."""
    varies = pooling.varies(dataset.graph)
    if varies.all() and all(map(dataset.graph.weights_of, range(len(dataset.graph.nodes)))):
        return
    together = replace(dataset, groups=pooling.data_sets(dataset))
    yield from (block for block in together.blocks(range(len(varies))) if not varies[block.weights].any())


def pooled_evidences(
    datasets: Sequence[Dataset], pooling: Pooling, choice: Choice, accuracy: Accuracy, combine: str
) -> list[Integrals]:
    """Each model's, with a note where its error is large or it cannot produce the data."""
    graphs, results = [dataset.graph for dataset in datasets], []
    pooling.check_names(graphs)
    for dataset, integrator in zip(datasets, integrators(graphs, choice, accuracy, combine), strict=True):
        results.append(found := pooled_evidence(dataset, pooling, choice, integrator, accuracy))
        note_troubles(replace(dataset, groups=pooling.data_sets(dataset)), found, accuracy)
    return results


def pooled_evidence(
    dataset: Dataset, pooling: Pooling, choice: Choice, integrator: Integrator, accuracy: Accuracy
) -> Integrals:
    """`[data set]`"""
    if integrator.is_linear:
        raise InputError("the linear model's weights cannot be pooled")
    total = integrator.of_blocks(common_blocks(dataset, pooling), pooling.data_sets(dataset).size)
    for block in tracked(list(pooled_blocks(dataset, pooling, choice)), "Pooling"):
        if any(chunk.impossible(block.pool.structure).any() for chunk in block.pool.chunks):
            total.log_evidence[block.data_set] = -np.inf
            continue
        grid, _, error = refined(block.pool, accuracy.tolerance or _GOAL)
        total.log_evidence[block.data_set] += grid.log_evidence
        total.error[block.data_set] += error
        total.method[block.data_set] = max(total.method[block.data_set], ADAPTIVE)
    return total
