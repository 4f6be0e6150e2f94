"""Learn the circuit itself from data."""

from typing import Any

from nlj.data.cells import Trials, read_trials
from nlj.data.table import GAPS_AS_LEVELS, Data, DataOptions, Marks, Names, Table, as_list
from nlj.errors import InputError, check_seed
from nlj.learning.hidden import learn_hidden
from nlj.learning.literals import read_rows
from nlj.learning.results import Average, ProjectedRules, Rules
from nlj.learning.selection import Learner
from nlj.model.syntax import Formula, parse, quote
from nlj.progress import progress_bar


def learn(
    data: Data,
    effect: str = "y",
    *,
    hidden: int | None = None,
    average: bool = False,
    categorical: Names = None,
    count: str | None = None,
    drop: Names = None,
    missing: str = GAPS_AS_LEVELS,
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
        options = DataOptions(None, count, drop, "keep" if missing == GAPS_AS_LEVELS else missing, na)
        return learn_hidden(data, hidden, options, seed, progress)
    effect = str(effect)
    forced = as_list(categorical)
    table = Table.read(data, [effect, *effect.split("/"), effect.partition("[")[0], *forced, *as_list(drop)], na)
    everything = parse(f"{quote(table[effect].name) if effect in table else effect} ~ .")
    trials = read_trials([everything], table, DataOptions(None, count, drop, missing), note_dot=False)
    return learn_from(everything, trials, average, forced, max_gates, seed, progress)


def learn_from(
    everything: Formula,
    trials: Trials,
    average: bool,
    categorical: list[str],
    max_gates: int,
    seed: int,
    progress: bool,
) -> Rules | Average:
    """`learn` on trials that were read for `everything`, a formula whose right side is the dot."""
    if max_gates < 1:
        raise InputError(f"max_gates must be at least 1, not {max_gates}")
    check_seed(seed)
    if not trials.trials.any():
        raise InputError("there are no trials to learn from: every count is zero")
    with progress_bar(progress) as bar:
        task = bar.add_task("Reading the columns", total=None)
        columns = [trials.table[name] for name in trials.dots[everything.text]]
        forced = {trials.table[name].name for name in categorical}
        rows = read_rows(columns, forced, trials.events, trials.trials - trials.events)
        learner = Learner(rows, max_gates, seed, lambda text: bar.update(task, description=text))
        if average:
            return Average(everything.left, learner.many_chains(), rows, trials)
        choice = learner.one_chain()
        return (Rules if choice.expected is None else ProjectedRules)(everything.left, choice, rows, trials)
