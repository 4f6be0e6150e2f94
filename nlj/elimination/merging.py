"""Wide noisy-ORs that were spelt as chains of narrow ones, merged again.

A **part** is a noisy-OR that just one other reads, by a link that never fails. While nothing is known of it, its links
may as well be that one's. Their gates then commute, where a chain would fix their order and widen the tree. The **top**
is the noisy-OR that has them in the end.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nlj.elimination.primitives import ALWAYS, Primitives

LEAST_PARTS = 16
"""Fewer are not worth merging; nor are fewer than the network has tables, which then decide its tree."""
_MOST_LINKS = 2**21


class Merged(NamedTuple):
    net: Primitives
    """Nothing reads a part. One that is asked has a copy of all the links below it, with coins of its own."""
    top: np.ndarray
    """`[variable]`: for a part its top, and for any other itself."""


def parts_of(net: Primitives, q: np.ndarray) -> np.ndarray:
    """`[variable]`: whether it is a part, where links fail with the chances `q[feature]`."""
    is_sure = (net.literal != ALWAYS) & (net.literal & 1 == 1) & (q[net.feature] == 0)
    has_one_reader = np.bincount(net.edges[0], minlength=net.size) == 1
    return net.flags(net.literal[is_sure] >> 1) & has_one_reader & net.is_noisy_or & net.has_parents


def merged(net: Primitives, is_part: np.ndarray, is_asked: np.ndarray) -> Merged | None:
    """None if the copies would be too many."""
    reads_part = (net.literal != ALWAYS) & is_part[net.literal >> 1]
    reader = np.arange(net.size)
    reader[net.literal[reads_part] >> 1] = net.child[reads_part]
    links = np.flatnonzero(~reads_part)
    holder, copies, holders = net.child[links], [], []
    while len(links):  # each link climbs from its own noisy-OR to the top
        is_kept = ~is_part[holder] | is_asked[holder]
        copies.append(links[is_kept])
        holders.append(holder[is_kept])
        links, holder = links[is_part[holder]], reader[holder[is_part[holder]]]
        if sum(map(len, copies)) > _MOST_LINKS:
            return None
    top = reader
    while (top != (higher := top[top])).any():
        top = higher

    turn = np.zeros(net.size, np.intp)
    turn[net.child] = np.arange(len(net.child))
    child = np.concatenate(holders)
    order = np.argsort(turn[child], kind="stable")
    links = np.concatenate(copies)[order]
    return Merged(replace(net, child=child[order], literal=net.literal[links], feature=net.feature[links]), top)
