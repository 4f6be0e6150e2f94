"""Whether a kernel is worth its compile. Most are run once, and NumPy runs the same code with nothing to wait for."""

from collections.abc import Hashable
from functools import lru_cache

COMPILE_WORK = 2**25
"""Evaluations of a likelihood factor that NumPy does in the time of a compile."""
MOST_ENTRIES = 2**22
"""NumPy holds a whole grid at once."""
_TRIFLE = 2**16
"""NumPy does this many in the time of a compiled kernel's call."""


@lru_cache(maxsize=4096)
def _spent(kernel: Hashable) -> list[float]:
    return [0.0]


def runs_in_numpy(kernel: Hashable, work: float, entries: float) -> bool:
    """True until NumPy has spent on this kernel what its compile would take: at worst twice the better choice."""
    if work > _TRIFLE or not COMPILE_WORK:
        _spent(kernel)[0] += work
        return entries <= MOST_ENTRIES and _spent(kernel)[0] < COMPILE_WORK
    return True
