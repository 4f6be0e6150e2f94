"""Which intervention would best tell some rival networks apart?"""

import logging
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from nlj.comparison.experiments import Experiments, times_own_log
from nlj.comparison.records import log_model_prior, support_and_probability
from nlj.data.cases import UNKNOWN, Cases
from nlj.data.columns import suggestion
from nlj.data.table import Data, Marks, Names, as_list
from nlj.errors import InputError
from nlj.model.conditions import Condition
from nlj.model.graph import name_of
from nlj.model.named_priors import PriorText
from nlj.model.structure import Variable
from nlj.reasoning.evidence import Evidence
from nlj.reasoning.networks import Network
from nlj.reasoning.questions import Questions
from nlj.reasoning.sources import network
from nlj.values import fold

logger = logging.getLogger(__name__)


def design(
    models: Sequence[Any],
    data: Data = None,
    *,
    most: int | None = None,
    hidden: Names = None,
    prior: PriorText = "uniform",
    model_prior: Sequence[float] | None = None,
    do: str | None = None,
    by: Names = None,
    count: str | None = None,
    missing: str = "error",
    na: Marks = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """The bits that one trial is expected to give about which model is true, for each way to intervene.

    That is the mutual information of the model m and the trial's outcome x (Lindley 1956; Steyvers et al. 2003),

        Σ P(m | data) · P(x | do, m, data) · log₂ [P(x | do, m, data) / P(x | do, data)].

    Where weights are unknown, P(x | do, m, data) is the evidence with that trial over the evidence without.

    >>> design(["A ~ 1{0.1}; B ~ A{0.8}", "B ~ 1{0.1}; A ~ B{0.8}"]).round(3).head(3)
       do_A  do_B  information
    0     1  <NA>        0.397
    1  <NA>     1        0.397
    2     0  <NA>        0.052

    Args:
        models: two or more, each as `network` takes it.
        data: the trials so far, if there are any.
        most: how many variables one trial may set: by default, all but one. A cause that has no formula is always
            set, and is not counted.
        hidden: variables that can be neither seen nor set.

    The other arguments are those of `compare`.

    Returns:
        For each group, best first: `do_<variable>`, which is 1, 0, or missing where it is left free; and `information`.
    """
    if not isinstance(models, list | tuple) or len(models) < 2:
        raise InputError("design tells models apart, so it takes a list of two or more")
    networks = list(map(network, models))
    log_prior = log_model_prior(model_prior, len(networks))
    variables, always = _variables(networks, as_list(hidden))
    experiments = Experiments.of(list(map(name_of, variables)), most, always)
    trials = experiments.trials()
    if data is None:
        labels: dict[str, Any] = {}
        log_evidence = np.zeros((1, len(networks)))
    else:
        raise NotImplementedError
    by_model = [
        np.exp(Questions(net.graph, net.weights).log_prob(Evidence(_for(net, variables, trials), None)))
        for net in networks
    ]
    probability = support_and_probability(log_evidence, log_prior)[1]
    chances = np.reshape(by_model, (len(networks), 1, *experiments.shape))
    marginal, expected = (np.einsum("dm,mdtp->dtp", probability, x) for x in (chances, times_own_log(chances)))
    return _without_contradictions(experiments.records(marginal, expected, labels), variables)


def _key(variable: Variable) -> tuple[str, str | None]:
    return fold(variable.column), variable.level


def _variables(networks: list[Network], hidden: list[str]) -> tuple[list[Variable], int]:
    """Those that a trial shows, and the set of those that it must set, since some model has no formula for them."""
    effects = [{_key(node.effect) for node in net.graph.nodes} for net in networks]
    every: dict[tuple[str, str | None], Variable] = {}
    for net in networks:
        for variable in net.graph.variables:
            every.setdefault(_key(variable), variable)
    columns = [variable.column for variable in every.values()]
    for name in hidden:
        if fold(name) not in map(fold, columns):
            raise InputError(f"no model has the hidden variable {name!r}: {suggestion(name, columns, 'variables')}")
    unseen = set(map(fold, hidden))
    causes = {_key(variable) for net in networks for variable in net.graph.variables[len(net.graph.nodes) :]}
    for key, variable in every.items():
        if key[0] in unseen and key in causes:
            raise InputError(f"{variable.column} is hidden, so it needs a formula, such as {variable} ~ 1")
        lacking = [place for place, own in enumerate(effects, start=1) if key not in own]
        if lacking and key[0] not in unseen and key not in causes:
            raise InputError(
                f"model {lacking[0]} says nothing of {variable}. Give it a formula there, such as {variable} ~ 1; or, "
                f"if it is never observed, say --hidden {variable.column}"
            )
    seen = sorted((key for key in every if key[0] not in unseen), key=lambda key: key not in causes)
    if causes.issuperset(seen):
        raise InputError("a trial would show nothing: every variable is hidden, or has no formula in some model")
    return [every[key] for key in seen], 2 ** len(causes) - 1


def _for(net: Network, variables: list[Variable], cases: Cases) -> Cases:
    """Cases of these variables, as cases of a network's own. Its others are unknown."""
    place = {_key(variable): i for i, variable in enumerate(variables)}
    rows = [place.get(_key(variable), len(variables)) for variable in net.graph.variables]
    values = np.pad(cases.values, ((0, 1), (0, 0)), constant_values=UNKNOWN)
    return Cases(values[rows], np.pad(cases.is_set, ((0, 1), (0, 0)))[rows])


def _without_contradictions(records: pd.DataFrame, variables: list[Variable]) -> pd.DataFrame:
    """No trial has two levels of one column."""
    settings = records.iloc[:, -1 - len(variables) : -1].fillna(0).to_numpy(bool)
    possible = np.ones(len(records), bool)
    for (i, first), (j, second) in combinations(enumerate(variables), 2):
        if fold(first.column) == fold(second.column):
            if isinstance(first.level, Condition) or isinstance(second.level, Condition):
                raise InputError(f"{first} and {second} cannot be set apart: give each range of values a level")
            possible &= ~(settings[:, i] & settings[:, j])
    return records[possible].reset_index(drop=True)
