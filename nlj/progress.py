"""Progress bars, on stderr and only for a terminal."""

import sys

from rich.console import Console
from rich.progress import Progress


def progress_bar(wanted: bool) -> Progress:
    return Progress(console=Console(stderr=True), transient=True, disable=not (wanted and sys.stderr.isatty()))
