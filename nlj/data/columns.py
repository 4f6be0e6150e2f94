"""One column, read as a binary variable, as counts or as levels. Each distinct spelling is looked at once."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import NoReturn

import numpy as np
import pandas as pd

from nlj.errors import InputError
from nlj.messages import suggestion
from nlj.model.conditions import Condition, Gap, Threshold, as_condition
from nlj.values import (
    Value,
    as_number,
    as_truth,
    as_truths,
    clean,
    clean_all,
    find_missing,
    fold,
    level_key,
    parse_value,
    plain_form,
    plain_numbers,
)

MAX_COUNT = 10**15
MAX_NUMBERS_AMONG_LEVELS = 10
"""A column of words with more distinct numbers than this is one of measurements, with slips."""
_THOUSANDS = re.compile(r"\s*[1-9]\d{0,2}(,\d{3})+\s*")
_CODE_FOR_A_GAP = re.compile(r"-9+|-?9{2,}")
_MAX_SHARE_OF_SLIPS = 0.25
"""In a column that has both 0 and 1, other numbers in no more than this share of the rows are taken for slips."""
_MAX_EXACT_FLOAT = 2**53
_FIRST_CELLS = 100
_INFINITIES = {sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")}


@dataclass(frozen=True)
class Notation:
    """What decides a cell's meaning, beside the cell itself. Columns are found by `fold`, and values by `level_key`."""

    na: Collection[str] | None = None
    """The marks of a gap, if not the usual ones."""
    levels: Mapping[str, Collection[str]] = field(default_factory=dict)
    """Those that the job names in each column."""
    value_labels: Mapping[str, Mapping[Value, str]] = field(default_factory=dict)
    """What a Stata or SPSS file calls each column's codes."""
    untyped: bool = False
    """Whether numbers come as text."""
    comma_separated: bool = False
    from_file: bool = False


