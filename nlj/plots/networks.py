"""A network as a graph, causes above their effects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

from nlj.errors import InputError, TooLargeError
from nlj.kernels.gates import is_generative, is_negated
from nlj.model import tables
from nlj.model.circuits import Circuit
from nlj.model.structure import NO_FEATURE, ROOT, Structure
from nlj.plots import BLUE, GREY, RED, circuits, plain
from nlj.reasoning.evidence import Values
from nlj.reasoning.networks import Network

MAX_VARIABLES = 250
_MOST_LABELLED_LINKS = 60
_SWEEPS, _MOST_TABLED = 6, 12
_ALONG_A_LINK, _LABEL_SIZE = np.array([0.5, 0.36, 0.62, 0.26, 0.7]), np.array([[[0.3, 0.14]]])
"""Where a weight may stand, best first; and the room that it needs."""
_INCHES_ACROSS, _INCHES_DOWN = 1.35, 1.15
_STYLES: dict[str, tuple[str, Any]] = {"raises": (BLUE, "-"), "lowers": (RED, "--"), "does both": (GREY, ":")}


def draw(
    model: Circuit | Network, given: Values = None, *, do: Values = None, had: Values = None, ax: Axes | None = None
) -> Figure:
    """A Matplotlib figure of a circuit's gates, after Yuille & Lu's; or of a network's graph.

    Each variable of a network shows its probability, with the arguments of `Network.query`; and each link, its weight.
    """
    if isinstance(model, Circuit):
        if given or do or had or ax:
            raise InputError("a circuit is drawn alone: to show a case, draw nlj.network(circuit)")
        return circuits.draw(model)
    graph = model.graph
    if len(graph.variables) > MAX_VARIABLES:
        raise TooLargeError(f"a figure holds {MAX_VARIABLES} variables, and this network has {len(graph.variables):,}")
    try:
        probabilities = model.query(given, do=do, had=had).to_numpy()
    except InputError:
        if given or do or had:
            raise
        probabilities = np.full(len(graph.variables), np.nan)  # as for free weights: the graph is still worth seeing
    marks = {
        name: mark for values, mark in ((given, "seen"), (do, "set"), (had, "had")) for name in model.named(values)
    }
    places = layered([*graph.parents, *[()] * (len(graph.variables) - len(graph.nodes))])
    width, height = np.ptp(places, axis=0) + 1
    axes = (
        ax or Figure((max(3.2, _INCHES_ACROSS * width), 0.3 + _INCHES_DOWN * height), layout="constrained").subplots()
    )
    axes.set(xlim=(places[:, 0].min() - 0.5, places[:, 0].max() + 0.5), ylim=(height - 0.5, -0.5))
    axes.set_axis_off()
    boxes = [
        _box(axes, place, name, probability, marks.get(name) if not had or marks.get(name) != "seen" else None)
        for place, name, probability in zip(places, graph.names, probabilities, strict=True)
    ]
    weights, kinds = model.settled_weights, set()
    labels = [(np.inf, np.inf)] if sum(map(len, graph.parents)) <= _MOST_LABELLED_LINKS else None
    for node, (structure, parents) in enumerate(zip(graph.nodes, graph.parents, strict=True)):
        for place, (kind, weight) in _influences(structure, weights[graph.features_of(node)]).items():
            _link(axes, boxes[parents[place]], boxes[node], kind, weight, labels)
            kinds.add(kind)
    if kinds - {"raises"}:
        handles = [Line2D([], [], color=c, linestyle=line, label=k) for k, (c, line) in _STYLES.items() if k in kinds]
        axes.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, frameon=False, fontsize=8)
    figure: Any = axes.figure
    return figure


def layered(parents: Sequence[Sequence[int]]) -> np.ndarray:
    """`[variable, (across, down)]`: in layers, each ordered by its neighbours' mean places (Sugiyama et al. 1981)."""
    size = len(parents)
    links = np.zeros((size, size), bool)
    for child, causes in enumerate(parents):
        links[list(causes), child] = True
    down = np.zeros(size, int)
    while not np.array_equal(down, deeper := (links * (down[:, None] + 1)).max(0)):
        down = deeper
    just_above = np.where(links, down[None], size).min(1) - 1
    down = np.where(links.any(1) & ~links.any(0), just_above, down)
    neighbours, across = links | links.T, np.arange(size, dtype=float)
    for sweep in range(_SWEEPS):
        for layer in np.unique(down)[:: 1 - 2 * (sweep % 2)]:
            own = np.flatnonzero(down == layer)
            pull = (neighbours[own] @ across + across[own] / size) / (neighbours[own].sum(1) + 1 / size)
            across[own[np.argsort(pull if sweep else own, kind="stable")]] = np.arange(len(own)) - (len(own) - 1) / 2
    return np.column_stack([across, down])


