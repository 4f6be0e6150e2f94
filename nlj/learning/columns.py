"""Which of a raw table's columns `learn` can use. One that it cannot is left out, and named with the reason."""

import logging
import re
from collections.abc import Mapping

import numpy as np

from nlj.io.columns import MAX_NUMBERS_AMONG_LEVELS, Column
from nlj.util.values import fold

logger = logging.getLogger(__name__)

_IDENTIFIER_NAME = re.compile(
    r"""(?: ^ | [\W_] ) (?: id | no | nr | number | key ) $ | \#
      | ^ (?: id[\W_] | serial | (?: index | row | record | case | subject | participant | patient | trial ) $ )""",
    re.VERBOSE,
)
_FEWEST_SERIALS = 10
"""Fewer distinct numbers could well be a design's doses."""
_LEAST_DENSITY = 1 / 2
"""Serial numbers fill this share of their range, though some rows were removed. Measurements that did would repeat."""
_DATE = re.compile(
    r"""(?: \d{4} ([-/.]) \d\d? \1 \d\d? | \d\d? ([-/.]) \d\d? \2 \d\d(?:\d\d)? | \d{4}-\d\d
          | (?: \d\d? [- ] )? (?: jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec ) [a-z]* \.? [- ]
            (?: \d\d?,?[ ] )? \d\d(?:\d\d)?
        ) (?: [ t] \d\d?:\d\d.* )?""",
    re.VERBOSE,
)
_MOST_REASONS = 12


def is_serial_number(column: Column, trials: np.ndarray) -> bool:
    """Whether it numbers the rows, so that a threshold on it would only say how the table was sorted.

    Its numbers are whole and all differ. And it has such a name, or they run on with one trial to each.
    """
    numbers = column.measurements("If these are levels, use --categorical")
    is_known = ~np.isnan(numbers)
    numbers = numbers[is_known]
    if len(numbers) < _FEWEST_SERIALS or not np.isfinite(numbers).all():
        return False
    name = fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name))
    is_dense = _LEAST_DENSITY * (np.ptp(numbers) + 1) <= len(numbers) <= np.ptp(numbers) + 1
    are_counts = trials[is_known].max() > 1 and not (trials % 1).any()
    looks_so = bool(_IDENTIFIER_NAME.search(name)) or (is_dense and not are_counts)
    return looks_so and not (numbers % 1).any() and len(np.unique(numbers)) == len(numbers)


def has_dates(column: Column) -> bool:
    """Whether it holds more dates than could be a few sessions' labels."""
    values = column.parsed.values if column.is_word.any() else []
    is_many = len(values) > MAX_NUMBERS_AMONG_LEVELS
    return is_many and all(isinstance(value, str) and _DATE.fullmatch(fold(value)) for value in values)


def note_left_out(reasons: Mapping[str, str]) -> None:
    for name, reason in list(reasons.items())[:_MOST_REASONS]:
        logger.warning("Left out the column %r: %s.", name, reason.removeprefix(f"column {name!r}, "))
    if more := list(reasons)[_MOST_REASONS:]:
        logger.warning("Left out %s more columns: %s.", f"{len(more):,}", ", ".join(map(repr, more)))
