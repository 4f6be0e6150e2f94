"""The rows that a model is applied to. They give its causes, and need not have its effects."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from nlj.dataset.gaps import apply_gaps
from nlj.dataset.interventions import refuse_misspelt_setters, setters_in, with_set_values
from nlj.dataset.observations import Observations, read_table
from nlj.io.table import Data, Marks, Table
from nlj.model.cases import UNKNOWN
from nlj.model.graph import Graph


class Causes(NamedTuple):
    graph: Graph
    """The model's, `with_gap_states` of the columns `with_gaps`."""
    with_gaps: frozenset[str]
    observations: Observations

    @property
    def table(self) -> Table:
        return self.observations.table

    def of_node(self, node: int) -> tuple[np.ndarray, np.ndarray | None]:
        """`x[row, input]`; and the rows in which an input that has a gate is unknown, if there are any."""
        parents = self.graph.parents[node]
        x = np.zeros((len(parents), self.observations.size), bool)
        is_unknown = None
        for place in np.flatnonzero(self.graph.nodes[node].has_gate).tolist():
            values = self.observations.values_of(parents[place])
            np.equal(values, 1, out=x[place])
            if self.observations.has_unknowns(parents[place]):
                is_unknown = (values == UNKNOWN) | (False if is_unknown is None else is_unknown)
        return x.T, is_unknown


def read_causes(
    graph: Graph,
    data: Data,
    labels: Sequence[str] = (),
    missing: str | None = None,
    na: Marks = None,
    sums_over_effects: bool = True,
) -> Causes:
    """The rows that have every value that is needed, and the columns `labels`.

    Args:
        missing: as `apply_gaps` takes it.
        sums_over_effects: whether a cause that has a formula may have gaps, whatever `missing` says.
    """
    effects = graph.indicators[: len(graph.nodes)]
    explained = {effect.column for effect in effects}
    inputs = [cause for cause in graph.gated_causes if cause.column not in explained]
    table = read_table(_with_names(data, [cause.column for cause in inputs]), [*effects, *inputs], labels, na)
    refuse_misspelt_setters(table, graph.indicators_of, labels)
    table = with_set_values(table, setters_in(table, graph.gated_causes))

    mediators = [cause for cause in graph.gated_causes if cause.column in explained and cause.column in table]
    table, gap_values = apply_gaps(table, labels, [] if sums_over_effects else mediators, inputs, missing)
    as_values = {cause.column for cause in inputs if table[cause.column].name in gap_values}
    # Learned rules take a new word in a binary column too, which is then no more its absence than a gap is.
    with_words = {cause.column for cause in inputs if cause.lenient and not table[cause.column].is_binary}
    with_gaps = frozenset(as_values | with_words)

    graph = graph.with_gap_states(with_gaps) if with_gaps else graph
    read = {cause.column for cause in graph.gated_causes}
    if not graph.is_one_formula:
        read |= {effect.column for effect in effects if not effect.trials}
    unseen = graph.indicators_of.keys() - read
    return Causes(graph, with_gaps, Observations(table, graph.indicators, as_values, unseen))


def _with_names(data: Data, names: list[str]) -> Data:
    """An array's columns are x0, x1… for a model that calls its causes so, as the classifier does."""
    is_numbered = isinstance(data, np.ndarray) and data.ndim == 2 and all(re.fullmatch(r"x\d+", x) for x in names)
    return pd.DataFrame(data).add_prefix("x") if is_numbered and names else data
