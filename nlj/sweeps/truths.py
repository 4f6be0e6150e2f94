"""A true model laid over a design, with its grid or its priors of weights."""

import math
import re
from collections import Counter
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nlj.dataset.datasets import Dataset
from nlj.dataset.descriptions import Description
from nlj.dataset.selection import design_of
from nlj.formats.sources import network
from nlj.io.notation import FREE, intervened_on
from nlj.io.table import Table
from nlj.model.graph import Graph
from nlj.model.named_priors import parse_named
from nlj.model.variables import term_parts
from nlj.model.wiring import check_polarities_known, wire_without_data
from nlj.queries.samples import every_state
from nlj.sweeps.spec import Spec
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_SWEPT_CELLS, MAX_SWEPT_CONDITIONS
from nlj.util.messages import listing
from nlj.util.values import fold


class Naming(NamedTuple):
    """How a sweep's columns name weights: by their terms, or if any model has several formulas, as `effect ~ term`."""

    has_effects: bool

    def weights(self, graph: Graph) -> list[str]:
        return graph.weight_names if self.has_effects else graph.result_names

    def terms(self, graph: Graph) -> list[str]:
        return graph.terms if self.has_effects else graph.nodes[0].labels


class CellTable:
    """A design's cells, crossed with every state of x1 … xN."""

    def __init__(self, columns: dict[str, list[Any]], causes: int, truth: Description) -> None:
        self.columns = columns
        self.causes = [f"x{i}" for i in range(1, causes + 1)]
        self.size = len(next(iter(columns.values()), [0])) * 2**causes
        outcomes = [name for formula in truth.formulas for name in formula.outcome]
        names = Counter(map(fold, [*columns, *self.causes, *dict.fromkeys(outcomes)]))
        if twice := [name for name in (*columns, *self.causes, *outcomes) if names[fold(name)] > 1]:
            raise InputError(f"{twice[0]!r} is named twice among the design's columns, the causes and the effects")

    @cached_property
    def frame(self) -> pd.DataFrame:
        """In a column of interventions, a cell that leaves the variable alone is empty."""
        if self.size > MAX_SWEPT_CELLS:
            raise TooLargeError(
                f"there are {self.size:,} cells; with a design, compare or fit the limit is {MAX_SWEPT_CELLS:,}"
            )
        own, state = np.divmod(np.arange(self.size), 2 ** len(self.causes))
        bits = {name: (state >> bit & 1).astype(np.int8) for bit, name in enumerate(self.causes[::-1])}
        columns = {name: _cells(name, values).to_numpy()[own] for name, values in self.columns.items()}
        return pd.DataFrame(columns | dict(reversed(bits.items())), index=pd.RangeIndex(1, self.size + 1))

    def dataset(self, model: Description) -> Dataset:
        """A model on the cells, with no effect yet."""
        effects = {fold(effect.column) for effect in model.effects}
        causes = self.frame[[name for name in self.frame if fold(intervened_on(name) or "") not in effects]]
        return design_of(model, Table.read(causes, [], na=()))


def _cells(name: str, values: list[Any]) -> pd.Series:
    return pd.Series(values).replace([FREE, ""], None) if intervened_on(name) else pd.Series(values)


