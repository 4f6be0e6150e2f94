"""The one way that nlj writes a file."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nlj.errors import InputError

TEMPORARY = ".nlj-"
"""How the name of a folder starts, while a file is being written in it."""


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path that takes the place of `path` once it is written, so that no reader meets half a file."""
    target = Path(path).expanduser().resolve()
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write {path}: it is not a file")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=TEMPORARY) as folder:
            yield Path(folder) / target.name
            (Path(folder) / target.name).replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
