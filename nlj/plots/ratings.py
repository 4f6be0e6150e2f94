"""People's ratings against each theory's predictions."""

import pandas as pd
from matplotlib.figure import Figure

from nlj.errors import TooLargeError
from nlj.plots import DIRECTION_COLOURS, GREY, panels, plain

_MOST_PANELS = 60


def against_theories(predictions: pd.DataFrame) -> Figure:
    """One panel a theory. Where studies were held out, it shows those predictions."""
    keys = predictions.columns[: predictions.columns.get_loc("direction")].tolist()
    theories = predictions.groupby(keys, sort=False, dropna=False)
    if theories.ngroups > _MOST_PANELS:
        raise TooLargeError(f"a figure holds {_MOST_PANELS} panels, and there are {theories.ngroups:,}")
    column = "held_out" if predictions.held_out.notna().any() else "predicted"
    figure, grid = panels(theories.ngroups, 4)
    for axes, (key, rows) in zip(grid, theories, strict=True):
        for direction, own in rows.groupby("direction"):
            axes.plot(own[column], own.rating, "o", color=DIRECTION_COLOURS[direction], label=direction, markersize=3)
        middle = rows.rating.mean()
        axes.axline((middle, middle), slope=1, color=GREY, linewidth=0.8)
        name = ", ".join(str(part) for part in key if pd.notna(part))
        axes.set_title(f"{plain(name, 44)}\nr = {rows[column].corr(rows.rating):.3f}", fontsize=9)
    grid[0].legend(frameon=False, fontsize=8)
    figure.supxlabel("predicted rating" + (", with its study held out" if column == "held_out" else ""))
    figure.supylabel("people's mean rating")
    return figure
