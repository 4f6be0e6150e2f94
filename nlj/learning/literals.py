"""A raw table → the literals that a rule may use, with their prior, and the distinct rows on which rules are judged.

Each column is coded as small integers, and every literal is a range of one column's codes, or all but that range.
"""

import logging
import math
import sys
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from nlj.io.columns import MAX_NUMBERS_AMONG_LEVELS, Column
from nlj.learning.columns import has_dates, is_serial_number, note_left_out
from nlj.learning.gains import Scan
from nlj.model.conditions import GAP, Threshold
from nlj.model.variables import Literal
from nlj.util.costs import LITERAL_SCAN_WORK, is_small
from nlj.util.distinct import distinct
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_SCANNED_ENTRIES
from nlj.util.messages import listing
from nlj.util.values import as_truths, fold

logger = logging.getLogger(__name__)

ABSENT = 1 / 3
"""The prior chance that a literal is an absence: features are more often made of what is there."""
ALWAYS, NEVER = 0, 1
"""The first two literals, which stand for none."""

_GAP_CODE, _RARE_CODE = -1, -2
"""Other codes count from 0."""
_QUANTILES = np.array([0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98])
"""Where a column's coarse cuts lie. Every scan tries these, and a rule that is kept tries all the others."""
_MANY_CELLS = 2**20
"""A larger table has every other of those."""
_MOST_TIED = 1 / 12
"""In placing the cuts, no one value counts for more than this share of the rows."""
_COARSE_PRIOR = 0.75
"""The share of a column's prior that its coarse cuts have to themselves."""
_MOSTLY_RARE = 0.9
"""A column with this share of values that never recur gets a note."""
_MANY_LEVELS = 1000
"""A column with more, that would alone take a table past the limit, is left out."""
_CUTS, _LEAST_CUTS = 2**18, 255
"""The most cuts in all columns together, and what each column may have in any case."""
_GAP_PRIOR = 0.2
"""This share of a numeric column's literals asks about its gaps."""


def opposite(literal: int) -> int:
    """Literals are numbered in pairs, such as `age[>50]` and `age[<=50]`."""
    return literal ^ 1


def _is_at_most(threshold: int) -> bool:
    """The second of its pair."""
    return threshold % 2 == 1


class _Coded(NamedTuple):
    """A column of the table, as codes."""

    name: str
    codes: np.ndarray
    levels: list[bool | str]
    """What each code stands for; none for a column of numbers."""
    bounds: np.ndarray
    """`[least or greatest, code]`: the numbers that each code stands for."""

    @property
    def is_numeric(self) -> bool:
        return self.bounds.size > 0

    @property
    def cuts(self) -> int:
        """How many cuts a column of numbers has: one after each code but the last."""
        return self.bounds.shape[1] - 1


class _Ranges(NamedTuple):
    """Each field is `[literal]`."""

    low: np.ndarray
    high: np.ndarray
    """The first and last of its codes."""
    negated: np.ndarray
    absent: np.ndarray
    """Whether the prior counts it as an absence."""
    log_choice: np.ndarray
    """Its prior among the literals that are absences, or among those that are not."""
    is_scanned: np.ndarray
    gap: np.ndarray
    """Literals come in pairs, of which one or the other is on, except where this one is. `ALWAYS` stands for none."""


