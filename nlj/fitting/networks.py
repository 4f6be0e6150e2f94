"""The fit of a network, put together from those of its blocks: their likelihoods multiply, and share no weight."""

import logging
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from nlj.data.blocks import Block, Completions
from nlj.data.table import Data, DataOptions, Marks
from nlj.errors import InputError, TooLargeError
from nlj.fitting.estimates import Estimates, Fit
from nlj.fitting.maximum import Maximum, pseudo_counts
from nlj.fitting.network_posteriors import posterior_of_network
from nlj.fitting.network_problem import NetworkProblem
from nlj.fitting.posteriors import Posterior
from nlj.fitting.problem import MAX_WEIGHTS
from nlj.inference import intervals
from nlj.inference.mcmc import Draws
from nlj.inference.modes import PseudoCounts
from nlj.kernels.gates import with_true_zeros
from nlj.kernels.likelihood import Likelihood
from nlj.model.lowering import likelihoods_of
from nlj.model.named_priors import PriorText
from nlj.progress import tracked
from nlj.reasoning.networks import Network
from nlj.reasoning.observed import Observed
from nlj.reasoning.predictions import predictions_by_group
from nlj.reasoning.priors import priors_of

logger = logging.getLogger(__name__)

MAX_ENTANGLED_WEIGHTS = 2 * MAX_WEIGHTS
_PROFILE_WORK = 2**32
"""About a minute. A block with unknown values that would need more gets no intervals."""
_OPEN_WEIGHTS = np.array([[0.2], [0.8]])
"""The alternatives of such a block's open weights: any two that differ show which answers depend on them."""
_MOST_ALTERNATIVES = 32


class NetworkFit(Fit):
    """The result of `fit` on a network. Its weights are named `effect ~ term`, unless a formula names them."""

    _problem: Any

    def __init__(self, observed: Observed, prior: PriorText, seed: int) -> None:
        (self._priors,) = priors_of(prior, [observed.graph])
        problem: Any = NetworkProblem(observed)
        super().__init__(problem, None, seed)

    def _estimate(self, prior: PseudoCounts | None, start: np.ndarray | None) -> Estimates:
        """Each block has a prior of its own."""
        problem, groups = self._problem, self._groups.size
        blocks = problem.blocks(self._priors)
        for block in blocks:
            _check_size(block)
        self._maxima = [(block, self._maximum_of(block)) for block in tracked(blocks, "Fitting")]

        weights = np.zeros((groups, len(self._priors)))
        polarities = np.zeros((groups, problem.unknown), bool)
        log_likelihood = np.zeros(groups)
        for block, maximum in self._maxima:
            _put(weights, block, block.weights, maximum.weights)
            _put(polarities, block, problem.polarities_of(block), maximum.polarities)
            log_likelihood[block.data_sets] += _over_members(block, maximum.log_likelihood)
        if (with_true_zeros(log_likelihood) == -np.inf).any():
            raise InputError(problem.observed.why_impossible())
        return Estimates(weights, polarities, log_likelihood)

    def _maximum_of(self, block: Block) -> Maximum:
        prior = pseudo_counts([self._priors[weight] for weight in block.weights[0]])
        return Maximum(block.structure, _likelihoods(block), prior, self._seed, partial(self._describe_in, block))

    def _describe_in(self, block: Block, place: int) -> str:
        return self._describe(block.data_sets[place % len(block.data_sets)])

    def _intervals(self, drop: float) -> intervals.Intervals:
        identified = np.ones(self._weights.shape, bool)
        limits = np.full((2, *self._weights.shape), np.nan)
        for block, maximum in self._maxima:
            if _is_beyond_profiles(maximum):
                _put(identified, block, block.weights, intervals.settled_by_known_rows(maximum.likelihoods[0]).T)
                if drop:
                    logger.warning(
                        "The gaps tie %s weights together, too many to profile: they have no intervals, and count as "
                        "identified only if the rows with no gaps show it.",
                        f"{block.weights.size:,}",
                    )
            elif drop:
                found = maximum.intervals(drop)
                for whole, own in zip((identified, *limits), (found.identified, *found.limits), strict=True):
                    _put(whole, block, block.weights, own.T)
            else:
                _put(identified, block, block.weights, maximum.identified.T)
        return intervals.Intervals(identified.T, limits.swapaxes(1, 2))

    @cached_property
    def _dimensions(self) -> np.ndarray:
        total = np.zeros(self._groups.size, int)
        for block, maximum in self._maxima:
            if isinstance(counts := block.counts, Completions):
                ranks = intervals.dimensions_with_gaps(counts.likelihood())
            else:
                polarities = np.hstack(maximum.most_likely_polarities)
                ranks = intervals.dimensions(block.structure, counts.packed, counts.trials > 0, polarities)
            total[block.data_sets] += _over_members(block, ranks)
        return total

    @property
    def circuit(self) -> Any:
        raise InputError("the fit of a network has a `network`, which has its `circuits`")

    @property
    def network(self) -> Any:
        return self._groups.by_group(self._networks, "network")

    @property
    def model(self) -> Any:
        return self.network

    @cached_property
    def _networks(self) -> list[Network]:
        open_parts: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in range(self._groups.size)]
        for block, maximum in self._maxima:
            for place, alternatives in enumerate(self._alternatives(block, maximum)):
                if alternatives is not None:
                    member, data_set = divmod(place, len(block.data_sets))
                    open_parts[block.data_sets[data_set]].append((block.weights[member], alternatives))
        networks = list(map(self._problem.network, self._weights, self._polarities))
        for net, weights, parts in zip(networks, self._weights, open_parts, strict=True):
            if parts:
                net.alternatives = net.graph.by_feature(_combined(weights, parts))
        return networks

    def _alternatives(self, block: Block, maximum: Maximum) -> list[np.ndarray | None]:
        """As `Maximum.alternatives`."""
        if not _is_beyond_profiles(maximum):
            return maximum.alternatives
        identified = self._identified.T[np.ix_(block.data_sets, block.weights[0])]
        return [
            None if is_known.all() else np.where(is_known[None], weights[None], _OPEN_WEIGHTS)
            for weights, is_known in zip(maximum.weights, identified, strict=True)
        ]

    def predict(self, data: Data, *, missing: str = "keep", na: Marks = None) -> pd.DataFrame:  # type: ignore[override]
        """A frame of the rows by the effects, as `nlj.predict` finds them. With `by=`, the rows need those columns."""
        networks = [[net] for net in self._networks]
        _, found = predictions_by_group(networks, self._groups, data, DataOptions(missing=missing, na=na))
        return found

    def _posterior(self, prior: PriorText, method: str, options: Draws) -> Posterior:
        return posterior_of_network(self._problem.observed, prior, method, options)


