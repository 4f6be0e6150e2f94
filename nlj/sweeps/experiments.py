"""What the two kinds of experiment have in common."""

from typing import NamedTuple, Protocol

import jax
import numpy as np
import pandas as pd

from nlj.devices import memory_of

MAX_SHARD = 2**17
MAX_CONDITIONS = 10**6
_CPU_BATCH_ENTRIES = 2**19
"""A CPU is quickest on what its caches hold, however much memory it has."""


class Columns(NamedTuple):
    """The results of some data sets."""

    of_data_set: dict[str, np.ndarray]
    of_model: dict[str, dict[str, np.ndarray]]
    """By model, then by column."""


class Experiment(Protocol):
    """Conditions that share a kernel. Data set i is replicate `i % replicates` of its condition `i // replicates`."""

    conditions: pd.DataFrame
    drawn: list[str]
    """The columns of `Columns.of_data_set`."""
    results: dict[str, list[str]]
    """By model, its columns."""
    shard_size: int
    """From the spec alone: data sets that take seconds at most."""

    def run(self, data_sets: np.ndarray, batch: int | None) -> Columns: ...

    def data(self, data_sets: np.ndarray) -> pd.DataFrame:
        """Their long rows, as many for each."""


def batch_for(entries: int, wanted: int | None, data_sets: int) -> int:
    """How many data sets of so many numbers to run at once, over all of this machine's devices."""
    devices = jax.local_devices()
    room = min(memory_of(device) for device in devices) / 8 / 32
    each = max(1, int(min(room, _CPU_BATCH_ENTRIES if devices[0].platform == "cpu" else room) // entries))
    most = min(wanted or len(devices) << (each.bit_length() - 1), data_sets)
    return -(-most // len(devices)) * len(devices)
