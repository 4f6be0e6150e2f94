"""Which intervention would best tell some rival networks apart?"""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import pandas as pd

from nlj.analysis.comparisons import log_model_prior, note_errors, support_and_probability
from nlj.analysis.integrals import Integrator, marginal_likelihoods
from nlj.analysis.models import described
from nlj.causal_graphs.experiments import Experiments, times_own_log
from nlj.causal_graphs.notation import as_networks
from nlj.dataset.binding import Binding
from nlj.dataset.blocks import blocks_of, case_tallies
from nlj.dataset.datasets import Dataset
from nlj.dataset.descriptions import Description
from nlj.dataset.options import DataOptions
from nlj.dataset.selection import check_same_effects, hidden_variables, read_datasets
from nlj.dataset.tallies import DataSets
from nlj.dataset.trials import Trials
from nlj.formats.formulas import Model
from nlj.inference.results import Accuracy
from nlj.io.table import DO_PREFIX, Data, Marks, Names, Table, as_list
from nlj.model.cases import UNKNOWN, Cases
from nlj.model.graph import Graph
from nlj.model.named_priors import GraphPrior, PriorText, parse_prior, priors_over
from nlj.model.variables import Indicator, Variable, by_column
from nlj.queries.findings import Findings
from nlj.queries.questions import Questions
from nlj.util.blocks import places
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_DESIGN_EVIDENCES, MAX_DESIGN_PREDICTIONS
from nlj.util.progress import spinner, tracked
from nlj.util.values import fold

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
        models: two or more, each as `compare` takes a network; or all as `graphs` prints them, with unknown weights.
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
    descriptions = list(map(described, as_networks(list(models))))
    observed: list[Dataset] = []
    if data is not None:
        observed = read_datasets(descriptions, data, DataOptions(by, count, None, missing, na, hidden, do))
    elif by or count or do:
        raise InputError("by, count and do name columns of the data, and there are no data")
    graphs = [each.graph for each in observed] or _graphs_without_data(descriptions, hidden)
    variables, causes = _variables(graphs, as_list(hidden))
    choice = parse_prior(prior)
    experiments = Experiments.of(list(map(str, variables)), most, always=2**causes - 1)
    labels, groups = (observed[0].groups.labels, observed[0].groups.size) if observed else ({}, 1)
    _check_size(graphs, experiments, groups)

    log_evidence = np.zeros((1, len(graphs)))
    if observed:
        found = marginal_likelihoods(observed, choice, accuracy)
        log_evidence = np.stack([each.log_evidence for each in found], axis=1)
    probability = support_and_probability(log_evidence, log_prior)[1]

    trials = experiments.trials()
    marginal, expected = np.zeros((2, groups, *experiments.shape))
    for model, (graph, own_prior) in enumerate(zip(graphs, priors_over(choice, graphs), strict=True)):
        cases = _as_cases_of(graph, variables, trials)
        logs = _log_predictive(graph, own_prior, observed[model] if observed else None, cases, accuracy)
        chances = experiments.normalised(logs.reshape(-1, *experiments.shape))
        marginal += probability[:, model, None, None] * chances
        expected += probability[:, model, None, None] * times_own_log(chances)
    return _without_contradictions(experiments.records(marginal, expected, labels), variables)


def _log_predictive(
    graph: Graph, prior: GraphPrior, seen: Dataset | None, trials: Cases, accuracy: Accuracy
) -> np.ndarray:
    """The log-probability of each possible next trial, up to a constant for each group."""
    if _is_known(graph):
        return Questions(graph, graph.fixed).log_prob(Findings(trials, None))
    so_far = [(trials.select(slice(0)), np.zeros(0))] if seen is None else list(_each_group(seen))
    return _with_one_more(graph, prior, so_far, trials, accuracy)


def _graphs_without_data(models: Sequence[Description], hidden: Names) -> list[Graph]:
    """The models' graphs, as `read_datasets` would find them before any trial."""
    unseen = hidden_variables(models, hidden)
    if dotted := [formula for model in models for formula in model.formulas_with_dot]:
        raise InputError(f"the dot in {dotted[0].text!r} stands for the columns of the data, and there are no data")
    graphs = [Binding(Table(pd.DataFrame()), {}, hidden=unseen).graph_of(model) for model in models]
    check_same_effects(graphs, models, unseen)
    return graphs


