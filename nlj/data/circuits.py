"""Tables of causes' states, for circuits: rows to predict, and full tables to represent."""

import logging
import re
from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
import pandas as pd

from nlj.data.columns import Column
from nlj.data.table import GAPS_AS_LEVELS, Data, DataOptions, Groups, Marks, Table, as_list, with_results
from nlj.errors import InputError
from nlj.messages import excerpt, listing, suggestion
from nlj.model import tables
from nlj.model.circuits import EXACT, Circuit
from nlj.model.conditions import Condition, Threshold
from nlj.model.ensembles import Ensemble
from nlj.model.structure import Structure, Variable, build
from nlj.model.tables import MAX_CAUSES, check_fits
from nlj.values import as_truth, as_truths, fold, level_key, parse_value

logger = logging.getLogger(__name__)


def predict(circuit: Circuit | Ensemble, data: Data, *, missing: str = "error", na: Marks = None) -> pd.DataFrame:
    """The rows' own columns, then the effect's `probability`."""
    table, probability = probabilities(circuit, data, DataOptions(missing=missing, na=na))
    if isinstance(circuit, Circuit) and (empty := np.isnan(probability)).any():
        terms = listing(circuit.open_terms)
        logger.warning(
            "%s rows have no probability: the fitted data left %s not identified.", f"{empty.sum():,}", terms
        )
    frame = with_results(table.own_columns(), {"probability": probability}, copy=not table.notation.untyped)
    return frame.set_axis(table.frame.index) if isinstance(data, pd.DataFrame) else frame


def probabilities(model: Circuit | Ensemble, data: Data, options: DataOptions) -> tuple[Table, np.ndarray]:
    """The rows that have every value that is needed, and the effect's probability in each."""
    table = _read_rows(model.structure, data, [], options)
    structure = _with_absences_as_levels(model.structure, _denied_and_unclear(table, model.structure))
    x = _read_states(table, structure)
    if isinstance(model, Ensemble):
        return table, Ensemble(structure, model.members)(x)
    on_host = model.on_host()
    on_host.structure = structure
    return table, on_host(x)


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
    table = _read_rows(structure, data, others, options)
    if names := _denied_and_unclear(table, structure):
        logger.warning("The model has seen no gaps in these causes, so they count as absent: %s.", listing(names))
    return table, _read_states(table, structure)


def _read_rows(structure: Structure, data: Data, others: list[str], options: DataOptions) -> Table:
    used = list(compress(structure.inputs, structure.has_gate))
    names = list(dict.fromkeys([*(variable.column for variable in used), *others]))
    known = {v.column: v for v in used if v.states and not isinstance(v.level, Threshold)}
    levels = [(variable.column, variable.level) for variable in used if variable.level is not None]
    levels += [(name, state) for name, variable in known.items() for state in variable.states or ()]
    table = Table.read(_with_names(data, names), names, options.na, levels)
    if not names:
        table = table.without_blank_lines()
    is_lenient = options.missing != "drop" and used and all(variable.lenient for variable in used)
    causes = [(variable.column, variable.level) for variable in used]
    table = table.without_gaps(others, causes, GAPS_AS_LEVELS if is_lenient else options.missing)
    for variable in {v.column: v for v in used if not isinstance(v.level, Condition)}.values():
        if variable.level is not None and variable.states:
            check_new_levels(table[variable.column], variable)
        elif variable.lenient:
            check_new_levels(table[variable.column], variable._replace(states=("0", "1")))
    return table


def _with_names(data: Data, names: list[str]) -> Data:
    """An array's columns are x0, x1… for a model that calls its causes so, as the classifier does."""
    is_numbered = isinstance(data, np.ndarray) and data.ndim == 2 and all(re.fullmatch(r"x\d+", x) for x in names)
    return pd.DataFrame(data).add_prefix("x") if is_numbered and names else data


def _read_states(table: Table, structure: Structure) -> np.ndarray:
    x = np.zeros((len(structure.inputs), len(table)), bool)
    for place in np.flatnonzero(structure.has_gate).tolist():
        x[place] = is_present(table[structure.inputs[place].column], structure.inputs[place])
    return x.T


def _denied_and_unclear(table: Table, structure: Structure) -> list[str]:
    """The binary causes whose absence turns a feature on, and which in some rows are neither present nor absent."""
    binary = [v for v in compress(structure.inputs, structure.has_gate) if v.level is None]
    unclear = [v for v in binary if table[v.column].has_gaps or (v.lenient and not table[v.column].is_binary)]
    if not unclear:
        return []
    denied = {x.column for feature in structure.features() for x in feature if x.level is False}
    return [variable.column for variable in unclear if variable.column in denied]


def _with_absences_as_levels(structure: Structure, names: list[str]) -> Structure:
    """With an input of its own for `A[0]`, which is otherwise whatever is not `A`."""
    if not names:
        return structure
    inputs, renumbered = list(structure.inputs), {}
    for number, variable in enumerate(structure.inputs, 1):
        if variable.level is None and variable.column in names:
            inputs.append(Variable(variable.column, variable.states[0] if variable.states else "0"))
            renumbered[-number] = len(inputs)
    features = [[renumbered.get(number, number) for number in row] for row in structure.literals()]
    return build(structure.effect, inputs, features, structure.gate.tolist(), *(x.tolist() for x in structure.nodes))


def check_new_levels(column: Column, variable: Variable) -> None:
    """A new level passes for the baseline, of which a fitted formula knows nothing either way."""
    codes, levels = column.levels
    known = variable.states or ()
    keys = {level_key(state) for state in known}
    truths = set(as_truths(list(map(parse_value, known))))
    if column.is_binary and truths == {False, True}:  # yes and no may now be 1 and 0
        return
    new = [code for code, level in enumerate(levels) if fold(level) not in keys]
    if variable.lenient and truths == {False, True}:
        new = [code for code in new if as_truth(levels[code]) is None]
    if new and variable.lenient:
        shown = listing([excerpt(str(levels[code])) for code in new])
        logger.warning("Column %r has new levels, which meet none of those in the rules: %s.", column.name, shown)
    elif new:
        advice = suggestion(str(levels[new[0]]), known, "levels")
        column.refuse_any(codes == new[0], f"is a level that the model has never seen: {advice}")


def is_present(column: Column, variable: Variable) -> np.ndarray:
    """A variable's truth in each row of its column. In a gap it is false, unless the gap is what it asks about."""
    if isinstance(variable.level, Condition):
        is_settled = variable.lenient or variable.states  # by the data that it was fitted to
        return column.holds(variable.level if is_settled else column.find_level(variable.level), False)
    if variable.level is not None:
        return column.holds(variable.level, False)
    if variable.lenient:
        return column.holds(True, False)
    named = [level_key(state) for state in variable.states or ()]
    if None in as_truths(list(map(parse_value, named))) and all(fold(level) in named for level in column.levels.values):
        return column.holds(named[1], False)
    return column.binary(f"Its states are {' and '.join(variable.states)}" if variable.states else "")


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
    values = table[name].numbers()
    table[name].refuse_any((values < 0) | (values > 1 + EXACT), "is not a probability from 0 to 1")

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
    if len(causes) > MAX_CAUSES or 2 ** len(causes) > 2 * len(table):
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
