"""Models as versioned JSON. The formats are described in docs/circuits.md; every later release must open them."""

import json
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np

from nlj.likelihood.gates import Gate
from nlj.model.circuits import Circuit, checked_weights
from nlj.model.conditions import as_condition
from nlj.model.ensembles import Ensemble, Member
from nlj.model.graph import Graph, SkippedNode, check_size
from nlj.model.structure import GATE_NAMES, NO_FEATURE, ROOT, Structure, build, noisy_or, spelling_of
from nlj.model.ties import Tie
from nlj.model.variables import Indicator
from nlj.queries.network import Network
from nlj.util.errors import InputError, TooLargeError, input_error
from nlj.util.limits import MAX_NESTING, MAX_SAVED_BYTES
from nlj.util.messages import excerpt
from nlj.util.output_files import replacing

CIRCUIT, NETWORK, ENSEMBLE = "nlj-circuit", "nlj-network", "nlj-ensemble"
VERSIONS = {CIRCUIT: 3, NETWORK: 2, ENSEMBLE: 2}
_BYTES_FOR_A_GATE = 60
_MAX_DEPTH = 2 * (MAX_NESTING + 1)
"""Chains nest at most so deep. Each level of a formula can add two: its own, and that of an &."""
_OPTIONAL_KEYS = ("lenient", "negated", "trials")
_GATES = {name: gate for gate, name in GATE_NAMES.items()}


def write(model: Circuit | Network | Ensemble, path: str | os.PathLike[str]) -> None:
    """Save a model, with its weights at full precision."""
    if isinstance(model, Circuit):
        content = _circuit_content(model.structure, model.ties, model.weights, model.alternatives)
    else:
        content = _network_content(model) if isinstance(model, Network) else _ensemble_content(model)
    lines = (f'"{key}": {json.dumps(value, separators=(",", ":"))}' for key, value in content.items())
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    if len(text) > MAX_SAVED_BYTES:
        raise TooLargeError(
            f"this model takes {len(text) >> 20} MiB, and the limit for a file is {MAX_SAVED_BYTES >> 20}"
        )

    with replacing(path) as temporary:
        temporary.write_text(text)


def _heading(kind: str) -> dict[str, Any]:
    return {"format": kind, "version": VERSIONS[kind]}


def _circuit_content(
    structure: Structure, ties: Sequence[Tie] | None, weights: Any, alternatives: np.ndarray | None = None
) -> dict[str, Any]:
    """A weight that has no value yet is null."""
    if np.ndim(weights) > 1:
        raise InputError("a file holds one vector of weights")
    parent, feature = structure.nodes
    content = _heading(CIRCUIT) | _features_content(structure)
    content["weights"] = [None if math.isnan(weight) else weight for weight in np.asarray(weights, float).tolist()]
    if fixed := [place for place, tie in enumerate(ties or ()) if isinstance(tie, float)]:
        content["fixed"] = fixed
    for place, tie in enumerate(ties or ()):
        if isinstance(tie, str):
            content.setdefault("shared", {}).setdefault(tie, []).append(place)
    content["gates"] = [GATE_NAMES[gate] for gate in structure.gate.tolist()]
    content |= {"parents": parent.tolist(), "operands": feature.tolist()}
    return content if alternatives is None else content | {"alternatives": alternatives.tolist()}


def _features_content(structure: Structure) -> dict[str, Any]:
    """The effect, its causes and the features, which a circuit and an ensemble hold alike."""
    if _BYTES_FOR_A_GATE * structure.size > MAX_SAVED_BYTES:
        raise TooLargeError(
            f"a circuit of {structure.size:,} gates is past the limit for a file, {MAX_SAVED_BYTES >> 20} MiB"
        )
    listed: set[str] = set()

    def entry_of(indicator: Indicator) -> dict[str, Any]:
        entry: dict[str, Any] = {"column": indicator.column}
        if indicator.level is not None:
            entry["level" if indicator.has_named_level else "condition"] = indicator.level
        if indicator.states and (indicator.level is None or indicator.column not in listed):
            entry["states"] = indicator.states
        if indicator.states and indicator.level is not None:  # a column's states stand once, with its first level
            listed.add(indicator.column)
        return entry | {key: value for key in _OPTIONAL_KEYS if (value := getattr(indicator, key))}

    effect, *causes = map(entry_of, (structure.effect, *structure.inputs))
    return {"effect": effect, "causes": causes, "features": structure.literals_as_spelt()}


def _network_content(net: Network) -> dict[str, Any]:
    """The alternatives are saved whole, and not with each circuit, since they may move together."""
    graph = net.graph
    weights = np.asarray(net.weights, float)
    circuits = [_circuit_content(node, node.ties, weights[graph.features_of(i)]) for i, node in enumerate(graph.nodes)]
    content = _heading(NETWORK) | {"from_tables": net.from_tables, "circuits": circuits}
    if graph.skipped:
        content["skipped"] = {node.name: node.parents for node in graph.skipped}
    return content if net.alternatives is None else content | {"alternatives": net.alternatives.tolist()}


