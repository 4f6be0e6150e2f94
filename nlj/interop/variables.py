"""The circuits' columns as a network's variables: their states, and the priors of those that have no circuit."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from nlj.errors import InputError
from nlj.interop.nodes import BINARY_STATES, Node, States
from nlj.messages import listing
from nlj.model.circuits import Circuit
from nlj.model.conditions import GAP, OTHER_LEVEL, Gap, Threshold, ranges
from nlj.model.structure import Variable
from nlj.values import level_key

logger = logging.getLogger(__name__)

EVERY_OTHER_CAUSE = "."
_ROUNDING = 1e-6
"""How far from 1 the priors of a variable's states may sum."""


def states_by_column(circuits: Sequence[Circuit]) -> dict[str, States]:
    """All the levels of a column are states of one variable. A binary one lists its absence first."""
    uses = defaultdict(list)
    for circuit in circuits:
        for variable in (circuit.structure.effect, *circuit.structure.inputs):
            uses[variable.column].append(variable)
    found = {column: _states(column, variables) for column, variables in uses.items()}
    for circuit in circuits:
        effect = circuit.structure.effect
        if len(states := found[effect.column]) != 2:
            raise InputError(
                f"{effect.column} has the states {', '.join(states)}, and its circuit gives only the chance of {effect}"
            )
    return found


class _Range(str):
    """A state of a column that thresholds cut."""

    inside: float
    """A number that lies in it."""


def _states(column: str, variables: list[Variable]) -> States:
    """A gap is a last state, if it is asked about."""
    others = [variable for variable in variables if not isinstance(variable.level, Gap)]
    gaps = [GAP] if len(others) < len(variables) else []
    if not (thresholds := [variable.level for variable in others if isinstance(variable.level, Threshold)]):
        return (*_levels(column, others), *gaps)
    if len(thresholds) < len(others):
        raise InputError(f"{column} has both thresholds and levels, which make no one list of states: use one kind")
    cut = ranges(thresholds)
    states = list(map(_Range, cut))
    for state in states:
        state.inside = cut[state]
    return (*states, *gaps)


def _levels(column: str, variables: list[Variable]) -> States:
    named = list(dict.fromkeys(variable.states for variable in variables if variable.states))
    if len(named) > 1:
        raise InputError(f"{column} has the states {named[0]} in one circuit and {named[1]} in another")
    levels = {level_key(variable.level): variable.level for variable in variables if variable.level is not None}
    is_binary = any(variable.level is None for variable in variables)
    if named:
        states = named[0]
    elif is_binary:
        states = ("0", "1") if levels else BINARY_STATES
    else:
        states = tuple(dict.fromkeys([OTHER_LEVEL, *levels.values()]))
    if is_binary and len(states) != 2:
        raise InputError(f"{column} is binary in one circuit, and has the states {states} in another")
    known = set(map(level_key, states))
    if unknown := [level for key, level in levels.items() if key not in known]:
        raise InputError(f"one circuit has the level {unknown[0]!r} of {column}, whose states in another are {states}")
    return states


def is_present(variable: Variable, states: States) -> np.ndarray:
    """For each state of its column, whether a circuit's variable is present."""
    if variable.level is None:
        return np.arange(len(states)) == 1
    if isinstance(variable.level, Threshold):
        numbers = [state.inside if isinstance(state, _Range) else np.nan for state in states]
        return variable.level.holds(np.array(numbers))
    is_same_kind = [isinstance(state, Gap) == isinstance(variable.level, Gap) for state in states]
    return (np.array(list(map(level_key, states))) == level_key(variable.level)) & is_same_kind


def root_nodes(roots: dict[str, States], priors: Mapping[str, float]) -> list[Node]:
    """The nodes of the causes that have no circuit.

    Args:
        roots: their states.
        priors: by a binary cause's name, as `A`, or by a state's, as `site[b]`. The key `.` gives the chance of every
            other binary cause, and shares out equally what is left among levels.
    """
    given: dict[str, dict[str, float]] = {column: {} for column in roots}
    for key, prior in priors.items():
        if np.asarray(prior).dtype.kind not in "biuf" or np.ndim(prior) or not 0 <= prior <= 1:
            raise InputError(f"a prior is a probability from 0 to 1, not {prior!r} for {key!r}")
        if key != EVERY_OTHER_CAUSE:
            column, state = _state_named(str(key), roots)
            if given[column].setdefault(state, prior) != prior:
                raise InputError(f"the state {state} of {column} is given two priors")
    if EVERY_OTHER_CAUSE not in priors and (lacking := [column for column in roots if not given[column]]):
        raise InputError(
            f"there is no circuit and no prior for {listing(lacking)}. Give each a prior, as in --prior "
            f"{_example(lacking[0], roots[lacking[0]])}; or ask for even chances with --prior .=0.5"
        )
    return [_root(column, states, given[column], priors.get(EVERY_OTHER_CAUSE)) for column, states in roots.items()]


def _has_levels(states: States) -> bool:
    return len(states) != 2 or OTHER_LEVEL in states


def _example(column: str, states: States) -> str:
    return f'"{Variable(column, states[-1] if _has_levels(states) else None)}=0.3"'


def _state_named(key: str, roots: dict[str, States]) -> tuple[str, str]:
    """The column and the state that a prior's key names. It may name a level that the circuits do not."""
    column, level = key.strip("`"), None
    if column not in roots and (parts := re.fullmatch(r"`?(.+?)`?\[`?(.+?)`?\]", key)):
        column, level = parts.groups()
    if column not in roots:
        raise InputError(f"a prior is for a cause that has no circuit, and {key!r} is not one")
    states = roots[column]
    if level is None:
        if _has_levels(states):
            raise InputError(f"{column} has levels: give each its prior, as in --prior {_example(column, states)}")
        return column, states[1]
    known = {level_key(state): state for state in states}
    if level_key(level) not in known and OTHER_LEVEL not in states:
        raise InputError(f"{column} has no state {level!r}: its states are {', '.join(states)}")
    return column, known.get(level_key(level), level)


def _root(column: str, states: States, given: dict[str, float], default: float | None) -> Node:
    if not given and not _has_levels(states) and default is not None:
        given = {states[1]: default}
    states = tuple(dict.fromkeys([*states, *given]))
    left = 1 - sum(given.values())
    others = [state for state in states if state not in given]
    if left < -_ROUNDING or (left > _ROUNDING and not others):
        raise InputError(f"the priors of {column}'s states sum to {1 - left:.7g}, not 1")
    if left > _ROUNDING and len(others) > 1 and default is None:
        raise InputError(
            f"the states {', '.join(others)} of {column} have no prior. Give all but one a prior, or ask for equal "
            "shares with --prior .=0.5"
        )
    if left <= _ROUNDING and others == [OTHER_LEVEL] and len(given) > 1:  # the priors say that there is no other
        states = tuple(state for state in states if state in given)
    share = max(left, 0) / len(others) if others else 0
    chances = np.array([given.get(state, share) for state in states], float)
    if OTHER_LEVEL in states and len(others) > 1:
        logger.info("Equal shares of %s go to %s.", column, ", ".join(others))
    return Node(column, states, {}, chances / chances.sum())
