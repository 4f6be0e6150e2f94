"""The fit and the posterior of a network, put together from those of its blocks."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nlj.data.blocks import Block, Completions
from nlj.data.table import Data, DataOptions, Groups, Marks, with_results
from nlj.errors import InputError, TooLargeError
from nlj.fitting.estimates import Fit
from nlj.fitting.maximum import Maximum, pseudo_counts
from nlj.fitting.posteriors import OfGroup, Posterior, posterior_of_group
from nlj.fitting.problem import MAX_WEIGHTS, Listing, gate_words
from nlj.inference import intervals
from nlj.inference.mcmc import Draws, check_method
from nlj.inference.sampling import Batch
from nlj.kernels.gates import is_generative, with_true_zeros
from nlj.kernels.likelihood import Likelihood
from nlj.model.graph import Graph
from nlj.model.lowering import likelihoods_of
from nlj.model.named_priors import Component, PriorText
from nlj.model.priors import Prior
from nlj.model.structure import FIXED
from nlj.reasoning.networks import Network
from nlj.reasoning.observed import Observed, priors_of
from nlj.reasoning.predictions import predictions_by_group

logger = logging.getLogger(__name__)

MAX_ENTANGLED_WEIGHTS = 2 * MAX_WEIGHTS
_PROFILE_WORK = 2**32
"""About a minute. A block with unknown values that would need more gets no intervals."""
_OPEN_WEIGHTS = np.array([[0.2], [0.8]])
_MOST_ALTERNATIVES, _PREDICTING_DRAWS = 32, 400


class NetworkProblem(Listing):
    """A network's records have one row for each free weight."""

    def __init__(self, observed: Observed) -> None:
        self.observed, self.graph = observed, observed.graph
        self.text, self.weight_names, self.groups = observed.text, observed.graph.weight_names, observed.groups
        self.trials_of_row, self.listed = observed.counts, np.arange(len(self.weight_names))
        self._unknown_starts = np.cumsum([0, *(len(node.unknown) for node in self.graph.nodes)])
        self.unknown = int(self._unknown_starts[-1])

    def blocks(self, priors: Sequence[Prior]) -> list[Block]:
        blocks = list(self.observed.blocks(priors))
        if any(block.counts.impossible(block.structure).any() for block in blocks):
            raise InputError(self.observed.why_impossible())
        return blocks

    def polarities_of(self, block: Block) -> np.ndarray:
        """`[member, unknown]`: the places of a block's unknown polarities among the network's."""
        starts = self._unknown_starts
        return np.array([[u for n in own for u in range(starts[n], starts[n + 1])] for own in block.nodes], int)

    def settled(self, polarities: np.ndarray) -> Graph:
        pairs = zip(self.graph.nodes, np.split(polarities, self._unknown_starts[1:-1]), strict=True)
        return (
            replace(self.graph, nodes=tuple(node.settled(own) for node, own in pairs)) if self.unknown else self.graph
        )

    @cached_property
    def _features(self) -> list[list[int]]:
        """Of each free weight."""
        found: list[list[int]] = [[] for _ in self.weight_names]
        for feature in np.flatnonzero(self.graph.weight_of != FIXED).tolist():
            found[self.graph.weight_of[feature]].append(feature)
        return found

    @cached_property
    def _first_nodes(self) -> list[np.ndarray]:
        return [(replace(node, ties=None) if node.ties else node).first_nodes for node in self.graph.nodes]

    def by_record(self, values: np.ndarray, if_fixed: Any = None) -> np.ndarray:
        return values.ravel()

    def generative(self, unknown: np.ndarray) -> np.ndarray:
        by_feature = []
        for node, first, own in zip(
            self.graph.nodes, self._first_nodes, np.split(unknown, self._unknown_starts[1:-1], 1), strict=True
        ):
            by_feature.append(np.tile(is_generative(node.gate) * 1.0, (len(unknown), 1)))
            by_feature[-1][:, node.unknown] = own
            by_feature[-1] = by_feature[-1][:, first]
        return np.concatenate(by_feature, axis=1)[:, [features[0] for features in self._features]].ravel()

    def records(self, polarities: np.ndarray, columns: dict[str, Any], groups: Groups) -> pd.DataFrame:
        """A shared weight lists its effects, and its gates if they differ."""
        graph, own_polarities = self.graph, np.split(polarities, self._unknown_starts[1:-1], axis=1)
        nodes = zip(graph.nodes, own_polarities, self._first_nodes, strict=True)
        words = np.concatenate([gate_words(node.gates_given(own)[:, first]) for node, own, first in nodes], axis=1)
        effects = np.repeat(np.array(graph.names[: len(graph.nodes)], object), np.diff(graph.starts))
        labels, firsts = [label for node in graph.nodes for label in node.labels], [own[0] for own in self._features]
        gates = words[:, firsts]
        for weight, own in enumerate(self._features):
            if len(own) > 1:
                gates[:, weight] = [row[0] if len(set(row)) == 1 else ", ".join(row) for row in words[:, own]]
        first = {
            "effect": np.tile(
                np.array([", ".join(dict.fromkeys(effects[own])) for own in self._features], object), groups.size
            ),
            "term": np.tile(np.array([graph.ties[f] or labels[f] for f in firsts], object), groups.size),
            "gate": gates.ravel(),
        }
        labelled = [(name, np.repeat(values, len(firsts))) for name, values in groups.labels.items()]
        return with_results(labelled, first | columns)


