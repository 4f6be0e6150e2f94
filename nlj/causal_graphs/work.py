"""Long sums: their limit, their blocks and their progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from nlj.util.errors import TooLargeError
from nlj.util.limits import MAX_GRAPH_WORK
from nlj.util.progress import progress_bar

_BLOCK = 2**20

Advance: TypeAlias = Callable[[float], None]
"""Is told the share of a job as it is done."""


def unwatched(_: float) -> None:
    """The `Advance` of a job with no bar."""


def part_of(advance: Advance, share: float) -> Advance:
    return lambda done: advance(share * done)


@contextmanager
def advancing(description: str, wanted: bool) -> Iterator[Advance]:
    with progress_bar(wanted) as bar:
        task = bar.add_task(description, total=1)
        yield lambda share: bar.advance(task, share)


def check_work(work: float, what: str) -> None:
    if work > MAX_GRAPH_WORK:
        raise TooLargeError(
            f"{what} needs {work:.1e} terms, and the limit is {MAX_GRAPH_WORK:.1e}: take fewer nodes, parents or data "
            "sets, or give the shared weights' values"
        )


def blocks(size: int, entries_each: float) -> list[np.ndarray]:
    """`range(size)`, in runs that take little memory."""
    together = max(1, int(_BLOCK // entries_each))
    return [np.arange(start, min(start + together, size)) for start in range(0, size, together)]
