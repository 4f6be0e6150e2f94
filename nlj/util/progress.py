"""Progress, on one line of a terminal or a notebook, for jobs that last."""

import sys
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias, TypeVar

Bar: TypeAlias = Any
"""One of tqdm's."""
Item = TypeVar("Item")

DELAY = 1.0
"""A job shows nothing for so many seconds."""
_PERIOD = 0.25
"""The line is drawn again after so many, from a thread, so that it moves while JAX compiles."""
_WITH_TOTAL = "{desc} {bar:30} {percentage:3.0f}% {remaining} left "
_WITHOUT_TOTAL = "{desc} {elapsed} "

_lock = threading.RLock()
_shown: list[Bar] = []
"""The open bars that may have the line, outermost first."""
_hiding: list[object] = []
"""One entry for each open context that keeps new bars from being shown."""


@cache
def _bar_type() -> Any:
    """tqdm's own would leave a thread running, and its lock would fix the start method of `multiprocessing`."""
    from tqdm import tqdm

    return type("Bar", (tqdm,), {"monitor_interval": 0, "_lock": _lock})


def _is_watched() -> bool:
    ipython = sys.modules.get("IPython")
    in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return not _hiding and sys.stderr is not None and (in_notebook or sys.stderr.isatty())


@contextmanager
def quiet(is_quiet: bool = True) -> Iterator[None]:
    """A context in which no new bar is shown."""
    _hiding.extend([None] * is_quiet)
    try:
        yield
    finally:
        if is_quiet:
            _hiding.pop()


@contextmanager
def _line(description: str, total: float | None, wanted: bool) -> Iterator[Bar]:
    is_shown = wanted and _is_watched()
    form = _WITHOUT_TOTAL if total is None else _WITH_TOTAL
    options = {"delay": DELAY, "miniters": 0, "smoothing": 0, "leave": False, "position": 0, "bar_format": form}
    with _bar_type()(desc=description, total=total, disable=not is_shown, **options) as bar:
        if not is_shown:
            yield bar
            return
        closed = threading.Event()
        ticker = threading.Thread(target=_tick, args=(bar, closed), daemon=True)
        _shown.append(bar)
        ticker.start()
        try:
            yield bar
        finally:
            closed.set()
            ticker.join()
            _shown[:] = [other for other in _shown if other is not bar]


def _tick(bar: Bar, closed: threading.Event) -> None:
    while not closed.wait(_PERIOD):
        with _lock:
            lasting = [each for each in _shown if each.format_dict["elapsed"] > DELAY]
            if lasting and lasting[-1] is bar:
                bar.update(0)


@contextmanager
def progress_bar(description: str, total: float | None = None, wanted: bool = True) -> Iterator[Bar]:
    """A bar to `update`. It has the line to itself, and if it is not wanted, those inside it are not shown either."""
    with _line(description, total, wanted) as bar, quiet():
        yield bar


@contextmanager
def spinner(description: str) -> Iterator[None]:
    """A context for a job that cannot tell how far it has come, such as a compile. A bar inside takes its place."""
    if not _is_watched():
        yield
        return
    with _line(description, None, True):
        yield


def tracked(
    items: Collection[Item] | Iterator[Item],
    description: str,
    total: int | None = None,
    costs: Sequence[float] | None = None,
) -> Iterator[Item]:
    """The items, under a bar that counts them, or adds up their `costs`. An iterator needs its `total`."""
    if isinstance(items, Collection):
        total = len(items)
    if total == 1 or not _is_watched():
        yield from items
        return
    with progress_bar(description, total if costs is None else sum(costs)) as bar:
        for place, item in enumerate(items):
            yield item
            bar.update(1 if costs is None else costs[place])


@contextmanager
def hidden() -> Iterator[None]:
    """A context for printing, in which the line is wiped and stays so."""
    with _lock, quiet():
        for bar in _shown:
            if bar.format_dict["elapsed"] > DELAY:
                bar.clear()
        yield
