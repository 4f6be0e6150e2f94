"""Rows inside a table that are no trials: its header again, a survey's further headers, and totals."""

import logging
import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from nlj.io.columns import Column
from nlj.io.notation import Notation
from nlj.util.errors import InputError
from nlj.util.messages import listing
from nlj.util.values import as_number, as_truth, find_missing, fold, is_number, parse_value

logger = logging.getLogger(__name__)

_SAMPLE_ROWS = 100
_SEVERAL = 3
_IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']\s*:""")
"""This marks the third header row of a Qualtrics export. The second has the questions."""
_QUALTRICS = {"startdate", "enddate", "recordeddate", "responseid"}
_DATE_OR_ID = re.compile(r"\d|^r_")
_SURVEYMONKEY = {"respondent id", "collector id"}
_RULE = re.compile(r":?-{2,}:?")
"""A Markdown table has this under its header."""
_UNNAMED = re.compile(r"column \d+|unnamed: \d+")
_ROUNDING = 1e-13
"""A sum of decimals may be out by this much."""
_TOTAL = re.compile(r"(grand )?(total[es]?|sum(me)?|all|overall|gesamt(ergebnis)?|somme|suma|totaal|итого|合计|合計):?")
_THOUSANDS_MARK = re.compile(r"[.,](?=\d{3}\b)")


def find_header_rows(frame: pd.DataFrame, used: Iterable[Column]) -> np.ndarray | None:
    """Which rows are further headers, or None if none is. `used` are the job's columns."""
    columns = []
    for column in used:
        if column.series.dtype.kind in "biuf":  # a header would have made it text
            return None
        columns.append(column)
    if not columns or frame.empty:
        return None
    names = [fold(name) for name in frame.columns.tolist()]
    probe = min(columns, key=lambda column: len(column.spellings))
    headers = probe.rows_spelt(_IMPORT_ID.match)
    headers[:-1] |= headers[1:]  # the row of questions above it
    headers |= _survey_questions(frame, names)
    if not headers[0] and not _first_recurs(probe):
        headers[0] = all(map(_RULE.fullmatch, _texts(frame.iloc[0])))
        if not headers[0]:
            _refuse_second_header(frame, names)
    headers |= _repeated_headers(frame, names, probe, ~headers)
    if not headers.any():
        return None
    logger.warning("These rows are headers, and are left out: %s.", listing([str(row) for row in frame.index[headers]]))
    return headers


def _first_recurs(column: Column) -> bool:
    codes = column.spelt.codes
    return codes[0] in codes[1:_SAMPLE_ROWS]


def _is_datum(cell: object) -> bool:
    """Whether this is a number, yes or no, as no header is."""
    value = parse_value(cell)
    return is_number(value) or as_truth(value) is not None


def _are_data(cells: Collection[str]) -> bool:
    present = [cell for cell, gap in zip(cells, find_missing(list(cells)), strict=True) if not gap]
    return bool(present) and all(map(_is_datum, present))


def _rows_naming(column: Column, names: Collection[str]) -> np.ndarray:
    # Where one file was appended to another, a byte-order mark leaves the first cell's quotes on it.
    return column.rows_spelt(lambda cell: fold(cell).strip('"') in names)


def _repeated_headers(frame: pd.DataFrame, every_name: list[str], probe: Column, candidates: np.ndarray) -> np.ndarray:
    """Rows that spell the header, unless the names are levels too, as `drug` may be in the column `drug`."""
    none = np.zeros(len(frame), bool)
    names = {place: name for place, name in enumerate(every_name) if not _UNNAMED.fullmatch(name)}
    suspects = candidates & _rows_naming(probe, set(names.values()))
    if not suspects.any() or all(map(_is_datum, names.values())):
        return none
    repeated, reordered = _header_like(frame, names, suspects)
    others = candidates & ~repeated & ~reordered
    if not others.any() or not (repeated | reordered).any():
        return none

    row = int((reordered if reordered.any() else repeated).argmax())
    strange_in = _columns_without_its_word(frame, names, row, others, probe.notation)
    if any(map(_are_data, strange_in)) or len(strange_in) == len(names) > 1:
        if reordered.any():
            raise InputError(f"row {frame.index[row]} is a second header, with other columns: join the tables by name")
        return repeated
    if strange_in and len(names) > 1 and not reordered.any():
        raise InputError(f"row {frame.index[row]} spells the header. Delete it, or if it is a trial, rename a column")
    return none


