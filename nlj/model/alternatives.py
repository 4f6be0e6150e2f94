"""What the data left open. A fitted model may have **alternatives**: other weights that fit as well as its own.

An answer on which they disagree is NaN.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from nlj.util.backend import namespace

_AGREEMENT = 1e-4
"""Probabilities this close are one prediction: a fit ends only so near to a ridge."""
_MOST_COMBINED = 32

Frozen: TypeAlias = tuple[tuple[float, ...], ...] | None
"""Alternatives as the static part of a pytree, which must have a hash."""


def frozen(alternatives: np.ndarray | None) -> Frozen:
    return None if alternatives is None else tuple(map(tuple, alternatives.tolist()))


def thawed(alternatives: Frozen) -> np.ndarray | None:
    return None if alternatives is None else np.array(alternatives)


def disagree(each: Any) -> Any:
    """Where these arrays of probabilities differ."""
    xp = namespace(*each)
    return xp.ptp(xp.stack(list(each)), axis=0) > _AGREEMENT


def combined(weights: np.ndarray, parts: Sequence[tuple[Any, np.ndarray]]) -> np.ndarray | None:
    """`[alternative, weight]` of a whole model, from the places and the alternatives of its independent parts.

    Each part starts one further on in its own, so that they do not move in step.
    """
    if not parts:
        return None
    longest = max(len(alternatives) for _, alternatives in parts)
    size = max(longest, min(longest + len(parts) - 1, _MOST_COMBINED))
    found = np.tile(weights, (size, 1))
    for shift, (places, alternatives) in enumerate(parts):
        found[:, places] = alternatives[(np.arange(size) + shift) % len(alternatives)]
    return np.unique(found, axis=0)
