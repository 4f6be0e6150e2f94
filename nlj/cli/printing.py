"""A frame as aligned columns, never wrapped or cut.

Each distinct value is spelt once, and Arrow lays out the rows. The printers of pandas and Rich take a hundred times as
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
_ROUNDS_TO_ZERO = 5e-5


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
    is_numeric = column.dtype.kind in "iuf"
    is_whole = is_numeric and not (values[np.isfinite(values.to_numpy(float, na_value=np.nan))] % 1).any()
    texts = [title, "", *(_text(value, 0 if is_whole else _DECIMALS) for value in cells(pd.Series(values)))]
    widths = [len(text) if text.isascii() else cell_len(text) for text in texts]
    width, pad = max(widths), str.rjust if is_numeric else str.ljust
    padded = [pad(text, width - own + len(text)) for text, own in zip(texts, widths, strict=True)]
    padded[1] = "-" * width
    return _Column(pa.array(padded), (codes + 2).astype(np.min_scalar_type(len(texts))))


def _text(cell: object, decimals: int = _DECIMALS) -> str:
    if isinstance(cell, float):
        return f"{cell:.1e}" if 0 < abs(cell) < _ROUNDS_TO_ZERO else f"{cell:z.{decimals}f}"
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    return "" if cell is None else printable(str(cell))
