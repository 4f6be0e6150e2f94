"""A file of any format → a frame of its cells, whose index is the row number that a spreadsheet would show."""

import io
import logging
import os
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from nlj.io.contents import SizeLimit, as_text, is_guess, naming, open_zip, read_content
from nlj.io.grids import TOP_ROWS, as_table, find_header, read_text, refuse_format
from nlj.io.notation import Notation
from nlj.io.rows import refuse_totals
from nlj.util.errors import InputError, require_extra
from nlj.util.limits import MAX_FILE_BYTES
from nlj.util.values import as_doubles, fold, parse_value

logger = logging.getLogger(__name__)

LIMIT = SizeLimit(
    MAX_FILE_BYTES, f"the limit for a file is {MAX_FILE_BYTES >> 30} GiB, unpacked: pass its counts, or a frame"
)
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_LABELLED = {".dta": "read_dta", ".sav": "read_sav", ".zsav": "read_sav", ".por": "read_por"}
_NOT_READ = {
    "an R data file": (".rds", ".rdata", ".rda"),
    "a SAS file": (".sas7bdat", ".xpt"),
    "a MATLAB file": (".mat",),
    "an HDF5 file": (".h5", ".hdf5"),
    "a NumPy file": (".npy", ".npz"),
    "a Python pickle": (".pkl", ".pickle"),
    "a Feather file": (".feather", ".arrow"),
    "an SQLite database": (".sqlite", ".sqlite3"),
    "an E-Prime data file": (".edat", ".edat2", ".edat3", ".emrg", ".emrg2", ".emrg3"),
    "a PsychoPy data file": (".psydat",),
    "a JASP file": (".jasp",),
    "a jamovi file": (".omv",),
    "a JMP file": (".jmp",),
    "an Apple Numbers file": (".numbers",),
    "a Word document": (".doc", ".docx"),
    "a PDF document": (".pdf",),
    "a tar archive": (".tar", ".tgz"),
    "a 7-Zip archive": (".7z",),
    "a RAR archive": (".rar",),
    "a Zstandard file": (".zst",),
}


@dataclass(frozen=True)
class File:
    """A path, or `-` for standard input, with the sheet to read if it is a workbook."""

    path: str | os.PathLike[str]
    sheet: str | None = None


def read_file(file: File, wanted: Collection[str]) -> tuple[pd.DataFrame, Notation]:
    """The table in a file. Its header is the row that has the most of the `wanted` names."""
    path = Path(file.path)
    with naming(path):
        content, suffix = read_content(path, LIMIT)
        return _read_format(content, suffix, file.sheet, {fold(name) for name in wanted})


def read_plain_text(path: Path) -> str:
    with naming(path):
        content, _ = read_content(path, LIMIT)
        return as_text(content).read()


def _read_format(content: bytes, suffix: str, sheet: str | None, wanted: set[str]) -> tuple[pd.DataFrame, Notation]:
    for name, suffixes in _NOT_READ.items():
        if suffix in suffixes:
            refuse_format(name)
    if sheet is not None and suffix not in _WORKBOOKS:
        raise InputError("--sheet is for workbooks, and this is not one")
    if suffix in {".parquet", ".pq"}:
        return _read_parquet(content), Notation()
    if suffix in _LABELLED:
        return _read_labelled(content, suffix)
    if suffix in _WORKBOOKS:
        frame = _read_workbook(content, sheet, wanted)
        notation = Notation(untyped=True)
    else:
        text = as_text(content)
        frame, separator = read_text(text, wanted)
        notation = Notation(untyped=True, separator=separator, guessed_encoding=is_guess(text.encoding))
    refuse_totals(frame, wanted)
    return frame, notation


def from_arrow(source: Any) -> pd.DataFrame:
    import pyarrow

    # Beside a null, integers would otherwise become floats, which round long identifiers.
    return pyarrow.table(source).to_pandas(integer_object_nulls=True)


def _read_parquet(content: bytes) -> pd.DataFrame:
    require_extra("pyarrow", "parquet")
    from pyarrow import parquet

    file = parquet.ParquetFile(io.BytesIO(content))
    LIMIT.check(file.metadata.num_rows * file.metadata.num_columns)  # unpacked, a cell takes at least a byte
    frame = from_arrow(file.read())
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _read_labelled(content: bytes, suffix: str) -> tuple[pd.DataFrame, Notation]:
    """A Stata or SPSS file. Values that it declares missing come as NaN."""
    require_extra("pyreadstat", "readstat")
    import pyreadstat

    try:
        frame, about = getattr(pyreadstat, _LABELLED[suffix])(io.BytesIO(content))
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, IndexError) as error:
        raise InputError(f"this is not a Stata or SPSS file that can be read: {error}") from None
    for name, kind in about.readstat_variable_types.items():
        if kind == "float" and frame[name].dtype == float:  # Stata's usual type, which pyreadstat widens bit by bit
            frame[name] = as_doubles(frame[name].to_numpy("float32"))
    labels = {fold(name): own for name, own in about.variable_value_labels.items()}
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), Notation(value_labels=labels)


def _read_workbook(content: bytes, sheet: str | None, wanted: set[str]) -> pd.DataFrame:
    sheets, hidden = _read_sheets(content, sheet)
    if not sheets:
        raise InputError("it is empty")
    headers = {name: find_header(rows[:TOP_ROWS], wanted) for name, rows in sheets.items()}
    ranks = {name: (header.matches, name not in hidden) for name, header in headers.items()}
    best, *rivals = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if rivals and headers[best].matches:
        raise InputError(f"the sheets {best!r} and {rivals[0]!r} both have these columns: choose one with --sheet")
    if best in hidden and sheet is None:
        logger.warning("Reading the hidden sheet %r, since no visible one has these columns.", best)
    texts = [[str(parse_value(cell) if isinstance(cell, float) else cell) for cell in row] for row in sheets[best]]
    row = headers[best].row
    return as_table(texts[row], pd.DataFrame(texts, dtype=object).iloc[row + 1 :])


def _read_sheets(content: bytes, sheet: str | None) -> tuple[dict[str, list[list[Any]]], set[str]]:
    """The rows of each sheet that has any, or of the one that was asked for; and the names of the hidden sheets."""
    require_extra("python_calamine", "excel")
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    if zipfile.is_zipfile(io.BytesIO(content)):
        open_zip(content, LIMIT).close()  # to check its unpacked size
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in book.sheet_names
            if sheet is None or fold(name) == fold(sheet)
        }
    except CalamineError as error:
        raise InputError(f"this is not a workbook that can be read: {error}") from None
    if not sheets:
        raise InputError(f"there is no sheet {sheet!r}: the sheets are {', '.join(map(repr, book.sheet_names))}")
    hidden = {about.name for about in book.sheets_metadata if about.visible != SheetVisibleEnum.Visible}
    return {name: rows for name, rows in sheets.items() if rows}, hidden
