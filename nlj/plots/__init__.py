"""Figures. They are built without pyplot, so they need no screen and leave Matplotlib's settings alone."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from nlj.util.errors import InputError
from nlj.util.output_files import replacing

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.text import Text

logger = logging.getLogger(__name__)

# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE, ORANGE, GREEN, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#555555"
SKY, PURPLE, _BLACK = "#56B4E9", "#CC79A7", "#000000"
_COLOURS = (BLUE, ORANGE, _BLACK, SKY, RED, GREEN, PURPLE)
"""Dark and light by turns. The lists below have other lengths, so that styles are slow to recur."""
_MARKERS, _HATCHES = "os^Dv<>p", ("", "///", "...", "xxx", "\\\\\\")
_DASHES = ("-", "--", ":", "-.")
_DOTS_PER_INCH = 200
_MARGINS = 1.0, 0.6
"""Inches around the panels, across and down."""
_FEW_POINTS, _MOST_VECTOR_POINTS = 100, 5000

Where: TypeAlias = "Axes | Sequence[Axes] | None"
"""The user's axes: one for each panel, or one whose place the panels share. By default a new figure is made."""


class Style(NamedTuple):
    """A series differs from its neighbours in shape as well as in colour, so that it survives grey print."""

    colour: str
    marker: str
    dashes: str
    hatch: str

    def points(self, count: int = 1) -> dict[str, Any]:
        """Hollow, so that none hides another. Very many become pixels, so that a PDF stays small."""
        marks = {"marker": self.marker, "markerfacecolor": "none", "markersize": 3.5 if self.marker == "o" else 5}
        return {"color": self.colour, "linestyle": "none", **marks, "rasterized": count > _MOST_VECTOR_POINTS}

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": self.dashes}

    @property
    def bars(self) -> dict[str, Any]:
        colour = GREY if self.colour == _BLACK else self.colour  # a whole bar of black would outweigh the others
        return {"color": colour, "hatch": self.hatch, "edgecolor": "white", "linewidth": 0.5}


def style(series: int) -> Style:
    return Style(*(choices[series % len(choices)] for choices in (_COLOURS, _MARKERS, _DASHES, _HATCHES)))


DIRECTION_STYLES = {"generative": style(0), "preventive": style(1), "either": style(2), "all": style(0)}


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


def panels(
    count: int, columns: int, size: tuple[float, float] = (3.0, 2.7), ax: Where = None, **spacing: Any
) -> tuple[Figure, list[Axes]]:
    """So many panels, in rows of `columns`, and the figure that they are in. `spacing` is as for a `GridSpec`."""
    import numpy as np
    from matplotlib.axes import Axes

    from nlj.plots.figure import NotebookFigure

    if not count:
        raise InputError("there is nothing to draw")
    rows = -(-count // columns)
    columns = min(count, columns)
    grid: list[Axes] = [] if ax is None else np.ravel(np.array(ax, object)).tolist()
    if not all(isinstance(axes, Axes) for axes in grid):
        raise InputError(f"ax must be Matplotlib's axes, or a list of them, not {type(ax).__name__}")
    if ax is None:
        figure = NotebookFigure((_MARGINS[0] + size[0] * columns, _MARGINS[1] + size[1] * rows))
        cells = figure.add_gridspec(rows, columns, **spacing)
        grid = [figure.add_subplot(cells[place]) for place in range(count)]
    elif len(grid) == 1 < count and (whole := grid[0].get_subplotspec()):
        parts = whole.subgridspec(rows, columns, **spacing)
        grid[0].set_subplotspec(parts[0])
        grid += [grid[0].figure.add_subplot(parts[place]) for place in range(1, count)]
    elif len(grid) != count:
        raise InputError(f"this figure has {count} panels: give ax as one subplot, or as {count} axes")
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
    return grid[0].figure.figure, grid


def legend(axes: Axes, handles: Sequence[Any], names: Sequence[object], title: str = "") -> None:
    """Beside the axes, where it covers no data."""
    labels = [plain(name, 44) for name in names]
    beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "frameon": False}
    axes.legend(handles, labels, title=plain(title), fontsize=8, title_fontsize=8, **beside)


def name_rows(axes: Axes, names: Sequence[object]) -> None:
    """Rows 0, 1, … from the top down."""
    axes.set_yticks(range(len(names)), [plain(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)


def dots_in_rows(axes: Axes, values: Any, rows: Any) -> None:
    """Each value as a dot in its row, spread out so that equal ones can be seen, and a mark at each row's median."""
    import numpy as np
    import pandas as pd

    rows = np.asarray(rows)
    values = pd.Series(np.asarray(values, float))
    heights = rows + np.random.default_rng(0).uniform(-0.25, 0.25, len(rows))
    axes.plot(values, heights, **style(0).points(len(rows)), alpha=0.5 if len(rows) > _FEW_POINTS else 1)
    medians = values.groupby(rows).median()
    axes.vlines(medians, medians.index - 0.38, medians.index + 0.38, "black", linewidth=2, zorder=3)


def box(axes: Axes, place: Any, label: str, frame: dict[str, Any] | None = None, **font: Any) -> Text:
    """A node of a diagram."""
    frame = {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": GREY} | (frame or {})
    x, y = place
    return axes.text(x, y, label, ha="center", va="center", bbox=frame, zorder=3, **font)


def arrow(start: Text, end: Text, **line: Any) -> None:
    """Draw an arrow from the edge of one `box` to that of another."""
    ends = {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch()}
    line = {"arrowstyle": "-|>", "color": GREY} | ends | line
    axes: Any = start.axes
    axes.annotate("", end.get_position(), start.get_position(), arrowprops=line, zorder=4)


def label_link(axes: Axes, place: Any, label: str, **font: Any) -> None:
    """Write a label on top of an arrow, which it hides there."""
    backing = {"boxstyle": "round,pad=0.12", "edgecolor": "none"}
    box(axes, place, label, backing, **font).set_zorder(5)


def columns_before(frame: pd.DataFrame, column: str) -> list[str]:
    """The columns that label a result's records, such as the groups'."""
    return frame.columns[: frame.columns.get_loc(column)].tolist()


def term_name(term: str) -> str:
    """A term in words: `1`, `e ~ 1` and `e ~ a` are the background, that of e, and a → e."""
    effect, _, own = term.rpartition(" ~ ")
    if own == "1":
        return f"background of {effect}" if effect else "background"
    return f"{own} → {effect}" if effect else own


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
            figure.savefig(temporary, format=kind, dpi=_DOTS_PER_INCH)
        except (ValueError, RuntimeError) as error:  # the second, if Matplotlib's settings need a missing program
            raise InputError(f"cannot draw {path}: {error}") from None
    logger.info("Wrote %s", path)
