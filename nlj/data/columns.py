"""One column, read as a binary variable, as counts or as levels. Each distinct spelling is looked at once."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import cached_property
from itertools import islice
from typing import NoReturn

import numpy as np
import pandas as pd

from nlj.errors import InputError
from nlj.values import Value, as_number, as_truth, as_truths, find_missing, fold, parse_value, plain_form

MAX_COUNT = 10**15
_THOUSANDS_OR_DECIMALS = re.compile(r"\s*[1-9]\d{0,2}[.,]\d{3}\s*")


def suggestion(wanted: str, known: Iterable[str], noun: str) -> str:
    """The end of a message about a name that does not exist."""
    spellings = {fold(name): name for name in islice(known, 10_000)}
    if close := get_close_matches(fold(wanted), spellings, n=1):
        return f"did you mean {spellings[close[0]]!r}?"
    shown = ", ".join(repr(name[:40]) for name in islice(spellings.values(), 12))
    return f"the {noun} are {shown}{', …' * (len(spellings) > 12)}"


def check_counts(numbers: np.ndarray, refuse: Callable[[int, str], NoReturn]) -> None:
    """Call `refuse` with the position of the first number that is not a count, if there is one."""
    fine = (numbers >= 0) & (numbers <= MAX_COUNT)
    if numbers.dtype.kind == "f":
        fine &= numbers == np.floor(numbers)
    if not fine.all():
        refuse(int(fine.argmin()), f"is not a count: a whole number from 0 to {MAX_COUNT:.0e}")


def check_events(events: np.ndarray, trials: np.ndarray, name: str, refuse: Callable[[int, str], NoReturn]) -> None:
    if (excess := events > trials).any():
        row = int(excess.argmax())
        refuse(row, f"is more events than the {int(trials[row])} trials in {name!r}")


class Column:
    """A named series whose index holds the row numbers that messages quote."""

    def __init__(self, name: str, series: pd.Series) -> None:
        self.name, self.series = name, series
        self._is_numeric = isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"

    def refuse(self, position: int, problem: str) -> NoReturn:
        cell = self.series.iloc[position]
        shown = cell if not isinstance(cell, str) else repr(cell.strip()[:60]) if cell.strip() else "the value"
        raise InputError(f"column {self.name!r}, row {self.series.index[position]}: {shown} {problem}")

    @cached_property
    def _spellings(self) -> tuple[np.ndarray, np.ndarray]:
        cells = self.series.to_numpy() if self._is_numeric else self.series.array
        codes, spellings = pd.factorize(cells if cells.dtype != object else self.series.astype("string").array)
        return codes, np.asarray(spellings, dtype=None if self._is_numeric else object)

    @property
    def spellings(self) -> np.ndarray:
        return self._spellings[1]

    @cached_property
    def _parsed(self) -> tuple[np.ndarray, list[Value]]:
        """Each row's place among the distinct values, −1 if missing, and those values."""
        if self._is_numeric and (bits := _zeros_and_ones(self.series.to_numpy())) is not None:
            return bits
        codes, spellings = self._spellings
        if self._is_numeric and spellings.dtype.kind != "f":
            return codes, spellings.tolist()
        values = [parse_value(spelling) for spelling in spellings]
        places: dict[Value, int] = {}
        missing = find_missing(values)
        renumbered = [
            -1 if gone else places.setdefault(v, len(places)) for v, gone in zip(values, missing, strict=True)
        ]
        return np.array([*renumbered, -1])[codes], list(places)

    @property
    def is_missing(self) -> np.ndarray | np.bool_:
        if not self._is_numeric:
            return self._parsed[0] < 0
        return np.isnan(self.series.to_numpy()) if self.series.dtype.kind == "f" else np.False_

    @property
    def is_empty(self) -> np.ndarray:
        codes, spellings = self._spellings
        return np.array([*(not fold(spelling) for spelling in spellings), True])[codes]

    @cached_property
    def _truths(self) -> list[bool | None]:
        values = self._parsed[1]
        return [False, True] if self._is_numeric and values == [0, 1] else as_truths(values)

    @property
    def is_binary(self) -> bool:
        return None not in self._truths

    @property
    def is_text(self) -> bool:
        """Whether every value is a word, and none a number, yes or no: so that a typing slip is never a level."""
        return all(np.isnan(as_number(value)) and as_truth(value) is None for value in self._parsed[1])

    def binary(self, advice: Callable[[str], str]) -> np.ndarray:
        """The rows' truth values; `advice` makes the end of the message from the value that has none."""
        codes, values = self._parsed
        if not self.is_binary:
            place = self._truths.index(None)
            problem = f"is not binary (0/1, yes/no or true/false). {advice(str(values[place]))}"
            self.refuse(int(np.argmax(codes == place)), problem)
        return self.holds(True, False)

    def numbers(self) -> np.ndarray:
        codes, values = self._parsed
        numbers = np.array([as_number(value) for value in values])[codes]
        if not (finite := np.isfinite(numbers)).all():
            self.refuse(int(finite.argmin()), "is not a number")
        return numbers

    def counts(self) -> np.ndarray:
        if self._is_numeric:
            numbers = self.series.to_numpy()
        else:
            codes, spellings = self._spellings
            unclear = [bool(_THOUSANDS_OR_DECIMALS.fullmatch(str(spelling))) for spelling in spellings]
            if any(unclear):
                problem = "could have a decimal mark or a thousands separator: write whole counts without either"
                self.refuse(int(np.argmax(codes == unclear.index(True))), problem)
            numbers = self.numbers()
        check_counts(numbers, self.refuse)
        return numbers.astype(float)

    @cached_property
    def levels(self) -> tuple[np.ndarray, list[Value]]:
        """Each row's level, and the levels as first spelt: in order of appearance, but for 0 and 1."""
        codes, values = self._parsed
        if self._is_numeric:
            return codes, values
        keys = self._truths if self.is_binary else [fold(value) for value in values]
        same = defaultdict(list)
        for key, value in zip(keys, values, strict=True):
            same[key].append(value)
        if len(same) == len(values):
            return codes, values
        for spellings in same.values():
            if len(spellings) > 1 and not self.is_binary and not _one_word(list(map(plain_form, spellings))):
                problem = f"differs from {spellings[0]!r} in letter case alone: spell them alike, or rename one"
                self.refuse(int(np.argmax(codes == values.index(spellings[1]))), problem)
        places = {key: place for place, key in enumerate(same)}
        return np.array([places[key] for key in keys])[codes], [spellings[0] for spellings in same.values()]

    @cached_property
    def _level_places(self) -> dict[str, int]:
        return {fold(level): place for place, level in enumerate(self.levels[1])}

    def find_level(self, text: str) -> bool | str:
        """The level that `text` names: a truth value in a binary column, whether or not it occurs."""
        value = parse_value(text)
        if self.is_binary and (truth := as_truths([value])[0]) is not None:
            return truth
        if fold(value) not in self._level_places:
            known = map(str, self.levels[1])
            raise InputError(f"column {self.name!r} has no level {text!r}: {suggestion(text, known, 'levels')}")
        return str(self.levels[1][self._level_places[fold(value)]])

    def holds(
        self, level: bool | str, negated: bool, rows: np.ndarray | slice = slice(None), codes: np.ndarray | None = None
    ) -> np.ndarray:
        """Which rows have this level, as `find_level` gives it. `codes` replaces the rows' own levels."""
        codes, levels = self.levels[0] if codes is None else codes, self.levels[1]
        if not isinstance(level, bool):
            return (codes[rows] == self._level_places[fold(level)]) != negated
        truths = self._truths if self._is_numeric else as_truths(levels)
        same = codes[rows] == (truths.index(level) if level in truths else len(levels))
        return ~same if negated else same

    def typed(self) -> pd.Series:
        """The column for output: numbers if it holds nothing else, and otherwise its text."""
        if not isinstance(self.series.dtype, pd.CategoricalDtype):
            return self.series
        codes, values = self._parsed
        if any(isinstance(value, str) for value in values):
            codes, spellings = self._spellings
            return pd.Series(np.array([*(str(text).strip() or None for text in spellings), None], object)[codes])
        # A nullable type keeps long identifiers whole beside a missing one.
        return pd.Series(pd.array([*values, None]).take(codes) if (codes < 0).any() else np.array(values)[codes])


def _zeros_and_ones(cells: np.ndarray) -> tuple[np.ndarray, list[Value]] | None:
    """`Column._parsed` for a column of both 0s and 1s, with no hashing, and for bytes no copy."""
    if not len(cells) or cells[0] not in (0, 1):
        return None
    if cells.dtype.kind == "f":
        bits = (cells == 1).view(np.uint8)
        binary = (bits == cells).all()
    else:
        binary = cells.view(f"u{cells.itemsize}").max() == 1
        bits = cells.view(np.uint8) if cells.itemsize == 1 else cells.astype(np.uint8)
    if not binary or bits.min() == bits.max():
        return None
    return bits, [False, True] if cells.dtype == bool else [0, 1]


def _one_word(spellings: list[str]) -> bool:
    """Whether these are one word capitalised in the usual ways (Drug, DRUG), rather than codes (AA, Aa, aa)."""
    word = spellings[0].lower()
    usual = {word, word.upper(), word.title(), word.capitalize()}
    return len(set(spellings)) == 1 or (sum(map(str.isalpha, word)) > 2 and usual.issuperset(spellings))
