"""One indicator's truth in each row of its column, and the values that it refuses."""

import logging
from collections.abc import Hashable
from functools import lru_cache

import numpy as np
import pandas as pd

from nlj.io.columns import Column
from nlj.io.table import Table
from nlj.model.cases import UNKNOWN
from nlj.model.conditions import OTHER_LEVEL, Condition, Threshold, bounds_of
from nlj.model.variables import Indicator
from nlj.util.errors import InputError
from nlj.util.messages import excerpt, listing, suggestion
from nlj.util.values import as_truth, as_truths, fold, level_key, parse_value

logger = logging.getLogger(__name__)


def read_states(column: Column, indicator: Indicator, gap_is_value: bool) -> np.ndarray:
    """`[row]`: 0, 1 or `UNKNOWN`. A gap that is a value meets the condition `[NA]`, and no level or threshold."""
    if gap_is_value or not column.has_gaps:
        return _holds(column, indicator).view(np.int8)
    if (gaps := column.is_missing).all():
        return np.full(len(column), UNKNOWN, np.int8)
    return np.where(gaps, np.int8(UNKNOWN), _holds(column, indicator))


def _holds(column: Column, indicator: Indicator) -> np.ndarray:
    level = indicator.level
    if level is None:
        return _is_present(column, indicator)
    if isinstance(level, Condition):
        if isinstance(level, Threshold) and column.is_all(OTHER_LEVEL):
            return np.full(len(column), indicator.negated)  # a sample, in which it was never met
        if isinstance(level, Threshold):
            column.refuse_any(column.is_true_or_false, "is not a number, as a threshold needs")
        is_settled = indicator.lenient or indicator.states  # by the data that it was fitted to
        return column.holds(level if is_settled else column.find_condition(level), indicator.negated)
    if _are_numbers_in_intervals(column, indicator):
        return _lie_in(column, level) != indicator.negated
    return column.holds(level, indicator.negated)


def _is_present(column: Column, indicator: Indicator) -> np.ndarray:
    """Where a binary variable is present, whether its column has 0 and 1 or the names of its states."""
    if indicator.lenient:
        return column.holds(True, False)
    if not indicator.states:
        return column.binary()
    if _are_numbers_in_intervals(column, indicator):
        return _lie_in(column, indicator.states[1])
    names = [level_key(state) for state in indicator.states]
    if None in as_truths(list(map(parse_value, names))) and all(fold(level) in names for level in column.levels.values):
        return column.holds(names[1], False)
    return column.binary(f"Its states are {' and '.join(indicator.states)}")


def _are_numbers_in_intervals(column: Column, indicator: Indicator) -> bool:
    """Whether the states have names such as `<=50` and `>50`, as an export gives them, and the column measurements."""
    if not _are_intervals(indicator.states) or column.is_word.any() or column.is_binary:
        return False
    in_none = ~np.any([_lie_in(column, state) for state in indicator.states or ()], axis=0)
    column.refuse_any(in_none & ~column.is_missing, f"is in none of the states {listing(indicator.states or ())}")
    return True


@lru_cache(maxsize=1024)
def _are_intervals(states: tuple[str, ...] | None) -> bool:
    return bool(states) and all(map(bounds_of, states or ()))


def _lie_in(column: Column, interval: str) -> np.ndarray:
    return np.all([bound.holds(column.measurements()) for bound in bounds_of(interval) or ()], axis=0)


def check_values(column: Column, indicator: Indicator) -> None:
    """Any value but an indicator's own level counts as its absence, so one that cannot be meant so is refused."""
    if isinstance(indicator.level, Condition) or (indicator.level is None and not indicator.lenient):
        return
    known = ("0", "1") if indicator.level is None else indicator.states
    if known and OTHER_LEVEL not in known:
        if not _are_numbers_in_intervals(column, indicator):
            _check_new_levels(column, known, indicator.lenient)
    elif not column.is_text and column.is_binary and _is_plain_word(str(indicator.level)):
        column.refuse_any(~column.is_missing, f"is no level such as {indicator.level!r}")


