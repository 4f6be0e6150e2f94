"""A model's greatest likelihood, put together from those of its blocks, which share no weight."""

import logging
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from nlj.analysis.impossible import why_impossible
from nlj.dataset.blocks import Block
from nlj.dataset.cells import Cells
from nlj.dataset.datasets import Dataset
from nlj.dataset.entangled import Completions
from nlj.inference.optimise import intervals
from nlj.inference.optimise.intervals import Intervals
from nlj.inference.optimise.maximum import Maximum, pseudo_counts
from nlj.inference.optimise.modes import PseudoCounts
from nlj.likelihood.gates import with_true_zeros
from nlj.model.alternatives import combined
from nlj.model.graph import Graph
from nlj.model.priors import Prior
from nlj.util.errors import ConvergenceError, InputError, TooLargeError
from nlj.util.limits import MAX_ENTANGLED_WEIGHTS, MAX_FITTED_WEIGHTS
from nlj.util.progress import tracked

logger = logging.getLogger(__name__)

_START_PSEUDO_COUNT = 0.1
"""It keeps a start off the faces."""


@dataclass(frozen=True)
class Estimates:
    """What a `Fit` holds. Each array starts with `[group]`, and a function is called only if its result is wanted."""

    weights: np.ndarray
    polarities: np.ndarray
    log_likelihood: np.ndarray
    intervals: Callable[[float], Intervals]
    """Finds intervals, given the fall in log-likelihood at their ends. At 0, only `identified` is wanted."""
    dimensions: Callable[[], np.ndarray]
    """How many combinations of the weights the data can tell apart."""
    alternatives: Callable[[], Sequence[np.ndarray | None]] | None = None
    """For each group that leaves weights open, others that are as good: `[alternative, weight]`."""


def check_few_weights(graph: Graph) -> None:
    if (size := max(node.size for node in graph.nodes)) > MAX_FITTED_WEIGHTS:
        raise TooLargeError(f"there are {size:,} weights, and the limit is {MAX_FITTED_WEIGHTS:,}: use fit_minibatch")


def possible_blocks(dataset: Dataset, kinds: Sequence[Hashable], for_fit: bool = False) -> list[Block]:
    """The blocks whose weights are to be estimated. Data that no weights could produce are refused."""
    check_few_weights(dataset.graph)
    blocks = list(dataset.blocks(kinds, for_fit=for_fit))
    is_impossible = np.zeros(dataset.groups.size, bool)
    for block in blocks:
        most = (
            MAX_FITTED_WEIGHTS
            if isinstance(block.counts, Cells) or not block.counts.has_gaps
            else MAX_ENTANGLED_WEIGHTS
        )
        if (size := block.weights.shape[1]) > most:
            raise TooLargeError(f"{size:,} weights must be fitted together, and the limit is {most:,}")
        is_impossible[block.data_sets] |= block.by_member(block.counts.impossible(block.structure)).any(0)
    refuse_impossible(dataset, is_impossible)
    if any(not isinstance(block.counts, Cells) and block.counts.swaps for block in blocks):
        logger.info(
            "Some hidden causes can trade places, so their labels are arbitrary: a fit is one of several that are as "
            "good, and a posterior is the same for each of them."
        )
    return blocks


def refuse_impossible(dataset: Dataset, is_impossible: np.ndarray) -> None:
    if is_impossible.any():
        raise InputError(why_impossible(dataset, is_impossible))


def maximise(dataset: Dataset, priors: Sequence[Prior], seed: int, start: np.ndarray | None = None) -> Estimates:
    """The weights of greatest posterior density under Beta priors. With a `start`, the mode that it leads to."""
    return _Maxima(dataset, priors, seed, start).estimates()


