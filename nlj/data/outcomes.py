"""A formula's left side on a table: each row's events and trials."""

import logging

import numpy as np

from nlj.data.columns import check_events
from nlj.data.table import Table
from nlj.errors import InputError
from nlj.messages import excerpt, listing
from nlj.model.structure import Literal
from nlj.model.syntax import Formula, quote

logger = logging.getLogger(__name__)


def check_outcome(table: Table, formula: Formula, first: Formula) -> None:
    """A formula must have the effect of the `first` that it is compared with, and not among its causes."""
    outcome = [table[name].name for name in formula.outcome]
    has_same_columns = outcome == [table[name].name for name in first.outcome]
    has_same_level = formula.effect._replace(column=None) == first.effect._replace(column=None)
    if not (has_same_columns and has_same_level):
        raise InputError(
            f"{formula.text!r} and {first.text!r} explain different effects, and cannot be compared. To compare "
            f"graphs, give each variable a formula in both, as in {quote(outcome[0])} ~ 1; {first.text}"
        )
    if any(table[name].name == outcome[0] for name in formula.causes):
        raise InputError(f"column {outcome[0]!r} is the effect, and cannot also be one of its causes")


def count_events(table: Table, formula: Formula) -> tuple[np.ndarray, np.ndarray]:
    """Each row's events, and its trials."""
    effect = table[formula.outcome[0]]

    def advice(level: str) -> str:
        return f"For counts write {quote(effect.name)}/trials ~ …, and for one level {Literal(effect.name, level)} ~ …"

    if formula.trials is not None:
        events, trials = effect.counts(), table[formula.trials].counts()
        check_events(events, trials, formula.trials, effect.refuse)
        return events, trials
    if formula.effect.level is None:
        occurred = effect.binary(if_levels=advice)
    else:
        occurred = effect.holds(effect.find_level(formula.effect.level), formula.effect.negated)
    return occurred.astype(float), np.broadcast_to(1.0, len(table))


def note_other_levels(table: Table, formula: Formula, events: np.ndarray, trials: np.ndarray) -> None:
    """Where the effect is one level, all other values are one outcome, so the user should see what they are."""
    codes, levels = table[formula.outcome[0]].levels
    urgency = logging.WARNING if len(levels) > 2 else logging.INFO
    if not logger.isEnabledFor(urgency):
        return
    outcomes = {"absent": trials - events}
    if formula.effect.negated:
        outcomes["present"] = events
    for outcome, weights in outcomes.items():
        counts = np.bincount(codes, weights, len(levels))
        commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        if values := [f"{excerpt(str(levels[level]))} ({counts[level]:,.0f})" for level in commonest]:
            logger.log(urgency, "For %s, these count as %s: %s.", formula.left, outcome, listing(values))
