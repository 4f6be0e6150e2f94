"""Figures of the causal background."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure, FigureBase

from nlj.papers.mayrhofer import SOURCE, Outcome
from nlj.plots import BLUE, GREY, Where, panels, plain, style

_MOST_LABELS = 40
_LEVEL_CHARACTERS = 2
"""Longer names are turned on their side."""


def together(matrix: pd.DataFrame, ax: Where = None) -> Figure:
    """The co-clustering matrix, with effects ordered so that categories form blocks."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    distances = 1 - matrix.to_numpy()[np.triu_indices(len(matrix), 1)]
    order = leaves_list(linkage(distances, "average")) if len(matrix) > 1 else [0]
    figure, (axes,) = panels(1, 1, (6, 5.4), ax)
    axes.spines[:].set_visible(True)
    image = axes.imshow(matrix.to_numpy()[np.ix_(order, order)], cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    names = [plain(name, 20) for name in matrix.index[order]] if len(matrix) <= _MOST_LABELS else []
    axes.set_xticks(
        range(len(names)), names, rotation=90 if any(len(name) > _LEVEL_CHARACTERS for name in names) else 0
    )
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="effect", ylabel="effect")
    axes.set_title(f"Which of the {len(matrix)} effects belong together")
    axes.figure.colorbar(image, ax=axes, label="probability of being in one category", shrink=0.8)
    return figure


def main_effects(effects: pd.DataFrame, ax: Where = None) -> Figure:
    """A panel for each state of the cause, with a line for each factor."""
    by_cause = effects.groupby("cause")
    figure, grid = panels(by_cause.ngroups, 2, ax=ax)
    for axes, (cause, of_cause) in zip(grid, by_cause, strict=True):
        for place, (factor, rows) in enumerate(of_cause.groupby("factor", sort=False)):
            axes.plot(rows.level, rows.rating, **style(place).points() | style(place).line, label=f"{factor} colour")
        axes.set(xticks=of_cause.level.unique(), xlabel="effects present", xmargin=0.1)
        axes.set_title("Cause present" if cause else "Cause absent", fontsize=10)
    grid[-1].sharey(grid[0])
    grid[0].autoscale(axis="y")
    grid[0].set_ylabel("mean rating")
    grid[0].legend(frameon=False)
    return figure


def paper(panel: FigureBase, outcome: Outcome) -> None:
    """The paper's figure of main effects, and the two slopes in every setting of the grid."""
    panel.suptitle(f"{SOURCE}: do other effects tell about the target, once the cause is known?", fontsize=14)
    absent, present, grid = panel.subplots(1, 3)
    main_effects(outcome.effects, [absent, present])
    for axes, finding in ((absent, "low and flat"), (present, "rising, more with the same colour")):
        axes.set_title(f"{axes.get_title()}\npeople: {finding}", fontsize=10)
        axes.set_ylim(0, 1)
    absent.set_ylabel("probability of the target")
    grid.plot(outcome.grid.other_slope, outcome.grid.same_slope, ".", color=BLUE, alpha=0.4)
    grid.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    top = 1.05 * outcome.grid.same_slope.max()
    grid.set(xlabel="other-colour slope", ylabel="same-colour slope", xlim=(0, top), ylim=(0, top))
    grid.set_title(f"{len(outcome.grid)} settings of the\nunpublished hyperparameters", fontsize=10)
    grid.spines[["top", "right"]].set_visible(False)
