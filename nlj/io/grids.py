"""Where the table lies in a text or a sheet: its header, its columns and its last row."""

import csv
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from typing import Any, NamedTuple, NoReturn, TextIO

import pandas as pd

from nlj.io.contents import as_text, is_guess
from nlj.io.notation import Notation
from nlj.util.errors import InputError
from nlj.util.values import clean, fold

logger = logging.getLogger(__name__)

TOP_ROWS = 100
"""The header is among these."""
_TOP_CHARACTERS = 2**17
_DIALECTS: list[dict[str, Any]] = [
    *({"delimiter": separator, "skipinitialspace": True} for separator in ",;\t| "),
    # R's write.table: one space between cells, so two around a gap; and \" for a quote.
    *({"delimiter": separator, "skipinitialspace": False, "escapechar": "\\"} for separator in ",;\t "),
]
_NOT_TABLES = {
    "JSON": re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*\['),
    "HTML or XML": re.compile(r"\s*<(\?xml|!doctype|html|table)", re.IGNORECASE),
    "RTF": re.compile(r"\{\\rtf"),
    "an E-Prime log": re.compile(r"\s*\*\*\* Header Start"),
    "ARFF": re.compile(r"(%.*\n|\n)*@relation", re.IGNORECASE),
}
_NO_WORD = re.compile(r"[\W\d]*(e?[\W\d]|true|false|inf|infinity|nan)[\W\d]*", re.IGNORECASE)
_COUNTER = re.compile(r"id\b|trial|subj|partic|row|case|item|index|num|\b(n[or]|obs|pp)\b|#|^$")
"""A column that counts 1, 2, 3 usually has one of these in its name."""
_NO_ROW_NAME = re.compile(r"-.*\d|0([.,]\d*)?|\d+[.,]\d{3,}")
"""A negative number, a 0, or a measurement."""
_END_MARKS = {"```", "end of file"}
"""Markdown's and Gorilla's."""
_MEND_QUOTE = "Remove it, or put the whole cell in quotes and double this one"


def refuse_format(name: str) -> NoReturn:
    raise InputError(f"this is {name}, which nlj does not read: save the table as CSV")


class Header(NamedTuple):
    row: int
    matches: int
    """How many of the job's names it has."""


def find_header(top: Sequence[Sequence[object]], wanted: set[str]) -> Header:
    """The row with most of the `wanted` names; among equals, the first that is no short title."""
    rows = [[fold(clean(str(cell))) for cell in row] for row in top]
    matches = [len(wanted.intersection(row)) for row in rows]
    filled = [sum(map(bool, row)) for row in rows]
    widest = max(filled)
    best = max(range(len(rows)), key=lambda i: (matches[i], 2 * filled[i] > widest))
    return Header(best, matches[best])


class _Merit(NamedTuple):
    """How well a dialect suits a text, with the weightiest field first."""

    has_table: bool
    """Whether the job's names stand above rows of their width, rather than in a line of prose."""
    matches: int
    regular_share: float
    earliness: int
    """Minus the header's row. Split at their decimal commas, rows of numbers can look like a table further down."""


class _Reading(NamedTuple):
    """The top of a text, in one dialect."""

    dialect: dict[str, Any]
    top: list[list[str]]
    header: Header

    @property
    def names(self) -> list[str]:
        return self.top[self.header.row]

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def widths_below(self) -> list[int]:
        return [len(row) for row in self.top[self.header.row + 1 :] if any(map(str.strip, row))]

    def merit(self) -> _Merit:
        widths = self.widths_below or [0]
        share = max(widths.count(self.width), widths.count(self.width + 1)) / len(widths) if self.width > 1 else 0
        return _Merit(self.header.matches > 0 and share > 0.5, self.header.matches, share, -self.header.row)

    def column_types(self) -> dict[int, str]:
        """How to hold each column's text, with one to spare for row names. Categories are quicker if values repeat."""
        kinds = {}
        for place, cells in enumerate(zip_longest(*self.top, [""] * (self.width + 1), fillvalue="")):
            repeats = 2 * len(set(cells)) < len(cells)
            # Where even the name is no word, pandas makes numbers of the categories, and so 7 of 007.
            kinds[place] = "category" if repeats and not _NO_WORD.fullmatch(cells[self.header.row]) else "object"
        return kinds


def _read_top(lines: list[str], dialect: dict[str, Any], wanted: set[str]) -> _Reading:
    top: list[list[str]] = []
    with suppress(csv.Error):  # a cell too long for the csv module ends the top, and pandas reads it
        top.extend(islice(csv.reader(lines, **dialect), TOP_ROWS))
    top = top or [[""]]
    return _Reading(dialect, top, find_header(top, wanted))


def read_text(content: bytes, wanted: set[str]) -> tuple[pd.DataFrame, Notation]:
    """The table in a text. Its separator is the one under which a row has the `wanted` names."""
    text = as_text(content)
    lines = text.readlines(_TOP_CHARACTERS)
    start = "".join(lines)
    if not start.strip():
        raise InputError("it is empty")
    # A text with none of the separators has one column, and is read in the first dialect.
    dialects = [_DIALECTS[0], *(dialect for dialect in _DIALECTS[1:] if dialect["delimiter"] in start)]
    reading = max((_read_top(lines, dialect, wanted) for dialect in dialects), key=_Reading.merit)
    for name, pattern in _NOT_TABLES.items():
        if pattern.match(start) and not reading.merit().has_table:
            refuse_format(name)
    grid = _read_grid(text, reading)
    separator = reading.dialect["delimiter"]
    if b'"' in content and len(grid) <= max(content.count(end, 0, -2) for end in (b"\n", b"\r")):  # cells span lines
        _refuse_swallowed_rows(grid, reading.width, separator)
    names = reading.names
    body = grid.iloc[reading.header.row + 1 :]
    if _has_row_names(body, reading, start, wanted):
        names = ["", *names]
    for _, cells in body.iloc[:, len(names) :].items():
        if (row := _first_filled(cells)) is not None:
            raise InputError(f"row {row + 1} has the value {cells[row][:60]!r} past the {reading.width} named columns")
    bare = _rows_of_bare_separators(text, body, separator)
    notation = Notation(
        untyped=True, separator=separator, guessed_encoding=is_guess(text.encoding), bare_separators=bare
    )
    return as_table(names, body.iloc[:, : len(names)]), notation


def _read_grid(text: TextIO, reading: _Reading) -> pd.DataFrame:
    text.seek(0)
    kinds = reading.column_types()
    options = {"names": list(kinds), "dtype": kinds, "na_filter": False, "skip_blank_lines": False}
    try:
        return pd.read_csv(text, **options, **reading.dialect)
    except pd.errors.ParserError as error:
        if found := re.search(r"EOF inside string starting at row (\d+)", str(error)):
            raise InputError(f"row {int(found[1]) + 1} opens a quote that is never closed. {_MEND_QUOTE}") from None
        raise


def _refuse_swallowed_rows(grid: pd.DataFrame, width: int, separator: str) -> None:
    """A cell may have line breaks within quotes. But if its lines have the shape of rows, a quote has gone astray."""
    for place, cells in grid.items():
        for row, cell in cells[cells.str.contains("\n", regex=False)].items():
            first, *whole, _ = cell.split("\n")
            widths = {line.count(separator) + 1 for line in whole if line}
            if place + first.count(separator) + 1 >= width and all(each >= width for each in widths):
                raise InputError(
                    f"row {row + 1} opens a quote that takes in the next {len(whole) + 1:,} lines. {_MEND_QUOTE}"
                )


def _rows_of_bare_separators(text: TextIO, body: pd.DataFrame, separator: str) -> list[int]:
    """pandas reads them as it does an empty line, so where there are blank rows, the text is looked at again."""
    blank = body
    for place in body.columns:
        if (blank := blank[blank[place] == ""]).empty or separator == " ":
            return []
    text.seek(0)
    starts_line = f"\n{separator}"
    if starts_line not in text.read():
        return []
    text.seek(0)
    rows = set(blank.index)
    return [row + 1 for row, cells in enumerate(csv.reader(text, delimiter=separator)) if row in rows and cells[1:]]


def _has_row_names(body: pd.DataFrame, reading: _Reading, start: str, wanted: set[str]) -> bool:
    """R's write.table starts each row with its name, and gives that column no cell in the header."""
    if any(width != reading.width + 1 for width in reading.widths_below[:-1] or reading.widths_below):
        return False  # the last row of the top may be cut short
    names = body[0][body[0] != ""]
    if names.empty or not names.is_unique:
        return False
    separator = reading.dialect["delimiter"]
    is_quoted = f'\n"{names.iloc[0]}"{separator}' in start
    is_numbered = names.head(3).tolist() == ["1", "2", "3"]
    # R's write.csv names the column, so between commas a spare cell most often has another cause.
    could_be = is_quoted or is_numbered or separator != ","
    if _first_filled(body[reading.width]) is not None:
        if could_be:
            logger.info("The header is one cell short, so the first column is read as R's row names.")
        return could_be
    # Either R's last column is empty, or each row ends with a separator. A job has no use for an empty column.
    quotes_numbers = re.search(rf'{re.escape(separator)}"\d+"', start)  # which R does not
    looks_like_r = (is_quoted and not quotes_numbers) or (is_numbered and not _COUNTER.search(fold(reading.names[0])))
    is_in_doubt = fold(reading.names[-1]) not in wanted or (could_be and not is_numbered)
    if looks_like_r or (is_in_doubt and _could_be_row_names(names)):
        raise InputError(
            f"row {names.index[0] + 1} and those below have one cell more than the header, and the last is empty. If "
            f"the first column holds R's row names, give it a name; if not, end the header with a separator too"
        )

    return False


def _could_be_row_names(cells: pd.Series) -> bool:
    """R's are words, or count from 1 with 7.1 for a second copy of row 7. A 0 or a measurement is data."""
    return not any(_NO_ROW_NAME.fullmatch(cell) for cell in cells.head(TOP_ROWS))


def _first_filled(cells: pd.Series) -> int | None:
    """The index of the first cell that is not blank."""
    return next((row for row, cell in cells[cells != ""].items() if fold(cell)), None)


def as_table(header: Sequence[str], body: pd.DataFrame) -> pd.DataFrame:
    """The rows under a header, less a mark of the end, and less columns that have neither a name nor a value."""
    names = [clean(cell) for cell in header]
    frame = body.iloc[: _end(body)]
    frame = frame.set_axis(frame.index + 1)
    used = [i for i, name in enumerate(names) if name or _first_filled(frame.iloc[:, i]) is not None]
    return frame.iloc[:, used].set_axis([names[i] or f"column {i + 1}" for i in used], axis=1)


def _end(grid: pd.DataFrame) -> int:
    """The position after the last row that is neither blank nor a mark of the end."""
    end = len(grid)
    for row in grid.tail(TOP_ROWS).to_numpy()[::-1]:
        if set(map(fold, row)) - _END_MARKS - {""}:
            break
        end -= 1
    return end
