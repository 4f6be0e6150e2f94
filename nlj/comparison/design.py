"""Which intervention would best tell some rival networks apart?"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np
import pandas as pd

from nlj.comparison.experiments import Experiments, times_own_log
from nlj.comparison.networks import of_blocks, of_networks
from nlj.comparison.records import log_model_prior, note_errors, support_and_probability
from nlj.data.blocks import Tally, blocks_of, tallies
from nlj.data.cases import DO_PREFIX, UNKNOWN, Cases
from nlj.data.table import Data, DataOptions, Marks, Names, as_list
from nlj.errors import InputError, TooLargeError
from nlj.inference.results import Accuracy
from nlj.model.conditions import Condition
from nlj.model.descriptions import Model
from nlj.model.graph import Graph, name_of
from nlj.model.named_priors import PriorText
from nlj.model.priors import Prior
from nlj.model.structure import Variable
from nlj.progress import spinner, tracked
from nlj.reasoning.evidence import Evidence
from nlj.reasoning.observed import Observed, graphs_without_data, read_networks
from nlj.reasoning.priors import priors_of
from nlj.reasoning.questions import Questions
from nlj.values import fold

MAX_PREDICTIONS, MAX_EVIDENCES = 2**24, 2**18
"""Trials × groups: where every weight is known, and where some are not."""
_TRIALS_AT_ONCE = 512


@spinner("Weighing trials")
def design(
    models: Sequence[Model],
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
        models: two or more, each as `compare` takes a network.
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
    log_prior = log_model_prior(model_prior, len(models))
    accuracy = Accuracy(tolerance, seed)
    observed: list[Observed] = []
    if data is not None:
        observed = read_networks(models, data, DataOptions(by, count, None, missing, na), hidden, do)
    elif by or count or do:
        raise InputError("by, count and do name columns of the data, and there are no data")
    graphs = [each.graph for each in observed] or graphs_without_data(models, hidden)
    variables, causes = _variables(graphs, as_list(hidden))
    experiments = Experiments.of(list(map(name_of, variables)), most, always=2**causes - 1)
    labels, groups = (observed[0].groups.labels, observed[0].groups.size) if observed else ({}, 1)
    _check_size(graphs, experiments, groups)

    log_evidence = np.zeros((1, len(graphs)))
    if observed:
        found = of_networks(observed, prior, "noisy-logical", accuracy, by_trial=False)
        log_evidence = np.stack([each.log_evidence for each in found], axis=1)
    probability = support_and_probability(log_evidence, log_prior)[1]

    trials = experiments.trials()
    marginal, expected = np.zeros((2, groups, *experiments.shape))
    for model, (graph, priors) in enumerate(zip(graphs, priors_of(prior, graphs), strict=True)):
        own = _as_cases_of(graph, variables, trials)
        if _is_known(graph):
            logs = Questions(graph, graph.fixed).log_prob(Evidence(own, None))
        else:
            so_far = _each_group(observed[model]) if observed else [(own.select(slice(0)), np.zeros(0))]
            logs = _with_one_more(graph, priors, list(so_far), own, accuracy)
        chances = experiments.normalised(logs.reshape(-1, *experiments.shape))
        marginal += probability[:, model, None, None] * chances
        expected += probability[:, model, None, None] * times_own_log(chances)
    return _without_contradictions(experiments.records(marginal, expected, labels), variables)


def _is_known(graph: Graph) -> bool:
    return not graph.weight_names and not any(len(node.unknown) for node in graph.nodes)


def _check_size(graphs: list[Graph], experiments: Experiments, groups: int) -> None:
    most = MAX_PREDICTIONS if all(map(_is_known, graphs)) else MAX_EVIDENCES
    if (size := groups * math.prod(experiments.shape)) > most:
        raise TooLargeError(
            f"each model would predict {size:,} trials, and the limit is {most:,}: lower --most, take fewer groups, "
            "or give the weights' values"
        )


def _key(variable: Variable) -> tuple[str, str | None]:
    return fold(variable.column), variable.level


def _variables(graphs: list[Graph], hidden: list[str]) -> tuple[list[Variable], int]:
    """Those that a trial shows, and how many of them are causes with no formula. These come first."""
    unseen = set(map(fold, hidden))
    causes = {_key(variable): variable for graph in graphs for variable in graph.variables[len(graph.nodes) :]}
    effects = [node.effect for node in graphs[0].nodes if fold(node.effect.column) not in unseen]
    for cause in causes.values():
        if fold(cause.column) in unseen:
            raise InputError(f"{cause.column} is hidden, so it needs a formula in each model that reads it")
    return [*causes.values(), *effects], len(causes)


def _as_cases_of(graph: Graph, variables: list[Variable], cases: Cases) -> Cases:
    """Cases of these variables, as cases of the graph's own. Its others are unknown."""
    place = {_key(variable): i for i, variable in enumerate(variables)}
    rows = [place.get(_key(variable), -1) for variable in graph.variables]  # the last is added here
    values = np.pad(cases.values, ((0, 1), (0, 0)), constant_values=UNKNOWN)
    return Cases(values[rows], np.pad(cases.is_set, ((0, 1), (0, 0)))[rows])


def _each_group(observed: Observed) -> Iterator[tuple[Cases, np.ndarray]]:
    """Its distinct cases, and their counts."""
    for tally in tallies(observed.cases, observed.counts, observed.groups):
        for counts in tally.counts.T:
            yield tally.cases.select(counts > 0), counts[counts > 0]


def _with_one_more(
    graph: Graph, priors: Sequence[Prior], groups: list[tuple[Cases, np.ndarray]], trials: Cases, accuracy: Accuracy
) -> np.ndarray:
    """`[group, trial]`: the log evidence of the group's cases and that trial."""
    size = trials.values.shape[1]
    logs, errors = np.zeros((2, len(groups), size))
    jobs = list(product(range(len(groups)), range(0, size, _TRIALS_AT_ONCE)))
    for group, start in tracked(jobs, "Predicting trials"):
        cases, counts = groups[group]
        some = np.arange(start, min(start + _TRIALS_AT_ONCE, size))
        both = Cases(*map(np.hstack, zip(cases, trials.select(some), strict=True)))
        # Each trial makes a data set, which has the group's cases and itself.
        by_data_set = np.vstack([counts[:, None].repeat(len(some), axis=1), np.eye(len(some))])
        blocks = blocks_of(graph, Tally(np.arange(len(some)), both, by_data_set), priors)
        logs[group, some], errors[group, some], _ = of_blocks(blocks, len(some), priors, accuracy)
    note_errors("a prediction", errors, accuracy)
    return logs


def _without_contradictions(records: pd.DataFrame, variables: list[Variable]) -> pd.DataFrame:
    """No trial has two levels of one column."""
    settings = records[[DO_PREFIX + name_of(variable) for variable in variables]].fillna(0).to_numpy(bool)
    possible = np.ones(len(records), bool)
    for (i, first), (j, second) in combinations(enumerate(variables), 2):
        if fold(first.column) == fold(second.column):
            if isinstance(first.level, Condition) or isinstance(second.level, Condition):
                raise InputError(f"{first} and {second} cannot be set apart: give each range of values a level")
            possible &= ~(settings[:, i] & settings[:, j])
    return records[possible].reset_index(drop=True)
