"""A circuit and its table of probabilities, either way, as an array or as rows."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nlj.dataset.options import DataOptions
from nlj.interop.probability_tables import as_rows, read_probabilities
from nlj.interop.to_nodes import chances_by_state
from nlj.interop.variables import states_by_column
from nlj.io.files import File
from nlj.io.table import Marks, Names, with_results
from nlj.model import completeness, tables
from nlj.model.circuits import EXACT, Circuit
from nlj.util.errors import InputError
from nlj.util.progress import spinner

_SOURCES = (str, os.PathLike, File, Mapping)


@spinner("Tabulating")
def table(circuit: Circuit, *, rows: bool = False) -> Any:
    """P(effect) in every state: one axis for each of `circuit.causes`, with index 1 for present.

    >>> import nlj
    >>> table(nlj.circuit("1 + A + B", [0.1, 0.8, 0.6]))
    array([[0.1  , 0.64 ],
           [0.82 , 0.928]])

    Args:
        rows: return the frame that the command prints, with a row for each state and a column for each cause.
    """
    if not isinstance(circuit, Circuit):
        raise InputError(f"table takes a Circuit, not {type(circuit).__name__}")
    if not rows:
        return tables.table(circuit)
    has_levels = any(variable.level is not None for variable in circuit.structure.inputs)
    return _rows_by_level(circuit) if has_levels else as_rows(circuit)


def _rows_by_level(circuit: Circuit) -> pd.DataFrame:
    """With one column for all the levels of a cause, since no two of them are ever on together."""
    states = states_by_column([circuit])
    parents, chances = chances_by_state(circuit, states)
    chances = np.where(circuit.left_open(lambda other: chances_by_state(other, states)[1]), np.nan, chances)
    # A binary cause whose gaps are asked about has a third state.
    binary = {v.column for v in circuit.structure.inputs if v.level is None and len(states[v.column]) == 2}
    rows = pd.MultiIndex.from_product([(0, 1) if name in binary else own for name, own in parents.items()])
    columns = [(name, rows.get_level_values(axis)) for axis, name in enumerate(parents)]
    return with_results(columns, {"probability": chances.ravel()})


@spinner("Finding gates")
def represent(
    probabilities: Any,
    causes: Sequence[str] | None = None,
    *,
    tolerance: float = EXACT,
    recode: bool = False,
    effect: str | None = None,
    column: str = "probability",
    drop: Names = None,
    na: Marks = None,
) -> Circuit:
    """A chain of conjunctions, in order of size, whose table is `probabilities`. Its `error` is the largest difference.

    >>> represent([[0.1, 0.64], [0.82, 0.928]], ["A", "B"])
    Circuit(effect ~ 1{0.1} + A{0.8} + B{0.6})

    Args:
        probabilities: P(effect), with one axis of length 2 for each cause and index 1 for present. Or a path or a
            frame that has a row for each state.
        causes: the axes' names; by default x1, x2…
        tolerance: a state that is already this close gets no gate, so a larger one gives a shorter circuit.
        recode: also choose, for each cause, whether its presence or its absence (`A[0]`) turns features on, so as to
            need the fewest gates. The table's axes keep their meaning.
        column, drop, na: for rows: the column of probabilities, those that are no causes, and the marks of a gap.
    """
    is_frame = hasattr(probabilities, "columns") and np.shape(probabilities) != (2, 2)  # which may be a crosstab
    if is_frame or column in getattr(probabilities, "columns", ()) or isinstance(probabilities, _SOURCES):
        if causes is not None:
            raise InputError("the columns of a table of rows name its causes: leave out causes")
        probabilities, causes = read_probabilities(probabilities, column, DataOptions(drop=drop, na=na))
    return completeness.represent(probabilities, causes, tolerance=tolerance, recode=recode, effect=effect)
