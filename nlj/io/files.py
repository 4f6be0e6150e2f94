"""A file of any format → a frame of its cells, whose index is the row number that a spreadsheet would show."""

import io
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from nlj.io import labelled, workbooks
from nlj.io.contents import TABLE_LIMIT, as_text, naming, read_content
from nlj.io.frames import from_arrow
from nlj.io.grids import read_text, refuse_format
from nlj.io.notation import Notation
from nlj.io.rows import refuse_totals
from nlj.util.errors import InputError
from nlj.util.values import fold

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
        content, suffix = read_content(path, TABLE_LIMIT)
        return _read_format(content, suffix, file.sheet, {fold(name) for name in wanted})


def read_plain_text(path: Path) -> str:
    with naming(path):
        content, _ = read_content(path, TABLE_LIMIT)
        return as_text(content).read()


def _read_format(content: bytes, suffix: str, sheet: str | None, wanted: set[str]) -> tuple[pd.DataFrame, Notation]:
    for name, suffixes in _NOT_READ.items():
        if suffix in suffixes:
            refuse_format(name)
    if sheet is not None and suffix not in workbooks.SUFFIXES:
        raise InputError("--sheet is for workbooks, and this is not one")
    if suffix in {".parquet", ".pq"}:
        return _read_parquet(content), Notation()
    if suffix in labelled.READERS:
        return labelled.read_labelled(content, suffix)
    if suffix in workbooks.SUFFIXES:
        frame, notation = workbooks.read_workbook(content, sheet, wanted), Notation(untyped=True)
    else:
        frame, notation = read_text(content, wanted)
    refuse_totals(frame, wanted)
    return frame, notation


def _read_parquet(content: bytes) -> pd.DataFrame:
    from pyarrow import parquet

    file = parquet.ParquetFile(io.BytesIO(content))
    TABLE_LIMIT.check(file.metadata.num_rows * file.metadata.num_columns)  # unpacked, a cell takes at least a byte
    frame = from_arrow(file.read())
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
