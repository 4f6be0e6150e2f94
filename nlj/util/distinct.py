"""Finding what recurs, so that it is computed once."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

_MOST_KEYS = 2**63
_LARGEST_RADIX = 2**32
"""A field with larger values is renumbered, so that one more field always fits beside a renumbered key."""
_SLOTS_FOR_A_RECORD = 4
"""With more possible keys than this, hashing them is quicker than a table of them all."""


def distinct(fields: Iterable[np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct records among `size`, whose fields are non-negative integers.

    A record's key has its fields as digits, in a mixed radix.

    Returns each record's number, and for each number the position of one record that has it.
    """
    key, span = np.zeros(size, np.int64), 1
    if size < 2:
        return key, key
    for field in fields:
        if (radix := int(field.max()) + 1) > _LARGEST_RADIX:
            field, radix = pd.factorize(field)[0], size
        if span * radix >= _MOST_KEYS:
            key, span = pd.factorize(key)[0], size
        key *= radix
        key += field
        span *= radix
    if span > _SLOTS_FOR_A_RECORD * size:
        key, keys = pd.factorize(key)
        span = len(keys)
    examples = np.full(span, -1)
    examples[key] = np.arange(size)
    seen = examples >= 0
    return (seen.cumsum() - 1)[key], examples[seen]


def distinct_in_order(fields: Sequence[np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """`distinct`, with the records numbered in sorted order. The first field counts most."""
    numbers, examples = distinct(fields, size)
    order = np.lexsort([field[examples] for field in reversed(fields)])
    return order.argsort()[numbers], examples[order]


def distinct_flags(flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`distinct` for the rows of a Boolean matrix."""
    return distinct(np.packbits(flags, axis=1).T, len(flags))


def same_values(fields: Iterable[np.ndarray], size: int) -> list[np.ndarray]:
    """The positions of each distinct record."""
    numbers = distinct(fields, size)[0]
    return np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1]) if size else []


def same_flags(flags: np.ndarray) -> list[np.ndarray]:
    """`same_values` for the rows of a Boolean matrix."""
    return same_values(np.packbits(flags, axis=1).T, len(flags))