USUAL = Notation()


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

    def __init__(self, name: str, series: pd.Series, notation: Notation = USUAL) -> None:
        self.name, self.notation = name, notation
        self._named = notation.levels.get(fold(name), ())
        self._unlabelled = series
        labels = notation.value_labels.get(fold(name))
        self.series = self._labelled(series, labels) if labels else series
        has_numbers = isinstance(self.series.dtype, np.dtype) and self.series.dtype.kind in "biuf"
        self._is_numeric = has_numbers and not notation.na  # a mark such as 99 needs every value looked at

    def _labelled(self, codes: pd.Series, labels: Mapping[Value, str]) -> pd.Series:
        """A Stata or SPSS column as its labels, unless the job names its codes or they serve better."""
        names = [parse_value(label) for label in labels.values()]
        gaps = list(compress(labels, find_missing(names, self.notation.na, self._named)))
        codes = codes.mask(codes.isin(gaps))
        is_missing = Column(self.name, codes, Notation(self.notation.na)).is_missing
        present = codes[~np.broadcast_to(is_missing, len(codes))].unique().tolist()
        if not any(fold(name) in self._named for name in names):
            if any(level_key(code) in self._named for code in labels):
                return codes
            if not labels.keys() >= set(present) or len({fold(labels[code]) for code in present}) < len(present):
                return codes
            is_indicator = 0 in labels and set(present) <= {0, 1}
            if is_indicator and None in as_truths([labels[code] for code in present]):
                return codes
        return codes.map({code: labels.get(code, code) for code in present})

    def refuse(self, position: int, problem: str) -> NoReturn:
        cell = self.series.iloc[position]
        shown = cell if not isinstance(cell, str) else repr(cell.strip()[:60]) if cell.strip() else "the value"
        raise InputError(f"column {self.name!r}, row {self.series.index[position]}: {shown} {problem}")

    @cached_property
    def _spellings(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's place among the distinct cells, −1 for a null, and those cells."""
        is_numpy = isinstance(self.series.dtype, np.dtype) and self.series.dtype.kind in "biufO"
        try:
            codes, spellings = pd.factorize(self.series.to_numpy() if is_numpy else self.series.array)
        except (TypeError, NotImplementedError):  # lists and records have no hash
            codes, spellings = pd.factorize(self.series.astype(object).map(str, "ignore").to_numpy())
        return codes, np.asarray(spellings, dtype=None if is_numpy else object)

    def rows_spelt(self, test: Callable[[str], object]) -> np.ndarray:
        """Which rows have a cell whose text passes the test."""
        codes, spellings = self._spellings
        passes = np.array([*(bool(test(str(spelling))) for spelling in spellings), False])
        return passes[codes] if passes.any() else np.zeros(len(codes), bool)

    def first_recurs(self, rows: int) -> bool:
        """Whether the first row's cell occurs again within so many rows."""
        codes = self._spellings[0]
        return codes[0] in codes[1:rows]

    @property
    def spellings(self) -> np.ndarray:
        return self._spellings[1]

    @cached_property
    def _has_thousands(self) -> bool:
        """Between commas, "1,000" is a thousand, unless a cell such as "0,625" shows the comma to be decimal."""
        if not self.notation.comma_separated:
            return False
        with_commas = [text for text in self.spellings if "," in text]
        return bool(with_commas) and all(_THOUSANDS.fullmatch(text) for text in with_commas)

    @cached_property
    def _parsed(self) -> tuple[np.ndarray, list[Value]]:
        """Each row's place among the distinct values, −1 if missing, and those values."""
        if self._is_numeric and (bits := _zeros_and_ones(self.series.to_numpy())) is not None:
            return bits
        codes, spellings = self._spellings
        if self._is_numeric and spellings.dtype.kind != "f":
            return codes, spellings.tolist()
        written = [text.replace(",", "") for text in spellings] if self._has_thousands else spellings
        values = [parse_value(spelling) for spelling in written]
        places: dict[Value, int] = {}
        missing = find_missing(values, self.notation.na, self._named)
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
        return ~self.rows_spelt(fold)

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

    @property
    def _may_be_levels(self) -> bool:
        """Whether the values are of one kind, with none that looks like a slip or a code for a gap."""
        codes, values = self._parsed
        if any(np.isnan(as_number(value)) for value in values):
            return self.is_text
        if any(_CODE_FOR_A_GAP.fullmatch(str(value)) for value in values):
            return False
        is_other = np.array([truth is None for truth in self._truths])
        return not {False, True} <= set(self._truths) or is_other[codes[codes >= 0]].mean() > _MAX_SHARE_OF_SLIPS

    def binary(self, advice: str = "", if_levels: Callable[[str], str] | None = None) -> np.ndarray:
        """The rows' truth values.

        Args:
            advice: ends the message about a column that is not binary.
            if_levels: makes more advice from a common value. It is left out where following it would turn a bad cell
                into data.
        """
        if not self.is_binary:
            codes, values = self._parsed
            others = np.flatnonzero([truth is None for truth in self._truths])
            if if_levels and self._may_be_levels:
                commonest = others[np.bincount(codes[codes >= 0], minlength=len(values))[others].argmax()]
                remedy = if_levels(str(values[commonest]))
            else:
                remedy = "Correct it, or if it marks a gap, list it in --na"
                remedy += ". Other values need a column that is declared to hold levels" * bool(if_levels)
            problem = ". ".join(filter(None, ["is not binary (0/1, yes/no or true/false)", remedy, advice]))
            self.refuse(int(np.argmax(codes == others[0])), problem)
        return self.holds(True, False)

    def numbers(self) -> np.ndarray:
        if self._has_thousands:  # a count is whole, but a rating may have three decimals
            self._refuse_unclear(",", "write it with a decimal point, or with neither")
        return self._numbers()

    @cached_property
    def _measured(self) -> np.ndarray:
        """Each row's number; NaN for a gap or a word."""
        if self._is_numeric:
            return self.series.to_numpy(float)
        if self.series.dtype.kind in "iuf" and not self.notation.na:  # pandas' types that have a null
            return self.series.to_numpy(float, na_value=np.nan)
        column = self if self.series is self._unlabelled else Column(self.name, self._unlabelled)
        codes, values = column._parsed
        numbers = [_INFINITIES.get(fold(x), as_number(x)) if isinstance(x, str) else x for x in values]
        return np.where(self.is_missing, np.nan, np.array([*numbers, np.nan], float)[codes])

    @property
    def is_word(self) -> np.ndarray:
        """Which rows have neither a number nor a gap."""
        return np.isnan(self._measured) & ~self.is_missing

    @property
    def distinct_numbers(self) -> int:
        return len(np.unique(self._measured[~np.isnan(self._measured)]))

    def measurements(self, advice: str = "") -> np.ndarray:
        """The numbers that thresholds cut, with NaN for a gap."""
        if (words := self.is_word).any():
            problem = "is not a number, as a threshold needs. Correct it, or if it marks a gap, list it in --na"
            self.refuse(int(words.argmax()), ". ".join(filter(None, [problem, advice])))
        return self._measured

    def _numbers(self) -> np.ndarray:
        column = self if self.series is self._unlabelled else Column(self.name, self._unlabelled)
        codes, values = column._parsed
        numbers = np.array([as_number(value) for value in values])[codes]
        if not (finite := np.isfinite(numbers)).all():
            self.refuse(int(finite.argmin()), "is not a number")
        return numbers

    def _refuse_unclear(self, marks: str, advice: str) -> None:
        unclear = self.rows_spelt(re.compile(rf"\s*[1-9]\d{{0,2}}[{marks}]\d{{3}}\s*").fullmatch)
        if unclear.any():
            self.refuse(int(unclear.argmax()), f"could have a decimal mark or a thousands separator: {advice}")

    def counts(self) -> np.ndarray:
        if self._is_numeric:
            numbers = self.series.to_numpy()
        else:
            if not self.notation.comma_separated:
                self._refuse_unclear(".,", "write whole counts without either")
            numbers = self._numbers()
        check_counts(numbers, self.refuse)
        return numbers.astype(float)

    @cached_property
    def levels(self) -> tuple[np.ndarray, list[Value]]:
        """Each row's level, −1 for a gap, and the levels as first spelt: in order of appearance, but for 0 and 1."""
        codes, values = self._parsed
        if not self._is_numeric or self.series.dtype.kind == "f":
            self._refuse_rounded_ids()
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
        return np.array([*(places[key] for key in keys), -1])[codes], [spellings[0] for spellings in same.values()]

    def _refuse_rounded_ids(self) -> None:
        """Long identifiers that have been through a float, or a spreadsheet, may have become equal."""
        codes, values = self._parsed
        for place, value in enumerate(values):
            if isinstance(value, float) and abs(value) >= _MAX_EXACT_FLOAT and value != float(f"{value:.3g}"):
                problem = "has lost its last digits, so levels may have merged: keep such a column as text or integers"
                self.refuse(int(np.argmax(codes == place)), problem)

    @cached_property
    def _level_places(self) -> dict[str, int]:
        return {fold(level): place for place, level in enumerate(self.levels[1])}

    def find_level(self, text: str) -> bool | str:
        """The level that `text` names: a truth value in a binary column, whether or not it occurs.

        A `Condition` stays one, unless cells are spelt just so, as in a column of `<100` and `>=100`.
        """
        if isinstance(text, Condition):
            return self._spelt_like(text) or text
        value = parse_value(text)
        if self.is_binary and (truth := as_truths([value])[0]) is not None:
            return truth
        if fold(value) not in self._level_places:
            if text.startswith(("<", ">", "=")) and not self.is_word.any():
                raise InputError(
                    f"{text!r} is no threshold for column {self.name!r}: write one of >, >=, < and <= and a number "
                    "with a decimal point, as in [>2.5]"
                )
            known = map(str, self.levels[1])
            raise InputError(f"column {self.name!r} has no level {text!r}: {suggestion(text, known, 'levels')}")
        return str(self.levels[1][self._level_places[fold(value)]])

    def _spelt_like(self, condition: Condition) -> str | None:
        if self._is_numeric or not self.is_word.any() or (isinstance(condition, Gap) and self.is_missing.any()):
            return None
        if isinstance(condition, Threshold) and self.distinct_numbers > MAX_NUMBERS_AMONG_LEVELS:
            return None  # measurements, of which some are past a limit of detection
        return next((x for x in self._parsed[1] if isinstance(x, str) and as_condition(x) == condition), None)

    def holds(
        self, level: bool | str, negated: bool, rows: np.ndarray | slice = slice(None), codes: np.ndarray | None = None
    ) -> np.ndarray:
        """Which rows have this level, as `find_level` gives it. `codes` replaces the rows' own levels.

        A gap has no level and meets no threshold. Nor does any row have a level that the column lacks.
        """
        if isinstance(level, Threshold):
            return level.holds(self.measurements()[rows]) != negated
        if isinstance(level, Gap):
            return np.broadcast_to(self.is_missing, len(self.series))[rows] != negated
        codes, levels = self.levels[0] if codes is None else codes, self.levels[1]
        if not isinstance(level, bool):
            if (place := self._level_places.get(level_key(level))) is not None:
                return (codes[rows] == place) != negated
            if (truth := as_truths([parse_value(level)])[0]) is None or not (self.is_binary or level in ("0", "1")):
                return np.full(codes[rows].shape, negated)
            level = truth
        truths = self._truths if self._is_numeric else as_truths(levels)
        same = codes[rows] == (truths.index(level) if level in truths else len(levels))
        return ~same if negated else same

    def typed(self) -> pd.Series:
        """The column for output: numbers if it holds nothing else, and otherwise its text."""
        if not (self.notation.untyped or isinstance(self.series.dtype, pd.CategoricalDtype)):
            return self.series
        if self.series.dtype == object and (typed := self._typed_at_once()) is not None:
            return typed
        codes, values = self._parsed
        is_question = any(fold(text) == "?" for text in self.spellings) if (codes < 0).any() else False
        is_unclear = self._has_thousands and all(text.count(",") == 1 for text in self.spellings if text)
        if is_question or is_unclear or any(isinstance(value, str) for value in values):
            codes, spellings = self._spellings
            return pd.Series(np.array([*(clean(str(text)) or None for text in spellings), None], object)[codes])
        # A nullable type keeps long identifiers whole beside a missing one.
        return pd.Series(pd.array([*values, None]).take(codes) if (codes < 0).any() else np.array(values)[codes])

    def _typed_at_once(self) -> pd.Series | None:
        """`typed` for identifiers and measurements, whose many spellings would be slow to parse one by one."""
        texts = self.series.tolist()
        if self.notation.na or pd.api.types.infer_dtype(self.series, skipna=False) != "string":
            return None
        if (numbers := plain_numbers(texts)) is not None:
            gaps = np.isnan(numbers)
            is_whole = (gaps | (numbers == np.rint(numbers))).all()
            kind = "Int64" if is_whole else "Float64"
            return None if gaps.all() else pd.Series(numbers + 0).astype(kind if gaps.any() else kind.lower())
        # A value that is no gap even among truths is none anywhere.
        first = map(parse_value, texts[:_FIRST_CELLS])
        if any(isinstance(value, str) and not find_missing([value, 0, 1])[0] for value in first):
            return pd.Series([text or None for text in clean_all(texts)])
        return None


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
