"""Progress bars, which share the terminal's last line. Of nested jobs, one is shown once it has taken a while."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

DELAY = 1.0
"""Seconds for which a job shows nothing."""
_REFRESHES_A_SECOND = 4


class _Line:
    """The terminal's last line, which all open bars share. One thread waits for a job that lasts."""

    def __init__(self) -> None:
        self._bars: list[_Bar] = []
        self._lock = threading.RLock()
        self._due: float | None = None
        self._is_waiting = False
        self._live: Live | None = None

    def add(self, bar: "_Bar") -> None:
        with self._lock:
            self._bars.append(bar)
            if self._due is None and not any(each.disable for each in self._bars):
                self._due = time.monotonic() + DELAY
                if not self._is_waiting:
                    self._is_waiting = True
                    threading.Thread(target=self._wait, daemon=True).start()

    def remove(self, bar: "_Bar") -> None:
        with self._lock:
            self._bars = [other for other in self._bars if other is not bar]
            if not self._bars:
                self.clear()

    def clear(self) -> None:
        with self._lock:
            if self._live:
                self._live.stop()
            self._due = self._live = None

    def _wait(self) -> None:
        while True:
            time.sleep(1 / _REFRESHES_A_SECOND)
            with self._lock:
                if self._due is None or self._due <= time.monotonic():
                    self._is_waiting = False
                    if self._due is not None:
                        self._show()
                    return

    def _show(self) -> None:
        self._live = Live(
            console=Console(stderr=True, soft_wrap=True),
            get_renderable=self._chosen,
            refresh_per_second=_REFRESHES_A_SECOND,
            transient=True,
            redirect_stdout=False,
        )
        self._live.start(refresh=True)

    def _chosen(self) -> RenderableType:
        """The outermost bar that has lasted, and a spinner only for want of one."""
        wanted = takewhile(lambda bar: not bar.disable, self._bars)
        lasting = [bar for bar in wanted if any((task.elapsed or 0) > DELAY / 2 for task in bar.tasks)]
        return min(lasting, key=lambda bar: isinstance(bar.columns[0], SpinnerColumn), default="")


_line = _Line()


class _Bar(Progress):
    """Drawn on the shared line. One that is disabled also hides those inside it."""

    is_watched = True

    def start(self) -> None:
        if self.is_watched:
            _line.add(self)

    def stop(self) -> None:
        _line.remove(self)

    def __enter__(self) -> "_Bar":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def counting(wanted: bool, is_watched: bool) -> Progress:
    description = TextColumn("{task.description}", markup=False)
    columns = description, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "left"
    bar = _Bar(*columns, disable=not wanted)
    bar.is_watched = is_watched
    return bar


def spinning(description: str) -> Progress:
    columns = SpinnerColumn("line"), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    bar = _Bar(*columns)
    bar.add_task(description, total=None)
    return bar


@contextmanager
def hidden() -> Iterator[None]:
    """While results are printed, or a bar would be drawn among them."""
    _line.clear()
    with counting(wanted=False, is_watched=True):
        yield
