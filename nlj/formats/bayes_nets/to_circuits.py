"""Nodes → circuits: which state is present, and the gates that give each table."""

import logging
from collections.abc import Sequence

import numpy as np

from nlj.formats.bayes_nets.nodes import Node, NoisyOrNode, States
from nlj.likelihood.gates import Gate
from nlj.model.circuits import Circuit
from nlj.model.completeness import check_tolerance, represent_levels, represent_variables
from nlj.model.conditions import OTHER_LEVEL
from nlj.model.structure import plain_chain
from nlj.model.variables import STATE_WORDS, Indicator
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_LEVEL_ROWS
from nlj.util.messages import listing
from nlj.util.values import as_truths, fold, level_key, parse_value

logger = logging.getLogger(__name__)

_RANKS = {False: 0, None: 1, True: 2}


def circuits_of(nodes: Sequence[Node | NoisyOrNode], tolerance: float, recode: bool) -> dict[str, Circuit]:
    """A circuit for each node of two states. The others are left out, with a note."""
    if skipped := [node.name for node in nodes if len(node.states) != 2]:
        if len(skipped) == len(nodes):
            raise InputError(f"a circuit's effect has two states, and no node does: {listing(skipped)}")
        logger.warning("Skipped as effects, since they do not have two states: %s.", listing(skipped))
    return {node.name: circuit_of(node, tolerance, recode) for node in nodes if len(node.states) == 2}


def circuit_of(node: Node | NoisyOrNode, tolerance: float, recode: bool) -> Circuit:
    """The circuit for the chance that a node is present. A parent of more than two states becomes levels."""
    check_tolerance(tolerance)
    if len(node.states) != 2:
        raise InputError(f"node {node.name} has {len(node.states)} states, and a circuit's effect has two")
    for parent, states in node.parents.items():
        _check_distinct(parent, states)
    if isinstance(node, NoisyOrNode):
        return _noisy_or(node)
    effect = _binary_variable(node.name, node.states)
    chance = node.table[..., present_state(node.states)]
    parents = {}
    for axis, (parent, states) in enumerate(node.parents.items()):
        if len(states) == 2 and present_state(states) == 0:
            states = states[::-1]
            chance = np.flip(chance, axis)
        parents[parent] = states
    if any(len(states) != 2 for states in parents.values()):
        return _with_levels(effect, parents, chance, tolerance, recode)
    inputs = [_binary_variable(parent, states) for parent, states in parents.items()]
    return represent_variables(chance, effect, inputs, tolerance, recode)


def present_state(states: States) -> int:
    """Which of two states is presence: the one that a table would read as true, or not as false; else the second."""
    if OTHER_LEVEL in states:
        return 1 - states.index(OTHER_LEVEL)
    truths = as_truths([parse_value(state) for state in states])
    first, second = (_RANKS[STATE_WORDS.get(fold(state), truth)] for state, truth in zip(states, truths, strict=True))
    return 0 if first > second else 1


def _binary_variable(name: str, states: States) -> Indicator:
    present = present_state(states)
    if OTHER_LEVEL in states:
        return Indicator(name, states[present])
    return Indicator(name, None, (states[1 - present], states[present]))


def _check_distinct(name: str, states: States) -> None:
    """Cells are matched to states in any letter case, so a cell would be in both of two such states."""
    spellings: dict[str, str] = {}
    for state in states:
        if (first := spellings.setdefault(level_key(state), state)) != state:
            raise InputError(f"a table could not tell the states {first!r} and {state!r} of {name} apart: rename one")


def _noisy_or(node: NoisyOrNode) -> Circuit:
    """Its active state is the second, which for any variable may be the absent one."""
    inputs = [_binary_variable(parent, states) for parent, states in node.parents.items()]
    causes = [[number if present_state(states) else -number] for number, states in enumerate(node.parents.values(), 1)]
    leak, gate = node.weights[0], Gate.OR
    if present_state(node.states) == 0:  # the causes then bring about its absence
        leak, gate = 1 - leak, Gate.AND_NOT
    effect = _binary_variable(node.name, node.states)
    structure = plain_chain(effect, inputs, [[], *causes], [Gate.OR] + [gate] * len(causes))
    return Circuit(structure, None).with_weights(np.r_[leak, node.weights[1:]])


def _with_levels(
    effect: Indicator, parents: dict[str, States], chance: np.ndarray, tolerance: float, recode: bool
) -> Circuit:
    """`parents` lists a binary one's absence first."""
    if chance.size > MAX_LEVEL_ROWS:
        raise TooLargeError(
            f"the table of {effect} has {chance.size:,} rows, and with levels the limit is {MAX_LEVEL_ROWS:,}"
        )
    choices = [_baseline_choices(states, recode) for states in parents.values()]
    found = represent_levels(chance, choices, tolerance)

    inputs: list[Indicator] = []
    literals: list[dict[int, int]] = []  # for each parent, by state; its baseline has none
    for (parent, states), baseline in zip(parents.items(), found.baselines, strict=True):
        if len(states) == 2:
            inputs.append(_binary_variable(parent, states))
            literals.append({1: len(inputs)} if baseline == 0 else {0: -len(inputs)})
            continue
        levels = [state for state in range(len(states)) if state != baseline]
        literals.append({state: number for number, state in enumerate(levels, len(inputs) + 1)})
        inputs += [Indicator(parent, states[state], None if OTHER_LEVEL in states else states) for state in levels]
    features = [
        [own[state] for own, state in zip(literals, row, strict=True) if state in own] for row in found.rows.tolist()
    ]
    gates = [Gate.OR if generative else Gate.AND_NOT for generative in found.generative]
    circuit = Circuit(plain_chain(effect, inputs, features, gates), None).with_weights(found.weights)
    circuit.error = found.error
    return circuit


def _baseline_choices(states: States, recode: bool) -> range:
    if OTHER_LEVEL in states and len(states) > 2:  # no term can name it
        place = states.index(OTHER_LEVEL)
        return range(place, place + 1)
    return range(len(states) if recode else 1)
