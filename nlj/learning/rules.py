"""Learn the circuit itself from data."""

import math

import numpy as np
import pandas as pd

from nlj.data.cells import read_trials
from nlj.data.distinct import distinct
from nlj.data.table import Data, DataOptions, Marks, Names, Table, as_list
from nlj.errors import InputError, TooLargeError
from nlj.fitting.estimates import Fit
from nlj.fitting.problem import Problem
from nlj.inference.laplace import in_logits
from nlj.learning.hypotheses import Literals, Rows, RuleList
from nlj.learning.scores import JEFFREYS, dense_chains
from nlj.learning.search import Search
from nlj.model.priors import Prior
from nlj.model.structure import Literal, term_name
from nlj.model.syntax import parse, quote
from nlj.progress import progress_bar

MAX_ENTRIES = 2**28
"""Distinct rows × literals."""


def learn(
    data: Data,
    effect: str = "y",
    *,
    categorical: Names = None,
    count: str | None = None,
    drop: Names = None,
    missing: str = "error",
    na: Marks = None,
    max_gates: int = 40,
    progress: bool = True,
) -> Fit:
    """The most probable chain of conjunctions that a greedy search finds, with its weights.

    The weights are posterior estimates, which stay off 0 and 1 by about half a trial.

    >>> a, b, c = np.indices((2, 2, 2, 20))[:3].reshape(3, -1)
    >>> learn({"A": a, "B": b, "C": c, "y": a & (1 - b)}).formula
    'y ~ 1 + A:B[0]'

    Args:
        data: a path or a frame. Every other column is a possible cause: binary, or text with any number of levels.
        effect: a column, or the left side of a formula, such as `sick/n` or `y[2]`.
        categorical: numeric columns to treat as levels.
        count, drop, missing, na: as in `evidence`; `drop` names columns that are no causes.
        max_gates: where the search stops.
    """
    effect = str(effect)
    if max_gates < 1:
        raise InputError(f"max_gates must be at least 1, not {max_gates}")
    table = Table.read(
        data, [effect, *effect.split("/"), effect.partition("[")[0], *as_list(categorical), *as_list(drop)], na
    )
    left = quote(table[effect].name) if effect in table else effect
    everything = parse(f"{left} ~ .")
    trials = read_trials([everything], table, DataOptions(None, count, drop, missing), note_dot=False)
    table, forced = trials.table, {table[name].name for name in as_list(categorical)}
    columns = [table[name] for name in trials.dots[everything.text]]
    literals, log_choices = [], []
    for column in columns:
        levels = column.levels[1]
        if column.is_binary:
            options = [Literal(column.name, True), Literal(column.name, False)]
        elif column.is_text or column.name in forced:
            options = [
                Literal(column.name, str(x), no) for no in (False, True)[: 1 + (len(levels) > 2)] for x in levels
            ]
        else:
            column.binary("If it is no cause, name it in --drop", lambda _: "If these are levels, use --categorical")
        if len(levels) > 1:
            literals += options
            log_choices += [-math.log(len(columns) * (1 if column.is_binary else len(levels)))] * len(options)
    pattern, examples = distinct((column.levels[0] for column in columns), len(table))
    if len(examples) * len(literals) > MAX_ENTRIES:
        widest = max(columns, key=lambda column: len(column.levels[1]))
        raise TooLargeError(
            f"{len(examples):,} distinct rows by {len(literals):,} literals is past the limit of {MAX_ENTRIES:,}. "
            f"The column with most levels is {widest.name!r}, with {len(widest.levels[1]):,}"
        )
    on = np.array([table[x.column].holds(x.level, x.negated, examples) for x in literals]).reshape(-1, len(examples))
    absent = np.array([x.negated or x.level is False for x in literals], bool)
    about = Literals(pd.factorize(np.array([x.column for x in literals], object))[0], absent, np.array(log_choices))
    rows = Rows(on, about, np.bincount(pattern, trials.events), np.bincount(pattern, trials.trials - trials.events))

    def formula(chain: RuleList) -> str:
        names = (term_name(tuple(literals[i] for i in sorted(term.literals))) for term in chain.terms[1:])
        return f"{left} ~ 1" + "".join(
            f" {'+' if t.generative else '-'} {name}" for t, name in zip(chain.terms[1:], names, strict=True)
        )

    with progress_bar(progress) as bar:
        task = bar.add_task("Searching", total=None)
        search = Search(
            rows, max_gates, lambda chain: bar.update(task, description=f"Searching: {len(chain.terms)} gates")
        )
        _, best, prior = max([(*search.run(), JEFFREYS), *dense_chains(rows, max_gates)], key=lambda option: option[0])
    # The weights are at the mode in logits, which the search has found already.
    problem = Problem(parse(formula(best)), trials)
    return Fit(problem, in_logits((Prior(prior),) * len(best.terms)), seed=0, start=np.array(best.weights))
