"""Figures of Yuille & Lu's experiments: the two graphs, and each model's support for the second."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from nlj.data.cells import read_trials
from nlj.kernels.gates import Gate
from nlj.model.syntax import parse
from nlj.model.wiring import Wiring
from nlj.papers.yuille_lu import MODELS, Experiment, Outcome
from nlj.plots import BLUE, GREY, ORANGE, RED

_SIGNS = {Gate.OR: "+", Gate.AND_NOT: "−", Gate.EITHER: "±"}


def figure(outcomes: Sequence[Outcome]) -> Figure:
    whole = Figure(figsize=(10, 6.4 * len(outcomes)), layout="constrained")
    for panel, outcome in zip(whole.subfigures(len(outcomes), squeeze=False).flat, outcomes, strict=True):
        _experiment(panel, outcome)
    return whole


def _experiment(panel: SubFigure, outcome: Outcome) -> None:
    experiment = outcome.experiment
    panel.suptitle(f"{experiment.name}: {experiment.question}", fontsize=14)
    graphs, bars = panel.subplots(2, 2, height_ratios=(2, 3))
    simpler, richer = _wirings(experiment)
    _graph(graphs[0], "Graph 1: no", simpler, added=set())
    _graph(graphs[1], "Graph 2: yes", richer, added=set(richer.terms) - set(simpler.terms))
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


def _wirings(experiment: Experiment) -> list[Wiring]:
    formulas = [parse(f"headache/n ~ {graph}") for graph in experiment.graphs]
    trials = read_trials(formulas, experiment.data, by=[], count=None, drop=[], missing="error")
    return [trials.design(formula).wiring for formula in formulas]


def _graph(axes: Axes, title: str, wiring: Wiring, added: set[str]) -> None:
    """Each feature in a row above the effect, with an arrow that carries its polarity."""
    axes.set(title=title, xlim=(-1.1, 1.1), ylim=(-0.25, 1.3))
    axes.set_axis_off()

    def box(colour: str) -> dict[str, object]:
        return {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": colour}

    effect = axes.text(0, 0, "headache", ha="center", va="center", bbox=box(GREY))
    reach = min(0.95, 0.22 * len(wiring.terms))
    for x, term, gate in zip(np.linspace(-reach, reach, len(wiring.terms)), wiring.terms, wiring.gate, strict=True):
        colour = RED if term in added else GREY
        label = re.sub(r"\[(.*?)\]", r" \1", term).replace(":", "\nand ")
        arrow = {"arrowstyle": "-|>", "color": colour, "patchB": effect.get_bbox_patch(), "shrinkB": 3}
        axes.annotate(label, (0, 0), (x, 1), ha="center", va="center", fontsize=9, bbox=box(colour), arrowprops=arrow)
        sign_box = {"boxstyle": "circle,pad=0.1", "facecolor": "white", "edgecolor": "none"}
        axes.text(0.55 * x, 0.55, _SIGNS[gate], ha="center", va="center", color=colour, fontsize=12, bbox=sign_box)