def _ensemble_content(ensemble: Ensemble) -> dict[str, Any]:
    members = [{key: field.tolist() for key, field in member._asdict().items()} for member in ensemble.members]
    return _heading(ENSEMBLE) | _features_content(ensemble.structure) | {"members": members}


def read(path: str | os.PathLike[str]) -> Circuit | Network | Ensemble:
    file = Path(os.path.expanduser(path))
    try:
        if file.stat().st_size > MAX_SAVED_BYTES:
            raise TooLargeError(f"it is larger than {MAX_SAVED_BYTES >> 20} MiB")
        match content := json.loads(file.read_bytes()):
            case {"format": "nlj-network"}:
                return _network(content)
            case {"format": "nlj-ensemble"}:
                return _ensemble(content)
        return _circuit(content)
    except json.JSONDecodeError as error:
        raise input_error(f"cannot load a model from {file}, which is not JSON", error) from None
    except (OSError, ValueError, OverflowError, RecursionError) as error:
        raise input_error(f"cannot load a model from {file}", error) from None


def _check_heading(content: Any, kind: str) -> None:
    if not isinstance(content, dict) or content.get("format") != kind:
        raise InputError(f'it has no "format": "{kind}"')
    version, newest = content.get("version"), VERSIONS[kind]
    if version not in range(1, newest + 1):
        advice = ": upgrade nlj" if isinstance(version, int) and version > newest else ""
        raise InputError(f"its format version is {excerpt(version)}, and this release reads {newest}{advice}")


def _circuit(content: Any) -> Circuit:
    structure, weights = _structure_and_weights(content)
    if np.isnan(weights).any():
        raise InputError('"weights" must be a list of float')
    return Circuit.of(structure, weights, _alternatives(content, structure.size, structure.terms))


def _structure_and_weights(content: Any) -> tuple[Structure, np.ndarray]:
    """Before version 3, every weight was free."""
    _check_heading(content, CIRCUIT)
    effect, inputs, features = _indicators_and_features(content)
    if not set(_list_of(content, "gates", str)) <= _GATES.keys():
        raise InputError(f"a gate must be one of {', '.join(_GATES)}")
    gates = [_GATES[name] for name in content["gates"]]
    parents = _list_of(content, "parents", int)
    operands = _list_of(content, "operands", int)
    _check_tree(gates, parents, operands, len(features))
    structure = build(effect, inputs, features, gates, parents, operands, spelling_of(inputs, features))

    listed = _list_of(content, "weights", float, int, NoneType)
    weights = checked_weights([0 if weight is None else weight for weight in listed], structure.size, structure.terms)
    weights[[weight is None for weight in listed]] = np.nan
    return structure.with_ties(_ties(content, weights)), weights


def _ties(content: dict[str, Any], weights: np.ndarray) -> list[Tie] | None:
    fixed, shared = content.get("fixed", []), content.get("shared", {})
    if not isinstance(shared, dict) or not all(map(str.isidentifier, (name.replace(".", "_") for name in shared))):
        raise InputError('"shared" must have the features of each weight, by its name')
    if not fixed and not shared:
        return None
    ties: list[Tie] = [None] * len(weights)
    for name, features in [(None, fixed), *shared.items()]:
        for feature in _list_of({"fixed and shared": features}, "fixed and shared", int):
            if (
                feature not in range(len(ties))
                or ties[feature] is not None
                or (not name and np.isnan(weights[feature]))
            ):
                raise InputError(f"feature {feature} cannot be {'shared' if name else 'fixed'}")
            ties[feature] = name or float(weights[feature])
    return ties


def _alternatives(content: dict[str, Any], size: int, names: Callable[[], list[str]]) -> np.ndarray | None:
    if not content.get("alternatives"):
        return None
    return checked_weights(_list_of(content, "alternatives", list), size, names).reshape(-1, size)


def _list_of(content: dict[str, Any], key: str, *kinds: type) -> list[Any]:
    values = content.get(key)
    if not isinstance(values, list) or not set(map(type, values)) <= set(kinds):
        raise InputError(f'"{key}" must be a list of {kinds[0].__name__}')
    return values


def _indicators_and_features(content: dict[str, Any]) -> tuple[Indicator, list[Indicator], list[list[int]]]:
    inputs = list(map(_indicator, _list_of(content, "causes", dict)))
    states = {cause.column: cause.states for cause in inputs if cause.level and cause.states}
    inputs = [cause._replace(states=states.get(cause.column)) if cause.level else cause for cause in inputs]

    features = _list_of(content, "features", list)
    if not all(type(number) is int and 0 < abs(number) <= len(inputs) for row in features for number in row):
        raise InputError(f"a feature must list causes by number, from 1 to {len(inputs)}, negative for absent")
    if len(set(map(frozenset, features))) < len(features):
        raise InputError("a feature is listed twice")
    return _indicator(content.get("effect")), inputs, features