class Literals:
    """All the literals of some columns, by number."""

    def __init__(self, columns: Sequence[_Coded], counts: np.ndarray) -> None:
        self.columns = columns
        parts = [_pairs([0], 0, -np.inf, is_scanned=False)]
        first = NEVER + 1
        quantiles = _QUANTILES[:: 2 if len(columns) * counts.sum() > _MANY_CELLS else 1]
        for column in columns:
            own = _thresholds(column, counts, quantiles, first) if column.is_numeric else _levels(column, counts)
            parts.append(own._replace(log_choice=own.log_choice - math.log(len(columns))))
            first += len(own.low)
        self.low, self.high, self.negated, self.absent, self.log_choice, is_scanned, self.gap = map(
            np.concatenate, zip(*parts, strict=True)
        )
        self.column = np.repeat(np.arange(-1, len(columns)), [len(part.low) for part in parts])
        self.scanned = np.flatnonzero(is_scanned)
        self.log_priors = self.log_choice + np.log(np.where(self.absent, ABSENT, 1 - ABSENT))

    def holds(self, literal: int, codes: np.ndarray) -> np.ndarray:
        """Whether the literal holds in each row of `codes[column, row]`."""
        if literal in (ALWAYS, NEVER):
            return np.full(codes.shape[1], literal == ALWAYS)
        own = codes[self.column[literal]]
        inside = (own >= int(self.low[literal])) & (own <= int(self.high[literal]))
        return ~inside if self.negated[literal] else inside

    def is_threshold(self, literal: int) -> bool:
        return self.columns[self.column[literal]].is_numeric and self.low[literal] != _GAP_CODE

    def has_fine_cuts(self, literal: int) -> bool:
        """Whether it is a threshold on a column that has more cuts than scans try."""
        return self.is_threshold(literal) and self.columns[self.column[literal]].cuts > len(_QUANTILES)

    def other_cuts(self, literal: int) -> np.ndarray:
        """The thresholds on the same side of the same column, from its lowest cut to its highest."""
        return literal + 2 * (np.arange(self.columns[self.column[literal]].cuts) - self._cut(literal))

    def _cut(self, threshold: int) -> int:
        """The code after which it lies."""
        return self.high[threshold] if _is_at_most(threshold) else self.low[threshold] - 1

    def simplified(self, conjunction: Collection[int]) -> frozenset[int]:
        """Without literals that others imply, as `age[>50]` implies `age[>30]` and `age[!NA]`."""

        def implies(a: int, b: int) -> bool:
            if a == b or self.column[a] != self.column[b] or self.negated[a]:
                return False
            if self.negated[b]:
                return self.high[a] < self.low[b] or self.high[b] < self.low[a]
            return self.low[b] <= self.low[a] and self.high[a] <= self.high[b]

        return frozenset(b for b in conjunction if not any(implies(a, b) for a in conjunction))

    def written(self, literal: int) -> Literal:
        name, _, levels, bounds = self.columns[self.column[literal]]
        low = self.low[literal]
        negated = bool(self.negated[literal])
        if low == _GAP_CODE:
            return Literal(name, GAP, negated)
        if not bounds.size:
            level = levels[low]
            return Literal(name, str(int(level)) if negated and isinstance(level, bool) else level, negated)
        comparison = "<=" if _is_at_most(literal) else ">"
        cut = self._cut(literal)
        return Literal(name, Threshold.of(comparison, _roundest(bounds[1, cut], bounds[0, cut + 1])))


