"""A network as a graph, causes above their effects."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

from nlj.formats.results import model_in
from nlj.likelihood.gates import is_generative, is_negated
from nlj.model import tables
from nlj.model.circuits import Circuit
from nlj.model.graph import Graph
from nlj.model.structure import NO_FEATURE, ROOT, Structure
from nlj.plots import BLUE, GREY, RED, arrow, box, circuits, label_link, plain
from nlj.plots.figure import NotebookFigure
from nlj.queries.findings import Values, reader_of
from nlj.queries.network import Network
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_DRAWN_VARIABLES

_MOST_LABELLED_LINKS = 60
_SWEEPS = 6
"""The search for an order within the layers makes so many sweeps."""
_MOST_TABLED = 12
"""Parents, up to which a node's table may settle the way that a cause acts."""
_ALONG_A_LINK = np.array([0.5, 0.36, 0.62, 0.26, 0.7])
"""Where a weight may stand, best first."""
_LABEL_SIZE = np.array([0.3, 0.14])
_BEND = 0.3
_DARKEST_SHADE = 0.45
_LONGEST_NAME = 18
_LEAST_WIDTH, _MARGIN = 3.2, 0.3
"""Both are in inches."""
_INCHES_ACROSS, _INCHES_DOWN = 1.35, 1.15
_STYLES: dict[str, tuple[str, Any]] = {"raises": (BLUE, "-"), "lowers": (RED, "--"), "does both": (GREY, ":")}
_BY_STATE = "depends on the state"
_STYLES[_BY_STATE] = GREY, "-"
_SHOWN_STATES = 3


class _Influence(NamedTuple):
    """The influence of a cause on an effect."""

    kind: str
    """A key of `_STYLES`."""
    weight: float
    """NaN unless it has just one."""


def draw(
    model: Circuit | Network, given: Values = None, *, do: Values = None, had: Values = None, ax: Axes | None = None
) -> Figure:
    """A Matplotlib figure of a circuit's gates, after Yuille & Lu's; or of a network's graph.

    Each variable of a network shows its probability, with the arguments of `Network.query`; and each link, its weight.
    """
    model = model_in(model)
    has_case = any(values is not None and len(values) for values in (given, do, had))
    if isinstance(model, Circuit):
        if has_case or ax:
            raise InputError("a circuit is drawn alone: to show a case, draw nlj.network(circuit)")
        return circuits.draw(model)
    if not isinstance(model, Network):
        raise InputError(f"a figure is of one circuit or one network, and this is {type(model).__name__.lower()!r}")
    graph = model.graph
    shown = [indicator for indicator in range(len(graph.indicators)) if not graph.earlier(indicator)]
    if len(shown) > MAX_DRAWN_VARIABLES:
        raise TooLargeError(f"a figure holds {MAX_DRAWN_VARIABLES} variables, and this network has {len(shown):,}")
    marks = _marks(model, given, do, had)
    try:
        probabilities = model.query(given, do=do, had=had).to_numpy()
    except InputError:
        if has_case:
            raise
        probabilities = np.full(len(graph.indicators), np.nan)  # as for free weights: the graph is still worth seeing

    place_of = {indicator: place for place, indicator in enumerate(shown)}
    read = [*graph.depends_on, *[()] * (len(graph.indicators) - len(graph.nodes))]
    places = layered([[place_of[parent] for parent in read[each] if parent in place_of] for each in shown])
    axes = _axes_for(places, ax)
    boxes = {
        each: _box(axes, place, *_text(graph, each, probabilities, marks))
        for each, place in zip(shown, places, strict=True)
    }
    _draw_links(axes, model, boxes)
    figure: Any = axes.figure
    return figure


def _marks(net: Network, given: Values, do: Values, had: Values) -> dict[int, str]:
    """Each variable's mark. What was seen need not hold in a counterfactual world, so there it has none."""
    reader = reader_of(net.graph)
    seen = dict.fromkeys(reader.states(given, "given"), "seen")
    settings = dict.fromkeys(reader.states(do, "do"), "set")
    changed = dict.fromkeys(reader.states(had, "had"), "had")
    return settings | changed if changed else seen | settings


