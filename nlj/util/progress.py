"""Progress, in a terminal or a notebook. Rich is imported late, since that takes longer than a small job."""

import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

Item = TypeVar("Item")


def _in_terminal() -> bool:
    stream = getattr(sys.stderr, "rich_proxied_file", sys.stderr)  # Rich stands in for it while a bar is shown
    return stream is not None and stream.isatty()


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _is_watched() -> bool:
    return _in_notebook() or _in_terminal()


def _shown(bar: "Progress") -> AbstractContextManager[None]:
    from nlj.util import bars

    if not _is_watched():
        return nullcontext()
    return bars.line.showing(bar, bars.notebook if _in_notebook() else bars.terminal)


@contextmanager
def progress_bar(wanted: bool = True) -> Iterator["Progress"]:
    """A bar to add tasks to. One that is not wanted also hides those inside it."""
    from nlj.util.bars import counting

    bar = counting(wanted)
    with _shown(bar):
        yield bar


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
    with progress_bar() as bar:
        task = bar.add_task(description, total=total if costs is None else sum(costs))
        for place, item in enumerate(items):
            yield item
            bar.advance(task, 1 if costs is None else costs[place])


@contextmanager
def spinner(description: str) -> Iterator[None]:
    """Around a job that cannot tell how far it has come, such as a compile. A bar inside it takes its place."""
    if not _is_watched():
        yield
        return
    from nlj.util.bars import spinning

    with _shown(spinning(description)):
        yield


@contextmanager
def hidden() -> Iterator[None]:
    """While results are printed, or a bar would be drawn among them."""
    if not _is_watched():
        yield
        return
    from nlj.util.bars import line

    line.wipe()
    with progress_bar(wanted=False):
        yield
