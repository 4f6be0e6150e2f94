"""Numbers that carry a sign or a unit, as in `15.2%`, `$1,520.00` and `36 months`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_MINUS = "-\u2212"
# Any one character outside ASCII may be a currency's, since a file that is not UTF-8 can turn £ into another letter.
_QUANTITY = re.compile(
    rf"""(?P<minus> [{_MINUS}] | \+ )?
        (?P<prefix> [A-Z]{{0,2}}\$ | [^\0-\x7f{_MINUS}\d] | (?: USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|kr\.? ) )? \s*
        (?P<number> [{_MINUS}]? [.,]? \d (?: [\d.,'’\s]* \d )? (?: [eE][-+]?\d+ )? ) \s*
        (?P<suffix> (?: [%$°/] | [^\W\d_] | [^\0-\x7f\d] ) (?: [^\d<>=+-] | (?<=[^\W\d_])[23]\b ){{0,20}} )?""",
    re.VERBOSE,
)
_WITH_DECIMAL_POINTS = ("$", "£", "¥")
"""Those who write one of these before a number use a comma for thousands."""


class Quantity(NamedTuple):
    number: str
    """As it is written."""
    unit: str
    """In the form in which units are compared; empty if there is none."""

    @property
    def has_decimal_point(self) -> bool:
        return self.unit.startswith(_WITH_DECIMAL_POINTS)


def as_quantity(text: str) -> Quantity | None:
    """A text's number and unit, if that is all it has.

    >>> as_quantity("-$1,520.00"), as_quantity("($5)"), as_quantity("1 Month"), as_quantity("room 12")
    (Quantity(number='-1,520.00', unit='$'), Quantity(number='-5', unit='$'), Quantity(number='1', unit='month'), None)
    """
    is_debit = text.startswith("(") and text.endswith(")")
    if not (found := _QUANTITY.fullmatch(text[1:-1] if is_debit else text)) or (is_debit and not found["prefix"]):
        return None
    minus = "-" if is_debit else found["minus"] or ""
    return Quantity(minus + found["number"], (found["prefix"] or "") + _singular(found["suffix"] or ""))


def have_one_unit(texts: Iterable[str]) -> bool:
    """Whether these are all numbers in the same unit, or all in none."""
    units = {each and each.unit for each in map(as_quantity, texts)}
    return len(units) == 1 and None not in units


def _singular(unit: str) -> str:
    """`Months` is `month`. A symbol keeps its case and its s, since `ms` is not `m`, nor `Mg` `mg`."""
    return re.sub(r"[^\W\d_]{3,}", lambda word: word[0].lower().removesuffix("s"), unit).removesuffix(".")
