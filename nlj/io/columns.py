"""One column, read as a binary variable, as numbers or as levels. Each distinct spelling is looked at once."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from nlj.io.frames import plain
from nlj.io.notation import USUAL, Notation
from nlj.model.conditions import Condition, Gap, Threshold, as_condition
from nlj.util.errors import InputError
from nlj.util.limits import MAX_COUNT
from nlj.util.messages import excerpt, suggestion
from nlj.util.units import Quantity, as_quantity
from nlj.util.values import (
    MAX_EXACT_FLOAT,
    as_doubles,
    as_number,
    as_truth,
    as_truths,
    clean,
    fold,
    is_number,
    level_key,
    parse_value,
    plain_form,
    thousands_mark,
)

MAX_NUMBERS_AMONG_LEVELS = 10
"""A column of words with more distinct numbers than this is one of measurements, with slips."""
_MAX_SHARE_OF_SLIPS = 0.25
"""In a column that has both 0 and 1, other numbers in no more than this share of the rows are taken for slips."""
_LONGEST_CODE = 2
"""Letters. In a word that has more, case carries no meaning."""
_FEW_CATEGORIES = 4
_CODE_FOR_A_GAP = re.compile(r"-9+|-?9{2,}")
_WORDS_OF_A_PHRASE = re.compile(r"[^\W\d_]+")
_INFINITIES = {sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")}
_CORRECT_IT = "Correct it, or if it marks a gap, list it in --na"

Refusal = Callable[[int, str], NoReturn]
"""Raises, given a row's position and what is wrong with its value."""


def check_counts(numbers: np.ndarray, refuse: Refusal) -> None:
    fine = (numbers >= 0) & (numbers <= MAX_COUNT)
    if numbers.dtype.kind == "f":
        fine &= numbers == np.floor(numbers)
    if not fine.all():
        refuse(int(fine.argmin()), f"is not a count: a whole number from 0 to {MAX_COUNT:.0e}")


def check_events(events: np.ndarray, trials: np.ndarray, name: str, refuse: Refusal) -> None:
    if (excess := events > trials).any():
        row = int(excess.argmax())
        refuse(row, f"is more events than the {int(trials[row])} trials in {name!r}")


