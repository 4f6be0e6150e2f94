"""What all kinds of experiment have in common."""

from typing import NamedTuple, Protocol

import jax
import numpy as np
import pandas as pd

from nlj.util.devices import memory_of

MAX_SHARD = 2**17
_CPU_BATCH_ENTRIES = 2**19
"""A CPU is quickest on what its caches hold, however much memory it has."""
_BYTES_AN_ENTRY = 256
"""Each number of a batch takes so much of a device's memory: a kernel holds many arrays of that size."""


class Columns(NamedTuple):
    """The results of some data sets."""

    of_data_set: dict[str, np.ndarray]
    of_model: dict[str, dict[str, np.ndarray]]
    """The results, by model and then by column."""


class Experiment(Protocol):
    """Conditions that share a kernel. Data set i is replicate `i % replicates` of its condition `i // replicates`."""

    conditions: pd.DataFrame
    drawn: list[str]
    """The columns of `Columns.of_data_set`."""
    results: dict[str, list[str]]
    """Each model's columns."""
    shard_size: int
    """So many data sets take seconds at most. It follows from the spec alone."""

    def run(self, data_sets: np.ndarray, batch: int | None) -> Columns: ...

    def data(self, data_sets: np.ndarray) -> pd.DataFrame:
        """Their long rows, as many for each."""


def shard_size(most: float) -> int:
    """The greatest power of two that is allowed."""
    return 1 << max(0, int(min(most, MAX_SHARD)).bit_length() - 1)


def batch_for(entries: int, wanted: int | None, data_sets: int) -> int:
    """How many data sets of so many numbers to run at once, over all of this machine's devices."""
    devices = jax.local_devices()
    room = min(map(memory_of, devices)) // _BYTES_AN_ENTRY
    if devices[0].platform == "cpu":
        room = min(room, _CPU_BATCH_ENTRIES)
    each = 1 << max(0, int(room // entries).bit_length() - 1)
    most = min(wanted or each * len(devices), data_sets)
    return -(-most // len(devices)) * len(devices)
