"""Whatever describes a network → a `Network`; and a saved model's file, either way."""

import io
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from nlj.formats import storage
from nlj.formats.bayes_nets.files import format_of
from nlj.formats.formulas import FORMULAS, SAVED, formulas_in, is_formulas
from nlj.formats.results import model_in
from nlj.io.files import File
from nlj.io.links import read_links
from nlj.model.alternatives import combined
from nlj.model.circuits import EXACT, Circuit, circuit, with_levels_in_order
from nlj.model.ensembles import Ensemble
from nlj.model.graph import Graph, check_spellings, formulas_of, with_several_formulas, within_limits
from nlj.model.structure import Structure
from nlj.model.syntax import parse, split_formulas
from nlj.model.ties import Tie, ties_at
from nlj.model.variables import Indicator
from nlj.model.wiring import effect_of, wire_formula
from nlj.queries.network import Network
from nlj.util.errors import InputError
from nlj.util.output_files import replacing

_BAYES_NET_LIBRARIES = {"pgmpy", "pyagrum"}
_TABLES = {".csv", ".tsv", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".parquet", ".dta", ".sav", ".zsav", ".por"}
_TEXTS = {".txt", ".dat", ".gz", ".zip"}
"""Suffixes that a table or a saved model may have."""
_SAVED_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"')


def network(source: Any) -> Network:
    """A network of noisy-logical effects.

    >>> network("rain ~ 1{0.3}; lawn, street ~ 1{0.1} + rain{w}").with_weights({"w": 0.9})
    Network(
        rain ~ 1{0.3}
        lawn ~ 1{0.1} + rain{0.9}
        street ~ 1{0.1} + rain{0.9}
    )

    Args:
        source: formulas, as one text or a list; circuits; a table of noisy-OR links, with the columns `cause`, `effect`
            and `weight`; a Bayes net of pgmpy or pyAgrum; or the path of formulas (`.nlj`), a saved model (`.json`),
            links, or a Bayes net. A fit stands for its model.
    """
    source = model_in(source)
    if isinstance(source, Network):
        return source
    if (text := formulas_in(source)) is not None:
        return _of_formulas(text)
    if isinstance(source, str | os.PathLike):
        return _of_file(Path(source))
    if _has_circuits(source):
        return joined(listed_circuits(source))
    if any(kind.__module__.partition(".")[0] in _BAYES_NET_LIBRARIES for kind in type(source).__mro__):
        return _of_bayes_net(source)
    return Network(*read_links(source))


def _has_circuits(source: Any) -> bool:
    members = list(source.values()) if isinstance(source, Mapping) else source
    if isinstance(members, list | tuple):
        return any(isinstance(member, Circuit) for member in members)
    return isinstance(source, Circuit | Ensemble)


def read_model(text: str, weights: Mapping[str, float] | None = None) -> Any:
    """What a command line names: one formula's circuit, whatever a file holds, or else a network."""
    if is_formulas(text) and len(formulas := split_formulas(text)) == 1:
        return circuit(formulas[0], weights or {})
    is_network = is_formulas(text) or (_may_hold_a_network(text) and not _is_saved(Path(text)))
    model = network(text) if is_network else load(text)
    if weights and not isinstance(model, Network):
        raise InputError("--weights is for formulas, as in 'y ~ 1 + A'")
    return model.with_weights(weights) if weights else model


def _may_hold_a_network(path: str) -> bool:
    """As links or as a Bayes net."""
    return bool(format_of(path)) or _is_table(path) or Path(path).suffix.lower() in _TEXTS


def _is_table(path: str) -> bool:
    return bool(_TABLES.intersection(suffix.lower() for suffix in Path(path).suffixes))


def _is_saved(path: Path) -> bool:
    """By its suffix, or else by how it starts."""
    if path.suffix.lower() == SAVED:
        return True
    if not os.path.isfile(path := Path(os.path.expanduser(path))) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return bool(_SAVED_START.match(file.read(io.DEFAULT_BUFFER_SIZE)))


def _of_formulas(text: str) -> Network:
    formulas = formulas_of(text)
    if not formulas:
        raise InputError("there is no formula")
    with_levels = with_several_formulas(_levels_among(formulas))
    graph = Graph.of(within_limits((_structure_of(formula, text, with_levels) for formula in formulas), formulas))
    check_spellings(graph)
    return Network(graph, graph.fixed.copy())


def _levels_among(formulas: list[str]) -> Iterator[Indicator]:
    """The effects that have a level. A formula that cannot be parsed is refused later, with its line."""
    for left, _, _ in (formula.partition("~") for formula in formulas):
        if "[" in left:
            with suppress(InputError):
                yield effect_of(parse(f"{left} ~ 1"))


def _structure_of(formula: str, text: str, with_levels: set[str]) -> Structure:
    """The structure of one of the formulas in a text."""
    effect, tilde, _ = formula.partition("~")
    if not tilde:
        raise InputError(
            f"each formula of a network starts with its effect, as in y ~ 1 + A, and {formula[:60]!r} does not"
        )
    try:
        return wire_formula(formula, with_levels=with_levels)
    except InputError as error:
        raise type(error)(f"in the formula of {effect.strip()[:60]}{_line_of(effect, text)}: {error}") from None


