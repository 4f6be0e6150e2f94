"""Cutting a job into blocks that fit in memory, or in a core's cache."""

import math

import numpy as np


def block_entries() -> int:
    """How many numbers to work on at once: what a CPU keeps in cache, or enough to fill an accelerator."""
    from nlj.util import devices  # it imports JAX, which a job with a `room` of its own may not need

    return 2**20 if devices.on_cpu() else 2**26


def block_length(entries_each: float, room: int | None = None, least: int = 1) -> int:
    """How many items fit in one block, if each takes so many numbers. The `room` is `block_entries()` unless given."""
    return max(least, int((room or block_entries()) // (entries_each or 1)))


def even_length(size: int, longest: int) -> int:
    """The length that deals `size` items out evenly among as few blocks as will hold them."""
    return math.ceil(size / math.ceil(size / longest)) if size else longest


def slices(size: int, length: int) -> list[slice]:
    """`range(size)`, in runs of this length. The last may be shorter."""
    return [slice(start, min(start + length, size)) for start in range(0, size, length)]


def places(size: int, length: int) -> list[np.ndarray]:
    """As `slices`, with each run as an array of its numbers."""
    return [np.arange(run.start, run.stop) for run in slices(size, length)]


def padded_places(size: int, length: int) -> list[np.ndarray]:
    """As `places`, with the last item repeated to fill the last run, so that one compiled shape serves all."""
    return [np.arange(run.start, run.start + length).clip(max=size - 1) for run in slices(size, length)]


def split(array: np.ndarray, length: int, axis: int = 0) -> list[np.ndarray]:
    """Views of `array`, of this length along an axis. An empty array gives one, so that results can be joined."""
    return np.split(array, range(length, array.shape[axis], length), axis)


def bucket(size: int, per_octave: int = 1) -> int:
    """`size` rounded up to one of `per_octave` values between successive powers of two, so that shapes recur."""
    step = max(1, (1 << (size - 1).bit_length()) // (2 * per_octave))
    return -(-size // step) * step
