"""A file → a frame of its cells, whose index is the row number that a spreadsheet would show."""

import csv
import io
import os
import re
import sys
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from nlj.errors import InputError, TooLargeError, require_extra
from nlj.values import as_number, clean, fold, parse_value

MAX_BYTES = 2**30
_TOP_ROWS = 100
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_FENCE = re.compile(r"\A```\w*|```\s*\Z")
"""Around a table that was pasted from Markdown."""
_TOTAL = re.compile(r"(grand )?(totals?|sum|all|overall):?")


@dataclass(frozen=True)
class File:
    """A path, or `-` for standard input, with the sheet to read if it is a workbook."""

    path: str | os.PathLike[str]
    sheet: str | None = None


def read_file(file: File, wanted: Collection[str]) -> pd.DataFrame:
    """The table in a file. Its header is the row that has the most of the `wanted` names."""
    path, names = Path(file.path).expanduser(), {fold(name) for name in wanted}
    suffix = path.suffix.lower()
    if file.sheet is not None and suffix not in _WORKBOOKS:
        raise InputError(f"--sheet is for workbooks, and {path} is not one")
    try:
        content = _read_bytes(path)
        if suffix in {".parquet", ".pq"}:
            require_extra("pyarrow", "parquet")
            frame = pd.read_parquet(io.BytesIO(content))
            frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
            return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
        frame = _read_workbook(content, file.sheet, names) if suffix in _WORKBOOKS else _read_text(content, names)
    except InputError as error:
        raise type(error)(f"{'standard input' if str(path) == '-' else path}: {error}") from None
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or str(error).strip()}") from None
    _refuse_totals(frame)
    return frame


def _read_bytes(path: Path) -> bytes:
    too_large = TooLargeError(f"the limit for a file is {MAX_BYTES >> 30} GiB: pass its counts, or a data frame")
    if str(path) == "-":
        content = sys.stdin.buffer.read(MAX_BYTES + 1)
    elif path.stat().st_size > MAX_BYTES:
        raise too_large
    else:
        content = path.read_bytes()
    if len(content) > MAX_BYTES:
        raise too_large
    return content


def decode(content: bytes) -> str:
    from chardet import detect

    if (encoding := detect(content, max_bytes=MAX_BYTES, prefer_superset=True)["encoding"]) is None:
        raise InputError("this is not text. A workbook's name must end in .xlsx, a Parquet file's in .parquet")
    return content.decode(encoding).replace("\0", "")


def _read_text(content: bytes, wanted: set[str]) -> pd.DataFrame:
    from clevercsv import Detector

    decoded = decode(content)
    # The pattern would try every character of a large file; `in` is far quicker.
    text = io.StringIO(_FENCE.sub("", decoded) if "```" in decoded else decoded, newline=None)
    if not (lines := list(islice(filter(str.strip, text), _TOP_ROWS))):
        raise InputError("it is empty")
    with warnings.catch_warnings(action="ignore"):
        dialect = Detector().detect("".join(line[:1000].strip(" \n") + "\n" for line in lines), list(",;\t| "))
    separator = (dialect and dialect.delimiter) or ","

    text.seek(0)
    top = list(islice(csv.reader(text, delimiter=separator, skipinitialspace=True), _TOP_ROWS))
    header = _find_header(top, wanted)
    # A first line of letters keeps pandas from reading a column called 1 as numbers, and so 007 as 7.
    columns = max(map(len, top))
    grid = pd.read_csv(
        io.StringIO(separator.join("x" * columns) + "\n" + text.getvalue()),
        sep=separator,
        names=range(columns),
        dtype="category",
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )[1:].reset_index(drop=True)
    width = len(top[header])
    for _, cells in grid.iloc[header + 1 :, width:].items():
        if len(extra := cells[cells.str.strip() != ""]):
            raise InputError(f"row {extra.index[0] + 1} has the value {extra.iloc[0]!r} past the {width} named columns")
    frame = _below(grid.iloc[:, :width], header)
    return frame.apply(_plain_numbers) if separator == "," and len(frame) else frame


