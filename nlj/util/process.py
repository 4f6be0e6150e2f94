"""Settings of the whole process. A call leaves each as it found it."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np

_RECYCLED_BYTES = 31 * 2**20
"""Just under the most that glibc adapts to."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
"""Their numbers for `mallopt`."""


@cache
def recycle_temporaries() -> None:
    """glibc gives a freed array back to the system, unless it has seen a larger one freed (see `mallopt`).

    Faulting it in again for every block doubles NumPy's time. One large array, which is never touched, ends that.
    """
    np.empty(_RECYCLED_BYTES, np.uint8)


@cache
def keep_freed_memory() -> None:
    """`recycle_temporaries` for a Dask worker, whose environment stops glibc from adapting: set what it would."""
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _RECYCLED_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _RECYCLED_BYTES)


@contextmanager
def environment_kept() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@cache
def _thread_pools() -> Any:
    """Finding the libraries takes as long as a small fit. NumPy's, which is the one that matters, is loaded by now."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _OneBlasThread:
    """A context for many small matrix products. BLAS's threads spin between them, ten times slower on busy cores.

    The limit is the process's, so the first of overlapping calls sets it, and the last to end lifts it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = 0
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls:
                self._limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._limit.close()


one_blas_thread = _OneBlasThread()
