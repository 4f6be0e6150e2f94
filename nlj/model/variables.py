"""Variables, their states, and the tests of them that a circuit reads.

A **variable** is a column. Its **states** are absence and presence, or its levels, or the intervals between the
thresholds that a model names; and a gap, if the model asks about one. An **indicator** is one test of a variable, such
as `site[b]` or `age[>50]`. Circuits read indicators, and a variable says which of them can hold together.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nlj.model.conditions import GAP, OTHER_LEVEL, Condition, Gap, Interval, Threshold, as_condition, intervals
from nlj.model.syntax import quote, quote_level
from nlj.util.errors import InputError
from nlj.util.values import as_number, as_truths, fold, level_key, parse_value

BINARY_STATES = ("absent", "present")
"""These are words, since pyAgrum's queries take a state called 0 or 1 for a position."""

STATE_WORDS = {"present": True, "absent": False, "positive": True, "negative": False, "on": True, "off": False}
"""What Bayes nets call a node's states, beside yes and no."""

_FACTOR = re.compile(r"(?:`[^`]*`|\[(?:`[^`]*`|[^\]])*\]|[^:])+")
"""A term up to a colon that is in no backquotes or brackets."""
_LAST_LEVEL = re.compile(r"\[(!?)`?([^][`]*)`?\]$")


class Literal(NamedTuple):
    """One column at one level, or at any but that. A binary cause has the levels True and False.

    The level may be a `Condition`: a threshold or a gap.
    """

    column: str
    level: bool | str = True
    negated: bool = False

    def __str__(self) -> str:
        if isinstance(self.level, bool):
            return quote(self.column) + ("" if self.level else "[0]")
        return f"{quote(self.column)}[{'!' * self.negated}{quote_level(self.level)}]"


Feature = tuple[Literal, ...]


def term_name(feature: Feature) -> str:
    return ":".join(map(str, feature)) or "1"


def term_factors(term: str) -> list[str]:
    """The texts that colons join in a term."""
    return _FACTOR.findall(term)


def term_parts(term: str) -> frozenset[str]:
    """The form in which a term that a user wrote is compared: `B:A` is `A:B`."""
    return frozenset(_LAST_LEVEL.sub(_plain_level, part.strip()).strip("`") for part in term_factors(term))


def _plain_level(found: re.Match[str]) -> str:
    return f"[{found[1]}{as_condition(found[2]) or found[2]}]"


class Indicator(NamedTuple):
    """A binary column, or whether a column has one level, or meets a `Condition`."""

    column: str
    level: str | None = None
    states: tuple[str, ...] | None = None
    """A Bayes net's names for its absence and presence; or with a level, all the levels that the column is known to
    have. If `OTHER_LEVEL` is among them, the column may have any other."""
    lenient: bool = False
    """As in learned rules: a gap, or a level that is not among `states`, is no error, and meets no level."""
    negated: bool = False
    """Whether it holds at every level but its own, as the effect `y[!a]` does."""
    trials: str | None = None
    """The column of an effect's trials, if its own column holds counts."""

    def __str__(self) -> str:
        """As results name it: with no backquotes, unless it has a level."""
        return self.column if self.level is None else str(self.literal(True))

    @classmethod
    def of(cls, literal: Literal) -> "Indicator":
        return cls(literal.column, None if isinstance(literal.level, bool) else literal.level)

    def literal(self, present: bool) -> Literal:
        if self.level is None:
            return Literal(self.column, present)
        return Literal(self.column, self.level, present == self.negated)

    @property
    def left(self) -> str:
        """An effect as the left side of its formula."""
        return str(self.literal(True)) + (f"/{quote(self.trials)}" if self.trials else "")

    @property
    def has_named_level(self) -> bool:
        """Whether it tests for a level, and not for presence, a threshold or a gap."""
        return self.level is not None and not isinstance(self.level, Condition)


UNNAMED = Indicator("")
"""The effect of a structure that is only computed with."""