def _is_known(graph: Graph) -> bool:
    return not graph.weight_names and not any(len(node.unknown) for node in graph.nodes)


def _check_size(graphs: list[Graph], experiments: Experiments, groups: int) -> None:
    most = MAX_DESIGN_PREDICTIONS if all(map(_is_known, graphs)) else MAX_DESIGN_EVIDENCES
    if (size := groups * math.prod(experiments.shape)) > most:
        raise TooLargeError(
            f"each model would predict {size:,} trials, and the limit is {most:,}: lower --most, take fewer groups, "
            "or give the weights' values"
        )


def _key(variable: Indicator) -> tuple[str, str | None]:
    return fold(variable.column), variable.level


def _variables(graphs: list[Graph], hidden: list[str]) -> tuple[list[Indicator], int]:
    """Those that a trial shows, and how many of them are causes with no formula. These come first."""
    unseen = set(map(fold, hidden))
    causes = {_key(variable): variable for graph in graphs for variable in graph.indicators[len(graph.nodes) :]}
    effects = [node.effect for node in graphs[0].nodes if fold(node.effect.column) not in unseen]
    for cause in causes.values():
        if fold(cause.column) in unseen:
            raise InputError(f"{cause.column} is hidden, so it needs a formula in each model that reads it")
    return [*causes.values(), *effects], len(causes)


def _as_cases_of(graph: Graph, variables: list[Indicator], cases: Cases) -> Cases:
    """Cases of these variables, as cases of the graph's own. Its others are unknown."""
    place = {_key(variable): i for i, variable in enumerate(variables)}
    rows = [place.get(_key(variable), -1) for variable in graph.indicators]  # the last is added here
    values = np.pad(cases.values, ((0, 1), (0, 0)), constant_values=UNKNOWN)
    return Cases(values[rows], np.pad(cases.is_set, ((0, 1), (0, 0)))[rows])


def _each_group(dataset: Dataset) -> Iterator[tuple[Cases, np.ndarray]]:
    """Its distinct cases, and their counts."""
    cases = dataset.trials.distinct.cases
    for tally in case_tallies(dataset.trials, dataset.data_sets()):
        for counts in tally.counts[0].T:
            yield cases.select(tally.kinds[counts > 0]), counts[counts > 0]


def _with_one_more(
    graph: Graph, prior: GraphPrior, groups: list[tuple[Cases, np.ndarray]], trials: Cases, accuracy: Accuracy
) -> np.ndarray:
    """`[group, trial]`: the log evidence of the group's cases and that trial."""
    size = trials.values.shape[1]
    logs, errors = np.zeros((2, len(groups), size))
    jobs = list(product(range(len(groups)), places(size, _TRIALS_AT_ONCE)))
    for group, some in tracked(jobs, "Predicting trials"):
        cases, counts = groups[group]
        # Each trial makes a data set, which has the group's cases and itself.
        copies = cases.select(np.tile(np.arange(cases.size), len(some)))
        rows = Cases(*map(np.hstack, zip(copies, trials.select(some), strict=True)))
        repeats = np.r_[np.tile(counts, len(some)), np.ones(len(some))]
        data_sets = DataSets(np.r_[np.arange(len(some)).repeat(cases.size), np.arange(len(some))], len(some))
        blocks = blocks_of(Trials(graph, rows, repeats), data_sets, prior.kinds)
        logs[group, some], errors[group, some], _ = Integrator(graph, prior, accuracy).of_blocks(blocks, len(some))
    note_errors("a prediction", errors, accuracy)
    return logs


def _without_contradictions(records: pd.DataFrame, variables: list[Indicator]) -> pd.DataFrame:
    """The settings of one variable's indicators must all hold in one of its states."""
    possible = np.ones(len(records), bool)
    for own in by_column(variables).values():
        if len(own) > 1:
            truths = np.array(list(map(Variable.of(own).holds, own)))
            settings = records[[DO_PREFIX + str(indicator) for indicator in own]].to_numpy(bool)
            possible &= (settings[..., None] == truths[None]).all(1).any(1)
    return records[possible].reset_index(drop=True)