def _is_plain_word(level: str) -> bool:
    """Whether it is neither a number nor any way to say yes or no."""
    value = parse_value(level)
    return isinstance(value, str) and as_truths([value]) == [None]


def _check_new_levels(column: Column, known: tuple[str, ...], is_lenient: bool) -> None:
    """A new level passes for the baseline, of which a fitted formula knows nothing either way."""
    codes, levels = column.levels
    keys = {level_key(state) for state in known}
    was_binary = set(as_truths(list(map(parse_value, known)))) == {False, True}
    if column.is_binary and was_binary:  # yes and no may now be 1 and 0
        return
    new = [code for code, level in enumerate(levels) if fold(level) not in keys]
    if is_lenient and was_binary:
        new = [code for code in new if as_truth(levels[code]) is None]
    if new and is_lenient:
        shown = listing([excerpt(str(levels[code])) for code in new])
        logger.warning("Column %r has new levels, which meet none of those in the rules: %s.", column.name, shown)
    elif new:
        advice = suggestion(str(levels[new[0]]), known, "levels")
        column.refuse_any(codes == new[0], f"is a level that the model has never seen: {advice}")


def named_levels(indicator: Indicator) -> list[tuple[str, str]]:
    """Each value that an indicator names, after its column. `Table.read` takes none of them for a gap."""
    states = () if isinstance(indicator.level, Threshold) else indicator.states or ()
    return [(indicator.column, state) for state in (indicator.level, *states) if state is not None]


def takes_bits(indicator: Indicator) -> bool:
    """Whether 0 and 1 mean absent and present, and cannot be the names of its states."""
    return indicator.level is None and not any(state[:1].isdigit() for state in indicator.states or ())


def read_value(value: object, indicator: Indicator, gap_is_value: bool = False) -> int:
    """An indicator's state, from what one cell of its column could hold."""
    if takes_bits(indicator) and isinstance(value, int | float | np.number | np.bool_) and value in (0, 1):
        return int(value)  # type: ignore[arg-type]
    cell = value if isinstance(value, Hashable) else np.asarray(value).item()
    if not isinstance(cell, Hashable):
        raise InputError(f"{indicator.column} takes a number or a word, not {value!r:.60}")
    return _read_cell(cell, indicator, gap_is_value)


@lru_cache(maxsize=2**14, typed=True)  # True is no number of degrees, though it equals 1
def _read_cell(value: Hashable, indicator: Indicator, gap_is_value: bool) -> int:
    name = indicator.column
    column = Table.read(pd.DataFrame({name: [value]}), [name], levels=named_levels(indicator))[name]
    try:
        check_values(column, indicator)
        return int(read_states(column, indicator, gap_is_value)[0])
    except InputError:
        if indicator.level and not (indicator.states and OTHER_LEVEL not in indicator.states):
            advice = f"the network asks whether it is {indicator.level}"
        else:
            advice = f"its states are {', '.join(indicator.states or ('0', '1'))}"
        raise InputError(f"{name} cannot be {excerpt(value)}: {advice}") from None


def note_other_levels(column: Column, effect: Indicator, events: np.ndarray, trials: np.ndarray) -> None:
    """Where an effect is one level, all other values are one outcome, so the user should see what they are."""
    if not effect.has_named_level:
        return
    codes, levels = column.levels
    urgency = logging.WARNING if len(levels) > 2 else logging.INFO
    if not logger.isEnabledFor(urgency):
        return
    outcomes = {"absent": trials - events} | ({"present": events} if effect.negated else {})
    for outcome, weights in outcomes.items():
        counts = np.bincount(codes[codes >= 0], weights[codes >= 0], len(levels))
        commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        if values := [f"{excerpt(str(levels[level]))} ({counts[level]:,.0f})" for level in commonest]:
            logger.log(urgency, "For %s, these count as %s: %s.", effect, outcome, listing(values))
