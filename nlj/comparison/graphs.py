"""Which causal graph produced the data?"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import comb
from typing import Any

import numpy as np
import pandas as pd

from nlj.comparison.experiments import Experiments, repeated
from nlj.comparison.families import OWN, SHARED, Assumptions, Families, Rows, Weight
from nlj.comparison.graph_posterior import Advance, Listing, Summed, mechanisms
from nlj.comparison.next_trial import moments
from nlj.comparison.records import note_errors
from nlj.data.cases import DO_PREFIX, Observations, read_observations, read_table
from nlj.data.columns import suggestion
from nlj.data.table import Data, DataOptions, Marks, Names, Table, as_list, with_results
from nlj.errors import InputError, TooLargeError
from nlj.inference.results import METHODS, Accuracy
from nlj.kernels.dags import members
from nlj.model.named_priors import Named, PriorText, parse_prior
from nlj.model.priors import Prior
from nlj.model.structure import Variable
from nlj.model.syntax import quote
from nlj.progress import progress_bar
from nlj.values import fold

logger = logging.getLogger(__name__)

MAX_LISTED_NODES, MAX_NODES = 5, 18
DEFAULT_MAX_PARENTS = 3
MAX_INTEGRALS = 2**21
"""Of families with weights of their own, over all their polarities and all data sets."""
MAX_FAMILIES = 2**17
_MANY_FAMILIES_GOAL = 0.01


@dataclass(frozen=True)
class Graphs:
    """The result of `graphs`. Each frame starts with the `by` columns and, by trial, `row` and `trials`."""

    nodes: list[str]
    labels: Mapping[str, Any] = field(repr=False)
    """Those first columns, with one entry a data set."""
    by_trial: bool
    _posterior: Listing | Summed = field(repr=False)
    _progress: bool = field(repr=False)

    @property
    def is_listed(self) -> bool:
        """Whether `graphs` has every graph, as it does up to 5 nodes."""
        return isinstance(self._posterior, Listing)

    @cached_property
    def graphs(self) -> pd.DataFrame:
        """Each `graph`, as `A>B B>C` or `none`, with its `log_evidence`, `error`, `method` and `probability`.

        The most probable come first; by trial, those with fewest edges. Past 5 nodes there is only the most probable.
        """
        posterior = self._posterior
        fields, (data_sets, count) = [*posterior.evidence, posterior.probability], posterior.probability.shape
        if isinstance(posterior, Summed):
            names, places = self._names(posterior.best), np.arange(data_sets)
        elif self.by_trial:
            names, places = self._names(posterior.graphs), np.tile(np.arange(count), data_sets)
        else:
            names, places = self._names(posterior.graphs), np.argsort(-fields[0], axis=1, kind="stable")
            fields = [np.take_along_axis(values, places, 1) for values in fields]
        log_evidence, error, method, probability = (values.ravel() for values in fields)
        results = {
            "graph": pd.Series(names).array.take(places.ravel()),
            "log_evidence": log_evidence,
            "error": error,
            "method": pd.Series(METHODS).array.take(method),
            "probability": probability,
        }
        return with_results(repeated(self.labels, count), results)

    def _names(self, graphs: np.ndarray) -> list[str]:
        size, quoted = len(self.nodes), list(map(quote, self.nodes))
        texts = np.array([f"{cause}>{effect}" for effect in quoted for cause in quoted], object)
        has = members(np.take_along_axis(self._posterior.families.sets, graphs, 1).T, size).reshape(-1, size**2)
        order = np.argsort(texts)
        return [" ".join(texts[order[edges]]) or "none" for edges in has[:, order]]

    @cached_property
    def edges(self) -> pd.DataFrame:
        """Each `cause` and `effect`, with the `probability` that the graph has that edge, and a bound on its `error`."""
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

    def next(self, most: int | None = None) -> pd.DataFrame:
        """As `design`: the bits that one more trial is expected to give about the graph, for each way to set at `most`
        so many nodes. A weight that a column gives is taken to stay as it was in the last row."""
        if not isinstance(self._posterior, Listing):
            raise TooLargeError(
                f"the next trial is weighed over every graph, so for at most {MAX_LISTED_NODES} nodes, and there are "
                f"{len(self.nodes)}. Name the rival networks in design"
            )
        experiments = Experiments.of(self.nodes, most)
        with _advancing("Weighing interventions", self._progress) as advance:
            return experiments.records(*moments(self._posterior, experiments, advance), self.labels)

    def formulas(self, data_set: int = -1) -> str:
        """The most probable graph of the data set in this place, with its weights at their posterior means."""
        data_set = range(self._posterior.families.size)[data_set]
        if np.isnan(self._posterior.probability[data_set, 0]):
            raise InputError("no graph can produce the data, so none is the most probable")
        lines = []
        for node, found in zip(
            self.nodes, mechanisms(self._posterior.families, self._posterior.best[:, data_set], data_set), strict=True
        ):
            terms = [
                f" {'+' if generative else '-'} {quote(self.nodes[parent])}{{{weight!r}}}"
                for parent, weight, generative in zip(found.parents, found.links, found.generative, strict=True)
            ]
            lines.append(
                f"{quote(node)} ~ 1{{{found.background!r}}}" + "".join(sorted(terms, key=lambda term: term[1]))
            )
        return "\n".join(lines)


@contextmanager
def _advancing(description: str, wanted: bool) -> Iterator[Advance]:
    with progress_bar(wanted) as bar:
        task = bar.add_task(description, total=1)
        yield lambda share: bar.advance(task, share)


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
        tolerance: the error to aim for in each integral: by default as in `evidence`, and 0.01 past 5 nodes.
        progress: whether to show a bar, if there is a terminal.

    The other arguments are those of `evidence`.

    Raises:
        InputError: the message names the cause. `TooLargeError` is the kind for a problem past the limits.
    """
    weights = {"background": _number_or_name(background, "background"), "link": _number_or_name(link, "link")}
    columns = [name for name in weights.values() if isinstance(name, str) and name not in (OWN, SHARED)]
    names, seen = _read(data, as_list(nodes), columns, DataOptions(by, count, None, missing, na), do)
    accuracy, is_listed, order = Accuracy(tolerance, seed), len(names) <= MAX_LISTED_NODES, seen.groups.order
    if tolerance is None and not is_listed:
        accuracy = replace(accuracy, tolerance=_MANY_FAMILIES_GOAL, patient=False)
    assumed = Assumptions(
        len(names),
        _most_parents(max_parents, len(names)),
        _by_row(weights["background"], seen.table, order),
        _by_row(weights["link"], seen.table, order),
        preventive,
        *_priors(prior, names, weights),
    )
    _check_size(assumed, len(order) if by_trial else seen.groups.size)
    bits = 2 ** np.arange(len(names))
    rows = Rows(bits @ seen.cases.values, bits @ ~seen.cases.is_set, seen.counts, seen.groups.of_row)
    families = Families(Rows(*(values[order] for values in rows)), by_trial, assumed, accuracy)
    with _advancing("Weighing graphs", progress) as advance:
        posterior = Listing(families, advance) if is_listed else Summed(families, advance)
    note_errors("a graph", posterior.evidence.error, replace(accuracy, tolerance=tolerance and tolerance * len(names)))
    _note_impossible(np.isnan(posterior.probability[:, 0]), seen, by_trial)
    return Graphs(names, _running_labels(seen) if by_trial else seen.groups.labels, by_trial, posterior, progress)


