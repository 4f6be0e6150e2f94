"""Figures of estimated weights."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from nlj.analysis.posteriors import Posterior
from nlj.plots import (
    BLUE,
    GREY,
    RED,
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
from nlj.util.errors import InputError, TooLargeError

_MOST_ROWS, _MOST_PANELS, _MOST_NAMED = 300, 48, 10
_COLUMNS = 4
_POINTS, _SAMPLED_POINTS = 200, 50


def intervals(summary: pd.DataFrame, ax: Where = None) -> Figure:
    """Each weight with its interval; one that is not identified is its flat range alone. Many groups get a dot each."""
    if summary.empty:
        raise InputError("there is no free weight to draw")
    if len(summary) > _MOST_ROWS:
        return spread(summary, ax)
    figure, (axes,) = panels(1, 1, (6, 0.6 + 0.28 * len(summary)), ax)
    known = summary.identified.to_numpy(bool)
    prevents = (summary.gate == "and-not").to_numpy()
    kinds = {
        "generative": (known & ~prevents, BLUE, "o"),
        "preventive": (known & prevents, RED, "s"),
        "not identified": (~known, GREY, ""),
    }
    drawn = {}
    for kind, (chosen, colour, marker) in kinds.items():
        if len(rows := np.flatnonzero(chosen)):
            own = summary.iloc[rows]
            lines = axes.hlines(rows, own.lower, own.upper, colour, "dotted" if kind == "not identified" else "solid")
            drawn[kind] = lines, *axes.plot(own.weight, rows, color=colour, marker=marker, linestyle="none")
    name_rows(axes, _names(summary[columns_before(summary, "gate")]))
    axes.set(xlim=(-0.02, 1.02), xlabel="weight, with its interval")
    legend(axes, list(drawn.values()), list(drawn))
    return figure


def _names(keys: pd.DataFrame) -> list[str]:
    """Such as `participant 3, background`."""
    if keys.columns[-2:].tolist() == ["effect", "term"]:
        keys = keys.assign(term=keys.effect + " ~ " + keys.term).drop(columns="effect")
    words = [keys[key].map(term_name if key == "term" else lambda value, key=key: f"{key} {value}") for key in keys]
    return [", ".join(parts) for parts in zip(*words, strict=True)]


def spread(summary: pd.DataFrame, ax: Where) -> Figure:
    """A row for each weight, with a dot for each group."""
    rows, labels = pd.factorize(np.array(_names(summary[[key for key in ("effect", "term") if key in summary]])))
    if len(labels) > _MOST_ROWS:
        raise TooLargeError(f"a figure holds {_MOST_ROWS} weights, and there are {len(labels):,}")
    figure, (axes,) = panels(1, 1, (6, 0.6 + 0.45 * len(labels)), ax)
    dots_in_rows(axes, summary.weight, rows)
    name_rows(axes, labels)
    groups = np.bincount(rows).max()
    axes.set(xlim=(-0.02, 1.02), xlabel="weight" + f"\nin each of {groups:,} groups, and its median" * bool(groups > 1))
    return figure


def pooled(posterior: Posterior, ax: Where = None) -> Figure:
    """A panel for each weight: the population's density, and under it each group's weight, alone and pooled."""
    means, alone = posterior.mean, posterior.alone
    if len(means.columns) > _MOST_PANELS:
        raise TooLargeError(f"a figure holds {_MOST_PANELS} populations, and there are {len(means.columns):,}")
    figure, grid = panels(len(means.columns), _COLUMNS, (3.2, 2.8), ax)
    edges = np.linspace(0, 1, _POINTS + 1)
    for axes, term, shares in zip(grid, means, posterior.population_shares(edges), strict=True):
        axes.plot((edges[1:] + edges[:-1]) / 2, shares.T / shares.max(), color=GREY)
        ends = np.stack([alone[term], means[term]])
        fading = float(np.clip(20 / len(means), 0.1, 0.8))
        axes.plot(ends, [-1, -0.25], color=BLUE, alpha=fading / 2, linewidth=0.6)
        for own, height in zip(ends, (-1, -0.25), strict=True):
            axes.plot(own, np.full(len(own), height), "o", color=BLUE, alpha=fading, markersize=3)
        axes.set(xlim=(-0.02, 1.02), xlabel="weight", title=plain(term_name(term), 30))
        axes.set_yticks([-1, -0.25, 0.5], ["alone", "pooled", "population"])
    return figure


def densities(posterior: Posterior, ax: Where = None) -> Figure:
    """A panel for each weight, with a curve for each group."""
    groups = posterior.by_group()
    curves = [each.density(_SAMPLED_POINTS if each.method == "sampled" else _POINTS) for each in groups.values()]
    terms = curves[0].columns
    is_named = len(curves) <= _MOST_NAMED
    if len(terms) > _MOST_PANELS:
        raise TooLargeError(f"a figure holds {_MOST_PANELS} densities, and there are {len(terms):,}")
    figure, grid = panels(len(terms), _COLUMNS, (2.6, 2), ax)
    styles = [style(i).line if is_named else {"color": BLUE, "alpha": 0.3} for i in range(len(curves))]
    for axes, term in zip(grid, terms, strict=True):
        lines = [axes.plot(curve[term], **own)[0] for curve, own in zip(curves, styles, strict=True)]
        axes.set(xlim=(0, 1), ylim=(0, None), yticks=[], xlabel="weight", title=plain(term_name(term), 30))
        axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        axes.spines["left"].set_visible(False)
    for axes in grid[::_COLUMNS]:
        axes.set_ylabel("posterior density")
    if is_named and len(curves) > 1:
        legend(grid[:_COLUMNS][-1], lines, list(groups), ", ".join(posterior.method.index.names))
    return figure
