"""Long sums over graphs: their limit and their blocks."""

from collections.abc import Iterator

import numpy as np

from nlj.util.blocks import block_length, places
from nlj.util.errors import TooLargeError
from nlj.util.limits import MAX_GRAPH_WORK
from nlj.util.progress import tracked

_HOST_ENTRIES = 2**20
"""A block has so many numbers. NumPy takes these sums, whatever the device."""


def check_work(work: float, what: str) -> None:
    if work > MAX_GRAPH_WORK:
        raise TooLargeError(
            f"{what} needs {work:.1e} terms, and the limit is {MAX_GRAPH_WORK:.1e}: take fewer nodes, parents or data "
            "sets, or give the shared weights' values"
        )


def in_blocks(size: int, entries_each: float, description: str) -> Iterator[np.ndarray]:
    """`range(size)`, in runs that take little memory, under a bar."""
    return tracked(places(size, block_length(entries_each, _HOST_ENTRIES)), description)
