"""Circuits as versioned JSON. The format is described in docs/circuits.md; every later release must open it."""

import json
import os
from collections.abc import Callable
from itertools import dropwhile
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nlj.errors import InputError, TooLargeError, input_error
from nlj.kernels.gates import Gate
from nlj.messages import excerpt
from nlj.model.circuits import Circuit
from nlj.model.conditions import Condition, as_condition
from nlj.model.ensembles import Ensemble, Member
from nlj.model.structure import GATE_NAMES, NO_FEATURE, ROOT, Variable, build, noisy_or
from nlj.model.syntax import MAX_NESTING
from nlj.output_files import replacing

FORMAT, VERSION = "nlj-circuit", 2
ENSEMBLE_FORMAT, ENSEMBLE_VERSION = "nlj-ensemble", 1
MAX_BYTES = 2**28
_BYTES_FOR_A_GATE = 60
_MAX_DEPTH = 2 * (MAX_NESTING + 1)
"""Of chains. Each level of a formula can add two: its own, and that of an &."""
Model = TypeVar("Model")
_GATES = {name: gate for gate, name in GATE_NAMES.items()}


def content_of(circuit: Circuit) -> dict[str, Any]:
    """With its weights at full precision."""
    structure = circuit.structure
    if _BYTES_FOR_A_GATE * structure.size > MAX_BYTES:
        raise TooLargeError(
            f"a circuit of {structure.size:,} gates is past the limit for a file, {MAX_BYTES >> 20} MiB"
        )
    parent, feature = structure.nodes
    listed: set[str] = set()

    def variable(variable: Variable) -> dict[str, Any]:
        entry: dict[str, Any] = {"column": variable.column}
        if variable.level is not None:
            entry["condition" if isinstance(variable.level, Condition) else "level"] = variable.level
        if variable.states and variable.column not in listed:  # a column's states stand once, with its first level
            entry["states"] = variable.states
            listed.add(variable.column)
        return entry | ({"lenient": True} if variable.lenient else {})

    content = {
        "format": FORMAT,
        "version": VERSION,
        "effect": variable(structure.effect),
        "causes": list(map(variable, structure.inputs)),
        "features": structure.literals(),
        "weights": circuit.on_host().weights.tolist(),
        "gates": [GATE_NAMES[gate] for gate in structure.gate.tolist()],
        "parents": parent.tolist(),
        "operands": feature.tolist(),
    }
    if circuit.alternatives is not None:
        content["alternatives"] = circuit.alternatives.tolist()
    return content


def write(content: dict[str, Any], path: str | os.PathLike[str]) -> None:
    lines = (f'"{key}": {json.dumps(value, separators=(",", ":"))}' for key, value in content.items())
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    if len(text) > MAX_BYTES:
        raise TooLargeError(f"this model takes {len(text) >> 20} MiB, and the limit for a file is {MAX_BYTES >> 20}")
    with replacing(path) as temporary:
        temporary.write_text(text)


def read(path: str | os.PathLike[str], model_of: Callable[[Any], Model]) -> Model:
    """What `model_of` makes of a file's content."""
    file = Path(os.path.expanduser(path))
    try:
        if file.stat().st_size > MAX_BYTES:
            raise TooLargeError(f"it is larger than {MAX_BYTES >> 20} MiB")
        return model_of(json.loads(file.read_bytes()))
    except json.JSONDecodeError as error:
        raise input_error(f"cannot load a model from {file}, which is not JSON", error) from None
    except (OSError, ValueError, OverflowError, RecursionError) as error:
        raise input_error(f"cannot load a model from {file}", error) from None


def check_version(content: dict[str, Any], newest: int) -> None:
    version = content.get("version")
    if version not in range(1, newest + 1):
        advice = ": upgrade nlj" if isinstance(version, int) and version > newest else ""
        raise InputError(f"its format version is {excerpt(version)}, and this release reads {newest}{advice}")


def circuit_of(content: Any) -> Circuit:
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f'it has no "format": "{FORMAT}"')
    check_version(content, VERSION)
    effect, inputs, features = _variables_and_features(content)
    if not set(_list_of(content, "gates", str)) <= _GATES.keys():
        raise InputError(f"a gate must be one of {', '.join(_GATES)}")
    gates = [_GATES[name] for name in content["gates"]]
    parents = _list_of(content, "parents", int)
    operands = _list_of(content, "operands", int)
    _check_tree(gates, parents, operands, len(features))
    structure = build(effect, inputs, features, gates, parents, operands)
    circuit = Circuit(structure, None).with_weights(_list_of(content, "weights", float, int))
    if content.get("alternatives"):
        alternatives = circuit.with_weights(_list_of(content, "alternatives", list)).weights
        circuit.alternatives = alternatives.reshape(-1, structure.size)
    return circuit


def _list_of(content: dict[str, Any], key: str, *kinds: type) -> list[Any]:
    values = content.get(key)
    if not isinstance(values, list) or not set(map(type, values)) <= set(kinds):
        raise InputError(f'"{key}" must be a list of {kinds[0].__name__}')
    return values


def _variables_and_features(content: dict[str, Any]) -> tuple[Variable, list[Variable], list[list[int]]]:
    """The effect, its causes and the features, which a circuit and an ensemble hold alike."""
    inputs = list(map(_variable, _list_of(content, "causes", dict)))
    states = {variable.column: variable.states for variable in inputs if variable.level and variable.states}
    inputs = [v._replace(states=states.get(v.column)) if v.level else v for v in inputs]
    features = _list_of(content, "features", list)
    if not all(type(number) is int and 0 < abs(number) <= len(inputs) for row in features for number in row):
        raise InputError(f"a feature must list causes by number, from 1 to {len(inputs)}, negative for absent")
    if len(set(map(frozenset, features))) < len(features):
        raise InputError("a feature is listed twice")
    return _variable(content.get("effect")), inputs, features


def content_of_ensemble(ensemble: Ensemble) -> dict[str, Any]:
    content = content_of(Circuit(ensemble.structure, np.zeros(ensemble.structure.size)))
    members = [{key: field.tolist() for key, field in member._asdict().items()} for member in ensemble.members]
    shared = {key: content[key] for key in ("effect", "causes", "features")}
    return {"format": ENSEMBLE_FORMAT, "version": ENSEMBLE_VERSION, **shared, "members": members}


def ensemble_of(content: dict[str, Any]) -> Ensemble:
    check_version(content, ENSEMBLE_VERSION)
    structure = noisy_or(*_variables_and_features(content))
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


def _variable(entry: Any) -> Variable:
    match entry:
        case {"lenient": bool(lenient), **rest}:
            return _variable(rest)._replace(lenient=lenient)
        case {"column": str(column), "condition": str(text), **rest} if column and rest.keys() <= {"states"}:
            states = rest.get("states", [])
            if as_condition(text) and isinstance(states, list) and all(isinstance(state, str) for state in states):
                return Variable(column, as_condition(text), tuple(states) or None)
        case {"column": str(column), **rest} if column and rest.keys() <= {"level", "states"}:
            match rest.get("level"), rest.get("states"):
                case (str() | None) as level, None:
                    return Variable(column, level)
                case None, [str(absent), str(present)] if absent != present:
                    return Variable(column, None, (absent, present))
                case str(level), list(states) if level in states and all(isinstance(state, str) for state in states):
                    return Variable(column, level, tuple(states))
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
