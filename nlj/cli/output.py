"""The one way that results and notes reach the terminal."""

from __future__ import annotations

import io
import json
import logging
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.cells import cell_len

if TYPE_CHECKING:
    import pandas as pd

_ROWS_AT_ONCE = 2**14


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that a cell cannot drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def show_notes() -> None:
    class Plain(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return printable(record.getMessage())

    handler = logging.StreamHandler()
    handler.setFormatter(Plain())
    logger = logging.getLogger("nlj")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def show(frame: pd.DataFrame, as_json: bool = False) -> None:
    (_show_json if as_json else _show_table)(frame)


@contextmanager
def showing(frame: pd.DataFrame, as_json: bool) -> Iterator[None]:
    """Show a result after writing its files: a closed pipe then loses no file, and a bad path loses no result."""
    try:
        yield
    finally:
        show(frame, as_json)


def _values(column: pd.Series) -> list[object]:
    return column.astype(object).where(column.notna(), None).tolist()


def _show_json(frame: pd.DataFrame) -> None:
    """An array of flat records. Not `to_json`, which keeps 15 decimal places and so writes 1e-20 as 0."""
    print("[", end="")
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        block = frame.iloc[start : start + _ROWS_AT_ONCE].replace([math.inf, -math.inf], math.nan)
        rows = zip(*(_values(column) for _, column in block.items()), strict=True)
        names = block.columns.tolist()
        records = json.dumps([dict(zip(names, row, strict=True)) for row in rows], default=str)
        print(",\n" if start else "", records[1:-1], sep="", end="")
    print("]")


def _show_table(frame: pd.DataFrame) -> None:
    """Aligned columns, never wrapped or cut. Rich's tables do both, and take a millisecond a row."""
    layouts = [_Layout(printable(str(name)), column) for name, column in frame.items()]
    _print_columns([[layout.pad(layout.title), "-" * layout.width] for layout in layouts])
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        block = frame.iloc[start : start + _ROWS_AT_ONCE]
        _print_columns([layout.cells(column) for layout, (_, column) in zip(layouts, block.items(), strict=True)])


def _print_columns(columns: list[list[str]]) -> None:
    sys.stdout.writelines("  ".join(line).rstrip() + "\n" for line in zip(*columns, strict=True))


class _Layout:
    """How one column is printed."""

    def __init__(self, title: str, column: pd.Series) -> None:
        self.title, self.numeric = title, column.dtype.kind in "iuf"
        self.whole, widest = False, column.drop_duplicates()
        if self.numeric:
            finite = widest[widest.abs() < math.inf].sort_values()
            self.whole = bool((finite % 1 == 0).all())
            ends = [*finite[:1], *finite[-1:], *finite[finite < 0][-1:], *finite[finite > 0][:1]]
            widest = widest[widest.isin([*ends, math.inf, -math.inf])]
        self.width = max(map(_width, [title, *(_text(cell, self.whole) for cell in _values(widest))]))

    def pad(self, text: str) -> str:
        return (text.rjust if self.numeric else text.ljust)(self.width - _width(text) + len(text))

    def cells(self, column: pd.Series) -> list[str]:
        codes, values = column.factorize(use_na_sentinel=False)
        texts = [self.pad(_text(cell, self.whole)) for cell in _values(values.to_series())]
        return [texts[code] for code in codes.tolist()]


def _width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _text(cell: object, whole: bool) -> str:
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, float):
        return f"{cell:z.0f}" if whole else f"{cell:.1e}" if 0 < abs(cell) < 5e-5 else f"{cell:z.4f}"
    return "" if cell is None else printable(str(cell))