def _axes_for(places: np.ndarray, axes: Axes | None) -> Axes:
    across = places[:, 0]
    width, height = np.ptp(places, axis=0) + 1
    if axes is None:
        size = max(_LEAST_WIDTH, _INCHES_ACROSS * width), _MARGIN + _INCHES_DOWN * height
        axes = NotebookFigure(size).subplots()
    axes.set(xlim=(across.min() - 0.5, across.max() + 0.5), ylim=(height - 0.5, -0.5))
    axes.set_axis_off()
    return axes


def layered(parents: Sequence[Sequence[int]]) -> np.ndarray:
    """`[variable, (across, down)]`: in layers, each ordered by its neighbours' mean places (Sugiyama et al. 1981)."""
    size = len(parents)
    links = np.zeros((size, size), bool)
    for child, causes in enumerate(parents):
        links[list(causes), child] = True
    down = _depths(links)
    # A variable is slightly its own neighbour, so that one with no others stays where it is.
    pulls = (links | links.T) + np.eye(size) / size
    across = np.arange(size, dtype=float)
    for sweep in range(_SWEEPS):
        layers = np.unique(down)
        for layer in layers[::-1] if sweep % 2 else layers:
            own = np.flatnonzero(down == layer)
            wanted = pulls[own] @ across / pulls[own].sum(1) if sweep else own
            across[own[np.argsort(wanted, kind="stable")]] = np.arange(len(own)) - (len(own) - 1) / 2
    return np.column_stack([across, down])


def _depths(links: np.ndarray) -> np.ndarray:
    """The longest path to each variable in `links[cause, effect]`; but a root is just above its highest effect."""
    down = np.zeros(len(links), int)
    while not np.array_equal(down, deeper := (links * (down[:, None] + 1)).max(0)):
        down = deeper
    just_above = np.where(links, down[None], len(links)).min(1) - 1
    is_root = links.any(1) & ~links.any(0)
    return np.where(is_root, just_above, down)


def _text(graph: Graph, first: int, probabilities: np.ndarray, marks: dict[int, str]) -> tuple[str, float, bool]:
    """A variable's label, the probability by which it is shaded, and whether it is marked."""
    siblings, mark = list(graph.siblings(first)), marks.get(first)
    own = probabilities[siblings]
    lines = [graph.indicators[first].column if len(siblings) > 1 else graph.names[first]]
    if len(siblings) == 1:
        lines += [] if np.isnan(own[0]) else [f"{mark} {own[0]:.0f}" if mark else f"{own[0]:.3g}"]
        return "\n".join(plain(line, _LONGEST_NAME) for line in lines), own[0], bool(mark)
    states = graph.indicators[first].states or ()
    own = np.append(own, 1 - own.sum())[: len(states)].clip(0)
    is_marked = all(sibling in marks for sibling in siblings)
    if is_marked and not np.isnan(own).any():
        lines.append(f"{mark} {states[own.argmax()]}")
    elif not np.isnan(own).any():
        likeliest = np.sort(np.argsort(-own, kind="stable")[:_SHOWN_STATES])
        lines += [f"{own[state]:.2f} {states[state]}" for state in likeliest]
    return "\n".join(plain(line, _LONGEST_NAME) for line in lines), np.nan, is_marked


def _box(axes: Axes, place: np.ndarray, label: str, probability: float, is_marked: bool) -> Text:
    """Shaded by its probability."""
    frame: dict[str, Any] = {"edgecolor": "black", "linewidth": 2} if is_marked else {"linewidth": 0.8}
    if not np.isnan(probability):
        frame["facecolor"] = tuple(1 - _DARKEST_SHADE * probability * (1 - np.array(to_rgba(BLUE))))
    return box(axes, place, label, frame, fontsize=9)


def _draw_links(axes: Axes, net: Network, boxes: dict[int, Text]) -> None:
    graph, weights = net.graph, net.settled_weights
    is_labelled = sum(map(len, graph.parents)) <= _MOST_LABELLED_LINKS
    labels = [np.full(2, np.inf)]
    kinds = set()
    for node in (node for node in boxes if node < len(graph.nodes)):
        for cause, influence in _influences_on(graph, node, weights).items():
            spots = _arrow(boxes[cause], boxes[node], influence)
            kinds.add(influence.kind)
            if is_labelled and not np.isnan(influence.weight):
                labels.append(_label(axes, spots, labels, influence))
    if kinds - {"raises"}:
        shown = {kind: style for kind, style in _STYLES.items() if kind in kinds}
        handles = [Line2D([], [], color=colour, linestyle=line, label=kind) for kind, (colour, line) in shown.items()]
        axes.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, frameon=False, fontsize=8)