class CodedRows:
    """Distinct rows, each with one outcome and its number of trials, and the literals that scans try on them."""

    def __init__(
        self,
        literals: Literals,
        codes: np.ndarray,
        outcomes: np.ndarray,
        counts: np.ndarray,
        scanned: np.ndarray,
        has_all_cuts: bool = True,
    ) -> None:
        """Without `has_all_cuts`, a row stands for others that only the scanned literals cannot tell from it."""
        self.has_all_cuts = has_all_cuts
        self.literals = literals
        self.codes = codes
        self.outcomes = outcomes
        self.counts = counts
        self.firsts = np.union1d([ALWAYS], scanned - scanned % 2)
        """The first literal of each scanned pair."""
        self.scanned = np.r_[self.firsts, self.firsts + 1]
        """The scanned literals, in the order of `Scan.sums`."""
        self.events, self.misses = counts * outcomes, counts * ~outcomes
        self.scanned_priors = literals.log_priors[self.scanned].astype(np.float32)
        self._on: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.counts)

    def holds(self, literal: int) -> np.ndarray:
        if literal not in self._on:
            self._on[literal] = self.literals.holds(literal, self.codes)
        return self._on[literal]

    def on(self, conjunction: Iterable[int]) -> np.ndarray:
        found = self.holds(ALWAYS)
        for literal in conjunction:
            found = found & self.holds(literal)
        return found

    def sums_by_cut(self, threshold: int, values: np.ndarray) -> np.ndarray:
        """The sum of `values[row]` where each of its `other_cuts` is on."""
        column = self.literals.column[threshold]
        size = self.literals.columns[column].bounds.shape[1]
        up_to = np.bincount(self.codes[column] - _GAP_CODE, values, size + 1)[1:].cumsum()
        return up_to[:-1] if _is_at_most(threshold) else up_to[-1] - up_to[:-1]

    @cached_property
    def on_host(self) -> bool:
        """Whether NumPy scans these rows. On a CPU, XLA's matrix products are no quicker, and cannot skip rows."""
        return is_small(len(self) * len(self.scanned) * LITERAL_SCAN_WORK, numpy_keeps_up=True)

    @cached_property
    def scan(self) -> Scan:
        on = np.array([self.literals.holds(literal, self.codes) for literal in self.firsts.tolist()])
        gaps = np.searchsorted(self.firsts, self.literals.gap[self.firsts])
        scan = Scan(np.ascontiguousarray(on.T).astype(np.float32), gaps if gaps.any() else None)
        return scan if self.on_host else jax.device_put(scan)

    def scanning(self, literals: Collection[int]) -> "CodedRows":
        """The same rows, with these literals among the scanned."""
        if set(literals) <= set(self.scanned.tolist()):
            return self
        return CodedRows(self.literals, self.codes, self.outcomes, self.counts, np.r_[self.scanned, list(literals)])

    def expecting(self, probabilities: np.ndarray) -> "CodedRows":
        """The same trials with their expected events. Every row's outcome is then the effect."""
        rows = CodedRows(self.literals, self.codes, np.ones(len(self), bool), self.counts, self.scanned)
        rows.events = self.counts * probabilities
        rows.misses = self.counts * (1 - probabilities)
        return rows

    def focused(self, columns: Collection[int]) -> "CodedRows":
        """The rows that these columns tell apart: fewer, with the same likelihood for any rules on those columns."""
        scanned = self.scanned[np.isin(self.literals.column[self.scanned], list(columns))]
        return self._merged([self.codes[i] - _RARE_CODE for i in columns], scanned, has_all_cuts=True)

    def of_literals(self, literals: Collection[int]) -> "CodedRows":
        """The same for rules of just these literals and their opposites. Measurements then tell few rows apart."""
        scanned = np.unique([[literal, opposite(literal), self.literals.gap[literal]] for literal in literals])
        return self._merged(list(map(self.holds, scanned.tolist())), scanned, has_all_cuts=False)

    def _merged(self, keys: list[np.ndarray], scanned: np.ndarray, has_all_cuts: bool) -> "CodedRows":
        cell, examples = distinct([self.outcomes, *keys], len(self))
        codes = self.codes.take(examples, axis=1)
        counts = np.bincount(cell, self.counts)
        return CodedRows(self.literals, codes, self.outcomes[examples], counts, scanned, has_all_cuts)


