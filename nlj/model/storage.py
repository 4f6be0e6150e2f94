"""Circuits as versioned JSON. The format is described in docs/circuits.md; every later release must open it."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nlj.errors import InputError, TooLargeError
from nlj.kernels.gates import Gate
from nlj.model.circuits import Circuit
from nlj.model.conditions import Condition, as_condition
from nlj.model.ensembles import Ensemble, Member
from nlj.model.structure import GATE_NAMES, NO_FEATURE, ROOT, Variable, build
from nlj.model.syntax import MAX_NESTING
from nlj.output_files import replacing

FORMAT, VERSION = "nlj-circuit", 2
ENSEMBLE_FORMAT, ENSEMBLE_VERSION = "nlj-ensemble", 1
MAX_BYTES = 2**28
Model = TypeVar("Model")
_GATES = {name: gate for gate, name in GATE_NAMES.items()}


def content_of(circuit: Circuit) -> dict[str, Any]:
    """With its weights at full precision."""
    structure = circuit.structure
    if 60 * structure.size > MAX_BYTES:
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
        "weights": circuit.with_weights(np.asarray(circuit.weights)).weights.tolist(),
        "gates": [GATE_NAMES[gate] for gate in structure.gate.tolist()],
        "parents": parent.tolist(),
        "operands": feature.tolist(),
    }
    if circuit.alternatives is not None:
        content["alternatives"] = circuit.alternatives.tolist()
    return content


def write(content: dict[str, Any], path: str | os.PathLike[str]) -> None:
    lines = (f'"{key}": {json.dumps(value, separators=(",", ":"))}' for key, value in content.items())
    if len(text := "{\n" + ",\n".join(lines) + "\n}\n") > MAX_BYTES:
        raise TooLargeError(f"this model takes {len(text) >> 20} MiB, and the limit for a file is {MAX_BYTES >> 20}")
    with replacing(path) as temporary:
        temporary.write_text(text)


def read(path: str | os.PathLike[str], model_of: Callable[[Any], Model]) -> Model:
    """What `model_of` makes of a file's content."""
    file = Path(path).expanduser()
    try:
        if file.stat().st_size > MAX_BYTES:
            raise TooLargeError(f"it is larger than {MAX_BYTES >> 20} MiB")
        return model_of(json.loads(file.read_bytes()))
    except (OSError, ValueError, OverflowError, RecursionError) as error:
        kind = type(error) if isinstance(error, InputError) else InputError
        raise kind(f"cannot load a model from {file}: {getattr(error, 'strerror', None) or error}") from None


def check_version(content: dict[str, Any], newest: int) -> None:
    if content.get("version") not in range(1, newest + 1):
        raise InputError(
            f"its format version is {content.get('version')!r:.20}, and this release reads {newest}: upgrade nlj"
        )


def circuit_of(content: Any) -> Circuit:
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f'it has no "format": "{FORMAT}"')
    check_version(content, VERSION)

    def items(key: str, *kinds: type) -> list[Any]:
        if not isinstance(values := content.get(key), list) or not set(map(type, values)) <= set(kinds):
            raise InputError(f'"{key}" must be a list of {kinds[0].__name__}')
        return values

    inputs, features = list(map(_variable, items("causes", dict))), items("features", list)
    states = {variable.column: variable.states for variable in inputs if variable.level and variable.states}
    inputs = [v._replace(states=states.get(v.column)) if v.level else v for v in inputs]
    if not all(type(number) is int and 0 < abs(number) <= len(inputs) for row in features for number in row):
        raise InputError(f"a feature must list causes by number, from 1 to {len(inputs)}, negative for absent")
    if len(set(map(frozenset, features))) < len(features):
        raise InputError("a feature is listed twice")
    if not set(items("gates", str)) <= _GATES.keys():
        raise InputError(f"a gate must be one of {', '.join(_GATES)}")
    gates, parents, operands = (
        [_GATES[name] for name in content["gates"]],
        items("parents", int),
        items("operands", int),
    )
    _check_tree(gates, parents, operands, len(features))
    structure = build(_variable(content.get("effect")), inputs, features, gates, parents, operands)
    circuit = Circuit(structure, None).with_weights(items("weights", float, int))
    if content.get("alternatives"):
        circuit.alternatives = circuit.with_weights(items("alternatives", list)).weights.reshape(-1, structure.size)
    return circuit


def content_of_ensemble(ensemble: Ensemble) -> dict[str, Any]:
    content = content_of(Circuit(ensemble.structure, np.zeros(ensemble.structure.size)))
    members = [{key: field.tolist() for key, field in member._asdict().items()} for member in ensemble.members]
    shared = {key: content[key] for key in ("effect", "causes", "features")}
    return {"format": ENSEMBLE_FORMAT, "version": ENSEMBLE_VERSION, **shared, "members": members}


def ensemble_of(content: dict[str, Any]) -> Ensemble:
    check_version(content, ENSEMBLE_VERSION)
    features, members = content.get("features"), content.get("members")
    if not (isinstance(features, list) and isinstance(members, list) and members):
        raise InputError('"features" and "members" must be lists, with at least one member')
    size = len(features)
    chain = {"weights": [0] * size, "gates": ["or"] * size, "parents": [ROOT] * size, "operands": list(range(size))}
    structure = circuit_of(content | chain | {"format": FORMAT, "version": VERSION}).structure
    return Ensemble(structure, [_member(entry, size) for entry in members])


def _member(entry: Any, size: int) -> Member:
    match entry:
        case {"features": list(features), "generative": list(generative), "weights": list(weights)} if (
            0 < len(features) == len(generative) == len(weights)
            and all(type(feature) is int and 0 <= feature < size for feature in features)
            and all(type(flag) is bool for flag in generative)
            and all(type(weight) in (int, float) and 0 <= weight <= 1 for weight in weights)
        ):
            return Member(np.array(features), np.array(generative), np.array(weights, float))
    raise InputError(f"{entry!r:.60} is not a member: for each gate, a feature, whether it is generative, and a weight")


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
    raise InputError(f"{entry!r:.60} is not a variable: a column, with its level or condition and its states if any")


def _check_tree(gates: list[Gate], parents: list[int], operands: list[int], features: int) -> None:
    """The nodes must be a tree that a formula could have given."""
    if not len(gates) == len(parents) == len(operands):
        raise InputError('"gates", "parents" and "operands" must have one length')
    if set(operands) - {NO_FEATURE} != set(range(features)):
        raise InputError(f'"operands" must name each of the {features} features, and nothing else but -1')
    depth, chains = {ROOT: 0}, dict[int, list[Gate]]()
    for node, (gate, parent, operand) in enumerate(zip(gates, parents, operands, strict=True)):
        if parent not in depth or depth[parent] > 2 * MAX_NESTING + 2:
            raise InputError(f"node {node} must follow its parent, a chain, and be nested at most {MAX_NESTING} deep")
        if operand == NO_FEATURE:
            depth[node] = depth[parent] + 1
        chains.setdefault(parent, []).append(gate)
    for chain in depth.keys() - (set() if gates else {ROOT}):
        first, *rest = chains.get(chain, [Gate.EITHER])
        mixes = set(rest) <= {Gate.OR, Gate.AND_NOT} or set(rest) == {Gate.AND}
        if not ((first == Gate.OR and mixes) or (first == Gate.OR_NOT and not rest)):
            raise InputError(f"chain {chain} must be one not; or an or, followed by and alone or by or and and-not")
