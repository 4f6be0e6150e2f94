"""The one way that results and notes reach the terminal, or the file of `--out`."""

from __future__ import annotations

import inspect
import io
import json
import logging
import math
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import wraps
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.cells import cell_len

from nlj.cli.options import with_option
from nlj.util.display import without_repeats
from nlj.util.errors import InputError
from nlj.util.progress import hidden, spinner

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

Out = Annotated[Path | None, typer.Option(metavar="FILE", help="Write .csv, .tsv or .parquet, and print nothing.")]

_GAP = "  "
_DECIMALS = 4
_ROUNDS_TO_ZERO = 5e-5
_kept: ContextVar[list[pd.DataFrame] | None] = ContextVar("kept", default=None)
"""Under `--out`, what the command would have printed."""


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that a cell cannot drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def show_notes() -> None:
    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            # Not a `StreamHandler`: while a bar is shown, `sys.stderr` is one that writes above it.
            print(printable(record.getMessage()), file=sys.stderr)

    root = logging.getLogger("nlj")
    root.handlers, root.propagate = [Notes()], False
    root.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def show(frame: pd.DataFrame, as_json: bool = False, title: str = "") -> None:
    """Print a result, unless the command's `--out` has a file for it."""
    if (kept := _kept.get()) is not None:
        kept.append(frame)
        return
    with nullcontext() if _goes_to_a_file() else hidden():
        if title and not as_json:
            print(title, end="\n\n")
        for place, table in enumerate([frame] if as_json else without_repeats(frame)):
            sys.stdout.write("\n" * bool(place))
            sys.stdout.writelines((_json if as_json else _table)(table))


def _goes_to_a_file() -> bool:
    """Rather than to the terminal, or to a pipe that may end there."""
    try:
        return stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    except OSError:
        return False


@contextmanager
def showing(frame: pd.DataFrame, as_json: bool) -> Iterator[None]:
    """Show a result after writing its files: a closed pipe then loses no file, and a bad path loses no result."""
    try:
        yield
    finally:
        show(frame, as_json)


