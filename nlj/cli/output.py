"""The one way that results and notes reach the terminal."""

from __future__ import annotations

import io
import json
import logging
import math
import sys
from typing import TYPE_CHECKING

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
    from rich.cells import cell_len

    columns = []
    for name, column in frame.items():
        codes, texts = _texts(column)
        texts = [*texts, printable(str(name))]
        widths = [len(text) if text.isascii() else cell_len(text) for text in texts]
        width, right = max(widths), column.dtype.kind in "iuf"
        padded = [
            (text.rjust if right else text.ljust)(width - used + len(text))
            for text, used in zip(texts, widths, strict=True)
        ]
        columns.append([padded[-1], "-" * width, *(padded[code] for code in codes)])
    sys.stdout.writelines("  ".join(line).rstrip() + "\n" for line in zip(*columns, strict=True))


def _texts(column: pd.Series) -> tuple[list[int], list[str]]:
    """Each row's place among the column's distinct values, and those values as text."""
    codes, values = column.factorize(use_na_sentinel=False)
    cells = _values(values.to_series())
    whole = all(cell.is_integer() for cell in cells if isinstance(cell, float) and math.isfinite(cell))
    return codes.tolist(), [_text(cell, whole) for cell in cells]


def _text(cell: object, whole: bool) -> str:
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, float):
        return f"{cell:z.0f}" if whole else f"{cell:.1e}" if 0 < abs(cell) < 5e-5 else f"{cell:z.4f}"
    return "" if cell is None else printable(str(cell))
