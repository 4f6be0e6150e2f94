"""Progress on stderr, and only for a terminal. Rich is imported late, since that takes longer than a small job."""

import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

Item = TypeVar("Item")


def is_watched() -> bool:
    stream = getattr(sys.stderr, "rich_proxied_file", sys.stderr)  # Rich stands in for it while a bar is shown
    return stream is not None and stream.isatty()


def progress_bar(wanted: bool) -> "Progress":
    from nlj.bars import counting

    return counting(wanted, is_watched())


def tracked(items: Collection[Item] | Iterator[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """The items, under a bar that counts them. An iterator needs its `total`."""
    if (total := len(items) if isinstance(items, Collection) else total) == 1 or not is_watched():
        yield from items
        return
    with progress_bar(True) as bar:
        task = bar.add_task(description, total=total)
        for item in items:
            yield item
            bar.advance(task)


@contextmanager
def spinner(description: str) -> Iterator[None]:
    """Around a job that cannot tell how far it has come, such as a compile. A bar inside it takes its place."""
    if not is_watched():
        yield
        return
    from nlj.bars import spinning

    with spinning(description):
        yield
