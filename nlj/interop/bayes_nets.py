"""Circuits into and out of pgmpy, pyAgrum and BIF files, through those libraries."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nlj.errors import InputError, TooLargeError, require_extra
from nlj.interop.nodes import MAX_PARENTS, network
from nlj.model.circuits import Circuit, circuit
from nlj.model.completeness import EXACT, represent_variables
from nlj.model.structure import Variable
from nlj.model.syntax import quote
from nlj.output_files import replacing
from nlj.values import as_truth, fold

MAX_BIF_BYTES = 2**26
Circuits = Circuit | Sequence[Circuit]
_ON = {"present": True, "absent": False, "positive": True, "negative": False, "on": True, "off": False}
_BIF_WORD = re.compile(
    r"(?!(?:network|variable|probability|property|type|discrete|table|default)$)[A-Za-z_]\w*", re.ASCII | re.I
)


def to_pgmpy(circuits: Circuits, priors: Mapping[str, float] | None = None, *, form: str = "auto") -> Any:
    """A `DiscreteBayesianNetwork`, whose states are `absent` and `present` unless they came from a network.

    Args:
        circuits: one, or several whose effects may be one another's causes.
        priors: the chance of each cause that has no circuit; by default ½.
        form: `table` for one node a circuit, `chain` for nodes of at most two parents, or `auto` for a chain where
            there are more than ten causes and it is the smaller.
    """
    require_extra("pgmpy", "networks")
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    nodes = network(circuits, priors, form)
    model, states = DiscreteBayesianNetwork(), {node.name: list(node.states) for node in nodes}
    model.add_nodes_from(states)
    model.add_edges_from([(parent, node.name) for node in nodes for parent in node.parents])
    for name, _, parents, p in nodes:
        values, named = np.stack([1 - p.ravel(), p.ravel()]), {other: states[other] for other in (name, *parents)}
        model.add_cpds(TabularCPD(name, 2, values, list(parents) or None, [2] * len(parents) or None, named))
    return model


def to_pyagrum(circuits: Circuits, priors: Mapping[str, float] | None = None, *, form: str = "auto") -> Any:
    """A `pyagrum.BayesNet`. The arguments are those of `to_pgmpy`."""
    require_extra("pyagrum", "networks")
    import pyagrum

    net = pyagrum.BayesNet()
    for name, states, parents, p in network(circuits, priors, form):
        net.add(pyagrum.LabelizedVariable(name, "", list(states)))
        for parent in reversed(parents):  # a tensor's first variable is its fastest
            net.addArc(parent, name)
        net.cpt(name).fillWith(np.stack([1 - p, p], axis=-1).ravel().tolist())
    return net


def to_bif(
    circuits: Circuits, path: str | os.PathLike[str], priors: Mapping[str, float] | None = None, *, form: str = "auto"
) -> None:
    """Write a BIF file that pgmpy and pyAgrum both read. The other arguments are those of `to_pgmpy`."""
    model = to_pgmpy(circuits, priors, form=form)
    from pgmpy.readwrite import BIFWriter

    seen: dict[str, str] = {}
    for cpd in model.cpds:
        for word in (cpd.variable, *cpd.state_names[cpd.variable]):
            if not _BIF_WORD.fullmatch(word):
                raise InputError(
                    f"BIF cannot hold the name {word!r}: use letters, digits and _, and none of its keywords"
                )
        if seen.setdefault(cpd.variable.lower(), cpd.variable) != cpd.variable:
            raise InputError(
                f"pgmpy would read {cpd.variable!r} and {seen[cpd.variable.lower()]!r} from BIF as one name"
            )
    with replacing(path) as temporary:
        temporary.write_text(str(BIFWriter(model)))


def from_network(source: Any, *, tolerance: float = EXACT, recode: bool = True) -> dict[str, Circuit]:
    """A circuit for each node of a binary Bayes net. `tolerance` and `recode` are those of `represent`.

    A node is present in the state called true, yes, 1, present, positive or on; failing those, in its second state.

    Args:
        source: the path of a BIF file, a pgmpy network or `TabularCPD`, or a pyAgrum `BayesNet`.
    """
    if isinstance(source, str | os.PathLike):
        tables = _pgmpy_tables(_read_bif(Path(source).expanduser()))
    elif type(source).__module__.startswith("pgmpy"):
        tables = _pgmpy_tables(source.get_cpds() if hasattr(source, "get_cpds") else [source])
    elif type(source).__module__.startswith("pyagrum") and hasattr(source, "cpt"):
        tables = _pyagrum_tables(source)
    else:
        raise InputError(f"a network is a BIF file's path, or pgmpy's or pyAgrum's, not {type(source).__name__}")
    found = {}
    for states, values in tables:
        (effect, *inputs), flips = _variables(states)
        if callable(values):
            found[effect.column] = _wide_noisy_or(effect, inputs, flips, values)
            continue
        values = np.flip(values, tuple(np.flatnonzero(flips)))
        if (wrong := ~((np.abs(values.sum(0) - 1) < 0.011) & (values >= 0).all(0))).any():
            row = ", ".join(
                f"{v} = {v.states[i]}" for v, i in zip(inputs, np.argwhere(wrong)[0], strict=True) if v.states
            )
            raise InputError(
                f"node {effect}: the probabilities {f'given {row} ' * bool(row)}are missing or do not sum to 1"
            )
        found[effect.column] = represent_variables(
            np.asarray(values[1] / values.sum(0)), effect, inputs, tolerance, recode
        )
    return found


def _variables(states: dict[str, list[str]]) -> tuple[list[Variable], list[bool]]:
    """The variables, and whether each lists its presence first."""
    variables, flips = [], []
    for name, labels in states.items():
        if len(labels) != 2:
            raise InputError(f"node {name} has {len(labels)} states, and a circuit's variables have two")
        first, second = (_ON.get(fold(label), as_truth(label)) for label in labels)
        flips.append(first is True or second is False)
        variables.append(Variable(name, None, (labels[1], labels[0]) if flips[-1] else (labels[0], labels[1])))
    return variables, flips


def _read_bif(path: Path) -> list[Any]:
    """With pgmpy, since pyAgrum reads BIF at single precision."""
    require_extra("pgmpy", "networks")
    try:
        if path.stat().st_size > MAX_BIF_BYTES:
            raise TooLargeError(f"{path} is past the limit for a BIF file, {MAX_BIF_BYTES >> 20} MiB")
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    # pgmpy ends a block only at a brace that is followed by a line break, and silently drops one that is not.
    text = "".join(f"{line.strip()}\n" for line in lines)
    if max((header.count(",") for header in re.findall(r"^probability.*", text, re.M)), default=0) >= MAX_PARENTS:
        raise TooLargeError(f"{path} has a node with more than {MAX_PARENTS} parents, which is the limit")
    from pgmpy.readwrite import BIFReader

    try:
        model = BIFReader(string=text).get_model()
    except Exception as error:  # pgmpy has no error of its own: it fails with whatever a bad file provokes
        raise InputError(f"{path} is not BIF that pgmpy can read ({type(error).__name__}: {error})") from None
    if lacking := [name for name in model.nodes if model.get_cpds(name) is None]:
        raise InputError(f"{path} has no probabilities for {lacking[0]}")
    if not model.nodes:
        raise InputError(f"{path} declares no variable")
    return [model.get_cpds(name) for name in model.nodes]


def _pgmpy_tables(cpds: list[Any]) -> Iterator[tuple[dict[str, list[str]], Any]]:
    for cpd in cpds:
        yield (
            {str(name): list(map(str, cpd.state_names[name])) for name in cpd.variables},
            np.asarray(cpd.values, float),
        )


def _pyagrum_tables(net: Any) -> Iterator[tuple[dict[str, list[str]], Any]]:
    import pyagrum

    for node in sorted(net.nodes()):
        cpt = net.cpt(node)
        variables = [cpt.variable(i) for i in range(cpt.nbrDim())]
        states = {variable.name(): list(variable.labels()) for variable in variables}
        if len(variables) > MAX_PARENTS + 1:
            yield states, lambda state, cpt=cpt: cpt[dict(zip(cpt.names, state, strict=True))]
            continue
        plain = pyagrum.Tensor()  # a noisy node's own `toarray` returns garbage
        for variable in variables:
            plain.add(variable)
        yield states, plain.fillWith(cpt).toarray().T.copy()


def _wide_noisy_or(effect: Variable, inputs: list[Variable], flips: list[bool], look_up: Any) -> Circuit:
    """A pyAgrum node with no table, read from single causes: that takes the leak out of `addNoisyOR`'s weights."""

    def chance(x: np.ndarray) -> float:
        return float(look_up((np.r_[1, x] ^ flips).tolist()))

    size = len(inputs)
    leak, alone = chance(np.zeros(size, int)), np.array([chance(x) for x in np.eye(size, dtype=int)])
    weights = np.r_[leak, (alone - leak) / max(1 - leak, 1e-300)].clip(0, 1)
    found = circuit(f"{quote(effect.column)} ~ 1 + .", weights, [variable.column for variable in inputs])
    probes = (np.random.default_rng(0).random((200, size)) < np.linspace(0, 1, 200)[:, None]).astype(int)
    if np.abs(found(probes) - [chance(x) for x in probes]).max() > 1e-9:
        raise TooLargeError(
            f"node {effect} has {size} parents, too many for a table, and is not a noisy-OR of their presence"
        )
    return Circuit(replace(found.structure, effect=effect, inputs=tuple(inputs)), found.weights)
