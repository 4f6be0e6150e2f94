"""What one cell of a table means, however it was typed."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

Value = bool | int | float | str

_WORDS = {"yes": True, "no": False, "true": True, "false": False}
_LETTERS = ({"y": True, "n": False}, {"t": True, "f": False})
_NOT_AVAILABLE = {"na", "n/a", "#n/a", "<na>", "nan", "null", "#div/0!", "#value!", "#ref!", "#num!", "#name?"}
_NUMBER = re.compile(r"[+-]?(\d{1,300}([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,3})?")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([ '’\u00a0\u202f])\d{3}(?:\1\d{3}){0,5}|([.,])\d{3}(?:\2\d{3}){1,5})")
_FORMULA_STARTS = ("=", "+", "-", "@")
_SIGNS = str.maketrans("\u2212\uff0d\uff0e", "--.")
_PADDED = re.compile(r"0\d+")


def clean(text: str) -> str:
    text = unicodedata.normalize("NFC", text).strip()
    return text[1:] if text.startswith("'") and text[1:].startswith(_FORMULA_STARTS) else text


def guarded(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which keeps it text. `clean` removes that."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell)
    return f"'{str(cell).lstrip()}" if risky else cell


def plain_form(text: object) -> str:
    """Without what typing adds by accident: spaces, full-width letters, a full stop after a word."""
    text = unicodedata.normalize("NFKC", str(text)).strip()
    return text[:-1] if text.endswith(".") and text[-2:-1].isalpha() else text


def fold(text: object) -> str:
    """The form in which names and levels are compared."""
    return plain_form(text).casefold()


def parse_value(cell: object) -> Value:
    """A number if the cell spells one, with either decimal mark; else its text. 007 is a label, and stays text."""
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    text = clean(str(cell))
    if _GROUPED.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    if not _NUMBER.fullmatch(text.translate(_SIGNS)) or _PADDED.fullmatch(text):
        return text
    text = text.translate(_SIGNS)
    if text.lstrip("+-").isdecimal():
        return int(text)
    number = float(text.replace(",", "."))
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def as_number(value: Value) -> float:
    """The value as a number, or NaN."""
    return np.nan if isinstance(value, str) and not _PADDED.fullmatch(value) else float(value)


def as_truth(value: Value) -> bool | None:
    """What 0/1, yes/no or true/false says; None for anything else."""
    return _WORDS.get(fold(value), {0.0: False, 1.0: True}.get(as_number(value)))


def as_truths(values: Sequence[Value]) -> list[bool | None]:
    """`as_truth` of a column's values. y/n and t/f count too where they make the column binary: elsewhere, levels."""
    truths = [as_truth(value) for value in values]
    others = {fold(value) for value, truth in zip(values, truths, strict=True) if truth is None}
    for letters in _LETTERS:
        if others <= letters.keys():
            return [letters.get(fold(value), truth) for value, truth in zip(values, truths, strict=True)]
    return truths


def find_missing(values: Sequence[Value]) -> list[bool]:
    """Which of a column's values are missing: the empty one, and NA among numbers or truth values."""
    marked = [isinstance(value, str) and (not value or value.casefold() in _NOT_AVAILABLE) for value in values]
    if not any(marked):
        return marked
    others = [value for value, mark in zip(values, marked, strict=True) if not mark]
    if None in as_truths(others) and any(np.isnan(as_number(value)) for value in others):
        return [value == "" for value in values]
    return marked