def joined(groups: pd.Index, frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """A frame for each group as one, in which the groups' labels come first."""
    import pandas as pd

    from nlj.io.table import with_results

    pairs = zip(groups.to_frame().to_dict("records"), frames, strict=True)
    return pd.concat([with_results(labels.items(), dict(own.items())) for labels, own in pairs], ignore_index=True)


def with_spinner(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with a sign of life wherever it has no progress bar of its own."""

    @wraps(command)
    def run(**options: Any) -> None:
        if "-" in options.values() and sys.stdin.isatty():  # the data are being typed
            command(**options)
            return
        with spinner("Working"):
            command(**options)

    return run


def with_out(command: Callable[..., None]) -> Callable[..., None]:
    """The command with one more option, `--out`, if it has `--json` and no `--out` of its own.

    The file holds the records of `--json`, which are always one frame.
    """
    own = inspect.signature(command, eval_str=True).parameters
    if "out" in own or "as_json" not in own:
        return command

    @wraps(command)
    def run(out: Path | None = None, **options: Any) -> None:
        if out is None:
            command(**options)
            return
        from nlj.io.writing import check_table_path

        check_table_path(out)
        kept: list[pd.DataFrame] = []
        token = _kept.set(kept)
        try:
            command(**options | {"as_json": True})
        finally:
            _kept.reset(token)
            for frame in kept:
                _write(frame, out, options["as_json"])

    return with_option(run, command, "out", Out)


def _write(frame: pd.DataFrame, path: Path, as_json: bool) -> None:
    from nlj.io.writing import write_table

    try:
        write_table(frame, path)
    except InputError:
        show(frame, as_json)  # it may have taken long to find
        raise
    logger.info("Wrote %s", path)


def _json(frame: pd.DataFrame) -> Iterator[str]:
    """An array of flat records. Not `to_json`, which keeps 15 decimal places and so writes 1e-20 as 0."""
    from nlj.io.writing import rows_as_text

    between = ",\n"
    keys = [f"{', ' if place else between + '{'}{json.dumps(str(name))}: " for place, name in enumerate(frame.columns)]
    yield "["
    for block, text in enumerate(rows_as_text(frame, [_json_values] * len(keys), [*keys, "}"])):
        yield text if block else text.removeprefix(between)
    yield "]\n"


def _json_values(values: pd.Series) -> list[str]:
    from nlj.io.writing import cells

    found = [None if isinstance(cell, float) and math.isinf(cell) else cell for cell in cells(values)]
    if values.dtype.kind in "iuf":
        return ["null" if cell is None else repr(cell) for cell in found]
    return list(map(json.JSONEncoder(default=str).encode, found))


def _table(frame: pd.DataFrame) -> Iterator[str]:
    """Aligned columns, never wrapped or cut. Rich's tables do both, and take a millisecond a row."""
    from nlj.io.writing import rows_as_text

    layouts = [_Layout(printable(str(name)), column) for name, column in frame.items()]
    yield _GAP.join(layout.pad(layout.title) for layout in layouts).rstrip() + "\n"
    yield _GAP.join("-" * layout.width for layout in layouts) + "\n"
    marks = ["", *[_GAP] * (len(layouts) - 1), "\n"]
    ends_flush = bool(layouts) and layouts[-1].numeric and not frame.iloc[:, -1].hasnans
    for text in rows_as_text(frame, [layout.padded for layout in layouts], marks):
        yield text if ends_flush else "\n".join(map(str.rstrip, text.split("\n")))


class _Layout:
    """How one column is printed."""

    def __init__(self, title: str, column: pd.Series) -> None:
        self.title = title
        self.numeric = column.dtype.kind in "iuf"
        self.whole = column.dtype.kind in "iu"
        if self.whole:
            widest = column.iloc[[column.argmin(), column.argmax()]] if column.notna().any() else column[:0]
        elif self.numeric:
            self.whole, widest = _widest_floats(column)
        else:
            widest = column if column.dtype == object else column.drop_duplicates()
        self.width = max(map(_width, [title, *self._texts(widest)]))

    def pad(self, text: str) -> str:
        return (text.rjust if self.numeric else text.ljust)(self.width - _width(text) + len(text))

    def padded(self, values: pd.Series) -> list[str]:
        if self.numeric:
            return self._numbers(values, self.width)
        return [text.ljust(self.width) if text.isascii() else self.pad(text) for text in self._texts(values)]

    def _texts(self, values: pd.Series) -> list[str]:
        from nlj.io.writing import cells

        if self.numeric:
            return self._numbers(values, 0)
        return [printable(cell) if isinstance(cell, str) else _text(cell) for cell in cells(values)]

    def _numbers(self, values: pd.Series, width: int) -> list[str]:
        """All in the usual form at once, and then the few that have another."""
        import numpy as np

        form = f"{width}d" if values.dtype.kind in "iu" else f"z{width}.{0 if self.whole else _DECIMALS}f"
        numbers = values.fillna(0).tolist()
        texts = list(map(format, numbers, repeat(form)))
        sizes = np.abs(values.to_numpy(float, na_value=math.nan))
        for place in np.flatnonzero(~(sizes >= _ROUNDS_TO_ZERO) & (sizes != 0)).tolist():
            texts[place] = (_text(numbers[place]) if numbers[place] else "").rjust(width)
        return texts


def _widest_floats(column: pd.Series) -> tuple[bool, pd.Series]:
    """Whether all are whole, and a few among which is the widest: of each sign, the largest and the smallest."""
    import numpy as np
    import pandas as pd

    values = column.to_numpy(float, na_value=math.nan)
    finite = values[np.isfinite(values)]
    kinds = finite[finite < 0], finite[finite == 0], finite[finite > 0], values[np.isinf(values)]
    ends = [end for kind in kinds if len(kind) for end in (kind.min(), kind.max())]
    return bool((finite == np.rint(finite)).all()), pd.Series(ends, dtype=float)


def _width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.1e}" if 0 < abs(cell) < _ROUNDS_TO_ZERO else f"{cell:z.{_DECIMALS}f}"
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    return "" if cell is None else printable(str(cell))