def _box(axes: Axes, place: np.ndarray, name: str, probability: float, mark: str | None) -> Text:
    """Shaded by its probability."""
    is_known = not np.isnan(probability)
    value = f"{mark} {probability:.0f}" if mark else f"{probability:.3g}"
    fill = tuple(1 - 0.45 * probability * (1 - np.array(to_rgba(BLUE)))) if is_known else "white"
    frame = {"boxstyle": "round,pad=0.35", "facecolor": fill, "edgecolor": "black" if mark else GREY}
    label = plain(name, 18) + f"\n{value}" * is_known
    return axes.text(
        place[0],
        place[1],
        label,
        ha="center",
        va="center",
        fontsize=9,
        bbox=frame | {"linewidth": 2 if mark else 0.8},
        zorder=3,
    )


def _influences(structure: Structure, weights: np.ndarray) -> Mapping[int, tuple[str, float]]:
    """For each input that a gate reads: which way it moves the effect, and its weight if it has just one."""
    (parent, feature), rows = structure.nodes, structure.literals()
    raises: dict[int, bool] = {ROOT: True}
    found: dict[int, list[tuple[bool, int]]] = {}
    for node, gate in enumerate(structure.gate.tolist()):
        raises[node] = raises[parent[node]] == (is_generative(gate) != is_negated(gate))
        for number in [] if feature[node] == NO_FEATURE else rows[feature[node]]:
            found.setdefault(abs(number) - 1, []).append((raises[node] == (number > 0), feature[node]))

    def summary(uses: list[tuple[bool, int]]) -> tuple[str, float]:
        ways, features = map(set, zip(*uses, strict=True))
        kind = "does both" if len(ways) > 1 else "raises" if ways.pop() else "lowers"
        return kind, weights[features.pop()] if len(features) == 1 else np.nan

    influences = {place: summary(uses) for place, uses in found.items()}
    unclear = [place for place, (kind, _) in influences.items() if kind == "does both"]
    if unclear and len(structure.inputs) <= _MOST_TABLED and not np.isnan(weights).any():  # the weights may settle it
        table = tables.table(Circuit(structure, weights))
        for place in unclear:
            changes = np.diff(table, axis=place).round(12)
            if changes.min() >= 0 or changes.max() <= 0:
                influences[place] = "raises" if changes.min() >= 0 else "lowers", np.nan
    return influences


def _link(axes: Axes, cause: Text, effect: Text, kind: str, weight: float, labels: list[Any] | None) -> None:
    """`labels` has the places of the weights written so far, or is None to write none."""
    start, end = np.array(cause.get_position()), np.array(effect.get_position())
    bend = 0.3 if end[1] - start[1] > 1 and abs(end[0] - start[0]) < 1 else 0.0  # around the layers between
    colour, line = _STYLES[kind]
    style = {"arrowstyle": "-|>", "color": colour, "linestyle": line, "connectionstyle": f"arc3,rad={bend}"}
    ends = {"patchA": cause.get_bbox_patch(), "patchB": effect.get_bbox_patch()}
    width = {"linewidth": 1.0 if np.isnan(weight) else 0.5 + 1.3 * weight}
    axes.annotate("", tuple(end), tuple(start), arrowprops=style | ends | width, zorder=4)
    if labels is not None and not np.isnan(weight):
        along = _ALONG_A_LINK[:, None]
        places = start + along * (end - start)
        places[:, :1] -= 2 * along * (1 - along) * bend * (end[1] - start[1]) * _INCHES_DOWN / _INCHES_ACROSS
        room = (abs(places[:, None] - np.array(labels)[None]) / _LABEL_SIZE).max(2).min(1)
        x, y = places[room.clip(max=1).argmax()]
        labels.append((x, y))
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        axes.text(x, y, f"{weight:.2g}", ha="center", va="center", fontsize=7, color=colour, bbox=backing, zorder=5)