def _running_labels(seen: Observations) -> pd.DataFrame:
    order = seen.groups.order
    groups = seen.groups.of_row[order]
    so_far = pd.Series(seen.counts[order].astype(int)).groupby(groups).cumsum()
    labels = [(name, values[groups]) for name, values in seen.groups.labels.items()]
    return with_results(labels, {"row": seen.table.frame.index[order], "trials": so_far})


def _number_or_name(given: float | str | None, what: str) -> float | str:
    if given is None or (isinstance(given, str) and fold(given) in (OWN, SHARED)):
        return fold(given or OWN)
    try:
        value = float(given)
    except (TypeError, ValueError):
        if isinstance(given, str):
            return given
        value = np.nan
    if not 0 <= value <= 1:
        raise InputError(f"the {what} must be a number from 0 to 1, a column of such numbers, or shared, not {given}")
    return value


def _read(
    data: Data, nodes: list[str], weights: list[str], options: DataOptions, do: str | None
) -> tuple[list[str], Observations]:
    if options.missing == "keep":
        raise InputError(
            "graphs needs every node's value, so missing must be error or drop. To keep gaps, name the rival networks "
            "in compare"
        )
    others = [*weights, *as_list(options.by), *as_list(options.count), *as_list(do)]
    table = read_table(data, [Variable(name) for name in nodes], replace(options, by=others))
    taken = {table[name].name for name in others}
    if not nodes:
        setters = {fold(DO_PREFIX + name) for name in table.names}
        nodes = [name for name in table.variables if name not in taken and fold(name) not in setters]
        logger.info("The nodes are %s.", ", ".join(map(quote, nodes)))
    names = [table[name].name if name in table else str(name) for name in nodes]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{name!r} is named twice among the nodes")
        if name in taken - set(as_list(options.by)):
            raise InputError(f"column {name!r} is a node, and cannot also give weights, counts or interventions")
    if len(names) < 2:
        raise InputError(
            f"a graph needs two nodes or more, as in --nodes A,B,C, and there {'is one' if names else 'are none'}"
        )
    if len(names) > MAX_NODES:
        raise TooLargeError(f"there are {len(names):,} nodes; the limit is {MAX_NODES}. Choose some with --nodes")
    if weights:
        table = table.complete(weights, options.missing)
    return names, read_observations(table, [Variable(name) for name in names], options, do)