def _check_size(block: Block) -> None:
    size = block.weights.shape[1]
    has_gaps = isinstance(block.counts, Completions) and bool(block.counts.likelihood().sizes)
    most = MAX_ENTANGLED_WEIGHTS if has_gaps else MAX_WEIGHTS
    if size > most:
        raise TooLargeError(f"{size:,} weights must be fitted together, and the limit is {most:,}")


def _likelihoods(block: Block) -> list[Likelihood]:
    if isinstance(counts := block.counts, Completions):
        return [counts.likelihood()]
    return likelihoods_of(block.structure, counts.packed, counts.events, counts.trials)


def _is_beyond_profiles(maximum: Maximum) -> bool:
    likelihood = maximum.likelihoods[0]
    return likelihood.is_mixture and intervals.work(likelihood) > _PROFILE_WORK


def _put(whole: np.ndarray, block: Block, columns: np.ndarray, values: np.ndarray) -> None:
    """Put a block's `values[member and data set, i]` into `whole[data set, columns[member, i]]`."""
    by_member = values.reshape(len(columns), len(block.data_sets), columns.shape[1])
    whole[block.data_sets[None, :, None], columns[:, None]] = by_member


def _over_members(block: Block, values: np.ndarray) -> np.ndarray:
    """`[data set]`: the sums of `values[member and data set]`."""
    return values.reshape(len(block.nodes), -1).sum(0)


def _combined(weights: np.ndarray, open_parts: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """`[alternative, weight]`, from the places and alternatives of the parts that are open.

    Each part starts one further on in its own, so that they do not move in step.
    """
    longest = max(len(alternatives) for _, alternatives in open_parts)
    size = max(longest, min(longest + len(open_parts) - 1, _MOST_ALTERNATIVES))
    combined = np.tile(weights, (size, 1))
    for shift, (places, alternatives) in enumerate(open_parts):
        combined[:, places] = alternatives[(np.arange(size) + shift) % len(alternatives)]
    return np.unique(combined, axis=0)
