"""The one way that nlj writes a file."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nlj.util.errors import InputError, input_error

TEMPORARY = ".nlj-"
"""How the name of a folder starts, while a file is being written in it."""


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path that takes the place of `path` once it is written, so that no reader meets half a file."""
    target = Path(os.path.expanduser(path)).resolve()
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write {path}: it is not a file")
        # Not `tempfile`'s folder: on Windows that is its owner's alone, and so is a file that is moved out of it.
        folder = target.with_name(TEMPORARY + secrets.token_hex(6))
        folder.mkdir(parents=True)
        try:
            yield folder / target.name
            (folder / target.name).replace(target)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise input_error(f"cannot write {path}", error) from None