def _by_row(weight: float | str, table: Table, order: np.ndarray) -> Weight:
    if not isinstance(weight, str):
        return np.full(len(order), weight)
    if weight in (OWN, SHARED):
        return weight
    values = table[weight].numbers()
    if (outside := (values < 0) | (values > 1)).any():
        table[weight].refuse(int(outside.argmax()), "is no weight: those are from 0 to 1")
    return values[order].astype(float)


def _most_parents(given: int | None, nodes: int) -> int:
    if given is None:
        return nodes - 1 if nodes <= MAX_LISTED_NODES else DEFAULT_MAX_PARENTS
    if given < 0 or given != int(given):
        raise InputError(f"the most parents must be a whole number from 0 up, not {given}")
    return min(int(given), nodes - 1)


def _priors(
    given: PriorText, nodes: Sequence[str], weights: Mapping[str, float | str]
) -> tuple[Prior, tuple[Prior, ...]]:
    """Of the backgrounds, and of each cause's links."""
    choice = parse_prior(given)
    if isinstance(choice, Named):
        return choice.on_one_weight(), (choice.on_one_weight(),) * len(nodes)
    priors = {fold(name.strip("`")): named.on_one_weight() for name, named in choice.items()}
    known = ["."]
    known += ["background", "1"] if weights["background"] in (OWN, SHARED) else []
    known += ["link"] if weights["link"] in (OWN, SHARED) else []
    known += nodes if weights["link"] == OWN else []
    for name in choice:
        if fold(name.strip("`")) not in map(fold, known):
            raise InputError(
                f"there is a prior for {name!r}, which is no unknown weight: {suggestion(name, known, 'names')}"
            )
    other = priors.get(".", Prior())
    of_links = tuple(priors.get(fold(node), priors.get("link", other)) for node in nodes)
    return priors.get("background", priors.get("1", other)), of_links


def _check_size(assumed: Assumptions, data_sets: int) -> None:
    choices = 2 if assumed.preventive else 1
    families = assumed.nodes * sum(comb(assumed.nodes - 1, k) * choices**k for k in range(assumed.most_parents + 1))
    if families > MAX_FAMILIES or (any(assumed.are(OWN)) and families * data_sets > MAX_INTEGRALS):
        raise TooLargeError(
            f"there are {families:,} ways to give one node its parents, in {data_sets:,} data sets. The limits are "
            f"{MAX_FAMILIES:,} ways, and {MAX_INTEGRALS:,} integrals in all: lower --max-parents, or take fewer nodes "
            "or data sets"
        )


def _note_impossible(impossible: np.ndarray, seen: Observations, by_trial: bool) -> None:
    if impossible.any():
        first = int(impossible.argmax())
        where = (
            f" up to row {seen.table.frame.index[seen.groups.order[first]]}"
            if by_trial
            else seen.groups.describe(first)
        )
        logger.warning("No graph can produce the data%s: a weight of 0 or 1 rules out some trial under each.", where)
