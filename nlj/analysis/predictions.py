"""Each effect's probability in each row of a table: under a model's weights, or averaged over a posterior."""

import logging
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from nlj.dataset.causes import Causes, read_causes
from nlj.dataset.gaps import DROP, ERROR
from nlj.formats.results import model_in
from nlj.io.table import Data, Groups, Marks, Table, with_results
from nlj.model.cases import UNKNOWN, Cases
from nlj.model.circuits import Circuit, with_levels_in_order
from nlj.model.ensembles import Ensemble
from nlj.model.graph import Graph
from nlj.util.distinct import distinct_flags
from nlj.util.errors import InputError
from nlj.util.messages import listing
from nlj.util.progress import tracked

if TYPE_CHECKING:
    from nlj.queries.network import Network

logger = logging.getLogger(__name__)

_FEW_CAUSES = 12
"""A network's node with no more is worked out once for each of their states, and so never needs a compile."""


def predict(model: Any, data: Data, *, missing: str | None = None, na: Marks = None) -> pd.DataFrame:
    """The rows' own columns, then the effect's `probability`. Causes that have no gate need no column.

    >>> import nlj
    >>> predict(nlj.circuit("1 + A", [0.1, 0.8]), {"A": ["no", "yes"]})
         A  probability
    0   no         0.10
    1  yes         0.82

    Args:
        model: a circuit, or an average of learned ones; or a network. A network of several effects gives a column
            `probability_<effect>` for each: its chance given what the row has of the variables that it does not cause.
            A fit stands for its model.
        missing: as for `fit`. By default a gap in a cause that has a formula is summed over, and any other is as
            under `error`.
    """
    frame = predictions_of(model_in(model), data, missing, na).with_rows()
    return frame if isinstance(data, pd.DataFrame) else frame.reset_index(drop=True)


def predictions_of(model: Any, data: Data, missing: str | None = None, na: Marks = None) -> "Predictions":
    if isinstance(model, Circuit):
        with_levels_in_order([model])
    graph = Graph.of([model.structure]) if isinstance(model, Circuit | Ensemble) else getattr(model, "graph", None)
    if not isinstance(graph, Graph):
        raise InputError(f"predict takes a Circuit, a Network or a fit, not {type(model).__name__}")
    return predict_rows(graph, [PointPredictor(model)], None, data, missing, na)


class Predictions(NamedTuple):
    table: Table
    effects: list[str]
    probabilities: np.ndarray
    """`[effect, row]`"""

    def alone(self) -> np.ndarray | pd.DataFrame:
        """One effect's as an array, or a frame of the rows by several effects."""
        if len(self.effects) == 1:
            return self.probabilities[0]
        return pd.DataFrame(self.probabilities.T, self.table.frame.index, pd.Index(self.effects, name="effect"))

    def with_rows(self) -> pd.DataFrame:
        """The rows' own columns, then `probability`, or for several effects `probability_<effect>`."""
        names = ["probability"] if len(self.effects) == 1 else [f"probability_{name}" for name in self.effects]
        results = dict(zip(names, self.probabilities, strict=True))
        return with_results(self.table.own_columns(), results, not self.table.notation.untyped, self.table.frame.index)


class Predictor(Protocol):
    """One group's model, or its posterior. Each method is told the binary causes in which a gap is a value."""

    def given_causes(self, node: int, x: np.ndarray, with_gaps: Collection[str]) -> np.ndarray:
        """`[row]`: a node's probability at its inputs `x[row, input]`."""

    def is_independent(self, node: int) -> bool:
        """Whether what is uncertain of a node's weights says nothing of any other's."""

    def networks(self, with_gaps: Collection[str]) -> Sequence["Network"]:
        """The networks over which an answer is averaged, for rows in which some causes are unknown."""


class PointPredictor(NamedTuple):
    """A `Predictor` at one model's own weights."""

    model: Any
    """A circuit, an average of circuits, or a network."""

    def given_causes(self, node: int, x: np.ndarray, with_gaps: Collection[str]) -> np.ndarray:
        if isinstance(self.model, Ensemble):
            return self.model.with_gap_states(with_gaps)(x)
        is_circuit = isinstance(self.model, Circuit)
        circuit = (self.model.on_host() if is_circuit else self.model.circuit_of(node)).with_gap_states(with_gaps)
        if is_circuit or x.shape[1] > _FEW_CAUSES:
            found = circuit(x)
        else:
            state, examples = distinct_flags(x)
            found = circuit(x[examples])[state]
        if circuit.alternatives is not None and (empty := np.isnan(found).sum()):
            terms = listing(circuit.open_terms)
            logger.warning("%s rows have no probability: the fitted data left %s not identified.", f"{empty:,}", terms)
        return found

    def is_independent(self, node: int) -> bool:
        return True

    def networks(self, with_gaps: Collection[str]) -> Sequence["Network"]:
        return [self.model.with_gap_states(with_gaps)]