def _influences_on(graph: Graph, node: int, weights: np.ndarray) -> dict[int, _Influence]:
    """By the first indicator of each variable that a gate reads. A variable of levels is neither raised nor lowered."""
    by_state = _Influence(_BY_STATE, np.nan)
    if node in graph.levels:
        return {graph.siblings(cause)[0]: by_state for cause in graph.depends_on[node]}
    own = _influences(graph.nodes[node], weights[graph.features_of(node)])
    by_cause = {graph.parents[node][place]: influence for place, influence in own.items()}
    return {graph.siblings(cause)[0]: by_state if cause in graph.levels else each for cause, each in by_cause.items()}


def _influences(structure: Structure, weights: np.ndarray) -> dict[int, _Influence]:
    """The influence of each input that a gate reads."""
    influences = {}
    for place, uses in _uses(structure).items():
        ways = {raises for raises, _ in uses}
        features = {feature for _, feature in uses}
        kind = "does both" if len(ways) > 1 else "raises" if ways.pop() else "lowers"
        influences[place] = _Influence(kind, weights[features.pop()] if len(features) == 1 else np.nan)
    unclear = [place for place, influence in influences.items() if influence.kind == "does both"]
    if unclear and len(structure.inputs) <= _MOST_TABLED and not np.isnan(weights).any():  # the weights may settle it
        table = tables.table(Circuit(structure, weights))
        for place in unclear:
            changes = np.diff(table, axis=place).round(12)
            if changes.min() >= 0:
                influences[place] = _Influence("raises", np.nan)
            elif changes.max() <= 0:
                influences[place] = _Influence("lowers", np.nan)
    return influences


def _uses(structure: Structure) -> dict[int, list[tuple[bool, int]]]:
    """By input, for each gate that reads it: whether it raises the effect there, and the feature."""
    parent, feature = structure.nodes
    rows = structure.literals()
    raises = {ROOT: True}
    uses: dict[int, list[tuple[bool, int]]] = {}
    for node, gate in enumerate(structure.gate.tolist()):
        raises_its_chain = is_generative(gate) != is_negated(gate)
        raises[node] = raises[parent[node]] == raises_its_chain
        if feature[node] != NO_FEATURE:
            for number in rows[feature[node]]:
                uses.setdefault(abs(number) - 1, []).append((raises[node] == (number > 0), feature[node]))
    return uses


def _arrow(cause: Text, effect: Text, influence: _Influence) -> np.ndarray:
    """Returns the spots along it where its weight may stand."""
    start, end = np.array(cause.get_position()), np.array(effect.get_position())
    across, down = end - start
    bend = _BEND if down > 1 and abs(across) < 1 else 0.0  # around the layers between
    colour, line = _STYLES[influence.kind]
    width = 1.0 if np.isnan(influence.weight) else 0.5 + 1.3 * influence.weight
    arrow(cause, effect, color=colour, linestyle=line, linewidth=width, connectionstyle=f"arc3,rad={bend}")
    spots = start[None] + np.outer(_ALONG_A_LINK, end - start)
    spots[:, 0] -= 2 * _ALONG_A_LINK * (1 - _ALONG_A_LINK) * bend * down * _INCHES_DOWN / _INCHES_ACROSS
    return spots


def _label(axes: Axes, spots: np.ndarray, taken: list[np.ndarray], influence: _Influence) -> np.ndarray:
    """Write a weight at the first spot that is clear of those `taken`, or else the clearest, and return it."""
    distances = abs(spots[:, None] - np.array(taken)[None]) / _LABEL_SIZE[None, None]
    room = distances.max(2).min(1)
    spot = spots[room.clip(max=1).argmax()]
    colour, _ = _STYLES[influence.kind]
    label_link(axes, spot, f"{influence.weight:.2g}", fontsize=7, color=colour)
    return spot