def holds_numbers(dtype: Any) -> bool:
    """Whether this is a type of NumPy's for numbers, whose one gap is NaN."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


class Coded(NamedTuple):
    """A column as its distinct values."""

    codes: np.ndarray
    """`[row]`: a place among the values, or −1 for a gap."""
    values: Any

    def first_row(self, place: int) -> int:
        return int(np.argmax(self.codes == place))


class Column:
    """A named series whose index holds the row numbers that messages quote."""

    def __init__(self, name: str, series: pd.Series, notation: Notation = USUAL) -> None:
        self.name, self.notation = name, notation
        self._unlabelled = series = plain(series)
        self.series = notation.labelled(name, series) if notation.value_labels else series
        self._is_numeric = holds_numbers(self.series.dtype) and not notation.na  # 99 may be a mark

    def __len__(self) -> int:
        return len(self.series)

    def refuse(self, position: int, problem: str) -> NoReturn:
        shown = self.series.iloc[position]
        if isinstance(shown, str):
            shown = excerpt(shown.strip()) if shown.strip() else "the value"
        raise InputError(f"column {self.name!r}, row {self.series.index[position]}: {shown} {problem}")

    def refuse_any(self, rows: np.ndarray, problem: str) -> None:
        """Refuse the first row that is flagged, if any is."""
        if rows.any():
            self.refuse(int(rows.argmax()), problem)

    # The cells as they are spelt, and what they mean.

    @cached_property
    def spelt(self) -> Coded:
        """Only a null is a gap."""
        if isinstance(self.series.dtype, pd.CategoricalDtype) and len(self.series.dtype.categories) <= _FEW_CATEGORIES:
            return _few_categories(self.series.array)
        is_numpy = holds_numbers(self.series.dtype) or self.series.dtype == object
        try:
            codes, spellings = pd.factorize(self.series.to_numpy() if is_numpy else self.series.array)
        except (TypeError, NotImplementedError):  # lists and records have no hash
            codes, spellings = pd.factorize(self.series.astype(object).map(str, "ignore").to_numpy())
        codes = codes.astype(_type_of_codes(len(spellings)), copy=False)
        return Coded(codes, np.asarray(spellings, dtype=None if is_numpy else object))

    @property
    def spellings(self) -> np.ndarray:
        return self.spelt.values

    def rows_spelt(self, test: Callable[[str], object]) -> np.ndarray:
        """Which rows have a cell whose text passes the test."""
        passes = np.array([*(bool(test(str(spelling))) for spelling in self.spellings), False])
        return passes[self.spelt.codes] if passes.any() else np.zeros(len(self), bool)

    @cached_property
    def parsed(self) -> Coded:
        """The cells' values, as `parse_value` gives them."""
        if self._is_numeric and (bits := _zeros_and_ones(self.series.to_numpy())) is not None:
            return bits
        codes, spellings = self.spelt
        if self._is_numeric and spellings.dtype.kind != "f":
            return Coded(codes, spellings.tolist())
        if mark := self._thousands_mark:
            spellings = [
                x.replace(mark, "") if isinstance(x, str) and thousands_mark(x) == mark else x for x in spellings
            ]
        values = [parse_value(spelling) for spelling in spellings]
        missing = self.notation.find_missing(self.name, values)
        places: dict[Any, int] = {}
        new = [-1 if gap else places.setdefault(value, len(places)) for value, gap in zip(values, missing, strict=True)]
        if new != list(range(len(new))):
            codes = np.array([*new, -1], _type_of_codes(len(places)))[codes]
        return Coded(codes, list(places))

    @property
    def is_missing(self) -> np.ndarray:
        if not self._is_numeric:
            return self.parsed.codes < 0
        return np.isnan(self.series.to_numpy()) if self.series.dtype.kind == "f" else np.zeros(len(self), bool)

    @cached_property
    def has_gaps(self) -> bool:
        can_have_gaps = not self._is_numeric or self.series.dtype.kind == "f"
        return can_have_gaps and bool(self.is_missing.any())

    @property
    def is_empty(self) -> np.ndarray:
        return self.is_missing if self._is_numeric else ~self.rows_spelt(fold)

    @property
    def is_text(self) -> bool:
        """Whether every value is a word, and none a number, yes or no: so that a typing slip is never a level."""
        return all(not is_number(value) and as_truth(value) is None for value in self.parsed.values)

    def is_all(self, word: str) -> bool:
        """Whether every cell that is no gap has this word."""
        return not self._is_numeric and self.parsed.values == [word]

    def without_gaps(self) -> "Column":
        return Column(self.name, self._unlabelled[~self.is_missing], self.notation) if self.has_gaps else self

    # As a binary variable.

    @cached_property
    def _truths(self) -> list[bool | None]:
        values = self.parsed.values
        return [False, True] if values == [0, 1] else as_truths(values)

    @property
    def is_binary(self) -> bool:
        return None not in self._truths

    def binary(self, advice: str = "", if_levels: Callable[[str], str] | None = None) -> np.ndarray:
        """The rows' truth values.

        Args:
            advice: ends the message about a column that is not binary.
            if_levels: makes more advice from a common value. It is left out where following it would turn a bad cell
                into data.
        """
        if self.is_binary:
            return self.holds(True, False)
        codes, values = self.parsed
        counts = np.bincount(codes[codes >= 0], minlength=len(values))
        others = np.flatnonzero([truth is None for truth in self._truths])
        if if_levels is None:
            remedy = _CORRECT_IT
        elif self._may_be_levels(counts[others].sum() / counts.sum()):
            commonest = others[counts[others].argmax()]
            remedy = if_levels(str(values[commonest]))
        else:
            remedy = f"{_CORRECT_IT}. Other values need a column that is declared to hold levels"
        problem = _sentences("is not binary (0/1, yes/no or true/false)", remedy, advice)
        return self.refuse(self.parsed.first_row(others[0]), problem)

    def _may_be_levels(self, share_not_binary: float) -> bool:
        """Whether the values are of one kind, with none that looks like a slip or a code for a gap."""
        if not all(map(is_number, self.parsed.values)):
            return self.is_text
        if any(_CODE_FOR_A_GAP.fullmatch(str(value)) for value in self.parsed.values):
            return False
        return not {False, True} <= set(self._truths) or share_not_binary > _MAX_SHARE_OF_SLIPS

    # As numbers.

    @cached_property
    def _measured(self) -> np.ndarray:
        """Each row's number, without any unit; NaN for a gap or a word."""
        if (numerals := self._numerals) is not self:
            return np.where(self.is_missing, np.nan, numerals._measured)
        if self._is_numeric:
            return as_doubles(self.series.to_numpy())
        if self.series.dtype.kind in "iuf" and not self.notation.na:  # pandas' types that have a null
            return self.series.to_numpy(float, na_value=np.nan)
        codes, values = self.parsed
        numbers = [_INFINITIES.get(fold(x), as_number(x)) if isinstance(x, str) else x for x in values]
        return np.array([*numbers, np.nan], float)[codes]

    @cached_property
    def _numerals(self) -> "Column":
        """The column whose cells spell this one's numbers: itself, its codes, or its cells less their unit."""
        if self.name in self.notation.value_labels:
            codes = self._unlabelled.mask(self.is_missing)
            return Column(self.name, self.notation.measured(self.name, codes))._numerals
        if len(self._units) != 1 or "" in self._units:
            return self
        texts = np.array([*(each and each.number for each in self._quantities), None], object)
        has_point = any(each and each.has_decimal_point for each in self._quantities)
        notation = replace(self.notation, separator=",") if has_point else self.notation
        return Column(self.name, pd.Series(texts[self.spelt.codes], self.series.index, object), notation)

    @cached_property
    def _quantities(self) -> list[Quantity | None]:
        """Each spelling's number and unit, or None for a gap. There are none unless a unit is all that is no number."""
        if self.series.dtype.kind in "biufmM":
            return []
        words = [value for value in self.parsed.values if isinstance(value, str) and not is_number(value)]
        if not words or not all(map(as_quantity, words)):
            return []
        is_gap = np.zeros(len(self.spellings) + 1, bool)
        is_gap[self.spelt.codes] = self.is_missing
        return [None if gap else as_quantity(clean(str(x))) for x, gap in zip(self.spellings, is_gap, strict=False)]

    @cached_property
    def _units(self) -> dict[str, int]:
        """Each unit, with the place of a spelling that has it. A bare 0 is in any unit."""
        units: dict[str, int] = {}
        for place, each in enumerate(self._quantities):
            if each and (each.unit or parse_value(each.number) != 0):
                units.setdefault(each.unit, place)
        return units

    def _refuse_words(self, problem: str) -> None:
        if len(self._units) > 1:
            (unit, first), (_, other), *_ = sorted(self._units.items(), key=lambda entry: bool(entry[0]))
            like = excerpt(str(self.spellings[first]).strip())
            mismatch = f"has another unit than {like}" if unit else f"is not a plain number, as {like} is"
            self.refuse(self.spelt.first_row(other), f"{mismatch}: correct it, or write the whole column in one unit")
        self.refuse_any(self.is_word, problem)

    def _refuse_units(self, problem: str) -> None:
        for unit, place in self._units.items():
            if unit:
                self.refuse(self.spelt.first_row(place), problem)

    @property
    def is_word(self) -> np.ndarray:
        """Which rows have neither a number nor a gap."""
        return np.isnan(self._measured) & ~self.is_missing

    @property
    def is_true_or_false(self) -> np.ndarray:
        """Which rows have one of Python's own truth values, which would pass for 0 and 1."""
        if self.series.dtype.kind == "b":
            return ~self.is_missing
        if self.series.dtype != object or self.notation.untyped:
            return np.zeros(len(self), bool)
        return np.array([isinstance(cell, bool | np.bool_) for cell in self.spellings] + [False])[self.spelt.codes]

    @property
    def distinct_numbers(self) -> int:
        return len(np.unique(self._measured[~np.isnan(self._measured)]))

    def _grouped_by(self, mark: str) -> list[str]:
        """The cells such as 45,000; but none if a cell such as 0,625 or 1,5 shows that mark to be the decimal one."""
        if self.series.dtype.kind in "biuf":
            return []
        marked = [cell for cell in self.spellings if isinstance(cell, str) and mark in cell]
        return marked if all(thousands_mark(cell) == mark for cell in marked) else []

    @cached_property
    def _thousands_mark(self) -> str | None:
        """The mark that surely separates thousands: in a file of commas, or where a cell such as 1,520.25 shows it."""
        for mark, decimal in (",.", ".,"):
            grouped = self._grouped_by(mark)
            if any(decimal in cell for cell in grouped) or (grouped and mark == self.notation.separator):
                return mark
        return None

    @cached_property
    def has_unclear_marks(self) -> bool:
        """Whether cells such as 1,625 could be decimals or thousands. Between commas, 1,200,000 settles it."""
        mark = self.notation.grouping_mark
        grouped = self._grouped_by(mark)
        if any("," in cell and "." in cell for cell in grouped):
            return False
        marks = [cell.count(mark) for cell in grouped]
        return 1 in marks and (self.notation.separator != "," or max(marks) == 1)

    def _refuse_unclear(self, marks: str, advice: str) -> None:
        unclear = self.rows_spelt(re.compile(rf"\s*-?[1-9]\d{{0,2}}[{marks}]\d{{3}}\s*").fullmatch)
        self.refuse_any(unclear, f"could have a decimal mark or a thousands separator: {advice}")

    def measurements(self, advice: str = "") -> np.ndarray:
        """The numbers that thresholds cut, with NaN for a gap. Between commas, "45,000" is a whole number."""
        self._refuse_words(_sentences("is not a number, as a threshold needs", _CORRECT_IT, advice))
        numerals = self._numerals
        if numerals.notation.separator != "," and numerals.has_unclear_marks:
            advice = "write it with no separator, or with a fourth decimal"
            numerals._refuse_unclear(numerals.notation.grouping_mark, advice)
        return self._measured

    def numbers(self) -> np.ndarray:
        """The numbers in a column with no gaps, such as ratings, which may well have three decimals."""
        self._refuse_words("is not a number")
        if self._numerals.notation.separator == "," and self._numerals.has_unclear_marks:
            self._numerals._refuse_unclear(",", "write it with a decimal point, or with neither")
        self.refuse_any(~np.isfinite(self._measured), "is not a number")
        return self._measured.copy()

    def probabilities(self, what: str, slack: float = 0) -> np.ndarray:
        """`numbers` from 0 to 1, which messages call `what`. They take no unit, since 0.5% would be read as ½."""
        problem = f"is not {what} from 0 to 1"
        self._refuse_units(problem)
        numbers = self.numbers()
        self.refuse_any((numbers < 0) | (numbers > 1 + slack), problem)
        return numbers

    def counts(self) -> np.ndarray:
        if self._is_numeric:
            numbers = self.series.to_numpy()
        else:
            self._refuse_units("is not a number")
            if self.notation.separator != "," and not self._thousands_mark:
                self._refuse_unclear(".,", "write whole counts without either")
            numbers = self._measured
            self.refuse_any(~np.isfinite(numbers), "is not a number")
        check_counts(numbers, self.refuse)
        return numbers.astype(float)

    # As levels.

    @cached_property
    def levels(self) -> Coded:
        """The levels are as first spelt, and in order of appearance; but a frame's 0 precedes its 1."""
        self._refuse_rounded_ids()
        codes, values = self.parsed
        if codes.itemsize == 1 and not self.is_binary:
            codes = codes.astype(np.intp)  # such codes are computed with, as those of groups are
        if self._is_numeric:
            return Coded(codes, values)
        keys = self._truths if self.is_binary else [fold(value) for value in values]
        same = defaultdict(list)
        for key, value in zip(keys, values, strict=True):
            same[key].append(value)
        if len(same) == len(values):
            return Coded(codes, values)
        for first, *others in same.values():
            if others and not self.is_binary and not _is_one_phrase(list(map(plain_form, [first, *others]))):
                problem = f"differs from {first!r} in letter case alone: spell them alike, or rename one"
                self.refuse(self.parsed.first_row(values.index(others[0])), problem)
        places = {key: place for place, key in enumerate(same)}
        merged = np.array([*(places[key] for key in keys), -1])
        return Coded(merged[codes], [spellings[0] for spellings in same.values()])

    def _refuse_rounded_ids(self) -> None:
        """Long identifiers that have been through a float, or a spreadsheet, may have become equal."""
        if self.series.dtype.kind in "biu":
            return
        for place, value in enumerate(self.parsed.values):
            # A round number, such as 2.5e18, is no identifier.
            if isinstance(value, float) and abs(value) >= MAX_EXACT_FLOAT and value != float(f"{value:.3g}"):
                problem = "has lost its last digits, so levels may have merged: keep such a column as text or integers"
                self.refuse(self.parsed.first_row(place), problem)

    @cached_property
    def _level_places(self) -> dict[str, int]:
        return {fold(level): place for place, level in enumerate(self.levels.values)}

    def find_level(self, text: str) -> bool | str:
        """The level that `text` names: a truth value in a binary column, whether or not it occurs."""
        if isinstance(text, Condition):
            return self.find_condition(text)
        if self.is_binary and (truth := _truth_of(text)) is not None:
            return truth
        if (place := self._level_places.get(level_key(text))) is not None:
            return str(self.levels.values[place])
        if text.startswith(("<", ">", "=")) and not self.is_word.any():
            raise InputError(
                f"{text!r} is no threshold for column {self.name!r}: write one of >, >=, < and <= and a number "
                "with a decimal point, as in [>2.5]"
            )
        known = map(str, self.levels.values)
        raise InputError(f"column {self.name!r} has no level {text!r}: {suggestion(text, known, 'levels')}")

    def find_condition(self, condition: Condition) -> str:
        """A condition stays one, unless cells are spelt just so, as in a column of `<100` and `>=100`."""
        if self._is_numeric or not self.is_word.any():
            return condition
        if isinstance(condition, Gap) and self.has_gaps:
            return condition
        if isinstance(condition, Threshold) and self.distinct_numbers > MAX_NUMBERS_AMONG_LEVELS:
            return condition  # measurements, of which some are past a limit of detection
        return next((x for x in self.parsed.values if isinstance(x, str) and as_condition(x) == condition), condition)

    def holds(self, level: bool | str, negated: bool, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Which rows have this level, as `find_level` gives it.

        A gap has no level and meets no threshold. Nor does any row have a level that the column lacks.
        """
        if isinstance(level, Threshold):
            found = level.holds(self.measurements()[rows])
        elif isinstance(level, Gap):
            found = self.is_missing[rows]
        else:
            found = self.levels.codes[rows] == self._place_of(level)
        return ~found if negated else found

    def _place_of(self, level: bool | str) -> int:
        """Its place among the levels; or past the last, if it is none of them."""
        lacking = len(self.levels.values)
        truth = level if isinstance(level, bool) else None
        if isinstance(level, str):
            if (place := self._level_places.get(level_key(level))) is not None:
                return place
            if not (self.is_binary or level in ("0", "1")) or (truth := _truth_of(level)) is None:
                return lacking
        truths = self._truths if self.levels.values is self.parsed.values else as_truths(self.levels.values)
        return truths.index(truth) if truth in truths else lacking


def _sentences(*parts: str) -> str:
    return ". ".join(filter(None, parts))


def _truth_of(text: str) -> bool | None:
    return as_truths([parse_value(text)])[0]


def _type_of_codes(values: int) -> type:
    """A wide table's binary columns take a byte a cell."""
    return np.int8 if values <= 2 else np.intp


def _few_categories(cells: pd.Categorical) -> Coded:
    """`Column.spelt` with no hashing, for a file's binary columns. Some categories, such as its name, may be unused."""
    has = [cells.codes == place for place in range(len(cells.categories))]
    used = sorted((place for place, rows in enumerate(has) if rows.any()), key=lambda place: has[place].argmax())
    codes: np.ndarray = np.full(len(cells), -1, _type_of_codes(len(used)))
    for code, place in enumerate(used):
        codes += has[place] * np.int8(code + 1)
    return Coded(codes, np.asarray(cells.categories[used], object))


def _zeros_and_ones(cells: np.ndarray) -> Coded | None:
    """`Column.parsed` for a column of both 0s and 1s, with no hashing, and for bytes no copy."""
    if not len(cells) or cells[0] not in (0, 1):
        return None
    if cells.dtype.kind == "f":
        bits = (cells == 1).view(np.uint8)
        if not (bits.any() and (bits == cells).all()):
            return None
    elif cells.view(f"u{cells.itemsize}").max() == 1:  # seen as unsigned, a negative number is large
        bits = cells.view(np.uint8) if cells.itemsize == 1 else cells.astype(np.uint8)
    else:
        return None
    if bits.view(bool).all():
        return None
    return Coded(bits, [False, True] if cells.dtype == bool else [0, 1])


def _is_one_phrase(spellings: list[str]) -> bool:
    """Whether these are the same words capitalised in usual ways (Drug, DRUG), rather than codes (AA, Aa, aa)."""
    if len(set(spellings)) == 1:
        return True
    if sum(map(str.isalpha, spellings[0])) <= _LONGEST_CODE:
        return False
    return all(map(_is_one_word, zip(*map(_WORDS_OF_A_PHRASE.findall, spellings), strict=False)))


def _is_one_word(spellings: tuple[str, ...]) -> bool:
    word = spellings[0].lower()
    is_genotype = len(word) == 2 and word[0] == word[1] and word.capitalize() in spellings
    is_usual = {word, word.upper(), word.capitalize()}.issuperset(spellings)
    return len(set(spellings)) == 1 or (is_usual and not is_genotype)
