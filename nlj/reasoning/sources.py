"""Whatever describes a network → a `Network`; and a saved model's file, either way."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nlj.data.files import File, read_plain_text
from nlj.data.table import Table
from nlj.errors import InputError
from nlj.interop.bayes_nets import from_network
from nlj.interop.files import format_of
from nlj.interop.to_nodes import listed_circuits
from nlj.model import storage
from nlj.model.circuits import Circuit, checked_weights, circuit
from nlj.model.ensembles import Ensemble
from nlj.model.graph import Graph, check_size
from nlj.model.structure import Variable, noisy_or
from nlj.model.syntax import split_formulas
from nlj.model.wiring import wire_formula
from nlj.output_files import replacing
from nlj.reasoning.networks import BACKGROUND, Network
from nlj.values import level_key

FORMAT, VERSION = "nlj-network", 1
FORMULAS, SAVED = ".nlj", ".json"
_LINK_COLUMNS = ("cause", "effect", "weight")
_TABLES = {".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet"}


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
            links, or a Bayes net.
    """
    if isinstance(source, Network):
        return source
    if isinstance(source, Ensemble):
        raise InputError("an average of many circuits can only predict: a network needs one circuit for each effect")
    if isinstance(source, list | tuple) and source and all(isinstance(each, str) for each in source):
        source = ";".join(f"{each}\n" for each in source)
    if is_formulas(source):
        return _of_formulas(source)
    if isinstance(source, str | os.PathLike):
        return _of_file(Path(source))
    members = list(source.values()) if isinstance(source, Mapping) else source
    if isinstance(source, Circuit) or (
        isinstance(members, list | tuple) and any(isinstance(x, Circuit) for x in members)
    ):
        return _of_circuits(listed_circuits(source))
    if {kind.__module__.partition(".")[0] for kind in type(source).__mro__} & {"pgmpy", "pyagrum"}:
        return _of_bayes_net(source)
    return _of_links(source)


def read_model(text: str, weights: Mapping[str, float] | None = None) -> Any:
    """What a command line names: one formula's circuit, whatever a file holds, or else a network."""
    if is_formulas(text) and len(formulas := split_formulas(text)) == 1:
        return circuit(formulas[0], weights or {})
    model = network(text) if is_formulas(text) or format_of(text) or _is_table(text) else load(text)
    if weights and not isinstance(model, Network):
        raise InputError("--weights is for formulas, as in 'y ~ 1 + A'")
    return model.with_weights(weights) if weights else model


def _is_table(path: str) -> bool:
    """A saved model may have any suffix but a table's."""
    return bool(_TABLES.intersection(suffix.lower() for suffix in Path(path).suffixes))


def is_formulas(source: Any) -> bool:
    """A path may have a tilde too."""
    return isinstance(source, str) and "~" in source.removeprefix("~") and not os.path.isfile(source)


def _of_formulas(text: str) -> Network:
    formulas = split_formulas(text)
    if not formulas:
        raise InputError("there is no formula")
    check_size(len(formulas), 0)
    structures = []
    for formula in formulas:
        if "~" not in formula:
            raise InputError(
                f"each formula of a network starts with its effect, as in y ~ 1 + A, and {formula[:60]!r} does not"
            )
        try:
            structures.append(wire_formula(formula))
        except InputError as error:
            raise type(error)(f"in the formula of {formula.partition('~')[0].strip()[:60]}: {error}") from None
    graph = Graph.of(structures)
    return Network(graph, graph.fixed.copy())


def _of_file(path: Path) -> Network:
    if path.suffix.lower() == FORMULAS:
        return _of_formulas(read_plain_text(path))
    if path.suffix.lower() == SAVED:
        return network(load(path))
    if format_of(path) is not None:
        return _of_bayes_net(path)
    if not path.suffix and str(path) != "-" and not path.expanduser().exists():
        raise InputError(f"{str(path)[:60]!r} is no file, and no formula such as y ~ 1{{0.1}} + A{{0.8}}")
    return _of_links(File(path))


