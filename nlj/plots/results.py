"""Figures of what `compare` and `support` return."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from nlj.plots import (
    BLUE,
    DIRECTION_STYLES,
    GREY,
    Where,
    columns_before,
    dots_in_rows,
    legend,
    name_rows,
    panels,
    plain,
    style,
    term_name,
)

_MOST_BARS = 40
_TALLEST = 200
"""Rows; a figure of more grows no further."""


def _by_model(result: pd.DataFrame, keys: list[str]) -> tuple[list[str], pd.DataFrame, np.ndarray]:
    """The models; each comparison's first record, as `keys` tell them apart; and `probability[comparison, model]`."""
    comparison = result.groupby(keys or np.zeros(len(result)), sort=False, dropna=False).ngroup().to_numpy()
    # By name, since the user may have sorted or filtered the frame. A model may be listed twice.
    repeat = result.groupby([comparison, "model"]).cumcount()
    model, names = pd.MultiIndex.from_arrays([result.model, repeat]).factorize()
    probability = np.full((comparison.max() + 1, len(names)), np.nan)
    probability[comparison, model] = result.probability
    _, firsts = np.unique(comparison, return_index=True)
    return names.get_level_values(0).tolist(), result.iloc[firsts], probability


def comparison(result: pd.DataFrame, ax: Where = None) -> Figure:
    """The models' probabilities: a bar each, stacked within a group, or a dot for each of many groups."""
    by = columns_before(result, "model")
    names, first, probability = _by_model(result, by)
    probability = np.nan_to_num(probability)
    stacked = by and len(first) <= _MOST_BARS
    rows = min(len(first) if stacked else len(names), _TALLEST)
    figure, (axes,) = panels(1, 1, (7, 0.8 + 0.32 * rows), ax)
    axes.set(xlim=(0, 1), xlabel="probability of the model")
    if stacked:
        starts = probability.cumsum(1) - probability
        drawn = [
            axes.barh(range(len(first)), probability[:, i], left=starts[:, i], **style(i).bars)[0]
            for i in range(len(names))
        ]
        name_rows(axes, [", ".join(map(str, row)) for row in first[by].itertuples(index=False)])
        axes.set_ylabel(plain(", ".join(by)))
        legend(axes, drawn, names)
        return figure
    if by:
        dots_in_rows(axes, probability.ravel(), np.tile(np.arange(len(names)), len(first)))
        axes.set(
            xlim=(-0.02, 1.02), xlabel=f"probability of the model\nin each of {len(first):,} groups, and its median"
        )
    else:
        axes.bar_label(axes.barh(range(len(names)), probability[0], color=BLUE), fmt="%.3g", padding=3)
    name_rows(axes, names)
    return figure


def learning_curves(result: pd.DataFrame, ax: Where = None, what: str = "model") -> Figure:
    """Each model's probability after each trial; with groups, its mean over those that have had so many rows."""
    by = columns_before(result, "row")
    names, first, probability = _by_model(result, [*by, "row"])
    step = first.groupby(by, sort=False).cumcount().to_numpy() if by else np.arange(len(first))
    trials = first.trials.groupby(step).mean()
    means = pd.DataFrame(probability).groupby(step).mean()
    figure, (axes,) = panels(1, 1, (7, 3.5), ax)
    lines = [axes.plot(trials, means[i], **style(i).line)[0] for i in range(len(names))]
    axes.set(xlabel="trials", ylabel=("mean " if by else "") + f"probability of the {what}", ylim=(-0.02, 1.02))
    axes.locator_params("x", integer=True)
    legend(axes, lines, names)
    return figure


def term_probabilities(terms: pd.DataFrame, ax: Where = None) -> Figure:
    """A bar for each term; or with groups, a dot for each."""
    codes, names = pd.factorize(terms.term)
    figure, (axes,) = panels(1, 1, (6, 0.8 + 0.32 * min(len(names), _TALLEST)), ax)
    axes.set(xlim=(0, 1), xlabel="probability that the model has the term")
    if len(terms) > len(names):
        dots_in_rows(axes, terms.probability, codes)
        axes.set(xlim=(-0.02, 1.02), xlabel=f"{axes.get_xlabel()}\nin each group, and its median")
    else:
        axes.bar_label(axes.barh(range(len(names)), terms.probability, color=BLUE), fmt="%.3g", padding=3)
    name_rows(axes, [term_name(name) for name in names])
    return figure


def support(result: pd.DataFrame, ax: Where = None) -> Figure:
    """Support against ΔP, and posterior strength against causal power, one point a table."""
    figure, (left, right) = panels(2, 2, (4, 3.4), ax)
    for direction, rows in result.groupby("direction", sort=False):
        points = DIRECTION_STYLES[direction].points(len(rows))
        left.plot(rows.delta_p, rows.support, label=direction, **points)
        right.plot(rows.power, rows.strength, **points)
    left.axhline(0, color=GREY, linewidth=0.8)
    right.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    left.set(xlabel="ΔP", ylabel="causal support")
    right.set(xlabel="causal power", ylabel="posterior strength")
    for axes, x in ((left, result.delta_p), (right, result.power)):
        tables = "1 table" if x.count() == 1 else f"{x.count():,} tables"
        undefined = f"; undefined in {x.isna().sum():,} more" if x.hasnans else ""
        axes.set_title(tables + undefined, fontsize=10)
        axes.locator_params("x", nbins=5)
    legend(right, *left.get_legend_handles_labels())
    return figure
