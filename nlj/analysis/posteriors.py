"""The posterior of a model's weights: the product of its blocks', which share no weight."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from nlj.analysis.integrals import Integrator
from nlj.analysis.maxima import maximise, possible_blocks, refuse_impossible
from nlj.analysis.models import dataset_of
from nlj.analysis.pooling import Pooling, common_blocks, pooled_blocks
from nlj.analysis.predictions import Predictions, predict_rows
from nlj.analysis.weight_tables import WeightTable
from nlj.dataset.blocks import Block
from nlj.dataset.datasets import Dataset
from nlj.dataset.options import DataOptions
from nlj.formats.formulas import Model
from nlj.inference.pooling.posteriors import check_pooled_weights, pooled_posteriors
from nlj.inference.posteriors import BlockPosterior, block_posterior, mean_chances
from nlj.inference.results import Accuracy
from nlj.inference.sampling.mcmc import Draws, check_method
from nlj.inference.sampling.samplers import Batch
from nlj.io.table import Data, Groups, Marks, Names
from nlj.likelihood.gates import with_true_zeros
from nlj.model.graph import Graph
from nlj.model.logits import logit
from nlj.model.lowering import features_on
from nlj.model.named_priors import GraphPrior, PriorText, for_strength, parse_prior, priors_over
from nlj.model.priors import Prior
from nlj.util.display import as_html
from nlj.util.distinct import distinct_flags
from nlj.util.errors import InputError, check_level, require_extra
from nlj.util.limits import MAX_POOLED_WEIGHTS
from nlj.util.progress import spinner, tracked

if TYPE_CHECKING:
    from nlj.queries.findings import Values
    from nlj.queries.network import Network

_QUESTIONED_DRAWS = 400
_SEEDS_APART, _SEEDS = 2**32, 2**63
"""Each node moves the seed on by the first. With one seed, the draws of like blocks would be alike."""
_ROUGHEST_FIRST = ("sampled", "adaptive", "exact")
_IF_FIXED = {"sd": 0.0, "error": 0.0, "method": "exact", "r_hat": np.nan, "ess": np.nan}


class _Part(NamedTuple):
    """One member of a block, in one group."""

    posterior: BlockPosterior
    nodes: np.ndarray
    weights: np.ndarray
    """Their places among the graph's; and the same for its unknown polarities."""
    polarities: np.ndarray


class _GroupPosterior:
    """One group's, with its weights in the graph's order. It is a `Predictor`."""

    def __init__(self, graph: Graph, parts: list[_Part]) -> None:
        self._graph = graph
        self._parts = [part.posterior for part in parts]
        self._of_lone_nodes = {int(part.nodes[0]): part.posterior for part in parts if len(part.nodes) == 1}
        self._weights = np.argsort(np.concatenate([part.weights for part in parts]))
        self._polarities = np.argsort(np.concatenate([part.polarities for part in parts]))

    @property
    def method(self) -> str:
        return min((part.method for part in self._parts), key=_ROUGHEST_FIRST.index)

    @cached_property
    def draws(self) -> Batch:
        """As many as the part with fewest has."""
        weights, polarities, diverging = _of_one_length([part.draws for part in self._parts])
        return Batch(
            np.dstack(weights)[..., self._weights], np.dstack(polarities)[..., self._polarities], np.any(diverging, 0)
        )

    @property
    def mean(self) -> np.ndarray:
        return np.concatenate([part.mean for part in self._parts])[self._weights]

    @property
    def generative(self) -> np.ndarray:
        return np.concatenate([part.generative for part in self._parts])[self._polarities]

    def summary(self, tails: list[float]) -> dict[str, np.ndarray]:
        columns = _end_to_end([part.summary(tails) for part in self._parts])
        return {name: column[self._weights] for name, column in columns.items()}

    def masses(self, edges: np.ndarray) -> list[np.ndarray]:
        masses = [each for part in self._parts for each in part.masses(edges)]
        return [masses[place] for place in self._weights]

    def given_causes(self, node: int, x: np.ndarray, with_gaps: Collection[str]) -> np.ndarray:
        structure = self._graph.nodes[node]
        state, examples = distinct_flags(x)
        on = np.asarray(features_on(structure.with_gap_states(with_gaps), x[examples])).T
        if node in self._of_lone_nodes:
            return self._of_lone_nodes[node].predict(on)[state]
        weights, polarities, _ = self.draws
        own = Batch(weights[..., self._graph.weights_of(node)], polarities[..., self._graph.polarities_of(node)], _)
        return mean_chances(structure, on, own)[state]

    def is_independent(self, node: int) -> bool:
        return node in self._of_lone_nodes

    def networks(self, with_gaps: Collection[str] = ()) -> list["Network"]:
        from nlj.queries.network import Network

        graph = self._graph.with_gap_states(with_gaps)
        weights, polarities = map(np.concatenate, self.draws[:2])  # the chains, end to end
        chosen = np.linspace(0, len(weights) - 1, _QUESTIONED_DRAWS).astype(int)
        return [Network(graph.settled(polarities[draw] > 0), graph.by_feature(weights[draw])) for draw in chosen]