def _plain_numbers(cells: pd.Series) -> pd.Series:
    """Between commas, 1,000 is a thousand and 1.000 is one. With any other separator, either could be either."""
    spellings = cells.cat.categories
    plain = spellings.str.replace(r"^(\d{1,3})(?:,(\d{3})|\.000)$", r"\1\2", regex=True)
    if plain.equals(spellings):
        return cells
    return cells.map(dict(zip(spellings, plain, strict=True))).astype("category")


def _read_workbook(content: bytes, sheet: str | None, wanted: set[str]) -> pd.DataFrame:
    require_extra("python_calamine", "excel")
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        chosen = [name for name in book.sheet_names if sheet is None or fold(name) == fold(sheet)]
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in chosen
        }
    except CalamineError as error:
        raise InputError(f"this is not a workbook that can be read: {error}") from None
    if not chosen:
        raise InputError(f"there is no sheet {sheet!r}: the sheets are {', '.join(map(repr, book.sheet_names))}")
    headers = {name: _find_header(rows[:_TOP_ROWS], wanted) for name, rows in sheets.items() if rows}
    if not headers:
        raise InputError("it is empty")
    scores = {name: _matches(sheets[name][header], wanted) for name, header in headers.items()}
    best, *rivals = [name for name, score in scores.items() if score == max(scores.values())]
    if rivals and scores[best]:
        raise InputError(f"the sheets {best!r} and {rivals[0]!r} both have these columns: choose one with --sheet")
    texts = [[str(parse_value(cell) if isinstance(cell, float) else cell) for cell in row] for row in sheets[best]]
    return _below(pd.DataFrame(texts, dtype="category"), headers[best])


def _matches(row: Sequence[object], wanted: set[str]) -> int:
    return len(wanted.intersection(fold(clean(str(cell))) for cell in row))


def _find_header(top: Sequence[Sequence[object]], wanted: set[str]) -> int:
    filled = [sum(bool(fold(cell)) for cell in row) for row in top]
    widest = max(filled)
    return max(range(len(top)), key=lambda i: (_matches(top[i], wanted), 2 * filled[i] > widest))


def _below(grid: pd.DataFrame, header: int) -> pd.DataFrame:
    """The rows under the header, less columns that have neither a name nor a value."""
    names = [cell.strip() for cell in grid.iloc[header]]
    frame = grid.iloc[header + 1 :].set_axis(pd.RangeIndex(header + 2, len(grid) + 1))
    used = [i for i, name in enumerate(names) if name or (frame.iloc[:, i].str.strip() != "").any()]
    return frame.iloc[:, used].set_axis([names[i] or f"column {i + 1}" for i in used], axis=1)


def _refuse_totals(frame: pd.DataFrame) -> None:
    """A last row that is a total would count every trial twice. It has such a label, or a gap and sums in all else."""
    tail = frame.tail(_TOP_ROWS)
    for number, row in zip(tail.index[::-1], tail.to_numpy()[::-1], strict=True):
        if not (filled := [place for place, cell in enumerate(row) if fold(cell)]):
            continue
        labels = [cell for cell in row if _TOTAL.fullmatch(fold(cell))]
        sums = (_is_sum(row[place], frame.loc[: number - 1].iloc[:, place]) for place in filled)
        if any(sums) if labels else 2 <= len(filled) < len(row) and all(sums):
            named = f", {labels[0]!r}," if labels else ""
            raise InputError(f"row {number}{named} is the sum of the rows above it: delete it")
        return


def _is_sum(cell: str, cells: pd.Series) -> bool:
    above = cells.map(lambda text: as_number(parse_value(text))).astype(float)
    return bool(above.max() < above.sum() == as_number(parse_value(cell)))
