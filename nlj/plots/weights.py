"""Figures of estimated weights."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from nlj.errors import TooLargeError
from nlj.plots import BLUE, GREY, RED, plain

_MOST_ROWS, _MOST_PANELS = 300, 48


def intervals(summary: pd.DataFrame) -> Figure:
    """Each weight with its interval; one that is not identified is its flat range alone, in grey."""
    if len(summary) > _MOST_ROWS:
        raise TooLargeError(f"a figure holds {_MOST_ROWS} weights, and there are {len(summary):,}")
    names = summary.iloc[:, : summary.columns.get_loc("gate")]
    figure = Figure(figsize=(7, 1.2 + 0.28 * len(summary)), layout="constrained")
    axes, rows = figure.subplots(), np.arange(len(summary))
    colours = np.where(summary.identified, np.where(summary.gate == "and-not", RED, BLUE), GREY).tolist()
    axes.hlines(rows, summary.lower, summary.upper, colors=colours)
    axes.scatter(summary.weight, rows, c=colours, zorder=3)
    labels = (
        f"{plain(', '.join(map(str, name)))} ({gate})"
        for name, gate in zip(names.to_numpy(), summary.gate, strict=True)
    )
    axes.set_yticks(rows, list(labels))
    axes.set(xlim=(-0.02, 1.02), ylim=(len(summary) - 0.5, -0.5), xlabel="weight")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def densities(by_group: Mapping[str, pd.DataFrame]) -> Figure:
    """A panel for each weight, from `Posterior.density`, with a curve for each group."""
    terms = next(iter(by_group.values())).columns
    if len(terms) > _MOST_PANELS:
        raise TooLargeError(f"a figure holds {_MOST_PANELS} densities, and there are {len(terms):,}")
    columns = min(4, len(terms))
    rows = -(-len(terms) // columns)
    figure = Figure(figsize=(1 + 2.6 * columns, 0.5 + 2 * rows), layout="constrained")
    for place, term in enumerate(terms, 1):
        axes = figure.add_subplot(rows, columns, place, xlim=(0, 1), yticks=[], title=plain(term, 30))
        lines = [axes.plot(density[term])[0] for density in by_group.values()]
        axes.set_ylim(0)
        axes.spines[["top", "right", "left"]].set_visible(False)
    figure.supxlabel("weight")
    if 1 < len(by_group) <= 10:
        figure.legend(lines, [plain(name) for name in by_group], loc="outside right upper", frameon=False)
    return figure
