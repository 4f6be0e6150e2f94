"""What brackets can ask of a column besides a level: a threshold, `age[>50]`, or a gap, `age[NA]`.

Each is its own spelling, so it stands wherever a level's text does, and its type tells it from a level spelt alike.
"""

import math
import operator
import re
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_THRESHOLD = re.compile(r"([<>]=?)\s*([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)")
_INTERVAL = re.compile(r"([(\[])([^,]+),([^,]+)([)\]])")
_OPEN_OR_CLOSED = {"(": ">", "[": ">=", ")": "<", "]": "<="}
_OTHER_SIGNS = str.maketrans({"≤": "<=", "≥": ">=", "−": "-"})


class Condition(str):
    """A condition never equals the level that is spelt like it: one column can have both gaps and the word NA."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other


class Gap(Condition):
    __slots__ = ()


GAP = Gap("NA")
OTHER_LEVEL = "other_level"
"""Stands for every value of a column that a model does not name: as a Bayes net's state, and in a sample."""


class Threshold(Condition):
    """A comparison with a number. A gap meets none."""

    __slots__ = ()

    @classmethod
    def of(cls, comparison: str, value: float) -> "Threshold":
        return cls(comparison + number_text(value))

    @property
    def comparison(self) -> str:
        return self[: 1 + (self[1] == "=")]

    @property
    def value(self) -> float:
        return float(self.lstrip("<>="))

    def holds(self, numbers: np.ndarray) -> np.ndarray:
        return _COMPARISONS[self.comparison](numbers, self.value)


def number_text(value: float) -> str:
    """The shortest text that reads back as this number."""
    return repr(float(value) + 0.0).removesuffix(".0")


def as_condition(text: str) -> Condition | None:
    if str(text) == str(GAP):
        return GAP
    found = _THRESHOLD.fullmatch(text.translate(_OTHER_SIGNS))
    return Threshold.of(found[1], float(found[2])) if found and math.isfinite(float(found[2])) else None


class Interval(str):
    """A state of a column that thresholds cut, by its name."""

    inside: float
    """A number that lies in it."""

    @classmethod
    def of(cls, name: str, inside: float) -> "Interval":
        interval = cls(name)
        interval.inside = inside
        return interval


def intervals(thresholds: Iterable[Threshold]) -> list[Interval]:
    """The intervals into which thresholds cut the numbers, in order.

    >>> intervals([Threshold("<=18"), Threshold(">50"), Threshold(">=50")])
    ['<=18', '(18,50)', '50', '>50']
    """
    # A cut falls just under its value, or just over it.
    cuts = sorted({(each.value, each.comparison in (">", "<=")) for each in thresholds})
    (first, first_over), (last, last_over) = cuts[0], cuts[-1]
    found = [Interval.of(Threshold.of("<=" if first_over else "<", first), -math.inf)]
    for (low, low_over), (high, high_over) in pairwise(cuts):
        name = f"{'(' if low_over else '['}{number_text(low)},{number_text(high)}{']' if high_over else ')'}"
        found.append(Interval.of(number_text(low) if low == high else name, low / 2 + high / 2))
    return [*found, Interval.of(Threshold.of(">" if last_over else ">=", last), math.inf)]


def bounds_of(name: str) -> list[Threshold] | None:
    """The thresholds that an interval's numbers all meet, from its name. None for a name that is no interval's."""
    if isinstance(threshold := as_condition(name), Threshold):
        return [threshold]
    if not (found := _INTERVAL.fullmatch(name)):
        return None
    opening, low, high, closing = found.groups()
    bounds = [as_condition(f"{_OPEN_OR_CLOSED[opening]}{low}"), as_condition(f"{_OPEN_OR_CLOSED[closing]}{high}")]
    return [bound for bound in bounds if isinstance(bound, Threshold)] if all(bounds) else None
