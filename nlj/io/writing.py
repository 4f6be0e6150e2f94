"""A frame → text, or a file."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from nlj.util.blocks import block_length, slices
from nlj.util.errors import InputError, require_extra
from nlj.util.output_files import replacing
from nlj.util.progress import tracked
from nlj.util.values import are_safe, guarded

Spelling = Callable[[pd.Series], list[str]]
"""From some values of a column, missing ones included, the text of each."""

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_CELLS_AT_ONCE = 2**21
_LEAST_ROWS_AT_ONCE = 2**12
_ROWS_FOR_A_COMBINATION = 32
"""Two columns are spelt together if they have at least so many rows for each pair of their values."""


def cells(column: pd.Series) -> list[object]:
    """As Python's own values, with None for a missing one."""
    values = column.tolist()
    for place in np.flatnonzero(column.isna()):
        values[place] = None
    return values


def rows_as_text(frame: pd.DataFrame, spellings: Sequence[Spelling], marks: Sequence[str]) -> Iterator[str]:
    """The text of blocks of rows. A value is spelt once a block, however often it recurs.

    Args:
        spellings: one for each column.
        marks: what comes before each column's cell, and then what ends a row.
    """
    columns = [column for _, column in frame.items()]
    length = block_length(len(marks), _CELLS_AT_ONCE, _LEAST_ROWS_AT_ONCE)
    for some in tracked(slices(len(frame), length), "Writing"):
        rows = some.stop - some.start
        pieces = []
        for column, spell, mark in zip(columns, spellings, marks, strict=False):
            codes, values = _distinct(column.iloc[some])
            texts = np.array(spell(values), object)
            pieces.append(_Piece(codes, mark + texts if mark else texts))
        pieces.append(_Piece(np.zeros(rows, int), np.array(marks[-1:], object)))
        by_row = np.stack([piece.texts[piece.codes] for piece in _combined(pieces, rows)], axis=1)
        yield "".join(by_row.ravel().tolist())


class _Piece(NamedTuple):
    """One stretch of every row."""

    codes: np.ndarray
    texts: np.ndarray


def _distinct(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each row's place among some values, which are the distinct ones where finding those pays."""
    if column.dtype.kind in "iu" and isinstance(column.dtype, np.dtype):
        numbers = column.to_numpy()
        if numbers.min() >= 0 and numbers.max() <= 1:
            return numbers.astype(int, copy=False), pd.Series([0, 1])
    # Among objects, hashing would take 1 and True for one value.
    if column.dtype == object or column.iloc[:_LEAST_ROWS_AT_ONCE].is_unique:
        return np.arange(len(column)), column
    codes, values = pd.factorize(column.array, use_na_sentinel=False)
    return codes, pd.Series(values)


def _combined(pieces: list[_Piece], rows: int) -> Iterator[_Piece]:
    """With neighbours as one piece where they have few combinations, since joining pays for every piece of a row."""
    left, *others = pieces
    for right in others:
        if len(left.texts) * len(right.texts) * _ROWS_FOR_A_COMBINATION <= rows:
            codes = left.codes * len(right.texts)
            codes += right.codes
            left = _Piece(codes, np.add.outer(left.texts, right.texts).ravel())
        else:
            yield left
            left = right
    yield left


def check_table_path(path: Path) -> None:
    """Refuse a name that `write_table` would, before there is a result to lose."""
    if (suffix := path.suffix.lower()) not in (*_SEPARATORS, ".parquet"):
        raise InputError(f"cannot write {path}: its name must end in .csv, .tsv or .parquet")
    if suffix == ".parquet":
        require_extra("pyarrow", "parquet")


def write_table(frame: pd.DataFrame, path: Path) -> None:
    check_table_path(path)
    with replacing(path) as temporary:
        if separator := _SEPARATORS.get(path.suffix.lower()):
            _write_text(frame, temporary, separator)
        else:
            _converted(frame, _is_mixed).to_parquet(temporary, index=False)


def _is_mixed(column: pd.Series) -> bool:
    """Labels such as 1, 2 and `pilot`, where Parquet wants one type."""
    return column.dtype == object and pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer")


def _converted(frame: pd.DataFrame, to_text: Callable[[pd.Series], bool]) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for place, (_, column) in enumerate(frame.items()):
        if to_text(column):
            frame.isetitem(place, column.astype("str"))
    return frame


def _write_text(frame: pd.DataFrame, path: Path, separator: str) -> None:
    """What `to_csv` writes, several times as fast, but with formulas kept as text."""
    # pandas chooses one form for a whole column of times.
    frame = _converted(frame, lambda column: column.dtype.kind in "mM")
    size = frame.shape[1]
    needs_quotes = re.compile(f'[{separator}"\r\n]')
    spell = partial(_fields, needs_quotes, '""' if size == 1 else "")
    marks = ["", *[separator] * (size - 1), os.linesep]
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(separator.join(spell(pd.Series(frame.columns, dtype=object))) + os.linesep)
        file.writelines(rows_as_text(frame, [spell] * size, marks))


def _fields(needs_quotes: re.Pattern[str], empty: str, values: pd.Series) -> list[str]:
    """`empty` is quoted in a table of one column, whose row would otherwise be a blank line."""
    # As a Python float, a float32's 0.1 would gain nine digits.
    found = cells(values.astype("str") if values.dtype == np.float32 else values)
    texts = [empty if cell is None else str(cell) for cell in found] if values.hasnans else list(map(str, found))
    if values.dtype.kind in "biuf" or (not empty and are_safe(texts) and not needs_quotes.search("".join(texts))):
        return texts
    texts = ["" if cell is None else str(guarded(cell)) for cell in found]
    return ['"' + text.replace('"', '""') + '"' if needs_quotes.search(text) else text or empty for text in texts]