def _end_to_end(tables: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """A column that one of them lacks is NaN there."""
    names = dict.fromkeys(name for table in tables for name in table)
    return {
        name: np.concatenate([own[name] if name in own else own["mean"] * np.nan for own in tables]) for name in names
    }


def _of_one_length(batches: Sequence[Batch]) -> list[list[np.ndarray]]:
    """Each field of these batches, cut to the draws of the shortest."""
    length = min(batch.diverging.shape[1] for batch in batches)
    return [[each[:, :length] for each in field] for field in zip(*batches, strict=True)]


class _Pooled(NamedTuple):
    typical: "Posterior"
    """That of sigmoid(μ), in each group of `by`."""
    spreads: np.ndarray
    """`[group of by, weight]`"""
    dataset: Dataset


@dataclass(frozen=True, repr=False)
class Posterior:
    """The result of `posterior`. With `by=`, a Series becomes a frame of groups by terms, and an array gains a first
    axis of groups. Under `+-`, a weight's posterior is over both of its polarities."""

    _text: str
    _table: WeightTable
    _groups: Groups
    _parts: Sequence[_GroupPosterior]
    _pooled: _Pooled | None = None

    @property
    def is_pooled(self) -> bool:
        return self._pooled is not None

    @property
    def population(self) -> pd.DataFrame:
        """With `pool=`, for each `term`: `mean, sd, lower, upper` of the typical weight, and the logits' `spread`."""
        return self.population_at(0.95)

    def population_at(self, level: float) -> pd.DataFrame:
        if self._pooled is None:
            raise InputError("only pooled weights have a population: name the groups' column in pool")
        typical, spreads, _ = self._pooled
        return typical.summary(level).assign(spread=self._table.by_record(spreads, 0.0))

    def population_shares(self, edges: np.ndarray) -> np.ndarray:
        """`[weight, group of by, bin]`: how weights are spread in a population at the posterior's means."""
        from scipy.special import ndtr

        assert self._pooled is not None
        typical, spreads, _ = self._pooled
        centres, logits = logit(np.atleast_2d(typical.mean)).T[..., None], logit(edges)[None, None]
        return np.diff(ndtr((logits - centres) / spreads.T[..., None].clip(1e-9)))

    @cached_property
    def alone(self) -> pd.DataFrame:
        """With `pool=`, each group's most likely weights by its own trials, as `mean` has the pooled ones."""
        if self._pooled is None:
            raise InputError("these weights are not pooled")
        found = maximise(self._pooled.dataset, [Prior()] * len(self._table.names), seed=0)
        return self._table.by_name(
            np.where(found.intervals(0).identified.T, found.weights, np.nan), "weight", self._groups
        )

    @property
    def method(self) -> Any:
        """`exact`, `adaptive` or `sampled`: how the summaries were found."""
        return self._groups.by_group([part.method for part in self._parts], "method")

    @property
    def mean(self) -> Any:
        return self._table.by_name(np.array([part.mean for part in self._parts]), "mean", self._groups)

    @cached_property
    def _draws(self) -> Batch:
        if not self._groups.labels:
            return self._parts[0].draws
        return Batch(*map(np.stack, _of_one_length([part.draws for part in self._parts])))

    @property
    def draws(self) -> np.ndarray:
        """Joint draws `[chain, draw, weight]`. Unless the method is `sampled`, they are made when first asked for."""
        return self._draws.weights

    @property
    def generative(self) -> np.ndarray:
        """`[chain, draw, +-]`: whether each `+-` of the formula is generative in that draw."""
        return self._draws.polarities > 0

    def by_group(self) -> dict[str, "Posterior"]:
        """Each group's own, by its labels."""
        names = (", ".join(str(values[i]) for values in self._groups.labels.values()) for i in range(len(self._parts)))
        whole = replace(self._groups, size=1, labels={})
        return {
            name: replace(self, _groups=whole, _parts=[part], _pooled=None)
            for name, part in zip(names, self._parts, strict=True)
        }

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row a weight: `term`, `gate`, `mean`, `sd`, the equal-tailed interval `lower, upper`, the mean's standard
        `error` and the `method`; if sampled, also `r_hat` and the effective sample size `ess`. Under `+-`, `gate` is
        the likelier one, and `generative` is the probability of `+`."""
        tails = [(1 - check_level(level)) / 2, (1 + level) / 2]
        columns = _end_to_end([part.summary(tails) for part in self._parts])
        shape = len(self._parts), len(self._table.names)
        found = {name: self._table.by_record(own.reshape(shape), _IF_FIXED.get(name)) for name, own in columns.items()}
        unknown = np.array([part.generative for part in self._parts]).reshape(len(self._parts), -1)
        if unknown.size:
            found["generative"] = self._table.generative(unknown)
        return self._table.records(unknown >= 0.5, found, self._groups)

    def density(self, points: int = 200) -> pd.DataFrame:
        """Each weight's marginal density, by term: its mean in each of `points` equal bins, by their middles."""
        if not self._table.names:
            raise InputError("every weight is fixed, so none has a density")
        if self._groups.labels:
            return pd.concat({name: each.density(points) for name, each in self.by_group().items()}, axis=1)
        edges = np.linspace(0, 1, points + 1)
        middles = pd.Index(edges[1:] - 0.5 / points, name="weight")
        return pd.DataFrame(np.transpose(self._parts[0].masses(edges)) * points, middles, self.mean.index)

    def predict(self, data: Data, *, missing: str | None = None, na: Marks = None) -> Any:
        """As `Fit.predict`, averaged over the weights. With `by=`, the rows need those columns."""
        return self.predictions(data, missing, na).alone()

    def predictions(self, data: Data, missing: str | None = None, na: Marks = None) -> Predictions:
        return predict_rows(self._table.graph, self._parts, self._groups, data, missing, na)

    def query(
        self, given: Data = None, *, do: "Values" = None, had: "Values" = None, ask: Names = None, na: Marks = None
    ) -> pd.Series | pd.DataFrame:
        """As `Network.query`, averaged over 400 of the draws. Each counts by its probability of what is given."""
        from nlj.queries.network import averaged_query

        if self._groups.labels:
            raise InputError("this posterior has groups: choose one from its by_group()")
        return averaged_query(self._parts[0].networks(), given, do, had, ask, na)

    def to_arviz(self) -> Any:
        """The draws as ArviZ's `DataTree`."""
        require_extra("arviz_base", "arviz")
        from arviz_base import from_dict

        draws = self._draws
        first = ["group"] * bool(self._groups.labels)
        if first:
            draws = Batch(*(np.moveaxis(x, 0, 2) for x in draws))
        signs = {"generative": draws.polarities > 0} if draws.polarities.size else {}
        groups: dict[str, Any] = {
            "posterior": {"weight": draws.weights} | signs,
            "sample_stats": {"diverging": draws.diverging},
        }
        coords = {"term": self._table.names, "group": list(self.by_group())}
        dims = {"weight": [*first, "term"], "generative": [*first, "gate"], "diverging": first}
        return from_dict(groups, coords=coords, dims=dims)

    def __repr__(self) -> str:
        return f"Posterior of {self._text}\n{self.summary()}"

    def _repr_html_(self) -> str:
        return as_html(f"Posterior of {self._text}", self.summary())


@spinner("Finding the posterior")
def posterior_of(
    dataset: Dataset, prior: PriorText, method: str, options: Draws, pooling: Pooling | None = None
) -> Posterior:
    check_method(method)
    graph, groups, choice = dataset.graph, dataset.groups, for_strength(parse_prior(prior))
    if pooling:
        pooling.check_names([graph])
        check_pooled_weights(groups.size, len(graph.weight_names), MAX_POOLED_WEIGHTS)
    (priors,) = priors_over(choice, [graph])
    blocks = possible_blocks(dataset, priors.kinds)
    _check_some_polarities_fit(dataset, blocks, priors, options.seed)

    def of_groups(groups: Groups, parts: list[list[_Part]]) -> Posterior:
        return Posterior(dataset.model.text, WeightTable(graph), groups, [_GroupPosterior(graph, own) for own in parts])

    if not pooling:
        return of_groups(groups, _parts_of(graph, blocks, groups.size, priors, method, options))
    data_sets = pooling.data_sets(dataset)
    typical = _parts_of(graph, list(common_blocks(dataset, pooling)), data_sets.size, priors, method, options)
    parts = [list(typical[data_set]) for data_set in pooling.data_set_of_groups(dataset).tolist()]
    spreads, no_polarities = np.zeros((data_sets.size, len(graph.result_names))), np.zeros(0, int)
    for block in tracked(list(pooled_blocks(dataset, pooling, choice)), "Pooling"):
        posteriors, population = pooled_posteriors(block.pool, method, options)
        for group, own in zip(block.groups.tolist(), posteriors, strict=True):
            parts[group].append(_Part(own, block.nodes, block.weights, no_polarities))
        typical[block.data_set].append(_Part(population.typical, block.nodes, block.weights, no_polarities))
        spreads[block.data_set, block.weights] = population.spreads
    return replace(of_groups(groups, parts), _pooled=_Pooled(of_groups(data_sets, typical), spreads, dataset))


def _parts_of(
    graph: Graph, blocks: list[Block], size: int, priors: GraphPrior, method: str, options: Draws
) -> list[list[_Part]]:
    """Those of each of so many data sets."""
    parts: list[list[_Part]] = [[] for _ in range(size)]
    places = [(block, place) for block in blocks for place in range(block.counts.size)]
    for block, place in tracked(places, "Posteriors"):
        member, data_set = divmod(place, len(block.data_sets))
        nodes = block.nodes[member]
        structure = graph.nodes[nodes[0]] if len(nodes) == 1 else block.structure
        own = replace(options, seed=(options.seed + int(nodes[0]) * _SEEDS_APART) % _SEEDS)
        counts = block.counts.select(slice(place, place + 1))
        posterior = block_posterior(priors.mixture(structure, nodes), structure, counts, method, own, size)
        polarities = np.array([place for node in nodes for place in graph.polarities_of(node)], int)
        parts[block.data_sets[data_set]].append(_Part(posterior, nodes, block.weights[member], polarities))
    return parts


def _check_some_polarities_fit(dataset: Dataset, blocks: list[Block], priors: GraphPrior, seed: int) -> None:
    """Beside a weight that is fixed at 0 or 1, each row may be possible, and yet no one choice of them fit all."""
    doubtful = [block for block in blocks if len(block.structure.unknown) and {0, 1} & set(block.structure.ties or ())]
    if doubtful:
        rough = Integrator(dataset.graph, priors, Accuracy(1.0, seed, patient=False))
        logs = rough.of_blocks(doubtful, dataset.groups.size).log_evidence
        refuse_impossible(dataset, with_true_zeros(logs) == -np.inf)


def posterior(
    formula: Model,
    data: Data,
    *,
    by: Names = None,
    pool: str | None = None,
    vary: Names = None,
    prior: PriorText = "uniform",
    count: str | None = None,
    drop: Names = None,
    missing: str = "error",
    na: Marks = None,
    hidden: Names = None,
    do: str | None = None,
    method: str = "auto",
    seed: int = 0,
    draws: int = 1000,
    max_draws: int = 16_000,
    progress: bool = True,
) -> Posterior:
    """The posterior of the weights. The first arguments are those of `evidence`.

    >>> posterior("k/n ~ 1 + A", {"A": [0, 1], "k": [2, 6], "n": [8, 8]}).mean.round(3).to_dict()
    {'1': 0.322, 'A': 0.556}

    Args:
        method: `exact`, `sampled`, or `auto` to choose from the cost.
        draws: for each of four chains. They double until the chains have mixed, or past `max_draws` are refused.
    """
    sampling = Draws(seed, draws, max_draws, progress)
    options, pooling = DataOptions(by, count, drop, missing, na, hidden, do), Pooling.of(pool, vary)
    dataset = dataset_of(formula, data, pooling.grouping(options) if pooling else options)
    return posterior_of(dataset, prior, method, sampling, pooling)
