"""The one way that results and notes reach the terminal, or the file of `--out`."""

from __future__ import annotations

import inspect
import io
import logging
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nlj.cli.options import with_option
from nlj.util.display import printable, without_repeats
from nlj.util.errors import InputError, reason_for
from nlj.util.progress import hidden, spinner

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

Out = Annotated[Path | None, typer.Option(metavar="FILE", help="Write .csv, .tsv or .parquet, and print nothing.")]

_kept: ContextVar[list[pd.DataFrame] | None] = ContextVar("kept", default=None)
"""What the command would have printed, but for `--out`."""


def show_notes() -> None:
    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            with hidden():
                print(printable(record.getMessage()), file=sys.stderr)

    root = logging.getLogger("nlj")
    root.handlers, root.propagate = [Notes()], False
    root.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def writes_file() -> bool:
    return _kept.get() is not None


def show(frame: pd.DataFrame, as_json: bool = False, title: str = "") -> None:
    """Print a result, unless the command's `--out` has a file for it."""
    if (kept := _kept.get()) is not None:
        kept.append(frame)
        return
    from nlj.cli.printing import as_lines
    from nlj.io import writing

    with _printing(), nullcontext() if _goes_to_a_file() else hidden():
        if title and not as_json:
            print(title, end="\n\n")
        for place, table in enumerate([frame] if as_json else without_repeats(frame)):
            sys.stdout.write("\n" * bool(place))
            sys.stdout.writelines((writing.as_json if as_json else as_lines)(table))


@contextmanager
def _printing() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough, and Click exits quietly
        raise
    except OSError as error:
        sys.stdout = None  # or Python would try again as it exits
        raise InputError(f"cannot write to standard output: {reason_for(error)}") from None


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
