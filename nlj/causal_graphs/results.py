"""`graphs`, and the frames of its result."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nlj.analysis.comparisons import note_errors, running_labels
from nlj.causal_graphs import assumptions, dags, next_trial
from nlj.causal_graphs.assumptions import Assumptions, NodeRows
from nlj.causal_graphs.choices import Observer
from nlj.causal_graphs.consensus import Consensus, consensus
from nlj.causal_graphs.experiments import Experiments
from nlj.causal_graphs.families import Families, count_families
from nlj.causal_graphs.posterior import Listing, Summed
from nlj.causal_graphs.tallies import Tallies
from nlj.causal_graphs.with_gaps import ListingWithGaps
from nlj.dataset.datasets import Dataset
from nlj.dataset.options import DataOptions
from nlj.inference.results import METHODS, Accuracy
from nlj.io.table import Data, Marks, Names, as_list, repeated, with_results
from nlj.model.named_priors import PriorText
from nlj.model.syntax import quote
from nlj.queries.network import Network
from nlj.util.display import as_html
from nlj.util.errors import InputError, TooLargeError, check_level
from nlj.util.limits import MAX_LISTED_NODES
from nlj.util.progress import quiet

logger = logging.getLogger(__name__)

_MANY_FAMILIES, _THEIR_GOAL = 250, 0.01
"""Past so many integrals for each data set, each aims for this error."""
_GOAL_WITH_GAPS = 0.03
"""Each graph is then one integral."""


@dataclass(frozen=True)
class Graphs:
    """The result of `graphs`. Each frame starts with the `by` columns and, by trial, `row` and `trials`."""

    nodes: list[str]
    labels: Mapping[str, Any] = field(repr=False)
    """The records' first columns, with one entry a data set."""
    by_trial: bool
    _posterior: Listing | Summed = field(repr=False)
    _seen: Dataset = field(repr=False)
    _progress: bool = field(repr=False)

    @property
    def is_listed(self) -> bool:
        """Whether `graphs` has every graph, as it does up to 5 nodes."""
        return isinstance(self._posterior, Listing)

    def _repr_html_(self) -> str:
        return as_html(f"Graphs of {', '.join(self.nodes)}", self.graphs if self.is_listed else self.edges)

    @cached_property
    def graphs(self) -> pd.DataFrame:
        """Each `graph`, as `A>B B>C` or `none`, with its `log_evidence`, `error`, `method` and `probability`.

        The most probable come first; by trial, those with fewest edges. Past 5 nodes there is only the most probable.
        """
        posterior = self._posterior
        fields = [*posterior.evidence, posterior.probability]
        data_sets, count = posterior.probability.shape
        if isinstance(posterior, Summed):
            names = self._names(posterior.best)
            places = np.arange(data_sets)
        elif self.by_trial:
            names = self._names(posterior.graphs)
            places = np.tile(np.arange(count), data_sets)
        else:
            names = self._names(posterior.graphs)
            places = np.argsort(-posterior.evidence.log_evidence, axis=1, kind="stable")
            fields = [np.take_along_axis(values, places, 1) for values in fields]
        log_evidence, error, method, probability = (values.flatten() for values in fields)
        results = {
            "graph": pd.Series(names).array.take(places.ravel()),
            "log_evidence": log_evidence,
            "error": error,
            "method": pd.Series(METHODS).array.take(method),
            "probability": probability,
        }
        return with_results(repeated(self.labels, count), results, copy=False)

    def _names(self, graphs: np.ndarray) -> list[str]:
        quoted = list(map(quote, self.nodes))
        texts = np.array([f"{cause}>{effect}" for effect in quoted for cause in quoted], object)
        has = dags.adjacency(graphs, self._posterior.sets).reshape(-1, len(texts))
        order = np.argsort(texts)
        return [" ".join(texts[order[edges]]) or "none" for edges in has[:, order]]

    @cached_property
    def edges(self) -> pd.DataFrame:
        """Each edge's `cause` and `effect`, the `probability` that the graph has it, and a bound on its `error`."""
        probability, error = self._posterior.edges
        cause, effect = np.nonzero(~np.eye(len(self.nodes), dtype=bool))
        names = pd.Series(self.nodes).array
        results = {
            "cause": names.take(np.tile(cause, len(error))),
            "effect": names.take(np.tile(effect, len(error))),
            "probability": probability[:, effect, cause].ravel(),
            "error": error[:, effect, cause].ravel(),
        }
        return with_results(repeated(self.labels, len(cause)), results)

    @cached_property
    def _consensus(self) -> Consensus:
        return consensus(self._posterior.edges.probability, self._posterior.sets)

    @cached_property
    def consensus(self) -> pd.DataFrame:
        """The `graph` that is expected to have the fewest `wrong_edges`: missing, extra or reversed."""
        graphs, wrong_edges = self._consensus
        names = pd.Series(self._names(graphs)).mask(np.isnan(wrong_edges))
        return with_results(repeated(self.labels, 1), {"graph": names.array, "wrong_edges": wrong_edges})

    def next(self, most: int | None = None) -> pd.DataFrame:
        """As `design`: the bits that one more trial is expected to give about the graph, for each way to set at
        `most` so many nodes. A weight that a column gives is taken to stay as it was in the last row."""
        listing, experiments = self._listing(), Experiments.of(self.nodes, most)
        with quiet(not self._progress):
            marginal, expected = next_trial.moments(listing, experiments, np.arange(listing.size))
        return experiments.records(marginal, expected, self.labels)

    def _listing(self) -> Listing:
        if not isinstance(self._posterior, Listing):
            raise TooLargeError(
                f"trials are weighed over every graph, so for at most {MAX_LISTED_NODES} nodes, and "
                f"there are {len(self.nodes)}. Name the rival networks in design"
            )
        if isinstance(self._posterior, ListingWithGaps):
            raise InputError("with gaps, name the rival networks in design to weigh a trial")
        return self._posterior

    @cached_property
    def _observer(self) -> Observer:
        families = self._listing().families
        return Observer(self.nodes, self._seen, families.assumed, families.accuracy)

    def choices(self, judged: str | None = None, participant: str | None = None) -> pd.DataFrame:
        """Softmax models of the interventions that people chose, and of the graphs in the column `judged`.

        Each group of `by` is one problem. A record has the `choice` and `model`, the fitted `beta` and `stay`, the
        `log_likelihood`, the `bic` and the number of `choices`. With `participant`, each person is fitted alone, and
        has a `probability` of following the model, whose `share` of the people stands beside it.
        """
        with quiet(not self._progress):
            return self._observer.choices(judged, participant)

    def shares(self, judged: str | None = None, participant: str = "participant", level: float = 0.95) -> pd.DataFrame:
        """For each `choice` and `model`: its `share` of the people, from `lower` to `upper`; `probability_differ`, that
        not all follow one model; and `people_differ`, if that reaches the level."""
        with quiet(not self._progress):
            return self._observer.shares(judged, participant, check_level(level))

    def accuracy(self, true: str, judged: str | None = None) -> pd.DataFrame:
        """After so many `trials`, over the `problems` that have them: the mean `probability` of the graph in the column
        `true`, and the share of judgments that name it, as `accuracy`."""
        with quiet(not self._progress):
            return self._observer.accuracy(true, judged)

    @cached_property
    def network(self) -> Network:
        """The most probable graph, with its unknown weights at their posterior means; by trial, after the last."""
        return self.best()

    def best(self, data_set: int | None = None, *, consensus: bool = False) -> Network:
        """As `network`, for the data set in this place among the records, from 0; or of the `consensus` graph."""
        size = self._posterior.size
        if data_set is None and self._seen.groups.size > 1:
            raise InputError("each group has a graph of its own: choose one with best(place)")
        if data_set is not None and data_set not in range(-size, size):
            raise InputError(f"the data sets have the places 0 to {size - 1:,}, not {data_set!r}")
        data_set = size - 1 if data_set is None else int(data_set) % size
        if np.isnan(self._posterior.probability[data_set, 0]):
            raise InputError("no graph can produce the data, so none is the best")
        graph = (self._consensus.graphs if consensus else self._posterior.best)[:, data_set]
        return self._posterior.network(self.nodes, graph, data_set)


