"""What a grid will take on, for one data set."""

import math

import numpy as np

from nlj.errors import TooLargeError

MAX_NODES = 8192
"""On one weight's axis."""
MAX_WORK = 2**34
"""Likelihood factors evaluated or read, over all grid points."""
MAX_ENTRIES = 2**25
"""Numbers held between steps."""


class TooCostlyError(TooLargeError):
    """A grid past the limits. The planner then takes another route, unless the user insisted on this one."""

    def __init__(self, cost: str) -> None:
        super().__init__(f"too large to integrate exactly: {cost}")


def check_nodes(nodes: np.ndarray, terms: list[str]) -> None:
    if nodes.max(initial=0) > MAX_NODES:
        raise TooCostlyError(
            f"the weight of {terms[nodes.argmax()]} needs {nodes.max():,.0f} grid points, one for every two trials, "
            f"and the limit is {MAX_NODES:,}"
        )


def check_work(log2_work: float) -> None:
    if log2_work > math.log2(MAX_WORK):
        exponent, fraction = divmod(log2_work * math.log10(2), 1)
        raise TooCostlyError(
            f"the grid needs at least {math.floor(10 ** (fraction + 1)) / 10}e+{exponent:.0f} evaluations, and the "
            f"limit is {MAX_WORK:.1e}. The cost multiplies with each term that is on in the same trials"
        )


def check_entries(entries: float) -> None:
    if entries > MAX_ENTRIES:
        raise TooCostlyError(f"the grid needs {entries:.1e} numbers at once, and the limit is {MAX_ENTRIES:.1e}")