def _network(content: dict[str, Any]) -> Network:
    _check_heading(content, NETWORK)
    if not isinstance(circuits := content.get("circuits"), list) or not circuits:
        raise InputError('"circuits" must be a list of saved circuits')
    check_size(len(circuits), 0)
    structures, weights = zip(*map(_structure_and_weights, circuits), strict=True)
    graph = Graph.of(structures)
    from_tables = content.get("from_tables") is True
    skipped = _once_skipped(graph) if from_tables and content["version"] == 1 else _skipped(content)
    alternatives = _alternatives(content, graph.starts[-1], lambda: graph.terms)
    return Network(replace(graph, skipped=tuple(skipped)), np.concatenate(weights), alternatives, from_tables)


def _skipped(content: dict[str, Any]) -> list[SkippedNode]:
    if not isinstance(skipped := content.get("skipped", {}), dict):
        raise InputError('"skipped" must have the parents of each node, by its name')
    return [SkippedNode(name, tuple(_list_of(skipped, name, str))) for name in skipped]


def _once_skipped(graph: Graph) -> list[SkippedNode]:
    """Version 1 did not list them. They are the causes with no formula, and any but a descendant may be a parent."""
    found = []
    for name, places in graph.indicators_of.items():
        if places[0] >= len(graph.nodes):
            below = {graph.indicators[place].column for place in graph.downstream(places)}
            found.append(SkippedNode(name, tuple(other for other in graph.indicators_of if other not in below)))
    return found


def _ensemble(content: dict[str, Any]) -> Ensemble:
    _check_heading(content, ENSEMBLE)
    structure = noisy_or(*_indicators_and_features(content))
    if not (members := _list_of(content, "members", dict)):
        raise InputError('"members" must have at least one member')
    return Ensemble(structure, [_member(entry, structure.size) for entry in members])


def _member(entry: Any, size: int) -> Member:
    match entry:
        case {"features": list(features), "generative": list(generative), "weights": list(weights)} if (
            0 < len(features) == len(generative) == len(weights)
            and all(type(feature) is int and 0 <= feature < size for feature in features)
            and all(type(flag) is bool for flag in generative)
            and all(type(weight) in (int, float) and 0 <= weight <= 1 for weight in weights)
        ):
            return Member(np.array(features), np.array(generative), np.array(weights, float))
    raise InputError(f"{excerpt(entry)} is not a member: for each gate, a feature, whether it generates, and a weight")


def _indicator(entry: Any) -> Indicator:
    match entry:
        case {"lenient": bool(lenient), **rest}:
            return _indicator(rest)._replace(lenient=lenient)
        case {"negated": bool(negated), **rest} if rest.keys() & {"level", "condition"}:
            return _indicator(rest)._replace(negated=negated)
        case {"trials": str(trials), **rest} if trials:
            return _indicator(rest)._replace(trials=trials)
        case {"column": str(column), "condition": str(text), **rest} if column and rest.keys() <= {"states"}:
            states = rest.get("states", [])
            if as_condition(text) and isinstance(states, list) and all(isinstance(state, str) for state in states):
                return Indicator(column, as_condition(text), tuple(states) or None)
        case {"column": str(column), **rest} if column and rest.keys() <= {"level", "states"}:
            match rest.get("level"), rest.get("states"):
                case (str() | None) as level, None:
                    return Indicator(column, level)
                case None, [str(absent), str(present)] if absent != present:
                    return Indicator(column, None, (absent, present))
                case str(level), list(states) if level in states and all(isinstance(state, str) for state in states):
                    return Indicator(column, level, tuple(states))
    raise InputError(f"{excerpt(entry)} is not a variable: a column, with any level or condition, and any states")


def _check_tree(gates: list[Gate], parents: list[int], operands: list[int], features: int) -> None:
    """The nodes must be a tree that a formula could have given."""
    if not len(gates) == len(parents) == len(operands):
        raise InputError('"gates", "parents" and "operands" must have one length')
    if set(operands) - {NO_FEATURE} != set(range(features)):
        raise InputError(f'"operands" must name each of the {features} features, and nothing else but -1')
    depth = {ROOT: 0}
    chains: dict[int, list[Gate]] = {}
    for node, (gate, parent, operand) in enumerate(zip(gates, parents, operands, strict=True)):
        if parent not in depth or depth[parent] > _MAX_DEPTH:
            raise InputError(f"node {node} must follow its parent, a chain, and be nested at most {MAX_NESTING} deep")
        if operand == NO_FEATURE:
            depth[node] = depth[parent] + 1
        chains.setdefault(parent, []).append(gate)
    for chain in depth:
        if gates and not _is_well_formed(chains.get(chain, [])):
            raise InputError(f"chain {chain} must be one not; or an or, followed by and alone or by or and and-not")


def _is_well_formed(chain: list[Gate]) -> bool:
    if chain[:1] != [Gate.OR]:
        return chain == [Gate.OR_NOT]
    rest = set(dropwhile(lambda gate: gate == Gate.OR, chain))  # version 1 has A*B & C as one chain
    return rest <= {Gate.OR, Gate.AND_NOT} or rest == {Gate.AND}
