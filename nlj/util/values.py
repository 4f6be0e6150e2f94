"""What one cell of a table means, however it was typed."""

import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from nlj.util.units import have_one_unit

Value = bool | int | float | str

MAX_EXACT_FLOAT = 2**53
"""Floats hold every whole number under this."""
_SINGLE_DIGITS = range(6, 10)
"""Single precision holds any number of the fewest of these digits, and the most tell any two of its own apart."""
_MOST_DECIMALS = 22
"""A float holds the powers of ten up to this one exactly."""

_WORDS = {"yes": True, "no": False, "true": True, "false": False}
_PAIRS = [
    dict(zip(pair.split("/"), (True, False), strict=True))
    for pair in (
        *("y/n", "t/f", "present/absent", "positive/negative", "pos/neg"),
        # TRUE and FALSE, as Excel writes them in other languages
        *("wahr/falsch", "vrai/faux", "verdadero/falso", "verdadeiro/falso", "vero/falso", "waar/onwaar"),
        *("sant/falskt", "sand/falsk", "sann/usann", "tosi/epätosi", "prawda/fałsz", "pravda/nepravda", "истина/ложь"),
    )
]
_GAP = re.compile(
    r"""n/?a | n\.a | <na> | nan | null | undefined
      | \*  # in the case files of Netica and Hugin
      | \#(n/a | nv | n/d | n/b | i/t | н/д)  # a spreadsheet's #N/A, in several languages
      | \#[¡¿]?[^\W\d_][\w/]*[!?]  # its other errors: #DIV/0!, #NULL!, #WERT!, #¿NOMBRE?
    """,
    re.VERBOSE,
)
_GAP_AMONG_NUMBERS = re.compile(r"\?|\.[a-z]?|missing")
"""SAS and Stata write a full stop, or .a to .z."""
_GAPS_AMONG_TRUTHS = {"None", "-", "--", "–", "—"}
"""Beside other numbers, these may mean zero."""
_NUMBER = re.compile(r"[+-]?(\d{1,300}([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,3})?")
_GROUPED = re.compile(
    r"""(?P<whole> [+-]? [1-9]\d{0,2} (?P<mark> [ '’\u00a0\u202f.,] ) \d{3} (?P<more> (?: (?P=mark) \d{3} ){0,5} ) )
        (?: (?!(?P=mark)) [.,] (?P<decimals> \d{1,20} ) )?""",
    re.VERBOSE,
)
"""A number whose whole part is in groups of three digits."""
FORMULA_STARTS = ("=", "+", "-", "@")
_SIGNS = str.maketrans("\u2212\uff0d\uff0e", "--.")
_PADDED = re.compile(r"0\d+")
_INVISIBLE = " \0\x1a\ufeff"
"""The padding of fixed-width exports, DOS's end of file, and the byte-order mark of a file that was appended."""
# These look at a whole column, a cell a line.
_UNCLEAN_START = re.compile(r"\n[\0-\t\v- ']")
_UNCLEAN_END = re.compile(r"\n[\0-\t\v- ]")
PLAIN_NUMBER = r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:e-[0-9]{1,2})?"
"""A number as a program writes it, for which `parse_value` is `float`."""


def _stripped(text: str) -> str:
    return text.strip(_INVISIBLE).strip()


def clean(text: str) -> str:
    """Without spaces around it or the apostrophe of `guarded`, and with each accent part of its letter."""
    text = _stripped(unicodedata.normalize("NFC", text))
    return text[1:] if text.startswith("'") and text[1:].startswith(FORMULA_STARTS) else text


def clean_all(texts: list[str]) -> list[str]:
    """`clean` of each, at little cost where none needs it."""
    lines = "\n".join(["", *texts, ""])
    is_clean = lines.isascii() and not _UNCLEAN_START.search(lines) and not _UNCLEAN_END.search(lines[::-1])
    return texts if is_clean and lines.count("\n") == len(texts) + 1 else list(map(clean, texts))


