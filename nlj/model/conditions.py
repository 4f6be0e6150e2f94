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
_OTHER_SIGNS = str.maketrans({"≤": "<=", "≥": ">=", "−": "-"})


class Condition(str):
    __slots__ = ()


class Gap(Condition):
    """One column can have both gaps and the word NA, so the two are not equal."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Gap)

    def __ne__(self, other: object) -> bool:
        return not self == other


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


def ranges(thresholds: Iterable[Threshold]) -> dict[str, float]:
    """The ranges into which thresholds cut the numbers, in order, each with a number that lies in it.

    >>> list(ranges([Threshold("<=18"), Threshold(">50"), Threshold(">=50")]))
    ['<=18', '(18,50)', '50', '>50']
    """
    # A cut falls just under its value, or just over it.
    cuts = sorted({(each.value, each.comparison in (">", "<=")) for each in thresholds})
    (first, first_over), (last, last_over) = cuts[0], cuts[-1]
    found: dict[str, float] = {Threshold.of("<=" if first_over else "<", first): -math.inf}
    for (low, low_over), (high, high_over) in pairwise(cuts):
        name = f"{'(' if low_over else '['}{number_text(low)},{number_text(high)}{']' if high_over else ')'}"
        found[number_text(low) if low == high else name] = low / 2 + high / 2
    return found | {Threshold.of(">" if last_over else ">=", last): math.inf}
