"""Figures. They are built without pyplot, so they need no screen and leave Matplotlib's settings alone."""

import logging
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nlj.errors import InputError
from nlj.output_files import replacing

logger = logging.getLogger(__name__)

# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE, ORANGE, GREEN, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#555555"
DIRECTION_COLOURS = {"generative": BLUE, "preventive": ORANGE, "either": GREEN}


def panels(count: int, columns: int, size: tuple[float, float] = (3.0, 2.7)) -> tuple[Figure, list[Axes]]:
    """A figure of this many panels, in rows of `columns`."""
    columns, rows = min(count, columns), -(-count // columns)
    figure = Figure(figsize=(1 + size[0] * columns, 0.6 + size[1] * rows), layout="constrained")
    grid = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def plain(text: object, most: int = 60) -> str:
    """A user's text as a label: on one line, of bounded length, and never read as mathematics."""
    line = "".join(c if c.isprintable() else " " for c in str(text))
    return (line if len(line) <= most else f"{line[: most // 2]}…{line[-most // 2 :]}").replace("$", r"\$")


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as temporary:
        try:
            figure.savefig(temporary, format=path.suffix[1:].lower() or "png", dpi=150)
        except ValueError as error:
            raise InputError(f"cannot draw {path}: {error}") from None
    logger.info("Wrote %s", path)