def graphs(
    data: Data,
    nodes: Names = None,
    *,
    background: float | str | None = None,
    link: float | str | None = None,
    preventive: bool = False,
    max_parents: int | None = None,
    do: str | None = None,
    by: Names = None,
    by_trial: bool = False,
    prior: PriorText = "uniform",
    count: str | None = None,
    missing: str = "error",
    na: Marks = None,
    tolerance: float | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Graphs:
    """Weigh every acyclic graph on some variables, all equally probable beforehand.

    Each node is a noisy-OR of its background and its parents, P(x = 0 | parents) = (1 − b)·Π (1 − w)^parent, and
    P(graph | data) ∝ ∫ Π P(x | parents) p(b, w) db dw, over the nodes that no intervention set in each trial (Cooper &
    Yoo 1999). Past 5 nodes, graphs are summed without being listed (Tian & He 2009).

    >>> trials = {"do_A": [1, 1, 0, None], "A": [1, 1, 0, 0], "do_B": [None, None, None, 1], "B": [1, 1, 0, 1]}
    >>> graphs(trials, ["A", "B"], background=0.1, link=0.8).graphs[["graph", "probability"]].round(3)
      graph  probability
    0   A>B        0.982
    1  none        0.015
    2   B>A        0.003

    Args:
        data: a path or a data frame. A column `do_A` holds the value that A was set to, and is empty where it was free.
        nodes: their columns; by default, all that have no other use.
        background: a number, a column of numbers, or `shared` for one unknown value. By default each node has its own.
        link: the same, for the strength of an edge.
        preventive: whether each edge may prevent its effect, as likely as not beforehand. Preventers act last.
        max_parents: of one node: by default any number up to 5 nodes, and 3 beyond.
        do: a column that lists the nodes set in each row.
        by_trial: whether each row ends a data set of its own: its group's trials so far.
        prior: on the unknown weights; or a mapping to priors from `background`, `link`, or the name of a cause.
        tolerance: the error to aim for in each integral: by default as in `evidence`, or 0.01 if they are many.
        progress: whether to show a bar, if there is a terminal.

    The other arguments are those of `evidence`.

    Raises:
        InputError: the message names the cause. `TooLargeError` is the kind for a problem past the limits.
    """
    weights = {
        "background": assumptions.parse_weight(background, "background"),
        "link": assumptions.parse_weight(link, "link"),
    }
    names, seen = assumptions.read_nodes(data, as_list(nodes), weights, DataOptions(by, count, None, missing, na), do)
    assumed = Assumptions(
        len(names),
        assumptions.most_parents(max_parents, len(names)),
        assumptions.weight_by_row(weights["background"], seen),
        assumptions.weight_by_row(weights["link"], seen),
        preventive,
        *assumptions.weight_priors(prior, names, weights),
    )
    accuracy = Accuracy(tolerance, seed)
    has_gaps = any(map(seen.trials.source.has_unknowns, range(len(names))))
    if tolerance is None and has_gaps:
        accuracy = Accuracy(_GOAL_WITH_GAPS, seed, patient=False)
    elif tolerance is None and any(assumed.own) and count_families(assumed) > _MANY_FAMILIES:
        accuracy = Accuracy(_THEIR_GOAL, seed, patient=False)
    posterior: Listing | Summed
    with quiet(not progress):
        if has_gaps:
            posterior = ListingWithGaps(seen, assumed, weights, prior, accuracy, by_trial)
        else:
            families = Families(Tallies(NodeRows.of(seen), by_trial, assumed), assumed, accuracy)
            posterior = Listing(families) if len(names) <= MAX_LISTED_NODES else Summed(families)
    note_errors("a graph", posterior.evidence.error, Accuracy(tolerance and tolerance * len(names)))
    _note_impossible(np.isnan(posterior.probability[:, 0]), seen, by_trial)
    labels = running_labels(seen) if by_trial else seen.groups.labels
    return Graphs(names, labels, by_trial, posterior, seen, progress)


def _note_impossible(impossible: np.ndarray, seen: Dataset, by_trial: bool) -> None:
    if not impossible.any():
        return
    first = int(impossible.argmax())
    if by_trial:
        where = f" up to row {seen.table.frame.index[seen.groups.order[first]]}"
    else:
        where = seen.groups.describe(first)
    logger.warning("No graph can produce the data%s: a weight of 0 or 1 rules out some trial under each.", where)