class _Maxima:
    def __init__(self, dataset: Dataset, priors: Sequence[Prior], seed: int, start: np.ndarray | None) -> None:
        self._dataset = dataset
        self._shape = dataset.groups.size, len(priors)

        def of_block(block: Block) -> Maximum:
            own = block.weights[0]
            counts = block.counts if start is not None else _started_from_known_rows(dataset.graph, block, seed)
            likelihoods = counts.likelihoods(block.structure)
            prior = pseudo_counts([priors[weight] for weight in own.tolist()])
            describe = partial(self._describe, block)
            return Maximum(block.structure, likelihoods, prior, seed, describe, None if start is None else start[own])

        blocks = possible_blocks(dataset, priors, for_fit=True)
        self._maxima = [(block, of_block(block)) for block in tracked(blocks, "Fitting")]

    def _describe(self, block: Block, place: int) -> str:
        group = block.data_sets[place % len(block.data_sets)]
        return self._dataset.model.label + self._dataset.groups.describe(group)

    def estimates(self) -> Estimates:
        graph, groups = self._dataset.graph, self._dataset.groups.size
        weights = np.zeros(self._shape)
        polarities = np.zeros((groups, graph.unknown_starts[-1]), bool)
        log_likelihood = np.zeros(groups)
        for block, maximum in self._maxima:
            block.put(weights, block.weights, maximum.weights)
            block.put(polarities, block.polarities(graph), maximum.polarities)
            log_likelihood[block.data_sets] += block.by_member(maximum.log_likelihood).sum(0)
        refuse_impossible(self._dataset, with_true_zeros(log_likelihood) == -np.inf)
        alternatives = partial(self._alternatives, weights)
        return Estimates(weights, polarities, log_likelihood, self._intervals, self._dimensions, alternatives)

    def _intervals(self, drop: float) -> Intervals:
        identified = np.ones(self._shape, bool)
        limits = np.full((2, *self._shape), np.nan)
        for block, maximum in self._maxima:
            if not drop:
                block.put(identified, block.weights, maximum.identified.T)
                continue
            found = maximum.intervals(drop)
            if maximum.is_beyond_profiles:
                _note_no_profiles(block, has_limits=not np.isnan(found.limits).all())
            for whole, own in zip((identified, *limits), (found.identified, *found.limits), strict=True):
                block.put(whole, block.weights, own.T)
        return Intervals(identified.T, limits.swapaxes(1, 2))

    def _dimensions(self) -> np.ndarray:
        total = np.zeros(self._dataset.groups.size, int)
        for block, maximum in self._maxima:
            polarities = np.hstack(maximum.most_likely_polarities)
            if isinstance(counts := block.counts, Cells):
                ranks = intervals.dimensions(block.structure, counts, polarities)
            else:
                ranks = intervals.dimensions_with_gaps(maximum.likelihoods[0], polarities)
            total[block.data_sets] += block.by_member(ranks).sum(0)
        return total

    def _alternatives(self, weights: np.ndarray) -> list[np.ndarray | None]:
        open_parts: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in weights]
        for block, maximum in self._maxima:
            for place, alternatives in enumerate(maximum.alternatives):
                if alternatives is not None:
                    member, data_set = divmod(place, len(block.data_sets))
                    open_parts[block.data_sets[data_set]].append((block.weights[member], alternatives))
        return list(map(combined, weights, open_parts))


def _started_from_known_rows(graph: Graph, block: Block, seed: int) -> Cells | Completions:
    """Where each step of a search is slow, each formula's own search on the rows that it knows gives a near start."""
    counts = block.counts
    if isinstance(counts, Cells) or not counts.known_rows:
        return counts
    guess, place = counts.likelihoods(block.structure)[0].guess.copy(), np.zeros(len(graph.weight_names), int)
    place[block.weights[0]] = np.arange(len(guess))
    for node, cells in counts.known_rows:
        structure, own = graph.nodes[node], graph.weights_of(node)
        few = np.full((len(own), 1), _START_PSEUDO_COUNT)
        prior = PseudoCounts(few, few, 0 * few)
        with suppress(ConvergenceError):
            guess[place[own]] = Maximum(structure, cells.likelihoods(structure), prior, seed, str).weights.T
    return counts.with_guess(guess)


def _note_no_profiles(block: Block, has_limits: bool) -> None:
    start = f"The gaps tie {block.weights.size:,} weights together, too many to profile"
    if has_limits:
        logger.info("%s: their intervals are from the observed information.", start)
    else:
        logger.warning(
            "%s: they have no intervals, and count as identified only if the rows with no gaps show it.", start
        )
