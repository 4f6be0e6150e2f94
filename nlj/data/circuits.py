"""Tables of causes' states, for circuits: rows to predict, and full tables to represent."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from nlj.data.columns import Column, listing, suggestion
from nlj.data.table import GAPS_AS_LEVELS, Data, DataOptions, Groups, Marks, Table, as_list, with_results
from nlj.errors import InputError
from nlj.model import tables
from nlj.model.circuits import Circuit
from nlj.model.conditions import Condition, Threshold
from nlj.model.structure import Structure, Variable
from nlj.model.tables import MAX_CAUSES, check_fits
from nlj.values import as_truths, fold, parse_value

logger = logging.getLogger(__name__)


def predict(circuit: Circuit, data: Data, *, missing: str = "error", na: Marks = None) -> pd.DataFrame:
    """The rows' own columns, then the effect's `probability`. Causes that have no gate need no column.

    >>> import nlj
    >>> predict(nlj.circuit("1 + A", [0.1, 0.8]), {"A": ["no", "yes"]})
         A  probability
    0   no         0.10
    1  yes         0.82
    """
    table, x = read_causes(circuit.structure, data, [], DataOptions(missing=missing, na=na))
    on_host = circuit.with_weights(np.asarray(circuit.weights))
    on_host.alternatives = circuit.alternatives
    if (empty := np.isnan(probability := on_host(x))).any():
        terms = listing(circuit.open_terms)
        logger.warning(
            "%s rows have no probability: the fitted data left %s not identified.", f"{empty.sum():,}", terms
        )
    frame = with_results(table.own_columns(), {"probability": probability})
    return frame.set_axis(table.frame.index) if isinstance(data, pd.DataFrame) else frame


def predict_by_group(
    structure: Structure,
    models: Sequence[Callable[[np.ndarray], np.ndarray]],
    groups: Groups,
    data: Data,
    options: DataOptions,
) -> np.ndarray:
    """Each row's probability under the model of its group, which takes `x[row, cause]`."""
    table, x = read_causes(structure, data, list(groups.labels), options)
    result = np.empty(len(table))
    for group, rows in groups.find(table):
        result[rows] = models[group](x[rows])
    return result


def read_causes(structure: Structure, data: Data, others: list[str], options: DataOptions) -> tuple[Table, np.ndarray]:
    """The rows that have every value that is needed, and their states `[row, cause]`."""
    used = {place: structure.inputs[place] for place in np.flatnonzero(structure.has_gate).tolist()}
    names = list(dict.fromkeys([*(variable.column for variable in used.values()), *others]))
    known = {v.column: v for v in used.values() if v.states and not isinstance(v.level, Threshold)}
    levels = [(variable.column, variable.level) for variable in used.values() if variable.level is not None]
    levels += [(name, state) for name, variable in known.items() for state in variable.states or ()]
    table = Table.read(data, names, options.na, levels)
    is_lenient = options.missing != "drop" and used and all(variable.lenient for variable in used.values())
    causes = [(variable.column, variable.level) for variable in used.values()]
    table = (table if names else table.without_blank_rows()).without_gaps(
        others, causes, GAPS_AS_LEVELS if is_lenient else options.missing
    )
    _note_gaps_as_absent(table, structure)
    for name in dict.fromkeys(name for name, level in causes if level is not None and not isinstance(level, Condition)):
        if name in known:
            check_new_levels(table[name], known[name])
    x = np.zeros((len(structure.inputs), len(table)), bool)
    for place, variable in used.items():
        x[place] = is_present(table[variable.column], variable)
    return table, x.T


def _note_gaps_as_absent(table: Table, structure: Structure) -> None:
    """A circuit that was made with no gaps in a binary cause has one input for `A` and `A[0]`."""
    binary = [variable for variable, used in zip(structure.inputs, structure.has_gate, strict=True) if used]
    gaps = {v.column: table[v.column].is_missing.sum() for v in binary if v.level is None}
    if any(gaps.values()):
        denied = {x.column for feature in structure.features() for x in feature if x.level is False}
        if counts := [f"{count:,} in {name!r}" for name, count in gaps.items() if count and name in denied]:
            logger.warning("The model has seen no gaps in these causes, so they count as absent: %s.", listing(counts))


