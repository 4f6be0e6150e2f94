"""Where a search's ascents start: over the whole box, near its corners, on a face, or near the best mode so far."""

import numpy as np

OFF_FACES = 0.02
"""How far inside the box a start is. On a face, one weight can hide the slopes of others."""
_KINDS = 4
_ANYWHERE, _NEAR_CORNER, _NEAR_BEST, _ON_FACE = range(_KINDS)
"""Starts take turns at these kinds. In the first round the last two are anywhere too."""
_CORNER_SHARE = 0.85
"""A start near a corner has this share of its weights at an end."""
_WEAK, _STRONG, _BAND = 0.05, 0.75, 0.2
"""The first round has a start with all its weights in a band above each of the first two."""
_USUAL_FEATURES_PER_CELL = 4


def spread_starts(rng: np.random.Generator, shape: tuple[int, int, int], features_per_cell: float) -> np.ndarray:
    """`[round, weight, start]`. Where many features are on at once they start weaker, or no cell would be in doubt."""
    rounds, size, count = shape
    kind = np.arange(count) % _KINDS
    inside = rng.random(shape)
    corners = rng.integers(2, size=shape)
    starts = np.where((kind == _NEAR_CORNER) & (rng.random(shape) < _CORNER_SHARE), corners, inside)
    starts[0, :, 1:3] = (np.resize([0, _WEAK, _STRONG], count) + _BAND * inside[0])[:, 1:3]
    weakening = max(1, features_per_cell / _USUAL_FEATURES_PER_CELL)
    starts = 1 - (1 - starts.clip(OFF_FACES, 1 - OFF_FACES)) ** (1 / weakening)
    starts[1:] = np.where((kind == _NEAR_BEST) & (corners[1:] > 0), np.nan, starts[1:])
    # The weights take turns on a face: all of them twice at 1, and then once at 0.
    later, start = np.nonzero((np.arange(rounds) > 0)[:, None] & (kind == _ON_FACE)[None] & (size > 0))
    lap, weight = np.divmod(np.arange(len(start)), size or 1)
    starts[later, weight, start] = lap % 3 < 2
    starts[..., 0] = np.nan
    return starts
