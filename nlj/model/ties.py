"""Which weight each feature has: its own, one that it shares, or a fixed one. Circuits and networks are alike here."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from nlj.util.backend import Number, namespace

Tie: TypeAlias = float | str | None
"""A feature's fixed weight, the name of a weight that it shares, or None for a weight of its own."""
FIXED = -1
"""A fixed weight has this in place of a free weight's number."""


def free_weights(ties: Sequence[Tie], labels: Sequence[str]) -> list[str]:
    """Their names, in order of appearance. A feature's own weight has that feature's label."""
    names = (tie or label for tie, label in zip(ties, labels, strict=True) if not isinstance(tie, float))
    return list(dict.fromkeys(names))


def weight_places(ties: Sequence[Tie], labels: Sequence[str]) -> np.ndarray:
    """`[feature]`: its place among the `free_weights`, or `FIXED`."""
    places = {name: place for place, name in enumerate(free_weights(ties, labels))}
    pairs = zip(ties, labels, strict=True)
    return np.array([FIXED if isinstance(tie, float) else places[tie or label] for tie, label in pairs], np.int32)


def fixed_weights(ties: Sequence[Tie]) -> np.ndarray:
    """`[feature]`: its weight, or NaN if that is free."""
    return np.array([tie if isinstance(tie, float) else np.nan for tie in ties])


def ties_at(ties: Sequence[Tie], weights: Sequence[float]) -> list[Tie]:
    """The same ties, with each fixed weight at the value that it has now."""
    return [weight if isinstance(tie, float) else tie for tie, weight in zip(ties, weights, strict=True)]


def spread(weights: Number, places: np.ndarray, fixed: np.ndarray) -> Number:
    """`[…, feature]`, from the free `weights[…, weight]`, their `weight_places` and the `fixed_weights`."""
    xp = namespace(weights)
    batch = weights.shape[:-1]
    padded = xp.concatenate([weights, xp.zeros((*batch, 1), weights.dtype)], axis=-1)  # `FIXED` picks the zero
    constants = np.where(places == FIXED, fixed, 0).astype(weights.dtype)
    return padded[..., places] + constants.reshape((1,) * len(batch) + constants.shape)