def predict_rows(
    graph: Graph, predictors: Sequence[Predictor], groups: Groups | None, data: Data, missing: str | None, na: Marks
) -> Predictions:
    """Each row's probabilities under the predictor of its group."""
    labels = list(groups.labels) if groups else []
    causes = read_causes(graph, data, labels, missing or ERROR, na, sums_over_effects=missing not in (ERROR, DROP))
    table = causes.table
    _check_effects_seen(graph, table)
    rows_of = list(groups.find(table)) if groups and labels else [(0, slice(None))]

    found = np.empty((len(graph.nodes), len(table)))
    for first in tracked([node for node in range(len(graph.nodes)) if not graph.earlier(node)], "Effects"):
        siblings = graph.siblings(first)
        is_unsettled, untried = np.zeros(len(table), bool), np.ones(len(table))
        for node in siblings:
            x, is_unknown = causes.of_node(node)
            for group, rows in rows_of:
                found[node, rows] = predictors[group].given_causes(node, x[rows], causes.with_gaps)
                if len(siblings) > 1 and not predictors[group].is_independent(node):
                    is_unsettled[rows] = True
            if len(siblings) > 1:  # a formula that is never tried may have no prediction
                fires = np.where(untried == 0, 0, found[node])
                found[node], untried = untried * fires, untried * (1 - fires)
            is_unsettled |= False if is_unknown is None else is_unknown
        if (is_set := causes.observations.where_set(first)) is not None:
            for node in siblings:
                found[node, is_set] = causes.observations.values_of(node)[is_set]
            is_unsettled &= ~is_set
        for group, rows in rows_of if is_unsettled.any() else ():
            if len(unsettled := np.arange(len(table))[rows][is_unsettled[rows]]):
                found[np.ix_(np.array(siblings), unsettled)] = _summed(causes, first, unsettled, predictors[group])
    return Predictions(table, graph.names[: len(graph.nodes)], found)


def _check_effects_seen(graph: Graph, table: Table) -> None:
    """An effect that has no column is summed over. If no variable has one, the table is not for this model."""
    if graph.is_one_formula:
        return
    from nlj.queries.findings import reader_of

    if graph.gated_causes:
        reader_of(graph).check_names_a_variable(table)
    effects = {node.effect.column for node in graph.nodes}
    mediators = dict.fromkeys(cause.column for cause in graph.gated_causes if cause.column in effects)
    if unseen := [name for name in mediators if not table.has_variable(name)]:
        logger.info("Summed over, since they have no column: %s.", listing(unseen))


def _summed(causes: Causes, node: int, rows: np.ndarray, predictor: Predictor) -> np.ndarray:
    """The probabilities of a node's siblings in some rows, given all that those have but what the node causes."""
    from nlj.queries.findings import Findings, reader_of
    from nlj.queries.network import averaged_marginals

    graph = causes.graph
    findings = Findings(_before(graph, node, causes.observations.cases.select(rows)), causes.table.rows_alone(rows))
    reader = reader_of(graph)
    reader.check_causes_known(findings, [node])
    reader.check_skipped_unobserved(causes.table)
    asked = [graph.names[sibling] for sibling in graph.siblings(node)]
    return averaged_marginals(predictor.networks(causes.with_gaps), findings, None, asked)[1]


def _before(graph: Graph, node: int, cases: Cases) -> Cases:
    """The cases without what a node causes. A cause that no gate reads may have any value."""
    is_forgotten = np.zeros(len(graph.indicators), bool)
    is_forgotten[list(graph.downstream([node]))] = True
    values = np.where(is_forgotten[:, None] & ~cases.is_set, np.int8(UNKNOWN), cases.values)
    gated = set(graph.gated_causes)
    values[[place for place in range(len(graph.nodes), len(values)) if graph.indicators[place] not in gated]] = 0
    return Cases(values, cases.is_set)
