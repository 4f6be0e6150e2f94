"""Whatever describes a network → a `Network`; and a saved model's file, either way."""

import io
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nlj.data.files import File, read_plain_text
from nlj.errors import InputError
from nlj.interop.bayes_nets import nodes_in
from nlj.interop.files import format_of
from nlj.interop.to_circuits import circuits_of
from nlj.interop.to_nodes import listed_circuits
from nlj.model import storage
from nlj.model.circuits import EXACT, Circuit, checked_weights, circuit
from nlj.model.descriptions import FORMULAS, SAVED, is_formulas
from nlj.model.ensembles import Ensemble
from nlj.model.graph import Graph, SkippedNode, check_size, formulas_of, within_limits
from nlj.model.structure import Structure
from nlj.model.syntax import split_formulas
from nlj.model.wiring import wire_formula
from nlj.output_files import replacing
from nlj.reasoning.links import network_of_links
from nlj.reasoning.networks import Network

FORMAT, VERSION = "nlj-network", 1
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
        return _of_circuits(listed_circuits(source))
    if any(kind.__module__.partition(".")[0] in _BAYES_NET_LIBRARIES for kind in type(source).__mro__):
        return _of_bayes_net(source)
    return network_of_links(source)


def model_in(source: Any) -> Any:
    """The one model of a result, such as a fit. Anything else is returned as it is."""
    kind = type(source)  # of which a frame's columns are no attributes
    if hasattr(kind, "draws"):
        raise InputError(
            "a posterior is no one model: use its own predict, or give a model its means, as in "
            "network.with_weights(posterior.mean)"
        )
    for name in ("model", "network"):
        if isinstance(getattr(kind, name, None), property | cached_property):
            model = getattr(source, name)
            if isinstance(model, pd.Series):
                raise InputError(f"this result has a model for each group: choose one from its .{name}")
            return model
    return source


def formulas_in(source: Any) -> str | None:
    """As one text, if the source is a text of formulas, a list of them or a file of them."""
    if is_texts(source):
        return ";".join(f"{each}\n" for each in source)  # the new line ends a comment
    if is_formulas(source):
        return str(source)
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == FORMULAS:
        return read_plain_text(Path(source))
    return None


def is_texts(source: Any) -> bool:
    return isinstance(source, list | tuple) and all(isinstance(each, str) for each in source)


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
    graph = Graph.of(within_limits((_structure_of(formula, text) for formula in formulas), formulas))
    return Network(graph, graph.fixed.copy())


def _structure_of(formula: str, text: str) -> Structure:
    """Of one of the formulas in a text."""
    effect, tilde, _ = formula.partition("~")
    if not tilde:
        raise InputError(
            f"each formula of a network starts with its effect, as in y ~ 1 + A, and {formula[:60]!r} does not"
        )
    try:
        return wire_formula(formula)
    except InputError as error:
        raise type(error)(f"in the formula of {effect.strip()[:60]}{_line_of(effect, text)}: {error}") from None


def _line_of(effect: str, text: str) -> str:
    """For a message: where an effect's formula starts, if the text has several lines."""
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
    return network_of_links(File(path))


def _of_circuits(circuits: list[Circuit]) -> Network:
    for each in circuits:
        each.check_determined("a network")
        if np.ndim(each.weights) > 1:
            raise InputError(f"a network takes one vector of weights for {each.effect}")
    graph = Graph.of([circuit.structure for circuit in circuits])
    return Network(graph, np.concatenate([np.asarray(circuit.weights, float) for circuit in circuits]))


def _of_bayes_net(source: Any) -> Network:
    nodes = nodes_in(source)
    circuits = circuits_of(nodes, EXACT, recode=True)
    found = _of_circuits(list(circuits.values()))
    skipped = tuple(SkippedNode(node.name, tuple(node.parents)) for node in nodes if node.name not in circuits)
    found.graph = replace(found.graph, skipped=skipped)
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
        with replacing(path) as temporary:
            temporary.write_text(network(model).written(exact=True) + "\n", "utf-8")
    elif isinstance(model, Ensemble):
        storage.write(storage.content_of_ensemble(model), path)
    elif isinstance(model, Circuit):
        storage.write(storage.content_of(model), path)
    elif format_of(path) or _is_table(os.fspath(path)):
        raise InputError(
            f"a network is saved as {SAVED} or {FORMULAS}. For a Bayes net use export, and for a table its links()"
        )
    else:
        storage.write(_content_of(model), path)


def _content_of(net: Network) -> dict[str, Any]:
    """The alternatives are saved whole, and not with each circuit, since they may move together."""
    circuits = list(map(storage.content_of, Network(net.graph, net.weights).circuits.values()))
    content = {"format": FORMAT, "version": VERSION, "from_tables": net.from_tables, "circuits": circuits}
    if net.alternatives is not None:
        content["alternatives"] = net.alternatives.tolist()
    return content


def load(path: str | os.PathLike[str]) -> Any:
    """The `Circuit` or `Network` that `save` wrote."""
    return network(Path(path)) if Path(path).suffix.lower() == FORMULAS else storage.read(path, _of_content)


def _of_content(content: Any) -> Circuit | Network | Ensemble:
    if isinstance(content, dict) and content.get("format") == storage.ENSEMBLE_FORMAT:
        return storage.ensemble_of(content)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        return storage.circuit_of(content)
    storage.check_version(content, VERSION)
    if not isinstance(circuits := content.get("circuits"), list) or not circuits:
        raise InputError('"circuits" must be a list of saved circuits')
    check_size(len(circuits), 0)
    found = _of_circuits(list(map(storage.circuit_of, circuits)))
    found.from_tables = content.get("from_tables") is True
    if alternatives := content.get("alternatives"):
        size = len(found.weights)
        found.alternatives = checked_weights(alternatives, size, lambda: found.terms).reshape(-1, size)
    return found