def _header_like(frame: pd.DataFrame, names: dict[int, str], suspects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of the suspect rows have every column's own name; and which have mostly names, in another order."""
    words = {name for name in names.values() if not _is_datum(name)}
    columns = [Column(name, frame.iloc[suspects, place]) for place, name in names.items()]
    has_own_name = np.array([_rows_naming(column, {column.name}) for column in columns])
    has_any_name = np.array([_rows_naming(column, words) for column in columns])
    repeated, reordered = np.zeros((2, len(frame)), bool)
    repeated[suspects] = has_own_name.all(0)
    reordered[suspects] = (has_any_name & ~has_own_name).any(0) & (2 * has_any_name.sum(0) > len(columns))
    return repeated, reordered


def _columns_without_its_word(
    frame: pd.DataFrame, names: dict[int, str], row: int, others: np.ndarray, notation: Notation
) -> list[set[str]]:
    """The values in the `others` rows, for each column where this row has a name that is no level of the column."""
    found = []
    for place, name in names.items():
        word = fold(frame.iat[row, place])
        if word not in names.values() or _is_datum(word) or word in notation.levels.get(name, ()):
            continue
        values = {fold(cell) for cell in Column(name, frame.iloc[others, place]).spellings}
        if word not in values:
            found.append(values)
    return found


def _survey_questions(frame: pd.DataFrame, names: list[str]) -> np.ndarray | bool:
    """The second header row of a survey's export, and its copies: it has no date or id where every response has."""
    spaced = [name.replace("_", " ") for name in names]
    if _SURVEYMONKEY.issubset(spaced):
        place = spaced.index("respondent id")
        return Column(names[place], frame.iloc[:, place]).is_empty
    if "v1" in names and fold(frame.iat[0, place := names.index("v1")]) == "responseid":  # Qualtrics's legacy export
        return _rows_naming(Column("v1", frame.iloc[:, place]), {"responseid"})
    if _QUALTRICS.isdisjoint(names):
        return False
    first = _texts(frame.iloc[0])
    gaps = find_missing(first)
    places = [place for place, name in enumerate(names) if name in _QUALTRICS and not gaps[place]]
    words = {first[place]: place for place in places if not _DATE_OR_ID.search(first[place])}
    # In English a cell repeats its column's name; in another language there must be two such words.
    is_english = any(word.replace(" ", "") == names[place] for word, place in words.items())
    if any(map(_is_datum, first)) or not (is_english or len(words) > 1):
        return False
    word, place = words.popitem()
    return _rows_naming(Column(names[place], frame.iloc[:, place]), {word})


def _refuse_second_header(frame: pd.DataFrame, names: list[str]) -> None:
    """A first row of words that stand out in their columns, as labels or units do."""
    first = _texts(frame.iloc[0])
    if any(map(_is_datum, first)) or first == names:
        return
    gaps = find_missing(first)
    below = {place: _texts(frame.iloc[1:_SAMPLE_ROWS, place]) for place, gap in enumerate(gaps) if not gap}
    if any(first[place] in cells for place, cells in below.items()):
        return
    if sum(map(_has_one_kind, below.values())) > 1:
        raise InputError(
            f"row {frame.index[0]} looks like a second header, since no row below has any of its words. Delete it, "
            f"or if it is a trial, move it down"
        )


def _texts(cells: pd.Series) -> list[str]:
    return ["" if null else fold(cell) for cell, null in zip(cells.tolist(), pd.isna(cells.array), strict=True)]


def _has_one_kind(cells: Sequence[str]) -> bool:
    """Whether a word that occurs once would stand out: these are numbers, or levels that all occur several times."""
    return _are_data(cells) or min(map(cells.count, filter(None, cells)), default=0) >= _SEVERAL


def refuse_totals(frame: pd.DataFrame, wanted: set[str]) -> None:
    """A last row that is a total would count every trial twice.

    It has such a label and sums in most of the job's numbers, or else it has a gap and sums in everything.
    """
    if frame.empty:
        return
    last = frame.iloc[-1].tolist()
    filled = [place for place, cell in enumerate(last) if fold(cell)]
    numbers = [place for place in filled if not np.isnan(_count(last[place]))]
    if labels := [cell for cell in last if _TOTAL.fullmatch(fold(cell))]:
        used = [place for place in numbers if fold(frame.columns[place]) in wanted] or numbers
        terms = [_terms_of_sum(frame.iloc[:, place]) for place in used]
        is_total = max(terms, default=0) > 1 and 2 * sum(map(bool, terms)) > len(terms)
    else:
        has_gap = 2 <= len(numbers) == len(filled) < len(last)
        is_total = has_gap and all(_terms_of_sum(frame.iloc[:, place]) > 1 for place in numbers)
    if is_total:
        named = f", {labels[0]!r}," if labels else ""
        raise InputError(f"row {frame.index[-1]}{named} is the sum of the rows above it: delete it")


def _count(cell: str) -> float:
    """A total may have a thousands separator that its terms lack."""
    return as_number(parse_value(_THOUSANDS_MARK.sub("", cell)))


def _terms_of_sum(cells: pd.Series) -> int:
    """If the last cell is the sum of the others, how many of those are not zero; else 0."""
    repeats = cells.iloc[:-1].value_counts()
    numbers = np.nan_to_num([_count(cell) for cell in repeats.index], posinf=0, neginf=0)
    is_sum = np.isclose(numbers @ repeats.to_numpy(), _count(cells.iloc[-1]), rtol=_ROUNDING, atol=0)
    return int(repeats[numbers != 0].sum()) if is_sum else 0
