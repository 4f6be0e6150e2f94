"""The circuit diagram: causes → features → hidden states → gates → effect."""

from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text

from nlj.errors import TooLargeError
from nlj.kernels.gates import Gate
from nlj.model.circuits import Circuit
from nlj.model.structure import NO_FEATURE, ROOT, Feature, term_name
from nlj.plots import BLUE, GREEN, GREY, RED, plain

MAX_NODES = 80
_LINE, _LONGEST_TERM = 48, 20
"""In characters."""
_CHARACTER = 0.058
"""A typical one's width, where gates are 1 apart."""
_GATES = {Gate.OR: ("OR", BLUE), Gate.AND_NOT: ("AND NOT", RED), Gate.AND: ("AND", GREEN), Gate.OR_NOT: ("NOT", RED)}


def _lines(feature: Feature) -> list[str]:
    """A long conjunction has a line for each literal."""
    return [term_name(feature)] if len(term_name(feature)) <= _LONGEST_TERM else list(map(str, feature))


def draw(circuit: Circuit) -> Figure:
    """A Matplotlib figure of the circuit, after Yuille & Lu's. A dashed arrow stands for a cause's absence."""
    structure = circuit.structure
    causes = np.flatnonzero(structure.has_gate).tolist()
    if max(len(structure.gate), len(causes)) > MAX_NODES:
        raise TooLargeError(
            f"a diagram holds {MAX_NODES} gates and causes; this has {len(structure.gate):,} and {len(causes):,}"
        )
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    axes.set_axis_off()

    def box(x: float, y: float, label: str | list[str], colour: str = GREY, style: str = "round") -> Text:
        frame = {"boxstyle": f"{style},pad=0.3", "facecolor": "white", "edgecolor": colour}
        lines = "\n".join(plain(line, _LINE) for line in ([label] if isinstance(label, str) else label))
        return axes.text(x, y, lines, ha="center", va="center", fontsize=9, color=colour, bbox=frame, zorder=3)

    def arrow(start: Text, end: Text, **style: str) -> None:
        ends = {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch()}
        axes.annotate(
            "",
            end.get_position(),
            start.get_position(),
            arrowprops={"arrowstyle": "-|>", "color": GREY, **ends, **style},
            zorder=4,
        )

    height = max(structure.size, len(causes), 1)
    labels, states = list(map(_lines, structure.features())), []
    width = _CHARACTER * min(_LINE, max((len(line) for lines in labels for line in lines), default=0))
    at_features = min(1.6, 2.2 - width / 2)
    at_causes = at_features - max(1.6, width + 0.5)
    inputs = {c: box(at_causes, (i + 0.5) * height / len(causes), circuit.causes[c]) for i, c in enumerate(causes)}
    for i, (term, literals, weight) in enumerate(
        zip(labels, structure.literals(), np.asarray(circuit.weights), strict=True)
    ):
        y = (i + 0.5) * height / structure.size
        feature = box(at_features, y, term, style="square")
        states.append(box(3.2, y, f"E{i + 1}", style="circle"))
        arrow(feature, states[-1])
        axes.text(2.7, y - 0.06, f"ω = {weight:.3g}", ha="center", va="bottom", fontsize=8, color=GREY)
        for number in literals:
            arrow(inputs[abs(number) - 1], feature, linestyle="-" if number > 0 else "--")

    taken: dict[float, list[float]] = defaultdict(list)

    def gate_box(gate: Gate, x: float, y: float) -> Text:
        while any(abs(y - other) < 0.5 for other in taken[x]):
            x += 1
        taken[x].append(y)
        return box(x, y, *_GATES[gate])

    def chain(parent: int) -> Text:
        nodes = structure.children[parent]
        operands = [chain(n) if (f := structure.nodes[1][n]) == NO_FEATURE else states[f] for n in nodes]
        x, result = 1 + max(operand.get_position()[0] for operand in operands), None
        for gate, operand in zip(map(Gate, structure.gate[nodes]), operands, strict=True):
            if result is None and gate == Gate.OR:
                result = operand
                continue
            y = operand.get_position()[1]
            if result is not None and y < result.get_position()[1]:  # an arrow back up the column would cross gates
                x = max(x, result.get_position()[0] + 1)
            joined = gate_box(gate, x, y)
            if result is not None:
                arrow(result, joined)
            arrow(operand, joined, color=_GATES[gate][1])
            result = joined
        assert result is not None
        return result

    last = chain(ROOT) if structure.size else box(3.2, 0.5, "never")
    right = max([3.2, *taken]) + 1.3
    arrow(last, box(right, last.get_position()[1], circuit.effect, "black"))
    for x, title in ((at_causes, "causes"), (at_features, "features"), (3.2, "hidden states")):
        axes.text(x, -0.2, title, ha="center", style="italic")
    left = at_causes - max(0.6, width / 2 + 0.1)
    axes.set(xlim=(left, right + 0.7), ylim=(height, -0.5))
    figure.set_size_inches(1.3 * (right + 0.7 - left), 0.6 + max(0.6, 0.2 * max(map(len, labels), default=1)) * height)
    return figure
