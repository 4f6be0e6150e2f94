"""A user's names and values as messages quote them: briefly, however many or long they are."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import islice

from nlj.util.values import fold

_MOST_LISTED = 12
_MOST_CHARACTERS = 60
_MOST_COMPARED = 10_000
"""Names among which the nearest is looked for."""


def listing(items: Sequence[str]) -> str:
    """The first few, and how many more there are."""
    shown = ", ".join(items[:_MOST_LISTED])
    left_out = len(items) - _MOST_LISTED
    return f"{shown} and {left_out:,} more" if left_out > 0 else shown


def excerpt(value: object) -> str:
    """The start of a value, in quotes if it is text."""
    return repr(str(value)[:_MOST_CHARACTERS]) if isinstance(value, str) else repr(value)[:_MOST_CHARACTERS]


def suggestion(wanted: str, known: Iterable[str], noun: str) -> str:
    """The end of a message about a name that does not exist."""
    spellings = {fold(name): name for name in islice(known, _MOST_COMPARED)}
    if close := get_close_matches(fold(wanted), spellings, n=1):
        return f"did you mean {spellings[close[0]]!r}?"
    shown = ", ".join(map(excerpt, islice(spellings.values(), _MOST_LISTED)))
    more = ", …" if len(spellings) > _MOST_LISTED else ""
    return f"the {noun} are {shown}{more}"
