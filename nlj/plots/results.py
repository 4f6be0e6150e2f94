"""Figures of what `compare` and `support` return."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nlj.plots import BLUE, GREEN, GREY, ORANGE, plain

_MOST_BARS = 40


def comparison(result: pd.DataFrame, models: int) -> Figure:
    """The models' probabilities: a bar each, stacked within a group, or their spread over many groups."""
    names = [plain(name) for name in result.model.iloc[:models]]
    probability = result.probability.fillna(0).to_numpy().reshape(-1, models)
    by = result.iloc[::models, : result.columns.get_loc("model")]
    bars = len(by) if by.shape[1] else models
    figure = Figure(figsize=(8, 4.5 if len(by) > _MOST_BARS else 1.8 + 0.3 * min(bars, 200)), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(0, 1), xlabel="probability of the model")
    axes.spines[["top", "right"]].set_visible(False)
    if not by.shape[1]:
        axes.bar_label(axes.barh(range(models), probability[0], color=BLUE), fmt="%.3g", padding=3)
        _name_bars(axes, names)
        return figure
    if len(by) <= _MOST_BARS:
        starts = probability.cumsum(1) - probability
        drawn = [axes.barh(range(len(by)), probability[:, i], left=starts[:, i])[0] for i in range(models)]
        _name_bars(axes, [plain(", ".join(map(str, row))) for row in by.itertuples(index=False)])
        axes.set_ylabel(plain(", ".join(by.columns)))
        figure.legend(drawn, names, loc="outside upper left", frameon=False)
    else:
        steps = [axes.stairs(*np.histogram(column, 20, (0, 1)), linewidth=2) for column in probability.T]
        axes.set_ylabel(f"groups, of {len(by):,}")
        figure.legend(steps, names, loc="outside upper left", frameon=False)
    return figure


def _name_bars(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()


def support(result: pd.DataFrame) -> Figure:
    """Support against ΔP, and posterior strength against causal power, one point a table."""
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    for direction, colour in (("generative", BLUE), ("preventive", ORANGE), ("either", GREEN)):
        if len(rows := result[result.direction == direction]):
            style = {"color": colour, "alpha": 0.6, "markersize": 4, "rasterized": len(rows) > 5000}
            left.plot(rows.delta_p, rows.support, "o", label=direction, **style)
            right.plot(rows.power, rows.strength, "o", **style)
    left.axhline(0, color=GREY, linewidth=0.8)
    right.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    left.set(xlabel="ΔP", ylabel="causal support")
    right.set(xlabel="causal power", ylabel="posterior strength")
    left.legend(frameon=False)
    for axes in (left, right):
        axes.locator_params("x", nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
    return figure