def check_new_levels(column: Column, variable: Variable) -> None:
    """A new level passes for the baseline, of which a fitted formula knows nothing either way."""
    codes, levels = column.levels
    known = variable.states or ()
    keys = {fold(parse_value(state)) for state in known}
    truths = set(as_truths(list(map(parse_value, known))))
    if column.is_binary and truths == {False, True}:  # yes and no may now be 1 and 0
        return
    new = [code for code, level in enumerate(levels) if fold(level) not in keys]
    if new and variable.lenient:
        shown = listing([repr(str(levels[code])[:40]) for code in new])
        logger.warning("Column %r has new levels, which meet none of those in the rules: %s.", column.name, shown)
    elif new:
        advice = suggestion(str(levels[new[0]]), known, "levels")
        column.refuse(int((codes == new[0]).argmax()), f"is a level that the model has never seen: {advice}")


def is_present(column: Column, variable: Variable) -> np.ndarray:
    """A variable's truth in each row of its column. In a gap it is false, unless the gap is what it asks about."""
    if isinstance(variable.level, Condition):
        return column.holds(column.find_level(variable.level), False)
    if variable.level is not None:
        return column.holds(variable.level, False)
    named = [fold(parse_value(state)) for state in variable.states or ()]
    if None in as_truths(list(map(parse_value, named))) and all(fold(level) in named for level in column.levels[1]):
        return column.holds(named[1], False)
    return column.binary(f"Its states are {' and '.join(variable.states)}" if variable.states else "")


def read_probabilities(data: Data, name: str, options: DataOptions) -> tuple[np.ndarray, list[str]]:
    """The array in a table that has one row for each state of its other columns, in any order; and their names."""
    drop = as_list(options.drop)
    table = Table.read(data, [name, *drop], options.na)
    others = {table[other].name for other in (name, *drop)}
    causes = [cause for cause in table.variables if cause not in others]
    table = table.complete([name])
    binary = [cause for cause in causes if table[cause].is_binary and not np.any(table[cause].is_missing)]
    if len(binary) < len(causes) and 2 ** len(binary) == len(table):  # the rest, such as notes, cannot be causes
        logger.info("The causes are %s.", ", ".join(causes := binary))
    table = table.complete(causes)
    columns = [table[cause].binary("If this column is no cause, leave it out with --drop") for cause in causes]
    if len(causes) > MAX_CAUSES or 2 ** len(causes) > 2 * len(table):
        raise InputError(f"{len(causes)} causes have 2^{len(causes)} states, but the table has {len(table):,} rows")
    states = sum(
        (column.astype(np.int64) << bit for bit, column in enumerate(columns[::-1])), np.zeros(len(table), int)
    )
    values = table[name].numbers()
    if (outside := (values < 0) | (values > 1 + 1e-13)).any():
        table[name].refuse(int(outside.argmax()), "is not a probability from 0 to 1")
    probabilities = np.full(2 ** len(causes), np.nan)
    probabilities[states[::-1]] = values[::-1]
    if (clashes := probabilities[states] != values).any():
        table[name].refuse(int(clashes.argmax()), "differs from an earlier row that has the same causes")
    probabilities = probabilities.reshape((2,) * len(causes)).clip(0, 1)
    if np.isnan(probabilities).any():
        state = np.argwhere(np.isnan(probabilities))[0]
        raise InputError("there is no row for " + ", ".join(f"{c} = {s}" for c, s in zip(causes, state, strict=True)))
    return probabilities, causes


def as_rows(circuit: Circuit) -> pd.DataFrame:
    """The circuit's table, one state a row."""
    size = len(circuit.causes)
    check_fits(size, 3 + size // 4)
    states = np.indices((2,) * size, np.int8).reshape(size, 2**size)
    return with_results(zip(circuit.causes, states, strict=True), {"probability": tables.table(circuit).ravel()})
