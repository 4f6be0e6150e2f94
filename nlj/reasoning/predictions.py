"""Each effect's probability in each row of a table: of a circuit, or of a network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nlj.data import circuits
from nlj.data.cases import UNKNOWN, Cases, read_cases, read_table
from nlj.data.table import Data, DataOptions, Groups, Marks, Table, with_results
from nlj.errors import InputError
from nlj.progress import tracked
from nlj.reasoning.evidence import Evidence
from nlj.reasoning.networks import Network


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
        missing: `error`, the default for a circuit; `drop`; or for a network `keep`, its default.
    """
    if not isinstance(model, Network):
        return circuits.predict(model, data, missing=missing or "error", na=na)
    whole = Groups(np.zeros(0, int), 1, {})
    table, found = predictions_by_group([[model]], whole, data, DataOptions(missing=missing or "keep", na=na))
    names = ["probability"] if found.shape[1] == 1 else [f"probability_{name}" for name in found.columns]
    frame = with_results(table.own_columns(), dict(zip(names, found.to_numpy().T, strict=True)))
    return frame.set_axis(table.frame.index) if isinstance(data, pd.DataFrame) else frame


def predictions_by_group(
    networks: Sequence[Sequence[Network]], groups: Groups, data: Data, options: DataOptions
) -> tuple[Table, pd.DataFrame]:
    """The rows, and a frame of them by the effects: the mean over the networks of each row's group."""
    if options.missing not in ("error", "drop", "keep"):
        raise InputError(f"missing must be error, drop or keep, not {options.missing!r}")
    graph = networks[0][0].graph
    table = read_table(data, graph.variables, DataOptions(by=list(groups.labels), na=options.na)).without_blank_rows()
    causes = {graph.variables[parent].column for parents in graph.parents for parent in parents}
    table = table.complete(list(groups.labels))
    if options.missing != "keep":
        table = table.complete([name for name in causes if name in table], options.missing)
    cases, found = read_cases(table, graph.variables), np.zeros((len(table), len(graph.nodes)))
    for group, rows in groups.find(table) if groups.labels else [(0, np.arange(len(table)))]:
        for node in tracked(range(len(graph.nodes)), "Effects"):
            evidence = Evidence(_before(networks[0][0], node, cases.select(rows)), Table(table.frame.iloc[rows, :0]))
            found[rows, node] = np.mean(
                [net.marginals(evidence, None, graph.names[node])[1][0] for net in networks[group]], 0
            )
    return table, pd.DataFrame(found, table.frame.index, pd.Index(graph.names[: len(graph.nodes)], name="effect"))


def _before(net: Network, node: int, cases: Cases) -> Cases:
    """Without what a node causes. Where its parents are all known nothing else matters, so they count as set."""
    values, is_set, parents = cases.values.copy(), cases.is_set.copy(), list(net.graph.parents[node])
    is_settled = (values[parents] != UNKNOWN).all(0)
    forgotten = np.zeros(values.shape, bool)
    forgotten[list(net.graph.downstream([node]))] = True
    forgotten[:, is_settled] = True
    forgotten[parents] = False
    is_set[parents] |= is_settled[None]
    values[forgotten & ~is_set] = UNKNOWN
    return Cases(values, is_set)
