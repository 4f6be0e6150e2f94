"""Figures of the causal background."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure, FigureBase

from nlj.papers.mayrhofer import SOURCE, Outcome
from nlj.plots import BLUE, GREY, Where, panels, plain, style

_MOST_LABELS = 40


def together(matrix: pd.DataFrame, ax: Where = None) -> Figure:
    """The co-clustering matrix, with effects ordered so that categories form blocks."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    distances = 1 - matrix.to_numpy()[np.triu_indices(len(matrix), 1)]
    order = leaves_list(linkage(distances, "average")) if len(matrix) > 1 else [0]
    figure, (axes,) = panels(1, 1, (6, 5.4), ax)
    axes.spines[:].set_visible(True)
    image = axes.imshow(matrix.to_numpy()[np.ix_(order, order)], cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    names = [plain(name, 20) for name in matrix.index[order]] if len(matrix) <= _MOST_LABELS else []
    axes.set_xticks(range(len(names)), names, rotation=90)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="effect", ylabel="effect")
    axes.set_title(f"Which of the {len(matrix)} effects belong together")
    axes.figure.colorbar(image, ax=axes, label="probability of being in one category", shrink=0.8)
    return figure


def paper(panel: FigureBase, outcome: Outcome) -> None:
    """The paper's figure of main effects, and the two slopes in every setting of the grid."""
    panel.suptitle(f"{SOURCE}: do other effects tell about the target, once the cause is known?", fontsize=14)
    absent, present, grid = panel.subplots(1, 3)
    findings = ("Cause absent\npeople: low and flat", "Cause present\npeople: rising, more with the same colour")
    for cause, (axes, title) in enumerate(zip((absent, present), findings, strict=True)):
        for factor, own in (("same", style(0)), ("other", style(1))):
            rows = outcome.effects[(outcome.effects.cause == cause) & (outcome.effects.factor == factor)]
            axes.plot(rows.level, rows.rating, **own.points() | own.line, label=f"{factor} colour")
        axes.set(xticks=range(3), xlim=(-0.2, 2.2), ylim=(0, 1), xlabel="effects present")
        axes.set_title(title, fontsize=10)
    absent.set_ylabel("probability of the target")
    absent.legend(frameon=False)
    grid.plot(outcome.grid.other_slope, outcome.grid.same_slope, ".", color=BLUE, alpha=0.4)
    grid.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    top = 1.05 * outcome.grid.same_slope.max()
    grid.set(xlabel="other-colour slope", ylabel="same-colour slope", xlim=(0, top), ylim=(0, top))
    grid.set_title(f"{len(outcome.grid)} settings of the\nunpublished hyperparameters", fontsize=10)
    for axes in (absent, present, grid):
        axes.spines[["top", "right"]].set_visible(False)
