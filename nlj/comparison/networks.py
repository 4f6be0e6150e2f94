"""The evidence of networks: the product of their blocks'."""

import logging
from collections.abc import Iterable, Sequence

import numpy as np

from nlj.comparison.records import note_errors
from nlj.data.blocks import Block, Completions
from nlj.errors import InputError, TooLargeError
from nlj.inference import incomplete
from nlj.inference.planner import integrate
from nlj.inference.results import Accuracy, Integrals
from nlj.model.named_priors import Component, PriorText
from nlj.model.priors import Prior
from nlj.reasoning.observed import Observed, priors_of

logger = logging.getLogger(__name__)


def of_blocks(blocks: Iterable[Block], data_sets: int, priors: Sequence[Prior], accuracy: Accuracy) -> Integrals:
    """Errors add in full, since blocks that share a seed are not independent."""
    total = Integrals.exactly(np.zeros(data_sets))
    for structure, nodes, weights, places, counts in blocks:
        own = tuple(priors[weight] for weight in weights[0])
        if isinstance(counts, Completions):
            found = incomplete.integrate(structure, counts, own, accuracy)
        else:
            found = integrate([Component(0.0, structure, own)], counts.select(slice(None)), accuracy)
        values, errors, methods = (field.reshape(len(nodes), -1) for field in found)
        total.log_evidence[places] += values.sum(0)
        total.error[places] += errors.sum(0)
        total.method[places] = np.maximum(total.method[places], methods.max(0))
    return total


def of_networks(
    networks: Sequence[Observed], prior: PriorText, combine: str, accuracy: Accuracy, by_trial: bool
) -> list[Integrals]:
    if combine != "noisy-logical":
        raise InputError(f"the causes of a network combine by noisy-logical gates, not by {combine!r}")
    results = []
    for each, priors in zip(networks, priors_of(prior, [each.graph for each in networks]), strict=True):
        data_sets = len(each.counts) if by_trial else each.groups.size
        try:
            results.append(found := of_blocks(each.blocks(priors, by_trial), data_sets, priors, accuracy))
        except TooLargeError as error:
            raise TooLargeError(f"{each.text!r:.200}: {error}") from None
        note_errors(f"{each.text!r:.200}", found.error, accuracy)
        if (found.log_evidence == -np.inf).any():
            logger.warning("%s", each.why_impossible())
    return results
