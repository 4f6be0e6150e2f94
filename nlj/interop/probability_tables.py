"""A circuit's table as rows, one for each state of its causes."""

import logging

import numpy as np
import pandas as pd

from nlj.dataset.options import DataOptions
from nlj.io.table import Data, Table, as_list, with_results
from nlj.model import tables
from nlj.model.circuits import EXACT, Circuit
from nlj.model.tables import check_fits
from nlj.util.errors import InputError
from nlj.util.limits import MAX_TABLE_CAUSES

logger = logging.getLogger(__name__)


def read_probabilities(data: Data, name: str, options: DataOptions) -> tuple[np.ndarray, list[str]]:
    """The array in a table that has one row for each state of its other columns, in any order; and their names."""
    drop = as_list(options.drop)
    table = Table.read(data, [name, *drop], options.na)
    others = {table[other].name for other in (name, *drop)}
    causes = [cause for cause in table.variables if cause not in others]
    table = table.complete([name])
    binary = [cause for cause in causes if table[cause].is_binary and not table[cause].has_gaps]
    if len(binary) < len(causes) and 2 ** len(binary) == len(table):  # the rest, such as notes, cannot be causes
        causes = binary
        logger.info("The causes are %s.", ", ".join(causes))
    table = table.complete(causes)
    states = _numbered_states(table, causes)
    values = table[name].probabilities("a probability", slack=EXACT)

    probabilities = np.full(2 ** len(causes), np.nan)
    probabilities[states[::-1]] = values[::-1]  # of several assignments to one place, the last stays
    table[name].refuse_any(probabilities[states] != values, "differs from an earlier row that has the same causes")
    probabilities = probabilities.reshape((2,) * len(causes)).clip(0, 1)
    if np.isnan(probabilities).any():
        state = np.argwhere(np.isnan(probabilities))[0]
        raise InputError("there is no row for " + ", ".join(f"{c} = {s}" for c, s in zip(causes, state, strict=True)))
    return probabilities, causes


def _numbered_states(table: Table, causes: list[str]) -> np.ndarray:
    """Each row's state, with the first cause in the highest bit."""
    columns = [table[cause].binary("If this column is no cause, leave it out with --drop") for cause in causes]
    if len(causes) > MAX_TABLE_CAUSES or 2 ** len(causes) > 2 * len(table):
        raise InputError(f"{len(causes)} causes have 2^{len(causes)} states, but the table has {len(table):,} rows")
    states = np.zeros(len(table), np.int64)
    for column in columns:
        states = 2 * states + column
    return states


def as_rows(circuit: Circuit) -> pd.DataFrame:
    """The circuit's table, one state a row."""
    size = len(circuit.causes)
    check_fits(size, 3 + size // 4)  # a byte for each cause is an eighth of a table, and the frame copies them
    states = np.indices((2,) * size, np.int8).reshape(size, 2**size)
    return with_results(zip(circuit.causes, states, strict=True), {"probability": tables.table(circuit).ravel()})