class WeightGrid:
    """A truth's free weights. Each is on an axis of the `grid`, or is `drawn` from a prior for every data set."""

    def __init__(self, given: dict[str, Any], names: list[str]) -> None:
        self.keys = _keys(given, names)
        values = {key: value for key, value in given.items() if key in self.keys}
        axes = {key: value for key, value in values.items() if not isinstance(value, str)}
        if (points := math.prod(map(len, axes.values()))) > MAX_SWEPT_CONDITIONS:
            raise TooLargeError(f"the weights make {points:,} conditions, and the limit is {MAX_SWEPT_CONDITIONS:,}")
        # A first axis of one value gives the grid one row even if there is no other.
        product = pd.MultiIndex.from_product([[0], *axes.values()], names=[None, *axes])
        self.grid = product.to_frame(index=False)[list(axes)].astype(float)
        self.drawn = np.array([key not in axes for key in self.keys])
        self.values = self.grid.reindex(columns=self.keys, fill_value=0.0).to_numpy(float)
        """`[point, weight]`"""
        priors = [parse_named("uniform" if key in axes else values[key]).on_one_weight() for key in self.keys]
        self.priors = np.array([(prior.body.a, prior.body.b, *(prior.ends or (0, 0))) for prior in priors]).T
        """`[a, b, mass on 0 or mass on 1; weight]`"""

    def at(self, point: int, quantiles: np.ndarray) -> np.ndarray:
        """`[data set, weight]` at one point of the grid. Those that are drawn are at these quantiles."""
        from scipy.special import betaincinv

        if not self.keys:
            return quantiles
        a, b, zero, one = self.priors[:, None]
        inside = (quantiles - zero) / np.maximum(1 - zero - one, np.finfo(float).tiny)
        return np.where(self.drawn[None], betaincinv(a, b, inside.clip(0, 1)), self.values[point][None])


class Truth:
    """A model that data are drawn from. By default its design is every state of the causes that have no formula."""

    def __init__(self, spec: Spec, given: dict[str, Any], causes: int, naming: Naming) -> None:
        self.text = given["formula"]
        self.missing = given.get("missing", 0)
        self.people = {key: given[key] for key in ("participants", "spread") if key in given}
        """How many there are in a data set, and the standard deviation of their weights' logits."""
        self.naming = naming
        model = Description.of_text(self.text)
        columns = spec["design"] or ({} if causes else _every_state(self.text))
        self.cells = CellTable(columns, causes, model)

        self.dataset: Dataset | None = None
        """None for one formula on every state of x1 … xN, whose cells are not written out."""
        if columns or not causes or len(model.formulas) > 1:
            self.dataset = self.cells.dataset(model)
            self.graph = self.dataset.graph
        else:
            self.graph = Graph.of([wire_without_data(model.formulas[0], model.effects[0], self.cells.causes)])
        for node in self.graph.nodes:
            check_polarities_known(node)

        names, terms = naming.weights(self.graph), naming.terms(self.graph)
        self.weights = WeightGrid({self._name_of(key): value for key, value in given["weights"].items()}, names)
        self._tied = np.flatnonzero([tie not in (None, term) for tie, term in zip(self.graph.ties, terms, strict=True)])
        self.reported = [*names, *(terms[feature] for feature in self._tied)]
        """What a sweep's rows have the true weights of: the free weights, then the terms that are fixed or named."""

    def _name_of(self, key: str) -> str:
        """A weight of a single formula may be given with its effect or without."""
        if not self.graph.is_one_formula or key == "." or key in self.graph.ties:
            return key
        effect, _, term = key.rpartition("~")
        own = self.graph.nodes[0].effect.literal(True)
        if effect and fold(effect.strip("` ")) != fold(str(own).strip("`")):
            return key
        return f"{own} ~ {term.strip()}" if self.naming.has_effects else term.strip()

    def report(self, weights: np.ndarray) -> np.ndarray:
        """`[data set, reported]`, from the free `weights[data set, weight]`."""
        return np.hstack([weights, self.graph.by_feature(weights)[:, self._tied]])


def _every_state(text: str) -> dict[str, list[Any]]:
    states = every_state(network(text).graph, repeats=1)
    return {} if states is None else {name: cells.tolist() for name, cells in states.items()}


def _keys(weights: dict[str, Any], names: list[str]) -> list[str]:
    """For each term, its key among the weights: its own name, or else the dot."""
    spelt = {term_parts(re.sub(r"\s*~\s*", " ~ ", key)): key for key in weights}
    if len(spelt) < len(weights):
        raise InputError("the weights name a term twice")
    terms = set(map(term_parts, names))
    for parts, key in spelt.items():
        if key != "." and parts not in terms:
            known = listing(names) or "all fixed"
            raise InputError(f"there is a weight for {key!r}, but the terms are {known}")
    for term in names:
        if term_parts(term) not in spelt and "." not in weights:
            raise InputError(f'there is no weight for {term}: give it one, or give "." one for all the other terms')
    return [spelt.get(term_parts(term), ".") for term in names]
