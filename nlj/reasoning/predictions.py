"""Each effect's probability in each row of a table: of a circuit, or of a network."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nlj.data import circuits
from nlj.data.cases import UNKNOWN, Cases, check_missing, read_cases, read_table
from nlj.data.table import Data, DataOptions, Groups, Marks, Table, with_results
from nlj.errors import InputError
from nlj.messages import listing
from nlj.model.circuits import Circuit
from nlj.model.ensembles import Ensemble
from nlj.model.graph import Graph
from nlj.progress import tracked
from nlj.reasoning.evidence import Evidence, reader_of
from nlj.reasoning.networks import Network, answerer_of
from nlj.reasoning.sources import model_in

logger = logging.getLogger(__name__)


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
        missing: `error`, the default for a circuit; `drop`; or for a network `keep`, its default.
    """
    model = model_in(model)
    if not isinstance(model, Circuit | Ensemble | Network):
        raise InputError(f"predict takes a Circuit, a Network or a fit, not {type(model).__name__}")
    if not isinstance(model, Network):
        return circuits.predict(model, data, missing=missing or "error", na=na)
    ungrouped = Groups(np.zeros(0, int), 1, {})
    table, found = predictions_by_group([[model]], ungrouped, data, DataOptions(missing=missing or "keep", na=na))
    names = ["probability"] if found.shape[1] == 1 else [f"probability_{name}" for name in found.columns]
    frame = with_results(table.own_columns(), dict(zip(names, found.to_numpy().T, strict=True)))
    return frame.set_axis(table.frame.index) if isinstance(data, pd.DataFrame) else frame


def predictions_by_group(
    networks: Sequence[Sequence[Network]], groups: Groups, data: Data, options: DataOptions
) -> tuple[Table, pd.DataFrame]:
    """The rows, and a frame of them by the effects: the mean over the networks of each row's group."""
    graph = networks[0][0].graph
    effects = graph.names[: len(graph.nodes)]
    table = _read_rows(graph, data, list(groups.labels), options)
    everything = Evidence(read_cases(table, graph.variables), table)
    found = np.zeros((len(table), len(effects)))
    for group, rows in groups.find(table) if groups.labels else [(0, np.arange(len(table)))]:
        of_group = everything.select(rows)
        for node in tracked(range(len(effects)), "Effects"):
            evidence = of_group._replace(cases=_before(graph, node, of_group.cases))
            each = [answerer_of(net).marginals(evidence, None, effects[node])[1][0] for net in networks[group]]
            found[rows, node] = np.mean(each, axis=0)
    return table, pd.DataFrame(found, table.frame.index, pd.Index(effects, name="effect"))


def _read_rows(graph: Graph, data: Data, by: list[str], options: DataOptions) -> Table:
    check_missing(options.missing)
    table = read_table(data, graph.variables, DataOptions(by=by, na=options.na)).without_blank_lines()
    table = table.complete(by)
    causes = list(dict.fromkeys(graph.variables[parent].column for parents in graph.parents for parent in parents))
    if causes:
        reader_of(graph).check_names_a_variable(table)
    effects = {node.effect.column for node in graph.nodes}
    if unseen := [name for name in causes if name in effects and not table.has_variable(name)]:
        logger.info("Summed over, since they have no column: %s.", listing(unseen))
    if options.missing == "keep":
        return table
    return table.complete([name for name in causes if name in table], options.missing)


def _before(graph: Graph, node: int, cases: Cases) -> Cases:
    """Without what a node causes. Where its parents are all known nothing else matters, so they count as set."""
    parents = list(graph.parents[node])
    is_settled = (cases.values[parents] != UNKNOWN).all(0)
    is_set = cases.is_set.copy()
    is_set[parents] |= is_settled[None]
    is_forgotten = np.zeros(is_set.shape, bool)
    is_forgotten[list(graph.downstream([node]))] = True
    is_forgotten[:, is_settled] = True
    values = cases.values.copy()
    values[is_forgotten & ~is_set] = UNKNOWN
    return Cases(values, is_set)
