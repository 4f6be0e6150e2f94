"""A model's marginal likelihood on each data set: the product of its blocks'."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from nlj.analysis.comparisons import note_errors
from nlj.analysis.impossible import why_impossible
from nlj.dataset.blocks import Block
from nlj.dataset.cells import Cells
from nlj.dataset.datasets import Dataset
from nlj.dataset.entangled import Completions
from nlj.inference.planner import integrate, integrate_linear
from nlj.inference.quadrature import linear
from nlj.inference.results import EXACT, Accuracy, Integrals
from nlj.model.graph import Graph
from nlj.model.named_priors import Choice, GraphPrior, priors_over
from nlj.model.structure import Structure
from nlj.util.distinct import distinct
from nlj.util.errors import InputError, TooLargeError

logger = logging.getLogger(__name__)

_FEW_MODELS = 4
"""Past so many, a compile for each would take longer than their integrals do."""

NOISY_LOGICAL, LINEAR = "noisy-logical", "linear"
_CELLS_FOR_A_DATA_SET = 64
"""With more cells than this, looking for equal data sets costs more than it is likely to save."""


class Integrator:
    """Integrates the blocks of one graph under its prior."""

    def __init__(self, graph: Graph, prior: GraphPrior, accuracy: Accuracy, combine: str = NOISY_LOGICAL) -> None:
        if combine not in (NOISY_LOGICAL, LINEAR):
            raise InputError(f"combine must be {NOISY_LOGICAL} or {LINEAR}, not {combine!r}")
        self.prior = prior
        self.is_linear = combine == LINEAR
        self._accuracy = accuracy
        if self.is_linear and not prior.is_uniform:
            raise InputError(
                "the linear model's prior is uniform over the weights that give probabilities: it takes no other"
            )
        for node in graph.nodes if self.is_linear else ():
            linear.check_meaning(node)

    def of_blocks(self, blocks: Iterable[Block], data_sets: int) -> Integrals:
        """Errors add in full, since blocks that share a seed are not independent."""
        total = Integrals(np.zeros(data_sets), np.zeros(data_sets), np.full(data_sets, EXACT))
        for block in blocks:
            found = self.of_counts(block.structure, block.nodes[0], block.counts)
            values, errors, methods = map(block.by_member, found)
            total.log_evidence[block.data_sets] += values.sum(0)
            total.error[block.data_sets] += errors.sum(0)
            total.method[block.data_sets] = np.maximum(total.method[block.data_sets], methods.max(0))
        return total

    def of_counts(self, structure: Structure, nodes: Sequence[int], counts: Cells | Completions) -> Integrals:
        """For each data set of the counts of a block, which joins these nodes in this structure."""
        kind, counts = _distinct_data_sets(counts)
        if not self.is_linear:
            found = integrate(self.prior.mixture(structure, nodes), counts, self._accuracy)
        elif isinstance(counts, Cells):
            found = integrate_linear(structure, counts, self._accuracy)
        else:
            raise InputError("the linear model needs every cause's value: it cannot sum over gaps or hidden variables")
        return Integrals(*(field[kind] for field in found))


def _distinct_data_sets(counts: Cells | Completions) -> tuple[np.ndarray | slice, Cells | Completions]:
    """A block is often the same in many: a trial that sets its nodes adds nothing to it, and small counts recur."""
    if counts.size > 1:
        rows = np.concatenate(counts.tables)
        if len(rows) <= _CELLS_FOR_A_DATA_SET * counts.size:
            kind, examples = distinct(rows.astype(np.int64), counts.size)
            if len(examples) < counts.size:
                return kind, counts.select(examples)
    return slice(None), counts


def integrators(graphs: Sequence[Graph], choice: Choice, accuracy: Accuracy, combine: str) -> list[Integrator]:
    """An integrator for each of some models that are compared."""
    priors = priors_over(choice, graphs)
    return [Integrator(graph, prior, accuracy, combine) for graph, prior in zip(graphs, priors, strict=True)]


def marginal_likelihoods(
    datasets: Sequence[Dataset],
    choice: Choice,
    accuracy: Accuracy,
    combine: str = NOISY_LOGICAL,
    by_trial: bool = False,
) -> list[Integrals]:
    """Each model's, with a note where its error is large or it cannot produce the data."""
    accuracy = replace(accuracy, is_one_of_many=len(datasets) > _FEW_MODELS)
    results = []
    graphs = [dataset.graph for dataset in datasets]
    for dataset, integrator in zip(datasets, integrators(graphs, choice, accuracy, combine), strict=True):
        size = len(dataset.table) if by_trial else dataset.groups.size
        try:
            found = integrator.of_blocks(dataset.blocks(integrator.prior.kinds, by_trial), size)
        except TooLargeError as error:
            raise TooLargeError(f"{dataset.model.label}: {error}") from None
        note_troubles(dataset, found, accuracy, by_trial)
        results.append(found)
    return results


def note_troubles(dataset: Dataset, found: Integrals, accuracy: Accuracy, by_trial: bool = False) -> None:
    note_errors(dataset.model.label, found.error, accuracy)
    if (is_impossible := found.log_evidence == -np.inf).any():
        logger.warning("%s", why_impossible(dataset, is_impossible, by_trial))
