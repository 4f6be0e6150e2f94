"""The posterior of a network: the product of its blocks', which share no weight."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nlj.data.blocks import Completions
from nlj.data.table import Data, DataOptions, Marks
from nlj.errors import InputError
from nlj.fitting.network_problem import NetworkProblem
from nlj.fitting.posteriors import OfGroup, Posterior, posterior_of_group
from nlj.inference.mcmc import Draws, check_method
from nlj.inference.sampling import Batch
from nlj.model.named_priors import Component, PriorText
from nlj.progress import spinner
from nlj.reasoning.networks import Network
from nlj.reasoning.observed import Observed
from nlj.reasoning.predictions import predictions_by_group
from nlj.reasoning.priors import priors_of

_PREDICTING_DRAWS = 400
_SEEDS_APART, _SEEDS = 2**32, 2**63
"""Each node moves the seed on by the first. With one seed, the draws of like blocks would be alike."""
_ROUGHEST_FIRST = ("sampled", "adaptive", "exact")


class _Part(NamedTuple):
    """One member of a block, in one group."""

    posterior: OfGroup
    weights: np.ndarray
    """Their places among the network's; and the same for its unknown polarities."""
    polarities: np.ndarray


class _Joined:
    """One group's posterior, with its weights in the network's order."""

    def __init__(self, parts: list[_Part]) -> None:
        self._parts = [part.posterior for part in parts]
        self._weights = np.argsort(np.concatenate([part.weights for part in parts]))
        self._polarities = np.argsort(np.concatenate([part.polarities for part in parts]))

    @property
    def method(self) -> str:
        return min((part.method for part in self._parts), key=_ROUGHEST_FIRST.index)

    @cached_property
    def draws(self) -> Batch:
        """As many as the part with fewest has."""
        batches = [part.draws for part in self._parts]
        length = min(batch.diverging.shape[1] for batch in batches)
        weights, polarities, diverging = ([each[:, :length] for each in field] for field in zip(*batches, strict=True))
        return Batch(
            np.dstack(weights)[..., self._weights], np.dstack(polarities)[..., self._polarities], np.any(diverging, 0)
        )

    @property
    def mean(self) -> np.ndarray:
        return np.concatenate([part.mean for part in self._parts])[self._weights]

    @property
    def generative(self) -> np.ndarray:
        return np.concatenate([part.generative for part in self._parts])[self._polarities]

    def summary(self, tails: list[float]) -> pd.DataFrame:
        return pd.concat([part.summary(tails) for part in self._parts], ignore_index=True).iloc[self._weights]

    def masses(self, edges: np.ndarray) -> list[np.ndarray]:
        masses = [each for part in self._parts for each in part.masses(edges)]
        return [masses[place] for place in self._weights]


@dataclass(frozen=True, repr=False)
class NetworkPosterior(Posterior):
    _problem: Any
    _parts: Sequence[Any]

    def predict(self, data: Data, *, missing: str = "keep", na: Marks = None) -> pd.DataFrame:  # type: ignore[override]
        """As a fit's, averaged over 400 of the draws."""
        drawn = [self._networks(part.draws) for part in self._parts]
        _, found = predictions_by_group(drawn, self._groups, data, DataOptions(missing=missing, na=na))
        return found

    def _networks(self, draws: Batch) -> list[Network]:
        weights, polarities = map(np.concatenate, draws[:2])  # the chains, end to end
        chosen = np.linspace(0, len(weights) - 1, _PREDICTING_DRAWS).astype(int)
        return [self._problem.network(weights[draw], polarities[draw] > 0) for draw in chosen]


@spinner("Finding the posterior")
def posterior_of_network(observed: Observed, prior: PriorText, method: str, options: Draws) -> Posterior:
    check_method(method)
    problem = NetworkProblem(observed)
    (priors,) = priors_of(prior, [observed.graph])
    groups = observed.groups
    parts: list[list[_Part]] = [[] for _ in range(groups.size)]
    for block in problem.blocks(priors):
        if method == "exact" and isinstance(block.counts, Completions):
            raise InputError("with gaps or hidden variables a posterior is sampled: leave the method to auto")
        mixture = [Component(0.0, block.structure, tuple(priors[weight] for weight in block.weights[0]))]
        for member, polarities in enumerate(problem.polarities_of(block)):
            own = replace(options, seed=(options.seed + int(block.nodes[member, 0]) * _SEEDS_APART) % _SEEDS)
            for place, group in enumerate(block.data_sets.tolist(), member * len(block.data_sets)):
                counts = block.counts.select(slice(place, place + 1))
                posterior = posterior_of_group(mixture, counts, method, own, groups.size)
                parts[group].append(_Part(posterior, block.weights[member], polarities))
    return NetworkPosterior(problem, groups, list(map(_Joined, parts)))
