"""Figures of what `graphs` and `design` return."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from nlj.causal_graphs.results import Graphs
from nlj.io.table import DO_PREFIX
from nlj.plots import BLUE, Where, arrow, box, label_link, legend, name_rows, panels, plain, results, style
from nlj.util.errors import InputError

_MOST_PANELS, _MOST_CURVES, _MOST_BARS = 12, 8, 20
_FAINTEST = 0.05
"""The least probable edge that is drawn."""
_LONGEST_NAME = 18
_MOST_LABELLED, _CROWD, _CERTAIN = 12, 6, 0.995
"""Arrows in one panel. In a crowd of nodes, one that would be labelled 1.00 is not."""
_BEND, _LABEL_PLACE = 0.13, 0.33
"""An arrow bends to its right, clear of the opposite one. Its label is off the middle, where chords cross."""
_SHADES = LinearSegmentedColormap.from_list("probability", ["#E4EEF4", BLUE])


def of_graphs(result: Graphs, kind: str | None, ax: Where = None) -> Figure:
    """The edges; or by trial, learning curves. Those are of edges if asked, and where graphs are not listed."""
    if kind not in (None, "graphs", "edges", "consensus"):
        raise InputError(f"kind must be graphs, edges or consensus, not {kind!r}")
    if result.by_trial:
        return learning_curves(result, kind in ("edges", "consensus") or not result.is_listed, ax)
    return edges(result, ax)


def edges(result: Graphs, ax: Where = None) -> Figure:
    """The nodes on a circle, and each edge as wide and as dark as it is probable. Many groups are averaged."""
    size = len(result.nodes)
    probability = result.edges.probability.to_numpy().reshape(-1, size * (size - 1))
    titles = [
        plain(", ".join(f"{name} {np.asarray(values)[place]}" for name, values in result.labels.items()), 40)
        for place in range(min(len(probability), _MOST_PANELS))
    ]
    if len(probability) > _MOST_PANELS:
        titles = [f"mean of {len(probability):,} data sets"]
        probability = pd.DataFrame(probability).mean().to_numpy()[None]
    side = (2.6 if len(titles) > 1 else 3.4) + 0.25 * size
    columns = 3 if len(titles) in (5, 6, 9) else 4  # so that the last row is as full as it can be
    figure, grid = panels(len(titles), columns, (side, side), ax)
    for axes, title, own in zip(grid, titles, probability, strict=True):
        _draw_edges(axes, result.nodes, own)
        axes.set_title(title, fontsize=10)
    label = f"probability of the edge (from {_FAINTEST:g})"
    figure.colorbar(ScalarMappable(cmap=_SHADES), ax=grid, shrink=0.6, label=label)
    return figure


def _draw_edges(axes: Axes, nodes: list[str], probability: np.ndarray) -> None:
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(nodes)) / len(nodes)
    places = np.c_[np.cos(angles), np.sin(angles)]
    boxes = [box(axes, place, plain(name, _LONGEST_NAME)) for name, place in zip(nodes, places, strict=True)]
    bend = _BEND * min(1, 4 / len(nodes))  # or it would run into a node that it passes
    causes, effects = np.nonzero(~np.eye(len(nodes), dtype=bool))
    drawn = [edge for edge in np.argsort(probability) if probability[edge] >= _FAINTEST]
    labelled = [edge for edge in drawn if len(nodes) < _CROWD or probability[edge] < _CERTAIN][-_MOST_LABELLED:]
    for edge in drawn:
        cause, effect, chance = causes[edge], effects[edge], probability[edge]
        shape = {"connectionstyle": f"arc3,rad={bend}", "joinstyle": "miter", "shrinkB": 4}
        strength = {"color": _SHADES(chance), "linewidth": 0.6 + 3.4 * chance, "mutation_scale": 11 + 6 * chance}
        arrow(boxes[cause], boxes[effect], **shape, **strength)
        if edge in labelled:
            along = places[effect] - places[cause]
            bulge = 2 * _LABEL_PLACE * (1 - _LABEL_PLACE) * bend * np.array([along[1], -along[0]])
            label_link(axes, places[cause] + _LABEL_PLACE * along + bulge, f"{chance:.2f}", fontsize=8)
    axes.set(xlim=(-1.3, 1.3), ylim=(places[:, 1].min() - 0.25, 1.2), aspect="equal")
    axes.set_axis_off()


def learning_curves(result: Graphs, of_edges: bool, ax: Where = None) -> Figure:
    """The probabilities of the likeliest graphs, or edges, after each trial. Groups are averaged; where they end on
    different graphs, by each one's own order at its end."""
    records = result.edges if of_edges else result.graphs
    names = records.cause + ">" + records.effect if of_edges else records.graph
    places = np.arange(len(records)).reshape(len(result.labels["row"]), -1)
    if not of_edges:
        starts = np.diff(np.asarray(result.labels["trials"]), prepend=np.inf) <= 0
        at_the_end = records.probability.to_numpy()[places[np.roll(starts, -1)]]
        ranks = np.argsort(-at_the_end, axis=1, kind="stable")[:, :_MOST_CURVES]
        if len(set(ranks[:, 0])) > 1:
            chosen = np.take_along_axis(places, ranks[starts.cumsum() - 1], 1)
            titles = [f"ranked {rank + 1} at the end" for rank in range(ranks.shape[1])]
            curves = records[[*result.labels, "probability"]].iloc[chosen.ravel()]
            return results.learning_curves(curves.assign(model=titles * len(chosen)), ax, "graph")
    # An early lead counts, though the last word counts for more.
    weight = np.nansum((records.probability * records.trials).to_numpy()[places], axis=0)
    likeliest = np.argsort(-weight, kind="stable")[:_MOST_CURVES]
    curves = records[[*result.labels]].assign(model=names, probability=records.probability)
    return results.learning_curves(curves.iloc[places[:, likeliest].ravel()], ax, "edge" if of_edges else "graph")