def read_rows(
    columns: Sequence[Column], categorical: Collection[str], events: np.ndarray, misses: np.ndarray
) -> CodedRows:
    """The result depends on the trials alone: not on their order, nor on whether like trials come as one count."""
    trials = events + misses
    most_cuts = max(_LEAST_CUTS, _CUTS // max(len(columns), 1))
    coded, reasons = [], {}
    for column in columns:
        try:
            coded.append(_coded(column, column.name in categorical, trials, most_cuts))
        except InputError as error:
            if column.name in categorical:
                raise
            reasons[column.name] = str(error)
    note_left_out(reasons)
    if names := [repr(column.name) for column in coded if (column.codes == _RARE_CODE).mean() > _MOSTLY_RARE]:
        logger.info("Hardly any value recurs in %s, and a rule needs one that does.", listing(names))
    literals = Literals(coded, trials)
    widest = max([1, *(int(column.codes.max()) for column in coded)])
    codes = np.array([column.codes for column in coded], np.min_scalar_type(_RARE_CODE - widest - 1))
    codes = codes.reshape(len(coded), len(trials))
    _, examples, pattern = np.unique(_hashes(codes), return_index=True, return_inverse=True)
    counts = np.array([np.bincount(pattern, misses), np.bincount(pattern, events)])
    outcomes, patterns = np.nonzero(counts)
    _check_size(len(patterns), literals)
    return CodedRows(
        literals, codes.take(examples[patterns], axis=1), outcomes > 0, counts[counts > 0], literals.scanned
    )


def _hashes(codes: np.ndarray) -> np.ndarray:
    """64 bits for each row. Sorting by them is far quicker than sorting by every column."""
    factors = np.random.default_rng(0).integers(2**64, size=len(codes), dtype=np.uint64)
    return np.einsum("cr,c->r", codes, factors, dtype=np.uint64, casting="unsafe")


def _check_size(rows: int, literals: Literals) -> None:
    if rows * len(literals.scanned) > MAX_SCANNED_ENTRIES:
        counts = np.bincount(literals.column[literals.scanned])
        raise TooLargeError(
            f"{rows:,} distinct rows by {len(literals.scanned):,} literals is past the limit of "
            f"{MAX_SCANNED_ENTRIES:,}. The column with most is {literals.columns[int(counts.argmax())].name!r}, "
            f"with {counts.max():,}"
        )


def _coded(column: Column, is_categorical: bool, trials: np.ndarray, most_cuts: int) -> _Coded:
    """Raises an `InputError` that says why, if no rule can be made of this column."""
    is_categorical |= isinstance(column.series.dtype, pd.CategoricalDtype) and not column.notation.from_file
    if not is_categorical and has_dates(column):
        raise InputError("it holds dates. For a threshold, give them as numbers, such as years or days")
    if is_categorical or _has_levels(column):
        coded = _code_levels(column, trials)
    elif is_serial_number(column, trials):
        raise InputError("it is a serial number, which says only how the rows were sorted")
    else:
        coded = _code_numbers(column, trials, most_cuts)
    if not np.ptp(seen := coded.codes.compress(trials > 0)):
        raise InputError("no value recurs in it" if seen[0] == _RARE_CODE else "it is the same in every row")
    if 2 * len(coded.levels) * len(seen) > MAX_SCANNED_ENTRIES and len(coded.levels) > _MANY_LEVELS:
        raise TooLargeError(f"its {len(coded.levels):,} levels are too many to try on so many rows")
    return coded


def _has_levels(column: Column) -> bool:
    if not column.is_word.any():
        numbers = column.measurements()
        return bool(((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all())
    return column.distinct_numbers <= MAX_NUMBERS_AMONG_LEVELS


def _code_levels(column: Column, trials: np.ndarray) -> _Coded:
    """A level that was seen once cannot pay for its choice, so all such levels share a code that no literal has."""
    codes, values = column.levels
    seen = np.bincount(codes.astype(np.intp) + 1, trials, len(values) + 1)[1:]
    levels: list[bool | str] = list(map(bool, as_truths(values))) if column.is_binary else list(map(str, values))
    is_kept = seen > 1 if len(values) > 2 else seen > 0
    kept = sorted(np.flatnonzero(is_kept).tolist(), key=lambda code: fold(levels[code]))
    renumbered = np.append(np.full(len(values), _RARE_CODE), _GAP_CODE).astype(np.min_scalar_type(-len(values) - 2))
    renumbered[kept] = np.arange(len(kept))
    return _Coded(column.name, renumbered.take(codes), [levels[code] for code in kept], np.empty((2, 0)))


def _code_numbers(column: Column, trials: np.ndarray, most_cuts: int) -> _Coded:
    """A number's code is its rank among the distinct ones. Where they are too many, neighbours share a code."""
    numbers = column.measurements()
    known = ~np.isnan(numbers) & (trials > 0)
    values, ranks = np.unique(numbers[known], return_inverse=True)
    together = max(1, math.ceil(len(values) / most_cuts))
    codes = np.full(len(numbers), _GAP_CODE, np.int32)
    codes[known] = ranks // together
    firsts = np.arange(0, len(values), together)
    lasts = (firsts + together).clip(max=len(values)) - 1
    return _Coded(column.name, codes, [], values[np.array([firsts, lasts])])


def _pairs(low: Any, high: Any, log_choice: Any, is_scanned: Any, absent: bool = True) -> _Ranges:
    """Ranges of codes, each followed by its negation."""
    low, high, log_choice, is_scanned = (
        np.repeat(x, 2) for x in np.broadcast_arrays(low, high, log_choice, is_scanned)
    )
    is_second = np.arange(len(low)) % 2 == 1
    return _Ranges(low, high, is_second, is_second & absent, log_choice, is_scanned, np.full(len(low), ALWAYS))


def _levels(column: _Coded, trials: np.ndarray) -> _Ranges:
    """Each level, the gap among them, and its negation. Of just two levels, each is the other's negation."""
    seen = np.flatnonzero(np.bincount(column.codes - _RARE_CODE, trials)) + _RARE_CODE
    if seen.tolist() != [0, 1]:
        named = seen[seen > _RARE_CODE]
        return _pairs(named, named, -math.log(len(seen)), is_scanned=True)
    is_binary = isinstance(column.levels[0], bool)
    codes = np.array([1, 0])
    pair = _pairs([1], 1, 0.0 if is_binary else -math.log(2), is_scanned=True, absent=is_binary)
    return pair._replace(low=codes, high=codes, negated=np.zeros(2, bool))


def _thresholds(column: _Coded, trials: np.ndarray, quantiles: np.ndarray, first: int) -> _Ranges:
    """Above each cut and not above it, then the gap and its negation. `first` is the number of the first of these.

    A coarse cut costs the choice among a dozen, and any other the choice among them all.
    """
    by_code = np.bincount(column.codes - _GAP_CODE, trials)
    has_gaps = by_code[0] > 0
    cuts = np.arange(column.cuts)
    is_coarse = np.ones(len(cuts), bool)
    if len(cuts) > len(_QUANTILES):
        shares = np.minimum(by_code[1:], _MOST_TIED * by_code[1:].sum()).cumsum()
        is_coarse = np.isin(cuts, np.searchsorted(shares, quantiles * shares[-1]).clip(max=cuts[-1]))
    prior = is_coarse * _COARSE_PRIOR / max(is_coarse.sum(), 1) + (1 - _COARSE_PRIOR) / max(len(cuts), 1)
    pairs = _pairs(cuts + 1, len(cuts), np.log(prior * (1 - _GAP_PRIOR * has_gaps) / 2), is_coarse, absent=False)
    # A gap is on neither side of a cut, so the second of a pair is a range too, and no negation.
    pairs.low[1::2], pairs.high[1::2] = 0, cuts
    pairs.negated[:] = False
    if not has_gaps:
        return pairs
    pairs.gap[:] = first + len(pairs.low)
    gap = _pairs([_GAP_CODE], _GAP_CODE, math.log(_GAP_PRIOR), is_scanned=True)
    return _Ranges(*map(np.concatenate, zip(pairs, gap, strict=True)))


def _roundest(low: float, high: float) -> float:
    """A number with few digits, from `low` up to but not including `high`.

    >>> _roundest(0.4993, 0.5008), _roundest(50, 51), _roundest(3103, 3137)
    (0.5, 50.0, 3120.0)
    """
    low, high = float(low), float(high)
    if low == -math.inf:
        low = 0.0 if high > 0 else max(2 * high - 1, -sys.float_info.max)
    if high == math.inf:
        high = min(low + abs(low) + 1, sys.float_info.max)
    middle = low / 2 + high / 2
    coarsest = -math.floor(math.log10(max(abs(low), abs(high))))
    for digits in range(coarsest, coarsest + sys.float_info.dig):
        for number in (round(middle, digits), round(low, digits)):
            if low <= number < high:
                return number
    return low
