"""Learn the circuit itself from data."""

from functools import partial
from typing import Any

import numpy as np

from nlj.analysis.fits import Fit
from nlj.dataset.descriptions import Description
from nlj.dataset.gaps import KEEP, LEVEL
from nlj.dataset.options import DataOptions
from nlj.dataset.selection import Selection, select_rows
from nlj.io.notation import intervened_on
from nlj.io.table import Data, Marks, Names, Table, as_list
from nlj.learning.hidden import learn_hidden
from nlj.learning.literals import read_rows
from nlj.learning.results import Average, fit_of_rules
from nlj.learning.selection import Learner
from nlj.model.syntax import quote
from nlj.util.errors import InputError, check_seed
from nlj.util.progress import progress_bar
from nlj.util.values import fold


def learn(
    data: Data,
    effect: str = "y",
    *,
    hidden: int | None = None,
    average: bool = False,
    categorical: Names = None,
    count: str | None = None,
    drop: Names = None,
    missing: str = LEVEL,
    na: Marks = None,
    max_gates: int = 40,
    seed: int = 0,
    progress: bool = True,
) -> Any:
    """A short chain of rules for the effect, as a `Fit`. Its weights allow for the rules having been chosen.

    >>> import numpy as np
    >>> age, smokes = np.indices((80, 2, 4))[:2].reshape(2, -1)
    >>> learn({"age": age, "smokes": smokes, "y": (age > 50) & (smokes == 1)}).formula
    'y ~ 1 + age[>50]:smokes'

    Args:
        data: a path or a frame. Every other column is a possible cause: binary, words or numbers, with or without gaps.
        effect: a column, or the left side of a formula, such as `sick/n` or `y[2]`.
        hidden: in place of rules for one effect, find up to so many hidden causes of all the columns, as a `HiddenFit`.
            Gaps are then summed over by default.
        average: return an `Average` of many good circuits, which predicts better than one.
        categorical: numeric columns to treat as levels.
        count, drop, na: as in `evidence`; `drop` names columns that are no causes.
        missing: by default a gap in a cause is a value that rules can ask about; or `drop` such rows, or `error`.
        max_gates: the most rules in a circuit.
        seed: of the circuits that are drawn.
    """
    if hidden is not None:
        if effect != "y" or average or categorical:
            raise InputError(
                "hidden causes are of all the columns, which are binary: give no effect, average or levels"
            )
        options = DataOptions(None, count, drop, KEEP if missing == LEVEL else missing, na)
        return learn_hidden(data, hidden, options, seed, progress)
    effect = str(effect)
    forced = as_list(categorical)
    table = Table.read(data, [effect, *effect.split("/"), effect.partition("[")[0], *forced, *as_list(drop)], na)
    everything = Description.of_text(f"{quote(table[effect].name) if effect in table else effect} ~ .")
    selection = rows_for_rules(everything, table, DataOptions(None, count, drop, missing))
    return learn_from(everything, selection, average, forced, max_gates, seed, progress)


def rows_for_rules(everything: Description, table: Table, options: DataOptions) -> Selection:
    """Rules read a cause's own column alone, so the columns that set causes are left out."""
    taken = {fold(name) for name in (*everything.formulas[0].outcome, *as_list(options.count), *as_list(options.drop))}
    setters = set(table.variables) - set(table.possible_causes)
    unused = [name in setters and taken.isdisjoint(map(fold, (name, intervened_on(name)))) for name in table.names]
    if any(unused):
        table = Table(table.frame.loc[:, ~np.array(unused)], table.notation)
    selection = select_rows([everything], table, options)
    for name in selection.dots[everything.formulas[0]] if options.missing == KEEP else ():
        gaps = selection.table[name].is_missing
        selection.table[name].refuse_any(
            gaps, "is missing, and a cause has no formula to sum over: use --missing level"
        )
    return selection


def learn_from(
    everything: Description,
    selection: Selection,
    average: bool,
    categorical: list[str],
    max_gates: int,
    seed: int,
    progress: bool,
) -> Fit | Average:
    """`learn` on the rows that were selected for `everything`, a formula whose right side is the dot."""
    (formula,) = everything.formulas
    baseline = selection.dataset(Description.of_text(f"{formula.left} ~ 1"))
    selection.note_other_levels(baseline)
    events, trials = baseline.trials.of_node(0)
    if max_gates < 1:
        raise InputError(f"max_gates must be at least 1, not {max_gates}")
    check_seed(seed)
    if not trials.any():
        raise InputError("there are no trials to learn from: every count is zero")
    with progress_bar("Reading the columns", wanted=progress) as bar:
        columns = [selection.table[name] for name in selection.dots[formula]]
        forced = {selection.table[name].name for name in categorical}
        rows = read_rows(columns, forced, events, trials - events)
        learner = Learner(rows, max_gates, seed, partial(bar.set_description_str, refresh=False))
        if average:
            return Average(formula.left, learner.many_chains(), rows, selection)
        return fit_of_rules(formula.left, learner.one_chain(), rows, selection)
