"""The field's figure: people's mean ratings by condition, and each theory's predictions beneath."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nlj.plots import GREY, SKY, Where, panels, plain

MOST_BLOCKS = 8
"""Side by side, unless more are asked for."""
_INCHES_A_CONDITION, _WIDEST = 0.3, 14
_NARROWEST = 7
"""The room of a block of few conditions, in conditions."""
_MOST_BARS = 130
"""More bars than this have no room for names or for gaps between them, and are put in the order of their ratings."""
_LEVEL_CHARACTERS = 5
"""Longer names are turned on their side."""
_PEOPLE = "#B8B8B8"


def score_note(r: float, conditions: int, name: str = "r") -> str:
    """A correlation as psychologists write it, with what it covers."""
    value = f"{r:z.2f}".replace("0.", ".").replace("-", "−")
    return f"no {name}" if np.isnan(r) else f"{name} = {value} over {conditions:,} conditions"


def group_title(labels: dict[str, object]) -> str:
    return ", ".join(f"{name.replace('_', ' ')}: {value}" for name, value in labels.items())


class Prediction(NamedTuple):
    values: np.ndarray
    note: str
    """Its score."""


class Block(NamedTuple):
    """A column of the figure. Every array has one entry a condition."""

    title: str
    names: list[str]
    rating: np.ndarray
    sd: np.ndarray
    n: np.ndarray
    predictions: list[Prediction]


def people_and_theories(
    blocks: Sequence[Block], theories: Sequence[str], of_conditions: str, level: float, ax: Where
) -> Figure:
    """`of_conditions` says what the conditions' names are."""
    widths = [max(len(block.rating), _NARROWEST) for block in blocks]
    size = np.clip(_INCHES_A_CONDITION * sum(widths), 4, _WIDEST) / len(blocks), 1.05 + 1 / (1 + len(theories))
    figure, grid = panels(len(blocks) * (1 + len(theories)), len(blocks), size, ax, width_ratios=widths)
    reaches, meaning = _error_bars(blocks, level)
    has_room = sum(widths) <= _MOST_BARS
    is_crowded = _INCHES_A_CONDITION * sum(widths) > _WIDEST
    for place, (block, reach) in enumerate(zip(blocks, reaches, strict=True)):
        column = grid[place :: len(blocks)]
        _draw_block(column, block, reach, has_room, is_crowded)
        column[0].set_title(plain(block.title[:1].upper() + block.title[1:], 3 * widths[place] + 20), fontsize=10)
        for axes in column:
            axes.tick_params(axis="y", labelsize=8, labelleft=not place)
        if place == np.argmax(widths):
            caption = of_conditions if has_room else "conditions, in order of rating"
            column[-1].set_xlabel(f"{caption}\n(bars: predictions; dots: people's means)", fontsize=8)
    lows, highs = zip(*(axes.get_ylim() for axes in grid), strict=True)
    for axes in grid:
        axes.set_ylim(min(lows), max(highs))
    for axes, name in zip(grid[:: len(blocks)], [f"People\nmean{meaning}", *theories], strict=True):
        lines = [plain(line, 30) for line in name.split("\n")]
        axes.set_ylabel("\n".join(lines), rotation=0, ha="right", va="center", fontsize=9)
    return figure


def _draw_block(column: Sequence[Axes], block: Block, reach: np.ndarray, has_room: bool, is_crowded: bool) -> None:
    """People in the first axes, with error bars of this `reach`, and a theory in each of the others."""
    people, *beneath = column
    x = np.arange(len(block.rating))
    order = x if has_room else np.argsort(block.rating, kind="stable")
    _bars(people, block.rating[order], _PEOPLE, has_room)
    people.errorbar(x, block.rating[order], reach[order], fmt="none", ecolor="black", elinewidth=0.4 + has_room / 2)
    for axes, prediction in zip(beneath, block.predictions, strict=True):
        _bars(axes, prediction.values[order], SKY, has_room)
        axes.plot(x, block.rating[order], "o", color="black", markersize=1.5 if is_crowded else 2.5)
        axes.set_title(prediction.note, fontsize=8, loc="right", pad=2)
    for axes in column:
        axes.axhline(0, color=GREY, linewidth=0.6)
        axes.set(xlim=(-0.7, len(x) - 0.3), xticks=[])
    if has_room:
        _name_conditions(column[-1], block.names, is_crowded)


def _error_bars(blocks: Sequence[Block], level: float) -> tuple[list[np.ndarray], str]:
    """Student's intervals; or standard deviations, if no number of people is known."""
    from scipy.special import stdtrit

    intervals = [stdtrit(block.n - 1, (1 + level) / 2) * block.sd / np.sqrt(block.n) for block in blocks]
    for reaches, meaning in ((intervals, f", {100 * level:g}% interval"), ([block.sd for block in blocks], " ± SD")):
        if any(np.isfinite(reach).any() for reach in reaches):
            return reaches, meaning
    return intervals, ""


def _bars(axes: Axes, heights: np.ndarray, colour: str, apart: bool) -> None:
    if apart:
        axes.bar(range(len(heights)), heights, 0.75, color=colour)
    else:
        axes.stairs(heights, np.arange(len(heights) + 1) - 0.5, fill=True, color=colour)


def _name_conditions(axes: Axes, names: list[str], is_crowded: bool) -> None:
    stacked = [name.split(" vs ") for name in names]
    if not is_crowded and max(len(line) for lines in stacked for line in lines) <= _LEVEL_CHARACTERS:
        axes.set_xticks(range(len(names)), ["\n".join(map(plain, lines)) for lines in stacked], fontsize=7)
    else:
        axes.set_xticks(range(len(names)), [plain(name, 28) for name in names], rotation=90, fontsize=7 - is_crowded)
