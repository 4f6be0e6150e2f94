"""A frame as aligned columns, never wrapped or cut.

Each distinct value is spelt once, and Arrow lays out the rows. The printers of pandas and Rich take twenty times as
long, and `predict` prints millions of rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from rich.cells import cell_len

from nlj.io.writing import blocks_of_rows, cells
from nlj.util.display import printable

_GAP = "  "
_DECIMALS = 4
_ROUNDS_TO_ZERO, _ROUNDING = 5e-5, 1e-9


class _Column(NamedTuple):
    texts: pa.Array
    """Its title, a rule, and then its distinct values, all of one width."""
    codes: np.ndarray
    """`[row]`: a place among the texts."""


def as_lines(frame: pd.DataFrame) -> Iterator[str]:
    columns = [_column(printable(str(name)), column) for name, column in frame.items()]
    yield _joined([column.texts[:2] for column in columns])
    for rows in blocks_of_rows(frame):
        yield _joined([column.texts.take(column.codes[rows]) for column in columns])


def _joined(columns: list[pa.Array]) -> str:
    lines = pc.utf8_rtrim(pc.binary_join_element_wise(*columns, _GAP), " ")
    return "\n".join([*lines.to_pylist(), ""])


def _column(title: str, column: pd.Series) -> _Column:
    if column.dtype == object:  # hashing would take 1 and True for one value
        column = pd.Series(list(map(_text, cells(column))))
    codes, values = pd.factorize(column, use_na_sentinel=False)
    texts = _numbers(title, pd.Series(values)) if column.dtype.kind in "iuf" else _words(title, pd.Series(values))
    return _Column(texts, (codes + 2).astype(np.min_scalar_type(len(texts))))


def _numbers(title: str, values: pd.Series) -> pa.Array:
    if values.dtype.kind == "f":
        is_whole = not (values[np.isfinite(values.to_numpy(float, na_value=np.nan))] % 1).any()
        texts = pa.array([_text(value, 0 if is_whole else _DECIMALS) for value in cells(values)], pa.string())
    else:
        texts = pa.array(values).cast(pa.string()).fill_null("")
    width = max(cell_len(title), pc.max(pc.utf8_length(texts)).as_py() or 0)
    head = pa.array([" " * (width - cell_len(title)) + title, "-" * width])
    return pa.concat_arrays([head, pc.utf8_lpad(texts, width)])


def _words(title: str, values: pd.Series) -> pa.Array:
    texts = [title, *map(_text, cells(values))]
    widths = [len(text) if text.isascii() else cell_len(text) for text in texts]
    width = max(widths)
    head, *padded = (text + " " * (width - own) for text, own in zip(texts, widths, strict=True))
    return pa.array([head, "-" * width, *padded])


def _text(cell: object, decimals: int = _DECIMALS) -> str:
    if isinstance(cell, float):
        if 1 - _ROUNDS_TO_ZERO <= cell < 1 - _ROUNDING:  # a probability near 1 is no certainty
            return f">{1 - 10**-decimals:.{decimals}f}"
        return f"{cell:.1e}" if 0 < abs(cell) < _ROUNDS_TO_ZERO else f"{cell:z.{decimals}f}"
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    return "" if cell is None else printable(str(cell))
