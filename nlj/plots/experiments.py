"""Figures of the published experiments. Yuille & Lu's show the two graphs, and each model's support for the second."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from nlj.data.cells import read_trials
from nlj.data.table import DataOptions
from nlj.kernels.gates import Gate
from nlj.model.structure import Structure
from nlj.model.syntax import parse
from nlj.papers import Reproduction
from nlj.papers.yuille_lu import MODELS, Experiment, Outcome
from nlj.plots import BLUE, GREY, ORANGE, RED, background

_SIGNS = {Gate.OR: "+", Gate.AND_NOT: "−", Gate.EITHER: "±"}


def figures(result: Reproduction, in_one: bool) -> dict[str, Figure]:
    """A figure for each experiment, by a name for its file; or one figure of them all."""
    panels: dict[str, tuple[float, Callable[[FigureBase], None]]] = {
        **{outcome.experiment.key: (6.4, partial(_experiment, outcome=outcome)) for outcome in result.experiments},
        "mayrhofer": (4.2, partial(background.paper, outcome=result.background)),
    }
    drawn = {}
    for name, keys in ({"all": list(panels)} if in_one else {key: [key] for key in panels}).items():
        heights = [panels[key][0] for key in keys]
        drawn[name] = Figure(figsize=(10, sum(heights)), layout="constrained")
        for key, panel in zip(
            keys, drawn[name].subfigures(len(keys), squeeze=False, height_ratios=heights).flat, strict=True
        ):
            panels[key][1](panel)
    return drawn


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
    low, high = min(outcome.table.support.min(), 0), max(outcome.table.support.max(), 0)
    bars[0].set(ylabel="support for Graph 2 (log evidence ratio)", ylim=(low - 0.7, high + 0.7))


def _structures(experiment: Experiment) -> list[Structure]:
    formulas = [parse(f"headache/n ~ {graph}") for graph in experiment.graphs]
    trials = read_trials(formulas, experiment.data, DataOptions())
    return [trials.design(formula).structure for formula in formulas]


def _graph(axes: Axes, title: str, structure: Structure, added: set[str]) -> None:
    """Each feature in a row above the effect, with an arrow that carries its polarity."""
    axes.set(title=title, xlim=(-1.1, 1.1), ylim=(-0.25, 1.3))
    axes.set_axis_off()

    def box(colour: str) -> dict[str, object]:
        return {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": colour}

    effect = axes.text(0, 0, "headache", ha="center", va="center", bbox=box(GREY))
    reach = min(0.95, 0.22 * len(structure.labels))
    for x, term, gate in zip(
        np.linspace(-reach, reach, len(structure.labels)), structure.labels, structure.gate, strict=True
    ):
        colour = RED if term in added else GREY
        label = re.sub(r"\[(.*?)\]", r" \1", term).replace(":", "\nand ")
        arrow = {"arrowstyle": "-|>", "color": colour, "patchB": effect.get_bbox_patch(), "shrinkB": 3}
        axes.annotate(label, (0, 0), (x, 1), ha="center", va="center", fontsize=9, bbox=box(colour), arrowprops=arrow)
        sign_box = {"boxstyle": "circle,pad=0.1", "facecolor": "white", "edgecolor": "none"}
        axes.text(0.55 * x, 0.55, _SIGNS[gate], ha="center", va="center", color=colour, fontsize=12, bbox=sign_box)