def _of_circuits(circuits: list[Circuit]) -> Network:
    for each in circuits:
        each.check_determined("a network")
        if np.ndim(each.weights) > 1:
            raise InputError(f"a network takes one vector of weights for {each.effect}")
    graph = Graph.of([circuit.structure for circuit in circuits])
    return Network(graph, np.concatenate([np.asarray(circuit.weights, float) for circuit in circuits]))


def _of_bayes_net(source: Any) -> Network:
    found = _of_circuits(list(from_network(source).values()))
    found.from_tables = True
    return found


def _of_links(data: Any) -> Network:
    table = Table.read(data, _LINK_COLUMNS, na=[""])  # a variable may be called NA or None
    if absent := [name for name in _LINK_COLUMNS if name not in table]:
        raise InputError(
            f"a table of links needs the columns cause, effect and weight, and this has no {absent[0]!r}: its columns "
            f"are {', '.join(map(repr, table.names[:12]))}. A file of formulas has the suffix {FORMULAS}"
        )
    table = table.complete(_LINK_COLUMNS)
    check_size(0, len(table))
    weights = table["weight"].numbers()
    if (outside := (weights < 0) | (weights > 1)).any():
        table["weight"].refuse(int(outside.argmax()), "is not a weight from 0 to 1")
    # One numbering for both columns, in which names that differ in letter case alone are one.
    cells = np.concatenate([table[name].series.to_numpy(object) for name in ("effect", "cause")])
    codes, spellings = pd.factorize(cells)
    keys, _ = pd.factorize(np.array(list(map(level_key, spellings)), object))
    names = [_name(spellings[first]) for first in np.unique(keys, return_index=True)[1]]
    effect, cause = keys[codes].reshape(2, -1)
    if (repeats := pd.Index(effect * len(names) + cause).duplicated()).any():
        table["cause"].refuse(int(repeats.argmax()), f"is linked to {names[effect[repeats.argmax()]]!r} a second time")
    if BACKGROUND in names and (is_background := effect == names.index(BACKGROUND)).any():
        table["effect"].refuse(int(is_background.argmax()), "is the background, which is only ever a cause")

    variables, order = list(map(Variable, names)), np.argsort(effect, kind="stable")
    causes, ends, structures = cause[order].tolist(), np.bincount(effect).cumsum().tolist(), []
    for node, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        inputs, literals = list[Variable](), list[tuple[int, ...]]()
        for each in causes[start:end]:
            inputs += [variables[each]] * (names[each] != BACKGROUND)
            literals.append((len(inputs),) * (names[each] != BACKGROUND))
        structures.append(noisy_or(variables[node], inputs, literals))
    return Network(Graph.of(structures), weights[order].astype(float))


def _name(cell: object) -> str:
    return cell.strip() if isinstance(cell, str) and level_key(cell) != BACKGROUND else level_key(cell)


def save(model: Circuit | Network | Ensemble, path: str | os.PathLike[str]) -> None:
    """Write a circuit or a network, with its weights at full precision, as JSON; or to a `.nlj` file, as formulas.

    A file that is there is replaced whole or not at all.
    """
    if not isinstance(model, Circuit | Network | Ensemble):
        raise InputError(f"save takes one Circuit or Network, not {type(model).__name__}: nlj.network joins circuits")
    if isinstance(model, Ensemble):
        if Path(path).suffix.lower() == FORMULAS:
            raise InputError(f"an average of circuits has no formula: save it as {SAVED}")
        storage.write(storage.content_of_ensemble(model), path)
    elif Path(path).suffix.lower() == FORMULAS:
        with replacing(path) as temporary:
            temporary.write_text(network(model).written(exact=True) + "\n", "utf-8")
    elif isinstance(model, Circuit):
        storage.write(storage.content_of(model), path)
    elif format_of(path) or _is_table(os.fspath(path)):
        raise InputError(
            f"a network is saved as {SAVED} or {FORMULAS}. For a Bayes net use export, and for a table its links()"
        )
    else:
        circuits = list(map(storage.content_of, Network(model.graph, model.weights).circuits.values()))
        content = {"format": FORMAT, "version": VERSION, "from_tables": model.from_tables, "circuits": circuits}
        alternatives = {} if model.alternatives is None else {"alternatives": model.alternatives.tolist()}
        storage.write(content | alternatives, path)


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
