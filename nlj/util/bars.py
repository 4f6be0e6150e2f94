"""The one line of progress, which all open bars share: a terminal's last line, or an output of a notebook's cell."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import takewhile
from typing import TypeAlias

from rich.console import Console
from rich.live import Live
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    SpinnerColumn,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

DELAY = 1.0
"""Seconds for which a job shows nothing."""
_PERIOD = 0.25
"""Seconds between drawings."""

Screen: TypeAlias = Callable[[], AbstractContextManager[Callable[[Progress], None]]]
"""Opens the line, gives the function that draws a bar there, and at the end wipes it."""


def counting(wanted: bool) -> Progress:
    return _bar(wanted, _description(), BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "left")


def spinning(description: str) -> Progress:
    bar = _bar(True, SpinnerColumn("line"), _description(), TimeElapsedColumn())
    bar.add_task(description, total=None)
    return bar


def _description() -> ProgressColumn:
    return TextColumn("{task.description}", markup=False)


def _bar(wanted: bool, *columns: ProgressColumn | str) -> Progress:
    """It keeps count, and never draws itself."""
    return Progress(*columns, disable=not wanted, console=Console(quiet=True, force_jupyter=False))


@contextmanager
def terminal() -> Iterator[Callable[[Progress], None]]:
    """Meanwhile, whatever goes to stderr is written above the line."""
    console = Console(stderr=True, soft_wrap=True)
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield lambda bar: live.update(bar, refresh=True)


@contextmanager
def notebook() -> Iterator[Callable[[Progress], None]]:
    """An ordinary output that is updated in place. The bars of Rich and of tqdm would need ipywidgets."""
    from IPython.display import HTML, display

    output = display(HTML(""), display_id=True)
    try:
        yield output.update
    finally:
        output.update(HTML(""))


class _Line:
    """A thread draws it, so that it moves while JAX compiles."""

    def __init__(self) -> None:
        self._bars: list[Progress] = []
        self._lock = threading.RLock()
        self._wiped = threading.Event()
        self._drawer: threading.Thread | None = None

    @contextmanager
    def showing(self, bar: Progress, screen: Screen) -> Iterator[None]:
        """A bar that is disabled also hides those inside it."""
        with self._lock:
            self._bars = [*self._bars, bar]
            if self._drawer is None and not any(each.disable for each in self._bars):
                self._wiped.clear()
                self._drawer = threading.Thread(target=self._draw, args=(screen,), daemon=True)
                self._drawer.start()
        try:
            yield
        finally:
            with self._lock:
                self._bars = [other for other in self._bars if other is not bar]
                if not self._bars:
                    self.wipe()

    def wipe(self) -> None:
        """Clear the line until another bar is shown."""
        with self._lock:
            if self._drawer is not None:
                self._wiped.set()
                self._drawer.join()
                self._drawer = None

    def _draw(self, screen: Screen) -> None:
        if self._wiped.wait(DELAY):
            return
        with screen() as draw:
            draw(self._chosen())
            while not self._wiped.wait(_PERIOD):
                draw(self._chosen())

    def _chosen(self) -> Progress:
        """The outermost bar that has lasted, and a spinner only for want of one."""
        wanted = takewhile(lambda bar: not bar.disable, self._bars)
        lasting = [bar for bar in wanted if any((task.elapsed or 0) > DELAY / 2 for task in bar.tasks)]
        return min(lasting, key=lambda bar: isinstance(bar.columns[0], SpinnerColumn), default=counting(False))


line = _Line()