def guarded(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which keeps it text. `clean` removes that."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS) and not _NUMBER.fullmatch(cell)
    return f"'{str(cell).lstrip()}" if risky else cell


def plain_form(text: object) -> str:
    """The text without what typing adds by accident: spaces, full-width letters, a full stop after a word."""
    text = _stripped(unicodedata.normalize("NFKC", str(text)))
    return text[:-1] if text.endswith(".") and text[-2:-1].isalpha() else text


def fold(text: object) -> str:
    """The form in which names and levels are compared."""
    return plain_form(text).casefold()


def parse_value(cell: object) -> Value:
    """A number if the cell spells one, with either decimal mark; else its text. 007 is a label, and stays text."""
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    text = clean(str(cell))
    digits = text.translate(_SIGNS)
    # One point or comma alone could be a decimal mark.
    if (found := _GROUPED.fullmatch(digits)) and (found["mark"] not in ".," or found["more"] or found["decimals"]):
        digits = found["whole"].replace(found["mark"], "") + (f".{found['decimals']}" if found["decimals"] else "")
    if not _NUMBER.fullmatch(digits) or _PADDED.fullmatch(text):
        return text
    if digits.lstrip("+-").isdecimal():
        return int(digits)
    number = float(digits.replace(",", "."))
    return int(number) if number.is_integer() and abs(number) < MAX_EXACT_FLOAT else number


def thousands_mark(text: str) -> str | None:
    """What lies between the groups of three digits, if this is such a number: the comma of 1,520 and of 1,520.25."""
    found = _GROUPED.fullmatch(text.strip().translate(_SIGNS))
    return found and found["mark"]


def level_key(cell: object) -> str:
    """The form in which a cell is compared with a level or a mark that the user named: `2.0` is `2`."""
    return _key_of_text(cell) if isinstance(cell, str) else fold(parse_value(cell))


@lru_cache(maxsize=2**13)  # every table that a network reads has its states' names again
def _key_of_text(text: str) -> str:
    return fold(parse_value(text))


def as_number(value: Value) -> float:
    """The value as a number, or NaN."""
    return np.nan if isinstance(value, str) and not _PADDED.fullmatch(value) else float(value)


def is_number(value: Value) -> bool:
    return not math.isnan(as_number(value))


def as_doubles(numbers: np.ndarray) -> np.ndarray:
    """The numbers in double precision, as they print: a single's 0.1 as 0.10000000149 would meet the threshold >0.1."""
    doubles = numbers.astype(float, copy=False)
    if numbers.dtype.kind != "f" or numbers.dtype.itemsize >= doubles.dtype.itemsize:
        return doubles
    left = np.flatnonzero(np.isfinite(doubles) & (doubles != 0))
    # Printing takes the fewest digits that read back. Rounding does the same, at a tenth of the cost.
    for digits in _SINGLE_DIGITS if numbers.dtype == np.float32 else ():
        decimals = digits - 1 - np.floor(np.log10(np.abs(doubles[left])))
        scale = 10 ** decimals.clip(0, _MOST_DECIMALS)
        rounded = np.rint(doubles[left] * scale) / scale
        with np.errstate(over="ignore"):
            reads_back = (
                (rounded.astype(numbers.dtype) == numbers[left]) & (decimals >= 0) & (decimals <= _MOST_DECIMALS)
            )
        is_huge = decimals < 0
        doubles[left[reads_back]] = rounded[reads_back]
        doubles[left[is_huge]] = numbers[left[is_huge]].astype(str).astype(float)
        left = left[~reads_back & ~is_huge]
    doubles[left] = numbers[left].astype(str).astype(float)
    return doubles


def as_truth(value: Value) -> bool | None:
    """What 0/1, yes/no or true/false says; None for anything else."""
    return _WORDS.get(fold(value), {0.0: False, 1.0: True}.get(as_number(value)))


def as_truths(values: Sequence[Value]) -> list[bool | None]:
    """`as_truth` of a column's values. y/n and its like count too where they make the column binary."""
    truths = [as_truth(value) for value in values]
    others = {fold(value) for value, truth in zip(values, truths, strict=True) if truth is None}
    for pair in _PAIRS:
        if others <= pair.keys():
            return [pair.get(fold(value), truth) for value, truth in zip(values, truths, strict=True)]
    return truths


def find_missing(values: Sequence[Value], na: Collection[str] | None = None, named: Collection[str] = ()) -> list[bool]:
    """Which of a column's distinct values are missing.

    Args:
        na: the marks of a gap, if not the usual ones. An empty cell is always a gap.
        named: levels that the job names, which are no gaps. Both are given as `level_key` has them.
    """
    if na is not None:
        return [value == "" or (fold(value) in na and fold(value) not in named) for value in values]
    words = {value: fold(value) for value in values if isinstance(value, str)}
    marks = {word for word, key in words.items() if key not in named}
    gaps = {word for word in marks if not word or _GAP.fullmatch(words[word])}
    among_numbers = {word for word in marks if _GAP_AMONG_NUMBERS.fullmatch(words[word])}
    among_truths = marks & _GAPS_AMONG_TRUTHS
    if among_numbers or among_truths:
        possible = gaps | among_numbers | among_truths
        others = [value for value in values if value not in possible]
        truths = set(as_truths(others))
        if None not in truths or all(map(is_number, others)) or have_one_unit(str(x) for x in others if x != 0):
            gaps |= among_numbers
        if truths == {False, True}:
            gaps |= among_truths
    return [value in gaps for value in values]
