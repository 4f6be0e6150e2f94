"""Figures. They are built without pyplot, so they need no screen and leave Matplotlib's settings alone."""

from __future__ import annotations

import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nlj.errors import InputError
from nlj.output_files import replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE, ORANGE, GREEN, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#555555"
DIRECTION_COLOURS = {"generative": BLUE, "preventive": ORANGE, "either": GREEN}


def _import_matplotlib() -> None:
    """Its import fails if MPLBACKEND names a backend that is not installed, as in a process that Jupyter started."""
    if "matplotlib" in sys.modules or not os.environ.get("MPLBACKEND"):
        return
    backend = os.environ.pop("MPLBACKEND")
    try:
        import matplotlib
    finally:
        os.environ["MPLBACKEND"] = backend
    with suppress(ValueError):  # these figures need none, but the user's own may
        matplotlib.rcParams["backend"] = backend


_import_matplotlib()


def panels(count: int, columns: int, size: tuple[float, float] = (3.0, 2.7)) -> tuple[Figure, list[Axes]]:
    """A figure of this many panels, in rows of `columns`."""
    from matplotlib.figure import Figure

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
    kind = path.suffix[1:].lower() or "png"
    if kind == "pgf":
        raise InputError(f"cannot draw {path}: PGF needs TeX, which would run the labels as code. Use .pdf or .svg")
    with replacing(path) as temporary:
        try:
            figure.savefig(temporary, format=kind, dpi=150)
        except (ValueError, RuntimeError) as error:  # the second, if Matplotlib's settings need a missing program
            raise InputError(f"cannot draw {path}: {error}") from None
    logger.info("Wrote %s", path)
