"""Figures of a sweep's summaries."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from nlj.plots import BLUE, GREY, Where, columns_before, legend, name_rows, panels, plain, style
from nlj.util.errors import TooLargeError

_MOST_LINES, _MOST_PANELS = 60, 24
_MOST_TICKS = 9
_COLUMNS = 4
_DARK = 0.6
"""A share whose shade needs white text."""
_MEASURES = {
    "power": "power",
    "bias": "bias of the weight",
    "coverage": "coverage of the intervals",
    "log_score": "mean log score",
    "log_likelihood": "mean log-likelihood",
}


def of_summary(frame: pd.DataFrame, power: float = 0.8, level: float | None = None, ax: Where = None) -> Figure:
    """Any of a sweep's summaries. Dotted lines mark the `power` that is wanted and the intervals' `level`."""
    guides = {"power": power, "bias": 0, "coverage": level}
    measures = {measure: guides.get(measure) for measure in _MEASURES if measure in frame}
    return _recovery(frame, ax) if "best" in frame else _curves(frame, measures, ax)


def _named(frame: pd.DataFrame, keys: list[str]) -> pd.Series:
    """Each row's values in those of the keys that vary."""
    names = pd.Series("", frame.index)
    for key in keys:
        if frame[key].nunique(dropna=False) > 1:
            prefix = f"{key}: " if key in ("truth", "model") else f"{key.replace('true_', 'true ', 1)} = "
            names += frame[key].map(lambda value, prefix=prefix: "" if pd.isna(value) else f", {prefix}{value}")
    return names.str.removeprefix(", ")


def _check(lines: int, count: int) -> None:
    if lines > _MOST_LINES or count > _MOST_PANELS:
        raise TooLargeError(f"a figure holds {_MOST_LINES} lines in {_MOST_PANELS} panels, not {lines:,} in {count:,}")


def _curves(summary: pd.DataFrame, guides: dict[str, float | None], ax: Where) -> Figure:
    """A panel for each measure in `guides`, with its reference line: against the trials, or else as bars."""
    size = "participants" if "participants" in summary and summary.participants.nunique() > 1 else "trials"
    names = _named(summary, [key for key in columns_before(summary, "replicates") if key != size])
    count = names.nunique()
    _check(count, 1)
    by_trials = size in summary and summary[size].nunique() > 1
    figure, grid = panels(len(guides), 3, (7 / len(guides) ** 0.7, 3.5 + count / 12), ax)
    for axes, (measure, guide) in zip(grid, guides.items(), strict=True):
        if by_trials:
            lines = [
                _line(axes, own, size, measure, place)
                for place, (_, own) in enumerate(summary.groupby(names, sort=False))
            ]
            axes.set(xscale="log", xlabel=size.replace("trials", "trials in each cell"), ylabel=_MEASURES[measure])
            trials = sorted(map(int, summary[size].dropna().unique()))
            ticks = trials[:: 1 + len(trials) // _MOST_TICKS]
            axes.set_xticks(ticks, list(map(str, ticks)))
            axes.xaxis.set_minor_locator(NullLocator())
        else:
            axes.barh(range(len(summary)), summary[measure], color=BLUE)
            name_rows(axes, [name if axes is grid[0] else "" for name in names])
            axes.set_xlabel(_MEASURES[measure])
        if guide is not None:
            (axes.axhline if by_trials else axes.axvline)(guide, color=GREY, linewidth=0.8, linestyle=":")
    if by_trials and count > 1:
        legend(grid[-1], lines, names.unique())
    return figure


def _line(axes: Axes, rows: pd.DataFrame, size: str, measure: str, place: int) -> Line2D:
    rows = rows.sort_values(size)
    return axes.plot(rows[size], rows[measure], **style(place).points() | style(place).line)[0]


def _recovery(summary: pd.DataFrame, ax: Where) -> Figure:
    """How often each model is best under each truth: one matrix for each number of trials."""
    names = _named(summary, [key for key in columns_before(summary, "replicates") if key not in ("trials", "model")])
    rows = pd.factorize(names)[1]
    models = summary.model.unique()
    _check(max(len(rows), len(models)), summary.trials.nunique())
    figure, grid = panels(summary.trials.nunique(), _COLUMNS, (1.6 + 0.6 * len(models), 1.6 + 0.3 * len(rows)), ax)
    for place, (axes, (trials, own)) in enumerate(zip(grid, summary.groupby("trials"), strict=True)):
        shares = own.pivot_table("best", names, "model").reindex(index=rows, columns=models).to_numpy()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for (row, column), share in np.ndenumerate(shares):
            colour = "white" if share > _DARK else "black"
            axes.text(column, row, f"{share:.2f}", ha="center", va="center", color=colour, fontsize=8)
        axes.set_xticks(range(len(models)), [plain(model, 40) for model in models], rotation=25, ha="right")
        axes.set_yticks(range(len(rows)), [plain(name, 40) if place % _COLUMNS == 0 else "" for name in rows])
        axes.set_title(f"{trials:,} trials in each cell", fontsize=10)
        axes.set(xlabel="best model", ylabel="" if place % _COLUMNS else "truth")
    return figure
