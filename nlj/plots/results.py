"""Figures of what `compare` and `support` return."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nlj.plots import BLUE, DIRECTION_COLOURS, GREY, panels, plain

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


def learning_curves(result: pd.DataFrame, models: int) -> Figure:
    """Each model's probability after each trial; with groups, its mean over those that have had so many rows."""
    by = result.columns[: result.columns.get_loc("row")].tolist()
    first = result.iloc[::models]
    step = first.groupby(by, sort=False).cumcount().to_numpy() if by else np.arange(len(first))
    means = pd.DataFrame(np.c_[first.trials, result.probability.to_numpy().reshape(-1, models)]).groupby(step).mean()
    figure, (axes,) = panels(1, 1, (7, 4))
    lines = axes.plot(means[0], means.iloc[:, 1:])
    axes.set(xlabel="trials", ylabel=("mean " if by else "") + "probability of the model", ylim=(-0.02, 1.02))
    figure.legend(lines, [plain(name) for name in result.model.iloc[:models]], loc="outside upper left", frameon=False)
    return figure


def term_probabilities(terms: pd.DataFrame) -> Figure:
    """A bar for each term; with groups, at their mean, and a dot for each."""
    codes, names = pd.factorize(terms.term)
    figure, (axes,) = panels(1, 1, (6, 0.8 + 0.3 * min(len(names), 200)))
    axes.barh(range(len(names)), terms.probability.groupby(codes).mean(), color=BLUE)
    if len(terms) > len(names):
        axes.plot(terms.probability, codes, "o", color=GREY, alpha=0.3, markersize=3, clip_on=False)
    axes.set(xlim=(0, 1), xlabel="probability that the model has the term")
    _name_bars(axes, [plain(name) for name in names])
    return figure


def _name_bars(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()


def support(result: pd.DataFrame) -> Figure:
    """Support against ΔP, and posterior strength against causal power, one point a table."""
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    for direction, colour in DIRECTION_COLOURS.items():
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