def accuracy(records: pd.DataFrame, ax: Where = None) -> Figure:
    """The ideal observer's belief in the true graph after each trial, beside how often people named it."""
    names = {"probability": "probability of the true graph", "accuracy": "people who judged it"}
    names = {column: name for column, name in names.items() if column in records}
    figure, (axes,) = panels(1, 1, (7, 3.5), ax)
    lines = [
        axes.plot(records.trials, records[column], **style(place).points() | style(place).line)[0]
        for place, column in enumerate(names)
    ]
    axes.set(xlabel="trials", ylabel="mean over problems", ylim=(0, None))
    axes.locator_params("x", integer=True)
    legend(axes, lines, list(names.values()))
    return figure


def information(records: pd.DataFrame, ax: Where = None) -> Figure:
    """A bar for each of the best interventions; with several data sets, at their mean."""
    settings = [name for name in records if name.startswith(DO_PREFIX) and records[name].dtype == "Int64"]
    bits = records.groupby(settings, dropna=False, sort=False).information.mean()
    best = bits.nlargest(_MOST_BARS)
    names = []
    for values in best.index.to_frame().itertuples(index=False):
        pairs = zip(settings, values, strict=True)
        chosen = [f"{name.removeprefix(DO_PREFIX)} = {value:.0f}" for name, value in pairs if pd.notna(value)]
        names.append(", ".join(chosen) or "only observe")
    figure, (axes,) = panels(1, 1, (6, 0.5 + 0.3 * len(best)), ax)
    axes.bar_label(axes.barh(range(len(best)), best, color=BLUE), fmt="%.3f", padding=3)
    name_rows(axes, names)
    axes.margins(x=0.1)
    axes.set_xlabel(("mean " if len(records) > len(bits) else "") + "expected information, in bits")
    return figure