def _placed(found: np.ndarray, block: Block, columns: np.ndarray, values: np.ndarray) -> None:
    """Put a block's `values[member and data set, column]` into `found[data set, column]`."""
    by_member = values.reshape(len(columns), len(block.data_sets), columns.shape[1])
    found[block.data_sets[None, :, None], columns[:, None]] = by_member


class NetworkFit(Fit):
    """The result of `fit` on a network. Its weights are named `effect ~ term`, unless a formula names them."""

    _problem: Any

    def __init__(self, observed: Observed, prior: PriorText, seed: int) -> None:
        self._problem = problem = NetworkProblem(observed)
        self._groups, self._seed, (priors,) = observed.groups, seed, priors_of(prior, [observed.graph])
        self._weights = np.zeros((self._groups.size, len(priors)))
        self._polarities = np.zeros((self._groups.size, problem.unknown), bool)
        self._log_likelihood, self._maxima = np.zeros(self._groups.size), list[tuple[Block, Maximum]]()
        for block in problem.blocks(priors):
            structure, _, weights, data_sets, counts = block
            if weights.shape[1] > (most := MAX_ENTANGLED_WEIGHTS if isinstance(counts, Completions) else MAX_WEIGHTS):
                raise TooLargeError(f"{weights.shape[1]:,} weights must be fitted together, and the limit is {most:,}")

            def describe(place: int, data_sets: np.ndarray = data_sets) -> str:
                return f"{observed.text!r:.200}{self._groups.describe(data_sets[place % len(data_sets)])}"

            prior_of_block = pseudo_counts([priors[weight] for weight in weights[0]])
            found = Maximum(structure, _likelihoods(block), prior_of_block, seed, describe)
            _placed(self._weights, block, weights, found.weights)
            _placed(self._polarities, block, problem.polarities_of(block), found.polarities)
            self._log_likelihood[data_sets] += found.log_likelihood.reshape(len(weights), -1).sum(0)
            self._maxima.append((block, found))
        if (with_true_zeros(self._log_likelihood) == -np.inf).any():
            raise InputError(observed.why_impossible())

    def _intervals(self, drop: float) -> intervals.Intervals:
        identified, limits = np.ones(self._weights.shape, bool), np.full((2, *self._weights.shape), np.nan)
        for block, maximum in self._maxima:
            if _is_beyond_profiles(maximum.likelihoods[0]):
                _placed(identified, block, block.weights, intervals.settled_by_known_rows(maximum.likelihoods[0]).T)
                if drop:
                    logger.warning(
                        "The gaps tie %s weights together, too many to profile: they have no intervals, and count as "
                        "identified only if the rows with no gaps show it.",
                        f"{block.weights.size:,}",
                    )
                continue
            found = maximum.intervals(drop) if drop else intervals.Intervals(maximum.identified, ())
            for whole, own in zip((identified, *limits), (found.identified, *found.limits), strict=False):
                _placed(whole, block, block.weights, own.T)
        return intervals.Intervals(identified.T, limits.swapaxes(1, 2))

    @cached_property
    def _identified(self) -> np.ndarray:
        return self._intervals(0).identified

    @cached_property
    def _dimensions(self) -> np.ndarray:
        total = np.zeros(self._groups.size, int)
        for (structure, _, weights, data_sets, counts), maximum in self._maxima:
            if isinstance(counts, Completions):
                ranks = intervals.dimensions_with_gaps(counts.likelihood())
            else:
                ranks = intervals.dimensions(
                    structure, counts.packed, counts.trials > 0, np.hstack(maximum.most_likely_polarities)
                )
            total[data_sets] += ranks.reshape(len(weights), -1).sum(0)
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
        others: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in self._weights]
        for block, maximum in self._maxima:
            for place, found in enumerate(self._alternatives(block, maximum)):
                member, data_set = divmod(place, len(block.data_sets))
                others[block.data_sets[data_set]] += [] if found is None else [(block.weights[member], found)]
        networks = []
        for weights, polarities, open_parts in zip(self._weights, self._polarities, others, strict=True):
            graph = self._problem.settled(polarities)
            networks.append(Network(graph, graph.by_feature(weights)))
            if open_parts:
                alternatives = np.tile(weights, (max(len(found) for _, found in open_parts) + len(open_parts) - 1, 1))
                for shift, (places, found) in enumerate(open_parts):  # so that the blocks do not move in step
                    alternatives[:, places] = found[(np.arange(len(alternatives)) + shift) % len(found)]
                networks[-1].alternatives = graph.by_feature(np.unique(alternatives[:_MOST_ALTERNATIVES], axis=0))
        return networks

    def _alternatives(self, block: Block, maximum: Maximum) -> list[np.ndarray | None]:
        if not _is_beyond_profiles(maximum.likelihoods[0]):
            return maximum.alternatives
        pairs = zip(maximum.weights, self._identified.T[block.data_sets][:, block.weights[0]], strict=True)
        return [
            None if known.all() else np.where(known[None], weights[None], _OPEN_WEIGHTS) for weights, known in pairs
        ]

    def predict(self, data: Data, *, missing: str = "keep", na: Marks = None) -> pd.DataFrame:  # type: ignore[override]
        """A frame of the rows by the effects, as `nlj.predict` finds them. With `by=`, the rows need those columns."""
        return predictions_by_group(
            [[each] for each in self._networks], self._groups, data, DataOptions(missing=missing, na=na)
        )[1]

    def _posterior(self, prior: PriorText, method: str, options: Draws) -> Posterior:
        return posterior_of_network(self._problem.observed, prior, method, options)


