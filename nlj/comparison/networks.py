"""The evidence of networks: the product of their blocks'."""

import logging
from collections.abc import Iterable, Sequence

import numpy as np

from nlj.comparison.records import note_errors
from nlj.data.blocks import Block, Completions
from nlj.data.cells import Cells
from nlj.data.distinct import distinct
from nlj.errors import InputError, TooLargeError
from nlj.inference import incomplete
from nlj.inference.planner import integrate
from nlj.inference.results import Accuracy, Integrals
from nlj.model.named_priors import Component, PriorText
from nlj.model.priors import Prior
from nlj.reasoning.observed import Observed
from nlj.reasoning.priors import priors_of

logger = logging.getLogger(__name__)

_CELLS_FOR_A_DATA_SET = 64
"""With more cells than this, looking for equal data sets costs more than it is likely to save."""


def of_blocks(blocks: Iterable[Block], data_sets: int, priors: Sequence[Prior], accuracy: Accuracy) -> Integrals:
    """Errors add in full, since blocks that share a seed are not independent."""
    total = Integrals.exactly(np.zeros(data_sets))
    for block in blocks:
        found = _of_block(block, tuple(priors[weight] for weight in block.weights[0]), accuracy)
        values, errors, methods = (field.reshape(len(block.nodes), -1) for field in found)
        total.log_evidence[block.data_sets] += values.sum(0)
        total.error[block.data_sets] += errors.sum(0)
        total.method[block.data_sets] = np.maximum(total.method[block.data_sets], methods.max(0))
    return total


def _of_block(block: Block, priors: tuple[Prior, ...], accuracy: Accuracy) -> Integrals:
    """For each member and data set."""
    kind, examples = _distinct_data_sets(block.counts)
    counts = block.counts.select(examples)
    if isinstance(counts, Completions):
        found = incomplete.integrate(block.structure, counts, priors, accuracy)
    else:
        found = integrate([Component(0.0, block.structure, priors)], counts, accuracy)
    return Integrals(*(field[kind] for field in found))


def _distinct_data_sets(counts: Cells | Completions) -> tuple[np.ndarray | slice, np.ndarray | slice]:
    """A block is often the same in many: a trial that sets its nodes adds nothing to it."""
    tables = counts.likelihood().counts[:2] if isinstance(counts, Completions) else (counts.events, counts.trials)
    rows = np.concatenate([table.reshape(-1, counts.size) for table in tables])
    if counts.size < 2 or len(rows) > _CELLS_FOR_A_DATA_SET * counts.size:
        return slice(None), slice(None)
    return distinct(rows.astype(np.int64), counts.size)


def of_networks(
    networks: Sequence[Observed], prior: PriorText, combine: str, accuracy: Accuracy, by_trial: bool
) -> list[Integrals]:
    if combine != "noisy-logical":
        raise InputError(f"the causes of a network combine by noisy-logical gates, not by {combine!r}")
    results = []
    for each, priors in zip(networks, priors_of(prior, [each.graph for each in networks]), strict=True):
        data_sets = len(each.counts) if by_trial else each.groups.size
        try:
            found = of_blocks(each.blocks(priors, by_trial), data_sets, priors, accuracy)
        except TooLargeError as error:
            raise TooLargeError(f"{each.label}: {error}") from None
        note_errors(each.label, found.error, accuracy)
        if (found.log_evidence == -np.inf).any():
            logger.warning("%s", each.why_impossible())
        results.append(found)
    return results