def _line_of(effect: str, text: str) -> str:
    """Words for a message that say where an effect's formula starts, if the text has several lines."""
    lines = text.splitlines()
    for number, line in enumerate(lines if len(lines) > 1 else [], 1):
        if effect.strip() in line and any(formula.startswith(f"{effect}~") for formula in split_formulas(line)):
            return f", on line {number}"
    return ""


def _of_file(path: Path) -> Network:
    if _is_saved(path):
        return network(load(path))
    if format_of(path) is not None:
        return _of_bayes_net(path)
    if not path.suffix and str(path) != "-" and not os.path.exists(os.path.expanduser(path)):
        raise InputError(f"{str(path)[:60]!r} is no file, and no formula such as y ~ 1{{0.1}} + A{{0.8}}")
    return Network(*read_links(File(path)))


def listed_circuits(source: Any) -> list[Circuit]:
    """The circuits of a circuit, a network, or a sequence or a mapping of circuits."""
    if isinstance(source, Circuit):
        return [source]
    if isinstance(source, Ensemble):
        raise InputError("an average of many circuits can only predict: a network needs one circuit for each effect")
    circuits: Any = getattr(source, "circuits", source)
    if isinstance(circuits, Mapping):
        circuits = circuits.values()
    listed = list(circuits) if np.iterable(circuits) else []
    if not listed or not all(isinstance(circuit, Circuit) for circuit in listed):
        raise InputError("a network is made from a circuit, or from a sequence of them")
    return listed


def joined(circuits: Sequence[Circuit]) -> Network:
    """The network of circuits that may feed one another."""
    for each in circuits:
        if np.ndim(each.weights) > 1:
            raise InputError(f"a network takes one vector of weights for {each.effect}")
    circuits = with_levels_in_order(circuits)
    by_circuit = [np.asarray(each.weights, float) for each in circuits]
    ties = _joined_ties(circuits, by_circuit)
    graph = Graph.of([each.structure.with_ties(own) for each, own in zip(circuits, ties, strict=True)])
    check_spellings(graph)
    weights = np.concatenate(by_circuit)
    parts = enumerate(each.alternatives for each in circuits)
    return Network(
        graph, weights, combined(weights, [(graph.features_of(i), own) for i, own in parts if own is not None])
    )


def _joined_ties(circuits: Sequence[Circuit], weights: list[np.ndarray]) -> Iterator[list[Tie] | None]:
    """Circuits share a weight if they give it the same name and value. Another value gets another name."""
    names: dict[tuple[str, float], str] = {}
    uses = Counter[str]()
    for each, own in zip(circuits, weights, strict=True):
        if each.ties is None:
            yield None
            continue
        values = {tie: weight for tie, weight in zip(each.ties, own.tolist(), strict=True) if isinstance(tie, str)}
        for name, value in values.items():
            if (name, value) not in names:
                uses[name] += 1
                names[name, value] = name if uses[name] == 1 else f"{name}_{uses[name]}"
        yield [names[tie, values[tie]] if isinstance(tie, str) else tie for tie in ties_at(each.ties, own.tolist())]


def _of_bayes_net(source: Any) -> Network:
    from nlj.formats.bayes_nets.imports import nodes_in
    from nlj.formats.bayes_nets.to_circuits import circuits_of

    found = joined(circuits_of(nodes_in(source), EXACT, recode=True, keeps_tables=True))
    found.from_tables = True
    return found


def save(model: Circuit | Network | Ensemble, path: str | os.PathLike[str]) -> None:
    """Write a circuit or a network, with its weights at full precision, as JSON; or to a `.nlj` file, as formulas.

    A file that is there is replaced whole or not at all. A fit stands for its model.
    """
    model = model_in(model)
    if not isinstance(model, Circuit | Network | Ensemble):
        raise InputError(f"save takes one Circuit or Network, not {type(model).__name__}: nlj.network joins circuits")
    if Path(path).suffix.lower() == FORMULAS:
        if isinstance(model, Ensemble):
            raise InputError(f"an average of circuits has no formula: save it as {SAVED}")
        net = network(model)
        net.graph.check_whole("a file of formulas")
        with replacing(path) as temporary:
            temporary.write_text(net.written(exact=True) + "\n", "utf-8")
    elif format_of(path) or _is_table(os.fspath(path)):
        raise InputError(
            f"a model is saved as {SAVED} or {FORMULAS}. For a Bayes net use export or to_bif, and for a table a "
            "network's links()"
        )
    else:
        storage.write(model, path)


def load(path: str | os.PathLike[str]) -> Any:
    """The `Circuit` or `Network` that `save` wrote."""
    return network(Path(path)) if Path(path).suffix.lower() == FORMULAS else storage.read(path)