def _likelihoods(block: Block) -> list[Likelihood]:
    if isinstance(counts := block.counts, Completions):
        return [counts.likelihood()]
    return likelihoods_of(block.structure, counts.packed, counts.events, counts.trials)


def _is_beyond_profiles(likelihood: Likelihood) -> bool:
    return likelihood.is_mixture and intervals.work(likelihood) > _PROFILE_WORK


@dataclass(frozen=True)
class _Joined:
    """One group's posterior. Those of its blocks are independent."""

    parts: list[OfGroup]
    weights: np.ndarray
    """For each of the network's, its place among those of all the parts; and the same for the unknown polarities."""
    polarities: np.ndarray

    @property
    def method(self) -> str:
        methods = {part.method for part in self.parts}
        return next(method for method in ("sampled", "adaptive", "exact") if method in methods)

    @cached_property
    def draws(self) -> Batch:
        length = min(part.draws.diverging.shape[1] for part in self.parts)
        weights, polarities, diverging = zip(*([x[:, :length] for x in part.draws] for part in self.parts), strict=True)
        return Batch(
            np.dstack(weights)[..., self.weights], np.dstack(polarities)[..., self.polarities], np.any(diverging, 0)
        )

    @property
    def mean(self) -> np.ndarray:
        return np.concatenate([part.mean for part in self.parts])[self.weights]

    @property
    def generative(self) -> np.ndarray:
        return np.concatenate([part.generative for part in self.parts])[self.polarities]

    def summary(self, tails: list[float]) -> pd.DataFrame:
        return pd.concat([part.summary(tails) for part in self.parts], ignore_index=True).iloc[self.weights]

    def masses(self, edges: np.ndarray) -> list[np.ndarray]:
        masses = [each for part in self.parts for each in part.masses(edges)]
        return [masses[place] for place in self.weights]


@dataclass(frozen=True, repr=False)
class NetworkPosterior(Posterior):
    _problem: Any
    _parts: Sequence[Any]

    def predict(self, data: Data, *, missing: str = "keep", na: Marks = None) -> pd.DataFrame:  # type: ignore[override]
        """As a fit's, averaged over 400 of the draws."""

        def networks(draws: Batch) -> Iterator[Network]:
            weights, polarities = (np.concatenate(x) for x in draws[:2])
            for draw in np.linspace(0, len(weights) - 1, _PREDICTING_DRAWS).astype(int):
                graph = self._problem.settled(polarities[draw] > 0)
                yield Network(graph, graph.by_feature(weights[draw]))

        drawn = [list(networks(part.draws)) for part in self._parts]
        return predictions_by_group(drawn, self._groups, data, DataOptions(missing=missing, na=na))[1]


def posterior_of_network(observed: Observed, prior: PriorText, method: str, options: Draws) -> Posterior:
    check_method(method)
    problem, (priors,), groups = NetworkProblem(observed), priors_of(prior, [observed.graph]), observed.groups
    of_groups: list[list[tuple[OfGroup, np.ndarray, np.ndarray]]] = [[] for _ in range(groups.size)]
    for block in problem.blocks(priors):
        structure, _, weights, data_sets, counts = block
        mixture = [Component(0.0, structure, tuple(priors[weight] for weight in weights[0]))]
        if method == "exact" and isinstance(counts, Completions):
            raise InputError("with gaps or hidden variables a posterior is sampled: leave the method to auto")
        for member, polarities in enumerate(problem.polarities_of(block)):
            # With one seed, the draws of like blocks would be alike.
            own = replace(options, seed=(options.seed + int(block.nodes[member, 0]) * 2**32) % 2**63)
            for place, group in enumerate(data_sets.tolist(), member * len(data_sets)):
                part = posterior_of_group(mixture, counts.select(slice(place, place + 1)), method, own, groups.size)
                of_groups[group].append((part, weights[member], polarities))
    joined = []
    for found in of_groups:
        parts, weights_of, polarities_of = zip(*found, strict=True)
        joined.append(
            _Joined(list(parts), np.argsort(np.concatenate(weights_of)), np.argsort(np.concatenate(polarities_of)))
        )
    return NetworkPosterior(problem, groups, joined)
