"""A frame → a file, or JSON."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from nlj.util.blocks import block_length, slices
from nlj.util.errors import InputError
from nlj.util.output_files import replacing
from nlj.util.progress import tracked
from nlj.util.values import FORMULA_STARTS, guarded

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_CELLS_AT_ONCE = 2**20
_NOT_PRINTABLE_ASCII = re.compile("[^\0-~]+")


def blocks_of_rows(frame: pd.DataFrame) -> Iterator[slice]:
    return tracked(slices(len(frame), block_length(frame.shape[1], _CELLS_AT_ONCE)), "Writing")


def cells(column: pd.Series) -> list[object]:
    """A column as Python's own values, with None for a missing one."""
    values = column.tolist()
    for place in np.flatnonzero(column.isna()):
        values[place] = None
    return values


def _record_type(keys: list[str]) -> Callable[..., object]:
    """A struct is three times as quick as a dict, but its keys cannot hold what JSON must escape."""
    import msgspec

    fields = {f"field_{place}": key for place, key in enumerate(keys)}
    try:
        return msgspec.defstruct("Record", list(fields), rename=fields, gc=False)
    except ValueError:
        return lambda *row: dict(zip(keys, row, strict=True))


def as_json(frame: pd.DataFrame) -> Iterator[str]:
    """An array of flat records, one a line. pandas's own keeps 15 decimal places, and so writes 1e-20 as 0."""
    import msgspec

    record = _record_type([str(name) for name in frame.columns])
    encoder = msgspec.json.Encoder(enc_hook=lambda cell: cell.item() if isinstance(cell, np.generic) else str(cell))
    yield "["
    for rows in blocks_of_rows(frame):
        columns = [cells(column) for _, column in frame.iloc[rows].items()]
        lines = encoder.encode_lines(map(record, *columns)).decode()
        # As ASCII, it suits any console, and a cell cannot drive the terminal.
        lines = lines if lines.isascii() else _NOT_PRINTABLE_ASCII.sub(lambda text: json.dumps(text[0])[1:-1], lines)
        yield (",\n" if rows.start else "") + lines[:-1].replace("\n", ",\n")
    yield "]\n"


def check_table_path(path: Path) -> None:
    """Refuse a name that `write_table` would, before there is a result to lose."""
    if path.suffix.lower() not in (*_SEPARATORS, ".parquet"):
        raise InputError(f"cannot write {path}: its name must end in .csv, .tsv or .parquet")


def write_table(frame: pd.DataFrame, path: Path) -> None:
    check_table_path(path)
    with replacing(path) as temporary:
        if separator := _SEPARATORS.get(path.suffix.lower()):
            _write_text(frame, temporary, separator)
        else:
            _converted(frame, _for_parquet).to_parquet(temporary, index=False)


def _converted(frame: pd.DataFrame, convert: Callable[[pd.Series], pd.Series]) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for place, (_, column) in enumerate(frame.items()):
        frame.isetitem(place, convert(column))
    return frame


def _for_parquet(column: pd.Series) -> pd.Series:
    """Parquet wants one type, so labels such as 1, 2 and `pilot` become text."""
    is_mixed = column.dtype == object and pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer")
    return column.astype("str") if is_mixed else column


def _for_spreadsheets(column: pd.Series) -> pd.Series:
    """Anything but numbers becomes text, in which a formula stays text."""
    if column.dtype.kind in "biuf":
        return column
    texts = column.astype("str")
    is_risky = texts.str.lstrip().str.startswith(FORMULA_STARTS).to_numpy(bool)
    if is_risky.any():
        texts[is_risky] = texts[is_risky].map(guarded)
    return texts


def _write_text(frame: pd.DataFrame, path: Path, separator: str) -> None:
    import pyarrow
    from pyarrow import csv

    if frame.shape[1] == 1:  # a gap would be a blank line
        frame = frame.astype("str").fillna("")
    columns = [pyarrow.array(_for_spreadsheets(column)) for _, column in frame.items()]
    table = pyarrow.table(columns, [str(guarded(name)) for name in frame.columns])
    csv.write_csv(table, str(path), csv.WriteOptions(delimiter=separator))
