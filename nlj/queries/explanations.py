"""The most probable joint states of some variables.

If they settle every unknown that leads to the findings, that is an integer program, however wide the network. Otherwise
the others must be summed out: a beam search does so with the engine, and where that is too wide, draws are counted.
"""

import logging
import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from nlj.dataset.completions import relevant
from nlj.elimination.engine import NOTHING, Engine
from nlj.elimination.primitives import CERTAIN, Primitives
from nlj.elimination.tree_plan import TooWideError
from nlj.io.table import with_results
from nlj.model.cases import UNKNOWN, Cases
from nlj.queries.findings import Findings
from nlj.queries.joint import Joint
from nlj.queries.options import Route
from nlj.queries.questions import Questions
from nlj.queries.unknowns import Unknown, unknowns_among
from nlj.util.errors import InputError
from nlj.util.progress import spinner, tracked

logger = logging.getLogger(__name__)

_FEW_STATES = 256
"""So many joint states are quicker to go through than an integer program is to solve."""
_FIRST_BEAM, _WIDENING, _MOST_BEAM_WORK = 64, 8, 2**19
"""A beam widens until it proves its answer, or its width times the number of variables would pass the last."""


class Explanations(NamedTuple):
    states: np.ndarray
    """`[variable, explanation]`, best first."""
    probabilities: np.ndarray
    """Given the findings. NaN where their own probability is out of reach."""
    is_proved: bool


@spinner("Explaining")
def explanation_records(
    questions: Questions, findings: Findings, asked: np.ndarray | None, top: int, route: Route
) -> pd.DataFrame:
    graph, case, engine = questions.graph, findings.cases, questions.engine
    wanted = np.flatnonzero(relevant(graph, case)[: len(graph.nodes), 0]) if asked is None else asked
    if not (targets := unknowns_among(graph, case, wanted)):
        problem = "no unknown variable leads to the evidence" if asked is None else "all that is asked is given or set"
        raise InputError(f"there is nothing to explain, since {problem}: name some unknown variables with --ask")
    log_prob = engine.answer(case, NOTHING, skips_wide=True).log_prob
    questions.refuse_impossible(findings, log_prob)

    is_wide = bool(np.isnan(log_prob[0]))
    has_few_states = math.prod(len(target.labels) for target in targets) <= _FEW_STATES
    found = None if has_few_states and not is_wide else _by_program(engine, case, targets, top, log_prob[0])
    if found is None and not is_wide:
        try:
            found = _by_beams(engine, case, targets, top)
        except TooWideError:
            is_wide = True
    if found is None:
        found = _by_counting(engine, case, targets, top, route)
    if found is None:
        questions.refuse_impossible(findings, np.array([-np.inf]))
    assert found is not None

    columns = [(target.name, target.labels[states]) for target, states in zip(targets, found.states, strict=True)]
    results: dict[str, np.ndarray | bool] = {"probability": found.probabilities}
    if is_wide or not found.is_proved:
        results["proved"] = found.is_proved
    if not found.is_proved:
        logger.warning("These are the best that a search found. It has not proved that there is none better.")
    return with_results(columns, results)


def _by_program(engine: Engine, case: Cases, targets: list[Unknown], top: int, log_prob: float) -> Explanations | None:
    """None if other unknowns would have to be summed out, or if no state is found."""
    from nlj.queries.branch_and_cut import most_probable

    net = engine.net
    variables = net.variable_of[[target.indicators[0] for target in targets]]
    joint = Joint(net, engine.parameters, net.lowered(case))
    others = np.setdiff1d(joint.variables, variables)
    if joint.is_ruled_out or not np.isin(variables, joint.variables).all() or not _are_determined(net, engine, others):
        return None
    states, is_proved = most_probable(joint, top)
    if not states.shape[1]:
        return None
    states = states[joint.variables.searchsorted(variables)]
    if np.isnan(log_prob):
        return Explanations(states, np.full(states.shape[1], np.nan), is_proved)
    cases = case.select(0 * states[0])
    for target, own in zip(targets, states, strict=True):
        target.observed(cases, own)
    probabilities = np.exp(engine.answer(cases, NOTHING).log_prob - log_prob).clip(max=1)
    order = np.argsort(-probabilities, kind="stable")[: np.count_nonzero(probabilities) or None]
    return Explanations(states[:, order], probabilities[order], is_proved)


def _are_determined(net: Primitives, engine: Engine, variables: np.ndarray) -> bool:
    """Whether each follows from its parents, with no chance in it."""
    coins = net.feature[net.flags(variables)[net.child] & (net.feature != CERTAIN)]
    tables = (engine.parameters.family_table(each) for each in variables[~net.is_noisy_or[variables]].tolist())
    return bool(np.isin(engine.parameters.p[coins], (0, 1)).all()) and all((x.max(-1) == 1).all() for x in tables)


def _by_beams(engine: Engine, case: Cases, targets: list[Unknown], top: int) -> Explanations:
    """The surest variables come first. No joint state is more probable than a part of it that was dropped."""
    indicators = np.concatenate([target.indicators for target in targets])
    marginals = engine.answer(case, indicators).marginals
    by_target = np.split(marginals, np.cumsum([len(target.indicators) for target in targets])[:-1])
    order = np.argsort([-target.by_state(own).max() for target, own in zip(targets, by_target, strict=True)])
    width = max(_FIRST_BEAM, top)
    while True:
        found = _beam(engine, case, [targets[place] for place in order], top, width)
        width *= _WIDENING
        if found.is_proved or width * len(targets) > _MOST_BEAM_WORK:
            return found._replace(states=found.states[np.argsort(order)])


def _beam(engine: Engine, case: Cases, targets: list[Unknown], top: int, width: int) -> Explanations:
    states, chances, most_dropped = np.zeros((0, 1), int), np.ones(1), 0.0
    for target in tracked(targets, "Variables"):
        log_prob, marginals = engine.answer(case, np.array(target.indicators))
        extended = (target.by_state(marginals) * chances[None]).ravel()
        extended[np.tile(log_prob == -np.inf, len(target.labels))] = 0
        ranked = np.argsort(-extended, kind="stable")[: np.count_nonzero(extended)]
        most_dropped = max([most_dropped, *extended[ranked[width : width + 1]]])
        state, origin = np.divmod(ranked[:width], len(chances))
        states, chances = np.vstack([states[:, origin], state]), extended[ranked[:width]]
        case = target.observed(case.select(origin), state)
    # A complement that is 0 but for rounding may have let an impossible state in.
    is_possible = engine.answer(case.select(slice(top)), NOTHING).log_prob > -np.inf
    states, chances = states[:, :top][:, is_possible], chances[:top][is_possible]
    return Explanations(states, chances, bool(chances[-1] >= most_dropped))


def _by_counting(engine: Engine, case: Cases, targets: list[Unknown], top: int, route: Route) -> Explanations | None:
    """None if the findings are impossible."""
    from nlj.queries.sampling import Sampler

    net = engine.net
    variables = net.variable_of[[target.indicators[0] for target in targets]]
    lowered = net.lowered(case)
    assert (lowered.values[variables] == UNKNOWN).all()
    if (draws := Sampler(net, engine.parameters, lowered, route).worlds(variables)) is None:
        return None
    states, counts = np.unique(draws, axis=1, return_counts=True)
    best = np.argsort(-counts, kind="stable")[:top]
    logger.warning("These probabilities are the shares of %s draws.", f"{counts.sum():,}")
    return Explanations(states[:, best], counts[best] / counts.sum(), is_proved=False)
