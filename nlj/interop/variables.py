"""The circuits' columns as a network's variables: their states, and the priors of those that have no circuit."""

import logging
import re
from collections.abc import Mapping, Sequence

import numpy as np

from nlj.formats.bayes_nets.nodes import Node, States
from nlj.model.circuits import Circuit
from nlj.model.conditions import OTHER_LEVEL, Gap
from nlj.model.graph import with_several_formulas
from nlj.model.variables import Indicator, Variable, by_column, same_states
from nlj.util.errors import InputError
from nlj.util.messages import listing
from nlj.util.values import level_key

logger = logging.getLogger(__name__)

EVERY_OTHER_CAUSE = "."
_ROUNDING = 1e-6
"""How far from 1 the priors of a variable's states may sum."""


def states_by_column(circuits: Sequence[Circuit]) -> dict[str, States]:
    """All the levels of a column are states of one variable. A binary one lists its absence first."""
    indicators = (each for circuit in circuits for each in (circuit.structure.effect, *circuit.structure.inputs))
    found = {column: _states(own) for column, own in by_column(indicators).items()}
    with_levels = with_several_formulas(circuit.structure.effect for circuit in circuits)
    for circuit in circuits:
        effect = circuit.structure.effect
        if effect.column in with_levels:
            found[effect.column] = effect.states or ()
        elif len(states := found[effect.column]) > 2:
            raise InputError(
                f"{effect.column} has the states {', '.join(states)}, and its circuit gives only the chance of {effect}"
            )
    return found


def _states(indicators: list[Indicator]) -> States:
    """A circuit says nothing of a level that it was never fitted to, so all must know the same ones."""
    known = [each.states for each in indicators if each.states and OTHER_LEVEL not in each.states]
    variable = Variable.of(indicators)
    if strangers := [own for own in dict.fromkeys(known) if not same_states(own, _without_gap(variable.states))]:
        raise InputError(f"{variable.name} has the states {strangers[0]} in one circuit and {variable.states} in all")
    return variable.states


def _without_gap(states: States) -> list[str]:
    return [state for state in states if not isinstance(state, Gap)]


def is_present(indicator: Indicator, states: States) -> np.ndarray:
    """Whether an indicator holds, for each state of its column."""
    return Variable(indicator.column, states).holds(indicator)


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
    return f'"{Indicator(column, states[-1] if _has_levels(states) else None)}=0.3"'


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
