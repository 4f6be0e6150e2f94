"""Nodes → circuits: one for a node of yes and no, and for any other one for each state."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from nlj.formats.bayes_nets.nodes import Node, NoisyMaxNode, States
from nlj.likelihood.gates import Gate
from nlj.model.circuits import Circuit
from nlj.model.completeness import check_tolerance, represent_levels, represent_variables
from nlj.model.conditions import OTHER_LEVEL
from nlj.model.graph import check_size
from nlj.model.parent_rows import noisy_or_of_rows
from nlj.model.structure import noisy_or, plain_chain
from nlj.model.variables import STATE_WORDS, Indicator
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_LEVEL_ROWS
from nlj.util.values import as_truths, fold, level_key, parse_value


def circuits_of(
    nodes: Sequence[Node | NoisyMaxNode], tolerance: float, recode: bool, keeps_tables: bool = False
) -> list[Circuit]:
    """With `keeps_tables`, no gates are sought for a node's states: each has a term for every row of the table."""
    check_tolerance(tolerance)
    for name, states in {name: own for node in nodes for name, own in (*node.parents.items(), node[:2])}.items():
        _check_distinct(name, states)
    if keeps_tables:
        tables = (node for node in nodes if isinstance(node, Node) and present_state(node.states) is None)
        check_size(terms=sum(node.table[..., 1:].size for node in tables))
    return [circuit for node in nodes for circuit in _circuits(node, tolerance, recode, keeps_tables)]


def _circuits(node: Node | NoisyMaxNode, tolerance: float, recode: bool, keeps_tables: bool) -> Iterator[Circuit]:
    if (present := present_state(node.states)) is not None:
        effect = _binary_variable(node.name, node.states)
        if isinstance(node, NoisyMaxNode):
            yield _of_links(effect, node.parents, node.chances[:, 0], is_opposite=present == 1)
        else:
            yield _represented(effect, node.parents, node.table[..., present], tolerance, recode)
        return
    order = sorted(range(len(node.states)), key=lambda state: node.states[state] == OTHER_LEVEL)
    *earlier, last = states = tuple(node.states[state] for state in order)
    if isinstance(node, NoisyMaxNode) and states != node.states:
        raise InputError(f"{OTHER_LEVEL} must be the last state of {node.name}")
    chances = _given_no_earlier((node.chances if isinstance(node, NoisyMaxNode) else node.table)[..., order])
    of_rows = noisy_or_of_rows(*_inputs(node.parents)) if keeps_tables and isinstance(node, Node) else None
    for level, chance in zip(earlier, np.moveaxis(chances, -1, 0), strict=False):
        effect = Indicator(node.name, level, states)
        if isinstance(node, NoisyMaxNode):
            yield _of_links(effect, node.parents, chance)
        elif of_rows is None:
            yield _represented(effect, node.parents, np.asarray(chance), tolerance, recode)
        else:
            yield Circuit(of_rows(effect), chance.ravel())
    if last != OTHER_LEVEL:
        last_resort = Circuit(noisy_or(Indicator(node.name, last, states), [], [()]), np.ones(1), (1.0,))
        last_resort.error = 0.0
        yield last_resort


def _given_no_earlier(chances: np.ndarray) -> np.ndarray:
    """Each state's chance where those before it do not hold. Its tail is summed, so that 0 and 1 stay exact."""
    tails = chances[..., ::-1].cumsum(-1)[..., ::-1]
    return np.divide(chances, tails, out=np.zeros_like(chances), where=tails > 0)


@lru_cache(maxsize=1024)
def present_state(states: States) -> int | None:
    """Which state is presence; or None, unless there are two that say yes and no, or a level and any other."""
    if len(states) != 2:
        return None
    if OTHER_LEVEL in states:
        return 1 - states.index(OTHER_LEVEL)
    read = zip(states, as_truths([parse_value(state) for state in states]), strict=True)
    truths = [STATE_WORDS.get(fold(state), truth) for state, truth in read]
    return truths.index(True) if set(truths) == {False, True} else None


def _binary_variable(name: str, states: States) -> Indicator:
    present = present_state(states) or 0
    if OTHER_LEVEL in states:
        return Indicator(name, states[present])
    return Indicator(name, None, (states[1 - present], states[present]))


def _inputs(parents: dict[str, States]) -> tuple[list[Indicator], list[list[list[int]]]]:
    """The indicators of some parents; and for each parent and state, the literals that say so."""
    inputs: list[Indicator] = []
    literals = []
    for parent, states in parents.items():
        first = len(inputs) + 1
        if (present := present_state(states)) is not None:
            inputs.append(_binary_variable(parent, states))
            literals.append([[first if state == present else -first] for state in range(2)])
            continue
        numbers = {level: number for number, level in enumerate((x for x in states if x != OTHER_LEVEL), first)}
        inputs += [Indicator(parent, level, None if OTHER_LEVEL in states else states) for level in numbers]
        no_level = [-number for number in numbers.values()]
        literals.append([[numbers[state]] if state in numbers else no_level for state in states])
    return inputs, literals


def _check_distinct(name: str, states: States) -> None:
    """Cells are matched to states in any letter case, so a cell would be in both of two such states."""
    spellings: dict[str, str] = {}
    for state in states:
        if (first := spellings.setdefault(level_key(state), state)) != state:
            raise InputError(f"a table could not tell the states {first!r} and {state!r} of {name} apart: rename one")


def _of_links(effect: Indicator, parents: dict[str, States], weights: np.ndarray, is_opposite: bool = False) -> Circuit:
    """A noisy-OR of the leak and the parents' states. If it `is_opposite`, they bring about the effect's absence."""
    inputs, by_parent = _inputs(parents)
    leak, *others = weights.tolist()
    links = [link for link in zip((own for states in by_parent for own in states), others, strict=True) if link[1]]
    gates = [Gate.OR] + [Gate.AND_NOT if is_opposite else Gate.OR] * len(links)
    structure = plain_chain(effect, inputs, [[], *(literals for literals, _ in links)], gates)
    circuit = Circuit(structure, np.array([1 - leak if is_opposite else leak, *(weight for _, weight in links)]))
    circuit.error = 0.0
    return circuit


def _represented(
    effect: Indicator, parents: dict[str, States], chance: np.ndarray, tolerance: float, recode: bool
) -> Circuit:
    """The gates that give a table."""
    parents = dict(parents)
    for axis, (parent, states) in enumerate(parents.items()):
        if present_state(states) == 0:
            parents[parent] = states[::-1]
            chance = np.flip(chance, axis)
    if any(present_state(states) is None for states in parents.values()):
        return _with_levels(effect, parents, chance, tolerance, recode)
    inputs = [_binary_variable(parent, states) for parent, states in parents.items()]
    return represent_variables(chance, effect, inputs, tolerance, recode)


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
        if present_state(states) is not None:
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
