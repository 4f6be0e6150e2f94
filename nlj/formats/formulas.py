"""Formulas as a user gives them: one text, a list of texts, or a file. A job on formulas imports no other format."""

import os
import re
from pathlib import Path
from typing import Any, TypeAlias

from nlj.io.files import read_plain_text

Model: TypeAlias = Any
"""Formulas, or whatever else `network` takes."""

FORMULAS, SAVED = ".nlj", ".json"

_HOME = re.compile(r"^~[\w.-]*(?=[/\\])")


def is_formulas(source: Any) -> bool:
    """A path may have a tilde too. At its start that is a home folder, and in `~ 1 + A` it is not."""
    if not isinstance(source, str) or os.path.isfile(source):
        return False
    return "~" in _HOME.sub("", source)


def is_texts(source: Any) -> bool:
    return isinstance(source, list | tuple) and all(isinstance(each, str) for each in source)


def formulas_in(source: Any) -> str | None:
    """As one text, if the source is a text of formulas, a list of them or a file of them."""
    if is_texts(source):
        return ";".join(f"{each}\n" for each in source)  # the new line ends a comment
    if is_formulas(source):
        return str(source)
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == FORMULAS:
        return read_plain_text(Path(source))
    return None
