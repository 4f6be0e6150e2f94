"""Why a model cannot produce its data, in a user's terms."""

import numpy as np

from nlj.dataset.datasets import Dataset
from nlj.model.lowering import outcomes
from nlj.util.errors import InputError

_ANY_WEIGHT = 0.5
"""What one weight inside (0, 1) makes possible, they all do."""
_NO_ONE_ROW = "no one choice of polarities, or of the weights that the prior allows, fits every row"


def why_impossible(dataset: Dataset, is_impossible: np.ndarray, by_trial: bool = False) -> str:
    """A message about the first of the data sets that are flagged, with a row that no weights could produce."""
    data_set = dataset.data_sets(by_trial).of_row
    first = np.argmax(is_impossible[data_set])
    group = dataset.groups.of_row[first]
    suspects = dataset.groups.of_row == group
    find = _by_summing if dataset.trials.has_unknown_parents else _by_each_formula
    reason = find(dataset, suspects) or _NO_ONE_ROW
    return f"{dataset.model.label}{dataset.groups.describe(group)} cannot produce the data: {reason}"


def _by_each_formula(dataset: Dataset, suspects: np.ndarray) -> str | None:
    labels = dataset.table.frame.index
    for node in dataset.graph.order:
        design = dataset.design(node)
        effect = "the effect" if dataset.graph.is_one_formula else dataset.graph.names[node]
        present, absent = (each[design.cell_of_row] for each in outcomes(design.structure, design.on))
        events, trials = dataset.trials.of_node(node)
        if (rows := suspects & ~present & (events > 0)).any():
            return (
                f"row {labels[rows.argmax()]} has {effect}, and nothing there can generate it. To allow for other "
                "causes, start its formula with 1 +"
            )
        if (rows := suspects & ~absent & (events < trials)).any():
            return f"row {labels[rows.argmax()]} lacks {effect}, and nothing there can stop it"
    return None


def _by_summing(dataset: Dataset, suspects: np.ndarray) -> str | None:
    from nlj.queries.findings import Findings
    from nlj.queries.questions import Questions

    graph = dataset.graph
    if graph.unknown_starts[-1]:
        return None
    cases, case, row, repeats = dataset.trials.distinct
    entries = np.flatnonzero(suspects[row] & (repeats > 0))
    findings = Findings(cases.select(case[entries]), dataset.table.rows_alone(row[entries]))
    try:
        Questions(graph, np.nan_to_num(graph.fixed, nan=_ANY_WEIGHT)).check_possible(findings)
    except InputError as error:
        return f"{error}. For an effect with other causes, start its formula with 1 +"
    return None
