"""Figures of the published experiments. Yuille & Lu's show the two graphs, and each model's support for the second."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from nlj.dataset.descriptions import Description
from nlj.dataset.options import DataOptions
from nlj.dataset.selection import read_datasets
from nlj.likelihood.gates import Gate
from nlj.model.structure import Structure
from nlj.papers import Reproduction
from nlj.papers.yuille_lu import MODELS, Experiment, Outcome
from nlj.plots import BLUE, GREY, ORANGE, RED, arrow, background, box, label_link
from nlj.plots.figure import NotebookFigure

_SIGNS = {Gate.OR: "+", Gate.AND_NOT: "−", Gate.EITHER: "±"}
_SIGN_PLACE = 0.55
"""A sign stands this share of the way from the effect to a feature."""
_INCHES_ACROSS = 10


class _Part(NamedTuple):
    """One experiment's."""

    inches_down: float
    draw: Callable[[FigureBase], None]


def figures(result: Reproduction, in_one: bool) -> dict[str, Figure]:
    """A figure for each experiment, by a name for its file; or one figure of them all."""
    parts = {each.experiment.key: _Part(6.4, partial(_experiment, outcome=each)) for each in result.experiments}
    parts["mayrhofer"] = _Part(4.2, partial(background.paper, outcome=result.background))
    if in_one:
        return {"all": _stacked(list(parts.values()))}
    return {name: _stacked([part]) for name, part in parts.items()}


def _stacked(parts: list[_Part]) -> Figure:
    heights = [part.inches_down for part in parts]
    figure = NotebookFigure((_INCHES_ACROSS, sum(heights)))
    for part, panel in zip(
        parts, figure.subfigures(len(parts), squeeze=False, height_ratios=heights).flat, strict=True
    ):
        part.draw(panel)
    return figure


def _experiment(panel: FigureBase, outcome: Outcome) -> None:
    experiment = outcome.experiment
    panel.suptitle(f"{experiment.name}: {experiment.question}", fontsize=14)
    graphs, bars = panel.subplots(2, 2, height_ratios=(2, 3))
    simpler, richer = _structures(experiment)
    _graph(graphs[0], "Graph 1: no", simpler, added=set())
    _graph(graphs[1], "Graph 2: yes", richer, added=set(richer.labels) - set(simpler.labels))
    bars[1].sharey(bars[0])
    for axes, model, colour in zip(bars, MODELS, (BLUE, ORANGE), strict=True):
        rows = outcome.table[outcome.table.model == model]
        labels = [f"{row.condition}\npeople say {row.people_say}" for row in rows.itertuples()]
        verdicts = [
            f"{row.support:+.2f}, {'agrees' if row.model_says == row.people_say else 'disagrees'}".replace("-", "−")
            for row in rows.itertuples()
        ]
        axes.bar_label(axes.bar(labels, rows.support, width=0.5, color=colour), verdicts, padding=3)
        axes.axhline(0, color=GREY, linewidth=0.8)
        axes.set_title(f"{model.capitalize()} model")
        axes.spines[["top", "right"]].set_visible(False)
    low = min(outcome.table.support.min(), 0)
    high = max(outcome.table.support.max(), 0)
    bars[0].set(ylabel="support for Graph 2 (log evidence ratio)", ylim=(low - 0.7, high + 0.7))


def _structures(experiment: Experiment) -> list[Structure]:
    models = [Description.of_text(f"headache/n ~ {graph}") for graph in experiment.graphs]
    return [dataset.graph.nodes[0] for dataset in read_datasets(models, experiment.data, DataOptions())]


def _graph(axes: Axes, title: str, structure: Structure, added: set[str]) -> None:
    """Each feature in a row above the effect, with an arrow that carries its polarity."""
    axes.set(title=title, xlim=(-1.1, 1.1), ylim=(-0.25, 1.3))
    axes.set_axis_off()

    effect = box(axes, (0, 0), "headache")
    reach = min(0.95, 0.22 * len(structure.labels))
    places = np.linspace(-reach, reach, len(structure.labels))
    for x, term, gate in zip(places, structure.labels, structure.gate, strict=True):
        colour = RED if term in added else GREY
        label = re.sub(r"\[(.*?)\]", r" \1", term).replace(":", "\nand ")
        arrow(box(axes, (x, 1), label, {"edgecolor": colour}, fontsize=9), effect, color=colour, shrinkB=3)
        label_link(axes, _SIGN_PLACE * np.array([x, 1]), _SIGNS[gate], color=colour, fontsize=12)
