"""The circuit diagram: causes → features → hidden states → gates → effect.

Across, gates are 1 apart. Down, so are the features or the causes, whichever are more.
"""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from nlj.likelihood.gates import Gate
from nlj.model.circuits import Circuit
from nlj.model.structure import NO_FEATURE, ROOT, Structure
from nlj.model.variables import Feature, term_name
from nlj.plots import BLUE, GREEN, GREY, RED, arrow, box, plain
from nlj.plots.figure import NotebookFigure
from nlj.util.errors import TooLargeError
from nlj.util.limits import MAX_DRAWN_GATES

_LINE, _LONGEST_TERM = 48, 20
"""A line and a term have at most so many characters."""
_CHARACTER = 0.058
"""A typical one's width."""
_AT_STATES, _AT_WEIGHTS, _FEATURES_END = 3.2, 2.7, 2.2
"""These lie so far across."""
_COLUMN_GAP, _EFFECT_GAP, _MARGIN = 1.6, 1.3, 0.6
_GATE_HEIGHT = 0.5
_INCHES_ACROSS, _INCHES_DOWN, _INCHES_A_LINE = 1.3, 0.6, 0.2
_GATES = {Gate.OR: ("OR", BLUE), Gate.AND_NOT: ("AND NOT", RED), Gate.AND: ("AND", GREEN), Gate.OR_NOT: ("NOT", RED)}


def draw(circuit: Circuit) -> Figure:
    """A Matplotlib figure of the circuit, after Yuille & Lu's. A dashed arrow stands for a cause's absence."""
    structure = circuit.structure
    causes = np.flatnonzero(structure.has_gate).tolist()
    if max(len(structure.gate), len(causes)) > MAX_DRAWN_GATES:
        raise TooLargeError(
            f"a diagram holds {MAX_DRAWN_GATES} gates and causes; this has {len(structure.gate):,} and {len(causes):,}"
        )
    labels = list(map(_lines, structure.features()))
    height = max(structure.size, len(causes), 1)
    width = _CHARACTER * min(_LINE, max((len(line) for lines in labels for line in lines), default=0))
    at_features = min(_AT_STATES - _COLUMN_GAP, _FEATURES_END - width / 2)
    at_causes = at_features - max(_COLUMN_GAP, width + _MARGIN)

    figure = NotebookFigure((1, 1))  # its size is known once the gates are placed
    axes = figure.subplots()
    axes.set_axis_off()
    for x, title in ((at_causes, "causes"), (at_features, "features"), (_AT_STATES, "hidden states")):
        axes.text(x, -0.2, title, ha="center", style="italic")
    rows = zip(causes, _spread(len(causes), height), strict=True)
    inputs = {cause: _node(axes, at_causes, y, [circuit.causes[cause]]) for cause, y in rows}
    features = [
        _node(axes, at_features, y, lines, shape="square")
        for lines, y in zip(labels, _spread(structure.size, height), strict=True)
    ]
    for feature, literals in zip(features, structure.literals(), strict=True):
        for number in literals:
            arrow(inputs[abs(number) - 1], feature, linestyle="-" if number > 0 else "--")
    states = [_state(axes, place, features[place], weight) for place, weight in enumerate(np.asarray(circuit.weights))]

    gates = _Gates(axes, structure, states)
    last = gates.chain(ROOT) if structure.size else _node(axes, _AT_STATES, 0.5, ["never"])
    at_effect = max([_AT_STATES, *gates.taken]) + _EFFECT_GAP
    arrow(last, _node(axes, at_effect, last.get_position()[1], [circuit.effect], "black"))

    left, right = at_causes - max(_MARGIN, width / 2 + _CHARACTER), at_effect + _MARGIN
    axes.set(xlim=(left, right), ylim=(height, -0.5))
    row_inches = max(_INCHES_DOWN, _INCHES_A_LINE * max(map(len, labels), default=1))
    figure.set_size_inches(_INCHES_ACROSS * (right - left), _INCHES_DOWN + row_inches * height)
    return figure


def _lines(feature: Feature) -> list[str]:
    """A long conjunction has a line for each literal."""
    return [term_name(feature)] if len(term_name(feature)) <= _LONGEST_TERM else list(map(str, feature))


def _spread(count: int, height: int) -> list[float]:
    return [(row + 0.5) * height / count for row in range(count)]


def _node(axes: Axes, x: float, y: float, lines: list[str], colour: str = GREY, shape: str = "round") -> Text:
    label = "\n".join(plain(line, _LINE) for line in lines)
    return box(axes, (x, y), label, {"boxstyle": f"{shape},pad=0.3", "edgecolor": colour}, color=colour, fontsize=9)


def _state(axes: Axes, place: int, feature: Text, weight: float) -> Text:
    """A feature's hidden state, with the weight on the arrow to it."""
    _, y = feature.get_position()
    state = _node(axes, _AT_STATES, y, [f"E{place + 1}"], shape="circle")
    arrow(feature, state)
    axes.text(_AT_WEIGHTS, y - 0.06, f"ω = {weight:.3g}", ha="center", va="bottom", fontsize=8, color=GREY)
    return state


class _Gates:
    """Draws each gate level with its operand, in the first column that has room."""

    def __init__(self, axes: Axes, structure: Structure, states: list[Text]) -> None:
        self._axes, self._structure, self._states = axes, structure, states
        self.taken: dict[float, list[float]] = defaultdict(list)
        """The heights of the gates in each column."""

    def chain(self, parent: int) -> Text:
        """The gates of one chain. Returns the box that holds its result."""
        nodes = self._structure.children[parent]
        operands = list(map(self._operand, nodes))
        x = 1 + max(operand.get_position()[0] for operand in operands)
        result = None
        for gate, operand in zip(map(Gate, self._structure.gate[nodes]), operands, strict=True):
            if result is None and gate == Gate.OR:
                result = operand
                continue
            y = operand.get_position()[1]
            if result is not None and y < result.get_position()[1]:  # an arrow back up the column would cross gates
                x = max(x, result.get_position()[0] + 1)
            joined = self._place(gate, x, y)
            if result is not None:
                arrow(result, joined)
            arrow(operand, joined, color=joined.get_color())
            result = joined
        assert result is not None
        return result

    def _operand(self, node: int) -> Text:
        _, features = self._structure.nodes
        return self.chain(node) if features[node] == NO_FEATURE else self._states[features[node]]

    def _place(self, gate: Gate, x: float, y: float) -> Text:
        while any(abs(y - other) < _GATE_HEIGHT for other in self.taken[x]):
            x += 1
        self.taken[x].append(y)
        name, colour = _GATES[gate]
        return _node(self._axes, x, y, [name], colour)