class Variable(NamedTuple):
    name: str
    states: tuple[str, ...]
    """A binary variable lists its absence first. A gap is the last state, if there is one."""

    @classmethod
    def of(cls, indicators: Sequence[Indicator]) -> "Variable":
        """The variable that has just enough states for these indicators of one column."""
        name = indicators[0].column
        others = [indicator for indicator in indicators if not isinstance(indicator.level, Gap)]
        gap = [GAP] if len(others) < len(indicators) else []
        is_cut = any(isinstance(indicator.level, Threshold) for indicator in others)
        is_binary = any(indicator.level is None for indicator in others)
        states = _intervals_and_words(others) if is_cut and not is_binary else _levels(name, others)
        return cls(name, (*states, *gap))

    def holds(self, indicator: Indicator) -> np.ndarray:
        """`[state]`: whether an indicator of this variable is true."""
        level = indicator.level
        if level is None:
            found = np.arange(len(self.states)) == 1
        elif isinstance(level, Threshold):
            found = level.holds(np.array(list(map(_number_in, self.states))))
        elif isinstance(level, Gap):
            found = np.array([isinstance(state, Gap) for state in self.states])
        else:
            key = level_key(level)
            found = np.array([level_key(state) == key and not isinstance(state, Gap) for state in self.states])
        return found != indicator.negated

    def allowed(self, truths: Mapping[Indicator, bool]) -> np.ndarray:
        """`[state]`: whether these indicators all have these truths."""
        return np.all([self.holds(indicator) == truth for indicator, truth in truths.items()], axis=0)


def by_column(indicators: Iterable[Indicator]) -> dict[str, list[Indicator]]:
    found: dict[str, list[Indicator]] = {}
    for indicator in indicators:
        found.setdefault(indicator.column, []).append(indicator)
    return found


def means_present(state: str) -> bool:
    """Whether a state's name says so by itself."""
    return bool(STATE_WORDS.get(fold(state), as_truths([parse_value(state)])[0]))


def same_states(first: Iterable[str], second: Iterable[str]) -> bool:
    """Whether these are the same names, in any order and letter case."""
    return set(map(level_key, first)) == set(map(level_key, second))


def _number_in(state: str) -> float:
    """A number that lies in a state, or NaN for a word or a gap."""
    return state.inside if isinstance(state, Interval) else as_number(parse_value(state))


def _intervals_and_words(indicators: list[Indicator]) -> list[str]:
    """A level that is a number is an interval of that one point."""
    thresholds = [indicator.level for indicator in indicators if isinstance(indicator.level, Threshold)]
    levels = {str(each.level): _number_in(str(each.level)) for each in indicators if each.has_named_level}
    numbers = [number for number in levels.values() if not math.isnan(number)]
    thresholds += [Threshold.of(comparison, number) for number in numbers for comparison in (">=", ">")]
    return [*intervals(thresholds), *(level for level, number in levels.items() if math.isnan(number))]


def _levels(name: str, indicators: list[Indicator]) -> tuple[str, ...]:
    """The states that the indicators know, or else the levels that they name and `OTHER_LEVEL`."""
    levels = {level_key(each.level): str(each.level) for each in indicators if each.has_named_level}
    is_binary = any(indicator.level is None for indicator in indicators)
    known = [each.states for each in indicators if each.states and OTHER_LEVEL not in each.states]
    if known:
        states = _with_levels(known, levels)
    elif is_binary:
        states = ("0", "1") if any(indicator.level is not None for indicator in indicators) else BINARY_STATES
        states = _with_levels([states], levels)
    else:
        states = tuple(dict.fromkeys([OTHER_LEVEL, *levels.values()]))
    if is_binary and len(states) != 2:
        raise InputError(f"{name} is binary in one circuit, and has the states {states} in another")
    return states


def _with_levels(lists: list[tuple[str, ...]], levels: dict[str, str]) -> tuple[str, ...]:
    """Every state that is in one of the lists or among the levels, as it is first spelt."""
    spellings: dict[str, str] = {}
    for states in [*dict.fromkeys(lists), levels.values()]:
        for state in states:
            spellings.setdefault(level_key(state), state)
    return tuple(spellings.values())
