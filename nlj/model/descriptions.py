"""What a user gave as a model: one formula, or a network. A job on one formula imports no network code."""

import os
import re
from collections.abc import Sequence
from numbers import Number
from pathlib import Path
from typing import Any

from nlj.errors import InputError
from nlj.model.syntax import Formula, parse, split_formulas

Model = Any
"""Formulas, or whatever else `network` takes."""
FORMULAS, SAVED = ".nlj", ".json"
_HOME = re.compile(r"^~[\w.-]*(?=[/\\])")


def is_formulas(source: Any) -> bool:
    """A path may have a tilde too. At its start that is a home folder, and in `~ 1 + A` it is not."""
    if not isinstance(source, str) or os.path.isfile(source):
        return False
    return "~" in _HOME.sub("", source)


def needs_networks(models: Sequence[Model], missing: str, hidden: object = None, do: str | None = None) -> bool:
    """Whether a job is more than single formulas on complete rows."""
    return bool(hidden or do or missing == "keep") or not all(map(_is_single, models))


def _is_single(model: Model) -> bool:
    """What is neither formulas nor a file is left for the parser to refuse."""
    if not isinstance(model, str):
        return model is None or isinstance(model, Number)
    if is_formulas(model):
        return len(split_formulas(model)) < 2
    return not (os.path.isfile(os.path.expanduser(model)) or Path(model).suffix.lower() in (FORMULAS, SAVED))


def check_single(model: Model, job: str) -> None:
    """For a job that no network will do for."""
    if not _is_single(model):
        raise InputError(f"{job} takes one formula, written out, and not a network or a file")


def single_formula(model: Model) -> Formula:
    """It may have a comment, or a semicolon at its end."""
    has_layout = is_formulas(model) and not set(model).isdisjoint("#;")
    formulas = split_formulas(model) if has_layout else []
    return parse(formulas[0] if formulas else model)
